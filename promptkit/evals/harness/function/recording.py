"""One trial of a function: what it took of the prompt, and what it reported."""

import asyncio
import json
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import attrs

from promptkit.cases.case import Turn
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Job
from promptkit.evals.harness.trial_folder import TrialFolder
from promptkit.evals.secrets import TranscriptRedactor
from promptkit.evals.transcript import Event, Message, ToolCall
from promptkit.files.text import sha256
from promptkit.tools import Kind


class Helper(NamedTuple):
    """A thread or task that inherited a trial's context, and loaded the prompt under test."""

    trial: "Recording"
    is_running: Callable[[], bool]


class Recording:
    """Any thread may add to it until it is closed. Whoever tries after that is cancelled."""

    def __init__(
        self,
        job: Job,
        folder: TrialFolder,
        redactor: TranscriptRedactor,
        now_ms: Callable[[], int],
        notify: Callable[[Event], None],
        under_way: set["Recording"],
    ) -> None:
        """It is among the run's trials that are `under_way` until it is closed."""
        assert job.function
        self.job = job
        self.setup = job.function
        self.folder = folder
        self.now_ms = now_ms
        self.events: list[Event] = []
        self.kinds: dict[str, Kind] = {}
        self.loaded: set[str] = set()
        """The other prompts that the function loaded."""
        self.helpers: list[Helper] = []
        """Those, of any trial, that loaded a prompt while this one and another side were open."""
        self.mistake: PromptkitError | None = None
        """The function's first, which spoils the trial even if a framework swallows it."""
        self.lock = threading.RLock()
        self._redactor = redactor
        self._notify = notify
        self._taken: set[tuple[str, str | None]] = set()
        self._turns = self._granted = 0
        self._awaits_reply = self.is_closed = False
        self._under_way = under_way
        under_way.add(self)

    def close(self) -> None:
        with self.lock:
            self.is_closed = True
        self._under_way.discard(self)

    def require_open(self) -> None:
        # Frameworks catch a tool's `Exception`, and would go on calling the model.
        if self.is_closed:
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

    def opposes(self, other: "Recording") -> bool:
        """Whether the two trials have different prompts under test."""
        return self.job.agent.fingerprint != other.job.agent.fingerprint

    def note_helper(self, helper: Helper) -> None:
        """While only one side is under way, whoever the helper works for gets the right prompt."""
        if opposed := [trial for trial in tuple(self._under_way) if self.opposes(trial)]:
            for trial in (self, *opposed):
                trial.helpers.append(helper)

    def take(self, aspect: str, value: str | None = None) -> None:
        with self.lock:
            if not self.is_closed:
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
