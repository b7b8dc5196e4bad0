"""Skills and subagents in the builtin harness."""

import pytest

from evals.running import transcript
from evals.skilled import DEPLOY, NOTES, RULES, follower, listed, make_skills, prompt_file
from servers import call, in_turn
from support import needs

LOAD = call("skill", name="deploy")


def run(project, name="deploy", *options):
    return project.cli("eval", "run", "--profile", name, *options)


def trial_of(project, name="deploy", *options):
    (trial,) = run(project, name, "--json", *options).json["tests"]
    return trial


@pytest.mark.parametrize("options", [(), ("--share",)])
def test_the_model_sees_only_the_listing_until_it_loads_the_skill(folder, server, options):
    project, server.answer = make_skills(folder, *options), follower
    name = next((file.stem for file in (project / "profiles").glob("*deploy*")), "deploy")
    project.replace("evals/tests/day.yaml", "deploy", name)

    assert run(project, name).code == 0

    first = server.requests[0]
    assert listed(first).endswith("- deploy: Ships code\n- notes: Takes notes")
    assert "rules.md" not in str(first.body)
    assert "Read references/rules.md." in server.requests[1].results[0]


@needs("bwrap")
def test_scripts_run_and_each_trial_has_a_fresh_copy_that_is_no_change(folder, server):
    project = make_skills(folder)
    command = "cd /tmp/skills/deploy && scripts/check.sh && ls && touch spoiled"
    server.answer = in_turn(LOAD, call("bash", command=command), "Monday")

    for _ in range(2):
        recorded = transcript(project, trial_of(project))
        assert server.requests[-1].results[-1].split() == [
            *("checked", "SKILL.md", "references", "scripts")
        ]
        assert recorded["changed_files"] == []


@needs("bwrap")
def test_a_script_that_is_looked_for_in_the_workspace_gets_a_hint(folder, server):
    server.answer = in_turn(LOAD, call("bash", command="scripts/check.sh"), "Monday")
    run(make_skills(folder))
    assert "are in /tmp/skills/deploy" in server.requests[-1].results[-1]


@pytest.mark.parametrize(
    "path", ["references/rules.md", RULES, f"/workspace/{RULES}", f"~/{RULES}"]
)
def test_the_obvious_paths_lead_to_a_skills_file(folder, server, path):
    server.answer = in_turn(LOAD, call("read", filePath=path), "Monday")
    run(make_skills(folder))
    assert server.requests[-1].results[-1] == "1: Answer Monday."


def test_a_file_of_the_workspace_comes_before_a_skills(folder, server):
    project = make_skills(folder, files={"evals/workspace/references/rules.md": "Ours.\n"})
    server.answer = in_turn(LOAD, call("read", filePath="references/rules.md"), "Monday")
    run(project)
    assert server.requests[-1].results[-1] == "1: Ours."


def test_loading_asks_nobody_and_an_unknown_name_fails(folder, server):
    project = make_skills(folder)
    test = "{prompt: Go., answer: Monday, approvalStrategy: {type: auto-deny}}"
    project.write({"evals/tests/day.yaml": test})
    server.answer = in_turn(call("skill", name="deplo"), LOAD, "Monday")

    events = transcript(project, trial_of(project))["events"]

    calls = [(e["status"], e["permission"]) for e in events if e["kind"] == "tool"]
    assert calls == [("failed", "none"), ("ok", "none")]
    assert "Did you mean 'deploy'" in server.requests[1].results[0]


def test_no_link_leads_out_of_a_skill(folder, server):
    folder.write({"secret.txt": "hidden\n", f"{DEPLOY}/references/x": ""})
    folder.write({".gitignore": "secret.txt\n", f"{DEPLOY}/.env": "hidden\n"})
    links = {"out": "../../../secret.txt", "root": folder / "secret.txt", "here": "."}
    for name, target in (links | {"up": "here/../notes/SKILL.md", "in": "references"}).items():
        (folder / DEPLOY / name).symlink_to(target)
    project = make_skills(folder)
    names = ("out", "root", "up", ".env", "in/rules.md")
    reads = (call("read", filePath=f"/tmp/skills/deploy/{name}") for name in names)
    server.answer = in_turn(*reads, "Monday")

    assert "the link out leads out of the skill deploy" in run(project).err

    *outside, inside = server.requests[-1].results
    assert all("does not exist" in result for result in outside)
    assert inside == "1: Answer Monday."


def test_of_two_skills_with_one_name_only_the_one_under_test_is_installed(folder, server):
    twin = {".claude/more/deploy/SKILL.md": prompt_file("deploy", "Ships other code", "Other.")}
    project = make_skills(folder, files=twin | {"evals/tests/day.yaml": "{prompt: A, answer: B}"})

    run(project, "more/deploy")
    assert "deploy: Ships other code" in listed(server.requests[-1])
    assert "are all called deploy, so none is installed" in run(project, "notes").err
    assert "deploy" not in listed(server.requests[-1])


@pytest.mark.parametrize(("header", "is_offered"), [("", True), ("tools: Read\n", False)])
def test_an_agent_is_offered_the_skills_unless_its_tools_say_otherwise(
    folder, server, header, is_offered
):
    files = {
        ".claude/agents/boss.md": f"---\nname: boss\n{header}---\nLead.\n",
        "evals/tests/day.yaml": "{prompt: A, answer: B}",
    }
    run(make_skills(folder, files=files), "boss")
    assert server.requests[-1].system == "Lead.\n"
    assert bool(listed(server.requests[-1])) == is_offered


@pytest.mark.parametrize(
    ("file", "old", "loads_notes", "is_reused"),
    [
        (f"{DEPLOY}/references/unused.md", "Nobody", False, False),
        (NOTES, "Takes", False, False),
        (NOTES, "brief", False, True),
        (NOTES, "brief", True, False),
    ],
)
def test_trials_and_evidence_follow_what_the_trial_could_see(
    folder, server, file, old, loads_notes, is_reused
):
    project = make_skills(folder)
    project.append("evals/eval.yaml", "evidence: {prompts: [deploy]}\n")
    server.answer = in_turn(LOAD, *[call("skill", name="notes")] * loads_notes, "Monday")
    assert run(project, "deploy", "--record").code == 0
    project.ok("pin", "verify", "--evidence")

    project.replace(file, old, "Changed")
    project.ok("pin", "update")

    gate = project.cli("pin", "verify", "--evidence")
    assert (gate.code, "stale" in gate.out + gate.err) == ((0, False) if is_reused else (1, True))
    before = len(server.requests)
    run(project, "deploy", "--reuse")
    assert (len(server.requests) == before) == is_reused


def delegating(project, server, name, required=None):
    """The run, and the system prompts that played the task."""
    wanted = f"{{delegationExpectations: {{subagentType: '{required or name}'}}}}"
    project.write({"evals/tests/day.yaml": f"{{prompt: Go., behavior: {wanted}}}"})
    task = call("task", prompt="SUB", subagent_type=name)
    server.answer = lambda request: "Done." if request.results or "SUB" in request.said else task
    boss = next((file.stem for file in (project / "profiles").glob("*boss*")), "boss")
    result = run(project, boss)
    return result, [request.system for request in server.requests if "SUB" in request.said]


REVIEWERS = {
    ".claude/agents/code.md": prompt_file("reviewer", "Reviews", "Agent."),
    ".claude/commands/reviewer.md": "Command.\n",
}


@pytest.mark.parametrize("options", [(), ("--share",)])
@pytest.mark.parametrize("name", ["reviewer", "Reviewer", "plugin:reviewer"])
def test_a_subagent_is_found_by_its_hosts_name_before_a_command(folder, server, options, name):
    result, played = delegating(make_skills(folder, *options, files=REVIEWERS), server, name)
    assert (result.code, played) == (0, ["Agent.\n"])


def test_an_ambiguous_subagent_is_an_error(folder, server):
    other = {".claude/agents/more/reviewer.md": "Another.\n"}
    result, played = delegating(make_skills(folder, files=REVIEWERS | other), server, "reviewer")
    assert (result.code, played) == (2, [])
    assert "are all called reviewer" in result.out + result.err


@pytest.mark.parametrize(
    ("name", "played_by"), [("nobody", ["You are the boss.\n"]), ("notes", [])]
)
def test_a_test_cannot_pass_on_a_subagent_that_the_project_lacks(folder, server, name, played_by):
    result, played = delegating(make_skills(folder), server, name)
    assert (result.code, played) == (2, played_by)
    assert f"requires the subagent {name}, which the project" in result.out + result.err


def test_the_general_subagent_is_the_callers_prompt(folder, server):
    result, played = delegating(make_skills(folder), server, "general")
    assert (result.code, played) == (0, ["You are the boss.\n"])
