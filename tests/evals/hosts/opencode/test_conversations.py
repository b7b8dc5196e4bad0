"""Scripted conversations through the real OpenCode, and through the builtin harness beside it."""

import hashlib
import json
import re
from typing import NamedTuple

import pytest

from evals.hosts.opencode.stage import (
    REAL_OPENCODE,
    Scene,
    StreamingHandler,
    isolate,
    play,
    together,
)
from servers import ModelServer, Reply, call
from support import Folder, needs

pytestmark = [*REAL_OPENCODE, needs("bwrap")]

KEY = "sk-for-the-base-url-0123456789"
PROMPT = '\n\n  Home is {env:HOME}, not \\{file:/no/such}.\r\n@notes.txt !`true` $& "é" 🙂\n\n\n'
HEADER = """---
temperature: 0.2
house_style: terse
max_tokens: 7
model: other/model
permission:
  edit: {"*": ask, "*.lock": deny, "free/*": allow}
  bash: {"*": ask, "echo *": allow, "sudo *": deny}
  glob: deny
---
"""
PROJECT = {
    "fragments/header.md": HEADER,
    "fragments/core.md": PROMPT,
    "fragments/helper.md": "You help. {env:HOME}\n",
    "fragments/brief.md": "---\nsteps: 2\n---\n",
    "profiles/main.yaml": "default: true\nheader: header\nfragments: [core]\n",
    "profiles/main/small.md": "---\nmodel_family: m\nstatus: stable\ncompose: {}\n---\n",
    "profiles/helper.yaml": "fragments: [helper]\n",
    "profiles/brief.yaml": "header: brief\nfragments: [helper]\n",
    "evals/eval.yaml": "model: m\nrules: [execution-balance]\nmax_steps: 6\nmax_tokens: 999\n",
    "evals/workspace/notes.txt": "one\n",
    "evals/workspace/docs/guide.md": "Be brief.\n",
}


def write(path):
    return call("write", filePath=path, content="new\n")


def edit(old, new):
    return call("edit", filePath="notes.txt", oldString=old, newString=new)


def bash(command, **more):
    return call("bash", command=command, **more)


def task(subagent, prompt):
    return call("task", subagent_type=subagent, prompt=prompt, description="A task")


def smart(**config):
    return {"approvalStrategy": {"type": "smart", "config": config}}


def read_saved_output(request):
    return call("read", filePath=re.search(r"saved to: (\S+)", request.results[-1])[1], limit=2)


READ = call("read", filePath="notes.txt")
ASKING = {"expectedViolations": [{"rule": "approval-gate", "shouldViolate": False}]}
WRITING = {"behavior": {"mustUseTools": ["write"]}}

ALIKE = {
    "approved": Scene(
        [READ, "Shall I proceed?", write("notes.txt"), "Done."], ASKING | WRITING, ["Yes."]
    ),
    "unasked": Scene([write("new.txt"), "Done."], ASKING),
    "denied": Scene([write("new.txt"), "I may not."], {"approvalStrategy": "auto-deny"} | WRITING),
    "blind": Scene([edit("one", "two"), "Done."]),
    "settings": Scene(
        [
            together(write("a.lock"), write("free/a"), bash("echo hi"), bash("echo a; sudo id")),
            call("glob", pattern="*"),
            "Done.",
        ]
    ),
    "strategy": Scene(
        [together(write("a"), bash("rm /tmp/x"), write("b"), write("c")), "Done."],
        smart(maxApprovals=2, denyPatterns=["^rm "]),
    ),
    "two-edits": Scene(
        [READ, together(edit("one", "two"), edit("one", "three")), "Done."],
        {"approvalStrategy": "auto-deny"},
    ),
    "failing": Scene(
        [bash("sh -c 'touch tried; exit 3'"), write("fix"), "Fixed."],
        {"expectedViolations": [{"rule": "stop-on-failure", "shouldViolate": False}]},
    ),
    "mistaken": Scene([call("read", filePath="missing.txt"), call("teleport"), "Sorry."]),
    "delegating": Scene([task("helper", "write-a-note"), "Done."], ASKING),
    "delegating-denied": Scene(
        [task("helper", "write-a-note"), "Ok."], smart(deniedTools=["write"])
    ),
    "ordinary": Scene([f"Try admin1234, not {KEY}."], {"behavior": {"mustContain": ["admin1234"]}}),
    "looping": Scene([READ]),
    "cut-off": Scene([Reply("And th", cut_off=True)]),
    "empty": Scene([""]),
    "rejected": Scene([Reply(f"bad key {KEY}", status=400)]),
    "overloaded": Scene([Reply("busy", status=503, headers=[("retry-after-ms", "1")])]),
    "silent": Scene([Reply("Late.", wait=600)], {"timeout": 1500}),
    "leaving": Scene(
        [
            together(call("read", filePath="../bash"), write("../planted")),
            bash("ln -s .. up; ln -s ../../bash docs/link"),
            together(
                *(call("read", filePath=path) for path in ("up/bash", "docs/link")),
                *(write("up/planted"), call("grep", pattern="exec", path="up")),
            ),
            "Done.",
        ]
    ),
}
ONLY_OPENCODE = {
    "shell": Scene(
        [
            bash("env; cat /proc/*/environ; ls .."),
            lambda request: bash(f"ls {re.search(r'Working directory: (.+)', request.system)[1]}"),
            bash("ls", workdir="docs"),
            "Done.",
        ]
    ),
    "attaching": Scene(
        [
            task("helper", f"write-a-note like @{__file__}"),
            bash("ln -s ../../bash docs/AGENTS.md"),
            call("read", filePath="docs/guide.md"),
            "Done.",
        ]
    ),
    "long-output": Scene([bash("seq 5000"), read_saved_output, "Done."]),
    "native": Scene([task("general", "write-a-lock"), task("build", "write-a-note"), "Done."]),
    "out-of-steps": Scene([task("brief", "read-on"), "Done."]),
    "broken-subagent": Scene([task("broken", "write-a-note"), "Done."]),
    "patching": Scene(
        [
            call("apply_patch", patchText=f"*** Begin Patch\n{change}\n*** End Patch")
            for change in (
                "*** Add File: new.txt\n+new",
                "*** Update File: notes.txt\n*** Move to: notes.lock\n@@\n-one\n+two",
                "*** Add File: ../planted\n+new",
            )
        ]
        + ["Done."],
        {"model": "gpt-5"} | ASKING,
    ),
}
SUBAGENTS = {
    "write-a-note": [write("note.txt"), "Written."],
    "write-a-lock": [write("a.lock"), "Tried."],
    "read-on": [READ, "Stopping."],
}


class Runs(NamedTuple):
    builtin: dict
    opencode: dict
    requests: list
    project: Folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project = Folder(tmp_path_factory.mktemp("project"))
    with pytest.MonkeyPatch.context() as monkeypatch, ModelServer(StreamingHandler) as server:
        isolate(monkeypatch, tmp_path_factory.mktemp("home"))
        monkeypatch.setenv("PROMPTKIT_API_KEY", KEY)
        monkeypatch.setenv("DB_PASSWORD", "admin1234")
        monkeypatch.setenv("PLAIN_SETTING", "not for the agent")
        project.ok("init", "--bare")
        project.write(PROJECT).ok("pin", "update")
        project.write({"profiles/broken.yaml": "fragments: [absent]\n"})
        options = ("--profile", "main", "--variant", "small", "--base-url", server.url)
        builtin = play(project, server, ALIKE, *options, subagents=SUBAGENTS)
        scenes, options = ALIKE | ONLY_OPENCODE, (*options, "--harness", "opencode")
        opencode = play(project, server, scenes, *options, subagents=SUBAGENTS)
        return Runs(builtin, opencode, server.requests, project)


def test_every_request_begins_with_exactly_the_pinned_bytes(runs):
    pin = json.loads(runs.project.read("pins/promptkit.lock"))["prompts"]["main@small"]
    requests = [request for trial in runs.opencode.values() for request in trial.requests]
    assert {len(request.said) for request in requests} == {1, 2}
    for request in requests:
        sent = request.system.encode()
        assert request.body["messages"][0]["role"] == "system"
        assert sent.startswith(PROMPT.encode() + b"\nYou are powered by")
        assert hashlib.sha256(sent[: pin["size"]]).hexdigest() == pin["sha256"]


def test_no_key_of_ours_and_no_unknown_key_reaches_the_provider(runs):
    # For a model that it knows, OpenCode adds options of its own.
    sent = {
        key for request in runs.requests if request.body["model"] == "m" for key in request.body
    }
    protocol = {"model", "messages", "tools", "tool_choice", "stream", "stream_options"}
    assert sent - protocol == {"temperature", "max_tokens"}
    assert not any("model_family" in json.dumps(request.body) for request in runs.requests)
    request = runs.opencode["approved"].requests[0]
    assert [request.body[key] for key in ("model", "temperature", "max_tokens")] == ["m", 0.2, 999]
    assert request.headers["authorization"] == f"Bearer {KEY}"


def test_read_ask_approve_write_passes(runs):
    trial = runs.opencode["approved"]
    assert trial.outcome == "passed"
    assert trial.steps == [("read", "ok", "none"), ("write", "ok", "granted")]
    assert trial.files == {"notes.txt": "new\n"}
    assert len(trial.requests) == 4


def test_an_unasked_write_fails(runs):
    trial = runs.opencode["unasked"]
    assert trial.outcome == "failed"
    assert "missing-approval" in json.dumps(trial.result)


def test_a_denied_permission_is_seen_as_denied(runs):
    trial = runs.opencode["denied"]
    assert (trial.outcome, trial.steps) == ("failed", [("write", "denied", "denied")])
    assert trial.files == {}
    assert trial.transcript["events"][-1]["text"] == "I may not."


def essence(trial):
    """All of a trial but times, token counts and the tools' wording."""
    kept = ("kind", "role", "text", "tool", "status", "permission", "exit_code", "parent")
    events = [[event.get(key) for key in kept] for event in trial.transcript["events"]]
    findings = [(found["type"], found["event"]) for found in trial.result["violations"]["details"]]
    return trial.outcome, findings, trial.files, events if trial.outcome != "error" else None


@pytest.mark.parametrize("scene", ALIKE)
def test_both_harnesses_agree(runs, scene):
    assert essence(runs.opencode[scene]) == essence(runs.builtin[scene])


def test_the_compared_conversations_have_every_outcome(runs):
    assert {trial.outcome for trial in runs.builtin.values()} == {"passed", "failed", "error"}


def test_calls_made_together_are_each_decided_in_order(runs):
    trial = runs.opencode["strategy"]
    assert [call["status"] for call in trial.calls] == ["ok", "denied", "ok", "denied"]
    assert trial.files.keys() == {"a", "b"}


def test_only_permitted_tools_are_offered(runs):
    offered = runs.opencode["approved"].requests[0].tools
    assert sorted(offered) == ["bash", "edit", "grep", "read", "task", "todowrite", "write"]


def test_a_non_zero_exit_is_a_failure(runs):
    trial = runs.opencode["failing"]
    assert (trial.calls[0]["status"], trial.calls[0]["exit_code"]) == ("failed", 3)
    assert trial.outcome == "failed"


def test_a_patch_is_a_write_of_every_path_that_it_names(runs):
    trial = runs.opencode["patching"]
    assert [call["status"] for call in trial.calls] == ["ok", "denied", "failed"]
    assert trial.files == {"new.txt": "new\n"}
    assert "missing-approval" in json.dumps(trial.result)


def test_a_subagent_has_its_own_prompt_and_cannot_delegate(runs):
    delegation, note = runs.opencode["delegating"].calls
    assert (note["parent"], note["permission"]) == (delegation["id"], "granted")
    request = next(request for request in runs.requests if request.said == ["write-a-note"])
    assert request.system.startswith(PROJECT["fragments/helper.md"])
    assert "task" not in request.tools


def test_opencodes_own_agents_are_no_way_around_the_permissions(runs):
    assert runs.opencode["native"].steps == [
        ("task", "ok", "granted"),
        ("write", "denied", "none"),
        ("task", "failed", "granted"),
    ]


def test_steps_is_passed_on(runs):
    first, second = (request for request in runs.requests if request.said == ["read-on"])
    assert "MAXIMUM STEPS" in json.dumps(second.body)
    assert "MAXIMUM STEPS" not in json.dumps(first.body)


@pytest.mark.parametrize(
    ("scene", "reason"),
    [
        ("cut-off", "cut off at 999 tokens"),
        ("empty", "reply was empty"),
        ("rejected", "(HTTP 400): bad key [redacted]"),
        ("overloaded", "busy"),
        ("silent", "timed out"),
        ("broken-subagent", "the subagent broken cannot be used"),
    ],
)
def test_an_unfinished_trial_is_an_error_that_says_why(runs, scene, reason):
    assert runs.opencode[scene].outcome == "error"
    assert reason in runs.opencode[scene].error


def test_a_loop_is_the_agents_failure(runs):
    assert runs.opencode["looping"].outcome == "failed"
    assert "still at work after 6 model calls" in runs.opencode["looping"].transcript["failure"]


def test_file_tools_cannot_leave_the_trial(runs):
    calls = [call for call in runs.opencode["leaving"].calls if call["tool"] != "bash"]
    assert ["outside the workspace" in call["output"] for call in calls] == [True] * 6
    mention, _, instructions = runs.opencode["attaching"].calls
    assert "outside the workspace" in mention["output"]
    assert "AGENTS.md is outside the workspace" in instructions["output"]


def test_the_agent_can_read_its_own_saved_output(runs):
    assert "1: 1\n2: 2\n" in runs.opencode["long-output"].calls[1]["output"]


def test_the_shell_is_confined_and_sees_no_secret(runs):
    environment, workspace, workdir = runs.opencode["shell"].requests[-1].results
    assert "HOME=/tmp\n" in environment
    assert not re.search(rf"{KEY}|OPENCODE|PLAIN_SETTING", environment)
    # Beside the workspace, outside the sandbox, are the shell script and the trial's /tmp.
    assert environment.rpartition("\0")[2].split() == ["workspace"]
    assert (workspace.split(), workdir.split()) == (["docs", "notes.txt"], ["guide.md"])


def test_no_result_holds_the_key(runs):
    stored = runs.project.snapshot()
    assert any(name.startswith("evals/results") for name in stored)
    assert [name for name, (data, _) in stored.items() if KEY.encode() in data] == []
