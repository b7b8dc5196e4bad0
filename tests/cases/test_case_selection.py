import json
import os

import pytest

from promptkit.cases.selection import select_cases
from promptkit.cases.validation import unmet_expectations, validate_paths
from promptkit.errors import PromptkitError
from promptkit.evals.scoring import score

from evals.transcripts import agent, case, transcript, user
from support import CORPUS, needs_corpus

TEST = "prompt: Say hi.\nbehavior: {mustContain: [hi]}\n"
NOT_A_TEST = "name: [\n"


def suite(*tests, **keys):
    return json.dumps({"tests": tests} | keys, indent="\t")


@pytest.fixture
def evals(folder):
    return folder.write(
        {
            "eval.yaml": "model: a/b\n",
            "workspace/ci.yaml": NOT_A_TEST,
            "results/old.yaml": NOT_A_TEST,
            "config/config.yaml": "agent: builder\n",
            "tests/_archive/old.yaml": NOT_A_TEST,
            "tests/a.yaml": TEST + "tags: [Smoke]\n",
            "tests/results/a.yml": TEST + "tags: slow, nightly\n",
            "tests/results/deep/c.yaml": TEST + "colour: red\n",
            "suites/quick.json": suite("results\\a.yml", "./a.yaml"),
            "config/core-tests.json": suite({"id": 1, "path": "a.yaml", "priority": "high"}),
        }
    )


def keys(folder, **choice):
    return [test.key for test in select_cases(folder.path, **choice).cases]


@pytest.mark.parametrize(
    ("choice", "selected"),
    [
        ({}, ["a.yaml", "results/a.yml", "results/deep/c.yaml"]),
        ({"suite": "quick"}, ["results/a.yml", "a.yaml"]),
        ({"suite": "core"}, ["a.yaml"]),
        ({"pattern": "*.yaml"}, ["a.yaml"]),
        ({"pattern": "**/a.*"}, ["a.yaml", "results/a.yml"]),
        ({"pattern": "results"}, ["results/a.yml", "results/deep/c.yaml"]),
        ({"tags": ["smoke", "nightly"]}, ["a.yaml", "results/a.yml"]),
        ({"suite": "quick.json", "pattern": "results/**"}, ["results/a.yml"]),
    ],
)
def test_suites_patterns_and_tags_narrow_the_tests(evals, choice, selected):
    assert keys(evals, **choice) == selected


def test_the_tests_folder_itself_gives_the_same_tests(evals):
    assert select_cases(evals / "tests").cases == select_cases(evals.path).cases


def test_a_plain_folder_never_runs_its_settings_workspace_or_results(folder):
    others = dict.fromkeys(("eval.yaml", "workspace/a.yaml", "results/a.yaml"), NOT_A_TEST)
    assert keys(folder.write({"b/a.YAML": TEST} | others)) == ["b/a.YAML"]


def test_a_linked_folder_is_read_once(folder):
    folder.write({"shared/a.yaml": TEST, "tests/b.yaml": TEST})
    (folder / "tests/shared").symlink_to(folder / "shared")
    (folder / "tests/loop").symlink_to(folder / "tests")
    assert keys(folder) == ["b.yaml", "shared/a.yaml"]


def test_only_selected_files_are_read_and_all_the_bad_ones_are_reported(evals):
    evals.write({"tests/x.yaml": NOT_A_TEST, "tests/y.yaml": b"\xff"})
    assert keys(evals, suite="core") == keys(evals, pattern="a.yaml") == ["a.yaml"]
    with pytest.raises(PromptkitError, match=r"(?s)x\.yaml.*y\.yaml"):
        keys(evals)


def test_warnings_come_from_the_suite_and_its_tests(evals):
    entries = "results/deep/c.yaml", "results/deep/c.yaml", {"path": "z.yaml", "required": False}
    evals.write({"suites/odd-tests.json": suite(*entries, totalTests=9)})
    selection = select_cases(evals.path, suite="odd")
    assert (selection.suite, len(selection.cases)) == ("odd-tests", 1)
    assert [w.key for w in selection.warnings] == ["tests[1]", "tests[2]", "totalTests", "colour"]


def test_a_test_left_beside_the_tests_folder_is_a_warning(evals):
    evals.write({"stray.yaml": TEST})
    assert "stray.yaml: is outside tests/" in str(select_cases(evals.path).warnings[0])


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({"suite": "quik"}, "Did you mean 'quick'"),
        ({"suite": "typo"}, r"(?s)typo\.json:3.*Did you mean 'a.yaml'"),
        ({"suite": "empty"}, "lists no tests"),
        ({"tags": ["smoke", "nigthly"]}, "Did you mean 'nightly'"),
        ({"pattern": "zzz*"}, "no test matches"),
        ({"pattern": "/a.yaml"}, "not a usable pattern"),
    ],
)
def test_a_choice_that_selects_nothing_is_an_error(evals, choice, words):
    evals.write({"suites/typo.json": suite("a.yml"), "suites/empty.json": suite()})
    with pytest.raises(PromptkitError, match=words):
        keys(evals, **choice)


@pytest.mark.parametrize(("name", "words"), [("", "holds no tests"), ("gone", "no such folder")])
def test_a_folder_without_tests_is_an_error(folder, name, words):
    with pytest.raises(PromptkitError, match=words):
        select_cases(folder / name)


def test_validation_reports_on_every_file_whatever_the_others_hold(evals):
    evals.write({"tests/0.yaml": NOT_A_TEST, "suites/bad.json": suite("z.yaml")})
    (evals / "empty").mkdir()
    reports = validate_paths([evals / "gone.yaml", evals / "empty", evals.path, evals / "tests"])
    assert [(os.path.relpath(r.path, evals.path), r.ok) for r in reports] == [
        ("gone.yaml", False),
        ("empty", False),
        ("config/core-tests.json", True),
        ("suites/bad.json", False),
        ("suites/quick.json", True),
        ("tests/0.yaml", False),
        ("tests/a.yaml", True),
        ("tests/results/a.yml", True),
        ("tests/results/deep/c.yaml", True),
    ]


def test_validation_warns_of_a_rule_that_it_does_not_know(folder):
    folder.write({"a.yaml": TEST + "expectedViolations: [{rule: mine, shouldViolate: false}]"})
    [report] = validate_paths([folder / "a.yaml"])
    assert (report.ok, [p.message for p in report.problems]) == (True, ["unknown rule 'mine'"])
    assert validate_paths([folder / "a.yaml"], ["mine"])[0].problems == ()


@pytest.mark.parametrize(
    ("behavior", "lacking", "enough"),
    [
        ({"requiresContext": True}, ["a.md"], ["docs/a.md"]),
        ({"expectedContextFiles": ["a.md", "b.md"]}, ["docs/ba.md"], ["docs/b.md"]),
    ],
)
def test_context_that_the_workspace_lacks_is_a_warning(behavior, lacking, enough):
    assert unmet_expectations(case(behavior=behavior), enough) == []
    [problem] = unmet_expectations(case(behavior=behavior), lacking)
    assert (problem.severity, problem.key) == ("warning", f"behavior.{next(iter(behavior))}")


def test_a_file_outside_the_workspace_cannot_be_checked():
    test = case(behavior={"contentExpectations": [{"filePath": "/tmp/a"}, {"filePath": "a"}]})
    [problem] = unmet_expectations(test, [])
    assert "/tmp/a is outside the workspace" in problem.message


@needs_corpus
def test_every_real_test_loads_and_can_be_scored():
    agents = CORPUS / "oac/evals/agents"
    assert [report.problems for report in validate_paths([agents]) if not report.ok] == []
    assert len(select_cases(agents / "core/openagent", suite="core-suite").cases) == 7
    tests = [t for name in ("shared", "core/openagent") for t in select_cases(agents / name).cases]
    assert len(tests) == len(list(agents.glob("**/tests/**/*.yaml")))
    for test in tests:
        turns = (event for turn in test.turns for event in (user(turn.text), agent("Done.")))
        assert score(test, transcript(*turns, agent="openagent", model="a/b")).error is None
