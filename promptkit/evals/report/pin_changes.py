"""What was edited between two runs of a prompt, and which commit pinned it.

Asking git is slow, so the answers are kept beside the store. The file can be deleted at any time.
"""

import functools
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

from promptkit.compose.assembly import Assembler, open_project
from promptkit.compose.layout import RESULTS
from promptkit.compose.prompt import Prompt
from promptkit.errors import PromptkitError
from promptkit.evals.report.standings import ran_on
from promptkit.evals.results.runs import Run
from promptkit.files.git import git, snapshot
from promptkit.files.write import write_atomic
from promptkit.pins.explain import explain_between
from promptkit.pins.linediff import line_diff, shortened
from promptkit.pins.tracing import Commit, History

CACHE = f"{RESULTS}/pin-changes.json"
MOST_CHANGES = 50
_MOST_COMMITS = 100
_MOST_DIFF_LINES = 400
_FORMAT_VERSION = 1


@attrs.frozen(kw_only=True)
class TracedChange:
    """The step from one version of a prompt to another."""

    edits: list[dict[str, Any]] | None
    """The `part`, `summary`, `notes` and `diff` of each. None if either version is lost."""
    commit: dict[str, str] | None
    """The one that pinned the newer version."""
    head: str | None
    """Git's `HEAD` when this was traced. None outside a repository, or without git."""


def trace_changes(root: Path, steps: Iterable[tuple[Run, Run]]) -> dict[str, dict[str, Any]]:
    """The latest of these steps from run to run, each under the two ids, as in `3-7`.

    A step is traced once. Until a commit pins it, it is traced again whenever `HEAD` has moved.
    """
    distinct = {f"{before.id}-{after.id}": (before, after) for before, after in steps}
    latest = sorted(distinct.items(), key=lambda step: -step[1][1].id)[:MOST_CHANGES]
    cached, tracer = _read_cache(root), _Tracer(root)
    kept: dict[str, TracedChange] = {}
    traced = {}
    for name, (before, after) in latest:
        key = f"{after.prompt} {_hashes(before)} {before.git_commit} {_hashes(after)}"
        known = kept.get(key) or cached.get(key)
        if known is None or (known.commit is None and known.head != tracer.head):
            known = tracer.trace(before, after, known)
        kept[key], traced[name] = known, attrs.asdict(known)
    if kept != cached:
        changes = {key: attrs.asdict(change) for key, change in kept.items()}
        write_atomic(root / CACHE, json.dumps({"version": _FORMAT_VERSION, "changes": changes}))
    return traced


def _hashes(run: Run) -> str:
    return run.fingerprint or f"{run.prompt_sha256}+{run.settings_sha256}"


def _read_cache(root: Path) -> dict[str, TracedChange]:
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        stored = json.loads((root / CACHE).read_bytes())
        if stored["version"] == _FORMAT_VERSION:
            return {key: TracedChange(**fields) for key, fields in stored["changes"].items()}
    return {}


class _Tracer:
    """This only enriches a page, so whatever cannot be found or read is left out."""

    def __init__(self, root: Path) -> None:
        self._root = root

    @functools.cached_property
    def head(self) -> str | None:
        with suppress(PromptkitError):
            return git(self._root, "rev-parse", "--verify", "HEAD").strip()
        return None

    @functools.cached_property
    def _history(self) -> History | None:
        with suppress(PromptkitError):
            return History(self._root, most=_MOST_COMMITS)
        return None

    def trace(self, before: Run, after: Run, known: TracedChange | None) -> TracedChange:
        """Edits that are `known` stay: they may be of bytes that were never committed."""
        commit, edits = self._commit(before, after), known.edits if known else None
        worth_a_try = edits is None and (known is None or commit)
        if worth_a_try and (new := self._prompt(after)) and (old := self._prompt(before)):
            edits = list(_edits(old, new))
        return TracedChange(
            edits=edits, commit=attrs.asdict(commit) if commit else None, head=self.head
        )

    def _commit(self, before: Run, after: Run) -> Commit | None:
        """A version can be pinned several times, as by a revert: take the first after `before`."""
        fits = functools.partial(ran_on, after)
        commits = self._history.pinned_by(after.prompt, fits) if self._history else ()
        for commit in reversed(commits):
            if not self._leads_to(commit, before):
                return commit
        # Otherwise an older commit was checked out, or the edit is not committed yet.
        return commits[0] if commits and self._committed(after) else None

    def _leads_to(self, commit: Commit, run: Run) -> bool:
        with suppress(PromptkitError):
            newer = ("rev-list", "-1", commit.id, f"^{run.git_commit}", "--")
            return run.git_commit is not None and not git(self._root, *newer)
        return False

    def _prompt(self, run: Run) -> Prompt | None:
        """From the working tree, the commit that the run was made on, or one that pinned it."""
        with suppress(PromptkitError):
            prompt = open_project(self._root, budgets=False).find(run.prompt)
            if ran_on(run, prompt.identity):
                return prompt
        if (committed := self._committed(run)) or self._history is None:
            return committed
        return self._history.assembled(run.prompt, functools.partial(ran_on, run))

    def _committed(self, run: Run) -> Prompt | None:
        if run.git_commit:
            with suppress(PromptkitError), snapshot(self._root, run.git_commit) as tree:
                prompt = Assembler(tree, budgets=False).find(run.prompt)
                return prompt if ran_on(run, prompt.identity) else None
        return None


def _edits(old: Prompt, new: Prompt) -> Iterator[dict[str, Any]]:
    was, now = ({part.name: part.text for part in prompt.parts} for prompt in (old, new))
    for cause in explain_between(old, new):
        diff = cause.diff
        if cause.part and not diff and cause.kind in ("added", "removed"):
            diff = line_diff(was.get(cause.part, ""), now.get(cause.part, ""))
        yield {
            "part": cause.part or cause.kind,
            "summary": cause.summary,
            "notes": list(cause.notes),
            "diff": shortened(diff, _MOST_DIFF_LINES),
        }
