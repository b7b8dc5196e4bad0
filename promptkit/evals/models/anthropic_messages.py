"""Anthropic's Messages protocol."""

import itertools
import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from promptkit.evals.models import wire
from promptkit.evals.models.chat import Call, Reply, Request, ToolResult, Turn, without_reasoning
from promptkit.evals.models.endpoints import Endpoint

NOTES = "notes between tool calls"

_COMPLETE = ("end_turn", "stop_sequence", "tool_use")
_BLOCKS = ("text", "tool_use", "thinking", "redacted_thinking")
_CACHED = {"type": "ephemeral"}
_MODEL = re.compile(r"claude-(opus|sonnet|fable|mythos)-(\d{1,2})(?:[-.](\d{1,2})(?!\d))?")


def _encode(request: Request, endpoint: Endpoint, without: Collection[str]) -> dict[str, Any]:
    tools = [tool.definition("input_schema") for tool in request.tools]
    # Every trial of a run starts with the same tools and prompt, so they have a mark of their own.
    system = {"type": "text", "text": request.system, "cache_control": _CACHED}
    # An object that may have further keys is refused, and closing it would change what is asked.
    schema = (
        None if '"additionalProperties": true' in json.dumps(request.schema) else request.schema
    )
    output = {
        "effort": request.effort,
        "format": schema and {"type": "json_schema", "schema": schema},
    }
    notes = tools and _hides_notes(endpoint.name) and NOTES not in without
    return {
        "model": endpoint.name,
        "system": [system] if request.system else None,
        "messages": list(_messages(request.turns)),
        "tools": tools or None,
        "tool_choice": {"type": "none"} if tools and not request.may_call_tools else None,
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "output_config": {key: value for key, value in output.items() if value} or None,
        "thinking": {"type": "adaptive", "display": "updates"} if notes else None,
        # This mark follows the last block as the conversation grows.
        "cache_control": _CACHED if request.may_grow and "cache marks" not in without else None,
    }


def _hides_notes(model: str) -> bool:
    """Whether its notes between tool calls are thinking blocks, empty unless they are asked for.

    No other model is asked, since for an older one that would switch thinking on.
    """
    if match := _MODEL.search(model):
        return match[1] in ("fable", "mythos") or (int(match[2]), int(match[3] or 0)) >= (5, 5)
    return False


def _headers(body: dict[str, Any]) -> dict[str, str]:
    return {"anthropic-beta": "thinking-display-updates-2026-08-18"} if "thinking" in body else {}


def _messages(turns: Sequence[Turn]) -> Iterator[dict[str, Any]]:
    """The results of one reply's calls go back in one message."""
    for _, group in itertools.groupby(turns, key=type):
        results = []
        for turn in group:
            if isinstance(turn, ToolResult):
                result = {
                    "tool_use_id": turn.call_id,
                    "content": turn.text,
                    "is_error": turn.failed,
                }
                results.append({"type": "tool_result", **result})
            elif isinstance(turn, str):
                yield {"role": "user", "content": turn}
            elif not turn.is_empty:  # An empty message is refused.
                yield {"role": "assistant", "content": turn.raw or turn.text}
        if results:
            yield {"role": "user", "content": results}


def _decode(body: Any, sent: dict[str, Any]) -> Reply:
    blocks, usage = body["content"], body.get("usage")
    fresh = wire.count(usage, "input_tokens")
    cached = wire.count(usage, "cache_read_input_tokens")
    written = wire.count(usage, "cache_creation_input_tokens")
    reply = Reply(
        text=without_reasoning(_spoken(blocks, with_notes="thinking" in sent)),
        calls=tuple(
            Call(str(block["id"]), str(block["name"]), block["input"])
            for block in blocks
            if block["type"] == "tool_use"
        ),
        input_tokens=None if fresh is None else fresh + (cached or 0) + (written or 0),
        output_tokens=wire.count(usage, "output_tokens"),
        cached_tokens=cached,
        raw=blocks,
    )
    reason, cap = body.get("stop_reason"), sent["max_tokens"]
    if reason not in _COMPLETE:
        details = body.get("stop_details") or {}
        return wire.broken_off(
            reply, reason, cap, details.get("explanation") or details.get("category")
        )
    if reason == "tool_use" and not reply.calls:
        return wire.broken_off(reply, reason, cap, "with no call that can be read")
    if other := [block["type"] for block in blocks if block["type"] not in _BLOCKS]:
        return wire.broken_off(reply, other[0], cap, "a block that was not asked for")
    return reply


def _spoken(blocks: Any, *, with_notes: bool) -> str:
    """A note is a thinking block that stands right before the call that it introduces."""
    text = ""
    for block, following in zip(blocks, [*blocks[1:], {"type": None}], strict=False):
        if block["type"] == "text":
            text += block["text"]
        elif with_notes and (block["type"], following["type"]) == ("thinking", "tool_use"):
            text = "\n\n".join(filter(None, (text, block["thinking"])))
    return text


MESSAGES = wire.Wire(
    "/v1/messages",
    _encode,
    _decode,
    optional={
        NOTES: r"thinking\W+(adaptive|display|type)|adaptive",
        "cache marks": "cache_control",
    },
    tool_options=(
        *("strict", "input_examples", "defer_loading", "allowed_callers"),
        *("cache_control", "eager_input_streaming"),
    ),
    headers=_headers,
)
