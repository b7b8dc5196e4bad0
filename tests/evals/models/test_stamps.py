"""A reply's stamp tells a replay from a new reply that says the same."""

import asyncio

import pytest

from promptkit.evals.models.chat import Request
from promptkit.evals.models.endpoints import resolve_model
from promptkit.evals.models.pool import Models

from evals.models.protocols import MODELS, answer_first, each_protocol, refusal, set_header
from evals.running import transcript, trials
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


@each_protocol
def test_a_trial_keeps_the_stamp_and_sends_the_seed_or_says_why_not(one, server, model):
    (trial,) = trials(set_header(one, "seed: 7"), model=model)
    is_chat = server.requests[0].protocol == "chat"
    assert ("seed" in server.requests[0].body, "seed" in trial["not_applied"]) == (
        is_chat,
        not is_chat,
    )
    assert any(event.get("stamp") for event in transcript(one, trial)["events"])


def test_a_seed_that_the_server_refuses_is_left_out_and_named(one, server):
    answer_first(server, refusal(400, 'Unknown name "seed": Cannot find field.'))
    (trial,) = trials(set_header(one, "seed: 7"), model=MODELS["chat"])
    assert ("seed" in server.requests[1].body, trial["passed"]) == (False, True)
    assert "Unknown name" in trial["not_applied"]["seed"]
