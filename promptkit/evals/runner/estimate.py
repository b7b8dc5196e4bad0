"""What a plan's new trials will cost, and which of its models have no price."""

from typing import NamedTuple

from promptkit.cases.config import NO_MODEL
from promptkit.errors import Problem, raise_errors
from promptkit.evals.models.prices import cost_of, has_price, total_cost
from promptkit.evals.results.runs import Trial
from promptkit.evals.results.store import Store
from promptkit.evals.runner.keys import PlannedTrial
from promptkit.evals.runner.plan import Plan
from promptkit.evals.transcript import ModelCall

_RECENT_TRIALS = 1_000
"""How far back it looks in the store, besides two trials for each test."""


class Estimate(NamedTuple):
    """The fields are as in `PlanSummary`."""

    tokens: int | None
    cost: float | None
    is_floor: bool = False
    unpriced: tuple[str, ...] = ()


def unpriced_models(plan: Plan) -> tuple[str, ...]:
    """Of the arms, of the simulated user, and of the grader if it may be called."""
    endpoints = {*plan.other_models, *(planned.job.endpoint for planned in plan.trials)}
    prices = plan.options.config.prices
    return tuple(sorted({e.id for e in endpoints if not has_price(e, prices)}))


def require_prices(plan: Plan) -> None:
    """Raise if the plan has a `max_cost` that could not be kept."""
    if plan.options.max_cost is None or plan.options.rescore:
        return
    raise_errors(
        Problem("--max-cost needs a model to price", "Name your function's with --model.")
        if model == NO_MODEL
        else Problem(
            f"--max-cost needs the price of {model}, which is unknown",
            f"Add `prices: {{{model}: {{input: 3, output: 15}}}}` to eval.yaml, with its own "
            "rates in dollars for a million tokens.",
        )
        for model in unpriced_models(plan)
    )


def estimate(plan: Plan, trials: int) -> Estimate:
    """For this many new trials like the plan's, with their grading, at today's prices.

    Each goes by its test's latest stored trial, or else by the prompt's size, which is a floor.
    """
    new = {(t.arm, t.job.case.key): t for t in plan.trials if not t.stored}
    if not (trials and new) or plan.options.rescore:
        return Estimate(0, 0.0)
    with Store.open(plan.root, create=False) as store:
        latest = _latest_trials(plan, store)
        each = {key: _one_trial(plan, new[key], latest.get(key), store) for key in new}
    parts = [each[t.arm, t.job.case.key] for t in plan.trials if not t.stored]
    is_floor, unpriced = any(part.is_floor for part in parts), unpriced_models(plan)
    if is_floor and NO_MODEL in unpriced:  # Nothing says that the function calls a model.
        return Estimate(None, None)
    scale = trials / len(parts)
    tokens = round(sum(part.tokens or 0 for part in parts) * scale)
    cost = None if unpriced else total_cost(part.cost and part.cost * scale for part in parts)
    return Estimate(tokens, cost, is_floor, unpriced)


def _latest_trials(plan: Plan, store: Store) -> dict[tuple[int, str], Trial]:
    """By arm and test, with the plan's harness: of the arm's own prompt, or else of its like."""
    profiles = {arm.prompt.profile for arm in plan.arms}
    own: dict[tuple[int, str], Trial] = {}
    similar: dict[tuple[int, str], Trial] = {}
    for run, trial in store.recent_trials(_RECENT_TRIALS + 2 * len(plan.cases)):
        fits = run.profile in profiles and run.harness == plan.options.harness
        if fits and trial.tokens + trial.user_tokens and not (trial.error or trial.reused):
            for number, arm in enumerate(plan.arms):
                found = own if run.fingerprint == arm.prompt.fingerprint else similar
                found.setdefault((number, trial.test), trial)
    return similar | own


def _one_trial(plan: Plan, planned: PlannedTrial, like: Trial | None, store: Store) -> Estimate:
    job, prices = planned.job, plan.options.config.prices
    user = job.user_model or job.endpoint
    if like is None:
        listed = (f"{name}: {skill.description}" for name, skill in job.skills.items())
        earlier = (message.text for message in job.sent_first)
        calls = [_reading(job.agent.text, *listed, *earlier)] * job.case.least_turns
        asked = [_reading(*job.case.user.told)] if job.case.user else []
        cost = total_cost([cost_of(calls, job.endpoint, prices), cost_of(asked, user, prices)])
        return Estimate(sum(call.tokens for call in (*calls, *asked)), cost, is_floor=True)
    transcript = store.transcript(like.id)
    calls = [event for event in transcript.events if isinstance(event, ModelCall)]
    if (grading := like.grader_cost) is None:  # It had no price then. Most of it is input.
        call = ModelCall(input_tokens=like.grader_tokens, output_tokens=0)
        grading = cost_of([call], plan.grader or job.endpoint, prices)
    costs = [cost_of(calls, job.endpoint, prices), cost_of(transcript.user_calls, user, prices)]
    return Estimate(like.spent_tokens, total_cost([*costs, grading]))


def _reading(*texts: str) -> ModelCall:
    return ModelCall(input_tokens=len("".join(texts).encode()) // 4, output_tokens=0)
