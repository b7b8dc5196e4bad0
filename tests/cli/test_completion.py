"""A shell completes commands, options and the project's names."""

import shutil

import pytest

from support import CHECKOUT, Folder, needs


@pytest.fixture
def complete(project, monkeypatch):
    project.write({"profiles/qa/small.md": "---\nmodel_family: small\n---\nShort.\n"})
    shutil.copytree(CHECKOUT / "tests/fixtures/pack-v1", project.path, dirs_exist_ok=True)

    def offered(line, folder=project):
        monkeypatch.setenv("_PROMPTKIT_COMPLETE", "complete_bash")
        monkeypatch.setenv("COMP_WORDS", f"promptkit {line}")
        monkeypatch.setenv("COMP_CWORD", str(line.count(" ") + 1))
        result = folder.cli()
        assert result.err == ""
        return result.out.split()

    return offered


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sch", ["schema"]),
        ("eval abl", ["ablate"]),
        ("pin verify --sta", ["--staged"]),
        ("schema p", ["profile"]),
        ("assemble ", ["builder", "qa", "qa@small"]),
        ("stats q", ["qa", "qa@small"]),
        ("pin update qa b", ["builder"]),
        ("diff --only qa@", ["qa@small"]),
        ("variant use ", ["builder", "qa"]),
        ("eval run --profile b", ["builder"]),
        ("eval compare builder q", ["qa", "qa@small"]),
        ("eval ablate b", ["builder"]),
        ("pack update ", ["safety"]),
    ],
)
def test_offers(complete, line, words):
    assert complete(line) == words


def test_follows_root_and_is_silent_outside_a_project(complete, project, tmp_path):
    outside = Folder(tmp_path / "outside")
    assert complete("assemble b", outside) == []
    assert complete(f"--root {project.path} assemble b", outside) == ["builder"]
    assert complete(f"assemble --root {project.path} b", outside) == ["builder"]


def test_a_name_that_a_shell_would_expand_is_not_offered(complete, project):
    project.write({"profiles/b$HOME.yaml": "extends: qa\n"})
    assert complete("assemble b") == ["builder"]


@needs("bash")
def test_the_printed_script_works_in_bash(project):
    script = """promptkit --show-completion > script; . ./script
    COMP_WORDS=(promptkit assemble bu) COMP_CWORD=2
    _promptkit_completion promptkit; echo "${COMPREPLY[@]}"
    """
    assert project.run("bash", "-c", script).out == "builder\n"
