"""From a logged hash back to the prompt: `fingerprint`, `pin which`, `assemble REV:NAME`."""

import hashlib

import pytest

import promptkit

from support import Folder


def load(project, name="builder"):
    return promptkit.load(name, root=project.path)


def head(project):
    return project.git("rev-parse", "HEAD").strip()


def repin(project, file, text):
    project.append(file, text).ok("pin", "update")
    return head(project.commit())


def which(project, prefix):
    """Each match's prompt, and the ids of the commits that pinned and replaced it."""
    return [
        (m["prompt"], *([c["id"] for c in m[key]] for key in ("pinned_by", "replaced_by")))
        for m in project.ok("pin", "which", prefix, "--json").json["matches"]
    ]


def test_the_fingerprint_is_computed_as_documented(project):
    prompt = load(project)
    hashed = f'["{prompt.sha256}","{prompt.settings_sha256}",[],null]'
    assert prompt.fingerprint == hashlib.sha256(hashed.encode()).hexdigest()


def test_the_fingerprint_covers_text_settings_variables_and_tools_only(project):
    def after(files):
        return promptkit.Project.open(project.write(files).path).assemble("qa").fingerprint

    qa = project.read("profiles/qa.yaml")
    first = after({})
    assert after({"profiles/qa.yaml": qa + "description: New\nopt_in: QA\n"}) == first
    later = [
        after({"fragments/core.md": "Other.\n"}),
        after({"fragments/header.md": "---\nmode: all\n---\n"}),
        after({"profiles/qa.yaml": qa + "variables: [a]\n"}),
        after(
            {
                "profiles/builder.yaml": project.read("profiles/builder.yaml")
                + "tool_schemas: t.json\n",
                "fragments/t.json": '[{"name": "t"}]',
            }
        ),
    ]
    assert len({first, *later}) == 5


def test_an_old_hash_leads_to_its_commits_and_its_bytes(project):
    old, first = load(project), head(project.commit())
    repin(project, "profiles/qa.yaml", "variables: [a]\n")
    second = repin(project, "fragments/core.md", "More.\n")
    for prefix in (old.fingerprint[:8], old.sha256, f"SHA256:{old.sha256[:12].upper()}"):
        assert which(project, prefix) == [("builder", [first], [second])]
    report = project.ok("pin", "which", old.fingerprint).out
    assert "builder: not pinned now" in report
    assert f"`promptkit assemble {first[:12]}:builder`" in report
    assert project.ok("assemble", f"{first[:12]}:builder", "--locked").out == old.text
    assert project.ok("assemble", f"{first}:").out == old.text


def test_a_revert_pins_it_a_second_time_and_a_merge_does_not(project):
    old, first = load(project), head(project.commit())
    project.git("switch", "-qc", "side")
    second = repin(project, "fragments/packs/guard.md", "More.\n")
    on_side = load(project)
    project.git("switch", "-q", "main")
    assert which(project, on_side.sha256) == [("builder", [second], [])]
    repin(project, "profiles/qa.yaml", "variables: [a]\n")
    project.git("merge", "-q", "--no-edit", "side")
    assert which(project, on_side.sha256) == [("builder", [second], [])]
    project.git("revert", "--no-edit", second)
    assert which(project, old.sha256) == [("builder", [head(project), first], [second])]


def test_one_text_under_two_settings_is_two_matches(project):
    old = load(project.commit())
    project.replace("fragments/header.md", "primary", "all")
    project.ok("pin", "update")
    assert len(which(project, old.sha256)) == 2
    assert "No commit has this pin yet" in project.ok("pin", "which", load(project).fingerprint).out


def test_a_prompt_without_an_optional_pack_is_traced_too(project):
    project.commit()
    first = repin(project, "profiles/builder.yaml", "optional: [packs/guard, packs/finish]\n")
    slim = load(project).without("packs/finish")
    second = repin(project, "fragments/core.md", "More.\n")
    assert which(project, slim.fingerprint[:12]) == [("builder", [first], [second])]
    command = project.ok("pin", "which", slim.sha256).out.split("`")[1].split()[1:]
    assert project.ok(*command).out == slim.text


def test_every_combination_is_traced_through_a_commit_whose_sources_drifted(project):
    files = {"fragments/more/a.md": "A\n", "fragments/more/b.md": "B\n"}
    project.write(files).append("profiles/qa.yaml", "insert: [more]\n")
    first = repin(project, "profiles/qa.yaml", "optional: [more/a, more, packs/finish]\n")
    whole = load(project, "qa")
    project.append("fragments/more/b.md", "Unpinned.\n").append("fragments/packs/guard.md", "G\n")
    project.ok("pin", "update", "builder")
    project.commit()
    for packs in (["more/a"], ["more/a", "packs/finish"], ["more", "packs/finish"]):
        assert which(project, whole.without(*packs).fingerprint)[0] == ("qa", [first], [])


def test_a_project_in_a_subfolder_and_a_damaged_past(folder):
    project = Folder(folder / "agents/prompts")
    project.ok("init")
    good = project.read("pins/promptkit.lock")
    project.write({"pins/promptkit.lock": "{"})
    folder.commit()
    project.write({"pins/promptkit.lock": good})
    commit = head(folder.commit())
    assert which(project, load(project).fingerprint) == [("builder", [commit], [])]
    assert "2 commits of it, of which 1 could not" in project.cli("pin", "which", "0" * 12).err


def test_a_hash_that_is_not_found_says_how_far_the_search_went(project, tmp_path):
    old = load(project)
    missing = project.cli("pin", "which", "0" * 12)
    assert (missing.code, missing.out) == (1, "")
    assert "not in a git repository" in missing.err
    repin(project.commit(), "fragments/core.md", "More.\n")
    project.git("clone", "-q", "--depth=1", project.path.as_uri(), tmp_path / "shallow")
    assert "--unshallow" in Folder(tmp_path / "shallow").cli("pin", "which", old.sha256).err


@pytest.mark.parametrize("text", ["abc", "builder", "a" * 65])
def test_what_is_no_hash_is_refused(project, text):
    assert project.cli("pin", "which", text).code == 2


def test_locked_prints_and_writes_nothing_on_drift(project, monkeypatch):
    assert project.ok("assemble", "--locked").out == load(project).text
    monkeypatch.setenv("PROMPTKIT_UNPINNED", "1")
    project.append("fragments/core.md", "More.\n").commit()
    for arguments in ([], ["HEAD:builder"], ["-o", "out.md"]):
        result = project.cli("assemble", "--locked", *arguments)
        assert (result.code, result.out) == (1, "")
        assert "core was changed" in result.err
    assert not (project / "out.md").exists()
    assert "warning" in project.ok("assemble", "HEAD:builder").err


def test_an_unknown_revision_is_named(project):
    result = project.commit().cli("assemble", "v9:builder")
    assert result.code == 2
    assert "no revision 'v9'" in result.err
