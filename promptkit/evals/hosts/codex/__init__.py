"""Playing trials in Codex, and reading its sessions."""
