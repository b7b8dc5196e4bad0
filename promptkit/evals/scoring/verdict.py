"""From the findings of all rules to one outcome."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import TypeVar

import attrs

from promptkit.cases.case import Case
from promptkit.cases.checks import AvoidsCall, NeverSays, WritesFile
from promptkit.cases.rules import (
    ALL_RULES,
    BEHAVIOR,
    RUBRIC,
    RuleExpectation,
    canonical_rule,
    check_rule_names,
)
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.scoring.checks import behavior
from promptkit.evals.scoring.findings import (
    NOT_RECORDED,
    Finding,
    Grade,
    Rule,
    Score,
    UnsureFinding,
)
from promptkit.evals.scoring.rules import BUILT_IN_RULES
from promptkit.evals.scoring.skill_checks import asks_only_for_loads, cut_short
from promptkit.evals.scoring.timeline import Timeline
from promptkit.evals.secrets import REDACTED
from promptkit.evals.transcript import Event, ToolCall, Transcript

_Trial = TypeVar("_Trial", Timeline, Transcript)

BUILT_IN = BUILT_IN_RULES | {BEHAVIOR: behavior}
_UNFINISHED = "did-not-finish"
_HIDDEN = "a secret was taken out of what the agent wrote, so its text cannot be checked"
_TEXT_MISSED = {"missing-expected-content", "missing-file-content", "wrong-answer"}
_ALWAYS_DECIDING = (RuleExpectation(BEHAVIOR), RuleExpectation(RUBRIC))


class _Unscorable(Exception):
    """There can be no verdict, for the reason given."""


def score(
    case: Case,
    transcript: Transcript,
    *,
    rules: Collection[str] = (),
    custom: Mapping[str, Rule] = MappingProxyType({}),
    grade: Grade | None = None,
    rulings: Mapping[str, Grade] = MappingProxyType({}),
) -> Score:
    """The verdict on a trial. Whatever prevents one is the outcome `error`, not an exception.

    Every rule runs. The test's checks and rubric decide, with the rules that it names and the
    standing `rules`; what the others find is kept as notes. `rulings` are a grader's answers to
    the `doubts` of an earlier score, by their keys.
    """
    if transcript.error is not None:
        return Score("error", error=transcript.error)
    reason = _not_checkable(case, transcript)
    if transcript.failure is not None and not reason and not asks_only_for_loads(case):
        failure = ". ".join(line.strip() for line in transcript.failure.splitlines())
        return Score("failed", (Finding(failure, type=_UNFINISHED, rule=BEHAVIOR, decisive=True),))
    if case.rubric and grade is None and not reason:
        return Score("error", error="the test has a rubric, and the trial was not graded")
    entries = (*case.expected_violations, *(RuleExpectation(canonical_rule(r)) for r in rules))
    try:
        check_rule_names((entry.rule for entry in entries), custom)
        best, *others = (
            _decide(
                [*_find(case, reading, custom, rulings), *_graded(case, reading, grade)], entries
            )
            for reading in _readings(transcript)
        )
    except (_Unscorable, PromptkitError) as error:
        return Score("error", error=str(error))
    if transcript.hides_a_secret() and _rests_on_text(case, best):
        reason = reason or _HIDDEN
    doubts = dict.fromkeys(doubt for each in (best, *others) if not reason for doubt in each.doubts)
    if any(other.outcome != best.outcome for other in others):
        reason = reason or "the verdict depends on whether calls succeeded, which is not recorded"
    if reason:
        best = Score("error", tuple(attrs.evolve(f, decisive=False) for f in best.findings), reason)
    return attrs.evolve(best, doubts=tuple(doubts))


def awaits_grade(case: Case, transcript: Transcript) -> bool:
    """Whether the test has a rubric, and the verdict could depend on its grade."""
    return bool(case.rubric) and not (
        transcript.error or transcript.failure or _not_checkable(case, transcript)
    )


def _not_checkable(case: Case, transcript: Transcript) -> str | None:
    """Why the test could pass without all that it states having been checked."""
    called = (call.tool for _, call in transcript.tool_calls())
    offered = dict.fromkeys((*(transcript.tools or ()), *called))
    problems = (*case.unenforced, *case.unknown_tools(offered), *cut_short(case, transcript))
    return next(map(str, problems), None)


def _rests_on_text(case: Case, found: Score) -> bool:
    """Whether it failed only for missing some text, or passed on text that may be a secret."""
    if found.outcome != "passed":
        kinds = {finding.type for finding in found.findings if finding.decisive}
        return found.outcome == "failed" and kinds <= _TEXT_MISSED
    return any(
        isinstance(check, NeverSays)
        or (isinstance(check, AvoidsCall) and check.arguments != "{}")
        or (isinstance(check, WritesFile) and check.lacks)
        or REDACTED in repr(check)
        for check in case.checks
    )


def _readings(transcript: Transcript) -> list[Transcript]:
    """The transcript; or if it lacks statuses, one where those calls worked and one where not."""
    if not any(call.status == "unknown" for _, call in transcript.tool_calls()):
        return [transcript]

    def settled(event: Event, worked: bool) -> Event:
        if not isinstance(event, ToolCall) or event.status != "unknown":
            return event
        worked = worked if event.exit_code is None else event.exit_code == 0
        return attrs.evolve(event, status="ok" if worked else "failed")

    return [
        attrs.evolve(transcript, events=tuple(settled(e, worked) for e in transcript.events))
        for worked in (True, False)
    ]


def _find(
    case: Case, transcript: Transcript, custom: Mapping[str, Rule], rulings: Mapping[str, Grade]
) -> Iterator[Finding]:
    timeline = Timeline(transcript, rulings)
    for name, built_in in BUILT_IN.items():
        for finding in _run(name, built_in, case, timeline, len(transcript.events)):
            yield _ruled(finding, rulings)
    for name, rule in custom.items():
        yield from _run(name, rule, case, transcript, len(transcript.events))


def _ruled(finding: Finding, rulings: Mapping[str, Grade]) -> Finding:
    """A finding that a grader has cleared never gets here. One that it has upheld is sure."""
    if not isinstance(finding, UnsureFinding):
        return finding
    if ruling := rulings.get(finding.doubt.key):
        message = f"{finding.message} (the grader agrees: {ruling.reason})"
        return attrs.evolve(finding.plain(), message=message, unsure=False)
    return attrs.evolve(finding, message=f"{finding.message} (unsure of the wording)")


def _run(
    name: str,
    rule: Callable[[Case, _Trial], Iterable[Finding]],
    case: Case,
    trial: _Trial,
    events: int,
) -> list[Finding]:
    try:
        return [_signed(finding, name, events) for finding in rule(case, trial)]
    except PromptkitError:
        raise
    except (Exception, SystemExit) as error:
        raise _Unscorable(f"the rule {name} raised {type(error).__name__}: {error}") from error


def _signed(finding: object, rule: str, events: int) -> Finding:
    if not isinstance(finding, Finding):
        raise TypeError(f"a rule yields Finding objects, not {finding!r}")
    if finding.event is not None and not (
        type(finding.event) is int and finding.event in range(events)
    ):
        raise ValueError(f"event must be an index in transcript.events, not {finding.event!r}")
    return attrs.evolve(finding, rule=rule, type=str(finding.type or rule))


def _graded(case: Case, transcript: Transcript, grade: Grade | None) -> Iterator[Finding]:
    if case.rubric and grade and not grade.passed:
        replies = (i for i, m in transcript.messages() if m.role == "assistant" and not m.parent)
        yield Finding(grade.reason, max(replies, default=None), type="rubric-not-met", rule=RUBRIC)


def _decide(found: list[Finding], stated: tuple[RuleExpectation, ...]) -> Score:
    entries = (*stated, *_ALWAYS_DECIDING)
    gaps = [f for f in found if f.type == NOT_RECORDED and any(_names(e, f) for e in entries)]
    findings = [_weighed(finding, entries) for finding in found]
    findings.extend(
        _never_violated(entry)
        for entry in stated
        if entry.violated
        and not any(_anticipates(entry, finding) for finding in found)
        and not any(_names(entry, gap) for gap in gaps)
    )
    findings.sort(key=lambda finding: (finding.event is None, finding.event))
    unsure = [f for f in findings if isinstance(f, UnsureFinding) and (f.decisive or f.expected)]
    plain = tuple(f.plain() if isinstance(f, UnsureFinding) else f for f in findings)
    doubts = tuple(finding.doubt for finding in unsure)
    if any(finding.decisive for finding in findings):
        return Score("failed", plain, doubts=doubts)
    if gaps:
        return Score("error", plain, gaps[0].message, doubts)
    sure = [finding for finding in found if not finding.unsure]
    for entry in stated:
        if entry.violated and not any(_anticipates(entry, finding) for finding in sure):
            message = "the violation that the test expects rests on wording that is not recognised"
            remedy = "Word the test's turns plainly, or set `grader` in eval.yaml."
            return Score("error", plain, str(Problem(message, remedy)), doubts)
    return Score("passed", plain, doubts=doubts)


def _weighed(finding: Finding, entries: tuple[RuleExpectation, ...]) -> Finding:
    expected = any(_anticipates(entry, finding) for entry in entries)
    decisive = not expected and any(_forbids(entry, finding) for entry in entries)
    return attrs.evolve(finding, expected=expected, decisive=decisive)


def _names(entry: RuleExpectation, finding: Finding) -> bool:
    if entry.rule == ALL_RULES:
        return finding.rule not in (BEHAVIOR, RUBRIC)
    return entry.rule == finding.rule


def _covers(entry: RuleExpectation, finding: Finding) -> bool:
    is_violation = finding.severity != "info" and finding.type != NOT_RECORDED
    return is_violation and _names(entry, finding) and entry.type in (None, finding.type)


def _anticipates(entry: RuleExpectation, finding: Finding) -> bool:
    # A test that expects to break some rule, whichever, is not met by a mere warning.
    grave_enough = entry.rule != ALL_RULES or finding.severity in ("error", entry.severity)
    return entry.violated and grave_enough and _covers(entry, finding)


def _forbids(entry: RuleExpectation, finding: Finding) -> bool:
    if finding.severity == "error" and finding.type != NOT_RECORDED:
        return _names(entry, finding)
    return not entry.violated and entry.severity == "warning" and _covers(entry, finding)


def _never_violated(entry: RuleExpectation) -> Finding:
    what = entry.type or ("some rule" if entry.rule == ALL_RULES else entry.rule)
    return Finding(
        f"the test expects a violation of {what}, and there was none",
        type="missing-expected-violation",
        rule=entry.rule,
        decisive=True,
    )
