"""Scripted conversations, served as streams and played through a harness in a single run."""

import json
import os
import shutil
from typing import NamedTuple

import pytest

from evals.running import transcript
from servers import Handler, Reply
from support import needs

REAL_OPENCODE = [pytest.mark.opencode, needs("opencode"), needs("rg")]


class StreamingHandler(Handler):
    """OpenCode asks for a stream, and the builtin harness does not."""

    def send(self, status, body, headers=()):
        if "choices" in body and "ai-sdk" in self.headers["User-Agent"]:
            (choice,) = body["choices"]
            delta = choice.pop("message")
            for index, call in enumerate(delta["tool_calls"] or ()):
                call["index"] = index
            choice["delta"] = delta
            body = f"data: {json.dumps(body)}\n\ndata: [DONE]\n\n".encode()
            headers = {"Content-Type": "text/event-stream"}
        super().send(status, body, headers)


def isolate(monkeypatch, home):
    """Keep the developer's OpenCode and keys out of a test."""
    for name in list(os.environ):
        is_setting = name.startswith(("XDG_", "OPENCODE_", "PROMPTKIT_"))
        if is_setting or name.endswith(("_API_KEY", "_BASE_URL")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))


def wrap_opencode(folder, monkeypatch, line):
    """Put an `opencode` on PATH that runs a line of shell, and then the real one."""
    folder.write({"opencode": f'#!/bin/sh\n{line}\nexec "{shutil.which("opencode")}" "$@"\n'})
    (folder / "opencode").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder.path), prepend=os.pathsep)


def together(*replies):
    """One reply that makes the calls of all these."""
    return Reply(calls=tuple(call for reply in replies for call in reply.calls))


class Scene(NamedTuple):
    """The model's replies, of which a function gets the request; and the test's own keys."""

    replies: list
    test: dict = {}  # noqa: RUF012
    later_turns: tuple = ()


class Played(NamedTuple):
    """A trial, with the requests that the model got for it."""

    result: dict
    transcript: dict
    requests: list

    @property
    def outcome(self):
        return self.result["outcome"]

    @property
    def error(self):
        return self.transcript["error"]

    @property
    def calls(self):
        return [event for event in self.transcript["events"] if event["kind"] == "tool"]

    @property
    def steps(self):
        return [(call["tool"], call["status"], call["permission"]) for call in self.calls]

    @property
    def files(self):
        return {file["path"]: file["text"] for file in self.transcript["changed_files"]}


def play(project, server, scenes, *options, subagents=None):
    """Each scene's trial, by its name. That is also its first turn, as it is a subagent's."""
    scripts = {name: scene.replies for name, scene in scenes.items()} | (subagents or {})

    def answer(request):
        replies = scripts[request.said[0].split()[0]]
        reply = replies[min(request.step, len(replies) - 1)]
        return reply(request) if callable(reply) else reply

    server.answer, server.requests = answer, []
    for name, scene in scenes.items():
        test = {"prompts": [name, *scene.later_turns], "behavior": {"maxToolCalls": 50}}
        project.write({f"evals/tests/{name}.yaml": json.dumps(test | scene.test)})
    result = project.cli("eval", "run", "--json", *options)
    assert result.data, result.err
    assert "tests" in result.json, result.err
    return {
        trial["id"]: Played(
            trial,
            transcript(project, trial),
            [request for request in server.requests if request.said[0] == trial["id"]],
        )
        for trial in result.json["tests"]
    }
