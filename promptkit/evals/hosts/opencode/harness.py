"""Running jobs on one OpenCode server, each in a folder and with a configuration of its own."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

import attrs

from promptkit.cases.workspace import NO_FILES
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Harness, Job, Needs, ended_by
from promptkit.evals.harness.controls import read_controls, spelling
from promptkit.evals.harness.final_check import finish_trial
from promptkit.evals.harness.sandbox import Shell, write_shell
from promptkit.evals.harness.trial_folder import TrialFolder
from promptkit.evals.hosts.opencode.config import (
    APPLIED,
    KINDS,
    Agents,
    check_loaded,
    config_text,
)
from promptkit.evals.hosts.opencode.conversation import TurnPlayer
from promptkit.evals.hosts.opencode.gate import Gate, Sessions
from promptkit.evals.hosts.opencode.providers import (
    Route,
    direct_route,
    route_to,
    stored_logins,
)
from promptkit.evals.hosts.opencode.server import OPENCODE, Instance, Server, serve
from promptkit.evals.hosts.script_server import ScriptServer
from promptkit.evals.hosts.stage import (
    is_project_file,
    secrets_in,
    starting_files,
    temporary_trial,
)
from promptkit.evals.models.chat import Request
from promptkit.evals.models.endpoints import Endpoint
from promptkit.evals.models.pool import Models
from promptkit.evals.models.truncation import cut_prompt
from promptkit.evals.secrets import TranscriptRedactor
from promptkit.evals.transcript import Event, ModelCall, Transcript


class _Stage(NamedTuple):
    instance: Instance
    agents: Agents
    route: Route
    shell: Shell
    ignored: dict[str, str]


class OpenCodeHarness(Harness):
    """Starts OpenCode when a job first needs it, and ends it on exit."""

    needs = Needs(model="any provider", host=OPENCODE)
    applies = APPLIED

    def __init__(self) -> None:
        super().__init__()
        self._starting = asyncio.Lock()
        self._servers: dict[int, Server] = {}
        self._routes: dict[Endpoint, Route] = {}
        self._redactor = TranscriptRedactor()

    async def prepare(self, jobs: Sequence[Job]) -> None:
        """Have OpenCode load each prompt and find each model, without calling one."""
        kinds = {(job.agent.digest, job.endpoint): job for job in jobs}.values()
        try:
            async with Models() as models:
                for job in kinds:
                    if self._route(job.endpoint).is_direct:
                        await models.check(job.endpoint)
            for job in kinds:
                OPENCODE.require(job.host.version if job.host else None)
                with temporary_trial(NO_FILES) as folder:
                    async with self._stage(job, folder):
                        pass
        except PromptkitError as error:
            raise PromptkitError(*map(self._redacted, error.problems)) from None

    async def run(self, job: Job, emit: Callable[[Event], None]) -> Transcript:
        with temporary_trial(starting_files(job, OPENCODE.project_file), job.keep_in) as folder:
            transcript = await self._play(job, folder, emit)
            if not transcript.events:  # Nothing was changed, and the workspace may be set aside.
                return transcript
            return await finish_trial(job, folder, transcript, self._redactor)

    async def _play(
        self, job: Job, folder: TrialFolder, emit: Callable[[Event], None]
    ) -> Transcript:
        redact = self._redactor.record
        conversation = cause = None
        ignored: dict[str, str] = {}
        try:
            async with self._stage(job, folder) as (instance, agents, route, shell, ignored):
                sessions = Sessions()
                gate = Gate(sessions, agents, job.case.approval, folder, shell)
                conversation = TurnPlayer(
                    job, instance, route, sessions, gate, lambda event: emit(redact(event))
                )
                await conversation.play()
                _check_prompt_was_read(job, conversation.events())
        except PromptkitError as failure:
            cause = failure
        dropped = {
            spelling(job.agent.settings, name): why
            for name, why in ignored.items()
            if getattr(read_controls(job.agent.settings), name) is not None
        }
        transcript = Transcript(
            events=tuple(map(redact, conversation.events())) if conversation else (),
            agent=job.agent.profile,
            model=job.endpoint.id,
            duration_ms=conversation.duration_ms if conversation else 0,
            not_applied=dropped,
            tools=KINDS,
        )
        return ended_by(cause, transcript, self._redactor)

    @contextlib.asynccontextmanager
    async def _stage(self, job: Job, folder: TrialFolder) -> AsyncIterator[_Stage]:
        """OpenCode in the trial's folder, checked to have the job's prompts, shell and model."""
        agents, route = Agents(job), self._route(job.endpoint)
        server = await self._server(job.max_tokens)
        if not route.is_direct:
            server.home.share_logins()
            self._redactor.add(secrets_in(stored_logins()))
        shell = write_shell(job.shell, folder)
        project_file = None
        if is_project_file(job):
            # Not the workspace's: OpenCode reads it at every step, and would follow a link.
            project_file = folder.make() / OPENCODE.project_file
            project_file.write_bytes(job.agent.text.encode())
        config = config_text(agents, route, shell.script, project_file)
        async with server.open(folder.workspace, config) as instance:
            await check_loaded(instance, agents, shell.script)
            providers = (await instance.get("/config/providers"))["providers"]
            for provider in providers:
                self._redactor.add(secrets_in(provider | {"models": None}))
            route.check(providers)
            yield _Stage(instance, agents, route, shell, route.ignored(providers))

    async def _server(self, max_tokens: int) -> Server:
        """The server for this cap on output tokens, which OpenCode sets for a whole process."""
        async with self._starting:
            if max_tokens not in self._servers:
                server = await self._resources.enter_async_context(serve(max_tokens))
                self._servers[max_tokens] = server
        return self._servers[max_tokens]

    def _route(self, endpoint: Endpoint) -> Route:
        if endpoint not in self._routes:
            if endpoint.script:
                server = self._resources.enter_context(ScriptServer(endpoint.script))
                route = direct_route(server.url, "script")
            else:
                route = route_to(endpoint)
            password = urlsplit(endpoint.base_url).password or ""
            self._redactor.add([password, *secrets_in(route.definition)])
            self._routes[endpoint] = route
        return self._routes[endpoint]

    def _redacted(self, problem: Problem) -> Problem:
        return attrs.evolve(problem, message=self._redactor.text(problem.message))


def _check_prompt_was_read(job: Job, events: Iterable[Event]) -> None:
    counts = (event.input_tokens for event in events if isinstance(event, ModelCall))
    if how := cut_prompt(Request(job.agent.text, (), job.max_tokens), next(counts, None)):
        raise PromptkitError(Problem(f"{job.endpoint.id} {how}", "Give it a larger context."))
