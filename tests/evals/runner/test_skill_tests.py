"""A skill's own evals.json and trigger lists are its tests, wherever tests are used."""

import json

import pytest

from evals.skilled import DEPLOY, NOTES, RULES, follower, make_skills, prompt_file
from servers import call
from support import Folder

EVALS, TRIGGERS = f"{DEPLOY}/evals/evals.json", f"{DEPLOY}/evals/any name.json"
INPUT = f"{DEPLOY}/evals/files/in.txt"
TASK = {
    "id": 1,
    "prompt": "Ship it. Which day?",
    "expected_output": "A day",
    "expectations": ["It says Monday"],
    "files": ["evals/files/in.txt"],
}
QUERIES = [
    {"query": "Ship this", "should_trigger": True},
    {"query": "Tell a joke", "should_trigger": False, "rationale": "No code"},
]


def model(request):
    """Grades by the day that was named, and loads a skill only if it is to ship something."""
    said = json.dumps(request.body)
    if "You grade" in said:
        return json.dumps({"reason": "Seen.", "passed": "Answer Monday" in said})
    return follower(request) if "Ship " in said else "Ha."


def tasks(*entries):
    return {EVALS: json.dumps({"skill_name": "deploy", "evals": entries})}


@pytest.fixture
def skill(folder, server):
    server.answer = model
    files = {
        **tasks(TASK),
        TRIGGERS: json.dumps(QUERIES),
        INPUT: "Input.\n",
        f"{DEPLOY}/evals/other.json": "{ not even JSON",
        "evals/eval.yaml": "model: openai/m\nevidence: {margin: 0.5, prompts: [deploy]}",
    }
    make_skills(folder, files=files).git("rm", "-rq", "evals/tests")
    return folder.commit()


def run(project, *options, profile="deploy"):
    result = project.cli("eval", "run", "--profile", profile, "--json", *options)
    assert "tests" in result.json, result.err
    return result.json["tests"]


def outcomes(project, *options, **profile):
    return [trial["outcome"] for trial in run(project, *options, **profile)]


def test_both_formats_run_as_they_are_and_for_that_skill_only(skill, server):
    assert outcomes(skill) == ["passed"] * 3
    assert "- It says Monday" in json.dumps([request.body for request in server.requests])
    assert skill.cli("eval", "run", "--profile", "notes").code == 2
    skill.replace(f"{DEPLOY}/SKILL.md", "Ships code", "Does things")
    assert outcomes(skill) == ["failed", "passed", "failed"]


def test_they_join_the_projects_tests_and_can_be_selected(skill):
    test = "{prompt: Hi, behavior: {mustNotLoadSkill: [deploy, notes]}}"
    skill.write({"evals/tests/t.yaml": test, "evals/suites/s.json": '{"tests": ["t.yaml"]}'})
    skill.write({f"{DEPLOY}/evals/train.json": json.dumps(QUERIES[:1])})
    for options, count in [
        ([], 4),
        (["--suite", "s"], 4),
        (["--tag", "trigger"], 2),
        (["--pattern", "t.yaml"], 1),
        (["--pattern", "any*.json"], 2),
        (["--pattern", "evals.json#1"], 1),
        (["--pattern", f"{EVALS}#1"], 1),
        (["--tests", "evals/tests"], 1),
    ]:
        assert outcomes(skill, *options) == ["passed"] * count


@pytest.mark.parametrize("given", ["evals/files/in.txt", "files/in.txt", "evals"])
def test_files_are_in_that_tests_workspace_without_the_answers(skill, server, given):
    def lister(request):
        if "You grade" in json.dumps(request.body):
            return model(request)
        return "Done." if request.results else call("glob", pattern="**/*")

    server.answer = lister
    skill.write(tasks(TASK | {"files": [given]}) | {"evals/workspace/README.md": ""})
    *others, own = (skill.ok("eval", "show", trial["trial"]).out for trial in run(skill))
    assert f"Input files: {given}" in own
    assert "README.md" in own
    assert own.count("files/in.txt") > given.count("files/in.txt")
    assert "any name.json" not in own
    assert not any("in.txt" in other for other in others)


@pytest.mark.parametrize(
    "path", ["../notes/SKILL.md", "/README.md", "evals/link", "evals/up/SKILL.md", "evals/no.txt"]
)
def test_a_file_outside_the_skill_is_refused(skill, path):
    (skill / f"{DEPLOY}/evals/link").symlink_to("../../notes/SKILL.md")
    (skill / f"{DEPLOY}/evals/up").symlink_to("../../notes")
    skill.write(tasks(TASK | {"files": [path]}))
    result = skill.cli("eval", "run", "--profile", "deploy")
    assert (result.code, f"{EVALS}:1: evals[0].files[0]: " in result.err) == (2, True)


@pytest.mark.parametrize(
    "entry",
    [
        {"prompt": "Ship"},
        TASK | {"expectaions": ["x"]},
        TASK | {"must_not_contain": ["x"]},
        TASK | {"assertions": [{"kind": "contains", "value": "x"}]},
    ],
)
def test_what_is_not_understood_gives_no_verdict(skill, entry):
    skill.write(tasks(entry))
    assert "no verdict" in skill.ok("eval", "validate").out
    assert outcomes(skill, "--pattern", "evals.json") == ["error"]


def test_validate_finds_them(skill):
    for paths in ([], [DEPLOY], [f"{DEPLOY}/evals"], [".claude"], [EVALS, TRIGGERS]):
        count = 2 if paths else 3
        assert f"{count} files: 0 errors, 0 warnings" in skill.ok("eval", "validate", *paths).out
    skill.write(tasks(TASK, TASK | {"prompt": "Again"}))
    skill.write({TRIGGERS: '[\n{"should_trigger": "maybe"}]'})
    report = skill.cli("eval", "validate").out
    for said in ("another test has the id 1", "name.json:2: [0]: has no prompt", "true or false"):
        assert said in report


def test_other_json_is_no_error(skill):
    nested = json.dumps([{"round": 1, "queries": QUERIES}])
    results = json.dumps({"results": QUERIES})
    skill.write({f"{DEPLOY}/evals/history.json": nested, f"{DEPLOY}/evals/out.json": results})
    assert "0 errors, 1 warning" in skill.ok("eval", "validate").out
    assert len(run(skill)) == 3


def test_a_workspace_that_shows_the_answers_is_warned_of(skill):
    result = skill.ok("eval", "run", "--profile", "deploy", "--workspace", ".", "--dry-run")
    assert f"its answers, as {EVALS}" in result.err


def test_files_as_people_save_them(skill):
    task = TASK | {"expectations": [], "assertions": [{"id": "a", "text": "It says 😀 / Monday"}]}
    text = json.dumps([task], indent="\t").replace("\n", "\r\n").replace(" / ", " \\/ ")
    assert outcomes(skill.write({EVALS: f"\ufeff{text}"}), "--tag", "task") == ["passed"]


def test_a_name_that_no_skill_has_gives_no_verdict_and_costs_nothing(skill, server):
    skill.write({"evals/tests/t.yaml": "{prompt: Hi, behavior: {mustNotLoadSkill: delpoy}}"})
    assert "Did you mean 'deploy'?" in skill.ok("eval", "validate").out
    assert outcomes(skill, profile="boss") == ["error"]
    assert not server.requests


def test_a_function_is_offered_no_skills_and_no_files(skill):
    agent = "def agent(chat):\n    for _ in chat.turns():\n        chat.reply(chat.prompt.text)\n"
    skill.write({"agent.py": agent})
    assert outcomes(skill, "--harness", "agent.py:agent") == ["error"] * 3


def test_running_out_of_steps_is_not_taken_for_not_loading(skill, server):
    server.answer = lambda request: call("list")
    skill.append("evals/eval.yaml", "\nmax_steps: 2\n")
    assert outcomes(skill, "--tag", "trigger") == ["error"] * 2


def test_with_and_without_the_skill_only_the_tasks_count(skill):
    result = skill.cli("eval", "compare", "deploy", "--without", "deploy", "--dry-run", "--json")
    assert result.json["tests"] == 1
    assert skill.ok("eval", "compare", "deploy", "notes", "--dry-run", "--json").json["tests"] == 1


def test_a_side_from_before_the_skill_existed_has_verdicts(skill):
    checks = "{mustLoadSkill: deploy, mustNotLoadSkill: new}"
    skill.write({"evals/tests/t.yaml": f"{{prompt: Ship it, behavior: {checks}}}"})
    skill.write({".claude/skills/new/SKILL.md": "---\nname: new\ndescription: New\n---\nNew.\n"})
    result = skill.cli("eval", "compare", "HEAD:boss", "boss", "--repeat", "1", "--json").json
    assert [result[side]["passed"] for side in ("baseline", "candidate")] == [1, 1]


@pytest.mark.parametrize("edited", [EVALS, TRIGGERS, INPUT])
def test_a_proof_rests_on_them(skill, edited):
    skill.append(RULES, "Be sure.\n")
    assert "promptkit prove" in skill.cli("pin", "verify").out
    skill.ok("prove")
    gate = ("pin", "verify", "--against", "HEAD", "--evidence")
    skill.git("add", "-A")
    skill.replace(
        edited, *{EVALS: ("Monday", "a day"), TRIGGERS: ("joke", "tale")}.get(edited, "nm")
    )
    skill.ok(*gate, "--staged")
    assert "stale" in skill.cli(*gate).out
    skill.git("add", "-A")
    assert "stale" in skill.cli(*gate, "--staged").out


def test_prove_refuses_harm_and_names_the_tests_that_were_edited(skill):
    skill.replace(RULES, "Monday", "Friday")
    skill.replace(EVALS, "A day", "Some day")
    result = skill.cli("prove", "--json").json
    assert [proof["verdict"] for proof in result["prompts"]] == ["worse"]
    assert result["edited_tests"] == [f"{EVALS}#1"]


def test_another_skill_is_not_held_up_by_them(skill):
    skill.write({EVALS: "{"}).append(NOTES, "More.\n")
    assert "promptkit prove" not in skill.cli("pin", "verify").out
    skill.write({".claude/skills/notes/evals/t.json": json.dumps(QUERIES)})
    assert skill.ok("prove", "--dry-run", "--json").json["agents"] == ["notes"]


def test_a_repository_that_is_one_skill(folder, server):
    server.answer = model
    files = {"SKILL.md": "---\nname: deploy\ndescription: Ships code\n---\nAnswer Monday.\n"}
    files |= {"evals/evals.json": tasks(TASK)[EVALS], "evals/files/in.txt": ""}
    folder.write(files).commit().ok("adopt", ".")
    folder.ok("eval", "validate")
    assert outcomes(folder, "--model", "openai/m") == ["passed"]


@pytest.mark.parametrize("options", [[], ["--share"]])
def test_a_skill_above_the_project_keeps_its_tests(folder, server, options):
    server.answer = model
    files = {f"{DEPLOY}/SKILL.md": prompt_file("deploy", "Ships code", "Answer Monday."), INPUT: ""}
    folder.write(files | tasks(TASK)).commit()
    project = Folder(folder / "prompts")
    project.ok("init", "--bare")
    project.write({"evals/eval.yaml": "model: openai/m\nevidence: {margin: 0.5}"})
    (adopted,) = project.ok("adopt", "../.claude", "--json", *options).json["prompts"]
    folder.commit().append(f"{DEPLOY}/SKILL.md", "Be sure.\n")
    project.ok("absorb")
    assert outcomes(project, profile=adopted["name"]) == ["passed"]
    project.ok("prove")
    folder.git("add", "-A")
    project.ok("pin", "verify", "--against", "HEAD", "--staged")
    folder.append(INPUT, "More.\n").git("add", "-A")
    assert "stale" in project.cli("pin", "verify", "--against", "HEAD", "--staged").out
