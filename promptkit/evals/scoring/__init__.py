"""Judging a transcript against a test. Nothing here reads a file or calls a model."""

from promptkit.cases.case import unknown_rules
from promptkit.cases.rules import RULE_NAMES, check_rule_names
from promptkit.evals.scoring.findings import Finding, Grade, Rule, Score
from promptkit.evals.scoring.timeline import ContextRead, context_reads
from promptkit.evals.scoring.verdict import score

__all__ = [
    "RULE_NAMES",
    "ContextRead",
    "Finding",
    "Grade",
    "Rule",
    "Score",
    "check_rule_names",
    "context_reads",
    "score",
    "unknown_rules",
]
