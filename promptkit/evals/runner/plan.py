"""Planning a run: the trials that it needs, and the mistakes that would waste a paid call."""

import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias, TypedDict

import attrs

from promptkit.cases.case import Case
from promptkit.cases.checks import AsksApproval
from promptkit.cases.config import (
    DEFAULT_MAX_TOKENS,
    DEFAULT_TIMEOUT_MS,
    EvalConfig,
    project_config,
    rule_code,
)
from promptkit.cases.layout import tests_folder
from promptkit.cases.selection import select_cases
from promptkit.cases.toolbox import Toolbox
from promptkit.cases.validation import check_schemas, unmet_expectations
from promptkit.cases.values import Unenforced
from promptkit.cases.workspace import NO_FILES, Workspace, project_workspace
from promptkit.compose.assembly import ProjectFolder
from promptkit.compose.layout import EVALS
from promptkit.compose.prompt import Prompt, prompt_name
from promptkit.errors import Problem, PromptkitError, listing, raise_errors
from promptkit.evals.harness import DEFAULT_HARNESS, find_harness
from promptkit.evals.harness.base import NO_MODEL, Agent, FunctionSetup, Job, Needs, PromptAs
from promptkit.evals.harness.controls import keys_in_force
from promptkit.evals.harness.function_source import Function, FunctionSource, find_function
from promptkit.evals.harness.own_tools import builtin_tools, own_tools
from promptkit.evals.harness.permissions import Permissions, has_scopes
from promptkit.evals.models.endpoints import Endpoint, resolve_grader, resolve_model
from promptkit.evals.runner.custom_rules import load_rules
from promptkit.evals.runner.host_setup import host_setup
from promptkit.evals.scoring import Rule, check_rule_names, unknown_rules
from promptkit.files.text import sha256
from promptkit.files.tree import read_file

_Path: TypeAlias = str | os.PathLike[str]

MAX_TRIALS = 1_000_000

# Raise this when a change to promptkit would make the same job another conversation.
_KEY_VERSION = 1
# A trial that finished under a lower default would have gone the same way under today's.
_EARLIER_TIMEOUTS = {DEFAULT_TIMEOUT_MS: (60_000,)}
_EARLIER_CAPS = {DEFAULT_MAX_TOKENS: (4_096,)}


class RunOptions(TypedDict, total=False):
    """As the flags of `promptkit eval run`. For one left out or None, eval.yaml decides."""

    root: _Path | None
    model: str | None
    base_url: str | None
    harness: str | Function | None
    """A name, `FILE.py:FUNCTION`, or the function itself."""
    prompt_as: PromptAs | None
    """Where an agent host gets the prompt. By default, that follows the profile's exports."""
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
    reuse: bool
    unsafe_shell: bool


def _check_options(options: RunOptions) -> None:
    if unknown := options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    counts = {
        name: options.get(name)
        for name in ("repeat", "concurrency", "timeout_ms", "batch_size", "token_budget")
    }
    problems = [
        Problem(f"{name} is {count}", "Give a whole number of at least 1.")
        for name, count in counts.items()
        if count is not None and not (isinstance(count, int) and count >= 1)
    ]
    if options.get("batch_delay") and not options.get("batch_size"):
        problems.append(Problem("a batch delay needs a batch size", "Add --batch-size."))
    raise_errors(problems)


@attrs.frozen
class Arm:
    """A prompt to be tested. `model`, if given, beats every other choice of model."""

    prompt: Prompt
    model: str | None = None


@attrs.frozen(kw_only=True)
class PlannedTrial:
    """A job, and where it stands in the plan."""

    arm: int
    repeat: int
    job: Job
    inputs_key: str
    """A hash of the prompt, settings, the test's inputs and the repeat's number."""
    key: str
    """A hash of all that shapes the conversation, and of none of the assertions."""
    earlier_keys: tuple[str, ...] = ()
    """Its keys under the defaults of earlier releases."""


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

    @property
    def root(self) -> Path:
        return self.project.root


def as_asked(prompt: Prompt, options: RunOptions) -> Prompt:
    """The prompt less the optional packs that `without` names."""
    packs = options.get("without") or ()
    return prompt.without(*[packs] if isinstance(packs, str) else packs)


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
    _check_options(options)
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

    jobs = _Jobs(project, arms, options, config, workspace, harness, needs, function)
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


def plan_trial(arm: int, job: Job, repeat: int, harness: str) -> PlannedTrial:
    inputs = sha256(json.dumps([_KEY_VERSION, job.agent.digest, job.case.inputs(), repeat]))
    setting = [job.workspace.sha256, job.endpoint.identity(), harness]
    # The command needs the trial's files, which a stored transcript no longer has.
    setting += [job.case.verify.sha256] if job.case.verify else []
    setting += [json.dumps(job.host)] if job.host else []
    setting += [job.toolbox.sha256] if job.agent.tools.sha256 or job.function else []
    setting += [job.agent.fingerprint, job.function.source.nonce] if job.function else []
    # The first release ignored these settings, so its trials of such a prompt are of another.
    revision = [2] if _was_partly_ignored(job.agent) else []
    shell = attrs.astuple(job.shell)
    key, *earlier = (
        sha256(json.dumps([inputs, [*setting, [ms, job.max_steps, tokens, shell], *revision]]))
        for ms in (job.timeout_ms, *_EARLIER_TIMEOUTS.get(job.timeout_ms, ()))
        for tokens in (job.max_tokens, *_EARLIER_CAPS.get(job.max_tokens, ()))
    )
    return PlannedTrial(
        arm=arm, repeat=repeat, job=job, inputs_key=inputs, key=key, earlier_keys=tuple(earlier)
    )


def _was_partly_ignored(agent: Agent) -> bool:
    new = keys_in_force(agent.settings) - {"temperature", "top_p", "steps", "maxSteps"}
    return bool(new) or has_scopes(agent.settings)


def _may_need_grader(case: Case) -> bool:
    """For its rubric, or for an unsure finding that would decide it."""
    asks = any(isinstance(check, AsksApproval) for check in case.checks)
    return bool(case.rubric or case.expected_violations or asks)


class _Jobs:
    """Makes each trial's job, from what the trials of a run have in common."""

    def __init__(
        self,
        project: ProjectFolder,
        arms: Sequence[Arm],
        options: RunOptions,
        config: EvalConfig,
        workspace: Workspace,
        harness: str,
        needs: Needs,
        function: FunctionSource | None,
    ) -> None:
        self._function = function
        self._harness = harness
        self._needs = needs
        self._project = project
        self._arms = arms
        self._options = options
        self._config = config
        self._workspace = workspace
        self._shell = attrs.evolve(config.shell, unsafe=bool(options.get("unsafe_shell")))
        self._endpoints: dict[str, Endpoint] = {}
        self._values = {**config.variables, **(options.get("values") or {})}
        declared = {name for arm in arms for name in arm.prompt.variables}
        if unknown := (options.get("values") or {}).keys() - declared:
            arms[0].prompt.render(**dict.fromkeys((*unknown, *arms[0].prompt.variables)))
        self._agents = [self._agent(arm.prompt) for arm in arms]
        profiles = self._profiles()
        self._subagents = [profiles | {agent.profile: agent} for agent in self._agents]
        agents = (*self._agents, *profiles.values())
        self._tool_names = [name for a in agents if isinstance(a, Agent) for name in own_tools(a)]
        self._toolbox = Toolbox()
        if function:
            self._toolbox = config.toolbox.with_files(project.root, *filter(None, [function.file]))
        elif needs.tool_schemas and any(isinstance(a, Agent) and a.tools.sha256 for a in agents):
            self._toolbox = config.toolbox.with_files(project.root)
        self._functions = [
            FunctionSetup(function, arm.prompt, self._values_for(arm.prompt)) if function else None
            for arm in arms
        ]
        self._hosts = [
            host_setup(
                needs.host,
                project.profile(agent.profile),
                subagents,
                prompt_as=options.get("prompt_as"),
                on_cluster=options.get("scheduler") is not None,
            )
            for agent, subagents in zip(self._agents, self._subagents, strict=True)
        ]

    def interleaved(self, cases: Sequence[Case]) -> Iterator[PlannedTrial]:
        repeats, arms = self._options.get("repeat") or self._config.repeat, len(self._arms)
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
        model = self._config.grader
        # Only a name is known of a function's model, so a trial has none that could grade it.
        if not model and self._function and (graded := [case for case in cases if case.rubric]):
            model = self._model(self._arms[0], graded[0])
            if model == NO_MODEL:
                message, remedy = "no model to grade its rubric", "Set `grader` in eval.yaml."
                raise PromptkitError(Problem(message, remedy, file=graded[0].file))
        if model is None:
            return None
        return resolve_grader(model, self._options.get("base_url"), root=self._project.root)

    def _planned(self, arm: int, case: Case, repeat: int) -> PlannedTrial:
        job = Job(
            agent=self._agents[arm],
            subagents=self._subagents[arm],
            case=case,
            endpoint=self._endpoint(self._model(self._arms[arm], case)),
            workspace=self._workspace,
            shell=self._shell,
            toolbox=self._toolbox,
            host=self._hosts[arm],
            function=self._functions[arm],
            timeout_ms=case.timeout_ms
            or self._options.get("timeout_ms")
            or self._config.timeout_ms,
            max_steps=self._config.max_steps,
            max_tokens=self._config.max_tokens,
        )
        return plan_trial(arm, job, repeat, self._harness)

    def _model(self, arm: Arm, case: Case) -> str:
        recommended = arm.prompt.recommended_models[:1]
        choices = (
            arm.model,
            self._options.get("model"),
            *recommended,
            case.model,
            self._config.model,
            NO_MODEL if self._needs.model == "optional" else None,
        )
        if model := next(filter(None, choices), None):
            return model
        remedy = "Pass --model, or set `model` in eval.yaml or `recommended_models` in the profile."
        raise PromptkitError(Problem(f"no model to run {arm.prompt.name} on", remedy))

    def _endpoint(self, model: str) -> Endpoint:
        base_url = self._options.get("base_url")
        if model not in self._endpoints and self._needs.model == "optional":
            self._endpoints[model] = Endpoint(
                id=model,
                provider=None,
                name=model,
                base_url=base_url or "",
                is_own_server=bool(base_url),
            )
        elif model not in self._endpoints:
            self._endpoints[model] = resolve_model(
                model,
                base_url,
                root=self._project.root,
                any_provider=self._needs.model == "any provider",
            )
        return self._endpoints[model]

    def _values_for(self, prompt: Prompt) -> dict[str, str]:
        return {name: str(self._values[name]) for name in prompt.variables if name in self._values}

    def _agent(self, prompt: Prompt) -> Agent:
        values = self._values_for(prompt)
        if self._function:
            # It renders the prompt itself, perhaps with values of its own.
            values = {name: f"{{{{ {name} }}}}" for name in prompt.variables} | values
        return Agent(
            profile=prompt.profile,
            fingerprint=prompt.fingerprint,
            text=prompt.render(**values),
            settings=prompt.settings,
            tools=prompt._tools,
        )

    def _profiles(self) -> dict[str, Agent | str]:
        """A profile that is broken matters only to a trial that delegates to it."""
        profiles: dict[str, Agent | str] = {}
        project, names = self._project, list(self._project.profile_names)
        if self._function:
            names += [prompt_name(name, v) for name in names for v in project.variant_paths(name)]
        for name in names:
            try:
                profiles[name] = self._agent(project.find(name))
            except PromptkitError as error:
                profiles[name] = str(error)
        return profiles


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
