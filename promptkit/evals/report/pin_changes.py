"""The versions of prompts that runs tested, and what changed from one to the next.

This only enriches a report, so whatever cannot be found or read is None.

Asking git is slow, so the answers are kept beside the store. The file can be deleted at any time.
"""

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from promptkit.cases.layout import tests_folder
from promptkit.compose.assembly import Assembler
from promptkit.compose.layout import EVALS, FRAGMENTS, LOCKFILE, PROFILES, RESULTS
from promptkit.compose.prompt import DEFAULT_VARIANT, Identity, Prompt, prompt_name
from promptkit.errors import PromptkitError
from promptkit.evals.results.runs import Run
from promptkit.files.git import git, head_commit, snapshot
from promptkit.files.tree import DiskTree
from promptkit.files.write import write_atomic
from promptkit.pins.explain import explain_between
from promptkit.pins.lockfile import Pin, read_lockfile
from promptkit.pins.text_diff import shortened
from promptkit.pins.which import Commit, History

MOST_COMMITS = 100


def whole_name(run: Run) -> str:
    """The prompt's name, whichever optional packs the run left out."""
    return prompt_name(run.profile, run.variant)


def ran_on(run: Run, identity: Identity) -> bool:
    """Whether the run tested the prompt that has this identity."""
    if run.fingerprint:
        return run.fingerprint == identity.fingerprint
    hashes = identity.sha256, identity.settings_sha256, identity.tools_sha256
    return (run.prompt_sha256, run.settings_sha256, run.tools_sha256) == hashes


class Versions:
    """A project's prompts, now and at any revision. Each is assembled once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.project = Assembler(DiskTree(root), budgets=False)
        self._whole = functools.cache(self._assemble)

    def at(self, revision: str | None, run: Run) -> Prompt | None:
        """The run's prompt as a revision has it, or with None, as the working tree does."""
        with suppress(PromptkitError):
            whole = self._whole(revision, whole_name(run))
            return whole and whole.without(*run.without)
        return None

    def holds(self, revision: str | None, run: Run) -> bool:
        """Whether that is the version which the run tested."""
        prompt = self.at(revision, run)
        return prompt is not None and ran_on(run, prompt.identity)

    def tested_by(self, run: Run, *likely: str) -> Prompt | None:
        """From the working tree, the run's commit, these revisions, or a commit that pinned it."""
        for revision in (None, run.git_commit, *likely):
            if self.holds(revision, run):
                return self.at(revision, run)
        return self.pinned(whole_name(run), functools.partial(ran_on, run))

    def pinned(self, name: str, fits: Callable[[Identity], bool]) -> Prompt | None:
        """A version whose hashes fit, if it is at hand or was ever pinned."""
        if (now := self._whole(None, name)) and fits(now.identity):
            return now
        past = self._history.assembled(name, fits) if self._history else None
        return past if past and fits(past.identity) else None

    @functools.cached_property
    def _history(self) -> History | None:
        with suppress(PromptkitError):
            return History(self.root, most=MOST_COMMITS)
        return None

    def _assemble(self, revision: str | None, name: str) -> Prompt | None:
        with suppress(PromptkitError):
            if revision is None:
                return self.project.find(name)
            with snapshot(self.root, revision) as tree:
                return Assembler(tree, budgets=False).find(name)
        return None


def find_pinned(versions: Versions, runs: Sequence[Run]) -> dict[int, bool | None]:
    """By run id, whether the lockfile pins today what it tested. None where that is not known."""
    with suppress(PromptkitError):
        if lockfile := read_lockfile(versions.project.tree):
            pins = {name: lockfile.pins.get(name) for name in set(map(whole_name, runs))}
            return {run.id: _is_pinned(versions, run, pins[whole_name(run)]) for run in runs}
    return {run.id: None for run in runs}


def _is_pinned(versions: Versions, run: Run, pin: Pin | None) -> bool | None:
    if pin is None or not {*run.without} <= pin.optional.keys():
        return False
    if not run.without:
        return ran_on(run, pin.identity)
    # A pin covers each choice of optional packs, but lists the hash of none.
    with suppress(PromptkitError):
        if whole := versions.pinned(whole_name(run), lambda identity: identity == pin.identity):
            return ran_on(run, whole.without(*run.without).identity)
    return None


def is_removed(versions: Versions, run: Run) -> bool:
    """Whether the run's profile or variant is gone, or a pack that it left out is not optional.

    A prompt that cannot be assembled just now is still there.
    """
    with suppress(PromptkitError):
        project = versions.project
        if run.purpose == "import" or not project.names:
            return False
        if not project.has_profile(run.profile):
            return True
        if run.variant not in (DEFAULT_VARIANT, *project.variant_paths(run.profile)):
            return True
        if packs := [name for name in run.without if not project.has_profile(name)]:
            return not {*packs} <= {*project.find(whole_name(run)).optional}
    return False


def removed_tests(root: Path, runs: Sequence[Run]) -> set[str]:
    """The tests whose file is gone. Only a run of a whole suite is known to be of `evals/`."""
    folder = tests_folder(root / EVALS)
    tests = {trial.test for run in runs if run.whole_suite for trial in run.trials}
    files = {test: re.sub(r"(?is)(\.(?:ya?ml|json))#.*", r"\1", test) for test in tests}
    gone = {file for file in set(files.values()) if not (folder / file).exists()}
    return {test for test, file in files.items() if file in gone}


# An edit that is run first and committed later is looked for in so many commits.
_MOST_LATER_COMMITS = 10


@attrs.frozen(kw_only=True)
class ChangingCommit(Commit):
    """A commit that changed the prompt."""

    parts: list[str]
    """The fragments that it changed, and `settings`, `tools` or `reordered`."""
    undone: bool
    """Whether it is behind the older version only, as after a reset or on another branch."""


@attrs.frozen(kw_only=True)
class Span:
    """Where git has two versions of a prompt."""

    start: str
    end: str
    """The commit that holds each version, or else the one on top of which it was run."""
    start_committed: bool
    end_committed: bool
    """Whether a commit was found that holds each version."""
    commits: list[ChangingCommit] | None
    """Oldest first. None if git lacks some of the range, or if it cannot all be read."""


class _Logged(NamedTuple):
    id: str
    parents: list[str]
    date: str
    subject: str
    is_left: bool


def find_span(versions: Versions, before: Run, after: Run) -> Span | None:
    """None unless both runs were made on a commit."""
    if not (before.git_commit and after.git_commit):
        return None
    end = _holder(versions, after, f"{after.git_commit}..HEAD")
    last = end or after.git_commit
    start = _holder(versions, before, f"{before.git_commit}..{last}")
    first = start or before.git_commit
    commits = _commits(versions, after, f"{first}...{last}")
    return Span(
        start=first,
        end=last,
        start_committed=start is not None,
        end_committed=end is not None,
        # Some commit lies between two committed versions, if only in a file that is linked to.
        commits=None if start and end and not commits else commits,
    )


def _holder(versions: Versions, run: Run, later: str) -> str | None:
    """The run's own commit if that has what it tested, or else the first such in a range."""
    if versions.holds(run.git_commit, run):
        return run.git_commit
    following = (_log(versions, later) or [])[:_MOST_LATER_COMMITS]
    return next((each.id for each in following if versions.holds(each.id, run)), None)


def _commits(versions: Versions, run: Run, between: str) -> list[ChangingCommit] | None:
    log = _log(versions, between)
    if log is None or len(log) > MOST_COMMITS:
        return None
    commits = []
    for entry in log:
        new, *parents = (versions.at(commit, run) for commit in (entry.id, *entry.parents))
        # Where a shallow clone ends, a commit has no parent, and seems to add everything.
        if not (new and parents and all(parents)):
            return None
        changed = [
            {part for edit in _edits(old, new) for part in edit["parts"]}
            for old in filter(None, parents)
        ]
        # A merge answers only for what it has from none of its parents.
        if parts := sorted(set.intersection(*changed)):
            named = {"id": entry.id, "date": entry.date, "subject": entry.subject}
            commits.append(ChangingCommit(**named, parts=parts, undone=entry.is_left))
    return commits


def _log(versions: Versions, revisions: str) -> list[_Logged] | None:
    """The commits of a range that touch any prompt, oldest first. A rebased one is not new."""
    options = ("--topo-order", "--reverse", "--cherry-pick", "--format=%m%P%n%cs %s")
    with suppress(PromptkitError):
        sources = (FRAGMENTS, PROFILES, LOCKFILE, *(each.path for each in versions.project.adopted))
        log = git(versions.root, "rev-list", *options, revisions, "--", *sources)
        entries = re.findall(r"(?m)^commit (\w+)\n([<>])(.*)\n(\S*) (.*)$", log)
        return [
            _Logged(commit, parents.split(), date, subject, is_left=side == "<")
            for commit, side, parents, date, subject in entries
        ]
    return None


CACHE = f"{RESULTS}/pin-changes.json"
MOST_CHANGES = 50
_MOST_DIFF_LINES = 400
_FORMAT_VERSION = 2


class Step(NamedTuple):
    """Two runs in a trend, or the two sides of a comparison."""

    before: Run
    after: Run
    revisions: tuple[str, ...] = ()
    """Those that a comparison took its sides from."""

    @property
    def name(self) -> str:
        return f"{self.before.id}-{self.after.id}"


@attrs.frozen(kw_only=True)
class TracedChange:
    """The step from one version of a prompt to another."""

    edits: list[dict[str, Any]] | None
    """The `part`, `parts`, `summary`, `notes` and `diff` of each. None if a version is lost."""
    span: dict[str, Any] | None
    """A `Span`. A comparison has none: its sides are not a history."""
    head: str | None
    """Git's `HEAD` when this was traced. None outside a repository, or without git."""

    @property
    def is_settled(self) -> bool:
        """Whether later commits could add nothing."""
        span = self.span
        return span["end_committed"] and span["commits"] is not None if span else bool(self.edits)


def latest_steps(steps: Iterable[Step]) -> list[Step]:
    distinct = {step.name: step for step in steps}
    return sorted(distinct.values(), key=lambda step: -step.after.id)[:MOST_CHANGES]


class Tracer:
    """A step is traced once. Until it is settled, it is traced again whenever `HEAD` has moved."""

    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self._file = versions.root / CACHE
        self._cached: dict[str, TracedChange] = {}
        self._kept: dict[str, TracedChange] = {}
        self._edits: dict[str, list[dict[str, Any]]] = {}
        """By pair of versions. They may be of bytes that were never committed, so they stay."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            stored = json.loads(self._file.read_bytes())
            for key, fields in stored["changes"].items():
                if fields["edits"]:
                    self._edits[key.partition("\n")[0]] = fields["edits"]
                if stored["version"] == _FORMAT_VERSION:
                    self._cached[key] = TracedChange(**fields)

    def trace(self, step: Step) -> TracedChange:
        before, after, _ = step
        pair = f"{after.prompt} {_hashes(before)} {before.git_commit} {_hashes(after)}"
        key = f"{pair}\n{after.git_commit} {after.purpose}"
        known = self._kept.get(key) or self._cached.get(key)
        if known is None or (not known.is_settled and known.head != self._head):
            span = None if after.purpose == "compare" else find_span(self._versions, before, after)
            likely = (span.start, span.end) if span else step.revisions
            known = TracedChange(
                edits=self._edits.get(pair) or self._find_edits(before, after, likely),
                span=attrs.asdict(span) if span else None,
                head=self._head,
            )
        self._kept[key] = known
        return known

    def save(self) -> None:
        """Keep the steps that were asked for, and forget the others."""
        if self._kept != self._cached:
            changes = {key: attrs.asdict(change) for key, change in self._kept.items()}
            write_atomic(self._file, json.dumps({"version": _FORMAT_VERSION, "changes": changes}))

    @functools.cached_property
    def _head(self) -> str | None:
        return head_commit(self._versions.root)

    def _find_edits(
        self, before: Run, after: Run, likely: tuple[str, ...]
    ) -> list[dict[str, Any]] | None:
        find = self._versions.tested_by
        if (new := find(after, *likely)) and (old := find(before, *likely)):
            return list(_edits(old, new))
        return None


def _hashes(run: Run) -> str:
    return run.fingerprint or f"{run.prompt_sha256}+{run.settings_sha256}"


def _edits(old: Prompt, new: Prompt) -> Iterator[dict[str, Any]]:
    """Those that a model can see."""
    causes = [c for c in explain_between(old, new) if c.kind not in ("optional", "selection")]
    for cause in causes:
        part = cause.part or cause.kind
        yield {
            "part": part,
            "parts": [*cause.parts] or [part],
            "summary": cause.summary,
            "notes": list(cause.notes),
            "diff": shortened(cause.diff, _MOST_DIFF_LINES),
        }
