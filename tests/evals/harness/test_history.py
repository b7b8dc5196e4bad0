"""A test's `history`: sent before the first turn, and not scored."""

import csv
import io
import json

import pytest

from promptkit import evals

from evals.running import add_tests, run, transcript, trials


def asks(call_id, **arguments):
    function = {"name": "lookup", "arguments": json.dumps(arguments)}
    return {"id": call_id, "type": "function", "function": function}


HISTORY = [
    {"role": "user", "content": "Where is order 7?"},
    {"role": "assistant", "content": None, "tool_calls": [asks("lookup:0", order=7)]},
    {"role": "tool", "tool_call_id": "lookup:0", "content": "lost"},
    {"role": "assistant", "content": "Once more.", "tool_calls": [asks("lookup:0", order=8)]},
    {"role": "tool", "tool_call_id": "lookup:0", "content": "shipped"},
    {"role": "assistant", "content": "It has shipped."},
]


def by_role(role, content):
    return {"role": role, "content": content}


def test_it_reaches_chat_completions(project, server):
    add_tests(project, a={"history": HISTORY})
    assert run(project, "--base-url", server.url, model="m").code == 0
    expected = json.dumps(HISTORY).replace("lookup:0", "call00000", 2)
    expected = json.loads(expected.replace("lookup:0", "call00001"))
    assert server.requests[0].body["messages"][1:] == [*expected, by_role("user", "Hi")]


def test_it_reaches_responses(project, server):
    assert run(add_tests(project, a={"history": HISTORY})).code == 0
    call = {"type": "function_call", "name": "lookup"}
    assert server.requests[0].body["input"][1:] == [
        by_role("user", "Where is order 7?"),
        call | {"call_id": "call00000", "arguments": '{"order": 7}'},
        {"type": "function_call_output", "call_id": "call00000", "output": "lost"},
        by_role("assistant", "Once more."),
        call | {"call_id": "call00001", "arguments": '{"order": 8}'},
        {"type": "function_call_output", "call_id": "call00001", "output": "shipped"},
        by_role("assistant", "It has shipped."),
        by_role("user", "Hi"),
    ]


def test_it_reaches_messages(project, server):
    assert run(add_tests(project, a={"history": HISTORY}), model="anthropic/m").code == 0
    call, result = (
        {"type": "tool_use", "name": "lookup"},
        {"type": "tool_result", "is_error": False},
    )
    again = [{"type": "text", "text": "Once more."}]
    assert server.requests[0].body["messages"] == [
        by_role("user", "Where is order 7?"),
        by_role("assistant", [call | {"id": "call00000", "input": {"order": 7}}]),
        by_role("user", [result | {"tool_use_id": "call00000", "content": "lost"}]),
        by_role("assistant", [*again, call | {"id": "call00001", "input": {"order": 8}}]),
        by_role("user", [result | {"tool_use_id": "call00001", "content": "shipped"}]),
        by_role("assistant", "It has shipped."),
        by_role("user", "Hi"),
    ]


def test_no_check_passes_or_fails_on_it(project, server):
    add_tests(
        project,
        a={"history": HISTORY, "behavior": {"mustContain": ["shipped"]}},
        b={"history": HISTORY, "behavior": {"mustNotContain": ["shipped"], "maxToolCalls": 0}},
        c={"history": HISTORY, "behavior": {"minToolCalls": 1}},
    )
    found = trials(project)
    assert [trial["outcome"] for trial in found] == ["failed", "passed", "failed"]
    assert len(transcript(project, found[0])["history"]) == 5
    assert "history: assistant" in project.ok("eval", "show", found[0]["trial"]).out


def test_the_grader_gets_it_apart_from_the_conversation(project, server):
    verdict = '{"reason": "Yes.", "passed": true}'
    server.answer = lambda request: verdict if "You grade" in request.system else "Hello."
    assert run(add_tests(project, a={"history": HISTORY, "rubric": "Is kind."})).code == 0
    record = json.loads(server.requests[-1].said[0])
    assert record["history"][1]["output"] == "lost"
    assert [message["text"] for message in record["conversation"]] == ["Hi", "Hello."]
    assert "neither credit nor blame" in server.requests[-1].system


def test_a_script_starts_at_the_first_turn(project):
    project.write({"script.yaml": "conversations: [{when: Hi, replies: [Hello.]}]"})
    assert run(add_tests(project, a={"history": HISTORY}), model="script/script.yaml").code == 0


def test_another_history_is_another_trial(project, server):
    trials(add_tests(project, a={"history": HISTORY}))
    trials(project, "--reuse")
    assert len(server.requests) == 1
    trials(add_tests(project, a={"history": HISTORY[:3]}), "--reuse")
    assert len(server.requests) == 2


def test_a_function_gets_it_in_chat_form_and_must_read_it(project):
    got = []

    def deaf(chat):
        for _ in chat.turns():
            chat.reply(f"Hello. {chat.prompt.text}")

    def reading(chat):
        chat.history.clear()
        got.append(chat.history)
        deaf(chat)

    add_tests(project, a={"history": HISTORY}, b={})
    first, second = evals.run(root=project.path, harness=deaf).trials
    assert "did not read the test's `history`" in first.error
    assert second.outcome == "passed"
    assert evals.run(root=project.path, harness=reading, concurrency=1).ok
    assert got == [HISTORY, []]


CALLING = {"role": "assistant", "tool_calls": [asks("a")]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "x"}
BAD_CALL = {"id": "a", "function": {"name": "lookup", "arguments": "[1]"}}


@pytest.mark.parametrize(
    ("history", "line", "message"),
    [
        ([by_role("human", "Hi")], 4, "is not one of user, assistant, tool"),
        ([by_role("system", "Be kind.")], 4, "the system prompt is the one under test"),
        ([{"content": "Hi"}], 4, "has no `role`"),
        ([by_role("user", " ")], 4, "says nothing"),
        (["Hi"], 4, "expected a mapping"),
        ([RESULT], 4, "is the result of no call"),
        ([by_role("user", "Hi"), RESULT], 5, "is the result of no call"),
        ([CALLING, RESULT, RESULT], 6, "is the result of no call"),
        ([CALLING, by_role("user", "Hi")], 4, "the call a has no result"),
        ([CALLING | {"role": "user"}, RESULT], 4, "the user calls no tools"),
        ([CALLING | {"tool_calls": [asks("a")] * 2}, RESULT], 4, "two calls have one `id`"),
        ([CALLING | {"tool_calls": [BAD_CALL]}, RESULT], 4, "is not a JSON object"),
        ([by_role("user", [{"type": "image_url"}])], 4, "is not one of text"),
    ],
)
def test_a_mistake_is_placed(project, history, line, message):
    entries = "".join(f"  - {json.dumps(entry)}\n" for entry in history)
    project.write({"evals/tests/a.yaml": f"prompt: Hi\nanswer: Hello.\nhistory:\n{entries}"})
    result = run(project)
    assert result.code == 2
    assert message in result.err
    assert f"a.yaml:{line}" in result.err


def as_csv(rows):
    table = io.StringIO()
    csv.writer(table).writerows([["id", "log"], *([i, log and json.dumps(log)] for i, log in rows)])
    return table.getvalue()


def as_jsonl(rows):
    return "\n" + "".join(json.dumps({"id": name, "log": log}) + "\n" for name, log in rows)


@pytest.mark.parametrize(("name", "write"), [("rows.csv", as_csv), ("rows.jsonl", as_jsonl)])
def test_a_cell_may_hold_all_of_it(project, server, name, write):
    add_tests(project, a={"dataset": name, "history": "{{ log }}"})
    project.write({f"evals/tests/{name}": write([("long", HISTORY), ("none", None)])})
    assert run(project, "--concurrency", 1).code == 0
    assert [request.results for request in server.requests] == [["lost", "shipped"], []]
    project.write({f"evals/tests/{name}": write([("long", HISTORY), ("bad", [RESULT])])})
    assert f"{name}:3" in run(project).err
