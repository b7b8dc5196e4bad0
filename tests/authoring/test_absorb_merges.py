"""After a git merge, `absorb` and `pin update` keep every side's edits of an export."""

import tempfile

import pytest

FRAGMENT, EXPORT = "fragments/a.md", "A.md"
TEXT = "Title\n=======\n\nOne.\n\nTwo.\n\nThree.\n\nFour.\n\nFive.\n"


@pytest.fixture
def branch(folder, tmp_path, monkeypatch):
    """A committed project, on a branch `pr` that has not left `main` yet."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    profile = "fragments: [a]\nexports: [{path: A.md}, {path: a.py, format: python}]\n"
    folder.write({FRAGMENT: TEXT, "profiles/a.yaml": profile}).ok("pin", "update")
    folder.commit().git("switch", "-qc", "pr")
    return folder


def pinned(folder, *edits):
    for old, new in edits:
        folder.replace(FRAGMENT, old, new)
    folder.ok("pin", "update")
    folder.commit()


def by_hand(folder, old, new):
    folder.replace(EXPORT, old, new)
    folder.commit()


def merge(folder, *edits, command=("merge", "pr")):
    """Pin these edits on `main`, and merge the branch, with a conflict."""
    folder.git("switch", "-q", "main")
    pinned(folder, *edits)
    assert folder.run("git", *command).code == 1


def finish(folder):
    folder.ok("absorb")
    folder.ok("pin", "update")
    folder.ok("pin", "verify")
    return folder.read(EXPORT)


@pytest.mark.parametrize(("old", "new"), [("Three", "Tres"), ("Uno", "Eins"), ("Uno", "One")])
def test_absorb_works_while_the_lockfile_has_a_conflict(branch, old, new):
    pinned(branch, ("One", "Uno"), ("Two", "Dos"))
    by_hand(branch, old, new)
    merge(branch, ("Five", "Cinco"))
    merged = branch.read(EXPORT)
    assert "run `promptkit absorb`" in branch.cli("pin", "update").err
    assert finish(branch) == merged


def test_an_unpinned_edit_of_a_fragment_is_kept_too(branch):
    pinned(branch, ("One", "Uno"))
    branch.replace(FRAGMENT, "Two", "Dos")
    by_hand(branch, "Three", "Tres")
    merge(branch, ("Five", "Cinco"))
    assert finish(branch).endswith("Uno.\n\nDos.\n\nTres.\n\nFour.\n\nCinco.\n")


@pytest.mark.parametrize("theirs", ["Drei.\n", ""])
@pytest.mark.parametrize("lockfile_conflicts", [True, False])
def test_a_hand_edit_between_markers_is_not_dropped(branch, theirs, lockfile_conflicts):
    if lockfile_conflicts:
        pinned(branch, ("One", "Uno"))
    by_hand(branch, "Three.\n", theirs)
    merge(branch, ("Three", "Tres"))
    before = branch.snapshot()
    for command in (["pin", "update"], ["absorb"]):
        result = branch.cli(*command)
        assert (result.code, "Resolve the conflict in this file" in result.err) == (1, True)
    assert branch.snapshot() == before
    resolved = branch.read(FRAGMENT).replace("Tres.", "Tres, drei.")
    assert finish(branch.write({EXPORT: resolved})) == resolved


@pytest.mark.parametrize("command", [("merge", "pr"), ("cherry-pick", "pr"), ("rebase", "pr")])
@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_a_conflict_of_generated_text_is_repaired_unless_it_was_edited(branch, command, style):
    pinned(branch, ("One", "Uno"), ("Three", "Drei"))
    merge(branch, ("Three", "Tres"), command=("-c", f"merge.conflictStyle={style}", *command))
    conflicted = branch.write({FRAGMENT: "Resolved.\n"}).read(EXPORT)
    for old, new in (("Drei.", "Drei, bitte."), ("Five.\n", "")):
        branch.write({EXPORT: conflicted.replace(old, new)})
        assert branch.cli("pin", "update").code == 1
    branch.write({EXPORT: conflicted}).ok("pin", "update")
    assert branch.read(EXPORT) == "Resolved.\n"
