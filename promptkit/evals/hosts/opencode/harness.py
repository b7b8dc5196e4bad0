"""Playing a trial in a session of a shared OpenCode server, and following its event stream."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Emit, Job, Needs
from promptkit.evals.harness.sandbox import write_shell
from promptkit.evals.harness.settings import read_controls
from promptkit.evals.hosts.opencode.gate import (
    APPLIED,
    KINDS,
    MAIN,
    Agents,
    Gate,
    Sessions,
    check_loaded,
    config_text,
    is_finished,
)
from promptkit.evals.hosts.opencode.reader import read_messages
from promptkit.evals.hosts.opencode.server import (
    OPENCODE,
    Gone,
    Route,
    Server,
    route_to,
    serve,
    stopped,
    stored_logins,
)
from promptkit.evals.hosts.stage import is_project_file, secrets_in
from promptkit.evals.hosts.trial import HostHarness, HostTrial, empty_reply
from promptkit.evals.models.chat import Request, without_reasoning
from promptkit.evals.models.pool import Models
from promptkit.evals.models.rejections import Rejected
from promptkit.evals.models.wire import cut_prompt, stop_problem
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import Event, ModelCall

_QUIET_SECONDS = 0.3
_RETRIES = 4


class OpenCodeTrial(HostTrial):
    """One session, in a folder and with a configuration of its own."""

    program = OPENCODE
    tools = KINDS

    def __init__(
        self, job: Job, redactor: Redactor, emit: Emit, harness: "OpenCodeHarness"
    ) -> None:
        super().__init__(job, redactor, emit)
        self._harness = harness
        self._sessions = Sessions()

    async def start(self, resources: contextlib.AsyncExitStack) -> None:
        await self.install(self.folder.make() / "skills")
        job, folder = self.job, self.folder
        agents, route = Agents(job), route_to(self.open_endpoint(resources))
        self.redactor.add(secrets_in(route.definition))
        server = await self._harness.server(job.max_tokens)
        if not route.is_direct:
            server.share_logins()
            self.redactor.add(secrets_in(stored_logins()))
        shell = write_shell(job.shell, folder)
        config = config_text(agents, route, shell.script, self._write_project_file(), folder.skills)
        self._instance = await resources.enter_async_context(server.open(folder.workspace, config))
        await check_loaded(self._instance, agents, shell.script)
        # Before the stream is opened, where a skill that cannot be read would be an error.
        self._skills = await self._instance.get("/skill") if job.skills else []
        await self._choose_model(route)
        self._gate = Gate(self, self._sessions, agents, shell)
        self._stream = await resources.enter_async_context(self._instance.events())
        # Without a title, OpenCode would spend a model call on one.
        self._session = (await self._instance.post("/session", title="promptkit"))["id"]
        resources.push_async_callback(self._instance.tidy, f"/session/{self._session}/abort")
        self._start_ms = _epoch_ms()

    async def say(self, text: str) -> None:
        await self._instance.post(
            f"/session/{self._session}/prompt_async",
            # On every turn, or OpenCode goes back to its own prompt.
            agent=MAIN,
            model=self._model,
            parts=[{"type": "text", "text": text}],
        )
        await self._follow()

    def read_events(self) -> list[Event]:
        children = self._sessions.exported(self._gate.amend)
        return read_messages(
            children.pop(self._session, []),
            workspace=str(self._instance.folder),
            children=children,
            permissions=self.decisions,
            start_ms=self._start_ms,
        )

    def check_record(self) -> None:
        job = self.job
        counts = (event.input_tokens for event in self.events if isinstance(event, ModelCall))
        if how := cut_prompt(Request(job.agent.text, (), job.max_tokens), next(counts, None)):
            raise PromptkitError(Problem(f"{job.endpoint.id} {how}", "Give it a larger context."))

    def skills_listed(self) -> Mapping[str, str]:
        ours = (s for s in self._skills if self.folder.is_installed(Path(s["location"])))
        return {s["name"]: s["description"] for s in ours if s.get("description") is not None}

    def _write_project_file(self) -> Path | None:
        if not is_project_file(self.job):
            return None
        # Not the workspace's: OpenCode reads it at every step, and would follow a link.
        file = self.folder.make() / OPENCODE.project_file
        file.write_bytes(self.job.agent.text.encode())
        return file

    async def _choose_model(self, route: Route) -> None:
        """Raises if OpenCode cannot use it. Notes the settings that OpenCode will not send it."""
        providers = (await self._instance.get("/config/providers"))["providers"]
        for provider in providers:
            self.redactor.add(secrets_in(provider | {"models": None}))
        self._model = {"providerID": route.provider, "modelID": route.model}
        for control, why in route.ignored(providers).items():
            if getattr(read_controls(self.job.agent.settings), control) is not None:
                self.note_not_applied(self.job.agent, control, why)

    async def _follow(self) -> None:
        """Until the agent has ended its turn."""
        while True:
            try:
                async with asyncio.timeout(_QUIET_SECONDS if self._gate.is_waiting else None):
                    event = await self._stream.get()
            except TimeoutError:
                await self._reply(quiet=True)
                continue
            if event is None:
                raise stopped()
            kind, details = event["type"], event["properties"]
            if kind == "session.idle" and details["sessionID"] == self._session:
                return
            self._note(kind, details)
            await self._reply(quiet=False)

    def _note(self, kind: str, details: dict[str, Any]) -> None:
        if kind.startswith(("message.", "permission.")):
            self.clock.touch()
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
                if status["attempt"] > _RETRIES or Rejected(None, status).meaning == "spent":
                    raise self._failure({"data": status})
                self.clock.touch(max(status["next"] - _epoch_ms(), 0) / 1000)
            case "session.error":
                raise self._failure(details.get("error") or {})

    def _note_message(self, info: dict[str, Any]) -> None:
        if info["role"] == "assistant" and info["id"] not in self._sessions.messages:
            self.count_step(info["id"])
        self._sessions.messages[info["id"]] = info
        parts = self._sessions.parts(info["id"])
        # An early event can show a message as it is later, so its parts say whether it has ended.
        if not (info["time"].get("completed") and any(p["type"] == "step-finish" for p in parts)):
            return
        finish, calls = info.get("finish"), self._sessions.calls(info["id"])
        if finish != "stop" and not (finish == "tool-calls" and calls):
            raise PromptkitError(stop_problem(finish, self.job.max_tokens))
        said = "".join(part["text"] for part in parts if part["type"] == "text")
        if not (without_reasoning(said).strip() or calls):
            raise empty_reply()
        if info["sessionID"] == self._session:
            self.catch_up()

    async def _reply(self, *, quiet: bool) -> None:
        for request, refusal in self._gate.answers(quiet=quiet).items():
            path = f"/permission/{request}/reply"
            if refusal is None:
                await self._instance.post(path, reply="once")
            else:
                with contextlib.suppress(Gone):  # The first refusal has settled the others.
                    await self._instance.post(path, reply="reject", message=refusal)

    def _failure(self, error: dict[str, Any]) -> PromptkitError:
        data = error.get("data") or {}
        said = str(data.get("message") or error.get("name") or "no reason is given")
        return self.model_failure(data.get("statusCode"), said, data)


class OpenCodeHarness(HostHarness):
    """Its trials share a server, which takes far longer to start than a session does."""

    trial = OpenCodeTrial
    needs = Needs(model="any provider", host=OPENCODE)
    applies = APPLIED

    def __init__(self) -> None:
        super().__init__()
        self._starting = asyncio.Lock()
        self._servers: dict[int, Server] = {}

    async def server(self, cap: int) -> Server:
        """One for each cap on output tokens, which OpenCode sets for a process."""
        async with self._starting:
            if cap not in self._servers:
                self._servers[cap] = await self._resources.enter_async_context(serve(cap))
        return self._servers[cap]

    async def check(self, job: Job) -> None:
        """OpenCode cannot tell whether a server that promptkit names has the model."""
        if not job.endpoint.script and route_to(job.endpoint).is_direct:
            async with Models() as models:
                await models.check(job.endpoint)
        await super().check(job)

    def new_trial(self, job: Job, emit: Emit) -> HostTrial:
        return OpenCodeTrial(job, self._redactor, emit, self)


def _epoch_ms() -> int:
    return round(time.time() * 1000)
