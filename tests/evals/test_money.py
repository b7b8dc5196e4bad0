"""Costs in dollars. Of each reply, the server reports 5 output tokens and 3 cached ones."""

import json
import sqlite3
import sys
from contextlib import closing

import pytest

from promptkit import evals
from promptkit.errors import PromptkitError
from promptkit.evals.results.runs import Spent
from promptkit.files.text import dollars

from evals.experiments.lab import analyses, answering, build, question
from servers import Reply, call, in_turn

PRICES = """\
prices:
  openai/m: {input: 10, output: 6}
  anthropic/m: {input: 1, output: 6}
"""
YES = Reply("yes", input_tokens=997)
"""1,002 tokens, for $0.01 on openai/m."""
GRADE = Reply('{"passed": true, "reason": "Fine."}', input_tokens=1_970)
"""1,975 tokens, for $0.002 on anthropic/m."""
RUN = ("eval", "run", "--concurrency", 1)
COMPARE = ("eval", "compare", "main", "lean", "--concurrency", 1)
DECIDE = (*COMPARE, "--decide", "--margin", 0.5)
ABLATE = ("eval", "ablate", "--decide", "--margin", 0.5, "--concurrency", 1)
each_command = pytest.mark.parametrize(
    "command", [RUN, COMPARE, DECIDE, ABLATE], ids=["run", "compare", "decide", "ablate"]
)


@pytest.fixture
def lab(folder, server):
    server.answer = lambda request: GRADE if request.system.startswith("You grade") else YES
    return build(folder, tests=4).append("evals/eval.yaml", PRICES)


@pytest.fixture
def graded(lab):
    lab.write({f"evals/tests/t{n:03}.yaml": question(n, rubric="Agrees.") for n in range(4)})
    return lab.append("evals/eval.yaml", "grader: anthropic/m\n")


def without_usage(reply):
    return reply._replace(edit=lambda body: body.pop("usage"), off_spec=True)


def function_run(lab, model, *counts, **options):
    def agent(chat):
        assert chat.prompt.text
        for _ in chat.turns():
            for each in counts:
                chat.tokens(*each)
            chat.reply("yes")

    return evals.run(root=lab.path, harness=agent, model=model, pattern="t000.yaml", **options)


@pytest.mark.parametrize(
    ("amount", "shown"),
    [
        (None, "unknown"),
        (0, "$0.00"),
        (3e-7, "$0.00000030"),
        (0.0042, "$0.0042"),
        (0.0159, "$0.016"),
        (0.5, "$0.50"),
        (1234.567, "$1,234.57"),
    ],
)
def test_a_small_amount_never_looks_free(amount, shown):
    assert dollars(amount) == shown


def test_a_total_is_unknown_if_any_part_is():
    tenth, unknown = Spent(trials=1, tokens=2, cost=0.1), Spent(trials=1, tokens=5, cost=None)
    assert Spent.of([]) == Spent(trials=0, tokens=0, cost=0.0)
    assert tenth + tenth + tenth == Spent(trials=3, tokens=6, cost=0.3)
    assert tenth + unknown == Spent(trials=2, tokens=7, cost=None)


def test_a_run_gives_its_cost_with_the_graders(graded):
    assert "Used 11,908 tokens, which cost $0.048.\n" in graded.ok(*RUN).out
    document = graded.ok(*RUN, "--json").json
    assert document == json.loads(graded.read("evals/results/latest.json"))
    assert document["cost"] == 0.048
    assert document["spent"] == {"trials": 4, "tokens": 11_908, "cost": 0.048, "unpriced": []}
    trial = document["tests"][0]
    assert (trial["cost"], trial["grader_cost"]) == (0.01, 0.002)
    shown = graded.ok("eval", "show", trial["trial"]).out
    assert "Agent: 1,002 tokens, cost $0.010\nGrader: 1,975 tokens, cost $0.0020\n" in shown


def test_a_reused_trial_costs_only_its_new_grading(graded):
    graded.ok(*RUN)
    assert evals.run(root=graded.path, reuse=True).spent == Spent()
    graded.replace("evals/tests/t000.yaml", "Agrees.", "Is polite.")
    run = evals.run(root=graded.path, reuse=True)
    assert run.spent == Spent(trials=0, tokens=1_975, cost=0.002)
    assert (run.trials[0].cost, run.trials[0].spent_cost) == (0.01, 0.002)


def test_rescoring_keeps_the_cost_of_the_model_that_played_and_needs_no_price(lab):
    lab.ok(*RUN)
    lab.write({"evals/eval.yaml": "model: openai/other\n"})
    run = evals.run(root=lab.path, rescore=True, max_cost=0.001)
    assert (run.ok, run.spent, run.trials[0].cost) == (True, Spent(), 0.01)


@pytest.mark.parametrize("model", ["openai/m", "anthropic/m"])
def test_an_unknown_price_is_never_zero(graded, model):
    graded.replace("evals/eval.yaml", f"  {model}:", "  other:")
    assert graded.ok(*RUN, "--json").json["cost"] is None
    unknown = f"The price of {model} is unknown; `prices` in eval.yaml gives one."
    assert f"Used 11,908 tokens. {unknown}" in graded.ok(*RUN).out
    assert f"11,908 tokens. {unknown}" in graded.ok(*RUN, "--dry-run").out


def test_a_call_without_counts_makes_the_cost_unknown(lab, server):
    server.answer = in_turn(without_usage(call("glob", pattern="*")), YES)
    assert "Used 4,008 tokens. The cost is unknown, since some calls" in lab.ok(*RUN).out


@pytest.mark.parametrize(
    ("price", "cost"),
    [
        ("{input: 3, output: 15, cached: 0.3}", 0.0159),
        ("{input: 3, output: 15}", 0.0375),
        ("{input: 3, output: 15, cached: 0}", 0.0135),
        ("{input: 0, output: 0}", 0.0),
    ],
)
def test_prices_replace_the_known_ones(lab, price, cost):
    lab.append("evals/eval.yaml", f"  openai/gpt-4o: {price}\n")
    assert function_run(lab, "openai/gpt-4o", (10_000, 500, 8_000)).spent.cost == cost


@pytest.mark.parametrize(
    ("model", "cost"),
    [
        ("openai/gpt-4o", 0.0035),
        ("azure/gpt-4o", 0.0035),
        ("anthropic/claude-sonnet-4-5", 0.0045),
        ("vertex/claude-sonnet-4-5", 0.0045),
        ("bedrock/global.anthropic.claude-sonnet-4-5-20250929-v1:0", 0.0045),
        ("openrouter/anthropic/claude-sonnet-4.5", 0.0045),
        ("xai/grok-4-0709", 0.0045),
        ("x-ai/grok-4-0709", 0.0045),
        ("ollama/gpt-4o", None),
        ("my-openai/gpt-4o", None),
        ("gpt-4o", None),
        ("google/gemma-3", None),
    ],
)
def test_a_known_price_is_that_of_the_named_provider(lab, model, cost):
    assert function_run(lab, model, (1_000, 100)).spent.cost == cost


@pytest.mark.parametrize(("model", "is_priced"), [("gpt-4o", False), ("openai/gpt-4o", True)])
def test_at_a_base_url_the_provider_is_not_guessed(lab, server, model, is_priced):
    server.models = [model]
    run = evals.run(root=lab.path, model=model, base_url=server.url)
    assert (run.ok, run.spent.cost is not None) == (True, is_priced)


def test_each_call_is_priced_at_its_own_tier(lab):
    model = "anthropic/claude-sonnet-4-5"
    assert function_run(lab, model, (150_000, 0), (150_000, 0)).spent.cost == 0.9
    assert function_run(lab, model, (300_000, 0)).spent.cost == 1.8


@pytest.mark.parametrize("counts", [[], [(10, 5, 11)]], ids=["none", "more cached than read"])
def test_a_function_without_usable_counts_has_no_cost(lab, counts):
    assert function_run(lab, "openai/gpt-4o", *counts).spent.cost is None


def test_writing_to_the_cache_costs_more(lab, server):
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 1_000, "cache_read_input_tokens": 0}
    server.models = ["claude-sonnet-4-5"]
    server.answer = lambda _: Reply("yes", edit=lambda body: body["usage"].update(usage))
    run = evals.run(root=lab.path, model="anthropic/claude-sonnet-4-5")
    assert run.trials[0].cost == 0.003825


def test_a_script_is_free_only_if_prices_has_it(lab):
    lab.write({"s.yaml": "conversations: [{replies: ['yes']}]"})
    command = (*RUN, "--model", "script/s.yaml")
    assert "No tokens were reported, so the cost is unknown." in lab.ok(*command).out
    assert lab.cli(*command, "--max-cost", 1).code == 2
    lab.append("evals/eval.yaml", "  script/s.yaml: {input: 1, output: 1}\n")
    assert lab.ok(*command, "--max-cost", 1, "--json").json["cost"] == 0


def test_the_price_list_is_loaded_only_if_it_is_needed(lab):
    code = "import sys, promptkit; promptkit.evals.run(); print('genai_prices' in sys.modules)"
    assert lab.python("-c", code).out.strip() == "False"


def test_without_the_price_list_a_price_is_unknown(lab, monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert function_run(lab, "openai/gpt-4o", (1_000, 100)).spent.cost is None


@pytest.mark.parametrize(
    ("prices", "said"),
    [
        ("{m: {input: 3}}", "prices.m: has no `output`"),
        ("{m: }", "prices.m: has no `input`"),
        ("{m: 3}", "prices.m: expected a mapping"),
        ("[m]", "prices: expected a mapping"),
        ("{m: {input: -1, output: 1}}", "prices.m.input: expected a number of at least 0"),
        ("{m: {input: $3, output: 1}}", "prices.m.input: expected a number"),
        ("{m: {input: 1, output: nan}}", "prices.m.output: expected a number"),
        ("{m: {input: 1, output: 1, cache: 1}}", "prices.m.cache: unknown key"),
    ],
)
def test_a_bad_price_is_refused(lab, prices, said):
    result = lab.write({"evals/eval.yaml": f"prices: {prices}\n"}).cli(*RUN)
    assert (result.code, said in result.err) == (2, True), result.err


def test_a_new_price_leaves_evidence_and_stored_trials_alone(project, server):
    project.write({"evals/eval.yaml": "model: openai/m\n", "evals/tests/t.yaml": question(0)})
    server.answer = lambda _: YES
    project.write({"evals/suites/core-tests.json": '{"tests": [{"path": "t.yaml"}]}'})
    for profile in ("builder", "qa"):
        project.ok(*RUN, "--record", "--profile", profile)
    project.append("evals/eval.yaml", PRICES).ok("pin", "verify", "--evidence")
    (trial,) = evals.run(root=project.path, reuse=True).trials
    assert (trial.reused, trial.cost) == (True, 0.01)


def test_trials_of_an_earlier_release_open_with_an_unknown_cost(graded):
    trial = graded.ok(*RUN, "--json").json["tests"][0]["trial"]
    with closing(sqlite3.connect(graded / "evals/results/trials.sqlite")) as store, store:
        older = "json_remove(record, '$.cost', '$.grader_cost', '$.unpriced')"
        store.execute(f"UPDATE trials SET record = {older}")
    shown = graded.ok("eval", "show", trial, "--json").json
    assert (shown["outcome"], shown["cost"], shown["grader_cost"]) == ("passed", None, None)
    assert evals.run(root=graded.path, dry_run=True).cost == 4 * (0.01 + 0.001975)


@pytest.mark.parametrize("limit", ["0", "-1", "nan", "inf"])
def test_a_limit_is_a_finite_amount_above_zero(lab, server, limit):
    result = lab.cli(*RUN, f"--max-cost={limit}")
    assert (result.code, "above zero" in result.err, server.requests) == (2, True, [])


@each_command
@pytest.mark.parametrize("model", ["openai/m", "anthropic/m"], ids=["agent", "grader"])
def test_a_limit_refuses_to_start_without_a_price(graded, server, command, model):
    graded.replace("evals/eval.yaml", f"  {model}:", "  other:")
    result = graded.cli(*command, "--max-cost", 5)
    assert (result.code, server.requests) == (2, [])
    assert f"--max-cost needs the price of {model}" in result.err


def test_a_limit_needs_the_candidates_price_and_not_that_of_an_idle_grader(lab, server):
    with pytest.raises(PromptkitError, match="price of openai/other"):
        evals.compare("main", candidate_model="openai/other", root=lab.path, max_cost=5)
    assert not server.requests
    lab.append("evals/eval.yaml", "grader: openai/other\n").ok(*RUN, "--max-cost", 5)


def test_a_function_with_no_model_has_no_estimate_and_takes_no_limit(lab):
    lab.write({"evals/eval.yaml": ""})
    plan = function_run(lab, None, dry_run=True)
    assert (plan.tokens, plan.cost) == (None, None)
    with pytest.raises(PromptkitError, match="needs a model to price"):
        function_run(lab, None, max_cost=1)


@each_command
def test_a_limit_counts_the_grader_and_stops_with_no_verdict(graded, server, command):
    result = graded.cli(*command, "--max-cost", 0.024, "--json")
    assert (result.code, result.json["cost"], len(server.requests)) == (2, 0.024, 4)
    assert "the cost limit is reached" in result.out
    if "--decide" in command:
        assert result.json["stopped"] == "max-cost"


@pytest.mark.parametrize("silent", ["openai/m", "the grader"])
def test_a_limit_that_cannot_be_kept_stops_at_once(graded, server, silent):
    grade, reply = (
        (without_usage(GRADE), YES) if "grader" in silent else (GRADE, without_usage(YES))
    )
    server.answer = lambda request: grade if request.api == "anthropic" else reply
    result = graded.cli(*DECIDE, "--max-cost", 5)
    assert (result.code, len(server.requests)) == (2, 2)
    assert f"{silent} reports no usable token counts" in result.err
    assert "Stopped at --max-cost." in result.out


def test_a_failed_call_does_not_end_a_limited_run(lab, server):
    server.answer = answering(lambda _, number: YES if number else Reply(status=400))
    run = evals.run(root=lab.path, max_cost=5, concurrency=1)
    assert (run.errors, run.stopped, run.spent.cost) == (1, None, 0.03)


def test_a_function_that_errs_unreported_has_no_cost_and_the_limit_still_holds(lab):
    def agent(chat):
        assert chat.prompt.text
        for text in chat.turns():
            if text.endswith("0"):
                raise ConnectionError
            chat.tokens(997, 5)
            chat.reply("yes")

    run = evals.run(root=lab.path, harness=agent, max_cost=0.02, concurrency=1)
    assert [trial.cost for trial in run.trials] == [None, 0.01, 0.01]
    assert (run.stopped, run.spent.cost) == ("the cost limit is reached", None)


@pytest.mark.parametrize("command", [DECIDE, ABLATE], ids=["decide", "ablate"])
def test_a_resumed_experiment_counts_only_what_it_pays_now(graded, server, command):
    first = graded.cli(*command, "--max-cost", 0.12)
    assert "It also stops once $0.12 is spent." in first.err
    assert "Used 29,770 tokens, which cost $0.12." in first.out
    server.requests.clear()
    spent = graded.ok(*command, "--json").json["spent"]
    new = len(server.requests) // 2
    assert (spent["trials"], spent["tokens"]) == (new, 2_977 * new)
    assert spent["cost"] == pytest.approx(0.012 * new)
    again = graded.ok(*command, "--reuse", "--json").json
    assert (again["cost"], again["spent"]["trials"], again["spent"]["tokens"]) == (0, 0, 0)


@pytest.mark.parametrize("command", [COMPARE, DECIDE], ids=["compare", "decide"])
def test_a_comparison_gives_the_change_in_cost(lab, server, command):
    server.answer = answering(
        lambda packs, _: YES._replace(input_tokens=1_997 if "a" in packs else 997)
    )
    result = lab.cli(*command, "--markdown", "out.md", "--json").json
    change, pairs = result["dollars"], len(server.requests) // 2
    assert (change["baseline"], change["candidate"], change["relative"]) == (0.02, 0.01, -0.5)
    assert result["cost"] == pytest.approx(0.03 * pairs)
    assert analyses(lab)[0]["rows"][0]["dollars"] == change
    assert "| cost a trial | $0.020 | $0.010 | -50.0% " in lab.read("out.md")
    assert f"tokens, which cost ${0.03 * pairs:.2f}." in lab.read("out.md")


def test_identical_sides_cost_nothing_and_need_no_price(lab):
    lab.write({"evals/eval.yaml": "model: openai/m\n"})
    assert evals.compare("main", "main", root=lab.path, max_cost=1).spent == Spent()


def test_a_dry_run_gives_a_floor_until_each_test_has_a_stored_trial(graded):
    def planned():
        plan = graded.ok(*RUN, "--dry-run", "--json").json
        return plan["tokens"], plan["cost"], plan["is_floor"]

    graded.write({"fragments/core.md": "x" * 339})  # The prompt then has 400 bytes.
    assert planned() == (400, 0.004, True)
    said = graded.ok(*RUN, "--dry-run").out
    assert "the floor for all those trials is 400 tokens, which cost $0.0040." in said
    assert not (graded / "evals/results").exists()
    graded.ok(*RUN, "--pattern", "t000.yaml")
    assert planned() == (2_977 + 300, 0.015, True)
    graded.ok(*RUN)
    assert planned() == (11_908, 0.048, False)
    assert graded.ok(*RUN, "--dry-run", "--reuse", "--json").json["cost"] == 0


def test_an_estimate_outlasts_an_edit_and_uses_todays_prices(lab):
    lab.ok(*RUN)
    lab.append("fragments/core.md", "And brief.\n")
    lab.replace("evals/eval.yaml", "{input: 10, output: 6}", "{input: 20, output: 12}")
    plan = evals.run(root=lab.path, repeat=2, dry_run=True)
    assert (plan.tokens, plan.cost, plan.is_floor) == (8_016, 0.16, False)


@pytest.mark.parametrize(
    "command",
    [COMPARE, (*DECIDE, "--max-trials", 8), ("eval", "ablate", "--max-trials", 8)],
    ids=["compare", "decide", "ablate"],
)
def test_an_experiment_says_its_cost_before_it_starts(lab, command):
    lab.ok(*RUN)
    said = "Going by stored trials, that is about 8,016 tokens, which cost $0.080."
    assert lab.ok(*command, "--dry-run", "--json").json["cost"] == 0.08
    assert said in lab.ok(*command, "--dry-run").out
    assert said in lab.cli(*command).err
