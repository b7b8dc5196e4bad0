"""The files that every trial starts with, read once."""

import json
import os
import re
import shutil
import stat
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import attrs

from promptkit.cases.layout import ANNOTATIONS, is_case_folder
from promptkit.compose.layout import EVALS, EVIDENCE, PROOFS, WORKSPACE
from promptkit.errors import Problem, PromptkitError
from promptkit.files.checkout import require_checked_out, staged_modes, switched_off
from promptkit.files.git import EXECUTABLE_MODE, LINK_MODE, git_paths, unignored_files, work_tree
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
    sha256_on_disk: str | None = attrs.field(default=None, eq=False)
    """The hash with the disk's file modes, where git's differ. Older records have this one."""

    @classmethod
    def of(cls, files: dict[str, WorkspaceFile]) -> "Workspace":
        listing = [(path, file.kind, sha256(file.data)) for path, file in sorted(files.items())]
        return cls(files, sha256(json.dumps(listing)))

    def joined(self, other: "Workspace") -> "Workspace":
        """With the other's files in place of any that are in their way, links too."""
        if not other.files:
            return self
        taken = {str(up) for name in other.files for up in PurePosixPath(name).parents}
        below = tuple(f"{name}/" for name in other.files)
        kept = {n: f for n, f in self.files.items() if n not in taken and not n.startswith(below)}
        return Workspace.of(kept | other.files)

    def has_hash(self, digest: str) -> bool:
        return digest in (self.sha256, self.sha256_on_disk)


NO_FILES = Workspace.of({})


def is_never_copied(path: str) -> bool:
    """Whether it may hold a secret, or what an agent under test must not see."""
    return any(map(_NEVER_COPIED.fullmatch, path.split("/")))


def project_workspace(
    root: Path, named: Path | None = None, tests: Path | None = None
) -> Workspace:
    """The named folder, else evals/workspace, without the tests and results that it may hold."""
    folder = named or root / WORKSPACE
    require_checked_out(folder)
    if folder.is_dir():
        results = (root / name for name in (EVALS, EVIDENCE, PROOFS))
        return read_workspace(folder, without=[*results, *filter(None, [tests])])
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
        if is_never_copied(name):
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
    on_disk = Workspace.of(files)
    if shutil.which("git") and (lacking := switched_off(folder)):
        stored = Workspace.of(dict(_as_git_has_them(files, folder, lacking)))
        return attrs.evolve(stored, sha256_on_disk=on_disk.sha256)
    return on_disk


def _as_git_has_them(
    files: dict[str, WorkspaceFile], folder: Path, lacking: set[str]
) -> Iterator[tuple[str, WorkspaceFile]]:
    """The files as any clone gets them, where this disk has no file modes or no links."""
    modes = staged_modes(folder)
    for name, file in files.items():
        if file.kind == "link":
            yield name, file
        elif "core.symlinks" in lacking and modes.get(name) == LINK_MODE and b"\0" not in file.data:
            if link := _link(folder / name, os.fsdecode(file.data), folder):
                yield name, link
        elif "core.filemode" in lacking:
            is_executable = modes.get(name) == EXECUTABLE_MODE
            yield name, file._replace(kind="executable" if is_executable else "file")
        else:
            yield name, file


def _link(path: Path, target: str, folder: Path) -> WorkspaceFile | None:
    real = Path(os.path.realpath(path.parent / target))
    if not real.is_relative_to(folder):
        return None
    return WorkspaceFile(os.fsencode(os.path.relpath(real, path.parent)), "link")


def _read(path: Path, folder: Path) -> WorkspaceFile | None:
    if path.is_symlink():
        return _link(path, path.name, folder)
    if not Path(os.path.realpath(path)).is_relative_to(folder):
        return None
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
    return unignored_files(folder)
