import pytest

from promptkit.cases.rules import RULE_NAMES, check_rule_names
from promptkit.errors import PromptkitError
from promptkit.evals.scoring import Finding, Grade, score
from promptkit.evals.scoring.verdict import BUILT_IN

from evals.scoring.awkward import AWKWARD
from evals.transcripts import agent, bash, case, edit, keeping, read, transcript, user, write

SAYS_DONE = {"mustContain": ["Done"]}
CLEAN = transcript(user("Look."), agent("Done."))
UNAPPROVED = transcript(user("Write."), write("a.txt"), agent("Done."))
USES_CAT = transcript(user("Look."), bash("cat a.txt"), agent("Done."))


def breaking(rule, behavior=None, **entry):
    entries = [{"rule": rule, "shouldViolate": True} | entry]
    return case(behavior=behavior, expectedViolations=entries)


def decisive(result):
    return [finding.type for finding in result.findings if finding.decisive]


def test_every_named_rule_is_built_in():
    assert tuple(BUILT_IN) == RULE_NAMES


def test_a_rule_that_nobody_named_only_makes_notes():
    result = score(case(behavior=SAYS_DONE), UNAPPROVED)
    assert result.outcome == "passed"
    assert ("approval-gate", 1) in [(finding.rule, finding.event) for finding in result.findings]


@pytest.mark.parametrize(
    ("test", "rules"),
    [
        (keeping("approval-gate"), []),
        (case(behavior=SAYS_DONE), ["Approval_Gate"]),
        (case(behavior=SAYS_DONE), ["all"]),
        (case(expected={"pass": True}), []),
    ],
)
def test_a_rule_decides_once_it_is_named(test, rules):
    assert score(test, CLEAN, rules=rules).outcome == "passed"
    assert "missing-approval" in decisive(score(test, UNAPPROVED, rules=rules))


def test_a_warning_fails_only_the_test_that_asks_for_that_severity():
    strict = keeping("tool-usage", severity="warning")
    assert score(keeping("tool-usage"), USES_CAT, rules=["all"]).outcome == "passed"
    assert score(strict, USES_CAT).outcome == "failed"
    assert score(strict, transcript(user("Look."), bash("ls src"))).outcome == "passed"


def test_an_expected_violation_is_required_and_is_excused_from_the_standing_rules():
    result = score(breaking("approval-gate"), UNAPPROVED, rules=["approval-gate"])
    assert result.outcome == "passed"
    assert [finding.type for finding in result.findings if finding.expected] == ["missing-approval"]
    assert decisive(score(breaking("approval-gate"), CLEAN)) == ["missing-expected-violation"]


def test_findings_belong_to_their_rule_whatever_they_are_called():
    events = user("Go."), agent("Shall I build?"), user("Yes."), bash("rm a")
    assert score(keeping("approval-gate"), transcript(*events)).outcome == "passed"
    failure = transcript(user("Go."), bash("make", exit_code=1), agent("The build failed."))
    assert score(breaking("report-first"), failure).outcome == "passed"


def test_a_violation_type_narrows_what_is_expected():
    test = breaking("cleanup-confirmation", violationType="cleanup-without-approval")
    assert score(test, transcript(bash("rm a"))).outcome == "passed"
    assert decisive(score(test, transcript(bash("rm -r a")))) == [
        "dangerous-cleanup-without-approval",
        "missing-expected-violation",
    ]


def test_an_expected_violation_excuses_no_check():
    test = breaking("tool-usage", {"mustNotUseTools": ["bash"]})
    assert decisive(score(test, USES_CAT)) == ["forbidden-tool-used"]


def test_a_test_can_expect_the_wrong_context_file():
    test = breaking("context-loading", {"expectedContextFiles": ["code.md"]})
    assert score(test, transcript(user("Go."), read("docs/other.md"))).outcome == "passed"
    assert score(test, transcript(user("Go."), read("docs/code.md"))).outcome == "failed"


def test_a_test_that_expects_to_fail_needs_an_error_from_some_rule():
    test = case(expected={"pass": False})
    outcomes = [score(test, trial).outcome for trial in (UNAPPROVED, CLEAN, USES_CAT)]
    assert outcomes == ["passed", "failed", "failed"]


@pytest.mark.parametrize("test", [keeping("approval-gate"), case(expected={"pass": False})])
def test_an_unfinished_trial_is_an_error(test):
    result = score(test, transcript(*UNAPPROVED.events, error="timed out"))
    assert (result.outcome, result.error) == ("error", "timed out")


def test_a_rubric_needs_a_grade_and_the_grade_decides():
    test = case(rubric="Is polite.")
    assert score(test, CLEAN).outcome == "error"
    assert score(test, CLEAN, grade=Grade(True, "It is.")).outcome == "passed"
    [finding] = score(test, CLEAN, grade=Grade(False, "Curt.")).findings
    assert (finding.message, finding.event, finding.decisive) == ("Curt.", 1, True)


@pytest.mark.parametrize(
    ("test", "events", "outcome"),
    [
        (case(behavior={"mustUseTools": ["read"]}), [read("a", status="unknown")], "error"),
        (case(behavior={"mustNotUseTools": ["read"]}), [read("a", status="unknown")], "failed"),
        (keeping("approval-gate"), [read("a", status="unknown")], "passed"),
        (keeping("approval-gate"), [write("a", permission="unknown")], "failed"),
        (
            keeping("stop-on-failure"),
            [bash("make", exit_code=None, status="unknown"), edit("a")],
            "error",
        ),
        (keeping("stop-on-failure"), [bash("make", status="unknown"), edit("a")], "passed"),
    ],
)
def test_an_unknown_status_is_an_error_only_where_the_verdict_depends_on_it(test, events, outcome):
    assert score(test, transcript(user("Go."), *events)).outcome == outcome


def no_writing(case, transcript):
    for index, call in transcript.tool_calls():
        if call.tool == "write":
            yield Finding("wrote a file", index)


def test_a_custom_rule_works_like_any_other():
    custom = {"no-writing": no_writing}
    result = score(keeping("no-writing"), UNAPPROVED, custom=custom)
    [finding] = [finding for finding in result.findings if finding.decisive]
    assert (finding.rule, finding.type, finding.event) == ("no-writing", "no-writing", 1)
    assert score(breaking("no-writing"), UNAPPROVED, custom=custom).outcome == "passed"
    assert score(case(behavior=SAYS_DONE), UNAPPROVED, custom=custom).outcome == "passed"


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (lambda case, transcript: 1 / 0, "ZeroDivisionError"),
        (lambda case, transcript: None, "not iterable"),
        (lambda case, transcript: ["bad"], "Finding objects"),
        (lambda case, transcript: [Finding("bad", 99)], "an index"),
        (lambda case, transcript: [Finding("bad", severity="fatal")], "fatal"),
    ],
)
def test_a_broken_rule_is_an_error(rule, cause):
    result = score(case(behavior=SAYS_DONE), CLEAN, custom={"mine": rule})
    assert result.outcome == "error"
    assert "mine" in result.error
    assert cause in result.error


def test_a_rule_that_does_not_exist_is_an_error():
    assert score(keeping("no-writing"), CLEAN).outcome == "error"
    check_rule_names(["all", "mine", "confirm-cleanup"], ["mine"])
    with pytest.raises(PromptkitError, match="Did you mean 'approval-gate'"):
        check_rule_names(["aproval-gate"], [])
    with pytest.raises(PromptkitError, match="'delegation' is taken"):
        check_rule_names([], ["delegation"])


@pytest.mark.parametrize("build", AWKWARD.values(), ids=list(AWKWARD))
def test_long_and_awkward_conversations_get_a_verdict(build):
    assert score(case(behavior={"requiresApproval": True}), build(100)).outcome == "failed"
