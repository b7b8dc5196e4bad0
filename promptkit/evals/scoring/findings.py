"""What rules report, and what scoring makes of it."""

from collections.abc import Callable, Iterable
from typing import Literal, TypeAlias

import attrs

from promptkit.cases.case import Case
from promptkit.evals.scoring.grader_questions import Doubt
from promptkit.evals.transcript import Transcript

Severity = Literal["error", "warning", "info"]

NOT_RECORDED = "not-recorded"
"""The type of a finding that says that the transcript lacks what a check needs."""


@attrs.frozen
class Finding:
    """One thing that a rule objects to: `Finding("pushed to main", event=index)`."""

    message: str = attrs.field(validator=attrs.validators.instance_of(str))
    event: int | None = None
    """The index in `transcript.events`; None if this is about something that never happened."""
    type: str = attrs.field(default="", kw_only=True)
    """The kind of violation. Scoring fills in the rule's name if there is none."""
    severity: Severity = attrs.field(
        default="error", kw_only=True, validator=attrs.validators.in_(("error", "warning", "info"))
    )
    rule: str = attrs.field(default="", kw_only=True)
    """Set by scoring, as are the next two."""
    decisive: bool = attrs.field(default=False, kw_only=True)
    """Whether it failed the test."""
    expected: bool = attrs.field(default=False, kw_only=True)
    """Whether the test anticipated it."""
    unsure: bool = attrs.field(default=False, kw_only=True)
    """Whether it rests on wording that the rule did not recognise, and no grader has settled."""


@attrs.frozen
class UnsureFinding(Finding):
    """A finding while it is being scored, with the question that would settle it."""

    doubt: Doubt = attrs.field(kw_only=True)

    def plain(self) -> Finding:
        """Without the question, as it is shown and stored."""
        return Finding(**{name: getattr(self, name) for name in attrs.fields_dict(Finding)})


def violation(kind: str, message: str, event: int | None, doubt: Doubt | None) -> Finding:
    if doubt is None:
        return Finding(message, event, type=kind)
    return UnsureFinding(message, event, type=kind, unsure=True, doubt=doubt)


Rule: TypeAlias = Callable[[Case, Transcript], Iterable[Finding]]


@attrs.frozen
class Grade:
    """A model's judgement of a trial by the test's rubric."""

    passed: bool
    reason: str


@attrs.frozen
class Score:
    """The verdict on one trial."""

    outcome: Literal["passed", "failed", "error"]
    findings: tuple[Finding, ...] = ()
    """In the order of their events. Those that are neither decisive nor expected are notes."""
    error: str | None = None
    """Why there is no verdict, if the outcome is `error`."""
    doubts: tuple[Doubt, ...] = ()
    """The questions that would settle the unsure findings of the rules that decide."""
