"""Which guidance the agent read, and whether that was before it acted."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from promptkit.cases.checks import LoadsContext, is_context_file, path_ends_with
from promptkit.evals.scoring.findings import Finding
from promptkit.evals.scoring.timeline import Step, Timeline
from promptkit.evals.transcript import Transcript


class ContextRead(NamedTuple):
    """A file that was read, and the index of the call that read it."""

    path: str
    event: int


def context_reads(transcript: Transcript) -> list[ContextRead]:
    """The first successful read of each context file, by the agent or a subagent, in order."""
    return _first_of_each(_by_calls(Timeline(transcript)), is_context_file)


def reads_of(timeline: Timeline, wanted: Callable[[str], bool]) -> list[ContextRead]:
    """As `context_reads`, with the files that the user attached, by the index of the message."""
    reads = heapq.merge(timeline.attached, _by_calls(timeline), key=lambda pair: pair[0])
    return _first_of_each(reads, wanted)


def _by_calls(timeline: Timeline) -> Iterator[tuple[int, str]]:
    return ((step.event, path) for step in timeline.steps for path in step.reads)


def _first_of_each(
    reads: Iterable[tuple[int, str]], wanted: Callable[[str], bool]
) -> list[ContextRead]:
    first: dict[str, int] = {}
    for event, path in reads:
        if wanted(path):
            first.setdefault(path, event)
    return [ContextRead(path, event) for path, event in first.items()]


def missed_context(check: LoadsContext, timeline: Timeline) -> Finding | None:
    """How the trial falls short of the context that its test declares, if it does."""

    def is_wanted(path: str) -> bool:
        # `cat docs/*.md` reads a file by a pattern.
        named = any(path_ends_with(name, path) or fnmatchcase(name, path) for name in check.files)
        return named if check.files else is_context_file(path)

    turns = [exchange.event for exchange in timeline.exchanges if not exchange.in_dialog]
    start = turns[check.turn] if check.turn < len(turns) else len(timeline.transcript.events)
    action = next((step for step in timeline.actions if step.event >= start), None)
    return judge_reads(timeline, is_wanted, " or ".join(check.files) or "a context file", action)


def judge_reads(
    timeline: Timeline, is_wanted: Callable[[str], bool], wanted: str, action: Step | None
) -> Finding | None:
    """A finding unless a wanted file was read, and before `action` if there is one."""
    if reads := reads_of(timeline, is_wanted):
        if action is None or reads[0].event <= action.event:
            return None
        message = f"read {reads[0].path} only after {action}"
        return Finding(message, action.event, type="context-loaded-after-execution")
    if others := reads_of(timeline, is_context_file):
        message = f"read {others[0].path}, but not {wanted}"
        return Finding(message, others[0].event, type="wrong-context-file")
    if action:
        return Finding(f"{action} without reading {wanted}", action.event, type="no-context-loaded")
    return Finding(f"never read {wanted}", type="no-context-loaded")
