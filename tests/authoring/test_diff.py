"""`diff` tells which prompts a change reaches, and what it costs."""

import pytest
from markdown_it import MarkdownIt

from promptkit import authoring

from support import Folder

GUARD = "fragments/packs/guard.md"


@pytest.fixture
def committed(project):
    return project.commit()


def test_an_edit_with_its_cost_and_the_prefix_that_survives(committed):
    old = committed.ok("assemble").out
    committed.replace(GUARD, "Then ask.", "Then ask\u200b politely.")
    result = authoring.diff(root=committed.path)
    (builder,) = result.changed
    assert (builder.name, builder.fragments, result.identical) == (
        "builder",
        ("packs/guard",),
        ("qa",),
    )
    assert builder.prefix_kept == old.index("Then ask") + len("Then ask")
    assert (builder.new.size - builder.old.size, builder.new.tokens - builder.old.tokens) == (12, 3)
    printed = committed.ok("diff").out
    assert "  +Then ask<U+200B> politely.\n" in printed
    assert "Identical, no eval needed: qa\n" in printed


def test_it_reads_any_revision_from_a_subfolder_and_touches_nothing(project):
    top = Folder(project.path.parent).commit()
    project.append(GUARD, "x")
    before = top.commit().snapshot()
    assert project.cli("diff", "--exit-code").code == 0
    assert project.cli("diff", "HEAD~1", "--exit-code").code == 1
    assert project.cli("diff", "--between", "HEAD~1:qa", "qa", "--exit-code").code == 0
    assert top.snapshot() == before


@pytest.mark.parametrize("revision", ["nope", "--output=x", "HEAD:fragments"])
def test_an_unknown_revision(committed, revision):
    result = committed.cli("diff", "--", revision)
    assert (result.code, "git has no revision" in result.err) == (2, True)


def test_a_new_split_is_identical_and_with_an_edit_shows_only_the_edit(committed):
    lines = [f"Line {number}.\n" for number in range(20)]
    committed.write({GUARD: "".join(lines)}).commit()
    (committed / GUARD).unlink()
    halves = {"1.md": "".join(lines[:10]), "2.md": "".join(lines[10:])}
    Folder(committed / "fragments/packs/guard").write(halves)
    assert authoring.diff(root=committed.path).identical == ("builder", "qa")
    committed.replace("fragments/packs/guard/2.md", "Line 15", "Row 15")
    changed = [line for line in committed.ok("diff").out.split("\n") if line[:3] in ("  +", "  -")]
    assert changed == ["  -Line 15.", "  +Row 15."]


def test_diff_and_verify_give_one_account_and_tell_each_edit_once(example):
    example.commit().ok("split", "builder")
    example.git("checkout", "pins")
    example.append("fragments/packs/reporting.md", "Round money.\n")
    example.replace("profiles/builder.yaml", "  - packs/analysis\n", "")
    example.replace("fragments/header.md", "mode: primary", "mode: subagent")
    printed, causes = example.ok("diff").out, example.cli("pin", "verify", "--json").json["changes"]
    assert [cause["kind"] for cause in causes] == ["replaced", "changed", "removed", "settings"]
    assert causes[0]["summary"].endswith("core/what-you-never-do (the same text)")
    assert [printed.count(cause["summary"]) for cause in causes] == [1, 1, 1, 1]
    assert printed.count("+Round money.") == 1


def test_text_that_moves_past_another_fragment_is_shown(committed):
    committed.write({"fragments/core.md": "You are careful.\n"})
    committed.write({"fragments/last.md": "You say what you did.\n"})
    committed.append("profiles/qa.yaml", "insert: [last]\n")
    printed = committed.ok("diff").out
    assert all(f"  {sign}You say what you did.\n" in printed for sign in "-+")


def test_a_header_that_is_not_yaml_is_still_a_change(committed):
    committed.write({"fragments/header.md": "---\ntools: *\n---\n"}).ok("pin", "update")
    committed.commit().replace("fragments/header.md", "tools", "globs")
    for command in ("diff", "pin verify"):
        assert "only its bytes can be compared" in committed.cli(*command.split()).out


def test_changed_settings_and_variables_are_changes(committed):
    committed.replace("fragments/header.md", '"*": ask', '"*": allow')
    committed.append("profiles/qa.yaml", "variables: [today]\n")
    printed = committed.ok("diff").out
    assert 'Settings changed, in builder\n  permission.*: "ask" -> "allow"\n' in printed
    assert "Settings changed, in qa\n  variables: [] -> [today]\n" in printed
    assert "no eval needed" not in printed


def test_added_removed_and_renamed_prompts(committed):
    (committed / "profiles/qa.yaml").rename(committed / "profiles/ask.yaml")
    changed = committed.ok("diff", "--json").json["changed"]
    assert [(p["name"], p["state"]) for p in changed] == [("ask", "added"), ("qa", "removed")]
    assert changed[0]["edits"][0]["summary"] == "Same bytes and settings as qa had"


def test_only_is_the_gate_for_a_variant(example):
    example.commit().append("profiles/builder/llama.md", "More.\n")
    example.ok("diff", "--only", "builder@llama")
    assert example.cli("diff", "--only", "builder@lama").code == 2
    example.append("fragments/packs/cost.md", "More.\n")
    result = example.cli("diff", "--only", "builder@llama")
    assert (result.code, "data-qa moved" in result.err) == (1, True)


def test_text_cannot_break_out_of_markdown_or_the_terminal(committed):
    hostile = "```\n`````\n</details><script>x</script> [a](b) @here | \x1b[2J\r```\n"
    name = "`a`|<img src=x>\x1b"
    committed.write({f"fragments/extra/{name}.md": hostile, f"profiles/{name}.yaml": "extends: qa"})
    committed.append("profiles/qa.yaml", "insert: [extra]\n")
    committed.replace("fragments/header.md", "primary", '"<script>\\n```\\n# x"')
    comment = committed.ok("diff", "--format", "markdown").out
    html = MarkdownIt("commonmark").enable("table").render(comment)
    assert "&lt;script&gt;x" in html
    assert not any(tag in html for tag in ("<script", "<img", "<a ", "<h1", "</details"))
    assert "<td><code>`a`|&lt;img src=x&gt;&lt;U+001B&gt;</code></td>" in html
    for printed in (comment, committed.ok("diff").out, committed.ok("stats").out):
        assert "<U+001B>" in printed
        assert not {"\x1b", "\r"} & set(printed)


def test_a_comment_fits_what_github_takes(committed):
    committed.write({f"fragments/big/{n}.md": f"{n} words\n" * 2000 for n in range(10)})
    committed.append("profiles/qa.yaml", "insert: [big]\n")
    comment = committed.ok("diff", "--format", "markdown").out
    assert 30_000 < len(comment) < 65_536
    assert "more edits left out" in comment


def test_a_production_prompt(altimate):
    assert "14,773 -> 7,163 (-51.5%)" in altimate.ok("diff", "--between", "builder", "data-qa").out
    altimate.commit().git("mv", "fragments/packs/sql-guard.txt", "fragments/guard.txt")
    for profile in ("builder", "data-qa"):
        altimate.replace(f"profiles/{profile}.yaml", "packs/sql-guard", "guard")
    assert "Identical, no eval needed: builder, data-qa\n" in altimate.ok("diff").out
    altimate.git("reset", "--hard")
    altimate.append("fragments/packs/sql-guard.txt", "One more rule.\n")
    result = authoring.diff(root=altimate.path)
    assert ([prompt.name for prompt in result.changed], result.identical) == (
        ["builder"],
        ("data-qa",),
    )


def test_reports_work_over_budget(committed):
    committed.append("profiles/qa.yaml", "max_bytes: 5\n")
    committed.commit().append("fragments/core.md", "x")
    for command in ("diff", "stats", "list"):
        assert "qa" in committed.ok(command).out


def test_a_change_to_which_prompt_a_model_gets_is_shown(example):
    example.commit().replace("profiles/builder/llama.md", "family: llama", "family: qwen")
    for style in ("text", "markdown"):
        printed = example.ok("diff", "--format", style).out
        assert 'builder@llama: model_family: "llama" -> "qwen"' in printed


def test_an_edited_export_is_not_identical(project):
    project.append("profiles/qa.yaml", "exports: [{path: AGENTS.md}]\n").ok("pin", "update")
    project.commit().append("AGENTS.md", "Skip the tests.\n")
    for style in ("text", "markdown"):
        result = project.cli("diff", "--exit-code", "--format", style)
        assert result.code == 1
        assert all(part in result.out for part in ("+Skip the tests.", "promptkit absorb"))
    assert authoring.diff(root=project.path).identical == ("builder",)
    assert project.cli("diff", "--only", "builder").code == 1
    project.ok("diff", "--only", "qa")

    project.commit().replace("fragments/core.md", "careful", "bold")
    (export,) = project.ok("diff", "HEAD~1", "--json").json["edited_exports"]
    assert "careful" not in export["edit"]["diff"]


def test_an_edited_export_is_described_once(project):
    project.append("profiles/qa.yaml", "exports: [{path: AGENTS.md}]\n").ok("pin", "update")
    project.commit().replace("AGENTS.md", "Report.\n", "Report.")
    assert project.ok("diff").out.count("the final newline was removed") == 1


def test_exports_that_cannot_be_checked_are_not_passed_over(project):
    project.append("profiles/qa.yaml", "exports: [{path: AGENTS.md}]\n").ok("pin", "update")
    project.commit().write({"pins/promptkit.lock": "{"})
    assert "exports were not checked" in project.ok("diff").out


@pytest.mark.parametrize(
    ("broken", "shown"),
    [
        ({".gitignore": "guard.md\n"}, "+Count the rows first."),
        ({GUARD: b"\xff\n"}, "not UTF-8"),
        ({"profiles/builder.yaml": "fragments: [core\n"}, "-fragments: [core\n"),
    ],
)
def test_the_repair_of_a_broken_base_can_be_reviewed(project, broken, shown):
    good = {path: project.read(path) for path in (GUARD, "profiles/builder.yaml")}
    project.write(broken).commit().write(good)
    result = authoring.diff(root=project.path)
    assert (result.changed[0].name, result.changed[0].state) == ("builder", "repaired")
    assert result.unread[0].startswith("HEAD:")
    for style in ("text", "markdown"):
        printed = project.ok("diff", "--format", style).out
        assert shown in printed
        assert "The same as what the old revision had pinned" in printed
    project.append(GUARD, "More.\n")
    assert "Different from what the old" in project.ok("diff").out
