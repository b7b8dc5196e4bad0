"""Running tests: `plan` decides the trials, and `execute` plays, scores and stores them."""
