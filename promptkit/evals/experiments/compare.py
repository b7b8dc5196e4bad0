"""`evals.compare`: running the same tests against two prompts, or one prompt on two models."""

import functools
from pathlib import Path
from typing import Any, Literal, TypeVar, Unpack, overload

import attrs

from promptkit.compose.assembly import ProjectFolder
from promptkit.compose.prompt import Prompt, name_without
from promptkit.compose.roster import Roster
from promptkit.errors import Problem, PromptkitError, gather, listing
from promptkit.evals.blocking import run_to_end
from promptkit.evals.experiments.archive import store_comparison
from promptkit.evals.experiments.paired import Comparison, Decided, Side, compare_runs
from promptkit.evals.experiments.reach import KEPT, UNREACHED, Reach
from promptkit.evals.experiments.sequential import compare_in_rounds, usual_limit
from promptkit.evals.experiments.series import ResumeState, SeriesSummary, find_resume_state
from promptkit.evals.experiments.statistics import CONFIDENCE, check_margin, require_scipy
from promptkit.evals.runner.estimate import estimate
from promptkit.evals.runner.jobs import Arm
from promptkit.evals.runner.keys import PlannedTrial
from promptkit.evals.runner.offers import leave_out
from promptkit.evals.runner.options import (
    Observer,
    Options,
    PlanSummary,
    RunArguments,
    resolve_options,
)
from promptkit.evals.runner.plan import Plan, is_rendering_changed, make_plan
from promptkit.evals.runner.schedule import play_plan, with_reusable
from promptkit.evals.transcript import TESTED
from promptkit.evidence.base import known_loads
from promptkit.evidence.policy import MARGIN
from promptkit.evidence.status import Evidence
from promptkit.files.text import sha256
from promptkit.pins.history import project_at

_Result = TypeVar("_Result", bound=Comparison)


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

    A prompt is `builder`, `builder@llama` or, from git, `HEAD:builder`, which brings that
    revision's other prompts along. `model` is for both sides, unless there is a `candidate_model`;
    `candidate` may then be left out. Sides with the same prompts and model are `identical`, and no
    model is called.
    `without` is for both sides too, but one prompt alone is compared with itself less those packs.
    It may also name a skill, which is then not installed.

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
    plan = _plan(options, baseline, candidate, candidate_model)
    is_alike, resume = _all_alike(plan), None
    identical, plan = is_alike and not plan.differing, keep_apart(plan)
    if identical:
        trials = reused = 0
    elif decide:
        resume = _find_rounds(plan, margin, max_trials)
        plan = plan.with_warnings(*resume.warnings)
        trials, reused = resume.max_trials, resume.reusable
    else:
        plan = with_reusable(plan)
        trials, reused = len(plan.trials) - plan.reused, plan.reused
    summary = ComparisonSummary(
        tests=len(plan.cases),
        left_out=plan.left_out,
        trials=trials,
        reused=reused,
        **estimate(plan, trials)._asdict(),
        warnings=plan.warnings,
        baseline=_side(plan, 0),
        candidate=_side(plan, 1),
        identical=identical,
        series=resume.summary if resume else None,
    )
    if dry_run:
        return summary
    observer = observer or Observer()
    observer.planned(summary)
    if identical and plan.ties:
        unreached = f"{plan.arms[1].prompt.name} differs between the sides, but {UNREACHED}"
        return attrs.evolve(
            _identical(summary, margin), verdict="inconclusive", unreached=unreached
        )
    if identical:
        return _identical(summary, margin)
    require_scipy()
    reach = Reach(plan, needed=plan.differing if is_alike else _partly_seen(plan))
    result: Comparison
    if resume:
        result = run_to_end(compare_in_rounds(plan, resume, observer, margin, reach))
    else:
        runs = play_plan(plan, observer, "compare")
        reach.trials = [*runs[0].trials], [*runs[1].trials]
        result = compare_runs(plan, *runs, margin=margin, rounds=options.repeat)
    if is_alike and result.complete and not _may_load_others(plan, reach):
        unreached = f"only {listing(plan.differing)} changed, which this agent never loaded"
        return attrs.evolve(_identical(summary, margin), spent=result.spent, unreached=unreached)
    is_broken = isinstance(result, Decided) and bool(result.broken)
    reach.found_loss = result.verdict == "worse" or is_broken
    result = _with_lacked_skills(with_reach(result, plan, reach), plan, reach)
    store_comparison(plan, result)
    return result


def _partly_seen(plan: Plan) -> tuple[str, ...]:
    """The skill or template under test and the others that differ, if it has two versions."""
    old, new = (arm.prompt for arm in plan.arms)
    is_edit = new._skill and old.profile == new.profile and old.fingerprint != new.fingerprint
    is_edit = is_edit or is_rendering_changed(old, new)
    return (new.name, *plan.differing) if is_edit and not plan.models_differ else ()


def _with_lacked_skills(result: Comparison, plan: Plan, reach: Reach) -> Comparison:
    before, after = plan.arms[0].prompt, plan.arms[1].prompt
    skills = tuple(name for name in after.omitted if name not in (*before.omitted, *after.optional))
    keys = {TESTED if name == before.profile else name for name in skills}
    loads = sum(not keys.isdisjoint(trial.skill_files) for trial in reach.trials[0])
    return attrs.evolve(result, lacked_skills=skills, trials_with_skills=loads)


def _may_load_others(plan: Plan, reach: Reach) -> bool:
    """Whether there is any sign that the agent loads one of the prompts that differ."""
    file = plan.options.function.file if plan.options.function else None
    known = known_loads(Evidence(plan.root), plan.arms[1].prompt, plan.differing, file)
    return not known.union(reach.loaded()).isdisjoint(plan.differing)


def with_reach(result: _Result, plan: Plan, reach: Reach) -> _Result:
    """With the plan's warnings, and without a pass that rests on what no trial saw."""
    loaded = tuple(name for name in reach.loaded() if name in plan.differing)
    unseen = {name: why for name in (*reach.needed, *loaded) if (why := reach.why_unseen(name))}
    doubts = [name for name, why in unseen.items() if why == KEPT]
    if reach.needed and unseen.keys() >= {*reach.needed}:
        doubts = sorted(reach.needed, key=lambda name: name not in loaded)
    if doubts and result.complete and reach.trials[1]:
        unreached = f"{doubts[0]} differs between the sides, but {unseen[doubts[0]]}"
        result = attrs.evolve(result, verdict="inconclusive", unreached=unreached)
    return attrs.evolve(result, also_differ=loaded, problems=plan.warnings_and(result.problems))


def _find_rounds(plan: Plan, margin: float, max_trials: int | None) -> ResumeState:
    tests = len(plan.cases)
    limit = usual_limit(tests) if max_trials is None else max_trials
    resume = find_resume_state(plan, ["compare", float(margin)], limit)
    resume.require_room("one round", 2 * tests - sum(map(bool, resume.stock.values())))
    return resume


def _side(plan: Plan, arm: int) -> Side:
    """As it is before any trial."""
    return Side(
        label=plan.label_of(arm),
        prompt_sha256=plan.arms[arm].prompt.sha256,
        model=plan.model_of(arm),
        scripted=any(planned.job.endpoint.api == "script" for planned in plan.trials_of(arm)),
    )


def _plan(
    options: Options, baseline: str, candidate: str | None, candidate_model: str | None
) -> Plan:
    if not (candidate or candidate_model or options.without):
        remedy = "Name a second prompt, a second model with --candidate-model, or --without."
        raise PromptkitError(Problem(f"nothing to compare {baseline} with", remedy))
    candidate = candidate or baseline
    find = functools.partial(_find, options.project.root)
    (before, old_roster), (after, new_roster) = gather(find, (baseline, candidate))
    after = leave_out(after, options, new_roster)
    if baseline != candidate or candidate_model:
        before = leave_out(before, options, old_roster)
    old, new = name_without(baseline, before.omitted), name_without(candidate, after.omitted)
    arms = Arm(before, None, old, old_roster), Arm(after, candidate_model, new, new_roster)
    plan = make_plan(options, arms)
    if plan.models_differ and not candidate_model:
        message = f"the sides differ in model too: {plan.model_of(0)} and {plan.model_of(1)}"
        remedy = "To compare only the prompts, pass --model."
        plan = plan.with_warnings(Problem(message, remedy, severity="warning"))
    return plan


def _find(root: Path, reference: str) -> tuple[Prompt, Roster | None]:
    """The prompt and, if it is from git, all the others of that revision."""
    with project_at(root, reference) as (project, name):
        roster = None if isinstance(project, ProjectFolder) else Roster.of(project)
        return project.find(name), roster


def _all_alike(plan: Plan) -> bool:
    """Whether every arm would be sent exactly the same for every trial, until it loads another."""
    keys = {(planned.job.case.key, planned.key) for planned in plan.trials}
    return len(keys) * len(plan.arms) == len(plan.trials)


def keep_apart(plan: Plan) -> Plan:
    """Where the sides coincide, give the candidate its own key: no transcript may serve both."""
    baseline = {(planned.job.case.key, planned.key) for planned in plan.trials_of(0)}

    def apart(planned: PlannedTrial) -> PlannedTrial:
        if planned.arm == 0 or (planned.job.case.key, planned.key) not in baseline:
            return planned
        key, *earlier = (sha256(f"{key} twin 1") for key in (planned.key, *planned.earlier_keys))
        return attrs.evolve(planned, key=key, earlier_keys=tuple(earlier))

    return attrs.evolve(plan, trials=tuple(map(apart, plan.trials)))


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
