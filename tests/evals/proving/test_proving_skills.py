"""Proving and comparing skills, and prompts that are pinned in place."""

import pytest

from evals.skilled import (
    DEPLOY,
    NOTES,
    RULES,
    SCRIPT,
    follower,
    listed,
    make_skills,
    prompt_file,
)
from servers import call, in_turn
from support import needs

SKILL = f"{DEPLOY}/SKILL.md"


@pytest.fixture
def skills(folder, server):
    server.answer = follower
    return make_skills(
        folder, files={"evals/eval.yaml": "model: openai/m\nevidence: {margin: 0.5}"}
    )


def verdicts(project):
    proofs = project.cli("prove", "--json").json["prompts"]
    return {proof["name"]: (proof["verdict"], proof["reason"]) for proof in proofs}


def test_an_edit_of_a_reference_that_breaks_a_test_is_worse(skills):
    skills.replace(RULES, "Monday", "Friday")
    assert verdicts(skills) == {"deploy": ("worse", None)}
    assert skills.cli("pin", "verify").code == 1


def test_a_harmless_edit_of_a_reference_is_proved_for_those_bytes(skills):
    skills.append(RULES, "Be sure.\n")
    assert verdicts(skills) == {"deploy": ("no-worse", None)}
    skills.git("add", "-A")
    skills.ok("pin", "verify", "--against", "HEAD", "--staged")

    skills.append(SCRIPT, "exit 1\n").ok("pin", "update")
    assert skills.cli("pin", "verify", "--against", "HEAD").code == 1


@pytest.mark.parametrize("also", [[], [RULES]])
def test_a_file_that_no_trial_read_is_untested(skills, also):
    for file in (SCRIPT, *also):
        skills.append(file, "# More\n")
    assert verdicts(skills) == {"deploy": ("untested", "no trial read or ran scripts/check.sh")}


def test_moving_text_to_a_file_that_no_trial_reads_is_worse_if_a_test_needs_it(skills):
    skills.replace(SKILL, "Read references/rules.md.", "See the other files.")
    skills.write({f"{DEPLOY}/references/moved.md": "Read references/rules.md.\n"})
    assert verdicts(skills) == {"deploy": ("worse", None)}


@needs("bwrap")
@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("/tmp/skills/deploy/scripts/check.sh", "no-worse"),
        ("cd /tmp/skills/deploy && sh scripts/*.sh", "no-worse"),
        ("ls /tmp/skills/deploy/scripts/check.sh", "untested"),
        (f"sh {SCRIPT}", "untested"),
        ("no-such-shell /tmp/skills/deploy/scripts/check.sh", "untested"),
    ],
)
def test_a_script_is_seen_if_it_is_run(skills, server, command, verdict):
    server.answer = in_turn(call("bash", command=command), "Monday")
    skills.append(SCRIPT, "# More\n")
    assert verdicts(skills)["deploy"][0] == verdict


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("Read", "Please read", "untested"),
        ("Ships code", "Ships all code", "no-worse"),
        ("name:", "allowed-tools: Read\nname:", "untested"),
        ("name:", "license: MIT\nname:", "untested"),
    ],
)
def test_a_trial_that_loads_nothing_sees_only_the_description(skills, server, old, new, verdict):
    server.answer = lambda request: "Monday"
    skills.replace(SKILL, old, new)
    assert verdicts(skills)["deploy"][0] == verdict


def test_a_description_that_draws_another_skills_tasks_is_worse(skills, server):
    skills.write({"evals/tests/n.yaml": "{agent: notes, prompt: Note., answer: Monday}"}).commit()

    def answer(request):
        is_misled = "Ships too" in listed(request) and "Note." not in request.said
        return "No idea." if is_misled else follower(request)

    server.answer = answer
    skills.replace(NOTES, "Takes notes", "Ships too")
    assert verdicts(skills) == {"notes": ("worse", None)}


def test_a_skill_is_proved_by_the_agent_that_loads_it(skills):
    skills.replace("evals/tests/day.yaml", "deploy", "boss")
    skills.commit().replace(RULES, "Monday", "Friday")
    assert verdicts(skills) == {"deploy": ("worse", None)}


def test_a_subagent_is_proved_under_its_name_in_the_project(folder, server):
    files = {
        ".claude/agents/days.md": "Answer Monday.\n",
        ".claude/commands/days.md": "A command.\n",
        "evals/tests/day.yaml": "{agent: boss, prompt: Go., answer: Monday}",
    }
    project = make_skills(folder, files=files)

    def answer(request):
        if request.system.startswith("Answer"):
            return request.system.split()[1].strip(".")
        return request.results[0] if request.results else call("task", **task)

    task, server.answer = {"prompt": "Day?", "subagent_type": "days"}, answer
    project.replace(".claude/agents/days.md", "Monday", "Friday")
    assert verdicts(project) == {"agents/days": ("worse", None)}


@pytest.mark.parametrize("name", ["flow:plan", "commands/deploy"])
def test_a_name_with_a_colon_or_a_slash_goes_through_every_command(folder, server, name):
    file = ".claude/commands/x.md"
    files = {
        file: prompt_file(name.rpartition("/")[2], "Plans", "Plan."),
        "evals/tests/day.yaml": f"{{agent: '{name}', prompt: Go., answer: Monday}}",
        "evals/eval.yaml": f"model: openai/m\nevidence: {{margin: 0.5, prompts: ['{name}']}}",
    }
    project, server.answer = make_skills(folder, files=files), lambda request: "Monday"
    project.ok("eval", "run", "--profile", name, "--record")
    project.commit().append(file, "Well.\n")

    project.ok("eval", "compare", f"HEAD:{name}", name, "--decide", "--margin", "0.5")
    assert verdicts(project) == {name: ("no-worse", None)}
    project.ok("pin", "verify", "--against", "HEAD", "--evidence")
    assert "is pinned in place" in project.cli("eval", "ablate", name).err


def test_a_function_loads_a_skills_text_and_cannot_prove_its_files(skills):
    agent = (
        "import promptkit\n\ndef agent(chat):\n    text = promptkit.load('deploy').text\n"
        "    for _ in chat.turns():\n        chat.reply('Monday' if 'Read' in text else 'No')\n"
    )
    skills.write({"evals/agent.py": agent}).append("evals/eval.yaml", "\nharness: agent.py:agent")
    skills.commit().append(RULES, "More.\n")
    assert verdicts(skills)["deploy"][0] == "untested"

    skills.git("checkout", RULES)
    skills.replace(SKILL, "Read", "Skip")
    assert verdicts(skills) == {"deploy": ("worse", None)}


def test_a_comparison_does_not_pass_on_a_file_that_no_trial_read(skills):
    skills.append(SCRIPT, "# More\n")
    result = skills.cli("eval", "compare", "HEAD:deploy", "deploy", "--decide", "--margin", "0.5")
    assert result.code == 1
    assert "no trial read or ran scripts/check.sh" in result.out


def without_deploy(project, agent="deploy"):
    return project.cli(
        "eval", "compare", agent, "--without", "deploy", "--decide", "--margin", "0.5"
    )


@pytest.mark.parametrize("agent", ["deploy", "boss"])
def test_a_comparison_without_the_skill_says_that_it_helps(skills, server, agent):
    skills.replace("evals/tests/day.yaml", "deploy", agent)
    assert "So the skill deploy helps" in without_deploy(skills, agent).out.splitlines()[-1]
    assert {"deploy" in listed(request) for request in server.requests} == {True, False}
    assert all("notes" in listed(request) for request in server.requests)


def test_a_check_that_the_skill_is_loaded_does_not_make_it_look_helpful(skills, server):
    loads = "behavior: {mustUseTools: [skill]}"
    skills.write({"evals/tests/day.yaml": f"{{prompt: A day., answer: Monday, {loads}}}"})
    skills.write({"evals/tests/loads.yaml": f"{{prompt: Ship., {loads}}}"})
    load = call("skill", name="deploy")
    server.answer = lambda r: load if "deploy" in listed(r) and not r.results else "Monday"

    result = without_deploy(skills)

    assert result.out.endswith("So the skill deploy does not help by as much as 50 points.\n")
    assert "left out 1 test of nothing but whether the skill is loaded" in result.err


def test_a_skill_that_no_trial_loaded_is_not_called_useless(skills, server):
    server.answer = lambda request: "Monday"
    assert "No trial loaded the skill deploy" in without_deploy(skills).out


@pytest.mark.parametrize(
    ("replies", "verdict"),
    [
        ((call("skill", name="new"), "Monday"), "passing"),
        ((call("skill", name="new"), "Friday"), "failing"),
        (("Monday",), "untested"),
    ],
)
def test_a_new_skill_must_be_loaded_and_pass(skills, server, replies, verdict):
    skills.write({".claude/skills/new/SKILL.md": prompt_file("new", "Is new", "Go.")})
    skills.replace("evals/tests/day.yaml", "deploy", "new")
    server.answer = in_turn(*replies)
    assert verdicts(skills)["new"][0] == verdict


@pytest.mark.parametrize("merged_first", [True, False])
def test_a_name_that_clashes_keeps_its_tests_and_its_baseline(skills, merged_first):
    skills.write({".claude/commands/deploy.md": "Use the skill.\n"})
    if merged_first:
        skills.ok("pin", "update")
        skills.commit()
    skills.replace(RULES, "Monday", "Friday")
    assert verdicts(skills)["skills/deploy"] == ("worse", None)


def test_a_prompt_that_only_got_a_longer_name_needs_no_proof(skills):
    skills.write({".claude/commands/deploy.md": "Use the skill.\n"})
    assert "Removed" not in skills.ok("prove", "--accept", "A command").out
    gate = skills.ok("pin", "verify", "--against", "HEAD", "--json").json
    assert gate["proofs"] == ["commands/deploy"]


def test_a_renamed_skill_cannot_leave_its_tests_behind(skills, server):
    skills.git("mv", DEPLOY, ".claude/skills/release")
    skills.replace(".claude/skills/release/SKILL.md", "name: deploy", "name: release")
    result = skills.cli("prove")
    assert (result.code, "day.yaml is deploy, which is gone" in result.err) == (2, True)

    skills.write({"evals/tests/day.yaml": "{agent: release, prompt: Hi, answer: No idea.}"})
    server.answer = in_turn(call("skill", name="release"), "No idea.")
    assert verdicts(skills)["release"][0] == "passing"
    skills.write({"evals/tests/old.yaml": "{agent: deploy, prompt: Hi, answer: Monday}"})
    assert "which is gone" in skills.cli("pin", "verify", "--against", "HEAD").out


def test_a_file_that_a_skill_links_to_is_pinned_and_proved_with_it(skills):
    skills.write({"shared/rules.md": skills.read(RULES)})
    (skills / RULES).unlink()
    (skills / RULES).symlink_to("../../../../shared/rules.md")
    assert verdicts(skills) == {}
    skills.commit().replace("shared/rules.md", "Monday", "Friday")
    assert "+Answer Friday" in skills.cli("pin", "verify").out
    assert verdicts(skills) == {"deploy": ("worse", None)}


def test_an_edit_cannot_slip_out_of_its_pin(skills):
    skills.append("pins/adopted/claude.yaml", f"exclude: [{DEPLOY}]\n").ok("pin", "update")
    skills.ok("pin", "verify", "--against", "HEAD")
    skills.replace(RULES, "Monday", "Friday")
    result = skills.cli("pin", "verify", "--against", "HEAD")
    assert (result.code, "is no longer pinned" in result.out) == (1, True)


def test_the_summary_names_moves_and_links(skills):
    skills.git("mv", ".claude/agents/boss.md", ".claude/boss.md")
    (skills / ".claude/skills/memo").symlink_to("notes")
    said = skills.ok("prove").out
    assert ".claude/agents/boss.md to .claude/boss.md" in said
    assert "links to or from notes changed, which no trial tests: .claude/skills/memo" in said


def test_a_shared_reference_is_proved_with_its_skill(skills):
    skills.ok("adopt", "--share", ".claude")
    skills.ok("pin", "verify", "--against", "HEAD")
    skills.commit().append(RULES, "Be sure.\n").ok("absorb")
    assert verdicts(skills) == {"deploy": ("no-worse", None)}
    skills.ok("pin", "verify", "--against", "HEAD")


def test_a_misspelt_skill_to_do_without_is_named(skills):
    assert "Did you mean 'deploy'" in skills.cli("eval", "compare", "boss", "--without=deplyo").err
