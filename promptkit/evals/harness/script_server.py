"""Serving scripted replies on loopback, as the chat-completions stream that OpenCode expects."""

import asyncio
import contextlib
import json
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from promptkit.evals.models.chat import ModelError, Reply, Request, Turn
from promptkit.evals.models.script import Script

_POLL_SECONDS = 0.05


class ScriptServer(ThreadingHTTPServer):
    """A context manager that serves one script at `url`."""

    request_queue_size = 128

    def __init__(self, script: Script) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.url = f"http://127.0.0.1:{self.server_port}"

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
        request = Request(system="", turns=_turns(body["messages"]), max_tokens=0)
        try:
            reply = asyncio.run(self.server.script.complete(request))
        except ModelError as error:
            failure = json.dumps({"error": {"message": str(error)}})
            self._send(HTTPStatus.BAD_REQUEST, "application/json", failure)
        else:
            stream = f"data: {json.dumps(_chunk(reply))}\n\ndata: [DONE]\n\n"
            self._send(HTTPStatus.OK, "text/event-stream", stream)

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


def _turns(messages: list[dict[str, Any]]) -> list[Turn]:
    """What a script goes by: the opening words, and how many replies came before."""
    opening = next(message["content"] for message in messages if message["role"] == "user")
    if not isinstance(opening, str):
        opening = "".join(part.get("text", "") for part in opening)
    # A last message from the assistant is OpenCode's note that the agent is out of `steps`.
    return [opening, *(Reply("") for message in messages[:-1] if message["role"] == "assistant")]


def _chunk(reply: Reply) -> dict[str, Any]:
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
    return {"choices": [{"delta": delta, "finish_reason": "tool_calls" if calls else "stop"}]}
