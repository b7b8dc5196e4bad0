"""Reading an application's logs."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import promptkit
from promptkit.cases.selection import select_cases

from evals.importing.logged import (
    answer,
    as_jsonl,
    claude,
    completion,
    content,
    exchange,
    function_call,
    reply,
    response,
    said,
    user,
)
from evals.importing.recorded import as_json, gaps, imported, text
from evals.importing.test_import_command import places

SYSTEM = "You handle refunds.\nBe brief.\n"
CHAT = [
    {"role": "developer", "content": [text(SYSTEM)]},
    user([text("Refund 7 and 8.")]),
    reply("<think>Hm.</think>Looking.", ("a", "Find", {"n": 7}), ("b", "Find", {"n": 8})),
    answer("b", [text("Open.")]),
    answer("a", "Paid."),
    reply("Done.", reasoning_content="Hm."),
]
THOUGHT = {"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "Hm."}]}
ITEMS = [
    user([{"type": "input_text", "text": "Refund 7 and 8."}]),
    *response(THOUGHT, said("Looking."))["output"],
    *(function_call("a", "Find", {"n": 7}), function_call("b", "Find", {"n": 8})),
    {
        "type": "function_call_output",
        "call_id": "b",
        "output": [{"type": "input_text", "text": "Open."}],
    },
    {"type": "function_call_output", "call_id": "a", "output": "Paid."},
]
RESPONSES = response(THOUGHT, said("Done."), instructions=SYSTEM) | {"input": ITEMS}
CLAUDE = {
    "system": [text(SYSTEM[:9], cache_control={"type": "ephemeral"}), text(SYSTEM[9:])],
    "messages": [
        user("Refund 7 and 8."),
        claude(
            {"type": "thinking", "thinking": "Hm.", "signature": "s"},
            {"type": "redacted_thinking", "data": "x"},
            text("Looking."),
            {"type": "tool_use", "id": "a", "name": "Find", "input": {"n": 7}},
            {"type": "tool_use", "id": "b", "name": "Find", "input": {"n": 8}},
            stop="tool_use",
        ),
        user(
            [
                {"type": "tool_result", "tool_use_id": "b", "content": [text("Open.")]},
                {"type": "tool_result", "tool_use_id": "a", "content": "Paid.", "is_error": False},
            ]
        ),
        claude(text("Do"), text("ne.")),
    ],
}
CONTENT = (
    [("user", "Refund 7 and 8."), ("assistant", "Looking."), ("assistant", "Done.")],
    [("Find", {"n": 7}, "ok", "Paid."), ("Find", {"n": 8}, "ok", "Open.")],
)
ASKED = {"model": "m", "messages": CHAT[:-1], "tool_choice": "auto", "function_call": "auto"}
PAIR = {"request": ASKED, "response": completion(CHAT[-1])}
METADATA = {
    "id": "m1",
    "traceId": "t",
    "created_at": "2026-01-01",
    "@timestamp": "now",
    "ms": 1.5,
    "usage": {"details": {"cached": 1}},
    "toolCalls": [],
    "error": None,
    "note": "",
    "metadata": {"channel": "web"},
    "extra": {"span_id": "s"},
    "finish_reason": "stop",
}
FILES = {
    "pair.json": as_json(PAIR),
    "beside.json": as_json(ASKED | {"response": PAIR["response"]}),
    "choices.json": as_json(ASKED | PAIR["response"]),
    "repeated.json": as_json(PAIR | {"request": {"messages": CHAT}}),
    "text.json": as_json(ASKED | {"response": "Done."}),
    "claude-pair.json": as_json({"request": ASKED, "response": CLAUDE["messages"][-1]}),
    "responses-pair.json": as_json(
        {"request": {"input": ITEMS}, "response": response(said("Done."), instructions=SYSTEM)}
    ),
    "metadata.json": as_json(METADATA | {"messages": [each | METADATA for each in CHAT]}),
    "bare.json": as_json(CHAT),
    "request.json": json.dumps({"model": "m", "messages": CHAT, "input": "7", "output": "Done."}),
    "lines.jsonl": as_jsonl(*CHAT),
    "lines.log": as_jsonl(*CHAT).replace("\n", "\r"),
    "indented.jsonl": as_json({"messages": CHAT}),
    "responses.json": as_json(RESPONSES),
    "items.jsonl": as_jsonl({"role": "system", "content": SYSTEM}, *ITEMS, said("Done.")),
    "claude.json": as_json(CLAUDE),
    "claude-text.json": as_json(CLAUDE | {"system": SYSTEM}),
}


@pytest.fixture
def project(project):
    files = {"fragments/shop.md": SYSTEM, "profiles/shop.yaml": "fragments: [shop]\n"}
    project.write(files | {"t.yaml": "prompt: Go\nbehavior: {mustNotContain: [Sorry]}\n"})
    project.ok("pin", "update")
    return project


def read(project, log, *options):
    return imported(project.write({"log.json": as_json(log)}), "log.json", *options)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_form_gives_the_same_conversation_and_pin(project, name, encoding):
    saved = FILES[name] if encoding == "utf-8" else f"\n{FILES[name]}".replace("\n", "\r\n\r\n")
    document = imported(project.write({name: saved.encode(encoding)}), name, "--test", "t.yaml")
    assert (content(document), gaps(document), document["outcome"]) == (CONTENT, "", "passed")
    (found,) = document["ran_on"]
    assert (found["exact"], [match["prompt"] for match in found["matches"]]) == (True, ["shop"])


@pytest.mark.parametrize(
    "log",
    [
        [user("Go"), reply(refusal="No.")],
        [user("Go"), {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}],
        response(said("No.", "refusal")) | {"input": "Go"},
        [user("Go"), claude(text("No."), stop="refusal")],
    ],
)
def test_a_refusal_is_a_reply(project, log):
    assert content(read(project, log)) == ([("user", "Go"), ("assistant", "No.")], [])


CUSTOM = {"id": "a", "type": "custom", "custom": {"name": "f", "input": "{"}}
USE = {"type": "tool_use", "id": "a", "name": "f", "input": {}}


@pytest.mark.parametrize(
    ("messages", "made"),
    [
        (
            [
                reply(function_call={"name": "f", "arguments": ""}),
                {"role": "function", "name": "f", "content": "1"},
            ],
            [({}, "ok", "1")],
        ),
        ([reply(tool_calls=[CUSTOM]), answer("a", "1")], [({"input": "{"}, "ok", "1")]),
        (
            [
                {"type": "custom_tool_call", "call_id": "a", "name": "f", "input": "{"},
                {"type": "custom_tool_call_output", "call_id": "a", "output": "1"},
            ],
            [({"input": "{"}, "ok", "1")],
        ),
        (
            [claude(USE), user([{"type": "tool_result", "tool_use_id": "a", "is_error": True}])],
            [({}, "failed", "")],
        ),
        ([claude(USE), answer("a", "1") | {"status": "error"}], [({}, "failed", "1")]),
        (
            [reply(None, ("a", "f", {}), ("a", "f", {})), answer("a", "1"), answer("a", "2")],
            [({}, "ok", "1"), ({}, "ok", "2")],
        ),
        (
            [
                reply(None, ("a", "f", {})),
                user("So?"),
                reply(None, ("a", "f", {})),
                answer("a", "2"),
            ],
            [({}, "unknown", ""), ({}, "ok", "2")],
        ),
    ],
    ids=["function_call", "custom", "custom item", "is_error", "status", "one id", "no result"],
)
def test_each_call_gets_its_own_result(project, messages, made):
    _, found = content(read(project, [user("Go"), *messages, reply("Done.")]))
    assert found == [("f", *call) for call in made]


IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
AUDIO = {"id": "a", "data": "", "expires_at": 0, "transcript": "Sorry"}


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        ([user([text("See"), IMAGE]), reply("Yes.")], "1 part of the type 'image_url'"),
        ([user([{"type": "text", "content": "See"}]), reply("Yes.")], "of the type 'text'"),
        (exchange(("f", {}, [IMAGE])), "'image_url'"),
        ([user("Go"), claude(SEARCH, text("Yes."))], "'server_tool_use'"),
        ([user("Go"), {"type": "item_reference", "id": "m"}, said("Yes.")], "'item_reference'"),
        ([user("Go"), reply("Yes.", audio=AUDIO)], "'audio'"),
        (exchange(("f", '{"n": ', "Bad.")), "arguments that cannot be read"),
        (exchange(("f", "[1]", "Bad.")), "arguments that cannot be read"),
        (exchange(("f", '{"n":' * 40 + "1" + "}" * 40, "")), "arguments that cannot be read"),
        (exchange(("f", "[" * 100_000, "")), "arguments that cannot be read"),
        ([user("Go"), answer("a", "1"), reply("Yes.")], "whose call is not in the log"),
        ([user("Go"), claude(text("Ye"), stop="max_tokens")], "cut off"),
        (response(said("Ye"), status="incomplete") | {"input": "Go"}, "cut off"),
        (response(said("Yes."), previous_response_id="r0") | {"input": "Go"}, "continues"),
        (response(said("Yes."), conversation={"id": "c"}) | {"input": "Go"}, "continues"),
        (response(THOUGHT) | {"input": "Go"}, "unfinished"),
        ([user("Go"), reply("Wait.", ("a", "f", {}))], "unfinished"),
        ([user("Go"), reply("Yes.", toolCalls=[CUSTOM])], "under 'toolCalls'"),
        ([user("Go"), reply("Yes.", action="refund")], "under 'action'"),
        ([user("Go"), reply("Yes.", did={"refund": {"id": "7"}})], "under 'did'"),
        ([user("Go"), reply("Yes.", metadata={"calls": [USE]})], "under 'metadata'"),
        ([user("Go") | {"tool_calls": [CUSTOM]}, reply("Yes.")], "under 'tool_calls'"),
        ({"messages": CHAT, "tool_usage": [USE]}, "under 'tool_usage'"),
        ({"messages": CHAT, "function_call": {"name": "f", "arguments": ""}}, "'function_call'"),
        ({"messages": CHAT, "input": ITEMS}, "under 'input'"),
        ({"messages": CHAT, "response": {"body": PAIR["response"]}}, "under 'body'"),
        ({"messages": CHAT, "choices": [{"delta": reply("Sorry")}]}, "under 'delta'"),
        ({"messages": CHAT, "choices": [{"message": reply("Yes.")}] * 2}, "but the first"),
        ({"messages": CHAT, "output": [function_call("c", "f", {})]}, "unfinished"),
        ([user("Go"), reply("Ye", finish_reason="length")], "cut off"),
        ({"messages": CHAT, "response": completion(CHAT[-1], "content_filter")}, "cut off"),
    ],
)
def test_what_cannot_be_carried_over_is_named_and_nothing_passes(project, log, reason):
    project.write({"log.json": as_json(log)})
    done = project.cli("eval", "import", "log.json", "--test", "t.yaml")
    assert (done.code, reason in done.out.partition("No verdict")[2]) == (2, True), done.out


def test_a_call_without_a_result_meets_no_check(project):
    log = [user("Go"), reply(None, ("a", "f", {})), reply("Done.")]
    project.write({"log.json": as_json(log), "t.yaml": "prompt: Go\nbehavior: {mustCall: f}\n"})
    assert project.cli("eval", "import", "log.json", "--test", "t.yaml").code == 2


@pytest.mark.parametrize("arguments", [{}, "{"])
@pytest.mark.parametrize("times", [0, 1])
def test_a_call_in_a_stored_response_counts_once(project, arguments, times):
    last = reply("Wait.", ("a", "f", arguments))
    log = {"messages": [user("Go"), *[last] * times], "response": completion(last, "tool_calls")}
    assert [call[0] for call in content(read(project, log))[1]] == ["f"]


@pytest.mark.parametrize(
    ("beside", "files"),
    [
        ({"tools": [{"type": "function", "function": {"name": "Refund"}}]}, {}),
        ({"tools": [{"name": "refund", "input_schema": {}}]}, {}),
        ({"functions": [{"name": "refund"}]}, {}),
        ({}, {"evals/eval.yaml": "read_only_tools: [refund]\n"}),
        (
            {},
            {
                "profiles/a.yaml": "fragments: [shop]\ntool_schemas: tools.json\n",
                "profiles/broken.yaml": "fragments: [gone]\n",
                "fragments/tools.json": '[{"name": "refund", "input_schema": {"type": "object"}}]',
            },
        ),
    ],
)
def test_a_tool_is_known_from_the_log_or_the_project(project, beside, files):
    test = "prompt: Go\nbehavior: {mustNotCall: [refund]}\n"
    project.write({"l.json": as_json(exchange()), "t.yaml": test})
    done = project.cli("eval", "import", "l.json", "--test", "t.yaml")
    assert (done.code, "under `tools`" in done.out, "'read'" in done.out) == (2, True, False)
    log = {"messages": exchange()} | beside
    assert read(project.write(files), log, "--test", "t.yaml")["outcome"] == "passed"


def test_a_tool_is_known_from_a_call_elsewhere_in_the_file(project):
    logs = as_jsonl(exchange(), exchange(("refund", {}, "")))
    project.write({"l.jsonl": logs, "t.yaml": "prompt: Go\nbehavior: {mustNotCall: [refund]}\n"})
    assert "1 failed, 1 passed" in project.cli("eval", "import", "l.jsonl", "--test", "t.yaml").out


@pytest.mark.parametrize("name", ["l.jsonl", "l.log"])
@pytest.mark.parametrize(
    "first",
    [
        '{"type": "meta", "sessionId": "s"}',
        '{"type": "error", "message": "timeout"}',
        '{"type": "user", "message": {"content": "Go"}}',
        '{"role": "admin"}',
        '{"timestamp": 1, "instructions": "Go"}',
        "Starting",
    ],
)
def test_a_foreign_first_line_spoils_no_other(project, name, first):
    done = project.write({name: f"{first}\n{as_jsonl(CHAT)}"}).cli("eval", "import", name, "--json")
    assert [*map(content, done.json["imported"])] == [CONTENT]
    assert (done.code, [problem["line"] for problem in done.json["problems"]]) == (2, [1])


@pytest.mark.parametrize("save", [as_json, lambda records: as_jsonl(*records)])
def test_messages_under_another_key_get_the_remedy(project, save):
    project.write({"l.json": save([{"info": {"task": 1}, "traj": CHAT}] * 2)})
    refused = project.cli("eval", "import", "l.json")
    assert (refused.code, "under the key `messages`" in refused.err) == (2, True), refused.err


@pytest.mark.parametrize("home", ["evals", "evals/tests"])
def test_a_draft_stays_beside_the_projects_tests(project, home):
    mine = {f"{home}/mine.yaml": "prompt: Go\nanswer: Done.\n"}
    draft = read(project.write(mine if home == "evals" else {}), CHAT, "--as-test")["draft"]
    assert draft.startswith(f"{home}/imported/")
    assert len(select_cases(project.write(mine) / "evals").cases) == 2


def test_tools_are_the_applications_whatever_their_names(project):
    project.write({"log.json": as_json(exchange(("read", {}, ""), ("Task", {}, "")))})
    command = ("eval", "import", "log.json", "--rules", "approval-gate")
    assert project.cli(*command).code == 1
    project.write({"evals/eval.yaml": "read_only_tools: [read, Task]\n"})
    assert project.cli(*command).code == 0


def test_bad_lines_are_named_and_the_rest_are_imported(project):
    lines = [
        *(b'{"messages": [{"ro', b'{"level": "info"}', json.dumps(CHAT).encode(), b""),
        *(
            b'[{"role": "bot", "content": ""}]',
            b"7",
            b"[" * 100_000,
            b'[{"role": "user", "content": "\xe9"}]',
        ),
        *(json.dumps(log).encode() for log in (CLAUDE, RESPONSES)),
    ]
    done = project.write({"l.jsonl": b"\n".join(lines)}).cli("eval", "import", "l.jsonl", "--json")
    assert (done.code, [*map(content, done.json["imported"])]) == (2, [CONTENT] * 3)
    assert [problem["line"] for problem in done.json["problems"]] == [1, 2, 5, 6, 7, 8]
    shown = project.cli("eval", "import", "l.jsonl")
    assert "error: l.jsonl:5: messages[0].role: expected user" in shown.err
    assert "log session l.jsonl:9 (imported), model claude-x" in shown.out
    assert shown.out.endswith("Imported 3 of 9 conversations, 3 unscored.\n")


def test_a_json_list_holds_many_and_the_worst_verdict_is_the_exit_code(project):
    logs = [CHAT, CLAUDE, [user("Go"), reply("Sorry")]]
    command = ("eval", "import", "l.json", "--test", "t.yaml")
    done = project.write({"l.json": as_json(logs)}).cli(*command)
    assert (done.code, "3 of 3 conversations, 1 failed, 2 passed" in done.out) == (1, True)
    done = project.write({"l.json": as_json([*logs, {}])}).cli(*command)
    assert (done.code, "l.json: [3]: holds no conversation" in done.err) == (2, True)
    refused = project.cli(*command, "--as-test", "-o", "d.yaml")
    assert (refused.code, "--output names one file" in refused.err) == (2, True)


@pytest.mark.parametrize(
    ("name", "saved", "message"),
    [
        ("l.jsonl", as_jsonl(*CHAT)[:-9], "l.jsonl:6: the JSON is cut off"),
        ("l.jsonl", as_jsonl(user("Go"), user(7)), "l.jsonl:2: content: expected a list"),
        ("l.json", as_json(CHAT)[:-9], "Repair the JSON"),
    ],
)
def test_one_conversation_with_a_damaged_message_is_refused(project, name, saved, message):
    refused = project.write({name: saved}).cli("eval", "import", name)
    assert (refused.code, refused.out, message in refused.err) == (2, "", True), refused.err


@pytest.mark.parametrize("log", [CHAT, RESPONSES, CLAUDE, PAIR])
@given(data=st.data(), wrong=st.sampled_from([None, True, -1, 1e400, "", "x", [], [1], {}]))
def test_any_value_of_the_wrong_type_is_read_or_explained(project, log, data, wrong):
    log = json.loads(json.dumps(log))
    holder, key = data.draw(st.sampled_from(list(places(log))))
    holder[key] = wrong
    (project / "d.yaml").unlink(missing_ok=True)
    project.write({"l.json": json.dumps(log)})
    done = project.cli("eval", "import", "l.json", "--as-test", "-o", "d.yaml")
    assert done.code == 0 or (done.code == 2 and "error: l.json" in done.err), done.err


def test_a_prompt_is_found_with_its_variables_filled_in(project):
    template = "Help {{ name }}.\nIt is {{day}}. Say {{ other }}.\n"
    project.append("profiles/shop.yaml", "variables: [name, day]\n")
    project.write({"fragments/shop.md": template}).ok("pin", "update")
    project.commit().write({"fragments/shop.md": "{{ name }}{{ day }}\n"}).ok("pin", "update")
    sent = "Help Al.\nBo.\nIt is May. Say {{ other }}.\n"
    systems = (sent, sent.strip(), sent.replace("It is", "It was"), sent + "More.", "Do " + sent)
    logs = [{"system": system, "messages": exchange()} for system in systems]
    found = [document["ran_on"][0] for document in read(project, logs)["imported"]]
    assert [(f["rendered"], len(f["matches"])) for f in found] == [(True, 1)] * 2 + [(False, 0)] * 3
    assert "now), with its variables filled in" in project.ok("eval", "import", "log.json").out


def test_a_template_is_found_by_its_system_message(project):
    source = (
        "You help in a shop.\n{% for t in tools %}- {{ t }}\n{% endfor %}{% include 'end.md' %}"
    )
    files = {"fragments/shop.md": source, "fragments/end.md": "Be brief.\n", "fragments/q.md": "Hi"}
    profile = "jinja: true\nfragments: [shop, q]\nroles: {q: user}"
    project.write(files | {"profiles/shop.yaml": profile}).ok("pin", "update")
    old = promptkit.load("shop", root=project.commit().path)
    project.write({"fragments/end.md": "Be kind.\n"}).ok("pin", "update")
    sent = old.messages(tools=["a", "b"])[0]["content"]
    logs = [{"system": system, "messages": exchange()} for system in (sent, sent + " More.")]
    found, other = (document["ran_on"][0] for document in read(project, logs)["imported"])
    assert [match["fingerprint"] for match in found["matches"]] == [old.fingerprint]
    assert other["matches"] == []


def test_secrets_reach_no_output_and_no_file(project, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", secret := "hunter2hunter2")
    log = [user([text(secret), {"type": secret}]), *exchange((secret, {secret: secret}, secret))]
    source = project.path.parent / "l.jsonl"
    record = {"system": secret, "model": secret, "tools": [{"name": secret}], secret: secret}
    source.write_text(as_jsonl(record | {"messages": log}, [secret]))
    done = project.cli("eval", "import", source, "--as-test", "--json")
    assert "A secret was taken out" in project.read(done.json["imported"][0]["draft"])
    assert secret not in done.out + done.err + str(project.snapshot())
