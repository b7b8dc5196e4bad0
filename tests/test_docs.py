"""Runs the examples in the README and docs/.

Each page runs from top to bottom in a new git repository that holds the example project, or in
an empty folder if it has the comment `<!-- starts empty -->`. By a block's info string:

- `console`: each `$` command is run. It must print what follows it, where `...` stands for
  anything, and exit 0, or as a trailing `# exits N` says.
- `console recorded` shows a run on a real model. Its command must pass with `--dry-run`, and
  each hash of a prompt in its output must be that of a prompt in the working tree or in `HEAD`.
  A recorded `prove` is run on the loopback server instead, and must give the verdict shown.
- `python` is run, and `pycon` is run by doctest.
- anything with `title="PATH"` is written to that path.

The OpenAI and Anthropic SDKs are pointed at a loopback server.
"""

import doctest
import itertools
import re

import pytest
from markdown_it import MarkdownIt

from servers import call
from support import CHECKOUT, needs

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
NOTES = [CHECKOUT / "CHANGELOG.md", *sorted((CHECKOUT / "tests/benchmarks").glob("*.md"))]


def run_console(folder, block):
    for command, expected in re.findall(r"(?ms)^\$ (.*?)(?<!\\)\n(.*?)(?=^\$ |\Z)", block):
        result = folder.run("bash", "-c", f"exec 2>&1; {command}")
        exits = re.search(r"# exits (\d)$", command)
        assert result.code == (int(exits[1]) if exits else 0), f"$ {command}\n{result.out}"
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        matches = doctest.OutputChecker().check_output(expected, result.out, flags)
        assert matches, f"$ {command}\n{result.out}"


def check_recorded(folder, block):
    command = block.partition("\n")[0]
    if verdict := re.search(r"(?m)^\S+: (worse|no-worse)$", block):
        run_console(folder, f"{command}\n...\n{verdict[0]}\n...\n")
        return
    run_console(folder, f"{command} --dry-run\n...\n")
    for prompt, shown in re.findall(r"(\S+) \(([0-9a-f]{12})\b", block):
        assert folder.ok("assemble", prompt, "--json").json["sha256"].startswith(shown)


def run_page(folder, text):
    if "<!-- starts empty -->" not in text:
        folder.ok("init")
        folder.commit()
    for block in (token for token in MarkdownIt().parse(text) if token.type == "fence"):
        if title := re.search(r'title="(.+)"', block.info):
            folder.write({title[1]: block.content})
        elif block.info == "console":
            run_console(folder, block.content)
        elif block.info == "console recorded":
            check_recorded(folder, block.content)
        elif block.info in ("python", "pycon"):
            script = folder.path.parent / "example.txt"
            script.write_text(block.content, "utf-8")
            runner = ("-m", "doctest", "-o", "ELLIPSIS") if block.info == "pycon" else ()
            result = folder.python(*runner, script)
            assert result.code == 0, result.out + result.err


def rate(request):
    """Stands in for the tutorial's model."""
    label = "good" if request.said[0].startswith(("Great", "Lovely", "Works")) else "bad"
    return label if label in request.system else "Positive"


def serve_customer(request):
    """Stands in for the customer and the support agent of conversations.md."""
    if not request.tools:
        return ("Cancel my order.", "It is number 7.", "###STOP###")[len(request.said) - 1]
    if len(request.said) == 1:
        return "Which order?"
    if not request.results:
        return call("get_status", order=7)
    if "shipped" in request.results[0] and "Never cancel" in request.system:
        return "It has shipped."
    return "Cancelled." if request.results[1:] else call("cancel", order=7)


@needs("bash")
@needs("git")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_as_shown(folder, server, page, monkeypatch):
    if page.name == "tutorial.md":
        server.models, server.answer = ["smol"], rate
        monkeypatch.setenv("OLLAMA_BASE_URL", server.url)
    if page.name == "conversations.md":
        server.models, server.answer = ["gpt-5.5"], serve_customer
    run_page(folder, page.read_text("utf-8"))
    if page.name == "production.md":
        expected = folder.ok("assemble", "dated", "--set", "today=2030-01-31").out
        assert [request.system for request in server.requests] == [expected, expected]
        static = expected.partition("2030")[0]
        anthropic, openai = (request.body for request in server.requests)
        assert [b["text"] for b in anthropic["system"] if "cache_control" in b] == [static]
        blocks = openai["input"][0]["content"]
        assert [b["text"] for b in blocks if "prompt_cache_breakpoint" in b] == [static]


@needs("bash")
@pytest.mark.parametrize(
    "block", ["console\n$ echo yes\nno", "console\n$ false", "pycon\n>>> 1\n2", "python\nassert 0"]
)
def test_a_wrong_example_fails(folder, block):
    with pytest.raises(AssertionError):
        run_page(folder, f"<!-- starts empty -->\n```{block}\n```\n")


@needs("bash")
@needs("git")
@pytest.mark.parametrize(
    "block", ["--pattern gone.yaml", "--model script/evals/script.yaml\nbuilder (0123456789ab) on"]
)
def test_an_outdated_recording_fails(folder, block):
    with pytest.raises(AssertionError):
        run_page(folder, f"```console recorded\n$ promptkit eval run {block}\n```\n")


def anchors(page):
    """The ids that GitHub gives the page's headings."""
    found, tokens = [], MarkdownIt().parse(page.read_text("utf-8"))
    for opening, heading in itertools.pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            found.append(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-"))
    return {f"{name}-{n}" if n else name for name in found for n in range(found.count(name))}


def broken_links(page):
    for token in MarkdownIt().parse(page.read_text("utf-8")):
        for child in token.children or ():
            link = child.attrs.get("href") or child.attrs.get("src")
            if link and not link.startswith(("http:", "https:")):
                path, _, anchor = link.partition("#")
                target = page.parent / path if path else page
                if not target.exists() or (anchor and anchor not in anchors(target)):
                    yield link


@pytest.mark.parametrize("page", PAGES + NOTES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "a.md"
    links = "[](#the-evalyaml) [](a.md#the-evalyaml) [](#code) [](a.md#gone) ![](b.png)"
    page.write_text(f"# The `eval.yaml`\n\n```\n# code\n```\n\n{links}\n")
    assert list(broken_links(page)) == ["#code", "a.md#gone", "b.png"]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
