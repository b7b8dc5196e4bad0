"""`pin verify` fails on any drift, and says why."""

import pytest

from promptkit import Project

GUARD = "fragments/packs/guard.md"


def failure(project, *options):
    before = project.snapshot()
    result = project.cli("pin", "verify", *options)
    assert result.code == 1, result.err
    assert project.snapshot() == before
    return result.out


def test_an_edit_is_traced_to_its_fragment_with_a_diff_from_git(project):
    project.commit().replace(GUARD, "Then ask.", "Then act.")
    report = failure(project)
    assert "packs/guard was changed (43 -> 43 bytes), in builder\n" in report
    assert "  @@ -3,3 +3,3 @@\n" in report
    assert "  -Then ask.\n  +Then act.\n" in report
    assert report.endswith("run `promptkit pin update`.\n")
    assert "qa" not in report


def test_the_diff_is_found_after_the_drift_was_committed(project):
    project.commit().replace(GUARD, "Then ask.", "Then act.")
    project.commit().commit()
    assert "-Then ask." in failure(project)


def test_without_git_the_fragment_is_still_named(project):
    project.replace(GUARD, "Then ask.", "Then act.")
    assert "in builder\n  no line diff: git does not have the pinned text" in failure(project)


@pytest.mark.parametrize(
    ("fragments", "cause"),
    [
        ("core, packs/guard, packs/finish, new", "new was added (4 bytes)"),
        ("packs/guard, packs/finish", "core was removed (39 bytes)"),
        ("packs/finish, core, packs/guard", "packs/finish was reordered"),
    ],
)
def test_a_changed_list_is_explained(project, fragments, cause):
    project.write({"fragments/new.md": "New\n"})
    project.replace("profiles/builder.yaml", "core, packs/guard, packs/finish", fragments)
    assert f"{cause}, in builder, qa\n" in failure(project)


@pytest.mark.parametrize("in_git", [False, True])
@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda text: text.replace("\n", "\r\n"), "line endings changed from LF to CRLF"),
        (lambda text: text.replace("\n", "\r\n", 1), "from LF to mixed CRLF and LF"),
        (lambda text: "\ufeff" + text, "a byte order mark (BOM) was added"),
        (lambda text: text[:-1], "the final newline was removed"),
        (lambda text: text + "\n\n", "2 blank lines at the end were added"),
        (lambda text: text.replace("first.", "first. \t"), "trailing blanks were added on line 4"),
        (
            lambda text: text.replace("the ", "the\xa0"),
            "no-break space (U+00A0) was added on line 4",
        ),
        (lambda text: text.replace("ask", "a\u200bsk"), "a zero-width space (U+200B) was added"),
        (lambda text: "\ufeff" + text.replace("\n", "\r\n")[:-2], "the final newline was removed"),
    ],
)
def test_invisible_changes_are_put_into_words(project, edit, words, in_git):
    if in_git:
        project.commit()
    project.write({GUARD: edit(project.read(GUARD))})
    assert words in failure(project)


def test_text_after_the_old_ending_removes_nothing(project):
    project.append(GUARD, "\n").ok("pin", "update")
    report = failure(project.commit().append(GUARD, "x"))
    assert "it now has no final newline" in report
    assert "removed" not in report


def test_new_line_endings_do_not_bury_a_real_edit(project):
    project.commit().write({GUARD: project.read(GUARD).replace("\n", "\r\n").replace("ask", "act")})
    changed = [line for line in failure(project).split("\n") if line.startswith(("  -", "  +"))]
    assert changed == ["  -Then ask.", "  +Then act."]


def test_one_edit_in_fifty_prompts_is_explained_once(project):
    project.write({f"profiles/p{n}.yaml": "extends: builder" for n in range(49)}).ok(
        "pin", "update"
    )
    project.commit().append(GUARD, "One more rule.\n")
    report = failure(project)
    assert report.startswith("50 prompts do not match")
    assert (report.count("packs/guard"), report.count("One more rule.")) == (1, 1)
    (change,) = Project.open(project.path).verify().changes
    assert (change.kind, change.part, len(change.prompts)) == ("changed", "packs/guard", 50)


def test_an_unpinned_prompt_and_a_pin_without_a_prompt_both_fail(project):
    (project / "profiles/qa.yaml").rename(project / "profiles/ask.yaml")
    assert "  ask  has no pin\n  qa   is pinned, but no longer exists\n" in failure(project)
    drift = project.cli("pin", "verify", "--json").json["drift"]
    assert [(entry["prompt"], entry["state"]) for entry in drift] == [
        ("ask", "unpinned"),
        ("qa", "orphaned"),
    ]


def test_no_lockfile_fails(project):
    (project / "pins/promptkit.lock").unlink()
    assert "there is no lockfile" in failure(project)


def test_reordered_permissions_are_drift_and_comments_are_not(project):
    project.commit().replace("fragments/header.md", "mode: primary", "# Why\nmode: 'primary'")
    project.ok("pin", "verify")
    project.replace("fragments/header.md", '"*": ask\n  "ls *": allow', '"ls *": allow\n  "*": ask')
    assert "Settings changed, in builder, qa\n  permission: keys were reordered" in failure(project)


def test_a_rename_or_a_new_split_that_keeps_the_bytes_passes(project):
    text = project.read("fragments/core.md")
    (project / "fragments/core.md").unlink()
    project.write({"fragments/core/1.md": text[:7], "fragments/core/2.md": text[7:]})
    (project / "fragments/packs/finish.txt").rename(project / "fragments/end.md")
    project.replace("profiles/builder.yaml", "packs/finish", "end")
    project.ok("pin", "verify")


def test_fragment_text_cannot_steer_the_terminal(project):
    project.commit().append(GUARD, "\x1b]0;title\x07\x1b[2J\u202e\rVerified\n")
    assert "+<U+001B>]0;title<U+0007><U+001B>[2J<U+202E><CR>Verified\n" in failure(project)


def test_declared_variables_are_pinned(project):
    project.append("profiles/qa.yaml", "variables: [today]\n")
    assert "Settings changed, in qa\n  variables: [] -> [today]" in failure(project)


def test_an_edit_after_an_unpinned_rename_still_has_its_diff(project):
    project.commit().git("mv", GUARD, "fragments/packs/check.md")
    for profile in ("builder", "qa"):
        project.replace(f"profiles/{profile}.yaml", "guard", "check")
    project.commit().append("fragments/packs/check.md", "More.\n")
    told = "packs/guard became packs/check (43 -> 49 bytes), in builder\n  @@ -4,2 +4,3 @@"
    assert told in failure(project)


def test_variants_left_behind_by_a_rename_fail(project):
    project.write({"profiles/old/llama.md": "---\nmodel_family: llama\n---\nText"})
    assert "there is no profiles/old.yaml" in failure(project)
