"""Calling the user's function once for each trial, and making a transcript of what it reports."""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import attrs

from promptkit.cases.case import ANY_TOOL
from promptkit.cases.checks import LoadsContext, ReadsFiles
from promptkit.cases.config import NO_MODEL
from promptkit.errors import Problem, PromptkitError, suggest
from promptkit.evals.blocking import in_thread, start_thread
from promptkit.evals.harness.base import UNREAD_MODEL, Agent, Emit, Harness, Job, Needs
from promptkit.evals.harness.final_check import finish_trial
from promptkit.evals.harness.function.chat import Chat
from promptkit.evals.harness.function.recording import (
    Recording,
    RunLoads,
    check_helpers_ended,
    on_behalf_of,
)
from promptkit.evals.harness.function_source import Function, LoadedModules, imported, raised
from promptkit.evals.harness.settings import labelled, not_applied
from promptkit.evals.harness.trial import Clock, ended_by
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import TESTED, Event, Message, Transcript
from promptkit.tools import READ

_SECONDS_TO_STOP = 2


class FunctionHarness(Harness):
    """A plain function gets a thread for each trial. Async ones share one loop, as in a server."""

    needs = Needs(model="optional")
    applies = None

    _loads: RunLoads

    def __init__(self) -> None:
        super().__init__()
        self._function: Function | None = None
        self._loop: _SharedLoop | None = None
        self._redactor = Redactor(follows_environment=True)

    async def prepare(self, jobs: Sequence[Job]) -> None:
        if not jobs:
            return
        if self._function:
            self._loads.tested.update(job.agent.profile for job in jobs)
            return
        setup, files = jobs[0].function, jobs[0].toolbox.files
        assert setup
        assert files
        root = self._resources.enter_context(files.on_disk())
        self._loads = RunLoads(root if root == files.root else None)
        self._loads.tested.update(job.agent.profile for job in jobs)
        self._loads.differing = setup.differing
        self._resources.enter_context(self._loads.watching())
        self._modules = LoadedModules(root, files)
        self._resources.enter_context(self._modules.watching())
        if not setup.source.given:
            self._resources.callback(self._modules.unload)

        def load() -> Function:
            with self._loads.importing():
                return self._resources.enter_context(imported(setup.source, root, files))

        # The file may start a loop of its own as it is imported.
        self._function = await in_thread(load)
        self._modules.so_far()
        try:
            inspect.signature(self._function).bind(None)
        except TypeError:
            message, remedy = f"{setup.source.name} must take one argument", "Call it `chat`."
            raise PromptkitError(Problem(message, remedy, file=setup.source.file)) from None

    async def play(self, job: Job, emit: Emit) -> Transcript:
        loop, news = asyncio.get_running_loop(), asyncio.Queue[Event | None]()

        def notify(event: Event) -> None:
            loop.call_soon_threadsafe(news.put_nowait, event)

        recording = Recording(job, self._redactor, notify, self._loads, self._models)
        playing = asyncio.create_task(self._call(recording))
        playing.add_done_callback(lambda _: news.put_nowait(None))
        cause = None
        with contextlib.closing(recording):
            try:
                await _follow(news, recording.clock, emit)
                cause = recording.mistake or playing.result()
                if cause is None:
                    recording.check_complete()
                    _check_reads_are_recorded(recording)
                    _check_canned_tools_exist(recording)
            except PromptkitError as error:
                cause = recording.mistake or error
            finally:
                recording.end()
                playing.cancel()
                await asyncio.wait([playing])
            transcript = await self._ended(recording, cause)
            if not recording.took("workspace"):
                return attrs.evolve(transcript, changed_files=None)
            return await finish_trial(recording, transcript)

    async def _ended(self, recording: Recording, cause: PromptkitError | None) -> Transcript:
        transcript = recording.transcript(
            not_applied=dict(_unread(recording)) | recording.not_applied,
            taken_sha256=recording.taken_sha256(),
            case_sha256=recording.job.case.identity_sha256 if recording.took("case") else None,
            state=recording.state,
            state_superseded_by=recording.state_superseded_by,
            also_loaded=tuple(sorted(recording.loaded | self._loads.others)),
            texts_read=dict(recording.texts_read),
            renders=recording.renders(),
            modules=self._modules.so_far(),
        )
        try:
            await check_helpers_ended(recording)
        except PromptkitError as error:
            cause = cause or error
        if mistake := self._loads.mistake:
            return attrs.evolve(ended_by(mistake, transcript, self._redactor), ends_run=True)
        return ended_by(cause, transcript, self._redactor)

    async def _call(self, recording: Recording) -> PromptkitError | None:
        """Why the function did not return, if it did not."""
        function = self._function
        assert function

        def failure(error: BaseException) -> PromptkitError:
            remedy = "The function raised this, so the trial has no verdict."
            self._redactor.catch_up()
            return PromptkitError(
                raised(error, recording.setup.source.file, self._redactor, remedy)
            )

        def begin() -> object:
            try:
                with on_behalf_of(recording):
                    return function(Chat(recording))
            except BaseException as error:  # noqa: BLE001 - even `sys.exit` ends only this trial
                return failure(error)

        async def go_on(rest: Awaitable[object]) -> PromptkitError | None:
            try:
                with on_behalf_of(recording):
                    await rest
            except BaseException as error:  # noqa: BLE001 - as above
                return failure(error)
            return None

        if self._loads.mistake:
            return self._loads.mistake
        result = await in_thread(begin)
        if not inspect.isawaitable(result):
            return result if isinstance(result, PromptkitError) else None
        if self._loop is None or self._loop.is_stuck:
            self._loop = _SharedLoop()
            self._resources.push_async_callback(self._loop.stop)
        return await self._loop.run(go_on(result))


class _SharedLoop:
    """An event loop in a thread of its own, so that code which blocks it can still be timed out.

    Async clients that a module keeps are tied to one loop, which is why trials share it.
    """

    def __init__(self) -> None:
        self.is_stuck = False
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(_ThreadPerCall())
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    async def run(self, work: Coroutine[Any, Any, PromptkitError | None]) -> PromptkitError | None:
        try:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))
        except asyncio.CancelledError:
            responds = threading.Event()
            self._loop.call_soon_threadsafe(responds.set)
            self.is_stuck |= not await in_thread(lambda: responds.wait(_SECONDS_TO_STOP))
            raise

    async def stop(self) -> None:
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._stopping.set)
        # Cancelled trials get a moment to stop what they started, such as an MCP server.
        await in_thread(lambda: self._thread.join(0 if self.is_stuck else 5 * _SECONDS_TO_STOP))

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            while not self._stopping.is_set():
                # A task that raises one of these stops the loop, which other trials still need.
                with contextlib.suppress(SystemExit, KeyboardInterrupt):
                    runner.run(self._stopping.wait())


class _ThreadPerCall(ThreadPoolExecutor):
    """For `asyncio.to_thread`. In a pool, a tool that hangs would keep Python from exiting."""

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return start_thread(lambda: work(*args, **kwargs))


async def _follow(news: "asyncio.Queue[Event | None]", clock: Clock, emit: Emit) -> None:
    """Pass events on until the function ends. Its start-up is timed as a turn of its own."""
    while True:
        async with clock.turn():
            while True:
                if (event := await news.get()) is None:
                    return
                emit(event)
                if isinstance(event, Message) and event.role == "user":
                    break
                clock.touch()


def _check_reads_are_recorded(recording: Recording) -> None:
    asks = any(isinstance(check, LoadsContext | ReadsFiles) for check in recording.job.case.checks)
    if asks and READ not in recording.kinds:
        raise recording.spoil(
            "the test checks which files are read, and the function records no reads",
            "Use `mustCall`, or record them as a read-only tool `read` with a `filePath`.",
        )


def _check_canned_tools_exist(recording: Recording) -> None:
    """Under a misspelt name, the real tool would answer and the test would prove nothing."""
    for canned in recording.job.case.tool_results:
        if canned.tool not in (*recording.kinds, ANY_TOOL):
            message = f"the test has a result for {canned.tool}, and the function has no such tool"
            tools = recording.kinds
            remedy = suggest(canned.tool, tools) if tools else "Wrap it with `chat.tool`."
            raise recording.spoil(message, remedy)


def _unread(recording: Recording) -> Iterator[tuple[str, str]]:
    """What the run offered and the function never looked at."""
    job, setup = recording.job, recording.setup
    for aspect, names in (
        ("values", [f"variables.{name}" for name in setup.values | job.case.values]),
        ("model", [UNREAD_MODEL] if job.endpoint.id != NO_MODEL else []),
        ("base_url", ["--base-url"] if job.endpoint.base_url else []),
    ):
        if not recording.took(aspect):
            yield from ((name, f"the function did not read chat.{aspect}") for name in names)
    for owner in dict.fromkeys((TESTED, *recording.texts_read)):
        agent = job.agent if owner == TESTED else job.subagents[owner]
        if not isinstance(agent, Agent):
            continue
        settings = not_applied(agent.settings, (), model=job.endpoint.id, tools=None)
        tools = ["tool_schemas"] if agent.tools.sha256 else []
        for aspect, names in (("settings", [*settings]), ("tools", tools)):
            if not recording.took(aspect, of=owner):
                where = f"chat.prompt.{aspect}" if owner == TESTED else f"its {aspect}"
                why = f"the function did not read {where}"
                yield from ((labelled(name, owner, TESTED), why) for name in names)
