"""The user's files that take part in a trial, and the project's modules that they import."""

import ast
import glob
import json
import os
import posixpath
import tempfile
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import attrs

from promptkit.cases.workspace import MAX_BYTES, MAX_FILES
from promptkit.compose.layout import EVALS, EVIDENCE, PROOFS, RESULTS
from promptkit.errors import Problem, PromptkitError
from promptkit.files.git import git_paths, work_tree
from promptkit.files.text import sha256
from promptkit.files.tree import read_file, show_path


def import_root(file: Path) -> Path:
    """The folder from which a file is imported: its own, or the one above its package."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").is_file())


def imported_paths(root: Path, files: Collection[Path]) -> set[Path]:
    """Every file and folder that these files may import, directly or not. Most do not exist.

    A module is looked for beside the files, at the root and in src/.
    """
    pending = [file for file in files if file.suffix == ".py"]
    folders = {root, root / "src", *(f.parent for f in pending), *map(import_root, pending)}
    paths: set[Path] = set()
    for file in pending:
        found = {file.parent / "__init__.py", file.parent.parent / "__init__.py"} - paths
        if not (file.parent / "__init__.py").is_file():
            found.discard(file.parent.parent / "__init__.py")
        for level, names in _imports(file):
            for start in file.parents[level - 1 : level] if level else folders:
                found.update(_places(start, names))
        pending += (path for path in found - paths if path.suffix == ".py" and path.is_file())
        paths |= found
    return paths


def not_ignored(root: Path, names: Collection[str]) -> list[str]:
    """Without the files that git ignores. They are in no clone, so no evidence can rest on them."""
    ignored: set[str] = set()
    if names and work_tree(root):
        with suppress(PromptkitError):
            listing = ("ls-files", "--others", "--exclude-standard")
            found = git_paths(root, *listing, "--ignored", "--", *names)
            # In a project that is ignored as a whole, being ignored means nothing.
            if found and git_paths(root, *listing, "--cached"):
                ignored.update(found)
    return [name for name in names if name not in ignored]


def _imports(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Of each import, also inside a function: its leading dots, and its dotted name in parts."""
    try:
        with warnings.catch_warnings(action="ignore"):
            code = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return  # Python says what is wrong if the file is ever imported.
    for node in ast.walk(code):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = node.module.split(".") if node.module else []
            yield from ((node.level, [*module, alias.name]) for alias in node.names)


def _places(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    for name in names:
        if name in ("*", "promptkit") or not folder.is_dir():
            return
        yield from (folder / f"{name}.py", folder / name, folder / name / "__init__.py")
        folder /= name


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
        and not name.startswith((f"{RESULTS}/", f"{EVIDENCE}/", f"{PROOFS}/"))
    ]


def _read(path: Path) -> bytes | None:
    return read_file(path, show_path(path)) if os.path.isfile(path) else None
