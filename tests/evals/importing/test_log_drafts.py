"""Drafts from logs, run against a model that replays the log."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from promptkit import evals
from promptkit.cases.case import find_result
from promptkit.cases.selection import load_case

from evals.importing.logged import as_jsonl, claude, exchange, reply, user
from evals.importing.recorded import as_json, imported
from evals.running import transcript
from servers import Reply, in_turn
from support import texts

AWKWARD = {"a": "{{ x }}", "b": "yes", "c": "007", "d": "^(a|[b$", "e": "null", "<<": "1e3", "": ""}
DATA = {"none": None, "list": [None, 1.10, {"on": True}], "empty": {}, "big": 10**30, "t": 1e-7}
CALLS = [
    ("lookupOrder", {"order": "007"}, '{"error": "none", "when": 1}'),
    ("lookupOrder", {"order": "007", "full": True}, "yes"),
    ("lookupOrder", {}, "007"),
    ("read", {"path": "../a", "filePath": "/b"}, "{{ x }}"),
    ("bash", {"command": "rm -rf x"}, "~"),
    ("task", {"subagent_type": "x", "prompt": "y"}, "a: [b"),
    ("skill", {"name": "x"}, " \n"),
    ("tool", {"tool": "x", "arguments": "y"}, "null"),
    ("Save", AWKWARD | DATA, "# no"),
]
TOOLS = [*dict.fromkeys(name for name, _, _ in CALLS), "refund"]


def through_builtin(project, server, made):
    schemas = [{"name": name, "input_schema": {"type": "object"}} for name in TOOLS]
    project.write({"fragments/tools.json": json.dumps(schemas)})
    project.append("profiles/builder.yaml", "tool_schemas: tools.json\n")
    server.answer = in_turn(*(Reply(calls=(call[:2],)) for call in made), "Done.")
    return evals.run(root=project.path, model="openai/m").trials


def through_a_function(project, server, made):
    def back_end(**arguments):
        raise AssertionError("reached the back end")

    def agent(chat):
        tools = {name: chat.tool(back_end, name=name) for name in TOOLS}
        for _ in chat.turns():
            for name, arguments, *_ in made:
                tools[name](**arguments)
            chat.reply(chat.prompt.text)

    return evals.run(root=project.path, harness=agent).trials


@pytest.fixture(params=[through_builtin, through_a_function])
def replay(request, project, server):
    """Drafts a test from a log, and gives the outcome and the results if these calls are made."""

    def play(log, made):
        draft(project, log)
        (trial,) = request.param(project, server, made)
        events = transcript(project, {"trial": trial.id})["events"]
        return trial.error or trial.outcome, [e["output"] for e in events if e["kind"] == "tool"]

    return play


def draft(project, log):
    path = imported(project.write({"log.json": as_json(log)}), "log.json", "--as-test")["draft"]
    assert "0 errors, 0 warnings" in project.ok("eval", "validate", path).out
    return path


def heading(project):
    (path,) = project.path.glob("evals/**/imported/*")
    return path.read_text().partition("\ndescription")[0]


def test_the_logs_calls_pass_and_get_the_logs_results(replay):
    assert replay(exchange(*CALLS), CALLS) == ("passed", [result for _, _, result in CALLS])


@pytest.mark.parametrize("other", [("read", {"path": "a"}), ("refund", {})])
def test_another_call_fails_and_reaches_no_back_end(replay, other):
    outcome = replay(exchange(CALLS[3]), [other])
    assert outcome == ("failed", ["The log has no result for this call."])


@pytest.mark.parametrize(("times", "outcome"), [(2, "passed"), (1, "failed")])
def test_a_call_made_twice_is_required_twice_and_has_its_first_result(
    project, replay, times, outcome
):
    made = [("read", {"n": 1}, "Open."), ("read", {"n": 1}, "Closed.")]
    assert replay(exchange(*made), made[:times]) == (outcome, ["Open."] * times)
    assert "One call of 'read' had several results" in heading(project)


def test_a_failed_call_fails_again_unless_it_worked_later(replay):
    def attempt(n, result, failed):
        use = {"type": "tool_use", "id": "a", "name": "Save", "input": {"n": n}}
        got = {"type": "tool_result", "tool_use_id": "a", "content": result, "is_error": failed}
        return [claude(use), user([got])]

    attempts = (*attempt(1, "No.", True), *attempt(2, "Busy.", True), *attempt(2, "Saved.", False))
    made = [("Save", {"n": 1}), ("Save", {"n": 2})]
    assert replay([user("Go"), *attempts, reply("Done.")], made) == ("passed", ["No.", "Saved."])


def test_a_call_without_a_result_is_required_and_said_to_have_none(project, replay):
    log = [user("Go"), reply(None, ("a", "Save", {"n": 1}))]
    assert replay(log, [("Save", {"n": 1})])[0] == "passed"
    assert "a call of 'Save' has no result" in heading(project)


@pytest.mark.parametrize(("made", "outcome"), [([], "passed"), ([("refund", {})], "failed")])
def test_a_log_without_calls_allows_none(replay, made, outcome):
    assert replay(exchange(), made)[0] == outcome


def test_turns_that_got_one_reply_are_one_and_what_differs_is_said(project):
    picture = user([{"type": "image\nprompt: x"}])
    log = [reply("Hello!"), user("yes"), picture, user("007"), reply("So?"), user("{{ x }}")]
    case = load_case(project / draft(project, log), "t.yaml")
    assert [turn.text for turn in case.turns] == ["yes\n\n007", "{{ x }}"]
    assert all(note in heading(project) for note in ("The agent began", "left out 1 part"))


def test_only_rules_that_were_asked_for_and_broken_are_required(project):
    project.write({"log.json": as_json(exchange(("refund", {}, "")))})
    project.cli("eval", "import", "log.json", "--as-test", "-o", "t.yaml", "--rules", "all")
    rules = load_case(project / "t.yaml", "t.yaml").expected_violations
    assert [entry.rule for entry in rules] == ["approval-gate"]


def test_each_conversation_gets_a_draft_of_its_own(project):
    project.write({"l.jsonl": as_jsonl(exchange(), [reply("Hello!")], exchange())})
    done = project.cli("eval", "import", "l.jsonl", "--as-test")
    assert (done.code, "l.jsonl:2: no test can be drafted" in done.err) == (2, True)
    assert len(list(project.path.glob("evals/**/imported/*"))) == 2


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=6,
)


@given(st.dictionaries(texts, values, max_size=3), texts)
def test_any_arguments_find_their_result(project, arguments, result):
    (project / "t.yaml").unlink(missing_ok=True)
    project.write({"log.json": json.dumps(exchange(("f", arguments, result)))})
    imported(project, "log.json", "--as-test", "-o", "t.yaml")
    case = load_case(project / "t.yaml", "t.yaml")
    assert (find_result(case.tool_results, "f", arguments).text, case.warnings) == (result, ())
    assert imported(project, "log.json", "--test", "t.yaml")["outcome"] == "passed"
