"""A test, as read from its file."""

import json
from collections.abc import Collection
from typing import Any

import attrs

from promptkit.cases.approval import ApprovalStrategy
from promptkit.cases.checks import Check, Located, PassesCommand
from promptkit.cases.datasets import Row
from promptkit.cases.rules import RuleExpectation, unknown_rule
from promptkit.cases.tool_results import CannedResult
from promptkit.cases.values import Unenforced
from promptkit.errors import Problem, suggest
from promptkit.files.text import sha256
from promptkit.tools import COMMON_TOOLS, is_known

DEFAULT_CATEGORY = "uncategorized"


@attrs.frozen
class Turn:
    """One thing that the user says."""

    text: str
    delay_ms: int = 0
    """A pause before the turn. Always 0 for the first."""


@attrs.frozen(kw_only=True)
class Case:
    """A scripted conversation, and what must be true of the agent's part in it."""

    id: str
    key: str
    """The file's path from the tests folder. Unlike `id`, it is unique."""
    file: str
    """How a message names the file."""
    name: str = ""
    description: str = ""
    category: str = DEFAULT_CATEGORY
    tags: tuple[str, ...] = ()
    turns: tuple[Turn, ...]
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
    warnings: tuple[Problem, ...] = attrs.field(default=(), eq=False)

    @property
    def unenforced(self) -> list[Problem]:
        """What the file states and nothing checks. With any, no trial of it has a verdict."""
        return [warning for warning in self.warnings if isinstance(warning, Unenforced)]

    @property
    def verify(self) -> PassesCommand | None:
        return next((check for check in self.checks if isinstance(check, PassesCommand)), None)

    def inputs(self) -> dict[str, Any]:
        """All that shapes the conversation and nothing else, as plain JSON."""
        said = {"turns": [turn.text for turn in self.turns], "approval": self.approval.to_dict()}
        return {**said, "tool_results": self.tool_results} if self.tool_results else said

    def fingerprint(self) -> str:
        """A sha256 of what the test does and asserts, however its file spells or labels that."""
        assertions = sorted(map(_meaning, (*self.checks, *self.expected_violations)))
        setup = [self.inputs(), self.agent, self.model, self.timeout_ms]
        # Custom rules can read any cell.
        row = [self.row.content] if self.row else []
        return sha256(json.dumps([setup, assertions, self.rubric, *row]))

    def is_for(self, profile: str) -> bool:
        """Whether `agent` names this profile by its last path segment, or names none."""
        return (self.agent or profile).rpartition("/")[2].casefold() == profile.casefold()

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
