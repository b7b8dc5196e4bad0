"""A loopback server that speaks the three model protocols, with scripted replies."""

import contextlib
import itertools
import json
import threading
import uuid
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


def text_of(content):
    if isinstance(content, list):
        return "".join(block.get("text", "") for block in content)
    return content or ""


class Request(NamedTuple):
    path: str
    body: dict
    headers: dict

    @property
    def protocol(self):
        """`chat`, `responses` or `messages`."""
        last = self.path.partition("?")[0].rpartition("/")[2]
        return {"completions": "chat", "responses": "responses"}.get(last, "messages")

    @property
    def api(self):
        return "anthropic" if self.protocol == "messages" else "openai"

    @property
    def system(self):
        if self.api == "anthropic":
            return text_of(self.body.get("system"))
        return "".join(text_of(m["content"]) for m in self._messages("system", "developer"))

    @property
    def said(self):
        """The user's turns."""
        return [text for m in self._messages("user") if (text := text_of(m["content"]))]

    @property
    def results(self):
        """The results of the tool calls so far."""
        if self.protocol == "responses":
            return [item["output"] for item in self.body["input"] if "output" in item]
        lists = (m["content"] for m in self._messages("user") if isinstance(m["content"], list))
        blocks = [block for content in lists for block in content if "tool_use_id" in block]
        return [text_of(result["content"]) for result in blocks or self._messages("tool")]

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def step(self):
        """How many replies the model has given in this conversation."""
        if self.protocol == "responses":
            kinds = (item.get("type") for item in self.body["input"])
            own = (kind in ("message", "function_call", "reasoning") for kind in kinds)
            return sum(is_own for is_own, _ in itertools.groupby(own))
        return len(self._messages("assistant"))

    def _messages(self, *roles):
        messages = self.body["input" if self.protocol == "responses" else "messages"]
        return [message for message in messages if message.get("role") in roles]


class Reply(NamedTuple):
    text: str = ""
    calls: tuple = ()
    """Pairs of tool name and arguments. Arguments that are a string are sent as they are."""
    status: int = 200
    headers: tuple = ()
    wait: float = 0
    input_tokens: int | None = None
    cut_off: bool = False
    raw: bytes | None = None
    reasoning: str = ""
    """Sent where the protocol keeps it apart from the text."""
    edit: Callable[[dict], object] | None = None
    """Changes the finished body in place."""
    off_spec: bool = False
    """Whether the edit makes it something that the SDK's types do not allow."""


OUTAGE = Reply("The server is unwell.", status=503, headers=(("x-should-retry", "false"),))
"""One that is not waited out."""


def call(tool, **arguments):
    return Reply(calls=((tool, arguments),))


def in_turn(*replies):
    """An `answer` that gives each conversation these replies, and then the last one again."""
    return lambda request: replies[min(request.step, len(replies) - 1)]


def chat_body(request, reply, input_tokens):
    calls = [
        {
            "id": f"call_{request.step}_{index}",
            "type": "function",
            "function": {"name": name, "arguments": a if isinstance(a, str) else json.dumps(a)},
        }
        for index, (name, a) in enumerate(reply.calls)
    ]
    message = {"role": "assistant", "content": reply.text or None, "tool_calls": calls or None}
    message |= {"reasoning_content": reply.reasoning} if reply.reasoning else {}
    finish = "length" if reply.cut_off else "tool_calls" if calls else "stop"
    usage = {
        "prompt_tokens": input_tokens,
        "completion_tokens": 5,
        "total_tokens": input_tokens + 5,
    }
    return {
        "id": uuid.uuid4().hex,
        "object": "chat.completion",
        "created": 0,
        "model": request.body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": usage | {"prompt_tokens_details": {"cached_tokens": 3}},
    }


def responses_body(request, reply, input_tokens):
    status = "incomplete" if reply.cut_off else "completed"
    summary = [{"type": "summary_text", "text": reply.reasoning}]
    thought = {"type": "reasoning", "id": "rs", "summary": summary, "encrypted_content": "sealed"}
    text = [{"type": "output_text", "text": reply.text, "annotations": []}]
    said = {"type": "message", "id": "msg", "role": "assistant", "status": status, "content": text}
    calls = [
        {
            "type": "function_call",
            "call_id": f"call_{request.step}_{index}",
            "name": name,
            "arguments": a if isinstance(a, str) else json.dumps(a),
        }
        for index, (name, a) in enumerate(reply.calls)
    ]
    return {
        "id": uuid.uuid4().hex,
        "object": "response",
        "created_at": 0,
        "model": request.body["model"],
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if reply.cut_off else None,
        "error": None,
        "output": [thought] * bool(reply.reasoning) + [said] * bool(reply.text) + calls,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": input_tokens,
            "input_tokens_details": {"cached_tokens": 3, "cache_write_tokens": 0},
            "output_tokens": 5,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": input_tokens + 5,
        },
    }


def messages_body(request, reply, input_tokens):
    thought = {"type": "thinking", "thinking": reply.reasoning, "signature": "signed"}
    content = [thought] * bool(reply.reasoning)
    content += [{"type": "text", "text": reply.text}] * bool(reply.text) + [
        {"type": "tool_use", "id": f"call_{request.step}_{index}", "name": name, "input": arguments}
        for index, (name, arguments) in enumerate(reply.calls)
    ]
    return {
        "id": uuid.uuid4().hex,
        "type": "message",
        "role": "assistant",
        "model": request.body.get("model", "named in the path"),
        "content": content,
        "stop_reason": "max_tokens" if reply.cut_off else "tool_use" if reply.calls else "end_turn",
        "usage": {
            "input_tokens": input_tokens - 3,
            "output_tokens": 5,
            "cache_read_input_tokens": 3,
        },
    }


BODIES = {"chat": chat_body, "responses": responses_body, "messages": messages_body}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        models = [{"id": name, "object": "model", "type": "model"} for name in self.server.models]
        wanted = self.path.partition("?")[0].partition("/models")[2].removeprefix("/")
        found = [model | self.server.details for model in models if model["id"] == wanted]
        if self.path in self.server.pages:
            self.send(200, self.server.pages[self.path])
        elif found or not wanted:
            self.send(200, found[0] if wanted else {"object": "list", "data": models})
        else:
            self.send(404, {"error": {"message": "no such model"}})

    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, json.loads(data), headers)
        self.server.requests.append(request)
        reply = self.server.answer(request)
        reply = Reply(reply) if isinstance(reply, str) else reply
        self.server.closing.wait(reply.wait)
        if reply.status == 200:
            body = BODIES[request.protocol](request, reply, reply.input_tokens or len(data) // 4)
        else:
            body = {"error": {"message": reply.text or "scripted failure"}}
        if reply.edit:
            reply.edit(body)
        if reply.status == 200 and reply.raw is None and not reply.off_spec:
            self.server.on_reply(request, body)
        self.send(reply.status, body if reply.raw is None else reply.raw, reply.headers)

    def send(self, status, body, headers=()):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **dict(headers)}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


class ModelServer(ThreadingHTTPServer):
    """Answers each request with `answer(request)`: a `Reply`, or just its text."""

    request_queue_size = 128

    def __init__(self, handler=Handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer = lambda request: "Hello."
        self.on_reply = lambda request, body: None
        self.models = ["m"]
        self.details = {}
        """What else the catalogue says of each model."""
        self.pages = {}
        """The JSON at other paths."""
        self.requests = []
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
