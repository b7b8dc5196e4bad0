"""A model that plays the user."""

import asyncio
import json

import pytest

from promptkit import PromptkitError, evals
from promptkit.cases.simulated_user import QUOTING

from evals.harness.test_history import HISTORY
from evals.running import add_tests, run, transcript, trials
from servers import OUTAGE, Reply, call

STOP = "###STOP###"
USER = {"prompt": None, "user": {"goal": "Get a refund.", "persona": "A tired plumber."}}
PRICES = "prices: {openai/m: {input: 1, output: 1}, openai/u: {input: 1000, output: 1000}}\n"


@pytest.fixture
def shop(project, server):
    server.models = ["m", "n", "u"]
    project.write({"evals/eval.yaml": f"user_model: openai/u\n{PRICES}"})
    user_says(server, "My money, please.", "Order 7.", STOP)
    return add_tests(project, a=USER)


def is_users(request):
    return "You play a person" in request.system


def user_says(server, *replies, agent=lambda request: "Hello."):
    """The replies follow the number of the agent's messages, and the last is repeated."""

    def answer(request):
        if not is_users(request):
            return agent(request)
        return replies[min(len(request.said), len(replies)) - 1]

    server.answer = answer


def users_requests(server):
    return [request for request in server.requests if is_users(request)]


def turns(project, trial):
    events = transcript(project, trial)["events"]
    return [(e["text"], e["simulated"]) for e in events if e.get("role") == "user"]


def plain(chat):
    for _ in chat.turns():
        chat.reply(f"Hello. {chat.prompt.text}")


async def awaiting(chat):
    async for _ in chat.turns():
        chat.reply(f"Hello. {chat.prompt.text}")


async def blocking(chat):
    await asyncio.sleep(0.05)
    plain(chat)


EVERY_WAY = pytest.mark.parametrize("harness", ["builtin", plain, awaiting, blocking])


def play(project, harness="builtin", **options):
    return evals.run(root=project.path, model="openai/m", harness=harness, **options).trials


@EVERY_WAY
def test_it_follows_the_fixed_turns_until_it_is_done(shop, server, harness):
    user_says(server, "unused", "unused", "Order 7.", STOP)
    (trial,) = play(add_tests(shop, a=USER | {"prompts": ["Hi", "A refund?"]}), harness)
    assert trial.outcome == "passed"
    said = turns(shop, {"trial": trial.id})
    assert said == [("Hi", False), ("A refund?", False), ("Order 7.", True)]
    assert shop.ok("eval", "show", trial.id).out.count("user (simulated)") == 1


def test_each_side_sees_only_its_own(shop, server):
    def agent(request):
        if request.said == ["Look it up."]:
            return "A subagent's aside."
        if "A subagent's aside." in request.results:
            return "<think>A private thought.</think>Hello."
        return call("task", description="d", prompt="Look it up.", subagent_type="qa")

    user_says(server, "unused", "My money, please.", STOP, agent=agent)
    checks = {"mustContain": ["Hello"], "mustNotContain": ["a checked phrase"]}
    (trial,) = trials(add_tests(shop, a=USER | {"history": HISTORY, "behavior": checks}))
    assert trial["outcome"] == "passed"
    last = users_requests(server)[-1]
    briefing, *conversation = [(m["role"], m["content"]) for m in last.body["input"][1:]]
    assert "Get a refund." in briefing[1]
    assert "A tired plumber." in briefing[1]
    assert conversation == [
        ("assistant", "Where is order 7?"),
        ("user", QUOTING.format(said="> Once more.\n> \n> It has shipped.")),
        ("assistant", "My money, please."),
        ("user", QUOTING.format(said="> Hello.")),
    ]
    assert not last.tools
    for request in server.requests:
        hidden = ("You are careful", "checked") if is_users(request) else ("refund", "plumber")
        assert not any(text in json.dumps(request.body) for text in hidden)


def test_the_agent_cannot_end_it(shop, server):
    def answer(request):
        if not is_users(request):
            return f"Hello. {STOP} ###{STOP}STOP###"
        return f"You said: {request.said[-1]}"

    server.answer = answer
    (trial,) = play(add_tests(shop, a=USER | {"user": {"goal": "Echo.", "maxTurns": 3}}))
    assert trial.outcome == "failed"
    assert len(turns(shop, {"trial": trial.id})) == 3


@EVERY_WAY
@pytest.mark.parametrize(("most", "outcome"), [(2, "passed"), (1, "failed")])
def test_running_out_of_turns_is_a_failure(shop, harness, most, outcome):
    add_tests(shop, a=USER | {"user": {"goal": "Get a refund.", "maxTurns": most}})
    (trial,) = play(shop, harness)
    assert trial.outcome == outcome
    assert len(turns(shop, {"trial": trial.id})) == most
    assert ("was not done after 1 turn" in str(trial)) == (outcome == "failed")


@pytest.mark.parametrize(
    ("last", "said"),
    [
        (f"Yes, do it. {STOP} The goal was a refund.", ["Hi", "Yes, do it."]),
        (f"{STOP}\n\nThe goal was a refund.", ["Hi"]),
        (f'**"{STOP}"**.', ["Hi"]),
    ],
)
def test_only_words_before_the_marker_are_a_last_turn(shop, server, last, said):
    user_says(server, "Hi", last, "never asked")
    (trial,) = trials(shop)
    assert trial["outcome"] == "passed"
    assert [text for text, _ in turns(shop, trial)] == said


@EVERY_WAY
@pytest.mark.parametrize(
    ("replies", "why"),
    [
        ([STOP], "it stopped before it had said anything"),
        (["Hi", " "], "its reply was empty"),
        (["Hi", Reply(STOP, cut_off=True)], "the reply was cut off"),
        (["Hi", Reply("No such thing.", status=400)], "No such thing."),
        (["Hi", OUTAGE], "The server is unwell."),
    ],
)
def test_its_failure_is_an_error_and_only_its_servers_an_outage(
    shop, server, harness, replies, why
):
    user_says(server, *replies)
    (trial,) = play(add_tests(shop, a=USER | {"behavior": {"mustNotContain": ["x!"]}}), harness)
    assert (trial.outcome, trial.outage) == ("error", OUTAGE in replies)
    assert "the simulated user failed" in trial.error
    assert why in trial.error


@pytest.mark.parametrize("model", ["openai/u", "ollama/u"])
def test_a_refusal_is_not_its_turn(shop, server, monkeypatch, model):
    def refuse(body):
        if "choices" in body:
            body["choices"][0]["message"] |= {"content": None, "refusal": "I cannot."}
        else:
            body["output"][0]["content"] = [{"type": "refusal", "refusal": "I cannot."}]

    monkeypatch.setenv("OLLAMA_BASE_URL", server.url)
    user_says(server, "Hi", Reply("x", edit=refuse), STOP)
    (trial,) = play(shop.write({"evals/eval.yaml": f"user_model: {model}"}))
    assert "the simulated user failed: it refused" in trial.error
    assert not trial.outage


@pytest.mark.parametrize("whose", ["the user's", "the agent's"])
@pytest.mark.parametrize("failure", [Reply(" "), Reply("Too long.", status=400), OUTAGE])
def test_a_resumed_comparison_plays_again_only_what_an_outage_ended(shop, server, whose, failure):
    def answer(request):
        is_failing = "Garbage." in json.dumps(request.body) and len(failed) < 2
        if is_failing and is_users(request) == (whose == "the user's"):
            failed.append(request)
            return failure
        if is_users(request):
            return ("Hi", "Order 7.", STOP)[len(request.said) - 1]
        return "Garbage." if request.body["model"] == "n" and not failed else "Hello."

    failed, server.answer = [], answer
    models = ("--model", "openai/m", "--candidate-model", "openai/n", "--max-trials", 12)
    for _ in range(2):
        result = shop.cli("eval", "compare", "builder", "builder", "--decide", "--json", *models)
    assert result.json["candidate"]["errors"] == (failure is not OUTAGE)


def test_a_missing_key_names_the_setting_that_chose_its_model(shop):
    said = run(shop.write({"evals/eval.yaml": "user_model: xai/u"})).err
    assert ("`user_model`" in said, "--model" in said) == (True, False)


def test_its_goal_is_sent_as_it_is_written(shop, server):
    play(add_tests(shop, a=USER | {"user": {"goal": "Ask what <think>this</think> means."}}))
    assert "Ask what <think>this</think> means." in users_requests(server)[0].said[0]


def test_a_function_must_stay_to_the_end(shop, server):
    def hasty(chat):
        next(chat.turns())
        chat.reply(f"Hello. {chat.prompt.text}")

    def careless(chat):
        try:
            plain(chat)
        except PromptkitError:
            return

    assert "returned before the simulated user was done" in play(shop, hasty)[0].error
    user_says(server, "Hi", "")
    assert "the simulated user failed" in play(shop, careless)[0].error


@EVERY_WAY
def test_the_wait_for_it_is_not_the_agents(shop, server, harness):
    user_says(server, "Hi", Reply(STOP, wait=1.3))
    add_tests(shop, a=USER | {"timeout": 1000}, b=USER | {"timeout": 1000})
    assert [trial.outcome for trial in play(shop, harness)] == ["passed"] * 2


def test_it_is_paid_for_at_its_own_price(shop, server):
    floor = evals.run(root=shop.path, model="openai/m", dry_run=True)
    assert floor.model_calls == 2
    assert floor.cost > 0.1
    (trial,) = play(shop)
    calls = transcript(shop, {"trial": trial.id})["user_calls"]
    assert len(calls) == len(users_requests(server)) == 3
    assert trial.user_tokens == sum(c["input_tokens"] + c["output_tokens"] for c in calls)
    assert trial.output_tokens == 10
    assert trial.user_cost == pytest.approx(trial.user_tokens / 1e3)
    assert trial.spent_cost == pytest.approx(trial.user_cost + trial.tokens / 1e6)
    estimate = evals.run(root=shop.path, model="openai/m", dry_run=True)
    assert (estimate.tokens, estimate.cost) == (trial.spent_tokens, trial.spent_cost)
    assert play(shop, reuse=True)[0].spent_cost == 0
    assert f"The simulated user took {trial.user_tokens:,} of those" in run(shop).out


def test_it_is_in_the_estimate_of_a_function_that_reports_no_tokens(shop):
    (trial,) = play(shop, plain)
    estimate = evals.run(root=shop.path, model="openai/m", harness=plain, dry_run=True)
    assert (estimate.tokens, estimate.cost) == (trial.user_tokens, trial.user_cost)


def test_its_cost_is_told_beside_a_function_that_has_no_price(shop):
    code = "def a(chat):\n    for _ in chat.turns():\n        chat.reply(chat.prompt.text)\n"
    command = ("eval", "run", "--harness", "a.py:a")
    assert "of those tokens, which cost $" in shop.write({"a.py": code}).cli(*command).out
    add_tests(shop, a=USER | {"behavior": {"mustNotContain": ["x!"]}})
    said = shop.write({"evals/eval.yaml": "user_model: openai/u"}).cli(*command, "--dry-run").out
    assert "the function's own calls" in said
    assert "The price of openai/u is unknown" in said


@pytest.mark.parametrize("command", [("run",), ("compare", "builder", "qa", "--decide")])
def test_a_dry_run_names_its_model(shop, command):
    said = shop.ok("eval", *command, "--model", "openai/m", "--dry-run").out
    assert "played by openai/u" in said or "calls openai/u to play the user" in said


def test_it_counts_against_the_limits(shop, server):
    (trial,) = play(shop)
    options = {"repeat": 2, "concurrency": 1}
    assert len(play(shop, token_budget=trial.tokens + 1, **options)) == 1
    assert len(play(shop, max_cost=0.1, **options)) == 1
    uncounted = (Reply(text, edit=lambda body: body.pop("usage")) for text in ("Hi", STOP))
    user_says(server, *uncounted)
    for limit in ("--token-budget", "--max-cost"):
        result = run(shop, limit, 10**6, "--repeat", 2, "--concurrency", 1)
        assert "openai/u reports no" in result.out
    shop.replace("evals/eval.yaml", ", openai/u: {input: 1000, output: 1000}", "")
    assert "needs the price of openai/u" in run(shop, "--max-cost", 1).err


def test_its_model_is_checked_first_and_only_if_it_is_needed(shop, server):
    server.models = ["m"]
    result = run(shop)
    assert (result.code, server.requests) == (2, [])
    assert "the simulated user failed: openai has no model 'u'" in result.err
    assert run(add_tests(shop, a={})).code == 0


@pytest.mark.parametrize(
    ("config", "model"),
    [("user_model: openai/u\ngrader: openai/n", "u"), ("grader: openai/u", "u"), ("", "m")],
)
def test_one_model_plays_it_on_both_sides(shop, server, config, model):
    shop.write({"evals/eval.yaml": config})
    models = ("--model", "openai/m", "--candidate-model", "openai/n")
    result = shop.cli("eval", "compare", "builder", "builder", *models)
    assert {r.body["model"] for r in server.requests if not is_users(r)} == {"m", "n"}, result.err
    assert {request.body["model"] for request in users_requests(server)} == {model}
    assert ("plays the user for both sides" in result.err) == (not config)


def test_a_function_without_a_model_needs_one_named(shop):
    shop.write({"evals/eval.yaml": ""})
    with pytest.raises(PromptkitError, match="no model to play its user"):
        evals.run(root=shop.path, harness=plain)


def test_its_model_and_prompt_are_in_the_key(shop, monkeypatch):
    def reused():
        return [trial.reused for trial in play(shop, reuse=True)]

    play(add_tests(shop, b={}))
    assert reused() == [True, True]
    shop.replace("evals/eval.yaml", "user_model: openai/u", "user_model: openai/n")
    assert reused() == [False, True]
    shop.replace("evals/tests/a.yaml", "tired", "cheerful")
    assert reused() == [False, True]
    monkeypatch.setattr("promptkit.cases.simulated_user.INSTRUCTIONS", "Those of a later release.")
    assert reused() == [False, True]


@pytest.mark.parametrize(("test", "code"), [(USER, 1), ({}, 0)])
def test_its_model_is_in_the_evidence_of_its_tests(shop, test, code):
    add_tests(shop, a=test).append("evals/eval.yaml", "evidence: {prompts: [builder]}\n")
    assert run(shop, "--record").code == 0
    shop.ok("pin", "verify", "--evidence")
    assert ('"user_model": "openai/u"' in shop.read("pins/evidence/builder.json")) == bool(code)
    shop.replace("evals/eval.yaml", "user_model: openai/u", "user_model: openai/n")
    result = shop.cli("pin", "verify", "--evidence")
    assert (result.code, "`user_model`" in result.err + result.out) == (code, bool(code))


def test_a_script_can_play_it_and_is_no_evidence(shop):
    script = f"conversations: [{{when: refund, replies: [Order 7., '{STOP}']}}]"
    shop.write({"evals/eval.yaml": "user_model: script/user.yaml", "user.yaml": script})
    (trial,) = trials(add_tests(shop, a=USER | {"prompt": "Hi", "history": HISTORY}))
    assert turns(shop, trial) == [("Hi", False), ("Order 7.", True)]
    assert "scripted replies are no evidence" in run(shop, "--record").err


def test_the_grader_and_the_debug_output_are_told_which_turns_it_wrote(shop, server):
    verdict = '{"reason": "Yes.", "passed": true}'
    user_says(server, "Hi", STOP, agent=lambda r: verdict if "You grade" in r.system else "Hello.")
    result = run(add_tests(shop, a=USER | {"rubric": "Is kind."}), "--debug")
    assert "user (simulated)" in result.err
    first, _ = json.loads(server.requests[-1].said[0])["conversation"]
    assert first == {"role": "user", "text": "Hi", "simulated": True}
    assert "refund" not in json.dumps(server.requests[-1].body)


def test_a_data_set_fills_it(shop, server):
    user = {"goal": "{{ goal }}", "persona": "{{ who }}", "maxTurns": "{{ turns }}"}
    shop.write({"evals/tests/rows.csv": "goal,who,turns\nGet a refund.,,2\nComplain.,Rude.,1\n"})
    add_tests(shop, a={"prompt": None, "dataset": "rows.csv", "user": user})
    assert [trial.outcome for trial in play(shop)] == ["passed", "failed"]
    assert any("Rude.\n\nYour goal: Complain." in r.said[0] for r in users_requests(server))


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ({"user": {"persona": "Rude."}}, "has no `goal`"),
        ({"user": "Get a refund."}, "expected a mapping"),
        ({"user": {"goal": "x", "max_turns": 3}}, "Did you mean 'maxTurns'"),
        ({"user": {"goal": "x", "maxTurns": 0}}, "at least 1"),
        ({"user": {"goal": "x", "maxTurns": 1}, "prompts": ["a", "b"]}, "over `maxTurns`"),
    ],
)
def test_a_mistake_is_refused(shop, test, message):
    result = run(add_tests(shop, a=USER | test))
    assert (result.code, message in result.err) == (2, True), result.err
