"""Understanding the shell scripts that agents run. Nothing is executed."""
