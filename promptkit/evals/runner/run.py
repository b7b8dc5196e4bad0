"""`evals.run`: testing one prompt."""

from typing import Any, Literal, Unpack, overload

import attrs

from promptkit.compose.prompt import name_without
from promptkit.errors import Problem
from promptkit.evals.report.result_files import write_outputs
from promptkit.evals.results.runs import Run
from promptkit.evals.results.store import Store
from promptkit.evals.runner.estimate import estimate
from promptkit.evals.runner.jobs import Arm
from promptkit.evals.runner.offers import leave_out
from promptkit.evals.runner.options import (
    Interrupted,
    Observer,
    Options,
    PlanSummary,
    RunArguments,
    resolve_options,
)
from promptkit.evals.runner.plan import Plan, make_plan
from promptkit.evals.runner.recording import plan_for_record, record_run
from promptkit.evals.runner.schedule import describe_run, play_plan, with_reusable


@attrs.frozen(kw_only=True)
class ListedTrial:
    """A trial that a run would have."""

    test: str
    repeat: int
    model: str
    turns: int
    reused: bool


@attrs.frozen(kw_only=True)
class RunSummary(PlanSummary):
    """What a run would do."""

    prompt: str
    listed: tuple[ListedTrial, ...]
    user_models: list[str]
    """Those that play the user."""
    model_calls: int
    """The fewest that the new trials take."""
    no_verdict: dict[str, Problem]
    """The tests that are known already to get no verdict, and why."""


@overload
def run(profile: str | None = None, *, dry_run: Literal[True], **arguments: Any) -> RunSummary: ...
@overload
def run(
    profile: str | None = None,
    *,
    variant: str | None = None,
    failed: bool = False,
    rescore: bool = False,
    record: bool = False,
    observer: Observer | None = None,
    dry_run: Literal[False] = False,
    **arguments: Unpack[RunArguments],
) -> Run: ...
def run(  # type: ignore[misc]  # The first overload does not spell out its arguments.
    profile: str | None = None,
    *,
    variant: str | None = None,
    failed: bool = False,
    rescore: bool = False,
    record: bool = False,
    observer: Observer | None = None,
    dry_run: bool = False,
    **arguments: Unpack[RunArguments],
) -> Run | RunSummary:
    """Run tests against a prompt as it is in the working tree, and store the results.

    `failed` keeps only the tests that did not pass when they last ran on this prompt. `rescore`
    scores stored transcripts again, and calls no model. `record` writes a complete run to
    pins/evidence/. `model` never changes the prompt. `dry_run` only says what would be run.

    A failed test is in the result. What keeps the run from starting raises `PromptkitError`.
    """
    options = resolve_options(arguments, rescore=rescore)
    plan = with_reusable(_plan(options, profile, variant, failed=failed, record=record))
    summary, observer = _summarise(plan), observer or Observer()
    if dry_run:
        return summary
    observer.planned(summary)
    if not plan.trials:
        return attrs.evolve(describe_run(plan, 0, "run"), stopped=None)
    result = run_plan(plan, observer)
    if record and (path := record_run(plan, result)):
        observer.recorded(path)
    return result


def run_plan(plan: Plan, observer: Observer) -> Run:
    """Run a plan of one prompt, and write the result files and the dashboard."""
    purpose = "rescore" if plan.options.rescore else "run"
    try:
        (result,) = play_plan(plan, observer, purpose)
    except Interrupted as interruption:
        write_outputs(plan.root, interruption.runs[0])
        raise
    write_outputs(plan.root, result)
    return result


def _plan(
    options: Options, profile: str | None, variant: str | None, *, failed: bool, record: bool
) -> Plan:
    # Other tools name an agent by its path, such as core/builder.
    project = options.project
    if profile and not project.has_profile(profile.partition("@")[0]):
        profile = profile.rpartition("/")[2]
    prompt = leave_out(project.find(profile, variant=variant), options)
    if record:
        return plan_for_record(options, prompt, failed=failed)
    only = None
    if failed:
        with Store.open(options.project.root, create=False) as store:
            only = store.tests_not_passed(name_without(prompt.name, prompt.omitted))
    return make_plan(options, [Arm(prompt)], only=only)


def _summarise(plan: Plan) -> RunSummary:
    prompt = plan.arms[0].prompt
    listed = tuple(
        ListedTrial(
            test=planned.job.case.key,
            repeat=planned.repeat,
            model=planned.job.endpoint.id,
            turns=planned.job.case.least_turns,
            reused=planned.stored is not None,
        )
        for planned in plan.trials
    )
    return RunSummary(
        tests=len(plan.cases),
        left_out=plan.left_out,
        trials=len(listed) - plan.reused,
        reused=plan.reused,
        **estimate(plan, len(listed) - plan.reused)._asdict(),
        warnings=plan.warnings,
        prompt=prompt.name,
        listed=listed,
        user_models=plan.user_models,
        model_calls=sum(
            t.job.case.least_turns + bool(t.job.case.user) for t in plan.trials if not t.stored
        ),
        no_verdict=dict(plan.no_verdict),
    )
