"""Changing several files as one."""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from promptkit.errors import PromptkitError
from promptkit.files.write import remove_file, require_unchanged, write_atomic


class FileEdit(NamedTuple):
    """What was read in a file, and what it should hold. None stands for no file."""

    path: Path
    found: bytes | None
    wanted: bytes | None


@contextmanager
def all_or_nothing(edits: Sequence[FileEdit]) -> Iterator[None]:
    """Make the edits in order, and undo them if one fails, or the `with` block raises.

    No file is replaced or restored that someone else has changed in the meantime.
    """
    for edit in edits:
        require_unchanged(edit.path, edit.found)
    new_folders = {
        folder
        for parent in {edit.path.parent for edit in edits}
        for folder in itertools.takewhile(lambda f: not f.exists(), (parent, *parent.parents))
    }
    begun: list[FileEdit] = []
    try:
        for edit in edits:
            begun.append(edit)
            _make(edit)
        yield
    except BaseException:
        for path, found, wanted in reversed(begun):
            with suppress(PromptkitError):
                _make(FileEdit(path, wanted, found))
        for folder in sorted(new_folders, reverse=True):
            with suppress(OSError):
                os.rmdir(folder)
        raise


def _make(edit: FileEdit) -> None:
    if edit.wanted is None:
        if edit.found is not None:
            remove_file(edit.path, was=edit.found)
    elif edit.wanted != edit.found:
        write_atomic(edit.path, edit.wanted, was=edit.found)
