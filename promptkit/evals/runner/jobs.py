"""Making each trial's job: its rendered prompt, model, tools, host and limits."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

import attrs

from promptkit.cases.case import Case
from promptkit.cases.config import NO_MODEL, PromptAs, Toolbox
from promptkit.cases.workspace import Workspace
from promptkit.compose.prompt import Prompt, prompt_name
from promptkit.errors import Problem, PromptkitError, suggest
from promptkit.evals.harness.base import Agent, FunctionSetup, HostSetup, Job, Needs
from promptkit.evals.harness.builtin_tools import builtin_tools, own_tools
from promptkit.evals.models.endpoints import Endpoint, resolve_grader, resolve_model
from promptkit.evals.runner.keys import PlannedTrial, plan_trial
from promptkit.evals.runner.options import Options
from promptkit.files.text import sha256

_LISTED = ("description", "mode", "tools", "disallowedTools", "permission")
MAX_TRIALS = 1_000_000


@attrs.frozen
class Arm:
    """A prompt to be tested. `model`, if given, beats every other choice of model."""

    prompt: Prompt
    model: str | None = None
    name: str = ""
    """What an experiment calls it."""


class JobMaker:
    """Makes each trial's job, from what the trials of a run have in common."""

    def __init__(
        self, options: Options, arms: Sequence[Arm], workspace: Workspace, needs: Needs
    ) -> None:
        project, config, function = options.project, options.config, options.function
        self._options = options
        self._arms = arms
        self._workspace = workspace
        self._needs = needs
        self._endpoint = functools.cache(self._find_endpoint)
        declared = {name for arm in arms for name in arm.prompt.variables}
        if unknown := set(options.given_values) - declared:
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
        self._hosts = list(map(self._host, self._agents, self._subagents))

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
            case=case,
            endpoint=self._endpoint(self._model(self._arms[arm], case)),
            workspace=self._workspace,
            shell=self._options.shell,
            toolbox=self._toolbox,
            host=self._hosts[arm],
            function=self._functions[arm],
            timeout_ms=case.timeout_ms or self._options.timeout_ms,
            max_steps=self._options.config.max_steps,
            max_tokens=self._options.config.max_tokens,
        )
        return plan_trial(arm, job, repeat, self._options.harness)

    def _host(self, agent: Agent, subagents: Mapping[str, Agent | str]) -> HostSetup | None:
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
        # A prompt from an earlier commit may be of a profile that is gone.
        project, profile = options.project, agent.profile
        exports = project.profile(profile).exports if profile in project.profile_names else ()
        roster = {
            name: [other.settings.get(key) for key in _LISTED]
            for name, other in sorted(subagents.items())
            if isinstance(other, Agent)
        }
        only_on_workers = options.scheduler is not None and not host.is_installed()
        return HostSetup(
            version=None if only_on_workers else host.version(),
            prompt_as=prompt_as or options.config.prompt_place(e.path for e in exports),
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

    def _profiles(self) -> dict[str, Agent | str]:
        """A profile that is broken matters only to a trial that delegates to it."""
        profiles: dict[str, Agent | str] = {}
        project, names = self._options.project, list(self._options.project.profile_names)
        if self._options.function:
            names += [prompt_name(name, v) for name in names for v in project.variant_paths(name)]
        for name in names:
            try:
                profiles[name] = self._agent(project.find(name))
            except PromptkitError as error:
                profiles[name] = str(error)
        return profiles
