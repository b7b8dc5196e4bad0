"""Making one side's agent and subagents from its prompts, with the run's values and a test's."""

import copy
import functools
import json
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress

from promptkit.cases.history import EarlierMessage
from promptkit.compose.offered import subagents_by_name
from promptkit.compose.prompt import Prompt
from promptkit.compose.roster import Roster
from promptkit.errors import PromptkitError, listing
from promptkit.evals.harness.base import Agent, Needs
from promptkit.evals.harness.skills import NEUTRAL_PROMPT
from promptkit.evals.hosts.trial import NO_EARLIER_MESSAGES
from promptkit.evals.runner.options import Options


def run_values(prompt: Prompt, options: Options) -> dict[str, object]:
    """For its variables, from eval.yaml and `--set`. Only a template gets them with their types."""
    if not prompt._template:
        return {n: str(options.values[n]) for n in prompt.variables if n in options.values}
    typed = options.config.values | {name: options.values[name] for name in options.given_values}
    return {name: typed[name] for name in prompt.variables if name in typed}


class Agents:
    """A prompt that is broken, or lacks a value, matters only to a trial that delegates to it."""

    def __init__(
        self, prompt: Prompt, roster: Roster, today: Roster, options: Options, needs: Needs
    ) -> None:
        self._prompt, self._options, self._needs = prompt, options, needs
        self._claimants = self._find_claimants(roster, today)
        self.main = self._unrendered(prompt)
        self.others: dict[str, Agent] = {}
        """By the names that they are called by. Like `main`, these are not rendered."""
        for name, (first, *rivals) in self._claimants.items():
            with suppress(PromptkitError):
                self.others |= {} if rivals else {name: self._unrendered(first)}
        broken = {name: str(PromptkitError(*why)) for name, why in roster.broken.items()}
        self._usual = broken | {name: self._subagent(name, {}) for name in self._claimants}
        self.rendered = functools.cache(self._render)

    def _find_claimants(self, roster: Roster, today: Roster) -> dict[str, list[Prompt]]:
        """For each name that a subagent can be called by, the prompts that it may mean."""
        own = {self._prompt.profile: self._prompt}
        if self._options.function:
            # It gets the working tree's prompt for one that its side lacks.
            prompts = {n: p for n, p in today.prompts.items() if n not in roster.broken}
            return {name: [prompt] for name, prompt in (prompts | roster.prompts | own).items()}
        prompts = {n: p for n, p in roster.prompts.items() if "@" not in n} | own
        return subagents_by_name(prompts.values(), strictly=bool(self._needs.host))

    def _render(self, variables: str) -> tuple[Agent, Mapping[str, Agent | str]]:
        """The agent and its subagents for a test's `variables`, as in a `Job`."""
        values = {} if self._options.function else json.loads(variables or "{}")
        own = {
            name: self._subagent(name, values)
            for name, claimants in (self._claimants.items() if values else ())
            if not values.keys().isdisjoint(claimants[0].variables)
        }
        return self._agent(self._prompt, values), ChainMap(own, self._usual) if own else self._usual

    def _subagent(self, name: str, values: Mapping[str, object]) -> Agent | str:
        first, *rivals = claimants = self._claimants[name]
        if rivals:
            names = listing(prompt.name for prompt in claimants)
            return f"{names} are all called {name}. Rename all but one."
        try:
            agent = self._agent(first, values)
        except PromptkitError as error:
            return str(error)
        return str(NO_EARLIER_MESSAGES) if agent.messages and self._needs.host else agent

    def _unrendered(self, prompt: Prompt) -> Agent:
        if prompt._skill and not self._options.function:
            return Agent(
                profile=prompt.profile,
                fingerprint=prompt.fingerprint,
                text=NEUTRAL_PROMPT,
                settings={},
                skill=prompt._called,
            )
        values = run_values(prompt, self._options)
        return _agent_of(prompt, prompt.text, unrendered=f"{prompt.fingerprint} {values}")

    def _agent(self, prompt: Prompt, own: Mapping[str, object]) -> Agent:
        """`own` are a test's values."""
        is_function = self._options.function
        stays_unrendered = prompt.identity.rendering_sha256 if is_function else prompt._skill
        if stays_unrendered:
            return self._unrendered(prompt)
        values = run_values(prompt, self._options)
        if is_function:
            # It renders the prompt itself, perhaps with values of its own.
            values = {name: f"{{{{ {name} }}}}" for name in prompt.variables} | values
        if prompt._template:
            values = copy.deepcopy(values | dict(own))  # A template can change a list.
        else:
            values |= {name: _as_text(own[name]) for name in prompt.variables if name in own}
        said = [EarlierMessage(m["role"], m["content"]) for m in prompt.messages(**values)]
        system = said.pop(0).text if said[0].role == "system" else ""
        # Providers refuse an empty message.
        return _agent_of(prompt, system, tuple(each for each in said if each.text.strip()))


def _agent_of(
    prompt: Prompt, text: str, messages: tuple[EarlierMessage, ...] = (), unrendered: str = ""
) -> Agent:
    return Agent(
        profile=prompt.profile,
        fingerprint=prompt.fingerprint,
        text=text,
        messages=messages,
        unrendered=unrendered,
        settings=prompt.settings,
        tools=prompt._tools,
    )


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
