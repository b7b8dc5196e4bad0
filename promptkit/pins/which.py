"""From a hash in a log back to the prompt, and to the commits that pinned it."""

import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Literal, NamedTuple

import attrs

from promptkit.compose.assembly import Assembler
from promptkit.compose.layout import LOCKFILE
from promptkit.compose.prompt import DEFAULT_ROLE, Identity, Prompt
from promptkit.errors import CheckFailed, Problem, PromptkitError, plural
from promptkit.files.checkout import cut_off_commits
from promptkit.files.git import Git, git, snapshot, work_tree
from promptkit.files.text import sha256
from promptkit.files.tree import DiskTree
from promptkit.pins.lockfile import parse_lockfile, read_lockfile

_LEAST_FIXED = 12
"""In characters other than spaces. A template with fewer would fit almost any text."""
MAX_COMBINATIONS = 4_096


@attrs.frozen(kw_only=True)
class Commit:
    """A commit that changed the lockfile."""

    id: str
    date: str
    subject: str


@attrs.frozen(kw_only=True)
class Sighting:
    """A version of a prompt that has the hash."""

    prompt: str
    without: tuple[str, ...]
    """The optional packs that were left out."""
    matched: Literal["fingerprint", "sha256"]
    fingerprint: str
    sha256: str
    current: bool
    """Whether the working tree's lockfile pins it."""
    pinned_by: tuple[Commit, ...]
    """The commits that have this pin while none of their parents has, newest first."""
    replaced_by: tuple[Commit, ...]
    """The commits that lack this pin while all their parents have it."""
    shallow: bool = False
    """Whether it was pinned already where the history of a shallow clone ends."""


class _Version(NamedTuple):
    prompt: str
    identity: Identity
    optional: tuple[str, ...]


def which(root: Path, prefix: str) -> tuple[Sighting, ...]:
    """Every pinned prompt whose fingerprint or sha256 starts with `prefix`. Raises if none does.

    Branches, tags and `HEAD` are searched. Combinations of optional packs are not listed in the
    lockfile, so they are assembled, and only if no whole prompt has the hash.
    """
    prefix = prefix.strip().casefold().removeprefix("sha256:")
    if not re.fullmatch(r"[0-9a-f]{4,64}", prefix):
        remedy = "Give 4 to 64 hexadecimal digits from the start of a fingerprint or sha256."
        raise PromptkitError(Problem(f"{prefix!r} is not a hash", remedy))
    history = History(root)
    if not (sightings := history.with_hash(prefix)):
        raise CheckFailed(history.not_found(prefix))
    return sightings


def _matched(identity: Identity, prefix: str) -> bool:
    return identity.sha256.startswith(prefix) or identity.fingerprint.startswith(prefix)


def _has_in_order(text: str, fixed: Sequence[str]) -> bool:
    """Whether the text is these pieces with anything between them. Space at their ends aside."""
    first, *others = fixed
    if not others:
        return text.strip() == first.strip()
    text, first, last = text.strip(), first.strip(), others.pop().strip()
    end = len(first)
    for piece in filter(None, map(str.strip, others)):
        if (start := text.find(piece, end)) < 0:
            return False
        end = start + len(piece)
    return text.startswith(first) and text.endswith(last, end)


def _combinations(prompt: Prompt) -> Iterator[tuple[tuple[str, ...], Identity]]:
    """Each choice of optional packs to leave out, the fewest first, and what the rest hashes to.

    A history has millions of them, so this hashes bytes and builds no prompts.
    """
    whole, optional = prompt.identity, dict(sorted(prompt._optional))
    parts = [
        (part.text.encode(), {pack for pack in optional if part.path in optional[pack]})
        for part in prompt.parts
    ]
    choices = (c for n in range(len(optional)) for c in itertools.combinations(optional, n + 1))
    for packs in itertools.islice(choices, MAX_COMBINATIONS):
        if kept := [data for data, owners in parts if owners.isdisjoint(packs)]:
            yield packs, Identity(sha256(b"".join(kept)), *whole[1:])


class History:
    """What each commit that changed the lockfile pinned, and what the working tree pins."""

    def __init__(self, root: Path, *, most: int = -1) -> None:
        """With `most`, only so many of the latest commits are read."""
        self._root = root
        self._commits: dict[str, Commit] = {}
        self._parents: dict[str, list[str]] = {}
        self._pinned: dict[str | None, set[_Version]] = {}
        self._versions: dict[_Version, _Version] = {}
        self._unreadable = 0
        self._cut_off: set[str] = set()
        self._note(None, DiskTree(root).read(LOCKFILE))
        if work_tree(root):
            self._cut_off = cut_off_commits(root)
            self._read_log(most)
            with Git(root).blobs() as read_blob:
                for commit in self._commits:
                    self._note(commit, read_blob(f"{commit}:./{LOCKFILE}"))

    def with_hash(self, prefix: str, *, whole_only: bool = False) -> tuple[Sighting, ...]:
        """The prompts whose fingerprint or sha256 starts with `prefix`, by name."""
        with_packs = (v for v in self._versions if v.optional and not whole_only)
        found: list[tuple[_Version, tuple[str, ...], Identity]] = [
            (v, (), v.identity) for v in self._versions if _matched(v.identity, prefix)
        ] or [
            (version, packs, identity)
            for version, prompt in self._assembled(with_packs)
            for packs, identity in _combinations(prompt)
            if _matched(identity, prefix)
        ]
        sightings = dict.fromkeys(self._sighting(*each, prefix) for each in found)
        return tuple(sorted(sightings, key=lambda sighting: sighting.prompt))

    def with_text(
        self, prompts: Collection[str], fits: Callable[[str], bool]
    ) -> tuple[Sighting, ...]:
        """The versions of these prompts whose text fits. Each has to be assembled."""
        return tuple(
            self._sighting(version, (), version.identity, version.identity.sha256)
            for version, prompt in self._assembled(v for v in self._versions if v.prompt in prompts)
            if fits(prompt.text)
        )

    def with_rendering(self, text: str) -> tuple[Sighting, ...]:
        """The versions that could have rendered this text, and that fix the most of it."""
        fitting = [each for each in self._templates if _has_in_order(text, each[2])]
        most = max((size for _, size, _ in fitting), default=0)
        return tuple(dict.fromkeys(sighting for sighting, size, _ in fitting if size == most))

    @functools.cached_property
    def _templates(self) -> list[tuple[Sighting, int, list[str]]]:
        """The fixed texts of each version that is rendered, and of its system messages."""
        found = []
        wanted = (v for v in self._versions if v.identity.variables or v.identity.rendering_sha256)
        for version, prompt in self._assembled(wanted):
            sighting = self._sighting(version, (), version.identity, version.identity.sha256)
            system = [parts for role, parts in prompt._messages if role == DEFAULT_ROLE]
            for parts in (prompt.parts, *system) if prompt._roles else system:
                fixed = prompt._fixed_texts(parts)
                if (size := len("".join("".join(fixed).split()))) >= _LEAST_FIXED:
                    found.append((sighting, size, fixed))
        return found

    def assembled(self, prompt: str, fits: Callable[[Identity], bool]) -> Prompt | None:
        """That version, if a commit or the working tree has its sources."""
        versions = (v for v in self._versions if v.prompt == prompt and fits(v.identity))
        return next((found for _, found in self._assembled(versions)), None)

    def _read_log(self, most: int) -> None:
        head = git(self._root, "rev-parse", "--quiet", "--verify", "HEAD", fine=(0, 1)).split()
        log = git(
            self._root,
            *("rev-list", "--full-history", "--simplify-merges", "--parents", "--date-order"),
            f"--max-count={most}",
            *("--format=%cs %s", "--branches", "--tags", "--remotes", *head, "--", LOCKFILE),
        )
        for ids, date, subject in re.findall(r"(?m)^commit (.*)\n(\S*) (.*)$", log):
            commit, *parents = ids.split()
            self._parents[commit] = parents
            self._commits[commit] = Commit(id=commit, date=date, subject=subject)

    def _note(self, commit: str | None, data: bytes | None) -> None:
        try:
            pins = parse_lockfile(data, LOCKFILE).pins if data else {}
            versions = [_Version(name, p.identity, tuple(p.optional)) for name, p in pins.items()]
        except PromptkitError:
            self._unreadable += 1
            versions = []
        # Commits share most of their pins, so each is kept once.
        self._pinned[commit] = {self._versions.setdefault(v, v) for v in versions}

    def _assembled(self, versions: Iterable[_Version]) -> Iterator[tuple[_Version, Prompt]]:
        """Each from the newest place whose sources agree with its lockfile, if there is one."""
        wanted = set(versions)
        for commit, pinned in self._pinned.items():
            if not (due := wanted & pinned):
                continue
            place = snapshot(self._root, commit) if commit else nullcontext(DiskTree(self._root))
            with suppress(PromptkitError), place as tree:
                project, lockfile = Assembler(tree, budgets=False), read_lockfile(tree)
                for version in sorted(due, key=lambda version: version.prompt):
                    with suppress(PromptkitError):
                        prompt = project.find(version.prompt)
                        pin = lockfile.pins.get(version.prompt)
                        if pin and pin.matches(prompt):
                            wanted.remove(version)
                            yield version, prompt

    def _sighting(
        self, version: _Version, without: tuple[str, ...], identity: Identity, prefix: str
    ) -> Sighting:
        # A pack that becomes optional does not make a new version of what was there before.
        alike = {v for v in self._versions if v[:2] == version[:2] and {*without} <= {*v.optional}}
        holders = {commit for commit, pinned in self._pinned.items() if alike & pinned}
        return Sighting(
            prompt=version.prompt,
            without=without,
            matched="fingerprint" if identity.fingerprint.startswith(prefix) else "sha256",
            fingerprint=identity.fingerprint,
            sha256=identity.sha256,
            current=None in holders,
            pinned_by=tuple(
                self._commits[commit]
                for commit, parents in self._parents.items()
                if commit in holders and holders.isdisjoint(parents)
                # A parent that was not read may have the pin too.
                if commit not in self._cut_off and all(p in self._parents for p in parents)
            ),
            replaced_by=tuple(
                self._commits[commit]
                for commit, parents in self._parents.items()
                if commit not in holders and parents and holders.issuperset(parents)
            ),
            shallow=not holders.isdisjoint(self._cut_off),
        )

    def not_found(self, prefix: str) -> Problem:
        message = f"no pinned prompt has a fingerprint or sha256 that starts with {prefix}"
        searched = f"Searched the lockfile and {plural(len(self._commits), 'commit')} of it"
        if self._unreadable:
            searched += f", of which {self._unreadable:,} could not be read"
        if not work_tree(self._root):
            remedy = "Searched only the lockfile: the project is not in a git repository."
        elif self._cut_off:
            remedy = f"{searched}. This clone is shallow: run `git fetch --unshallow`."
        elif any(2 ** len(version.optional) > MAX_COMBINATIONS for version in self._versions):
            remedy = f"{searched}, but only {MAX_COMBINATIONS:,} combinations of optional packs."
        else:
            remedy = f"{searched}. Run `git fetch`, and log the hash from before render()."
        return Problem(message, remedy)
