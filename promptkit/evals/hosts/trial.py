"""Playing each trial in a host process of its own, and reading the record that the host keeps."""

import asyncio
import contextlib
import json
import os
import tempfile
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlsplit

import attrs

from promptkit.cases.workspace import NO_FILES
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import EXACT_BYTES, Clock, Harness, Job, ended_by, out_of_steps
from promptkit.evals.harness.final_check import finish_trial
from promptkit.evals.harness.host_program import HostProgram
from promptkit.evals.harness.trial_folder import TrialFolder
from promptkit.evals.hosts.calls import Referee
from promptkit.evals.hosts.conversation import Conversation
from promptkit.evals.hosts.script_server import ScriptServer
from promptkit.evals.hosts.stage import (
    is_project_file,
    require_text,
    starting_files,
    temporary_trial,
)
from promptkit.evals.models.chat import Call, ModelUnavailable
from promptkit.evals.models.rejections import Rejected
from promptkit.evals.secrets import TranscriptRedactor
from promptkit.evals.transcript import Event, ToolCall, Transcript
from promptkit.files.text import BOM, sha256
from promptkit.files.tree import read_text
from promptkit.tools import Kind

START_SECONDS = 120


class HostTrial(ABC):
    """One trial in one process. `home` is the host's own folder, out of the agent's reach."""

    program: ClassVar[HostProgram]
    tools: ClassVar[dict[str, Kind]]
    other_project_files: ClassVar[tuple[str, ...]]
    """Those that the host would read before its project file, or with it."""
    alters: ClassVar[str]
    """What the host does to a project file."""

    def __init__(
        self, job: Job, folder: TrialFolder, home: Path, redactor: TranscriptRedactor
    ) -> None:
        self.job = job
        self.folder = folder
        self.home = home
        self.redactor = redactor
        self.referee = Referee(job.case.approval)
        self.clock = Clock(job.timeout_ms)
        self.not_applied: dict[str, str] = {}
        self._script: ScriptServer | None = None
        self._steps: set[object] = set()

    @abstractmethod
    async def start(self, resources: contextlib.AsyncExitStack) -> None:
        """Start the host without calling a model. Closing `resources` ends it."""

    @abstractmethod
    async def say(self, text: str) -> None:
        """Play one turn. Raises unless the agent is known to have completed it."""

    @abstractmethod
    def recordings(self) -> list[Path]:
        """The files in which the host has recorded the session, the main one first."""

    @abstractmethod
    def read(self, recording: Path) -> Conversation: ...

    def conversation(self) -> Conversation | None:
        files = self.recordings()
        return self.read(files[0]) if files else None

    async def play_turn(self, text: str) -> None:
        self._steps.clear()
        async with self.clock.turn():
            await self.say(text)

    def serve_script(
        self, translate: Callable[[Call], Call], resources: contextlib.AsyncExitStack
    ) -> str:
        """The address of the job's scripted replies."""
        assert self.job.endpoint.script
        self._script = resources.enter_context(ScriptServer(self.job.endpoint.script, translate))
        return self._script.url

    def count_step(self, model_call: object) -> None:
        """Note a sign of this model call. Raises if it is one too many for the turn."""
        self._steps.add(model_call)
        if len(self._steps) > self.job.max_steps:
            raise out_of_steps(self.job)

    def model_failure(self, status: int | None, said: str) -> PromptkitError:
        """The error for what the host reports in place of a reply."""
        if self._script and self._script.failure:
            return self._script.failure
        model, rejected = self.job.endpoint.id, Rejected(status, said)
        code = f" (HTTP {status})" if status else ""
        message = f"{model} failed in {self.program.title}{code}: {' '.join(said.split())[:1000]}"
        is_final = status in (401, 403) or rejected.is_spent_quota or rejected.is_missing_model
        kind = ModelUnavailable if is_final else PromptkitError
        return kind(Problem(message, "Check the model, its server and your login."))

    def stopped(self, said: str) -> PromptkitError:
        words = " ".join(said.split())[-500:] or "it said nothing"
        remedy = f"Check that `{self.program.command}` works, and run again with --reuse."
        return PromptkitError(Problem(f"{self.program.title} stopped: {words}", remedy))


class HostHarness(Harness):
    """Gives each trial a process of the host's, with a temporary home."""

    trial: ClassVar[type[HostTrial]]

    def __init__(self) -> None:
        super().__init__()
        self._redactor = TranscriptRedactor()

    async def prepare(self, jobs: Sequence[Job]) -> None:
        """Start the host once for each model, which shows its login and its sandbox to work."""
        for job in {job.agent.digest: job for job in jobs}.values():
            require_text(job.agent, self.trial.program.title)
        for job in {job.endpoint: job for job in jobs}.values():
            self.trial.program.require(job.host.version if job.host else None)
            self._redactor.add([urlsplit(job.endpoint.base_url).password or ""])
            try:
                with self._new_trial(attrs.evolve(job, workspace=NO_FILES)) as trial:
                    async with contextlib.AsyncExitStack() as resources:
                        await _start(trial, resources)
            except PromptkitError as error:
                redact = self._redactor.text
                problems = (attrs.evolve(p, message=redact(p.message)) for p in error.problems)
                raise PromptkitError(*problems) from None

    async def run(self, job: Job, emit: Callable[[Event], None]) -> Transcript:
        with self._new_trial(job) as trial:
            transcript = await self._play(trial, emit)
            if job.keep_in:
                self._keep_recordings(trial)
            return await finish_trial(job, trial.folder, transcript, self._redactor)

    @contextlib.contextmanager
    def _new_trial(self, job: Job) -> Iterator[HostTrial]:
        program, others = self.trial.program, self.trial.other_project_files
        files = starting_files(job, program.project_file, instead_of=others)
        with (
            temporary_trial(files, job.keep_in) as folder,
            tempfile.TemporaryDirectory(
                prefix=f"promptkit-{program.command}-", ignore_cleanup_errors=True
            ) as home,
        ):
            yield self.trial(job, folder, Path(home).resolve(), self._redactor)

    async def _play(self, trial: HostTrial, emit: Callable[[Event], None]) -> Transcript:
        job, cause = trial.job, None
        events: list[Event] = []
        began = ended = 0

        def catch_up() -> Conversation | None:
            if conversation := trial.conversation():
                known = len(events)
                events[:] = map(self._redactor.record, conversation.transcript.events)
                for event in events[known:]:
                    emit(event)
            return conversation

        try:
            async with contextlib.AsyncExitStack() as resources:
                await _start(trial, resources)
                began = trial.clock.now_ms()
                try:
                    for turn in job.case.turns:
                        await asyncio.sleep(turn.delay_ms / 1000)
                        await trial.play_turn(turn.text)
                        catch_up()
                finally:
                    ended = trial.clock.now_ms()
            conversation = _complete(catch_up(), trial)
            trial.not_applied |= _alterations(conversation, trial)
        except PromptkitError as failure:
            cause = failure
            with contextlib.suppress(PromptkitError):  # The record may end in mid-line.
                catch_up()
        transcript = Transcript(
            events=tuple(events),
            agent=job.agent.profile,
            model=job.endpoint.id,
            duration_ms=ended - began,
            not_applied=trial.not_applied,
            tools=trial.tools,
        )
        return ended_by(cause, transcript, self._redactor)

    def _keep_recordings(self, trial: HostTrial) -> None:
        """Copy them beside the workspace, laid out as `eval import` expects."""
        if files := trial.recordings():
            top = os.path.commonpath([file.parent for file in files])
            for file in files:
                copy = trial.folder.make() / "recording" / file.relative_to(top)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(self._redactor.text(file.read_text("utf-8", "replace")), "utf-8")


def empty_reply() -> PromptkitError:
    return PromptkitError(Problem("the model's reply was empty", "Check the model."))


def read_settings(file: Path) -> dict[str, Any]:
    """One of the user's own JSON or TOML files, which is empty if it is missing."""
    if not file.is_file():
        return {}
    text = read_text(file).removeprefix(BOM)
    try:
        found = tomllib.loads(text) if file.suffix == ".toml" else json.loads(text.strip() or "{}")
    except ValueError as error:
        remedy = "Correct it: promptkit reads from there how to reach the model."
        raise PromptkitError(Problem(f"cannot be read: {error}", remedy, file=str(file))) from None
    return found if isinstance(found, dict) else {}


async def _start(trial: HostTrial, resources: contextlib.AsyncExitStack) -> None:
    try:
        async with asyncio.timeout(START_SECONDS):
            await trial.start(resources)
    except TimeoutError:
        raise trial.stopped(f"it was not ready within {START_SECONDS} s") from None


def _complete(conversation: Conversation | None, trial: HostTrial) -> Conversation:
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


def _alterations(conversation: Conversation, trial: HostTrial) -> dict[str, str]:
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
