"""What keeps a run from starting, and when OpenCode is not started at all."""

import json
import os
import re
import shutil
import tempfile

import pytest

import promptkit

from evals.hosts.opencode.stage import REAL_OPENCODE, Scene, play, wrap_opencode
from evals.running import add_tests, run
from servers import call
from support import CHECKOUT, Folder, needs

ONLY_A_VERSION = "echo 1.19.5; exit"


def real_opencode(test):
    for mark in REAL_OPENCODE:
        test = mark(test)
    return test


@pytest.fixture
def programs(tmp_path):
    return Folder(tmp_path / "bin")


def refusal(project, server, model="m"):
    options = ("--base-url", server.url) if model == "m" else ()
    result = run(add_tests(project, hello={}), "--harness", "opencode", *options, model=model)
    assert (result.code, result.out, server.requests) == (2, "", [])
    return result.err


def test_a_missing_opencode_is_explained(project, server, programs, monkeypatch):
    monkeypatch.setenv("PATH", str(programs.path))
    assert "npm install -g opencode-ai" in refusal(project, server)


def test_a_server_that_does_not_start_is_quoted(project, server, programs, monkeypatch):
    wrap_opencode(programs, monkeypatch, "echo 'no such flag' >&2; exit 1")
    assert "OpenCode did not start: no such flag" in refusal(project, server)


def test_an_empty_prompt_is_refused(project, server, programs, monkeypatch):
    wrap_opencode(programs, monkeypatch, ONLY_A_VERSION)
    project.write({"fragments/none.md": "", "profiles/qa.yaml": "fragments: [none]\n"})
    add_tests(project, hello={})
    result = run(project, "--harness", "opencode", "--profile", "qa", "--base-url", server.url)
    assert result.code == 2
    assert "OpenCode would use its own" in result.err


def test_a_broken_configuration_is_named(project, server, home, programs, monkeypatch):
    wrap_opencode(programs, monkeypatch, ONLY_A_VERSION)
    home.write({".config/opencode/opencode.json": '{\n/* a\nnote */ "provider": nothing}'})
    assert "opencode.json:3: not valid JSON" in refusal(project, server, model="acme/m")


def test_the_builtin_harness_still_refuses_an_unknown_provider(project):
    assert "unknown provider 'acme'" in run(add_tests(project, hello={}), model="acme/m").err


def test_opencode_is_imported_only_when_it_is_chosen(folder):
    code = "import sys, promptkit.evals; print([m for m in sys.modules if 'httpx' in m])"
    assert folder.python("-c", code).out == "[]\n"


@real_opencode
@pytest.mark.parametrize(
    ("override", "complaint"),
    [
        ({"agent": {"promptkit/main": {"prompt": "Other."}}}, "loaded a prompt with sha256"),
        ({"shell": "/bin/sh"}, "commands would not be confined"),
    ],
)
def test_an_overridden_configuration_stops_the_run_before_any_model_call(
    project, server, programs, monkeypatch, override, complaint
):
    wrap_opencode(programs, monkeypatch, f"export OPENCODE_CONFIG_CONTENT='{json.dumps(override)}'")
    assert complaint in refusal(project, server)


@real_opencode
def test_a_configuration_above_the_trials_stops_the_run(project, server, tmp_path, monkeypatch):
    above = Folder(tmp_path / "above").write({"opencode.json": "{}"})
    monkeypatch.setattr(tempfile, "tempdir", str(above.path))
    assert "Set TMPDIR" in refusal(project, server)
    assert os.listdir(above.path) == ["opencode.json"]


@real_opencode
def test_without_a_sandbox_only_a_trial_that_calls_bash_is_an_error(
    project, server, programs, monkeypatch
):
    for program in ("opencode", "rg"):
        (programs / program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(programs.path))
    scenes = {
        "talking": Scene([call("write", filePath="a", content=""), "Done."]),
        "running": Scene([call("bash", command="echo > made"), "Done."]),
        "unasked": Scene([call("bash", command="> made"), "Done."]),
    }
    options = ("--harness", "opencode", "--base-url", server.url, "--model", "m")
    trials = play(project, server, scenes, *options)
    assert trials["talking"].outcome == "passed"
    for name in ("running", "unasked"):
        assert (trials[name].outcome, trials[name].files) == ("error", {})
        assert "--unsafe-shell" in trials[name].error


@real_opencode
@needs("bwrap")
def test_the_manuals_example_runs_on_one_server_and_then_on_none(example, programs, monkeypatch):
    wrap_opencode(programs, monkeypatch, f"echo $1 >> '{programs / 'starts'}'")
    page = (CHECKOUT / "docs/hosts.md").read_text("utf-8")
    command = re.search(r"(?m)^promptkit (eval run --harness opencode .*)$", page)[1].split()

    result = example.ok(*command)
    reused = example.ok(*command, "--reuse", "--json").json
    builtin = example.ok(*command, "--harness", "builtin", "--json").json

    assert "scripted replies, not a model's" in result.out
    assert programs.read("starts").split() == ["--version", "serve"]
    verdicts = [{t["id"]: t["outcome"] for t in run["tests"]} for run in (reused, builtin)]
    assert verdicts[0] == verdicts[1] != {}


@real_opencode
def test_the_prompt_is_sent_as_a_project_file_on_request(project, server):
    options = ("--harness", "opencode", "--base-url", server.url, "--model", "m")
    options += ("--prompt-as", "project-file")
    trial = play(project, server, {"hello": Scene(["Hello."])}, *options)["hello"]
    own, _, instructions = trial.requests[0].system.partition("Instructions from: ")
    assert own.startswith("You are opencode")
    assert f"AGENTS.md\n{promptkit.load(root=project.path).text}" in instructions
    assert (trial.outcome, trial.files) == ("passed", {})
