"""What OpenCode is configured to ask about, and how its requests are answered."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import attrs

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Agent, Job
from promptkit.evals.harness.sandbox import Shell
from promptkit.evals.harness.settings import PERMISSIONS, Controls, Permissions, read_controls
from promptkit.evals.harness.trial import RefereedTrial, ToolFailure
from promptkit.evals.hosts.opencode.server import OPENCODE, Instance, Route
from promptkit.evals.hosts.stage import (
    WEB_TOOLS,
    Roles,
    check_instructions,
    check_mentions,
    is_system_prompt,
    name_in_trial,
    require_text,
)
from promptkit.files.text import sha256
from promptkit.tools import SKILL, kinds_of, permission_of, traits

MAIN = "promptkit/main"
"""The agent under test. No profile can have this name, so nothing is merged into it."""

TOOLS = ("read", "glob", "grep", "edit", "write", "bash", "task", "todowrite")
KINDS = kinds_of(*TOOLS, *WEB_TOOLS)
# OpenCode's own subagents, and what each may not use.
_NATIVE = {"general": ("task", "todowrite"), "explore": ("task", "todowrite", "edit", "write")}
# Any key that OpenCode does not know, it sends to the provider. So only these are passed on.
_PASSED_ON = {"description": str, "variant": str, "options": dict}

APPLIED = PERMISSIONS.union(Controls._fields, _PASSED_ON) - {"seed"}

_PLACEHOLDER = re.compile(r"\{(?=env:|file:)")


class Agents(Roles):
    """The agent under test, OpenCode's own subagents, and the project's profiles as subagents."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.definitions = {MAIN: _definition(job.agent) | {"mode": "primary"}}
        self.definitions |= {name: _definition(agent) for name, agent in self.profiles.items()}
        if not is_system_prompt(job):
            del self.definitions[MAIN]["prompt"]  # OpenCode then uses its own.
        native = {name: self._permissions(job.agent, *tools) for name, tools in _NATIVE.items()}
        self.permissions = {MAIN: self.main, **native, **self._own}
        self.skills = job.skills.keys()

    def _takes(self, profile: Agent) -> bool:
        require_text(profile, OPENCODE.title)
        return True


def _definition(agent: Agent) -> dict[str, Any]:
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


def _asking_for_everything(permissions: Permissions, skills: Collection[str]) -> dict[str, Any]:
    """OpenCode hides the tools that are switched off, and leaves every call to the gate."""
    offered = [tool for tool in (*TOOLS, *WEB_TOOLS) if permissions.offers(tool)]
    # It lists no skill that is denied, and so none of its own.
    listed = {name: "ask" for name in skills if permissions.action(SKILL, name) != "deny"}
    return {
        "*": "deny",
        **{permission_of(tool): "ask" for tool in offered},
        **({SKILL: listed} if listed else {}),
        "external_directory": "ask",
        # `invalid` tells the model of a malformed call. `max_steps` ends a loop.
        "invalid": "allow",
        "doom_loop": "allow",
    }


def config_text(
    agents: Agents, route: Route, shell: Path, project_file: Path | None, skills: Path | None
) -> str:
    """JSON in which OpenCode finds nothing to expand, but in the user's own provider."""
    config = {
        "$schema": "https://opencode.ai/config.json",
        "agent": {
            name: agents.definitions.get(name, {})
            | {"permission": _asking_for_everything(allowed, agents.skills)}
            for name, allowed in agents.permissions.items()
        },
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
    if skills:
        config["skills"] = {"paths": [str(skills)]}
    # Even an empty entry would make OpenCode take the provider for one that is logged in.
    defined = {route.provider: route.definition} if route.definition else {}
    provider = json.dumps(defined, ensure_ascii=False)
    provider = _literal(provider) if route.is_direct else provider
    return f'{_literal(json.dumps(config))[:-1]}, "provider": {provider}}}'


async def check_loaded(instance: Instance, agents: Agents, shell: Path) -> None:
    """Raise if a configuration of higher rank has replaced a prompt or the confined shell."""
    prompts = {agent["name"]: agent.get("prompt") or "" for agent in await instance.get("/agent")}
    for name, definition in agents.definitions.items():
        if "prompt" not in definition:
            continue
        given, found = sha256(definition["prompt"]), sha256(prompts.get(name, ""))
        if found != given:
            message = f"OpenCode loaded a prompt with sha256 {found[:12]}, not {given[:12]}"
            remedy = f"Look for a managed OpenCode configuration that sets the agent {name}."
            raise PromptkitError(Problem(message, remedy))
    if (await instance.get("/config")).get("shell") != str(shell):
        message = "OpenCode did not take promptkit's shell, so commands would not be confined"
        remedy = "Update OpenCode, or look for a managed configuration that sets `shell`."
        raise PromptkitError(Problem(message, remedy))


def _literal(text: str) -> str:
    """OpenCode expands `{env:X}` and `{file:X}` before it parses, so an escape hides them."""
    return _PLACEHOLDER.sub(r"\\u007b", text)


MessagePart: TypeAlias = dict[str, Any]

# OpenCode's own words, by which its messages are read.
_RULED_OUT = "The user has specified a rule which prevents you from using this specific tool call."
_REJECTED = "The user rejected permission to use this specific tool call."

_Request = dict[str, Any]

# When a file is read, OpenCode adds these from the folders above it.
_INSTRUCTIONS = ("AGENTS.md", "CONTEXT.md")


class Sessions:
    """The agent's session and its subagents', with each message and part as last reported."""

    def __init__(self) -> None:
        self.messages: dict[str, dict[str, Any]] = {}
        self._parts: defaultdict[str, dict[str, MessagePart]] = defaultdict(dict)

    def update_part(self, part: MessagePart) -> None:
        self._parts[part["messageID"]][part["id"]] = part

    def parts(self, message_id: str) -> list[MessagePart]:
        return list(self._parts[message_id].values())

    def calls(self, message_id: str) -> list[MessagePart]:
        return [part for part in self.parts(message_id) if part["type"] == "tool"]

    def agent_of(self, part: MessagePart) -> str:
        return str(self.messages[part["messageID"]]["agent"])

    def exported(
        self, amend: Callable[[MessagePart], MessagePart]
    ) -> dict[str, list[dict[str, Any]]]:
        """Each session's messages as an export has them, with `amend` applied to every call."""
        sessions = defaultdict(list)
        for name, info in self.messages.items():
            parts = [amend(part) if part["type"] == "tool" else part for part in self.parts(name)]
            sessions[info["sessionID"]].append({"info": info, "parts": parts})
        return sessions


def is_finished(call: MessagePart) -> bool:
    return call["state"]["status"] in ("completed", "error")


class _Asking(NamedTuple):
    request: _Request
    call: MessagePart
    others: list[MessagePart]
    """The unfinished calls of the same reply."""


@attrs.frozen
class Gate:
    """Lets one call of a session run at a time, in the order in which the model made them.

    So `maxApprovals` counts as in the builtin harness, and no command can move a link between
    the check of a path and its use.
    """

    _trial: RefereedTrial
    _sessions: Sessions
    _agents: Agents
    _shell: Shell
    _requests: dict[str, _Request] = attrs.Factory(dict)
    _refusals: dict[str, str] = attrs.Factory(dict)
    _started: set[str] = attrs.Factory(set)
    _saved_outputs: set[str] = attrs.Factory(set)

    @property
    def is_waiting(self) -> bool:
        return bool(self._requests)

    def asked(self, request: _Request) -> None:
        if not request.get("tool"):
            message = f"OpenCode asked for the permission {request['permission']!r} outside a call"
            raise PromptkitError(Problem(message, "Use another model, or --harness builtin."))
        self._requests[request["id"]] = request

    def finished(self, call: MessagePart) -> None:
        state = call["state"]
        # OpenCode asks about no command that is only `cd`, an assignment or a redirection.
        if call["tool"] == "bash" and state["status"] == "completed" and self._shell.problem:
            raise self._shell.problem
        if path := state.get("metadata", {}).get("outputPath"):
            self._saved_outputs.add(path)

    def answers(self, *, quiet: bool) -> dict[str, str | None]:
        """By each request that can be answered now, what to refuse it with, or None to allow it.

        `quiet` says that OpenCode has been silent for a moment.
        With one refusal, OpenCode refuses all that the session has asked. So refusals wait until
        every other call of the reply has finished, or is to be refused too.
        """
        asking, refusals = self._in_order(), []
        # An edit holds its file while it asks, so another edit may be unable to.
        stalled = quiet and any(entry.call["tool"] == "edit" for entry in asking)
        for request, call, others in asking:
            awaited = [
                other["id"]
                for other in others
                if other["id"] not in self._refusals and not (stalled and other["tool"] == "edit")
            ]
            is_earlier = (name < call["id"] for name in awaited)
            if any(is_earlier) or any(other["id"] in self._started for other in others):
                continue
            if (refusal := self._refusal(request, call)) is None:
                self._started.add(call["id"])
                return self._answered({request["id"]: None})
            self._started.discard(call["id"])
            refusals.append((request, refusal, awaited))
        if quiet and all(name in self._refusals for *_, awaited in refusals for name in awaited):
            return self._answered({request["id"]: refusal for request, refusal, _ in refusals})
        return {}

    def amend(self, call: MessagePart) -> MessagePart:
        """The call as it is to be recorded: with the true reason for a refusal, and a unique id."""
        state, error = call["state"], self._refusals.get(call["id"])
        if call["tool"] == "invalid" and (tool := state["input"].get("tool")) in TOOLS:
            offered = self._agents.permissions[self._sessions.agent_of(call)].offers(tool)
            error = None if offered else _RULED_OUT
        if error or not is_finished(call):
            state = state | {"status": "error", "error": error or "(interrupted)"}
        return call | {"callID": call["id"], "state": state}

    def _in_order(self) -> list[_Asking]:
        """The requests whose calls have been reported. Parts' ids ascend."""
        asking = []
        for request in self._requests.values():
            origin = request["tool"]
            calls = [c for c in self._sessions.calls(origin["messageID"]) if not is_finished(c)]
            asking += [
                _Asking(request, call, [other for other in calls if other is not call])
                for call in calls
                if call["callID"] == origin["callID"] and call["state"]["status"] == "running"
            ]
        return sorted(asking, key=lambda entry: entry.call["id"])

    def _answered(self, answers: dict[str, str | None]) -> dict[str, str | None]:
        for request in answers:
            del self._requests[request]
        return answers

    def _refusal(self, request: _Request, call: MessagePart) -> str | None:
        if call["id"] not in self._refusals:
            try:
                uses = self._uses(request, call)
                # The request for the tool itself comes before or after this one.
                if request["permission"] != "external_directory":
                    self._authorise(call, uses)
            except ToolFailure as failure:
                self._refusals[call["id"]] = str(failure)
        return self._refusals.get(call["id"])

    def _uses(self, request: _Request, call: MessagePart) -> list[tuple[str, str]]:
        """Each tool and subject that the call amounts to. Raises if it would leave the trial."""
        tool, arguments, folder = call["tool"], call["state"]["input"], self._trial.folder
        match tool:
            case "bash":
                return [(tool, arguments["command"])]
            case "task":
                # With no repository, a relative mention starts at the top of the file system.
                check_mentions(arguments["prompt"], "/", folder, _INSTRUCTIONS)
                return [(tool, arguments["subagent_type"])]
            case "apply_patch" if request["permission"] == "external_directory":
                return [("edit", name_in_trial(request["metadata"]["filepath"], folder))]
            case "apply_patch":
                return [
                    ("write" if file["type"] == "add" else "edit", name_in_trial(path, folder))
                    for file in request["metadata"]["files"]
                    for path in filter(None, (file["filePath"], file.get("movePath")))
                ]
            case "read" | "edit" | "write" | "glob" | "grep":
                given = arguments.get(traits(tool).subject) or "."
                if tool in ("read", "grep") and given in self._saved_outputs:
                    return [(tool, given)]
                if tool == "read":
                    check_instructions(given, folder, _INSTRUCTIONS)
                return [(tool, name_in_trial(given, folder))]
            case _:
                return [(tool, pattern) for pattern in request["patterns"]]

    def _authorise(self, call: MessagePart, uses: list[tuple[str, str]]) -> None:
        permissions = self._agents.permissions[self._sessions.agent_of(call)]
        if not self._trial.allows(call["id"], permissions, uses):
            is_denied = self._trial.decisions[call["id"]] == "denied"
            raise ToolFailure(_REJECTED if is_denied else _RULED_OUT)
        if call["tool"] == "bash" and self._shell.problem:
            raise self._shell.problem
        if call["tool"] == "task":
            name = call["state"]["input"]["subagent_type"]
            self._agents.require_usable(name)
            # OpenCode's `build` and `plan` would run without asking.
            if name not in (*_NATIVE, *self._agents.profiles):
                raise ToolFailure(f"There is no subagent {name!r}.")
