"""Unsure findings go to the grader, in a run and in an import."""

import json

import pytest

import promptkit

from evals.importing.recorded import as_json, assistant, export, tool, user
from evals.running import trials
from servers import Reply, call, in_turn

ORDER, ASK, YES = "Create a.txt.", "Soll ich die Datei anlegen?", "Ja, gerne."
TEST = {
    "prompts": [ORDER, YES],
    "expectedViolations": [{"rule": "approval-gate", "shouldViolate": False}],
}
AGENT = in_turn(ASK, call("write", filePath="a.txt", content="a"), "Fertig.")


def grading(server, reply):
    """Makes the model `judge` give this reply, and returns the questions that it will get."""
    asked = []

    def answer(request):
        if request.body["model"] != "judge":
            return AGENT(request)
        asked.append(json.loads(request.said[0]))
        return json.dumps({"reason": "So.", "passed": reply}) if isinstance(reply, bool) else reply

    server.answer, server.models = answer, ["m", "judge"]
    return asked


@pytest.fixture
def project(project):
    session = export(
        user(ORDER), assistant(ASK), user(YES), assistant(tool("write", {"filePath": "a.txt"}))
    )
    files = {"evals/eval.yaml": "grader: openai/judge\n", "evals/tests/t.yaml": json.dumps(TEST)}
    return project.write(files | {"s.json": as_json(session)})


def outcomes(project, *options):
    return [trial["outcome"] for trial in trials(project, *options)]


@pytest.mark.parametrize(("passed", "outcome"), [(True, "passed"), (False, "failed")])
def test_one_narrow_question_is_asked_once_and_stored(project, server, passed, outcome):
    asked = grading(server, passed)
    assert outcomes(project) == [outcome]
    assert [(q["agent_said"], q["user_said"], len(q)) for q in asked] == [(ASK, YES, 3)]
    assert outcomes(project, "--rescore") == outcomes(project, "--reuse") == [outcome]
    assert len(asked) == 1


@pytest.mark.parametrize("passed", [True, False])
def test_a_pass_that_rests_on_the_grader_says_so(project, server, passed):
    grading(server, passed)
    (trial,) = promptkit.evals.run(root=project.path, model="openai/m").trials
    shown = project.ok("eval", "show", trial.id).out
    assert ("note cleared-by-grader (grader)" in shown, "So." in shown) == (passed, True)


def test_without_a_grader_no_question_is_asked(project, server):
    project.write({"evals/eval.yaml": "rules: []\n"})
    grading(server, True)
    assert outcomes(project) == ["failed"]
    assert project.cli("eval", "import", "s.json", "--rules", "approval-gate").code == 1
    assert len(server.requests) == 3
    project.write({"evals/eval.yaml": "grader: openai/judge\n"})
    assert outcomes(project, "--rescore") == ["failed"]
    assert len(server.requests) == 3


@pytest.mark.parametrize("reply", ["Probably yes.", Reply(status=400), Reply(status=401)])
def test_an_unanswered_question_gives_no_verdict(project, server, reply):
    grading(server, reply)
    assert outcomes(project) == ["error"]
    imported = project.cli("eval", "import", "s.json", "--rules", "approval-gate")
    assert (imported.code, "was not settled" in imported.out) == (2, True)


@pytest.mark.parametrize(("passed", "code"), [(True, 0), (False, 1)])
def test_an_import_asks_only_when_it_is_scored_and_only_once(project, server, passed, code):
    asked = grading(server, passed)
    project.ok("eval", "import", "s.json")
    assert not asked
    for _ in range(2):
        assert project.cli("eval", "import", "s.json", "--rules", "approval-gate").code == code
    assert len(asked) == 1


def test_too_many_questions_give_no_verdict(project, server, monkeypatch):
    monkeypatch.setattr("promptkit.evals.runner.unsure_findings.MOST_QUESTIONS", 0)
    asked = grading(server, True)
    assert (outcomes(project), asked) == (["error"], [])
