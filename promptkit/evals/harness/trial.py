"""A trial in any harness: its copy of the workspace, its clock, its events and its permissions."""

import asyncio
import errno
import json
import os
import shutil
import stat
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, Literal

import attrs

from promptkit.cases.workspace import Workspace, WorkspaceFile
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Agent, Emit, Job
from promptkit.evals.harness.settings import Permissions, labelled, spelling
from promptkit.evals.harness.skills import TrialSkill
from promptkit.evals.harness.user import User
from promptkit.evals.models.chat import ModelOutage, ModelUnavailable
from promptkit.evals.models.pool import Models
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import ChangedFile, Event, Message, ToolCall, Transcript, recordable
from promptkit.tools import SKILL, Kind

WORKSPACE = "/workspace"
"""Where the agent sees its workspace."""
SKILLS = "skills"
"""The folder in its /tmp that has the skills, where every sandbox shows them."""

OUT_OF_RESOURCES = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO)
"""Errors that say nothing about the agent."""

_MAX_DEPTH = 100
_MAX_CHANGED_FILES = 1_000
_MAX_KEPT_BYTES = 128 * 2**10
_MAX_KEPT_TOTAL = 2 * 2**20


class ToolFailure(Exception):
    """A call could not be done. The model is told why, and the trial goes on."""


def machine_fault(attempt: str, failure: OSError) -> PromptkitError:
    remedy = "Check the free space and permissions of the temporary folder, or set TMPDIR."
    return PromptkitError(Problem(f"cannot {attempt}: {failure.strerror}", remedy))


def never_started(output: str) -> PromptkitError:
    said = " ".join(output.split())[-300:] or "it said nothing"
    remedy = "Check `shell.wrapper` and `shell.mounts` in eval.yaml."
    return PromptkitError(Problem(f"the sandbox did not start the command: {said}", remedy))


def install_skills(skills: Iterable[TrialSkill], folder: Path) -> None:
    """Write each into a folder of its own below this one, which the agent has not had yet."""
    try:
        for skill in skills:
            for name, file in skill.files.files.items():
                _write(folder / skill.folder_name / name, file)
    except OSError as failure:
        raise machine_fault("install the skills", failure) from None


def _write(path: Path, file: WorkspaceFile) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if file.kind == "link":
        path.symlink_to(os.fsdecode(file.data))
    else:
        path.write_bytes(file.data)
        path.chmod(0o755 if file.kind == "executable" else 0o644)


class TrialFolder:
    """The folder is made when a tool first needs it, so a trial without calls touches no disk."""

    def __init__(
        self, workspace: Workspace, keep_in: Path | None, skills: Collection[TrialSkill] = ()
    ) -> None:
        self._skills = skills
        self._source = workspace
        self._keep_in = keep_in
        self._top: Path | None = None

    @property
    def workspace(self) -> Path:
        return self.make() / "workspace"

    @property
    def tmp(self) -> Path:
        return self.make() / "tmp"

    def make(self) -> Path:
        """The folder that holds both. Raises `PromptkitError` if the copy cannot be made whole."""
        if self._top is None:
            try:
                self._top = Path(self._keep_in or tempfile.mkdtemp(prefix="promptkit-")).resolve()
                self._copy_workspace()
            except OSError as failure:
                raise machine_fault("copy the workspace", failure) from None
        return self._top

    def _copy_workspace(self) -> None:
        for folder in (self.workspace, self.tmp):
            folder.mkdir(parents=True)
        for name, file in self._source.files.items():
            _write(self.workspace / name, file)
        install_skills(self._skills, self.tmp / SKILLS)

    @property
    def sandbox_log(self) -> Path:
        """A file that exists only if a command's sandbox did not start, and says why."""
        return self.make() / "sandbox.log"

    def resolve(self, given: str) -> Path:
        """The real place of a path that the agent gave. Raises unless that is the trial's own."""
        if given.count("/") > _MAX_DEPTH:
            raise ToolFailure(f"The path is over {_MAX_DEPTH} folders deep.")
        path = self.workspace / given
        if not path.is_relative_to(self.make()):
            for seen_as, folder in ((WORKSPACE, self.workspace), ("/tmp", self.tmp)):
                if Path(given).is_relative_to(seen_as):
                    path = folder / Path(given).relative_to(seen_as)
        if not self.holds(path):
            raise ToolFailure(f"{given} is outside the workspace ({WORKSPACE}) and /tmp.")
        return Path(os.path.realpath(path))

    def holds(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        return real.is_relative_to(self.workspace) or real.is_relative_to(self.tmp)

    def name(self, path: Path) -> str:
        """How the agent and the transcript name a place in the trial."""
        if path.is_relative_to(self.workspace):
            return path.relative_to(self.workspace).as_posix()
        return ("/tmp" / path.relative_to(self.tmp)).as_posix()

    def add_changes(self, transcript: Transcript, redactor: Redactor) -> Transcript:
        """The transcript with the files that its trial changed, and any fault of the folder."""
        if self._top is None:
            return transcript
        named = {path for _, call in transcript.tool_calls() for path in call.paths}
        try:
            changed = tuple(map(redactor.record, self._changes(named)))
            error = self._fault(transcript)
        except (OSError, RecursionError) as failure:
            reason = getattr(failure, "strerror", "they are nested too deeply")
            changed, error = None, f"cannot read the files that the trial left: {reason}"
        error = transcript.error or (error and redactor.text(error))
        return attrs.evolve(transcript, changed_files=changed, error=error)

    def _fault(self, transcript: Transcript) -> str | None:
        """A full disk or a missing sandbox fails commands, and must not count as the agent's."""
        if self.sandbox_log.exists():
            return str(never_started(self.sandbox_log.read_text("utf-8", "replace")))
        failed = [call.output for _, call in transcript.tool_calls() if call.status == "failed"]
        for code in (errno.ENOSPC, errno.EDQUOT):
            reported = any(os.strerror(code) in output for output in failed)
            if reported or not shutil.disk_usage(self.make()).free:
                return str(machine_fault("run the trial", OSError(code, os.strerror(code))))
        return None

    def _changes(self, first: Collection[str]) -> tuple[ChangedFile, ...]:
        """The workspace files that differ from the start. The caps spare those in `first`."""
        before = {name: f.data for name, f in self._source.files.items() if f.kind != "link"}
        now = {name: s.st_size for name, s in self._entries() if stat.S_ISREG(s.st_mode)}
        changed = [
            name
            for name in before | now
            if name not in now
            or name not in before
            or now[name] != len(before[name])
            or self._start_of(name, now[name]) != before[name]
        ]
        # A crowded folder, such as node_modules, comes last.
        crowds = Counter(name.partition("/")[0] for name in changed)
        changed.sort(key=lambda name: (name not in first, crowds[name.partition("/")[0]], name))
        files, budget = [], _MAX_KEPT_TOTAL
        for name in changed[:_MAX_CHANGED_FILES]:
            if name not in now:
                files.append(ChangedFile(path=name, text=None))
                continue
            data = self._start_of(name, min(_MAX_KEPT_BYTES, budget))
            budget -= len(data)
            text, cut = data.decode(errors="replace"), len(data) < now[name]
            files.append(
                ChangedFile(path=name, text=text, truncated=cut, created=name not in before)
            )
        return tuple(files)

    def restore(self, is_protected: Callable[[str, bool], bool]) -> list[str]:
        """Put files back as they were at the start, and name those that had changed.

        `is_protected` is given a path and whether it existed. A protected new file is removed.
        """
        source, now = self._source.files, dict(self._entries())
        changed = [
            name
            for name in sorted({*source, *now})
            if is_protected(name, name in source) and not self._is_intact(name, now.get(name))
        ]
        for name in changed:
            path = self.workspace / name
            # The agent may have put a link in the way, to have us write outside the workspace.
            for step in reversed([path, *path.parents][: name.count("/") + 1]):
                if step.is_symlink() or not step.is_dir():
                    step.unlink(missing_ok=True)
                elif step == path:
                    shutil.rmtree(path)
            if name in source:
                _write(path, source[name])
        return changed

    def _is_intact(self, name: str, status: os.stat_result | None) -> bool:
        if (file := self._source.files.get(name)) is None or status is None:
            return False
        if file.kind == "link":
            is_link = stat.S_ISLNK(status.st_mode)
            return is_link and os.fsencode(os.readlink(self.workspace / name)) == file.data
        return (
            stat.S_ISREG(status.st_mode) and self._start_of(name, len(file.data) + 1) == file.data
        )

    def remove(self) -> None:
        if self._top and not self._keep_in:
            try:
                shutil.rmtree(self._top)
            except (OSError, RecursionError):
                # The agent left folders that cannot be written to, or too deep for Python.
                for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
                    subprocess.run([*command, self._top], capture_output=True, check=False)

    def _entries(self) -> Iterator[tuple[str, os.stat_result]]:
        """All in the workspace but folders and `.git`. No link is followed."""
        for folder, folders, names in os.walk(self.workspace):
            folders[:] = [name for name in folders if name != ".git"]
            for path in (Path(folder, name) for name in (*names, *folders)):
                if not stat.S_ISDIR((status := path.lstat()).st_mode):
                    yield self.name(path), status

    def _start_of(self, name: str, size: int) -> bytes:
        with (self.workspace / name).open("rb") as file:
            return file.read(size)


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
        outage=isinstance(cause, Outage | ModelOutage),
    )


class Clock:
    """Ends a turn after `timeout_ms` without activity, or after twice that in all."""

    def __init__(self, timeout_ms: int) -> None:
        self._silence = timeout_ms / 1000
        self._loop = asyncio.get_running_loop()
        self._start = self._loop.time()
        self._end_of_turn = 0.0
        self._stops = 0
        self._timer: asyncio.Timeout | None = None

    def now_ms(self) -> int:
        return round((self._loop.time() - self._start) * 1000)

    def touch(self, excused_seconds: float = 0) -> None:
        """Note activity. A wait that the server asks for is excused: it is not the agent's."""
        if self._timer and not self._timer.expired():
            self._end_of_turn += excused_seconds
            deadline = self._loop.time() + self._silence + excused_seconds
            self._timer.reschedule(None if self._stops else min(deadline, self._end_of_turn))

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """The time that passes inside is not the agent's."""
        start = self._loop.time()
        self._stops += 1
        self.touch()
        try:
            yield
        finally:
            self._stops -= 1
            self._end_of_turn += self._loop.time() - start
            self.touch()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        self._end_of_turn = self._loop.time() + 2 * self._silence
        try:
            async with asyncio.timeout(None if self._stops else self._silence) as self._timer:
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
        self.user = User(job)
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
        simulated = role == "user" and parent is None and self.user.is_simulated
        now = self.clock.now_ms()
        self.add(Message(role=role, text=text, at_ms=now, parent=parent, simulated=simulated))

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
            history=tuple(map(self.redactor.record, self._history())),
            user_calls=tuple(self.user.calls),
            failure=self.user.failure,
            agent=self.job.agent.profile,
            model=self.job.endpoint.id,
            duration_ms=self.clock.now_ms(),
            not_applied=self.not_applied,
            tools=dict(self.kinds),
            skills=tuple(self.job.skills if SKILL in self.kinds else ()),
        )
        return attrs.evolve(so_far, **changes)

    def _history(self) -> Iterator[Event]:
        for role, text, calls in self.job.case.history:
            yield from [Message(role=role, text=text)] if text.strip() and role != "system" else ()
            for call_id, tool, arguments, result in calls:
                sent = recordable(json.loads(arguments))
                yield ToolCall(id=call_id, tool=tool, arguments=sent, status="ok", output=result)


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

    async def play_turn(self, models: Models) -> bool:
        """Play the user's next turn, if there is one. `models` has the one that plays the user."""
        if (text := await self.user.next_turn(self.events, models)) is None:
            return False
        self._steps.clear()
        async with self.clock.turn():
            await self.say(text)
        return True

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
