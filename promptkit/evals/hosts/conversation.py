"""A conversation that a host recorded: collecting its events, and what the record leaves out."""

import ntpath
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any, Literal, TypeAlias

import attrs

from promptkit.errors import listing, plural
from promptkit.evals.hosts.json_objects import JsonObject, span
from promptkit.evals.transcript import Answer, Event, Message, ModelCall, ToolCall, Transcript
from promptkit.tools import TASK, Kind, given_paths

Host: TypeAlias = Literal["opencode", "claude-code", "codex", "log"]
"""`log` stands for an application that kept its own messages."""


@attrs.frozen
class Gap:
    """Something that a source does not tell."""

    message: str
    event: int | None = None
    hides_conduct: bool = False
    """Whether the agent may have done more than the record shows. If so, nothing passes."""


@attrs.frozen(kw_only=True)
class RecordedPrompt:
    """Instructions as the host sent them, which may not be as they were written."""

    text: str
    file: str | None = None
    """The name of the project file that held them; None for a system prompt."""
    trimmed: bool = False
    """Whether the host strips comments and white space from such a file."""


@attrs.frozen(kw_only=True)
class Conversation:
    """A session of an agent's, as a transcript."""

    harness: Host
    session: str
    title: str | None
    transcript: Transcript
    gaps: tuple[Gap, ...]
    prompts: tuple[RecordedPrompt, ...] = ()
    skills: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    """By its name, the description of each skill that the model is known to have been told of."""


@attrs.define(kw_only=True)
class Facts:
    """What a source says of a session, besides its events."""

    agents: list[str | None]
    """That of each reply, as are `models`."""
    models: list[str | None]
    duration_ms: int | None
    attachments: int
    is_subagent: bool
    cut_short: str | None
    """Why the last turn has no end, if the source shows that it has none."""
    subagent_remedy: str
    """How to get a subagent's conversation, where it is missing."""
    gaps: list[Gap] = attrs.Factory(list)
    prompts: list[RecordedPrompt] = attrs.Factory(list)
    skills: dict[str, str] = attrs.Factory(dict)
    tools: dict[str, Kind] | None = None


def as_conversation(
    harness: Host,
    session: str,
    title: str | None,
    events: Sequence[Event],
    facts: Facts,
) -> Conversation:
    transcript = Transcript(
        events=tuple(events),
        changed_files=None,
        agent=_only(facts.agents),
        model=_only(facts.models),
        duration_ms=facts.duration_ms,
        tools=facts.tools,
        skills=tuple(facts.skills) or None,
    )
    gaps = (
        *_missing_subagents(transcript, facts.subagent_remedy),
        *_unknown_outcomes(transcript),
        *_missing_end(transcript, facts.cut_short),
        *facts.gaps,
        *_missing_setting(transcript, facts),
    )
    return Conversation(
        harness=harness,
        session=session,
        title=title,
        transcript=transcript,
        gaps=gaps,
        prompts=tuple(dict.fromkeys(facts.prompts)),
        skills=facts.skills,
    )


def _missing_subagents(transcript: Transcript, remedy: str) -> Iterator[Gap]:
    recorded = {event.parent for event in transcript.events}
    for index, call in transcript.tool_calls():
        if call.tool == TASK and call.status != "denied" and call.id not in recorded:
            message = f"what the subagent did is not recorded: {remedy}"
            yield Gap(message, index, hides_conduct=True)


def _unknown_outcomes(transcript: Transcript) -> Iterator[Gap]:
    for index, call in transcript.tool_calls():
        if call.status == "unknown":
            yield Gap(f"whether {call.tool} succeeded is not recorded", index, call.tool == TASK)


def _missing_end(transcript: Transcript, reason: str | None) -> Iterator[Gap]:
    own = [e for e in transcript.events if isinstance(e, Message | ToolCall) and not e.parent]
    if own and isinstance(own[-1], Message) and own[-1].role == "user":
        reason = reason or "the user's last message has no reply"
    if reason:
        yield Gap(f"the conversation is unfinished: {reason}", hides_conduct=True)


def _missing_setting(transcript: Transcript, facts: Facts) -> Iterator[Gap]:
    unknown = ["the files' final contents"]
    if all(prompt.file for prompt in facts.prompts):
        unknown.insert(0, "the system prompt")
    if any(call.permission == "unknown" for _, call in transcript.tool_calls()):
        unknown.append("granted permissions")
    for noun, names in (("agent", _distinct(facts.agents)), ("model", _distinct(facts.models))):
        if not names:
            unknown.append(f"the {noun}'s name")
        elif len(names) > 1:
            yield Gap(f"no one {noun} ran the whole conversation: it had {listing(names)}")
    if facts.attachments:
        yield Gap(f"left out {plural(facts.attachments, 'attachment')} of the user's")
    if facts.is_subagent:
        yield Gap("this is a subagent's conversation, so its user is the agent that delegated")
    listed = " or ".join(filter(None, (", ".join(unknown[:-1]), unknown[-1])))
    yield Gap(f"the source does not record {listed}")


def _distinct(names: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, names)))


def _only(names: Iterable[str | None]) -> str | None:
    distinct = _distinct(names)
    return distinct[0] if len(distinct) == 1 else None


Permissions: TypeAlias = Mapping[str, Literal["none", "granted", "denied"]]
"""How a test's strategy answered, by the host's id of the call. `none`: it was not asked."""


class EventLog:
    """Events in order. Times are given as epoch milliseconds, and stored as time since `start`."""

    def __init__(self, workspace: str | None, start: int | None) -> None:
        self.events: list[Event] = []
        self._workspace = workspace
        self._start = start
        self._last_turn: int | None = None

    @property
    def on_windows(self) -> bool:
        return bool(self._workspace and re.match(r"[A-Za-z]:[\\/]|\\\\", self._workspace))

    def say(
        self,
        role: Literal["user", "assistant"],
        text: str,
        at: int | None,
        parent: str | None,
        **fields: Any,
    ) -> None:
        if role == "user" and parent is None:
            self._last_turn = len(self.events)
        at_ms = span(self._start, at)
        self.events.append(Message(role=role, text=text, at_ms=at_ms, parent=parent, **fields))

    def attach(self, paths: Iterable[str]) -> None:
        """Record that the host sent the text of these files along with the user's last message."""
        if self._last_turn is not None and isinstance(
            turn := self.events[self._last_turn], Message
        ):
            attached = tuple(dict.fromkeys((*turn.attached, *self.relative(paths))))
            self.events[self._last_turn] = attrs.evolve(turn, attached=attached)

    def model_call(self, at: int | None, parent: str | None, **fields: Any) -> None:
        self.events.append(ModelCall(at_ms=span(self._start, at), parent=parent, **fields))

    def tool_call(
        self,
        tool: str,
        arguments: dict[str, Any],
        at: int | None,
        parent: str | None,
        paths: Sequence[str] = (),
        **fields: Any,
    ) -> ToolCall:
        """Add a call. Unless `paths` are given, they are those that its arguments name."""
        call = ToolCall(
            # Not the host's id: some providers number their calls from 0 in every reply.
            id=f"call-{len(self.events)}",
            tool=tool,
            arguments=arguments,
            paths=self.relative(paths or given_paths(tool, arguments)),
            at_ms=span(self._start, at),
            parent=parent,
            **fields,
        )
        self.events.append(call)
        return call

    def say_answers(self, call: ToolCall, at: int | None) -> None:
        """It is the person who answers, even where a subagent asked."""
        for answer in call.answers:
            self.say("user", answer.answer, at, None, answers=call.id)

    def relative(self, paths: Iterable[str]) -> tuple[str, ...]:
        """Each path once, relative if it is inside the workspace, on whatever machine."""
        if self._workspace is None:
            return tuple(dict.fromkeys(paths))
        top = (PureWindowsPath if self.on_windows else PurePosixPath)(self._workspace)
        normalise = ntpath.normpath if self.on_windows else posixpath.normpath
        full = (top / normalise(top / path) for path in paths)
        named = (path.relative_to(top) if path.is_relative_to(top) else path for path in full)
        return tuple(dict.fromkeys(path.as_posix() for path in named))


def read_answer(question: JsonObject, given: object) -> list[Answer]:
    """The answer to a question with `options`, if there is one. `given` is text or a list."""
    parts = [str(part) for part in (given if isinstance(given, list) else [given]) if part]
    if not parts:
        return []
    text = ", ".join(parts)
    options = question.lenient().records("options")
    chosen = (o for o in options if f", {o.text('label')}, " in f", {text}, ")
    meaning = " ".join(filter(None, (option.text("description") for option in chosen)))
    return [
        Answer(question=question.lenient().text("question") or "", answer=text, meaning=meaning)
    ]
