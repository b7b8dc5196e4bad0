"""One trial of a function: what it reported, and which prompts `promptkit.load` gave it.

A trial is known by a context variable. Tasks inherit it, and threads do if they are given a copy
of the context. Each mistake is noted as well as raised, since the user's code may swallow it.
"""

import asyncio
import contextlib
import contextvars
import functools
import gc
import json
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from promptkit.compose.layout import NoProject
from promptkit.compose.prompt import Prompt
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Emit, Job, Leeway
from promptkit.evals.harness.function.watched import WatchedPrompt, Watcher
from promptkit.evals.harness.trial import Trial
from promptkit.evals.models.pool import Models
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import TESTED, Event, ToolCall
from promptkit.files.text import sha256
from promptkit.files.tree import DiskTree
from promptkit.pins.check import mismatch
from promptkit.project import CURRENT_TRIAL, OPEN_RUNS, LoadRequest


class Helper(NamedTuple):
    """A thread or task that inherited a trial's context, and loaded the prompt under test."""

    trial: "Recording"
    is_running: Callable[[], bool]


class Recording(Trial):
    """Any thread may add to it until it is over. Whoever tries after that is cancelled."""

    def __init__(
        self, job: Job, redactor: Redactor, emit: Emit, run: "RunLoads", models: Models
    ) -> None:
        """It is among the run's trials that are `under_way` until it is over."""
        super().__init__(job, redactor, emit)
        assert self.job.function
        self.setup = self.job.function
        self.loaded: set[str] = set()
        """The other prompts that the function loaded."""
        self.texts_read: dict[str, tuple[str, ...]] = {}
        """As in a transcript."""
        self.unlike: dict[str, set[str]] = {}
        """By prompt, as in a `Watcher`."""
        self.helpers: list[Helper] = []
        """Those, of any trial, that loaded a prompt while this one and another side were open."""
        self.mistake: PromptkitError | None = None
        """The function's first, which spoils the trial even if a framework swallows it."""
        self.state: str | None = None
        self.state_superseded_by: str | None = None
        """Both as in a transcript."""
        self.lock = threading.RLock()
        self._models = models
        self._loop = asyncio.get_running_loop()
        self._next_turn: Future[str | None] | None = None
        self._taken: set[tuple[str, str, str | None]] = set()
        self._granted = 0
        self._awaits_reply = self.is_over = False
        self.run = run
        run.under_way.add(self)

    def end(self) -> None:
        with self.lock:
            self.is_over = True
            if self._next_turn:
                self._next_turn.cancel()
        self.run.under_way.discard(self)

    def require_open(self) -> None:
        # Frameworks catch a tool's `Exception`, and would go on calling the model.
        if self.is_over:
            raise asyncio.CancelledError("the trial is over")

    def spoil(self, message: str, remedy: str) -> PromptkitError:
        error = PromptkitError(Problem(message, remedy, file=self.setup.source.file))
        self.mistake = self.mistake or error
        return error

    def add(self, event: Event) -> None:
        with self.lock:
            self.require_open()
            super().add(event)

    def begin_call(self, tool: str, **fields: Any) -> ToolCall:
        with self.lock:
            self.require_open()
            if self.kinds.get(tool.lower()) != "looks":
                self._supersede_state("a call that is not read-only")
            return super().begin_call(tool, **fields)

    def _supersede_state(self, by: str) -> None:
        if self.state is not None:
            self.state, self.state_superseded_by = None, by

    def finish_call(self, call: ToolCall, **outcome: Any) -> None:
        with self.lock:
            self.require_open()
            super().finish_call(call, **outcome)

    def grants(self, tool: str, request: str) -> bool:
        with self.lock:
            granted = self.job.case.approval.decide(tool, request, self._granted)
            self._granted += granted
            return granted

    def next_turn(self, *, blocks: bool) -> Future[str | None]:
        """What the user says next, or None at the end. Raises if the turn before has no reply.

        A task that `blocks` on it holds up its loop, and so the other trials too.
        """
        holds_up_all = blocks and isinstance(_task_or_thread(), asyncio.Task)
        with self.lock:
            self.require_open()
            self._require_reply()
            waiting = tuple(self.run.under_way) if holds_up_all else (self,)
            self._next_turn = asyncio.run_coroutine_threadsafe(self._take_turn(waiting), self._loop)
            return self._next_turn

    async def _take_turn(self, waiting: tuple["Recording", ...]) -> str | None:
        with contextlib.ExitStack() as clocks:
            for trial in waiting:
                clocks.enter_context(trial.clock.stopped())
            try:
                text = await self.user.next_turn(tuple(self.events), self._models)
            except PromptkitError as error:
                self.mistake = self.mistake or error
                raise
        if text is not None:
            with self.lock:
                self.add_message("user", text)
                self._supersede_state("a turn")
                self._awaits_reply = True
        return text

    def _require_reply(self) -> None:
        if self._awaits_reply or (self._next_turn and not self._next_turn.done()):
            remedy = "Call `chat.reply(text)` with the agent's answer to each turn."
            raise self.spoil(f"the function gave no reply to turn {self.user.turns}", remedy)

    def reply(self, text: str) -> None:
        with self.lock:
            if not self.user.turns:
                remedy = "Reply inside `for text in chat.turns():`."
                raise self.spoil("the function replied before it took a turn", remedy)
            if text.strip():
                self.add_message("assistant", text)
                self._awaits_reply = False

    def opposes(self, other: "Recording") -> bool:
        """Whether the two trials have different prompts."""
        if self.setup.differing and self.setup.roster is not other.setup.roster:
            return True
        return self.job.agent.fingerprint != other.job.agent.fingerprint

    def note_helper(self, helper: Helper) -> None:
        """While only one side is under way, whoever the helper works for gets the right prompt."""
        if opposed := [trial for trial in tuple(self.run.under_way) if self.opposes(trial)]:
            for trial in (self, *opposed):
                trial.helpers.append(helper)

    def take(self, aspect: str, value: str | None = None, *, of: str = TESTED) -> None:
        with self.lock:
            if not self.is_over:
                self._taken.add((of, aspect, value))

    def take_text(self, name: str, omitted: tuple[str, ...]) -> None:
        with self.lock:
            if not self.is_over:
                before = self.texts_read.get(name, omitted)
                self.texts_read[name] = tuple(pack for pack in before if pack in omitted)

    def took(self, aspect: str, *, of: str = TESTED) -> bool:
        return any(taken[:2] == (of, aspect) for taken in self._taken)

    def renders(self) -> dict[str, tuple[str, ...]]:
        """As in a transcript."""
        rendered = (name for name in tuple(self.unlike) if self.took("render", of=name))
        return {name: tuple(sorted(self.unlike[name])) for name in rendered}

    def taken_sha256(self) -> str:
        """Of all that the function read, and in which two arms can differ."""
        owners = {TESTED, *self.setup.differing}
        taken = (each for each in self._taken if each[1] != "render")
        read = (what for name, *what in taken if name.partition("@")[0] in owners)
        return sha256(json.dumps(sorted(map(json.dumps, read))))

    def check_complete(self) -> None:
        """Raise unless the function, which has returned, played the whole test on this prompt."""
        self._require_reply()
        case = self.job.case
        if not self.user.is_done:
            when = f"after {self.user.turns} of {len(case.turns)} turns"
            when = "before the simulated user was done" if case.user else when
            raise self.spoil(f"the function returned {when}", "Loop over all of `chat.turns()`.")
        if case.history and not self.took("history"):
            remedy = "Give the agent `chat.history` before the first turn."
            raise self.spoil("the function did not read the test's `history`", remedy)
        if not (self.texts_read if self.setup.may_skip_prompt else self.took("text")):
            name = self.setup.prompt.profile
            others = f" It loaded only {', '.join(sorted(self.loaded))}." * bool(self.loaded)
            raise self.spoil(
                "the function did not take the prompt under test",
                f'Read `chat.prompt.text` or `promptkit.load("{name}").text` in every call. '
                f"What was loaded at import, or cached, is not this trial's.{others}",
            )


_REMEDY = (
    "Pass `chat.prompt` to that code, or run each piece of work in its own trial's context, "
    "as in `pool.submit(contextvars.copy_context().run, work)`."
)
_ANEW = "Do not keep a prompt between trials. Take it anew in every call."
_POLL_SECONDS = 0.02


class RunLoads:
    """A run's answer to the loads that belong to none of its trials."""

    def __init__(self, root: Path | None) -> None:
        """`root` is None on a machine where the project may be anywhere, as on a dask worker."""
        self.tested: set[str] = set()
        """The profile of each side."""
        self.differing: set[str] = set()
        """The other profiles that are not the same on every side."""
        self.others: set[str] = set()
        """The other prompts that were loaded. Any trial may have used them."""
        self.mistake: PromptkitError | None = None
        """The first refusal. What the code fell back on may serve any trial from then on."""
        self.under_way: set[Recording] = set()
        self._root = root and root.resolve()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        OPEN_RUNS.append(self._outside_trials)
        try:
            yield
        finally:
            OPEN_RUNS.remove(self._outside_trials)

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """The function's file may load any prompt, pinned or not, while it is imported."""
        is_over = False

        def answer(request: LoadRequest) -> Prompt | None:
            if is_over:  # A worker that the file started has kept this context.
                return None
            prompt = request.find()
            if prompt.profile not in self.tested:
                self.others.add(prompt.name)
            if prompt.profile in self.tested | self.differing:
                return WatchedPrompt.of(prompt, Watcher(check, Leeway(), {}, {}, set()))
            return prompt

        def check(prompt: Prompt, aspect: str) -> None:
            if isinstance(reader := CURRENT_TRIAL.get(), _TrialLoads):
                _check_imported(reader.recording, prompt, aspect)
            elif prompt.profile not in self.tested:
                # No trial has to read this one, so nothing else would show that it was kept.
                message = f"{prompt.name} differs between the sides, and was read at import"
                self.mistake = self.mistake or PromptkitError(Problem(message, _ANEW))

        try:
            with _answered_by(answer):
                yield
        finally:
            is_over = True

    def _outside_trials(self, request: LoadRequest) -> PromptkitError | None:
        if not self.is_ours(request):
            return None
        # What cannot be assembled here raises again in the load itself.
        with contextlib.suppress(PromptkitError):
            if (profile := request.profile()) in self.tested | self.differing:
                message = f"{profile} is under test, and was loaded outside any trial"
                refusal = PromptkitError(Problem(message, _REMEDY))
                self.mistake = self.mistake or refusal
                return refusal
            self._note_other(request)
        return None

    def _note_other(self, request: LoadRequest) -> None:
        prompt = request.find()
        self.others.add(prompt.name)
        if request.needs_pin and mismatch(request.project().tree, prompt):
            message = f"{prompt.name} is not pinned as it is, and was loaded outside any trial"
            remedy = "Pin it, or load it in the trial's context, with `contextvars.copy_context`."
            self.mistake = self.mistake or PromptkitError(Problem(message, remedy))

    def is_ours(self, request: LoadRequest) -> bool:
        """Whether it may be for the project under test, of which a package may hold a copy."""
        try:
            tree = request.project().tree
        except NoProject:
            return True  # As on a worker.
        if self._root is None or not isinstance(tree, DiskTree):
            return True
        installed = not {"site-packages", "dist-packages"}.isdisjoint(tree.root.parts)
        return tree.root == self._root or installed


def on_behalf_of(recording: Recording) -> contextlib.AbstractContextManager[None]:
    """What runs inside belongs to this trial."""
    return _answered_by(_TrialLoads(recording, _task_or_thread()))


def prompt_of(recording: Recording) -> Prompt:
    """The trial's prompt under test."""
    recording.require_open()
    return _watched(recording, TESTED, recording.setup.prompt)


def _watched(recording: Recording, name: str, prompt: Prompt) -> Prompt:
    leeway = recording.setup.leeway.get(prompt.profile)

    def note(read: Prompt, aspect: str) -> None:
        recording.take(aspect, _hash_of(aspect, read), of=name)
        if aspect == "text":
            recording.take_text(name, read.omitted)
        reader = CURRENT_TRIAL.get()
        if (
            leeway
            and isinstance(reader, _TrialLoads)
            and reader.is_sure()
            and reader.recording.opposes(recording)
        ):
            reader.recording.spoil("the function read the prompt of another side's trial", _ANEW)

    others = {f: p for f, p in leeway.versions.items() if p != prompt} if leeway else {}
    unlike = recording.unlike.setdefault(name, set())
    watcher = Watcher(note, leeway or Leeway(), recording.not_applied, others, unlike)
    return WatchedPrompt.of(prompt, watcher)


def _check_imported(recording: Recording, imported: Prompt, aspect: str) -> None:
    """A trial may read what the file loaded as it was imported only if that is its own too."""
    own: Prompt | None = recording.setup.prompt
    if imported.profile in recording.setup.differing:
        own = recording.setup.roster.prompts.get(imported.name)
    if own and _hash_of(aspect, own) != _hash_of(aspect, imported._whole or imported):
        message = f"the function read the {aspect} that it loaded at import, not this trial's"
        recording.spoil(message, _ANEW)


def _hash_of(aspect: str, prompt: Prompt) -> str | None:
    identity = prompt.identity
    if aspect in ("text", "render"):
        later = [identity.files_sha256, identity.rendering_sha256] * bool(identity.rendering_sha256)
        return json.dumps([identity.sha256, identity.variables, *later])
    return identity.settings_sha256 if aspect == "settings" else identity.tools_sha256


async def check_helpers_ended(recording: Recording) -> None:
    """Raise if a worker may have handed one side's prompt to a trial of another side.

    A helper that ends with its trial was that trial's own. One that goes on serves others too.
    """
    for helper in recording.helpers:
        while helper.is_running() and not helper.trial.is_over:
            await asyncio.sleep(_POLL_SECONDS)
        if helper.is_running():
            message = (
                "a thread or task loaded one side's prompt and outlived its trial, "
                "so it may have served another side"
            )
            raise recording.spoil(message, _REMEDY)


@attrs.frozen
class _TrialLoads:
    """A trial's answer to the loads in its context."""

    recording: Recording
    entered_by: object
    """The task or thread that surely works for this trial. Any other has inherited the context."""
    process: int = attrs.Factory(os.getpid)
    """A forked worker inherits the context too, and keeps it while it serves other trials."""

    def is_sure(self) -> bool:
        return _task_or_thread() is self.entered_by

    def __call__(self, request: LoadRequest) -> Prompt | None:
        recording, setup = self.recording, self.recording.setup
        if recording.is_over and not self.is_sure():
            return None
        if (profile := request.profile()) in setup.leeway:
            if os.getpid() != self.process:
                message = f"{profile} is under test, and was loaded in a forked process"
                raise PromptkitError(Problem(message, "Pass `chat.prompt` to that process."))
            if not self.is_sure():
                recording.note_helper(Helper(recording, _still_running()))
        if profile == setup.prompt.profile:
            return prompt_of(recording)
        own = None
        # A run that was given its `root` may have started in another project's folder.
        if recording.run.is_ours(request) or not request.project().has_prompt(profile):
            name = request.name or setup.roster.default() or profile
            own = setup.roster.find(name, variant=request.variant, model=request.model)
        # What this side lacks is the working tree's. An edit is tested before it is pinned, so no
        # pin is checked here.
        other = own or request.find()
        with recording.lock:
            recording.require_open()
            recording.loaded.add(other.name)
        return _watched(recording, other.name, other) if own else other


@contextlib.contextmanager
def _answered_by(answer: Callable[[LoadRequest], Prompt | None]) -> Iterator[None]:
    token = CURRENT_TRIAL.set(answer)
    try:
        yield
    finally:
        # A coroutine that was never finished is closed by the collector, in any context.
        with contextlib.suppress(ValueError):
            CURRENT_TRIAL.reset(token)


def _task_or_thread() -> object:
    with contextlib.suppress(RuntimeError):
        if task := asyncio.current_task():
            return task
    return threading.current_thread()


def _still_running() -> Callable[[], bool]:
    """A test, for later, of whether the caller's task or `Context.run` has yet to end."""
    if isinstance(task := _task_or_thread(), asyncio.Task):
        return lambda: not (task.done() or task.cancelling())
    # A pool's thread lives on after each piece of work, so only the context can tell. Python has
    # no function that returns the current one, but a token refers to it.
    referents = gc.get_referents(CURRENT_TRIAL.set(CURRENT_TRIAL.get()))
    (context,) = (found for found in referents if isinstance(found, contextvars.Context))
    return functools.partial(_is_entered, context)


def _is_entered(context: contextvars.Context) -> bool:
    try:
        context.run(int)
    except RuntimeError:
        return True
    return False
