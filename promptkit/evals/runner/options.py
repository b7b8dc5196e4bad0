"""What a caller gives to run, compare and ablate, and what it is told as they go."""

import math
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias, TypedDict

import attrs

from promptkit.cases.config import (
    DEFAULT_HARNESS,
    EvalConfig,
    PromptAs,
    ShellPolicy,
    project_config,
)
from promptkit.compose.assembly import ProjectFolder, open_project
from promptkit.compose.layout import EVALS
from promptkit.errors import Problem, PromptkitError, raise_errors
from promptkit.evals.harness.function_source import Function, FunctionSource, find_function
from promptkit.evals.results.runs import Run, Trial
from promptkit.evals.transcript import Event

_Path: TypeAlias = str | os.PathLike[str]


class RunArguments(TypedDict, total=False):
    """As the flags of `promptkit eval run`. For one left out or None, eval.yaml decides."""

    root: _Path | None
    model: str | None
    base_url: str | None
    harness: str | Function | None
    """A name, `FILE.py:FUNCTION`, or the function itself."""
    prompt_as: PromptAs | None
    """Where an agent host gets the prompt."""
    scheduler: str | None
    """The address of a dask scheduler, whose workers then run the trials."""
    values: Mapping[str, object] | None
    """For the prompt's variables."""
    without: Collection[str] | None
    """Optional packs to leave out of the prompt."""

    tests: _Path | None
    suite: str | None
    pattern: str | None
    tags: Collection[str] | None
    workspace: _Path | None
    rules: Collection[str] | None
    """Standing rules, besides those of eval.yaml."""

    repeat: int | None
    concurrency: int | None
    timeout_ms: int | None
    batch_size: int | None
    batch_delay: float | None
    """In seconds."""
    token_budget: int | None
    max_cost: float | None
    """In dollars."""
    reuse: bool
    unsafe_shell: bool
    debug: bool
    """Keep each trial's workspace under evals/results/."""


@attrs.frozen(kw_only=True)
class Options:
    """The arguments, eval.yaml and the defaults, merged. The fields are as in `RunArguments`."""

    project: ProjectFolder
    config: EvalConfig
    """For the settings that no argument can change."""

    model: str | None
    """The argument alone, since a prompt's choice and a test's come before that of eval.yaml."""
    base_url: str | None
    harness: str
    harness_is_given: bool
    function: FunctionSource | None
    """The user's function, if that is the harness."""
    prompt_as: PromptAs | None
    """The argument alone, since only a host heeds that of eval.yaml."""
    scheduler: str | None
    values: Mapping[str, object]
    given_values: tuple[str, ...]
    """The names that the argument has. Each must be a variable of some prompt under test."""
    without: tuple[str, ...]

    tests: Path
    suite: str | None
    pattern: str | None
    tags: tuple[str, ...]
    whole_suite: bool
    """Whether no argument narrows the suite, or takes the tests from another folder."""
    workspace: Path | None
    rules: tuple[str, ...]

    repeat: int
    concurrency: int | None
    """If the user did not set it, a cluster runs as many trials at once as it has threads."""
    timeout_ms: int
    batch_size: int | None
    batch_delay: float
    token_budget: int | None
    max_cost: float | None
    reuse: bool
    rescore: bool
    shell: ShellPolicy
    debug: bool


def resolve_options(given: RunArguments, *, rescore: bool = False) -> Options:
    """Open the project and read eval.yaml. Raises for arguments that cannot be followed."""
    if unknown := given.keys() - RunArguments.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    raise_errors(list(_mistakes(given)))
    project = open_project(given.get("root"))
    config = project_config(project.tree)

    harness = given.get("harness") or config.harness or DEFAULT_HARNESS
    function = find_function(harness, project.root, is_configured=not given.get("harness"))
    if function and not function.file and given.get("scheduler") is not None:
        message = f"a worker cannot import the function {function.name}"
        raise PromptkitError(Problem(message, "Define it at the top level of a file."))

    values, workspace = given.get("values") or {}, given.get("workspace")
    configured = config.concurrency if config.source["concurrency"] else None
    return Options(
        project=project,
        config=config,
        model=given.get("model"),
        base_url=given.get("base_url"),
        harness=function.label if function else str(harness),
        harness_is_given=bool(given.get("harness")),
        function=function,
        prompt_as=given.get("prompt_as"),
        scheduler=given.get("scheduler"),
        values={**config.variables, **values},
        given_values=tuple(values),
        without=_one_or_more(given.get("without")),
        tests=Path(given.get("tests") or project.root / EVALS),
        suite=given.get("suite"),
        pattern=given.get("pattern"),
        tags=_split_at_commas(given.get("tags")),
        whole_suite=not (given.get("tests") or given.get("pattern") or given.get("tags")),
        workspace=Path(workspace) if workspace else None,
        rules=(*config.rules, *_split_at_commas(given.get("rules"))),
        repeat=given.get("repeat") or config.repeat,
        concurrency=given.get("concurrency") or configured,
        timeout_ms=given.get("timeout_ms") or config.timeout_ms,
        batch_size=given.get("batch_size"),
        batch_delay=given.get("batch_delay") or 0,
        token_budget=given.get("token_budget"),
        max_cost=given.get("max_cost"),
        reuse=bool(given.get("reuse")),
        rescore=rescore,
        shell=attrs.evolve(config.shell, unsafe=bool(given.get("unsafe_shell"))),
        debug=bool(given.get("debug")),
    )


def _mistakes(given: RunArguments) -> Iterator[Problem]:
    for name in ("repeat", "concurrency", "timeout_ms", "batch_size", "token_budget"):
        count = given.get(name)
        if count is not None and not (isinstance(count, int) and count >= 1):
            yield Problem(f"{name} is {count}", "Give a whole number of at least 1.")
    limit = given.get("max_cost")
    if limit is not None and not (isinstance(limit, int | float) and 0 < limit < math.inf):
        yield Problem(f"max_cost is {limit!r}", "Give a number of dollars above zero.")
    if given.get("batch_delay") and not given.get("batch_size"):
        yield Problem("a batch delay needs a batch size", "Add --batch-size.")
    if given.get("debug") and given.get("scheduler") is not None:
        message = "--debug keeps each trial's workspace, which a worker does not send back"
        yield Problem(message, "Debug without --scheduler.")


def _one_or_more(names: Collection[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) and names else tuple(names or ())


def _split_at_commas(names: Collection[str] | None) -> tuple[str, ...]:
    parts = (part.strip() for entry in _one_or_more(names) for part in entry.split(","))
    return tuple(filter(None, parts))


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
    tokens: int | None
    cost: float | None
    """Both are estimates for all of `trials`, graders included. None if there is none."""
    is_floor: bool
    """Whether some test has no stored trial to go by, so that only the prompt's size counts."""
    unpriced: tuple[str, ...]
    """The models for want of whose price the cost is unknown."""
    warnings: tuple[Problem, ...]


class Observer:
    """Is told of progress. These methods do nothing; override those that you need."""

    def planned(self, summary: PlanSummary) -> None:
        """Before any trial. A dry run returns the same summary."""

    def began(self, stage: str) -> None:
        """An ablation has come to a screen or a confirmation, or a proof to an agent."""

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
