"""The harness that calls a Python function of the user's, which drives their own agent."""
