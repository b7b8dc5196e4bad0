"""Judging a transcript against a test. Nothing here reads a file or calls a model."""

from promptkit.evals.scoring.findings import Finding, Grade, Rule, Score
from promptkit.evals.scoring.timeline import context_reads
from promptkit.evals.scoring.verdict import score

__all__ = ["Finding", "Grade", "Rule", "Score", "context_reads", "score"]
