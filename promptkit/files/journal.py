"""The record of the edits that a command has begun, from which they can be undone.

It is a file of JSON lines: the format's version with the command and git's `HEAD`, and then one
line for each edit, written before the edit is made. It lies in a folder that git ignores, with the
new files' drafts.
"""

import base64
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from promptkit.errors import Problem, PromptkitError
from promptkit.files.git import git_paths, head_commit, work_tree
from promptkit.files.tree import JOURNAL, show_path, unreadable
from promptkit.files.write import unwritable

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
