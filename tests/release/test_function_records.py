"""Versions 2 and 3 of a function's evidence and transcripts, and versions 3 and 4 of the store.

The function imports `words.py`. The grader was a loopback mock.
"""

import pytest

import promptkit

from release.fixtures import stored_project


def gate(project):
    return project.cli("pin", "verify", "--evidence").out


@pytest.mark.parametrize("version", [2, 3])
def test_the_trial_and_its_grade_are_scored_as_before(tmp_path, version):
    project = stored_project(f"function-v{version}", tmp_path)
    (trial,) = promptkit.evals.run(root=project.path, rescore=True).trials
    assert (trial.reused, trial.outcome) == (True, "passed")


def test_version_2_counts_only_where_it_left_out_no_module(tmp_path):
    project = stored_project("function-v2", tmp_path)
    assert "stale: agent.py, a module that it imports" in gate(project)
    site = project / "site-packages"
    site.mkdir()
    (project / "words.py").rename(site / "words.py")
    assert "with evidence for main" in gate(project)


def test_version_3_counts_until_the_module_changes(tmp_path):
    project = stored_project("function-v3", tmp_path)
    assert "with evidence for main" in gate(project)
    assert "stale: words.py changed" in gate(project.append("words.py", "BYE = 'Bye.'\n"))
