"""Each agent host's own record of a session, read into a transcript."""
