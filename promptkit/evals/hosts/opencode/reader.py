"""From an OpenCode session to a conversation.

An export, the older storage folders and a live server all give messages in this one form.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from promptkit.errors import plural
from promptkit.evals.hosts.conversation import (
    Conversation,
    EventLog,
    Facts,
    Gap,
    Permissions,
    as_conversation,
    read_answer,
)
from promptkit.evals.hosts.json_objects import JsonObject, lenient_object, span
from promptkit.evals.models.chat import without_reasoning
from promptkit.evals.transcript import Answer, Event, recordable
from promptkit.tools import BASH, PLAN, QUESTION, TASK, WRITE, given_paths, recorded_name

SESSION_ID = r"ses_[A-Za-z0-9]+"

# OpenCode tells a denial from any other error only by its words.
_REJECTED = re.compile(r"(?:\w*Error: )?The user rejected permission")
_RULED_OUT = re.compile(r"(?:\w*Error: )?The user has specified a rule")
_FEEDBACK = re.compile(r" with the following feedback: (.+)", re.DOTALL)
_MENTIONED = "Called the Read tool with the following input: "
_USERS_OWN_COMMAND = "The following tool was executed by the user"


class OpenCodeSession(NamedTuple):
    """The two halves of an export. `info` is empty where a source has only the messages."""

    info: JsonObject
    messages: list[JsonObject]

    @classmethod
    def exported(cls, export: JsonObject) -> "OpenCodeSession":
        return cls(export["info"], export.records("messages"))

    @property
    def id(self) -> str | None:
        named = (message["info"].text("sessionID") for message in self.messages)
        return self.info.text("id") or next(filter(None, named), None)


def read_session(
    session: OpenCodeSession,
    find_child: Callable[[str], OpenCodeSession | None],
    subagent_remedy: str,
) -> Conversation:
    children = _descendants(session, find_child)
    infos = [message["info"] for message in session.messages]
    replies = [i for i in infos if i.text("role") == "assistant" and not i.flag("summary")]
    times = [t for i in infos for key in ("created", "completed") if (t := i["time"].number(key))]
    start = min(times, default=None)
    folders = (reply["path"].text("cwd") for reply in replies)
    events = read_messages(
        session.messages,
        workspace=session.info.text("directory") or next(filter(None, folders), None),
        children=children,
        permissions=None,
        start_ms=start,
    )
    facts = Facts(
        # Older releases call an agent a mode.
        agents=[reply.text("agent") or reply.text("mode") for reply in replies],
        models=[*map(_model, replies)],
        duration_ms=span(start, max(times, default=None)),
        attachments=sum(
            part.text("type") == "file" for m in session.messages for part in m.records("parts")
        ),
        is_subagent=session.info.text("parentID") is not None,
        cut_short=_cut_short(infos[-1]) if infos else None,
        subagent_remedy=subagent_remedy,
        gaps=[*_emptied([session.messages, *children.values()])],
    )
    title = session.info.text("title")
    return as_conversation("opencode", session.id or "unnamed", title, events, facts)


def _descendants(
    session: OpenCodeSession, find_child: Callable[[str], OpenCodeSession | None]
) -> dict[str, list[JsonObject]]:
    found: dict[str, list[JsonObject]] = {}
    wanted = _child_sessions(session.messages)
    for name in wanted:
        if child := find_child(name):
            found[name] = child.messages
            wanted += [other for other in _child_sessions(child.messages) if other not in wanted]
    return found


def _model(reply: JsonObject) -> str | None:
    model = reply.text("modelID")
    return model and "/".join(filter(None, (reply.text("providerID"), model)))


def _cut_short(last: JsonObject) -> str | None:
    if error := last["error"].text("name"):
        return f"it ended in {error} ({last['error']['data'].text('message') or 'no details'})"
    if last["time"].number("created") and last.text("role") == "assistant":
        return None if last["time"].number("completed") else "the agent was still at work"
    return None


def _emptied(sessions: list[list[JsonObject]]) -> Iterator[Gap]:
    """A reply that broke off may have no parts. Any other message without them has lost them."""
    infos = (m["info"] for messages in sessions for m in messages if not m.records("parts"))
    lost = sum(
        info.text("role") == "user" or bool(info["time"].data.get("completed"))
        for info in infos
        if not info["error"].data
    )
    if lost:
        yield Gap(f"the content of {plural(lost, 'message')} is missing", hides_conduct=True)


def read_messages(
    messages: Sequence[Any],
    *,
    workspace: str | None,
    children: Mapping[str, Sequence[Any]],
    permissions: Permissions | None,
    start_ms: int | None,
) -> list[Event]:
    """The events in the `messages` of an export, or of `GET /session/{id}/message`.

    `children` has the messages of subagents' sessions by their id, at any depth. `permissions`
    has the answers to permission requests by `callID`, and is None if they were not recorded.
    Times count from `start_ms`, an epoch time, and are unknown without it.

    Messages may be plain JSON, or `JsonObject`s that know their file. Raises if one is malformed.
    """
    turns = {name: _turns(_records(own)) for name, own in children.items()}
    reader = _OpenCodeReader(EventLog(workspace, start_ms), turns, permissions)
    reader.read(_records(messages), parent=None)
    return reader.log.events


def _child_sessions(messages: Sequence[JsonObject]) -> list[str]:
    """The ids of the sessions to which these messages delegate."""
    parts = (part for message in messages for part in message.records("parts"))
    return list(dict.fromkeys(filter(None, map(_child_session, parts))))


@attrs.frozen
class _OpenCodeReader:
    log: EventLog
    _unread_turns: dict[str, list[list[JsonObject]]]
    """Of each subagent's session."""
    _permissions: Permissions | None

    def read(self, messages: Sequence[JsonObject], parent: str | None) -> None:
        by_the_user = False
        for message in messages:
            info, parts = message["info"], message.records("parts")
            role = info.required_text("role")
            if role == "user":
                by_the_user = any(_is_users_own_command(part) for part in parts)
                if (text := _users_words(message)) is not None:
                    self.log.say("user", text, info["time"].number("created"), parent)
                    self.log.attach(() if parent else _mentioned_files(parts))
            elif role != "assistant":
                raise info.damaged(f"expected user or assistant, found {role[:40]!r}", "role")
            elif not by_the_user:
                for step in (steps := _steps(parts)):
                    self._read_step(info, step, parent, whole_message=len(steps) == 1)

    def _read_step(
        self,
        info: JsonObject,
        parts: Sequence[JsonObject],
        parent: str | None,
        *,
        whole_message: bool,
    ) -> None:
        start = end = None
        tokens = next(
            (p["tokens"] for p in parts if p.text("type") == "step-finish"), JsonObject({})
        )
        if whole_message:
            # A message is completed only after its tools, and their time is not the model's.
            calls = [part["state"]["time"].number("start") for part in parts if _is_call(part)]
            start = info["time"].number("created")
            end = calls[-1] if calls else info["time"].number("completed")
            tokens = tokens if tokens.data else info["tokens"]
        self.log.model_call(start, parent, **_usage(tokens), duration_ms=span(start, end))
        for part in parts:
            if _is_call(part):
                self._read_call(part, parent)
            # A summary is written for the model's own memory, and says nothing to the user.
            elif (text := without_reasoning(_spoken(part))).strip() and not info.flag("summary"):
                self.log.say("assistant", text, part["time"].number("start"), parent)

    def _read_call(self, part: JsonObject, parent: str | None) -> None:
        tool, state = part.required_text("tool"), part["state"]
        sent = state.data.get("input")
        arguments = recordable(sent) if isinstance(sent, dict) else {}
        outcome = self._outcome(tool, part)
        if tool == "invalid":
            # It stands in for a call that could not be made, and keeps only that tool's name.
            tool, arguments = str(arguments.get("tool") or tool), {}
        start, end = state["time"].number("start"), state["time"].number("end")
        recorded = recorded_name(tool)
        if recorded == PLAN and outcome["status"] == "ok":
            outcome["permission"] = "granted"
        call = self.log.tool_call(
            recorded if recorded in (WRITE, PLAN) else tool,
            arguments,
            start,
            parent,
            _patched_files(part) or given_paths(tool, arguments),
            output=state.text("error") or state.text("output") or "",
            duration_ms=span(start, end),
            answers=_answers(state.lenient()) if tool == QUESTION else (),
            **outcome,
        )
        self.log.say_answers(call, end)
        # Under a harness it is the test's strategy that denies, and not a person.
        if self._permissions is None and call.permission == "denied":
            for words in _FEEDBACK.findall(call.output):
                self.log.say("user", words, end, None, answers=call.id)
        if tool == TASK and call.status != "denied":
            self.read(self._take_turn(_child_session(part), arguments.get("prompt")), call.id)

    def _outcome(self, tool: str, part: JsonObject) -> dict[str, Any]:
        state, answers = part["state"], self._permissions
        answer = "unknown" if answers is None else answers.get(part.text("callID") or "", "none")
        if state.text("status") != "error":
            return {"permission": answer, **_result(tool, state)}
        error = state.text("error") or ""
        if answer == "denied" or _REJECTED.match(error):
            return {"permission": "denied", "status": "denied"}
        if _RULED_OUT.match(error):
            return {"permission": "none", "status": "denied"}
        return {"permission": answer, "status": "failed"}

    def _take_turn(self, session: str | None, prompt: object) -> list[JsonObject]:
        """A later task can resume a subagent, so each is given one turn of its session."""
        for name, turns in self._unread_turns.items():
            # A task that was cut short may not name its session.
            if turns and (name == session if session else _users_words(turns[0][0]) == prompt):
                return turns.pop(0)
        return []


def _records(messages: Sequence[Any]) -> list[JsonObject]:
    return JsonObject({"messages": list(messages)}).records("messages")


def _turns(messages: Sequence[JsonObject]) -> list[list[JsonObject]]:
    turns: list[list[JsonObject]] = []
    for message in messages:
        if not turns or _users_words(message) is not None:
            turns.append([])
        turns[-1].append(message)
    return turns


def _steps(parts: Sequence[JsonObject]) -> list[list[JsonObject]]:
    """The parts of each model call. Older releases put all of a turn's calls in one message."""
    steps: list[list[JsonObject]] = [[]]
    for part in parts:
        if part.text("type") == "step-start" and steps[-1]:
            steps.append([])
        steps[-1].append(part)
    return steps


def _users_words(message: JsonObject) -> str | None:
    """None unless the user sent it: OpenCode's own "Continue" must not pass for an approval."""
    if message["info"].text("role") != "user":
        return None
    parts = message.records("parts")
    said = [p.text("prompt") if p.text("type") == "subtask" else _spoken(p) for p in parts]
    attached = any(part.text("type") == "file" for part in parts)
    return "\n".join(filter(None, said)) if any(said) or attached else None


def _spoken(part: JsonObject) -> str:
    is_speech = part.text("type") == "text" and not (part.flag("synthetic") or part.flag("ignored"))
    return (part.text("text") or "") if is_speech else ""


def _mentioned_files(parts: Sequence[JsonObject]) -> Iterator[str]:
    """OpenCode reads each `@path` itself, and words that as a call followed by its output."""
    added = [part.text("text") or "" for part in parts if part.flag("synthetic")]
    for call, output in itertools.pairwise(added):
        if call.startswith(_MENTIONED) and not output.startswith("Read tool failed"):
            arguments = lenient_object(call.removeprefix(_MENTIONED))
            yield from filter(None, [arguments.text("filePath")])


def _answers(state: JsonObject) -> tuple[Answer, ...]:
    given = state["metadata"].data.get("answers")
    pairs = zip(
        state["input"].records("questions"), given if isinstance(given, list) else [], strict=False
    )
    return tuple(answer for question, chosen in pairs for answer in read_answer(question, chosen))


def _is_users_own_command(part: JsonObject) -> bool:
    """A `!command` is stored as if the agent had called bash in reply to this."""
    return part.flag("synthetic") and part.text("text") == _USERS_OWN_COMMAND


def _is_call(part: JsonObject) -> bool:
    return part.text("type") == "tool"


def _child_session(part: JsonObject) -> str | None:
    return part["state"]["metadata"].text("sessionId") if part.text("tool") == TASK else None


def _result(tool: str, state: JsonObject) -> dict[str, Any]:
    """A command is `completed` however it ended, with a null `exit` if it was killed."""
    if state.text("status") != "completed":
        return {"status": "unknown"}
    if tool != BASH:
        return {"status": "failed" if tool == "invalid" else "ok"}
    if "exit" not in state["metadata"].data:
        return {"status": "unknown"}
    code = state["metadata"].number("exit")
    return {"status": "ok" if code == 0 else "failed", "exit_code": code}


def _patched_files(part: JsonObject) -> list[str]:
    files = part["state"]["metadata"].records("files") if part.text("tool") == "apply_patch" else []
    return [path for file in files for key in ("filePath", "movePath") if (path := file.text(key))]


def _usage(tokens: JsonObject) -> dict[str, int]:
    """OpenCode writes zeros where the provider reported nothing."""
    cached, written = tokens["cache"].number("read") or 0, tokens["cache"].number("write") or 0
    prompt = (tokens.number("input") or 0) + cached + written
    reply, reasoning = tokens.number("output") or 0, tokens.number("reasoning") or 0
    # Only some releases count reasoning apart from the output, which their total shows.
    if tokens.number("total") == prompt + reply + reasoning:
        reply += reasoning
    if not prompt + reply:
        return {}
    cache = {"cached_tokens": cached, "cache_write_tokens": written}
    return {"input_tokens": prompt, "output_tokens": reply, **cache}
