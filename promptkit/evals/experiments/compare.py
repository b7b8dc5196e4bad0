"""`evals.compare`: running the same tests against two prompts, or one prompt on two models."""

import functools
from collections import Counter
from typing import Any, Literal, Unpack, overload

import attrs

from promptkit.compose.prompt import name_without
from promptkit.errors import Problem, PromptkitError, gather
from promptkit.evals.blocking import run_to_end
from promptkit.evals.experiments.archive import store_comparison
from promptkit.evals.experiments.paired import Comparison, Labelled, Side, compare_runs
from promptkit.evals.experiments.sequential import compare_in_rounds, usual_limit
from promptkit.evals.experiments.series import (
    ResumeState,
    SeriesSummary,
    find_resume_state,
    summarise_series,
)
from promptkit.evals.experiments.statistics import CONFIDENCE, MARGIN, check_margin, require_scipy
from promptkit.evals.results.store import StoredTranscript
from promptkit.evals.runner.jobs import Arm
from promptkit.evals.runner.keys import PlannedTrial
from promptkit.evals.runner.options import (
    Observer,
    Options,
    PlanSummary,
    RunArguments,
    resolve_options,
)
from promptkit.evals.runner.plan import Plan, make_plan
from promptkit.evals.runner.schedule import find_reusable, play_plan
from promptkit.files.text import sha256
from promptkit.pins.history import prompt_at


@attrs.frozen(kw_only=True)
class ComparisonSummary(PlanSummary):
    """What a comparison would do."""

    baseline: Side
    candidate: Side
    identical: bool
    """Whether both sides would be sent exactly the same, so that nothing is run."""
    series: SeriesSummary | None
    """Given if it is to `decide`."""


@overload
def compare(
    baseline: str, candidate: str | None = None, *, dry_run: Literal[True], **arguments: Any
) -> ComparisonSummary: ...
@overload
def compare(
    baseline: str,
    candidate: str | None = None,
    *,
    candidate_model: str | None = None,
    margin: float = MARGIN,
    decide: bool = False,
    max_trials: int | None = None,
    observer: Observer | None = None,
    dry_run: Literal[False] = False,
    **arguments: Unpack[RunArguments],
) -> Comparison: ...
def compare(  # type: ignore[misc]  # The first overload does not spell out its arguments.
    baseline: str,
    candidate: str | None = None,
    *,
    candidate_model: str | None = None,
    margin: float = MARGIN,
    decide: bool = False,
    max_trials: int | None = None,
    observer: Observer | None = None,
    dry_run: bool = False,
    **arguments: Unpack[RunArguments],
) -> Comparison | ComparisonSummary:
    """Run the same tests on both sides in turns, judge the difference, and store the results.

    A prompt is `builder`, `builder@llama` or, from git, `HEAD:builder`. `model` is for both
    sides, unless there is a `candidate_model`; `candidate` may then be left out. Sides with the
    same bytes, settings and model are `identical`, and no model is called.
    `without` is for both sides too, but one prompt alone is compared with itself less those packs.

    With `decide`, it runs rounds until there is a verdict about these tests, or until one more
    would pass `max_trials` new trials. It resumes an unfinished one, and gives a `Decided`.
    `dry_run` only says what would be run.

    Errors in trials are in the result. What keeps it from starting raises `PromptkitError`.
    """
    check_margin(margin)
    if decide and arguments.get("repeat") is not None:
        message = "--decide repeats the tests until it has a verdict, so it takes no --repeat"
        raise PromptkitError(Problem(message, "To limit the cost, use --max-trials."))
    if not decide and max_trials is not None:
        remedy = "Add --decide. Without it, --repeat sets the number of trials."
        raise PromptkitError(Problem("--max-trials limits the rounds of --decide", remedy))
    options = resolve_options(arguments)
    if decide:
        options = attrs.evolve(options, repeat=1)
    planned = plan_comparison(options, baseline, candidate, candidate_model, margin)
    if decide:
        planned = planned.in_rounds(max_trials)
    return planned.summary() if dry_run else planned.run(observer or Observer())


@attrs.frozen
class ComparisonPlan:
    """A comparison that is ready to run."""

    plan: Plan
    names: tuple[str, str]
    """Of the baseline and the candidate."""
    margin: float
    identical: bool
    resume: ResumeState | None = None
    """Given if rounds are run until there is a verdict. Else the plan has a set number of them."""

    def in_rounds(self, max_trials: int | None) -> "ComparisonPlan":
        """The same, but run until there is a verdict. The plan must be of one round."""
        if self.identical:
            return self
        tests = len(self.plan.cases)
        limit = usual_limit(tests) if max_trials is None else max_trials
        resume = find_resume_state(self.plan, ["compare", float(self.margin)], limit)
        resume.require_room("one round", 2 * tests - sum(map(bool, resume.stock.values())))
        return attrs.evolve(self, plan=self.plan.with_warnings(*resume.warnings), resume=resume)

    def summary(self) -> ComparisonSummary:
        plan, resume = self.plan, self.resume
        if self.identical:
            trials = reused = 0
        elif resume:
            trials, reused = resume.max_trials, resume.reusable
        else:
            reused = len(self._reusable)
            trials = len(plan.trials) - reused
        return ComparisonSummary(
            tests=len(plan.cases),
            left_out=plan.left_out,
            trials=trials,
            reused=reused,
            warnings=plan.warnings,
            baseline=self._side(0),
            candidate=self._side(1),
            identical=self.identical,
            series=summarise_series(plan, resume) if resume else None,
        )

    def run(self, observer: Observer) -> Comparison:
        plan, margin, summary = self.plan, self.margin, self.summary()
        observer.planned(summary)
        if self.identical:
            return _identical(summary, margin)
        require_scipy()
        labels = summary.baseline.label, summary.candidate.label
        result: Comparison
        if self.resume:
            rounds = compare_in_rounds(plan, self.resume, observer, labels, margin)
            baseline, result = run_to_end(rounds)
        else:
            baseline, candidate = play_plan(plan, self._reusable, observer, "compare")
            sides = map(Labelled, labels, (baseline, candidate))
            result = compare_runs(plan, *sides, margin=margin, rounds=plan.options.repeat)
        result = attrs.evolve(result, problems=plan.warnings_and(result.problems))
        store_comparison(plan, baseline, result)
        return result

    @functools.cached_property
    def _reusable(self) -> dict[int, StoredTranscript]:
        return find_reusable(self.plan)

    def _side(self, arm: int) -> Side:
        """As it is before any trial."""
        plan, name, model = self.plan, self.names[arm], self.plan.model_of(arm)
        return Side(
            label=f"{name} on {model}" if plan.models_differ else name,
            prompt_sha256=plan.arms[arm].prompt.sha256,
            model=model,
            scripted=any(planned.job.endpoint.api == "script" for planned in plan.trials_of(arm)),
        )


def plan_comparison(
    options: Options,
    baseline: str,
    candidate: str | None,
    candidate_model: str | None,
    margin: float,
) -> ComparisonPlan:
    """For `options.repeat` rounds."""
    if not (candidate or candidate_model or options.without):
        remedy = "Name a second prompt, a second model with --candidate-model, or --without."
        raise PromptkitError(Problem(f"nothing to compare {baseline} with", remedy))
    candidate = candidate or baseline
    find = functools.partial(prompt_at, options.project.root)
    before, after = gather(find, (baseline, candidate))
    after = after.without(*options.without)
    if baseline != candidate or candidate_model:
        before = before.without(*options.without)
    plan = make_plan(options, [Arm(before), Arm(after, candidate_model)])
    if plan.models_differ and not candidate_model:
        message = f"the sides differ in model too: {plan.model_of(0)} and {plan.model_of(1)}"
        remedy = "To compare only the prompts, pass --model."
        plan = plan.with_warnings(Problem(message, remedy, severity="warning"))
    names = name_without(baseline, before.omitted), name_without(candidate, after.omitted)
    return ComparisonPlan(_keep_apart(plan), names, margin, identical=_all_alike(plan))


def _all_alike(plan: Plan) -> bool:
    """Whether every arm would be sent exactly the same for every trial."""
    keys = {(planned.job.case.key, planned.key) for planned in plan.trials}
    return len(keys) * len(plan.arms) == len(plan.trials)


def _keep_apart(plan: Plan) -> Plan:
    """Give arms that coincide on a trial their own keys, so that no transcript serves two."""
    seen: Counter[tuple[str, str]] = Counter()
    trials: dict[int, PlannedTrial] = {}
    for index, planned in sorted(enumerate(plan.trials), key=lambda entry: entry[1].arm):
        twins = seen[planned.job.case.key, planned.key]
        seen[planned.job.case.key, planned.key] += 1
        key, *earlier = (
            sha256(f"{key} twin {twins}") if twins else key
            for key in (planned.key, *planned.earlier_keys)
        )
        trials[index] = attrs.evolve(planned, key=key, earlier_keys=tuple(earlier))
    return attrs.evolve(plan, trials=tuple(trials[index] for index in sorted(trials)))


def _identical(summary: ComparisonSummary, margin: float) -> Comparison:
    return Comparison(
        verdict="identical",
        difference=0.0,
        low=0.0,
        high=0.0,
        p_value=1.0,
        tests=summary.tests,
        tests_needed=None,
        margin=margin,
        confidence=CONFIDENCE,
        baseline=summary.baseline,
        candidate=summary.candidate,
        left_out=summary.left_out,
        problems=summary.warnings,
    )
