"""A trial in any harness: its clock, its events, its permissions, and how it ends."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any, Literal

import attrs

from promptkit.cases.case import Turn
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Agent, Emit, Job
from promptkit.evals.harness.settings import Permissions, labelled, spelling
from promptkit.evals.harness.trial_folder import TrialFolder
from promptkit.evals.models.chat import ModelError, ModelUnavailable
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import Event, Message, ToolCall, Transcript
from promptkit.tools import Kind


class AgentFault(PromptkitError):
    """The agent itself is why the trial cannot be finished. That is a `failure`, not an `error`."""


class Outage(PromptkitError):
    """Something that the trial depends on was not there, whatever the agent did."""


def ended_by(
    cause: PromptkitError | None, transcript: Transcript, redactor: Redactor
) -> Transcript:
    """The transcript of a trial that `cause` cut short, if anything did."""
    if cause is None:
        return transcript
    reason = redactor.text(str(cause))
    if isinstance(cause, AgentFault):
        return attrs.evolve(transcript, failure=reason)
    return attrs.evolve(
        transcript,
        error=reason,
        ends_run=isinstance(cause, ModelUnavailable),
        outage=isinstance(cause, Outage | ModelError),
    )


class Clock:
    """Ends a turn after `timeout_ms` without activity, or after twice that in all."""

    def __init__(self, timeout_ms: int) -> None:
        self._silence = timeout_ms / 1000
        self._loop = asyncio.get_running_loop()
        self._start = self._loop.time()
        self._end_of_turn = 0.0
        self._timer: asyncio.Timeout | None = None

    def now_ms(self) -> int:
        return round((self._loop.time() - self._start) * 1000)

    def touch(self, excused_seconds: float = 0) -> None:
        """Note activity. A wait that the server asks for is excused: it is not the agent's."""
        if self._timer and not self._timer.expired():
            self._end_of_turn += excused_seconds
            deadline = self._loop.time() + self._silence + excused_seconds
            self._timer.reschedule(min(deadline, self._end_of_turn))

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        self._end_of_turn = self._loop.time() + 2 * self._silence
        try:
            async with asyncio.timeout(self._silence) as self._timer:
                yield
        except TimeoutError:
            if self._timer and self._timer.when() == self._end_of_turn:
                message = f"timed out: the turn took over {2 * self._silence:g} s"
            else:
                message = f"timed out: nothing happened for {self._silence:g} s"
            remedy = "If that is normal here, raise the test's `timeout`, or --timeout."
            raise PromptkitError(Problem(message, remedy)) from None
        finally:
            self._timer = None


class Trial:
    """A job while it is played, with the seed of its own `draw`. It must be closed."""

    def __init__(self, job: Job, redactor: Redactor, emit: Emit) -> None:
        self.job = job.reseeded()
        self.redactor = redactor
        self.emit = emit
        self.folder = TrialFolder(job.workspace, job.keep_in)
        self.clock = Clock(job.timeout_ms)
        self.events: list[Event] = []
        """Without secrets."""
        self.kinds: dict[str, Kind] = {}
        self.not_applied: dict[str, str] = {}

    def close(self) -> None:
        self.folder.remove()

    def add(self, event: Event) -> None:
        self.events.append(self.redactor.record(event))
        self.emit(self.events[-1])

    def add_message(self, role: Any, text: str, parent: str | None = None) -> None:
        self.add(Message(role=role, text=text, at_ms=self.clock.now_ms(), parent=parent))

    def begin_call(self, tool: str, **fields: Any) -> ToolCall:
        """It is recorded at once, so that it stands before its sub-conversation and any error."""
        call = ToolCall(
            id=f"call-{len(self.events)}",
            tool=tool,
            status="failed",
            output="(interrupted)",
            at_ms=self.clock.now_ms(),
            **fields,
        )
        self.events.append(self.redactor.record(call))
        return call

    def finish_call(self, call: ToolCall, **outcome: Any) -> None:
        index = int(call.id.removeprefix("call-"))
        call = attrs.evolve(call, duration_ms=self.clock.now_ms() - (call.at_ms or 0), **outcome)
        self.events[index] = self.redactor.record(call)
        self.emit(self.events[index])

    def transcript(self, **changes: Any) -> Transcript:
        so_far = Transcript(
            events=tuple(self.events),
            agent=self.job.agent.profile,
            model=self.job.endpoint.id,
            duration_ms=self.clock.now_ms(),
            not_applied=self.not_applied,
            tools=dict(self.kinds),
        )
        return attrs.evolve(so_far, **changes)


class RefereedTrial(Trial, ABC):
    """A trial in which promptkit plays the turns, counts the steps and decides the calls."""

    def __init__(self, job: Job, redactor: Redactor, emit: Emit) -> None:
        super().__init__(job, redactor, emit)
        self.decisions: dict[str, Literal["none", "granted", "denied"]] = {}
        """Those of the test's strategy, by the id of the call. `none` if it was not asked."""
        self._steps: set[object] = set()

    @abstractmethod
    async def say(self, text: str) -> None:
        """Play one turn. Raises unless the agent is known to have completed it."""

    async def play_turn(self, turn: Turn) -> None:
        await asyncio.sleep(turn.delay_ms / 1000)
        self._steps.clear()
        async with self.clock.turn():
            await self.say(turn.text)

    def count_step(self, model_call: object) -> None:
        """Note a sign of this model call. Raises if it is one too many for the turn."""
        self._steps.add(model_call)
        if len(self._steps) > (most := self.job.max_steps):
            message = f"the agent was still at work after {most} model calls in a turn"
            raise AgentFault(Problem(message, "If it needs more, raise `max_steps`."))

    def allows(self, call: str, permissions: Permissions, uses: Iterable[tuple[str, str]]) -> bool:
        """Decide first by the prompt's settings, then by the test's strategy.

        `uses` has each tool and subject that the call amounts to.
        """
        actions = {use: permissions.action(*use) for use in uses}
        self.decisions.setdefault(call, "none")
        if "deny" in actions.values():
            return False
        if asked := [use for use, action in actions.items() if action == "ask"]:
            so_far = sum(d == "granted" for other, d in self.decisions.items() if other != call)
            granted = all(self.job.case.approval.decide(*use, so_far) for use in asked)
            self.decisions[call] = "granted" if granted else "denied"
        return self.decisions[call] != "denied"

    def note_not_applied(self, agent: Agent, setting: str, why: str) -> None:
        """A control is named as the agent's settings spell it."""
        key = spelling(agent.settings, setting)
        self.not_applied[labelled(key, agent.profile, self.job.agent.profile)] = why
