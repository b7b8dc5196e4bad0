"""A trial in a host process of its own, whose record of the session is read from its files."""

import asyncio
import contextlib
import os
import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import EXACT_BYTES, Job
from promptkit.evals.harness.trial_folder import TrialFolder
from promptkit.evals.hosts.conversation import Conversation
from promptkit.evals.hosts.stage import is_project_file
from promptkit.evals.hosts.trial import HostTrial
from promptkit.evals.secrets import TranscriptRedactor
from promptkit.evals.transcript import Event, ToolCall
from promptkit.files.text import sha256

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
