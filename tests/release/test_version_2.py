"""Version 2 of evidence and transcripts, and version 3 of the store, stay readable.

The replies in the fixture came from a loopback mock.
"""

import pytest

import promptkit

from release.fixtures import stored_project


@pytest.fixture
def stored(tmp_path):
    return stored_project("evals-v2", tmp_path)


def test_evidence_on_a_data_set_and_exact_checks_counts_until_its_subagent_changes(stored):
    stored.ok("pin", "verify", "--evidence")
    stored.append("fragments/helper.md", "More.").ok("pin", "update")
    assert "the subagent helper changed" in stored.cli("pin", "verify", "--evidence").out


def test_a_stored_verify_result_and_a_loop_are_scored_as_before(stored):
    run = promptkit.evals.run(root=stored.path, rescore=True)
    assert {trial.test: trial.outcome for trial in run.trials} == {
        "loops.yaml": "failed",
        "sums.yaml#a": "passed",
        "sums.yaml#b": "passed",
    }
