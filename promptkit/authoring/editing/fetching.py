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
from promptkit.files.git import LINK_MODE, BlobReader, Git, empty_repository
from promptkit.files.text import decode
from promptkit.files.tree import as_utf8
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
    with empty_repository() as environment:
        clone = _Clone(url, base, environment)
        commit = clone.fetch(ref or "HEAD")
        with clone.blobs() as read_blob:
            return _read(clone, read_blob, commit, path)


def _read(clone: "_Clone", read_blob: BlobReader, commit: str, path: str) -> Fetched:
    def shown(file: str) -> str:
        return f"{clone.shown}@{commit:.12}:{posixpath.join(path, file)}"

    def refuse(file: str, message: str, remedy: str) -> PromptkitError:
        return PromptkitError(Problem(message, remedy, file=shown(file)))

    def followed(file: str) -> _TreeEntry:
        if not is_plain_path(file):
            raise refuse(file, "not every system can have a file of this name", "Rename it there.")
        entry = entries[file]
        if entry.mode == LINK_MODE and entry.size < 4_096:
            target = os.fsdecode(read_blob(entry.id) or b"")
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
    files = {
        file: _text(read_blob(e.id), shown(file)) for file, e in zip(wanted, chosen, strict=True)
    }
    return Fetched(commit, files, tuple(file for file in entries if file not in files))


def _text(data: bytes | None, shown: str) -> str:
    if data is None:
        problem = Problem("git lacks this file's content", "Run `git fsck` there.", file=shown)
        raise PromptkitError(problem)
    if data.startswith(_LFS_POINTER):
        problem = Problem("is kept in Git LFS", "Commit it there as a plain file.", file=shown)
        raise PromptkitError(problem)
    return decode(data, shown)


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


class _Clone(Git):
    """Git on the empty repository of `environment`, into which it fetches from `url`."""

    def __init__(self, url: str, base: Path, environment: dict[str, str]) -> None:
        super().__init__(base, {"GIT_ALLOW_PROTOCOL": _PROTOCOLS} | environment)
        self.shown = without_credentials(url)
        self._downloads = Path(environment["GIT_DIR"], "objects/pack")
        # git's advice on a local repository holds only if it was given the whole path.
        self._url = os.path.realpath(base / url) if os.path.isdir(base / url) else url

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
        asked = ("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}")
        if not (commit := self.output(*asked, fine=(0, 1))):
            remedy = "Name a branch, tag or commit."
            raise PromptkitError(Problem(f"has no commit {ref!r}", remedy, file=self.shown))
        return commit.strip()

    def entries(self, commit: str, path: str) -> dict[str, _TreeEntry]:
        """Everything below the folder `path`."""
        folder = f"{commit}:{path}"
        if self.output("cat-file", "-t", folder, fine=(0, 128)) != "tree\n":
            folders = self.output("ls-tree", "-r", "-d", "-z", "--name-only", commit)
            remedy = suggest(path, folders.split("\0")[:-1][:MAX_FILES])
            message = f"has no folder {path!r} at {commit:.12}"
            raise PromptkitError(Problem(message, remedy, file=self.shown))
        listed = as_utf8(self.output("ls-tree", "-r", "-l", "-z", folder))
        entries = {}
        for record in listed.split("\0")[:-1]:
            details, _, file = record.partition("\t")
            mode, _, blob, size = details.split()
            entries[file] = _TreeEntry(mode, blob, int(size) if size.isdigit() else 0)
        return entries

    def error(self, complaint: bytes) -> PromptkitError:
        message = f"git says: {self._reason(complaint)}"
        remedy = "Check that `git clone` works on this repository."
        return PromptkitError(Problem(message, remedy, file=self.shown))

    def _download(self, *arguments: str) -> str | None:
        """Run `git fetch` within the limits. Returns git's complaint if it fails."""
        options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc", "--keep")
        deadline = time.monotonic() + MAX_SECONDS
        with (
            tempfile.TemporaryFile() as log,
            self.start("fetch", *options, *arguments, errors=log.fileno()) as process,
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
        for file in self._downloads.glob("*"):
            with suppress(FileNotFoundError):  # git renames its files as it goes.
                size += file.stat().st_size
        return size

    def _reason(self, complaint: bytes) -> str:
        """The first line of what git printed, and any command that it advises. No credentials."""
        lines = os.fsdecode(complaint).strip().splitlines() or ["nothing"]
        line = next((line for line in lines if not line.lower().startswith("warning")), lines[0])
        advice = (f"To allow it, run `{s.strip()}`" for s in lines if s.startswith("\tgit config"))
        line = ". ".join((line.replace(self._url, self.shown).removeprefix("fatal: "), *advice))
        return re.sub(r"\w+://[^\s']+", lambda url: without_credentials(url[0]), line)
