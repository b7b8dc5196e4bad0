"""Lint of the users' own files: at a path with no project, and pinned in place."""

import os

import pytest

from promptkit import authoring

from support import CORPUS, needs_corpus

AGENT, SKILL, REFERENCE = ".claude/agents/a.md", "skills/a/SKILL.md", "skills/a/references/r.md"
RULE = "Never drop a table without asking first.\n"
CONFLICT = "<<<<<<< HEAD\na\n=======\nb\n>>>>>>> main\n"


def prompt(name="a", body="Be brief.\n", keys="", description="Does it"):
    return f"---\nname: {name}\ndescription: {description}\n{keys}---\n{body}"


def skill(name, folder="skills", **more):
    return {f"{folder}/{name}/SKILL.md": prompt(name, **more)}


def skills(count, **more):
    each = (skill(f"s{number}", description="d" * 1_000, **more) for number in range(count))
    return {path: text for files in each for path, text in files.items()}


def linking(text):
    return {SKILL: prompt(body=f"{text}\n"), REFERENCE: "R\n", "skills/a/my (old) file.md": "F\n"}


CASES = [
    *(
        ("broken-link", linking(fires), linking(quiet))
        for fires, quiet in (
            ("[r](references/gone.md)", "[r](references/r.md#top) [r](./references/r.md?raw=1)"),
            ("[r](References/r.md)", "[r](references/) [r](references/r.md:12)"),
            ("[f](my%20file.md)", "[f](my%20(old)%20file.md) [f](<my (old) file.md>)"),
            ('![i](i.png "Title")', "[u](https://a.b/c.md) [m](mailto:a@b.c) [a](#a) [r](/a.md)"),
            ("[r]: gone.md", "[^1]: gone.md\n[Note]: see gone.md\n\n[r]: references/r.md"),
            ("`a` [`b`](gone.md) `c`", "`[a](gone.md)` ``a ` [b](gone.md)`` table[0](a.b)"),
            ("```\n```\n[a](gone.md)", "- ```md\n  [a](gone.md)\n  ```\n\n~~~\n```\n[a](b.md)"),
            ("- a\n\n    - [a](gone.md)", "Code:\n\n    [a](gone.md)\n\n<!--\n[a](b.md)\n-->"),
            ("[s](scripts/)", "[a](url) [b]({dir}/b.md) [c]($DIR/c.md) [d](path/to/d.md)"),
        )
    ),
    (
        "broken-link",
        skill("a") | {REFERENCE: "[s](s.md)\n"},
        skill("a") | {REFERENCE: "[r](references/r.md)\n", "skills/a/assets/t.md": "[s](s.md)\n"},
    ),
    (
        "broken-link",
        {AGENT: prompt(body="[d](docs/d.md)\n")},
        {AGENT: prompt(body="[d](docs/d.md)\n"), "docs/d.md": "[A page](../other/)\n"},
    ),
    (
        "name-clash",
        {AGENT: prompt(), ".claude/agents/team/b.md": prompt()},
        {AGENT: prompt(), ".opencode/agent/a.md": prompt()} | skill("a", ".claude/skills"),
    ),
    (
        "name-clash",
        skill("a", "p/skills") | skill("a", "p/skills/more"),
        skill("a", "p/skills") | skill("a", "q/skills"),
    ),
    (
        "name-clash",
        {".opencode/agent/a.md": prompt(), ".opencode/agents/b.md": prompt()},
        {f"agents/{p}/README.md": "R\n" for p in "pq"}
        | {f"agents/{p}/commands/a.md": prompt() for p in "pq"},
    ),
    *(("skill-name", skill(name), skill("pdf-2")) for name in ("PDF", "a_b", "a--b", "-a", "a b")),
    ("skill-name", {SKILL: prompt("b")}, skill("résumé", keys="unknown: 1\n")),
    ("host-size-limit", *(skill("a", keys=f"compatibility: {'c' * n}\n") for n in (501, 500))),
    ("host-size-limit", *({"AGENTS.md": "x" * size} for size in (32_769, 32_768))),
    ("skill-list-budget", skills(8), skills(7) | skills(7, folder="other/skills")),
    ("skill-list-budget", skills(8), skills(8, keys="disable-model-invocation: true\n")),
    (
        "rejected-setting",
        *({f".{h}/agents/a.md": prompt(keys="tools: Read\n")} for h in ("opencode", "claude")),
    ),
    ("missing-setting", {AGENT: "A\n"}, skill("a") | {"skills/a/.claude/agents/b.md": "B\n"}),
    ("invalid-frontmatter", {AGENT: prompt(description="a: b")}, {"a.md": "---\n\nA\n\n---\n"}),
    ("ambiguous-frontmatter", *({"a.md": prompt(keys=k)} for k in ("a: no\n", "on: {push: 1}\n"))),
    (
        "unreadable-file",
        skill("a") | {REFERENCE: b"\xff"},
        skill("a") | {"skills/a/b.png": b"\xff"},
    ),
    ("hidden-character", {"a.toml": 'prompt = "\u200b"'}, {"b.toml": 'a = "\u200b"', "a.md": "A"}),
    ("bom", {"a.md": "\ufeffA\n"}, {AGENT: prompt().replace("\n", "\r\n")}),
    (
        "repeated-paragraph",
        {"a.md": f"{RULE}\n{RULE}"},
        {"a.md": "- **Agent type**: general-purpose\n" * 2},
    ),
]


def found(folder, *paths):
    findings = folder.cli("lint", "--json", *paths).json["findings"]
    return [(each["code"], each["file"], each["line"]) for each in findings]


@pytest.mark.parametrize(("code", "fires", "quiet"), CASES, ids=[case[0] for case in CASES])
def test_a_path_and_a_project_in_place_have_one_set_of_rules(folder, code, fires, quiet):
    for name, files, expected in ("fires", fires, [code]), ("quiet", quiet, []):
        each = type(folder)(folder / name).write(files)
        bare = found(each, ".")
        assert [finding[0] for finding in bare] == expected
        each.commit().ok("adopt", ".")
        assert found(each) == found(each, ".") == bare
        each.ok("lint")


def test_lines_count_from_the_top_of_the_file_and_nothing_is_written(folder):
    folder.write({SKILL: prompt("b", f"[a](gone.md)\n\n{RULE}\n{RULE}\u200b", "a: b\n")})
    before = folder.snapshot()
    lines = {"skill-name": 2, "broken-link": 6, "hidden-character": 11}
    assert found(folder, SKILL) == [(code, SKILL, line) for code, line in lines.items()]
    assert folder.snapshot() == before
    folder.replace(SKILL, "\u200b", "")
    folder.ok("adopt", "skills")
    assert f"{SKILL}:10: repeats the paragraph at {SKILL}:8" in folder.ok("lint").out


def test_the_rules_for_fragments_leave_whole_files_alone(folder):
    shared = "Ask before you drop a table. " * 8
    folder.write({"p/a.md": f"{shared}\n\n\n", "p/b.md": shared, "p/c.md": ""}).ok("adopt", "p")
    assert found(folder) == found(folder, "p") == []


def test_a_link_in_other_letters_gets_the_right_ones(folder):
    assert (
        "Write references/r.md."
        in folder.write(linking("[r](References/R.md)")).ok("lint", ".").out
    )


def test_a_long_value_is_not_repeated_in_the_remedy(folder):
    assert len(folder.write({AGENT: prompt(description="a: b " * 200)}).ok("lint", ".").out) < 400


def test_a_file_that_cannot_be_read_is_a_finding_among_the_others(folder):
    folder.write({"p/a.md": b"a\n\xff", "p/b.toml": "prompt = ", "p/c.md": CONFLICT})
    os.mkfifo(folder / "p/d.md")
    (folder / "p/e.md").symlink_to("gone.md")
    assert found(folder, "p") == [
        ("invalid", "p/a.md", 2),
        ("invalid", "p/b.toml", None),
        ("conflict-marker", "p/c.md", 1),
        ("invalid", "p/e.md", None),
    ]
    assert folder.cli("lint", "p/a.md").code == 1


@pytest.mark.parametrize(
    ("paths", "said"),
    [((), "as in `promptkit lint .`"), (("gone",), "no such file"), ((".", "src"), "src: has no")],
)
def test_with_nothing_to_check_there_is_no_pass(folder, paths, said):
    result = folder.write({"a.md": "A\n", "src/a.py": ""}).cli("lint", *paths)
    assert (result.code, said in result.err) == (2, True)


def test_what_git_ignores_is_checked_only_where_it_is_named(folder):
    folder.write({".gitignore": ".claude\n", AGENT: "A\n", "b.md": "B\n"}).commit()
    assert found(folder, ".") == []
    assert found(folder, ".", ".claude") == [("missing-setting", AGENT, None)]


def test_a_folder_called_evals_is_checked_if_it_is_named(folder):
    folder.write({"evals/p/a.md": CONFLICT})
    assert found(folder, "evals/p") == found(folder.commit(), "evals") != []


def test_a_repository_is_checked_without_git(folder, monkeypatch):
    folder.write({AGENT: "A\n"}).commit()
    monkeypatch.setenv("PATH", "")
    assert [each.code for each in authoring.lint(folder / ".claude")] == ["missing-setting"]


def test_the_host_is_known_from_inside_its_folder(folder):
    inner = type(folder)(folder.write({AGENT: "A\n"}) / ".claude/agents")
    assert found(inner, "a.md") == found(inner, ".") == [("missing-setting", "a.md", None)]


def test_a_host_finds_files_through_links(folder):
    folder.write({AGENT: prompt(keys="color: blue\n"), ".opencode/x": ""})
    (folder / ".opencode/agent").symlink_to("../.claude/agents")
    (folder / ".claude/agents/again.md").symlink_to("a.md")
    expected = [("rejected-setting", AGENT, 4)]
    assert found(folder, ".opencode") == found(folder, ".") == expected
    folder.commit().ok("adopt", ".claude", ".opencode")
    assert found(folder) == expected


def test_a_link_to_a_skill_elsewhere_is_followed(folder):
    home = type(folder)(folder.write({SKILL: prompt("A")}) / "home/.claude/skills")
    (home / "a").symlink_to(folder / "skills/a")
    assert found(home, ".") == [("skill-name", str(folder / SKILL), 2)]


def test_a_folder_passes_as_it_was_adopted(folder):
    files = {SKILL: prompt(body="\u202e\n"), REFERENCE: CONFLICT, "skills/b.md": b"\xff"}
    assert folder.write(files).commit().cli("lint", "skills").code == 1
    folder.ok("adopt", "skills")
    assert folder.ok("lint").out == folder.ok("lint", "skills").out
    assert found(folder) == [("conflict-marker", REFERENCE, 1)]
    assert folder.append(SKILL, CONFLICT).cli("lint").code == 1


def test_an_adopted_path_switches_codes_off_by_pattern(folder):
    folder.write(skill("a", body="[a](a.md)\n") | {REFERENCE: "[a](a.md)\n"}).ok("adopt", "skills")
    record = "pins/adopted/skills.yaml"
    folder.append(record, "lint_ignore: {'*/references': [broken-link]}\n")
    expected = [("broken-link", SKILL, 5)]
    assert found(folder) == found(folder, "skills/a") == expected
    assert len(authoring.lint(folder / "skills")) == 1
    folder.replace(record, "broken-link", "broken-lnk")
    assert "Did you mean 'broken-link'?" in folder.cli("lint").out
    assert found(folder.append(record, "{"))[0][:2] == ("invalid", record)


def test_only_a_project_has_imports_to_pin(folder):
    folder.write({"CLAUDE.md": "@docs/a.md\n", "docs/a.md": "A\n"})
    folder.write(skill("a", body="@run.sh\n") | {"skills/a/run.sh": ""})
    assert found(folder, ".") == []
    folder.ok("adopt", "CLAUDE.md", "skills")
    assert found(folder) == [("unpinned-import", "CLAUDE.md", 1)]
    folder.ok("adopt", "docs")
    assert found(folder) == []


def test_a_new_kind_of_file_gets_the_line_that_keeps_git_from_converting_it(folder):
    folder.write({"my rules/a.md": "A\n", "my rules/b.json": ""}).commit().ok("adopt", "my rules")
    folder.write(skill("a", "my rules") | {"my rules/a/b.png": b"\0", "my rules/a/c.sh": "c\n"})
    (finding,) = authoring.lint(root=folder.path)
    assert (finding.code, finding.message[-6:]) == ("git-conversion", "a/c.sh")
    assert found(folder.append(".gitattributes", finding.remedy.split("`")[1] + "\n")) == []


@needs_corpus
def test_odd_files_give_findings():
    assert {each.code for each in authoring.lint(CORPUS / "prompts")} > {"invalid"}
