"""What the eval commands print for a person, and what they tell an observer."""

import re

import pytest

import promptkit.evals

from evals.experiments.lab import answering, build, question
from servers import Reply
from support import CHECKOUT

RUN = ("run",)
COMPARE = ("compare", "main", "lean", "--margin", 0.9)
DECIDE = (*COMPARE, "--decide")
ABLATE = ("ablate", "--margin", 0.9, "--decide")

AGENT = """
def answer(chat):
    for _ in chat.turns():
        chat.reply("yes " + chat.prompt.text)

def answer_with_model(chat):
    for _ in chat.turns():
        chat.reply("yes " + chat.prompt.text + chat.model)
"""


@pytest.fixture
def lab(folder, server):
    server.answer = lambda request: Reply("yes", input_tokens=95)
    return build(folder, tests=3)


@pytest.mark.parametrize(
    ("command", "line", "verdict"),
    [
        (RUN, -1, "3 of 3 trials passed"),
        (COMPARE, -1, "no-worse: on 3 tests"),
        (DECIDE, -1, "no-worse on these 3 tests"),
        (ABLATE, 0, "These tests can do without a, b, c."),
        (("ablate",), -1, "No slimmer prompt yet"),
    ],
)
def test_the_verdict_comes_first_or_last(lab, command, line, verdict):
    assert lab.ok("eval", *command).out.splitlines()[line].startswith(verdict)


def test_a_trial_opens_with_its_verdict_and_an_import_ends_with_it(lab):
    (trial, *_) = promptkit.evals.run(root=lab.path).trials
    assert lab.ok("eval", "show", trial.id).out.startswith("t000.yaml: passed")
    session = CHECKOUT / "tests/fixtures/sessions/claude-code/plan.jsonl"
    imported = lab.ok("eval", "import", session, "--as-test")
    assert imported.out.splitlines()[-1].startswith("Not scored")


@pytest.mark.parametrize("command", [RUN, COMPARE, DECIDE, ABLATE])
def test_a_warning_appears_once(lab, command):
    lab.write({f"evals/tests/t00{n}.yaml": question(n, **{f"bogus{n}": 1}) for n in range(3)})
    result = lab.cli("eval", *command)
    assert (result.code, (result.out + result.err).count("bogus0: unknown key")) == (2, 1)


def test_a_stop_is_told_once_for_both_sides(lab):
    result = lab.cli("eval", *COMPARE, "--token-budget", 1, "--concurrency", 1)
    assert result.err.count("the token budget is spent") == 1


@pytest.mark.parametrize("command", [RUN, COMPARE, DECIDE, ABLATE])
@pytest.mark.parametrize(("function", "is_named"), [("answer", False), ("answer_with_model", True)])
def test_only_a_model_that_was_used_is_named(lab, command, function, is_named):
    lab.write({"agent.py": AGENT})
    printed = [lab.ok("eval", *command, "--harness", f"agent.py:{function}").out]
    listed = lab.ok("eval", "show").out
    printed += [
        listed,
        lab.ok("eval", "show", listed.splitlines()[1].split()[0]).out.split("\n")[1],
    ]
    printed.append((lab / "evals/results/index.html").read_text())
    assert ["openai/m" in text for text in printed] == [is_named] * 4


def test_identical_sides_name_no_model(lab):
    assert "openai/m" not in lab.ok("eval", "compare", "main", "main").out


@pytest.mark.parametrize(("command", "level"), [(COMPARE, "95"), (DECIDE, "90")])
def test_a_table_has_one_level_of_confidence(lab, command, level):
    printed = lab.ok("eval", *command, "--markdown", "out.md").out
    for text in (printed, (lab / "out.md").read_text()):
        (table,) = (block for block in text.split("\n\n") if "tokens a trial" in block)
        assert re.findall(r"(?i)(\d+)%(?: interval|:)", table) == [level]
        assert "] points" in table


def test_the_costs_of_a_decided_comparison_have_the_verdicts_level(lab, server):
    server.answer = answering(lambda packs, n: Reply("yes", input_tokens=95 + 9 * n * len(packs)))
    options = {"root": lab.path, "margin": 0.9}
    fixed = promptkit.evals.compare("main", "lean", **options).tokens
    decided = promptkit.evals.compare("main", "lean", decide=True, **options).tokens
    assert fixed.low < decided.low < decided.high < fixed.high


def test_an_observer_is_told_the_plan_of_a_dry_run_and_then_the_progress(lab):
    told = []

    class Listener(promptkit.evals.Observer):
        def planned(self, summary):
            told.append(summary)

        def started(self, trials):
            told.append(trials)

        def judged(self, rounds, low, high):
            told.append((rounds, low, high))

    options = {"root": lab.path, "margin": 0.9, "decide": True}
    summary = promptkit.evals.compare("main", "lean", dry_run=True, **options)
    result = promptkit.evals.compare("main", "lean", observer=Listener(), **options)
    assert told[:3] == [summary, 6, (1, *result.intervals[0])]
