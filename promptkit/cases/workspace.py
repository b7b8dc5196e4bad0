"""The files that every trial starts with, read once."""

import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import attrs

from promptkit.cases.layout import ANNOTATIONS, is_case_folder
from promptkit.compose.layout import EVALS, EVIDENCE, WORKSPACE
from promptkit.errors import Problem, PromptkitError
from promptkit.files.git import git, git_paths, work_tree
from promptkit.files.text import sha256
from promptkit.files.tree import read_file, show_path

MAX_FILES = 50_000
MAX_BYTES = 256 * 2**20

_NEVER_COPIED = re.compile(
    r"(?i)\.git|eval\.yaml|\.envrc|.*\.env|\.env\.(?!example$|sample$|template$).*"
)


class WorkspaceFile(NamedTuple):
    """A file's bytes, or for a link, its target."""

    data: bytes
    kind: str = "file"
    """`file`, `executable` or `link`."""


@attrs.frozen
class Workspace:
    """Files by their `/`-separated path."""

    files: dict[str, WorkspaceFile] = attrs.field(eq=False, repr=False)
    sha256: str

    @classmethod
    def of(cls, files: dict[str, WorkspaceFile]) -> "Workspace":
        listing = [(path, file.kind, sha256(file.data)) for path, file in sorted(files.items())]
        return cls(files, sha256(json.dumps(listing)))


NO_FILES = Workspace.of({})


def project_workspace(
    root: Path, named: Path | None = None, tests: Path | None = None
) -> Workspace:
    """The named folder, else evals/workspace, without the tests and results that it may hold."""
    folder = named or root / WORKSPACE
    if folder.is_dir():
        return read_workspace(
            folder, without=[root / EVALS, root / EVIDENCE, *filter(None, [tests])]
        )
    if named:
        raise PromptkitError(Problem("no such folder", "Check --workspace.", file=str(named)))
    return NO_FILES


def read_workspace(folder: Path, *, without: Collection[Path] = ()) -> Workspace:
    """The folder less what git ignores, `.git`, `.env` files, cases' answers and `without`.

    A link is kept only if it leads to somewhere inside the folder.
    """
    folder = folder.resolve()
    hidden = [path.resolve() for path in without if not folder.is_relative_to(path.resolve())]
    files: dict[str, WorkspaceFile] = {}
    total = 0
    for name in _candidates(folder):
        path = folder / name
        if any(map(_NEVER_COPIED.fullmatch, name.split("/"))):
            continue
        if path.name == ANNOTATIONS and is_case_folder(path.parent):
            continue
        if any(map(path.is_relative_to, hidden)) or (file := _read(path, folder)) is None:
            continue
        files[name] = file
        if (total := total + len(file.data)) > MAX_BYTES or len(files) > MAX_FILES:
            message = (
                f"over the limit of {MAX_FILES:,} files or {MAX_BYTES >> 20} MiB for a workspace"
            )
            remedy = "Name a smaller folder, or have git ignore what the agent does not need."
            raise PromptkitError(Problem(message, remedy, file=show_path(folder)))
    return Workspace.of(files)


def _read(path: Path, folder: Path) -> WorkspaceFile | None:
    target = Path(os.path.realpath(path))
    if not target.is_relative_to(folder):
        return None
    if path.is_symlink():
        return WorkspaceFile(os.fsencode(os.path.relpath(target, path.parent)), "link")
    data = read_file(path, show_path(path)) if path.is_file() else None
    if data is None:
        return None
    return WorkspaceFile(data, "executable" if path.stat().st_mode & stat.S_IXUSR else "file")


def _candidates(folder: Path) -> Iterator[str]:
    names = _not_ignored(folder) if shutil.which("git") else sorted(os.listdir(folder))
    for name in (name.rstrip("/") for name in names):
        # git lists a repository inside this one as a single entry.
        if (folder / name).is_dir() and not (folder / name).is_symlink() and name != ".git":
            yield from (f"{name}/{inner}" for inner in _candidates(folder / name))
        else:
            yield name


def _not_ignored(folder: Path) -> list[str]:
    listing = ("ls-files", "--cached", "--others", "--exclude-standard")
    if work_tree(folder) and (names := [n for n in git_paths(folder, *listing) if n != "./"]):
        return names
    # Outside a repository, or in a folder that is ignored as a whole, its own rules still hold.
    with tempfile.TemporaryDirectory() as scratch:
        git(Path(scratch), "init", "--quiet", "--bare")
        return git(folder, f"--git-dir={scratch}", "--work-tree=.", *listing, "-z").split("\0")[:-1]
