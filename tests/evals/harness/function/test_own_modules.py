"""Stored trials and evidence end with the project's modules that a function has imported."""

import importlib
import sys

import pytest

from promptkit import evals

from evals.running import add_tests
from support import Folder

AGENT = """\
import importlib, pathlib, sys
from concurrent.futures import ThreadPoolExecutor
HERE = pathlib.Path(__file__).parent
{top}
def agent(chat):
    for _ in chat.turns():
        {inside}
        chat.reply(shop.WORD + chat.prompt.text)
"""
BY_PATH = """\
spec = importlib.util.spec_from_file_location('shop', HERE / 'my-shop.py')
spec.loader.exec_module(shop := importlib.util.module_from_spec(spec))
"""
RUN_PATH = "types.SimpleNamespace(**runpy.run_path(str(HERE / 'my-shop.py')))"
IN_THREAD = "ThreadPoolExecutor().submit(lambda: {}).result()"
SHOP = "WORD = 'Hello'\n"


def set_up(project, files, top="", inside="pass"):
    project.write({"agent.py": AGENT.format(top=top, inside=inside), **files})
    project.write({"evals/suites/core-tests.json": '{"tests": ["a.yaml"]}'})
    return add_tests(project.write({"evals/eval.yaml": "harness: agent.py:agent\n"}), a={})


def counts(project, *options):
    return project.cli("pin", "verify", "--evidence", *options).code == 0


def resumed(project, **options):
    (trial,) = evals.run(root=project.path, reuse=True, **options).trials
    return trial.reused, trial.outcome


@pytest.fixture(autouse=True)
def own_modules_and_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("agent", "shop"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("path", "top", "inside", "more"),
    [
        ("shop.py", "import shop", "pass", {}),
        ("shop.py", "", "import shop", {}),
        ("app/shop.py", "from app import shop", "pass", {}),
        ("app/w.py", "import app as shop", "pass", {"app/__init__.py": "from .w import *"}),
        ("shop.py", "", "shop = importlib.import_module('sh' + 'op')", {}),
        ("my-shop.py", BY_PATH, "pass", {}),
        ("my-shop.py", "import runpy, types", f"shop = {RUN_PATH}", {}),
        ("my-shop.py", "import runpy, types", f"shop = {IN_THREAD.format(RUN_PATH)}", {}),
        ("../lib/shop.py", "sys.path.append(str(HERE.parent / 'lib')); import shop", "pass", {}),
    ],
)
def test_a_module_counts_however_it_is_imported(project, path, top, inside, more):
    set_up(project, {path: SHOP, "unused.py": "", **more}, top, inside)
    repository = Folder(project.path.parent).commit()
    project.ok("eval", "run", "--record")
    repository.commit()
    project.write({"unused.py": "X = 1", path: SHOP.replace("\n", "\r\n")})
    assert (counts(project), resumed(project)) == (True, (True, "passed"))
    project.write({path: SHOP.replace("Hello", "Adieu")})
    assert (counts(project), counts(project, "--staged")) == (False, True)
    assert resumed(project) == (False, "failed")
    repository.commit()
    assert not counts(project, "--staged")


@pytest.mark.parametrize(
    ("names", "is_searched"),
    [
        ("(m.name for m in pkgutil.iter_modules([str(HERE / 'plugins')]))", True),
        ("(file.stem for file in (HERE / 'plugins').glob('*.py'))", True),
        (IN_THREAD.format("[file.stem for file in HERE.glob('plugins/*.py')]"), True),
        ("['a']", False),
    ],
)
def test_a_new_module_counts_in_a_folder_that_was_searched(project, names, is_searched):
    load = "shop = importlib.import_module('plugins.' + name)"
    top = f"import pkgutil\nfor name in {names}: {load}"
    set_up(project, {"plugins/a.py": SHOP}, top).commit().ok("eval", "run", "--record")
    assert counts(project.commit(), "--staged")
    project.write({"plugins/b.py": SHOP}).commit()
    found = counts(project), counts(project, "--staged"), resumed(project)[0]
    assert found == (not is_searched,) * 3


@pytest.mark.parametrize("path", [".venv/lib/site-packages/shop.py", "shop.py"])
def test_an_installed_or_ignored_module_does_not_count(project, path):
    sys.path.append(str((project / path).parent))
    set_up(project, {path: SHOP, ".gitignore": "/shop.py"}, "import shop").commit()
    project.ok("eval", "run", "--record")
    assert counts(project.append(path, "X = 1\n"))


def test_an_edit_during_the_trial_that_loads_it_is_not_recorded(project):
    edit = "shop = importlib.import_module('shop'); (HERE / 'shop.py').write_text('WORD = 1')"
    set_up(project, {"shop.py": SHOP}, inside=edit).ok("eval", "run", "--record")
    assert not counts(project)


@pytest.mark.parametrize("ran_before", [False, True])
def test_a_module_that_was_edited_since_its_import_is_not_recorded(project, ran_before):
    set_up(project, {"shop.py": SHOP + "def f(): return 1\n"}, "import shop")
    sys.path.append(str(project.path))
    agent = importlib.import_module("agent").agent
    if ran_before:
        evals.run(root=project.path, harness=agent, record=True)
        assert counts(project)
    project.replace("shop.py", *(("Hello", "Adieu") if ran_before else ("1", "2")))
    assert evals.run(root=project.path, harness=agent, record=True).ok
    assert not counts(project)


def test_rounds_start_anew_after_an_edit(project):
    set_up(project, {"shop.py": SHOP}, "shop = importlib.import_module('shop')")

    def reused():
        result = evals.compare("builder", "qa", root=project.path, decide=True, max_trials=2)
        return result.candidate.reused

    assert [reused(), reused()] == [0, 1]
    project.append("shop.py", "X = 1\n")
    assert reused() == 0


@pytest.mark.parametrize("command", ["[python, server.py]", "[python, -m, server]"])
def test_what_an_mcp_server_imports_counts_too(project, command):
    set_up(
        project, {"shop.py": SHOP, "evals/server.py": "import db", "evals/db.py": ""}, "import shop"
    )
    project.append("evals/eval.yaml", f"mcp_servers: {{s: {{command: {command}}}}}")
    project.ok("eval", "run", "--record")
    assert (counts(project), counts(project.append("evals/db.py", "X = 1"))) == (True, False)


def test_a_function_that_reads_no_model_has_evidence_until_another_is_offered(project):
    set_up(project, {"shop.py": SHOP}, "import shop").append("evals/eval.yaml", "model: x/a\n")
    project.ok("eval", "run", "--record")
    assert counts(project)
    project.replace("evals/eval.yaml", "x/a", "x/b")
    assert not counts(project)
