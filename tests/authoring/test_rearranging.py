"""`split` and `mv` change which files hold a prompt, and none of its bytes."""

import pytest

import promptkit

LONG = "Start.\n\n## One\n\n```\n## Not one\n```\n\n## Two\n\nText.\n"


def parts(folder, name):
    return [part.name for part in promptkit.load(name, root=folder.path).parts]


def settled(folder):
    """The pins hold, and the lockfile knows the new names."""
    folder.ok("pin", "verify")
    return folder.ok("pin", "update", "--json").json["written"] == []


def test_split_cuts_an_adopted_file_at_its_headings(folder):
    before = folder.write({"p/a.md": LONG}).snapshot()["p/a.md"]
    folder.ok("adopt", "--share", "p")
    folder.ok("split", "p-a")
    assert parts(folder, "p-a") == ["p-a/intro", "p-a/one", "p-a/two"]
    assert not (folder / "fragments/p-a/body.md").exists()
    assert (settled(folder), folder.snapshot()["p/a.md"]) == (True, before)
    assert "Nothing to cut" in folder.ok("split", "p-a").err


def test_split_reaches_the_profiles_that_list_or_omit_the_fragment(project):
    project.write({"fragments/packs/guard.md": LONG, ".gitignore": "two.md"}).commit()
    project.ok("pin", "update")
    result = project.ok("split", "builder", "--json").json
    cut = ["packs/guard/intro", "packs/guard/one", "packs/guard/two-text"]
    assert (result["fragments"], result["prompts"]) == ({"packs/guard": cut}, ["builder"])
    assert parts(project, "builder") == ["core", *cut, "packs/finish"]
    assert (parts(project, "qa"), settled(project)) == (["core", "packs/finish"], True)


def test_split_leaves_an_optional_pack_whole(project):
    project.write({"fragments/core.md": LONG}).append("profiles/qa.yaml", "optional: [core]\n")
    assert "core stays whole" in project.ok("split", "builder").err


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        ("packs/guard", "rules/sql", ["core", "rules/sql", "packs/finish"]),
        ("fragments/packs/finish.txt", "fragments/end", ["core", "packs/guard", "end"]),
        ("core", "packs/", ["packs/core", "packs/guard", "packs/finish"]),
        ("packs", "rules", ["core", "rules/guard", "rules/finish"]),
        ("header", "settings", ["core", "packs/guard", "packs/finish"]),
    ],
)
def test_mv_renames_in_every_profile_and_variant(project, old, new, names):
    variant = "---\nmodel_family: v\ncompose:\n  omit: [core]  # why\n---\nBody\n"
    project.write({"profiles/builder/v.md": variant, "profiles/all.yaml": "fragments: [packs]"})
    project.ok("pin", "update")
    before = project.snapshot()
    planned = project.ok("mv", old, new, "--dry-run", "--json").json
    assert project.snapshot() == before
    assert project.ok("mv", old, new, "--json").json == planned
    assert (parts(project, "builder"), settled(project)) == (names, True)
    assert project.read("profiles/builder/v.md") == variant.replace("core", names[0])
    assert not any((project / path).exists() for path in planned["removed"])
    if old == "packs":
        assert project.read("profiles/all.yaml") == "fragments: [rules]"
        assert not (project / "fragments/packs").exists()


def test_mv_approves_no_edit_and_overwrites_none(project):
    project.append("profiles/qa.yaml", "exports: [{path: A.md}]\n").ok("pin", "update")
    project.append("fragments/packs/guard.md", "Unpinned.\n").append("A.md", "By hand.\n")
    project.ok("mv", "core", "intro")
    assert [d.prompt for d in promptkit.Project.open(project.path).verify().drift] == ["builder"]
    assert project.read("A.md").endswith("By hand.\n")


def test_mv_says_that_an_optional_pack_is_known_by_name(project):
    project.append("profiles/qa.yaml", "optional: [packs/finish]\n").ok("pin", "update")
    assert "calls of `without`" in project.ok("mv", "packs/finish", "end").err
    assert "optional: [end]" in project.read("profiles/qa.yaml")


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("cor", "x", "Did you mean 'core'?"),
        ("core", "Packs/Finish", "is in the way"),
        ("core", "packs", "end its name with /"),
        ("core", "core", "is in the way"),
        ("core", "../x", "cannot name a fragment"),
        ("core", ".x", "cannot name a fragment"),
        ("packs/guard", "x", "is a link to fragments/packs/guard.md"),
    ],
)
def test_a_refusal_writes_nothing(project, old, new, complaint):
    (project / "fragments/link.md").symlink_to("packs/guard.md")
    before = project.write({"profiles/linked.yaml": "fragments: [link]"}).snapshot()
    result = project.cli("mv", old, new)
    assert (result.code, complaint in result.err, project.snapshot()) == (2, True, before), (
        result.err
    )
