"""Keeping a run as evidence."""

from contextlib import suppress
from pathlib import Path

import attrs

from promptkit.compose.assembly import ProjectFolder
from promptkit.compose.prompt import Prompt
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.results.runs import Run
from promptkit.evals.runner.execute import describe_run
from promptkit.evals.runner.plan import Arm, Plan, RunOptions, make_plan
from promptkit.evidence.records import Record, add_record, read_records
from promptkit.evidence.status import Evidence
from promptkit.pins.update import exclusive


def plan_for_record(
    project: ProjectFolder, prompt: Prompt, options: RunOptions, *, partial: bool
) -> Plan:
    """A plan of a whole suite, by default the policy's. What cannot be recorded is refused now."""
    if partial or options.get("pattern") or options.get("tags"):
        remedy = "Leave out --pattern, --tag, --failed and --rescore."
        raise PromptkitError(Problem("only a run of a whole suite can be recorded", remedy))
    records = read_records(project.tree, prompt.name)
    evidence = Evidence(project.root)
    suite = options.get("suite") or evidence.demand(prompt).suite
    plan = make_plan(project, [Arm(prompt)], options | {"suite": suite})
    endpoints = {plan.grader, *(trial.job.endpoint for trial in plan.trials)}
    if any(endpoint and endpoint.script for endpoint in endpoints):
        message = "scripted replies are no evidence, and cannot be recorded"
        raise PromptkitError(Problem(message, "Run on a real model."))

    with suppress(PromptkitError):
        planned = evidence.tests_sha256(plan.cases), plan.workspace.sha256
        if planned == evidence.current_hashes(prompt, suite):
            return plan
    message = "these are not the tests and workspace in evals/, so the record will count as stale"
    remedy = "Move them there, and leave out --tests and --workspace."
    run = describe_run(plan, 0, "run", {})
    for record in records:
        same_setup = record.setup == (run.suite, run.model, run.harness)
        if same_setup and not evidence.changed_since(record, prompt):
            raise PromptkitError(Problem(f"{message}, and replace one that counts", remedy))
    warning = Problem(message, remedy, severity="warning")
    return attrs.evolve(plan, warnings=(*plan.warnings, warning))


def record_run(plan: Plan, run: Run) -> Path | None:
    """Write the run's record, whatever its pass rate. None if some trial has no verdict."""
    if run.errors or run.stopped:
        return None
    record = Record(
        suite=run.suite or "",
        model=run.model,
        harness=run.harness,
        own_server=any(trial.job.endpoint.is_own_server for trial in plan.trials),
        recorded_at=run.started_at,
        prompt_sha256=run.prompt_sha256,
        settings_sha256=run.settings_sha256,
        tests_sha256=Evidence(plan.root).tests_sha256(plan.cases),
        workspace_sha256=plan.workspace.sha256,
        tests={
            test: {"passed": sum(t.outcome == "passed" for t in trials), "total": len(trials)}
            for test, trials in run.by_test().items()
        },
    )
    with exclusive():
        return add_record(plan.root, run.prompt, record)
