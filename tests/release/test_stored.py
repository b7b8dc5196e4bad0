"""What release 0.1.0 stored still opens whole. It wrote tests/fixtures/released itself."""

import json
import shutil

import pytest

import promptkit

from support import CHECKOUT, Folder

QUICK = "--suite quick --model script/evals/script.yaml"


@pytest.fixture
def shop(tmp_path):
    return Folder(shutil.copytree(CHECKOUT / "tests/fixtures/released", tmp_path / "shop"))


def holds(new, old):
    """Whether `new` is `old`, perhaps with more keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_the_lockfile_verifies_and_an_update_moves_no_pin(shop):
    before = shop.snapshot()
    shop.ok("pin", "verify")
    assert promptkit.load("main", root=shop.path).sha256.startswith("0fb370bcf323")
    assert shop.snapshot() == before
    update = promptkit.Project.open(shop.path).update_pins()
    assert (update.moved, update.written) == ((), ("pins/promptkit.lock",))


def test_evidence_on_every_kind_of_check_still_counts(shop):
    assert "with evidence for main" in shop.ok("pin", "verify", "--evidence").out


def test_evidence_goes_stale_when_one_check_changes(shop):
    shop.replace("evals/tests/checks.yaml", "maxLength: 80", "maxLength: 81")
    result = shop.cli("pin", "verify", "--evidence")
    assert (result.code, "the tests changed" in result.out) == (1, True)


def test_stored_trials_are_reused(shop):
    summary = shop.cli("eval", "run", *QUICK.split(), "--reuse", "--json").json["summary"]
    assert [summary[key] for key in ("reused", "passed", "failed")] == [2, 1, 1]
    compared = shop.cli(
        "eval", "compare", "main", "main@small", *QUICK.split(), "--reuse", "--json"
    )
    assert [compared.json[side]["reused"] for side in ("baseline", "candidate")] == [2, 2]


def test_stored_trials_are_rescored_alike_but_for_grades_of_an_earlier_prompt(shop):
    def findings(results):
        return {
            test["id"]: (
                test["outcome"],
                [found["type"] for found in test["violations"]["details"]],
            )
            for test in results["tests"]
        }

    recorded = json.loads(shop.read("evals/results/history/2026-12/25-195103-main.json"))
    rescored = shop.cli("eval", "run", "--suite", "core-tests", "--rescore", "--json").json
    assert len(findings(recorded)) == 6
    ungraded = dict.fromkeys(("case-001", "case-002", "checks"), ("error", []))
    assert findings(rescored) == findings(recorded) | ungraded


def test_a_stored_trial_is_shown_as_it_was(shop):
    shown = json.loads(shop.read("shown-trial.json"))
    now = shop.ok("eval", "show", shown["id"], "--json").json
    assert now["transcript"].pop("version") >= shown["transcript"].pop("version")
    assert holds(now, shown)
    trials = shop.ok("eval", "show", "--json").json["trials"]
    assert len(trials) == 19
    for trial in trials:
        events = shop.ok("eval", "show", trial["id"], "--json").json["transcript"]["events"]
        assert len(events) == trial["events"]
        assert events[0]["text"] in shop.ok("eval", "show", trial["id"]).out


def test_the_report_has_the_stored_runs_and_analyses(shop):
    report = shop.ok("eval", "report", "--json").json
    assert sorted(analysis["kind"] for analysis in report["analyses"]) == ["ablate", "compare"]
    assert len(report["runs"]) == 8
    assert "openai/m" in shop.ok("eval", "report", "--format", "markdown").out
    shop.ok("eval", "report")
    assert (shop / "evals/results/index.html").is_file()


def test_a_new_run_adds_to_the_result_files(shop):
    brief = "evals/results/main/default-results.json"
    old, files = json.loads(shop.read(brief))["history"], shop.snapshot()
    shop.cli("eval", "run", *QUICK.split(), "--reuse")
    history = json.loads(shop.read(brief))["history"]
    assert len(history) == len(old) + 1
    assert all(any(holds(now, entry) for now in history) for entry in old)
    assert all(shop.snapshot()[name] == files[name] for name in files if "history" in name)
