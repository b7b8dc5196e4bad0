"""One test for each row of a data set, however the file was saved."""

import csv
import itertools
import json

import pytest

import promptkit

from evals.running import run, trials

TEST = (
    'dataset: data/{name}\nprompt: "{{{{ question }}}}"\nanswer: {{equals: "{{{{ expected }}}}"}}\n'
)
CLEAN = 'id,question,expected\na,"One, two?",Hello\nb,Zwölf?,Bye\n'


@pytest.fixture(autouse=True)
def says_hello(server):
    server.answer = lambda request: "Hello"


def with_rows(project, text, name="rows.csv", test=None):
    test = test or TEST.format(name=name)
    return project.write({"evals/tests/t.yaml": test, f"evals/tests/data/{name}": text})


def outcomes(project, *options):
    return {trial["path"]: trial["outcome"] for trial in trials(project, *options)}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rows.csv", CLEAN),
        ("rows.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("rows.csv", CLEAN.replace("\n", "\r")),
        ("rows.csv", "sep=;\nID;Question;Expected\na;One, two?;Hello\nb;Zwölf?;Bye"),
        ("rows.csv", "Questions, by id,,\n,,\n" + CLEAN + ",,\n\n" + "ID,question,expected\n"),
        ("rows.csv", 'id, question, expected,\na, "One, two?", Hello ,\nb, Zwölf?, Bye,\n'),
        ("rows.tsv", "expected\tid\tquestion\nHello\ta\tOne, two?\nBye\tb\tZwölf?\n"),
        ("rows.json", json.dumps([*csv.DictReader(CLEAN.splitlines())])),
        ("rows.json", "\ufeff" + json.dumps([*csv.DictReader(CLEAN.splitlines())], indent=2)),
        (
            "rows.jsonl",
            '{"ID": "a", "question": "One, two?", "expected": "Hello"}\r\n\r\n'
            '{"id": "b", "Question": "Zw\\u00f6lf?", "expected": "Bye", "more": [1]}\n',
        ),
    ],
)
def test_a_file_gives_the_same_tests_however_it_was_saved(project, server, name, text):
    assert outcomes(with_rows(project, text, name)) == {"t.yaml#a": "passed", "t.yaml#b": "failed"}
    assert sorted(request.said for request in server.requests) == [["One, two?"], ["Zwölf?"]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("rows.csv", "Title\nid,question,expectd\na,b,c\n", "csv:2: has no column 'expected'"),
        ("rows.csv", CLEAN + "a,Again?,Yes\n", "csv:4: the id 'a' is on line 2 too"),
        ("rows.csv", CLEAN + "c,One, two?,Yes\n", "csv:4: has 4 cells, and the header has 3"),
        ("rows.csv", CLEAN + 'c,"Open,Yes\nd,e,f\n', "csv:4: unexpected end of data"),
        ("rows.csv", CLEAN + "c,,Yes\n", "csv:4: prompt: the user says nothing"),
        ("rows.csv", "question,expected,Expected\na,b,c\n", "csv:1: has the column expected twice"),
        ("rows.csv", "question,expected\n", "has no rows"),
        ("rows.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        (
            "rows.jsonl",
            '{"question": "a", "expected": 1}\n{"question": "b"}',
            "jsonl:2: has no col",
        ),
        (
            "rows.csv",
            CLEAN + 'c,"Open,Yes\nd,e,f\ng,Shut",No\n',
            "csv:4: a quote joins lines 4 to 6",
        ),
        ("rows.csv", CLEAN + 'c,d,"Open\ne,f,Shut"\n', "csv:4: a quote joins lines 4 to 5"),
        ("rows.csv", 'question,expected,"x\na,b,c"\nd,e,f\n', "csv:1: a quote joins lines 1 to 2"),
        ("rows.tsv", 'question\texpected\n"A\tb\n\nC\td\nE"\tf\n', "tsv:2: a quote joins"),
        ("rows.json", '[\n{"question": "a", "expected": 1},\n{"question": "b"}]', "json:3: has no"),
        ("rows.json", '\n[\n{"question": "a", "expected": 1}\n{}]', "json:4: is not a JSON"),
        ("rows.json", "[]", "has no rows"),
        ("rows.jsonl", "[1]", "jsonl:1: is not a JSON object"),
    ],
)
def test_a_mistake_names_its_line_before_any_call(project, server, name, text, message):
    result = run(with_rows(project, text, name))
    assert (result.code, server.requests) == (2, [])
    assert message in result.err
    assert project.cli("eval", "validate", "evals").code == 1


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    "cell",
    [
        "Hello, Ann\nThanks",
        'a,b,c\n1,2,3\n\n"4",5,6',
        "def f():\n\treturn 1",
        "word " * 40_000 + ".",
    ],
    ids=len,
)
def test_a_cell_may_have_any_length_and_many_lines(project, server, separator, cell):
    quoted = cell.replace('"', '""')
    limit = csv.field_size_limit()
    with_rows(
        project, f'id{separator}question{separator}expected\na{separator}"{quoted}"{separator}Hello'
    )
    assert outcomes(project) == {"t.yaml#a": "passed"}
    assert (server.requests[0].said, csv.field_size_limit()) == ([cell], limit)


@pytest.mark.parametrize("order", [*itertools.permutations(range(3))], ids=str)
def test_a_cell_of_two_lines_may_stand_in_any_column(project, order):
    rows = (("id", "question", "expected"), ("a", '"Two\nlines"', "Hello"))
    text = "\n".join(",".join(row[column] for column in order) for row in rows)
    assert "0 errors, 0 warnings" in with_rows(project, text).ok("eval", "validate", "evals").out


def test_a_letter_may_stand_in_the_first_of_two_columns(project):
    with_rows(project, 'question,expected\n"Hello,\nwhere is it?",Hello\n').ok("eval", "validate")


def test_with_one_column_joined_lines_are_valid_only_in_csv(project):
    test = 'dataset: data/rows.csv\nprompt: "{{ q }}"\nanswer: Hello\n'
    assert "joins lines 2 to 3" in run(with_rows(project, 'q\n"A\nB"\n', test=test)).err
    project.write({"evals/tests/t.yaml": test.replace(".csv", ".tsv")})
    result = project.write({"evals/tests/data/rows.tsv": 'q\n"A\nB"\n'}).cli("eval", "validate")
    assert (result.code, "error: " in result.out + result.err) == (1, True)


def test_a_row_is_selected_by_the_name_that_a_failure_gives_it(project):
    assert "t.yaml#b failed" in run(with_rows(project, CLEAN)).out
    assert outcomes(project, "--pattern", "t.yaml#b") == {"t.yaml#b": "failed"}
    result = run(project, "--pattern", "t.yaml#c")
    assert (result.code, "has a row with the id 'c'" in result.err) == (2, True)


def test_a_column_in_single_braces_is_refused(project):
    test = 'dataset: data/rows.csv\nprompt: "{{question}} {other} ${id}"\nanswer: "{Expected}"\n'
    result = with_rows(project, CLEAN, test=test).cli("eval", "validate", "evals/tests/t.yaml")
    report = result.out + result.err
    assert "t.yaml:3: answer: {Expected} is not filled in" in report
    assert (result.code, "1 error" in report) == (1, True)


def test_a_cell_is_text_wherever_it_lands(project, server):
    cell = "NULL {{ other }} a.c: [x\" '$(touch hit)' #"
    test = {
        "dataset": "data/rows.jsonl",
        "prompt": "Say {{ cell }}",
        "behavior": {"mustContain": ["{{cell}}"], "mustNotContain": ["{{ other }}"]},
        "answer": {"matches": "^{{ cell }}$"},
        "verify": "test {{ cell }} = '{{ cell }}' && test \"{{ cell }}\" != x && test ! -e hit",
    }
    row = json.dumps({"id": 1, "cell": cell, "other": "NULL!"})
    with_rows(project, row, "rows.jsonl", json.dumps(test))
    for reply, outcome in ((cell, "passed"), (cell.replace("a.c", "abc"), "failed")):
        server.answer = lambda request, reply=reply: reply
        assert outcomes(project, "--unsafe-shell") == {"t.yaml#1": outcome}
    assert server.requests[0].said == [f"Say {cell}"]


def test_a_new_row_disturbs_no_other(project, server):
    before = trials(with_rows(project, "question,expected\nA?,Hello\nB?,Hello\n"))
    with_rows(project, "Expected,question\nHello,New?\nHello,A?\nHello,B?\nHello,B?\n")
    result = run(project, "--reuse", "--json")
    new, *old = result.json["tests"]
    assert [(t["path"], t["trial"]) for t in old] == [(t["path"], t["trial"]) for t in before]
    assert not new["reused"]
    assert "rows.csv:5: repeats line 4" in result.err


def test_a_custom_rule_reads_the_row_and_evidence_follows_it(project, server):
    rule = (
        "from promptkit.evals import Finding\n"
        "def rule_short(case, transcript):\n"
        "    if len(transcript.events[-1].text) > int(case.row['Max Length']):\n"
        "        yield Finding('too long')\n"
    )
    config = "rule_files: mine.py\nrules: [short]\nevidence: {threshold: 50%}"
    project.write({"evals/mine.py": rule, "evals/eval.yaml": config})
    project.write({"evals/suites/core-tests.json": '{"tests": ["t.yaml"]}'})
    with_rows(project, "id,question,expected,max_length\na,A?,Hello,9\nb,B?,Hello,2\n")
    result = promptkit.evals.run(root=project.path, model="openai/m", record=True)
    assert [trial.outcome for trial in result.trials] == ["passed", "failed"]
    project.ok("pin", "verify", "--evidence")
    project.replace("evals/tests/data/rows.csv", ",9", ",1")
    assert project.cli("pin", "verify", "--evidence").code == 1


@pytest.mark.parametrize(
    ("cell", "code"),
    [("1420,5", 0), ("1.420,50", 0), ("1,420.5", 0), ("1,420", 2), ("1.420", 2), ("", 2)],
)
def test_an_expected_number_has_one_reading_or_is_refused(project, server, cell, code):
    test = 'dataset: data/rows.csv\nprompt: "{{ q }}"\nanswer: {number: "{{ n }}"}\n'
    server.answer = lambda request: "It is 1420.5."
    result = run(with_rows(project, f"q;n\nHow many?;{cell}\n", test=test))
    assert (result.code, "rows.csv:2:" in result.err) == (code, bool(code))


def test_answers_that_the_agent_can_read_are_a_warning(project, server):
    with_rows(project, CLEAN).write({"evals/workspace/copy.csv": CLEAN})
    assert "the agent can read this data set and its answers" in run(project).err


@pytest.mark.parametrize(
    "check",
    [
        'answer: {matches: "^{{ a }}"}',
        'behavior: {mustContain: ["Hello{{ a }}"]}',
        'verify: "echo | grep -q {{ a }}"',
        'rubric: "It says {{ a }}"',
    ],
)
def test_an_empty_cell_cannot_stand_in_a_check(project, server, check):
    test = f'dataset: data/rows.csv\nprompt: "{{{{ q }}}}"\n{check}\n'
    result = run(with_rows(project, "q,a\nOne?,1\nTwo?,\n", test=test))
    assert (result.code, server.requests) == (2, [])
    assert "rows.csv:3: the cell of 'a' is empty" in result.err


def test_an_empty_cell_can_stand_in_a_turn(project):
    test = 'dataset: data/rows.csv\nprompt: "{{ q }} {{ hint }}"\nanswer: Hello\n'
    assert run(with_rows(project, "q,hint\nOne?,\n", test=test)).code == 0


@pytest.mark.parametrize("line", ["datset: data/rows.csv", "data_set: data/rows.csv", "dataset:"])
def test_placeholders_that_no_data_set_fills_have_no_verdict(project, line):
    test = f'{line}\nprompt: "{{{{ question }}}}"\nbehavior: {{mustNotContain: [Bye]}}\n'
    assert outcomes(with_rows(project, CLEAN, test=test)) == {"t.yaml": "error"}


def test_rows_that_all_say_the_same_are_a_warning(project):
    test = 'dataset: data/rows.csv\nprompt: Hi\nanswer: "{{ expected }}"\n'
    assert "every row is the same conversation" in run(with_rows(project, CLEAN, test=test)).err


def test_failed_runs_only_the_rows_that_failed(project):
    run(with_rows(project, CLEAN))
    assert outcomes(project, "--failed") == {"t.yaml#b": "failed"}


def test_the_staged_gate_reads_a_data_set_outside_evals_from_the_index(project):
    project.write({"evals/suites/core-tests.json": '{"tests": ["t.yaml"]}'})
    project.write({"evals/tests/t.yaml": TEST.format(name="q.csv").replace("data/", "../../")})
    run(project.write({"q.csv": CLEAN.replace("Bye", "Hello")}), "--record")
    gate = ("pin", "verify", "--evidence", "--staged")
    project.commit().write({"q.csv": CLEAN}).ok(*gate)
    project.git("add", "q.csv")
    assert "the tests changed" in "".join(map(str, project.cli(*gate)))
    project.git("rm", "--cached", "q.csv")
    assert "error: q.csv: no such file (as it is staged)" in project.cli(*gate).err
