"""What all protocols share: fitting tools, reading a reply, and noticing lost input."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from promptkit.compose.tools import PORTABLE_NAME
from promptkit.errors import Problem
from promptkit.evals.models.chat import Call, Reply, Request, Tool, ToolResult, Turn
from promptkit.evals.models.endpoints import Endpoint
from promptkit.files.text import sha256

_AT_THE_CAP = ("length", "max_tokens", "max_output_tokens")
_CONTEXT_FULL = ("model_length", "model_context_window_exceeded")
_FILTERED = ("refusal", "content_filter", "safety")
# How the templates of Qwen, Mistral, Llama and Kimi open a call. A server is meant to parse it.
_UNPARSED_CALL = re.compile(
    r"(?m)^(?:<tool_call>|\[TOOL_CALLS]|<function=|<\|(?:python_tag|tool_calls_section_begin)\|>)"
)


class Wire(NamedTuple):
    """One protocol: how a request is written and a reply is read."""

    path: str
    encode: Callable[[Request, Endpoint, Collection[str]], dict[str, Any]]
    """The body, without the optional parts that are named. Keys that are None are not sent."""
    decode: Callable[[Any, dict[str, Any]], Reply]
    """From the reply's body and the request's. It may raise anything for a body of another form."""
    optional: Mapping[str, str]
    """Parts of its own that a server may refuse, each with a pattern for the words that say so."""
    tool_options: tuple[str, ...]
    """The fields that a tool may have besides its name, description and schema."""
    headers: Callable[[dict[str, Any]], dict[str, str]] = lambda body: {}


def broken_off(reply: Reply, reason: object, cap: int, detail: object = None) -> Reply:
    """The reply, marked as ended by a stop reason that is not known to mean complete."""
    cut_off = str(reason).casefold() in _AT_THE_CAP
    return reply._replace(incomplete=stop_problem(reason, cap, detail), cut_off=cut_off)


def stop_problem(reason: object, cap: int, detail: object = None) -> Problem:
    """What to tell the user of such a stop reason, in any provider's or host's spelling."""
    known = str(reason).casefold().replace("-", "_")
    if known in _AT_THE_CAP:
        remedy = "Raise `max_tokens` in eval.yaml. Reasoning counts against it."
        return Problem(f"the reply was cut off at {cap:,} tokens", remedy)
    remedy = "Run the trial again; --reuse keeps the others."
    if known in _CONTEXT_FULL:
        remedy = "Use a model or a server with a larger context."
    elif known in _FILTERED:
        remedy = "The provider's filter stopped it. Reword the test, or use another model."
    why = "it gave no stop reason" if reason is None else str(reason)[:80]
    why += f" ({str(detail)[:200]})" if detail else ""
    return Problem(f"the server broke off its reply: {why}", remedy)


def unparsed_call(reply: Reply) -> Problem | None:
    """What to tell the user if the reply's only call is still in its text."""
    if reply.calls or not (mark := _UNPARSED_CALL.search(reply.text)):
        return None
    message = f"the reply has a tool call that the server left as text, after {mark[0]}"
    return Problem(message, "Start the server with a tool-call parser that fits the model.")


def stamp(body: Any, reply: Reply) -> str | None:
    """A short hash of the reply's id, time and content. Some servers repeat any one of them."""
    if not body.get("id"):
        return None
    created = body.get("created") or body.get("created_at")
    return sha256(ascii([body["id"], created, reply.text, *map(tuple, reply.calls)]))[:16]


def count(usage: Any, *keys: str) -> int | None:
    """The number at `keys` in a reply's usage, if it is reported."""
    for key in keys:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return usage if type(usage) is int and 0 <= usage < 2**40 else None


def generated(usage: Any, input_key: str, output_key: str) -> int | None:
    """Output tokens. Gemini and xAI count reasoning only in the total."""
    read, written, total = (count(usage, key) for key in (input_key, output_key, "total_tokens"))
    return written if read is None or not total else max(written or 0, total - read)


def read_call(call_id: object, index: int, function: Any) -> Call:
    """A call in either of OpenAI's protocols, where the arguments are JSON in a string."""
    arguments: Any = function.get("arguments") or {}
    # They may be an object already, or malformed, which the harness tells the model.
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        arguments = json.loads(arguments)
    return Call(str(call_id or f"call_{index}"), str(function["name"]), arguments)


def echoed_arguments(call: Call) -> str:
    """As they go back. Servers refuse a history with arguments that are no object."""
    return json.dumps(call.arguments if isinstance(call.arguments, dict) else {})


def named_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """OpenAI enforces a schema only if it is strict, which one with optional keys cannot be."""
    return {"name": "reply", "schema": schema, "strict": _is_closed(schema)}


def _is_closed(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return not isinstance(schema, list) or all(map(_is_closed, schema))
    if schema.get("type") == "object" and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(schema.get("properties", ()))
    ):
        return False
    return all(map(_is_closed, schema.values()))


class Offer:
    """The tools of one request."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools
        self._aliases: dict[str, str] = {}
        taken = {tool.name for tool in tools}
        for name in sorted(name for name in taken if not re.fullmatch(PORTABLE_NAME, name)):
            alias = stem = re.sub(r"^(?=[\d-])|[^\w-]", "_", name, flags=re.ASCII)
            while alias in taken or not re.fullmatch(PORTABLE_NAME, alias):
                alias = f"{stem[:55]}_{sha256(ascii([name, alias]))[:8]}"
            taken.add(alias)
            self._aliases[name] = alias

    def tools(self, accepted: Collection[str]) -> list[Tool]:
        """As they are sent, with the options that are named."""
        return [
            tool._replace(
                name=self._aliases.get(tool.name, tool.name),
                options={key: value for key, value in tool.options.items() if key in accepted},
            )
            for tool in self._tools
        ]

    def changes(
        self, accepted: Collection[str], refused: dict[str, str]
    ) -> Iterator[tuple[str, str]]:
        """What of them is not sent as it was written, and why."""
        for tool in self._tools:
            if alias := self._aliases.get(tool.name):
                yield f"tool_schemas.{tool.name}.name", f"providers refuse it, so it is {alias}"
            for key in tool.options:
                if key not in accepted:
                    why = refused.get(key, "this API has no such field")
                    yield f"tool_schemas.{tool.name}.{key}", why

    def with_real_names(self, calls: Sequence[Call]) -> tuple[Call, ...]:
        names = {alias: name for name, alias in self._aliases.items()}
        return tuple(call._replace(tool=names.get(call.tool, call.tool)) for call in calls)


# No server has a context this small. A lower count is a stub, or leaves cached tokens out.
_SMALLEST_CONTEXT = 256
# A chat template may word a message differently once it is no longer the last.
_SLACK = 32


def cut_prompt(request: Request, read: int | None) -> str | None:
    """How it shows that the server cut the request, of which it counted `read` tokens."""
    if read is None or read < _SMALLEST_CONTEXT:
        return None
    texts = [request.system, *(t if isinstance(t, str) else t.text for t in request.turns)]
    # No tokenizer makes fewer tokens than words. A count that is exactly a usual context size
    # is suspect sooner.
    characters = sum(map(len, texts))
    is_context_size = read >= 2048 and (read & (read - 1) == 0 or read & (read + 1) == 0)
    words = _prompt_words(request.system) + sum(len(text.split()) for text in texts[1:])
    if read < 0.9 * words or (is_context_size and read < characters / 5):
        return f"read only {read:,} tokens of {words:,} words: the prompt was cut"
    return None


def dropped_messages(request: Request, read: int | None, context: int | None) -> str | None:
    """How it shows that the server left out earlier messages. `context` is its size, if known."""
    start = _comparable_reply(request.turns)
    if start is None or read is None:
        return None
    before, added = request.turns[start], " ".join(map(_text, request.turns[start:]))
    if not isinstance(before, Reply) or (before.input_tokens or 0) < _SMALLEST_CONTEXT:
        return None
    counted = before.input_tokens or 0
    if context and counted + len(added.encode(errors="replace")) / 3 > context:
        return f"has a context of {context:,} tokens, which the conversation fills"
    words = len(added.split())
    # A count that never changes is a stub's, and one without the tools is lower for that reason.
    if request.may_call_tools and read != counted and read < counted + 0.9 * words - _SLACK:
        return (
            f"read {counted:,} tokens, and {read:,} once {words:,} words were added: "
            "it dropped messages"
        )
    return None


@functools.lru_cache(maxsize=16)
def _prompt_words(prompt: str) -> int:
    return len(prompt.split())


def _comparable_reply(turns: Sequence[Turn]) -> int | None:
    """The index of the latest reply whose whole input the server should still be reading.

    Servers rightly drop a turn's reasoning once the user speaks again. So after that, it is the
    first reply of the turn before.
    """
    replies = (i for i in range(len(turns) - 1, 0, -1) if isinstance(turns[i], Reply))
    if isinstance(turns[-1], ToolResult):
        return next(replies, None)
    return next((i for i in replies if isinstance(turns[i - 1], str)), None)


def _text(turn: Turn) -> str:
    if isinstance(turn, Reply):
        arguments = (call.arguments for call in turn.calls if isinstance(call.arguments, dict))
        return " ".join((turn.text, *(json.dumps(a, ensure_ascii=False) for a in arguments)))
    return turn if isinstance(turn, str) else turn.text
