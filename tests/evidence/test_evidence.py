"""Recorded runs, and the gate that demands them."""

import json
import shutil

import pytest

from evals.running import add_tests, run
from servers import Reply, call, in_turn
from support import CHECKOUT, Folder

RECORD = "pins/evidence/builder.json"
TESTS = "`rules`, `grader`, `variables` or the tests"
STABLE = "---\nmodel_family: v\nrecommended_models: [openai/v]\nstatus: stable\n---\nWhole.\n"


@pytest.fixture
def suite(project):
    add_tests(project, **{f"t{number}": {"prompt": f"Hi {number}"} for number in range(7)})
    listed = json.dumps({"tests": [f"t{number}.yaml" for number in range(7)]})
    return project.write({"evals/suites/core-tests.json": listed, "evals/workspace/a": "a"})


@pytest.fixture
def recorded(suite, server):
    assert run(suite, "--record").code == 0
    return suite


def gate(project, *options):
    result = project.cli("pin", "verify", "--evidence", *options)
    return result.code, result.out + result.err


def test_the_gate_says_what_to_run_and_then_passes(suite, server):
    code, report = gate(suite)
    assert code == 1
    assert "Run `promptkit eval run --profile builder --suite core-tests --record`." in report
    run(suite)
    assert not (suite / RECORD).exists()
    run(suite, "--record")
    assert gate(suite) == (0, "Verified 2 prompts, with evidence for builder.\n")


@pytest.mark.parametrize(
    ("path", "text", "changed"),
    [
        ("fragments/packs/guard.md", "x", "the prompt"),
        ("fragments/header.md", "---\nsteps: 1\n---\n", "the settings"),
        ("evals/tests/t0.yaml", "{prompt: Hi 0, behavior: {mustContain: [H]}}", TESTS),
        ("evals/suites/core-tests.json", '{"tests": ["t0.yaml"]}', TESTS),
        ("evals/eval.yaml", "rules: [all]", TESTS),
        ("evals/workspace/a", "b", "the workspace"),
        ("evals/eval.yaml", "max_steps: 2", "the limits in eval.yaml"),
        ("evals/eval.yaml", "shell: {env: {A: b}}", "the limits in eval.yaml"),
        (
            "evals/tests/t0.yaml",
            "{prompt: Hi 0, behavior: {mustContain: Hello, is: 1}}",
            TESTS,
        ),
    ],
)
def test_a_change_makes_it_stale(recorded, path, text, changed):
    recorded.write({path: text}).ok("pin", "update")
    code, report = gate(recorded)
    assert (code, f"its evidence is stale: {changed} changed" in report) == (1, True)
    assert "  stale" in recorded.ok("variant", "list").out


def test_it_is_bound_to_the_tools(recorded):
    recorded.write({"fragments/tools.json": '[{"name": "refund", "input_schema": {}}]'})
    recorded.append("profiles/builder.yaml", "\ntool_schemas: tools.json\n").ok("pin", "update")
    assert "stale: the tools changed" in gate(recorded)[1]


@pytest.mark.parametrize(
    "edit",
    [
        {"evals/eval.yaml": "rule_files: r.py\nrules: [all]"},
        {"evals/r.py": "def rule_new(case, transcript):\n    return []\n"},
        {"evals/workspace/a": "b"},
    ],
)
def test_an_edit_during_the_run_is_not_part_of_the_record(suite, server, edit):
    rule = "def rule_old(case, transcript):\n    return []\n"
    suite.write({"evals/eval.yaml": "rule_files: r.py", "evals/r.py": rule})
    server.answer = lambda request: suite.write(edit) and "Hello"
    assert run(suite, "--record").code == 0
    assert "is stale" in gate(suite)[1]


@pytest.mark.parametrize(
    ("config", "options", "code"),
    [
        ("variables: {mode: live}", ("--set", "mode=other"), 1),
        ("variables: {mode: live}", ("--set", "mode=live"), 0),
        ("variables: {mode: live}", ("--rules", "approval-gate"), 1),
        ("", ("--set", "mode=other"), 0),
    ],
)
def test_it_is_bound_to_the_values_and_rules_of_the_run(suite, server, config, options, code):
    suite.append("fragments/core.md", "{{ mode }}").write({"evals/eval.yaml": config})
    suite.append("profiles/builder.yaml", "\nvariables: [mode]\n").ok("pin", "update")
    assert ("will count as stale" in run(suite, "--record", *options).err) == code
    assert gate(suite)[0] == code


def test_it_is_bound_to_the_subagents_that_took_part(suite, server):
    for name in ("helper", "idle"):
        suite.write({f"profiles/{name}.yaml": f"fragments: [{name}]", f"fragments/{name}.md": name})
    delegating = in_turn(call("task", prompt="Help", subagent_type="helper"), "Hello")
    server.answer = lambda request: "Done" if request.system == "helper" else delegating(request)
    run(suite, "--record")
    suite.append("fragments/idle.md", "!").ok("pin", "update")
    assert gate(suite)[0] == 0
    suite.append("fragments/helper.md", "!").ok("pin", "update")
    assert "stale: the subagent helper changed" in gate(suite)[1]


def test_it_counts_in_a_clone_that_converts_line_endings(suite, server):
    (suite / "evals/.gitattributes").unlink(missing_ok=True)
    run(suite.write({"evals/workspace/a": "a\n"}), "--record")
    suite.commit().git("clone", "-q", "-c", "core.autocrlf=true", ".", "../clone")
    assert gate(Folder(suite / "../clone"))[0] == 0


def test_a_refactor_keeps_it(recorded):
    text = recorded.read("fragments/core.md")
    (recorded / "fragments/core.md").unlink()
    recorded.write({"fragments/core/1.md": text[:5], "fragments/core/2.md": text[5:]})
    recorded.write(
        {"evals/tests/t0.yaml": "# Why\r\nbehavior:\r\n  mustContain: Hello\r\nprompt: Hi 0"}
    )
    assert gate(recorded)[0] == 0
    assert "passing (100%)" in recorded.ok("variant", "list").out


@pytest.mark.parametrize(
    ("failures", "policy", "code"),
    [
        (1, "", 0),
        (2, "", 1),
        (2, "threshold: 70%", 0),
        (1, "profiles: {builder: {threshold: 0.9}}", 1),
    ],
)
def test_the_latest_record_counts_against_the_threshold(recorded, server, failures, policy, code):
    server.answer = lambda request: "Bye" if int(request.said[0][-1]) < failures else "Hello"
    recorded.write({"evals/eval.yaml": f"evidence: {{{policy}}}"})
    run(recorded, "--record")
    assert len(json.loads(recorded.read(RECORD))["records"]) == 1
    assert gate(recorded)[0] == code


def test_a_stable_variant_needs_evidence_on_its_own_model(recorded, server):
    server.models = ["m", "v"]
    recorded.write({"profiles/builder/v.md": STABLE}).ok("pin", "update")
    run(recorded, "--variant", "v", "--record")
    assert "no evidence for its set-up, only on openai/m instead of openai/v" in gate(recorded)[1]
    recorded.ok("eval", "run", "--variant", "v", "--record")
    assert gate(recorded) == (0, "Verified 3 prompts, with evidence for builder, builder@v.\n")


@pytest.mark.parametrize(
    ("policy", "code", "words"),
    [
        ("prompts: [qa]", 1, "qa: it has no evidence"),
        ("suite: core", 0, "with evidence"),
        ("model: openai/other", 1, "instead of openai/other"),
        ("prompts: [q]", 2, "Did you mean 'qa'?"),
        ("prompts: []", 2, "no prompt's evidence"),
        ("treshold: 1", 2, "Did you mean 'threshold'?"),
        ("threshold: high", 2, "not a pass rate"),
    ],
)
def test_the_policy(recorded, policy, code, words):
    found, report = gate(recorded.write({"evals/eval.yaml": f"evidence: {{{policy}}}"}))
    assert (found, words in report) == (code, True), report


def test_only_a_complete_run_with_a_real_model_is_recorded(suite, server):
    suite.write({"s.yaml": "conversations: [{replies: [Hello]}]"})
    assert "scripted" in run(suite, "--record", model="script/s.yaml").err
    for options in (["--pattern", "t0.yaml"], ["--failed"], ["--rescore"]):
        assert "whole suite" in run(suite, "--record", *options).err
    assert server.requests == []
    assert "Not recorded" in run(suite, "--record", "--token-budget=1", "--concurrency=1").err
    server.answer = lambda request: Reply(status=400) if request.said == ["Hi 3"] else "Hello"
    assert "Not recorded" in run(suite, "--record").err
    assert not (suite / RECORD).exists()


class TestTheSetUp:
    @pytest.fixture(autouse=True)
    def only_the_other_model_passes(self, server):
        server.models = ["m", "other"]
        server.answer = lambda request: "Hello" if request.body["model"] == "other" else "Bye"

    @pytest.mark.parametrize("config", ["model: openai/m", ""])
    def test_a_pass_on_another_model_hides_no_failure(self, suite, config):
        run(suite.write({"evals/eval.yaml": config}), "--record")
        recorded = run(suite, "--record", model="openai/other")
        assert ("will not count" in recorded.err) == bool(config)
        assert "it passed 0.0% of core-tests on openai/m" in gate(suite)[1]
        assert gate(suite.write({"evals/eval.yaml": "model: openai/other"}))[0] == 0

    def test_a_stand_in_for_the_provider_replaces_no_record_of_it(self, suite, server):
        run(suite, "--record")
        suite.replace(RECORD, '"own_server": true', '"own_server": false')
        server.answer = lambda request: "Hello"
        run(suite, "--record")
        assert "it passed 0.0%" in gate(suite)[1]

    def test_the_tests_may_name_the_model(self, suite):
        add_tests(suite, t0={"model": "openai/m"}).write({"evals/eval.yaml": "model: openai/other"})
        run(suite, "--record", model="openai/other")
        assert "instead of openai/m, openai/other" in gate(suite)[1]
        suite.cli("eval", "run", "--record")
        assert gate(suite)[0] == 0

    @pytest.mark.parametrize(
        ("ran", "config", "exported", "wrong"),
        [
            (("builtin", None), "harness: codex", False, "through builtin instead of codex"),
            (("codex", "system"), "", False, "through codex instead of builtin"),
            (("codex", "system"), "harness: codex", False, None),
            (("codex", "system"), "harness: codex", True, "as system instead of project-file"),
            (("codex", "project-file"), "harness: codex", True, None),
            (("codex", "system"), "{harness: codex, prompt_as: system}", True, None),
            (("opencode", None), "harness: opencode", False, None),
            (("opencode", None), "harness: opencode", True, "as system instead of project-file"),
            (("opencode", None), "{harness: opencode, prompt_as: system}", True, None),
        ],
    )
    def test_the_harness_and_the_place_must_be_its_own(self, suite, ran, config, exported, wrong):
        run(suite, "--record", model="openai/other")
        stored = json.loads(suite.read(RECORD))
        stored["records"][0] |= dict(zip(("harness", "prompt_as"), ran, strict=True))
        suite.write({RECORD: json.dumps(stored), "evals/eval.yaml": config})
        if exported:
            suite.append("profiles/builder.yaml", "exports: [{path: AGENTS.md}]\n")
            suite.ok("pin", "update")
        code, report = gate(suite)
        assert (code, (wrong or "with evidence") in report) == (bool(wrong), True), report


@pytest.mark.parametrize("source", ["store", "cache", "model"])
def test_a_record_has_the_date_of_its_oldest_trial(suite, server, source):
    def dated(*options):
        run(suite, "--record", *options)
        return json.loads(suite.read(RECORD))["records"][0]["recorded_at"]

    if source == "cache":
        server.answer = lambda request: Reply("Hello", edit=lambda body: body.update(id="kept"))
    assert (dated() == dated(*["--reuse"] * (source == "store"))) == (source != "model")


def test_staged_evidence_is_judged_as_staged(recorded):
    top = Folder(recorded.path.parent).commit()
    add_tests(recorded, t0={"prompt": "Other"})
    assert (gate(recorded)[0], gate(recorded, "--staged")[0]) == (1, 0)
    top.git("add", "-A")
    assert gate(recorded, "--staged")[0] == 1


def test_a_record_that_would_be_stale_cannot_replace_one_that_counts(recorded, server):
    recorded.write({"other/a": "b"})
    before = recorded.read(RECORD)
    result = run(recorded, "--record", "--workspace", "other")
    assert (result.code, "replace one that counts" in result.err) == (2, True)
    assert (recorded.read(RECORD), len(server.requests)) == (before, 7)


def test_diff_shows_that_an_edited_test_made_it_stale(recorded):
    assert "evidence" not in recorded.commit().ok("diff").out
    add_tests(recorded, t0={"prompt": "Other"})
    assert (
        "builder: its evidence is stale: `rules`, `grader`, `variables` or the tests"
        in recorded.ok("diff").out
    )


def test_diff_shows_that_an_edit_made_it_stale(recorded):
    recorded.commit().append("fragments/packs/guard.md", "x")
    assert "builder: its evidence is stale: the prompt changed" in recorded.ok("diff").out


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 3', '"version": 4', "format version 4"),
        ('"passed": 1', '"passed": 9', "damaged"),
        ("{", "<<<<<<< HEAD\n{", "merge-conflict markers"),
        ('"passed": 1', '"passed": 0.9', "expected int @ $.records[0].tests"),
        ('"own_server": true', '"own_server": "false"', "expected bool @ $.records[0].own_server"),
        ('"variables": []', '"variables": "ab"', "@ $.records[0].variables"),
    ],
)
def test_a_bad_record_is_refused_and_never_overwritten(recorded, old, new, words):
    recorded.replace(RECORD, old, new)
    code, report = gate(recorded)
    assert (code, words in report) == (2, True), report
    assert (run(recorded, "--record").code, new in recorded.read(RECORD)) == (2, True)


def test_a_version_1_record_still_passes_with_the_core_install_alone(tmp_path):
    stored = Folder(shutil.copytree(CHECKOUT / "tests/fixtures/project-v1", tmp_path / "v1"))
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['openai', 'scipy', 'promptkit.evals']))\n"
        "from promptkit.cli import main; main(['pin', 'verify', '--evidence'])"
    )
    assert stored.python("-c", code).out.endswith("with evidence for main.\n")
