"""`eval compare --decide`, against a server. With 6 tests that pass, it takes 4 rounds."""

import signal
import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest

import promptkit.evals
from promptkit.evals.experiments.sequential import Rounds
from promptkit.evals.harness.builtin import BuiltinHarness
from promptkit.evals.results.store import Store

from evals.experiments.lab import analyses, answering, build, question
from servers import OUTAGE, Reply, call

MARGIN = 0.15
DECIDE = ("eval", "compare", "main", "lean", "--decide", "--margin", MARGIN)


@pytest.fixture
def lab(folder, server):
    server.answer = sampling(lambda whole, test, nth: True)
    return build(folder, tests=6)


def sampling(decide):
    """`decide(whole, test, nth)` is asked about a side's nth trial of a test. No words repeat."""
    seen = Counter()

    def reply(packs, test):
        seen["a" in packs, test] += 1
        result = decide("a" in packs, test, nth := seen["a" in packs, test])
        return f"{'yes' if result else 'no'} {nth}" if isinstance(result, bool) else result

    return answering(reply)


def decide(lab, **options):
    options = {"margin": MARGIN, "decide": True} | options
    return promptkit.evals.compare("main", "lean", root=lab.path, **options)


def flaky(whole, test, nth):
    return (test * 5 + nth * 3 + whole * 2) % 7 > 0


def expected(rule, tests=6):
    sides = (
        {f"t{t:03}.yaml": [rule(whole, t, nth) for nth in range(1, 99)] for t in range(tests)}
        for whole in (True, False)
    )
    return promptkit.evals.compare_rounds(*sides, MARGIN)


def figures(result):
    return result.verdict, result.rounds, result.low, result.high, result.broken


def trial_ids(lab, side):
    with Store.open(lab.path) as store:
        return [trial.id for trial in store.trials(side.run)]


def test_equal_prompts_are_cleared_on_a_small_suite(lab, server):
    result = lab.ok(*DECIDE)
    second, first = result.out.splitlines()[-2:]
    assert first.startswith("no-worse on these 6 tests: +0.0 points [90%: -1")
    assert first.endswith("after 4 rounds (48 trials). No test was shown broken.")
    assert second.startswith("On tasks that you have no test for: +0.0 points [95%: -44.7, +44.7]")
    assert result.err.startswith("Deciding takes at most 2,500 new trials")
    assert result.err.count("\nround ") == 4
    assert len(server.requests) == 48
    (stored,) = analyses(lab)
    rounds = stored["rows"][0]["sequential"]
    assert (stored["scope"], rounds["rounds"], len(rounds["intervals"])) == ("suite", 4, 4)
    assert (rounds["independent"], rounds["unseen"]["verdict"]) == (True, "inconclusive")


def test_the_default_points_here(lab):
    assert "add --decide" in lab.cli("eval", "compare", "main", "lean").out.splitlines()[-1]


def test_the_runner_decides_as_compare_rounds_does_with_one_harness(lab, server, monkeypatch):
    prepared, prepare = [], BuiltinHarness.prepare
    monkeypatch.setattr(BuiltinHarness, "prepare", lambda *a: prepared.append(1) or prepare(*a))
    server.answer = sampling(flaky)
    result = decide(lab)
    assert figures(result) == figures(expected(flaky))
    assert (result.p_value, len(prepared), len(analyses(lab))) == (None, 1, 1)


def test_a_broken_test_fails_the_command_though_the_mean_passes(folder, server):
    lab = build(folder, tests=30)
    server.answer = sampling(lambda whole, test, nth: whole or test != 7)
    result = lab.cli(*DECIDE, "--junit", "out.xml", "--markdown", "out.md")
    assert result.code == 1
    assert "no-worse on average on these 30 tests" in result.out
    assert "Broken outright: t007.yaml." in result.out
    assert result.out.endswith("Not passed: it broke 1 test.\n")
    assert len(server.requests) == 2 * 60 + 2 * 3
    assert "include trials outside the rounds (3 of the candidate's)" in result.out
    failed = ElementTree.parse(lab / "out.xml").findall(".//testcase[failure]")
    assert [case.get("name") for case in failed] == ["verdict", "t007.yaml"]
    assert "Broken outright: `t007.yaml`." in (lab / "out.md").read_text()

    capped = decide(lab, max_trials=122)
    assert (capped.verdict, capped.suspects, capped.ok) == ("no-worse", ("t007.yaml",), False)


def test_the_cap_is_kept_and_resuming_counts_no_trial_twice(lab, server):
    server.answer = sampling(flaky)
    capped = lab.cli(*DECIDE, "--max-trials", 35)
    assert (capped.code, len(server.requests)) == (1, 24)
    assert "Stopped at --max-trials. The same command resumes. A loss of more" in capped.out
    assert "Resuming after 24 trials" in lab.ok(*DECIDE, "--dry-run").out

    result = decide(lab)
    assert figures(result) == figures(expected(flaky))
    ids = trial_ids(lab, result.baseline) + trial_ids(lab, result.candidate)
    assert len(set(ids)) == len(ids) == len(server.requests)
    assert figures(decide(lab, reuse=True)) == figures(result)
    assert len(server.requests) == len(ids)
    assert decide(lab).baseline.reused == 0


def test_an_interrupted_round_is_finished_and_keeps_its_failures(lab, server):
    def interrupt(whole, test, nth):
        if len(server.requests) == 18:
            signal.raise_signal(signal.SIGINT)
            return Reply("yes", wait=0.05)
        return flaky(whole, test, nth)

    server.answer = sampling(interrupt)
    result = lab.cli(*DECIDE, "--concurrency", 1)
    assert (result.code, result.out, analyses(lab)) == (130, "", [])
    server.answer = lambda request: "yes"
    resumed = decide(lab)
    sides = resumed.baseline, resumed.candidate
    assert [sum(getattr(s, n) for s in sides) for n in ("reused", "failed", "errors")] == [18, 1, 1]
    assert sum(side.trials for side in sides) == len(server.requests)


def test_dropping_the_slow_trials_does_not_turn_a_loss_into_a_pass(lab, server):
    def slow_to_fail(whole, test, nth):
        if whole or (test + nth) % 3:
            return True
        signal.raise_signal(signal.SIGINT)
        return Reply("no", wait=0.05)

    server.answer = sampling(slow_to_fail)
    assert {lab.cli(*DECIDE, "--concurrency", 1).code for _ in range(12)} == {130}
    server.answer = lambda request: "yes"
    result = decide(lab, max_trials=12)
    assert (result.verdict, result.candidate.errors) == ("inconclusive", 12)


def test_a_trial_that_a_kill_drops_counts_too(lab, server):
    command = subprocess.Popen(["promptkit", *map(str, DECIDE), "--concurrency=1"], cwd=lab.path)
    server.answer = lambda request: (len(server.requests) == 15 and command.kill()) or "yes"
    assert command.wait() == -signal.SIGKILL
    result = decide(lab)
    assert result.baseline.errors + result.candidate.errors == 1


def test_resuming_does_not_hide_errors_that_only_the_candidate_has(lab, server):
    server.answer = sampling(lambda w, t, n: w or t > 1 or n % 2 == 0 or Reply("y", cut_off=True))
    results = [decide(lab, max_trials=24) for _ in range(5)]
    assert [result.candidate.errors for result in results] == [2, 4, 6, 8, 10]
    assert not any(result.ok for result in results)


def test_a_test_whose_trials_were_lost_is_not_cleared_unseen():
    rounds = Rounds(["lost", "fine"], margin=0.9)
    rounds.add([([True], None), ([True], True)])
    for _ in range(20):
        rounds.add_extra_pair("lost", True, None)
    assert (rounds.suspects, rounds.decision().broken) == (("lost",), ())


@pytest.mark.parametrize(
    ("edit", "options"),
    [
        ({"fragments/b.md": "New.\n"}, {}),
        ({"evals/tests/t000.yaml": question(0, behavior={"mustContain": ["y"]})}, {}),
        ({}, {"margin": 0.3}),
    ],
)
def test_another_question_starts_anew(lab, edit, options):
    decide(lab, max_trials=12)
    assert decide(lab.write(edit), max_trials=12, **options).candidate.reused == 0


@pytest.mark.parametrize(("edited", "reused"), [("helper", 0), ("bystander", 6)])
def test_only_an_edit_to_a_subagent_that_took_part_starts_anew(lab, server, edited, reused):
    lab.write({f"profiles/{name}.yaml": "fragments: [c]\n" for name in ("helper", "bystander")})
    task = call("task", subagent_type="helper", description="Ask", prompt="Go")
    server.answer = lambda request: "yes" if request.step or request.said == ["Go"] else task
    decide(lab, max_trials=12)
    lab.write({f"profiles/{edited}.yaml": "fragments: [b]\n"})
    assert decide(lab, max_trials=12).candidate.reused == reused


def test_stored_baseline_trials_are_spent_oldest_first_and_once(lab, server):
    runs = [promptkit.evals.run("main", root=lab.path, repeat=repeat) for repeat in (2, 1)]
    promptkit.evals.run("lean", root=lab.path)
    stored, before = [trial.id for run in runs for trial in run.trials], len(server.requests)
    assert (
        "first on 18 stored baseline trials, 0 min" in lab.ok(*DECIDE, "--reuse", "--dry-run").out
    )

    decide(lab, reuse=True, max_trials=6)
    result = decide(lab, reuse=True)
    used = trial_ids(lab, result.baseline)
    assert [set(used[n : n + 6]) for n in (0, 6, 12)] == [
        set(stored[n : n + 6]) for n in (0, 6, 12)
    ]
    assert (len(set(used)), result.stored.trials, result.stored.oldest) == (
        24,
        18,
        runs[0].started_at,
    )
    assert len(server.requests) - before == 48 - 18


def test_a_large_store_is_spent_several_at_a_time(lab, server, monkeypatch):
    monkeypatch.setattr("promptkit.evals.experiments.sequential.stored_a_round", lambda n: n // 15)
    promptkit.evals.run("main", root=lab.path, repeat=5)
    result = decide(lab, reuse=True)
    used = trial_ids(lab, result.baseline)
    assert (result.rounds, len(used), len(set(used)), result.stored.trials) == (4, 36, 36, 30)


def test_tests_with_the_same_turns_share_no_stored_trial(lab):
    promptkit.evals.run("main", root=lab.path)
    lab.write({"evals/tests/twin.yaml": question(0)})
    assert decide(lab, reuse=True).stored.trials == 6


def test_a_model_without_a_fixed_version_has_no_store(lab, server):
    server.models = ["m-latest"]
    promptkit.evals.run("main", root=lab.path, model="openai/m-latest")
    result = decide(lab, reuse=True, model="openai/m-latest", max_trials=12)
    assert result.stored is None
    assert "may have changed" in result.problems[0].message


def test_a_rare_error_counts_at_its_worst_and_is_never_run_again(lab, server):
    def rule(error):
        return lambda whole, test, nth: error if (whole, test, nth) == (False, 0, 5) else True

    server.answer = sampling(rule(OUTAGE))
    decide(lab, margin=0.1, max_trials=60)
    result = decide(lab, margin=0.1)
    server.answer = sampling(rule(False))
    failing = decide(lab, margin=0.1)
    assert (result.ok, result.complete, result.candidate.errors) == (True, True, 1)
    assert (result.rounds, result.low) == (failing.rounds, failing.low)
    assert result.high > failing.high
    assert "counts at its worst" in result.problems[0].remedy


@pytest.mark.parametrize(("round_", "tests", "judged"), [(1, [0], 0), (3, range(6), 2)])
def test_errors_that_look_systematic_stop_it_until_they_are_run_again(
    lab, server, round_, tests, judged
):
    server.answer = sampling(
        lambda w, t, n: OUTAGE if not w and n == round_ and t in tests else True
    )
    result = lab.cli(*DECIDE, "--json", "--junit", "out.xml")
    assert (result.code, result.json["stopped"], result.json["rounds"]) == (2, "errors", judged)
    assert ElementTree.parse(lab / "out.xml").find("testsuite").get("errors") == "1"
    server.answer = lambda request: "yes"
    assert lab.cli(*DECIDE).code == 0
    assert len(server.requests) == 48 + len(tests)


@pytest.mark.parametrize(("budget", "rounds"), [(100, 0), (3000, 2)])
def test_the_token_budget_is_for_all_rounds_and_no_part_of_one_is_judged(
    lab, server, budget, rounds
):
    server.answer = lambda request: Reply("yes", input_tokens=95)
    result = lab.cli(*DECIDE, "--token-budget", budget, "--concurrency", 1)
    assert (result.code, len(server.requests)) == (2, budget // 100)
    assert f"after {rounds} rounds" in result.out


def test_a_spent_quota_stops_it_at_once_and_unused_settings_are_named(lab, server):
    lab.write({"fragments/head.md": "---\ndepth: 3\n---\n"})
    lab.append("profiles/main.yaml", "header: head\n")
    server.answer = lambda request: "yes" if len(server.requests) < 15 else Reply(status=402)
    result = decide(lab, concurrency=1)
    assert (result.stopped, result.rounds, len(server.requests)) == ("errors", 1, 15)
    assert "not applied: depth" in result.problems[0].message


def test_a_baseline_that_passes_nothing_stops_early_with_no_pass(lab, server):
    server.answer = lambda request: "no"
    result = lab.cli(*DECIDE)
    assert (result.code, len(server.requests)) == (1, 48)
    assert "The baseline passed no trial" in result.out


def cached(request):
    return Reply("yes", edit=lambda body: body.update(id=request.system + request.said[0]))


def test_replayed_replies_are_no_new_trials_even_after_resuming(lab, server):
    server.answer = cached
    decide(lab, max_trials=12)
    for _ in range(2):
        result = lab.cli(*DECIDE)
        assert (result.code, "after 1 round " in result.out) == (2, True)
        assert "so it was replayed" in result.err
    server.answer = lambda request: "yes"
    result = decide(lab)
    assert (result.ok, result.independent, result.rounds, result.problems) == (True, True, 4, ())


def test_a_replay_is_an_error_in_a_repeat_and_on_the_other_side(lab, server):
    server.answer = lambda request: Reply("yes", edit=lambda body: body.update(id=request.said[0]))
    run = promptkit.evals.run(root=lab.path, repeat=3)
    assert (run.passed, run.errors) == (6, 12)
    result = promptkit.evals.compare("main", "lean", root=lab.path)
    assert result.baseline.errors + result.candidate.errors == 6


def test_each_trial_of_a_round_or_a_repeat_has_a_seed_of_its_own(lab):
    seeds = []

    def agent(chat):
        seeds.append(chat.prompt.settings["seed"])
        for _ in chat.turns():
            chat.reply("yes" + chat.prompt.text)

    lab.write({"fragments/head.md": "---\nseed: 7\n---\n"})
    lab.append("profiles/main.yaml", "header: head\n")
    promptkit.evals.run(root=lab.path, harness=agent, repeat=2, concurrency=1)
    assert (seeds[:6], len(set(seeds))) == ([7] * 6, 7)
    result = decide(lab, harness=agent, reuse=True)
    assert (result.ok, result.stored) == (True, None)
    assert len(set(seeds[12:])) >= len(seeds[12:]) / 2 == 24


def test_scripts_are_flagged(lab):
    lab.write({"script.yaml": "conversations: [{replies: ['yes']}]"})
    scripted = lab.ok(*DECIDE, "--model", "script/script.yaml")
    assert scripted.err.startswith("warning: the replies come from a script")
    assert (scripted.err + scripted.out).count("no guarantee") == 1


def test_the_most_tokens_are_estimated_from_stored_trials(lab, server):
    server.answer = lambda request: Reply("yes", input_tokens=95)
    promptkit.evals.run("main", root=lab.path)
    assert "that is about 5,000 tokens" in lab.ok(*DECIDE, "--dry-run", "--max-trials", 50).out


def test_a_dry_run_writes_and_calls_nothing(lab, server):
    before = lab.snapshot()
    assert lab.ok(*DECIDE, "--dry-run", "--json").json["trials"] == 2500
    assert (lab.snapshot(), server.requests) == (before, [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--decide", "--repeat", 3], "takes no --repeat"),
        (["--decide", "--max-trials", 11], "one round takes 12 trials"),
        (["--max-trials", 100], "Add --decide"),
    ],
)
def test_mistakes(lab, server, arguments, message):
    result = lab.cli("eval", "compare", "main", "lean", *arguments)
    assert (result.code, server.requests) == (2, [])
    assert message in result.err


def test_a_name_stays_text_in_the_markdown_and_the_xml(lab, server):
    lab.write({"evals/tests/`<b>|@all.yaml": question(9)})
    server.answer = answering(lambda packs, number: "a" in packs or number != 9)
    lab.cli("eval", "compare", "main", "lean", "--markdown", "out.md", "--junit", "out.xml")
    assert "| `` `<b>\\|@all.yaml `` | 1/1 | 0/1 |" in (lab / "out.md").read_text()
    failure = ElementTree.parse(lab / "out.xml").find(".//failure")
    assert failure.get("message").startswith("inconclusive: 7 tests")

    lab.ok("eval", "compare", "main", "main", "--decide", "--markdown", "out.md")
    assert "**identical: " in (lab / "out.md").read_text()
