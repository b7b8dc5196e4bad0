"""A reply's stamp tells a replay from a new reply that says the same."""

import asyncio

import pytest

from promptkit.evals.models.chat import Request
from promptkit.evals.models.endpoints import resolve_model
from promptkit.evals.models.pool import Models

from evals.models.protocols import MODELS, answer_first, each_protocol
from servers import Reply, call


def stamps(server, model, *replies):
    async def ask():
        async with Models() as models:
            hosted = models[resolve_model(model)]
            return [(await hosted.complete(Request("", ["Hi"], 100))).stamp for _ in replies]

    answer_first(server, *replies)
    return asyncio.run(ask())


def having(reply, **fields):
    return reply._replace(edit=lambda body: body.update(fields), off_spec=True)


@each_protocol
def test_only_a_reply_with_the_same_id_and_content_has_the_same_stamp(server, model):
    yes, no, one, two = Reply("Yes"), Reply("No"), call("read", path="1"), call("read", path="2")
    others = [having(yes, id="b"), *(having(reply, id="a") for reply in (no, one, two))]
    first, again, *rest = stamps(server, model, *[having(yes, id="a")] * 2, *others)
    assert first == again
    assert len({first, *rest} - {None}) == 5


@pytest.mark.parametrize(("protocol", "key"), [("chat", "created"), ("responses", "created_at")])
def test_an_id_that_comes_again_at_another_time_is_no_replay(server, protocol, key):
    replies = [having(Reply("Yes"), id="a", **{key: time}) for time in (1, 2)]
    assert len(set(stamps(server, MODELS[protocol], *replies))) == 2


@each_protocol
def test_a_reply_without_an_id_has_no_stamp(server, model):
    assert stamps(server, model, having(Reply("Yes"), id="")) == [None]
