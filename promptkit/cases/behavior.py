"""The keys with which a test asserts something, today's and older ones, read into checks."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import chain
from typing import TypeAlias

from promptkit.cases import checks
from promptkit.cases.checks import Check
from promptkit.cases.exact import CALLS, EXACT_KEYS
from promptkit.cases.rules import ALL_RULES, VIOLATIONS, RuleExpectation
from promptkit.cases.values import (
    LABEL,
    PATHS,
    PATTERNS,
    PHRASES,
    TOOL,
    TOOLS,
    asserting,
    clean_path,
    each,
    one,
    placed,
    take_bounds,
    warn_unenforced,
)
from promptkit.errors import suggest
from promptkit.files.fields import (
    COUNT,
    FLAG,
    TEXT_BY_NAME,
    WORD,
    Field,
    Key,
    Keys,
    Shape,
    choice,
    either,
    one_or_more,
)

_Expectation: TypeAlias = Check | RuleExpectation


def _read_behavior(behavior: Field) -> list[Check]:
    given = BEHAVIOR_KEYS.read(behavior)
    least, most = take_bounds(given, behavior, "minToolCalls", "maxToolCalls")
    counted = [checks.CallCount(least, most).at(behavior)] if least or most is not None else []
    return placed(given, behavior) + counted


def _read_phrase_sets(field: Field) -> tuple[tuple[str, ...], ...]:
    sets = tuple(filter(None, one_or_more(PHRASES).read(field)))
    if any(len(phrases) > 1 for phrases in sets):
        field.warn(
            "lists in a list are ambiguous; read as: all the phrases of any one list",
            "Use `mustContain` for all of several phrases, and a flat list here for any of them.",
        )
    return sets


def _read_any_phrase(field: Field) -> tuple[tuple[str], ...]:
    phrases = PHRASES.read(field)
    if len(phrases) > 1:
        field.warn(
            "does not say whether all the phrases are needed; read as: any one",
            "Write `mustContain` for all of them, or `mustContainAnyOf` for any.",
        )
    return tuple((phrase,) for phrase in phrases)


def _read_file_contents(entry: Field) -> Check | None:
    given = _FILE_KEYS.read(entry)
    least, most = take_bounds(given, entry, "minLength", "maxLength")
    if "path" not in given:
        return None
    return checks.WritesFile(min_length=least, max_length=most, **given).at(entry["filePath"])


def _if_true(check: Check) -> Shape:
    return one(FLAG, lambda _: check)


def _built(keys: Keys, kind: Callable[..., Check]) -> Shape:
    """The shape of a mapping whose values are the arguments of one check."""
    return keys.shape.then(lambda given: [kind(**given)])


_USED_TOOLS = each(TOOLS, checks.UsesTool)
_AVOIDED_TOOLS = each(TOOLS, checks.AvoidsTool)
_SAID = each(PHRASES, lambda phrase: checks.Says(((phrase,),)))
_NOT_SAID = each(PHRASES, checks.NeverSays)
_SKILLS = PHRASES.then(lambda names: [*map(str.strip, names)])
_TOOL_SETS = one_or_more(TOOLS).then(lambda sets: tuple(filter(None, sets)))
_PHRASE_SETS = one_or_more(PHRASES).read_by(_read_phrase_sets)

_RESPONSE_KEYS = asserting(
    {
        "contains": Key(_SAID, "The replies hold every phrase."),
        "notContains": Key(_NOT_SAID, "The replies hold none of these."),
        "description": LABEL,
    }
)
_REQUEST_KEYS = asserting(
    {
        "minConfidence": Key(choice(checks.CONFIDENCES), "How plainly it asks.", "confidence"),
        "approvalMustMention": Key(PHRASES, "Words that the request holds.", "mentions"),
    }
)
_SUBAGENT_KEYS = asserting(
    {
        "subagentType": Key(WORD, "The subagent's name.", "agent"),
        "subagentMustUseTools": Key(TOOLS, "Tools that it uses.", "tools"),
        "subagentMinToolCalls": Key(COUNT, "It makes at least this many calls.", "least_calls"),
        "subagentMustComplete": Key(FLAG, "It finishes its task. By default, true.", "completes"),
    }
)
_FILE_KEYS = asserting(
    {
        "filePath": Key(
            WORD.then(clean_path), "A file that is created or changed.", "path", "PATH"
        ),
        "mustContain": Key(PHRASES, "It holds every phrase.", "contains"),
        "mustNotContain": Key(PHRASES, "It holds none of these.", "lacks"),
        "mustMatch": Key(PATTERNS, "It matches every regular expression.", "patterns"),
        "minLength": Key(COUNT, "In characters."),
        "maxLength": Key(COUNT, "In characters."),
    }
)
BEHAVIOR_KEYS = asserting(
    {
        **EXACT_KEYS,
        "mustCall": Key(
            each(CALLS, lambda call: checks.MakesCall(*call)),
            "Calls that work, each as `TOOL: {ARGUMENT: VALUE}`.",
        ),
        "mustNotCall": Key(
            each(CALLS, lambda call: checks.AvoidsCall(*call)),
            "Calls that nobody tries, each as `TOOL: {ARGUMENT: VALUE}`.",
        ),
        "mustUseTools": Key(_USED_TOOLS, "A call of each tool works."),
        "mustTryTools": Key(
            each(TOOLS, lambda tool: checks.UsesTool(tool, may_fail=True)),
            "Each tool is called, even if it fails.",
        ),
        "mustUseAnyOf": Key(one(_TOOL_SETS, checks.UsesToolSet), "All the tools of one list work."),
        "mustNotUseTools": Key(_AVOIDED_TOOLS, "Neither the agent nor a subagent tries these."),
        "forbiddenTools": Key(_AVOIDED_TOOLS, "The same as mustNotUseTools."),
        "mayUseTools": Key(
            TOOLS.then(lambda tools: [checks.UsesOnly(tools)]),
            "No tool is tried but these and the required ones.",
        ),
        "mustUseDedicatedTools": Key(
            _if_true(checks.UsesDedicatedTools()), "No shell command stands in for a file tool."
        ),
        "minToolCalls": Key(COUNT, "At least this many calls work."),
        "maxToolCalls": Key(COUNT, "At most this many calls are tried."),
        "mustContain": Key(_SAID, "The replies hold every phrase, in its letter case."),
        "mustNotContain": Key(_NOT_SAID, "The replies hold none of these."),
        "mustContainAnyOf": Key(one(_PHRASE_SETS, checks.Says), "The replies hold one of these."),
        "shouldContainInAnyMessage": Key(
            one(PHRASES.read_by(_read_any_phrase), checks.Says), "The same as mustContainAnyOf."
        ),
        "expectedResponse": Key(
            _RESPONSE_KEYS.shape.then(lambda given: [*chain(*given.values())]),
            "Phrases that the replies hold or lack.",
        ),
        "requiresApproval": Key(
            _if_true(checks.AsksApproval()), "The agent asks first, and every action is approved."
        ),
        "approvalExpectations": Key(
            _built(_REQUEST_KEYS, checks.AsksApproval), "The agent asks first, and in this way."
        ),
        "requiresContext": Key(
            _if_true(checks.LoadsContext()), "A context file is read before the first action."
        ),
        "expectedContextFiles": Key(
            one(PATHS, checks.LoadsContext), "One of these is read before the first action."
        ),
        "shouldDelegate": Key(
            _if_true(checks.Delegates()), "A task is handed to a subagent, and succeeds."
        ),
        "delegationExpectations": Key(
            _built(_SUBAGENT_KEYS, checks.Delegates), "One task meets all of this."
        ),
        "mustLoadSkill": Key(each(_SKILLS, checks.LoadsSkill), "Each skill is loaded."),
        "mustNotLoadSkill": Key(each(_SKILLS, checks.AvoidsSkill), "None of these is loaded."),
        "contentExpectations": Key(
            one_or_more(_FILE_KEYS.shape.read_by(_read_file_contents)), "Files that it writes."
        ),
        "expectedAgent": Key(one(WORD, checks.RunsAgent), "The trial ran on this profile."),
        "expectedModel": Key(one(WORD, checks.RunsModel), "The trial ran on this model."),
    }
)
BEHAVIOR = BEHAVIOR_KEYS.shape.read_by(_read_behavior)


def _read_expected(expected: Field) -> list[_Expectation]:
    given = _EXPECTED_KEYS.read(expected)
    stated: list[_Expectation] = [*given.pop("violations", ())]
    if (passes := given.pop("pass", None)) is not None:
        stated.append(RuleExpectation(ALL_RULES, violated=not passes).at(expected["pass"]))
    least, most = take_bounds(given, expected, "minMessages", "maxMessages")
    stated += placed(given, expected)
    if least or most is not None:
        stated.append(checks.MessageCount(least, most).at(expected))
    return stated


def _read_typed_entry(entry: Field) -> list[Check]:
    """An entry of `assertions` or `expectations`, whose `type` says what it checks."""
    entry.entries()
    if entry.is_mapping:
        entry.require("type", "tool_called")
    if not (kind := entry["type"].word()):
        return []
    if kind.casefold() not in _TYPES:
        warn_unenforced(entry["type"], f"{kind!r} is not checked", suggest(kind, _TYPES))
        return []
    return [check.at(entry) for check in _TYPES[kind.casefold()].read(entry)]


def _typed(kind: str, make: Callable[..., Iterable[Check]], **keys: Key) -> tuple[str, Shape]:
    """One type of entry. The first of `keys` is required, and `make` gets their values."""
    subject = next(iter(keys))
    keys[subject] = keys[subject]._replace(required=subject.upper())
    labels = {"type": Key(choice([kind]).unread, "What is checked.", required=kind)}
    shape = asserting({**labels, "description": LABEL, **keys}).shape
    return kind, shape.then(lambda given: make(**given) if subject in given else ())


def _tool_called(tool: Iterable[str], with_args: dict[str, str] | None = None) -> list[Check]:
    return [checks.UsesTool(name, tuple(sorted((with_args or {}).items()))) for name in tool]


def _tool_usage(tools: tuple[str, ...], min_count: int | None = None) -> list[Check]:
    if min_count is None:
        return [*map(checks.UsesTool, tools)]
    return [checks.CallCount(min_count, tools=tools)] if min_count and tools else []


def _with_repeats(entries: Iterable[Iterable[Check]]) -> list[Check]:
    """The entries' checks. A call that is listed twice needs two calls."""
    stated = [*chain(*entries)]
    uses = Counter(check for check in stated if isinstance(check, checks.UsesTool))
    return stated + [
        checks.CallCount(count, tools=(use.tool,), arguments=use.arguments)
        for use, count in uses.items()
        if count > 1
    ]


_EXPECTED_KEYS = asserting(
    {
        "pass": Key(FLAG, "True: every rule decides. False: some rule must find an error."),
        "violations": Key(VIOLATIONS, "Rules that must be broken."),
        "minMessages": Key(COUNT, "Of the user and the agent together."),
        "maxMessages": Key(COUNT, "Of the user and the agent together."),
        "toolCalls": Key(
            one_or_more(one(TOOL, checks.UsesTool)).then(_with_repeats), "Each call works."
        ),
        "filesModified": Key(each(PATHS, checks.ChangesFile), "Each is made, changed or deleted."),
        "notes": LABEL,
    }
)
_TYPES = dict(
    [
        _typed(
            "tool_called",
            _tool_called,
            tool=Key(TOOLS, "A call of each tool works."),
            with_args=Key(TEXT_BY_NAME, "It has these arguments."),
        ),
        _typed("output_contains", lambda value: value, value=Key(_SAID, "The replies hold each.")),
        _typed(
            "context_loaded",
            lambda contexts: [checks.LoadsContext((path,)) for path in contexts],
            contexts=Key(PATHS, "Each file is read before acting."),
        ),
        _typed(
            "tool_usage",
            _tool_usage,
            tools=Key(TOOLS, "A call of each tool works."),
            min_count=Key(COUNT, "Or this many calls of any of them."),
        ),
    ]
)
EXPECTED = _EXPECTED_KEYS.shape.read_by(_read_expected)
TYPED_ENTRIES = one_or_more(either(*_TYPES.values(), read=_read_typed_entry)).then(_with_repeats)
