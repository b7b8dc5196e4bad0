"""`evals.run`: testing one prompt."""

from collections.abc import Callable
from pathlib import Path
from typing import Unpack

from promptkit.compose.assembly import open_project
from promptkit.compose.prompt import name_without
from promptkit.evals.report.result_files import write_outputs
from promptkit.evals.results.runs import Run, Trial
from promptkit.evals.results.store import Store
from promptkit.evals.runner.execute import Interrupted, Observer, execute
from promptkit.evals.runner.jobs import Arm
from promptkit.evals.runner.options import RunOptions, as_asked
from promptkit.evals.runner.plan import Plan, make_plan
from promptkit.evals.runner.record import plan_for_record, record_run


def run(
    profile: str | None = None,
    *,
    variant: str | None = None,
    failed: bool = False,
    rescore: bool = False,
    record: bool = False,
    on_trial: Callable[[Trial], None] | None = None,
    **options: Unpack[RunOptions],
) -> Run:
    """Run tests against a prompt as it is in the working tree, and store the results.

    `failed` keeps only the tests that did not pass when they last ran on this prompt. `rescore`
    scores stored transcripts again, and calls no model. `record` writes a complete run to
    pins/evidence/. `model` never changes the prompt.

    A failed test is in the result. What keeps the run from starting raises `PromptkitError`.
    """

    class Forwarding(Observer):
        def finished(self, trial: Trial) -> None:
            if on_trial:
                on_trial(trial)

    plan = plan_run(profile, variant, options, failed=failed, rescore=rescore, record=record)
    result = run_plan(plan, Forwarding(), rescore=rescore)
    if record:
        record_run(plan, result)
    return result


def plan_run(
    profile: str | None,
    variant: str | None,
    options: RunOptions,
    *,
    failed: bool,
    rescore: bool,
    record: bool,
) -> Plan:
    project = open_project(options.get("root"))
    # Other tools name an agent by its path, such as core/builder.
    name = profile and profile.rpartition("/")[2]
    prompt = as_asked(project.find(name, variant=variant), options)
    only = _not_passed(project.root, name_without(prompt.name, prompt.omitted)) if failed else None
    if record:
        return plan_for_record(project, prompt, options, partial=failed or rescore)
    return make_plan(project, [Arm(prompt)], options, only=only, offline=rescore)


def run_plan(plan: Plan, observer: Observer, *, rescore: bool, debug: bool = False) -> Run:
    try:
        (result,) = execute(
            plan,
            observer,
            purpose="rescore" if rescore else "run",
            rescore=rescore,
            keep_workspaces=debug,
        )
    except Interrupted as interruption:
        write_outputs(plan.root, interruption.runs[0])
        raise
    write_outputs(plan.root, result)
    return result


def _not_passed(root: Path, prompt: str) -> set[str]:
    with Store.open(root, create=False) as store:
        return store.tests_not_passed(prompt)
