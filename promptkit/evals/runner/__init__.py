"""Running tests: `plan` decides the trials, `schedule` batches them, and `execute` runs each."""
