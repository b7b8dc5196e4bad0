"""`pytest --promptkit`, in a real pytest."""

import re
from xml.etree import ElementTree

import pytest

from evals.running import add_tests
from evals.skilled import make_skills
from support import Folder

OWN_TEST = {"test_own.py": "def test_own():\n    pass\n"}
WRONG = {"prompt": "Sum?", "answer": {"number": 42}}


def outcomes(project, *options):
    """The failure text of each item by name, which is None for one that passed."""
    result = project.python("-m", "pytest", "--junitxml=report.xml", *options)
    items = ElementTree.parse(project / "report.xml").iter("testcase")
    return {item.get("name"): item.findtext("failure") for item in items}, result.out


@pytest.fixture
def tests(project, server):
    return add_tests(project.write(OWN_TEST), greets={}, sums=WRONG, other={"prompt": "Hey"})


def test_the_pin_check_and_each_test_are_items_of_one_run(tests, server):
    tests.append("fragments/core.md", "Drift.")
    found, out = outcomes(tests, "--promptkit", "--promptkit-model=openai/m", "-k", "not other")
    assert found.keys() == {"test_own", "pins", "greets.yaml", "sums.yaml"}
    assert (found["test_own"], found["greets.yaml"]) == (None, None)
    assert "promptkit pin update" in found["pins"]
    assert "wrong-answer: the answer 'Hello" in found["sums.yaml"]
    assert (len(server.requests), len(tests.ok("eval", "report", "--json").json["runs"])) == (2, 1)
    assert "builder on openai/m: 1 of 2 trials passed" in out


def test_evals_that_cannot_start_fail_and_stop_no_other_test(tests):
    found, _ = outcomes(tests, "--promptkit")
    assert (found["test_own"], found["pins"]) == (None, None)
    assert "no model to run builder on" in found["plan"]


def test_without_the_flag_nothing_of_promptkit_is_loaded(tests):
    check = "import sys\ndef test_own():\n    assert 'pytest_promptkit' in sys.modules\n"
    tests.write({"test_own.py": check + "    assert 'promptkit' not in sys.modules\n"})
    assert outcomes(tests)[0] == {"test_own": None}


def test_an_assertion_on_a_run_prints_every_finding(tests):
    add_tests(tests, **{f"t{n}": WRONG | {"answer": f"Answer {n}"} for n in range(5)})
    body = "run = promptkit.evals.run(model='openai/m')\n    assert run.ok, run\n"
    found, out = outcomes(
        tests.write({"test_own.py": f"import promptkit\ndef test_own():\n    {body}"})
    )
    assert "2 of 8 trials passed" in found["test_own"]
    assert all(f"is not 'Answer {n}'" in out for n in range(5))


ROWS = {"prompt": "{{ question }}", "dataset": "rows.csv"}
ROW = "promptkit::evals::rows.yaml[1]"


@pytest.fixture
def rows(tests):
    table = "id,question\n1,One\n10,Ten\na b::c,Odd\n"
    files = {"evals/tests/rows.csv": table, "pytest.ini": "", "own/test_a.py": "def test_a(): ..."}
    return add_tests(tests.write(files), rows=ROWS)


def selecting(project, server, *arguments):
    """The names of the items that ran, and what the model was asked."""
    server.requests.clear()
    found, _ = outcomes(project, "--promptkit", "--promptkit-model=openai/m", *arguments)
    return {*found}, sorted(request.body["input"][-1]["content"] for request in server.requests)


@pytest.mark.parametrize(
    ("arguments", "names", "asked"),
    [
        (["test_own.py::test_own", "own"], {"test_own", "test_a"}, []),
        ([ROW, "promptkit::pins", "own"], {"rows.yaml[1]", "pins", "test_a"}, ["One"]),
        (["promptkit::qa::rows.yaml[a b::c]"], {"rows.yaml[a b::c]"}, ["Odd"]),
        ([".", "-k", ROW], {"rows.yaml[1]"}, ["One"]),
        (
            ["promptkit::evals::rows.yaml", "--deselect", ROW],
            {"rows.yaml[10]", "rows.yaml[a b::c]"},
            ["Odd", "Ten"],
        ),
    ],
)
def test_only_what_is_named_is_run(rows, server, arguments, names, asked):
    assert selecting(rows, server, *arguments) == (names, asked)


def test_a_failure_is_run_again_by_its_printed_id_and_by_last_failed(rows, server):
    below = Folder(rows / "own")
    _, out = outcomes(below, "--promptkit", "--promptkit-model=openai/m")
    (printed,) = re.findall(r"(?m)^FAILED (\S+)", out)
    assert printed == "../promptkit::evals::sums.yaml"
    assert selecting(below, server, printed) == ({"sums.yaml"}, ["Sum?"])
    assert selecting(rows, server, "--lf") == ({"sums.yaml"}, ["Sum?"])


def test_an_id_that_names_nothing_is_refused(rows, server):
    options = ("--promptkit", "--promptkit-model=openai/m")
    result = rows.python("-m", "pytest", *options, ROW, "promptkit::evals::rows")
    assert (result.code, server.requests) == (pytest.ExitCode.USAGE_ERROR, [])
    assert "not found: promptkit::evals::rows\n" in result.err


@pytest.mark.parametrize("name", ["flow:plan", "skills/deploy"])
def test_a_prompt_in_place_is_tested_by_its_name(folder, server, name):
    files = {".claude/commands/deploy.md": "Ship.", ".claude/x.md": "---\nname: flow:plan\n---\nA"}
    project = add_tests(make_skills(folder, files=files), greets={})
    found, _ = outcomes(project, "--promptkit", f"--promptkit-profile={name}")
    # The test whose `agent` is `deploy` stays with that skill, though a clash lengthens its name.
    assert bool(found.pop("day.yaml", None)) == (name == "skills/deploy")
    assert found == {"pins": None, "greets.yaml": None}
