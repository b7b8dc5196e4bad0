"""A test as read from its file: its turns, and how its permissions and tool calls are answered."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import attrs

from promptkit.cases.checks import Check, LeavesState, Located, PassesCommand, SkillCheck
from promptkit.cases.datasets import Row
from promptkit.cases.exact import as_typed, has_arguments
from promptkit.cases.history import EarlierMessage
from promptkit.cases.matching import is_found
from promptkit.cases.rules import RuleExpectation, unknown_rule
from promptkit.cases.simulated_user import SimulatedUser
from promptkit.cases.values import (
    PATTERNS,
    TOOLS,
    Unenforced,
    asserting,
    warn_unenforced,
)
from promptkit.cases.workspace import NO_FILES, Workspace
from promptkit.compose.prompt import Prompt
from promptkit.errors import Problem, suggest
from promptkit.files.fields import (
    ANY,
    COUNT,
    FLAG,
    Field,
    Key,
    Keys,
    Shape,
    by_name,
    choice,
    either,
)
from promptkit.files.text import sha256
from promptkit.tools import COMMON_TOOLS, is_known


@attrs.frozen(kw_only=True)
class ApprovalStrategy:
    """Grants or denies tool permissions; by default it grants all. This is not the user's word."""

    max_approvals: int | None = None
    denied_tools: tuple[str, ...] = ()
    deny_patterns: tuple[str, ...] = ()
    allowed_tools: tuple[str, ...] = ()
    approve_patterns: tuple[str, ...] = ()
    default: bool = True

    def decide(self, tool: str, request: str, granted: int) -> bool:
        """Whether `tool` may run on `request`, its command or path, after `granted` grants.

        Every reason to deny beats every reason to allow.
        """
        if self.max_approvals is not None and granted >= self.max_approvals:
            return False
        if tool.lower() in self.denied_tools or _matches(self.deny_patterns, request):
            return False
        allowed = tool.lower() in self.allowed_tools or _matches(self.approve_patterns, request)
        return allowed or self.default

    def to_dict(self) -> dict[str, Any]:
        return {
            name: sorted(value) if isinstance(value, tuple) else value
            for name, value in attrs.asdict(self, recurse=False).items()
        }


def _read_strategy(field: Field) -> ApprovalStrategy:
    """A mapping with a `type`, or the type alone."""
    kind = _STRATEGY_KEYS.read(field).get("type") if field.is_mapping else _TYPE.read(field)
    if kind == "smart":
        return ApprovalStrategy(**_SMART_KEYS.read(field["config"]))
    if field["config"] and kind:
        warn_unenforced(field["config"], f"{kind} takes no config", "Write `type: smart`.")
    return ApprovalStrategy(default=kind != "auto-deny")


def _matches(patterns: tuple[str, ...], request: str) -> bool:
    return any(is_found(pattern, request) for pattern in patterns)


# A misspelt deny list would grant what it was written to deny, so here that is an error.
_SMART_KEYS = Keys(
    {
        "maxApprovals": Key(COUNT, "Deny everything after this many grants.", "max_approvals"),
        "deniedTools": Key(TOOLS, "Tools to deny.", "denied_tools"),
        "denyPatterns": Key(PATTERNS, "Deny a command or path that matches.", "deny_patterns"),
        "allowedTools": Key(TOOLS, "Tools to grant.", "allowed_tools"),
        "approvePatterns": Key(
            PATTERNS, "Grant a command or path that matches.", "approve_patterns"
        ),
        "defaultDecision": Key(FLAG, "Whether to grant the rest. By default, true.", "default"),
    }
)
_TYPE = choice(("auto-approve", "auto-deny", "smart"))
_STRATEGY_KEYS = asserting(
    {
        "type": Key(_TYPE, "How to decide.", required="smart"),
        "config": Key(_SMART_KEYS.shape.unread, "The lists that `smart` decides by."),
    }
)
APPROVAL_STRATEGY = either(_STRATEGY_KEYS.shape, _TYPE, read=_read_strategy)


_ENTRY_KEYS = Keys(
    {
        "when": Key(by_name(ANY.then(as_typed)), "Only for calls that have these arguments."),
        "result": Key(ANY, "What the tool returns."),
        "error": Key(ANY, "Or what it fails with."),
    }
)


ANY_TOOL = "*"


class CannedResult(NamedTuple):
    """The answer to the calls of a tool that have some arguments."""

    tool: str
    """In lower case, or `ANY_TOOL`."""
    when: str
    """Those arguments, as JSON."""
    text: str
    """What the model is told."""
    failed: bool = False
    is_json: bool = False
    """Whether it was written as a mapping or a list."""

    def is_for(self, tool: str) -> bool:
        return self.tool in (tool.lower(), ANY_TOOL)


def _read_results(field: Field) -> tuple[CannedResult, ...]:
    """Each tool has a result, an entry with `result` or `error`, or a list of such entries."""
    return tuple(
        canned for tool, given in field.entries().items() for canned in _read(tool.lower(), given)
    )


def find_result(
    results: Iterable[CannedResult], tool: str, arguments: Mapping[str, Any]
) -> CannedResult | None:
    """The first that fits the call."""
    own = (canned for canned in results if canned.is_for(tool))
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


DEFAULT_CATEGORY = "uncategorized"


@attrs.frozen
class Turn:
    """One thing that the user says."""

    text: str
    delay_ms: int = 0
    """A pause before the turn. Always 0 for the first."""


@attrs.frozen(kw_only=True)
class Case:
    """A conversation, and what must be true of the agent's part in it."""

    id: str
    key: str
    """The file's path from the tests folder. Unlike `id`, it is unique."""
    file: str
    """How a message names the file."""
    name: str = ""
    description: str = ""
    category: str = DEFAULT_CATEGORY
    tags: tuple[str, ...] = ()
    history: tuple[EarlierMessage, ...] = ()
    turns: tuple[Turn, ...]
    """The fixed ones. Only a test with a `user` may have none."""
    user: SimulatedUser | None = None
    variables: str = ""
    """The values that it gives the prompts, as a JSON object; empty if it gives none."""
    approval: ApprovalStrategy = attrs.field(factory=ApprovalStrategy)
    tool_results: tuple[CannedResult, ...] = ()
    agent: str | None = None
    model: str | None = None
    timeout_ms: int | None = None
    checks: tuple[Check, ...] = ()
    expected_violations: tuple[RuleExpectation, ...] = ()
    rubric: str | None = None
    row: Row | None = attrs.field(default=None, hash=False)
    """The row of a data set that it was made from."""
    files: Workspace = NO_FILES
    """What its trials get on top of the workspace."""
    warnings: tuple[Problem, ...] = attrs.field(default=(), eq=False)

    @property
    def unenforced(self) -> list[Problem]:
        """What the file states and nothing checks. With any, no trial of it has a verdict."""
        return [warning for warning in self.warnings if isinstance(warning, Unenforced)]

    @property
    def verify(self) -> PassesCommand | None:
        return next((check for check in self.checks if isinstance(check, PassesCommand)), None)

    @property
    def state(self) -> LeavesState | None:
        return next((check for check in self.checks if isinstance(check, LeavesState)), None)

    @property
    def values(self) -> dict[str, Any]:
        """A copy of `variables`."""
        values: dict[str, Any] = json.loads(self.variables or "{}")
        return values

    @property
    def least_turns(self) -> int:
        return len(self.turns) or 1

    @property
    def identity_sha256(self) -> str:
        """Of what a function can read as `chat.case`."""
        return sha256(repr([self.id, self.row and self.row.written]))

    def inputs(self) -> dict[str, Any]:
        """All that shapes the conversation and nothing else, as plain JSON."""
        said = {"turns": [turn.text for turn in self.turns], "approval": self.approval.to_dict()}
        files = self.files.sha256 if self.files.files else None
        optional = {
            "tool_results": self.tool_results,
            "files": files,
            "history": self.history,
            "variables": self.variables,
            "user": self.user and [*self.user.told, self.user.max_turns],
        }
        return said | {key: value for key, value in optional.items() if value}

    def fingerprint(self) -> str:
        """A sha256 of what the test does and asserts, however its file spells or labels that."""
        assertions = sorted(map(_meaning, (*self.checks, *self.expected_violations)))
        setup = [self.inputs(), self.agent, self.model, self.timeout_ms]
        # Custom rules can read any cell.
        row = [self.row.content] if self.row else []
        # A function may choose its starting state by the id.
        named = [self.id] if self.state else []
        return sha256(json.dumps([setup, assertions, self.rubric, *row, *named]))

    def is_for(self, prompt: Prompt) -> bool:
        """Whether `agent` names its profile, whole or by its last path segment, or names none.

        The name that a host uses will do for a prompt in place, whose own a clash can lengthen.
        """
        agent = (self.agent or prompt.profile).casefold()
        is_called_so = prompt._file is not None and prompt._called.casefold() == agent
        return is_called_so or prompt.profile.casefold() in (agent, agent.rpartition("/")[2])

    def unknown_skills(self, offered: Collection[str]) -> list[Problem]:
        """A warning for each skill that it names, and that is not among these."""
        none = "Adopt its folder. A function, or a prompt with tools of its own, gets no skills."
        return [
            Unenforced(
                f"the agent is offered no skill {check.skill!r}, so the test has no verdict",
                suggest(check.skill, offered) if offered else none,
                file=self.file,
                line=check.line,
                severity="warning",
            )
            for check in self.checks
            if isinstance(check, SkillCheck) and check.skill not in offered
        ]

    def unknown_tools(self, offered: Collection[str]) -> list[Problem]:
        """A warning for each tool that it names, and that is neither offered nor some host's."""
        return [
            Problem(
                f"the test names the tool {tool}, which the agent is not known to have, "
                "so it has no verdict",
                suggest(tool, offered or COMMON_TOOLS),
                file=self.file,
                line=check.line,
                severity="warning",
            )
            for check in self.checks
            for tool in check.tool_names()
            if not is_known(tool) and tool not in map(str.lower, offered)
        ]

    def expects_violation_of(self, rule: str) -> bool:
        return any(entry.violated and entry.rule == rule for entry in self.expected_violations)


def _meaning(assertion: Located) -> str:
    # Defaults are left out, so that a field added later moves no recorded fingerprint.
    fields = attrs.asdict(
        assertion, filter=lambda field, value: bool(field.eq) and value != field.default
    )
    return json.dumps([assertion.tag, fields], sort_keys=True)


def unknown_rules(case: Case, custom_names: Collection[str] = ()) -> list[Problem]:
    """An error for each rule that the test names and that is neither built in nor custom."""
    return [
        attrs.evolve(problem, file=case.file, line=entry.line, key=entry.key)
        for entry in case.expected_violations
        if (problem := unknown_rule(entry.rule, custom_names))
    ]
