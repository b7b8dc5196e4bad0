"""What a protocol provides, and the parts of a reply that all protocols read alike."""

import contextlib
import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from promptkit.errors import Problem
from promptkit.evals.models.chat import Call, Reply, Request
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
