"""A read-only view of a project's files: on disk, in a package, or as a write would leave them."""

import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from promptkit.errors import Problem, PromptkitError
from promptkit.files.text import decode, sha256

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

MAX_FILE_BYTES = 64 * 2**20
MAX_FOLDER_DEPTH = 32
JOURNAL = ".promptkit-unfinished/journal"
"""There while a command is changing a project's files, and after it was killed at that."""

_NEVER_KEPT = (".git", "node_modules", "__pycache__", ".DS_Store")

Mode = Literal["file", "executable", "link", "repository"]
"""The last is a folder with a git repository of its own."""


class File(NamedTuple):
    """A file as it was read. The bytes of a link are its target."""

    path: str
    mode: Mode
    data: bytes
    sha256: str

    @classmethod
    def of(cls, path: str, mode: Mode, data: bytes) -> "File":
        return cls(path, mode, data, sha256(data))


class Tree(ABC):
    """Files by their `/`-separated path from the project's root."""

    disk: "DiskTree | None" = None
    """The folder on disk that has these files, if there is one."""

    @abstractmethod
    def entries(self, folder: str) -> Mapping[str, bool]:
        """Each name in `folder`, spelled as stored, and whether it is a folder. Empty if absent."""

    @abstractmethod
    def read(self, path: str, *, confined: bool = True) -> bytes | None:
        """The file's bytes, or None if absent. If `confined`, no link may lead out of the root."""

    @abstractmethod
    def show(self, path: str) -> str:
        """How a message names the file."""

    def real_path(self, path: str) -> str:
        """A path that is the same for a file and for every link to it."""
        return path

    def walk(self, top: str) -> Iterator[tuple[str, Mapping[str, bool]]]:
        """`top` and each folder below it, with its entries. Skips hidden folders and loops."""
        pending: list[tuple[str, tuple[str, ...]]] = [(top, ())]
        while pending:
            folder, above = pending.pop()
            if len(above) <= MAX_FOLDER_DEPTH and (real := self.real_path(folder)) not in above:
                yield folder, (entries := self.entries(folder))
                below = (n for n in sorted(entries, reverse=True) if entries[n] and n[0] != ".")
                pending += ((f"{folder}/{name}", (*above, real)) for name in below)

    def files(self, tops: Collection[str]) -> dict[str, Mode]:
        """Each file at or below these paths, but for caches. No link is followed."""
        found: dict[str, Mode] = {}
        pending = [*tops]
        for path in pending:
            if mode := self.mode(path):
                found[path] = mode
            elif path.count("/") < MAX_FOLDER_DEPTH:
                names = (name for name in self.entries(path) if name not in _NEVER_KEPT)
                pending += (f"{path}/{name}".removeprefix("./") for name in names)
        return found

    def mode(self, path: str) -> Mode | None:
        """None for a folder, and where there is nothing."""
        return None if self.read(path) is None else "file"

    def reaches(self, path: str) -> bool:
        """Whether a normalised path stays in the project, or in the git work tree around it."""
        return path.partition("/")[0] not in ("", "..")

    def content(self, path: str, mode: Mode) -> bytes:
        """The bytes of one of `files`, or with the mode `link`, its target."""
        if (data := self.read(path, confined=False)) is None:
            raise self.error(path, "no such file, or a broken link", "Restore the file.")
        return data

    def text(self, path: str) -> str:
        """The exact text of a file that must exist."""
        data = self.read(path)
        if data is None:
            raise self.error(path, "no such file, or a broken link", "Restore the file.")
        return decode(data, self.show(path))

    def error(self, path: str, message: str, remedy: str) -> PromptkitError:
        return PromptkitError(Problem(message, remedy, file=self.show(path)))

    def _escapes(self, path: str) -> PromptkitError:
        remedy = "Replace the link with a copy of its target."
        return self.error(path, "a link leads out of the project", remedy)


class DiskTree(Tree):
    """A folder on disk. Its files' names are UTF-8, whatever the locale."""

    def __init__(self, root: Path) -> None:
        """Raises if a killed command left the folder half written."""
        self.root = root.resolve()
        self.disk = self
        self._inside = os.path.join(self.root, "")
        self._shown = show_path(self.root)
        if os.path.lexists(self._inside + JOURNAL):
            self._wait_until_whole()

    def _wait_until_whole(self) -> None:
        import shlex

        from promptkit.files.mutex import exclusive, is_writing

        if is_writing():
            return
        with exclusive():
            if os.path.lexists(self._inside + JOURNAL):
                stopped = f"{self._stopped_command()} was stopped while writing"
                undo = f"promptkit recover {shlex.quote(self._shown)}"
                message = f"{stopped}, so the project is half written"
                remedy = f"Run that command again. To only undo what it began, run `{undo}`."
                raise self.error(os.path.dirname(JOURNAL), message, remedy)

    def _stopped_command(self) -> str:
        """As the journal names it. It may be anyone's file, so only a plain name is repeated."""
        with suppress(PromptkitError):
            journal = read_file(self._inside + JOURNAL, JOURNAL) or b""
            if named := re.search(rb'"command": "([a-z ]{1,20})"', journal):
                return f"`promptkit {named[1].decode()}`"
        return "a command"

    def entries(self, folder: str) -> Mapping[str, bool]:
        try:
            with os.scandir(self._confine(folder)) as found:
                entries = {entry.name: _is_folder(entry) for entry in found}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise unreadable(self.show(folder), error) from None
        if "".join(entries).isascii():
            return entries
        return {as_utf8(name): is_folder for name, is_folder in entries.items()}

    def read(self, path: str, *, confined: bool = True) -> bytes | None:
        return read_file(self._confine(path) if confined else self._native(path), self.show(path))

    def mode(self, path: str) -> Mode | None:
        try:
            bits = os.lstat(self._native(path)).st_mode
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise unreadable(self.show(path), error) from None
        if stat.S_ISREG(bits):
            return "executable" if bits & stat.S_IXUSR else "file"
        return "link" if stat.S_ISLNK(bits) else None

    def reaches(self, path: str) -> bool:
        if super().reaches(path):
            return True
        tops = (top for top in (self.root, *self.root.parents) if os.path.exists(top / ".git"))
        return Path(os.path.normpath(self.root / path)).is_relative_to(next(tops, self.root))

    def content(self, path: str, mode: Mode) -> bytes:
        # Where git makes no links, it writes the target into a plain file.
        if mode == "link" and os.path.islink(native := self._native(path)):
            return os.fsencode(os.readlink(native))
        return super().content(path, mode)

    def show(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._shown, path))

    def real_path(self, path: str) -> str:
        """Where the file is on disk, with links followed."""
        return os.path.realpath(self._native(path))

    def _native(self, path: str) -> str:
        return self._inside + os.fsdecode(path.encode(errors="surrogateescape"))

    def _confine(self, path: str) -> str:
        real = self.real_path(path)
        if not (real + os.sep).startswith(self._inside):
            raise self._escapes(path)
        return real


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """Only a link costs a call to the system, and one that leads nowhere is no folder."""
    try:
        return entry.is_dir()
    except OSError:
        return False


def as_utf8(name: str) -> str:
    """A name from the system as every tree spells it, whatever the locale."""
    return os.fsencode(name).decode(errors="surrogateescape")


def path_from(root: Path, path: Path) -> str:
    """How a tree at `root` names a path. It may lead out of the tree."""
    return as_utf8(Path(os.path.relpath(path, root)).as_posix())


class PackageTree(Tree):
    """Package data that is no plain folder, such as a zipped wheel or a namespace package."""

    def __init__(self, root: "Traversable") -> None:
        self._root = root

    def entries(self, folder: str) -> Mapping[str, bool]:
        found = self._find(folder)
        return {entry.name: entry.is_dir() for entry in found.iterdir()} if found.is_dir() else {}

    def read(self, path: str, *, confined: bool = True) -> bytes | None:
        found = self._find(path)
        return found.read_bytes() if found.is_file() else None

    def show(self, path: str) -> str:
        return f"{self._root.name}/{path}"

    def _find(self, path: str) -> "Traversable":
        found = self._root
        for name in path.split("/"):
            found = found if name in ("", ".") else found / name
        return found


def read_file(path: str | Path, shown: str) -> bytes | None:
    """A regular file's bytes, or None if there is nothing at `path`."""
    try:
        size = os.stat(path).st_size
        # Opening a named pipe would wait forever.
        if not os.path.isfile(path):
            raise PromptkitError(Problem("not a regular file", "Name a file.", file=shown))
        refuse_oversized(size, shown)
        with open(path, "rb") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise unreadable(shown, error) from None


def read_text(path: Path) -> str:
    """The exact text of a file that the user named."""
    data = read_file(path, str(path))
    if data is None:
        raise PromptkitError(Problem("no such file", "Check the path.", file=str(path)))
    return decode(data, str(path))


def refuse_oversized(size: int, shown: str) -> None:
    if size > MAX_FILE_BYTES:
        message = f"{size:,} bytes is over the limit of {MAX_FILE_BYTES >> 20} MiB"
        raise PromptkitError(Problem(message, "Check that it is the file you meant.", file=shown))


def unreadable(shown: str, error: OSError) -> PromptkitError:
    remedy = "Check the path and permissions."
    return PromptkitError(Problem(f"cannot read: {error.strerror}", remedy, file=shown))


def show_path(path: Path) -> str:
    """An absolute path as the user would type it: relative, if it is below the current folder."""
    try:
        return str(path.relative_to(Path.cwd()))
    except (ValueError, FileNotFoundError):
        return str(path)


class OverlayTree(Tree):
    """`base` with the texts of `files` in their place. None stands for a file that is gone."""

    def __init__(self, base: Tree, files: Mapping[str, str | None]) -> None:
        self._base = base
        self.disk = base.disk
        self._texts = {path: text for path, text in files.items() if text is not None}
        self._removed = files.keys() - self._texts.keys()
        self._folders: dict[str, dict[str, bool]] = {}
        for path in self._texts:
            names = path.split("/")
            for depth, name in enumerate(names):
                entries = self._folders.setdefault("/".join(names[:depth]), {})
                entries[name] = depth < len(names) - 1

    def entries(self, folder: str) -> Mapping[str, bool]:
        entries = self._base.entries(folder).items()
        kept = {name: kind for name, kind in entries if f"{folder}/{name}" not in self._removed}
        return kept | self._folders.get(folder, {})

    def read(self, path: str, *, confined: bool = True) -> bytes | None:
        if path in self._texts:
            return self._texts[path].encode()
        return None if path in self._removed else self._base.read(path, confined=confined)

    def reaches(self, path: str) -> bool:
        return self._base.reaches(path)

    def content(self, path: str, mode: Mode) -> bytes:
        return self._base.content(path, mode)

    def show(self, path: str) -> str:
        return self._base.show(path)

    def real_path(self, path: str) -> str:
        return self._base.real_path(path)
