"""Playing trials in Claude Code, and reading its sessions."""
