"""Running git, and reading a project out of its index or history without a checkout."""

import os
import posixpath
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple, cast

from promptkit.errors import Problem, PromptkitError
from promptkit.files.git_places import (
    common_dir,
    environment_for,
    environment_without_repository,
    git_dir,
)
from promptkit.files.git_places import work_tree as work_tree
from promptkit.files.tree import DiskTree, Tree, as_utf8, refuse_oversized, show_path, unreadable

LINK_MODE = "120000"
EXECUTABLE_MODE = "100755"
_SUBMODULE_MODE = "160000"
_MAX_LINKS = 40
_NEED_NO_HISTORY = ("ls-files", "check-ignore", "check-attr", "grep")


def git(folder: Path, *args: str, stdin: bytes = b"", fine: tuple[int, ...] = (0,)) -> str:
    """The output of a git command run in `folder`. Paths are literal, never patterns.

    Raises unless its exit code is one of `fine`.
    """
    code, output, complaint = _run(folder, args, environment_for(folder), stdin)
    command = next(word for word in args if not word.startswith("-"))
    is_refused = code not in fine and b"safe.directory" in complaint
    if is_refused and command in _NEED_NO_HISTORY and (top := work_tree(folder)):
        with _stand_in_for(top) as environment:
            code, output, _ = _run(folder, args, environment, stdin)
    if code not in fine:
        raise _git_says(folder, complaint)
    return os.fsdecode(output)


def git_paths(folder: Path, command: str, *args: str, stdin: bytes = b"") -> list[str]:
    """The NUL-separated records of a git command."""
    return git(folder, command, "-z", *args, stdin=stdin).split("\0")[:-1]


def head_commit(folder: Path) -> str | None:
    """None without git, outside a repository, or before its first commit."""
    with suppress(PromptkitError):
        return git(folder, "rev-parse", "--verify", "HEAD").strip()
    return None


def unignored_files(folder: Path) -> list[str]:
    """The files below `folder` that its own .gitignore files keep, as if it were a repository."""
    with _empty_repository(folder) as environment:
        listing = ("ls-files", "-z", "--others", "--exclude-standard")
        code, output, complaint = _run(folder, listing, environment)
    if code:
        raise _git_says(folder, complaint)
    return os.fsdecode(output).split("\0")[:-1]


@contextmanager
def _empty_repository(top: Path) -> Iterator[dict[str, str]]:
    """The environment in which `top` is the work tree of a new, temporary repository."""
    import tempfile

    with tempfile.TemporaryDirectory() as scratch:
        environment = environment_without_repository()
        _run(Path(scratch), ("init", "--quiet", "--bare", "--template="), environment)
        yield environment | {"GIT_DIR": scratch, "GIT_WORK_TREE": str(top)}


@contextmanager
def _stand_in_for(top: Path) -> Iterator[dict[str, str]]:
    """The environment of a repository with the files of `top`, but none of its settings or hooks.

    Those can start programs, which is why git refuses a repository that another user owns.
    """
    import shutil

    with _empty_repository(top) as environment:
        own, shared, scratch = git_dir(top), common_dir(top), Path(environment["GIT_DIR"])
        (scratch / "info").mkdir()
        try:
            for file in (*own.glob("index"), *own.glob("sharedindex.*")):
                shutil.copyfile(file, scratch / file.name)
            for file in filter(Path.is_file, shared.glob("info/*")):
                shutil.copyfile(file, scratch / "info" / file.name)
        except OSError as error:
            raise unreadable(str(error.filename), error) from None
        yield environment | {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(shared / "objects")}


def _git_says(folder: Path, complaint: bytes) -> PromptkitError:
    """The complaint, with git's own advice as the remedy."""
    text = os.fsdecode(complaint)
    reason, *advice = text[max(text.find("fatal: "), 0) :].strip().split("\n")
    remedy = " ".join(line.strip() for line in advice if line.strip())
    if work_tree(folder) is None:
        remedy = "This needs a git repository that holds the project."
    message = f"git says: {reason.removeprefix('fatal: ')}"
    remedy = remedy or "Check that `git status` works there."
    return PromptkitError(Problem(message, remedy, file=show_path(folder)))


@contextmanager
def snapshot(root: Path, revision: str | None = None) -> Iterator[Tree]:
    """The project at `root` as `revision` holds it, or with None, as the index does."""
    git(root, "rev-parse", "--git-dir")
    commit = None if revision is None else _commit(root, revision)
    with (objects := _Objects(root)).process:
        yield _GitTree(root, revision, commit, objects)


def file_versions(
    root: Path, path: str, commits: Iterable[str]
) -> Iterator[tuple[str, bytes | None]]:
    """Each commit, with the bytes that it has at `path`, or None if it has no such file."""
    with (objects := _Objects(root)).process:
        for commit in commits:
            yield commit, objects.blob(f"{commit}:./{path}")


def _commit(root: Path, revision: str) -> str:
    asked = ("rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    # For a range, git prints both ends and fails.
    if len(found := git(root, *asked, fine=(0, 1, 128)).split()) == 1 and found[0].isalnum():
        return found[0]
    remedy = "Name one commit, branch or tag, not a range. If it is new, run `git fetch`."
    if git(root, "rev-parse", "--is-shallow-repository").strip() == "true":
        remedy = (
            "This clone is shallow. For older commits, run `git fetch --unshallow`; for another "
            "branch, `git fetch origin BRANCH:BRANCH`. With actions/checkout, set `fetch-depth: 0`."
        )
    raise PromptkitError(Problem(f"git has no revision {revision!r}", remedy))


def _run(
    folder: Path, args: Iterable[str], environment: Mapping[str, str], stdin: bytes = b""
) -> tuple[int, bytes, bytes]:
    with _start(folder, args, environment) as process:
        output, complaint = process.communicate(stdin)
    return process.returncode, output, complaint


def _start(
    folder: Path, args: Iterable[str], environment: Mapping[str, str]
) -> "subprocess.Popen[bytes]":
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


class _Objects:
    """One git process that is asked for many files."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.process = _start(root, ("cat-file", "--batch"), environment_for(root))

    def blob(self, name: str) -> bytes | None:
        requests = cast(IO[bytes], self.process.stdin)
        replies = cast(IO[bytes], self.process.stdout)
        header = []
        if self.process.returncode is None:
            os.write(requests.fileno(), f"{name}\n".encode())
            header = replies.readline().split()
        if not header:  # git has ended, as when a partial clone cannot reach its remote.
            self.process.wait()
            raise _git_says(self._root, cast(IO[bytes], self.process.stderr).read() or b"it ended")
        # The reply is consumed even if refused, or the next one would be read out of step.
        content = replies.read(int(header[2]) + 1)[:-1] if len(header) == 3 else None
        return content if header[1:2] == [b"blob"] else None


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
        objects: _Objects,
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
            if blob and blob.mode == LINK_MODE:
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
        if (content := self._objects.blob(blob.id)) is None:
            raise self.error(path, "git lacks this file's content", "Run `git fetch`.")
        refuse_oversized(len(content), self.show(path))
        return content
