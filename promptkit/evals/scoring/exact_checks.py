"""Judging the exact checks: the final reply, a call's arguments, and the `verify` command."""

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from promptkit.cases import checks
from promptkit.cases.case import Case
from promptkit.cases.exact import has_arguments
from promptkit.cases.json_schemas import schema_objection
from promptkit.cases.numbers import last_number
from promptkit.cases.patterns import is_found
from promptkit.cases.values import clean_path
from promptkit.errors import listing, nearest
from promptkit.evals.scoring.findings import NOT_RECORDED, Finding
from promptkit.evals.scoring.timeline import Step, Timeline
from promptkit.files.text import strict_json
from promptkit.tools import BASH, traits

_SHOWN_CHARACTERS = 120


def final_answer(check: checks.AnswerCheck, case: Case, timeline: Timeline) -> Iterator[Finding]:
    """The final reply is the agent's last message, if no turn or call of its own follows it."""
    last = timeline.exchanges[-1] if timeline.exchanges else None
    if not (last and last.replies) or any(s.event > last.replies[-1][0] for s in last.steps):
        yield Finding("the agent gave no final reply", type="wrong-answer")
        return
    event, reply = last.replies[-1]
    if isinstance(check, checks.AnswerNumber):
        yield from _number(check, reply, event)
    elif objection := _objection(check, reply.strip()):
        yield Finding(f"the answer {_shown(reply)} {objection}", event, type="wrong-answer")


def makes_call(check: checks.MakesCall, case: Case, timeline: Timeline) -> Iterator[Finding]:
    tried = [step for step in timeline.calls_of(check.tool) if step.own]
    matching = [step for step in tried if _sent(step, json.loads(check.arguments))]
    if any(step.worked for step in matching):
        return
    message = f"{'no call worked of' if matching else 'never called'} {_call(check)}"
    if tried and not matching:
        message += f"; it sent {_shown(json.dumps(tried[0].call.arguments, ensure_ascii=False))}"
    event = next((step.event for step in matching or tried), None)
    yield Finding(message, event, type="missing-required-call")


def avoids_call(check: checks.AvoidsCall, case: Case, timeline: Timeline) -> Iterator[Finding]:
    wanted = json.loads(check.arguments)
    for step in timeline.calls_of(check.tool):
        sent = step.call.arguments
        if _sent(step, wanted):
            yield Finding(f"called {_call(check)}", step.event, type="forbidden-call")
        elif not sent and step.call.status == "failed":
            message = f"a call of {check.tool} failed, and its arguments could not be read"
            yield Finding(message, step.event, type=NOT_RECORDED)
        others = [name for name in sent if name not in wanted]
        for name in sorted(wanted.keys() - sent.keys()):
            same_value = (
                other
                for other in others
                if _sent(step, {other: wanted[name]}) or _holds(sent[other], {name: wanted[name]})
            )
            if meant := nearest(name, others, cutoff=0.8) or next(same_value, None):
                message = f"the test forbids an argument {name!r}, and the call has {meant!r}"
                yield Finding(message, step.event, type=NOT_RECORDED)
    yield from done_by_commands(check.tool, timeline)


def done_by_commands(tool: str, timeline: Timeline) -> Iterator[Finding]:
    """A gap, if a forbidden tool is one for reading, and the harness reads only by commands."""
    has = timeline.transcript.tools
    if has is not None and traits(tool).shows and not any(traits(own).shows for own in has):
        for step in timeline.calls_of(BASH)[:1]:
            message = f"the test forbids {tool}, and this harness runs commands in its place"
            yield Finding(message, step.event, type=NOT_RECORDED)


def passes_command(
    check: checks.PassesCommand, case: Case, timeline: Timeline
) -> Iterator[Finding]:
    result = timeline.transcript.verification
    if result is None or result.check_sha256 != check.sha256:
        yield Finding(f"`{check.command}` was not run on this trial's files", type=NOT_RECORDED)
    elif result.exit_code is None:
        yield Finding(f"`{check.command}` timed out; raise the test's `timeout`", type=NOT_RECORDED)
    elif result.exit_code:
        ending = " ".join(result.output.split())[-2 * _SHOWN_CHARACTERS :]
        message = f"`{check.command}` exited {result.exit_code}" + f": {ending}" * bool(ending)
        if result.restored:
            message += f" (the agent's changes to {listing(result.restored)} were undone first)"
        yield Finding(message, type="verify-failed")


def _objection(check: checks.AnswerCheck, reply: str) -> str | None:
    if isinstance(check, checks.AnswerEquals):
        is_equal = reply.replace("\r\n", "\n") == check.text
        return None if is_equal else f"is not {_shown(check.text)}"
    if isinstance(check, checks.AnswerMatches):
        return None if is_found(check.pattern, reply) else f"does not match {check.pattern}"
    try:
        value = strict_json(reply)
    except ValueError as error:
        return "is in a code fence" if reply.startswith("```") else f"is not JSON: {error}"
    match check:
        case checks.AnswerFitsSchema(schema):
            return schema_objection(schema, value)
        case checks.AnswerJson(str(wanted)) if not _same_json(value, json.loads(wanted)):
            return f"is not {_shown(wanted)}"
    return None


def _number(check: checks.AnswerNumber, reply: str, event: int) -> Iterator[Finding]:
    def fits(value: Decimal) -> bool:
        return abs(value - Decimal(check.number)) <= Decimal(check.tolerance)

    wanted = check.number + f" ± {check.tolerance}" * (check.tolerance != "0")
    if (found := last_number(reply)) is None:
        yield Finding(f"the answer {_shown(reply)} has no number", event, type="wrong-answer")
    elif found.value is None or (not fits(found.value) and any(map(fits, found.others))):
        message = f"the answer's last number, {found.written}, is ambiguous; {wanted} is expected"
        yield Finding(message, event, type=NOT_RECORDED)
    elif not fits(found.value):
        message = f"the answer's last number is {found.written}, not {wanted}"
        yield Finding(message, event, type="wrong-answer")


def _same_json(one: Any, other: Any) -> bool:
    """As `==`, except that `true` is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same_json(one[k], other[k]) for k in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same_json, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _sent(step: Step, wanted: dict[str, Any]) -> bool:
    """Whether the call has these arguments. A file is the same however its path is spelt."""
    return all(
        has_arguments(step.call.arguments, {name: value})
        or (name == step.traits.subject and clean_path(str(value)) in step.call.paths)
        for name, value in wanted.items()
    )


def _holds(sent: Any, wanted: dict[str, Any]) -> bool:
    """Whether a mapping at any depth has these arguments, as when a tool takes one object."""
    inner = sent.values() if isinstance(sent, dict) else sent if isinstance(sent, list) else ()
    return has_arguments(sent, wanted) or any(_holds(value, wanted) for value in inner)


def _call(check: checks.MakesCall | checks.AvoidsCall) -> str:
    given = ", ".join(f"{name}={value}" for name, value in json.loads(check.arguments).items())
    return f"{check.tool}({given})"


def _shown(text: str) -> str:
    text = text.strip()
    return repr(text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "...")
