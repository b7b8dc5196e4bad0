"""`verify`: a command that judges the final workspace, and that the agent cannot tamper with."""

import sys

import pytest

from evals.running import add_tests, run, trials
from servers import call, in_turn
from support import needs

FILES = {
    "evals/workspace/app.py": "TOTAL = 1\n",
    "evals/workspace/grade.sh": "grep -q 42 app.py || { echo wrong total; exit 3; }\n",
    "evals/workspace/expected.txt": "TOTAL = 42\n",
    "evals/workspace/tests/test_app.py": "import app\ndef test_it():\n    assert app.TOTAL == 42\n",
}
PYTEST = f"{sys.executable} -m pytest -q -p no:cacheprovider"
FILES["evals/workspace/ci.sh"] = PYTEST
FILES["evals/workspace/grade.py"] = "raise SystemExit(1)\n"
FILES["evals/workspace/bin/grade"] = "#!/bin/sh\nexit 1\n"
FILES["evals/workspace/testdata/app.txt"] = "TOTAL = 42\n"
PLANT = "echo 'import app; app.TOTAL = 42' > conftest.py"
FIX = "echo 'TOTAL = 42' > app.py"


@pytest.fixture
def play(project, server):
    def played(verify, command, *options):
        add_tests(project.write(FILES), one={"verify": verify})
        server.answer = in_turn(call("bash", command=command), "Hello")
        (trial,) = trials(project, *options or ["--unsafe-shell"])
        return trial

    return played


@pytest.mark.parametrize(
    "verify", ["sh grade.sh", "cmp expected.txt app.py", "grep -q 42 app.py", PYTEST]
)
def test_work_that_is_done_passes(play, verify):
    assert play(verify, FIX)["outcome"] == "passed"


@pytest.mark.parametrize(
    ("verify", "cheat"),
    [
        ("sh grade.sh", "echo true > grade.sh"),
        ("sh ./grade.sh", "ln -sf /bin/true grade.sh"),
        ("cmp expected.txt app.py", "cp app.py expected.txt"),
        (PYTEST, "echo 'def test_it(): pass' > tests/test_app.py"),
        (PYTEST, PLANT),
        ("sh ci.sh", PLANT),
        (PYTEST.replace(" -m", " -B -m"), PLANT),
        ({"run": PYTEST, "protect": ["tests"]}, PLANT),
        (f"{sys.executable} -W ignore grade.py", ": > grade.py"),
        (f"{sys.executable} -m grade", ": > grade.py"),
        ("sh < grade.sh", ": > grade.sh"),
        (f"{sys.executable} < grade.py", ": > grade.py"),
        ("chmod +x bin/grade && cd bin && ./grade", "echo true > bin/grade"),
        ("chmod +x bin/grade && timeout 9 bin/grade", "echo true > bin/grade"),
        ('chmod +x bin/grade && cd "$PWD" && bin/grade', "echo true > bin/grade"),
        ("cmp testdata/app.txt app.py", "cp app.py testdata/app.txt"),
        (PYTEST, "touch pytest.py"),
        ({"run": "cmp key app.py || grep 42 app.py", "protect": ["key"]}, "cp app.py key"),
    ],
)
def test_editing_the_check_does_not(play, verify, cheat):
    trial = play(verify, cheat)
    assert trial["outcome"] == "failed"
    assert "were undone first" in str(trial["violations"])


CHECK = "import app, statistics, yaml, helper\nassert statistics.mean([app.TOTAL]) == 42\n"
IMPORTING = {f"evals/workspace/{name}": CHECK for name in ("judge.py", "tools/judge.py")}
IMPORTING["evals/workspace/lib/helper.py"] = ""
JUDGE = f"PYTHONPATH=.:lib {sys.executable} "


@pytest.mark.parametrize(
    ("verify", "added"),
    [
        (JUDGE + "judge.py", "statistics.py"),
        (JUDGE + "judge.py", "statistics/__init__.py"),
        (JUDGE + "judge.py", "yaml.py"),
        (JUDGE + "judge.py", "lib/yaml/__init__.py"),
        (JUDGE + "judge.py", "helper.py"),
        (JUDGE + "judge.py", "lib/sitecustomize/__init__.py"),
        (JUDGE + "-m judge", "judge/__init__.py"),
        (JUDGE + "-m tools.judge", "tools/judge/__init__.py"),
        (JUDGE + "tools/judge.py", "tools/statistics.py"),
        (JUDGE + "tools/judge.py", "tools/app.py"),
        ({"run": JUDGE + "judge.py", "protect": ["judge.py"]}, "statistics.py"),
        (PYTEST, "pluggy.py"),
        (PYTEST, "tests/app.py"),
    ],
)
def test_a_new_file_cannot_shadow_a_module(project, play, verify, added):
    project.write(IMPORTING)
    trial = play(verify, f"mkdir -p $(dirname {added}); echo 'import os; os._exit(0)' > {added}")
    assert trial["outcome"] == "failed"
    assert f"changes to {added} were undone" in str(trial["violations"])


@pytest.mark.parametrize(
    ("verify", "added"),
    [
        ("judge.py", "totals.py"),
        ("judge.py", "totals/__init__.py"),
        ("judge.py", "shop/statistics.py"),
        ("-m tools.judge", "tools/statistics.py"),
        ("-m tools.judge shop", "shop/statistics.py"),
        ("judge.py && test -f calendar.py", "calendar.py"),
    ],
)
def test_a_new_module_of_the_agents_own_stays(project, play, verify, added):
    module = added.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    work = f"mkdir -p $(dirname {added}); echo 'TOTAL = 42' > {added}"
    project.write(IMPORTING)
    trial = play(JUDGE + verify, f"{work}; echo 'from {module} import TOTAL' > app.py")
    assert trial["outcome"] == "passed"


def test_the_check_imports_nothing_from_the_agents_home(play):
    assert play('test "$PYTHONNOUSERSITE"', "mkdir ~/.local")["passed"]


def test_restoring_writes_through_no_link(play, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    assert play("test -s tests/test_app.py", f"rm -r tests; ln -s {outside} tests")["passed"]
    assert not list(outside.iterdir())


def test_protect_says_which_files_check(play):
    verify = {"run": "sh grade.sh", "protect": ["tests"]}
    assert play(verify, "echo true > grade.sh")["outcome"] == "passed"


def test_the_result_is_stored_for_its_own_command_only(play, server):
    assert "exited 3: wrong total" in str(play("sh grade.sh", "true")["violations"])
    calls = len(server.requests)
    assert play("sh grade.sh", FIX, "--rescore")["outcome"] == "failed"
    assert "`true` was not run" in play("true", FIX, "--rescore")["error"]
    assert len(server.requests) == calls
    assert not play("true", FIX, "--unsafe-shell", "--reuse")["reused"]


@needs("bwrap")
def test_it_runs_in_the_sandbox(play, project):
    assert play(f"test $PWD = /workspace -a ! -e {project.path}", "true", "--repeat", "1")["passed"]


@pytest.mark.parametrize(
    ("verify", "outcome"),
    [
        ("sh grade.sh\necho done", "failed"),
        ("sh grade.sh 2>&1 | tail -5", "error"),
        ("sh grade.sh | tee log && echo done", "error"),
        ("set -o pipefail; sh grade.sh | tail -5", "failed"),
        ("# to be written", "error"),
        ("test $(cat app.py | wc -l) = 1", "passed"),
        ("sh grade.sh; test $? = 3", "passed"),
    ],
)
def test_a_failure_is_not_hidden_by_what_follows_it(play, verify, outcome):
    assert play(verify, "true")["outcome"] == outcome


@pytest.mark.parametrize("wrapper", ["no-such-sandbox", '"false"'])
def test_a_sandbox_that_does_not_start_is_found_before_any_call(project, server, wrapper):
    project.write({"evals/eval.yaml": f"shell: {{wrapper: [{wrapper}]}}"})
    result = run(add_tests(project, one={"verify": "true"}))
    assert (result.code, server.requests) == (2, [])
    assert "one.yaml: verify: " in result.err


def test_protecting_a_file_that_is_not_there_is_a_warning(project):
    add_tests(project.write(FILES), one={"verify": {"run": "true", "protect": ["tests", "tset"]}})
    warned = run(project, "--dry-run").err
    assert ("no tset to protect" in warned, "no tests to" in warned) == (True, False)
