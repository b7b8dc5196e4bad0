"""`mustLoadSkill` and `mustNotLoadSkill`: only a whole trial shows that a skill was not loaded."""

import pytest

from promptkit.evals.scoring import score

from evals.transcripts import agent, call, case, read, task, transcript, user

MUST, MUST_NOT = "mustLoadSkill", "mustNotLoadSkill"


def load(name="pdf", **fields):
    return call("skill", {"name": name}, **fields)


def judge(key, *events, names="pdf", **fields):
    trial = transcript(user("Go."), *events, **{"skills": ("pdf", "docx")} | fields)
    return score(case(behavior={key: names}), trial)


@pytest.mark.parametrize(
    ("events", "fields", "outcomes"),
    [
        ([read("a.md"), load(), agent("Done.")], {}, ("passed", "failed")),
        (task(load()), {}, ("passed", "failed")),
        ([load("docx"), agent("Done.")], {}, ("failed", "passed")),
        ([load(status="denied")], {}, ("failed", "failed")),
        ([load(status="failed")], {}, ("error", "failed")),
        ([load(status="unknown")], {}, ("error", "failed")),
        ([], {"error": "timed out"}, ("error", "error")),
        ([read("a.md")], {"failure": "out of steps"}, ("error", "error")),
        ([load()], {"failure": "out of steps"}, ("passed", "failed")),
        ([agent("Done.")], {"skills": None}, ("error", "error")),
        ([load()], {"skills": None}, ("passed", "failed")),
        ([agent("Done.")], {"skills": ("docx",)}, ("failed", "error")),
    ],
)
def test_outcomes(events, fields, outcomes):
    assert tuple(judge(key, *events, **fields).outcome for key in (MUST, MUST_NOT)) == outcomes


def test_each_name_in_a_list_counts():
    (lacking,) = judge(MUST, load(), names=["pdf", "docx"]).findings
    assert (lacking.type, lacking.message) == ("skill-not-loaded", "never loaded the skill docx")
    (loaded,) = judge(MUST_NOT, load(), names=["docx", "pdf"]).findings
    assert (loaded.type, loaded.event) == ("forbidden-skill-loaded", 1)


def test_a_test_that_asks_for_more_than_the_load_needs_the_agent_to_finish():
    test = case(behavior={MUST: "pdf", "mayUseTools": ["read"]})
    assert score(test, transcript(load())).outcome == "passed"
    assert score(test, transcript(load(), failure="out of steps")).outcome == "failed"
