"""A conversation with a model, in no provider's terms."""

import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from promptkit.errors import Problem, PromptkitError

_ATTEMPTS = 50


class Call(NamedTuple):
    """A tool call as the model made it. `arguments` is whatever it sent, which may be no object."""

    id: str
    tool: str
    arguments: Any


class Reply(NamedTuple):
    """What the model answered, and what that cost."""

    text: str
    calls: tuple[Call, ...] = ()
    cut_off: bool = False
    """Whether it ran into the cap on output tokens."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    raw: Any = None
    """The provider's own form of it. Some want their reasoning back exactly as they sent it."""


class ToolResult(NamedTuple):
    """The answer to a call."""

    call_id: str
    text: str
    failed: bool


Turn: TypeAlias = str | Reply | ToolResult
"""A plain string is what the user said."""


class Tool(NamedTuple):
    """A tool that the model is offered. `parameters` is a JSON schema."""

    name: str
    description: str
    parameters: dict[str, Any]


class Request(NamedTuple):
    """One call of a model."""

    system: str
    turns: Sequence[Turn]
    max_tokens: int
    tools: Sequence[Tool] = ()
    may_call_tools: bool = True
    temperature: float | None = None
    top_p: float | None = None
    schema: dict[str, Any] | None = None
    """A JSON schema for the reply, enforced where the server can."""
    on_wait: Callable[[float], None] | None = None
    """Told for how many seconds the SDK may pause before it tries again."""


class Model(Protocol):
    """Every method raises `ModelError` and nothing else."""

    async def check(self) -> None:
        """Find a wrong key, address or model name, without generating anything."""

    async def complete(self, request: Request) -> Reply: ...

    async def close(self) -> None: ...


class ModelError(PromptkitError):
    """A model could not be used, or its reply cannot be."""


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
