"""Behaviour tests for prompts: run them on models, score them, and compare the results."""

from promptkit.evals.experiments.ablate import ablate
from promptkit.evals.experiments.compare import compare
from promptkit.evals.experiments.sequential import compare_rounds
from promptkit.evals.experiments.statistics import compare_outcomes
from promptkit.evals.generation.generate import generate
from promptkit.evals.harness.function.chat import Chat
from promptkit.evals.proving.prove import prove
from promptkit.evals.runner.options import Observer
from promptkit.evals.runner.run import run
from promptkit.evals.scoring import Finding

__all__ = [
    "Chat",
    "Finding",
    "Observer",
    "ablate",
    "compare",
    "compare_outcomes",
    "compare_rounds",
    "generate",
    "prove",
    "run",
]
