"""The lifecycle of a trial in any host: start it, play the turns, and build the transcript."""

import asyncio
import contextlib
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

import attrs

from promptkit.cases.workspace import NO_FILES
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import (
    EXACT_BYTES,
    Clock,
    Harness,
    HostProgram,
    Job,
    ended_by,
    out_of_steps,
)
from promptkit.evals.harness.final_check import finish_trial
from promptkit.evals.harness.trial_folder import TrialFolder
from promptkit.evals.hosts.conversation import Conversation
from promptkit.evals.hosts.script_server import ScriptServer
from promptkit.evals.hosts.stage import (
    Referee,
    is_project_file,
    require_text,
    starting_files,
    temporary_trial,
)
from promptkit.evals.models.chat import Call, ModelUnavailable
from promptkit.evals.models.endpoints import Endpoint
from promptkit.evals.models.rejections import Rejected
from promptkit.evals.secrets import TranscriptRedactor
from promptkit.evals.transcript import Event, ToolCall, Transcript
from promptkit.files.text import sha256
from promptkit.tools import Kind


class HostTrial(ABC):
    """One trial in one host. A subclass drives the host, and `play` does the rest."""

    program: ClassVar[HostProgram]
    tools: ClassVar[dict[str, Kind]]
    other_project_files: ClassVar[tuple[str, ...]] = ()
    """Those that the host would read before its project file, or with it."""

    def __init__(self, job: Job, folder: TrialFolder, redactor: TranscriptRedactor) -> None:
        self.job = job
        self.folder = folder
        self.redactor = redactor
        self.referee = Referee(job.case.approval)
        self.clock = Clock(job.timeout_ms)
        self.not_applied: dict[str, str] = {}
        self.events: list[Event] = []
        """As of the last `catch_up`, and without secrets."""
        self._emit: Callable[[Event], None] = lambda _: None
        self._script: ScriptServer | None = None
        self._steps: set[object] = set()

    @abstractmethod
    async def start(self, resources: contextlib.AsyncExitStack) -> None:
        """Start the host without calling a model. Closing `resources` ends it."""

    @abstractmethod
    async def say(self, text: str) -> None:
        """Play one turn. Raises unless the agent is known to have completed it."""

    @abstractmethod
    def read_events(self) -> Sequence[Event]:
        """All that the host has recorded so far."""

    @abstractmethod
    def check_record(self) -> None:
        """After the last turn, raise if the record is incomplete or the prompt did not arrive."""

    def close(self) -> None:  # noqa: B027 - only a host with files of its own needs it
        """Remove what the host has left."""

    async def play(self, emit: Callable[[Event], None]) -> Transcript:
        """Play every turn. A trial that cannot be finished is a transcript with an `error`."""
        job, self._emit = self.job, emit
        transcript = Transcript(
            events=(),
            agent=job.agent.profile,
            model=job.endpoint.id,
            duration_ms=0,
            tools=self.tools,
        )
        began = ended = cause = None
        try:
            async with contextlib.AsyncExitStack() as resources:
                await self.start(resources)
                began = self.clock.now_ms()
                try:
                    await self._play_turns()
                finally:
                    ended = self.clock.now_ms()
            self.catch_up()
            self.check_record()
        except PromptkitError as failure:
            cause = failure
        if began is None or ended is None:  # Nothing ran, and the workspace may be set aside.
            return ended_by(cause, transcript, self.redactor)
        if cause:
            with contextlib.suppress(PromptkitError):  # The record may end in mid-line.
                self.catch_up()
        transcript = attrs.evolve(
            transcript,
            events=tuple(self.events),
            duration_ms=ended - began,
            not_applied=self.not_applied,
        )
        transcript = ended_by(cause, transcript, self.redactor)
        return await finish_trial(job, self.folder, transcript, self.redactor)

    async def _play_turns(self) -> None:
        for turn in self.job.case.turns:
            await asyncio.sleep(turn.delay_ms / 1000)
            self._steps.clear()
            async with self.clock.turn():
                await self.say(turn.text)
            self.catch_up()

    def catch_up(self) -> None:
        """Read the host's record, and emit the events that are new."""
        known = len(self.events)
        self.events = [self.redactor.record(event) for event in self.read_events()]
        for event in self.events[known:]:
            self._emit(event)

    def open_endpoint(
        self, resources: contextlib.AsyncExitStack, translate: Callable[[Call], Call] = lambda c: c
    ) -> Endpoint:
        """The job's model. A script is served on loopback, with its calls in the host's names."""
        endpoint = self.job.endpoint
        if not endpoint.script:
            return endpoint
        self._script = resources.enter_context(ScriptServer(endpoint.script, translate))
        return Endpoint(id=endpoint.id, provider=None, name="script", base_url=self._script.url)

    def count_step(self, model_call: object) -> None:
        """Note a sign of this model call. Raises if it is one too many for the turn."""
        self._steps.add(model_call)
        if len(self._steps) > self.job.max_steps:
            raise out_of_steps(self.job)

    def model_failure(self, status: int | None, said: str, body: object = None) -> PromptkitError:
        """The error for what the host reports in place of a reply. `body` has any more details."""
        if self._script and self._script.failure:
            return self._script.failure
        model, rejected = self.job.endpoint.id, Rejected(status, body or said)
        words = " ".join(said.split())[:1000]
        if rejected.is_spent_quota or rejected.is_missing_model:
            what = (
                "has no quota or credit left"
                if rejected.is_spent_quota
                else "is retired or unknown"
            )
            remedy = "Check the account, or use another model."
            return ModelUnavailable(Problem(f"{model} {what}: {words}", remedy))
        code = f" (HTTP {status})" if status else ""
        message = f"{model} failed in {self.program.title}{code}: {words}"
        kind = ModelUnavailable if status in (401, 403) else PromptkitError
        return kind(Problem(message, "Check the model, its server and your login."))

    def stopped(self, said: str) -> PromptkitError:
        words = " ".join(said.split())[-500:] or "it said nothing"
        remedy = f"Check that `{self.program.command}` works, and run again with --reuse."
        return PromptkitError(Problem(f"{self.program.title} stopped: {words}", remedy))


class HostHarness(Harness):
    """Plays each job as a `trial`, in a temporary folder."""

    trial: ClassVar[type[HostTrial]]

    def __init__(self) -> None:
        super().__init__()
        self._redactor = TranscriptRedactor()
        self._checked: set[tuple[str, Endpoint]] = set()

    async def prepare(self, jobs: Sequence[Job]) -> None:
        """Check each prompt on each model, once in a run."""
        kinds = {(job.agent.digest, job.endpoint): job for job in jobs}
        for job in kinds.values():
            require_text(job.agent, self.trial.program.title)
            self._redactor.add([urlsplit(job.endpoint.base_url).password or ""])
        try:
            for kind, job in kinds.items():
                if kind not in self._checked:
                    await self.check(job)
                    self._checked.add(kind)
        except PromptkitError as error:
            redact = self._redactor.text
            problems = (attrs.evolve(p, message=redact(p.message)) for p in error.problems)
            raise PromptkitError(*problems) from None

    async def check(self, job: Job) -> None:
        """Start the host, which shows its login, its sandbox and the job's prompt to work."""
        self.trial.program.require(job.host.version if job.host else None)
        with self._staged(attrs.evolve(job, workspace=NO_FILES, keep_in=None)) as trial:
            async with contextlib.AsyncExitStack() as resources:
                await trial.start(resources)

    async def run(self, job: Job, emit: Callable[[Event], None]) -> Transcript:
        with self._staged(job) as trial:
            return await trial.play(emit)

    def new_trial(self, job: Job, folder: TrialFolder) -> HostTrial:
        return self.trial(job, folder, self._redactor)

    @contextlib.contextmanager
    def _staged(self, job: Job) -> Iterator[HostTrial]:
        project_file, others = self.trial.program.project_file, self.trial.other_project_files
        files = starting_files(job, project_file, instead_of=others)
        with (
            temporary_trial(files, job.keep_in) as folder,
            contextlib.closing(self.new_trial(job, folder)) as trial,
        ):
            yield trial


def empty_reply() -> PromptkitError:
    return PromptkitError(Problem("the model's reply was empty", "Check the model."))


_START_SECONDS = 120


class ProcessTrial(HostTrial):
    """`home` is the process's own folder, out of the agent's reach."""

    alters: ClassVar[str]
    """What the host does to a project file."""

    def __init__(self, job: Job, folder: TrialFolder, redactor: TranscriptRedactor) -> None:
        super().__init__(job, folder, redactor)
        self._home = tempfile.TemporaryDirectory(
            prefix=f"promptkit-{self.program.command}-", ignore_cleanup_errors=True
        )
        self.home = Path(self._home.name).resolve()
        self._conversation: Conversation | None = None

    @abstractmethod
    async def launch(self, resources: contextlib.AsyncExitStack) -> None:
        """As `start`, which gives this a time limit."""

    @abstractmethod
    def recordings(self) -> list[Path]:
        """The files in which the host has recorded the session, the main one first."""

    @abstractmethod
    def read(self, recording: Path) -> Conversation: ...

    async def start(self, resources: contextlib.AsyncExitStack) -> None:
        try:
            async with asyncio.timeout(_START_SECONDS):
                await self.launch(resources)
        except TimeoutError:
            raise self.stopped(f"it was not ready within {_START_SECONDS} s") from None

    def read_events(self) -> Sequence[Event]:
        files = self.recordings()
        self._conversation = self.read(files[0]) if files else None
        return self._conversation.transcript.events if self._conversation else ()

    def check_record(self) -> None:
        conversation = _complete(self._conversation, self)
        self.not_applied |= _alterations(conversation, self)

    def close(self) -> None:
        with self._home:
            if self.job.keep_in:
                self._keep_recordings()

    def _keep_recordings(self) -> None:
        """Copy them beside the workspace, laid out as `eval import` expects."""
        if files := self.recordings():
            top = os.path.commonpath([file.parent for file in files])
            for file in files:
                copy = self.folder.make() / "recording" / file.relative_to(top)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(self.redactor.text(file.read_text("utf-8", "replace")), "utf-8")


def _complete(conversation: Conversation | None, trial: ProcessTrial) -> Conversation:
    """Raises if the record may leave out something that the agent did."""
    host = trial.program.title
    remedy = f"Run it again. If that does not help, use {host} {trial.program.oldest}."
    if conversation is None:
        raise PromptkitError(Problem(f"{host} kept no record of the session", remedy))
    events = conversation.transcript.events
    for gap in conversation.gaps:
        call = None if gap.event is None else events[gap.event]
        # A task that failed to start has no conversation, and Codex asks about each call in a
        # script, so one that has no record was never made.
        if isinstance(call, ToolCall) and (call.status == "failed" or call.tool == "exec"):
            continue
        if gap.hides_conduct:
            raise PromptkitError(Problem(f"in {host}'s record, {gap.message}", remedy))
    return conversation


def _alterations(conversation: Conversation, trial: ProcessTrial) -> dict[str, str]:
    """How the prompt that the host recorded differs from ours. Raises if it has none."""
    program, text = trial.program, trial.job.agent.text
    file = program.project_file if is_project_file(trial.job) else None
    sent = [prompt.text for prompt in conversation.prompts if prompt.file == file]
    if text in sent:
        return {}
    if not (file and sent):
        message = f"{program.title} did not send the prompt as {file or 'the system prompt'}"
        remedy = "Look for managed settings that replace it."
        if file:
            remedy += f" Or none of it was left: {trial.alters}."
        raise PromptkitError(Problem(message, remedy))
    sizes = f"{len(sent[0].encode()):,} bytes for the prompt's {len(text.encode()):,}"
    why = "only outer white space was removed" if sent[0] == text.strip() else trial.alters
    how = f"{program.title} sent {sizes}, with sha256 {sha256(sent[0])[:12]}: {why}"
    return {EXACT_BYTES: how}
