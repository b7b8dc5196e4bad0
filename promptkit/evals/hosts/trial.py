"""The lifecycle of a trial in any host: start it, play the turns, and build the transcript."""

import asyncio
import contextlib
import os
import shlex
import shutil
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

import attrs

from promptkit.cases.workspace import NO_FILES, WorkspaceFile
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import EXACT_BYTES, Emit, Harness, HostProgram, Job
from promptkit.evals.harness.final_check import finish_trial
from promptkit.evals.harness.sandbox import run_confined
from promptkit.evals.harness.settings import Permissions
from promptkit.evals.harness.trial import (
    SKILLS,
    RefereedTrial,
    ToolFailure,
    ended_by,
    install_skills,
)
from promptkit.evals.hosts.conversation import Conversation
from promptkit.evals.hosts.script_server import ScriptServer
from promptkit.evals.hosts.skills import listing_notes
from promptkit.evals.hosts.stage import HostFolder, is_project_file, require_text
from promptkit.evals.models.chat import Call, ModelUnavailable
from promptkit.evals.models.endpoints import Endpoint
from promptkit.evals.models.pool import Models
from promptkit.evals.models.rejections import FOR_GOOD, Rejected
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import Event, Message, ToolCall, Transcript
from promptkit.files.text import sha256
from promptkit.tools import SKILL, Kind, kinds_of, traits

NO_EARLIER_MESSAGES = Problem(
    "an agent host cannot be sent messages before the first turn, so the test has no verdict",
    "Use --harness builtin or a function, or do without `history` and `roles`.",
)


class HostTrial(RefereedTrial):
    """One trial in one host. A subclass drives the host, and `play` does the rest."""

    program: ClassVar[HostProgram]
    tools: ClassVar[dict[str, Kind]]
    other_project_files: ClassVar[tuple[str, ...]] = ()
    """The host would read these before the prompt's file or with it, so they are left out."""
    reads_skill_settings: ClassVar[bool] = False
    """Whether it takes more from a skill's header than the name and the description."""
    folder: HostFolder

    def __init__(self, job: Job, redactor: Redactor, emit: Emit) -> None:
        super().__init__(job, redactor, emit)
        workspace = job.workspace
        if is_project_file(job):
            files = {n: f for n, f in workspace.files.items() if n not in self.other_project_files}
            files[self.program.project_file] = WorkspaceFile(job.agent.text.encode())
            workspace = attrs.evolve(workspace, files=files)
        # Always a temporary folder, since `keep_in` is in the user's project. That gets a copy.
        self.folder = HostFolder(workspace, None)
        self.kinds = self.tools | (kinds_of(SKILL) if job.skills else {})
        self._script: ScriptServer | None = None
        self._fixed_events = 0
        """How many were recorded before the first simulated turn."""

    @abstractmethod
    async def start(self, resources: contextlib.AsyncExitStack) -> None:
        """Start the host without calling a model. Closing `resources` ends it."""

    @abstractmethod
    def read_events(self) -> Sequence[Event]:
        """All that the host has recorded so far."""

    @abstractmethod
    def check_record(self) -> None:
        """After the last turn, raise if the record is incomplete or the prompt did not arrive."""

    @abstractmethod
    def skills_listed(self) -> Mapping[str, str]:
        """After the last turn, the descriptions that the model got, by each skill's name."""

    async def install(self, folder: Path) -> None:
        """Put the project's skills there, for the agent to read and run but not to change.

        A host reads them outside the sandbox, and would follow a link that the agent had made.
        """
        job = self.job
        if not job.skills:
            return
        install_skills(job.skills.values(), folder)
        self.folder.skills = folder
        if (tested := job.skills.get(job.agent.skill or "")) and not self.reads_skill_settings:
            why = f"{self.program.title} has no such setting for a skill"
            self.not_applied |= dict.fromkeys(tested.settings, why)
        shell = attrs.evolve(job.shell, mounts=(*job.shell.mounts, str(folder)))
        self.job = attrs.evolve(job, shell=shell)
        probe = shlex.join(["test", "-d", str(folder)])
        if shell.wrapper and (await run_confined(probe, shell, self.folder))[0]:
            why = "`shell.wrapper` does not show commands the folder of the installed skills"
            if job.agent.skill:
                raise PromptkitError(Problem(why, "Use bubblewrap, or --harness builtin."))
            self.not_applied["the skills' files"] = why

    def allows(self, call: str, permissions: Permissions, uses: Iterable[tuple[str, str]]) -> bool:
        uses = list(uses)
        for tool, subject in uses:
            if traits(tool).kind == "writes" and self.folder.is_installed(Path(subject)):
                raise ToolFailure(f"{subject} is a file of an installed skill, and is read-only.")
        return super().allows(call, permissions, uses)

    def close(self) -> None:
        if self.job.keep_in:
            with contextlib.suppress(shutil.Error):  # All was copied but pipes and the like.
                shutil.copytree(self.folder.make(), self.job.keep_in, symlinks=True)
        super().close()

    async def play(self, models: Models) -> Transcript:
        """Play every turn. A trial that cannot be finished is a transcript with an `error`."""
        began = ended = cause = None
        try:
            if self.job.sent_first:
                raise PromptkitError(NO_EARLIER_MESSAGES)
            async with contextlib.AsyncExitStack() as resources:
                await self.start(resources)
                began = self.clock.now_ms()
                try:
                    while await self.play_turn(models):
                        self.catch_up()
                finally:
                    ended = self.clock.now_ms()
            self.catch_up()
            self.check_record()
            listed, loaded = self.skills_listed(), self.transcript().skills_loaded()
            self.not_applied |= listing_notes(self.job, self.program.title, listed, loaded)
        except PromptkitError as failure:
            cause = failure
        if began is None or ended is None:  # Nothing ran, and the workspace may be set aside.
            return ended_by(cause, self.transcript(duration_ms=0, not_applied={}), self.redactor)
        if cause:
            with contextlib.suppress(PromptkitError):  # The record may end in mid-line.
                self.catch_up()
        permissions = Permissions(self.job.agent.settings)
        offered = (n for n in self.skills_listed() if permissions.action(SKILL, n) != "deny")
        transcript = self.transcript(duration_ms=ended - began, skills=tuple(offered))
        return await finish_trial(self, ended_by(cause, transcript, self.redactor))

    def catch_up(self) -> None:
        """Read the host's record, and emit the events that are new."""
        known = len(self.events)
        self.events = [self.redactor.record(event) for event in self.read_events()]
        if not self.user.is_simulated:
            self._fixed_events = len(self.events)
        self.events[self._fixed_events :] = map(_as_simulated, self.events[self._fixed_events :])
        for event in self.events[known:]:
            self.emit(event)

    def open_endpoint(
        self, resources: contextlib.AsyncExitStack, translate: Callable[[Call], Call] = lambda c: c
    ) -> Endpoint:
        """The job's model. A script is served on loopback, with its calls in the host's names."""
        endpoint = self.job.endpoint
        if not endpoint.script:
            return endpoint
        server = ScriptServer(endpoint.script, lambda call: translate(self._relocated(call)))
        self._script = resources.enter_context(server)
        return Endpoint(id=endpoint.id, provider=None, name="script", base_url=self._script.url)

    def _relocated(self, call: Call) -> Call:
        """A script names a skill's files by where the builtin harness has them."""
        if self.folder.skills is None or not isinstance(call.arguments, dict):
            return call
        arguments = {
            key: text.replace(f"/tmp/{SKILLS}/", f"{self.folder.skills}/")
            for key, text in call.arguments.items()
            if isinstance(text, str)
        }
        return call._replace(arguments=call.arguments | arguments)

    def model_failure(self, status: int | None, said: str, body: object = None) -> PromptkitError:
        """The error for what the host reports in place of a reply. `body` has any more details."""
        if self._script and self._script.failure:
            return self._script.failure
        model, rejected = self.job.endpoint.id, Rejected(status, body or said)
        words = " ".join(said.split())[:1000]
        if what := FOR_GOOD.get(rejected.meaning):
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


def _as_simulated(event: Event) -> Event:
    if not isinstance(event, Message) or event.parent or event.answers or event.accepts_plan:
        return event
    return attrs.evolve(event, simulated=event.role == "user")


class HostHarness(Harness):
    """Plays each job as a `trial`, in a temporary folder."""

    trial: ClassVar[type[HostTrial]]

    def __init__(self) -> None:
        super().__init__()
        self._redactor = Redactor()
        self._checked: set[tuple[str, Endpoint]] = set()

    async def prepare(self, jobs: Sequence[Job]) -> None:
        """Check each prompt on each model, once in a run."""
        kinds = {(job.agent.fingerprint, job.endpoint): job for job in jobs if not job.sent_first}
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
        bare = attrs.evolve(job, workspace=NO_FILES, keep_in=None)
        with contextlib.closing(self.new_trial(bare, lambda _: None)) as trial:
            async with contextlib.AsyncExitStack() as resources:
                await trial.start(resources)

    async def play(self, job: Job, emit: Emit) -> Transcript:
        with contextlib.closing(self.new_trial(job, emit)) as trial:
            return await trial.play(self._models)

    def new_trial(self, job: Job, emit: Emit) -> HostTrial:
        return self.trial(job, self._redactor, emit)


def empty_reply() -> PromptkitError:
    return PromptkitError(Problem("the model's reply was empty", "Check the model."))


_START_SECONDS = 120


class ProcessTrial(HostTrial):
    """`home` is the process's own folder, out of the agent's reach."""

    alters: ClassVar[str]
    """What the host does to a project file."""

    def __init__(self, job: Job, redactor: Redactor, emit: Emit) -> None:
        super().__init__(job, redactor, emit)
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
        host, conversation = self.program.title, self._conversation
        remedy = f"Run it again. If that does not help, use {host} {self.program.oldest}."
        if conversation is None:
            raise PromptkitError(Problem(f"{host} kept no record of the session", remedy))
        for gap in conversation.gaps:
            call = None if gap.event is None else conversation.transcript.events[gap.event]
            # A task that failed to start has no conversation, and Codex asks about each call in a
            # script, so one that has no record was never made.
            if isinstance(call, ToolCall) and (call.status == "failed" or call.tool == "exec"):
                continue
            if gap.hides_conduct:
                raise PromptkitError(Problem(f"in {host}'s record, {gap.message}", remedy))
        if not self.job.agent.skill:
            self.not_applied |= _alterations(conversation, self)

    def skills_listed(self) -> Mapping[str, str]:
        return self._conversation.skills if self._conversation else {}

    def close(self) -> None:
        try:
            with self._home:
                if self.job.keep_in:
                    self._keep_recordings()
        finally:
            super().close()

    def _keep_recordings(self) -> None:
        """Copy them beside the workspace, laid out as `eval import` expects."""
        if files := self.recordings():
            top = os.path.commonpath([file.parent for file in files])
            for file in files:
                copy = self.folder.make() / "recording" / file.relative_to(top)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(self.redactor.text(file.read_text("utf-8", "replace")), "utf-8")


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
