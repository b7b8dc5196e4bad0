"""The names of the rules, and a test's `expectedViolations`."""

from collections.abc import Collection, Iterable
from typing import Any, Literal, get_args

import attrs

from promptkit.cases.checks import Located
from promptkit.cases.values import (
    LABEL,
    asserting,
    warn_unenforced,
)
from promptkit.errors import Problem, nearest, raise_errors, suggest
from promptkit.files.fields import (
    FLAG,
    WORD,
    Field,
    Key,
    Keys,
    Shape,
    choice,
    one_or_more,
)

ALL_RULES = "all"
BEHAVIOR = "behavior"
RUBRIC = "rubric"

VIOLATION_TYPES = {
    "approval-gate": ("missing-approval",),
    "context-loading": (
        "no-context-loaded",
        "wrong-context-file",
        "context-loaded-after-execution",
    ),
    "delegation": ("missing-delegation",),
    "tool-usage": ("suboptimal-tool-usage",),
    "stop-on-failure": ("continued-after-failure", "auto-fix-without-approval"),
    "report-first": (
        "missing-report-step",
        "missing-propose-step",
        "missing-request-step",
        "fix-before-approval",
    ),
    "cleanup-confirmation": ("cleanup-without-approval", "dangerous-cleanup-without-approval"),
    "execution-balance": ("execution-before-read", "insufficient-read"),
}
RULE_NAMES = (*VIOLATION_TYPES, BEHAVIOR)

_Severity = Literal["error", "warning"]
_ONLY_WARN = ("delegation", "tool-usage")
_ALIASES = {"confirm-cleanup": "cleanup-confirmation"}


@attrs.frozen
class RuleExpectation(Located):
    """A rule that a test puts in charge of its verdict, to be kept or to be broken."""

    tag = "RuleExpectation"
    rule: str
    violated: bool = False
    severity: _Severity = "error"
    """The mildest finding that fails a test which wants the rule kept."""
    type: str | None = None

    @property
    def can_fail(self) -> bool:
        return self.violated or self.severity == "warning" or self.rule not in _ONLY_WARN


def canonical_rule(name: str) -> str:
    """A built-in rule's own name, however it was typed. Any other name is left as it is."""
    folded = name.strip().casefold().replace("_", "-")
    folded = _ALIASES.get(folded, folded)
    return folded if folded in RULE_NAMES or folded == ALL_RULES else name


def check_rule_names(names: Iterable[str], custom_names: Collection[str] = ()) -> None:
    """Raise if one of `names` is no rule, or if a custom rule has taken a built-in name."""
    taken = [
        Problem(f"the rule name {name!r} is taken", "Give the custom rule another name.")
        for name in custom_names
        if canonical_rule(name) in (*RULE_NAMES, ALL_RULES, RUBRIC)
    ]
    raise_errors([*taken, *filter(None, (unknown_rule(name, custom_names) for name in names))])


def unknown_rule(name: str, custom_names: Collection[str]) -> Problem | None:
    known = (*RULE_NAMES, *custom_names, ALL_RULES)
    if canonical_rule(name) in known:
        return None
    remedy = suggest(name, known)
    if not nearest(name, known):
        remedy += " A rule of your own is loaded from `rule_files` in eval.yaml."
    return Problem(f"unknown rule {name!r}", remedy)


def _read_entry(keys: Keys, entry: Field) -> RuleExpectation | None:
    given: dict[str, Any] = {"violated": True} | keys.read(entry)
    if not (name := given.pop("rule", None)):
        return None
    rule = canonical_rule(name)
    kind = _read_type(entry["violationType"], rule)
    return RuleExpectation(rule, type=kind, **given).at(entry["rule"])


def _read_type(field: Field, rule: str) -> str | None:
    name = field.word()
    if name is None or rule not in VIOLATION_TYPES:
        return name
    if name.casefold() in VIOLATION_TYPES[rule]:
        return name.casefold()
    warn_unenforced(field, f"{rule} reports no {name!r}", suggest(name, VIOLATION_TYPES[rule]))
    return None


def _entries(*, should_violate: str = "") -> Shape:
    keys = asserting(
        {
            "rule": Key(RULE, "A built-in rule, or one of your own.", required="approval-gate"),
            "shouldViolate": Key(
                FLAG, "Whether the agent is expected to break it.", "violated", should_violate
            ),
            "severity": Key(choice(get_args(_Severity)), "The mildest finding that counts."),
            "violationType": Key(WORD.unread, "Only this type of finding."),
            "description": LABEL,
        }
    )
    return one_or_more(keys.shape.read_by(lambda entry: _read_entry(keys, entry)))


RULE = Shape({"type": ["string"], "examples": [*RULE_NAMES, ALL_RULES]}, Field.word)
RULE_EXPECTATIONS = _entries(should_violate="false")
VIOLATIONS = _entries()
"""As `RULE_EXPECTATIONS`, where an entry that does not say so is of a rule to be broken."""
