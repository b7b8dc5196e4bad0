"""What a report says of the two sides of a comparison, on real commands."""

import pytest

from evals.report.shop import answer, commit, open_shop
from servers import Reply


@pytest.fixture
def shop(folder, server):
    server.answer = answer
    return open_shop(folder)


def compare(project, *arguments):
    """The report, and the row of this comparison."""
    project.cli("eval", "compare", *arguments)
    found = project.ok("eval", "report", "--json").json
    return found, found["analyses"][-1]["rows"][0]


def test_the_rates_of_decided_runs_differ_by_the_verdicts_difference(shop):
    found, row = compare(shop, "shop", "lean", "--decide", "--margin", 0.4)
    before, after = found["runs"]
    assert after["extra"] == before["extra"] > 0
    assert after["rate"] - before["rate"] == pytest.approx(row["difference"])
    assert [side["measures"]["rate"] for side in row["sides"]] == [before["rate"], after["rate"]]
    (flip,) = row["flipped"]
    whole = flip["trials"] + after["extra"]
    tallies = [[{"passed": passed, "trials": whole}] for passed in (whole, 0)]
    assert [side["flipped"] for side in row["sides"]] == tallies


def test_a_resumed_comparison_counts_its_own_rounds_and_no_error_that_was_run_again(shop, server):
    server.answer = lambda r: Reply("Unwell.", status=400) if "11" in r.said[0] else answer(r)
    arguments = ("shop", "lean", "--decide", "--max-trials", 48)
    compare(shop, *arguments)
    server.answer = answer
    found, row = compare(shop, *arguments)
    stopped = found["analyses"][0]["rows"][0]
    assert (stopped["runs"], stopped["sides"][0]["measures"]["trials"]) == (row["runs"], 0)
    trials = 12 * row["sequential"]["rounds"]
    assert [(r["trials"], r["errors"], r["extra"]) for r in found["runs"]] == [(trials, 0, 1)] * 2


def test_a_round_that_takes_several_stored_trials_counts_them_all(shop, monkeypatch):
    monkeypatch.setattr("promptkit.evals.experiments.sequential.stored_a_round", lambda stored: 2)
    shop.ok("eval", "run", "--repeat", 2)
    _, row = compare(shop, "shop", "lean", "--decide", "--margin", 0.4, "--reuse")
    before, after = (side["measures"] for side in row["sides"])
    assert (before["trials"] - after["trials"], before["extra"]) == (12, after["extra"])


def test_a_comparison_keeps_its_hashes_and_diff_when_the_edit_is_discarded(shop):
    shop.append("fragments/tone.md", "Smile.\n").commit()  # No lockfile has this version.
    commit(shop.append("fragments/core.md", "One.\n"), "One")
    shop.append("fragments/core.md", "Two.\n")
    compare(shop, "HEAD~1:shop", "shop")
    shop.git("checkout", ".")
    found, row = compare(shop, "shop", "shop@terse")
    assert "+One.\n+Two." in found["changes"]["1-2"]["edits"][0]["diff"]
    assert [edit["part"] for edit in found["changes"]["3-4"]["edits"]] == ["shop@terse"]
    for side, run in zip(row["sides"], found["runs"][2:], strict=True):
        assert (side["fingerprint"], side["harness"]) == (run["fingerprint"], "builtin")


def test_sides_whose_runs_do_not_fit_keep_their_hashes(shop, monkeypatch):
    monkeypatch.setattr("promptkit.evals.report.standings.MOST_TRIALS", 12)
    _, row = compare(shop, "shop", "lean")
    assert [(len(s["prompt_sha256"]), s["measures"]) for s in row["sides"]] == [(64, None)] * 2
