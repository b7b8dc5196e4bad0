"""The keys with which a test asserts something, today's and older ones, read into checks."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from promptkit.cases import checks
from promptkit.cases.checks import Check
from promptkit.cases.exact import (
    read_answer,
    read_forbidden_calls,
    read_required_calls,
    read_verify,
)
from promptkit.cases.rules import ALL_RULES, RuleExpectation, read_expected_violations
from promptkit.cases.values import (
    clean_path,
    one_or_more,
    read_assertions,
    read_bounds,
    read_paths,
    read_patterns,
    read_phrases,
    read_required,
    read_tools,
    read_word,
    warn_unenforced,
)
from promptkit.errors import suggest
from promptkit.files.fields import Field

_Reader = Callable[[Field], Iterable[Check]]
_FILE_KEYS = ("filePath", "mustContain", "mustNotContain", "mustMatch", "minLength", "maxLength")
_SUBAGENT_KEYS = (
    "subagentType",
    "subagentMustUseTools",
    "subagentMinToolCalls",
    "subagentMustComplete",
)

_EXPECTED_KEYS = (
    "pass",
    "violations",
    "minMessages",
    "maxMessages",
    "toolCalls",
    "filesModified",
    "notes",
)


def read_behavior(behavior: Field) -> Iterator[Check]:
    entries = read_assertions(behavior, BEHAVIOR_KEYS)
    for key, field in entries.items():
        if field and key in _READERS:
            yield from (check.at(field) for check in _READERS[key](field))
    least, most = read_bounds(behavior, "minToolCalls", "maxToolCalls")
    if least or most is not None:
        yield checks.CallCount(least, most).at(behavior)


def _required_tools(field: Field) -> Iterator[Check]:
    return (checks.UsesTool(tool) for tool in read_tools(field))


def _required_phrases(field: Field) -> Iterator[Check]:
    return (checks.Says(((phrase,),)) for phrase in read_phrases(field))


def _attempted_tools(field: Field) -> Iterator[Check]:
    return (checks.UsesTool(tool, may_fail=True) for tool in read_tools(field))


def _forbidden_tools(field: Field) -> Iterator[Check]:
    return map(checks.AvoidsTool, read_tools(field))


def _forbidden_phrases(field: Field) -> Iterator[Check]:
    return map(checks.NeverSays, read_phrases(field))


def _tool_sets(field: Field) -> Iterator[Check]:
    if sets := tuple(filter(None, map(read_tools, one_or_more(field)))):
        yield checks.UsesToolSet(sets)


def _phrase_sets(field: Field) -> Iterator[Check]:
    sets = tuple(filter(None, map(read_phrases, one_or_more(field))))
    if any(len(phrases) > 1 for phrases in sets):
        field.warn(
            "lists in a list are ambiguous; read as: all the phrases of any one list",
            "Use `mustContain` for all of several phrases, and a flat list here for any of them.",
        )
    if sets:
        yield checks.Says(sets)


def _phrases_in_any_message(field: Field) -> Iterator[Check]:
    phrases = read_phrases(field)
    if len(phrases) > 1:
        field.warn(
            "does not say whether all the phrases are needed; read as: any one",
            "Write `mustContain` for all of them, or `mustContainAnyOf` for any.",
        )
    if phrases:
        yield checks.Says(tuple((phrase,) for phrase in phrases))


def _response(field: Field) -> Iterator[Check]:
    read_assertions(field, ("contains", "notContains", "description"))
    yield from _required_phrases(field["contains"])
    yield from _forbidden_phrases(field["notContains"])


def _context_files(field: Field) -> Iterator[Check]:
    if files := read_paths(field):
        yield checks.LoadsContext(files)


def _file_contents(field: Field) -> Iterator[Check]:
    for entry in one_or_more(field):
        read_assertions(entry, _FILE_KEYS)
        if entry.is_mapping and (path := read_required(entry, "filePath", "PATH")):
            yield checks.WritesFile(
                clean_path(path),
                read_phrases(entry["mustContain"]),
                read_phrases(entry["mustNotContain"]),
                read_patterns(entry["mustMatch"]),
                *read_bounds(entry, "minLength", "maxLength"),
            ).at(entry["filePath"])


def _approval(field: Field) -> Iterator[Check]:
    read_assertions(field, ("minConfidence", "approvalMustMention"))
    confidence = field["minConfidence"].choice(checks.CONFIDENCES) or "low"
    yield checks.AsksApproval(confidence, read_phrases(field["approvalMustMention"]))


def _delegation(field: Field) -> Iterator[Check]:
    read_assertions(field, _SUBAGENT_KEYS)
    yield checks.Delegates(
        agent=read_word(field["subagentType"]),
        tools=read_tools(field["subagentMustUseTools"]),
        least_calls=field["subagentMinToolCalls"].integer() or 0,
        completes=field["subagentMustComplete"].flag() is not False,
    )


def _if_true(check: Check) -> _Reader:
    return lambda field: [check] if field.flag() else []


def _naming(kind: Callable[[str], Check]) -> _Reader:
    return lambda field: [kind(name)] if (name := read_word(field)) else []


_READERS: dict[str, _Reader] = {
    "mustUseTools": _required_tools,
    "mustTryTools": _attempted_tools,
    "mustUseAnyOf": _tool_sets,
    "mustCall": read_required_calls,
    "mustNotCall": read_forbidden_calls,
    "answer": read_answer,
    "verify": read_verify,
    "mustNotUseTools": _forbidden_tools,
    "forbiddenTools": _forbidden_tools,
    "mayUseTools": lambda field: [checks.UsesOnly(read_tools(field))],
    "mustUseDedicatedTools": _if_true(checks.UsesDedicatedTools()),
    "mustContain": _required_phrases,
    "mustNotContain": _forbidden_phrases,
    "mustContainAnyOf": _phrase_sets,
    "shouldContainInAnyMessage": _phrases_in_any_message,
    "expectedResponse": _response,
    "requiresApproval": _if_true(checks.AsksApproval()),
    "approvalExpectations": _approval,
    "requiresContext": _if_true(checks.LoadsContext()),
    "expectedContextFiles": _context_files,
    "shouldDelegate": _if_true(checks.Delegates()),
    "delegationExpectations": _delegation,
    "contentExpectations": _file_contents,
    "expectedAgent": _naming(checks.RunsAgent),
    "expectedModel": _naming(checks.RunsModel),
}
BEHAVIOR_KEYS = (*_READERS, "minToolCalls", "maxToolCalls")


def read_expected_checks(expected: Field) -> Iterator[Check]:
    if not read_assertions(expected, _EXPECTED_KEYS):
        return
    tools, files = expected["toolCalls"], expected["filesModified"]
    yield from (check.at(tools) for check in _required_tools(tools))
    listed = (check for item in one_or_more(tools) for check in _required_tools(item))
    yield from (check.at(tools) for check in _repeated_calls(listed))
    yield from (checks.ChangesFile(path).at(files) for path in read_paths(files))
    least, most = read_bounds(expected, "minMessages", "maxMessages")
    if least or most is not None:
        yield checks.MessageCount(least, most).at(expected)


def read_expected_rules(expected: Field) -> Iterator[RuleExpectation]:
    yield from read_expected_violations(expected["violations"], violated=True)
    if (passes := expected["pass"].flag()) is not None:
        yield RuleExpectation(ALL_RULES, violated=not passes).at(expected["pass"])


def read_typed_entries(field: Field) -> Iterator[Check]:
    """Reads `assertions` or `expectations`, where each entry's `type` says what it checks."""
    found = list(_typed_entries(field))
    yield from found
    yield from (check.at(field) for check in _repeated_calls(found))


def _repeated_calls(listed: Iterable[Check]) -> Iterator[Check]:
    """A call that is listed twice needs two calls."""
    uses = Counter((c.tool, c.arguments) for c in listed if isinstance(c, checks.UsesTool))
    return (checks.CallCount(n, tools=(tool,)) for (tool, _), n in uses.items() if n > 1)


def _typed_entries(field: Field) -> Iterator[Check]:
    for entry in one_or_more(field):
        entry.entries()
        if not entry.is_mapping or not (kind := read_required(entry, "type", "tool_called")):
            continue
        if kind.casefold() not in _TYPES:
            warn_unenforced(entry["type"], f"{kind!r} is not checked", suggest(kind, _TYPES))
            continue
        reader, subject, options = _TYPES[kind.casefold()]
        read_assertions(entry, ("type", "description", subject, *options))
        if not entry[subject]:
            entry.complain(f"has no `{subject}`", f"Add `{subject}`, which {kind} checks.")
        yield from (check.at(entry) for check in reader(entry))


def _tool_called(entry: Field) -> Iterator[Check]:
    given = entry["with_args"].entries()
    arguments = tuple(sorted((name, value.text() or "") for name, value in given.items()))
    return (checks.UsesTool(tool, arguments) for tool in read_tools(entry["tool"]))


def _output_contains(entry: Field) -> Iterator[Check]:
    return _required_phrases(entry["value"])


def _context_loaded(entry: Field) -> Iterator[Check]:
    return (checks.LoadsContext((path,)) for path in read_paths(entry["contexts"]))


def _tool_usage(entry: Field) -> Iterator[Check]:
    least = entry["min_count"].integer()
    if least is None:
        yield from _required_tools(entry["tools"])
    elif least and (tools := read_tools(entry["tools"])):
        yield checks.CallCount(least, tools=tools)


# For each type: its reader, the key that it needs, and the keys that it may have.
_TYPES: dict[str, tuple[Callable[[Field], Iterator[Check]], str, list[str]]] = {
    "tool_called": (_tool_called, "tool", ["with_args"]),
    "output_contains": (_output_contains, "value", []),
    "context_loaded": (_context_loaded, "contexts", []),
    "tool_usage": (_tool_usage, "tools", ["min_count"]),
}
