"""Making each trial's job: its agents, skills, model and set-up."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

import attrs

from promptkit.cases.case import Case
from promptkit.cases.config import NO_MODEL, PromptAs, Toolbox
from promptkit.cases.workspace import Workspace
from promptkit.compose.prompt import Prompt
from promptkit.compose.roster import Roster
from promptkit.errors import Problem, PromptkitError, raise_errors, suggest
from promptkit.evals.harness.base import Agent, FunctionSetup, HostSetup, Job, Leeway, Needs
from promptkit.evals.harness.builtin_tools import builtin_tools, own_tools
from promptkit.evals.harness.settings import Permissions
from promptkit.evals.harness.skills import TrialSkill
from promptkit.evals.hosts.trial import NO_EARLIER_MESSAGES
from promptkit.evals.models.endpoints import Endpoint, resolve_grader, resolve_model
from promptkit.evals.runner.agents import Agents, run_values
from promptkit.evals.runner.keys import PlannedTrial, plan_trial
from promptkit.evals.runner.offers import (
    skills_for,
)
from promptkit.evals.runner.options import Options
from promptkit.evals.runner.skill_cases import for_side
from promptkit.files.text import sha256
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
        self._helper = functools.cache(self._find_helper)
        self._today = today
        self.rosters = [arm.roster or self._today for arm in arms]
        prompts = [arm.prompt for arm in arms]
        prompts += (prompt for roster in self.rosters for prompt in roster.prompts.values())
        self.variables = {name for prompt in prompts for name in prompt.variables}
        """Those that some prompt of some side has."""
        raise_errors(
            Problem(
                f"{arms[0].prompt.name} declares no variable {name!r}",
                suggest(name, sorted(self.variables)),
            )
            for name in options.given_values
            if name not in self.variables
        )
        self._sides = [
            Agents(arm.prompt, roster, today, options, needs)
            for arm, roster in zip(arms, self.rosters, strict=True)
        ]
        self._agents = [side.main for side in self._sides]
        self.skills = list(map(self._skills_of, arms, self._agents))
        self.offered = sorted({name for skills in self.skills for name in skills or ()})
        self._lacked = [{*self.offered} - {*(skills or ())} for skills in self.skills]
        self._workspace_with = functools.cache(workspace.joined)
        agents = [agent for side in self._sides for agent in (side.main, *side.others.values())]
        self._tool_names = [name for agent in agents for name in own_tools(agent)]
        self._toolbox = Toolbox()
        if function:
            self._toolbox = config.toolbox.with_files(project.root, *filter(None, [function.file]))
        elif needs.tool_schemas and any(agent.tools.sha256 for agent in agents):
            self._toolbox = config.toolbox.with_files(project.root)
        self._functions = [self._function(arm, for_proof=for_proof) for arm in arms]
        self._hosts = [
            self._host(arm, side.others) for arm, side in zip(arms, self._sides, strict=True)
        ]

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
            offered |= {agent.profile for side in self._sides for agent in side.others.values()}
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
        if self._needs.host and any(arm.prompt._roles for arm in self._arms):
            yield attrs.evolve(NO_EARLIER_MESSAGES, file=case.file, severity="warning")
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
        return None if model is None else self._helper(model)

    def _user_model(self, case: Case) -> Endpoint | None:
        """The same for every arm. Where nothing names one, it is the first arm's own model."""
        options = self._options
        if case.user is None or options.rescore:
            return None
        if named := options.config.user_model or options.config.grader:
            return self._helper(named)
        if (model := self._model(self._arms[0], case)) == NO_MODEL:
            message, remedy = "no model to play its user", "Set `user_model` in eval.yaml."
            raise PromptkitError(Problem(message, remedy, file=case.file))
        return self._helper(model) if options.function else self._endpoint(model)

    def _find_helper(self, model: str) -> Endpoint:
        """A model that grades, or plays the user."""
        return resolve_grader(model, self._options.base_url, root=self._options.project.root)

    def _planned(self, arm: int, case: Case, repeat: int) -> PlannedTrial:
        try:
            agent, subagents = self._sides[arm].rendered(case.variables)
        except PromptkitError as error:
            message = f"{self._arms[arm].name or 'the prompt'} cannot be rendered for {case.id}"
            remedy = "Give the values that each side reads under `variables`, here or in eval.yaml."
            where = Problem(message, remedy, file=case.file)
            is_template = self._arms[arm].prompt._template or case.variables
            raise PromptkitError(*error.problems, *[where] * bool(is_template)) from None
        job = Job(
            agent=agent,
            subagents=subagents,
            skills=self.skills[arm] or _NO_SKILLS,
            case=for_side(case, self._lacked[arm]),
            endpoint=self._endpoint(self._model(self._arms[arm], case)),
            user_model=self._user_model(case),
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

    def _host(self, arm: Arm, subagents: Mapping[str, Agent]) -> HostSetup | None:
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
        values, roster = run_values(arm.prompt, self._options), arm.roster or self._today
        return FunctionSetup(source, arm.prompt, values, roster, leeway, may_skip_prompt=for_proof)

    def _leeway(self, versions: Sequence[Prompt]) -> Leeway:
        variables = frozenset(name for prompt in versions for name in prompt.variables)
        today = filter(None, (self._today.prompts.get(prompt.profile) for prompt in versions))
        values = {n: v for prompt in versions for n, v in run_values(prompt, self._options).items()}
        dropped = variables.difference(*(prompt.variables for prompt in today))
        packs = frozenset(pack for prompt in versions for pack in prompt.optional)
        is_compared = len(versions) == 2 and any(p.identity.rendering_sha256 for p in versions)
        compared = {prompt.fingerprint: prompt for prompt in versions}
        dropped_values = {name: values.get(name) for name in dropped}
        return Leeway(variables, packs, dropped_values, compared if is_compared else {})
