"""Canned results: what a test, or eval.yaml, answers to calls of the user's own tools."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from promptkit.cases.exact import as_typed, has_arguments
from promptkit.files.fields import Field
from promptkit.files.keys import (
    ANY,
    Key,
    Keys,
    Shape,
    by_name,
)

_ENTRY_KEYS = Keys(
    {
        "when": Key(by_name(ANY.then(as_typed)), "Only for calls that have these arguments."),
        "result": Key(ANY, "What the tool returns."),
        "error": Key(ANY, "Or what it fails with."),
    }
)


class CannedResult(NamedTuple):
    """The answer to the calls of a tool that have some arguments."""

    tool: str
    """In lower case."""
    when: str
    """Those arguments, as JSON."""
    text: str
    """What the model is told."""
    failed: bool = False
    is_json: bool = False
    """Whether it was written as a mapping or a list."""


def _read_results(field: Field) -> tuple[CannedResult, ...]:
    """Each tool has a result, an entry with `result` or `error`, or a list of such entries."""
    return tuple(
        canned for tool, given in field.entries().items() for canned in _read(tool.lower(), given)
    )


def find_result(
    results: Iterable[CannedResult], tool: str, arguments: Mapping[str, Any]
) -> CannedResult | None:
    """The first that fits the call."""
    own = (canned for canned in results if canned.tool == tool.lower())
    return next((c for c in own if has_arguments(arguments, json.loads(c.when))), None)


def _read(tool: str, given: Field) -> Iterator[CannedResult]:
    entries = given.items() if given.is_list else [given]
    if not any(entry[key].written for entry in entries for key in _ENTRY_KEYS):
        yield _canned(tool, "{}", given)
        return
    for entry in entries:
        when = _ENTRY_KEYS.read(entry).get("when", {})
        if entry["result"].written == entry["error"].written:
            remedy = "Write one of the two. A result that has such keys itself goes under `result`."
            entry.complain("needs either `result` or `error`", remedy)
        failed = entry["error"].written
        answer = entry["error" if failed else "result"]
        yield _canned(tool, json.dumps(when, sort_keys=True), answer)._replace(failed=failed)


def _canned(tool: str, when: str, answer: Field) -> CannedResult:
    if answer.is_mapping or answer.is_list:
        return CannedResult(tool, when, json.dumps(answer.data(), ensure_ascii=False), is_json=True)
    if not answer:
        answer.complain("YAML reads no value here", 'Write the result, or "" for an empty one.')
    return CannedResult(tool, when, answer.text() or "")


# A mapping that has none of an entry's keys is a result itself.
_IF_ENTRY = {
    "if": {"type": "object", "anyOf": [{"required": [key]} for key in _ENTRY_KEYS]},
    "then": _ENTRY_KEYS.shape.schema,
}
TOOL_RESULTS = Shape(
    {"type": ["object"], "additionalProperties": _IF_ENTRY | {"items": _IF_ENTRY}}, _read_results
)
