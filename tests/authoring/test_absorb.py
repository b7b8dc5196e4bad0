import itertools
import tempfile

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from promptkit import Project, PromptkitError, authoring
from promptkit.authoring.absorption import merging

from support import AWKWARD, Folder

HEADER = "---\nname: a\nmode: primary\n---\n"
FILES = {
    "fragments/header.md": HEADER,
    "fragments/intro.md": "# A\n\nOne.\nTwo.\nThree.\nFour.\nFive.\n",
    "fragments/rule.md": "\n- Ask first.\n- Never push.\n",
    "fragments/end.md": "\nReport.\n",
    "fragments/other.md": "# B\n",
    "profiles/a.yaml": (
        "header: header\nfragments: [intro, rule, end]  # In this order.\n"
        "exports: [{path: A.md, format: agent}]\n"
    ),
    "profiles/b.yaml": "fragments: [other, rule]\nexports: [{path: B.md}]\n",
}
FAMILY = {
    "profiles/heir.yaml": "extends: a\nomit: [end]\nexports: [{path: heir.md, format: agent}]\n",
    "profiles/a/small.md": (
        "---\nmodel_family: small  # Under 8B.\npermission:\n  bash: ask\n"
        "compose:\n  insert: [{fragment: other, after: rule}]\n---\n\nCall one tool at a time.\n"
    ),
    "profiles/a.yaml": (
        "header: header\nfragments: [intro, rule, end]\nexports:\n"
        "  - {path: A.md, format: agent}\n  - {path: A.txt}\n  - {path: a.py, format: python}\n"
        "  - {path: small.md, format: agent, variant: small}\n"
    ),
}


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture
def two(folder):
    """Two exported prompts that share `rule`, outside git."""
    folder.write(FILES).ok("pin", "update")
    return folder


@pytest.fixture
def family(folder):
    folder.write(FILES | FAMILY).ok("pin", "update")
    return folder


def absorbs(folder, export, *options):
    """Absorb and pin. The export must keep its bytes. Returns what absorb wrote."""
    edited, before = folder.read(export), folder.snapshot()
    folder.ok("absorb", *options)
    changed = {path for path, file in folder.snapshot().items() if before.get(path) != file}
    folder.ok("pin", "update")
    folder.ok("pin", "verify")
    assert folder.read(export) == edited
    return {path: folder.read(path) for path in changed}


def refuses(folder, *options, code=1):
    before = folder.snapshot()
    result = folder.cli("absorb", *options)
    assert (result.code, folder.snapshot()) == (code, before), result.out + result.err
    return result.err


def test_an_edit_is_shown_and_carried_back_and_moves_no_pin(two):
    two.replace("A.md", "Two.", "Deux.")
    lockfile = two.read("pins/promptkit.lock")
    assert "  -Two.\n  +Deux.\n" in two.ok("absorb").out
    assert "Deux." in two.read("fragments/intro.md")
    assert two.read("pins/promptkit.lock") == lockfile
    assert two.cli("pin", "verify").code == 1
    assert two.ok("pin", "update").out.startswith("Moved a:")
    assert two.ok("absorb").out == "Nothing to absorb.\n"


def test_a_dry_run_reports_as_json_and_writes_nothing(two):
    two.replace("A.md", "Ask first", "Ask twice")
    before = two.snapshot()
    result = two.ok("absorb", "--everywhere", "--dry-run", "--json").json
    assert (result["exports"], result["prompts"], result["written"]) == (["A.md"], ["a", "b"], [])
    assert "+- Ask twice." in result["rewrites"][0]["diff"]
    assert two.snapshot() == before


def test_only_named_files_are_absorbed(two):
    two.replace("A.md", "Two.", "Deux.")
    two.replace("B.md", "# B", "# Bee")
    assert authoring.absorb(two / "B.md", root=two.path).written == ("fragments/other.md",)
    assert "Did you mean 'A.md'?" in refuses(two, "AA.md", code=2)
    assert "contradict" in refuses(two, "--here", "--everywhere", code=2)


@pytest.mark.parametrize(
    ("old", "new", "homes"),
    [
        ("Five.\n", "Five.\nSix.\n", ["intro"]),
        ("Five.\n", "Five.\n\nA paragraph.\n", ["intro"]),
        ("push.\n", "push.\n\nA paragraph.\n", ["end"]),
        ("push.\n", "push.\n- Never merge.\n", ["rule"]),
        ("- Ask", "- Look.\n- Ask", ["rule"]),
        ("Report.\n", "Report.", ["end"]),
        ("Five.\n\n- Ask first.", "Five or so.\n- Ask me first.", ["intro", "rule"]),
        ("push.\n\nReport", "push at all.\nEver.\nDo Report", ["rule", "end"]),
        ("# A\n", "Above.\n\n# A\n", ["intro"]),
        ("primary", "subagent  # For now.", ["header"]),
        ("---\nname", "\ufeff---\nname", ["header"]),
        ("\n", "\r\n", ["header", "intro", "rule", "end"]),
    ],
)
def test_an_edit_lands_in_the_fragment_that_it_belongs_to(two, old, new, homes):
    two.replace("A.md", old, new)
    written = absorbs(two, "A.md", "--everywhere")
    assert sorted(written) == sorted(f"fragments/{name}.md" for name in homes)
    if len(homes) > 1 and "rule" in homes:
        assert written["fragments/rule.md"].lstrip().startswith("- Ask")


@pytest.mark.parametrize(
    ("edited", "written"),
    [
        ("Be very brief. Never push.\n", {"fragments/x.md": "Be very brief."}),
        ("Be brief. Never merge.\n", {"fragments/y.md": " Never merge.\n"}),
        (
            "Do be brief. Never ever.\n",
            {"fragments/x.md": "Do be brief.", "fragments/y.md": " Never ever.\n"},
        ),
    ],
)
def test_a_joint_inside_a_line(folder, edited, written):
    files = {"fragments/x.md": "Be brief.", "fragments/y.md": " Never push.\n"}
    folder.write(files | {"profiles/p.yaml": "fragments: [x, y]\nexports: [{path: P.md}]\n"})
    folder.ok("pin", "update")
    assert absorbs(folder.write({"P.md": edited}), "P.md") == written


def test_an_edit_of_a_shared_fragment_names_the_others_and_changes_nothing(two):
    two.replace("A.md", "Two.", "Deux.")
    two.replace("A.md", "Ask first", "Ask twice")
    assert "fragments/rule.md, shared with 1 other prompt: b\n" in refuses(two)
    absorbs(two, "A.md", "--everywhere")
    assert "Ask twice" in two.read("B.md")


def test_a_link_shares_a_fragment(two):
    (two / "fragments/alias.md").symlink_to("end.md")
    two.write({"profiles/c.yaml": "fragments: [alias]\n"}).ok("pin", "update")
    two.replace("A.md", "Report", "Tell")
    assert "prompt: c\n" in refuses(two)
    assert two.ok("absorb", "--everywhere", "--json").json["prompts"] == ["a", "c"]


def test_the_same_edit_in_every_user_needs_no_option(two):
    for export in ("A.md", "B.md"):
        two.replace(export, "Ask first", "Ask twice")
    assert list(absorbs(two, "A.md")) == ["fragments/rule.md"]


def test_here_gives_the_prompt_its_own_copy(two):
    two.replace("A.md", "Ask first", "Ask twice")
    assert absorbs(two, "A.md", "--here") == {
        "fragments/a/rule.md": "\n- Ask twice.\n- Never push.\n",
        "profiles/a.yaml": FILES["profiles/a.yaml"].replace("rule", "a/rule"),
    }
    assert "Ask first" in two.read("B.md")


def test_here_drops_a_deleted_fragment_from_the_list(two):
    two.replace("A.md", FILES["fragments/rule.md"], "")
    assert list(absorbs(two, "A.md", "--here")) == ["profiles/a.yaml"]


def test_here_keeps_an_empty_copy_where_nothing_else_is_left(family):
    assert absorbs(family.write({"B.md": ""}), "B.md", "--here")["fragments/b/other.md"] == ""


def test_moving_a_shared_paragraph_deletes_it_from_no_other_prompt(two):
    rule, before = FILES["fragments/rule.md"], two.read("B.md")
    two.write({"A.md": two.read("A.md").replace(rule, "").replace("# A\n", f"# A\n{rule}")})
    absorbs(two, "A.md", "--everywhere")
    assert two.read("B.md") == before


def test_a_fragment_that_stands_twice_needs_the_edit_in_both_places_or_a_copy(two):
    two.replace("profiles/b.yaml", "[other, rule]", "[rule, other, rule]\nallow_repeats: true")
    two.ok("pin", "update")
    two.replace("B.md", "Ask first", "Ask twice")
    assert list(absorbs(two, "B.md", "--everywhere")) == ["fragments/rule.md"]
    two.write({"B.md": two.read("B.md").replace("push", "merge", 1)})
    assert "several times" in refuses(two, "--everywhere")
    assert "[b/rule, other, rule]" in absorbs(two, "B.md", "--here")["profiles/b.yaml"]


def test_an_installed_pack_is_copied_and_never_edited(two, tmp_path):
    source = Folder(tmp_path / "source").write({"tone.md": "\nBe kind.\n"}).commit()
    two.ok("pack", "add", source.path, "--name", "b")
    two.replace("profiles/b.yaml", "rule]", "rule, b/tone]")
    two.ok("pin", "update")
    two.replace("B.md", "kind", "frank")
    assert "of the installed pack b" in refuses(two, "--everywhere")
    assert absorbs(two, "B.md", "--here")["fragments/b-tone.md"] == "\nBe frank.\n"


def test_a_copy_that_git_ignores_is_named(two):
    two.write({".gitignore": "a/\n"}).commit().replace("A.md", "Ask first", "Ask twice")
    assert "git ignores fragments/a/rule.md" in two.ok("absorb", "--here").err


@pytest.mark.parametrize(
    ("export", "prompt", "old", "new"),
    [
        ("A.md", "a", "Ask first", "Ask twice"),
        ("A.md", "a", "primary", "all"),
        ("heir.md", "heir", "Ask first", "Ask twice"),
        ("heir.md", "heir", "primary", "all"),
        ("small.md", "a@small", "Ask first", "Ask twice"),
    ],
)
def test_here_leaves_parents_heirs_and_variants_alone(family, export, prompt, old, new):
    family.replace(export, old, new)
    refuses(family)
    family.ok("absorb", "--here")
    assert [m["prompt"] for m in family.ok("pin", "update", "--json").json["moved"]] == [prompt]
    assert new in family.read(export)


def test_a_variant_takes_edits_of_its_body_and_settings(family):
    family.replace("small.md", "one tool", "a tool")
    family.replace("small.md", "bash: ask", "bash: deny")
    family.replace("small.md", "mode: primary\n", "")
    (text,) = absorbs(family, "small.md").values()
    assert all(kept in text for kept in ("# Under 8B.", "mode: null", "bash: deny", "a tool"))


def test_what_no_source_can_hold_is_refused(family):
    family.replace("small.md", "bash: ask", "bash: 'deny'")
    assert "+  bash: deny" in refuses(family, "small.md")
    family.replace("a.py", "Two.", "Deux.")
    assert "fragments/intro.md" in refuses(family, "a.py")
    family.replace("A.md", "primary\n---\n", "primary\n")
    assert "never closed" in refuses(family, "A.md")
    family.append("B.md", "<<<<<<< ours\nx\n=======\ny\n>>>>>>> theirs\nMine.\n")
    assert "merge conflict" in refuses(family, "B.md")
    family.write({"heir.md": b"\xff"})
    assert "not UTF-8" in refuses(family, "heir.md", code=2)


def test_an_edit_of_a_switched_in_variant_goes_to_the_variant(family):
    family.ok("variant", "use", "a", "small")
    family.replace("A.txt", "one tool", "a tool")
    result = family.ok("absorb", "--json").json
    assert result["written"] == ["profiles/a/small.md"]
    assert "variant use a default" in result["warnings"][0]["remedy"]


def test_a_large_deletion_is_not_taken_for_a_short_variant(family):
    family.write({"profiles/a/tiny.md": "---\nmodel_family: tiny\n---\nBe brief.\n"})
    family.ok("pin", "update")
    assert "profiles/a/tiny.md" not in absorbs(family.write({"A.txt": "# A\n"}), "A.txt", "--here")


def test_new_frontmatter_becomes_a_header(two):
    two.replace("profiles/b.yaml", "B.md", "B.md, format: agent")
    two.write({"B.md": "---\nname: b\n---\n" + two.read("B.md")})
    assert absorbs(two, "B.md")["fragments/b/header.md"] == "---\nname: b\n---\n"
    assert two.ok("assemble", "b").out.startswith("# B")


def test_a_file_that_promptkit_never_wrote_is_taken_only_by_name(two):
    two.write({"profiles/c.yaml": "fragments: [c]\n", "fragments/c.md": "C\n"}).ok("pin", "update")
    two.append("profiles/c.yaml", "exports: [{path: C.md}]\n").write({"C.md": "Mine.\n"})
    assert "run `promptkit absorb C.md`" in two.ok("absorb").err
    two.write({"fragments/c.md": "Never pinned.\n"})
    refuses(two, "C.md")
    assert absorbs(two.write({"fragments/c.md": "C\n"}), "C.md", "C.md") == {
        "fragments/c.md": "Mine.\n"
    }


@pytest.mark.parametrize("git", ["none", "all", "older pin", "no export"])
def test_edits_on_both_sides_merge(two, git):
    if git != "none":
        two.write({".gitignore": "A.md\n" * (git == "no export")}).commit()
    if git == "older pin":
        two.append("fragments/end.md", "Pinned, never committed.\n").ok("pin", "update")
    if git in ("all", "no export"):  # Only the pinned text shows that both sides made this one.
        two.replace("fragments/intro.md", "# A", "# Both")
        two.replace("A.md", "# A", "# Both")
    two.replace("fragments/intro.md", "One.", "Un.")
    two.replace("fragments/intro.md", "Five.\n", "")
    two.replace("A.md", "Two.", "Deux.")
    assert two.ok("absorb", "--json").json["merged"] == ["A.md"]
    two.ok("pin", "update")
    assert "Un.\nDeux.\nThree.\nFour.\n\n- Ask" in two.read("A.md")


def test_a_fragment_taken_off_the_list_does_not_come_back(two):
    two.replace("profiles/a.yaml", "rule, ", "")
    two.replace("A.md", "Two.", "Deux.")
    two.ok("absorb")
    assert "Deux" in two.read("A.md")
    assert "Ask first" not in two.read("A.md")


@pytest.mark.parametrize("committed", [True, False])
@pytest.mark.parametrize("theirs", ["Zwei.\n", ""])
def test_edits_of_one_line_conflict_and_nothing_is_lost(two, committed, theirs):
    if committed:
        two.commit()
    two.replace("fragments/intro.md", "Two.\n", theirs)
    two.replace("A.md", "Two.", "Deux.")
    message = refuses(two)
    assert "+Deux." in message
    assert f"-{theirs}" in message
    assert ("A.md:8: " in message) == committed


def test_two_exports_merge_in_a_shared_fragment_or_conflict(two):
    two.replace("A.md", "Ask first", "Ask twice")
    two.replace("B.md", "Ask first", "Ask nicely")
    assert "A.md (-) and this export (+)" in refuses(two, "--everywhere")
    two.replace("B.md", "Ask nicely.\n- Never push", "Ask first.\n- Never merge")
    two.ok("absorb", "--everywhere")
    two.ok("pin", "update")
    assert all("- Ask twice.\n- Never merge.\n" in two.read(name) for name in ("A.md", "B.md"))


def test_one_line_can_be_edited_and_absorbed_again_before_the_pin_moves(two):
    for old, new in itertools.pairwise(("Two.", "Deux.", "Zwei.")):
        two.replace("A.md", old, new)
        two.ok("absorb")
    assert "Zwei." in two.read("fragments/intro.md")
    two.write({"fragments/intro.md": FILES["fragments/intro.md"]})
    assert "Zwei." in absorbs(two, "A.md")["fragments/intro.md"]


def test_an_absorbed_edit_that_is_undone_is_warned_of_and_can_be_taken_back(two):
    two.replace("A.md", "Two.", "Deux.")
    two.ok("absorb")
    two.replace("A.md", "Deux.", "Two.")
    assert "run `promptkit absorb A.md`" in two.ok("absorb").err
    assert "Deux." in two.read("fragments/intro.md")
    two.ok("absorb", "A.md")
    two.ok("pin", "verify")


def test_an_export_that_is_only_out_of_date_never_undoes_a_fragment(two):
    two.replace("fragments/intro.md", "Two.", "Deux.")
    assert two.ok("absorb", "A.md").out == "Nothing to absorb.\n"


def test_a_folder_stands_for_its_edited_exports(two):
    two.write({"profiles/c.yaml": "fragments: [own]\nexports: [{path: c/d/C.md}]\n"})
    two.write({"fragments/own.md": "C\n"}).ok("pin", "update")
    two.write({"c/d/C.md": "See\n"}).replace("A.md", "Two.", "Deux.")
    assert two.ok("absorb", "c", "--json").json["exports"] == ["c/d/C.md"]


def test_the_refusal_says_when_line_endings_are_the_edit(two):
    two.write({"B.md": two.read("B.md").replace("\n", "\r\n")})
    assert "other prompt: a; line endings changed from LF to CRLF" in refuses(two)


@pytest.mark.parametrize("name", ["rule", "end"])
def test_an_emptied_fragment_is_deleted_and_leaves_every_list(family, name):
    path = f"fragments/{name}.md"
    family.replace("A.md", FILES[path], "")
    assert "the file is deleted" in family.ok("absorb", "--everywhere", "--dry-run").out
    assert all(file.startswith("profiles/") for file in absorbs(family, "A.md", "--everywhere"))
    assert not (family / path).exists()
    assert "empty-fragment" not in family.ok("lint").out


def test_an_emptied_fragment_stays_if_it_is_required(two):
    two.replace("profiles/a.yaml", "header: header", "header: header\nrequire: [end]")
    two.replace("A.md", FILES["fragments/end.md"], "")
    assert absorbs(two, "A.md") == {"fragments/end.md": ""}


def test_a_folder_goes_with_its_last_fragment(project):
    project.write({"fragments/own/extra.md": "\nExtra.\n"})
    project.append("profiles/qa.yaml", "insert: [own]\nexports: [{path: A.md}]\n")
    project.ok("pin", "update")
    project.replace("A.md", "\nExtra.\n", "")
    project.ok("absorb")
    assert not (project / "fragments/own").exists()
    assert project.ok("assemble", "qa").out == project.read("A.md")


def test_an_emptied_prompt_keeps_one_fragment(two):
    absorbs(two.write({"B.md": ""}), "B.md", "--everywhere")
    assert two.read("profiles/b.yaml").startswith("fragments: [other]")


def test_a_fragment_saved_meanwhile_is_kept(two, monkeypatch):
    def save_then_compare(*arguments):
        two.write({"fragments/intro.md": "Saved just now.\n"})
        return compare(*arguments)

    compare = merging.equal_run
    monkeypatch.setattr(merging, "equal_run", save_then_compare)
    two.replace("A.md", "Two.", "Deux.")
    two.replace("A.md", "Report", "Tell")
    assert "changed while promptkit was at work" in two.cli("absorb").err
    assert two.read("fragments/intro.md") == "Saved just now.\n"
    assert two.read("fragments/end.md") == FILES["fragments/end.md"]


def test_changes_that_span_too_many_lines_are_refused(two):
    lines = [f"{n}\n" for n in range(merging.MAX_CHANGED_SPAN + 1)]
    two.write({"fragments/other.md": "".join(lines)}).ok("pin", "update")
    two.write({"B.md": "x" + two.read("B.md") + "y"})
    assert "over the limit of 20,000" in refuses(two, code=2)


def test_files_in_place_need_no_absorbing(folder):
    files = {"skills/s/SKILL.md": "---\nname: s\n---\nGo.\n", "skills/s/run.sh": "true\n"}
    folder.write(files).ok("adopt", "skills")
    before = folder.append("skills/s/SKILL.md", "Now.\n").snapshot()
    plain = folder.ok("absorb")
    assert (plain.out, plain.err) == ("Nothing to absorb.\n", "")
    assert "`promptkit adopt --share`" in folder.ok("absorb", "--everywhere").err
    for path in (*files, "skills"):
        assert "needs only `promptkit pin update`" in folder.ok("absorb", path).err
    assert folder.snapshot() == before


def test_naming_a_file_in_place_absorbs_no_export(two):
    two.write({"agents/c.md": "C\n"}).ok("adopt", "agents")
    two.replace("A.md", "Two.", "Deux.")
    assert two.ok("absorb", "agents/c.md", "--json").json["written"] == []


PIECES = st.lists(st.sampled_from([*AWKWARD, "\n", "Report.\n", "- Ask first.\n", "k: v\n"]))
SPLICES = st.tuples(st.integers(0, 150), st.integers(0, 30), PIECES.map("".join) | st.text())


@settings(max_examples=120)
@example(
    export="A.md", splices=[(46, 27, ""), (86, 9, "")], option={"here": True}, rule="\r\nAsk.\r\n"
)
@given(
    export=st.sampled_from(["A.md", "A.txt", "B.md", "heir.md", "small.md", "a.py"]),
    splices=st.lists(SPLICES, min_size=1, max_size=3),
    option=st.sampled_from([{"here": True}, {"everywhere": True}, {}]),
    rule=st.sampled_from([FILES["fragments/rule.md"], "\r\nAsk.\r\n", "No newline", ""]),
)
def test_any_edit_survives_absorb_and_update_or_nothing_is_written(export, splices, option, rule):
    with tempfile.TemporaryDirectory() as path:
        folder = Folder(path).write(FILES | FAMILY | {"fragments/rule.md": rule})
        project = Project.open(path)
        project.update_pins()
        edited = folder.read(export)
        for offset, length, text in splices:
            start = offset % (len(edited) + 1)
            edited = edited[:start] + text + edited[start + length :]
        before = folder.write({export: edited}).snapshot()
        try:
            result = authoring.absorb(root=path, **option)
        except PromptkitError:
            assert folder.snapshot() == before
            # Plain text can always be told where to go.
            assert not (option and export in ("A.txt", "B.md"))
            return
        if result.warnings or not result.exports:  # It is taken for a variant that is switched in.
            assert folder.read(export) == edited
            return
        moved = project.update_pins().moved
        assert folder.read(export) == edited
        assert project.verify().ok
        assert len(moved) <= 1 or "everywhere" in option
