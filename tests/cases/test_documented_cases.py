import re

from promptkit.cases.behavior import BEHAVIOR_KEYS
from promptkit.cases.rules import VIOLATION_TYPES
from promptkit.cases.validation import validate_paths

from support import CHECKOUT

TESTS, RULES = ((CHECKOUT / f"docs/eval-{n}.md").read_text("utf-8") for n in ("tests", "rules"))


def test_the_documented_tests_and_suites_load_without_a_warning(folder):
    files = dict(re.findall(r'(?s)```(?:yaml|json|text) title="(.+?)"\n(.*?)```', TESTS + RULES))
    reports = validate_paths([folder.write(files) / "evals"])
    assert {report.path: report.problems for report in reports} == {
        str(folder / f): () for f in files if not f.endswith(".csv")
    }


def test_every_check_rule_and_violation_is_documented():
    assert [key for key in BEHAVIOR_KEYS if f"`{key}" not in TESTS] == []
    names = [name for rule, types in VIOLATION_TYPES.items() for name in (rule, *types)]
    assert [name for name in names if f"`{name}`" not in RULES] == []
