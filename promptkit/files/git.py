"""Finding a folder's git repository, running git, and reading a project without a checkout."""

import os
import posixpath
import subprocess
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple, cast

from promptkit.errors import Problem, PromptkitError
from promptkit.files.tree import (
    DiskTree,
    Mode,
    Tree,
    as_utf8,
    read_file,
    refuse_oversized,
    show_path,
    unreadable,
)

LINK_MODE = "120000"
EXECUTABLE_MODE = "100755"
_SUBMODULE_MODE = "160000"
MODES: dict[str, Mode] = {
    LINK_MODE: "link",
    EXECUTABLE_MODE: "executable",
    _SUBMODULE_MODE: "repository",
}
_MAX_LINKS = 40
_NEED_NO_HISTORY = ("ls-files", "check-ignore", "check-attr", "grep")
# A hook gets some of these. They describe its own repository, as seen from where it starts.
_REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_NAMESPACE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_SHALLOW_FILE"),
)


def work_tree(folder: Path) -> Path | None:
    """The top of the git work tree that `folder` lies in."""
    named = _named_work_tree()
    tops = (top for top in (folder, *folder.parents) if top == named or _has_git(top))
    return next(tops, None)


def git_dir(top: Path) -> Path:
    """Where a work tree keeps its index."""
    if top == _named_work_tree():
        return Path(os.environ["GIT_DIR"]).resolve()
    return _linked_git_dir(top)


def common_dir(top: Path) -> Path:
    """Where a work tree's objects and settings are. Linked work trees share it."""
    return git_dir(top) / _first_line(git_dir(top) / "commondir")


def _environment_without_repository() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


def _environment_for(folder: Path) -> dict[str, str]:
    """The environment in which git, started in `folder`, finds that folder's repository."""
    environment = _environment_without_repository()
    if (top := work_tree(folder)) is None:
        return environment
    if top == _named_work_tree():
        environment = os.environ | {"GIT_DIR": str(git_dir(top)), "GIT_WORK_TREE": str(top)}
    # `git commit -a` names an index of its own, which does not hold for a submodule.
    index = (top / os.environ.get("GIT_INDEX_FILE", "")).resolve()
    if index.is_file() and (index.parent == git_dir(top) or not (index.parent / "HEAD").exists()):
        environment["GIT_INDEX_FILE"] = str(index)
    return environment


def _named_work_tree() -> Path | None:
    """The work tree that goes with GIT_DIR, as after `git --git-dir=... --work-tree=...`."""
    if not (named := os.environ.get("GIT_DIR")):
        return None
    given = Path(os.environ.get("GIT_WORK_TREE", "."))
    top = given.resolve()
    # A hook may have left the folder that a relative path starts from.
    for above in () if given.is_absolute() else top.parents:
        if _has_git(above) and _linked_git_dir(above) == Path(named).resolve():
            return above
    return top


def _has_git(folder: Path) -> bool:
    return os.path.exists(folder / ".git")


def _linked_git_dir(top: Path) -> Path:
    """In a submodule or a linked work tree, .git is a file that names the folder."""
    named = _first_line(top / ".git").removeprefix("gitdir: ")
    return (top / (named or ".git")).resolve()


def _first_line(file: Path) -> str:
    data = read_file(file, show_path(file)) if os.path.isfile(file) else None
    return os.fsdecode(data or b"").partition("\n")[0].strip()


BlobReader = Callable[[str], bytes | None]
"""Gives the bytes of a blob, by its id or as `COMMIT:PATH`, or None if there is no such blob."""


class Git:
    """The one way in which promptkit starts git. Paths are literal, never patterns."""

    def __init__(self, folder: Path, environment: Mapping[str, str] | None = None) -> None:
        """Without an `environment`, git works on the repository that `folder` lies in."""
        self._folder = folder
        self._environment = _environment_for(folder) if environment is None else environment

    def start(self, *args: str, errors: int = subprocess.PIPE) -> "subprocess.Popen[bytes]":
        try:
            return subprocess.Popen(
                ["git", "--literal-pathspecs", "-C", self._folder, *args],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=self._environment,
            )
        except OSError as error:
            problem = Problem(f"cannot run git: {error.strerror}", "Install git.")
            raise PromptkitError(problem) from None

    def run(self, *args: str, stdin: bytes = b"") -> tuple[int, bytes, bytes]:
        """The exit code, the output and the complaint."""
        with self.start(*args) as process:
            output, complaint = process.communicate(stdin)
        return process.returncode, output, complaint

    def output(self, *args: str, stdin: bytes = b"", fine: tuple[int, ...] = (0,)) -> str:
        """Raises unless the exit code is one of `fine`."""
        code, output, complaint = self.run(*args, stdin=stdin)
        if code not in fine:
            raise self.error(complaint)
        return os.fsdecode(output)

    @contextmanager
    def blobs(self) -> Iterator[BlobReader]:
        """One process that is asked for many files."""
        process = self.start("cat-file", "--batch")
        requests, replies = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)

        def read(name: str) -> bytes | None:
            header = []
            if process.returncode is None:
                os.write(requests.fileno(), f"{name}\n".encode())
                header = replies.readline().split()
            if not header:  # git has ended, as when a partial clone cannot reach its remote.
                process.wait()
                raise self.error(cast(IO[bytes], process.stderr).read() or b"it ended")
            # The reply is consumed even if refused, or the next one would be read out of step.
            content = replies.read(int(header[2]) + 1)[:-1] if len(header) == 3 else None
            return content if header[1:2] == [b"blob"] else None

        with process:
            yield read

    def error(self, complaint: bytes) -> PromptkitError:
        """The complaint, with git's own advice as the remedy."""
        text = os.fsdecode(complaint)
        reason, *advice = text[max(text.find("fatal: "), 0) :].strip().split("\n")
        remedy = " ".join(line.strip() for line in advice if line.strip())
        if work_tree(self._folder) is None:
            remedy = "This needs a git repository that holds the project."
        message = f"git says: {reason.removeprefix('fatal: ')}"
        remedy = remedy or "Check that `git status` works there."
        return PromptkitError(Problem(message, remedy, file=show_path(self._folder)))


def git_with_index(folder: Path, index: Path) -> Git:
    """Git on the folder's repository, with another file as its index."""
    return Git(folder, _environment_for(folder) | {"GIT_INDEX_FILE": str(index)})


def git(folder: Path, *args: str, stdin: bytes = b"", fine: tuple[int, ...] = (0,)) -> str:
    """The output of a git command run in `folder`. Raises unless its exit code is one of `fine`."""
    own = Git(folder)
    code, output, complaint = own.run(*args, stdin=stdin)
    command = next(word for word in args if not word.startswith("-"))
    is_refused = code not in fine and b"safe.directory" in complaint
    if is_refused and command in _NEED_NO_HISTORY and (top := work_tree(folder)):
        with _stand_in_for(top) as environment:
            code, output, _ = Git(folder, environment).run(*args, stdin=stdin)
    if code not in fine:
        raise own.error(complaint)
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
    with empty_repository() as environment:
        inside = Git(folder, environment | {"GIT_WORK_TREE": str(folder)})
        return inside.output("ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1]


@contextmanager
def empty_repository() -> Iterator[dict[str, str]]:
    """The environment in which git works on a new, temporary repository, at `GIT_DIR`."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="promptkit-", ignore_cleanup_errors=True) as scratch:
        environment = _environment_without_repository()
        Git(Path(scratch), environment).output("init", "--quiet", "--bare", "--template=")
        yield environment | {"GIT_DIR": scratch}


@contextmanager
def _stand_in_for(top: Path) -> Iterator[dict[str, str]]:
    """The environment of a repository with the files of `top`, but none of its settings or hooks.

    Those can start programs, which is why git refuses a repository that another user owns.
    """
    import shutil

    with empty_repository() as environment:
        own, shared, scratch = git_dir(top), common_dir(top), Path(environment["GIT_DIR"])
        (scratch / "info").mkdir()
        try:
            for file in (*own.glob("index"), *own.glob("sharedindex.*")):
                shutil.copyfile(file, scratch / file.name)
            for file in filter(Path.is_file, shared.glob("info/*")):
                shutil.copyfile(file, scratch / "info" / file.name)
        except OSError as error:
            raise unreadable(str(error.filename), error) from None
        environment["GIT_WORK_TREE"] = str(top)
        environment["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = str(shared / "objects")
        yield environment


@contextmanager
def snapshot(root: Path, revision: str | None = None) -> Iterator[Tree]:
    """The project at `root` as `revision` holds it, or with None, as the index does."""
    commit = None if revision is None else _commit(root, revision)
    if commit is None:
        git(root, "rev-parse", "--git-dir")  # Raises outside a repository, as `_commit` does.
    with Git(root).blobs() as read_blob:
        yield _GitTree(root, revision, commit, read_blob)


def merge_base(root: Path, revision: str) -> str:
    """The commit at which the work in hand left `revision`. A merge that is under way counts."""
    is_merging = (top := work_tree(root)) and (git_dir(top) / "MERGE_HEAD").exists()
    ends = [_commit(root, revision), "HEAD", *["MERGE_HEAD"] * bool(is_merging)]
    if base := git(root, "merge-base", *ends, fine=(0, 1)).strip():
        return base
    remedy = _if_shallow(root) or "Name a branch or commit that this one started from."
    raise PromptkitError(Problem(f"git knows no common ancestor of {revision} and HEAD", remedy))


def _commit(root: Path, revision: str) -> str:
    def find(name: str) -> str | None:
        asked = ("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")
        # For a range, git prints both ends and fails.
        found = git(root, *asked, fine=(0, 1, 128)).split()
        return found[0] if len(found) == 1 and found[0].isalnum() else None

    if commit := find(revision):
        return commit
    remedy = "Name one commit, branch or tag, not a range. If it is new, run `git fetch`."
    if find(f"origin/{revision}"):
        remedy = f"Did you mean origin/{revision}?"
    elif revision == "HEAD":
        remedy = "Make a first commit."
    raise PromptkitError(Problem(f"git has no revision {revision!r}", _if_shallow(root) or remedy))


def _if_shallow(root: Path) -> str | None:
    if git(root, "rev-parse", "--is-shallow-repository").strip() != "true":
        return None
    return (
        "This clone is shallow. For older commits, run `git fetch --unshallow`; for another "
        "branch, `git fetch origin BRANCH:BRANCH`. With actions/checkout, set `fetch-depth: 0`."
    )


class _Blob(NamedTuple):
    mode: str
    id: str
    unmerged: bool


class _GitTree(Tree):
    """Lists each top-level entry when first asked, so a large repository costs nothing extra."""

    def __init__(
        self, root: Path, revision: str | None, commit: str | None, read_blob: BlobReader
    ) -> None:
        self._disk = DiskTree(root)
        self._revision = revision
        self._commit = commit
        self._read_blob = read_blob
        self._listed: set[str] = set()
        self._blobs: dict[str, _Blob] = {}
        self._folders: dict[str, set[str]] = {}

    def entries(self, folder: str) -> Mapping[str, bool]:
        real = self._resolve(folder, confined=True)
        return {name: self._is_folder(f"{real}/{name}") for name in self._folders.get(real, ())}

    def read(self, path: str, *, confined: bool = True) -> bytes | None:
        blob = self._blobs.get(self._resolve(path, confined=confined))
        return None if blob is None else self._content(blob, path)

    def files(self, tops: Collection[str]) -> dict[str, Mode]:
        blobs = dict(self._find(*tops)) if tops else {}
        self._blobs |= {file: b for file, b in blobs.items() if b.mode != _SUBMODULE_MODE}
        return {file: MODES.get(blob.mode, "file") for file, blob in blobs.items()}

    def reaches(self, path: str) -> bool:
        return self._disk.reaches(path)

    def content(self, path: str, mode: Mode) -> bytes:
        if path not in self._blobs:
            self._list(path)
        if (blob := self._blobs.get(path)) and (mode == "link" or blob.mode != LINK_MODE):
            return self._content(blob, path)
        return super().content(path, mode)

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
        for file, blob in self._find(top):
            if blob.mode == _SUBMODULE_MODE:
                continue
            self._blobs[file] = blob
            inner = file
            while "/" in inner:
                inner, _, name = inner.rpartition("/")
                self._folders.setdefault(inner, set()).add(name)

    def _find(self, *tops: str) -> Iterator[tuple[str, _Blob]]:
        command = ("ls-tree", "-r", self._commit) if self._commit else ("ls-files", "--stage")
        for record in git_paths(self._disk.root, *command, "--", *tops):
            details, _, file = as_utf8(record).partition("\t")
            mode, second, third = details.split()
            # ls-tree gives "mode type id"; ls-files gives "mode id stage".
            blob = _Blob(mode, third, False) if self._commit else _Blob(mode, second, third != "0")
            yield file, blob

    def _content(self, blob: _Blob, path: str) -> bytes:
        if blob.unmerged:
            raise self.error(path, "has a merge conflict", "Resolve it, then `git add` the file.")
        if (content := self._read_blob(blob.id)) is None:
            raise self.error(path, "git lacks this file's content", "Run `git fetch`.")
        refuse_oversized(len(content), self.show(path))
        return content
