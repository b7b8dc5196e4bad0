"""What the commands that run trials share: their flags, and showing progress."""

import functools
import inspect
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from promptkit.cli import output
from promptkit.cli.evals.conclusion import describe_spent
from promptkit.cli.options import RootOption, SetOption, parse_values
from promptkit.errors import Problem
from promptkit.evals.report.trials import event_lines
from promptkit.evals.results.runs import Spent, Trial
from promptkit.evals.runner.options import Observer, PlanSummary, RunArguments
from promptkit.evals.transcript import Event
from promptkit.files.tree import show_path

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Say what would run.")]
MaxTrialsOption = Annotated[
    int | None, typer.Option(metavar="N", min=0, help="Never run more new trials than this.")
]
MarkdownOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write a summary for a pull request.")
]
JunitOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")]


def _flag(name: str, metavar: str, about: str) -> Any:
    return typer.Option(name, metavar=metavar, help=about)


def _flags(
    model: Annotated[str | None, _flag("--model", "ID", "provider/model, or script/FILE.")] = None,
    base_url: Annotated[str | None, _flag("--base-url", "URL", "An OpenAI-style server.")] = None,
    harness: Annotated[
        str | None,
        _flag("--harness", "NAME", "builtin, claude-code, codex, opencode, or FILE.py:FUNCTION."),
    ] = None,
    prompt_as: Annotated[
        str | None, _flag("--prompt-as", "PLACE", "For a host: project-file, or system.")
    ] = None,
    scheduler: Annotated[str | None, _flag("--scheduler", "ADDRESS", "Run on dask.")] = None,
    values: SetOption = None,
    without: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Leave out an optional pack, or a skill. Repeatable."),
    ] = None,
    tests: Annotated[Path | None, _flag("--tests", "DIR", "By default, evals/.")] = None,
    suite: Annotated[str | None, _flag("--suite", "NAME", "Only this suite.")] = None,
    pattern: Annotated[str | None, _flag("--pattern", "GLOB", "Only tests that match.")] = None,
    tags: Annotated[list[str] | None, _flag("--tag", "TAG", "Only tests with a tag.")] = None,
    workspace: Annotated[Path | None, _flag("--workspace", "DIR", "What trials start in.")] = None,
    rules: Annotated[list[str] | None, _flag("--rules", "RULES", "Rules that decide.")] = None,
    repeat: Annotated[int | None, _flag("--repeat", "N", "Trials of each test.")] = None,
    concurrency: Annotated[int | None, _flag("--concurrency", "N", "Trials at once.")] = None,
    timeout_ms: Annotated[int | None, _flag("--timeout", "MS", "Of silence in a turn.")] = None,
    batch_size: Annotated[int | None, _flag("--batch-size", "N", "Trials in a batch.")] = None,
    batch_delay: Annotated[float | None, _flag("--batch-delay", "SECONDS", "After one.")] = None,
    token_budget: Annotated[int | None, _flag("--token-budget", "N", "Stop past this.")] = None,
    max_cost: Annotated[float | None, _flag("--max-cost", "DOLLARS", "Stop past this.")] = None,
    reuse: Annotated[bool, typer.Option("--reuse", help="Use stored transcripts.")] = False,
    unsafe_shell: Annotated[
        bool, typer.Option("--unsafe-shell", help="Run the agent's commands with no sandbox.")
    ] = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="Stream events, and keep the workspaces.")
    ] = False,
    root: RootOption = None,
) -> None:
    """One parameter for each key of `RunArguments`."""


def with_run_options(
    command: Callable[..., None], *, but: Collection[str] = ()
) -> Callable[..., None]:
    """Give a command these flags. It gets them as its first argument, to pass on as keywords.

    Typer reads a command's flags from its signature, and has no groups of flags. Without this,
    each command would list them all twice: to declare them, and to pass them on.
    """
    shared = {n: p for n, p in inspect.signature(_flags).parameters.items() if n not in but}
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        options = {name: arguments.pop(name) for name in shared}
        options["values"] = parse_values(options["values"])
        command(cast(RunArguments, options), **arguments)

    parameters = [*own, *shared.values()]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def estimate_fields(plan: PlanSummary) -> dict[str, object]:
    """For the JSON of a dry run."""
    return {name: getattr(plan, name) for name in ("tokens", "cost", "is_floor", "unpriced")}


if TYPE_CHECKING:
    import rich.progress

_SECONDS_BETWEEN_LINES = 5
_EVERY_ROUND_UNTIL = 10
_MOST_PROBLEMS = 20


def _ruler(low: float, high: float) -> str:
    """The interval on a scale from -30 to +30 points, with a bar at zero."""
    left, right = round(low * 50), round(high * 50)
    return "".join("|" if n == 0 else "=" if left <= n <= right else "." for n in range(-15, 16))


def _interrupt(number: int, frame: FrameType | None) -> None:
    # A shell's background job ignores SIGINT, and then the event loop has no handler for it.
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(number, frame)


class Progress(Observer):
    """A context manager. Inside it, SIGTERM ends a run as cleanly as Ctrl-C does."""

    def __init__(self, *, debug: bool, describe_cost: Callable[[Any], str] | None = None) -> None:
        """`describe_cost` is given the summary of the plan, and says what is about to be spent."""
        self.warnings: Sequence[Problem] = ()
        """Those of the plan, which it has shown."""
        self._debug = debug
        self._describe_cost = describe_cost
        self._bar: rich.progress.Progress | None = None
        self._total = self._done = self._passed = 0
        self._spent = Spent()
        self._last_line = time.monotonic()

    def __enter__(self) -> "Progress":
        self._on_term = signal.signal(signal.SIGTERM, _interrupt)
        return self

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGTERM, self._on_term)
        if self._bar:
            self._bar.stop()

    @contextmanager
    def interruptible(self, what_resumes: str) -> Iterator[None]:
        """For an experiment, which has no result if it is interrupted."""
        try:
            with self:
                yield
        except KeyboardInterrupt:
            output.say(f"Interrupted. The finished trials are stored, and {what_resumes} resumes.")
            output.say(describe_spent(self._spent))
            raise

    def planned(self, summary: PlanSummary) -> None:
        self.warnings = summary.warnings
        output.report(summary.warnings)
        if self._describe_cost and (cost := self._describe_cost(summary)):
            output.say(cost)

    def report_new(self, found: Sequence[Problem]) -> None:
        """All but the plan's warnings, which were shown before the first trial."""
        problems = [problem for problem in found if problem not in self.warnings]
        output.report(problems[:_MOST_PROBLEMS])
        if len(problems) > _MOST_PROBLEMS:
            output.say(f"And {len(problems) - _MOST_PROBLEMS:,} more; --json has them all.")

    def started(self, trials: int) -> None:
        self._total += trials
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
        output.say(f"{stage}:")

    def judged(self, rounds: int, low: float, high: float) -> None:
        if rounds <= _EVERY_ROUND_UNTIL or rounds % 5 == 0:
            self._last_line = time.monotonic()
            ends = f"{low * 100:+z6.1f} to {high * 100:+z6.1f}"
            output.say(f"round {rounds:>3}: {ends} points  {_ruler(low, high)}")

    def event(self, trial_id: str, event: Event) -> None:
        for line in event_lines(event) if self._debug else ():
            output.show(f"{trial_id}  {line}", err=True)

    def finished(self, trial: Trial) -> None:
        self._done += 1
        self._spent += Spent.of([trial])
        self._passed += trial.outcome == "passed"
        if self._bar:
            (task,) = self._bar.task_ids
            passed = f"{self._passed:,} passed"
            self._bar.update(task, total=self._total, completed=self._done, description=passed)
        elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            output.say(f"{self._done:,} of {self._total:,} trials, {self._passed:,} passed")

    def recorded(self, path: Path) -> None:
        output.say(f"Recorded in {show_path(path)}; commit it.")
