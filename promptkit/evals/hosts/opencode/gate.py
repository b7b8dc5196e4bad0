"""Answering OpenCode's permission requests as the builtin harness would decide the same calls."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.sandbox import Shell
from promptkit.evals.harness.trial_folder import ToolFailure, TrialFolder
from promptkit.evals.hosts.opencode.config import TOOLS, Agents
from promptkit.evals.hosts.stage import (
    Referee,
    check_instructions,
    check_mentions,
    name_in_trial,
)
from promptkit.tools import traits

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
        self._messages: dict[str, dict[str, Any]] = {}
        self._parts: defaultdict[str, dict[str, MessagePart]] = defaultdict(dict)

    def __contains__(self, message_id: str) -> bool:
        return message_id in self._messages

    def update_message(self, info: dict[str, Any]) -> None:
        self._messages[info["id"]] = info

    def update_part(self, part: MessagePart) -> None:
        self._parts[part["messageID"]][part["id"]] = part

    def parts(self, message_id: str) -> list[MessagePart]:
        return list(self._parts[message_id].values())

    def calls(self, message_id: str) -> list[MessagePart]:
        return [part for part in self.parts(message_id) if part["type"] == "tool"]

    def agent_of(self, part: MessagePart) -> str:
        return str(self._messages[part["messageID"]]["agent"])

    def exported(
        self, amend: Callable[[MessagePart], MessagePart]
    ) -> dict[str, list[dict[str, Any]]]:
        """Each session's messages as an export has them, with `amend` applied to every call."""
        sessions = defaultdict(list)
        for name, info in self._messages.items():
            parts = [amend(part) if part["type"] == "tool" else part for part in self.parts(name)]
            sessions[info["sessionID"]].append({"info": info, "parts": parts})
        return sessions


def is_finished(call: MessagePart) -> bool:
    return call["state"]["status"] in ("completed", "error")


class PermissionReply(NamedTuple):
    """`refusal` is what the model is told, or None if the call may go on."""

    request_id: str
    refusal: str | None


class _Asking(NamedTuple):
    request: _Request
    call: MessagePart
    others: list[MessagePart]
    """The unfinished calls of the same reply."""


class Gate:
    """Lets one call of a session run at a time, in the order in which the model made them.

    So `maxApprovals` counts as in the builtin harness, and no command can move a link between
    the check of a path and its use.
    """

    def __init__(
        self,
        sessions: Sessions,
        agents: Agents,
        referee: Referee,
        folder: TrialFolder,
        shell: Shell,
    ) -> None:
        self._referee = referee
        self._sessions = sessions
        self._agents = agents
        self._folder = folder
        self._shell = shell
        self._requests: dict[str, _Request] = {}
        self._refusals: dict[str, str] = {}
        self._started: set[str] = set()
        self._saved_outputs: set[str] = set()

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

    def answers(self, *, quiet: bool) -> list[PermissionReply]:
        """What can be answered now. `quiet` says that OpenCode has been silent for a moment.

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
                return [self._answer(request, None)]
            self._started.discard(call["id"])
            refusals.append((request, refusal, awaited))
        if quiet and all(name in self._refusals for *_, awaited in refusals for name in awaited):
            return [self._answer(request, refusal) for request, refusal, _ in refusals]
        return []

    def amend(self, call: MessagePart) -> MessagePart:
        """The call as it is to be recorded: with the true reason for a refusal, and a unique id."""
        state, error = call["state"], self._refusals.get(call["id"])
        if call["tool"] == "invalid" and (tool := state["input"].get("tool")) in TOOLS:
            offered = self._agents.permissions(self._sessions.agent_of(call)).offers(tool)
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

    def _answer(self, request: _Request, refusal: str | None) -> PermissionReply:
        del self._requests[request["id"]]
        return PermissionReply(request["id"], refusal)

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
        tool, arguments, folder = call["tool"], call["state"]["input"], self._folder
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
        permissions = self._agents.permissions(self._sessions.agent_of(call))
        if not self._referee.allows(call["id"], permissions, uses):
            is_denied = self._referee.decisions[call["id"]] == "denied"
            raise ToolFailure(_REJECTED if is_denied else _RULED_OUT)
        if call["tool"] == "bash" and self._shell.problem:
            raise self._shell.problem
        if call["tool"] == "task":
            self._check_subagent(call["state"]["input"]["subagent_type"])

    def _check_subagent(self, name: str) -> None:
        if reason := self._agents.unusable.get(name):
            raise PromptkitError(Problem(f"the subagent {name} cannot be used", reason))
        # OpenCode's `build` and `plan` would run without asking.
        if name not in self._agents.subagents:
            raise ToolFailure(f"There is no subagent {name!r}.")
