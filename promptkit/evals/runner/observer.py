"""What a caller is told before and during a run, a comparison or an ablation."""

from pathlib import Path

import attrs

from promptkit.errors import Problem
from promptkit.evals.results.runs import Run, Trial
from promptkit.evals.transcript import Event


@attrs.frozen(kw_only=True)
class PlanSummary:
    """What would be run. Each command adds facts of its own in a subclass."""

    tests: int
    left_out: int
    """Selected tests that are for another profile."""
    trials: int
    """The most new trials that it takes."""
    reused: int
    """Stored trials that it can use."""
    warnings: tuple[Problem, ...]


class Observer:
    """Is told of progress. These methods do nothing; override those that you need."""

    def planned(self, summary: PlanSummary) -> None:
        """Before any trial. A dry run returns the same summary."""

    def began(self, stage: str) -> None:
        """An ablation has come to a screen or a confirmation."""

    def started(self, trials: int) -> None:
        """A batch of this many trials, new or stored, is about to be run."""

    def event(self, trial_id: str, event: Event) -> None:
        """A message, a model call or a tool call of a trial is complete."""

    def finished(self, trial: Trial) -> None:
        """The trial is scored and stored."""

    def judged(self, rounds: int, low: float, high: float) -> None:
        """The interval for the change in pass rate, after this many rounds."""

    def recorded(self, path: Path) -> None:
        """The run was written to this file as evidence."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with a run for each prompt under test. Every finished trial is stored."""

    def __init__(self, runs: list[Run]) -> None:
        super().__init__()
        self.runs = runs
