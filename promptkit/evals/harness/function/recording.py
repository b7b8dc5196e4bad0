"""One trial of a function: what it took of the prompt, and what it reported."""

import asyncio
import json
import threading
from collections.abc import Callable
from typing import Any

import attrs

from promptkit.cases.case import Turn
from promptkit.compose.prompt import Prompt
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Job
from promptkit.evals.harness.trial_folder import TrialFolder
from promptkit.evals.secrets import TranscriptRedactor
from promptkit.evals.transcript import Event, Message, ToolCall
from promptkit.files.text import sha256
from promptkit.tools import Kind

_ASPECTS = {
    "text": "text",
    "parts": "text",
    "settings": "settings",
    "header": "settings",
    "tools": "tools",
}


class Recording:
    """Any thread may add to it until it is closed. Whoever tries after that is cancelled."""

    def __init__(
        self,
        job: Job,
        folder: TrialFolder,
        redactor: TranscriptRedactor,
        now_ms: Callable[[], int],
        notify: Callable[[Event], None],
    ) -> None:
        assert job.function
        self.job = job
        self.setup = job.function
        self.folder = folder
        self.now_ms = now_ms
        self.events: list[Event] = []
        self.kinds: dict[str, Kind] = {}
        self.loaded: set[str] = set()
        """The other prompts that the function loaded."""
        self.mistake: PromptkitError | None = None
        """The function's first, which spoils the trial even if a framework swallows it."""
        self.lock = threading.RLock()
        self._redactor = redactor
        self._notify = notify
        self._taken: set[tuple[str, str | None]] = set()
        self._turns = self._granted = 0
        self._awaits_reply = self._closed = False

    def close(self) -> None:
        with self.lock:
            self._closed = True

    def require_open(self) -> None:
        # Frameworks catch a tool's `Exception`, and would go on calling the model.
        if self._closed:
            raise asyncio.CancelledError("the trial is over")

    def spoil(self, message: str, remedy: str) -> PromptkitError:
        error = PromptkitError(Problem(message, remedy, file=self.setup.source.file))
        self.mistake = self.mistake or error
        return error

    def add(self, event: Event, *, is_complete: bool = True) -> int:
        """The event's index."""
        with self.lock:
            self.require_open()
            index = len(self.events)
            if isinstance(event, ToolCall):
                event = attrs.evolve(event, id=f"call-{index}")
            self.events.append(self._redactor.record(event))
            if is_complete:
                self._notify(self.events[index])
            return index

    def finish_call(self, index: int, **outcome: Any) -> None:
        with self.lock:
            self.require_open()
            call = self.events[index]
            assert isinstance(call, ToolCall)
            duration = self.now_ms() - (call.at_ms or 0)
            self.events[index] = self._redactor.record(
                attrs.evolve(call, duration_ms=duration, **outcome)
            )
            self._notify(self.events[index])

    def grants(self, tool: str, request: str) -> bool:
        with self.lock:
            granted = self.job.case.approval.decide(tool, request, self._granted)
            self._granted += granted
            return granted

    def next_turn(self) -> Turn | None:
        """Raises if the turn before it has no reply."""
        if self._awaits_reply:
            remedy = "Call `chat.reply(text)` with the agent's answer to each turn."
            raise self.spoil(f"the function gave no reply to turn {self._turns}", remedy)
        turns = self.job.case.turns
        return turns[self._turns] if self._turns < len(turns) else None

    def say(self, turn: Turn) -> str:
        with self.lock:
            self.add(Message(role="user", text=turn.text, at_ms=self.now_ms()))
            self._turns += 1
            self._awaits_reply = True
        return turn.text

    def reply(self, text: str) -> None:
        with self.lock:
            if not self._turns:
                remedy = "Reply inside `for text in chat.turns():`."
                raise self.spoil("the function replied before it took a turn", remedy)
            if text.strip():
                self.add(Message(role="assistant", text=text, at_ms=self.now_ms()))
                self._awaits_reply = False

    def prompt(self) -> Prompt:
        self.require_open()
        return _WatchedPrompt.of(self.setup.prompt, self)

    def take(self, aspect: str, value: str | None = None) -> None:
        with self.lock:
            if not self._closed:
                self._taken.add((aspect, value))

    def took(self, aspect: str) -> bool:
        return any(taken == aspect for taken, _ in self._taken)

    def taken_sha256(self) -> str:
        """Of all that the function read, and in which two arms can differ."""
        return sha256(json.dumps(sorted(map(json.dumps, self._taken))))

    def check_complete(self) -> None:
        """Raise unless the function, which has returned, played the whole test on this prompt."""
        if self.next_turn():
            message = (
                f"the function returned after {self._turns} of {len(self.job.case.turns)} turns"
            )
            raise self.spoil(message, "Loop over all of `chat.turns()`.")
        if not self.took("text"):
            name = self.setup.prompt.profile
            others = f" It loaded only {', '.join(sorted(self.loaded))}." * bool(self.loaded)
            raise self.spoil(
                "the function did not take the prompt under test",
                f'Read `chat.prompt.text` or `promptkit.load("{name}").text` in every call. '
                f"What was loaded at import, or cached, is not this trial's.{others}",
            )


class _WatchedPrompt(Prompt):
    """A prompt that notes which of its aspects are read."""

    _plain: Prompt
    _recording: Recording

    @classmethod
    def of(cls, prompt: Prompt, recording: Recording) -> Prompt:
        watched = object.__new__(cls)
        vars(watched).update(vars(prompt), _plain=prompt, _recording=recording)
        return watched

    def __getattribute__(self, name: str) -> Any:
        if aspect := _ASPECTS.get(name):
            identity = self._plain.identity
            values = {
                "text": json.dumps([identity.sha256, identity.variables]),
                "settings": identity.settings_sha256,
                "tools": identity.tools_sha256,
            }
            self._recording.take(aspect, values[aspect])
        return super().__getattribute__(name)

    def without(self, *packs: str) -> Prompt:
        return self.of(self._plain.without(*packs), self._recording)

    def __eq__(self, other: object) -> bool:
        return self._plain == getattr(other, "_plain", other)

    def __hash__(self) -> int:
        return hash(self._plain)

    def __reduce__(self) -> Any:
        return Prompt.without, (self._plain,)
