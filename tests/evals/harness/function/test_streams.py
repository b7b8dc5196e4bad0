"""Replies that have no text, and tools that yield."""

import asyncio
import dataclasses
import datetime
import io
import itertools

import pytest

from promptkit import evals

from evals.running import add_tests


class Stream:
    def __iter__(self):
        yield "secret"

    def __str__(self):
        return "a stream"


@dataclasses.dataclass
class Answer:
    value: object


def play(project, behavior, act, **test):
    async def agent(chat):
        async for _ in chat.turns():
            assert chat.prompt.text
            chat.reply(await act(chat))

    add_tests(project, a={"behavior": behavior, **test})
    (trial,) = evals.run(root=project.path, harness=agent).trials
    return trial


def replying(answer):
    return lambda chat: asyncio.sleep(0, answer)


@pytest.mark.parametrize(
    "answer",
    [
        *(None, object(), str(object()), Stream(), b"secret", io.StringIO("secret"), len, Answer),
        *([Stream()], {"text": iter("secret")}, Answer(object()), {(1, 2): object()}),
    ],
    ids=lambda answer: type(answer).__name__,
)
def test_an_object_with_no_text_form_is_no_reply(project, answer):
    trial = play(project, {"mustNotContain": "secret"}, replying(answer))
    assert (trial.outcome, "chat.reply was given" in trial.error) == ("error", True)


def test_data_is_a_reply(project):
    answer = Answer([datetime.date(2024, 1, 15), None, {"b", "a"}])
    wanted = {"answer": {"json": '{"value": ["2024-01-15", null, ["a", "b"]]}'}}
    assert play(project, wanted, replying(answer)).outcome == "passed"


def search(fails):
    yield "hit"
    if fails:
        raise ConnectionError("down")


async def search_async(fails):
    for hit in search(fails):
        yield hit


async def take(stream, count):
    if not hasattr(stream, "__anext__"):
        return [*itertools.islice(stream, count)]
    return [item for _ in range(count) if (item := await anext(stream, None))]


@pytest.mark.parametrize("tool", [search, search_async])
@pytest.mark.parametrize(
    ("fails", "taken", "outcome"),
    [(False, 9, "passed"), (True, 9, "failed"), (False, 1, "failed"), (False, 0, "failed")],
)
def test_a_generator_has_worked_once_it_has_finished(project, tool, fails, taken, outcome):
    async def act(chat):
        try:
            return await take(chat.tool(tool, name="find")(fails), taken)
        except ConnectionError:
            return "Nothing."

    assert play(project, {"mustCall": "find"}, act).outcome == outcome


@pytest.mark.parametrize("tool", [search, search_async])
def test_a_canned_result_is_a_generators_one_item(project, tool):
    def act(chat):
        return take(chat.tool(tool, name="find")(True), 9)

    wanted = {"answer": {"json": ["canned"]}}
    assert play(project, wanted, act, toolResults={"find": "canned"}).outcome == "passed"


def test_a_stream_that_cannot_be_followed_is_not_known_to_have_worked(project):
    def act(chat):
        return take(chat.tool(lambda: map(str, "ab"), name="find")(), 9)

    assert play(project, {"mustCall": "find"}, act).outcome == "error"
