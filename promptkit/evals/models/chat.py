"""A conversation with a model in no provider's terms, and telling an answer from reasoning."""

import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import attrs

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.transcript import ModelCall, Transcript

_ATTEMPTS = 50


class Call(NamedTuple):
    """A tool call as the model made it. `arguments` is whatever it sent, which may be no object."""

    id: str
    tool: str
    arguments: Any


class Reply(NamedTuple):
    """What the model answered, and what that cost."""

    text: str
    """What it said to the user, without its reasoning."""
    calls: tuple[Call, ...] = ()
    incomplete: Problem | None = None
    """Why it must not be scored or acted on. None only if it is known to be complete."""
    cut_off: bool = False
    """Whether it is incomplete because it ran into the cap on output tokens."""
    not_applied: tuple[tuple[str, str], ...] = ()
    """Each part of the request that did not reach the model, by its name there, and why."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    """Reasoning included."""
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    raw: Any = None
    """The provider's own form of it. Some want their reasoning back exactly as they sent it."""
    stamp: str | None = None
    """The same for two replies only if one is a replay of the other. None if it has no id."""
    is_given: bool = False
    """Whether it is put into the model's mouth, as the messages of a test's `history` are."""
    is_refusal: bool = False
    """Whether the provider marked its text as a refusal to answer."""

    @property
    def is_empty(self) -> bool:
        return not (self.text.strip() or self.calls)

    def as_call(self, **more: Any) -> ModelCall:
        """Its token counts and its stamp, as a transcript holds them."""
        return ModelCall(
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cached_tokens=self.cached_tokens,
            cache_write_tokens=self.cache_write_tokens,
            stamp=self.stamp,
            **more,
        )


class ToolResult(NamedTuple):
    """The answer to a call."""

    call_id: str
    text: str
    failed: bool


class Instruction(NamedTuple):
    """A system message that follows other messages."""

    text: str


Turn: TypeAlias = str | Reply | ToolResult | Instruction
"""A plain string is what the user said."""


class Tool(NamedTuple):
    """A tool that the model is offered. `parameters` is a JSON schema."""

    name: str
    description: str
    parameters: dict[str, Any]
    options: Mapping[str, Any] = {}
    """Its other fields, such as `strict`."""

    def definition(self, schema_key: str = "parameters") -> dict[str, Any]:
        named = {"name": self.name, "description": self.description}
        return {**named, schema_key: self.parameters, **self.options}


class Request(NamedTuple):
    """One call of a model."""

    system: str
    turns: Sequence[Turn]
    max_tokens: int
    tools: Sequence[Tool] = ()
    may_call_tools: bool = True
    temperature: float | None = None
    top_p: float | None = None
    effort: str | None = None
    seed: int | None = None
    schema: dict[str, Any] | None = None
    """A JSON schema for the reply, enforced where the server can."""
    on_wait: Callable[[float], None] | None = None
    """Told for how many seconds the call will pause before it tries again."""
    timeout: float | None = 600
    """For each attempt, in seconds. None where the caller keeps time itself."""

    @property
    def may_grow(self) -> bool:
        """Whether a later request is likely to start with all of this one."""
        return bool(self.tools) or len(self.turns) > 1


class Model(Protocol):
    """Every method raises `ModelError` and nothing else."""

    async def check(self) -> None:
        """Find a wrong key, address or model name, without generating anything."""

    async def complete(self, request: Request) -> Reply: ...

    async def close(self) -> None: ...


class ModelError(PromptkitError):
    """A model could not be used, or its reply cannot be."""


class ModelOutage(ModelError):
    """The server was busy, broken or silent, which says nothing of the conversation."""


class ModelUnavailable(ModelOutage):
    """No later call can succeed either: the quota is spent, the key refused or the model gone."""


def model_error(message: str, remedy: str) -> ModelError:
    return ModelError(Problem(message, remedy))


def json_values(text: str) -> Iterator[Any]:
    """Each JSON object or list that stands in `text`, outermost first."""
    end = 0
    starts = (match.start() for match in re.finditer(r"[\[{]", text) if match.start() >= end)
    for start in itertools.islice(starts, _ATTEMPTS):
        try:
            value, end = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        yield value


# These names also occur in ordinary answers, so they mark reasoning only at the start of one.
_OPENING = re.compile(
    r"""(?: \s* (?: <((?:\w+:)?think|thinking|thought|reasoning)> .*? (?: </\1> | \Z )
                  | ◁think▷ .*? (?: ◁/think▷ | \Z )
                  | \[THINK\] .*? (?: \[/THINK\] | \Z )
                  | <\|channel>thought .*? (?: <channel\|> | \Z )
                  | <\|channel\|>analysis .*? (?: <\|channel\|>final<\|message\|> | \Z )
        ) \s* )+""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_THINK = re.compile(
    r"""  (?P<quoted> ```.*?``` | `[^`\n]*` | "</?think>" )
        | <think> .*? (?: </think>\s* | \Z )
        | (?P<only_closed> </think>\s* )""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


def without_reasoning(text: str) -> str:
    """The text without reasoning in tags. A tag that is quoted as code is part of the answer.

    A block that is never closed runs to the end. One that is never opened runs from the start,
    since some chat templates put the opening tag into the prompt.
    """
    if opening := _OPENING.match(text):
        text = text[opening.end() :]
    kept, position = [], 0
    for match in _THINK.finditer(text):
        if not match["quoted"]:
            kept.append(text[position : match.start()])
            position = match.end()
        if match["only_closed"]:
            kept.clear()
    return "".join(kept) + text[position:]


def answers_only(transcript: Transcript) -> Transcript:
    """The transcript as it is scored, whichever harness or release recorded it."""
    events = list(transcript.events)
    for index, message in transcript.messages():
        if message.role == "assistant":
            events[index] = attrs.evolve(message, text=without_reasoning(message.text))
    return attrs.evolve(transcript, events=tuple(events))
