"""Playing trials in OpenCode, and reading its sessions."""
