"""Which stored grade of a rubric may stand for a new one."""

import json

import pytest

from promptkit.evals.runner import grading

from evals.running import add_tests, run, trials


@pytest.fixture
def graded(project, server):
    def answer(request):
        if "You grade" not in request.system:
            return "Hello"
        return json.dumps({"reason": "So.", "passed": request.body["model"] != "strict"})

    server.models, server.answer = ["m", "lenient", "strict"], answer
    return add_tests(project, a={"rubric": "It greets."})


def outcome(project, *options, **model):
    (trial,) = trials(project, *options, **model)
    return trial["outcome"]


@pytest.mark.parametrize("before", ["grader: openai/lenient", ""])
def test_another_grader_grades_anew(graded, before):
    assert outcome(graded.write({"evals/eval.yaml": before})) == "passed"
    assert outcome(graded, "--rescore") == "passed"
    graded.write({"evals/eval.yaml": "grader: openai/strict"})
    result = run(graded, "--rescore")
    assert (result.code, "not graded by openai/strict" in result.out + result.err) == (2, True)
    assert [outcome(graded, option) for option in ("--reuse", "--rescore")] == ["failed"] * 2
    assert outcome(graded.write({"evals/eval.yaml": before}), "--rescore") == "passed"


def test_another_grading_prompt_grades_anew(graded, server, monkeypatch):
    run(graded)
    monkeypatch.setattr(grading, "INSTRUCTIONS", grading.INSTRUCTIONS + "Be fair.")
    assert (outcome(graded, "--rescore"), len(server.requests)) == ("error", 2)
    assert (outcome(graded, "--reuse"), len(server.requests)) == ("passed", 3)


def test_rescoring_prefers_the_trials_of_the_projects_model(graded):
    graded.write({"evals/eval.yaml": "model: openai/strict"})
    assert [outcome(graded, model=f"openai/{m}") for m in ("strict", "m")] == ["failed", "passed"]
    assert graded.cli("eval", "run", "--rescore").code == 1


def test_rescoring_needs_no_base_url(graded, server):
    graded.write({"evals/eval.yaml": "grader: lenient"})
    run(graded, "--base-url", server.url, model="m")
    assert outcome(graded, "--rescore", model="m") == "passed"
