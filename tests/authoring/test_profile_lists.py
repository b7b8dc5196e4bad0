"""Fragments change places in profiles and variants, and nothing else in those files does."""

import pytest

from promptkit.authoring.editing.profile_lists import relist
from promptkit.authoring.editing.yaml_editing import edit_yaml
from promptkit.compose.assembly import Assembler
from promptkit.errors import PromptkitError
from promptkit.files.checkout import ignored_warnings
from promptkit.files.tree import DiskTree, OverlayTree

FRAGMENTS = {f"fragments/{name}.md": f"{name}\n" for name in ("a", "b", "x", "f/1", "f/2")}
NEW = {"fragments/y.md": "y\n", "fragments/z.md": "z\n"}


def swapped(folder, profiles, old="x", prompts=None):
    """The edited files, after checking what every prompt has become."""
    folder.write(FRAGMENTS | {f"profiles/{name}": text for name, text in profiles.items()})
    disk = DiskTree(folder.path)
    before, swaps = Assembler(disk), {f"fragments/{old}.md": list(NEW)}
    texts = relist(before, OverlayTree(disk, NEW), swaps, prompts=prompts)
    after = Assembler(OverlayTree(disk, NEW | texts)).prompts()
    for name, prompt in before.prompts().items():
        is_chosen = prompts is None or name in prompts
        wanted = prompt.text.replace(f"{old}\n", "y\nz\n") if is_chosen else prompt.text
        assert after[name].text == wanted
    return {path.removeprefix("profiles/"): text for path, text in texts.items()}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("fragments: [a,  x, b]  # why\n", "fragments: [a,  y, z, b]  # why\n"),
        (
            "\ufeff# Top\r\nfragments:\r\n- 'a'\r\n- x  # why\r\n\r\n# Then\r\n- b",
            "\ufeff# Top\r\nfragments:\r\n- 'a'\r\n- y  # why\r\n- z\r\n\r\n# Then\r\n- b",
        ),
        ("fragments:\n    - x.md", "fragments:\n    - y.md\n    - z.md\n"),
        ("{fragments: [x], require: [x]}", "{fragments: [y, z], require: [y, z]}"),
    ],
)
def test_comments_and_layout_stay(folder, before, after):
    assert swapped(folder, {"p.yaml": before, "q.yaml": "extends: p"}) == {"p.yaml": after}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("omit: [x]", "omit: [y, z]"),
        ("replace: {x: b}\n", "replace: {y: b}\nomit: [z]\n"),
        ("insert:\n- fragment: b\n  after: x\n", "insert:\n- fragment: b\n  after: z\n"),
        ("insert: [{fragment: b, before: x}]", "insert: [{fragment: b, before: y}]"),
    ],
)
def test_edits_follow_the_fragment(folder, before, after):
    files = {"p.yaml": "fragments: [a, x]", "q.yaml": f"extends: p\n{before}"}
    assert swapped(folder, files)["q.yaml"] == f"extends: p\n{after}"


def test_a_replacement_and_a_folder_are_spelled_out(folder):
    variant = "---\nmodel_family: v\ncompose:\n  replace: {a: f/1}  # why\n---\nBody\n"
    files = {"p.yaml": "fragments: [a]", "p/v.md": variant, "q.yaml": "fragments: [f, a]"}
    assert swapped(folder, files, "f/1") == {
        "p/v.md": variant.replace("f/1}  # why", "y}  # why\n  insert: [{fragment: z, after: y}]"),
        "q.yaml": "fragments: [y, z, f/2, a]",
    }


@pytest.mark.parametrize("chosen", ["p", "q", "r", "p@v", "p@w"])
def test_one_prompt_changes_and_its_relatives_do_not(folder, chosen):
    files = {
        "p.yaml": "fragments: [a, x]",
        "q.yaml": "extends: p\ninsert: [{fragment: b, after: x}]",
        "r.yaml": "extends: q\n",
        "s.yaml": "extends: p\nomit: [x]\n",
        "p/v.md": "---\nmodel_family: v\ncompose:\n---\n",
        "p/w.md": "---\nmodel_family: w\ncompose:\n  omit: []\n  replace: {a: b}\n---\n",
    }
    assert swapped(folder, files, prompts=[chosen])


def test_a_header_is_swapped_for_one_profile(folder):
    headers = {"fragments/h.md": "---\na: 1\n---\n", "fragments/own.md": "---\na: 2\n---\n"}
    folder.write(FRAGMENTS | headers | {"profiles/p.yaml": "header: h\nfragments: [a]\n"})
    folder.write({"profiles/q.yaml": "extends: p\n", "profiles/r.yaml": "extends: q\n"})
    disk, swaps = DiskTree(folder.path), {"fragments/h.md": ["fragments/own.md"]}
    assert relist(Assembler(disk), disk, swaps, prompts=["q"]) == {
        "profiles/q.yaml": "extends: p\nheader: own\n",
        "profiles/r.yaml": "extends: q\nheader: h\n",
    }


def test_a_list_that_an_alias_repeats_is_not_changed_in_one_place():
    with pytest.raises(PromptkitError, match="without aliases"):
        edit_yaml("a: &list [x]\nb: *list\n", "f", lambda values: values["a"].append("y"))


def test_files_that_git_ignores_are_named_with_the_rule(folder):
    folder.write({".gitignore": "gaps*.md\n!gaps-2.md\n"}).commit()
    assert ignored_warnings(folder.path, ["fragments/gaps-2.md", ":a.md"]) == []
    assert ignored_warnings(folder.path, ["fragments/a.md"]) == []
    (warning,) = ignored_warnings(folder / "new", ["fragments/a.md", "fragments/gaps.md"])
    assert warning.message.endswith(
        f"fragments/gaps.md, because of {folder / '.gitignore'}:1 (gaps*.md)"
    )
