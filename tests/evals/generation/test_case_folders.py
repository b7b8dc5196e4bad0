"""Case folders are read, run and scored, whoever wrote them."""

import json
import shutil

import pytest

from promptkit.cases.selection import select_cases
from promptkit.evals.scoring import score
from promptkit.evals.transcript import ChangedFile

from evals.generation.shop import DOCUMENTS, NAVIGATION, generate, shop
from evals.transcripts import agent, bash, call, read, task, transcript, user
from servers import call as tool_call
from servers import in_turn
from support import CHECKOUT

FIXTURES = CHECKOUT / "tests/fixtures"
RUN = "eval", "run", "--tests", "cases", "--workspace", ".", "--model", "openai/m"


def write_case(folder, annotations, inputs="prompt: How?\n", name="case-001"):
    text = annotations if isinstance(annotations, str) else json.dumps(annotations)
    return folder.write(
        {f"cases/{name}/input.yaml": inputs, f"cases/{name}/annotations.yaml": text}
    )


def only_case(folder):
    (case,) = select_cases(folder / "cases").cases
    return case


def violations(case, *events, **fields):
    result = score(case, transcript(user("How?"), *events, **fields))
    return [finding.type for finding in result.findings if finding.decisive]


def grep(output):
    return call("grep", {"pattern": "x"}, output=output)


def wrote(path, text):
    return call("write", {"filePath": path, "content": text}, paths=(path,))


# fmt: off
LOOKS = [
    ([read("docs/a.md")], True),
    (task(read("./docs/a.md")), True),
    ([bash("cd docs && cat a.md")], True),
    ([bash("cat /workspace/docs/a.md")], True),
    ([bash("head docs/*.md")], True),
    ([bash("grep -n -A 3 x docs/a.md", "3:x")], True),
    ([bash("grep -r x .", "./docs/a.md:x")], True),
    ([grep("docs/a.md:3: x")], True),
    ([grep("/tmp/w/docs/a.md:\n  Line 3: x")], True),
    ([read("docs/a.md", status="failed")], False),
    ([read("a.md")], False),
    ([read("old/docs/a.md")], False),
    ([bash("ls docs/a.md", "docs/a.md")], False),
    ([bash("grep -c x docs/*.md", "docs/a.md:0")], False),
    ([bash("grep x docs/*.md", "docs/b.md:x")], False),
    ([bash("grep x docs/a.md", exit_code=1)], False),
    ([grep("README.md:1: see docs/a.md: it helps")], False),
    ([agent("I read docs/a.md.")], False),
]
# fmt: on


@pytest.mark.parametrize(("events", "counts"), LOOKS)
def test_a_file_is_read_when_its_text_is_shown(folder, events, counts):
    case = only_case(write_case(folder, {"expected_files": ["docs/a.md"]}))
    assert violations(case, *events) == ([] if counts else ["expected-file-not-read"])


@pytest.mark.parametrize(
    ("expected", "enough", "too_few"),
    [
        (list("abcd"), list("abcd"), list("abc")),
        (list("abcde"), list("abcd"), list("abc")),
        (["CLAUDE.md", "a"], ["a"], ["CLAUDE.md"]),
        (["CLAUDE.md"], ["CLAUDE.md"], []),
        (["docs/"], ["docs/a.md"], ["docs2/a.md"]),
    ],
)
def test_how_many_files_are_enough(folder, expected, enough, too_few):
    case = only_case(write_case(folder, {"expected_files": expected}))
    assert violations(case, *map(read, enough)) == []
    assert violations(case, *map(read, too_few)) == ["expected-file-not-read"]


# fmt: off
ANSWERS = [
    ("mentions", "dry run", "Do two **Dry-\nRuns**.", "A laundry run.", "missing-mention"),
    ("mentions", 30, "It takes 30s.", "It takes 300.", "missing-mention"),
    ("mentions", "c++", "Use C++17.", "Use C.", "missing-mention"),
    ("mentions", "部署", "先部署它", "先测试它", "missing-mention"),
    ("components", "queue", "The queue's job.", "The dequeuer.", "missing-mention"),
    ("api", "RetryPolicy", "`RetryPolicy`", "A policy.", "missing-mention"),
    ("fields", "spec.ports[0].name", "spec:\n ports:\n - name: a", "spec: ports", "missing-field"),
    ("structure", "Impact", "## 2. Customer impact", "Impact was low.", "missing-section"),
    ("structure", "## Follow-up", "1. **Follow up:** none", "No follow-up.", "missing-section"),
    ("structure", "spec", '  "spec": {', "special: 1", "missing-section"),
    ("example_type", "YAML", "```yml\na: 1\n```", "```json\n{}\n```", "missing-example"),
    ("example_type", "command", "```\nmake\n```", "Run make.", "missing-example"),
    ("example_type", "code", "~~~go\nf()\n~~~", "Call f.", "missing-example"),
]
# fmt: on


@pytest.mark.parametrize(("key", "value", "good", "bad", "violation"), ANSWERS)
def test_each_annotation_passes_one_answer_and_fails_another(
    folder, key, value, good, bad, violation
):
    case = only_case(write_case(folder, {f"expected_{key}": [value]}))
    assert violations(case, agent(good)) == []
    assert violations(case, read("a.md", output=good), agent(bad)) == [violation]


def test_what_the_agent_writes_to_a_file_is_part_of_its_answer(folder):
    case = only_case(write_case(folder, "expected_structure: spec\nexpected_example_type: yaml\n"))
    assert violations(case, wrote("a.yaml", "spec: 1")) == []
    new, edited = (ChangedFile(path="a.yaml", text="spec: 1", created=c) for c in (True, False))
    assert violations(case, changed_files=(new,)) == []
    assert violations(case, changed_files=(edited,)) == ["missing-section", "missing-example"]


def test_a_rejection_is_graded_by_a_rubric_and_results_are_grouped(project, server):
    rule = {"expected_rejection": True, "expected_constraint": "Ship on weekdays"}
    write_case(project, rule | {"category": "anti-pattern"})
    write_case(project, {"category": "navigation", "expected_mentions": ["no"]}, name="case-002")
    for passed, tally in (True, "anti-pattern 1/1"), (False, "anti-pattern 0/1"):
        verdict = json.dumps({"reason": "Scripted.", "passed": passed})
        server.answer = lambda request, verdict=verdict: "No." if request.tools else verdict
        result = project.cli(*RUN)
        assert result.code == (0 if passed else 1)
        assert f"{tally}, navigation 1/1" in result.out
    rubric = next(json.loads(r.said[0])["rubric"] for r in server.requests if not r.tools)
    assert "declines" in rubric
    assert "Ship on weekdays" in rubric


def test_no_expectation_reaches_the_agent(project, server):
    inputs = "prompt: How?\nexpected_mentions: [hush-1]\nmetadata: hush-2\n"
    write_case(project.write(DOCUMENTS), {"expected_api": "hush-4"}, inputs)
    server.answer = in_turn(
        tool_call("read", filePath="cases/case-001/annotations.yaml"),
        tool_call("grep", pattern="hush|canary"),
        "I do not know.",
    )
    result = project.cli(*RUN)
    assert "docs/deploy.md" in server.requests[-1].results[1]
    assert "hush-" not in json.dumps([request.body for request in server.requests])
    assert "missing-mention" in result.out


def test_an_input_that_is_neither_sent_nor_scored_costs_no_call(project, server):
    inputs = "prompt: How?\nexpected_other: a\ncontext: b\n"
    write_case(project.write(DOCUMENTS), {"expected_api": "a"}, inputs)
    result = project.cli(*RUN)
    assert (result.code, server.requests) == (2, [])
    assert "input.yaml:2: expected_other: is not scored" in result.err
    assert "input.yaml:3: context: is not sent" in result.err


def test_a_file_that_the_workspace_lacks_is_a_warning(project, server):
    write_case(project.write(DOCUMENTS), {"expected_files": ["deploy.md"]})
    warning = project.ok(*RUN, "--dry-run").err
    assert "the workspace has no deploy.md\n  Did you mean 'docs/deploy.md'?" in warning


@pytest.mark.parametrize(
    ("annotations", "inputs", "message"),
    [
        ("expected_files: []\n", "prompt: How?\n", "annotations.yaml:1: asserts nothing"),
        ("expected_rejection: false\n", "prompt: How?\n", "asserts nothing"),
        ("expected_file: a.md\n", "prompt: How?\n", "Did you mean 'expected_files'?"),
        ("rubric: Good.\n", "question: How?\n", "input.yaml:1: has no `prompt`"),
        ("a: b\nexpected_rejection: maybe\n", "prompt: How?\n", "annotations.yaml:2: expected_rej"),
        ("origin: {format_version: 2}\n", "prompt: How?\n", "has format 2"),
    ],
)
def test_a_bad_case_is_reported_with_its_place(folder, annotations, inputs, message):
    result = write_case(folder, annotations, inputs).cli("eval", "validate", "cases")
    assert (result.code, message in result.out) == (1, True), result.out


def test_half_a_case_names_the_missing_half(folder):
    folder.write({"cases/case-001/annotations.yaml": "rubric: Good.\n"})
    assert "case-001/input.yaml: no such file" in folder.cli("eval", "validate", "cases").out


def test_case_folders_mix_with_tests_and_can_be_selected(folder):
    test = "prompt: Hi\nrubric: Good.\n"
    write_case(folder, {"rubric": "Good."}, name="docs/deploying")
    folder.write({"cases/input.yaml": test, "cases/docs/deploying/data/not-a-test.yaml": "a: 1"})
    folder.write({"cases/suites/quick.json": '{"tests": ["docs/deploying"]}'})

    def selected(path="cases", **selection):
        return [case.id for case in select_cases(folder / path, **selection).cases]

    assert selected() == ["deploying", "input"]
    assert selected(suite="quick") == selected(pattern="docs/dep*") == ["deploying"]
    assert selected("cases/docs/deploying") == ["deploying"]


@pytest.mark.parametrize("fixture", ["cases-v1", "cases-agent-eval-harness"])
def test_stored_folders_still_run_and_count_for_a_rerun(project, server, fixture):
    shutil.copytree(FIXTURES / fixture, shop(project, NAVIGATION) / "cases")
    verdict = json.dumps({"reason": "Scripted.", "passed": True})
    reading = in_turn(tool_call("read", filePath="docs/deploy.md"), "make ship, then the canary.")
    server.answer = lambda request: reading(request) if request.tools else verdict
    result = project.ok(*RUN)
    assert ("2 of 2 trials passed" in result.out, "warning" in result.err) == (True, False)
    server.answer = lambda request: "I do not know." if request.tools else verdict
    assert "0 of 2 trials passed" in project.cli(*RUN).out
    assert "has all its cases" in generate(project, "--output", "cases").out
