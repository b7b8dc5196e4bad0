"""`pin verify` starts without Typer, and does the same as with it."""

import pytest

LIST_MODULES = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from promptkit.cli import main
main()
"""


def test_the_commit_hook_imports_only_what_it_needs(project):
    result = project.commit().python("-c", LIST_MODULES, "pin", "verify", "--staged", "--root", ".")
    assert result.out == "Verified 2 prompts in git's index.\n"
    assert {"typer", "cattrs", "filelock", "tree_sitter"}.isdisjoint(result.err.split())


@pytest.mark.parametrize(
    "files",
    [{}, {"fragments/core.md": "Other.\n"}, {"profiles/qa.yaml": "extends: nothing\n"}],
    ids=["clean", "drift", "broken"],
)
def test_it_does_the_same_either_way(project, files):
    project.write(files)
    through_typer = project.cli("pin", "verify", "--root=.")
    assert project.cli("pin", "verify", "--root", ".") == through_typer
    assert project.cli("--root", ".", "pin", "verify") == through_typer


@pytest.mark.parametrize("extra", [["--root"], ["--stage"], ["builder"]])
def test_a_wrong_option_is_still_refused(project, extra):
    assert project.cli("pin", "verify", *extra).code == 2
