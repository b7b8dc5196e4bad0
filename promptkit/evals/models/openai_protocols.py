"""OpenAI's two protocols: chat completions, which most other servers speak too, and Responses."""

from collections.abc import Collection, Iterator
from typing import Any

from promptkit.evals.models import wire
from promptkit.evals.models.chat import Call, Reply, Request, ToolResult, Turn, without_reasoning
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
        return {"role": "assistant", "content": turn.text, **raw}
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
        raw=raw | {"content": content},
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
        "input": [*system, *(item for turn in request.turns for item in _items(turn))],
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


def _items(turn: Turn) -> Iterator[dict[str, Any]]:
    if isinstance(turn, ToolResult):
        yield {"type": "function_call_output", "call_id": turn.call_id, "output": turn.text}
    elif isinstance(turn, Reply):
        # Reasoning is refused without the item that it led to.
        yield from (not turn.is_empty and turn.raw) or [{"role": "assistant", "content": turn.text}]
    else:
        yield {"role": "user", "content": turn}


def _decode_responses(body: Any, sent: dict[str, Any]) -> Reply:
    items, usage = body["output"], body.get("usage")
    texts, raw = [], []
    calls: list[Call] = []
    for item in items:
        raw.append({key: value for key, value in item.items() if value is not None})
        if item["type"] == "message":
            texts.append(without_reasoning("".join(map(_spoken, item["content"]))))
        elif item["type"] == "function_call":
            calls.append(call := wire.read_call(item.get("call_id"), len(calls), item))
            raw[-1] |= {"call_id": call.id, "arguments": wire.echoed_arguments(call)}
    reply = Reply(
        text="\n\n".join(filter(None, texts)),
        calls=tuple(calls),
        input_tokens=wire.count(usage, "input_tokens"),
        output_tokens=wire.generated(usage, "input_tokens", "output_tokens"),
        cached_tokens=wire.count(usage, "input_tokens_details", "cached_tokens"),
        raw=raw,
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
