"""Adoption never changes a byte, and cuts where a person would."""

import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import promptkit
from promptkit.authoring import adopt

from support import CORPUS, Folder, altimate_fragments, needs, needs_corpus, texts

REAL_PROMPTS = (
    [line.split("\t") for line in (CORPUS / "prompts/MANIFEST.tsv").read_text().splitlines()[1:]]
    if CORPUS.is_dir()
    else []
)
LINES = ["# A\n", "## B\n", "### C\n", "\n", "\r\n", "```\n", "<x>\n", "</x>\n", "---\n", "k: v\n"]
PARAGRAPHS = [f"\n{heading}{letter * 300}\n" for heading in ("", "## T\n") for letter in "abc"]
documents = texts.filter(bool) | st.lists(st.sampled_from([*LINES, "\r"]), min_size=1).map("".join)


def cut(folder, text, *options):
    folder.write({"prompt.md": text}).ok("adopt", "prompt.md", "--name", "p", *options)
    return {part.name[2:]: part.text for part in promptkit.load("p", root=folder.path).parts}


def test_cuts_at_headings_and_tags_with_blank_lines_in_front(folder):
    sections = {
        "intro": "\nYou help.\n",
        "uber-dich": "\n\n# 1. Über dich\nText.\n### Detail\n> ## Quoted\n",
        "rules": '\n<rules level="1">\n## Inside\n\n<rules>\n</rules>\n</rules>\n',
        "then-some-loose-prose": "\nThen some loose prose here.\n",
        "example": "<example>a</example>\n\n<example>\nb\n</example>\n",
        "code": " \nCode\n----\n````md\n```\n# No\n<no>\n</no>\n````\n<!--\n# No\n-->\n<open>\n",
        "code-2": "## Code\n<b>Bold</b>\n",
        "日本語": "## 日本語\n",
        "section": "## !!!\n",
        "header-2": "## Header\n",
    }
    assert cut(folder, "".join(sections.values())) == sections


def test_a_wrapper_and_a_long_section_are_cut_inside(folder):
    filler = "Words. " * 400
    text = f"<system>\n## A\n### Aa\n{filler}\n### Ab\n{filler}\n## B\n### Ba\nb\n</system>\n"
    assert list(cut(folder, text)) == ["intro", "a", "ab", "b"]


def test_at_counts_the_lines_of_the_file(folder):
    text = "---\na: 1\n---\none\n\n# two\nthree\n"
    assert "lines 4 to 7" in folder.write({"x": text}).cli("adopt", "x", "--name=p", "--at=2").err
    assert list(cut(folder, text, "--at", "7", "--at", "6").values()) == [
        "one\n\n",
        "# two\n",
        "three\n",
    ]


@given(documents)
def test_any_text_comes_back_exactly(text):
    with tempfile.TemporaryDirectory() as path:
        folder = Folder(path).write({"prompt.md": text})
        adopt(folder / "prompt.md", name="p", root=path)
        prompt = promptkit.load("p", root=path)
        assert prompt.header + prompt.text == text


@given(st.lists(st.lists(st.sampled_from(PARAGRAPHS), min_size=1), min_size=2, max_size=4))
def test_any_family_comes_back_exactly(members):
    files = {f"m{index}.md": "".join(member) for index, member in enumerate(members)}
    with tempfile.TemporaryDirectory() as path:
        folder = Folder(path).write(files)
        result = adopt(*(folder / name for name in files), name="p", root=path)
        loaded = [promptkit.load(prompt.name, root=path).text for prompt in result.prompts]
    assert loaded == list(files.values())


def test_the_original_becomes_an_export_without_a_diff(folder):
    folder.write({"agents/a.md": "\ufeff---\r\nglobs: *\r\n---\r\n# A\r\nText"}).commit()
    before = folder.snapshot()["agents/a.md"]
    result = folder.ok("adopt", "agents/a.md", "--name", "a")
    assert 'globs: "*"' in result.err
    assert folder.snapshot()["agents/a.md"] == before
    assert folder.git("diff") == ""
    folder.append("fragments/a/a.md", "!")
    folder.ok("pin", "update")
    assert folder.read("agents/a.md").endswith("Text!")


def test_a_dry_run_writes_nothing(folder):
    before = folder.write({"a.md": "# A\n"}).snapshot()
    assert "a/a" in folder.ok("adopt", "a.md", "--name", "a", "--dry-run").out
    assert (folder.snapshot(), [path.name for path in folder.path.iterdir()]) == (before, ["a.md"])


def test_adoption_moves_no_other_pin_and_takes_no_default(project):
    project.write({"a.md": "A\n"}).append("fragments/packs/guard.md", "x")
    project.ok("adopt", "a.md", "--name", "a")
    assert [drift.prompt for drift in promptkit.Project.open(project.path).verify().drift] == [
        "builder"
    ]
    assert project.ok("assemble", "--json").json["name"] == "builder"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("a.md --name qa", "a profile 'qa' already"),
        ("a.md --name packs", "is in the way"),
        ("a.md --name core", "is in the way"),
        ("a.md --name ../x", "cannot name a profile"),
        ("empty.md --name p", "the file is empty"),
        ("gone.md --name p", "no such file"),
        ("a.md sub/b.md b.md --name p", "the same name"),
        ("a.md default.md --name p", "cannot be a variant"),
        ("a.md bad.md --name p", "bad.md:2: not valid YAML"),
        ("bad.md a.md --name p", 'tools: "*"'),
    ],
)
def test_a_refusal_writes_nothing(project, arguments, complaint):
    project.write(dict.fromkeys(("a.md", "b.md", "sub/b.md", "default.md"), "Text\n"))
    before = project.write({"empty.md": "", "bad.md": "---\ntools: *\n---\nText\n"}).snapshot()
    result = project.cli("adopt", *arguments.split())
    assert (result.code, complaint in result.err) == (2, True), result.err
    assert project.snapshot() == before


@pytest.mark.parametrize("options", ["--share", "--name a"])
def test_a_dry_run_claims_nothing_as_done(folder, options):
    result = folder.write({"a.md": "Text\n"}).ok("adopt", "a.md", *options.split(), "--dry-run")
    assert "absorb" not in result.out
    assert result.err.endswith("A dry run: 2 files would be written.\n")


def test_the_last_line_counts_what_was_skipped_and_one_note_names_each_bad_header(folder):
    headed = "---\ntools: *\n---\nText\n"
    folder.write({"a.md": headed, "b.md": headed, "c.md": b"\xff"})
    said = folder.ok("adopt", "--share", ".").err
    assert "note: The header of a.md, b.md is kept as bytes." in said
    assert said.endswith("Wrote 7 files, and pinned 2 prompts. Skipped 1.\n")


def test_a_plan_that_would_lose_a_byte_is_not_written(folder, monkeypatch):
    monkeypatch.setattr("promptkit.authoring.editing.outline.split_lines", str.split)
    before = folder.write({"a.md": "two words"}).snapshot()
    assert "would not reassemble exactly" in folder.cli("adopt", "a.md", "--name", "a").err
    assert folder.snapshot() == before


def test_a_family_shares_its_text_and_keeps_its_settings(folder):
    shared, only = ("\n## " + title + "\n\n" + title * 200 + "\n" for title in ("All", "Some"))
    folder.write(
        {
            "main.md": f"---\nmode: all\nsteps: 9\n---\nMain.\n{shared}{only}",
            "gpt.md": f"---\r\n# Kept\r\nsteps: 3\r\nmodel_family:\r\n---\r\nOther.\n{shared}",
            "grok.md": f"---\n{{steps: 4}}\n---\nOther.\n{shared}",
            "bare.txt": f"Bare.\n{only}",
            "README.md": "Not a variant.",
        }
    )
    result = folder.ok("adopt", "main.md", "gpt.md", "grok.md", "bare.txt", "README.md", "--name=p")
    variants = [
        promptkit.load("p", model=f"x/{m}", root=folder.path) for m in ("gpt", "grok", "bare")
    ]
    assert [prompt.settings for prompt in variants] == [{"steps": 3}, {"steps": 4}, {}]
    assert "# Kept\r\n" in folder.read("profiles/p/gpt.md")
    stored = b"".join(data for name, (data, _) in folder.snapshot().items() if "/" in name)
    assert (stored.count(shared.encode()), stored.count(only.encode())) == (1, 1)
    assert "Identical: p@gpt, p@grok\n" in result.out
    assert "Some     default, bare\n" in result.out
    assert "yours to delete: gpt.md, grok.md, bare.txt\n" in result.out


@needs_corpus
class TestRealPrompts:
    @pytest.mark.parametrize("row", REAL_PROMPTS, ids=lambda row: row[2][:8])
    def test_each_comes_back_or_is_refused_with_the_cause(self, folder, row):
        path, oddities = CORPUS / "prompts" / row[0], row[3].split(",")
        result = folder.cli("adopt", path, "--name", "p")
        if "empty" in oddities or "non_utf8" in oddities:
            assert result.code == 2
            assert ("is empty" if "empty" in oddities else "not UTF-8") in result.err
        else:
            assert folder.ok("assemble", "--with-header").data == path.read_bytes()

    def test_at_gives_the_original_fragments(self, folder):
        originals = [data.decode() for data in altimate_fragments().values()]
        options = (f"--at={line}" for line in (8, 57, 73, 83, 89, 101, 117, 190, 214))
        assert list(cut(folder, "".join(originals), *options).values()) == originals

    @needs("end-of-file-fixer")
    def test_end_of_file_fixer_changes_no_fragment(self, folder):
        assert len(cut(folder, b"".join(altimate_fragments().values()))) >= 10
        assert folder.run("end-of-file-fixer", *(folder / "fragments/p").iterdir()).code == 0
        folder.ok("pin", "verify")

    @pytest.mark.parametrize(("family", "size", "most"), [("openagent", 6, 40), ("codex", 7, 80)])
    def test_a_family_takes_half_the_bytes(self, folder, family, size, most):
        if family == "codex":
            files = [CORPUS / "prompts" / row[0] for row in REAL_PROMPTS if "_family" in row[3]]
        else:
            variants = sorted((CORPUS / "oac/.opencode/prompts/core/openagent").glob("[a-z]*.md"))
            files = [CORPUS / "oac/.opencode/agent/core/openagent.md", *variants]
        prompts = folder.ok("adopt", *files, "--name", family, "--json").json["prompts"]
        assert len(prompts) == size
        for prompt, file in zip(prompts, files, strict=True):
            data = file.read_bytes()
            body = data.partition(b"\n---\n")[2] if data.startswith(b"---") else data
            assert folder.ok("assemble", prompt["name"]).data == body
        stored = {n: len(data) for n, (data, _) in folder.snapshot().items() if n[:4] != "pins"}
        assert sum(stored.values()) <= sum(file.stat().st_size for file in files) / 2
        assert sum(name.startswith(f"fragments/{family}/") for name in stored) <= most


def test_a_file_that_the_project_uses_is_not_called_redundant(project):
    project.append("profiles/builder.yaml", "exports: [{path: AGENTS.md}]\n").ok("pin", "update")
    files = ("fragments/core.md", "AGENTS.md", "spare.md")
    result = project.write({"spare.md": "# A\n"}).ok("adopt", *files, "--name", "z", "--json")
    assert result.json["redundant"] == ["spare.md"]


def test_a_lone_profile_is_told_that_it_stops_being_the_default(folder):
    folder.write({"fragments/a.md": "A\n", "profiles/p.yaml": "fragments: [a]", "X.md": "X\n"})
    assert "add `default: true` to profiles/p.yaml" in folder.ok("adopt", "X.md", "--name", "x").err
    assert "default" not in folder.write({"Y.md": "Y\n"}).ok("adopt", "Y.md", "--name", "y").err


def test_a_file_that_an_agent_may_still_read_is_not_called_redundant(folder):
    folder.write({"CLAUDE.md": "# A\n"}).commit()
    result = folder.ok("adopt", "CLAUDE.md", "--name", "a", "--root", "prompts")
    assert "redundant" not in result.out
    assert "add its path, ../CLAUDE.md, to the profile's `exports`" in result.err


def test_line_endings_that_git_made_are_pointed_out(folder):
    folder.write({"a.md": "# A\n"}).commit().write({"a.md": "# A\r\n"})
    assert "core.autocrlf=false" in folder.ok("adopt", "a.md", "--name", "a").err


def test_no_file_that_a_host_or_another_file_reads_is_called_redundant(folder):
    live = ["agents/b.md", ".cursor/x/c.md", "x/CLAUDE.md", "x/d.mdc", "x/imported.md"]
    folder.write({name: f"Text of {n}.\n" for n, name in enumerate(["a.md", "spare.md", *live])})
    folder.write({"named.md": "---\nname: n\n---\nN\n", "notes.txt": "@x/imported.md"}).commit()
    result = folder.ok("adopt", "a.md", "spare.md", "named.md", *live, "--name", "p")
    assert "yours to delete: spare.md\n" in result.out
    assert "adopt them without --name" in result.err
