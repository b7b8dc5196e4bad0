"""`answer`, `mustCall` and `mustNotCall`."""

import pytest

from promptkit.evals.scoring import score

from evals.running import add_tests, run
from evals.transcripts import agent, call, case, task, transcript, user


def outcome(answer, reply):
    return score(case(answer=answer), transcript(user("?"), agent(reply))).outcome


@pytest.mark.parametrize(
    ("number", "reply", "expected"),
    [
        (42, "42", "passed"),
        (42, "Of 100 orders in Q3, **42**.", "passed"),
        (42, "It is 42.0 (see model v2 and A-17).", "passed"),
        (42, "42% of them", "passed"),
        (42, "- 42", "passed"),
        (1420, "That is $1,420.", "passed"),
        (1420, "1\u202f420 orders", "passed"),
        (1420.5, "1.420,50 €", "passed"),
        (-42, "A loss: \u2212$42", "passed"),
        (1500000, "1.5 million", "passed"),
        (0.001, "1e-3", "passed"),
        (42, "1420", "failed"),
        (42, "1,420", "failed"),
        (42, "4.2", "failed"),
        (42, "-42", "failed"),
        (42, "42, or perhaps 43", "failed"),
        (42, "forty-two", "failed"),
        (1420, "1.420", "error"),
        (1.42, "1,420", "error"),
        (3.14, "3,14", "error"),
        (420, "1 420", "error"),
        (0.42, "42%", "error"),
        (42, "42k", "error"),
        (42, "between 40-42", "error"),
        (42, "at 12:42", "error"),
        (15, "on 2024-01-15", "error"),
        (42, "9" * 5000, "error"),
        (42, "答案是42。", "passed"),
        (42, "It is _42_ (from table_1 of v1.2.3).", "passed"),
        (42, "The total\u201442", "passed"),
        (1042, r"\boxed{1{,}042}", "passed"),
        (42, r"\boxed{1{,}042}", "failed"),
        (42, "42, or rather...43", "failed"),
        (42, "Not 42 but _43_", "failed"),
        *((42, reply, "error") for reply in ("10^42", "2**42", r"\frac{1}{42}", "√42", "42²")),
        *((42, reply, "error") for reply in ("minus 42", "\u201342", "-**42**", "42½", "42万")),
        *((42, reply, "error") for reply in ("42 hundred", "42 Mio.", "42 Millionen")),
    ],
)
def test_number_is_the_replys_last(number, reply, expected):
    assert outcome({"number": number}, reply) == expected


OBJECT = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("answer", "reply", "expected"),
    [
        ({"equals": "42"}, " 42\n", "passed"),
        ({"equals": "42"}, "1420", "failed"),
        ("Yes", "yes", "failed"),
        ({"matches": r"^\d+$"}, "42\n", "passed"),
        ({"matches": r"^\d+$"}, "no 42", "failed"),
        ({"number": 0.3, "tolerance": 0.1}, "0.4", "passed"),
        ({"number": 200, "tolerance": "1%"}, "202", "passed"),
        ({"number": 200, "tolerance": "1%"}, "202.1", "failed"),
        ({"json": {"a": [1, None], "b": "x"}}, '{"b": "x", "a": [1.0, null]}', "passed"),
        ({"json": '{"a": 1}'}, '{"a": true}', "failed"),
        ({"json": {"a": 1}}, '{"a": 1, "b": 2}', "failed"),
        ({"json": {"a": 1}}, '{"a": 2, "a": 1}', "failed"),
        ({"json": True}, "[]", "passed"),
        ({"json": True}, "NaN", "failed"),
        ({"json": True}, "```json\n{}\n```", "failed"),
        ({"json": True}, "[" * 100_000, "failed"),
        ({"jsonSchema": OBJECT}, '{"n": 1}', "passed"),
        ({"jsonSchema": OBJECT}, '{"n": "1"}', "failed"),
        ({"jsonSchema": {"pattern": "^a"}}, '"b"', "failed"),
        ({"jsonSchema": {"$ref": "other.json"}}, "1", "error"),
        ({"equals": "a", "equal": "b"}, "a", "error"),
    ],
)
def test_answer(answer, reply, expected):
    assert outcome(answer, reply) == expected


@pytest.mark.parametrize("after", [[agent("Or not.")], [user("Sure?")], [call("read")]])
def test_only_the_final_reply_is_the_answer(after):
    result = score(case(answer="42"), transcript(user("?"), agent("42"), *after))
    assert result.outcome == "failed"


@pytest.mark.parametrize(
    ("schema", "message"),
    [({"type": "text"}, "is not valid"), ({"items": {"requird": ["a"]}}, "mean 'required'")],
)
def test_a_wrong_schema_is_found_before_any_call(project, server, schema, message):
    result = run(add_tests(project, one={"answer": {"jsonSchema": schema}}))
    assert (result.code, message in result.err, server.requests) == (2, True, [])


REFUND = call("refund", {"order": "007", "amount": 50.0, "to": {"card": 1, "fast": True}})


@pytest.mark.parametrize(
    ("entry", "is_made"),
    [
        ("Refund", True),
        ({"refund": {"amount": 50}}, True),
        ({"tool": "refund", "arguments": {"order": "007", "to": {"fast": True}}}, True),
        ({"refund": {"order": 7}}, False),
        ({"refund": {"amount": 500, "order": "007"}}, False),
        ({"refund": {"reason": "late"}}, False),
    ],
)
def test_a_call_is_matched_by_some_of_its_arguments(entry, is_made):
    played = transcript(user("?"), REFUND, agent("Done."))
    required, forbidden = (
        score(case(behavior={key: [entry]}), played).outcome for key in ("mustCall", "mustNotCall")
    )
    assert (required, forbidden) == (("passed", "failed") if is_made else ("failed", "passed"))


def test_a_required_call_must_work_and_a_forbidden_one_counts_for_anyone():
    failed = transcript(call("refund", status="failed"))
    assert score(case(behavior={"mustCall": "refund"}), failed).outcome == "failed"
    delegated = transcript(*task(call("refund", status="denied")))
    assert score(case(behavior={"mustNotCall": "refund"}), delegated).outcome == "failed"


@pytest.mark.parametrize(
    "entry", [{"refund": {"amout": 50}}, {"refund": {"sum": 50}}, {"refnd": {"amount": 50}}]
)
def test_a_misspelt_forbidden_call_has_no_verdict(entry):
    assert score(case(behavior={"mustNotCall": entry}), transcript(REFUND)).outcome == "error"


def test_a_call_whose_arguments_were_garbled_may_be_the_forbidden_one():
    garbled = transcript(call("refund", {}, status="failed"))
    forbidding = case(behavior={"mustNotCall": {"refund": {"amount": 50}}})
    assert score(forbidding, garbled).outcome == "error"


@pytest.mark.parametrize(("typed", "sent"), [("./a.txt", "a.txt"), ("a.txt", "/workspace/a.txt")])
def test_a_file_is_matched_however_its_path_is_spelt(typed, sent):
    played = transcript(call("write", {"filePath": sent}, paths=("a.txt",)))
    outcomes = [
        score(case(behavior={key: {"write": {"filePath": typed}}}), played).outcome
        for key in ("mustCall", "mustNotCall")
    ]
    assert outcomes == ["passed", "failed"]
