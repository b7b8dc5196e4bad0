"""The index, hooks, clones and merges, with real git."""

import shutil

import pytest

from support import CHECKOUT, Folder, needs, needs_network

HOOK = "#!/bin/sh\nexec promptkit pin verify --staged --root agent\n"


@pytest.fixture
def repository(project, tmp_path):
    """A repository with the project in its subfolder agent/."""
    top = Folder(tmp_path / "repository")
    shutil.copytree(project.path, top / "agent")
    return top.commit()


def test_staged_judges_the_index_not_the_working_tree(project):
    project.commit().append("fragments/core.md", "x")
    project.ok("pin", "verify", "--staged")
    project.git("add", "-A")
    project.ok("pin", "update")
    project.ok("pin", "verify")
    result = project.cli("pin", "verify", "--staged")
    assert result.code == 1
    assert "Not staged, so not checked: pins/promptkit.lock" in result.out
    project.git("add", "-A")
    project.ok("pin", "verify", "--staged")


def test_a_fragment_that_was_never_added_fails(project):
    project.commit().write({"fragments/new.md": "New\n"})
    project.append("profiles/qa.yaml", "insert: [new]\n")
    project.ok("pin", "update")
    project.git("add", "-u")
    result = project.cli("pin", "verify", "--staged")
    assert result.code == 2
    assert "Not staged, so not checked: fragments/new.md\n  `git add`" in result.err


def test_a_project_that_was_never_added_fails(project):
    project.git("init", "-q")
    assert project.cli("pin", "verify", "--staged").code == 1


def test_staged_outside_a_repository(project):
    result = project.cli("pin", "verify", "--staged")
    assert (result.code, "git" in result.err) == (2, True)


@pytest.mark.parametrize("linked_work_tree", [False, True])
def test_a_hook_sees_what_commit_all_would_commit(repository, tmp_path, linked_work_tree):
    repository.write({".git/hooks/pre-commit": HOOK})
    (repository / ".git/hooks/pre-commit").chmod(0o755)
    if linked_work_tree:
        repository.git("worktree", "add", "-q", tmp_path / "linked")
        repository = Folder(tmp_path / "linked")
    repository.append("agent/fragments/core.md", "x")
    assert "core was changed" in repository.run("git", "commit", "-am", "Drift").err
    repository.ok("pin", "update", "--root", "agent")
    repository.git("commit", "-am", "Approved")


@needs("pre-commit")
@needs_network
def test_pre_commit_blocks_drift_and_deletions(repository, tmp_path, monkeypatch):
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "cache"))
    hooks = Folder(tmp_path / "hooks")
    shutil.copytree(CHECKOUT, hooks.path, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    shutil.copy(CHECKOUT / ".pre-commit-hooks.yaml", hooks.path)
    revision = hooks.commit().git("rev-parse", "HEAD").strip()
    listed = [
        {"id": "promptkit-absorb", "args": ["--root", "agent"]},
        {"id": "promptkit-pin-verify", "args": ["--root", "agent"]},
        {"id": "promptkit-lint", "args": ["--root", "agent", "--strict"]},
    ]
    config = f"repos: [{{repo: '{hooks.path}', rev: '{revision}', hooks: {listed}}}]"
    repository.write({".pre-commit-config.yaml": config}).commit()
    assert repository.run("pre-commit", "install").code == 0

    repository.append("agent/fragments/packs/guard.md", "x")
    blocked = repository.run("git", "commit", "-am", "Drift")
    assert (blocked.code, "packs/guard was changed" in blocked.err) == (1, True)
    repository.ok("pin", "update", "--root", "agent")
    repository.git("commit", "-am", "Approved")

    repository.append("agent/profiles/builder.yaml", "exports: [{path: HAND.md}]\n")
    repository.ok("pin", "update", "--root", "agent")
    repository.commit().replace("agent/HAND.md", "Then ask.", "Then ask twice.")
    assert "Absorbed agent/HAND.md" in repository.run("git", "commit", "-am", "By hand").err
    repository.ok("pin", "update", "--root", "agent")
    repository.git("commit", "-am", "Absorbed")

    repository.write({"agent/fragments/spare.md": "Unused.\n"}).git("add", "-A")
    assert "[unused-fragment]" in repository.run("git", "commit", "-m", "Lint").err
    repository.git("rm", "-qf", "agent/fragments/spare.md")

    repository.git("rm", "-q", "agent/profiles/qa.yaml")
    blocked = repository.run("git", "commit", "-m", "Only a deletion")
    assert (blocked.code, "no longer exists" in blocked.err) == (1, True)

    repository.replace(".pre-commit-config.yaml", "promptkit-pin-verify", "promptkit-pin-update")
    assert "Wrote agent/pins/promptkit.lock" in repository.run("git", "commit", "-am", "Once").err
    repository.run("git", "commit", "-am", "Again")
    repository.ok("pin", "verify", "--staged", "--root", "agent")


def test_a_clone_with_autocrlf_verifies(example, tmp_path):
    example.append("profiles/builder.yaml", "exports: [{path: 'out/my agent [1].md'}]\n")
    example.write({"control.txt": "a\n"}).ok("pin", "update")
    example.commit().git("clone", "-q", "-c", "core.autocrlf=true", ".", tmp_path / "clone")
    clone = Folder(tmp_path / "clone")
    assert clone.read("control.txt") == "a\r\n"
    clone.ok("pin", "verify")
    clone.ok("pin", "verify", "--staged")


def merge(project, ours, theirs):
    """Pin one edit on each of two branches, and merge them."""
    project.ok("pin", "update")
    project.commit().git("branch", "other")
    for branch, files in (("other", theirs), ("main", ours)):
        project.git("switch", "-q", branch)
        project.write(files).ok("pin", "update")
        project.commit()
    return project.run("git", "merge", "--no-edit", "other")


def test_branches_that_change_different_prompts_merge_cleanly(folder):
    for name in "ab":
        profile = f"fragments: [{name}]\nexports: [{{path: {name}.md}}]"
        folder.write({f"fragments/{name}.md": name, f"profiles/{name}.yaml": profile})
    assert merge(folder, {"fragments/a.md": "a 2"}, {"fragments/b.md": "b 2"}).code == 0
    folder.ok("pin", "verify")


@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_update_repairs_a_conflicted_lockfile_and_export(folder, style):
    folder.write({"profiles/p.yaml": "fragments: [a, b]\nexports: [{path: AGENTS.md}]"})
    folder.write({"fragments/a.md": "a\n", "fragments/b.md": "b\n"}).commit()
    folder.git("config", "merge.conflictStyle", style)
    assert merge(folder, {"fragments/a.md": "a 2\n"}, {"fragments/b.md": "b 2\n"}).code == 1
    assert "<<<<<<<" in folder.read("AGENTS.md")
    assert "merge-conflict markers" in folder.cli("pin", "verify").err
    assert "has a merge conflict" in folder.cli("pin", "verify", "--staged").err
    folder.ok("pin", "update")
    folder.ok("pin", "verify")
    assert folder.read("AGENTS.md") == "a 2\nb 2\n"
