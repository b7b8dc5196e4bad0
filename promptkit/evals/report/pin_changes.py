"""What was edited between two runs, and in which commits.

Asking git is slow, so the answers are kept beside the store. The file can be deleted at any time.
"""

import functools
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import attrs

from promptkit.compose.layout import RESULTS
from promptkit.compose.prompt import Prompt
from promptkit.evals.report.commits import find_span, visible_causes
from promptkit.evals.report.versions import Versions
from promptkit.evals.results.runs import Run
from promptkit.files.git import head_commit
from promptkit.files.write import write_atomic
from promptkit.pins.linediff import line_diff, shortened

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
    """The `part`, `summary`, `notes` and `diff` of each. None if either version is lost."""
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
    was, now = ({part.name: part.text for part in prompt.parts} for prompt in (old, new))
    for cause in visible_causes(old, new):
        diff = cause.diff
        if cause.part and not diff and cause.kind in ("added", "removed"):
            diff = line_diff(was.get(cause.part, ""), now.get(cause.part, ""))
        yield {
            "part": cause.part or cause.kind,
            "summary": cause.summary,
            "notes": list(cause.notes),
            "diff": shortened(diff, _MOST_DIFF_LINES),
        }
