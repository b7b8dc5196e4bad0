"""The harness that plays trials in Claude Code."""
