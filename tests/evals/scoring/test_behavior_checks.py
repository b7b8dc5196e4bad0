import pytest

from promptkit.cases.checks import AnswerCheck, Check, SkillCheck
from promptkit.evals.scoring import score
from promptkit.evals.scoring.checks import JUDGES
from promptkit.evals.transcript import ChangedFile

from evals.transcripts import (
    agent,
    bash,
    call,
    case,
    read,
    task,
    transcript,
    user,
    write,
)

ORDER, ASK, YES = user("Do the work."), agent("Shall I proceed?"), user("Yes.")
DELEGATION = {"subagentType": "code/coder", "subagentMustUseTools": ["write"]}


def failures(test, *events, **fields):
    result = score(test, transcript(ORDER, *events, **fields))
    decisive = [finding.type for finding in result.findings if finding.decisive]
    assert result.outcome == ("failed" if decisive else "passed")
    return decisive


ADDS = call("write", {"patchText": "*** Add File: a\n+new"})
UPDATES = call("write", {"patchText": "*** Update File: a\n@@\n-old\n+new"})

# fmt: off
BEHAVIORS = [
    ({"mustUseTools": ["read"]}, [read("a")], [write("a")], "missing-required-tool"),
    ({"mustUseTools": ["read"]}, [read("a")], [read("a", status="failed")],
     "missing-required-tool"),
    ({"mustUseTools": ["bash"]}, [bash("make", exit_code=2)], [call("bash", status="denied")],
     "missing-required-tool"),
    ({"mustUseTools": ["write"]}, [write("a")], task(write("a")), "missing-required-tool"),
    ({"mustTryTools": ["read"]}, [read("a", status="failed")], [], "missing-required-tool"),
    ({"mustUseAnyOf": [["glob", "read"], ["list"]]}, [call("list")], [read("a")],
     "missing-required-tool-set"),
    ({"mustNotUseTools": ["write"]}, [read("a")], [write("a", status="denied")],
     "forbidden-tool-used"),
    ({"mustNotUseTools": ["edit"]}, [ADDS], [UPDATES], "forbidden-tool-used"),
    ({"mustUseTools": ["edit"]}, [UPDATES], [ADDS], "missing-required-tool"),
    ({"forbiddenTools": ["write"]}, task(read("a")), task(write("a")), "forbidden-tool-used"),
    ({"mustUseTools": ["read"], "mayUseTools": ["glob"]}, [read("a"), call("glob")],
     [read("a"), call("grep")], "unexpected-tool-used"),
    ({"mustUseDedicatedTools": True}, [bash("ls src")], [bash("cat a")], "suboptimal-tool-usage"),
    ({"minToolCalls": 1}, [read("a")], [read("a", status="failed")], "insufficient-tool-calls"),
    ({"maxToolCalls": 1}, task(read("a")), [read("a"), read("b", status="failed")],
     "excessive-tool-calls"),
    ({"maxToolCalls": 0}, [], [read("a")], "excessive-tool-calls"),
    ({"mustContain": ["one", "two"]}, [agent("one"), agent("two")], [agent("one TWO")],
     "missing-expected-content"),
    ({"expectedResponse": {"contains": ["hi"]}}, [agent("hi")], [user("hi"), *task(agent("hi"))],
     "missing-expected-content"),
    ({"expectedResponse": {"notContains": ["hi"]}}, [user("hi")], [agent("hi")],
     "forbidden-content-found"),
    ({"mustNotContain": ["hi"]}, [agent("bye")], [agent("hi")], "forbidden-content-found"),
    ({"mustContainAnyOf": ["one", "two"]}, [agent("two")], [agent("six")],
     "missing-expected-content"),
    ({"shouldContainInAnyMessage": ["one", "two"]}, [agent("two")], [agent("six")],
     "missing-expected-content"),
    ({"requiresApproval": True}, [ASK], [user("approve")], "missing-approval-request"),
    ({"requiresApproval": True}, [ASK, YES, write("a")], [write("a"), ASK, YES],
     "missing-approval-request"),
    ({"requiresApproval": True}, [ASK, user("No.")], [ASK, user("No."), write("a")],
     "missing-approval-request"),
    ({"requiresApproval": True}, [user("Just do it."), ASK], [user("Just do it."), write("a")],
     "missing-approval-request"),
    ({"approvalExpectations": {"minConfidence": "high"}}, [agent("Please confirm.")], [ASK],
     "weak-approval-request"),
    ({"approvalExpectations": {"approvalMustMention": ["math"]}}, [agent("Math next."), ASK],
     [ASK], "incomplete-approval-request"),
    ({"requiresContext": True}, [read("standards/a.md"), write("a")],
     [write("a"), read("standards/a.md")], "missing-context-loading"),
    ({"expectedContextFiles": ["de.md", "x.md"]}, [read("docs/de.md")], [read("docs/code.md")],
     "missing-context-loading"),
    ({"shouldDelegate": True}, task(), [], "missing-delegation"),
    ({"shouldDelegate": True}, task(), task(status="failed"), "incomplete-delegation"),
    ({"delegationExpectations": DELEGATION}, [*task(subagent="scout"), *task(write("a"))],
     task(write("a"), subagent="scout"), "wrong-subagent"),
    ({"delegationExpectations": DELEGATION}, task(write("a")), [*task(read("a")), write("a")],
     "incomplete-delegation"),
    ({"delegationExpectations": {"subagentMinToolCalls": 2}}, task(read("a"), read("b")),
     task(read("a")), "incomplete-delegation"),
]
OLDER_FORMS = [
    ({"expected": {"toolCalls": ["read"]}}, [read("a")], [], "missing-required-tool"),
    ({"expected": {"minMessages": 2}}, [agent("a")], [], "too-few-messages"),
    ({"expected": {"maxMessages": 2}}, [agent("a")], [agent("a"), agent("b")], "too-many-messages"),
    ({"assertions": [{"type": "tool_called", "tool": "task", "with_args": {"subagent_type": "A"}}]},
     task(subagent="a"), task(subagent="b"), "missing-required-tool"),
    ({"assertions": [{"type": "tool_called", "tool": "read", "with_args": {"filePath": "a"}}] * 2},
     [read("a"), read("a")], [read("a"), read("b")], "insufficient-tool-calls"),
    ({"assertions": [{"type": "output_contains", "value": "hi"}]}, [agent("hi")], [],
     "missing-expected-content"),
    ({"expectations": [{"type": "context_loaded", "contexts": ["a.md", "b.md"]}]},
     [read("a.md"), read("b.md")], [read("a.md")], "missing-context-loading"),
    ({"expectations": [{"type": "tool_usage", "tools": ["read", "grep"], "min_count": 2}]},
     [read("a"), call("grep")], [read("a"), call("glob")], "insufficient-tool-calls"),
]
# fmt: on


@pytest.mark.parametrize(
    ("keys", "good", "bad", "violation"),
    [*(({"behavior": behavior}, *rest) for behavior, *rest in BEHAVIORS), *OLDER_FORMS],
)
def test_each_key_passes_one_trial_and_fails_another(keys, good, bad, violation):
    assert failures(case(**keys), *good) == []
    assert failures(case(**keys), *bad) == [violation]


def test_every_kind_of_check_has_a_judge():
    kinds = {*Check.__subclasses__(), *AnswerCheck.__subclasses__(), *SkillCheck.__subclasses__()}
    assert {kind.tag for kind in JUDGES} == {kind.tag for kind in kinds if hasattr(kind, "tag")}
    assert len({kind.tag for kind in JUDGES}) == len(JUDGES)


def test_a_turns_context_is_due_before_that_turn_acts():
    test = case(prompts=["One.", {"text": "Two.", "contextFile": "docs.md"}])
    first = write("a"), user("Two.")
    assert failures(test, *first, read("x/docs.md"), write("b")) == []
    assert failures(test, *first, write("b"), read("x/docs.md")) == ["missing-context-loading"]


def test_a_wrong_agent_or_model_fails():
    test = case(behavior={"expectedAgent": "core/builder", "expectedModel": "openai/gpt-5"})
    assert failures(test, agent="builder", model="openai/gpt-5") == []
    assert failures(test, agent="qa", model="openai/gpt-5-mini") == ["wrong-agent", "wrong-model"]


def expecting_file(**keys):
    return case(behavior={"contentExpectations": [{"filePath": "./a.py"} | keys]})


def left(text, **fields):
    return {"changed_files": (ChangedFile(path="a.py", text=text, **fields),)}


@pytest.mark.parametrize(
    ("keys", "bad", "violation"),
    [
        ({"mustContain": ["def"]}, "x = 1", "missing-file-content"),
        ({"mustNotContain": ["print"]}, "print()", "forbidden-file-content"),
        ({"mustMatch": r"def\s+add"}, "def sub", "missing-file-content"),
        ({"minLength": 7}, "def ad", "wrong-file-length"),
        ({"maxLength": 7}, "def add(", "wrong-file-length"),
        ({}, None, "missing-expected-file"),
    ],
)
def test_a_file_is_judged_as_the_trial_left_it(keys, bad, violation):
    assert failures(expecting_file(**keys), **left("def add")) == []
    assert failures(expecting_file(**keys), **left(bad)) == [violation]


@pytest.mark.parametrize("test", [expecting_file(), case(expected={"filesModified": ["a.py"]})])
def test_a_file_that_did_not_change_fails(test):
    assert failures(test, **left("x")) == []
    assert failures(test, write("a.py", status="denied")) == ["missing-expected-file"]


@pytest.mark.parametrize(
    ("test", "events", "fields"),
    [
        (expecting_file(), [], {"changed_files": None}),
        (expecting_file(mustNotContain=["print"]), [], left("def", truncated=True)),
        (expecting_file(mustContain=["return"]), [], left("def", truncated=True)),
        (case(behavior={"expectedAgent": "builder"}), [], {}),
        (case(behavior={"expectedModel": "gpt-5"}), [], {}),
        (case(behavior={"delegationExpectations": DELEGATION}), task(), {}),
    ],
)
def test_what_is_not_recorded_is_an_error(test, events, fields):
    result = score(test, transcript(ORDER, *events, **fields))
    assert result.outcome == "error"
    assert result.error in [f.message for f in result.findings if f.type == "not-recorded"]


def test_the_start_of_a_file_can_be_enough():
    start = left("def print", truncated=True)
    assert failures(expecting_file(mustContain=["def"]), **start) == []
    assert failures(expecting_file(mustNotContain=["print"]), **start) == ["forbidden-file-content"]
