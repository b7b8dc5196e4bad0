"""Planning a run: the trials that it needs, and the mistakes that would waste a paid call."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from promptkit.cases.case import Case
from promptkit.cases.checks import AsksApproval
from promptkit.cases.config import (
    DEFAULT_HARNESS,
    EvalConfig,
    project_config,
    rule_code,
)
from promptkit.cases.layout import tests_folder
from promptkit.cases.own_files import file_sha256
from promptkit.cases.selection import select_cases
from promptkit.cases.validation import check_schemas, unmet_expectations
from promptkit.cases.values import Unenforced
from promptkit.cases.workspace import NO_FILES, Workspace, project_workspace
from promptkit.compose.assembly import ProjectFolder
from promptkit.compose.layout import EVALS
from promptkit.errors import Problem, PromptkitError, listing, raise_errors
from promptkit.evals.harness import find_harness
from promptkit.evals.harness.base import Needs
from promptkit.evals.harness.function_source import FunctionSource, find_function
from promptkit.evals.harness.permissions import Permissions
from promptkit.evals.models.endpoints import Endpoint
from promptkit.evals.runner.custom_rules import load_rules
from promptkit.evals.runner.jobs import Arm, JobMaker
from promptkit.evals.runner.keys import PlannedTrial
from promptkit.evals.runner.options import RunOptions, check_options
from promptkit.evals.scoring import Rule, check_rule_names, unknown_rules
from promptkit.files.tree import read_file


@attrs.frozen(kw_only=True)
class Plan:
    """The same tests for every arm, in an order that takes turns between the arms."""

    project: ProjectFolder
    options: RunOptions
    config: EvalConfig
    arms: tuple[Arm, ...]
    cases: tuple[Case, ...]
    suite: str | None
    whole_suite: bool
    workspace: Workspace
    harness: str
    trials: tuple[PlannedTrial, ...]
    rules: tuple[str, ...]
    custom_rules: Mapping[str, Rule]
    rule_code: tuple[str, ...]
    """Read before it was run, so that a later edit cannot pass for the code that judged."""
    grader: Endpoint | None
    """None where each trial's own model grades it."""
    left_out: int
    """How many of the selected tests are for another profile."""
    no_verdict: Mapping[str, Problem]
    """By key, the tests that are known already to get no verdict, and why."""
    warnings: tuple[Problem, ...]
    file_sha256: Callable[[str], str | None] = attrs.field(eq=False)
    """Of a file, by its path from the root, as it was when it was first asked for."""

    @property
    def root(self) -> Path:
        return self.project.root


def make_plan(
    project: ProjectFolder,
    arms: Sequence[Arm],
    options: RunOptions,
    *,
    only: Collection[str] | None = None,
    offline: bool = False,
) -> Plan:
    """Plan each selected test for each arm; with `only`, just the tests with those keys.

    An `offline` plan is for scoring stored transcripts, so it needs no model that can be reached.
    """
    check_options(options)
    root, config = project.root, project_config(project.tree)
    folder = Path(options.get("tests") or root / EVALS)
    selection = select_cases(
        folder,
        suite=options.get("suite"),
        pattern=options.get("pattern"),
        tags=_several(options.get("tags")),
    )
    mine = _for_profiles(selection.cases, {arm.prompt.profile for arm in arms})
    cases = tuple(case for case in mine if only is None or case.key in only)

    code = rule_code(root / EVALS, config)
    custom = load_rules(root / EVALS, config.rule_files)
    rules = (*config.rules, *_several(options.get("rules")))
    check_rule_names(rules, custom)
    check_schemas(cases)
    for arm in arms:
        Permissions(arm.prompt.settings)  # Raises for a rule that cannot be read.
    raise_errors(problem for case in cases for problem in unknown_rules(case, custom))
    harness, function = _choose_harness(root, options, config)
    needs = Needs(model="optional") if offline else find_harness(harness).needs
    named, workspace = options.get("workspace"), NO_FILES
    if needs.sandbox:
        workspace = project_workspace(root, Path(named) if named else None, tests_folder(folder))

    jobs = JobMaker(project, arms, options, config, workspace, harness, needs, function)
    files = {case.file for case in selection.cases} - {case.file for case in cases}
    no_verdict = {case.key: why for case in cases if (why := next(jobs.obstacles(case), None))}
    return Plan(
        project=project,
        options=options,
        config=config,
        arms=tuple(arms),
        cases=cases,
        suite=selection.suite,
        whole_suite=only is None and not any(map(options.get, ("tests", "pattern", "tags"))),
        workspace=workspace,
        harness=harness,
        trials=tuple(jobs.interleaved(cases)),
        rules=rules,
        custom_rules=custom,
        rule_code=code,
        grader=jobs.grader(cases)
        if not offline and (rules or any(map(_may_need_grader, cases)))
        else None,
        left_out=len(selection.cases) - len(mine),
        no_verdict=no_verdict,
        file_sha256=functools.cache(lambda name: file_sha256(root / name)),
        warnings=(
            *config.warnings,
            *(warning for warning in selection.warnings if warning.file not in files),
            *dict.fromkeys(p for case in cases for p in unmet_expectations(case, workspace.files)),
            *dict.fromkeys(p for p in no_verdict.values() if not isinstance(p, Unenforced)),
            *_visible_datasets(cases, workspace),
        ),
    )


def _choose_harness(
    root: Path, options: RunOptions, config: EvalConfig
) -> tuple[str, FunctionSource | None]:
    """The harness's name, and the user's function if it is one."""
    chosen = options.get("harness") or config.harness or DEFAULT_HARNESS
    function = find_function(chosen, root, is_configured=not options.get("harness"))
    if function and not function.file and options.get("scheduler") is not None:
        message = f"a worker cannot import the function {function.name}"
        raise PromptkitError(Problem(message, "Define it at the top level of a file."))
    return function.label if function else str(chosen), function


def _may_need_grader(case: Case) -> bool:
    """For its rubric, or for an unsure finding that would decide it."""
    asks = any(isinstance(check, AsksApproval) for check in case.checks)
    return bool(case.rubric or case.expected_violations or asks)


def _several(names: Collection[str] | None) -> tuple[str, ...]:
    """Names, each of which may be several with commas between them."""
    listed = [names] if isinstance(names, str) else names or ()
    return tuple(name.strip() for entry in listed for name in entry.split(",") if name.strip())


def _for_profiles(cases: Sequence[Case], profiles: set[str]) -> list[Case]:
    if mine := [case for case in cases if any(map(case.is_for, profiles))]:
        return mine
    others = listing(sorted({str(case.agent) for case in cases}))
    message = f"every selected test is for {others}, and none for {listing(sorted(profiles))}"
    raise PromptkitError(Problem(message, "Name that profile, or remove `agent:` from the tests."))


def _visible_datasets(cases: Sequence[Case], workspace: Workspace) -> Iterator[Problem]:
    for file in dict.fromkeys(case.row.file for case in cases if case.row):
        data = read_file(Path(file), file)
        for name in (name for name, copy in workspace.files.items() if copy.data == data):
            message = f"the agent can read this data set and its answers, as {name}"
            yield Problem(message, "Move it out of the workspace.", file=file, severity="warning")
