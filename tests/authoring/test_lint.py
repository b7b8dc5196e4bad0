"""Each lint rule has a case that fires and a near one that does not."""

import pytest
from authoring.test_lint_files import CASES as FILE_CASES

from promptkit import authoring
from promptkit.authoring.linting.codes import SEVERITIES
from promptkit.pins.attributes import _GIT_REASON

from support import CHECKOUT

GUARD, FINISH, QA = "fragments/packs/guard.md", "fragments/packs/finish.txt", "profiles/qa.yaml"
RULE = "Never drop a table without asking first."
DATED = {QA: "fragments: [date, core]\nvariables: [today]"}
REQUIRING = {QA: "extends: builder\nrequire: [core]"}
EMPTY_VERSION_1 = '{"version": 1, "prompts": {}, "exports": {}}'


def variant(body, keys="", name="v"):
    frontmatter = f"model_family: {name}\nrecommended_models: [a/{name}]\n{keys}"
    return {f"profiles/qa/{name}.md": f"---\n{frontmatter}---\n{body}"}


def exporting(path, header=None, body="Be brief.\n"):
    profile = f"fragments: [own]\nexports: [{{path: {path}, format: agent}}]\n"
    files = {"fragments/own.md": body, "profiles/own.yaml": profile}
    if header is not None:
        files |= {"fragments/h.md": f"---\n{header}\n---\n"}
        files["profiles/own.yaml"] += "header: h\n"
    return files


def line(size):
    return "x" * (size - 1) + "\n"


AGENT, SKILL, NAMED = ".claude/agents/a.md", "skills/a/SKILL.md", "name: a\ndescription: "
LONG = "Ask before you drop a table. " * 8
IMPORTED = {"docs/rules.md": "Never push.\n", "Makefile": "all:\n"}

CASES = [
    (
        "copied-paragraph",
        {GUARD: f"\n{LONG}\n"} | exporting("A.md", body=LONG.replace(". ", ".\n")),
        variant(f"{LONG}\n") | variant(f"W\n\n{LONG}\n", name="w"),
    ),
    *(
        ("host-size-limit", *(exporting(path, header, line(most + n)) for n in (1, 0)))
        for path, header, most in (
            ("AGENTS.md", None, 32_768),
            (".windsurf/rules/a.md", None, 12_000),
            (".github/agents/a.agent.md", "description: d", 30_000),
        )
    ),
    (
        "host-size-limit",
        exporting("app/AGENTS.md", body=line(20_000)) | {"AGENTS.md": line(20_000)},
        exporting("app/AGENTS.md", body=line(20_000)) | {"lib/AGENTS.md": line(20_000)},
    ),
    ("host-size-limit", *(exporting(SKILL, NAMED + "d" * size) for size in (1_025, 1_024))),
    (
        "unpinned-import",
        IMPORTED | exporting("CLAUDE.md", body="See **@docs/rules.md**.\n"),
        IMPORTED | exporting("CLAUDE.md", body="`@docs/rules.md`\n\n```\n@docs/rules.md\n```\n"),
    ),
    (
        "unpinned-import",
        IMPORTED | exporting("GEMINI.md", body="@Makefile\n"),
        IMPORTED | exporting("GEMINI.md", body="Ask @team or a@docs/rules.md about @types/node.\n"),
    ),
    (
        "unpinned-import",
        *(
            exporting("CLAUDE.md", body="@base.md\n")
            | {QA: "fragments: [b]\nexports: [{path: base.md}]", "fragments/b.md": text}
            for text in ("@~/mine.md\n", "@CLAUDE.md\n")
        ),
    ),
    ("missing-setting", exporting(AGENT, "description: d"), exporting(AGENT, NAMED + "d")),
    ("missing-setting", exporting(SKILL), exporting(".opencode/agent/a.md", "mode: all")),
    ("invalid-frontmatter", exporting(AGENT, NAMED + "a: b"), exporting(AGENT, NAMED + "'a: b'")),
    ("invalid-frontmatter", exporting(AGENT, "name: a:b\ndescription: d"), {}),
    ("invalid-frontmatter", {"fragments/header.md": "---\na: b\nc\n---\n"}, {}),
    ("invalid-frontmatter", exporting("a.md", "globs: *.py"), exporting("a.mdc", "globs: *.py")),
    (
        "invalid-frontmatter",
        exporting("a.md", body="\n---\nname: a\n---\nText\n"),
        exporting("a.md", body="---\n\nA rule above, and one below.\n\n---\n"),
    ),
    *(
        ("ambiguous-frontmatter", exporting("a.md", fires), exporting("a.md", quiet))
        for fires, quiet in (
            ("hidden: no", "hidden: false"),
            ("tools: {steps: [010]}", "tools: {steps: [10], 404: a}"),
            ("on: push", "'on': push"),
            ("since: 2030-13-45", "since: '2030-13-45'"),
            ("description: 2030-01-31", "since: 2030-01-31"),
        )
    ),
    (
        "ambiguous-frontmatter",
        {"fragments/header.md": "\ufeff---\na: 1\n---\n"},
        {"fragments/header.md": "---\r\na: |\r\n  b\r\nc: 1\r\n---\r\n"},
    ),
    (
        "export-left-behind",
        {".gitattributes": f"{_GIT_REASON}/old.md -text\n", "old.md": "Old.\n"},
        {".gitattributes": f"/own.md -text\n{_GIT_REASON}/gone.md -text\n", "own.md": "Own.\n"},
    ),
    (
        "unpinned-file",
        exporting(AGENT, NAMED + "d") | {".claude/agents/team/new.md": "New.\n"},
        exporting(AGENT, NAMED + "d") | {".claude/agents/README.md": "A\n", ".claude/b.md": "B\n"},
    ),
    (
        "unpinned-file",
        exporting(SKILL, NAMED + "d") | {"skills/a/references/new.md": "New.\n"},
        exporting("docs/a.md") | {"docs/new.md": "New.\n"},
    ),
    (
        "broken-link",
        IMPORTED | exporting("docs/a.md", body="[Rules](rule.md)\n"),
        IMPORTED | exporting("docs/a.md", body="[Rules](rules.md), and [this](a.md)\n"),
    ),
    ("skill-name", exporting(SKILL, "name: b\ndescription: d"), exporting(SKILL, NAMED + "d")),
    (
        "rejected-setting",
        exporting(".opencode/agent/a.md", "color: blue"),
        exporting(AGENT, NAMED + "d\ncolor: blue"),
    ),
    ("invalid", {QA: "extends: nobody"}, {QA: "extends: builder"}),
    ("invalid", variant("V\n", "status: new\n"), variant("V\n", "status: stable\n")),
    ("invalid", {QA: "extends: builder\nlint_ignore: [bomb]"}, {}),
    (
        "variant-frontmatter",
        variant("V\n", "permissions: {}\n"),
        variant("V\n", "permission: {}\n"),
    ),
    ("unused-fragment", {"fragments/a/b.md": "B\n"}, {"fragments/a/b.png": "B\n"}),
    ("missing-newline", {GUARD: "Guard", FINISH: "Finish\n"}, {GUARD: "Guard", FINISH: "\nFinish"}),
    ("trailing-blank-lines", {GUARD: "Guard\n \n"}, {GUARD: "\n\nGuard\n"}),
    ("empty-fragment", {GUARD: "\n"}, {GUARD: ".\n"}),
    ("bom", {GUARD: "\ufeffGuard\n"}, {"fragments/header.md": "\ufeff---\n---\n"}),
    ("mixed-line-endings", {GUARD: "a\nb\r\n"}, {GUARD: "a\nb\n"}),
    ("mixed-line-endings", {GUARD: "a\r\n"}, {"fragments/header.md": "---\r\na: 1\r\n---\r\n"}),
    ("hidden-character", {GUARD: "a\u200db\n"}, {GUARD: "\U0001f469\u200d\U0001f4bb\n"}),
    ("bidi-character", {GUARD: "a\u202eb\n"}, {GUARD: "\u05e9\u05dc\u05d5\u05dd\n"}),
    ("conflict-marker", {GUARD: "<<<<<<< HEAD\na\n"}, {GUARD: "Heading\n=======\n"}),
    (
        "conflict-marker",
        {GUARD: "```\na\n```\n>>>>>>> main\n"},
        {GUARD: "````\n```\n<<<<<<< HEAD\na\n=======\nb\n>>>>>>> main\n```\n````\n"},
    ),
    (
        "repeated-paragraph",
        {GUARD: f"# A\n{RULE}\n", FINISH: "- " + RULE.replace(" a ", "\n  a ")},
        {GUARD: f"Example:\n\n```\n{RULE}\n```\n", FINISH: f"Example:\n\n```\n{RULE}\n```\n"},
    ),
    (
        "identical-variants",
        variant("Same\n") | variant("Same\n", name="w"),
        variant("", "steps: 3\ncompose: {}\n"),
    ),
    (
        "required-text-missing",
        REQUIRING | variant("You are careful.\n"),
        REQUIRING | variant("Hi. You are careful. You say what you did.\n"),
    ),
    (
        "ambiguous-model",
        variant("V\n") | {"profiles/qa/w.md": variant("W\n")["profiles/qa/v.md"]},
        variant("V\n") | variant("W\n", name="w"),
    ),
    (
        "unused-variable",
        DATED | {"fragments/date.md": "{today}\n"},
        DATED | {"fragments/date.md": "{{today}}\n"},
    ),
    (
        "early-variable",
        DATED | {"fragments/date.md": "{{ today }}" + "x" * 3000 + "\n"},
        DATED | {"fragments/date.md": "x" * 3000 + "{{ today }}\n"},
    ),
    (
        "git-conversion",
        {"fragments/.gitattributes": "* text=auto"},
        {"fragments/.gitattributes": "* text eol=lf"},
    ),
]


def codes(project):
    return {finding.code for finding in authoring.lint(root=project.path)}


@pytest.mark.parametrize(("code", "fires", "quiet"), CASES, ids=[case[0] for case in CASES])
def test_rule(project, code, fires, quiet):
    assert codes(project.commit().write(fires)) == {code}
    assert project.cli("lint").code == (1 if SEVERITIES[code] == "error" else 0)
    assert project.cli("lint", "--strict").code == 1
    project.git("stash", "--include-untracked")
    assert codes(project.write(quiet)) == set()


def test_every_code_is_tested_and_documented():
    page = (CHECKOUT / "docs/lint.md").read_text("utf-8")
    assert {case[0] for case in (*CASES, *FILE_CASES)} == set(SEVERITIES)
    assert [c for c, severity in SEVERITIES.items() if f"| `{c}` | {severity} |" not in page] == []


def test_a_fragment_that_is_reached_through_a_link_is_used(project):
    project.write({"fragments/real/a.md": "\nA\n"}).append(QA, "insert: [linked]\n")
    (project / "fragments/linked").symlink_to("real")
    assert codes(project) == set()


def test_the_example_is_clean(example):
    assert example.commit().ok("lint", "--strict").out == "Lint passed: 0 errors, 0 warnings.\n"


def test_a_finding_is_told_once_at_its_line_in_the_file(project):
    project.write(variant("One\nTw\xa0o\xa0\n")).append("fragments/core.md", "\u200b\n")
    assert [line for line in project.ok("lint").out.split("\n") if line.startswith("warning")] == [
        "warning: fragments/core.md:3: has a zero-width space (U+200B) [hidden-character]",
        "warning: profiles/qa/v.md:6: has a no-break space (U+00A0), and 1 more [hidden-character]",
    ]


def test_the_last_line_says_why_warnings_fail(project):
    project.append("fragments/core.md", "\n")
    assert project.ok("lint").out.endswith("\nLint passed: 0 errors, 1 warning.\n")
    verdict = "\nLint failed, since --strict counts warnings: 0 errors, 1 warning.\n"
    assert project.cli("lint", "--strict").out.endswith(verdict)


def test_a_shared_fragment_is_not_reported_again_for_each_prompt(project):
    project.write({"fragments/core.md": "{{ today }}" + "x" * 3000})
    project.write({GUARD: "Guard.\n", "fragments/packs/finish.txt": "Finish.\n"})
    report = project.append("profiles/builder.yaml", "variables: [today]\n").ok("lint").out
    assert (report.count("[early-variable]"), report.count("[missing-newline]")) == (1, 1)


def test_a_lone_carriage_return_does_not_shift_a_paragraph(project):
    paragraph = "This paragraph is long enough to count.\n"
    project.write({GUARD: f"\nOne\rtwo\n\n{paragraph}\n{paragraph}"})
    assert f"{GUARD}:6: repeats the paragraph at {GUARD}:4" in project.ok("lint").out


def test_a_shared_finding_stays_until_every_profile_ignores_it(project):
    project.append("fragments/core.md", "\n")
    project.append(QA, "lint_ignore: [trailing-blank-lines]\n")
    assert codes(project) == {"trailing-blank-lines"}
    project.append("profiles/builder.yaml", "lint_ignore: [trailing-blank-lines]\n")
    assert codes(project) == set()


def test_a_broken_profile_does_not_hide_the_rest(project):
    project.write({QA: "{", GUARD: "\n"})
    assert codes(project) == {"invalid", "empty-fragment"}


@pytest.mark.parametrize("git", [True, False])
def test_a_renamed_export_is_named_until_it_is_deleted(project, git):
    project.write(exporting("'out/old [1].md'")).ok("pin", "update")
    if git:
        project.commit()
    project.write(exporting("new.md"))
    assert "out/old [1].md: was an export" in project.ok("lint").out
    project.ok("pin", "update")
    assert "out/old [1].md: was an export" in project.ok("lint").out
    (project / "out/old [1].md").unlink()
    assert codes(project) == set()


def test_the_export_of_another_project_is_not_left_behind(project):
    project.ok("init", "--bare", "inner")
    project.commit().write({f"inner/{p}": text for p, text in exporting("../A.md").items()})
    project.ok("pin", "update", "--root", "inner")
    assert codes(project) == set()


def test_many_findings_of_one_code_do_not_bury_another(project):
    project.write({f"fragments/spare{n}.md": "Spare.\n" for n in range(100)})
    report = project.write({GUARD: "<<<<<<< HEAD\n"}).cli("lint").out
    assert (report.count("[unused-fragment]"), report.count("[conflict-marker]")) == (5, 1)
    assert report.endswith("--all: 95 unused-fragment.\nLint failed: 1 error, 100 warnings.\n")
    assert project.cli("lint", "--all").out.count("[unused-fragment]") == 100


def test_the_version_of_the_lockfile_does_not_decide_what_is_strict(folder):
    folder.write(exporting(AGENT) | {"pins/promptkit.lock": EMPTY_VERSION_1})
    result = folder.cli("lint", "--strict")
    assert (result.code, "[missing-setting]" in result.out) == (1, True)


def test_a_new_file_among_exports_is_named_until_its_folder_is_adopted(project):
    project.write(exporting(AGENT, NAMED + "d")).ok("pin", "update")
    project.write({".claude/agents/b.md": "---\nname: b\ndescription: d\n---\nPush.\n"}).commit()
    assert project.ok("lint").out.startswith(
        "warning: .claude/agents/b.md: lies among exports, and has no pin [unpinned-file]\n"
        "  Run `promptkit adopt --share .claude/agents`.\n"
    )
    project.ok("adopt", "--share", ".claude/agents")
    assert codes(project) == set()


def test_a_path_in_a_project_covers_its_fragments_and_tells_of_them_once(project):
    project.write(exporting(AGENT, body="A\u200b\n") | {GUARD: "\n"}).ok("pin", "update")

    def places(*paths):
        return [found["file"] for found in project.ok("lint", "--json", *paths).json["findings"]]

    assert places(".") == places() == [AGENT, "fragments/own.md", GUARD]
    assert places("fragments/packs") == [GUARD]
    assert places(".claude") == [AGENT, AGENT]
    project.append("profiles/own.yaml", "lint_ignore: [missing-setting, hidden-character]\n")
    assert places(".claude") == []
