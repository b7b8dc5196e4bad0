"""The keys for exact checks: `answer`, `mustCall`, `mustNotCall`, `state` and `verify`."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation, localcontext
from typing import Any, NamedTuple

from promptkit.cases import checks
from promptkit.cases.checks import Check
from promptkit.cases.decimals import EXACT, dump_json, exact_number, load_json
from promptkit.cases.values import (
    PATHS,
    PATTERNS,
    asserting,
    each,
    one,
    placed,
    warn_unenforced,
)
from promptkit.files.fields import (
    ANY,
    TEXT,
    WORD,
    Field,
    Key,
    either,
)

# A pipeline has the status of its last program, and these succeed whatever they are fed.
_ENDS_IN_A_FILTER = re.compile(
    r"""(?m)(?<!\|)\|&?\s*(cat|head|tail|tee|wc)(?:[ \t][^|;&)`'"\n]*)?(?:$|&&)"""
)


def _read_answer(answer: Field) -> tuple[Check, ...]:
    """A lone value stands for `equals`."""
    if not answer.is_mapping:
        return tuple(check.at(answer) for check in _equals(answer))
    return (*placed(_ANSWER_KEYS.read(answer), answer), *_number(answer))


def _equals(field: Field) -> list[Check]:
    if text := field.word():
        return [checks.AnswerEquals(text)]
    warn_unenforced(field, "is empty", "Write the answer here.")
    return []


def _is_json(field: Field) -> list[Check]:
    return [checks.AnswerJson(None if field.data() is True else _json(field))]


def _read_verify(field: Field) -> list[Check]:
    """A command, or a mapping with the command as `run`."""
    given = _COMMAND_KEYS.read(field) if field.is_mapping else {}
    command = given.get("run") if field.is_mapping else field.word()
    if command and "\0" not in command and re.search(r"(?m)^[ \t]*[^#\s]", command):
        if "pipefail" not in command and (hiding := _ENDS_IN_A_FILTER.search(command)):
            remedy = "Remove it, or start the command with `set -o pipefail;`."
            warn_unenforced(field, f"`| {hiding[1]}` hides the exit status before it", remedy)
        return [checks.PassesCommand(command, given.get("protect")).at(field)]
    warn_unenforced(field, "is no command", "Write one, such as `python -m pytest`.")
    return []


def _read_state(field: Field) -> list[Check]:
    if (wanted := as_typed(field)) == {}:
        warn_unenforced(field, "an empty mapping matches any", "Name what the state must have.")
    return [checks.LeavesState(json.dumps(wanted, sort_keys=True), json.dumps(wanted)).at(field)]


def _number(answer: Field) -> Iterator[Check]:
    number, tolerance = answer["number"], answer["tolerance"]
    if tolerance.text() and not number:
        tolerance.complain("needs a `number`", "Add the number, or remove this key.")
    if not number:
        return
    with localcontext(EXACT):
        wanted, allowed = _decimal(number), abs(_decimal(tolerance)) if tolerance else Decimal(0)
        if (tolerance.text() or "").strip().lower().endswith(("%", "percent")):
            allowed *= abs(wanted).scaleb(-2)
        check = checks.AnswerNumber(f"{wanted.normalize():f}", f"{allowed.normalize():f}")
    yield check.at(number)


def _decimal(field: Field) -> Decimal:
    from promptkit.cases.numbers import lone_number  # Its patterns are slow to compile.

    text = field.text()
    if text is not None and (value := lone_number(text)) is not None:
        return value
    if text is not None:
        remedy = "Write digits with a decimal point and no grouping, as in 1420 or 1.42."
        field.complain(f"{text!r} is not a number with one reading", remedy)
    return Decimal(0)


def _json(field: Field) -> str:
    """A mapping or list as it stands, and any other value read as JSON text."""
    try:
        is_structure = field.is_mapping or field.is_list
        value = field.data(exact_number) if is_structure else load_json(field.text() or "")
        return dump_json(value, sort_keys=True, allow_nan=False)
    except ValueError as error:
        field.complain(f"is not JSON: {error}", "Write a mapping, a list, or JSON in quotes.")
        return "null"


def _calls(field: Field) -> Iterator[tuple[str, str]]:
    """Each entry is a tool's name, `NAME: ARGUMENTS`, or `tool: NAME` with `arguments`."""
    for entry in field.one_or_more():
        calls: dict[str, Field | None]
        if not entry.is_mapping:
            calls = {entry.word() or "": None}
        elif entry["tool"] and not entry["tool"].is_mapping:
            given = _CALL_KEYS.read(entry)
            if "arguments" in given and "args" in given:
                given["args"].complain("the entry has `arguments` too", "Keep one of the two.")
            calls = {given.get("tool", ""): given.get("arguments") or given.get("args")}
        else:
            calls = {**entry.entries()}
        for tool, arguments in calls.items():
            wanted = {k: as_typed(v) for k, v in arguments.entries().items()} if arguments else {}
            yield tool.lower(), json.dumps(wanted, sort_keys=True)


def as_typed(field: Field) -> Any:
    """The value with its scalars as they were typed, so that 007 and 1.10 stay what they are."""
    if field.is_mapping:
        return {key: as_typed(value) for key, value in field.entries().items()}
    if field.is_list:
        typed = iter(field.items())
        return [None if value is None else as_typed(next(typed)) for value in field.data()]
    return field.text()


class Difference(NamedTuple):
    """A place at which a value is not the one that the test typed."""

    path: str
    """As in `.orders[0].status`; empty for the whole value."""
    sent: Any
    wanted: Any
    is_missing: bool = False
    """If so, `sent` is the keys that the mapping has."""


def has_arguments(sent: Any, wanted: Any) -> bool:
    """Whether a sent value is the one that the test typed. A mapping may have more keys."""
    return not any(differences(sent, wanted))


def differences(sent: Any, wanted: Any, path: str = "") -> Iterator[Difference]:
    if isinstance(wanted, Mapping) and isinstance(sent, Mapping):
        for key, value in wanted.items():
            if key in sent:
                yield from differences(sent[key], value, f"{path}.{key}")
            else:
                yield Difference(f"{path}.{key}", [*sent], value, is_missing=True)
    elif isinstance(wanted, list) and isinstance(sent, list) and len(sent) == len(wanted):
        for index, item in enumerate(wanted):
            yield from differences(sent[index], item, f"{path}[{index}]")
    elif isinstance(wanted, Mapping | list) or not _is_typed_as(sent, wanted):
        yield Difference(path, sent, wanted)


def _is_typed_as(sent: Any, wanted: Any) -> bool:
    if isinstance(sent, bool):
        return str(sent).lower() == str(wanted).lower()
    with suppress(InvalidOperation, ValueError):
        if isinstance(sent, int | float):
            return Decimal(str(sent)) == Decimal(str(wanted))
        # A cell of a CSV file can give a list, a mapping or null only as JSON text.
        if isinstance(wanted, str) and not isinstance(sent, str):
            spelt = load_json(wanted)
            return not isinstance(spelt, str) and has_arguments(sent, spelt)
    return bool(sent == wanted)


_ANSWER_KEYS = asserting(
    {
        "equals": Key(TEXT.read_by(_equals), "It is this text, less the white space around it."),
        "matches": Key(each(PATTERNS, checks.AnswerMatches), "Each pattern is found in it."),
        "number": Key(TEXT.unread, "Its last number is this one."),
        "tolerance": Key(TEXT.unread, "How far off the number may be, as 0.01 or 1%."),
        "json": Key(ANY.then(_is_json), "It is this JSON value. With true, any JSON will do."),
        "jsonSchema": Key(
            one(ANY.then(_json), checks.AnswerFitsSchema), "It is JSON that fits this schema."
        ),
    }
)
_COMMAND_KEYS = asserting(
    {
        "run": Key(WORD, "The command.", required="COMMAND"),
        "protect": Key(PATHS, "The files that check the agent, which are put back first."),
    }
)
_CALL_KEYS = asserting(
    {
        "tool": Key(WORD, "The tool's name."),
        "arguments": Key(ANY, "Those that the call has at least."),
        "args": Key(ANY, "The same as `arguments`."),
    }
)
CALLS = ANY.then(lambda field: tuple(_calls(field)))
EXACT_KEYS = {
    "answer": Key(
        either(_ANSWER_KEYS.shape, TEXT, read=_read_answer), "Checks on the final reply."
    ),
    "state": Key(ANY.then(_read_state), "What your function's `chat.state` has at the end."),
    "verify": Key(
        either(_COMMAND_KEYS.shape, TEXT, read=_read_verify), "Must exit 0 in the final workspace."
    ),
}
"""They may stand at a test's top level, or under `behavior`."""
