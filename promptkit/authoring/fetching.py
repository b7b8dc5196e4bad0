"""Reading one folder of another git repository. Nothing is checked out, so nothing in it runs."""

import os
import posixpath
import re
import subprocess
import tempfile
import time
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from promptkit.errors import Problem, PromptkitError, gather, suggest
from promptkit.files.git import LINK_MODE
from promptkit.files.git_places import environment_without_repository
from promptkit.files.text import decode
from promptkit.pins.installed import is_pack_file, is_plain_path

MAX_FILES = 2_000
MAX_BYTES = 16 * 2**20
MAX_DOWNLOAD_BYTES = 2**30
MAX_SECONDS = 600

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# A URL may come from a record that someone else committed, and git's other transports run programs.
_PROTOCOLS = "file:git:http:https:ssh"


class Fetched(NamedTuple):
    """A folder as one commit holds it."""

    commit: str
    files: dict[str, str]
    """Each file's exact text, by its path from the folder."""
    skipped: tuple[str, ...]
    """What is of no kind that a pack takes along."""


class _TreeEntry(NamedTuple):
    mode: str
    id: str
    size: int


def without_credentials(url: str) -> str:
    """`url` less its password and, over HTTP, its user name and query, which may be tokens."""
    # Searched for anywhere, since a mistyped URL, such as pip's `git+https://`, is shown too.
    if re.search(r"(?i)https?://", url):
        # The second form is a password with a slash in it.
        url = re.sub(r"://(?:[^/]*|[^/:]*:(?!\d+/).*)@", "://", url, count=1)
        return re.sub(r"[?#].*", "", url)
    return re.sub(r"(://[^/:@]*):(?:[^/]*|(?![/:]|\d+/).*)@", r"\1@", url, count=1)


def fetch_folder(url: str, ref: str | None, path: str, *, base: Path) -> Fetched:
    """The folder `path` at `ref`, or on the default branch. A relative `url` is from `base`."""
    shown = without_credentials(url)
    if not re.fullmatch(r"[^-\x00-\x1f][^\x00-\x1f]*", url) or re.match(r"[\w+.-]+::", url):
        remedy = "Give what you would give `git clone`: an https, ssh or file URL, or a path."
        raise PromptkitError(Problem(f"{shown!r} is not a repository's URL", remedy))
    if ref is not None and not re.fullmatch(r"(?![-+])[^\x00-\x20:*?^~\[\\]+", ref):
        raise PromptkitError(Problem(f"{ref!r} is not a ref", "Name a branch, tag or commit."))
    if path and (path.startswith("/") or ".." in path.split("/") or re.search(r"[\0\n\\]", path)):
        remedy = "Name a folder from the repository's top, with / between names."
        raise PromptkitError(Problem(f"{path!r} is not a path inside the repository", remedy))
    with tempfile.TemporaryDirectory(prefix="promptkit-", ignore_cleanup_errors=True) as scratch:
        clone = _Clone(Path(scratch), url, base)
        commit = clone.fetch(ref or "HEAD")
        return _read(clone, commit, path)


def _read(clone: "_Clone", commit: str, path: str) -> Fetched:
    def shown(file: str) -> str:
        return f"{clone.shown}@{commit:.12}:{posixpath.join(path, file)}"

    def refuse(file: str, message: str, remedy: str) -> PromptkitError:
        return PromptkitError(Problem(message, remedy, file=shown(file)))

    def followed(file: str) -> _TreeEntry:
        if not is_plain_path(file):
            raise refuse(file, "not every system can have a file of this name", "Rename it there.")
        entry = entries[file]
        if entry.mode == LINK_MODE and entry.size < 4_096:
            target = os.fsdecode(clone.contents([entry])[0])
            inside = posixpath.normpath(posixpath.join(posixpath.dirname(file), target))
            entry = entries.get(inside, entry)
        if not entry.mode.startswith("100"):
            message = "is a link that leads to no file inside the pack's folder"
            raise refuse(file, message, "Replace it there with a copy of its target.")
        return entry

    entries = clone.entries(commit, path)
    wanted = [file for file in entries if is_pack_file(file)]
    if not any(file.lower().endswith((".md", ".txt", ".json")) for file in wanted):
        raise refuse("", "holds no .md, .txt or .json file", "Name the pack's folder with --path.")
    chosen = gather(followed, wanted[:MAX_FILES])
    if len(wanted) > MAX_FILES or sum(entry.size for entry in chosen) > MAX_BYTES:
        message = f"is over the limit of {MAX_FILES:,} files and {MAX_BYTES >> 20} MiB for a pack"
        raise refuse("", message, "Name a smaller folder with --path.")
    if clash := _clash(wanted):
        message = "clashes with another name where letter case and accents are ignored"
        raise refuse(clash, message, "Rename one of the two there.")
    files = {}
    for file, data in zip(wanted, clone.contents(chosen), strict=True):
        if data.startswith(_LFS_POINTER):
            raise refuse(file, "is kept in Git LFS", "Commit it there as a plain file.")
        files[file] = decode(data, shown(file))
    return Fetched(commit, files, tuple(file for file in entries if file not in files))


def _clash(files: list[str]) -> str | None:
    """A path that could not stand beside the others on every file system."""
    taken: dict[str, tuple[str, bool]] = {}
    for file in files:
        names = file.split("/")
        for depth in range(1, len(names) + 1):
            spelling = ("/".join(names[:depth]), depth == len(names))
            folded = unicodedata.normalize("NFC", spelling[0]).casefold()
            if taken.setdefault(folded, spelling) != spelling:
                return file
    return None


class _Clone:
    """A bare, temporary repository that holds what was fetched from `url`."""

    def __init__(self, folder: Path, url: str, base: Path) -> None:
        self.shown = without_credentials(url)
        self._folder = folder
        # git's advice on a local repository holds only if it was given the whole path.
        self._url = os.path.realpath(base / url) if os.path.isdir(base / url) else url
        self._base = base
        self._git("init", "--quiet", "--bare", "--template=")

    def fetch(self, ref: str) -> str:
        """Download the commit that `ref` names, and return its id."""
        complaint = self._download("--depth=1", "--", self._url, ref)
        revision = "FETCH_HEAD"
        # A server is asked for whole commit ids only, and may refuse even those.
        if complaint and re.fullmatch("[0-9a-fA-F]{7,64}", ref):
            everything = ("refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*")
            complaint, revision = self._download("--", self._url, *everything), ref
        if complaint:
            remedy = "Check the URL and --ref, and that `git ls-remote URL` works for you."
            raise PromptkitError(Problem(f"git says: {complaint}", remedy, file=self.shown))
        commit = self._git("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}", fine=1)
        if not commit:
            remedy = "Name a branch, tag or commit."
            raise PromptkitError(Problem(f"has no commit {ref!r}", remedy, file=self.shown))
        return commit.decode().strip()

    def entries(self, commit: str, path: str) -> dict[str, _TreeEntry]:
        """Everything below the folder `path`."""
        folder = f"{commit}:{path}"
        if self._git("cat-file", "-t", folder, fine=128) != b"tree\n":
            folders = self._git("ls-tree", "-r", "-d", "-z", "--name-only", commit)
            remedy = suggest(path, os.fsdecode(folders).split("\0")[:-1][:MAX_FILES])
            message = f"has no folder {path!r} at {commit:.12}"
            raise PromptkitError(Problem(message, remedy, file=self.shown))
        listed = self._git("ls-tree", "-r", "-l", "-z", folder).decode(errors="surrogateescape")
        entries = {}
        for record in listed.split("\0")[:-1]:
            details, _, file = record.partition("\t")
            mode, _, blob, size = details.split()
            entries[file] = _TreeEntry(mode, blob, int(size) if size.isdigit() else 0)
        return entries

    def contents(self, entries: list[_TreeEntry]) -> list[bytes]:
        asked = "".join(f"{entry.id}\n" for entry in entries).encode()
        replies, end, contents = self._git("cat-file", "--batch", stdin=asked), 0, []
        for entry in entries:
            start = replies.index(b"\n", end) + 1
            end = start + entry.size + 1
            contents.append(replies[start : end - 1])
        return contents

    def _download(self, *arguments: str) -> str | None:
        """Run `git fetch` within the limits. Returns git's complaint if it fails."""
        options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc", "--keep")
        deadline = time.monotonic() + MAX_SECONDS
        with (
            tempfile.TemporaryFile() as log,
            self._start("fetch", *options, *arguments, errors=log.fileno()) as process,
        ):
            try:
                while process.returncode is None:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.2)
                    if self._size() > MAX_DOWNLOAD_BYTES or time.monotonic() > deadline:
                        limits = f"{MAX_DOWNLOAD_BYTES >> 20:,} MiB and {MAX_SECONDS} seconds"
                        message = f"the download is over the limit of {limits}"
                        remedy = "Keep the pack in a smaller repository."
                        raise PromptkitError(Problem(message, remedy, file=self.shown))
            finally:
                process.terminate()
            log.seek(0)
            return self._reason(log.read()) if process.returncode else None

    def _size(self) -> int:
        size = 0
        for file in self._folder.glob("objects/pack/*"):
            with suppress(FileNotFoundError):  # git renames its files as it goes.
                size += file.stat().st_size
        return size

    def _git(self, *arguments: str, stdin: bytes = b"", fine: int = 0) -> bytes:
        with self._start(*arguments) as process:
            output, complaint = process.communicate(stdin)
        if process.returncode not in (0, fine):
            remedy = "Check that `git clone` works on this repository."
            problem = Problem(f"git says: {self._reason(complaint)}", remedy, file=self.shown)
            raise PromptkitError(problem)
        return output

    def _start(self, *arguments: str, errors: int = subprocess.PIPE) -> "subprocess.Popen[bytes]":
        environment = environment_without_repository()
        environment.setdefault("GIT_ALLOW_PROTOCOL", _PROTOCOLS)
        try:
            return subprocess.Popen(
                ["git", f"--git-dir={self._folder}", *arguments],
                cwd=self._base,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        except OSError as error:
            problem = Problem(f"cannot run git: {error.strerror}", "Install git.")
            raise PromptkitError(problem) from None

    def _reason(self, complaint: bytes) -> str:
        """The first line of what git printed, and any command that it advises. No credentials."""
        lines = os.fsdecode(complaint).strip().splitlines() or ["nothing"]
        line = next((line for line in lines if not line.lower().startswith("warning")), lines[0])
        advice = (f"To allow it, run `{s.strip()}`" for s in lines if s.startswith("\tgit config"))
        line = ". ".join((line.replace(self._url, self.shown).removeprefix("fatal: "), *advice))
        return re.sub(r"\w+://[^\s']+", lambda url: without_credentials(url[0]), line)
