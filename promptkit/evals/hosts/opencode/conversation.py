"""Playing a test's turns in an OpenCode session, and following them on the event stream."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Clock, Job, out_of_steps
from promptkit.evals.hosts.opencode.config import MAIN
from promptkit.evals.hosts.opencode.gate import Gate, PermissionReply, Sessions, is_finished
from promptkit.evals.hosts.opencode.providers import Route
from promptkit.evals.hosts.opencode.reader import read_messages
from promptkit.evals.hosts.opencode.server import Gone, Instance, stopped
from promptkit.evals.hosts.trial import empty_reply
from promptkit.evals.models.chat import ModelUnavailable
from promptkit.evals.models.reasoning import without_reasoning
from promptkit.evals.models.rejections import Rejected
from promptkit.evals.models.wire import stop_problem
from promptkit.evals.transcript import Event

_QUIET_SECONDS = 0.3
_RETRIES = 4


class TurnPlayer:
    """One trial's session. `events` and `duration_ms` hold however `play` ends."""

    def __init__(
        self,
        job: Job,
        instance: Instance,
        route: Route,
        sessions: Sessions,
        gate: Gate,
        emit: Callable[[Event], None],
    ) -> None:
        self.duration_ms = 0
        self._job = job
        self._instance = instance
        self._model = {"providerID": route.provider, "modelID": route.model}
        self._sessions = sessions
        self._gate = gate
        self._emit = emit
        self._clock = Clock(job.timeout_ms)
        self._start_ms = _epoch_ms()
        self._session = ""
        self._steps = self._emitted = 0

    async def play(self) -> None:
        """Raises if the trial cannot be finished, and leaves nothing running."""
        async with self._instance.events() as stream:
            # Without a title, OpenCode would spend a model call on one.
            self._session = (await self._instance.post("/session", title="promptkit"))["id"]
            try:
                for turn in self._job.case.turns:
                    await asyncio.sleep(turn.delay_ms / 1000)
                    async with self._clock.turn():
                        await self._say(turn.text)
                        await self._follow(stream)
            finally:
                self.duration_ms = self._clock.now_ms()
                await self._instance.tidy(f"/session/{self._session}/abort")
                self._emit_news()

    def events(self) -> list[Event]:
        children = self._sessions.exported(self._gate.amend)
        return read_messages(
            children.pop(self._session, []),
            workspace=str(self._instance.folder),
            children=children,
            permissions=self._gate.decisions,
            start_ms=self._start_ms,
        )

    async def _say(self, text: str) -> None:
        self._steps = 0
        await self._instance.post(
            f"/session/{self._session}/prompt_async",
            # On every turn, or OpenCode goes back to its own prompt.
            agent=MAIN,
            model=self._model,
            parts=[{"type": "text", "text": text}],
        )

    async def _follow(self, stream: asyncio.Queue[dict[str, Any] | None]) -> None:
        """Until the agent has ended its turn."""
        while True:
            try:
                async with asyncio.timeout(_QUIET_SECONDS if self._gate.is_waiting else None):
                    event = await stream.get()
            except TimeoutError:
                await self._reply(self._gate.answers(quiet=True))
                continue
            if event is None:
                raise stopped()
            kind, details = event["type"], event["properties"]
            if kind == "session.idle" and details["sessionID"] == self._session:
                return
            self._note(kind, details)
            await self._reply(self._gate.answers(quiet=False))

    def _note(self, kind: str, details: dict[str, Any]) -> None:
        if kind.startswith(("message.", "permission.")):
            self._clock.touch()
        match kind:
            case "message.updated":
                self._note_message(details["info"])
            case "message.part.updated":
                self._sessions.update_part(part := details["part"])
                if part["type"] == "tool" and is_finished(part):
                    self._gate.finished(part)
            case "permission.asked":
                self._gate.asked(details)
            case "session.status" if details["status"]["type"] == "retry":
                status = details["status"]
                if status["attempt"] > _RETRIES or Rejected(None, status).is_spent_quota:
                    raise self._model_failure({"data": status})
                self._clock.touch(max(status["next"] - _epoch_ms(), 0) / 1000)
            case "session.error":
                raise self._model_failure(details.get("error") or {})

    def _note_message(self, info: dict[str, Any]) -> None:
        job = self._job
        if info["role"] == "assistant" and info["id"] not in self._sessions:
            if self._steps >= job.max_steps:
                raise out_of_steps(job)
            self._steps += 1
        self._sessions.update_message(info)
        parts = self._sessions.parts(info["id"])
        # An early event can show a message as it is later, so its parts say whether it has ended.
        if not (info["time"].get("completed") and any(p["type"] == "step-finish" for p in parts)):
            return
        finish, calls = info.get("finish"), self._sessions.calls(info["id"])
        if finish != "stop" and not (finish == "tool-calls" and calls):
            raise PromptkitError(stop_problem(finish, job.max_tokens))
        said = "".join(part["text"] for part in parts if part["type"] == "text")
        if not (without_reasoning(said).strip() or calls):
            raise empty_reply()
        if info["sessionID"] == self._session:
            self._emit_news()

    async def _reply(self, answers: list[PermissionReply]) -> None:
        for request, refusal in answers:
            path = f"/permission/{request}/reply"
            if refusal is None:
                await self._instance.post(path, reply="once")
            else:
                with contextlib.suppress(Gone):  # The first refusal has settled the others.
                    await self._instance.post(path, reply="reject", message=refusal)

    def _emit_news(self) -> None:
        events = self.events()
        for event in events[self._emitted :]:
            self._emit(event)
        self._emitted = len(events)

    def _model_failure(self, error: dict[str, Any]) -> PromptkitError:
        data = error.get("data") or {}
        detail = str(data.get("message") or error.get("name") or "no reason is given")
        if self._job.endpoint.script and "\n  " in detail:
            return PromptkitError(Problem(*detail.split("\n  ", 1)))
        model, said = self._job.endpoint.id, Rejected(data.get("statusCode"), data)
        if said.is_spent_quota or said.is_missing_model:
            what = "has no quota or credit left" if said.is_spent_quota else "is retired or unknown"
            remedy = "Check the account, or use another model."
            return ModelUnavailable(Problem(f"{model} {what}: {' '.join(detail.split())}", remedy))
        status = f" (HTTP {data['statusCode']})" if data.get("statusCode") else ""
        message = f"{model} failed in OpenCode{status}: {' '.join(detail.split())}"
        return PromptkitError(Problem(message, "Check the model, its server and its login."))


def _epoch_ms() -> int:
    return round(time.time() * 1000)
