"""Letting one promptkit write at a time."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from promptkit.errors import Problem, PromptkitError
from promptkit.files.text import sha256

_WAIT_SECONDS = 120

_thread = threading.local()


def is_writing() -> bool:
    """Whether this thread is inside `exclusive`."""
    return getattr(_thread, "is_writing", False)


@contextmanager
def exclusive() -> Iterator[None]:
    """Hold off this user's other writers. Writes are brief, so one mutex serves all projects."""
    if is_writing():
        yield
        return
    import filelock

    key = sha256(os.fsencode(os.path.expanduser("~")))[:24]
    mutex = filelock.FileLock(Path(tempfile.gettempdir(), f"promptkit-{key}.lock"), _WAIT_SECONDS)
    try:
        mutex.acquire()
    except filelock.Timeout:
        message = f"another promptkit has been writing for {_WAIT_SECONDS} seconds"
        raise PromptkitError(Problem(message, "Wait for it, or end it.")) from None
    except OSError as error:
        message, remedy = f"cannot write: {error.strerror}", "Set TMPDIR to a folder of your own."
        raise PromptkitError(Problem(message, remedy, file=mutex.lock_file)) from None
    try:
        _thread.is_writing = True
        yield
    finally:
        _thread.is_writing = False
        mutex.release()
