import pytest

from evals.importing.recorded import SESSIONS, imported

SHOP = "# Shop\n\n<!-- for editors -->\nAsk before you change a file.\n"
CLAUDE, CODEX = SESSIONS / "claude-code/dialogs.jsonl", SESSIONS / "codex/dialogs.jsonl"


def pin(project, text):
    """The commit that pins this text."""
    project.write({"fragments/shop.md": text}).ok("pin", "update")
    project.commit()
    return project.git("rev-parse", "HEAD").strip()


@pytest.fixture
def shop(project):
    return project.write(
        {
            "fragments/books.md": "You keep the books of a shop.\n",
            "profiles/books.yaml": "fragments: [books]\n",
            "profiles/shop.yaml": "fragments: [shop]\nexports: [{path: CLAUDE.md, format: text}]\n",
        }
    )


def ran_on(project, source):
    return {
        found["file"]: (
            found["exact"],
            [(m["prompt"], m["pinned_by"][0]["id"]) for m in found["matches"]],
        )
        for found in imported(project, source)["ran_on"]
    }


def test_the_pin_and_commit_are_named_after_the_prompt_has_moved_on(shop):
    first = pin(shop, SHOP)
    second = pin(shop, SHOP.replace("Ask", "Always ask"))
    books = {None: (True, [("books", first)])}
    assert ran_on(shop, CODEX) == books | {"AGENTS.md": (True, [("shop", first)])}
    assert ran_on(shop, CODEX.with_stem("early"))["AGENTS.md"] == (True, [("shop", first)])
    assert ran_on(shop, CLAUDE) == books | {"CLAUDE.md": (False, [("shop", first)])}
    shown = shop.ok("eval", "import", CLAUDE).out
    assert f"pinned by {first[:12]} on " in shown
    assert f"replaced by {second[:12]}), apart from comments and white space" in shown
    trial = imported(shop, CLAUDE)["id"]
    assert "the system prompt is books (" in shop.ok("eval", "show", trial).out


def test_versions_that_claude_code_would_send_alike_are_all_named(shop):
    commits = {pin(shop, SHOP), pin(shop, "# Shop\n\nAsk before you change a file.")}
    assert ran_on(shop, CLAUDE)["CLAUDE.md"][0] is False
    assert {commit for _, commit in ran_on(shop, CLAUDE)["CLAUDE.md"][1]} == commits
    assert "CLAUDE.md is one of shop (" in shop.ok("eval", "import", CLAUDE).out


def test_another_text_is_given_no_pin(shop):
    pin(shop, SHOP + "Be quick.\n")
    assert "CLAUDE.md is no prompt that this project has" in shop.ok("eval", "import", CLAUDE).out
    assert ran_on(shop, CODEX)["AGENTS.md"] == (False, [])


def test_the_pin_of_a_file_in_place_is_named(folder):
    folder.write({"CLAUDE.md": SHOP}).commit().ok("adopt", "CLAUDE.md")
    first = folder.commit().git("rev-parse", "HEAD").strip()
    folder.replace("CLAUDE.md", "Ask", "Always ask")
    folder.ok("pin", "update")
    assert ran_on(folder.commit(), CLAUDE)["CLAUDE.md"] == (False, [("CLAUDE", first)])
