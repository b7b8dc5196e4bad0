"""What a report concludes from a history, read through `eval report --json`."""

import random

import pytest

from promptkit.compose.layout import LOCKFILE
from promptkit.evals.report.standings import pass_rate_interval

from evals.report.histories import add_run, once_each

EDITED = {"prompt_sha256": "b" * 64}


def report(project):
    return project.ok("eval", "report", "--json").json


def trends(project):
    groups = report(project)["results"]
    return [[p["run"] for p in each["trend"]] for g in groups for each in g["standings"]]


def test_the_interval_is_wilsons():
    from scipy.stats import binomtest

    for passed, tests in [(0, 1), (7, 7), (6, 7), (40, 54), (0, 200)]:
        expected = binomtest(passed, tests).proportion_ci(method="wilson")
        assert pass_rate_interval(passed / tests, tests) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("tests", "repeats"), [(7, 5), (22, 3), (54, 5), (200, 3)])
def test_the_interval_covers_the_truth_where_counting_trials_does_not(tests, repeats):
    rng = random.Random(1)
    covered = {tests: 0, tests * repeats: 0}
    for _ in range(500):
        chances = [rng.betavariate(0.7, 0.3) for _ in range(tests)]
        rate = sum(rng.random() < p for p in chances * repeats) / tests / repeats
        for units in covered:
            low, high = pass_rate_interval(rate, units)
            covered[units] += low <= 0.7 <= high
    assert covered[tests] / 500 >= 0.95 > covered[tests * repeats] / 500


def test_repeats_do_not_narrow_the_interval(project):
    add_run(project, {"a": "P", "b": "F"})
    add_run(project, {"a": "P" * 20, "b": "F" * 20})
    once, often = report(project)["runs"]
    assert once["interval"] == often["interval"] == list(pass_rate_interval(0.5, 2))


def test_an_error_is_no_pass_and_has_no_duration(project):
    add_run(project, once_each("PPFEE"))
    (run,) = report(project)["runs"]
    assert (run["rate"], run["errors"], run["median_ms"], run["p90_ms"]) == (0.4, 2, 200, 300)
    ends = [pass_rate_interval(0.4, 5)[0], pass_rate_interval(0.8, 5)[1]]
    assert (run["best_rate"], run["interval"]) == (0.8, ends)


@pytest.mark.parametrize(
    "fields",
    [{"purpose": "ablate"}, {"purpose": "compare"}, {"purpose": "import"}],
    ids=lambda fields: fields["purpose"],
)
def test_arms_and_imports_are_listed_and_decide_nothing(project, fields):
    add_run(project, once_each("PP"))
    add_run(project, once_each("FF"), **fields)
    add_run(project, once_each("FF"), "builder@llama", **fields)
    found = report(project)
    assert (len(found["runs"]), trends(project)) == (3, [[1]])
    assert found["regressions"] == found["flaky"] == found["rankings"] == []


def test_a_run_that_stopped_early_is_no_result(project):
    add_run(project, once_each("PP"))
    add_run(project, once_each("P"), planned=2, stopped="interrupted")
    stopped = report(project)["runs"][1]
    assert (stopped["rate"], stopped["interval"], trends(project)) == (0.5, None, [[1]])


@pytest.mark.parametrize("other", [{"model": "n"}, {"scripted": True}, {"harness": "opencode"}])
def test_other_conditions_are_never_joined_or_ranked_together(project, other):
    add_run(project, once_each("PP"))
    add_run(project, once_each("FF"), **other)
    add_run(project, once_each("PP"), "builder@llama", **other)
    found = report(project)
    assert sorted(trends(project)) == [[1], [2], [3]]
    assert found["regressions"] == found["flaky"] == []
    assert [(r["best"], r["others"]) for r in found["rankings"]] == [([3], [2])]


def test_only_runs_of_the_same_tests_are_ranked(project):
    add_run(project, {"a": "P", "b": "F"})
    add_run(project, {"a": "P", "c": "P"}, "builder@llama")
    assert report(project)["rankings"] == []


@pytest.mark.parametrize(
    ("rival", "best", "clear"),
    [
        *[("F" * 20, [1], True), ("F" + "P" * 19, [1], False), ("P" * 20, [1, 2], False)],
        *[("F" + "E" * 19, [1], False), ("F" * 19 + "E", [1], True), ("E" * 20, [1], False)],
    ],
)
def test_a_lead_is_clear_only_beyond_the_intervals(project, rival, best, clear):
    (project / LOCKFILE).unlink()
    add_run(project, once_each("P" * 20))
    add_run(project, once_each(rival), "builder@llama")
    (ranking,) = report(project)["rankings"]
    assert (ranking["best"], ranking["clear"]) == (best, clear)


def test_a_part_of_the_tests_stands_apart_until_the_next_full_run(project):
    add_run(project, {"a": "P", "b": "F"}, suite="core")
    add_run(project, {"b": "P"}, suite="core")
    assert [(g["tests"], g["part_of"]) for g in report(project)["results"]] == [(2, None), (1, 2)]
    add_run(project, {"a": "P", "b": "P"}, suite="core")
    assert trends(project) == [[1, 3]]


def test_a_grown_suite_keeps_its_trend_and_leaves_other_suites(project):
    add_run(project, once_each("P"), suite="smoke")
    add_run(project, once_each("PP"), suite="core")
    add_run(project, once_each("PFP"), suite="core")
    add_run(project, once_each("PFPF"), suite="core")
    found = report(project)
    assert trends(project) == [[2, 3, 4], [1]]
    assert [(f["test"], f["since_run"]) for f in found["failing"]] == [("test-1", 3), ("test-3", 4)]
    assert [(r["test"], r["previous_run"]) for r in found["regressions"]] == [("test-1", 2)]


def test_a_removed_test_keeps_the_trend_and_a_partial_run_stands_apart(example):
    run = ("eval", "run", "--model", "script/evals/script.yaml", "--unsafe-shell")
    test = "prompt: Hi\nbehavior: {mustContain: [never said]}\n"
    example.write({"evals/tests/extra.yaml": test}).cli(*run)
    example.cli(*run, "--pattern", "answers*")
    assert trends(example) == [[1], [2]]
    (example / "evals/tests/extra.yaml").unlink()
    example.ok(*run)
    assert (trends(example), report(example)["failing"]) == ([[1, 3]], [])


def test_the_trend_marks_changes_and_reuse(project):
    first = add_run(project, once_each("P"))
    add_run(project, once_each("P"), **EDITED)
    add_run(project, once_each("P"), **EDITED, settings_sha256="1" * 64)
    add_run(project, once_each("P"), reuse=first)
    trend = report(project)["results"][0]["standings"][0]["trend"]
    marks = [(point["change"], point["fresh"]) for point in trend]
    assert marks == [(None, True), ("prompt", True), ("settings", True), ("prompt", False)]


def test_scoring_the_same_conversations_again_is_no_new_evidence(project):
    ids = add_run(project, {"a": "PP"})
    add_run(project, {"a": "FF"}, reuse=ids, purpose="rescore")
    found = report(project)
    assert (trends(project), found["regressions"], found["flaky"]) == ([[2]], [], [])


def test_a_regression_is_a_new_failure_of_a_test_that_only_passed(project):
    add_run(project, {"broke": "PP", "shaky": "PF", "down": "PP", "fine": "PP"})
    add_run(project, {"broke": "PF", "shaky": "FF", "down": "EE", "fine": "PP"}, **EDITED)
    (found,) = report(project)["regressions"]
    assert (found["test"], found["passed"], found["change"]) == ("broke", 1, "prompt")


def test_neither_an_outage_nor_reuse_hides_a_regression(project):
    add_run(project, {"a": "P"})
    add_run(project, {"a": "E"})
    add_run(project, {"a": "F"}, reuse=add_run(project, {"a": "F"}))
    (found,) = report(project)["regressions"]
    assert (found["previous_run"], found["run"]) == (1, 4)
    add_run(project, {"a": "P"})
    assert report(project)["regressions"] == []


def test_flaky_means_both_verdicts_on_the_latest_bytes(project):
    add_run(project, {"fixed": "FF", "within": "PP", "between": "PP", "down": "PP"}, **EDITED)
    tests = {"fixed": "PP", "within": "PF", "between": "FF", "down": "PE"}
    add_run(project, tests, reuse=add_run(project, tests))
    add_run(project, {"between": "P"})
    found = [
        (f["test"], f["passed"], f["failed"], f["within_run"]) for f in report(project)["flaky"]
    ]
    assert found == [("within", 1, 1, True), ("between", 1, 2, False)]


def test_a_busy_prompt_does_not_push_out_a_quiet_one(project):
    add_run(project, once_each("P"), "qa")
    for _ in range(205):
        add_run(project, once_each("P"))
    found = report(project)
    assert [run["id"] for run in found["runs"]] == [1, *range(8, 207)]
    assert found["left_out"]["runs"] == 6
    assert "Not read: 6 older runs." in project.ok("eval", "report", "--format", "markdown").out


def test_a_history_ends_at_the_first_run_that_does_not_fit(project, monkeypatch):
    monkeypatch.setattr("promptkit.evals.report.standings.MOST_TRIALS", 5)
    for letters in ("P", "PPPP", "PP", "PP"):
        add_run(project, {"a": letters})
    assert trends(project) == [[3, 4]]
    add_run(project, {"a": "P" * 9})
    assert trends(project) == [[5]]
