"""Planning a run: its tests and trials, and the mistakes that would waste a paid call."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from promptkit.cases.case import Case, unknown_rules
from promptkit.cases.checks import AsksApproval
from promptkit.cases.config import rule_code
from promptkit.cases.layout import tests_folder
from promptkit.cases.own_files import file_sha256
from promptkit.cases.rules import check_rule_names
from promptkit.cases.selection import select_cases
from promptkit.cases.skill_tests import own_tests
from promptkit.cases.validation import check_schemas, unmet_expectations
from promptkit.cases.values import Unenforced
from promptkit.cases.workspace import NO_FILES, Workspace, project_workspace
from promptkit.compose.layout import EVALS
from promptkit.compose.prompt import Prompt
from promptkit.compose.roster import Roster
from promptkit.errors import Problem, PromptkitError, listing, plural, raise_errors, suggest
from promptkit.evals.harness import find_harness
from promptkit.evals.harness.base import Needs
from promptkit.evals.harness.settings import Permissions
from promptkit.evals.models.endpoints import Endpoint
from promptkit.evals.runner.custom_rules import load_rules
from promptkit.evals.runner.jobs import Arm, JobMaker
from promptkit.evals.runner.keys import PlannedTrial
from promptkit.evals.runner.offers import (
    fair_without,
    lacked_skills,
    not_installed,
    rival_skills,
)
from promptkit.evals.runner.options import Options
from promptkit.evals.runner.skill_cases import with_obstacles
from promptkit.evals.scoring import Rule
from promptkit.files.tree import read_file


@attrs.frozen(kw_only=True)
class Plan:
    """The same tests for every arm, in an order that takes turns between the arms."""

    options: Options
    arms: tuple[Arm, ...]
    rosters: tuple[Roster, ...] = attrs.field(eq=False)
    """Of each arm."""
    differing: tuple[str, ...]
    """The other prompts that an agent can load, and that are not the same in every arm."""
    offers_skills: bool
    """Whether the last arm gets the project's skills, if it has any."""
    for_proof: bool
    """Whether the caller checks for itself which prompts the trials saw."""
    cases: tuple[Case, ...]
    suite: str | None
    whole_suite: bool
    workspace: Workspace
    trials: tuple[PlannedTrial, ...]
    custom_rules: Mapping[str, Rule]
    rule_code: tuple[str, ...]
    """Read before it was run, so that a later edit cannot pass for the code that judged."""
    grader: Endpoint | None
    """None where each trial's own model grades it."""
    left_out: int
    """How many of the selected tests are for another profile."""
    ties: frozenset[str]
    """The keys of the tests for which two versions of a template give the very same request."""
    no_verdict: Mapping[str, Problem]
    """By key, the tests that are known already to get no verdict, and why."""
    warnings: tuple[Problem, ...]
    file_sha256: Callable[[str], str | None] = attrs.field(eq=False)
    """Of a file, by its path from the root, as it was when it was first asked for."""

    @property
    def root(self) -> Path:
        return self.options.project.root

    @property
    def models_differ(self) -> bool:
        """Whether some test meets another model in one arm than in another."""
        served = {(planned.job.case.key, planned.job.endpoint.id) for planned in self.trials}
        return len(served) > len(self.cases)

    @property
    def other_models(self) -> set[Endpoint]:
        """The grader, and those that play the user."""
        return set(filter(None, (self.grader, *(each.job.user_model for each in self.trials))))

    @property
    def user_models(self) -> list[str]:
        """Those that play the user."""
        return sorted({each.job.user_model.id for each in self.trials if each.job.user_model})

    @property
    def reused(self) -> int:
        return sum(planned.stored is not None for planned in self.trials)

    def trials_of(self, arm: int) -> list[PlannedTrial]:
        return [planned for planned in self.trials if planned.arm == arm]

    def model_of(self, arm: int) -> str:
        """Several, with commas between them, where the tests chose their own."""
        return ", ".join(sorted({planned.job.endpoint.id for planned in self.trials_of(arm)}))

    def label_of(self, arm: int) -> str:
        name = self.arms[arm].name
        return f"{name} on {self.model_of(arm)}" if self.models_differ else name

    def with_warnings(self, *warnings: Problem) -> "Plan":
        return attrs.evolve(self, warnings=(*self.warnings, *warnings))

    def warnings_and(self, problems: Iterable[Problem]) -> tuple[Problem, ...]:
        """Each once. The error of a trial is left out if it only repeats one of the warnings."""
        foretold = [str(problem) for problem in self.warnings]
        new = (p for p in problems if not any(text in p.message for text in foretold))
        return tuple(dict.fromkeys((*self.warnings, *new)))


def make_plan(
    options: Options,
    arms: Sequence[Arm],
    *,
    only: Collection[str] | None = None,
    for_proof: bool = False,
) -> Plan:
    """Plan each selected test for each arm; with `only`, just the tests with those keys.

    Of several arms, the first is the baseline. Rescoring needs no model that can be reached.
    """
    root, config = options.project.root, options.config
    # Tests from another folder take the place of a skill's own too.
    own = own_tests(root, *(arm.prompt for arm in arms if options.tests == root / EVALS))
    selection = select_cases(
        options.tests, suite=options.suite, pattern=options.pattern, tags=options.tags, own=own
    )
    mine = _for_profiles(selection.cases, [arm.prompt for arm in arms])
    today = Roster.of(options.project)
    lacked = {name for arm in arms for name in lacked_skills(arm.prompt, arm.roster or today)}
    fair = fair_without(mine, lacked | rival_skills([arm.prompt for arm in arms]))
    cases = tuple(case for case in fair if only is None or case.key in only)

    code = rule_code(root / EVALS, config)
    custom = load_rules(root / EVALS, config.rule_files)
    check_rule_names(options.rules, custom)
    check_schemas(cases)
    for arm in (arm for arm in arms if not arm.prompt._skill):
        Permissions(arm.prompt.settings)  # Raises for a rule that cannot be read.
    raise_errors([problem for case in cases for problem in unknown_rules(case, custom)])
    needs = Needs(model="optional") if options.rescore else find_harness(options.harness).needs
    workspace = NO_FILES
    if needs.sandbox:
        workspace = project_workspace(root, options.workspace, tests_folder(options.tests))

    jobs = JobMaker(options, arms, today, workspace, needs, for_proof=for_proof)
    cases, obstacles = with_obstacles(cases, jobs.offered, options, needs)
    trials = tuple(jobs.interleaved(cases))
    may_grade = not options.rescore and (options.rules or any(map(_may_need_grader, cases)))
    files = {case.file for case in selection.cases} - {case.file for case in cases}
    no_verdict = {case.key: why for case in cases if (why := next(jobs.obstacles(case), None))}
    plan = Plan(
        options=options,
        arms=tuple(arms),
        rosters=tuple(jobs.rosters),
        differing=tuple(jobs.differing),
        offers_skills=jobs.skills[-1] is not None,
        for_proof=for_proof,
        cases=cases,
        suite=selection.suite,
        whole_suite=only is None and options.whole_suite,
        workspace=workspace,
        trials=trials,
        custom_rules=custom,
        rule_code=code,
        grader=jobs.grader(cases) if may_grade else None,
        left_out=len(selection.cases) - len(mine),
        ties=frozenset() if options.function or jobs.differing else _ties(arms, trials),
        no_verdict=no_verdict,
        file_sha256=functools.cache(lambda name: file_sha256(root / name)),
        warnings=(
            *config.warnings,
            *obstacles,
            *(warning for warning in selection.warnings if warning.file not in files),
            *dict.fromkeys(p for case in cases for p in unmet_expectations(case, workspace.files)),
            *dict.fromkeys(p for p in no_verdict.values() if not isinstance(p, Unenforced)),
            *_visible_datasets(cases, workspace),
            *_one_sided_tests(cases, arms),
            *_mixed_places(trials),
            *(() if options.function else _unread_values(cases, jobs.variables)),
            *_only_on_loading(len(mine) - len(fair)),
            *(() if jobs.skills[-1] is None else not_installed(arms[-1].prompt, jobs.rosters[-1])),
        ),
    )
    return _with_one_grader(plan).with_warnings(*_one_user(plan))


def _ties(arms: Sequence[Arm], trials: Sequence[PlannedTrial]) -> frozenset[str]:
    if len(arms) != 2 or not is_rendering_changed(arms[0].prompt, arms[1].prompt):
        return frozenset()
    before, after = ({(t.job.case.key, t.key) for t in trials if t.arm == arm} for arm in (0, 1))
    return frozenset(test for test, _ in before & after)


def is_rendering_changed(old: Prompt, new: Prompt) -> bool:
    """Whether the two differ in a way that only some renders may show."""
    aspects = old.identity.differences(new.identity)
    is_template = bool(old._template or new._template)
    return "rendering" in aspects or (is_template and not {"text", "files"}.isdisjoint(aspects))


def _unread_values(cases: Sequence[Case], known: Collection[str]) -> Iterator[Problem]:
    for file, name in dict.fromkeys((case.file, name) for case in cases for name in case.values):
        if name not in known:
            message = f"no prompt has a variable {name!r}, so its value has no effect"
            yield Problem(message, suggest(name, sorted(known)), file=file, severity="warning")


def _with_one_grader(plan: Plan) -> Plan:
    """Left to grade itself, the more lenient of two models would look like the better one."""
    if plan.grader or not (plan.models_differ and any(case.rubric for case in plan.cases)):
        return plan
    grader = plan.trials_of(0)[0].job.endpoint
    message = f"{grader.id} grades the rubrics of both sides, its own included"
    warning = Problem(message, "Set `grader` in eval.yaml.", severity="warning")
    return attrs.evolve(plan, grader=grader).with_warnings(warning)


def _one_user(plan: Plan) -> Iterator[Problem]:
    config, users = plan.options.config, plan.user_models
    if users and plan.models_differ and not (config.user_model or config.grader):
        message = f"{listing(users)} plays the user for both sides, its own included"
        yield Problem(message, "Set `user_model` in eval.yaml.", severity="warning")


def _may_need_grader(case: Case) -> bool:
    """For its rubric, or for an unsure finding that would decide it."""
    asks = any(isinstance(check, AsksApproval) for check in case.checks)
    return bool(case.rubric or case.expected_violations or asks)


def _for_profiles(cases: Sequence[Case], prompts: Sequence[Prompt]) -> list[Case]:
    if mine := [case for case in cases if any(map(case.is_for, prompts))]:
        return mine
    profiles = {prompt.profile for prompt in prompts}
    others = listing(sorted({str(case.agent) for case in cases}))
    message = f"every selected test is for {others}, and none for {listing(sorted(profiles))}"
    raise PromptkitError(Problem(message, "Name that profile, or remove `agent:` from the tests."))


def _visible_datasets(cases: Sequence[Case], workspace: Workspace) -> Iterator[Problem]:
    files = (c.row.file if c.row else c.file for c in cases if c.row or c.file.endswith(".json"))
    for file in dict.fromkeys(files):
        data = read_file(Path(file), file)
        for name in (name for name, copy in workspace.files.items() if copy.data == data):
            message = f"the agent can read this data set and its answers, as {name}"
            yield Problem(message, "Move it out of the workspace.", file=file, severity="warning")


def _one_sided_tests(cases: Sequence[Case], arms: Sequence[Arm]) -> Iterator[Problem]:
    prompts = {arm.prompt.profile: arm.prompt for arm in arms}
    one_sided = [case for case in cases if not all(map(case.is_for, prompts.values()))]
    for profile, prompt in prompts.items():
        if count := sum(case.is_for(prompt) for case in one_sided):
            yield Problem(
                f"both sides run {plural(count, 'test')} whose `agent:` is {profile}",
                "If that is unfair to the other side, narrow --suite, --tag or --pattern.",
                severity="warning",
            )


def _only_on_loading(tests: int) -> Iterator[Problem]:
    if tests:
        message = f"left out {plural(tests, 'test')} of nothing but whether the skill is loaded"
        yield Problem(message, "`eval run` has those.", severity="warning")


def _mixed_places(trials: Sequence[PlannedTrial]) -> Iterator[Problem]:
    if len({planned.job.host.prompt_as for planned in trials if planned.job.host}) > 1:
        yield Problem(
            "one side is tested as a project file, and the other as the system prompt",
            "To compare the texts alone, pass --prompt-as.",
            severity="warning",
        )
