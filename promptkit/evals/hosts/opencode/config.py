"""The configuration that OpenCode is given for one trial, with the job's prompts as its agents."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Agent, Job
from promptkit.evals.harness.settings import PERMISSIONS, Controls, Permissions, read_controls
from promptkit.evals.hosts.opencode.server import OPENCODE, Instance, Route
from promptkit.evals.hosts.stage import WEB_TOOLS, is_online, is_project_file, require_text
from promptkit.files.text import sha256
from promptkit.tools import kinds_of, permission_of

MAIN = "promptkit/main"
"""The agent under test. No profile can have this name, so nothing is merged into it."""

TOOLS = ("read", "glob", "grep", "edit", "write", "bash", "task", "todowrite")
KINDS = kinds_of(*TOOLS, *WEB_TOOLS)
# OpenCode's own subagents, and what each may not use.
_NATIVE = {"general": ("todowrite",), "explore": ("todowrite", "edit", "write")}
# Any key that OpenCode does not know, it sends to the provider. So only these are passed on.
_PASSED_ON = {"description": str, "variant": str, "options": dict}

APPLIED = PERMISSIONS.union(Controls._fields, _PASSED_ON) - {"seed"}

_PLACEHOLDER = re.compile(r"\{(?=env:|file:)")


class _Role(NamedTuple):
    definition: dict[str, Any]
    permissions: Permissions


class Agents:
    """The agent under test, the project's profiles as subagents, and OpenCode's own subagents."""

    def __init__(self, job: Job) -> None:
        self.unusable: dict[str, str] = {}
        """Why a profile cannot be a subagent. That matters only once it is called."""
        self._offline = () if is_online(job) else WEB_TOOLS
        main = _definition(job.agent) | {"mode": "primary"}
        if is_project_file(job):
            del main["prompt"]  # OpenCode then uses its own.
        self._roles = {MAIN: self._role(main, job.agent)}
        for name, without in _NATIVE.items():
            self._roles[name] = self._role({}, job.agent, "task", *without)
        for name, profile in job.subagents.items():
            if isinstance(profile, str):
                self.unusable[name] = profile
                continue
            try:
                self._roles[name] = self._role(_definition(profile), profile, "task")
            except PromptkitError as error:
                self.unusable[name] = str(error)

    @property
    def subagents(self) -> set[str]:
        return self._roles.keys() - {MAIN}

    def permissions(self, agent: str) -> Permissions:
        return self._roles[agent].permissions

    def config(self) -> dict[str, Any]:
        """The `agent` block of OpenCode's configuration."""
        return {
            name: role.definition | {"permission": _asking_for_everything(role.permissions)}
            for name, role in self._roles.items()
        }

    def check(self, loaded: list[dict[str, Any]]) -> None:
        """Raise unless each prompt that OpenCode has loaded has the sha256 of ours."""
        prompts = {agent["name"]: agent.get("prompt") or "" for agent in loaded}
        for name, role in self._roles.items():
            if "prompt" not in role.definition:
                continue
            given, found = sha256(role.definition["prompt"]), sha256(prompts.get(name, ""))
            if found != given:
                message = f"OpenCode loaded a prompt with sha256 {found[:12]}, not {given[:12]}"
                remedy = f"Look for a managed OpenCode configuration that sets the agent {name}."
                raise PromptkitError(Problem(message, remedy))

    def _role(self, definition: dict[str, Any], agent: Agent, *without: str) -> _Role:
        return _Role(definition, Permissions(agent.settings, without=[*without, *self._offline]))


def _definition(agent: Agent) -> dict[str, Any]:
    require_text(agent, OPENCODE.title)
    settings = {k: v for k, v in agent.settings.items() if type(v) is _PASSED_ON.get(k)}
    controls = read_controls(agent.settings)._replace(seed=None)._asdict()
    if effort := controls.pop("effort"):
        settings["options"] = {"reasoningEffort": effort, **settings.get("options", {})}
    settings |= {name: value for name, value in controls.items() if value is not None}
    return settings | {
        "prompt": agent.text,
        # The model is not told of a primary agent, but can still delegate to it.
        "mode": "primary" if agent.settings.get("mode") == "primary" else "subagent",
    }


def _asking_for_everything(permissions: Permissions) -> dict[str, str]:
    """OpenCode hides the tools that are switched off, and leaves every call to the gate."""
    offered = [tool for tool in (*TOOLS, *WEB_TOOLS) if permissions.offers(tool)]
    return {
        "*": "deny",
        **{permission_of(tool): "ask" for tool in offered},
        "external_directory": "ask",
        # `invalid` tells the model of a malformed call. `max_steps` ends a loop.
        "invalid": "allow",
        "doom_loop": "allow",
    }


def config_text(agents: Agents, route: Route, shell: Path, project_file: Path | None) -> str:
    """JSON in which OpenCode finds nothing to expand, but in the user's own provider."""
    config = {
        "$schema": "https://opencode.ai/config.json",
        "agent": agents.config(),
        "default_agent": MAIN,
        "enabled_providers": [route.provider],
        "shell": str(shell),
        "share": "disabled",
        **dict.fromkeys(("autoupdate", "snapshot", "lsp", "formatter"), False),
        # Else a refusal ends the turn before the model has answered it.
        "experimental": {"continue_loop_on_deny": True},
    }
    if project_file:
        # It is told to load nothing of a project's, and sends a file named here in the same way.
        config["instructions"] = [str(project_file)]
    # Even an empty entry would make OpenCode take the provider for one that is logged in.
    defined = {route.provider: route.definition} if route.definition else {}
    provider = json.dumps(defined, ensure_ascii=False)
    provider = _literal(provider) if route.is_direct else provider
    return f'{_literal(json.dumps(config))[:-1]}, "provider": {provider}}}'


async def check_loaded(instance: Instance, agents: Agents, shell: Path) -> None:
    """Raise if a configuration of higher rank has replaced a prompt or the confined shell."""
    agents.check(await instance.get("/agent"))
    if (await instance.get("/config")).get("shell") != str(shell):
        message = "OpenCode did not take promptkit's shell, so commands would not be confined"
        remedy = "Update OpenCode, or look for a managed configuration that sets `shell`."
        raise PromptkitError(Problem(message, remedy))


def _literal(text: str) -> str:
    """OpenCode expands `{env:X}` and `{file:X}` before it parses, so an escape hides them."""
    return _PLACEHOLDER.sub(r"\\u007b", text)
