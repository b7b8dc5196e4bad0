"""`promptkit eval run`, and a finished run for the terminal."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from promptkit import evals
from promptkit.cli import output
from promptkit.cli.evals.conclusion import describe_estimate, describe_spent
from promptkit.cli.evals.running import (
    DryRunOption,
    JunitOption,
    Progress,
    estimate_fields,
    with_run_options,
)
from promptkit.cli.options import JsonOption, new_app, profile_names
from promptkit.compose.layout import RESULTS, find_root
from promptkit.errors import Problem, listing, plural
from promptkit.evals.models.prices import total_cost
from promptkit.evals.report.result_files import junit_xml, results_document
from promptkit.evals.report.trials import describe_finding
from promptkit.evals.results.runs import IMPORT, Run, Trial
from promptkit.evals.runner.options import Interrupted, RunArguments
from promptkit.evals.runner.run import RunSummary
from promptkit.files.text import dollars
from promptkit.files.tree import show_path
from promptkit.files.write import write_atomic

_MOST_ROWS = 100
_MOST_DETAILS = 20


def show_run(run: Run, warnings: Sequence[Problem]) -> None:
    """`warnings` were shown before the run, and are not repeated."""
    output.show(describe_subject(run))
    output.show()
    troubled = [trial for trial in run.trials if trial.outcome != "passed"]
    rows = run.trials if len(run.trials) <= _MOST_ROWS else troubled[:_MOST_ROWS]
    if rows:
        repeated = any(trial.repeat > 1 for trial in run.trials)
        output.show_table(
            ("TRIAL", "TEST", "OUTCOME", ">TIME", ">EVENTS", ">APPROVALS", "CONTEXT", "VIOLATIONS"),
            (_row(trial, repeated=repeated) for trial in rows),
        )
        output.show()
    _show_reasons(troubled, warnings)
    if len(categories := run.by_category()) > 1:
        counts = (f"{name} {c['passed']}/{c['total']}" for name, c in sorted(categories.items()))
        output.show(f"By category: {listing(counts, most=_MOST_DETAILS)}")
    if run.flaky:
        output.show(f"Flaky: {listing(run.flaky, most=_MOST_DETAILS)}", colour="yellow")
    for setting, why in run.not_applied.items():
        output.show(f"Not applied: {setting} ({why}).", colour="yellow")
    if run.left_out:
        output.show(f"Left out: {plural(run.left_out, 'test')} for another profile.")
    _show_totals(run)


def describe_subject(run: Run) -> str:
    if run.purpose == IMPORT:
        graded = ", graded by a script" if run.scripted else ""
        return f"{run.prompt} (imported{graded}), model {run.model}"
    pin = run.prompt_sha256[:12] + ("" if run.pinned else ", unpinned")
    scripted = " (scripted replies, not a model's)" if run.scripted else ""
    return f"{run.prompt} ({pin}) {run.played_by}{scripted}"


def seconds(milliseconds: int) -> str:
    return f"{milliseconds / 1000:,.1f} s"


def _row(trial: Trial, *, repeated: bool) -> tuple[str | int, ...]:
    context = (f"{loaded.path} (call {loaded.call})" for loaded in trial.context)
    kinds = (f.type + ("" if f.decisive else " (note)") for f in trial.findings if not f.expected)
    return (
        trial.id,
        f"{trial.test_id} [{trial.repeat}]" if repeated else trial.test_id,
        trial.outcome,
        seconds(trial.duration_ms),
        trial.events,
        trial.approvals,
        listing(context, most=1) or "-",
        listing(dict.fromkeys(kinds), most=2) or "-",
    )


def _show_reasons(troubled: Sequence[Trial], warnings: Sequence[Problem]) -> None:
    """Each error is told once, however many trials it ended."""
    errors: dict[str, list[str]] = {}
    foretold = set(map(str, warnings))
    for trial in troubled:
        if trial.error:
            error = "see the warnings above" if trial.error in foretold else trial.error
            errors.setdefault(error, []).append(trial.test_id)
    for trial in [trial for trial in troubled if not trial.error][:_MOST_DETAILS]:
        output.show(f"{trial.test} failed; see `promptkit eval show {trial.id}`", colour="red")
        for finding in [finding for finding in trial.findings if finding.decisive][:5]:
            output.show(f"  {describe_finding(finding).removeprefix('FAILED ')}")
    for error, tests in list(errors.items())[:_MOST_DETAILS]:
        output.show(f"error in {listing(dict.fromkeys(tests), most=3)}: {error}", colour="red")
    if troubled:
        output.show()


def _show_totals(run: Run) -> None:
    fresh = [trial for trial in run.trials if not trial.reused]
    output.show(describe_spent(run.spent))
    if grading := sum(trial.grader_tokens for trial in run.trials):
        output.show(f"Grading took {grading:,} of those tokens.")
    if simulating := sum(trial.user_tokens for trial in fresh):
        cost = total_cost(trial.user_cost for trial in fresh)
        priced = "" if cost is None else f", which cost {dollars(cost)}"
        output.show(f"The simulated user took {simulating:,} of those tokens{priced}.")
    if tokens := sum(trial.tokens for trial in fresh):
        cached = sum(trial.cached_tokens or 0 for trial in fresh)
        model, tools = sum(t.model_ms for t in fresh), sum(t.tool_ms for t in fresh)
        output.show(
            f"The agent took {tokens:,} tokens ({cached:,} cached); "
            f"{seconds(model)} in the model and {seconds(tools)} in tools."
        )
    if run.stopped:
        missing = plural(run.planned - len(run.trials), "trial")
        output.show(
            f"Stopped with {missing} to go: {run.stopped}. --reuse resumes.", colour="yellow"
        )
    reused = f", {len(run.trials) - len(fresh):,} reused" if len(fresh) < len(run.trials) else ""
    output.show(
        f"{run.passed:,} of {plural(run.planned, 'trial')} passed ({run.pass_rate:.1%}): "
        f"{run.failed:,} failed, {plural(run.errors, 'error')}{reused}, "
        f"in {seconds(run.duration_ms)}.",
        colour="green" if run.ok else "red",
    )


app = new_app()

_INTERRUPTED = 130


@app.command()
@with_run_options
def run(
    shared: RunArguments,
    profile: Annotated[
        str | None,
        typer.Option(
            "--profile",
            "--agent",
            metavar="NAME",
            help="Else the default.",
            autocompletion=profile_names,
        ),
    ] = None,
    variant: Annotated[
        str | None, typer.Option("--variant", "--prompt-variant", metavar="NAME", help="A variant.")
    ] = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Only the tests that did not pass last time.")
    ] = False,
    rescore: Annotated[
        bool, typer.Option("--rescore", help="Score stored transcripts; call no model.")
    ] = False,
    record: Annotated[
        bool, typer.Option("--record", help="Keep a complete run as evidence in pins/.")
    ] = False,
    dry_run: DryRunOption = False,
    junit: JunitOption = None,
    json: JsonOption = False,
) -> None:
    """Run tests against a prompt."""
    own: dict[str, Any] = {
        "variant": variant,
        "failed": failed,
        "rescore": rescore,
        "record": record,
    }
    if dry_run:
        _show_plan(evals.run(profile, dry_run=True, **own, **shared), json=json)
        return
    progress, interrupted = Progress(debug=shared["debug"]), False
    try:
        with progress:
            result = evals.run(profile, observer=progress, **own, **shared)
    except Interrupted as interruption:
        result, interrupted = interruption.runs[0], True

    complete = not (result.errors or result.stopped)
    if shared["debug"]:
        folder = find_root(shared["root"]) / RESULTS / "workspaces"
        output.say(f"The workspaces are in {show_path(folder)}.")
    if record and not complete:
        output.say("Not recorded: only a run with a verdict for every trial is evidence.")
    if not result.planned:
        output.say(f"No selected test failed when it last ran on {result.prompt}.")
    if json:
        output.show_json(results_document(result))
    elif result.planned:
        show_run(result, progress.warnings)
    if junit:
        write_atomic(junit, junit_xml(result))
    if interrupted:
        raise typer.Exit(_INTERRUPTED)
    raise typer.Exit(2 if not complete else 1 if result.failed else 0)


def _show_plan(plan: RunSummary, *, json: bool) -> None:
    output.report(plan.warnings)
    if json:
        no_verdict = {test: str(problem) for test, problem in plan.no_verdict.items()}
        document = {"prompt": plan.prompt, "left_out": plan.left_out, "trials": plan.listed}
        document["user_models"] = plan.user_models
        output.show_json(document | {"no_verdict": no_verdict} | estimate_fields(plan))
        return
    rows = ((trial.test, trial.turns, trial.model) for trial in plan.listed if trial.repeat == 1)
    output.show_table(("TEST", ">TURNS", "MODEL"), rows)
    output.show(
        f"\nWould run {plural(plan.trials, 'trial')} of {plan.prompt}, reuse {plan.reused:,} "
        f"and leave out {plural(plan.left_out, 'test')} for other profiles."
    )
    if plan.user_models:
        output.show(f"The user is played by {listing(plan.user_models)}.")
    output.show(f"That is at least {plural(plan.model_calls, 'model call')}.")
    output.show(describe_estimate(plan))
    if plan.no_verdict:
        tests = plural(len(plan.no_verdict), "test")
        output.show(f"{tests} can have no verdict: {listing(plan.no_verdict)}. See the warnings.")
