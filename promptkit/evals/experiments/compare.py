"""Running the same tests against two prompts, or one prompt on two models."""

from typing import NamedTuple, Unpack

import attrs

from promptkit.compose.assembly import open_project
from promptkit.compose.prompt import name_without
from promptkit.errors import Problem, PromptkitError, gather
from promptkit.evals.experiments import deciding
from promptkit.evals.experiments.archive import comparison_row, store_analysis
from promptkit.evals.experiments.paired import (
    Comparison,
    Decided,
    Labelled,
    Side,
    all_alike,
    compare_runs,
    keep_apart,
    models_differ,
    plan_arms,
)
from promptkit.evals.experiments.series import Series, Watcher, run_series
from promptkit.evals.experiments.series_start import Start, check_start, find_start
from promptkit.evals.experiments.statistics import CONFIDENCE, MARGIN, check_margin, require_scipy
from promptkit.evals.results.runs import Run
from promptkit.evals.runner.execute import execute
from promptkit.evals.runner.jobs import Arm
from promptkit.evals.runner.options import RunOptions, as_asked
from promptkit.evals.runner.plan import Plan
from promptkit.pins.history import prompt_at


class ComparisonPlan(NamedTuple):
    """A comparison that is ready to run."""

    plan: Plan
    sides: tuple[Side, Side]
    """The baseline and the candidate, with no trials yet."""
    margin: float
    identical: bool
    start: Start | None = None
    """Given if it is to be run in rounds. The plan is then of one round."""


def compare(
    baseline: str,
    candidate: str | None = None,
    *,
    candidate_model: str | None = None,
    margin: float = MARGIN,
    decide: bool = False,
    max_trials: int | None = None,
    **options: Unpack[RunOptions],
) -> Comparison:
    """Run the same tests on both sides in turns, judge the difference, and store the results.

    A prompt is `builder`, `builder@llama` or, from git, `HEAD:builder`. `model` is for both
    sides, unless there is a `candidate_model`; `candidate` may then be left out. Sides with the
    same bytes, settings and model are `identical`, and no model is called.
    `without` is for both sides too, but one prompt alone is compared with itself less those packs.

    With `decide`, it runs rounds until there is a verdict about these tests, or until one more
    would pass `max_trials` new trials. It resumes an unfinished one, and gives a `Decided`.

    Errors in trials are in the result. What keeps it from starting raises `PromptkitError`.
    """
    planned = plan_comparison(
        baseline, candidate, candidate_model, margin, options, decide=decide, max_trials=max_trials
    )
    return run_comparison(planned, Watcher())


def plan_comparison(
    baseline: str,
    candidate: str | None,
    candidate_model: str | None,
    margin: float,
    options: RunOptions,
    *,
    decide: bool = False,
    max_trials: int | None = None,
) -> ComparisonPlan:
    check_margin(margin)
    if decide:
        options = deciding.once_each(options)
    elif max_trials is not None:
        remedy = "Add --decide. Without it, --repeat sets the number of trials."
        raise PromptkitError(Problem("--max-trials limits the rounds of --decide", remedy))
    if not (candidate or candidate_model or options.get("without")):
        remedy = "Name a second prompt, a second model with --candidate-model, or --without."
        raise PromptkitError(Problem(f"nothing to compare {baseline} with", remedy))
    project, names = open_project(options.get("root")), (baseline, candidate or baseline)
    before, after = gather(lambda name: prompt_at(project.root, name), names)
    after = as_asked(after, options)
    if names[0] != names[1] or candidate_model:
        before = as_asked(before, options)
    names = name_without(names[0], before.omitted), name_without(names[1], after.omitted)
    plan = plan_arms(project, [Arm(before), Arm(after, candidate_model)], options)
    sides = _planned_side(plan, 0, names[0]), _planned_side(plan, 1, names[1])
    if models_differ(plan) and not candidate_model:
        warning = Problem(
            f"the sides differ in model too: {sides[0].model} and {sides[1].model}",
            "To compare only the prompts, pass --model.",
            severity="warning",
        )
        plan = attrs.evolve(plan, warnings=(*plan.warnings, warning))
    identical, plan, start = all_alike(plan), keep_apart(plan), None
    if decide and not identical:
        tests = len(plan.cases)
        limit = deciding.usual_limit(tests) if max_trials is None else max_trials
        start = find_start(plan, ["compare", float(margin)], limit)
        check_start(start, "one round", 2 * tests - sum(map(bool, start.stock.values())))
        plan = attrs.evolve(plan, warnings=(*plan.warnings, *start.warnings))
    return ComparisonPlan(plan, sides, margin, identical, start)


def run_comparison(planned: ComparisonPlan, watcher: Watcher, *, debug: bool = False) -> Comparison:
    if planned.identical:
        return _identical(planned)
    require_scipy()
    plan, margin, labels = planned.plan, planned.margin, [side.label for side in planned.sides]

    async def in_rounds(series: Series) -> tuple[Run, Decided]:
        baseline, result = await deciding.decide(series, "", plan, labels, margin)
        if not result.stopped:
            series.finish()
        return baseline, result

    result: Comparison
    if planned.start:
        baseline, result = run_series(
            plan, planned.start, watcher, in_rounds, purpose="compare", debug=debug
        )
    else:
        baseline, candidate = execute(plan, watcher, purpose="compare", keep_workspaces=debug)
        sides = map(Labelled, labels, (baseline, candidate))
        result = compare_runs(plan, *sides, margin=margin, confidence=CONFIDENCE)
    result = attrs.evolve(result, problems=(*plan.warnings, *result.problems))
    store_analysis(
        plan.root,
        "compare",
        baseline,
        [result.baseline, result.candidate],
        [comparison_row(result)],
        margin=result.margin,
        tests=result.tests,
        problems=result.problems,
        scope="suite" if planned.start else "tasks",
    )
    return result


def _planned_side(plan: Plan, arm: int, name: str) -> Side:
    endpoints = {planned.job.endpoint for planned in plan.trials if planned.arm == arm}
    model = ", ".join(sorted(endpoint.id for endpoint in endpoints))
    return Side(
        label=f"{name} on {model}" if models_differ(plan) else name,
        prompt_sha256=plan.arms[arm].prompt.sha256,
        model=model,
        scripted=any(endpoint.api == "script" for endpoint in endpoints),
    )


def _identical(planned: ComparisonPlan) -> Comparison:
    baseline, candidate = planned.sides
    return Comparison(
        verdict="identical",
        difference=0.0,
        low=0.0,
        high=0.0,
        p_value=1.0,
        tests=len(planned.plan.cases),
        tests_needed=None,
        margin=planned.margin,
        confidence=CONFIDENCE,
        baseline=baseline,
        candidate=candidate,
        problems=planned.plan.warnings,
    )
