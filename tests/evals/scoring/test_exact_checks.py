"""`answer`, `mustCall` and `mustNotCall`."""

import json

import pytest

from promptkit import PromptkitError
from promptkit.evals.scoring import score

import servers
from evals.running import add_tests, run, trials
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
        pytest.param(42, "9" * 5000, "failed", id="long"),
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


@pytest.mark.parametrize(
    "reply",
    [
        *("-₹5", r"\boxed{-\$5}", "$-5", "-US$ 5", "-USD 5", "USD-5", "\u22125", "\uff0d5"),
        *("-\u200b5", r"$-\text{\$}5$", "-Rs. 5", "-R$5", "&minus;5", "It is **-€5**."),
    ],
)
def test_a_sign_is_part_of_the_number(reply):
    assert (outcome({"number": -5}, reply), outcome({"number": 5}, reply)) == ("passed", "failed")


@pytest.mark.parametrize(
    "reply",
    [
        *("(5)", "($5)", "$(5.00)", "(5 USD)", "5-", "It is - 5", "\u2212 5", "±5", "+/-5", "5 CR"),
        *("3 / 5", "x/5", r"\frac{1} {5}", r"\frac{5}{x}", r"\dfrac15", "5 ½", "2 out of 5"),
        *("1 in 5", "3 : 5", "5/n", r"5 \over x", "5 and a half", "5 cups, so ½", "2 1/5"),
        *("5π", r"5\pi", r"$5 \sqrt{x}$", "5x", "5i", "2 x 5", "2\u00d75", "2 * 5", "2*5", "5*n"),
        *(r"2\times5", r"2 \cdot 5", "2 + 5", "x+5", "5 + x", "5 - x", "9 - 5", "5(a+b)", "3·5"),
        *("5^n", "e^{-5}", "2 ^ 5", "2 ** 5", "10<sup>5</sup>", "5 squared", "sqrt(5)", "log 5"),
        *(r"\sqrt[3]{5}", r"\sqrt 5", "the square root of 5", "half of 5", "20% of 5", "5e99999"),
        *("5 k", "$5m", "$5 m", "$5MM", "5T", "5 mil", "5 lakhs", "5 quadrillion", "5‰", "5 grand"),
        *("**5** million", r"5\text{ million}", "5\xa0million", "5-million", "$5$ billion"),
        *("3 to 5", "3 - 5", "3 \u2013 5", "$3-$5", "3%-5%", "3~5", "between 3 and 5", "4 or 5"),
        *("5+", "< 5", "x > 5", "≥5", "5 pm", "May 5", "5th of June", "2 hours 5 minutes"),
        *("2 million 5", "6'5", "1\u200b5", "1 5", r"0.\overline{5}", "3\u066b5"),
        *(r"\boxed{5!}", r"\boxed{2, 5}", r"\boxed{\pi} in 5 steps", r"\boxed{18} in 5 days"),
        *(r"\boxed{5}, or rather 6", r"\boxed{5"),
    ],
)
def test_a_part_of_a_number_does_not_pass(reply):
    assert outcome({"number": 5}, reply) != "passed"


@pytest.mark.parametrize(
    "reply",
    [
        *(
            "+5",
            "x = 5",
            "2 + 3 = 5",
            "2*2.5=5",
            "≈5",
            "~5",
            "-> 5",
            "=> 5",
            "> 5",
            "#### 5",
            "* 5",
        ),
        *("Step 3: 5", "Items:\n- 5", "Items:\n  - 5", "**Answer:** 5", "**Answer**: **5**", "`5`"),
        *("<answer>5</answer>", '{"total": 5}', '{"total":5}', "[5]", "It is 5!", "(it is 5)"),
        *(r"\(5\)", r"\[ \boxed{5} \]", r"$\boxed{\text{5 apples}}$", r"$\boxed{\$5}$", "$5$"),
        *(r"\boxed{5 \text{ cm}}", r"\boxed{x = 5}", r"5^\circ", r"5\%", r"\boxed{5}, so 5."),
        *("5kg", "5 m", "5 km/h", "$5/hour", "$5 a day", "5 €", "USD 5", "Rs.5", "a 5-year plan"),
        *("5 (five)", "5 - a good number", "5 percent", "\uff15", "\u0665", "In 2024, 5 left."),
        "In Q3 5 orders",
        *("She has 2 cats and 5 dogs", "**5** apples", "| total | 5 |", r"\boxed{\mathbf{5}}"),
    ],
)
def test_what_only_surrounds_a_number_is_passed_over(reply):
    assert (outcome({"number": 5}, reply), outcome({"number": 6}, reply)) == ("passed", "failed")


def test_a_box_and_a_later_number_fail_only_if_both_are_wrong():
    reply = r"She earns \boxed{18} over the 7 days."
    assert [outcome({"number": n}, reply) for n in (18, 7, 3)] == ["error", "error", "failed"]


@pytest.mark.parametrize("digits", ["1" + "0" * 40, "0." + "3" * 40, "7" * 5000], ids=len)
def test_no_digit_is_rounded_away(digits):
    right, wrong = digits + "1", digits + "2"
    answers = [{"number": right}, {"number": right, "tolerance": "0%"}]
    if len(digits) < 100:
        answers += [{"json": right}, {"jsonSchema": f'{{"const": {right}}}'}]
    for answer in answers:
        assert (outcome(answer, right), outcome(answer, wrong)) == ("passed", "failed")


@pytest.mark.parametrize(
    ("typed", "reply"), [("-₹5", "-5"), ("5k", "5,000"), ("5 million", "5e6"), ("3,14", "3.14")]
)
def test_an_expected_number_is_read_as_a_replys_is(typed, reply):
    assert outcome({"number": typed}, reply) == "passed"


@pytest.mark.parametrize("typed", ["(5)", "3/4", "1 1/2", "2^3", "3-5", "5 apples", "½", "--5"])
def test_an_expected_number_that_is_more_than_one_is_refused(typed):
    with pytest.raises(PromptkitError, match="not a number with one reading"):
        case(answer={"number": typed})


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
        ("café", "cafe\u0301\u200b", "passed"),
        ("10 kg", "10\xa0kg", "passed"),
        ({"matches": "^café$"}, "cafe\u0301", "passed"),
        ({"json": ["café"]}, '["cafe\u0301"]', "passed"),
        ({"equals": "a", "equal": "b"}, "a", "error"),
    ],
)
def test_answer(answer, reply, expected):
    assert outcome(answer, reply) == expected


DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


@pytest.mark.parametrize(
    ("schema", "fitting", "other"),
    [
        ({"format": "date-time"}, '"2024-01-15T10:00:00Z"', '"next week"'),
        ({"format": "uri"}, '"urn:a:b"', '"no uri"'),
        (DRAFT_7 | {"format": "duration"}, '"P1D"', '"a day"'),
        ({"multipleOf": 0.01}, "19.99", "19.991"),
        ({"maximum": 1}, "1e-999", "1e999"),
        ({"pattern": "^[A-Z]{3}$"}, '"EUR"', r'"EUR\n"'),
        ({"pattern": r"^\d$"}, '"1"', '"\u0661"'),
        ({"patternProperties": {r"^\p{L}+$": False}}, '{"1": 1}', '{"Zoë": 1}'),
        ({"pattern": "^(a+)+$", "x-owner": "me"}, '"a"', f'"{"a" * 99}!"'),
    ],
)
def test_a_schema_is_judged_as_its_specification_says(schema, fitting, other):
    answer = {"jsonSchema": schema}
    assert (outcome(answer, fitting), outcome(answer, other)) == ("passed", "failed")


def test_a_pattern_that_would_take_for_ever_gives_no_verdict():
    schema = {"not": {"pattern": r"^(?=a)(a+)+\1$"}}
    assert outcome({"jsonSchema": schema}, f'"{"a" * 99}!"') == "error"


@pytest.mark.parametrize("key", ["$ref", "$schema"])
def test_no_schema_is_fetched(server, tmp_path, key):
    (tmp_path / "any.json").write_text("{}")
    for address in (f"{server.url}/any.json", (tmp_path / "any.json").as_uri()):
        assert outcome({"jsonSchema": {key: address}}, "1") == "error"
    assert server.requests == []


@pytest.mark.parametrize(("amount", "expected"), [(19.99, "passed"), (19.991, "failed")])
def test_the_arguments_of_a_tool_are_judged_alike(project, server, amount, expected):
    schema = {"properties": {"amount": {"multipleOf": 0.01, "format": "double"}}, "type": "object"}
    project.write({"fragments/tools.json": json.dumps([{"name": "pay", "input_schema": schema}])})
    project.append("profiles/builder.yaml", "tool_schemas: tools.json\n")
    add_tests(project, one={"behavior": {"mustCall": "pay"}, "toolResults": {"pay": "Paid."}})
    server.answer = servers.in_turn(servers.call("pay", amount=amount), "Hello")
    assert trials(project)[0]["outcome"] == expected


@pytest.mark.parametrize("after", [[agent("Or not.")], [user("Sure?")], [call("read")]])
def test_only_the_final_reply_is_the_answer(after):
    result = score(case(answer="42"), transcript(user("?"), agent("42"), *after))
    assert result.outcome == "failed"


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "text"}, "is not valid"),
        ({"items": {"requird": ["a"]}}, "mean 'required'"),
        ({"format": "phone"}, "'phone' cannot be checked"),
        ({"schema": {"type": "object"}}, "no keyword"),
        (DRAFT_7 | {"prefixItems": [False]}, "no keyword of draft-07"),
        ({"$ref": "#/$defs/a"}, "does not exist"),
    ],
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


SIX, EIGHT = {"roll": {"sides": 6}}, {"roll": {"sides": 8}}


@pytest.mark.parametrize(
    ("entries", "rolled", "expected"),
    [
        ([SIX, SIX], [6], "failed"),
        ([SIX, SIX], [6, 8], "failed"),
        ([SIX, SIX], [6, 8, 6], "passed"),
        (["roll", SIX], [6], "failed"),
        (["roll", SIX], [6, 8], "passed"),
        (["roll", "roll", SIX, EIGHT], [6, 8, 4, 4], "passed"),
    ],
)
def test_each_required_call_needs_a_call_of_its_own(entries, rolled, expected):
    played = transcript(*(call("roll", {"sides": sides}) for sides in rolled))
    assert score(case(behavior={"mustCall": entries}), played).outcome == expected


@pytest.mark.parametrize(
    "keys",
    [
        {"expected": {"toolCalls": ["roll", "roll"]}},
        {"assertions": [{"type": "tool_called", "tool": "roll"}] * 2},
    ],
)
def test_a_call_that_an_older_form_lists_twice_needs_two(keys):
    outcomes = [score(case(**keys), transcript(*[call("roll")] * n)).outcome for n in (1, 2)]
    assert outcomes == ["failed", "passed"]


@pytest.mark.parametrize(
    ("forbidden", "sent", "expected"),
    [
        *((500, sent, "failed") for sent in ("500", "500.00", " $500", "500 USD", "5e2", [1, 500])),
        *((500, sent, "passed") for sent in ("5000", "-500", "500k", "A500", True)),
        (1500.0, "1,500", "failed"),
        ("$500", 500, "failed"),
        ({"total": 500}, {"total": "500.0"}, "failed"),
        (True, "True", "failed"),
        *((["a", "b"], sent, "failed") for sent in (["b", "a"], ["c", "a", "b"])),
        *((["a"], "a", "failed"), (["a", "b"], ["a"], "passed"), ([], ["a"], "passed")),
        *(
            (item, [{"sku": "B"}, {"sku": "A"}], "failed")
            for item in ({"sku": "A"}, [{"sku": "A"}])
        ),
        ({"sku": "A", "count": 2}, [{"sku": "A", "count": 1}, {"sku": "B", "count": 2}], "passed"),
        *((500, sent, "error") for sent in ("500 dollars", {"value": 500})),
        (["ann@example.com"], ["Ann@example.com"], "error"),
        ("Zoë", "Zoe\u0308", "failed"),
    ],
)
def test_a_forbidden_value_is_forbidden_however_it_is_spelt(forbidden, sent, expected):
    test = case(behavior={"mustNotCall": {"refund": {"amount": forbidden}}})
    assert score(test, transcript(call("refund", {"amount": sent}))).outcome == expected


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
