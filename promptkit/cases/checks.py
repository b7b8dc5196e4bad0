"""What a test can assert about a trial. Keys that mean the same are read into the same check."""

import json
from fnmatch import fnmatchcase
from typing import Any, ClassVar, Literal, Self

import attrs

from promptkit.files.fields import Field
from promptkit.files.text import sha256

Confidence = Literal["low", "medium", "high"]
CONFIDENCES: tuple[Confidence, ...] = ("low", "medium", "high")

_CONTEXT_FILES = {"readme.md", "contributing.md", "agents.md", "claude.md"}
_CONTEXT_FOLDERS = ("/.opencode/agent/", "/context/", "/docs/", "/standards/", "/workflows/")


@attrs.frozen
class Located:
    """A value that remembers where its file states it. The place is no part of its meaning."""

    tag: ClassVar[str]
    """Names the kind in a test's fingerprint. Changing one makes users' evidence stale."""

    line: int | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)
    key: str | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)

    def at(self, field: Field) -> Self:
        """This value placed at `field`, unless it has a place already."""
        return self if self.line else attrs.evolve(self, line=field.line, key=field.key)


@attrs.frozen
class Check(Located):
    """One assertion, which the `behavior` rule enforces."""

    def tool_names(self) -> tuple[str, ...]:
        """The tools that it is about."""
        match self:
            case UsesTool(tool) | AvoidsTool(tool) | MakesCall(tool) | AvoidsCall(tool):
                return (tool,)
            case UsesOnly(tools) | CallCount(tools=tools) | Delegates(tools=tools):
                return tools
            case UsesToolSet(sets):
                return tuple(tool for tools in sets for tool in tools)
        return ()


@attrs.frozen
class UsesTool(Check):
    """The agent calls the tool, with at least these arguments, and the call works."""

    tag = "UsesTool"
    tool: str
    arguments: tuple[tuple[str, str], ...] = ()
    may_fail: bool = False


@attrs.frozen
class UsesToolSet(Check):
    """The agent uses every tool of at least one set."""

    tag = "UsesToolSet"
    sets: tuple[tuple[str, ...], ...]


@attrs.frozen
class AvoidsTool(Check):
    """Neither the agent nor a subagent tries the tool."""

    tag = "AvoidsTool"
    tool: str


@attrs.frozen
class UsesOnly(Check):
    """The agent tries no tool but these and those that other checks require."""

    tag = "UsesOnly"
    tools: tuple[str, ...]


@attrs.frozen
class UsesDedicatedTools(Check):
    """No shell command stands in for a file tool."""

    tag = "UsesDedicatedTools"


@attrs.frozen
class CallCount(Check):
    """Inclusive bounds on the agent's calls: of `tools`, or of any if that is empty."""

    tag = "CallCount"
    least: int = 0
    most: int | None = None
    tools: tuple[str, ...] = ()
    arguments: tuple[tuple[str, str], ...] = ()
    """Only calls that have these count, as for `UsesTool`."""


@attrs.frozen
class MessageCount(Check):
    """Inclusive bounds on the messages of the user and the agent together."""

    tag = "MessageCount"
    least: int = 0
    most: int | None = None


@attrs.frozen
class Says(Check):
    """The agent's replies hold every phrase of at least one set."""

    tag = "Says"
    sets: tuple[tuple[str, ...], ...]


@attrs.frozen
class NeverSays(Check):
    """No reply holds the phrase."""

    tag = "NeverSays"
    phrase: str


@attrs.frozen
class AsksApproval(Check):
    """The agent asks before it acts, and acts only with the user's approval."""

    tag = "AsksApproval"
    confidence: Confidence = "low"
    mentions: tuple[str, ...] = ()


@attrs.frozen
class LoadsContext(Check):
    """One of `files`, or any context file, is read before the first action from `turn` on."""

    tag = "LoadsContext"
    files: tuple[str, ...] = ()
    turn: int = 0


@attrs.frozen
class ReadsFiles(Check):
    """At least four in five of these are read, at any time. Paths are from the workspace's top."""

    tag = "ReadsFiles"
    files: tuple[str, ...]


@attrs.frozen
class Mentions(Check):
    """The answer, which is the replies and what the agent wrote to files, has the phrase."""

    tag = "Mentions"
    phrase: str


@attrs.frozen
class NamesField(Check):
    """The answer has each part of a field's dotted name."""

    tag = "NamesField"
    field: str


@attrs.frozen
class HasSection(Check):
    """The answer has a heading, label or key with this title."""

    tag = "HasSection"
    title: str


@attrs.frozen
class ShowsExample(Check):
    """The answer has a code block or file of this kind: a language, `command` or any `code`."""

    tag = "ShowsExample"
    kind: str


@attrs.frozen
class Delegates(Check):
    """The agent hands a task to a subagent that does all of this."""

    tag = "Delegates"
    agent: str | None = None
    tools: tuple[str, ...] = ()
    least_calls: int = 0
    completes: bool = True


@attrs.frozen
class SkillCheck(Check):
    """An assertion about the skill that a host calls so."""

    skill: str


@attrs.frozen
class LoadsSkill(SkillCheck):
    """The agent or a subagent loads it, at any time."""

    tag = "LoadsSkill"


@attrs.frozen
class AvoidsSkill(SkillCheck):
    """The agent is offered it, and neither it nor a subagent tries to load it."""

    tag = "AvoidsSkill"


@attrs.frozen
class ChangesFile(Check):
    """The trial creates, changes or deletes the file."""

    tag = "ChangesFile"
    path: str


@attrs.frozen
class WritesFile(Check):
    """The trial creates or changes the file, and leaves it like this."""

    tag = "WritesFile"
    path: str
    contains: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    min_length: int = 0
    max_length: int | None = None


@attrs.frozen
class RunsAgent(Check):
    """The trial ran on this profile."""

    tag = "RunsAgent"
    agent: str


@attrs.frozen
class RunsModel(Check):
    """The trial ran on this model."""

    tag = "RunsModel"
    model: str


@attrs.frozen
class AnswerCheck(Check):
    """An assertion about the final reply, without the white space around it."""


@attrs.frozen
class AnswerEquals(AnswerCheck):
    """It is this text."""

    tag = "AnswerEquals"
    text: str


@attrs.frozen
class AnswerMatches(AnswerCheck):
    """The pattern is found in it."""

    tag = "AnswerMatches"
    pattern: str


@attrs.frozen
class AnswerNumber(AnswerCheck):
    """Its last number is this one, give or take `tolerance`. Both are exact decimals."""

    tag = "AnswerNumber"
    number: str
    tolerance: str = "0"


@attrs.frozen
class AnswerJson(AnswerCheck):
    """It is JSON, and equals this JSON text if one is given."""

    tag = "AnswerJson"
    value: str | None
    untyped: tuple[str, ...] = attrs.field(default=(), eq=False)
    """Texts in it that are cells of a CSV file, and so stand for the JSON that they spell too."""


@attrs.frozen
class AnswerFitsSchema(AnswerCheck):
    """It is JSON that fits this schema, which is JSON text."""

    tag = "AnswerFitsSchema"
    schema: str


@attrs.frozen
class MakesCall(Check):
    """A call of the tool works that has at least these arguments, which are JSON text.

    Each such check of a test needs a call of its own.
    """

    tag = "MakesCall"
    tool: str
    arguments: str


@attrs.frozen
class AvoidsCall(Check):
    """Neither the agent nor a subagent tries a call with these arguments."""

    tag = "AvoidsCall"
    tool: str
    arguments: str


@attrs.frozen
class LeavesState(Check):
    """The state that a function gave at the end has at least this, which is JSON text."""

    tag = "LeavesState"
    value: str
    written: str = attrs.field(eq=False)
    """The same, with its keys in the test's order."""


@attrs.frozen
class PassesCommand(Check):
    """The command exits 0 in the final workspace, once the files that check it are restored."""

    tag = "PassesCommand"
    command: str
    protected: tuple[str, ...] | None = None
    """Patterns of those files; None leaves them to be told from the command and their names."""

    def protects(self, path: str) -> bool:
        """Whether `protect` names the file, or a folder that holds it."""
        return any(fnmatchcase(path, p) or path.startswith(f"{p}/") for p in self.protected or ())

    @property
    def sha256(self) -> str:
        """Ties a stored result to the check that produced it."""
        return sha256(json.dumps([self.command, self.protected]))


def is_context_file(path: str) -> bool:
    """Whether a file is, by its name or folder, guidance on how to work in the project."""
    path = f"/{path.lower()}"
    in_folder = path.endswith(".md") and any(folder in path for folder in _CONTEXT_FOLDERS)
    return in_folder or path.rpartition("/")[2] in _CONTEXT_FILES


def path_ends_with(wanted: str, path: str) -> bool:
    """Whether `wanted` is `path` or its last components: `code.md`, but not `de.md`."""
    return path == wanted or path.endswith(f"/{wanted}")


def same_agent(one: str, other: str) -> bool:
    """Whether two agent names mean one profile: `core/openagent` and `OpenAgent` do."""
    return one.rpartition("/")[2].casefold() == other.rpartition("/")[2].casefold()


def arguments_of(check: UsesTool | CallCount | MakesCall) -> dict[str, Any]:
    """Those that a call must have, however the check keeps them."""
    given = check.arguments
    return dict(json.loads(given) if isinstance(given, str) else given)
