import asyncio

import pytest
from anthropic.types import Message
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from evals.running import add_tests

TYPES = {"chat": ChatCompletion, "responses": Response, "messages": Message}


@pytest.fixture
def server(server, monkeypatch):
    """The usual server, which is also xAI. Each reply must be valid by its SDK's own type."""
    monkeypatch.setenv("XAI_BASE_URL", server.url)
    monkeypatch.setenv("XAI_API_KEY", "sk-test-xai-0123456789")
    sent = []
    server.on_reply = lambda request, body: sent.append((request.protocol, body))
    yield server
    for protocol, body in sent:
        TYPES[protocol].model_validate(body)


@pytest.fixture
def one(project):
    return add_tests(project, one={})


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that retries ask to sleep for. They do not sleep."""
    asked, sleep = [], asyncio.sleep

    async def note(seconds):
        asked.extend([seconds] * (seconds > 0))
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", note)
    return asked
