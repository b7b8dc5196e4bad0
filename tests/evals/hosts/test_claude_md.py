"""What a run says about the parts of a CLAUDE.md that the real Claude Code leaves out."""

import pytest

from evals.hosts.stage import REAL, isolate
from evals.running import add_tests, transcript, trials
from support import needs

pytestmark = [*REAL, needs("claude")]


@pytest.fixture
def play(project, tmp_path_factory, monkeypatch):
    isolate(monkeypatch, tmp_path_factory.mktemp("home"))

    def play(prompt):
        files = {
            "fragments/own.md": prompt,
            "profiles/own.yaml": "fragments: [own]\nexports: [{path: CLAUDE.md}]\n",
            "evals/workspace/docs/here.md": "Be brief.\n",
            "hello.yaml": "conversations: [{replies: [Hello.]}]\n",
        }
        add_tests(project, hello={}).write(files)
        options = ("--profile", "own", "--harness", "claude-code", "--pattern", "hello.yaml")
        (trial,) = trials(project, *options, model=f"script/{project / 'hello.yaml'}")
        return transcript(project, trial)

    return play


def test_an_import_that_the_workspace_lacks_is_named(play):
    left_out = play("@docs/here.md\n@AGENTS.md\nWrite to team@docs.md\n")["not_applied"]
    assert left_out.keys() == {"the import @AGENTS.md", "the prompt's exact bytes"}
    assert left_out["the prompt's exact bytes"].endswith("only outer white space was removed")


def test_a_file_of_comments_alone_is_an_error_that_says_why(play):
    assert "none of it was left" in str(play("<!-- to do -->\n"))
