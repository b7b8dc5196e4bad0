"""Reading a project out of git's index or history, without a checkout."""

import os
import posixpath
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple, cast

from promptkit.errors import Problem, PromptkitError
from promptkit.files.tree import DiskTree, Tree, as_utf8, refuse_oversized, show_path

_LINK_MODE = "120000"
_SUBMODULE_MODE = "160000"
_MAX_LINKS = 40


def git(folder: Path, *args: str, stdin: bytes = b"", fine: tuple[int, ...] = (0,)) -> str:
    """The output of a git command run in `folder`. Paths are literal, never patterns.

    Raises unless its exit code is one of `fine`.
    """
    with _start(folder, *args) as process:
        output, complaint = process.communicate(stdin)
    if process.returncode not in fine:
        reason = os.fsdecode(complaint).strip().partition("\n")[0].removeprefix("fatal: ")
        remedy = "This needs a git repository that holds the project."
        raise PromptkitError(Problem(f"git says: {reason}", remedy, file=show_path(folder)))
    return os.fsdecode(output)


def git_paths(folder: Path, command: str, *args: str, stdin: bytes = b"") -> list[str]:
    """The NUL-separated records of a git command."""
    return git(folder, command, "-z", *args, stdin=stdin).split("\0")[:-1]


def work_tree(folder: Path) -> Path | None:
    """The top of the git work tree that `folder` lies in."""
    return next((top for top in (folder, *folder.parents) if (top / ".git").exists()), None)


@contextmanager
def snapshot(root: Path, revision: str | None = None) -> Iterator[Tree]:
    """The project at `root` as `revision` holds it, or with None, as the index does."""
    git(root, "rev-parse", "--git-dir")
    commit = None if revision is None else _commit(root, revision)
    with _start(root, "cat-file", "--batch") as objects:
        yield _GitTree(root, revision, commit, objects)


def file_versions(
    root: Path, path: str, commits: Iterable[str]
) -> Iterator[tuple[str, bytes | None]]:
    """Each commit, with the bytes that it has at `path`, or None if it has no such file."""
    with _start(root, "cat-file", "--batch") as objects:
        for commit in commits:
            yield commit, _read_blob(objects, f"{commit}:./{path}")


def _read_blob(objects: "subprocess.Popen[bytes]", name: str) -> bytes | None:
    requests, replies = cast(IO[bytes], objects.stdin), cast(IO[bytes], objects.stdout)
    requests.write(f"{name}\n".encode())
    requests.flush()
    header = replies.readline().split()
    # The reply is consumed even if refused, or the next one would be read out of step.
    content = replies.read(int(header[2]) + 1)[:-1] if len(header) == 3 else None
    return content if header[1:2] == [b"blob"] else None


def _commit(root: Path, revision: str) -> str:
    try:
        return git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")[:-1]
    except PromptkitError:
        remedy = "Name one commit, branch or tag, not a range. In a shallow clone, fetch it first."
        raise PromptkitError(Problem(f"git has no revision {revision!r}", remedy)) from None


def _start(folder: Path, *args: str) -> "subprocess.Popen[bytes]":
    environment = dict(os.environ)
    # In a linked work tree, hooks get GIT_DIR, which makes git take any subfolder for the top.
    if "GIT_WORK_TREE" not in environment:
        environment.pop("GIT_DIR", None)
    pipe = subprocess.PIPE
    try:
        return subprocess.Popen(
            ["git", "--literal-pathspecs", "-C", folder, *args],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=environment,
        )
    except OSError as error:
        raise PromptkitError(Problem(f"cannot run git: {error.strerror}", "Install git.")) from None


class _Blob(NamedTuple):
    mode: str
    id: str
    unmerged: bool


class _GitTree(Tree):
    """Lists each top-level entry when first asked, so a large repository costs nothing extra."""

    def __init__(
        self,
        root: Path,
        revision: str | None,
        commit: str | None,
        objects: "subprocess.Popen[bytes]",
    ) -> None:
        self._disk = DiskTree(root)
        self._revision = revision
        self._commit = commit
        self._objects = objects
        self._listed: set[str] = set()
        self._blobs: dict[str, _Blob] = {}
        self._folders: dict[str, set[str]] = {}

    def entries(self, folder: str) -> Mapping[str, bool]:
        real = self._resolve(folder, confined=True)
        return {name: self._is_folder(f"{real}/{name}") for name in self._folders.get(real, ())}

    def read(self, path: str, *, confined: bool = True) -> bytes | None:
        blob = self._blobs.get(self._resolve(path, confined=confined))
        return None if blob is None else self._content(blob, path)

    def show(self, path: str) -> str:
        shown = self._disk.show(path)
        return shown if self._revision is None else f"{self._revision}:{shown}"

    def real_path(self, path: str) -> str:
        return self._resolve(path, confined=True)

    def _is_folder(self, path: str) -> bool:
        try:
            return self._resolve(path, confined=True) in self._folders
        except PromptkitError:
            return False  # A bad link is reported if it is ever read.

    def _resolve(self, path: str, *, confined: bool) -> str:
        """`path` with the links in it followed."""
        real, links = "", 0
        pending = path.split("/")[::-1]
        while pending:
            real = posixpath.normpath(posixpath.join(real, pending.pop()))
            if real.rpartition("/")[2] in (".", ".."):
                if confined and real != ".":
                    raise self._escapes(path)
                continue
            self._list(real)
            blob = self._blobs.get(real)
            if blob and blob.mode == _LINK_MODE:
                target = self._content(blob, path).decode(errors="surrogateescape")
                if posixpath.isabs(target):
                    raise self._escapes(path)
                if (links := links + 1) > _MAX_LINKS:
                    raise self.error(path, "links form a loop", "Replace the link with a file.")
                real = posixpath.dirname(real)
                pending += target.split("/")[::-1]
        return real

    def _list(self, path: str) -> None:
        names = path.split("/")
        top = "/".join(names[: names.count("..") + 1])
        if top in self._listed:
            return
        self._listed.add(top)
        command = ("ls-tree", "-r", self._commit) if self._commit else ("ls-files", "--stage")
        for record in git_paths(self._disk.root, *command, "--", top):
            details, _, file = as_utf8(record).partition("\t")
            mode, second, third = details.split()
            if mode == _SUBMODULE_MODE:
                continue
            # ls-tree gives "mode type id"; ls-files gives "mode id stage".
            blob = _Blob(mode, third, False) if self._commit else _Blob(mode, second, third != "0")
            self._blobs[file] = blob
            while "/" in file:
                file, _, name = file.rpartition("/")
                self._folders.setdefault(file, set()).add(name)

    def _content(self, blob: _Blob, path: str) -> bytes:
        if blob.unmerged:
            raise self.error(path, "has a merge conflict", "Resolve it, then `git add` the file.")
        if (content := _read_blob(self._objects, blob.id)) is None:
            raise self.error(path, "git lacks this file's content", "Run `git fetch`.")
        refuse_oversized(len(content), self.show(path))
        return content
