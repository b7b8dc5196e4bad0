"""What each protocol is sent of a profile's tools, and turns that end without a word."""

import asyncio
import json
import re

import pytest

from promptkit.evals.models.chat import Request
from promptkit.evals.models.endpoints import resolve_model
from promptkit.evals.models.pool import Models

from evals.models.protocols import MODELS, answer_first, each_protocol, refusal
from evals.running import add_tests, transcript, trials
from servers import Reply, call, in_turn

OPTIONS = {"strict": True, "defer_loading": True, "input_examples": [{"id": 1}], "cost": 3}


def with_tools(project, *tools, **test):
    schema = {"type": "object", "properties": {"why": {}, "id": {}}}
    project.write(
        {"fragments/tools.json": json.dumps([{"input_schema": schema} | t for t in tools])}
    )
    project.append("profiles/builder.yaml", "tool_schemas: tools.json\n")
    return add_tests(project, one={"toolResults": {t["name"]: t["name"] for t in tools}, **test})


def first_tool(request):
    return request.body["tools"][0].get("function", request.body["tools"][0])


@pytest.mark.parametrize(
    ("protocol", "known"),
    [
        ("messages", {"strict", "defer_loading", "input_examples"}),
        ("responses", {"strict", "defer_loading"}),
        ("chat", {"strict"}),
    ],
)
def test_each_field_is_sent_or_named_as_not_applied(project, server, protocol, known):
    (trial,) = trials(with_tools(project, {"name": "find", **OPTIONS}), model=MODELS[protocol])
    sent = first_tool(server.requests[0])
    assert {key for key in OPTIONS if sent.get(key) == OPTIONS[key]} == known
    assert trial["not_applied"].keys() == {f"tool_schemas.find.{k}" for k in OPTIONS.keys() - known}
    assert [*(sent.get("parameters") or sent["input_schema"])["properties"]] == ["why", "id"]


def test_a_field_that_the_server_refuses_is_left_out_and_named(project, server):
    answer_first(server, refusal(400, "At least one tool must have defer_loading=false."))
    tool = {"name": "find", "strict": True, "defer_loading": True}
    (trial,) = trials(with_tools(project, tool), model="anthropic/m")
    assert first_tool(server.requests[1]).keys() & OPTIONS == {"strict"}
    assert "refused it: At least" in trial["not_applied"]["tool_schemas.find.defer_loading"]


@each_protocol
def test_a_name_that_providers_refuse_is_replaced_only_on_the_wire(project, server, model):
    names = ["orders.list", "orders_list", "orders/list", "a" * 70, "a" * 71, "3d", "größe"]
    with_tools(project, *({"name": n} for n in names), behavior={"mustUseTools": names})
    server.answer = lambda r: "Hello" if r.step else Reply(calls=tuple((t, {}) for t in r.tools))
    (trial,) = trials(project, model=model)
    sent = server.requests[0].tools
    assert len({name for name in sent if re.fullmatch(r"[a-zA-Z_][\w-]{0,63}", name, re.A)}) == 7
    assert (sent[1], server.requests[1].results) == ("orders_list", names)
    assert "orders.list" not in json.dumps(server.requests[1].body["tools"])
    events = transcript(project, trial)["events"]
    assert [event["tool"] for event in events if event["kind"] == "tool"] == names
    assert (trial["passed"], "tool_schemas.orders.list.name" in trial["not_applied"]) == (
        True,
        True,
    )


@each_protocol
def test_a_turn_may_end_in_silence_after_an_answer_beside_a_call(project, server, model):
    answer = Reply("Hello", calls=(("glob", {"pattern": "*"}),))
    answer_first(server, answer, Reply(reasoning="Nothing to add."), Reply("Bye"))
    turns = "prompts: [{text: Hi}, {text: Thanks}]\n"
    project.write({"evals/tests/one.yaml": turns + "behavior: {mustContain: [Hello]}"})
    (trial,) = trials(project, model=model)
    assert (trial["outcome"], len(server.requests)) == ("passed", 3)
    last = server.requests[2]
    assert last.said == ["Hi", "Thanks"]
    if last.protocol != "chat":  # The others refuse reasoning that leads to nothing.
        assert "Nothing to add." not in json.dumps(last.body)


@pytest.mark.parametrize(("protocol", "outcome"), [("messages", "failed"), ("chat", "error")])
def test_a_turn_without_any_word_has_a_verdict_only_from_claude(one, server, protocol, outcome):
    server.answer = in_turn(call("glob", pattern="*"), Reply())
    assert trials(one, model=MODELS[protocol])[0]["outcome"] == outcome


def test_a_subagent_that_ends_in_silence_reports_its_last_words(one, server):
    answer = Reply("No files.", calls=(("glob", {"pattern": "*"}),))
    answer_first(server, call("task", subagent_type="qa", prompt="Look"), answer, Reply())
    assert (trials(one)[0]["passed"], server.requests[-1].results) == (True, ["No files."])


def test_a_schema_that_cannot_be_sent_does_not_switch_off_the_others(server):
    closed = {"type": "object", "additionalProperties": False}
    schemas = [closed | {"additionalProperties": True}, closed | {"title": "refused"}, closed]
    server.answer = lambda r: refusal(400, "Bad schema") if "refused" in str(r.body) else "{}"

    async def ask():
        async with Models() as models:
            for schema in schemas:
                await models[resolve_model("anthropic/m")].complete(
                    Request("", ["Hi"], 99, schema=schema)
                )

    asyncio.run(ask())
    assert ["output_config" in r.body for r in server.requests] == [False, True, False, True]
