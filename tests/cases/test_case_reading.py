import json
import pickle

import pytest

from promptkit.cases.case import Turn, unknown_rules
from promptkit.cases.case_files import read_case
from promptkit.errors import PromptkitError

from evals.transcripts import case

MINIMAL = "prompt: Say hi.\nbehavior:\n  mustContain: [hi]\n"
FULL = """\
id: greeting
name: Greets
category: manners
tags: [smoke]
agent: core/builder
model: openai/gpt-5
timeout: 5000
prompts:
  - text: |
      Say hi.
    delayMs: 10
  - {text: no, delayMs: 20, contextFile: docs/a.md}
approvalStrategy: {type: smart, config: {deniedTools: [bash]}}
behavior:
  mustUseTools: [read, write]
  mustNotContain: [bye]
expectedViolations:
  - {rule: approval-gate, shouldViolate: false, severity: error}
rubric: Is polite.
"""


def load(text):
    return read_case(text, "tests/a/hello.yaml", "a/hello.yaml")


def problems(text):
    with pytest.raises(PromptkitError) as raised:
        load(text)
    return raised.value.problems


def test_a_minimal_test_is_a_prompt_and_one_expectation():
    test = load(MINIMAL)
    assert (test.id, test.key, test.category) == ("hello", "a/hello.yaml", "uncategorized")
    assert (test.turns, test.warnings) == ((Turn("Say hi."),), ())
    assert test.approval.decide("bash", "rm a", 100)


def test_a_full_test_keeps_what_it_says_through_pickling():
    test = pickle.loads(pickle.dumps(load(FULL)))
    assert test == load(FULL)
    assert (test.id, test.name, test.tags) == ("greeting", "Greets", ("smoke",))
    assert (test.agent, test.model, test.timeout_ms) == ("core/builder", "openai/gpt-5", 5000)
    assert test.turns == (Turn("Say hi.\n", 0), Turn("no", 20))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + FULL.replace("\n", "\r\n"),
        f"# A comment.\n---\n{FULL}\ndescription: More words.\n",
        FULL.replace("[read, write]", "\n    - Write\n    - ' read'"),
        FULL.replace("mustNotContain: [bye]", "expectedResponse: {notContains: bye}"),
        FULL.replace("false", "No").replace("smart", "Smart").replace("docs/a", ".\\docs\\a"),
        FULL.replace("greeting", "other").replace("Greets", "Other"),
    ],
)
def test_spelling_and_labels_do_not_move_the_fingerprint(text):
    assert read_case(text, "/elsewhere/b.yaml", "b.yaml").fingerprint() == load(FULL).fingerprint()


@pytest.mark.parametrize(
    ("old", "new", "shapes_conversation"),
    [
        ("Say hi", "Say ho", True),
        ("[bash]", "[edit]", True),
        ("bye", "ciao", False),
        ("mustNotContain", "mustContain", False),
        ("docs/a.md", "docs/b.md", False),
        ("false", "true", False),
        ("polite", "brief", False),
    ],
)
def test_meaning_moves_the_fingerprint_and_assertions_leave_the_inputs(
    old, new, shapes_conversation
):
    before, after = load(FULL), load(FULL.replace(old, new))
    assert before.fingerprint() != after.fingerprint()
    assert (json.dumps(before.inputs()) != json.dumps(after.inputs())) == shapes_conversation


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "behavior: {requiresApproval: false, minToolCalls: 0, mustUseTools: []}",
        "behavior: {mustContain: ['']}",
        "behavior: {mustContian: [hi]}",
        "expectedViolations: [{rule: behavior, shouldViolate: false}]",
        "expected: {notes: Be good.}",
    ],
)
def test_a_test_that_asserts_nothing_is_an_error(rest):
    errors = [p.message for p in problems(f"prompt: Hi.\n{rest}") if p.severity == "error"]
    assert errors == ["asserts nothing, so it could never fail"]


@pytest.mark.parametrize(
    ("more", "key", "words"),
    [
        ("  mustUseTool: [read]", "behavior.mustUseTool", "Did you mean 'mustUseTools'?"),
        ("  mustNotUseTools: [wirte]", "behavior.mustNotUseTools[0]", "Did you mean 'write'?"),
        ("  mustUseTools:", "behavior.mustUseTools", "reads no value"),
        ("  debug: {logToolDetails: true}", "behavior.debug", "not an assertion"),
        ("  expectedResponse: {matches: a}", "behavior.expectedResponse.matches", "unknown key"),
        ("  mustContainAnyOf: [[a, b], [c]]", "behavior.mustContainAnyOf", "ambiguous"),
        ("  mustNotContain: [hi]", "behavior.mustNotContain", "cannot pass"),
        ("mustUseTools: [read]", "mustUseTools", "Indent it under `behavior:`"),
        ("attachments: [a.png]", "attachments", "nothing is attached"),
        ("assertions: [{type: sentiment}]", "assertions[0].type", "is not checked"),
        (
            "expectedViolations: [{rule: delegation, shouldViolate: true, violationType: x}]",
            "expectedViolations[0].violationType",
            "missing-delegation",
        ),
    ],
)
def test_what_cannot_be_enforced_is_a_warning_with_its_place(more, key, words):
    [warning] = load(MINIMAL + more).warnings
    assert (warning.place, warning.key, warning.severity) == (
        "tests/a/hello.yaml:4",
        key,
        "warning",
    )
    assert words in str(warning)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("  mustUseTools: read, write", "Write a list"),
        ("  minToolCalls: 3\n  maxToolCalls: 2", "2 is less than minToolCalls"),
        ("  requiresApproval: maybe", "true or false"),
        ("  contentExpectations: [{mustContain: a}]", "has no `filePath`"),
        ("  contentExpectations: [{filePath: a, mustMatch: 'f('}]", "not a regular expression"),
        ("timeout: 60s", "no unit"),
        ("approvalStrategy: {type: auto_deny}", "Did you mean 'auto-deny'?"),
        ("approvalStrategy: {type: smart, config: {denyPattern: [rm]}}", "'denyPatterns'?"),
        ("expectedViolations: [{rule: delegation}]", "has no `shouldViolate`"),
        ("expectedViolations: [delegation]", "expected a mapping"),
        ("prompts: [{delayMs: 5}]", "the user says nothing"),
        ("test_cases: [a]", "a file holds one test"),
    ],
)
def test_a_bad_value_is_an_error_with_a_remedy(more, words):
    [error] = [problem for problem in problems(MINIMAL + more) if problem.severity == "error"]
    assert error.line >= 4
    assert words in str(error)


def test_all_the_errors_of_a_file_come_together():
    found = problems("timeout: soon\nbehavior:\n  minToolCalls: -1\n")
    assert [problem.key for problem in found] == ["timeout", None, "behavior.minToolCalls"]


def test_an_unknown_rule_loads_since_it_may_be_custom():
    test = load(MINIMAL + "expectedViolations:\n  - {rule: no-pushing, shouldViolate: false}")
    assert unknown_rules(test, ["no-pushing"]) == []
    [problem] = unknown_rules(test, ["no-pushes"])
    assert (problem.line, problem.remedy) == (5, "Did you mean 'no-pushes'?")


def strategy(written):
    return case(rubric="Is good.", approvalStrategy=written).approval


def test_auto_deny_denies():
    assert not strategy("auto-deny").decide("read", "a", 0)


@pytest.mark.parametrize(
    ("tool", "request_", "granted", "decision"),
    [
        ("bash", "ls", 0, True),
        ("bash", "ls", 2, False),
        ("bash", "sudo rm a", 0, False),
        ("edit", "docs/a.md", 0, False),
        ("write", "docs/a.md", 0, True),
        ("write", "src/a.py", 0, False),
    ],
)
def test_a_smart_strategy_puts_every_denial_first(tool, request_, granted, decision):
    config = {
        "maxApprovals": 2,
        "allowedTools": ["bash"],
        "deniedTools": ["edit"],
        "denyPatterns": [r"\brm\b"],
        "approvePatterns": ["^docs/"],
        "defaultDecision": False,
    }
    assert strategy({"type": "smart", "config": config}).decide(tool, request_, granted) is decision
