"""Changing several files as one."""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from promptkit.errors import PromptkitError
from promptkit.files.tree import DiskTree
from promptkit.files.write import remove_file, require_unchanged, write_atomic


class FileEdit(NamedTuple):
    """What was read in a file, and what it should hold. None stands for no file."""

    path: Path
    found: bytes | None
    wanted: bytes | None

    def make(self) -> None:
        """Raises `FileChanged` if the file no longer holds what was found."""
        if self.wanted is None:
            if self.found is not None:
                remove_file(self.path, was=self.found)
        elif self.wanted != self.found:
            write_atomic(self.path, self.wanted, was=self.found)


class RememberingTree(DiskTree):
    """A folder whose files are read once, so that an edit is checked against that reading."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._read: dict[str, bytes | None] = {}

    def read(self, path: str, *, confined: bool = True) -> bytes | None:
        if not confined:
            return super().read(path, confined=False)
        if path not in self._read:
            self._read[path] = super().read(path)
        return self._read[path]

    def edit(self, path: str, wanted: str | None) -> FileEdit:
        """A file that was never read must not exist."""
        file = Path(self._native(path))
        if path not in self._read:
            self._confine(path)
        return FileEdit(file, self._read.get(path), None if wanted is None else wanted.encode())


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
            edit.make()
        yield
    except BaseException:
        for path, found, wanted in reversed(begun):
            with suppress(PromptkitError):
                FileEdit(path, wanted, found).make()
        for folder in sorted(new_folders, reverse=True):
            with suppress(OSError):
                os.rmdir(folder)
        raise
