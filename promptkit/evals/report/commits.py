"""Which commits lie between the versions of a prompt that two runs tested."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import attrs

from promptkit.compose.layout import FRAGMENTS, LOCKFILE, PROFILES
from promptkit.compose.prompt import Prompt
from promptkit.errors import PromptkitError
from promptkit.evals.report.versions import MOST_COMMITS, Versions
from promptkit.evals.results.runs import Run
from promptkit.files.git import git
from promptkit.pins.explain import Cause, explain_between
from promptkit.pins.which import Commit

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


def visible_causes(old: Prompt, new: Prompt) -> Iterator[Cause]:
    """The edits between two prompts that a model can see."""
    return (c for c in explain_between(old, new) if c.kind not in ("optional", "selection"))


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
            {cause.part or cause.kind for cause in visible_causes(old, new)}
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
    sources = (FRAGMENTS, PROFILES, LOCKFILE)
    with suppress(PromptkitError):
        log = git(versions.root, "rev-list", *options, revisions, "--", *sources)
        entries = re.findall(r"(?m)^commit (\w+)\n([<>])(.*)\n(\S*) (.*)$", log)
        return [
            _Logged(commit, parents.split(), date, subject, is_left=side == "<")
            for commit, side, parents, date, subject in entries
        ]
    return None
