"""A model id for each protocol, all at the loopback server, and ways to script it."""

import json

import pytest

from servers import Reply

MODELS = {"responses": "openai/m", "messages": "anthropic/m", "chat": "xai/m"}
each_protocol = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def refusal(status, message="No.", headers=(), **error):
    body = json.dumps({"error": {"message": message, **error}}).encode()
    return Reply(status=status, raw=body, headers=headers)


def choice(body):
    return body["choices"][0]


def answer_first(server, *replies):
    """Give the first requests these replies, and say Hello to the rest."""
    waiting = list(replies)
    server.answer = lambda _: waiting.pop(0) if waiting else "Hello"


def set_header(project, settings):
    return project.write({"fragments/header.md": f"---\n{settings}\n---\n"})
