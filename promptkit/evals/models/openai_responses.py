"""OpenAI's Responses protocol. Its current models call tools in no other."""

from collections.abc import Collection, Iterator
from typing import Any

from promptkit.evals.models import wire
from promptkit.evals.models.chat import Call, Reply, Request, ToolResult, Turn
from promptkit.evals.models.endpoints import Endpoint
from promptkit.evals.models.reasoning import without_reasoning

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
