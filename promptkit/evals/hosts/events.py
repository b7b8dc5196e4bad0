"""Collecting the events of a transcript, in the same way for every host."""

import ntpath
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any, Literal, TypeAlias

import attrs

from promptkit.evals.hosts.json_objects import JsonObject, span
from promptkit.evals.transcript import Answer, Event, Message, ModelCall, ToolCall
from promptkit.tools import given_paths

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
