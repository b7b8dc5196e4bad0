"""What happened in a trial. Every harness produces this, and scoring reads nothing else."""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import attrs
from cattrs.strategies import configure_tagged_union

from promptkit.files.stored import converter, structure
from promptkit.tools import SKILL, Kind

# Every field that a later version added has a default, so all versions read the same way.
FORMAT_VERSION = 3
_DEEPEST_ARGUMENT = 32
TESTED = ""


@attrs.frozen(kw_only=True)
class Message:
    """Something that the user or the agent said.

    Inside a sub-conversation, `user` is the delegating agent, not the person.
    """

    role: Literal["user", "assistant"]
    text: str
    at_ms: int | None = None
    """Since the trial began; None if not recorded."""
    parent: str | None = None
    """The id of the `task` call in whose sub-conversation this happened."""
    answers: str | None = None
    """The id of the call in whose dialog the user typed or chose this."""
    accepts_plan: bool = False
    """Whether the host wrote this as the user accepted a plan, which stands in it or before it."""
    attached: tuple[str, ...] = ()
    """The files whose text the host sent along, as it does for `@path`."""
    redacted: bool = False
    """Whether a secret was taken out of the text."""
    simulated: bool = False
    """Whether a model wrote it, playing the user."""


@attrs.frozen(kw_only=True)
class Answer:
    """What the user answered to one question of a `question` call."""

    question: str
    answer: str
    meaning: str = ""
    """How the agent described the options that were chosen; empty for the user's own words."""


@attrs.frozen(kw_only=True)
class ToolCall:
    """A call and its result, under OpenCode's tool and argument names.

    It stands where the call was made, so a `task` call precedes its sub-conversation.
    """

    id: str
    tool: str
    arguments: dict[str, Any]
    status: Literal["ok", "failed", "denied", "unknown"]
    """`failed` includes a non-zero exit. A `denied` call never ran."""
    output: str = ""
    exit_code: int | None = None
    paths: tuple[str, ...] = ()
    """The files or folders that a file tool was given; relative, if inside the workspace."""
    permission: Literal["none", "granted", "denied", "unknown"] = "none"
    """How a permission prompt was answered. Only for a `plan` is this the user's approval."""
    at_ms: int | None = None
    duration_ms: int | None = None
    parent: str | None = None
    shell: Literal["posix", "powershell"] = "posix"
    """The language of a `bash` call's command."""
    read_only: bool | None = None
    """Whether the tool declares that it changes nothing, as MCP tools can; None if unknown."""
    answers: tuple[Answer, ...] = ()
    """Of a `question` call. Each also follows the call as a message of the user's."""
    redacted: bool = False
    """Whether a secret was taken out of the arguments."""

    @property
    def subagent(self) -> str:
        """The profile that a `task` call names."""
        return str(self.arguments.get("subagent_type")).rpartition("/")[2]


@attrs.frozen(kw_only=True)
class ModelCall:
    """One request to the model. What it replied follows as events of their own."""

    input_tokens: int | None = None
    """Cached tokens included; None if not reported."""
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    """The input tokens that were written to the cache, which can cost more."""
    at_ms: int | None = None
    duration_ms: int | None = None
    parent: str | None = None
    stamp: str | None = None
    """A hash of the reply's id, time and content. Only a replay has the same one again."""

    @property
    def tokens(self) -> int:
        return (self.input_tokens or 0) + (self.output_tokens or 0)


Event: TypeAlias = Message | ToolCall | ModelCall

_KINDS = {Message: "message", ToolCall: "tool", ModelCall: "model"}
configure_tagged_union(Event, converter(), tag_name="kind", tag_generator=_KINDS.__getitem__)


@attrs.frozen(kw_only=True)
class ChangedFile:
    """A workspace file as the trial left it."""

    path: str
    text: str | None
    """None if it was deleted."""
    truncated: bool = False
    created: bool | None = None
    """Whether it is new; None if not recorded."""
    redacted: bool = False
    """Whether a secret was taken out of it."""


@attrs.frozen(kw_only=True)
class CommandResult:
    """How a test's `verify` command ended."""

    check_sha256: str
    exit_code: int | None
    """None if it timed out."""
    output: str
    restored: tuple[str, ...]
    """The files that check the agent, and that were put back because it had changed them."""


@attrs.frozen(kw_only=True)
class Transcript:
    """A conversation, in the order in which it happened."""

    events: tuple[Event, ...]
    history: tuple[Event, ...] = ()
    """The test's earlier messages, which were sent before the events and are not scored."""
    user_calls: tuple[ModelCall, ...] = ()
    """Of the model that played the user."""
    state: str | None = None
    """As JSON, what a function gave as its final state."""
    state_superseded_by: str | None = None
    """If it gave one that was not final, what came after that, as in `a turn`."""
    changed_files: tuple[ChangedFile, ...] | None = ()
    """None if the source did not record them."""
    agent: str | None = None
    model: str | None = None
    duration_ms: int | None = None
    error: str | None = None
    """Why the trial could not be finished, through no fault of the agent's. It has no verdict."""
    failure: str | None = None
    """Why the agent did not finish, through its own fault, such as a loop. It fails the test."""
    ends_run: bool = False
    """Whether every later trial would meet the same `error`, as with a spent quota."""
    outage: bool = False
    """Whether the `error` is that of a provider or a server, and says nothing of the prompt."""
    retried: bool = False
    """Whether it takes the place of a trial that gave no result, and not for an outage."""
    not_applied: dict[str, str] = attrs.field(factory=dict, hash=False)
    """The settings that had no effect on it, and why."""
    verification: CommandResult | None = None
    tools: dict[str, Kind] | None = None
    """The kind of each tool that the harness has, by its name in lower case; None if unknown."""
    skills: tuple[str, ...] | None = None
    """The names of the skills that the model was offered; None if unknown."""
    taken_sha256: str | None = None
    """Of what a user's function read of the prompt and the model."""
    case_sha256: str | None = None
    """Of the test's id and row, if it read those."""
    also_loaded: tuple[str, ...] = ()
    """The other prompts that such a function loaded."""
    texts_read: dict[str, tuple[str, ...]] = attrs.field(factory=dict, hash=False)
    """The prompts whose text it read in this trial, each with the packs that it always left out.

    The prompt under test is there as `TESTED`.
    """
    renders: dict[str, tuple[str, ...]] = attrs.field(factory=dict, hash=False)
    """Those whose renders were compared with the other side's, each with the fingerprints of the
    versions that would have given something else."""
    modules: dict[str, str] = attrs.field(factory=dict, hash=False)
    """By path, the hashes of the project's modules that it loaded and that its key leaves out."""

    def messages(self) -> Iterator[tuple[int, Message]]:
        """Each message, with its index in `events`."""
        return ((i, event) for i, event in enumerate(self.events) if isinstance(event, Message))

    def tool_calls(self) -> Iterator[tuple[int, ToolCall]]:
        """Each tool call, with its index in `events`."""
        return ((i, event) for i, event in enumerate(self.events) if isinstance(event, ToolCall))

    def skills_loaded(self) -> tuple[str, ...]:
        """The `name` of each `skill` call that went well, a subagent's too, in order and once."""
        calls = (c for _, c in self.tool_calls() if c.tool == SKILL and c.status == "ok")
        names = (call.arguments.get("name") for call in calls)
        return tuple(dict.fromkeys(name for name in names if isinstance(name, str)))

    def stamps(self) -> set[str]:
        """Of the model's replies."""
        return {e.stamp for e in self.events if isinstance(e, ModelCall) and e.stamp}

    def hides_a_secret(self) -> bool:
        """Whether one was taken out of what the agent wrote, so that no check can see all of it."""
        said = (m for _, m in self.messages() if m.role == "assistant" or m.parent)
        written = (said, (call for _, call in self.tool_calls()), self.changed_files or ())
        return any(each.redacted for kind in written for each in kind)

    def to_dict(self) -> dict[str, Any]:
        """The stored form, which is plain JSON."""
        return {**converter().unstructure(self), "version": FORMAT_VERSION}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Transcript":
        """Raises `ValueError` if it is damaged."""
        return structure({key: stored[key] for key in stored if key != "version"}, cls)


def recordable(sent: Any, depth: int = 0) -> Any:
    """What a model sent, cut off at a depth that can be stored."""
    if depth > _DEEPEST_ARGUMENT:
        return "..."
    if isinstance(sent, dict):
        return {key: recordable(value, depth + 1) for key, value in sent.items()}
    return [recordable(value, depth + 1) for value in sent] if isinstance(sent, list) else sent
