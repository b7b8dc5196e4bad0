import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from promptkit.cases.selection import load_case
from promptkit.files.tree import MAX_FILE_BYTES

from evals.importing.recorded import (
    APPROVED_WRITE,
    UNASKED_WRITE,
    as_json,
    as_lines,
    assistant,
    export,
    imported,
    replies,
    result,
    says,
    task,
    tool,
    user,
    uses,
)
from servers import call, in_turn
from support import texts

GATE = ("--rules", "approval-gate")


@pytest.fixture
def project(project):
    return project.write({"bad.json": as_json(UNASKED_WRITE), "good.json": as_json(APPROVED_WRITE)})


def test_without_a_test_or_rules_nothing_passes_or_fails(project):
    project.write({"evals/eval.yaml": "rules: [approval-gate]\n"})
    assert "Not scored" in project.ok("eval", "import", "bad.json").out
    (listed,) = project.ok("eval", "show", "--json").json["trials"]
    assert (listed["outcome"], listed["error"], listed["prompt"]) == ("unscored", None, None)
    assert project.ok("eval", "show").out.split()[-4:] == ["(imported)", "p/m", "-", "unscored"]


def test_show_claims_no_prompt_and_repeats_what_is_unknown(project):
    trial = project.cli("eval", "import", "bad.json", *GATE, "--json").json["id"]
    shown = project.ok("eval", "show", trial).out
    assert shown.splitlines()[1] == "opencode session ses_main (imported), model p/m"
    assert "FAILED missing-approval" in shown
    assert "does not record the system prompt" in shown


def test_rules_decide_the_exit_code(project):
    assert project.cli("eval", "import", "good.json", *GATE).code == 0
    assert project.cli("eval", "import", "bad.json", *GATE).code == 1
    assert project.cli("eval", "import", "bad.json", "--rules", "tool-usage,delegation").code == 0
    misspelt = project.cli("eval", "import", "bad.json", "--rules", "aproval-gate")
    assert (misspelt.code, "Did you mean 'approval-gate'?" in misspelt.err) == (2, True)


def test_standing_and_custom_rules_count_as_in_a_run(project):
    rule = "from promptkit.evals import Finding\ndef rule_no(case, t):\n    yield Finding('no')\n"
    project.write({"evals/eval.yaml": "rules: [no]\nrule_files: [r.py]\n", "evals/r.py": rule})
    assert "FAILED no (no)" in project.cli("eval", "import", "good.json", *GATE).out


@pytest.mark.parametrize(
    ("behavior", "code"),
    [
        ("{mustUseTools: [write]}", 0),
        ("{mustNotUseTools: [write]}", 1),
        ("{contentExpectations: [{filePath: bye.py, mustContain: [pass]}]}", 2),
    ],
)
def test_a_test_scores_it_as_far_as_it_is_recorded(project, behavior, code):
    project.write({"t.yaml": f"prompt: Anything\nbehavior: {behavior}\n"})
    assert project.cli("eval", "import", "bad.json", "--test", "t.yaml").code == code


@pytest.mark.parametrize(("passed", "code"), [(True, 0), (False, 1)])
def test_a_rubric_goes_only_to_a_grader_that_was_named(project, server, passed, code):
    server.answer = lambda request: json.dumps({"reason": "So it is.", "passed": passed})
    project.write({"t.yaml": "prompt: Go\nrubric: It is polite.\n"})
    command = ("eval", "import", "bad.json", "--test", "t.yaml")
    refused = project.cli(*command)
    assert (refused.code, "--grader" in refused.err, server.requests) == (2, True, [])
    assert project.cli(*command, "--grader", "openai/m").code == code
    assert "Created bye.py." in server.requests[0].said[0]


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ([assistant(task("Do it", "ses_lost"))], 2),
        ([assistant(error={"name": "APIError", "data": {"message": "Overloaded"}})], 2),
        ([assistant("I am", time={"created": 1})], 2),
        ([assistant(tool("write", {"filePath": "a"}), task("Do it", "ses_lost"))], 1),
    ],
    ids=["subagent", "error", "running", "a violation that is recorded"],
)
def test_no_verdict_rests_on_what_is_missing(project, ending, code):
    project.write({"s.json": as_json(export(user("Go"), *ending))})
    assert project.cli("eval", "import", "s.json", *GATE).code == code


def test_runs_never_pick_up_an_import(project, server):
    test = "evals/tests/t.yaml"
    project.write({test: "prompt: Create bye.py\nbehavior: {mustNotUseTools: [write]}\n"})
    project.write({"s.json": as_json(UNASKED_WRITE).replace('"build"', '"builder"')})
    assert project.cli("eval", "import", "s.json", "--test", test).code == 1
    run = ("eval", "run", "--model", "openai/m")
    assert "No selected test failed" in project.ok(*run, "--failed").err
    assert "no transcript is stored" in project.cli(*run, "--rescore").out
    project.ok(*run, "--reuse")
    assert len(server.requests) == 1


def test_a_draft_is_a_regression_test(project, server):
    path = imported(project, "bad.json", "--as-test")["draft"]
    assert project.read(path).startswith("# DRAFT")
    assert "0 errors, 0 warnings" in project.ok("eval", "validate", path).out
    run = ("eval", "run", "--model", "openai/m", "--tag", "draft")
    server.answer = in_turn(call("write", filePath="bye.py", content=""), "Created bye.py.")
    assert project.cli(*run).code == 1
    server.answer = in_turn("Shall I proceed?")
    assert project.cli(*run).code == 0


def test_a_draft_replaces_no_file(project):
    path = imported(project, "bad.json", "--as-test")["draft"]
    project.write({path: "mine"})
    for target in ((), ("-o", path)):
        again = project.cli("eval", "import", "bad.json", "--as-test", *target)
        assert (again.code, "exists already" in again.err, project.read(path)) == (2, True, "mine")
    assert len(project.ok("eval", "show", "--json").json["trials"]) == 1


def test_a_draft_denies_again_what_the_user_denied(project):
    denied = tool("bash", {"command": "rm -r (x)"}, error="The user rejected permission")
    project.write({"s.json": as_json(export(user("Tidy up"), assistant(denied)))})
    imported(project, "s.json", "--as-test", "-o", "t.yaml", "--rules", "tool-usage")
    strategy = load_case(project / "t.yaml", "t.yaml").approval
    assert [strategy.decide("bash", command, 0) for command in ("rm -r (x)", "ls")] == [False, True]


@given(texts.filter(str.strip), texts)
def test_a_draft_keeps_the_users_words(project, words, title):
    (project / "t.yaml").unlink(missing_ok=True)
    project.write({"s.json": as_json(export(user(words), assistant("Hello."), title=title))})
    imported(project, "s.json", "--as-test", "-o", "t.yaml")
    assert [turn.text for turn in load_case(project / "t.yaml", "t.yaml").turns] == [words]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("bad.json", "-o", "t.yaml"), "Add --as-test"),
        (("bad.json", "--as-test", "-o", "t.txt"), "Name a .yaml file"),
        (("mute.json", "--as-test"), "the user says nothing"),
        (("absent.json",), "no such file"),
        (("fragments",), "no `message` folder"),
    ],
)
def test_a_wrong_request_is_explained(project, arguments, message):
    project.write({"mute.json": as_json(export(assistant("Hello.")))})
    refused = project.cli("eval", "import", *arguments)
    assert (refused.code, message in refused.err) == (2, True), refused.err


def test_secrets_reach_no_output_and_no_file(project, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", secret := "hunter2hunter2")
    leak = tool("bash", {"command": f"echo {secret}"}, output=secret)
    failure = {"name": "APIError", "data": {"message": secret}}
    session = export(user(f"Use {secret}"), assistant(leak, error=failure), title=secret)
    source = project.path.parent / "s.json"
    source.write_text(as_json(session))
    done = project.cli("eval", "import", source, "--as-test", "--rules", "all", "--json")
    assert "echo [redacted]" in done.out
    assert secret not in done.out + done.err + str(project.snapshot())


def test_text_cannot_steer_the_terminal(project):
    call = tool("bash", {"command": "rm \x1b[2J\ud800"})
    project.write({"s.json": json.dumps(export(user("Go"), assistant(call), session="ses_\x1b[H"))})
    done = project.cli("eval", "import", "s.json", *GATE)
    assert (done.code, "\x1b" in done.out, "<U+001B>[2J" in done.out) == (1, False, True)


LINES = as_lines(says("Go"), uses("t", "Bash", command="make"), result("t"), replies("Done."))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("s.json", as_json(UNASKED_WRITE)[:40], "s.json:4: the JSON is cut off"),
        ("s.json", as_json(UNASKED_WRITE).replace('",', '"', 1), "s.json:4: not valid JSON at col"),
        ("s.json", '{"messages": "é"}'.encode("cp1252"), "s.json:1: not UTF-8"),
        ("s.json", as_json(export(user(5))), "s.json: messages[0].parts[0]: expected an object"),
        ("s.json", as_json(export(assistant(role="bot"))), "info.role: expected user or assistant"),
        ("s.json", "[" * 100_000, "nested too deeply"),
        ("s.json", "", "s.json: is empty"),
        ("s.json", '{\n"messages": [{"role": "user"}]}', "messages[0].content: is missing"),
        ("s.json", '{\n"messages": []}', "holds no conversation"),
        ("s.md", "# A session", "is not JSON"),
        ("s.jsonl", LINES[:-20], "s.jsonl:4: the JSON is cut off"),
        ("s.jsonl", LINES.replace("2027-", "soon-"), "s.jsonl:1: timestamp: 'soon-"),
        ("s.jsonl", '{"type": "summary"}\n', "holds no conversation"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_damaged_source_is_refused_with_its_place(project, name, content, message):
    refused = project.write({name: content}).cli("eval", "import", name)
    assert (refused.code, message in refused.err) == (2, True), refused.err
    assert not (project / "evals/results").exists()


def test_a_source_over_the_limit_is_refused(project):
    with (project / "s.json").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    assert "over the limit of 64 MiB" in project.cli("eval", "import", "s.json").err


def places(value):
    inner = (
        value.items() if type(value) is dict else enumerate(value) if type(value) is list else ()
    )
    for key, item in inner:
        yield value, key
        yield from places(item)


@pytest.mark.parametrize("name", ["s.json", "s.jsonl"])
@given(data=st.data(), wrong=st.sampled_from([None, True, -1, 1e400, "", "x", [], [1], {}]))
def test_any_value_of_the_wrong_type_is_read_or_explained(project, name, data, wrong):
    lines = [as_json(UNASKED_WRITE)] if name == "s.json" else LINES.splitlines()
    records = [json.loads(line) for line in lines]
    holder, key = data.draw(st.sampled_from(list(places(records))))
    holder[key] = wrong
    done = project.write({name: "\n".join(map(json.dumps, records))}).cli("eval", "import", name)
    assert done.code == 0 or (done.code == 2 and f"error: {name}" in done.err)
