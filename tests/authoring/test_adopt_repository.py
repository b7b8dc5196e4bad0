"""`adopt DIR` makes a profile of every file, changes none, and stores what they share once."""

import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import promptkit
from promptkit.authoring import adopt
from promptkit.files.write import FileChanged

from support import CORPUS, Folder, needs, needs_corpus


def paragraph(opening):
    words = (f"{opening.split()[0].lower()}{number}" for number in range(40))
    return f"{opening} {' '.join(words)}.\n"


RULE, OTHER = paragraph("Never push to the main branch."), paragraph("Ask before you delete.")
AGENTS = {
    ".claude/agents/a.md": f"---\nname: a\n---\n# A\n\nOne.\n\n{RULE}\n## End\n\nOf a.\n",
    ".claude/agents/b.md": f"# B\n\n{RULE}\nTwo.\n",
    ".cursor/rules/My Rule.mdc": "\ufeff---\r\nglobs: *.py\r\n---\r\n# C\r\n\r\n## D\r\nNo newline",
}
SHARED = "shared/never-push-main-branch-never0-never1"


def stored(folder):
    files = (file for file in (folder / "fragments").rglob("*.md"))
    return {
        f.relative_to(folder / "fragments").as_posix()[:-3]: f.read_bytes().decode() for f in files
    }


def copies(folder, text):
    return sum(fragment.count(text.strip()) for fragment in stored(folder).values())


def adopted(folder, *texts):
    folder.write({f"p/{number}.md": text for number, text in enumerate(texts)})
    return folder.ok("adopt", "--share", "p", "--json").json


def test_each_file_becomes_a_profile_and_stays_as_it_is(folder):
    before = folder.write(AGENTS).commit().snapshot()
    result = folder.ok("adopt", "--share", ".claude", ".cursor")
    assert before.items() <= folder.snapshot().items()
    assert "until this is fixed" not in result.err, "Cursor's globs need no fixing"
    assert f"{SHARED}    {len(RULE) + 1}      2" in result.out
    assert sorted(stored(folder)) == [
        *("claude-agents-a/end", "claude-agents-a/header", "claude-agents-a/intro"),
        *("claude-agents-b/intro", "claude-agents-b/two"),
        *("cursor-rules-my-rule/body", "cursor-rules-my-rule/header", SHARED),
    ]
    folder.git("add", "-A")
    assert "3 prompts and 3 exports" in folder.ok("pin", "verify", "--staged").out
    folder.ok("lint")


def test_an_edit_of_a_shared_paragraph_reaches_every_place(folder):
    adopted(folder, f"A\n\n{RULE}", f"B\n\n{RULE}\nAgain:\n\n{RULE}")
    folder.replace("p/0.md", "main branch", "trunk")
    folder.ok("absorb", "--everywhere")
    folder.ok("pin", "update")
    assert folder.read("p/1.md").count("trunk") == 2


@pytest.mark.parametrize(
    "second",
    [
        RULE,
        RULE.rstrip(),
        f"\ufeff{RULE}",
        f"Two.\n\n\n\n{RULE}\n\n",
        f"<role>\n{RULE}</role>\n",
        f"## Rules\n{RULE}- and a list\n",
        f"A line above it.\n{RULE}And one below.\n",
        f"Two.\n\n{RULE}".replace("\n", "\r\n"),
        f"{RULE}\nTwice.\n\n{RULE}",
    ],
)
def test_a_paragraph_is_stored_once_whatever_surrounds_it(folder, second):
    adopted(folder, f"One.\n\n{RULE}\nMore.\n", second)
    assert copies(folder, RULE) == 1
    codes = {finding.code for finding in promptkit.authoring.lint(root=folder.path)}
    assert codes.isdisjoint({"trailing-blank-lines", "empty-fragment", "repeated-paragraph"})


def test_a_wrapped_paragraph_is_found_above_a_list_and_inside_tags(folder):
    wrapped = RULE.replace("0 ", "0\n")
    adopted(folder, f"<a>\n{wrapped}</a>\n", f"# B\n{wrapped}1. One\n", wrapped)
    assert copies(folder, wrapped) == 1


@pytest.mark.parametrize(("text", "count"), [("x" * 199, 2), ("x" * 200, 1), ("é" * 100, 1)])
def test_sharing_starts_at_200_bytes(folder, text, count):
    adopted(folder, f"A\n\n{text}\n\nB\n", f"C\n\n{text}\n\nD\n")
    assert copies(folder, text) == count


def test_what_always_stands_together_is_one_fragment_named_for_its_heading(folder):
    section = f"\n## Working with git\n\n{RULE}\nAlso:\n\n{OTHER}"
    adopted(folder, f"A\n{section}", f"B\n{section}\nEnd.\n")
    assert {n: t for n, t in stored(folder).items() if "shared" in n} == {
        "shared/working-with-git": section
    }


LINES = [RULE, OTHER, RULE[:-1], "\n", "\r\n", " \n", "# H\n", "<t>\n", "- i\n", "---\n", "\ufeff"]
documents = st.lists(st.sampled_from(LINES), min_size=1, max_size=12).map("".join)


@given(st.lists(documents, min_size=1, max_size=3), st.lists(documents, max_size=2))
def test_any_files_come_back_exactly_over_two_runs(first, second):
    with tempfile.TemporaryDirectory() as path:
        folder, files = Folder(path), {}
        for texts in (first, second):
            files |= {f"p/{len(files) + number}.md": text for number, text in enumerate(texts)}
            adopt(folder.write(files) / "p", share=True, root=path)
        assert promptkit.Project.open(path).verify().ok
        for name, text in files.items():
            prompt = promptkit.load(f"p-{name[2]}", root=path)
            assert prompt.header + prompt.text == text == folder.read(name)


def test_a_second_run_adopts_only_new_files_and_shares_with_the_old(folder):
    adopted(folder, f"A\n\n{RULE}\n{OTHER}\nMid.\n\n{OTHER}\nEnd.\n", f"B\n\n{RULE}")
    before = folder.append("profiles/p-0.yaml", "# Mine\n").snapshot()
    assert "Nothing new" in folder.ok("adopt", "--share", "p").err
    assert folder.snapshot() == before

    folder.replace("p/1.md", "B\n", "An edit by hand.\n")
    folder.write({"p/2.md": f"C\n\n{OTHER}\nD\n\n{RULE}"})
    result = folder.ok("adopt", "--share", "p", "--json").json
    assert [prompt["name"] for prompt in result["prompts"]] == ["p-2"]
    assert result["already_adopted"] == ["p/0.md", "p/1.md"]
    assert (copies(folder, RULE), copies(folder, OTHER)) == (1, 1)
    assert "# Mine\n" in folder.read("profiles/p-0.yaml")
    folder.ok("absorb")
    folder.ok("pin", "update")
    assert folder.read("p/1.md").startswith("An edit by hand.\n")


def test_a_fragment_that_people_arranged_is_used_whole_and_never_cut(folder):
    mine = {"fragments/shared/rule.md": f"\n{RULE}", "fragments/shared/more.md": f"X\n\n{OTHER}"}
    folder.write(mine | {"profiles/mine.yaml": "fragments: [shared]\n"}).ok("pin", "update")
    pinned = promptkit.load(root=folder.path)
    third = paragraph("Say what you did.")
    adopted(folder, f"A\n\n{RULE}\nB\n\n{OTHER}\nC\n\n{third}", f"D\n\n{third}")
    assert {path: folder.read(path) for path in mine} == mine
    assert "shared/rule" in folder.read("profiles/p-0.yaml")
    assert promptkit.load(root=folder.path).parts == pinned.parts


@pytest.mark.parametrize("count", [1, 2])
def test_no_profile_becomes_the_default(folder, count):
    adopted(folder, *"AB"[:count])
    assert "no profile is the default" in folder.cli("assemble").err


def test_paths_that_give_the_same_name_get_a_number(folder):
    folder.write(dict.fromkeys(("a/b.md", "a-b.md", "A/B.MDC", "shared.md", "!.md"), "Text\n"))
    names = [
        prompt["name"] for prompt in folder.ok("adopt", "--share", ".", "--json").json["prompts"]
    ]
    assert sorted(names) == ["a-b", "a-b-2", "a-b-3", "prompt", "shared-2"]
    assert folder.ok("adopt", "--share", ".", "--json").json["skipped"] == []


def test_what_cannot_be_adopted_is_listed_and_skipped(folder):
    folder.write({"p/good.md": "A\n", "p/empty.md": "", "p/latin.md": b"\xe9", "p/notes.txt": "N"})
    folder.write(
        {".gitignore": "local*\n", "p/local.md": "Mine\n", "p/locals/a.md": "B\n"}
    ).commit()
    Folder(folder / "p/vendored").write({"a.md": "C\n"}).commit()
    (folder / "p/link.md").symlink_to("good.md")
    result = folder.ok("adopt", "--share", "p", "--json").json
    assert [prompt["source"] for prompt in result["prompts"]] == ["p/good.md", "p/empty.md"]
    assert {problem["file"]: problem["message"][:14] for problem in result["skipped"]} == {
        "p/latin.md": "not UTF-8 text",
        "p/link.md": "is a link to p",
        "p/local.md": "git ignores it",
        "p/locals": "git ignores it",
        "p/vendored": "belongs to ano",
    }
    assert result["no_prompts"] == ["p/notes.txt"]
    assert "the file is empty, so it is pinned in place" in result["warnings"][0]["message"]
    assert "Skipped p/link.md: is a link to p/good.md" in folder.ok("adopt", "--share", "p").out


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("p --name x", "--name does not go with the folder p"),
        ("a.md --each --name x", "--name does not go with --each"),
        ("p --at 2", "--at is for one prompt"),
        ("p gone", "gone: no such file or folder"),
        ("p", "found no prompt file"),
    ],
)
def test_a_refusal_writes_nothing(folder, arguments, complaint):
    before = folder.write({"a.md": "A\n", "b.md": "B\n", "p/data.json": ""}).snapshot()
    result = folder.cli("adopt", "--share", *arguments.split())
    assert (result.code, complaint in result.err, folder.snapshot()) == (2, True, before)


def test_each_takes_any_named_file_and_a_dry_run_says_the_same(folder):
    before = folder.write({".cursorrules": "A\n", "AGENTS.md": "B\n"}).snapshot()
    command = ("adopt", ".cursorrules", "AGENTS.md", "--each", "--json")
    planned = folder.ok(*command, "--dry-run").json
    assert (folder.snapshot(), (folder / "fragments").exists()) == (before, False)
    assert folder.ok(*command).json == planned
    assert [prompt["name"] for prompt in planned["prompts"]] == ["cursorrules", "agents"]


def test_a_project_in_a_subfolder_exports_to_the_repository(folder):
    folder.write(AGENTS).commit().ok("adopt", "--share", ".", "--root", "prompts")
    assert "path: ../.claude/agents/a.md" in folder.read("prompts/profiles/claude-agents-a.yaml")
    folder.commit().ok("pin", "verify", "--staged", "--root", "prompts")


@pytest.mark.parametrize("options", [(), ("a",)])
def test_a_file_saved_during_the_run_is_kept_and_all_else_undone(folder, monkeypatch, options):
    update = promptkit.authoring.adoption.proposal.update_pins

    def save_first(*arguments, **keywords):
        folder.append("p/a.md", "Mine\n")
        update(*arguments, **keywords)

    monkeypatch.setattr("promptkit.authoring.adoption.proposal.update_pins", save_first)
    folder.write({"p/a.md": "A\n", ".prettierignore": "dist"})
    with pytest.raises(FileChanged):
        adopt(folder / "p/a.md", share=True, name="".join(options) or None, root=folder.path)
    assert sorted(path.name for path in folder.path.rglob("*")) == [".prettierignore", "a.md", "p"]
    assert (folder.read("p/a.md"), folder.read(".prettierignore")) == ("A\nMine\n", "dist")


def test_a_fragment_that_no_profile_lists_is_left_alone(folder):
    folder.write({"fragments/p-0/body.md": "A\n", "fragments/p-1/body.md": "Someone else's\n"})
    adopted(folder, "A\n", "B\n")
    assert stored(folder) == {
        "p-0/body": "A\n",
        "p-0/body-2": "A\n",
        "p-1/body": "Someone else's\n",
        "p-1/body-2": "B\n",
    }


def test_with_nothing_new_no_edit_is_lost_and_no_pin_moves(folder):
    adopted(folder, "A\n", "B\n")
    before = folder.append("p/0.md", "Mine\n").write({"fragments/p-1/body.md": "C\n"}).snapshot()
    assert "Nothing new" in folder.ok("adopt", "--share", "p").err
    assert folder.snapshot() == before


def test_a_long_path_loses_whole_words(folder):
    folder.write({f"javascript/{'reference/' * 8}guide.md": "A\n"})
    assert (
        adopt(folder.path, share=True, root=folder.path).prompts[0].name
        == f"{'reference-' * 8}guide"
    )


def test_names_that_differ_only_in_case_do_not_stop_the_others(folder):
    folder.write({"p/A.md": "One\n", "p/a.md": "Two\n", "p/b\\c.md": "Three\n"})
    for _ in range(2):
        said = folder.ok("adopt", "--share", "p")
        assert "p/a.md: differs only in letter case from p/A.md, so it is pinned in" in said.err
        assert "Skipped p/b\\c.md" in said.out
    assert stored(folder) == {"p-a/body": "One\n"}


@pytest.mark.parametrize("in_git", [True, False])
def test_the_files_of_another_project_are_left_to_it(folder, in_git):
    folder.write({"inner/a.md": "A\n", "b.md": "B\n"})
    if in_git:
        folder.commit()
    folder.ok("adopt", "--share", "inner", "--root", "inner")
    assert "inner/a.md: belongs to the project in inner" in folder.ok("adopt", "--share", ".").out
    assert stored(folder) == {"b/body": "B\n"}


def test_frontmatter_that_is_added_later_becomes_the_header(folder):
    adopted(folder, "A\n")
    folder.write({"p/0.md": "---\nname: a\n---\nA\n"}).ok("absorb")
    folder.ok("pin", "update")
    prompt = promptkit.load("p-0", root=folder.path)
    assert (prompt.text, prompt.settings) == ("A\n", {"name": "a"})


def test_near_copies_are_reported_with_their_places(folder):
    drifted = RULE.replace("never20", "sometimes")
    result = adopted(folder, f"A\n\n{RULE}", RULE, f"---\na: 1\n---\n{drifted}", OTHER)
    ((common, odd),) = (copy["wordings"] for copy in result["near_copies"])
    assert (common["places"], odd["places"]) == (["p/0.md:3", "p/1.md:1"], ["p/2.md:4"])
    assert odd["excerpt"].startswith("...never17 never18 never19 sometimes never21")


def test_a_name_that_git_ignores_is_avoided_or_warned_of(folder):
    files = {"a.md": f"{RULE}\n## Gaps\n", "build.md": f"{RULE}\nB\n"}
    folder.write(files | {".gitignore": "gaps.md\nbuild/\n*.lock\n"}).commit()
    said = folder.ok("adopt", "--share", ".").err
    assert "git would ignore fragments/a/gaps.md" in said
    assert "a/gaps-text" in stored(folder)
    assert "git ignores fragments/build/b.md, because of .gitignore:2 (build/)" in said
    assert "git ignores pins/promptkit.lock" in said
    named = folder.write({"c.md": "## Gaps\n"}).ok("adopt", "c.md", "--name", "c")
    assert "git ignores fragments/c/gaps.md" in named.err


def test_a_tracked_file_is_adopted_from_a_folder_that_git_ignores(folder):
    folder.write({".claude/a.md": "A\n"}).commit()
    folder.write({".gitignore": ".claude/\n", ".claude/mine.md": "B\n"})
    result = folder.ok("adopt", "--share", ".", "--json").json
    assert [prompt["name"] for prompt in result["prompts"]] == ["claude-a"]
    assert [problem["file"] for problem in result["skipped"]] == [".claude/mine.md"]


def test_an_error_that_a_file_had_is_told_and_does_not_block_the_commit(folder):
    result = adopted(folder, "A merge looks so:\n\n<<<<<<< ours\na\n=======\nb\n>>>>>>> theirs\n")
    assert [(w["file"], w["line"]) for w in result["warnings"]] == [("p/0.md", 3)]
    folder.ok("lint")


@needs("prettier")
@pytest.mark.parametrize("start", ["adopt --share .", "adopt --share . --root sub/prompts", "init"])
def test_prettier_causes_no_drift(folder, start):
    untidy = {"docs/[a] b.md": f"* item\n\n\n{RULE}", "other.json": '{"a":1}'}
    folder.write(AGENTS | untidy).commit().ok(*start.split())
    assert folder.run("prettier", "--write", ".").code == 0
    assert folder.read("other.json") == '{ "a": 1 }\n'
    folder.ok("pin", "verify", *start.split()[3:])


def test_pin_update_adds_an_export_to_a_prettierignore_that_exists(project):
    project.append("profiles/qa.yaml", "exports: [{path: A.md}]\n").ok("pin", "update")
    assert not (project / ".prettierignore").exists()
    project.write({".prettierignore": "dist"}).ok("pin", "update")
    assert project.read(".prettierignore").splitlines()[::2] == ["dist", "/A.md"]


@needs_corpus
def test_real_prompts_adopt_at_once_and_pass_the_hooks(folder):
    files = sorted(path for path in (CORPUS / "prompts").rglob("*") if path.is_file())
    folder.write({f"p/{n}.md": path.read_bytes() for n, path in enumerate(files)}).commit()
    result = folder.ok("adopt", "--share", "p", "--json").json
    assert len(result["skipped"]) == 2
    assert folder.git("diff") == ""
    folder.commit().ok("pin", "verify", "--staged")
    folder.ok("lint")
