"""Ways of learning, a file for each, behind `base.Method`."""
