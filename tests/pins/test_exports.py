"""Exports are written with the pins, never over a hand edit, and can be switched to a variant."""

import re
import runpy
import tempfile

import pytest
from hypothesis import given

from promptkit import Project

from support import Folder, texts

EXPORTS = """\
exports:
  - path: AGENTS.md
  - {path: .opencode/agent/builder.md, format: agent}
  - {path: app/prompt.py, format: python}
"""
PATHS = ["AGENTS.md", ".opencode/agent/builder.md", "app/prompt.py"]
LLAMA = "---\nmodel_family: llama\nsteps: 3\ncompose: {}\n---\n\nOne tool at a time.\n"


@pytest.fixture
def exported(project):
    project.append("profiles/builder.yaml", EXPORTS)
    project.write({"profiles/builder/llama.md": LLAMA}).ok("pin", "update")
    return project


def contents(project):
    return [project.read(path) for path in PATHS]


def test_the_three_formats(exported):
    prompt = Project.open(exported.path).assemble()
    text, agent, module = contents(exported)
    assert (text, agent) == (prompt.text, exported.read("fragments/header.md") + prompt.text)
    namespace = runpy.run_path(str(exported / "app/prompt.py"))
    assert (namespace["TEXT"], namespace["SHA256"]) == (prompt.text, prompt.sha256)
    assert "import" not in module


@given(texts)
def test_any_text_stays_text_in_a_python_export(text):
    text += "\"\"\"'''\\\n\0\u202e\U000e0041{x}\\N"
    with tempfile.TemporaryDirectory() as path:
        profile = "fragments: [a]\nexports: [{path: a.py, format: python}]"
        Folder(path).write({"fragments/a.md": text, "profiles/p.yaml": profile})
        Project.open(path).update_pins()
        assert runpy.run_path(f"{path}/a.py")["TEXT"] == text


def test_a_stale_or_ignored_export_fails_and_update_rewrites_it(exported):
    exported.write({".gitignore": "AGENTS.md\n"}).commit()
    exported.replace("fragments/header.md", "mode:", "# A comment\nmode:")
    (exported / "AGENTS.md").unlink()
    result = exported.cli("pin", "verify")
    assert result.code == 1
    assert "AGENTS.md: this export of builder is missing" in result.out
    assert "builder.md: this export of builder is out of date" in result.out
    exported.ok("pin", "update")
    exported.ok("pin", "verify")


@pytest.mark.parametrize("in_git", [True, False])
def test_a_deleted_export_comes_back_only_by_force(exported, in_git):
    if in_git:
        exported.commit()
    (exported / "AGENTS.md").unlink()
    before = exported.snapshot()
    commands = [["pin", "update"], ["variant", "use", "builder", "llama"], *[["prove"]] * in_git]
    for command in commands:
        result = exported.cli(*command)
        assert result.code == 1
        assert "under `exports` in profiles/builder.yaml" in result.err
    assert exported.snapshot() == before
    assert exported.ok("pin", "update", "--force").out == "Wrote AGENTS.md\n"


def test_a_deletion_is_followed_in_the_profile(exported):
    (exported / "AGENTS.md").unlink()
    exported.replace("profiles/builder.yaml", "  - path: AGENTS.md\n", "")
    exported.ok("pin", "update")
    exported.ok("pin", "verify")
    assert not (exported / "AGENTS.md").exists()


@pytest.mark.parametrize("edited", ["fragments/core.md", "NEW.md"])
def test_a_rename_is_followed_in_the_profile_with_an_edit_on_either_side(exported, edited):
    (exported / "AGENTS.md").rename(exported / "NEW.md")
    exported.replace(edited, "careful", "very careful")
    assert exported.cli("pin", "update").code == 1
    exported.replace("profiles/builder.yaml", "AGENTS.md", "NEW.md")
    if edited == "NEW.md":
        assert "run `promptkit absorb NEW.md`" in exported.cli("pin", "update").err
        exported.ok("absorb", "NEW.md", "--everywhere")
    exported.ok("pin", "update")
    exported.ok("pin", "verify")
    assert "very careful" in exported.read("NEW.md")
    assert not (exported / "AGENTS.md").exists()


@pytest.mark.parametrize("path", PATHS)
def test_a_hand_edit_is_kept_and_traced_to_its_fragment(exported, path):
    exported.replace(path, "Then ask.", "Then ask twice.")
    before = exported.snapshot()
    for command in (["pin", "verify"], ["pin", "update"], ["variant", "use", "builder", "llama"]):
        result = exported.cli(*command)
        assert result.code == 1
        assert "fragments/packs/guard.md, " in result.out + result.err
        assert "`promptkit absorb`" in result.out + result.err
    assert exported.snapshot() == before
    assert exported.cli("pin", "verify").out.endswith("\nVerification failed: 1 problem.\n")
    shown = exported.ok("pin", "update", "--force").out
    assert shown.startswith(f"Discarded from {path}:\n")
    assert re.search(r"(?m)^  -.*Then ask twice", shown)
    assert "twice" not in exported.read(path)


def test_forcing_a_variant_in_shows_what_it_discards(exported):
    exported.append("AGENTS.md", "Mine.\n")
    assert "  -Mine.\n" in exported.ok("variant", "use", "builder", "llama", "--force").out
    assert exported.ok("pin", "update", "--force", "--json").json["discarded"] == []


def test_an_export_that_is_left_behind_is_named(exported):
    exported.replace("profiles/builder.yaml", "AGENTS.md", "NEW.md")
    assert "AGENTS.md is no longer an export" in exported.ok("pin", "update").err


def test_hundreds_of_stale_exports_do_not_bury_an_edited_one(project):
    profile = "fragments: [core]\nexports: [{{path: out/{}.md}}]\n"
    project.write({f"profiles/p{n:03}.yaml": profile.format(n) for n in range(100)})
    project.ok("pin", "update")
    project.append("fragments/core.md", "More.\n").append("out/99.md", "Mine.\n")
    report = project.cli("pin", "verify").out
    assert "out/99.md: this export of p099 was edited by hand" in report
    assert "... and 72 more prompts" in report
    assert "... and 89 more problems" in report
    assert report.count("\n") < 90
    assert len(project.cli("pin", "verify", "--json").json["problems"]) == 100


def test_a_hand_edit_that_was_moved_to_its_fragment_needs_no_force(exported):
    for path in ("AGENTS.md", "fragments/packs/guard.md"):
        exported.replace(path, "Then ask.", "Then ask twice.")
    exported.ok("pin", "update")


def test_an_edit_to_the_header_or_the_end_is_traced_too(exported):
    exported.replace(PATHS[1], "primary", "all")
    exported.append(PATHS[1], "PS\n")
    assert (
        "into fragments/header.md, fragments/packs/finish.txt," in exported.cli("pin", "update").err
    )


def test_a_file_that_promptkit_did_not_write_is_kept(project):
    project.write({"AGENTS.md": "Mine"}).append("profiles/builder.yaml", EXPORTS)
    assert "promptkit did not write this file" in project.cli("pin", "update").err
    assert project.read("AGENTS.md") == "Mine"


def test_an_existing_gitattributes_is_added_to_once(project):
    project.write({".gitattributes": "* text=auto"}).append("profiles/builder.yaml", EXPORTS)
    project.ok("pin", "update")
    project.ok("pin", "update")
    lines = project.read(".gitattributes").splitlines()
    assert [line for line in lines if line[0] != "#"] == ["* text=auto", "/AGENTS.md -text"]


@pytest.mark.parametrize(
    ("export", "complaint"),
    [
        ("path: ../out.md", "leads out of the git work tree"),
        ("path: link/out.md", "leads out of the git work tree"),
        ("path: /tmp/out.md", "not a relative path"),
        ("path: .GIT/hooks/pre-commit", "git's own files"),
        ("path: fragments/core.md", "among the project's sources"),
        ("path: ./AGENTS.md", "exports to AGENTS.md too"),
        ("path: app", "is a folder"),
        ("path: x.md, variant: lama", "Did you mean 'llama'?"),
        ("path: x.md, format: pyhton", "Did you mean 'python'?"),
    ],
)
def test_a_bad_export_is_refused_even_when_forced(exported, export, complaint):
    (exported / "link").symlink_to("..")
    exported.commit().append("profiles/builder.yaml", f"  - {{{export}}}\n")
    result = exported.cli("pin", "update", "--force")
    assert (result.code, complaint in result.err, "builder.yaml:8" in result.err) == (2, True, True)


def test_an_export_may_lie_above_the_project_in_its_work_tree(project):
    top = Folder(project.path.parent).commit()
    project.append("profiles/builder.yaml", "exports: [{path: ../CLAUDE.md}]\n")
    project.ok("pin", "update")
    assert top.read("CLAUDE.md") == project.ok("assemble").out
    top.git("add", "work")
    assert project.cli("pin", "verify", "--staged").code == 1
    top.commit()
    project.ok("pin", "verify", "--staged")


def test_a_prompt_with_variables_has_no_text_export(exported):
    exported.append("profiles/builder.yaml", "variables: [today]\n")
    assert "a text export would leave unfilled" in exported.cli("pin", "update").err


def test_an_export_may_name_a_variant_for_good(exported):
    exported.replace("profiles/builder.yaml", "format: agent", "format: agent, variant: llama")
    exported.ok("pin", "update")
    exported.ok("variant", "use", "builder", "default")
    exported.ok("pin", "verify")
    assert exported.read(PATHS[1]) == exported.ok("assemble", "builder@llama", "--with-header").out


def test_a_switched_variant_cannot_be_committed_or_pinned_over(exported):
    before = contents(exported)
    exported.ok("variant", "use", "builder", "llama")
    assert all("One tool at a time." in content for content in contents(exported))
    assert "model_family" not in exported.read(PATHS[1])
    for command in (["verify"], ["update"], ["update", "builder@llama"]):
        result = exported.cli("pin", *command)
        assert result.code == 1
        assert (result.out + result.err).count("the variant llama is switched in") == 3
    exported.ok("variant", "use", "builder", "default")
    assert contents(exported) == before
    exported.ok("pin", "verify")


def test_a_switch_is_still_known_after_the_variant_is_edited(exported):
    exported.ok("variant", "use", "builder", "llama")
    exported.append("profiles/builder/llama.md", "Slowly.\n")
    exported.ok("variant", "use", "builder", "llama")
    assert all("Slowly." in content for content in contents(exported))


def test_switching_back_restores_the_pinned_bytes_despite_an_unpinned_edit(exported):
    before = contents(exported.commit())
    exported.ok("variant", "use", "builder", "llama")
    exported.append("fragments/core.md", "An idea.\n").ok("variant", "use", "builder", "default")
    assert contents(exported) == before
    exported.git("checkout", "fragments")
    exported.ok("pin", "verify")


def test_without_git_an_unpinned_edit_can_still_be_pinned_after_a_switch(exported):
    exported.ok("variant", "use", "builder", "llama")
    exported.append("fragments/core.md", "An idea.\n").ok("variant", "use", "builder", "default")
    exported.ok("pin", "update")
    assert all("An idea." in content for content in contents(exported))


def test_use_needs_exports(example):
    assert "has no exports" in example.cli("variant", "use", "builder", "llama").err


def test_a_hand_edit_is_not_blamed_on_a_fragment_that_changed_too(exported):
    exported.replace("fragments/core.md", "careful", "very careful")
    exported.replace("AGENTS.md", "Report.", "Report back.")
    assert "it into fragments/packs/finish.txt, run" in exported.cli("pin", "update").err


def test_a_hand_edit_survives_assemble_and_the_repair_of_a_conflict(exported):
    conflicted = exported.read("AGENTS.md") + "<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n"
    exported.write({"AGENTS.md": conflicted + "Mine.\n"})
    assert exported.cli("assemble", "-o", "AGENTS.md").code == 2
    assert exported.cli("pin", "update").code == 1
    assert exported.write({"AGENTS.md": conflicted}).cli("pin", "update").code == 1
    assert "  -b\n" in exported.ok("pin", "update", "--force").out
