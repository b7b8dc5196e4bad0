"""`load` fails closed, `select` gates opt-in profiles, and both find the project."""

import json
import pickle

import pytest

import promptkit
from promptkit import PinMismatch, Project, PromptkitError, UnknownPrompt

from support import Folder

RECORD_READS = """
import json, os, sys
import promptkit
reads = []
sys.addaudithook(lambda event, args: event == "open" and reads.append(str(args[0])))
{code}
print(json.dumps([os.path.relpath(path) for path in reads if path.startswith(os.getcwd())]))
"""


def reads(project, code):
    return sorted(project.python("-c", RECORD_READS.format(code=code)).json)


def test_drift_raises_and_names_the_cause(project):
    project.replace("fragments/packs/guard.md", "\n", "\r\n")
    with pytest.raises(PinMismatch, match=r"packs/guard was changed \(line endings changed"):
        promptkit.load("builder", root=project.path)
    assert promptkit.load("qa", root=project.path).name == "qa"


def test_a_changed_permission_raises(project):
    project.replace("fragments/header.md", '"*": ask', '"*": allow')
    with pytest.raises(PinMismatch, match="settings changed"):
        promptkit.load("qa", root=project.path)


def test_no_pin_and_no_lockfile_raise(project):
    project.write({"profiles/new.yaml": "extends: qa"})
    with pytest.raises(PinMismatch, match="new is unpinned"):
        promptkit.load("new", root=project.path)
    (project / "pins/promptkit.lock").unlink()
    with pytest.raises(PinMismatch, match="there is no lockfile"):
        promptkit.load("qa", root=project.path)


def test_an_edit_can_be_tried_without_a_pin(project, monkeypatch):
    project.append("fragments/core.md", "More.\n")
    result = project.ok("assemble")
    assert "More." in result.out
    assert "unpinned" in result.err
    monkeypatch.setenv("PROMPTKIT_UNPINNED", "0")
    with pytest.raises(PinMismatch):
        promptkit.load(root=project.path)
    monkeypatch.setenv("PROMPTKIT_UNPINNED", "1")
    with pytest.warns(UserWarning, match="core was changed") as caught:
        assert promptkit.load(root=project.path).text == result.out
    assert caught[0].filename == __file__


def test_load_reads_only_what_its_prompt_needs(project):
    project.write({"profiles/other.yaml": "{broken", "profiles/qa/v.md": "broken"})
    project.append("profiles/qa.yaml", "exports: [{path: /elsewhere}]")
    (project / "fragments/packs/guard.md").unlink()
    assert reads(project, "promptkit.load('qa')") == [
        "fragments/core.md",
        "fragments/header.md",
        "fragments/packs/finish.txt",
        "pins/promptkit.lock",
        "profiles/builder.yaml",
        "profiles/qa.yaml",
    ]


def test_verify_reads_each_file_once(example):
    expected = sorted(name for name in example.snapshot() if "/." not in name)
    expected = [name for name in expected if not name.startswith("evals")]
    assert reads(example, "assert promptkit.Project.open().verify().ok") == expected


def test_load_imports_nothing_heavy(project):
    code = "import sys, json, promptkit; promptkit.load(); print(json.dumps([*sys.modules]))"
    heavy = {
        "cattrs",
        "typer",
        "filelock",
        "markdown_it",
        "subprocess",
        "openai",
        "promptkit.evals",
    }
    assert heavy.isdisjoint(json.loads(project.python("-c", code).out))


def test_a_project_sees_edits_made_after_it_was_opened(project):
    opened = Project.open(project.path)
    assert opened.verify().ok
    project.append("fragments/core.md", "x")
    assert not opened.verify()


class TestSelect:
    @pytest.fixture
    def gated(self, project):
        project.append("profiles/qa.yaml", "opt_in: MY_QA\n")
        return Project.open(project.path)

    @pytest.mark.parametrize("name", ["qa", "qaa", "QA", "qa@default", "../profiles/qa"])
    def test_an_opt_in_profile_is_unknown_and_not_suggested(self, gated, name):
        with pytest.raises(UnknownPrompt) as raised:
            gated.select(name)
        assert raised.value.problems[0].remedy == "Choose from: builder."

    @pytest.mark.parametrize("value", ["1", "true", "YES"])
    def test_its_variable_enables_it_and_leaves_the_default(self, gated, monkeypatch, value):
        monkeypatch.setenv("MY_QA", value)
        assert (gated.select("qa").name, gated.select().name) == ("qa", "builder")

    @pytest.mark.parametrize("value", ["", "0", "false", "no"])
    def test_other_values_do_not(self, gated, monkeypatch, value):
        monkeypatch.setenv("MY_QA", value)
        with pytest.raises(UnknownPrompt):
            gated.select("qa")

    def test_the_caller_can_enable_it(self, gated):
        assert gated.select("qa", enable=["qa"]).name == "qa"
        assert gated.select(None, enable=["qa"]).name == "builder"
        assert gated.select(None, default="qa").name == "qa"
        assert gated.select("builder", default="qa").name == "builder"
        assert promptkit.load("qa", root=gated.root).name == "qa"

    def test_a_misspelt_enable_is_an_error(self, gated):
        with pytest.raises(UnknownPrompt, match="Did you mean 'qa'"):
            gated.select("builder", enable=["qaa"])

    def test_the_result_is_checked(self, gated, project):
        project.append("fragments/core.md", "x")
        with pytest.raises(PinMismatch):
            gated.select("builder")


class TestRoot:
    def test_from_a_subfolder(self, project):
        assert Folder(project / "a/b").ok("assemble").out == project.ok("assemble").out

    @pytest.mark.parametrize("at", [0, 1, 2])
    def test_the_option_goes_anywhere_and_beats_the_variable(self, project, monkeypatch, at):
        monkeypatch.setenv("PROMPTKIT_ROOT", "nowhere")
        words = ["pin", "verify"]
        words[at:at] = ["--root", "work"]
        assert Folder(project.path.parent).ok(*words).out == "Verified 2 prompts.\n"

    def test_the_variable_beats_the_current_folder(self, project, monkeypatch):
        monkeypatch.setenv("PROMPTKIT_ROOT", "nowhere")
        assert "(from PROMPTKIT_ROOT)" in project.cli("list").err

    def test_pyproject_names_it(self, project):
        parent = Folder(project.path.parent)
        parent.write({"pyproject.toml": '\ufeff[tool.promptkit]\r\nroot = "work"\r\n'})
        Folder(parent / "src").ok("pin", "verify")
        parent.replace("pyproject.toml", "work", "wrok")
        assert "pyproject.toml: tool.promptkit.root: 'wrok' is not" in parent.cli("list").err

    def test_none_is_an_error(self, folder):
        with pytest.raises(PromptkitError, match="not a promptkit project"):
            promptkit.load(root=folder.path)
        assert "promptkit init" in folder.cli("list").err

    def test_suggested_commands_carry_it(self, project):
        project.append("fragments/core.md", "x")
        report = Folder(project.path.parent).cli("pin", "verify", "--root", "work").out
        assert "`promptkit --root work pin update`" in report


def test_the_names_of_fragments_mean_the_same_in_any_locale(project):
    project.write({"fragments/概要/é.md": "É\n"}).append("profiles/qa.yaml", "insert: [概要/é]\n")
    project.ok("pin", "update")
    result = project.python("-m", "promptkit", "pin", "verify", LC_ALL="C", PYTHONUTF8="0")
    assert result.code == 0, result.err
    linted = project.commit().python("-m", "promptkit", "lint", LC_ALL="C", PYTHONUTF8="0")
    assert (linted.code, linted.out) == (0, "Lint passed: 0 errors, 0 warnings.\n"), linted.err
    compared = project.python("-m", "promptkit", "diff", "--exit-code", LC_ALL="C", PYTHONUTF8="0")
    assert compared.code == 0, compared.err


def test_a_prompt_can_be_sent_to_another_process(project):
    prompt = promptkit.load(root=project.path)
    assert pickle.loads(pickle.dumps(prompt)) == prompt
