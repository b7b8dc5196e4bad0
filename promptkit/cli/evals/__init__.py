"""`promptkit eval ...`: the commands that run tests and read their results."""
