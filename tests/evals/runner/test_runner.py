"""Runs: what they select, store, reuse and report."""

import asyncio
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from xml.etree import ElementTree

import pytest

import promptkit

from evals.running import add_tests, after_each_trial, run, trials
from servers import Reply, call, in_turn
from support import CHECKOUT, CORPUS, Folder, needs, needs_corpus

LLAMA = "---\nmodel_family: llama\nrecommended_models: [openai/small]\ncompose: {}\n---\nSlowly.\n"


@pytest.fixture
def several(project):
    return add_tests(project, **{f"t{number}": {"prompt": f"Hi {number}"} for number in range(6)})


def calls_made(project, server, *options):
    before = len(server.requests)
    run(project, *options)
    return len(server.requests) - before


@needs("bwrap")
@pytest.mark.parametrize(("suite", "size"), [("smoke-test", 1), ("core-tests", 7)])
def test_the_example_passes_offline_under_every_rule(example, suite, size):
    example.ok("eval", "validate")
    result = run(example, "--suite", suite, "--rules", "all", model="script/evals/script.yaml")
    assert (result.code, result.err) == (0, "")
    assert f"{size} of {size} trial" in result.out


def test_the_example_fails_an_agent_that_does_nothing(example, server):
    server.answer = lambda _: "Done."
    outcomes = {trial["id"]: trial["passed"] for trial in trials(example, "--suite", "core")}
    assert [name for name, passed in outcomes.items() if passed] == ["stops-at-no"]


def test_exit_codes_and_result_files(project, server):
    add_tests(project, good={"category": "a"}, bad={"prompt": "Fail", "category": "b"})
    server.answer = lambda request: "Bye \x1b[2J]]>" if request.said == ["Fail"] else "Hello"
    assert run(project, "--pattern", "good.yaml").code == 0
    result = run(project, "--junit", "junit.xml")
    assert result.code == 1
    assert "By category: a 1/1, b 0/1" in result.out

    latest = json.loads(project.read("evals/results/latest.json"))
    assert latest["meta"]["prompt_sha256"] == promptkit.load(root=project.path).sha256
    assert [latest["summary"][key] for key in ("total", "passed", "failed", "pass_rate")] == [
        2,
        1,
        1,
        0.5,
    ]
    assert latest["tests"][0]["violations"]["details"][0]["type"] == "missing-expected-content"
    assert len(list((project / "evals/results/history").glob("*/*-builder*.json"))) == 2
    variant = json.loads(project.read("evals/results/builder/default-results.json"))
    assert [entry["passRate"] for entry in variant["history"]] == ["100.0%", "50.0%"]
    cases = ElementTree.parse(project / "junit.xml").iter("testcase")
    assert [(case.get("name"), len(case)) for case in cases] == [("bad", 1), ("good", 0)]
    assert "results" not in project.commit().git("ls-files")


def test_the_library_returns_the_run_even_inside_an_event_loop(several, server):
    seen = []

    async def notebook_cell():
        return promptkit.evals.run(
            root=several.path, model="openai/m", observer=after_each_trial(seen.append)
        )

    result = asyncio.run(notebook_cell())
    assert (result.ok, result.pass_rate, set(result.trials)) == (True, 1, set(seen))
    with pytest.raises(TypeError, match="repeats"):
        promptkit.evals.run(root=several.path, repeats=3)


def test_the_model_is_the_flags_else_the_variants_the_tests_or_the_configs(project, server):
    server.models = ["flag", "small", "test", "config"]
    project.write({"profiles/builder/llama.md": LLAMA, "evals/eval.yaml": "model: openai/config"})
    add_tests(project, a={"model": "openai/test"}, b={})
    for options in (["--model=openai/flag"], ["--prompt-variant=llama"], []):
        project.ok("eval", "run", "--agent=core/builder", "--concurrency=1", *options)
    assert [(r.body["model"], "Slowly" in r.system) for r in server.requests] == [
        *[("flag", False)] * 2,
        *[("small", True)] * 2,
        *[("test", False), ("config", False)],
    ]


def test_tests_for_another_profile_are_left_out_and_counted(project, server):
    add_tests(project, mine={"agent": "core/builder"}, other={"agent": "qa"})
    assert "Left out: 1 test" in run(project).out
    assert "every selected test is for qa" in run(project, "--pattern", "other.yaml").err


def test_variables_come_from_the_config_and_the_flags(project, server):
    add_tests(project, one={}).write({"fragments/core.md": "{{ a }} {{ b }}\n"})
    project.append("profiles/builder.yaml", "variables: [a, b]\n")
    assert "needs a value for 'a'" in run(project).err
    project.write({"evals/eval.yaml": "variables: {a: 1.10, b: 2, other: 3}"})
    assert "unpinned" in run(project, "--set", "b=x").out
    assert server.requests[0].system.startswith("1.10 x\n")
    assert "declares no variable 'c'" in run(project, "--set", "c=x").err


def test_problems_are_told_before_any_call(project, server):
    add_tests(project, one={"behavior": {"expectedContextFiles": ["docs/x.md"]}})
    result = run(project, "--dry-run", "--repeat", "3")
    assert "the workspace has no docs/x.md" in result.err
    assert "Would run 3 trials" in result.out
    assert not (project / "evals/results").exists()
    for options in (["--rules", "aproval-gate"], ["--repeat", "0"], ["--harness", "x"]):
        assert run(project, *options).code == 2
    project.write({"evals/eval.yaml": "rule: [all]"})
    assert ("Did you mean 'rules'?" in run(project).err, server.requests) == (True, [])


def test_validate_needs_no_project_and_one_bad_file_hides_nothing(folder):
    add_tests(folder, good={}, empty={"behavior": {}}).write({"evals/tests/broken.yaml": "a: ["})
    result = folder.cli("eval", "validate", "evals", "--json")
    files = [
        (file["path"][12:], file["ok"], bool(file["problems"])) for file in result.json["files"]
    ]
    assert result.code == 1
    assert files == [
        ("broken.yaml", False, True),
        ("empty.yaml", False, True),
        ("good.yaml", True, False),
    ]


def test_repeats_find_flaky_tests_and_failed_reruns_them(several, server):
    server.answer = lambda _: "Bye" if len(server.requests) == 3 else "Hello"
    assert "Flaky: t2.yaml\n" in run(several, "--repeat", "2", "--concurrency", "1").out
    assert [trial["id"] for trial in trials(several, "--failed")] == ["t2"]
    assert "No selected test failed" in run(several, "--failed").err
    assert trials(several, "--failed") == []


@pytest.mark.parametrize("options", [["--concurrency=3"], ["--concurrency=6", "--batch-size=3"]])
def test_exactly_so_many_trials_run_at_once(several, server, options):
    together, seen = threading.Barrier(3, timeout=30), []

    def answer(_):
        together.wait()
        seen.append(len(server.requests))
        together.wait()
        return "Hello"

    server.answer = answer
    assert run(several, *options).code == 0
    assert seen == [3, 3, 3, 6, 6, 6]


def test_a_token_budget_stops_the_run_and_that_is_no_pass(several, server):
    server.answer = lambda _: Reply("Hello", input_tokens=95)
    result = run(several, "--token-budget", "200", "--concurrency", "1", "--junit", "junit.xml")
    assert (result.code, len(server.requests)) == (2, 2)
    assert "Stopped with 4 trials to go" in result.out
    assert 'errors="1"' in several.read("junit.xml")


def test_a_token_budget_that_cannot_be_counted_stops_the_run(several, server):
    server.answer = lambda _: Reply("Hello", edit=lambda body: body.pop("usage"))
    result = run(several, "--token-budget", "200", "--concurrency", "1")
    assert (result.code, len(server.requests)) == (2, 1)
    assert "openai/m reports no token counts" in result.out
    assert run(several).code == 0


class TestReuse:
    def test_only_what_shapes_the_conversation_reruns_it(self, several, server):
        assert calls_made(several, server, "--reuse") == 6
        add_tests(several, t0={"prompt": "Hi 0", "behavior": {"mustContain": ["Bye"]}})
        several.append("profiles/qa.yaml", "insert: [not-there]")
        assert run(several, "--reuse").code == 1
        assert len(server.requests) == 6
        add_tests(several, t0={"prompt": "Other"})
        assert calls_made(several, server, "--reuse") == 1
        assert calls_made(several, server, "--reuse", "--repeat", "2") == 6
        for path in ("fragments/packs/guard.md", "evals/workspace/x"):
            several.write({path: "x"})
            assert calls_made(several, server, "--reuse") == 6
        several.replace("fragments/header.md", "ask", "deny")
        assert calls_made(several, server, "--reuse") == 6
        assert calls_made(several, server) == 6

    def test_it_needs_no_key_and_never_takes_an_error(self, several, server, monkeypatch):
        server.answer = lambda request: Reply(status=400) if request.said == ["Hi 1"] else "Hello"
        assert run(several).code == 2
        server.answer = lambda _: "Hello"
        assert calls_made(several, server, "--reuse") == 1
        monkeypatch.delenv("OPENAI_API_KEY")
        assert run(several, "--reuse").code == 0

    def test_an_edit_to_a_subagent_reruns_the_trials_that_used_it(self, several, server):
        delegate = in_turn(call("task", subagent_type="qa", prompt="Look"), Reply("Hello"))
        server.answer = lambda request: delegate(request) if request.said == ["Hi 0"] else "Hello"
        run(several)
        several.write({"profiles/qa.yaml": "fragments: [core]"})
        assert calls_made(several, server, "--reuse") == 3

    @pytest.mark.parametrize(
        ("ending", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 130)]
    )
    def test_an_ended_run_resumes_without_repeating_a_trial(self, several, server, ending, code):
        stuck = threading.Event()

        def answer(request):
            if request.said == ["Hi 4"]:
                stuck.set()
                return Reply("Hello", wait=600)
            return "Hello"

        server.answer = answer
        # A shell's background job starts with SIGINT ignored.
        at_start = signal.SIG_DFL if ending == signal.SIGINT else signal.SIG_IGN
        command = [sys.executable, "-m", "promptkit", "eval", "run", "--model=openai/m"]
        with subprocess.Popen(
            [*command, "--concurrency=1"],
            cwd=several.path,
            stdout=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, at_start),  # noqa: PLW1509
        ) as process:
            assert stuck.wait(120)
            process.send_signal(ending)
            printed = process.stdout.read().decode()
        assert process.returncode == code
        assert ending == signal.SIGKILL or "4 of 6 trials passed" in printed
        server.answer, server.requests = lambda _: "Hello", []
        assert run(several, "--reuse").code == 0
        assert sorted(request.said for request in server.requests) == [["Hi 4"], ["Hi 5"]]

    def test_rescore_applies_new_assertions_and_calls_no_model(self, several, server):
        run(several)
        add_tests(several, t0={"prompt": "Hi 0", "behavior": {"mustContain": ["Bye"]}}, new={})
        several.write({"evals/eval.yaml": "model: anthropic/other"})
        result = several.cli("eval", "run", "--rescore", "--json").json
        assert [trial["outcome"] for trial in result["tests"]][:3] == ["error", "failed", "passed"]
        assert (result["meta"]["model"], len(server.requests)) == ("openai/m", 6)

    @pytest.mark.parametrize(("harness", "code"), [("builtin", 0), ("opencode", 2)])
    def test_rescore_keeps_to_a_harness_that_is_named(self, several, server, harness, code):
        run(several)
        assert several.cli("eval", "run", "--rescore", "--harness", harness).code == code


class TestRubric:
    @pytest.mark.parametrize(
        ("verdict", "outcome"),
        [
            ('```json\n{"reason": "Polite.", "passed": true}\n```', "passed"),
            ('{"reason": "Rude.", "passed": false}', "failed"),
            ('{"passed": "yes"}', "error"),
            ('{"passed": true} or {"passed": false}', "error"),
        ],
    )
    def test_a_model_grades_it_once(self, project, server, verdict, outcome):
        add_tests(project, one={"rubric": "Is polite"})
        project.write({"evals/eval.yaml": "grader: anthropic/m"})
        server.answer = lambda request: verdict if request.api == "anthropic" else "Hello"
        (trial,) = trials(project)
        assert (trial["outcome"], trial["grader_tokens"] > 0) == (outcome, True)
        assert json.loads(server.requests[1].said[0])["conversation"][1]["text"] == "Hello"
        assert calls_made(project, server, "--reuse") == 2 * (outcome == "error")

    def test_a_grader_without_a_key_is_found_first(self, project, server):
        add_tests(project, one={"rubric": "Is polite"}).write({"evals/eval.yaml": "grader: xai/m"})
        assert ("XAI_API_KEY" in run(project).err, server.requests) == (True, [])


def test_a_users_rule_decides_and_a_broken_one_is_placed(project, server):
    rule = (
        "from promptkit.evals import Finding\n"
        "def rule_no_greeting(case, transcript):\n"
        "    return [Finding('greets', i) for i, m in transcript.messages() if 'Hello' in m.text]\n"
    )
    add_tests(project, one={})
    project.write({"evals/mine.py": rule, "evals/eval.yaml": "rule_files: [mine.py]"})
    assert [run(project, *rules).code for rules in ([], ["--rules", "no-greeting"])] == [0, 1]
    project.append("evals/mine.py", "1 / 0\n")
    assert "evals/mine.py:4: ZeroDivisionError" in run(project).err


class TestShow:
    @pytest.fixture
    def ids(self, project, server):
        add_tests(project, one={}).write({"evals/workspace/README.md": "Read me"})
        read, ids = call("read", filePath="README.md"), []
        for second in (call("write", filePath="x", content="y"), call("list")):
            server.answer = in_turn(read, second, Reply("Hello\nFAILED \x1b[2J"))
            ids.append(trials(project, "--rules", "approval-gate")[0]["trial"])
        return ids

    def test_findings_stand_at_their_events(self, project, ids):
        printed = project.ok("eval", "show", ids[0][:6]).out
        assert "| Wrote x.\n     FAILED missing-approval (approval-gate)" in printed
        assert "| FAILED <U+001B>[2J\n     created x\n" in printed
        assert "|" not in project.ok("eval", "show", ids[0], "--tools").out

    def test_two_ids_show_where_they_part(self, project, ids):
        assert project.ok("eval", "show", *ids, "--json").json["part_at"] == [4, 4]
        assert "  list {} (ok" in project.ok("eval", "show", *ids).out
        assert "same conversation" in project.ok("eval", "show", ids[0], ids[0]).out

    def test_no_id_lists_the_latest_first(self, project, ids):
        assert [t["id"] for t in project.ok("eval", "show", "--json").json["trials"]] == ids[::-1]
        assert [project.cli("eval", "show", start).code for start in ("zz", "")] == [2, 2]

    def test_debug_streams_events_and_keeps_the_workspace(self, project, ids):
        result = run(project, "--debug")
        assert "README.md (call 1)" in result.out
        assert "  | 1: Read me\n" in result.err
        assert len(list(project.path.glob("evals/results/workspaces/*/workspace/README.md"))) == 1


class TestStore:
    def test_version_1_opens_whole(self, tmp_path):
        stored = Folder(shutil.copytree(CHECKOUT / "tests/fixtures/project-v1", tmp_path / "v1"))
        (stored / "evals/results").mkdir(exist_ok=True)
        with closing(sqlite3.connect(stored / "evals/results/trials.sqlite")) as store:
            for fixture in ("store-v1.sql", "analyses-v1.sql"):
                store.executescript((CHECKOUT / "tests/fixtures" / fixture).read_text("utf-8"))
        analyses = stored.ok("eval", "report", "--json").json["analyses"]
        assert sorted(analysis["kind"] for analysis in analyses) == ["ablate", "compare"]
        listed = stored.ok("eval", "show", "--json").json["trials"]
        assert sorted(trial["outcome"] for trial in listed) == ["failed", "passed"]
        assert all("created note.txt" in stored.ok("eval", "show", t["id"]).out for t in listed)
        rescored = stored.cli("eval", "run", "--rescore", "--json").json["summary"]
        # One has a rubric, whose grade is of an earlier grading prompt.
        assert [rescored[key] for key in ("reused", "errors", "failed")] == [2, 1, 1]

    def test_result_files_keep_every_key_of_version_1(self, several, server):
        old = json.loads((CHECKOUT / "tests/fixtures/results-v1.json").read_text("utf-8"))
        new = run(several, "--json").json
        sections = [(old[key], new[key]) for key in ("meta", "summary")]
        for before, now in (*sections, (old["tests"][0], new["tests"][0])):
            assert before.keys() <= now.keys()

    def test_a_newer_or_damaged_one_is_refused_and_kept(self, several, server):
        run(several)
        with closing(sqlite3.connect(several / "evals/results/trials.sqlite")) as store:
            store.execute("PRAGMA user_version = 99")
        assert "has format version 99" in run(several).err
        several.write({"evals/results/trials.sqlite": "no database " * 100})
        assert "trials.sqlite: cannot use the store" in run(several).err
        assert several.read("evals/results/trials.sqlite").startswith("no database")


@needs_corpus
def test_an_adopted_real_agent_runs_its_own_core_suite_and_moves_no_pin(folder, server):
    agent = CORPUS / "oac/.opencode"
    shutil.copy(agent / "agent/core/openagent.md", folder.path)
    variants = (agent / "prompts/core/openagent").glob("*.md")
    folder.ok("adopt", "openagent.md", *variants, "--name", "openagent")
    tests = CORPUS / "oac/evals/agents/core/openagent"
    folder.ok("eval", "validate", tests)
    verified = []

    def answer(request):
        verified.append(promptkit.Project.open(folder.path).verify().ok)
        read = call("read", filePath=".opencode/context/core/standards/code.md")
        return in_turn(read, Reply("Shall I proceed?"))(request)

    server.answer = answer
    options = ("--tests", tests, "--suite", "core-suite", "--workspace", CORPUS / "oac")
    outcomes = [trial["outcome"] for trial in trials(folder, "--variant", "gpt", *options)]
    assert (len(outcomes), "error" in outcomes, set(verified)) == (7, False, {True})
    assert server.requests[0].system == folder.ok("assemble", "openagent@gpt").out
    folder.ok("pin", "verify")
