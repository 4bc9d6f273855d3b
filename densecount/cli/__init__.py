"""The command line: parse, call the API, print. Heavy imports happen inside a command."""
