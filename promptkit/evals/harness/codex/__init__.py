"""The harness that plays trials in Codex."""
