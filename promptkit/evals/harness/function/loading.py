"""Having `promptkit.load` give each trial its own prompt, in whichever task or thread it runs.

A task inherits its trial through a context variable. A thread does not, so while a function's
harness is open, `Thread.start` and `ThreadPoolExecutor.submit` pass that one variable on.
"""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeAlias
from weakref import WeakKeyDictionary

import promptkit.project
from promptkit.compose.assembly import Assembler
from promptkit.compose.prompt import Prompt
from promptkit.evals.harness.function.recording import Recording

Owner: TypeAlias = Recording | Literal["import"] | None

_OWNER = contextvars.ContextVar[Owner]("promptkit_trial")
_THREAD_OWNERS = WeakKeyDictionary[threading.Thread, Owner]()
_LOCK = threading.Lock()
_open_harnesses = 0
_undo = contextlib.ExitStack()


@contextlib.contextmanager
def on_behalf_of(owner: Owner) -> Iterator[None]:
    """What runs inside belongs to this trial, or to the import of the function's file."""
    token = _OWNER.set(owner)
    try:
        yield
    finally:
        _OWNER.reset(token)


@contextlib.contextmanager
def redirected_loads() -> Iterator[None]:
    """Code that belongs to no trial is not affected."""
    global _open_harnesses  # noqa: PLW0603 - runs may overlap, and share the patches
    with _LOCK:
        if not _open_harnesses:
            _patch(promptkit.project, "_under_test", _under_test)
            _patch(threading.Thread, "start", _inheriting(threading.Thread.start))
            _patch(ThreadPoolExecutor, "submit", _carrying(ThreadPoolExecutor.submit))
        _open_harnesses += 1
    try:
        yield
    finally:
        with _LOCK:
            _open_harnesses -= 1
            if not _open_harnesses:
                _undo.close()


def _under_test(
    project: Callable[[], Assembler], name: str | None, variant: str | None, model: str | None
) -> Prompt | None:
    if (owner := current_owner()) is None:
        return None
    # An edit is tested before it is pinned, so no pin is checked here.
    if owner == "import":
        return project().find(name, variant=variant, model=model)
    if (name or project().default_profile()).partition("@")[0] == owner.setup.prompt.profile:
        return owner.prompt()
    other = project().find(name, variant=variant, model=model)
    with owner.lock:
        owner.require_open()
        owner.loaded.add(other.name)
    return other


def current_owner() -> Owner:
    return _OWNER.get(_THREAD_OWNERS.get(threading.current_thread()))


def _patch(holder: object, name: str, replacement: object) -> None:
    _undo.callback(setattr, holder, name, getattr(holder, name))
    setattr(holder, name, replacement)


def _inheriting(start: Callable[..., None]) -> Callable[..., None]:
    def patched(thread: threading.Thread) -> None:
        if owner := current_owner():
            _THREAD_OWNERS[thread] = owner
        start(thread)

    return patched


def _carrying(submit: Callable[..., Any]) -> Callable[..., Any]:
    """A pool's threads outlive the trial that started them, and work for others."""

    def patched(pool: ThreadPoolExecutor, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        owner = current_owner()

        def run() -> Any:
            with on_behalf_of(owner):
                return work(*args, **kwargs)

        return submit(pool, run)

    return patched
