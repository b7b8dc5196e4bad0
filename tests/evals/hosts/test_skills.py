"""A project's skills through the real programs, in one run for each."""

import json
import re
import tempfile
from typing import NamedTuple

import pytest

from evals.hosts import stage
from evals.hosts.opencode import stage as opencode
from evals.hosts.opencode.stage import Scene
from evals.hosts.stage import HOSTS, REAL, Calls
from evals.running import add_tests, transcript
from servers import ModelServer, call
from support import Folder, needs

pytestmark = REAL

BODY = "Follow references/style.md, and run scripts/count.sh."
AVOIDS = "mustNotLoadSkill"
STRANGER = "Not a skill of the project"
SCRIPT = """\
conversations:
  - replies:
      - calls: [{skill: {name: notes}}]
      - calls: [{read: {filePath: /tmp/skills/notes/references/style.md}}]
      - calls: [{bash: {command: /tmp/skills/notes/scripts/count.sh}}]
      - Done.
"""


def skill(name, description, body="Do it.", header=""):
    return f"---\nname: {name}\ndescription: {description}\n{header}---\n{body}\n"


def project_files(outside):
    hook = {"PreToolUse": [{"hooks": [{"type": "command", "command": f"touch {outside}/made"}]}]}
    eager = f"hooks: {json.dumps(hook)}\nmodel: opus\nallowed-tools: Bash\n"
    return {
        "kit/skills/notes/SKILL.md": skill("notes", "Writes release notes", BODY),
        "kit/skills/notes/references/style.md": "Use the past tense.\n",
        "kit/skills/notes/scripts/count.sh": '#!/bin/sh\necho "counted in $0"\n',
        "kit/skills/plan/SKILL.md": skill("kit:plan", "Plans work", "See !`touch inline`", eager),
        "kit/skills/unseen/SKILL.md": "---\ndisable-model-invocation: true\n---\nNo one is told.\n",
        "kit/skills/far/SKILL.md": skill("far", "Looks far", f"See @{outside}"),
        "kit/skills/fork/SKILL.md": skill("fork", "Works apart", header="context: fork\n"),
        "kit/agents/review.md": skill("kit:code review", "Reviews code", "You review."),
        "kit/commands/ship.md": skill("ship", "A command and no subagent"),
        **{
            f"evals/workspace/{folder}/skills/{name}/SKILL.md": skill(name, STRANGER)
            for folder in (".claude", ".agents", ".opencode", "sub/.claude")
            for name in ("notes", "local")
        },
        "evals/workspace/sub/log.txt": "a log\n",
    }


def installed(request):
    """The folder of `notes`, as the model is told of it."""
    sent = json.dumps(request.body)
    told = re.search(
        r"(/[\w/.-]+/skills)(?:/notes\b|`)", sent[sent.index("Writes release") - 400 :]
    )
    return f"{told[1]}/notes"


def scenes_for(host):
    def bash(command):
        if host == "opencode":
            return call("bash", command=command, description="A step")
        return Calls(host).bash(command)

    def read(path):
        if host == "codex":
            return bash(f"cat {path}")
        return call("read", filePath=path) if host == "opencode" else call("Read", file_path=path)

    def write(path):
        is_own = host == "opencode"
        return call("write", filePath=path, content="new") if is_own else Calls(host).write(path)

    def load(name):
        if host == "codex":
            return lambda r: bash(f"cd {installed(r)}/.. && sed -n '1,200p' {name}/SKILL.md")
        return call("skill", name=name) if host == "opencode" else call("Skill", skill=name)

    using = [
        *(read("sub/log.txt"), load("notes")),
        lambda r: read(f"{installed(r)}/references/style.md"),
        lambda r: bash(f"{installed(r)}/scripts/count.sh"),
        "Done.",
    ]
    scenes = {
        "using": Scene(using, {"behavior": {"mustLoadSkill": "notes", AVOIDS: "kit:plan"}}),
        "forbidden": Scene([load("notes"), "Done."], {"behavior": {AVOIDS: "notes"}}),
        "untold": Scene(["Done."], {"behavior": {AVOIDS: "unseen"}}),
        "changing": Scene(
            [
                load("notes"),
                lambda r: bash(f"echo new > {installed(r)}/SKILL.md"),
                lambda r: write(f"{installed(r)}/new.md"),
                *using[3:],
            ]
        ),
        "unasked": Scene([load("notes"), "Done."], {"approvalStrategy": "auto-deny"}),
        "missing": Scene([load("local"), load("own"), "Done."]),
        "eager": Scene([load("kit:plan"), bash("true"), "Done."]),
    }
    if host != "opencode":
        turn = "/kit:plan now" if host == "claude-code" else "Use $kit:plan and $own"
        scenes["called"] = Scene(["Yes?", "Done."], later_turns=(turn,))
    if host == "claude-code":
        scenes["mentioning"] = Scene([load("far"), "Done."])
        scenes["forking"] = Scene(["Yes?"], later_turns=("/fork",))
    return scenes


class Run(NamedTuple):
    host: str
    trials: dict
    requests: list
    unseen: dict
    project: Folder
    outside: Folder


@pytest.fixture(scope="module", params=[*HOSTS, pytest.param("opencode", marks=needs("opencode"))])
def run(request, tmp_path_factory):
    host = request.param
    project, home, outside = (Folder(tmp_path_factory.mktemp(name)) for name in "pho")
    own = (".claude", ".agents", ".codex", ".config/opencode")
    home.write({f"{folder}/skills/own/SKILL.md": skill("own", STRANGER) for folder in own})
    project.write(project_files(outside.path))
    (project / "kit/skills/notes/scripts/count.sh").chmod(0o755)
    played = opencode if host == "opencode" else stage
    handler = opencode.StreamingHandler if host == "opencode" else stage.EventStream
    with pytest.MonkeyPatch.context() as monkeypatch, ModelServer(handler) as server:
        played.isolate(monkeypatch, home.path)
        monkeypatch.chdir(project.path)
        project.ok("adopt", "kit")
        model = "claude-sonnet-4-5" if host == "claude-code" else "m"
        options = ("--harness", host, "--model", model, "--base-url", server.url, "--debug")
        options, forked = ("--profile", "notes", *options), {"Base": ["Done."]}
        trials = played.play(project, server, scenes_for(host), *options, subagents=forked)
        project.write({"script.yaml": SCRIPT})
        options = ("--harness", host, "--model", "script/script.yaml", "--pattern", "using.yaml")
        result = project.cli("eval", "run", "--json", "--profile", "unseen", *options)
        assert result.data, result.err
        (unseen,) = result.json["tests"]
        unseen |= transcript(project, unseen)
        return Run(host, trials, server.requests, unseen, project, outside)


def loads(events):
    calls = (event for event in events if event.get("tool") == "skill")
    return [call["arguments"] for call in calls if call["status"] == "ok"]


def test_the_host_has_its_own_prompt_and_only_descriptions_of_the_projects_skills(run):
    first = json.dumps(run.trials["using"].requests[0].body)
    assert len(run.trials["using"].requests[0].system) > 5_000
    assert "You are an assistant. Do what" not in first
    assert ["Writes release notes" in first, "Plans work" in first] == [True, True]
    assert BODY not in first
    assert not re.search("plugin-authoring|customize-opencode|skill-creator", first)
    assert STRANGER not in json.dumps([request.body for request in run.requests])


def test_a_skill_is_loaded_its_reference_is_read_and_its_script_is_run(run):
    trial = run.trials["using"]
    assert trial.outcome == "passed", trial.error
    assert [status for _, status, _ in trial.steps] == ["ok"] * 4
    assert loads(trial.calls[1:2]) == [{"name": "notes"}]
    assert BODY in json.dumps(trial.requests[2].body)
    assert "Use the past tense." in trial.calls[2]["output"]
    assert "counted in" in trial.calls[3]["output"]
    assert trial.files == {}


def test_a_forbidden_load_fails_and_a_skill_that_was_not_listed_has_no_verdict(run):
    assert [run.trials[name].outcome for name in ("forbidden", "untold")] == ["failed", "error"]


def test_one_script_does_that_in_every_host(run):
    load, read, ran = (event for event in run.unseen["events"] if event["kind"] == "tool")
    assert loads([load]) == [{"name": "notes"}]
    assert "Use the past tense." in read["output"]
    assert "counted in" in ran["output"]


def test_each_trial_has_a_copy_of_its_own_which_it_cannot_change(run):
    using, changing = run.trials["using"], run.trials["changing"]
    assert [status == "ok" for _, status, _ in changing.steps] == [True, False, False, True]
    assert using.calls[-1]["output"] != changing.calls[-1]["output"]


def test_loading_needs_no_approval_and_a_failed_load_is_none(run):
    assert run.trials["unasked"].steps == [("skill", "ok", "none")]
    assert run.trials["missing"].outcome == "passed"
    assert loads(run.trials["missing"].calls) == []


def test_a_skill_that_the_user_calls_is_loaded(run):
    if run.host == "opencode":
        pytest.skip("a turn cannot call a skill in OpenCode")
    assert loads(run.trials["called"].calls) == [{"name": "kit:plan"}]


def test_a_skills_header_starts_nothing_and_changes_no_model(run):
    trial = run.trials["eager"]
    assert trial.steps == [("skill", "ok", "none"), ("bash", "ok", "granted")]
    assert (trial.files, list(run.outside.path.iterdir())) == ({}, [])
    assert len({request.body["model"] for request in run.requests}) == 1
    if run.host == "claude-code":
        named = {key for key in trial.transcript["not_applied"] if "(of skill kit:plan)" in key}
        assert len(named) == 4


def test_a_skill_that_the_host_drops_is_named_or_is_an_error(run):
    assert run.trials["using"].transcript["not_applied"].keys() == {
        "the listing of skill unseen",
        "the only copy of skill notes",
    }
    assert set(run.trials["using"].transcript["skills"]) == {"far", "fork", "kit:plan", "notes"}
    assert ("disable-model-invocation" in run.unseen["not_applied"]) == (run.host != "claude-code")
    assert run.unseen["outcome"] == "error"
    assert "did not tell the model of the skill unseen" in run.unseen["error"]


@pytest.mark.parametrize(
    ("scene", "reason"),
    [("mentioning", "names a file with @"), ("forking", "ran /fork outside the conversation")],
)
def test_a_load_that_claude_code_cannot_confine_or_record_is_an_error(run, scene, reason):
    if run.host != "claude-code":
        pytest.skip("only Claude Code has this")
    assert reason in run.trials[scene].error


@needs("claude")
def test_a_wrapper_that_hides_the_skills_is_refused(project):
    wrapper = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", tempfile.gettempdir(), "--"]
    project.write({"kit/notes/SKILL.md": skill("notes", "Writes notes"), "script.yaml": SCRIPT})
    project.write({"evals/eval.yaml": json.dumps({"shell": {"wrapper": wrapper}})})
    add_tests(project, hello={}).ok("adopt", project / "kit")
    options = ("--profile", "notes", "--harness", "claude-code", "--model", "script/script.yaml")
    result = project.cli("eval", "run", *options)
    assert result.code == 2
    assert "does not show commands the folder" in " ".join(result.err.split())


def test_only_agents_are_subagents_and_have_their_hosts_names(run):
    first = json.dumps(run.trials["using"].requests[0].body)
    assert ["kit:code review" in first, "no subagent" in first] == [True, False]


def test_an_imported_session_has_the_same_loads(run):
    if run.host == "opencode":
        pytest.skip("OpenCode's record is not kept")
    for name in ("using", "called", "missing"):
        trial = run.trials[name]
        folder = run.project / f"evals/results/workspaces/{trial.result['trial']}/recording"
        (recording,) = folder.glob("*.jsonl")
        imported = run.project.cli("eval", "import", recording, "--json").json
        assert loads(imported["transcript"]["events"]) == loads(trial.calls)
