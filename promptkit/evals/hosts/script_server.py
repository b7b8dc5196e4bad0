"""Serving scripted replies on loopback, as a stream in whichever protocol a host asks in."""

import asyncio
import contextlib
import itertools
import json
import re
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, TypeAlias

from promptkit.evals.models.chat import Call, ModelError, Reply, Request, Turn
from promptkit.evals.models.endpoints import Script

_Json: TypeAlias = dict[str, Any]

_POLL_SECONDS = 0.05
# What hosts send under the user's role, before the user's first words.
_FROM_THE_HOST = re.compile(r"\s*(?:<system-reminder>|<[a-z]+_\w+>|# AGENTS\.md instructions)")


class ScriptServer(ThreadingHTTPServer):
    """A context manager that serves one script at `url`.

    A script has our names for tools and arguments. `translate` gives a call the host's.
    """

    request_queue_size = 128

    def __init__(self, script: Script, translate: Callable[[Call], Call]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.translate = translate
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.failure: ModelError | None = None
        """Why the script last had no reply, in its own words and not the host's."""

    def __enter__(self) -> "ScriptServer":
        threading.Thread(target=self.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: ScriptServer

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        protocol = self.path.partition("?")[0].rpartition("/")[2]
        if protocol not in _STREAMS:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        turns = _turns(body["input" if protocol == "responses" else "messages"])
        try:
            reply = asyncio.run(self.server.script.complete(Request("", turns, max_tokens=0)))
            # A subagent's script numbers its calls from the start again.
            calls = (call._replace(id=_new_id("call")) for call in reply.calls)
            reply = reply._replace(calls=tuple(map(self.server.translate, calls)))
        except ModelError as error:
            self.server.failure = error
            failure = json.dumps({"error": {"message": str(error)}})
            self._send(HTTPStatus.BAD_REQUEST, "application/json", failure)
        else:
            self._send(HTTPStatus.OK, "text/event-stream", _STREAMS[protocol](reply))

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # A trial was ended in mid-request.
            super().handle()

    def log_message(self, *_: Any) -> None:
        pass

    def _send(self, status: HTTPStatus, content_type: str, body: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(body.encode())


def _turns(messages: list[_Json]) -> list[Turn]:
    """What a script goes by: the opening words, and how many replies came before."""
    said = (text for m in messages if m.get("role") == "user" for text in _texts(m["content"]))
    opening = next((text for text in said if not _FROM_THE_HOST.match(text)), "")
    # A last message from the assistant is OpenCode's note that the agent is out of `steps`.
    own = (m.get("role") == "assistant" or m.get("type") == "function_call" for m in messages[:-1])
    return [opening, *(Reply("") for is_own, _ in itertools.groupby(own) if is_own)]


def _texts(content: str | list[_Json]) -> list[str]:
    return [content] if isinstance(content, str) else [p["text"] for p in content if "text" in p]


def _new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(8)}"


def _as_chat(reply: Reply) -> str:
    calls = [
        {
            "index": index,
            "id": call.id,
            "type": "function",
            "function": {"name": call.tool, "arguments": json.dumps(call.arguments)},
        }
        for index, call in enumerate(reply.calls)
    ]
    delta = {"role": "assistant", "content": reply.text, "tool_calls": calls}
    chunk = {"choices": [{"delta": delta, "finish_reason": "tool_calls" if calls else "stop"}]}
    return f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"


def _as_messages(reply: Reply) -> str:
    blocks: list[tuple[_Json, _Json]] = []
    if reply.text:
        blocks.append(({"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text}))
    for call in reply.calls:
        use = {"type": "tool_use", "id": call.id, "name": call.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
        blocks.append((use, delta))
    usage = {"input_tokens": 0, "output_tokens": 0}

    def events() -> Iterator[_Json]:
        message = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": "script"}
        yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
        for index, (block, delta) in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        reason = "tool_use" if reply.calls else "end_turn"
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
        yield {"type": "message_stop"}

    return _named_events(events())


def _as_responses(reply: Reply) -> str:
    items: list[_Json] = []
    if reply.text:
        content = [{"type": "output_text", "text": reply.text}]
        items.append({"type": "message", "role": "assistant", "content": content})
    for call in reply.calls:
        named = {"type": "function_call", "call_id": call.id, "name": call.tool}
        items.append(named | {"arguments": json.dumps(call.arguments)})
    usage = dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0)
    response = {"id": _new_id("resp"), "usage": usage}
    return _named_events(
        [
            {"type": "response.created", "response": response},
            *({"type": "response.output_item.done", "item": item} for item in items),
            {"type": "response.completed", "response": response},
        ]
    )


def _named_events(events: Iterable[_Json]) -> str:
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


_STREAMS = {"completions": _as_chat, "messages": _as_messages, "responses": _as_responses}
