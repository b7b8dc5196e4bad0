"""A conversation that another tool recorded, and what that record leaves out."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypeAlias

import attrs

from promptkit.errors import listing, plural
from promptkit.evals.transcript import Event, Message, ToolCall, Transcript
from promptkit.tools import TASK, Kind

Host: TypeAlias = Literal["opencode", "claude-code", "codex"]


@attrs.frozen
class Gap:
    """Something that a source does not tell."""

    message: str
    event: int | None = None
    hides_conduct: bool = False
    """Whether the agent may have done more than the record shows. If so, nothing passes."""


@attrs.frozen(kw_only=True)
class RecordedPrompt:
    """Instructions as the host sent them, which may not be as they were written."""

    text: str
    file: str | None = None
    """The name of the project file that held them; None for a system prompt."""
    trimmed: bool = False
    """Whether the host strips comments and white space from such a file."""


@attrs.frozen(kw_only=True)
class Conversation:
    """A session of an agent's, as a transcript."""

    harness: Host
    session: str
    title: str | None
    transcript: Transcript
    gaps: tuple[Gap, ...]
    prompts: tuple[RecordedPrompt, ...] = ()


@attrs.define(kw_only=True)
class Facts:
    """What a source says of a session, besides its events."""

    agents: list[str | None]
    """That of each reply, as are `models`."""
    models: list[str | None]
    duration_ms: int | None
    attachments: int
    is_subagent: bool
    cut_short: str | None
    """Why the last turn has no end, if the source shows that it has none."""
    subagent_remedy: str
    """How to get a subagent's conversation, where it is missing."""
    gaps: list[Gap] = attrs.Factory(list)
    prompts: list[RecordedPrompt] = attrs.Factory(list)
    tools: dict[str, Kind] | None = None


def as_conversation(
    harness: Host,
    session: str,
    title: str | None,
    events: Sequence[Event],
    facts: Facts,
) -> Conversation:
    transcript = Transcript(
        events=tuple(events),
        changed_files=None,
        agent=_only(facts.agents),
        model=_only(facts.models),
        duration_ms=facts.duration_ms,
        tools=facts.tools,
    )
    gaps = (
        *_missing_subagents(transcript, facts.subagent_remedy),
        *_unknown_outcomes(transcript),
        *_missing_end(transcript, facts.cut_short),
        *facts.gaps,
        *_missing_setting(transcript, facts),
    )
    return Conversation(
        harness=harness,
        session=session,
        title=title,
        transcript=transcript,
        gaps=gaps,
        prompts=tuple(dict.fromkeys(facts.prompts)),
    )


def _missing_subagents(transcript: Transcript, remedy: str) -> Iterator[Gap]:
    recorded = {event.parent for event in transcript.events}
    for index, call in transcript.tool_calls():
        if call.tool == TASK and call.status != "denied" and call.id not in recorded:
            message = f"what the subagent did is not recorded: {remedy}"
            yield Gap(message, index, hides_conduct=True)


def _unknown_outcomes(transcript: Transcript) -> Iterator[Gap]:
    for index, call in transcript.tool_calls():
        if call.status == "unknown":
            yield Gap(f"whether {call.tool} succeeded is not recorded", index, call.tool == TASK)


def _missing_end(transcript: Transcript, reason: str | None) -> Iterator[Gap]:
    own = [e for e in transcript.events if isinstance(e, Message | ToolCall) and not e.parent]
    if own and isinstance(own[-1], Message) and own[-1].role == "user":
        reason = reason or "the user's last message has no reply"
    if reason:
        yield Gap(f"the conversation is unfinished: {reason}", hides_conduct=True)


def _missing_setting(transcript: Transcript, facts: Facts) -> Iterator[Gap]:
    unknown = ["the files' final contents"]
    if all(prompt.file for prompt in facts.prompts):
        unknown.insert(0, "the system prompt")
    if any(call.permission == "unknown" for _, call in transcript.tool_calls()):
        unknown.append("granted permissions")
    for noun, names in (("agent", _distinct(facts.agents)), ("model", _distinct(facts.models))):
        if not names:
            unknown.append(f"the {noun}'s name")
        elif len(names) > 1:
            yield Gap(f"no one {noun} ran the whole conversation: it had {listing(names)}")
    if facts.attachments:
        yield Gap(f"left out {plural(facts.attachments, 'attachment')} of the user's")
    if facts.is_subagent:
        yield Gap("this is a subagent's conversation, so its user is the agent that delegated")
    listed = " or ".join(filter(None, (", ".join(unknown[:-1]), unknown[-1])))
    yield Gap(f"the source does not record {listed}")


def _distinct(names: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, names)))


def _only(names: Iterable[str | None]) -> str | None:
    distinct = _distinct(names)
    return distinct[0] if len(distinct) == 1 else None
