"""Only what is known to be complete and checked can pass, and one trial cannot end a run."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import promptkit
from promptkit.evals.results.store import STORE

from evals.running import add_tests, run, trials
from servers import Reply, call, in_turn
from support import needs

PASSING = '{"reason": "It greets.", "passed": true}'


def graded_with(project, server, *grades):
    """The one trial of a test whose grader gives these replies in turn, and then the last again."""
    add_tests(project, one={"rubric": "Greets"}).write({"evals/eval.yaml": "grader: anthropic/m"})
    left = list(grades)

    def answer(request):
        if request.api != "anthropic":
            return "Hello"
        return left.pop(0) if len(left) > 1 else left[0]

    server.answer = answer
    (trial,) = promptkit.evals.run(root=project.path, model="openai/m").trials
    return trial


class TestGrades:
    prose = st.text('abc .:\n{}[]"', min_size=1, max_size=12).filter(str.strip)
    unusable = st.one_of(
        st.integers(1, len(PASSING) - 1).map(lambda end: PASSING[:end]),
        st.integers(1, len(PASSING) - 1).map(lambda start: PASSING[start:]),
        prose.map(lambda words: words + PASSING),
        prose.map(lambda words: PASSING + words),
        st.just(Reply(PASSING, cut_off=True)),
        st.sampled_from(["[{}]", '{{"grade": {}}}', '"{}"', "{0}\n{0}", "No. ```{}```"]).map(
            lambda frame: frame.format(PASSING)
        ),
        st.sampled_from(['"true"', "1", "[true]", 'false, "passed": true']).map(
            lambda value: PASSING.replace("true", value)
        ),
    )

    @given(grade=unusable)
    def test_none_that_is_cut_or_garbled_passes(self, project, server, grade):
        trial = graded_with(project, server, grade)
        assert (trial.outcome, "no clear verdict, twice" in trial.error) == ("error", True)

    def test_the_grader_is_asked_again_once_and_told_why(self, project, server):
        assert graded_with(project, server, "Passed!", PASSING).outcome == "passed"
        first, second = (json.loads(r.said[0]) for r in server.requests if r.api == "anthropic")
        assert "not one valid JSON object" in second.pop("note")
        assert second == first

    def test_the_error_gives_the_real_cause(self, project, server):
        error = graded_with(project, server, Reply(PASSING, cut_off=True)).error
        assert "cut off" in error
        assert "max_tokens" in error

    def test_it_sees_both_ends_of_a_long_output_and_what_is_left_out(self, project, server):
        add_tests(project, one={"rubric": "Reports the total"})
        project.write({"evals/workspace/log": "START\n" + "filler line\n" * 1500 + "TOTAL 3\n"})
        agent = in_turn(call("read", filePath="log"), "Hello")
        server.answer = lambda request: agent(request) if request.tools else PASSING
        assert run(project).code == 0
        record = json.loads(server.requests[-1].said[0])
        output = record["conversation"][1]["output"]
        assert output.startswith("1: START")
        assert output.endswith("TOTAL 3")
        assert record["left_out"][0].endswith("characters in the middle of an output of read")


class TestWhatIsNotChecked:
    @pytest.mark.parametrize(
        ("text", "reason"),
        [
            ("behavior: {mustContain: Hello, equals: '42'}", "behavior.equals: unknown key"),
            ("behavior: {expectedResponse: {contains: Hello, is: x}}", "is: unknown key"),
            ("behavior: {mustNotContain: [NULL, NaN]}", "mustNotContain[0]: YAML reads no value"),
            ("behavior:\n  mustContain: Hello\n  mustNotContain: #1\n", "YAML reads no value"),
            ("behavior: {mustContain: [Hello, '']}", "empty text"),
            ("behavior: {mustContain: Hello}\nmustNotContain: [Hello]", "at the top level"),
            ("behavior: {mustContain: Hello}\nrubrik: Is kind", "rubrik: unknown key"),
            ("behavior: {mustContain: Hello}\nassertions: [{type: is_json}]", "is not checked"),
            ("behavior: {mustContain: Hello}\nexpected: {exitCode: 0}", "exitCode: unknown key"),
            ("answer: Hello\nassert: [{type: contains}]", "t.yaml:3: assert: unknown key"),
            ("answer: Hello\nexpected_output: Bye", "Did you mean 'expected'?"),
            ("answer: Hello\nzzz: 1", "The nearest known key is"),
            ("answer: Hello\nattachments: [a.png]", "nothing is attached"),
            ("answer: Hello\napprovalStrategy: {type: smart, deny: [a]}", "deny: unknown key"),
            ("answer: Hello\napprovalStrategy: {type: auto-deny, config: {a: 1}}", "no config"),
            ("answer: Hello\nprompts: [{text: Hi, expect: Bye}]", "expect: unknown key"),
            ("behavior: {mustNotUseTools: [refund]}", "names the tool refund"),
            ("behavior: {mustUseTools: [refund]}", "names the tool refund"),
        ],
    )
    def test_has_no_verdict(self, project, server, text, reason):
        result = run(project.write({"evals/tests/t.yaml": f"prompt: Hi\n{text}"}), "--json")
        (trial,) = result.json["tests"]
        assert (result.code, trial["outcome"]) == (2, "error")
        assert reason in trial["error"]
        assert server.requests == [] or "names the tool" in reason

    @pytest.mark.parametrize("file", ["input.yaml", "annotations.yaml"])
    @pytest.mark.parametrize(("key", "outcome"), [("target", "error"), ("metadata", "passed")])
    def test_a_case_folder_is_held_to_the_same(self, project, server, file, key, outcome):
        files = {"input.yaml": "prompt: Hi\n", "annotations.yaml": "expected_mentions: Hello\n"}
        project.write({f"evals/tests/case-001/{name}": text for name, text in files.items()})
        server.answer = lambda request: "Hello"
        (trial,) = trials(project.append(f"evals/tests/case-001/{file}", f"{key}: Bye\n"))
        assert trial["outcome"] == outcome

    def test_a_key_that_asserts_nothing_stays_a_warning(self, project, server):
        behavior = {"mustContain": "Hello", "debug": True, "mustNotUseTools": ["WebFetch"]}
        result = run(add_tests(project, one={"behavior": behavior, "metadata": {"owner": "me"}}))
        assert (result.code, "behavior.debug: is not an assertion" in result.err) == (0, True)

    @pytest.mark.parametrize(("named", "called"), [("LS", "list"), ("refund", "refund")])
    def test_a_forbidden_tool_is_found_under_any_name(self, project, server, named, called):
        server.answer = in_turn(call(called), "Hello")
        (trial,) = trials(add_tests(project, one={"behavior": {"mustNotUseTools": [named]}}))
        assert trial["outcome"] == "failed"


class TestWhoseFault:
    def test_a_prompt_that_loops_compares_as_worse(self, project, server):
        add_tests(project, **{f"t{number}": {"prompt": f"Hi {number}"} for number in range(20)})
        project.write({"evals/eval.yaml": "max_steps: 2", "fragments/loop.md": "Go round."})
        project.write({"profiles/looper.yaml": "fragments: [loop]"})
        server.answer = lambda request: call("list") if "round" in request.system else "Hello"
        result = promptkit.evals.compare("builder", "looper", root=project.path, model="openai/m")
        assert (result.verdict, result.candidate.failed) == ("worse", 20)

    @pytest.mark.parametrize("ending", ["exit 125", "exit 1", "exit 0"])
    def test_a_container_that_never_started_is_an_error(self, project, server, ending):
        wrapper = ["sh", "-c", f"echo no daemon >&2; {ending}"]
        add_tests(project, one={}).write(
            {"evals/eval.yaml": json.dumps({"shell": {"wrapper": wrapper}})}
        )
        server.answer = in_turn(call("bash", command="ls"), "Hello")
        for _ in "12":
            (trial,) = trials(project, "--reuse")
            assert (trial["outcome"], trial["reused"]) == ("error", False)
            assert "did not start the command: no daemon" in trial["error"]

    @needs("bwrap")
    @pytest.mark.parametrize(
        ("size", "action"),
        [
            (300_000, call("read", filePath="a")),
            (1, call("write", filePath="b", content="x" * 300_000)),
            (1, call("bash", command="yes > b; rm b; exit 1")),
        ],
    )
    def test_a_full_disk_is_an_error(self, project, server, tmp_path, size, action):
        add_tests(project, one={}).write({"evals/workspace/a": "x" * size})
        server.answer = in_turn(action, "Hello")
        (small := tmp_path / "small").mkdir()
        mount = ("bwrap", "--dev-bind", "/", "/", "--size", "200000", "--tmpfs", small)
        command = ("promptkit", "eval", "run", "--model", "openai/m", "--unsafe-shell", "--json")
        (trial,) = project.run(*mount, *command, TMPDIR=str(small)).json["tests"]
        assert (trial["outcome"], "No space left" in trial["error"]) == ("error", True)


class TestOneTrialCannotEndTheRun:
    @pytest.mark.parametrize(
        ("action", "outcome"),
        [
            (call("write", filePath="a/" * 1500 + "x", content=""), "passed"),
            (call("glob", pattern="a/" * 1500 + "*"), "passed"),
            (call("bash", command="mkdir -p " + "a/" * 1500), None),
        ],
    )
    def test_by_a_deep_path(self, project, server, tmp_path, monkeypatch, action, outcome):
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        add_tests(project, deep={"prompt": "Dig"}, other={})
        server.answer = lambda r: action if r.said == ["Dig"] and not r.step else "Hello"
        deep, other = trials(project, "--unsafe-shell")
        assert (deep["outcome"], other["outcome"]) == (outcome or deep["outcome"], "passed")
        assert not list(tmp_path.glob("promptkit-*/"))

    @pytest.mark.parametrize("table", ["transcripts", "trials"])
    def test_by_a_damaged_row(self, project, server, table):
        run(add_tests(project, one={}, two={"prompt": "Hey"}))
        with closing(sqlite3.connect(project / STORE)) as store, store:
            store.execute(f"UPDATE {table} SET record = '{{\"events\": 1' WHERE test = 'one.yaml'")
        assert ("error" in project.ok("eval", "show").out) == (table == "trials")
        one, two = trials(project, "--reuse")
        assert ("damaged" in (one["error"] or ""), two["error"]) == (table == "transcripts", None)
        assert run(project, "--reuse").code == 0

    def test_by_a_slow_pattern(self, project, server):
        slow = {"filePath": "out", "mustMatch": "^(a|aa)+(a|aa)+\\1$"}
        add_tests(project, other={}, slow={"behavior": {"contentExpectations": [slow]}})
        server.answer = in_turn(call("write", filePath="out", content="a" * 200 + "!"), "Hello")
        other, slow = trials(project)
        assert (other["outcome"], slow["outcome"]) == ("passed", "error")
        assert "took over 1 s" in slow["error"]

    def test_by_a_rule_that_exits(self, project, server):
        rule = "def rule_leave(case, transcript):\n    raise SystemExit(0)\n"
        project.write({"evals/eval.yaml": "rule_files: mine.py", "evals/mine.py": rule})
        assert "raised SystemExit" in trials(add_tests(project, one={}))[0]["error"]

    def test_by_a_rule_that_hangs_and_sigterm_is_obeyed(self, project, server):
        rule = (
            "import pathlib, time\n"
            "def rule_hang(case, transcript):\n"
            "    pathlib.Path(case.id).touch()\n"
            "    time.sleep(600)\n"
        )
        project.write({"evals/eval.yaml": "rule_files: mine.py", "evals/mine.py": rule})
        add_tests(project, one={}, two={})
        command = [sys.executable, "-m", "promptkit", "eval", "run", "--model", "openai/m"]
        with subprocess.Popen(command, cwd=project.path, stdout=subprocess.PIPE) as process:
            try:
                deadline = time.monotonic() + 120
                while {"one", "two"} - {*os.listdir(project.path)}:
                    assert time.monotonic() < deadline, "one rule held up the other trial"
                    time.sleep(0.05)
                process.send_signal(signal.SIGTERM)
                assert process.wait(60) == 130
            finally:
                process.kill()


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ('Hello\n<tool_call>{"name": "write"}</tool_call>', "error"),
        ("Hello\n[TOOL_CALLS]write[ARGS]{}", "error"),
        ("Hello. Qwen writes `<tool_call>`.", "passed"),
        ("◁think▷Hello?◁/think▷Bye", "failed"),
    ],
)
@pytest.mark.parametrize("model", ["openai/m", "anthropic/m", "m"])
def test_what_a_server_left_unparsed_is_no_answer(project, server, reply, outcome, model):
    server.answer = lambda request: reply
    by_chat = ["--base-url", server.url] * (model == "m")
    (trial,) = trials(add_tests(project, one={}), *by_chat, model=model)
    assert trial["outcome"] == outcome


@pytest.mark.parametrize(
    "grader", ["deepseek/x", "azure/x", "bedrock/x", "vertex/x", "qwen/x", "x"]
)
def test_a_gateways_grader_stays_at_the_gateway(project, server, grader):
    add_tests(project, one={"rubric": "Greets"}).write({"evals/eval.yaml": f"grader: {grader}"})
    server.answer = lambda request: PASSING if request.body["model"] == grader else "Hello"
    assert run(project, "--base-url", server.url, model="m").code == 0
    assert [request.body["model"] for request in server.requests] == ["m", grader]


def test_tests_that_can_have_no_verdict_are_named_before_any_call(project, server):
    forbidding = {name: {"behavior": {"mustNotUseTools": [name]}} for name in ("refund", "refnd")}
    add_tests(project, key={"behavior": {"mustContain": "a", "equals": "b"}}, **forbidding)
    add_tests(project, files={"verify": "true"})
    project.write(
        {"fragments/tools.json": '[{"name": "refund", "input_schema": {"type": "object"}}]'}
    )
    project.append("profiles/builder.yaml", "tool_schemas: tools.json\n")
    planned = run(project, "--dry-run")
    assert "3 tests can have no verdict: files.yaml, key.yaml" in planned.out
    assert "refnd.yaml" in run(project, "--dry-run", "--json").json["no_verdict"]
    for said in (planned.err, "".join(map(str, project.cli("eval", "validate")))):
        assert ("tool refnd, which" in said, "tool refund, which" in said) == (True, False)
    assert server.requests == []


def test_junit_names_the_settings_that_were_not_applied(project, server):
    add_tests(project, one={}).write({"fragments/header.md": "---\npermissionMode: plan\n---\n"})
    run(project, "--junit", "run.xml")
    assert 'name="not_applied.permissionMode"' in project.read("run.xml")
    project.cli("eval", "compare", "builder", "qa", "--model", "openai/m", "--junit", "both.xml")
    assert "not applied: permissionMode" in project.read("both.xml")


@pytest.mark.parametrize(("upstream", "tokens"), [("RECITATION", 5), ("STOP", 32_000)])
def test_a_reply_that_was_cut_has_no_verdict_though_it_says_stop(project, server, upstream, tokens):
    choice = {"message": {"content": "Hello"}, "finish_reason": "stop"}
    body = {"choices": [choice | {"native_finish_reason": upstream}]}
    raw = json.dumps(body | {"usage": {"completion_tokens": tokens}}).encode()
    server.answer = lambda request: Reply(raw=raw)
    (trial,) = trials(add_tests(project, one={}), "--base-url", server.url, model="m")
    assert trial["outcome"] == "error"
    assert "RECITATION" in trial["error"] or "cut off at 32,000" in trial["error"]
