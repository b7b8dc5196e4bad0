"""Judging the checks on what the agent answered, on its calls' arguments, `state` and `verify`."""

import fnmatch
import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from promptkit.cases import checks, matching
from promptkit.cases.case import Case
from promptkit.cases.decimals import EXACT, load_json
from promptkit.cases.exact import Difference, differences, has_arguments
from promptkit.cases.json_schemas import schema_objection
from promptkit.cases.matching import is_found, plain
from promptkit.cases.numbers import last_number, whole_number
from promptkit.cases.values import clean_path
from promptkit.errors import listing, nearest, plural
from promptkit.evals.scoring.findings import NOT_RECORDED, Finding
from promptkit.evals.scoring.timeline import Step, Timeline
from promptkit.evals.secrets import REDACTED
from promptkit.evals.shell.commands import SEARCHERS, Command
from promptkit.files.text import shortened
from promptkit.tools import BASH, traits

_LEAST_COVERAGE = 0.8
_NO_LINES_SHOWN = ("lLcq", "--files", "--files-with-matches", "--count", "--quiet")
_CODE_BLOCK = re.compile(r"(?ms)^[ \t>]*(`{3,}|~{3,})[ \t]*([\w+#-]*).*?(?:^[ \t>]*\1|\Z)")
_PROSE = ("md", "markdown", "txt", "text", "rst")
_LANGUAGES = {
    "yaml": ("yaml", "yml"),
    "json": ("json", "jsonc", "json5"),
    "command": ("sh", "bash", "zsh", "fish", "shell", "console", "powershell", "cmd", "text"),
}


def reads_files(check: checks.ReadsFiles, case: Case, timeline: Timeline) -> Iterator[Finding]:
    unread = [
        file for file in check.files if not any(_shows(step, file) for step in timeline.steps)
    ]
    if (len(check.files) - len(unread)) / len(check.files) < _LEAST_COVERAGE:
        yield Finding(f"never read {', '.join(unread)}", type="expected-file-not-read")


def mentions_phrase(check: checks.Mentions, case: Case, timeline: Timeline) -> Iterator[Finding]:
    if not matching.mentions(_answer(timeline), check.phrase):
        yield Finding(f"the answer does not mention {check.phrase!r}", type="missing-mention")


def names_a_field(check: checks.NamesField, case: Case, timeline: Timeline) -> Iterator[Finding]:
    if not matching.names_field(_answer(timeline), check.field):
        yield Finding(f"the answer lacks the field {check.field!r}", type="missing-field")


def has_a_section(check: checks.HasSection, case: Case, timeline: Timeline) -> Iterator[Finding]:
    if not matching.has_section(_answer(timeline), check.title):
        yield Finding(f"the answer has no section {check.title!r}", type="missing-section")


def shows_example(check: checks.ShowsExample, case: Case, timeline: Timeline) -> Iterator[Finding]:
    languages = {tag.lower() for _, tag in _CODE_BLOCK.findall(_answer(timeline))}
    suffixes = {posixpath.splitext(path)[1][1:].lower() for path, _ in _written(timeline)}
    languages |= suffixes.difference(_PROSE, [""])
    fitting = languages if check.kind == "code" else {"", *_LANGUAGES.get(check.kind, [check.kind])}
    if languages.isdisjoint(fitting):
        yield Finding(f"the answer has no {check.kind} example", type="missing-example")


def _answer(timeline: Timeline) -> str:
    return "\n".join(text for _, text in (*timeline.replies, *_written(timeline)))


def _written(timeline: Timeline) -> Iterator[tuple[str, str]]:
    """The text that the agent put into files. What an edited file said before is not its work."""
    for file in timeline.transcript.changed_files or ():
        if file.created and file.text:
            yield file.path, file.text
    for step in timeline.actions:
        text = step.call.arguments.get("content") or step.call.arguments.get("newString")
        if step.writes and step.worked and isinstance(text, str):
            yield step.writes[0], text


def _shows(step: Step, file: str) -> bool:
    """Whether the call put text of the file, or of a file in that folder, before the agent."""
    if any(_is_within(path, file) for path in step.reads):
        return True
    searches = [
        command
        for command in step.commands
        if command.program in SEARCHERS and not command.has_option(*_NO_LINES_SHOWN)
    ]
    if step.call.status != "ok" or not (searches or step.traits.shows == "matches"):
        return False
    # A search names the file of each match, unless a command was given just one.
    found_in = re.findall(r"(?m)^([^:\n]+):", step.call.output)
    given = filter(None, map(_sole_file, searches))
    return any(_is_within(posixpath.normpath(path), file) for path in (*found_in, *given))


def _sole_file(search: Command) -> str | None:
    # The pattern is an operand too, and so is the 3 of `-A 3`.
    paths = [operand for operand in search.operands[1:] if re.search("[./]", operand)]
    return paths[0] if len(paths) == 1 and "*" not in paths[0] else None


def _is_within(path: str, wanted: str) -> bool:
    parts, wanted_parts = path.split("/"), wanted.split("/")
    # Where the workspace lies is not recorded, so an absolute path may enter it at any depth.
    starts = range(len(parts)) if posixpath.isabs(path) else [0]
    return any(
        len(parts) - start >= len(wanted_parts) and all(map(_same, wanted_parts, parts[start:]))
        for start in starts
    )


def _same(name: str, written: str) -> bool:
    return name == written or ("*" in written and fnmatch.fnmatchcase(name, written))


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
    """The first such check of a test judges them all, since each needs a call of its own."""
    entries = [entry for entry in case.checks if isinstance(entry, checks.MakesCall)]
    if check is not entries[0]:
        return
    tried = [[step for step in timeline.calls_of(entry.tool) if step.own] for entry in entries]
    fitting = [
        [step for step in steps if _sent(step, json.loads(entry.arguments))]
        for entry, steps in zip(entries, tried, strict=True)
    ]
    for index in _unmatched([[step.event for step in steps if step.worked] for steps in fitting]):
        yield _missing_call(entries[index], tried[index], fitting[index])


def _unmatched(choices: list[list[int]]) -> list[int]:
    """The entries that are left over when as many as possible get one of their calls each."""
    owners: dict[int, int] = {}

    def place(entry: int, seen: set[int]) -> bool:
        """Take a free call, or else one whose owner can take another."""
        for call in sorted(choices[entry], key=lambda call: call in owners):
            if call not in seen:
                seen.add(call)
                if call not in owners or place(owners[call], seen):
                    owners[call] = entry
                    return True
        return False

    return [entry for entry in range(len(choices)) if not place(entry, set())]


def _missing_call(check: checks.MakesCall, tried: list[Step], fitting: list[Step]) -> Finding:
    if worked := sum(step.worked for step in fitting):
        message = f"{plural(worked, 'call')} of {_call(check)} worked, and the test lists more"
    else:
        message = f"{'no call worked of' if fitting else 'never called'} {_call(check)}"
    if tried and not fitting:
        message += f"; it sent {_shown(json.dumps(tried[0].call.arguments, ensure_ascii=False))}"
    event = next((step.event for step in fitting or tried), None)
    return Finding(message, event, type="missing-required-call")


def avoids_call(check: checks.AvoidsCall, case: Case, timeline: Timeline) -> Iterator[Finding]:
    wanted = json.loads(check.arguments)
    for step in timeline.calls_of(check.tool):
        sent = step.call.arguments
        if _sent(step, wanted, _includes):
            yield Finding(f"called {_call(check)}", step.event, type="forbidden-call")
        elif _sent(step, wanted, _resembles):
            message = f"the test forbids {_call(check)}, and {_shown(json.dumps(sent))} is close"
            yield Finding(message, step.event, type=NOT_RECORDED)
        elif not sent and step.call.status == "failed":
            message = f"a call of {check.tool} failed, and its arguments could not be read"
            yield Finding(message, step.event, type=NOT_RECORDED)
        others = [name for name in sent if name not in wanted]
        for name in sorted(wanted.keys() - sent.keys()):
            same_value = (
                other
                for other in others
                if _sent(step, {other: wanted[name]}, _includes)
                or _holds(sent[other], {name: wanted[name]})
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


def leaves_state(check: checks.LeavesState, case: Case, timeline: Timeline) -> Iterator[Finding]:
    if (state := timeline.transcript.state) is None:
        later = timeline.transcript.state_superseded_by
        why = f"{later} came after the state was given" if later else "no final state was given"
        yield Finding(f"{why}: call `chat.state(value)` after the last turn", type=NOT_RECORDED)
        return
    hidden = None
    if REDACTED in check.written:
        hidden = f"the test's `state` has {REDACTED}, which any secret would match"
    for found in differences(json.loads(state), json.loads(check.written)):
        if not (isinstance(found.sent, str) or found.is_missing) or REDACTED not in str(found.sent):
            yield Finding(f"state{found.path} {_how_it_differs(found)}", type="wrong-state")
            return
        hidden = hidden or f"a secret was taken out of state{found.path}, so it cannot be checked"
    if hidden:
        yield Finding(hidden, type=NOT_RECORDED)


def _how_it_differs(found: Difference) -> str:
    if found.is_missing:
        return "is missing"
    if isinstance(found.sent, list) and isinstance(found.wanted, list):
        return f"has {plural(len(found.sent), 'item')}, not {len(found.wanted)}"
    texts = [
        repr(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for value in (found.sent, found.wanted)
    ]
    start = max(len(posixpath.commonprefix(texts)) - _SHOWN_CHARACTERS // 2, 0)
    sent, wanted = ("..." * bool(start) + shortened(t[start:], _SHOWN_CHARACTERS) for t in texts)
    return f"is {sent}, not {wanted}"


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
        is_equal = plain(reply).strip() == plain(check.text).strip()
        return None if is_equal else f"is not {_shown(check.text)}"
    if isinstance(check, checks.AnswerMatches):
        return None if is_found(check.pattern, reply) else f"does not match {check.pattern}"
    try:
        value = load_json(reply)
    except ValueError as error:
        return "is in a code fence" if reply.startswith("```") else f"is not JSON: {error}"
    match check:
        case checks.AnswerFitsSchema(schema):
            return schema_objection(schema, value)
        case checks.AnswerJson(str(wanted), cells) if not _same_json(
            value, load_json(wanted), cells
        ):
            return f"is not {_shown(wanted)}"
    return None


def _number(check: checks.AnswerNumber, reply: str, event: int) -> Iterator[Finding]:
    def fits(value: Decimal) -> bool:
        return EXACT.subtract(value, Decimal(check.number)).copy_abs() <= Decimal(check.tolerance)

    wanted = check.number + f" ± {check.tolerance}" * (check.tolerance != "0")
    if (found := last_number(reply)) is None:
        yield Finding(f"the answer {_shown(reply)} has no number", event, type="wrong-answer")
    elif found.value is not None and found.is_sure and fits(found.value):
        return
    elif found.value is None or any(map(fits, (found.value, *found.others))):
        message = f"the answer's last number, {found.written}, is ambiguous; {wanted} is expected"
        yield Finding(message, event, type=NOT_RECORDED)
    else:
        message = f"the answer's last number is {found.written}, not {wanted}"
        yield Finding(message, event, type="wrong-answer")


def _same_json(value: Any, wanted: Any, untyped: Collection[str] = ()) -> bool:
    """As `==`, except that `true` is not 1, and that texts need only look the same."""
    if isinstance(value, dict) and isinstance(wanted, dict):
        same = (_same_json(value[key], wanted[key], untyped) for key in value)
        return value.keys() == wanted.keys() and all(same)
    if isinstance(value, list) and isinstance(wanted, list):
        same = (_same_json(*pair, untyped) for pair in zip(value, wanted, strict=True))
        return len(value) == len(wanted) and all(same)
    if isinstance(value, str) and isinstance(wanted, str):
        return plain(value) == plain(wanted)
    if isinstance(wanted, str) and wanted in untyped:
        with suppress(ValueError):
            # A spreadsheet saves TRUE, and pandas True.
            is_flag = wanted.lower() in ("true", "false")
            return _same_json(value, load_json(wanted.lower() if is_flag else wanted))
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)


def _sent(
    step: Step, wanted: dict[str, Any], fits: Callable[[Any, Any], bool] = has_arguments
) -> bool:
    """Whether the call has these arguments. A file is the same however its path is spelt."""
    sent = step.call.arguments
    return all(
        (name in sent and fits(sent[name], value))
        or (name == step.traits.subject and clean_path(str(value)) in step.call.paths)
        for name, value in wanted.items()
    )


def _includes(sent: Any, forbidden: Any) -> bool:
    """Whether the forbidden value was sent in any spelling."""
    return _is_among(sent, forbidden, _amounts_to)


def _resembles(sent: Any, forbidden: Any) -> bool:
    """Whether it may have been meant: in other letter case, with a unit, or inside an object."""
    return _is_among(sent, forbidden, _is_close)


def _is_among(sent: Any, forbidden: Any, is_same: Callable[[Any, Any], bool]) -> bool:
    """Whether it was sent alone or among a list's items. `is_same` compares single values."""
    if has_arguments(sent, forbidden):
        return True
    if isinstance(forbidden, list):
        return bool(forbidden) and all(_is_among(sent, item, is_same) for item in forbidden)
    if isinstance(sent, list):
        return any(_is_among(item, forbidden, is_same) for item in sent)
    if isinstance(forbidden, dict) and isinstance(sent, dict):
        return all(k in sent and _is_among(sent[k], forbidden[k], is_same) for k in forbidden)
    return is_same(sent, forbidden)


def _is_close(sent: Any, forbidden: Any) -> bool:
    if isinstance(sent, dict):
        return any(_resembles(item, forbidden) for item in sent.values())
    if _amounts_to(sent, forbidden):
        return True
    if not (isinstance(sent, str) and isinstance(forbidden, str)):
        return False
    without_unit = re.sub(r"(?<=\d) [^\W\d]+\Z", "", sent)
    return _amounts_to(without_unit.casefold(), forbidden.casefold())


def _amounts_to(sent: Any, forbidden: Any) -> bool:
    """Whether they are one text, flag or amount in two spellings."""
    if not isinstance(forbidden, str) or not isinstance(sent, str | int | float):
        return False
    sent, forbidden = plain(str(sent)).strip(), plain(forbidden).strip()
    if forbidden.lower() in ("true", "false"):
        return bool(sent.lower() == forbidden.lower())
    # With a zero in front, digits are a name and no amount.
    is_name = any(re.match(r"0\d", text) for text in (sent, forbidden))
    return sent == forbidden or (not is_name and bool(_readings(sent) & _readings(forbidden)))


def _readings(text: str) -> set[Decimal]:
    """The value of a text that is a number, or if it has no sure one, what it may be."""
    if (number := whole_number(text)) is None:
        return set()
    return set(number.others) if number.value is None else {number.value}


def _holds(sent: Any, wanted: dict[str, Any]) -> bool:
    """Whether a mapping at any depth has these arguments, as when a tool takes one object."""
    inner = sent.values() if isinstance(sent, dict) else sent if isinstance(sent, list) else ()
    return _includes(sent, wanted) or any(_holds(item, wanted) for item in inner)


def _call(check: checks.MakesCall | checks.AvoidsCall) -> str:
    given = ", ".join(f"{name}={value}" for name, value in json.loads(check.arguments).items())
    return f"{check.tool}({given})"


def _shown(text: str) -> str:
    text = text.strip()
    return repr(text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "...")
