import json
import signal
import sys

import pytest

import promptkit.evals
from promptkit.evals.results.store import Store

from evals.experiments.lab import analyses, answering, build, question
from servers import OUTAGE, Reply

WIDE = ("--margin", "0.3")


@pytest.fixture
def lab(folder, server):
    server.answer = lambda request: "yes"
    return build(folder, tests=12)


def compare(lab, *arguments):
    return lab.cli("eval", "compare", *arguments)


@pytest.mark.parametrize(
    ("decide", "margin", "verdict", "code"),
    [
        (lambda packs, number: True, 0.05, "inconclusive", 1),
        (lambda packs, number: True, 0.3, "no-worse", 0),
        (lambda packs, number: "a" in packs, 0.3, "worse", 1),
        (lambda packs, number: "a" not in packs, 0.05, "better", 0),
    ],
)
def test_the_verdict_sets_the_exit_code(lab, server, decide, margin, verdict, code):
    server.answer = answering(decide)
    result = compare(lab, "main", "lean", "--margin", margin)
    assert result.code == code
    assert result.out.splitlines()[-1].startswith(f"{verdict}: ")
    assert ("About 59 like these would settle it" in result.out) == (verdict == "inconclusive")


def test_the_sides_take_turns_on_the_same_tests(lab, server):
    compare(lab, "main", "lean", "--concurrency", "1")
    seen = [(request.said[0], "[a]" in request.system) for request in server.requests]
    assert seen[:4] == [(f"Question {n}", whole) for n, whole in [(0, 1), (0, 0), (1, 0), (1, 1)]]
    assert len(set(seen)) == len(seen) == 24


def test_flips_and_costs_are_reported_and_stored(lab, server):
    def decide(packs, number):
        passes = number != (5 if "a" in packs else 7)
        tokens = 195 + 100 * (number % 2) if "a" in packs else 95
        return Reply("yes" if passes else "no", input_tokens=tokens)

    server.answer = answering(decide)
    result = promptkit.evals.compare("main", "lean", repeat=2, root=lab.path)
    flips = [(flip.test, flip.baseline, flip.candidate, flip.trials) for flip in result.flipped]
    assert flips == [("t007.yaml", 2, 0, 2), ("t005.yaml", 0, 2, 2)]
    assert "lean" in lab.cli("eval", "show", result.flipped[0].failed_trial).out
    tokens, time = result.tokens, result.time_ms
    assert (tokens.baseline, tokens.candidate, tokens.relative) == (250, 100, -0.6)
    assert (tokens.low, tokens.high) == pytest.approx((-0.65, -0.543), abs=1e-3)
    assert time.low <= time.relative <= time.high

    assert (lab / "evals/results/index.html").exists()
    (stored,) = analyses(lab)
    row = {"difference": 0, "low": result.low, "high": result.high, "verdict": "inconclusive"}
    (kept,) = stored.pop("rows")
    assert kept.items() >= ({"label": "lean", "complete": True, "role": "comparison"} | row).items()
    assert kept["tokens"]["candidate"] == 100
    for flip, outcomes in zip(kept["flipped"], ["passed failed", "failed passed"], strict=True):
        with Store.open(lab.path) as store:
            found = [store.find_trial(flip[f"{side}_trial"]) for side in ("baseline", "candidate")]
        assert [run.prompt for run, _ in found] == ["main", "lean"]
        assert [trial.outcome for _, trial in found] == outcomes.split()
    assert stored.pop("started_at").endswith("Z")
    assert stored == {
        "version": 2,
        "scope": "tasks",
        "proposal": None,
        "stopped": None,
        "problems": [],
        "kind": "compare",
        "profile": "main",
        "variant": "default",
        "baseline": "main",
        "model": "openai/m",
        "scripted": False,
        "margin": 0.05,
        "confidence": 0.95,
        "tests": 12,
        "runs": [result.baseline.run, result.candidate.run],
    }


def test_the_same_bytes_need_no_model_and_no_key(lab, server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    lab.write({"fragments/all.md": lab.ok("assemble", "main").data})
    lab.write({"profiles/whole.yaml": "fragments: [all]\n"})
    result = compare(lab, "main", "whole", "--json", "--reuse")
    assert (result.code, result.json["verdict"], result.json["ok"]) == (0, "identical", True)
    assert "Nothing was run" in lab.ok("eval", "compare", "main", "whole").out
    assert server.requests == analyses(lab) == []


def test_a_changed_setting_is_not_identical(lab):
    lab.write({"profiles/main/cold.md": "---\nmodel_family: m\ntemperature: 0\ncompose: {}\n---\n"})
    result = compare(lab, "main", "main@cold", "--json").json
    assert result["baseline"]["prompt_sha256"] == result["candidate"]["prompt_sha256"]
    assert result["verdict"] == "inconclusive"


def test_a_git_revision(lab, server):
    lab.commit()
    assert compare(lab, "HEAD:main", "main", "--json").json["verdict"] == "identical"
    lab.write({"fragments/a.md": "Rewritten.\n"})
    server.answer = answering(lambda packs, number: "a" in packs)
    result = compare(lab, "HEAD:main", "main", "--json").json
    assert (result["baseline"]["label"], result["verdict"]) == ("HEAD:main", "worse")


def test_a_git_revision_of_a_profile_that_was_renamed(lab):
    lab.commit()
    (lab / "profiles/lean.yaml").rename(lab / "profiles/slim.yaml")
    assert compare(lab, "HEAD:lean", "slim", "--json").json["verdict"] == "identical"


def test_one_prompt_on_two_models_of_one_server(lab, server):
    server.models = ["big:70b", "org/small@q4"]
    server.answer = lambda request: "yes" if request.body["model"] == "big:70b" else "no"
    models = ("--model", "big:70b", "--candidate-model", "org/small@q4")
    result = compare(lab, "main", *models, "--base-url", server.url, "--json")
    assert (result.json["verdict"], result.json["problems"]) == ("worse", [])
    assert result.json["candidate"]["label"] == "main on org/small@q4"


def test_two_models_share_one_grader(lab, server):
    server.models = ["m", "n"]
    lab.write({"evals/tests/t000.yaml": question(0, rubric="Is it polite?")})
    result = compare(lab, "main", "--candidate-model", "openai/n", "--pattern", "t000.yaml")
    grading = [r.body["model"] for r in server.requests if "Is it polite?" in json.dumps(r.body)]
    assert len(grading) >= 2
    assert set(grading) == {"m"}
    assert "openai/m grades the rubrics of both sides" in result.err


def test_reuse_never_serves_one_transcript_to_both_sides(lab, server):
    """The sides coincide on every test but one, which names its own model."""
    server.models = ["m", "n"]
    lab.write({"evals/tests/t000.yaml": question(0, model="openai/n")})
    lab.write({"profiles/twin.yaml": "extends: main\nrecommended_models: [openai/m]\n"})
    lab.ok("eval", "run")
    first = compare(lab, "main", "twin", "--reuse", "--json")
    assert (first.json["baseline"]["reused"], first.json["candidate"]["reused"]) == (12, 0)
    assert "the sides differ in model too" in first.err
    compare(lab, "main", "twin", "--reuse")
    assert len(server.requests) == 24


def test_a_test_for_one_profile_runs_on_both_and_for_neither_on_none(lab):
    lab.write({"evals/tests/t000.yaml": question(0, agent="core/lean")})
    lab.write({"evals/tests/t001.yaml": question(1, agent="other")})
    result = compare(lab, "main", "lean")
    assert result.out.count("11/11") == 2
    assert "Left out: 1 test" in result.out
    assert result.err.count("both sides run 1 test whose `agent:` is lean") == 1


@pytest.mark.parametrize("erring", ["baseline", "candidate"])
def test_one_error_withholds_a_pass_until_it_is_run_again(lab, server, erring):
    whole = erring == "baseline"
    server.answer = answering(lambda p, n: OUTAGE if (n, "a" in p) == (3, whole) else True)
    result = compare(lab, "main", "lean", "--margin", "0.9", "--json")
    assert (result.code, result.json["verdict"]) == (2, "inconclusive")
    assert (result.json[erring]["errors"], result.json["difference"]) == (1, 0)
    assert result.json["flipped"] == []
    assert "The server is unwell." in result.json["problems"][0]["message"]

    server.answer = lambda request: "yes"
    assert compare(lab, "main", "lean", *WIDE, "--reuse").code == 0
    assert len(server.requests) == 25


@pytest.mark.parametrize("order", [("main", "lean"), ("lean", "main")])
def test_a_side_that_only_errs_is_neither_better_nor_worse(lab, server, order):
    server.answer = answering(lambda packs, number: OUTAGE if "a" in packs else True)
    result = promptkit.evals.compare(*order, root=lab.path)
    assert (result.verdict, result.complete, result.difference) == ("inconclusive", False, 0)
    assert 1 in (-result.low, result.high)
    assert result.tokens is result.tests_needed is None


def test_a_loss_that_no_error_could_explain_is_still_worse(lab, server):
    server.answer = answering(lambda packs, n: "a" in packs or (OUTAGE if n == 0 else False))
    result = compare(lab, "main", "lean")
    assert (result.code, result.out.splitlines()[-1][:6]) == (2, "worse:")


def test_a_spent_budget_gives_no_pass(lab):
    result = compare(lab, "main", "lean", "--margin", "0.9", "--token-budget", "1")
    assert result.code == 2
    assert "not run" in result.out
    assert "inconclusive: some trials gave no result" in result.out
    assert "the token budget is spent" in result.err


def test_an_interruption_gives_no_verdict(lab, server):
    def interrupt(request):
        signal.raise_signal(signal.SIGINT)
        return Reply("yes", wait=0.05)

    server.answer = interrupt
    result = compare(lab, "main", "lean", "--concurrency", "1")
    assert (result.code, result.out, analyses(lab)) == (130, "", [])


def test_a_dry_run_writes_and_calls_nothing(lab, server):
    before = lab.snapshot()
    assert "Would run 72 trials" in compare(lab, "main", "lean", "--repeat", 3, "--dry-run").out
    assert compare(lab, "main", "main", "--dry-run", "--json").json["trials"] == 0
    assert (lab.snapshot(), server.requests) == (before, [])


def test_scripted_replies_are_labelled(lab):
    lab.write({"script.yaml": "conversations: [{replies: ['yes']}]"})
    result = compare(lab, "main", "lean", "--model", "script/script.yaml")
    assert result.out.count("scripted replies, not a model's") == 2
    assert analyses(lab)[0]["scripted"]


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["main"], "--candidate-model"),
        (["main", "laen"], "Did you mean 'lean'?"),
        (["main", "lean", "--margin", "5"], "0.05 tolerates a loss of 5 points"),
    ],
)
def test_mistakes(lab, server, arguments, remedy):
    result = compare(lab, *arguments)
    assert (result.code, server.requests) == (2, [])
    assert remedy in result.err


@pytest.mark.parametrize("command", [("compare", "main", "lean"), ("ablate",)])
def test_missing_scipy_is_found_before_any_trial(lab, server, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "scipy.special", None)
    result = lab.cli("eval", *command)
    assert (result.code, server.requests) == (2, [])
    assert "needs the `evals` extra" in result.err


def test_other_commands_do_not_import_scipy(lab):
    result = lab.python("-X", "importtime", "-m", "promptkit", "eval", "run", "--dry-run")
    assert result.code == 0
    assert "scipy" not in result.err
    assert "numpy" not in result.err


def test_costs_that_two_tests_cannot_settle_get_a_wide_interval(folder, server):
    def decide(packs, number):
        return Reply("yes", input_tokens=10**12 if ("a" in packs) == (number == 0) else 1)

    server.answer = answering(decide)
    tokens = promptkit.evals.compare("main", "lean", root=build(folder, tests=2).path).tokens
    assert tokens.low < -0.99 < tokens.relative < 100 < tokens.high
