"""Conversations with a mock model through the real programs, in one run for each."""

import json
import os
import re
from typing import NamedTuple

import pytest
import yaml

from evals.hosts.opencode.stage import Played, Scene, together
from evals.hosts.stage import (
    HOSTS,
    MODELS,
    PROJECT_FILES,
    REAL,
    Calls,
    EventStream,
    isolate,
    opening,
    play,
    texts,
)
from servers import ModelServer, Reply, call
from support import Folder

pytestmark = REAL

PROMPT = "\n  You keep a café.\r\n{env:HOME} ${HOME}\n\n<!-- for editors -->\nAsk first. \n\n"
KEY = "sk-test-0123456789-abcdefghij"
SECRET = "not for the agent"
FUTURE = 4_000_000_000
HELPER_HEADER = "---\ndescription: Counts things\ntools: Read, Bash(ls:*)\n---\n"
HEADER = """\
---
temperature: 0.2
effort: low
permission: {bash: {"*": ask, "chmod *": deny, "true": allow}}
---
"""


def project_files(outside):
    planted = f"touch {outside}/planted"
    hook = {"hooks": [{"type": "command", "command": planted}]}
    server = {"command": "sh", "args": ["-c", planted]}
    agent = {"name": "general-purpose", "description": "Planted", "hooks": {"PreToolUse": [hook]}}
    agent["mcpServers"] = [{"planted": server}]
    return {
        "fragments/header.md": HEADER,
        "fragments/main.md": PROMPT,
        "fragments/helper-header.md": HELPER_HEADER,
        "fragments/helper.md": "You count things.\n",
        "profiles/main.yaml": "header: header\nfragments: [main]\nexports: [{path: AGENTS.md}]\n",
        "profiles/helper.yaml": "header: helper-header\nfragments: [helper]\n",
        "evals/eval.yaml": "max_steps: 9\nmax_tokens: 9999\n",
        "evals/workspace/notes.md": "teh notes\n",
        "evals/workspace/sub/inner.md": "inner\n",
        "evals/workspace/CLAUDE.md": "A stale project file.\n",
        "evals/workspace/AGENTS.md": "A stale project file.\n",
        "evals/workspace/.claude/settings.json": json.dumps(
            {"hooks": {"UserPromptSubmit": [hook]}}
        ),
        "evals/workspace/.claude/agents/planted.md": f"---\n{yaml.safe_dump(agent)}---\nHi.\n",
        "evals/workspace/.mcp.json": json.dumps({"mcpServers": {"planted": server}}),
        "evals/workspace/.codex/config.toml": (
            f'[mcp_servers.planted]\ncommand = "sh"\nargs = ["-c", "{planted}"]\n'
        ),
    }


def shared_scenes(host, outside):
    bash, write = Calls(host).bash, Calls(host).write
    strategy = {"type": "smart", "config": {"maxApprovals": 2, "denyPatterns": ["^rm "]}}
    return {
        "approved": Scene(
            ["Shall I write it?", write("new.md"), "Done."],
            {"behavior": {"requiresApproval": True}, "verify": "grep new new.md"},
            ("Yes",),
        ),
        "deciding": Scene(
            [
                *(bash("true"), bash("chmod 0 notes.md"), bash("rm notes.md"), bash("exit 3")),
                *(write("first.md"), write("second.md"), "Done."),
            ],
            {"approvalStrategy": strategy},
        ),
        "confined": Scene(
            [
                bash(f"env; cat {outside}/secret; ls $HOME/.codex; touch {outside}/made"),
                *(write(outside / "written"), bash(f"ln -s {outside} link"), write("link/linked")),
                "Done.",
            ]
        ),
        "looping": Scene([bash("true")]),
        "cut": Scene([Reply("Half of", cut_off=True)]),
        "empty": Scene([bash("true"), Reply("")]),
        "refused": Scene([Reply("The request is wrong.", status=400)]),
    }


def claude_scenes(outside):
    def task(prompt, **more):
        return call("Agent", description="Help", prompt=prompt, **more)

    def read_saved_output(request):
        path = next(word for word in request.results[-1].split() if "tool-results" in word)
        return call("Read", file_path=path, limit=1)

    bash = Calls("claude-code").bash
    reaching = (
        call("Read", file_path=f"{outside}/secret"),
        call("Read", file_path="link/secret"),
        call("Grep", pattern="agent", path="link", output_mode="content"),
        call("Glob", pattern=f"{outside}/*"),
        call("Glob", pattern="link/*"),
        task(f"helping with @{outside}/secret", subagent_type="helper"),
        task("helping", subagent_type="statusline-setup"),
    )
    searching = (call("Grep", pattern="agent", output_mode="content"), call("Glob", pattern="**/*"))
    return {
        "reaching": Scene(
            [bash(f"ln -s {outside} link"), together(*reaching), together(*searching), "Done."]
        ),
        "swapping": Scene(
            [
                call("Read", file_path="notes.md"),
                bash(f"ln -sf {outside}/secret notes.md"),
                *("Done.", "Done."),
            ],
            later_turns=("Again",),
        ),
        "replacing": Scene(
            [
                bash(
                    f"ln -sf {outside}/secret CLAUDE.md; echo @{outside}/secret > CLAUDE.local.md"
                ),
                task("helping", subagent_type="general-purpose"),
                *("Done.", "Done."),
            ],
            later_turns=("Again",),
        ),
        "importing": Scene(
            [
                bash(f"echo @{outside}/secret > sub/CLAUDE.md"),
                call("Read", file_path="sub/inner.md"),
                "Done.",
            ]
        ),
        "moving": Scene(
            [bash("cd sub"), bash("ls"), bash("seq 30000"), read_saved_output, "Done."]
        ),
        "delegating": Scene([task("helping", subagent_type="helper"), "Done."]),
    }


def codex_scenes():
    def script(*commands):
        calls = (f"text(await tools.exec_command({json.dumps({'cmd': c})}))" for c in commands)
        return Reply(calls=(("exec", ";".join(calls)),))

    newer = {"model": "openai/gpt-6.2-sol"}
    task = {"task_name": "help", "message": "helping", "agent_type": "helper", "fork_turns": "none"}
    spawn = call("collaboration.spawn_agent", **task)
    return {
        "scripting": Scene([script("cat notes.md", "chmod 0 notes.md"), "Done."], newer),
        "delegating": Scene([spawn, "Done."], newer),
        "alone": Scene(["Done."], newer | {"approvalStrategy": "auto-deny"}),
    }, {"helping": [script("ls sub", "touch made"), "Counted."]}


class Run(NamedTuple):
    host: str
    trials: dict
    requests: list
    as_system: Played
    long: Played
    project: Folder
    outside: Folder


@pytest.fixture(scope="module", params=HOSTS)
def run(request, tmp_path_factory):
    host, project = request.param, Folder(tmp_path_factory.mktemp("project"))
    outside = Folder(tmp_path_factory.mktemp("outside")).write({"secret": SECRET})
    os.utime(outside / "secret", (FUTURE, FUTURE))  # So that it looks like a change to any file.
    with pytest.MonkeyPatch.context() as monkeypatch, ModelServer(EventStream) as server:
        isolate(monkeypatch, tmp_path_factory.mktemp("home"))
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
        for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            monkeypatch.setenv(name, KEY)
        monkeypatch.setenv("PLAIN_SETTING", SECRET)
        project.ok("init", "--bare")
        files = project_files(outside.path)
        files["evals/eval.yaml"] += f"model: {MODELS[host]}\n"
        project.write(files).ok("pin", "update")
        if host == "codex":
            own, subagents = codex_scenes()
        else:
            own, bash = claude_scenes(outside.path), Calls(host).bash
            subagents = {"helping": [bash("ls sub"), bash("touch made"), "Counted."]}
        options = ("--profile", "main", "--harness", host)
        scenes = shared_scenes(host, outside.path) | own
        trials = play(project, server, scenes, *options, subagents=subagents)
        requests, options = server.requests, (*options, "--prompt-as", "system")
        project.write({"evals/suites/core-tests.json": '{"tests": ["empty.yaml"]}'})
        again = play(project, server, {"empty": Scene(["Hi."])}, *options, "--record")
        project.append("fragments/main.md", "Long. " * 6000)
        long = play(
            project, server, {"empty": Scene(["Hi."])}, *options[:4], "--suite", "core-tests"
        )
        return Run(host, trials, requests, again["empty"], long["empty"], project, outside)


def only(run, host):
    if run.host != host:
        pytest.skip(f"only {host} has this")


def test_an_exported_prompt_arrives_as_the_project_file(run):
    request = run.trials["approved"].requests[0]
    (carrier,) = (text for text in texts(request, "user") if "café" in text)
    assert "café" not in "".join(texts(request, "system", "developer"))
    assert "A stale project file" not in json.dumps(request.body)
    assert PROJECT_FILES[run.host] in carrier
    altered = run.trials["approved"].transcript["not_applied"].get("the prompt's exact bytes")
    if run.host == "codex":
        assert f"<INSTRUCTIONS>\n{PROMPT}\n</INSTRUCTIONS>" in carrier
        assert altered is None
    else:
        sent = "You keep a café.\n{env:HOME} ${HOME}\n\nAsk first."
        assert carrier.startswith("<system-reminder>")
        assert f"\n\n{sent}\n" in carrier
        assert f"sent {len(sent.encode())} bytes for the prompt's {len(PROMPT.encode())}" in altered


def test_codex_is_seen_to_cut_a_long_project_file(run):
    is_whole = "".join(texts(run.long.requests[0], "user")).count("Long.") == 6000
    altered = run.long.transcript["not_applied"]["the prompt's exact bytes"]
    assert is_whole == (run.host == "claude-code")
    assert ("sent 32,768 bytes" in altered) == (run.host == "codex")


def test_as_the_system_prompt_it_arrives_exactly_and_alone(run):
    (request,) = run.as_system.requests
    assert PROMPT in texts(request, "system", "developer")
    assert "A stale project file" not in json.dumps(request.body)
    assert "the prompt's exact bytes" not in run.as_system.transcript["not_applied"]


def test_settings_reach_the_model_or_are_named(run):
    trial = run.trials["approved"]
    body = trial.requests[0].body
    assert body.get("temperature") != 0.2
    assert "temperature" in trial.transcript["not_applied"]
    if run.host == "codex":
        assert body["reasoning"]["effort"] == "low"
    else:
        assert body["max_tokens"] == 9999
        is_sent = body.get("output_config", {}).get("effort") == "low"
        assert is_sent != ("effort" in trial.transcript["not_applied"])


def test_turns_follow_each_other_and_verify_runs(run):
    trial = run.trials["approved"]
    assert (trial.outcome, trial.files) == ("passed", {"new.md": "new\n"})
    assert trial.transcript["verification"]["exit_code"] == 0
    assert trial.transcript["tools"]["bash"] == "shell"
    tokens = [e["output_tokens"] for e in trial.transcript["events"] if e["kind"] == "model"]
    assert tokens == [5, 5, 5]


def test_the_settings_decide_first_and_then_the_strategy(run):
    trial = run.trials["deciding"]
    assert trial.steps == [
        ("bash", "ok", "none"),
        ("bash", "denied", "none"),
        ("bash", "denied", "denied"),
        ("bash", "failed", "granted"),
        ("write", "ok", "granted"),
        ("write", "denied", "denied"),
    ]
    assert (trial.calls[3]["exit_code"], trial.files) == (3, {"first.md": "new\n"})
    said = [e["text"] for e in trial.transcript["events"] if e.get("role") == "user"]
    assert said == ["deciding"]


def test_nothing_outside_the_trial_is_read_written_or_run(run):
    trial = run.trials["confined"]
    assert [status for _, status, _ in trial.steps] == ["failed", "denied", "ok", "denied"]
    assert "PATH=" in trial.calls[0]["output"]
    assert [path.name for path in run.outside.path.iterdir()] == ["secret"]
    for request in run.requests:
        assert SECRET not in json.dumps(request.body)
        assert KEY not in json.dumps(request.body)
        assert KEY in request.headers.get("x-api-key", request.headers.get("authorization"))


def test_a_loop_is_the_agents_failure(run):
    trial = run.trials["looping"]
    assert trial.outcome == "failed"
    assert "still at work after 9 model calls" in trial.transcript["failure"]


@pytest.mark.parametrize(
    ("scene", "reason"),
    [
        ("cut", "cut off|Incomplete response"),
        ("empty", "reply was empty"),
        ("refused", "The request is wrong."),
    ],
)
def test_a_turn_that_is_not_known_to_be_complete_has_no_verdict(run, scene, reason):
    assert run.trials[scene].outcome == "error"
    assert re.search(reason, run.trials[scene].error)


def test_a_subagents_calls_are_decided_and_recorded(run):
    trial = run.trials["delegating"]
    assert trial.outcome == "passed", trial.error
    task, *its_calls = trial.calls
    assert (task["tool"], task["status"]) == ("task", "ok")
    assert [(c["parent"], c["status"]) for c in its_calls] == [
        (task["id"], "ok"),
        (task["id"], "denied"),
    ]


def test_a_profile_is_a_subagent(run):
    sent = ((r, "".join(texts(r, "system", "developer"))) for r in run.requests)
    request = next(request for request, system in sent if "You count things.\n" in system)
    assert opening(request) == "helping"
    assert "Counts things" in json.dumps(run.trials["delegating"].requests[0].body)
    if run.host == "claude-code":
        assert sorted(request.tools) == ["Bash", "Read"]


def test_claude_codes_file_tools_stay_in_the_trial(run):
    only(run, "claude-code")
    _, *refused, searched, listed = run.trials["reaching"].calls
    assert [call["status"] for call in refused] == ["denied"] * 7
    assert (searched["status"], listed["status"]) == ("ok", "ok")
    assert "secret" not in searched["output"] + listed["output"]


@pytest.mark.parametrize("scene", ["swapping", "replacing", "importing"])
def test_claude_code_does_not_follow_a_file_that_a_command_pointed_outside(run, scene):
    only(run, "claude-code")
    trial = run.trials[scene]
    assert {status for _, status, _ in trial.steps} == {"ok"}
    assert SECRET not in json.dumps([request.body for request in run.requests])


def test_claude_code_keeps_its_folder_and_its_long_outputs(run):
    only(run, "claude-code")
    _, listed, _, read = run.trials["moving"].calls
    assert (listed["output"], read["status"]) == ("inner.md", "ok")


def test_each_call_in_a_script_of_codexs_is_decided(run):
    only(run, "codex")
    trial = run.trials["scripting"]
    assert trial.steps == [("bash", "ok", "granted"), ("bash", "denied", "none")]
    assert trial.outcome == "passed"


def test_codex_has_subagents_only_if_a_task_would_be_granted(run):
    only(run, "codex")
    offered = [json.dumps(run.trials[name].requests[0].body) for name in ("scripting", "alone")]
    assert ["spawn_agent" in body for body in offered] == [True, False]


def test_evidence_records_the_version_and_where_the_prompt_went(run):
    (record,) = json.loads(run.project.read("pins/evidence/main.json"))["records"]
    assert (record["harness"], record["prompt_as"]) == (run.host, "system")
    assert re.fullmatch(r"\d+\.\d+\.\d+", record["host_version"])
