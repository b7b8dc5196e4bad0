"""From a hash in a log back to the prompt, and to the commits that pinned it."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import attrs

from promptkit.compose.assembly import Assembler, open_project
from promptkit.compose.identity import Identity
from promptkit.compose.layout import LOCKFILE
from promptkit.compose.prompt import Prompt
from promptkit.errors import CheckFailed, Problem, PromptkitError, plural
from promptkit.files.git import file_versions, git, snapshot, work_tree
from promptkit.pins.lockfile import LockfileReader, read_lockfile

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


class History:
    """What each commit that changed the lockfile pinned, and what the working tree pins."""

    def __init__(self, root: Path, *, most: int = -1) -> None:
        """With `most`, only so many of the latest commits are read."""
        self._root = root
        self._commits: dict[str, Commit] = {}
        self._parents: dict[str, list[str]] = {}
        self._pinned: dict[str | None, set[_Version]] = {}
        self.versions: dict[_Version, _Version] = {}
        self._unreadable = 0
        self._note(None, open_project(root).tree.read(LOCKFILE))
        if work_tree(root):
            self._read_log(most)
            for commit, data in file_versions(root, LOCKFILE, self._commits):
                self._note(commit, data)

    def with_hash(self, prefix: str) -> tuple[Sighting, ...]:
        """The prompts whose fingerprint or sha256 starts with `prefix`, by name."""
        found: list[tuple[_Version, tuple[str, ...], Identity]] = [
            (v, (), v.identity) for v in self.versions if _matched(v.identity, prefix)
        ] or [
            (version, prompt.omitted, prompt.identity)
            for version in self.versions
            for prompt in self.combinations(version)
            if _matched(prompt.identity, prefix)
        ]
        sightings = dict.fromkeys(self.sighting(*each, prefix) for each in found)
        return tuple(sorted(sightings, key=lambda sighting: sighting.prompt))

    def with_text(
        self, prompts: Collection[str], fits: Callable[[str], bool]
    ) -> tuple[Sighting, ...]:
        """The versions of these prompts whose text fits. Each has to be assembled."""
        return tuple(
            self.sighting(version, (), version.identity, version.identity.sha256)
            for version in self.versions
            if version.prompt in prompts
            and (prompt := self._assemble(version))
            and fits(prompt.text)
        )

    def version_of(
        self, prompt: str, fits: Callable[[Identity], bool]
    ) -> tuple[Prompt | None, tuple[Commit, ...]]:
        """The version whose hashes fit, if it can be assembled, and the commits that pinned it."""
        for version in self.versions:
            if version.prompt == prompt and fits(version.identity):
                sighting = self.sighting(version, (), version.identity, version.identity.sha256)
                return self._assemble(version), sighting.pinned_by
        return None, ()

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
            listed = LockfileReader(data, LOCKFILE).identities() if data else ()
            versions = [_Version(*entry) for entry in listed]
        except PromptkitError:
            self._unreadable += 1
            versions = []
        # Commits share most of their pins, so each is kept once.
        self._pinned[commit] = {self.versions.setdefault(v, v) for v in versions}

    def combinations(self, version: _Version) -> Iterator[Prompt]:
        """The prompt less some of its optional packs, those that lack the fewest first."""
        if not version.optional or not (prompt := self._assemble(version)):
            return
        choices = itertools.chain.from_iterable(
            itertools.combinations(version.optional, n + 1) for n in range(len(version.optional))
        )
        for packs in itertools.islice(choices, MAX_COMBINATIONS):
            with suppress(PromptkitError):
                yield prompt.without(*packs)

    def _assemble(self, version: _Version) -> Prompt | None:
        """From the first place whose sources agree with its lockfile."""

        def pinned_in(project: Assembler) -> Prompt | None:
            prompt, lockfile = project.find(version.prompt), read_lockfile(project.tree)
            return prompt if lockfile and lockfile.pins[version.prompt].matches(prompt) else None

        for commit in (commit for commit, pinned in self._pinned.items() if version in pinned):
            with suppress(PromptkitError):
                if commit is None:
                    prompt = pinned_in(open_project(self._root, budgets=False))
                else:
                    with snapshot(self._root, commit) as tree:
                        prompt = pinned_in(Assembler(tree, budgets=False))
                if prompt:
                    return prompt
        return None

    def sighting(
        self, version: _Version, without: tuple[str, ...], identity: Identity, prefix: str
    ) -> Sighting:
        # A pack that becomes optional does not make a new version of what was there before.
        alike = {v for v in self.versions if v[:2] == version[:2] and {*without} <= {*v.optional}}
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
                if all(parent in self._parents for parent in parents)
            ),
            replaced_by=tuple(
                self._commits[commit]
                for commit, parents in self._parents.items()
                if commit not in holders and parents and holders.issuperset(parents)
            ),
        )

    def not_found(self, prefix: str) -> Problem:
        message = f"no pinned prompt has a fingerprint or sha256 that starts with {prefix}"
        searched = f"Searched the lockfile and {plural(len(self._commits), 'commit')} of it"
        if self._unreadable:
            searched += f", of which {self._unreadable:,} could not be read"
        if not work_tree(self._root):
            remedy = "Searched only the lockfile: the project is not in a git repository."
        elif git(self._root, "rev-parse", "--is-shallow-repository").strip() == "true":
            remedy = f"{searched}. This clone is shallow: run `git fetch --unshallow`."
        elif any(2 ** len(version.optional) > MAX_COMBINATIONS for version in self.versions):
            remedy = f"{searched}, but only {MAX_COMBINATIONS:,} combinations of optional packs."
        else:
            remedy = f"{searched}. Run `git fetch`, and log the hash from before render()."
        return Problem(message, remedy)
