"""The user's files that take part in a trial: their function's, and their MCP servers'."""

import glob
import json
import os
import posixpath
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import attrs

from promptkit.cases.workspace import MAX_BYTES, MAX_FILES
from promptkit.compose.layout import EVALS, EVIDENCE, RESULTS
from promptkit.errors import Problem, PromptkitError
from promptkit.files.text import sha256
from promptkit.files.tree import read_file, show_path

MODULE_NAMES = "*.py"
"""As a file's name, it stands for the list of its folder's modules."""


@attrs.frozen
class OwnFiles:
    """Files as they were when a run was planned, by their path from the project's root."""

    root: Path = attrs.field(eq=False)
    files: dict[str, bytes] = attrs.field(eq=False, repr=False)
    sha256: str
    """The same in a clone with other line endings."""

    @classmethod
    def read(cls, root: Path, names: Iterable[str]) -> "OwnFiles":
        """Those of the named files that exist."""
        files, total = {}, 0
        for name in sorted(set(names)):
            if (data := _read(root / name)) is not None:
                files[name] = data
                if (total := total + len(data)) > MAX_BYTES or len(files) > MAX_FILES:
                    limit = f"{MAX_FILES:,} files or {MAX_BYTES >> 20} MiB"
                    message = f"`harness_files` is over the limit of {limit}"
                    raise PromptkitError(Problem(message, "List fewer files."))
        hashes = {name: content_sha256(data) for name, data in files.items()}
        return cls(root, files, sha256(json.dumps(hashes)))

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """A root that has these very files: the project's, or else a copy, as on a dask worker."""
        is_there = (_read(self.root / name) == data for name, data in self.files.items())
        if self.root.is_dir() and all(is_there):
            yield self.root
            return
        with tempfile.TemporaryDirectory(prefix="promptkit-") as top:
            # The whole path is kept, since a name may start with `..`.
            root = Path(top, *self.root.parts[1:])
            root.mkdir(parents=True, exist_ok=True)
            for name, data in self.files.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_bytes(data)
                (root / name).chmod(0o700)
            yield root


def content_sha256(data: bytes) -> str:
    """The same for a text with either kind of line ending."""
    return sha256(data if b"\0" in data else data.replace(b"\r\n", b"\n"))


def file_sha256(path: Path) -> str | None:
    """None if there is no such file."""
    if path.name == MODULE_NAMES:
        return sha256(json.dumps(sorted(file.name for file in path.parent.glob(MODULE_NAMES))))
    data = _read(path)
    return None if data is None else content_sha256(data)


def from_root(root: Path, path: Path) -> str:
    """How `OwnFiles` names a path. It may lead out of the project."""
    return Path(os.path.relpath(path, root)).as_posix()


def function_file(root: Path, file: str, *first: Path) -> str | None:
    """The FILE of FILE.py:FUNCTION, which is looked for in `first`, in evals/ and at the root."""
    places = (folder / file for folder in (*first, root / EVALS, root))
    return next((from_root(root, p.resolve()) for p in places if os.path.isfile(p)), None)


def matching_files(root: Path, pattern: str) -> list[str]:
    """The files that a path or a glob from the root stands for. A folder brings all in it."""
    literal = glob.escape(pattern) if (root / pattern).exists() else pattern
    found = (
        posixpath.normpath(Path(name).as_posix())
        for wanted in (literal, f"{literal}/**")
        for name in glob.iglob(wanted, root_dir=root, recursive=True)
    )
    return [
        name
        for name in found
        if (root / name).is_file()
        and "__pycache__" not in name.split("/")
        and not name.startswith((f"{RESULTS}/", f"{EVIDENCE}/"))
    ]


def _read(path: Path) -> bytes | None:
    return read_file(path, show_path(path)) if os.path.isfile(path) else None
