"""A function's final state, and what it may know of its test."""

import dataclasses
import json
import math

import pytest

from promptkit import PromptkitError, evals
from promptkit.evals.harness.function import chat as chat_module

from evals.running import add_tests, run, transcript

WORLD = {"orders": [{"id": "007", "total": 40.0, "paid": True, "note": None}], "refunds": []}


def talk(chat):
    for _ in chat.turns():
        chat.reply(f"Hello. {chat.prompt.text}")


def leaving(state):
    def agent(chat):
        talk(chat)
        chat.state(state)

    return agent


def only(project, function, state, **options):
    project.write({"evals/tests/a.yaml": f"prompt: Hi\nstate: {state}\n"})
    (trial,) = evals.run(root=project.path, harness=function, **options).trials
    return trial


@pytest.mark.parametrize(
    ("state", "finding"),
    [
        ("{orders: [{id: 007, total: 40, paid: true, note: null}], refunds: []}", None),
        ("{orders: [{total: 41, id: 8}]}", "state.orders[0].total is 40.0, not '41'"),
        ("{orders: [{id: 7}]}", "state.orders[0].id is '007', not '7'"),
        ("{orders: [{paid: null}]}", "state.orders[0].paid is true, not null"),
        ("{orders: [{status: null}]}", "state.orders[0].status is missing"),
        ("{orders: []}", "state.orders has 1 item, not 0"),
        ("{refunds: {a: 1}}", """state.refunds is [], not {"a": "1"}"""),
        ("done", "state is "),
    ],
)
def test_the_first_path_that_differs_is_named(project, state, finding):
    trial = only(project, leaving(WORLD), state)
    assert trial.outcome == ("failed" if finding else "passed")
    assert all(reason.startswith(f"wrong-state: {finding}") for reason in trial.reasons)


@pytest.mark.parametrize(
    ("value", "state", "finding"),
    [
        (" a", "a", "is ' a', not 'a'"),
        ("null", "null", "is 'null', not null"),
        ("x" * 200 + "a", "x" * 200 + "b", f"is ...{'x' * 60}a', not ...{'x' * 60}b'"),
    ],
)
def test_a_finding_shows_how_they_differ(project, value, state, finding):
    trial = only(project, leaving({"v": value}), f"{{v: {state}}}")
    assert trial.reasons == [f"wrong-state: state.v {finding}"]


@pytest.mark.parametrize("state", ["", "{}"])
def test_a_state_that_asks_nothing_has_no_verdict(project, state):
    trial = only(project, leaving(WORLD), f"{state}\nbehavior: {{mustContain: [Hello]}}")
    assert "so the test has no verdict" in trial.error


def test_without_one_there_is_no_verdict(project):
    def early(chat):
        chat.state(WORLD)
        talk(chat)

    def busy(chat):
        leaving(WORLD)(chat)
        chat.record("refund", {"order": 7})

    for function, why in ((talk, "no final state"), (early, "a turn came"), (busy, "a call that")):
        assert only(project, function, "{refunds: []}").error.startswith(why)
    assert only(project, leaving(None), "{refunds: []}").outcome == "failed"


@pytest.mark.parametrize("turns", [{"Hi"}, {"Bye"}, {"Hi", "Bye"}])
@pytest.mark.parametrize("when", ["before the reply", "after it"])
def test_it_is_final_if_no_turn_follows(project, turns, when):
    def agent(chat):
        for text in chat.turns():
            if text in turns and when == "before the reply":
                chat.state(WORLD)
            chat.reply(f"Hello. {chat.prompt.text}")
            if text in turns and when == "after it":
                chat.state(WORLD)

    project.write({"evals/tests/a.yaml": "prompts: [Hi, Bye]\nstate: {refunds: []}\n"})
    (trial,) = evals.run(root=project.path, harness=agent).trials
    assert trial.outcome == ("passed" if "Bye" in turns else "error")


def test_another_harness_is_warned_of_first(project, server):
    add_tests(project, a={"state": {"refunds": []}})
    assert "only a function can give one" in run(project, "--dry-run").err
    assert (run(project).code, server.requests) == (2, [])


def test_it_is_copied_stored_and_scored_again(project):
    @dataclasses.dataclass
    class World:
        refunds: list

    def agent(chat):
        talk(chat)
        chat.state(world := World([7]))
        world.refunds.clear()

    trial = only(project, agent, "{refunds: [7]}")
    assert trial.outcome == "passed"
    assert 'state {"refunds": [7]}' in project.ok("eval", "show", trial.id).out
    again = only(project, None, "{refunds: [8]}", rescore=True)
    assert (again.id, again.outcome) == (trial.id, "failed")


@pytest.mark.parametrize("value", [object(), math.nan, {(1, 2): 3}, b"x", "x" * 100])
def test_what_cannot_be_stored_is_an_error(project, monkeypatch, value):
    monkeypatch.setattr(chat_module, "MAX_STATE", 100)
    assert "chat.state" in only(project, leaving({"a": 1, "b": value}), "{a: 1}").error


def test_a_secret_is_taken_out_and_decides_nothing(project, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", secret := "tok-0123456789-abcdefgh")
    agent = leaving({"token": secret, "paid": True})
    trial = only(project, agent, f"{{token: {secret}}}")
    assert "a secret was taken out of state.token" in trial.error
    assert secret not in json.dumps(transcript(project, {"trial": trial.id}))
    assert "any secret would match" in only(project, agent, "{token: '[redacted]'}").error
    assert only(project, agent, "{token: x, paid: false}").outcome == "failed"
    assert only(project, agent, "{paid: true}").outcome == "passed"


def test_a_column_in_a_key_is_refused_and_a_cell_can_hold_the_mapping(project):
    project.write({"evals/tests/rows.csv": 'order,orders\n7,"{""7"": ""open""}"\n'})
    agent = leaving({"orders": {7: "open", 8: "paid"}})
    with pytest.raises(PromptkitError, match="is in a key, and only values"):
        only(project, agent, "{orders: {'{{ order }}': open}}\ndataset: rows.csv")
    assert only(project, agent, "{orders: '{{ orders }}'}\ndataset: rows.csv").outcome == "passed"


def test_a_function_knows_the_id_and_the_row_and_nothing_else(project):
    seen = []

    def agent(chat):
        if chat.case.row:
            chat.case.row["startAt"].clear()
        seen.append(chat.case._asdict())
        talk(chat)

    row = {"id": "x", "startAt": [1], "say": "Hi"}
    project.write({"evals/tests/rows.jsonl": json.dumps(row)})
    add_tests(project, a={"dataset": "rows.jsonl", "prompt": "{{ say }}"}, b={})
    assert evals.run(root=project.path, harness=agent, concurrency=1).ok
    assert seen == [{"id": "a#x", "row": row}, {"id": "b", "row": None}]


@pytest.mark.parametrize("again", ["--reuse", "--rescore"])
def test_a_stored_trial_stands_only_for_the_row_that_it_read(project, again):
    code = (
        "def agent(chat):\n"
        "    for _ in chat.turns():\n"
        "        chat.reply(chat.prompt.text)\n"
        "    chat.state({'left': int(chat.case.row['Start'])})\n"
    )
    rows = 'id,Start,end\na,1,"{""left"": 1}"\nb,2,"{""left"": 1}"\n'
    test = "prompt: Hi\ndataset: rows.csv\nstate: '{{ end }}'\n"
    project.write({"agent.py": code, "evals/tests/rows.csv": rows, "evals/tests/a.yaml": test})

    def outcomes(*options):
        result = project.cli("eval", "run", "--harness", "agent.py:agent", "--json", *options)
        assert "same conversation" not in result.err
        return [trial["outcome"] for trial in result.json["tests"]]

    assert outcomes() == outcomes(again) == ["passed", "failed"]
    project.replace("evals/tests/rows.csv", "a,1", "a,3")
    assert outcomes(again) == ["failed" if again == "--reuse" else "error", "failed"]
