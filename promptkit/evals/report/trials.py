"""Looking up a stored trial, and putting its transcript into text for a person."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from promptkit.cases.config import NO_MODEL
from promptkit.evals.results.runs import IMPORT, Run, Trial
from promptkit.evals.results.store import Store
from promptkit.evals.scoring import Finding
from promptkit.evals.transcript import Event, Message, ModelCall, ToolCall, Transcript
from promptkit.files.text import shortened


class FoundTrial(NamedTuple):
    """A trial, with its run and its conversation."""

    run: Run
    trial: Trial
    transcript: Transcript

    def to_dict(self) -> dict[str, object]:
        return trial_fields(self.run, self.trial) | {"transcript": self.transcript.to_dict()}


def recent_trials(root: Path, most: int) -> list[tuple[Run, Trial]]:
    """Newest first."""
    with Store.open(root, create=False) as store:
        return store.recent_trials(most)


def find_trial(root: Path, start: str) -> FoundTrial:
    """The trial whose id starts so, as it was last scored."""
    with Store.open(root, create=False) as store:
        run, trial = store.find_trial(start)
        if trial.model == NO_MODEL:  # Other trials of its run may have used one.
            run = attrs.evolve(run, model=NO_MODEL)
        return FoundTrial(run, trial, store.transcript(trial.id))


def trial_fields(run: Run, trial: Trial) -> dict[str, object]:
    """The trial as JSON, with what its run says of it."""
    fields = {"prompt": run.prompt, "scripted": run.scripted, **attrs.asdict(trial)}
    if run.purpose == IMPORT:
        fields |= {"prompt": None, "imported_from": run.prompt}
    if trial.verdict == "unscored":
        fields |= {"outcome": "unscored", "error": None}
    return fields


_SHOWN_LINES = 12
_SHOWN_CHARACTERS = 200


def conversation(
    transcript: Transcript, findings: Sequence[Finding] = (), *, tools_only: bool = False
) -> Iterator[str]:
    """Numbered events, each followed by the findings that point at it."""
    at: dict[int | None, list[Finding]] = {}
    for finding in findings:
        at.setdefault(finding.event, []).append(finding)
    for event in () if tools_only else transcript.history:
        head, *rest = event_lines(event)
        yield from (f"     {line}" for line in (f"history: {head}", *rest))
    for index, event in enumerate(transcript.events):
        if isinstance(event, ToolCall) or (isinstance(event, Message) and not tools_only):
            head, *rest = event_lines(event)
            yield f"{index:>3}  {head}"
            yield from () if tools_only else (f"     {line}" for line in rest)
            yield from (f"     {describe_finding(finding)}" for finding in at.pop(index, ()))
    if not tools_only:
        for file in transcript.changed_files or ():
            verb = "deleted" if file.text is None else "created" if file.created else "changed"
            yield f"     {verb} {_one_line(file.path)}"
        if transcript.state is not None:
            yield f"     state {shortened(transcript.state, _SHOWN_CHARACTERS)}"
    yield from (describe_finding(finding) for rest in at.values() for finding in rest)


def event_lines(event: Event) -> list[str]:
    """A heading, then the event's text behind a bar, so that it cannot pass for a heading."""
    indent = "    subagent: " if event.parent else ""
    if isinstance(event, Message):
        lines = [
            event.role + " (simulated)" * event.simulated,
            *_quoted(event.text.strip().split("\n")),
        ]
    elif isinstance(event, ModelCall):
        tokens = f", on {event.input_tokens:,} tokens" if event.input_tokens else ""
        took = "" if event.duration_ms is None else f" in {event.duration_ms} ms"
        lines = [f"model answered{took}{tokens}"]
    else:
        output = event.output.rstrip().split("\n") if event.output.strip() else []
        more = (
            [f"... {len(output) - _SHOWN_LINES} more lines"] if len(output) > _SHOWN_LINES else []
        )
        shown = (line[:_SHOWN_CHARACTERS] for line in output[:_SHOWN_LINES])
        lines = [_call_heading(event), *_quoted([*shown, *more])]
    return [indent + lines[0], *(indent[:4] + line for line in lines[1:])]


def describe_finding(finding: Finding) -> str:
    label = "FAILED" if finding.decisive else "expected" if finding.expected else "note"
    return f"{label} {finding.type} ({finding.rule}): {_one_line(finding.message)}"


def divergence(
    first: Transcript, second: Transcript, *, tools_only: bool
) -> tuple[int, int] | None:
    """The index in each of the first event that differs; a transcript's length if it ended."""

    def steps(transcript: Transcript) -> Iterator[tuple[int, object]]:
        for index, event in enumerate(transcript.events):
            if isinstance(event, ToolCall):
                yield index, (event.tool, event.arguments, event.status)
            elif isinstance(event, Message) and not tools_only:
                yield index, (event.role, event.text)
        yield len(transcript.events), None

    pairs = itertools.zip_longest(steps(first), steps(second), fillvalue=(0, None))
    return next(((i, j) for (i, a), (j, b) in pairs if a != b), None)


def _call_heading(call: ToolCall) -> str:
    facts = [call.status if call.exit_code in (None, 0) else f"exit {call.exit_code}"]
    facts += [f"permission {call.permission}"] * (call.permission in ("granted", "denied"))
    facts += [f"{call.duration_ms} ms"] * (call.duration_ms is not None)
    arguments = json.dumps(call.arguments, ensure_ascii=False)
    if len(arguments) > _SHOWN_CHARACTERS:
        arguments = arguments[:_SHOWN_CHARACTERS] + "..."
    return f"{_one_line(call.tool)} {arguments} ({', '.join(facts)})"


def _quoted(lines: Sequence[str]) -> list[str]:
    return [f"| {line}".rstrip() for line in lines]


def _one_line(text: str) -> str:
    return " ".join(text.split())
