"""The user's side of a trial in any harness: the test's own turns, and then a model's."""

import asyncio
import itertools
import re
import textwrap
import time
from collections.abc import Iterable, Iterator

from promptkit.cases.simulated_user import INSTRUCTIONS, QUOTING, STOP, SimulatedUser
from promptkit.errors import Problem, PromptkitError, plural
from promptkit.evals.harness.base import Job, as_users_failure
from promptkit.evals.models.chat import ModelOutage, Reply, Request, Turn, without_reasoning
from promptkit.evals.models.pool import Models
from promptkit.evals.transcript import Event, Message, ModelCall

_SECONDS = 600
_STOP = re.compile(rf"(?i)#{{2,6}} ?{STOP.strip('#')} ?#{{2,6}}")
_STRONGER = "Use a stronger model."


class User:
    """Gives each turn once."""

    def __init__(self, job: Job) -> None:
        self.turns = 0
        """How many it has given."""
        self.calls: list[ModelCall] = []
        """Of the model that plays it."""
        self.failure: str | None = None
        """Set if the turns ran out before it was done."""
        self._job = job
        self._has_stopped = False

    @property
    def is_simulated(self) -> bool:
        """Whether a model wrote the latest turn."""
        return self.turns > len(self._job.case.turns)

    @property
    def is_done(self) -> bool:
        case = self._job.case
        return self._has_stopped if case.user else self.turns == len(case.turns)

    async def next_turn(self, events: Iterable[Event], models: Models) -> str | None:
        """What the user says after these events; None at the end. Raises if its model fails."""
        case = self._job.case
        if self.turns < len(case.turns):
            await asyncio.sleep(case.turns[self.turns].delay_ms / 1000)
            text = case.turns[self.turns].text
        elif case.user and not self._has_stopped:
            with as_users_failure():
                text = await self._simulated_turn(case.user, events, models)
        else:
            return None
        self.turns += bool(text)
        return text or None

    async def _simulated_turn(
        self, user: SimulatedUser, events: Iterable[Event], models: Models
    ) -> str:
        """Words before the marker are a last turn, since they may ask the agent to act.

        Words after it are the model's own remarks, which may give the goal away.
        """
        reply = await self._ask(list(self._view(user, events)), models)
        text, *after = _STOP.split(reply.text)
        stops = bool(after)
        text = text.strip() if not stops or re.search(r"[^\W_]", text) else ""
        if not (text or stops):
            raise PromptkitError(Problem("its reply was empty", _STRONGER))
        if not (text or self.turns):
            raise PromptkitError(Problem("it stopped before it had said anything", _STRONGER))
        if text and self.turns >= user.max_turns:
            message = f"the simulated user was not done after {plural(self.turns, 'turn')}"
            self.failure = str(Problem(message, "If the goal needs more, raise `maxTurns`."))
            text = ""
        self._has_stopped = stops or bool(self.failure)
        return text

    async def _ask(self, turns: list[Turn], models: Models) -> Reply:
        assert self._job.user_model
        request, start = Request(INSTRUCTIONS, turns, self._job.max_tokens), time.monotonic()
        try:
            async with asyncio.timeout(_SECONDS):
                reply = await models[self._job.user_model].complete(request)
        except TimeoutError:
            raise ModelOutage(Problem(f"it took over {_SECONDS} s", "Check its model.")) from None
        self.calls.append(reply.as_call(duration_ms=round((time.monotonic() - start) * 1000)))
        if reply.incomplete:
            raise PromptkitError(reply.incomplete)
        if reply.is_refusal:
            raise PromptkitError(Problem("it refused", "Reword the goal, or use another model."))
        return reply

    def _view(self, user: SimulatedUser, events: Iterable[Event]) -> Iterator[Turn]:
        """What a person would have seen, with the roles swapped, and taking turns."""
        history = self._job.case.history
        said = [
            *(Message(role=m.role, text=m.text) for m in history if m.role != "system"),
            *(event for event in events if isinstance(event, Message) and not event.parent),
        ]
        told = [user.briefing]
        for role, group in itertools.groupby(filter(_text_of, said), lambda m: m.role):
            messages = list(group)
            text = "\n\n".join(map(_text_of, messages))
            if role == "user":
                yield "\n\n".join(told)
                yield Reply(text, is_given=not any(message.simulated for message in messages))
                told = []
            else:
                told.append(QUOTING.format(said=textwrap.indent(text, "> ", bool)))
        yield "\n\n".join(told) or QUOTING.format(said="(nothing)")


def _text_of(message: Message) -> str:
    """Without the marker, which a model might repeat."""
    text = without_reasoning(message.text) if message.role == "assistant" else message.text
    return _STOP.sub("[...]", text).strip()
