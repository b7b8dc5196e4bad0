"""A mock model for the real Claude Code and Codex, and scenes that are played through them."""

import itertools
import json
import os
import re

import pytest

from evals.hosts.opencode.stage import Played
from evals.running import transcript
from servers import Handler, Reply, call
from support import needs

COMMANDS = {"claude-code": "claude", "codex": "codex"}
PROJECT_FILES = {"claude-code": "CLAUDE.md", "codex": "AGENTS.md"}
MODELS = {"claude-code": "anthropic/claude-sonnet-4-5", "codex": "openai/gpt-5.5"}

# Most developers have these programs, and a login that a plain `pytest` must not come near.
_ASKED_FOR = pytest.mark.skipif(
    not os.environ.get("PROMPTKIT_TEST_HOSTS"), reason="set PROMPTKIT_TEST_HOSTS=1"
)
REAL = [pytest.mark.hosts, _ASKED_FOR, needs("bwrap"), needs("rg")]
HOSTS = [pytest.param(host, marks=needs(command)) for host, command in COMMANDS.items()]


def isolate(monkeypatch, home):
    """Keep the developer's own hosts and keys out of a test."""
    for name in list(os.environ):
        if re.match(r"CLAUDE|CODEX_|ANTHROPIC_|OPENAI_|XDG_|PROMPTKIT_(?!TEST_)", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))


class EventStream(Handler):
    """Both hosts ask for a stream."""

    def do_GET(self):  # noqa: N802
        # This makes Codex go from a WebSocket to plain HTTP at once.
        self.send(426 if "Upgrade" in self.headers else 404, {})

    def do_POST(self):  # noqa: N802
        if self.path.partition("?")[0].endswith(("/messages", "/responses")):
            super().do_POST()
        else:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send(404, {})

    def send(self, status, body, headers=()):
        if status == 200 and isinstance(body, dict):
            events = _message_events(body) if "content" in body else _response_events(body)
            body = "".join(
                f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events
            ).encode()
            headers = {"Content-Type": "text/event-stream"}
        super().send(status, body, headers)


_ids = itertools.count()


def _message_events(body):
    opening = body | {"id": f"msg_{next(_ids)}", "content": [], "stop_reason": None}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(body["content"]):
        if block["type"] == "text":
            start, delta = block | {"text": ""}, block | {"type": "text_delta"}
        else:
            start = block | {"id": f"toolu_{next(_ids)}", "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": body["stop_reason"]}
    yield {"type": "message_delta", "delta": ending, "usage": body["usage"]}
    yield {"type": "message_stop"}


def _response_events(body):
    yield {"type": "response.created", "response": body}
    for item in body["output"]:
        item |= {"call_id" if "call_id" in item else "id": f"id_{next(_ids)}"}
        if item.get("name") in ("exec", "apply_patch"):
            item |= {"type": "custom_tool_call", "input": item.pop("arguments")}
        elif "." in item.get("name", ""):
            item["namespace"], item["name"] = item["name"].split(".")
        yield {"type": "response.output_item.done", "item": item}
    yield {"type": f"response.{body['status']}", "response": body}


def conversation(request):
    return request.body["input" if request.protocol == "responses" else "messages"]


def texts(request, *roles):
    """Each block of text that was sent under these roles."""
    system = request.body.get("system", []) if "system" in roles else []
    contents = [
        system,
        *(m.get("content") for m in conversation(request) if m.get("role") in roles),
    ]
    blocks = ([{"text": c}] if isinstance(c, str) else c or [] for c in contents)
    return [block["text"] for content in blocks for block in content if "text" in block]


def opening(request):
    """The name of the scene, or of the subagent's task."""
    if any(m.get("type") == "agent_message" and "helping" in str(m) for m in conversation(request)):
        return "helping"
    return next(text for text in texts(request, "user") if text[0] not in "<#").split()[0]


def step(request):
    kinds = ("function_call", "custom_tool_call")
    own = (m.get("role") == "assistant" or m.get("type") in kinds for m in conversation(request))
    return sum(is_own for is_own, _ in itertools.groupby(own))


class Calls:
    """Replies that call a host's own tools."""

    def __init__(self, host):
        self._is_claude = host == "claude-code"

    def bash(self, command):
        return (
            call("Bash", command=command) if self._is_claude else call("exec_command", cmd=command)
        )

    def write(self, path):
        if self._is_claude:
            return call("Write", file_path=str(path), content="new\n")
        patch = f"*** Begin Patch\n*** Add File: {path}\n+new\n*** End Patch\n"
        return Reply(calls=(("apply_patch", patch),))


def play(project, server, scenes, *options, subagents=None):
    """Each scene's trial, by its name. That is also its first turn, as it is a subagent's."""
    scripts = {name: scene.replies for name, scene in scenes.items()} | (subagents or {})

    def answer(request):
        replies = scripts[opening(request)]
        reply = replies[min(step(request), len(replies) - 1)]
        return reply(request) if callable(reply) else reply

    server.answer, server.requests = answer, []
    for name, scene in scenes.items():
        test = {"prompts": [name, *scene.later_turns], "behavior": {"maxToolCalls": 50}}
        project.write({f"evals/tests/{name}.yaml": json.dumps(test | scene.test)})
    result = project.cli("eval", "run", "--json", *options)
    assert result.data, result.err
    return {
        trial["id"]: Played(
            trial,
            transcript(project, trial),
            [request for request in server.requests if opening(request) == trial["id"]],
        )
        for trial in result.json["tests"]
    }
