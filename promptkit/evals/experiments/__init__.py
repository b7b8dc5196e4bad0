"""Paired experiments: comparing two prompts, and leaving out packs."""
