"""The protocols: chat completions, which most servers speak, Responses, and Messages."""

import itertools
import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from promptkit.evals.models import wire
from promptkit.evals.models.chat import (
    Call,
    Instruction,
    Reply,
    Request,
    ToolResult,
    Turn,
    model_error,
    without_reasoning,
)
from promptkit.evals.models.endpoints import Endpoint

# OpenAI's own, then those of Together, text-generation-inference and gateways to Anthropic.
_COMPLETE = ("stop", "tool_calls", "eos", "eos_token", "stop_sequence", "end_turn")
# OpenRouter passes on the provider's own reason, and may report a broken reply as `stop`.
_COMPLETE_UPSTREAM = (*_COMPLETE, "tool_use", "tool_call", "function_call", "completed", "complete")
# DeepSeek's, Ollama's, OpenRouter's and Gemini's. Each wants its own back, even if it is empty.
_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
_CACHED = {"type": "ephemeral"}


def _encode_chat(request: Request, endpoint: Endpoint, without: Collection[str]) -> dict[str, Any]:
    prompt: Any = request.system
    # Claude caches only what is marked, wherever it is served.
    marked = endpoint.provider == "openrouter" and "claude" in endpoint.name
    if marked := marked and "cache marks" not in without:
        prompt = [{"type": "text", "text": prompt, "cache_control": _CACHED}]
    system = [{"role": "system", "content": prompt}] if request.system else []
    tools = [{"type": "function", "function": tool.definition()} for tool in request.tools]
    # OpenAI's reasoning models refuse the old name, and many other servers lack the new one.
    renamed = endpoint.provider == "openai" or "the cap's old name" in without
    return {
        "model": endpoint.name,
        "messages": [*system, *(_message(turn, without) for turn in request.turns)],
        "tools": tools if tools and request.may_call_tools else None,
        "max_completion_tokens" if renamed else "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "seed": request.seed,
        "reasoning_effort": request.effort,
        "response_format": request.schema
        and {"type": "json_schema", "json_schema": wire.named_schema(request.schema)},
        "cache_control": _CACHED if marked and request.may_grow else None,
    }


def _message(turn: Turn, without: Collection[str]) -> dict[str, Any]:
    if isinstance(turn, ToolResult):
        return {"role": "tool", "tool_call_id": turn.call_id, "content": turn.text}
    if isinstance(turn, Reply):
        left_out = _REASONING if "earlier reasoning" in without else ()
        raw = {key: value for key, value in (turn.raw or {}).items() if key not in left_out}
        if turn.is_given and turn.calls:
            raw = {"content": turn.text or None, "tool_calls": [_echo({}, c) for c in turn.calls]}
        return {"role": "assistant", "content": turn.text, **raw}
    if isinstance(turn, Instruction):
        return {"role": "system", "content": turn.text}
    return {"role": "user", "content": turn}


def _decode_chat(body: Any, sent: dict[str, Any]) -> Reply:
    choice, usage = body["choices"][0], body.get("usage")
    message = choice["message"]
    content = text = message.get("content") or message.get("refusal") or ""
    if not isinstance(content, str):
        text = "".join(part["text"] for part in content if part["type"] == "text")
    made = message.get("tool_calls") or []
    calls = tuple(wire.read_call(c.get("id"), i, c["function"]) for i, c in enumerate(made))
    raw = {key: message[key] for key in _REASONING if message.get(key) is not None}
    if calls:
        raw["tool_calls"] = list(map(_echo, made, calls))
    reply = Reply(
        text=without_reasoning(text),
        calls=calls,
        not_applied=_ignored(sent, message),
        input_tokens=wire.count(usage, "prompt_tokens"),
        output_tokens=wire.generated(usage, "prompt_tokens", "completion_tokens"),
        cached_tokens=wire.count(usage, "prompt_tokens_details", "cached_tokens"),
        cache_write_tokens=wire.count(usage, "prompt_tokens_details", "cache_write_tokens"),
        raw=raw | {"content": content},
        is_refusal=bool(message.get("refusal")),
    )
    cap = sent.get("max_tokens") or sent["max_completion_tokens"]
    reason, upstream = choice.get("finish_reason"), choice.get("native_finish_reason")
    if upstream and str(upstream).casefold() not in _COMPLETE_UPSTREAM:
        return wire.broken_off(reply, upstream, cap)
    if str(reason).casefold() not in _COMPLETE:
        return wire.broken_off(reply, reason, cap)
    if wire.count(usage, "completion_tokens") == cap:  # Whatever reason the server gives.
        return wire.broken_off(reply, "length", cap)
    if not calls and (reason.casefold() == "tool_calls" or message.get("function_call")):
        return wire.broken_off(reply, reason, cap, "with no call that can be read")
    return reply


def _echo(made: dict[str, Any], call: Call) -> dict[str, Any]:
    """The call as it goes back, with whatever else came with it, such as Gemini's signature."""
    function = {"name": call.tool, "arguments": wire.echoed_arguments(call)}
    return made | {"id": call.id, "type": "function", "function": function}


def _ignored(sent: dict[str, Any], message: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    if not (sent["model"].startswith("deepseek-") and message.get("reasoning_content")):
        return ()
    why = "DeepSeek ignores it while the model thinks"
    return tuple((key, why) for key in ("temperature", "top_p") if key in sent)


CHAT_COMPLETIONS = wire.Wire(
    "/chat/completions",
    _encode_chat,
    _decode_chat,
    optional={
        "the cap's old name": r"(?s)max_tokens.*max_completion_tokens.*instead",
        "cache marks": "cache_control",
        "earlier reasoning": r"(?is)messages\W.*(reasoning|extra_content).*(unsupported|permitted)"
        r"|(permitted|unknown|unrecognized).*messages\W.*(reasoning|extra_content)",
    },
    tool_options=("strict",),
)


_ITEMS = ("message", "function_call", "reasoning")


def _encode_responses(
    request: Request, endpoint: Endpoint, without: Collection[str]
) -> dict[str, Any]:
    # Another server's chat template may drop a role that it does not know.
    role = "system" if endpoint.is_own_server else "developer"
    system = [{"role": role, "content": request.system}] if request.system else []
    tools = [{"type": "function", "strict": False, **tool.definition()} for tool in request.tools]
    # OpenAI includes it without being asked.
    encrypted = endpoint.provider != "openai" and "encrypted reasoning" not in without
    return {
        "model": endpoint.name,
        "input": [*system, *(item for turn in request.turns for item in _items(turn, role))],
        "tools": tools or None,
        "tool_choice": "none" if tools and not request.may_call_tools else None,
        "max_output_tokens": request.max_tokens,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "reasoning": request.effort and {"effort": request.effort},
        "text": request.schema
        and {"format": {"type": "json_schema", **wire.named_schema(request.schema)}},
        # Otherwise the provider keeps the conversation. So every item has to go back.
        "store": False,
        "include": ["reasoning.encrypted_content"] if encrypted else None,
    }


def _items(turn: Turn, system_role: str) -> Iterator[dict[str, Any]]:
    if isinstance(turn, ToolResult):
        yield {"type": "function_call_output", "call_id": turn.call_id, "output": turn.text}
    elif isinstance(turn, Reply) and turn.is_given:
        yield from [{"role": "assistant", "content": turn.text}] if turn.text.strip() else ()
        for call in turn.calls:
            made = {"name": call.tool, "arguments": wire.echoed_arguments(call)}
            yield {"type": "function_call", "call_id": call.id, **made}
    elif isinstance(turn, Reply):
        # Reasoning is refused without the item that it led to.
        yield from (not turn.is_empty and turn.raw) or [{"role": "assistant", "content": turn.text}]
    elif isinstance(turn, Instruction):
        yield {"role": system_role, "content": turn.text}
    else:
        yield {"role": "user", "content": turn}


def _decode_responses(body: Any, sent: dict[str, Any]) -> Reply:
    items, usage = body["output"], body.get("usage")
    texts, raw = [], []
    calls: list[Call] = []
    is_refusal = False
    for item in items:
        raw.append({key: value for key, value in item.items() if value is not None})
        if item["type"] == "message":
            texts.append(without_reasoning("".join(map(_spoken, item["content"]))))
            is_refusal |= any(part["type"] == "refusal" for part in item["content"])
        elif item["type"] == "function_call":
            calls.append(call := wire.read_call(item.get("call_id"), len(calls), item))
            raw[-1] |= {"call_id": call.id, "arguments": wire.echoed_arguments(call)}
    reply = Reply(
        text="\n\n".join(filter(None, texts)),
        calls=tuple(calls),
        input_tokens=wire.count(usage, "input_tokens"),
        output_tokens=wire.generated(usage, "input_tokens", "output_tokens"),
        cached_tokens=wire.count(usage, "input_tokens_details", "cached_tokens"),
        cache_write_tokens=wire.count(usage, "input_tokens_details", "cache_write_tokens"),
        raw=raw,
        is_refusal=is_refusal,
    )
    cap, status = sent["max_output_tokens"], body.get("status")
    reason = (body.get("incomplete_details") or {}).get("reason")
    if reason or status != "completed":
        return wire.broken_off(reply, reason or status, cap)
    # llama-server and Ollama call a reply completed even when the cap ended it.
    if (reply.output_tokens or 0) >= cap:
        return wire.broken_off(reply, "max_output_tokens", cap)
    for item in items:
        if item["type"] not in _ITEMS:
            return wire.broken_off(reply, item["type"], cap, "an item that was not asked for")
        if item.get("status") not in (None, "completed"):
            return wire.broken_off(reply, item["status"], cap, f"its {item['type']}")
    return reply


def _spoken(part: Any) -> Any:
    return part[{"output_text": "text", "refusal": "refusal"}[part["type"]]]


RESPONSES = wire.Wire(
    "/responses",
    _encode_responses,
    _decode_responses,
    optional={"encrypted reasoning": "(?i)encrypted.content"},
    tool_options=("strict", "defer_loading", "allowed_callers", "output_schema"),
)


NOTES = "notes between tool calls"

_COMPLETE_MESSAGE = ("end_turn", "stop_sequence", "tool_use")
_BLOCKS = ("text", "tool_use", "thinking", "redacted_thinking")
_MODEL = re.compile(r"claude-(opus|sonnet|fable|mythos)-(\d{1,2})(?:[-.](\d{1,2})(?!\d))?")


def _encode_messages(
    request: Request, endpoint: Endpoint, without: Collection[str]
) -> dict[str, Any]:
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
        "messages": list(_grouped_messages(request.turns)),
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


def _grouped_messages(turns: Sequence[Turn]) -> Iterator[dict[str, Any]]:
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
            elif isinstance(turn, Instruction):
                message = "this API takes no system message after another message"
                raise model_error(message, "Put the prompt's system packs first.")
            elif turn.is_given and turn.calls:
                said = [{"type": "text", "text": turn.text}] if turn.text.strip() else []
                calls = (
                    {"type": "tool_use", "id": call.id, "name": call.tool, "input": call.arguments}
                    for call in turn.calls
                )
                yield {"role": "assistant", "content": [*said, *calls]}
            elif not turn.is_empty:  # An empty message is refused.
                yield {"role": "assistant", "content": turn.raw or turn.text}
        if results:
            yield {"role": "user", "content": results}


def _decode_messages(body: Any, sent: dict[str, Any]) -> Reply:
    blocks, usage = body["content"], body.get("usage")
    fresh = wire.count(usage, "input_tokens")
    cached = wire.count(usage, "cache_read_input_tokens")
    written = wire.count(usage, "cache_creation_input_tokens")
    reply = Reply(
        text=without_reasoning(_spoken_blocks(blocks, with_notes="thinking" in sent)),
        calls=tuple(
            Call(str(block["id"]), str(block["name"]), block["input"])
            for block in blocks
            if block["type"] == "tool_use"
        ),
        input_tokens=None if fresh is None else fresh + (cached or 0) + (written or 0),
        output_tokens=wire.count(usage, "output_tokens"),
        cached_tokens=cached,
        cache_write_tokens=written,
        raw=blocks,
    )
    reason, cap = body.get("stop_reason"), sent["max_tokens"]
    if reason not in _COMPLETE_MESSAGE:
        details = body.get("stop_details") or {}
        return wire.broken_off(
            reply, reason, cap, details.get("explanation") or details.get("category")
        )
    if reason == "tool_use" and not reply.calls:
        return wire.broken_off(reply, reason, cap, "with no call that can be read")
    if other := [block["type"] for block in blocks if block["type"] not in _BLOCKS]:
        return wire.broken_off(reply, other[0], cap, "a block that was not asked for")
    return reply


def _spoken_blocks(blocks: Any, *, with_notes: bool) -> str:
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
    _encode_messages,
    _decode_messages,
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
