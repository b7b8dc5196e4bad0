"""Planning a run: each trial's job, and the mistakes that would waste a paid call."""

import functools
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import get_args

import attrs

from promptkit.cases.case import Case
from promptkit.cases.checks import AsksApproval
from promptkit.cases.config import NO_MODEL, PromptAs, Toolbox, rule_code
from promptkit.cases.layout import tests_folder
from promptkit.cases.own_files import file_sha256
from promptkit.cases.selection import select_cases
from promptkit.cases.skill_tests import own_tests
from promptkit.cases.validation import check_schemas, unmet_expectations
from promptkit.cases.values import Unenforced
from promptkit.cases.workspace import NO_FILES, Workspace, project_workspace
from promptkit.compose.layout import EVALS
from promptkit.compose.offered import subagents_by_name
from promptkit.compose.prompt import Prompt
from promptkit.compose.roster import Roster
from promptkit.errors import Problem, PromptkitError, listing, plural, raise_errors, suggest
from promptkit.evals.harness import find_harness
from promptkit.evals.harness.base import Agent, FunctionSetup, HostSetup, Job, Leeway, Needs
from promptkit.evals.harness.builtin_tools import builtin_tools, own_tools
from promptkit.evals.harness.settings import Permissions
from promptkit.evals.harness.skills import NEUTRAL_PROMPT, TrialSkill
from promptkit.evals.models.endpoints import Endpoint, resolve_grader, resolve_model
from promptkit.evals.runner.custom_rules import load_rules
from promptkit.evals.runner.keys import PlannedTrial, plan_trial
from promptkit.evals.runner.offers import (
    fair_without,
    lacked_skills,
    not_installed,
    rival_skills,
    skills_for,
)
from promptkit.evals.runner.options import Options
from promptkit.evals.runner.skill_cases import for_side, with_obstacles
from promptkit.evals.scoring import Rule, check_rule_names, unknown_rules
from promptkit.files.text import sha256
from promptkit.files.tree import read_file
from promptkit.tools import SKILL, TASK

_LISTED = ("description", "mode", "tools", "disallowedTools", "permission")
_NO_SKILLS: Mapping[str, TrialSkill] = {}
"""One object, since a cluster tells the repeats of a job by their parts."""
MAX_TRIALS = 1_000_000


@attrs.frozen
class Arm:
    """A prompt to be tested. `model`, if given, beats every other choice of model."""

    prompt: Prompt
    model: str | None = None
    name: str = ""
    """What an experiment calls it."""
    roster: Roster | None = attrs.field(default=None, eq=False)
    """The other prompts that its agent may load. None stands for the working tree's."""


class JobMaker:
    """Makes each trial's job, from what the trials of a run have in common."""

    def __init__(
        self,
        options: Options,
        arms: Sequence[Arm],
        today: Roster,
        workspace: Workspace,
        needs: Needs,
        *,
        for_proof: bool,
    ) -> None:
        project, config, function = options.project, options.config, options.function
        self._options = options
        self._arms = arms
        self._needs = needs
        self._endpoint = functools.cache(self._find_endpoint)
        self._today = today
        self.rosters = [arm.roster or self._today for arm in arms]
        prompts = [arm.prompt for arm in arms]
        prompts += (prompt for roster in self.rosters for prompt in roster.prompts.values())
        if unknown := set(options.given_values).difference(*(p.variables for p in prompts)):
            arms[0].prompt.render(**dict.fromkeys((*unknown, *arms[0].prompt.variables)))
        self._agents = [self._agent(arm.prompt) for arm in arms]
        self._subagents = [self._subagents_of(arm) for arm in arms]
        self.skills = list(map(self._skills_of, arms, self._agents))
        self.offered = sorted({name for skills in self.skills for name in skills or ()})
        self._lacked = [{*self.offered} - {*(skills or ())} for skills in self.skills]
        self._workspace_with = functools.cache(workspace.joined)
        agents = [agent for side in self._subagents for agent in side.values()]
        self._tool_names = [name for a in agents if isinstance(a, Agent) for name in own_tools(a)]
        self._toolbox = Toolbox()
        if function:
            self._toolbox = config.toolbox.with_files(project.root, *filter(None, [function.file]))
        elif needs.tool_schemas and any(isinstance(a, Agent) and a.tools.sha256 for a in agents):
            self._toolbox = config.toolbox.with_files(project.root)
        self._functions = [self._function(arm, for_proof=for_proof) for arm in arms]
        self._hosts = list(map(self._host, arms, self._subagents))

    @functools.cached_property
    def differing(self) -> list[str]:
        """The prompts that an agent can load, besides its own, and that some side has otherwise."""
        first, *others = self.rosters
        names = {name for other in others if other is not first for name in first.differing(other)}
        names = {
            name
            for agent, roster in zip(self._agents, self.rosters, strict=True)
            for name in names & roster.prompts.keys()
            if roster.prompts[name].profile != agent.profile
        }
        if self._options.function:
            return sorted(names)
        can_delegate = self._needs.host or any(
            TASK in builtin_tools(agent, self._toolbox) and Permissions(agent.settings).offers(TASK)
            for agent in self._agents
        )
        offered = {skill.profile for skills in self.skills for skill in (skills or {}).values()}
        if can_delegate:
            subagents = (agent for side in self._subagents for agent in side.values())
            offered |= {agent.profile for agent in subagents if isinstance(agent, Agent)}
        return sorted(names & offered)

    def interleaved(self, cases: Sequence[Case]) -> Iterator[PlannedTrial]:
        repeats, arms = self._options.repeat, len(self._arms)
        if (total := repeats * arms * len(cases)) > MAX_TRIALS:
            message = f"{total:,} trials is over the limit of {MAX_TRIALS:,}"
            raise PromptkitError(Problem(message, "Select fewer tests, or repeat them less."))
        for repeat in range(repeats):
            for index, case in enumerate(cases):
                # Each arm goes first in turn, so that none always meets a cold cache.
                for offset in range(arms):
                    yield self._planned((index + repeat + offset) % arms, case, repeat + 1)

    def obstacles(self, case: Case) -> Iterator[Problem]:
        """Warnings of what will keep the test from a verdict, whatever the agent does."""
        yield from case.unenforced
        if not self._needs.tool_schemas:
            return  # Only a trial shows which tools such a harness has.
        yield from case.unknown_tools(self._tool_names)
        if case.verify and not all(builtin_tools(agent, self._toolbox) for agent in self._agents):
            message = "`verify` has no verdict, since the agent has no tool for the workspace"
            remedy = "Add some to `builtin_tools` in eval.yaml."
            yield Problem(message, remedy, file=case.file, severity="warning")

    def grader(self, cases: Sequence[Case]) -> Endpoint | None:
        model, graded = self._options.config.grader, [case for case in cases if case.rubric]
        # Only a name is known of a function's model, so a trial has none that could grade it.
        if not model and self._options.function and graded:
            model = self._model(self._arms[0], graded[0])
            if model == NO_MODEL:
                message, remedy = "no model to grade its rubric", "Set `grader` in eval.yaml."
                raise PromptkitError(Problem(message, remedy, file=graded[0].file))
        if model is None:
            return None
        return resolve_grader(model, self._options.base_url, root=self._options.project.root)

    def _planned(self, arm: int, case: Case, repeat: int) -> PlannedTrial:
        job = Job(
            agent=self._agents[arm],
            subagents=self._subagents[arm],
            skills=self.skills[arm] or _NO_SKILLS,
            case=for_side(case, self._lacked[arm]),
            endpoint=self._endpoint(self._model(self._arms[arm], case)),
            workspace=self._workspace_with(case.files),
            shell=self._options.shell,
            toolbox=self._toolbox,
            host=self._hosts[arm],
            function=self._functions[arm],
            timeout_ms=case.timeout_ms or self._options.timeout_ms,
            max_steps=self._options.config.max_steps,
            max_tokens=self._options.config.max_tokens,
        )
        return plan_trial(arm, job, repeat, self._options.harness)

    def _host(self, arm: Arm, subagents: Mapping[str, Agent | str]) -> HostSetup | None:
        """None without a host. Raises if the host is missing or too old."""
        options, host, prompt_as = self._options, self._needs.host, self._options.prompt_as
        if prompt_as not in (None, *get_args(PromptAs)):
            message = f"a prompt cannot be given as {prompt_as!r}"
            raise PromptkitError(Problem(message, suggest(str(prompt_as), get_args(PromptAs))))
        if host is None:
            if prompt_as == "project-file":
                remedy = "Use --harness claude-code, codex or opencode, or leave out --prompt-as."
                raise PromptkitError(Problem("only an agent host reads a project file", remedy))
            return None
        roster = {
            name: [other.settings.get(key) for key in _LISTED]
            for name, other in sorted(subagents.items())
            if isinstance(other, Agent)
        }
        only_on_workers = options.scheduler is not None and not host.is_installed()
        return HostSetup(
            version=None if only_on_workers else host.version(),
            prompt_as=(None if arm.prompt._skill else prompt_as)
            or options.config.prompt_place(options.project, arm.prompt),
            roster_sha256=sha256(json.dumps(roster)),
        )

    def _model(self, arm: Arm, case: Case) -> str:
        recommended = arm.prompt.recommended_models[:1]
        choices = (
            arm.model,
            self._options.model,
            *recommended,
            case.model,
            self._options.config.model,
            NO_MODEL if self._needs.model == "optional" else None,
        )
        if model := next(filter(None, choices), None):
            return model
        remedy = "Pass --model, or set `model` in eval.yaml or `recommended_models` in the profile."
        raise PromptkitError(Problem(f"no model to run {arm.prompt.name} on", remedy))

    def _find_endpoint(self, model: str) -> Endpoint:
        url, root = self._options.base_url, self._options.project.root
        if self._needs.model == "optional":
            return Endpoint(
                id=model, provider=None, name=model, base_url=url or "", is_own_server=bool(url)
            )
        any_provider = self._needs.model == "any provider"
        return resolve_model(model, url, root=root, any_provider=any_provider)

    def _values_for(self, prompt: Prompt) -> dict[str, str]:
        values = self._options.values
        return {name: str(values[name]) for name in prompt.variables if name in values}

    def _agent(self, prompt: Prompt) -> Agent:
        if prompt._skill and not self._options.function:
            return Agent(
                profile=prompt.profile,
                fingerprint=prompt.fingerprint,
                text=NEUTRAL_PROMPT,
                settings={},
                skill=prompt._called,
            )
        values = self._values_for(prompt)
        if self._options.function:
            # It renders the prompt itself, perhaps with values of its own.
            values = {name: f"{{{{ {name} }}}}" for name in prompt.variables} | values
        return Agent(
            profile=prompt.profile,
            fingerprint=prompt.fingerprint,
            text=prompt.render(**values),
            settings=prompt.settings,
            tools=prompt._tools,
        )

    def _subagents_of(self, arm: Arm) -> dict[str, Agent | str]:
        """A prompt that is broken matters only to a trial that delegates to it."""
        roster, own = arm.roster or self._today, {arm.prompt.profile: arm.prompt}
        broken = {name: str(PromptkitError(*why)) for name, why in roster.broken.items()}
        if self._options.function:
            # It gets the working tree's prompt for one that its side lacks.
            prompts = {n: p for n, p in self._today.prompts.items() if n not in broken}
            found = {name: [prompt] for name, prompt in (prompts | roster.prompts | own).items()}
        else:
            prompts = {n: p for n, p in roster.prompts.items() if "@" not in n} | own
            found = subagents_by_name(prompts.values(), strictly=bool(self._needs.host))
        return broken | {name: self._subagent(name, same) for name, same in found.items()}

    def _subagent(self, name: str, claimants: Sequence[Prompt]) -> Agent | str:
        if len(claimants) > 1:
            return (
                f"{listing(p.name for p in claimants)} are all called {name}. Rename all but one."
            )
        try:
            return self._agent(claimants[0])
        except PromptkitError as error:
            return str(error)

    def _skills_of(self, arm: Arm, agent: Agent) -> dict[str, TrialSkill] | None:
        """None for an agent that would not be offered any."""
        has_own_tools = agent.tools.sha256 and not self._needs.host
        if self._options.function or has_own_tools or not Permissions(agent.settings).offers(SKILL):
            return None
        return skills_for(arm.prompt, arm.roster or self._today, [a.prompt for a in self._arms])

    def _function(self, arm: Arm, *, for_proof: bool) -> FunctionSetup | None:
        if (source := self._options.function) is None:
            return None
        leeway = {}
        for profile in {name.partition("@")[0] for name in self.differing}:
            if all(profile in roster.prompts for roster in self.rosters):
                leeway[profile] = self._leeway([r.prompts[profile] for r in self.rosters])
        leeway[arm.prompt.profile] = self._leeway([each.prompt for each in self._arms])
        values, roster = self._values_for(arm.prompt), arm.roster or self._today
        return FunctionSetup(source, arm.prompt, values, roster, leeway, may_skip_prompt=for_proof)

    def _leeway(self, versions: Sequence[Prompt]) -> Leeway:
        variables = frozenset(name for prompt in versions for name in prompt.variables)
        today = filter(None, (self._today.prompts.get(prompt.profile) for prompt in versions))
        values = {n: v for prompt in versions for n, v in self._values_for(prompt).items()}
        dropped = variables.difference(*(prompt.variables for prompt in today))
        packs = frozenset(pack for prompt in versions for pack in prompt.optional)
        return Leeway(variables, packs, {name: values.get(name) for name in dropped})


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
    cases, obstacles = with_obstacles(cases, jobs.offered, has_workspace=not options.function)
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
            *_only_on_loading(len(mine) - len(fair)),
            *(() if jobs.skills[-1] is None else not_installed(arms[-1].prompt, jobs.rosters[-1])),
        ),
    )
    return _with_one_grader(plan)


def _with_one_grader(plan: Plan) -> Plan:
    """Left to grade itself, the more lenient of two models would look like the better one."""
    if plan.grader or not (plan.models_differ and any(case.rubric for case in plan.cases)):
        return plan
    grader = plan.trials_of(0)[0].job.endpoint
    message = f"{grader.id} grades the rubrics of both sides, its own included"
    warning = Problem(message, "Set `grader` in eval.yaml.", severity="warning")
    return attrs.evolve(plan, grader=grader).with_warnings(warning)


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
