"""The one way in which promptkit writes a file."""

import errno
import os
import shutil
from pathlib import Path
from types import EllipsisType

from promptkit.errors import CheckFailed, Problem, PromptkitError
from promptkit.files.tree import read_file, show_path


class FileChanged(CheckFailed):
    """A file is no longer what promptkit read, so it was left as it is."""


def write_atomic(
    path: Path,
    content: str | bytes,
    *,
    was: bytes | EllipsisType | None = ...,
    drafts: Path | None = None,
) -> None:
    """Replace the file whole or not at all, keeping its mode and any link to it.

    `was` is what the caller read there, or None if it found no file. If the file is anything
    else by now, `FileChanged` is raised. Leave `was` out only for a file that was never read.
    The content is first written to a file in the folder `drafts`, or else beside `path`.
    """
    data = content.encode() if isinstance(content, str) else content
    target = Path(os.path.realpath(path))
    draft = (drafts or target.parent) / f".promptkit-{os.urandom(6).hex()}.tmp"
    try:
        # A device or a pipe, such as /dev/stdout, is there to be written to, never replaced.
        if was is ... and os.path.exists(path) and not os.path.isfile(path):
            path.write_bytes(data)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        file = draft.open("xb")
        try:
            with file:
                file.write(data)
                # Waiting for the disk is only worth it where a power cut could lose older content.
                if target.exists():
                    file.flush()
                    os.fsync(file.fileno())
                    shutil.copymode(target, draft)
            # Editors take no lock, so the best that can be done is to look at the last moment.
            if was is not ...:
                require_unchanged(target, was)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        if error.errno != errno.EXDEV or drafts is None:
            raise unwritable(target, error) from None
        write_atomic(path, data, was=was)  # The file is on another disk than `drafts`.


def write_new(path: Path, content: str | bytes) -> bool:
    """Write the file unless something is there already, and say whether it was written."""
    if os.path.lexists(path):
        return False
    try:
        write_atomic(path, content, was=None)
    except FileChanged:
        return False
    return True


def remove_file(path: Path, *, was: bytes) -> None:
    """Delete the file, or raise `FileChanged` if it no longer holds `was`."""
    require_unchanged(path, was)
    try:
        path.unlink()
    except OSError as error:
        raise unwritable(path, error) from None


def require_unchanged(path: Path, was: bytes | None) -> None:
    """Raise `FileChanged` unless the file holds `was`, or is absent and `was` is None."""
    if read_file(path, show_path(path)) != was:
        message = "changed while promptkit was at work, and was left as it is"
        raise FileChanged(Problem(message, "Run the command again.", file=show_path(path)))


def unwritable(path: Path, error: OSError) -> PromptkitError:
    remedy = "Check the path, its permissions and the free space."
    return PromptkitError(Problem(f"cannot write: {error.strerror}", remedy, file=show_path(path)))
