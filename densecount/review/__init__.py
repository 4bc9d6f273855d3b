"""The page of `densecount review`: its server and its static files."""
