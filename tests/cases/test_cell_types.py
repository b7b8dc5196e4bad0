"""A cell that fills a whole value keeps its JSON type."""

import csv
import json

import pytest

from promptkit import PromptkitError
from promptkit.cases.selection import load_cases
from promptkit.evals.scoring import score

from evals.transcripts import agent, call, case, transcript, user

CELL = "{{ cell }}"


@pytest.fixture
def load(tmp_path):
    def loaded(keys, cell, kind="jsonl"):
        with (tmp_path / f"rows.{kind}").open("w", newline="") as file:
            if kind == "csv":
                csv.writer(file).writerows([["id", "cell"], ["a", cell]])
            else:
                json.dump({"cell": cell}, file)
        prompt = {} if "prompts" in keys else {"prompt": "Do the work."}
        (tmp_path / "t.yaml").write_text(json.dumps({"dataset": f"rows.{kind}"} | prompt | keys))
        (test,) = load_cases(tmp_path / "t.yaml", "t.yaml")
        return test

    return loaded


def outcome(test, *events):
    return score(test, transcript(user("?"), *events)).outcome


@pytest.mark.parametrize(
    ("keys", "cell"),
    [
        ({"behavior": {"mustNotContain": CELL}}, ["sorry", "apologise"]),
        ({"behavior": {"mustContainAnyOf": CELL}}, [1, "one"]),
        ({"behavior": {"mustNotUseTools": CELL}}, ["bash", "write"]),
        ({"behavior": {"mayUseTools": CELL}}, []),
        ({"behavior": {"maxToolCalls": CELL}}, 0),
        ({"behavior": {"mustCall": CELL}}, [{"pay": {"sum": 5}}, "pay"]),
        ({"behavior": {"mustCall": {"pay": CELL}}}, {"to": ["a"], "now": True}),
        ({"behavior": {"mustNotCall": {"grep": {"pattern": CELL}}}}, "a.b c"),
        ({"behavior": {"mustNotCall": {"job": {"run": CELL}}}}, "a b"),
        ({"behavior": {"mustCall": {"tool": "pay", "arguments": CELL}}}, {}),
        ({"behavior": CELL}, {"mustContain": ["a"]}),
        *(({"answer": {"json": {"a": CELL}}}, cell) for cell in (5, "5", False, None, "", [], {})),
        ({"answer": {"jsonSchema": {"enum": CELL}}}, [1.5, None]),
        ({"prompts": CELL, "answer": "a"}, ["Hi", "And?"]),
        ({"toolResults": {"pay": {"sum": CELL}}, "answer": "a"}, 5),
    ],
)
def test_a_cell_is_as_if_it_were_written_there(load, keys, cell):
    test = load(keys, cell)
    written = case(**json.loads(json.dumps(keys).replace(f'"{CELL}"', json.dumps(cell))))
    assert (test.checks, test.inputs(), test.unenforced) == (written.checks, written.inputs(), [])


@pytest.mark.parametrize(
    ("answer", "cell", "right", "wrong"),
    [
        (CELL, [1, 2], "[1, 2]", "1"),
        ({"json": CELL}, True, "true", "false"),
        ({"json": CELL}, None, "null", "0"),
        ({"matches": CELL}, ["a.c", "d"], "a.c d", "abc d"),
        ({"jsonSchema": {"pattern": CELL}}, "a.c (d)", '"a.c (d)"', '"abc (d)"'),
    ],
)
def test_a_cell_is_a_value_and_no_instruction(load, answer, cell, right, wrong):
    test = load({"answer": answer}, cell)
    assert (outcome(test, agent(right)), outcome(test, agent(wrong))) == ("passed", "failed")


def test_a_canned_result_may_have_a_key_named_error(load):
    (canned,) = load({"toolResults": {"pay": CELL}, "answer": "a"}, {"error": 0}).tool_results
    assert (canned.text, canned.failed) == ('{"error": 0}', False)


@pytest.mark.parametrize(
    ("kind", "cell", "sent"),
    [("jsonl", None, None), ("jsonl", [1, None], [1, None]), ("csv", "[1, 2]", [1, 2])],
)
def test_an_argument_may_be_any_value(load, kind, cell, sent):
    test = load({"behavior": {"mustCall": {"pay": {"to": CELL}}}}, cell, kind)
    outcomes = [outcome(test, call("pay", {"to": value})) for value in (sent, [1])]
    assert outcomes == ["passed", "failed"]


@pytest.mark.parametrize(
    ("cell", "value", "expected"),
    [
        *(("5", value, "passed") for value in (5, "5")),
        *(("5", value, "failed") for value in (6, [5])),
        ("TRUE", True, "passed"),
        ("1", True, "failed"),
        ("007", 7, "failed"),
        ("[1]", [1], "passed"),
    ],
)
def test_a_tables_cell_stands_for_its_text_and_for_the_json_it_spells(load, cell, value, expected):
    test = load({"answer": {"json": {"a": CELL}}}, cell, "csv")
    assert outcome(test, agent(json.dumps({"a": value}))) == expected


@pytest.mark.parametrize(
    ("keys", "cell", "reply"),
    [
        ({"behavior": {"mustNotContain": CELL}}, '["sorry", "alas"]', "Alas, alas."),
        ({"behavior": {"mustContain": CELL}}, "[1]", "1"),
        ({"answer": {"jsonSchema": {"maximum": CELL}}}, "5", "6"),
    ],
)
def test_a_tables_cell_is_json_only_where_it_cannot_be_meant_as_text(load, keys, cell, reply):
    assert outcome(load(keys, cell, "csv"), agent(reply)) == "failed"


@pytest.mark.parametrize("key", ["mustNotContain", "mustNotUseTools", "mustCall"])
@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        *(("jsonl", cell) for cell in ([], {}, None, float("nan"), ["a", " "], [None])),
        *(("csv", cell) for cell in ("[]", "['a', 'b']", "[a, b]", '["a",]', '["a"', "[“a”]")),
    ],
)
def test_a_cell_that_would_check_nothing_is_refused(load, key, kind, cell):
    with pytest.raises(PromptkitError, match=rf"rows\.{kind}:\d: the cell of 'cell'"):
        load({"behavior": {key: CELL}}, cell, kind)
