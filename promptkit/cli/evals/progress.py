"""Showing a run as it goes: a bar on a terminal, and plain lines anywhere else."""

import signal
import sys
import time
from types import FrameType
from typing import TYPE_CHECKING

from promptkit.cli import output
from promptkit.evals.experiments.series import Watcher
from promptkit.evals.experiments.statistics import Interval
from promptkit.evals.report.transcript_text import event_lines
from promptkit.evals.results.runs import Trial
from promptkit.evals.runner.plan import Plan
from promptkit.evals.transcript import Event

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BETWEEN_LINES = 5
_EVERY_ROUND_UNTIL = 10


def _ruler(interval: Interval) -> str:
    """The interval on a scale from -30 to +30 points, with a bar at zero."""
    low, high = (round(end * 50) for end in interval)
    return "".join("|" if n == 0 else "=" if low <= n <= high else "." for n in range(-15, 16))


def _interrupt(number: int, frame: FrameType | None) -> None:
    # A shell's background job ignores SIGINT, and then the event loop has no handler for it.
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(number, frame)


class Progress(Watcher):
    """A context manager. Inside it, SIGTERM ends a run as cleanly as Ctrl-C does."""

    def __init__(self, *, debug: bool = False) -> None:
        self._debug = debug
        self._bar: rich.progress.Progress | None = None
        self._total = self._done = self._passed = 0
        self._last_line = time.monotonic()

    def __enter__(self) -> "Progress":
        self._on_term = signal.signal(signal.SIGTERM, _interrupt)
        return self

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGTERM, self._on_term)
        if self._bar:
            self._bar.stop()

    def started(self, plan: Plan, reused: int) -> None:
        self._total += len(plan.trials)
        if self._bar is None and sys.stderr.isatty() and not self._debug:
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TextColumn("{task.description}"),
                progress.TimeRemainingColumn(),
                console=console.Console(stderr=True),
                transient=True,
            )
            self._bar.add_task("", total=self._total)
            self._bar.start()

    def began(self, stage: str) -> None:
        if stage:
            output.say(f"{stage}:")

    def judged(self, rounds: int, interval: Interval) -> None:
        if rounds <= _EVERY_ROUND_UNTIL or rounds % 5 == 0:
            self._last_line = time.monotonic()
            ends = f"{interval.low * 100:+z6.1f} to {interval.high * 100:+z6.1f}"
            output.say(f"round {rounds:>3}: {ends} points  {_ruler(interval)}")

    def event(self, trial_id: str, event: Event) -> None:
        for line in event_lines(event) if self._debug else ():
            output.show(f"{trial_id}  {line}", err=True)

    def finished(self, trial: Trial) -> None:
        self._done += 1
        self._passed += trial.outcome == "passed"
        if self._bar:
            (task,) = self._bar.task_ids
            passed = f"{self._passed:,} passed"
            self._bar.update(task, total=self._total, completed=self._done, description=passed)
        elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            output.say(f"{self._done:,} of {self._total:,} trials, {self._passed:,} passed")
