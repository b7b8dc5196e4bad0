"""Changing several files as one, even if the process is killed on the way.

Each edit is noted in the project's journal before it is made. While a journal is there, the
project is not read, and the next command that writes first undoes what the journal lists.

The journal is a file of JSON lines: the format's version with the command and git's `HEAD`, and
then one line for each edit. It lies in a folder that git ignores, with the new files' drafts.
"""

import base64
import functools
import itertools
import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from promptkit.errors import CheckFailed, Problem, PromptkitError, listing
from promptkit.files.git import git_paths, head_commit, work_tree
from promptkit.files.mutex import exclusive
from promptkit.files.text import sha256
from promptkit.files.tree import JOURNAL, DiskTree, read_file, show_path, unreadable
from promptkit.files.write import (
    FileChanged,
    remove_file,
    require_unchanged,
    unwritable,
    write_atomic,
)

FORMAT_VERSION = 1


class Step(NamedTuple):
    """An edit that was begun, and may have been made. None stands for no file."""

    path: Path
    found: bytes | None
    wanted_sha256: str | None
    new_folders: int
    """How many of the folders above the file were made for it."""


class Journal:
    """A project's journal, whether or not there is one. Use it only while holding the mutex."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self.file = self._root / JOURNAL
        self.folder = self.file.parent

    def start(self, command: str) -> None:
        try:
            self.folder.mkdir(parents=True)
            (self.folder / ".gitignore").write_bytes(b"*\n")
            self.file.touch(mode=0o600)  # It holds the text of files that may be private.
        except OSError as error:
            raise unwritable(self.folder, error) from None
        opening = {"version": FORMAT_VERSION, "command": command, "head": head_commit(self._root)}
        self._append(opening, wait=False)

    def add(self, step: Step) -> None:
        path = Path(os.path.relpath(step.path, self._root)).as_posix()
        found = None if step.found is None else base64.b64encode(step.found).decode()
        self._append(step._asdict() | {"path": path, "found": found}, wait=found is not None)

    def _append(self, entry: Mapping[str, object], *, wait: bool) -> None:
        """Waiting for the disk is only worth it where a power cut could lose older content."""
        try:
            with self.file.open("ab") as file:
                file.write(f"{json.dumps(entry)}\n".encode())
                if wait:
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            raise unwritable(self.file, error) from None

    def steps(self) -> list[Step]:
        """What a killed command had begun. Raises unless promptkit can have written that here."""
        if os.path.realpath(self.file) != str(self.file):
            raise self._refusal("is reached through a link")
        if not os.path.isfile(self.file):
            return []
        if self._is_committed():
            raise self._refusal("is in git, so it is not this checkout's own")
        try:
            # A line without its end was being written, so its edit was not begun.
            entries = [*map(json.loads, self.file.read_bytes().split(b"\n")[:-1])]
            if entries and entries[0]["version"] != FORMAT_VERSION:
                raise self._other_version(entries[0]["version"])
            # The same edits may have been committed since, and must not be undone.
            if entries[1:] and entries[0].get("head") != head_commit(self._root):
                raise self._refusal("is of a command that was stopped on another commit")
            return [*map(self._step, entries[1:])]
        except (ValueError, TypeError, KeyError, RecursionError):
            raise self._refusal("is damaged") from None
        except OSError as error:
            raise unreadable(show_path(self.file), error) from None

    def discard(self) -> None:
        """The record goes first, which makes the edits final, and the rule for git goes last."""
        try:
            self.file.unlink(missing_ok=True)
            for file in (*self.folder.glob(".promptkit-*.tmp"), self.folder / ".gitignore"):
                file.unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                self.folder.rmdir()
        except OSError as error:
            raise self._refusal(f"cannot be removed with its folder ({error.strerror})") from None

    def _is_committed(self) -> bool:
        with suppress(PromptkitError):  # Without git, the paths are still checked.
            return bool(work_tree(self._root) and git_paths(self._root, "ls-files", "--", JOURNAL))
        return False

    def _step(self, entry: object) -> Step:
        match entry:
            case {
                "path": str(name),
                "found": str() | None as found,
                "wanted_sha256": str() | None as wanted,
                "new_folders": int(new_folders),
            } if new_folders >= 0:
                path = Path(os.path.normpath(self._root / name))
                # An export may lie anywhere in the work tree.
                top = work_tree(self._root) or self._root
                for each in (path, Path(os.path.realpath(path))):
                    inside = each.relative_to(top).parts if each.is_relative_to(top) else ()
                    if len(inside) <= new_folders or ".git" in map(str.casefold, inside):
                        raise self._refusal(f"names {name!r}, which promptkit must not write")
                content = None if found is None else base64.b64decode(found, validate=True)
                return Step(path, content, wanted, new_folders)
        raise ValueError

    def _other_version(self, version: object) -> PromptkitError:
        message = f"has format version {version!r}; this promptkit reads {FORMAT_VERSION}"
        remedy = "Run the command again with the release of promptkit that was stopped."
        return PromptkitError(Problem(message, remedy, file=show_path(self.file)))

    def _refusal(self, message: str) -> PromptkitError:
        remedy = f"Delete {show_path(self.folder)}, then check the project with `promptkit lint`."
        return PromptkitError(Problem(message, remedy, file=show_path(self.file)))


_under_way: dict[Path, list[Step]] = {}
"""The steps of each journal that this process is writing. The mutex guards it."""


class FileEdit(NamedTuple):
    """What was read in a file, and what it should hold. None stands for no file."""

    path: Path
    found: bytes | None
    wanted: bytes | None

    def make(self, drafts: Path) -> None:
        """Raises `FileChanged` if the file no longer holds what was found."""
        if self.wanted is None:
            if self.found is not None:
                remove_file(self.path, was=self.found)
        elif self.wanted != self.found:
            write_atomic(self.path, self.wanted, was=self.found, drafts=drafts)


class RememberingTree(DiskTree):
    """A folder whose files are read once, so that an edit is checked against that reading."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._read: dict[str, bytes | None] = {}
        self._entries = functools.cache(super().entries)
        self._real_path = functools.cache(super().real_path)

    def entries(self, folder: str) -> Mapping[str, bool]:
        return self._entries(folder)

    def real_path(self, path: str) -> str:
        return self._real_path(path)

    def read(self, path: str, *, confined: bool = True) -> bytes | None:
        if confined:
            self._confine(path)
        if path not in self._read:
            self._read[path] = super().read(path, confined=confined)
        return self._read[path]

    def found(self, path: str) -> bytes | None:
        """What was read at `path`. None if there was no file, or if it was never read."""
        return self._read.get(path)

    def edit(self, path: str, wanted: str | None) -> FileEdit:
        """A file that was never read must not exist."""
        if path not in self._read:
            self._confine(path)
        content = None if wanted is None else wanted.encode()
        return FileEdit(Path(self._native(path)), self.found(path), content)


@contextmanager
def writing(root: Path) -> Iterator[None]:
    """Hold off other writers, after undoing what a killed one left half done."""
    with exclusive():
        recover(root)
        yield


def recover(root: Path) -> bool:
    """Undo what a killed command left half done, and say whether there was anything."""
    with exclusive():
        journal = Journal(root)
        if journal.file in _under_way or not os.path.lexists(journal.folder):
            return False
        steps = journal.steps()
        _refuse_edited(journal, steps)
        _undo(journal, steps)
    if steps:
        names = listing([show_path(step.path) for step in steps])
        logging.getLogger("promptkit").warning("Undid a stopped command's edits: %s", names)
    return bool(steps)


@contextmanager
def all_or_nothing(root: Path, edits: Sequence[FileEdit], command: str) -> Iterator[None]:
    """Make the edits in order, and undo them if one fails, or the `with` block raises.

    No file is replaced or restored that someone else has changed in the meantime. Inside another
    such block, the edits become part of that one's. After a kill, readers are told to run
    `command`, such as `pack add`, again.
    """
    with writing(root):
        for edit in edits:
            require_unchanged(edit.path, edit.found)
        if not (due := [edit for edit in edits if edit.wanted != edit.found]):
            yield
            return
        journal = Journal(root)
        with _journalled(journal, command) as steps:
            for edit in due:
                path = Path(os.path.normpath(edit.path))
                steps.append(Step(path, edit.found, _digest(edit.wanted), len(_absent_above(path))))
                journal.add(steps[-1])
                edit.make(journal.folder)
            yield


def make_all(root: Path, edits: Sequence[FileEdit], command: str) -> None:
    """As `all_or_nothing`, with nothing else to do."""
    with all_or_nothing(root, edits, command):
        pass


def new_file(path: Path, content: str | bytes) -> list[FileEdit]:
    """The edit that writes this file, or none if something is there already."""
    data = content.encode() if isinstance(content, str) else content
    return [] if os.path.lexists(path) else [FileEdit(path, None, data)]


@contextmanager
def _journalled(journal: Journal, command: str) -> Iterator[list[Step]]:
    if journal.file in _under_way:
        yield _under_way[journal.file]
        return
    new_folders = _absent_above(journal.folder)
    steps: list[Step] = []
    try:
        _under_way[journal.file] = steps
        journal.start(command)
        yield steps
    except BaseException:
        with suppress(PromptkitError):  # The journal then stays, for the next command.
            _undo(journal, steps)
        _remove_if_empty(new_folders)
        raise
    finally:
        del _under_way[journal.file]
    journal.discard()


class _Touched(NamedTuple):
    """A file that steps name: what it held before the first of them, and what it holds now."""

    path: Path
    before: bytes | None
    now: bytes | None
    is_edited: bool
    """Whether it holds text that is neither what was there nor what promptkit wrote."""


def _touched(steps: Sequence[Step]) -> Iterator[_Touched]:
    """The last first. Each is read when its turn comes."""
    by_path: dict[Path, list[Step]] = {}
    for step in steps:
        by_path.setdefault(step.path, []).append(step)
    for path, own in reversed(by_path.items()):
        before, now = own[0].found, read_file(path, show_path(path))
        known = {None, _digest(before), *(step.wanted_sha256 for step in own)}
        yield _Touched(path, before, now, _digest(now) not in known)


def _refuse_edited(journal: Journal, steps: Sequence[Step]) -> None:
    """An edit of a half-written project may rest on the very files that would be undone."""
    files = [file for file in _touched(steps) if file.now != file.before]
    edited = [file for file in files if file.is_edited]
    if 0 < len(edited) < len(files):
        message = "was edited after a command was stopped while writing it"
        remedy = (
            "Move it out of the project, run this again, and then make your edit again. "
            f"Or, to keep every file as it is, delete {show_path(journal.folder)}."
        )
        raise CheckFailed(*(Problem(message, remedy, file=show_path(f.path)) for f in edited))


def _undo(journal: Journal, steps: Sequence[Step]) -> None:
    """This can be killed and begun again at any point."""
    for file in _touched(steps):
        if not file.is_edited:
            with suppress(FileChanged):
                FileEdit(file.path, file.now, file.before).make(journal.folder)
    for step in reversed(steps):
        _remove_if_empty(step.path.parents[: step.new_folders])
    journal.discard()


def _digest(content: bytes | None) -> str | None:
    return None if content is None else sha256(content)


def _absent_above(path: Path) -> list[Path]:
    return [*itertools.takewhile(lambda folder: not os.path.lexists(folder), path.parents)]


def _remove_if_empty(folders: Sequence[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
