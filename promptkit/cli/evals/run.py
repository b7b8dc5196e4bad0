"""`promptkit eval run`."""

from pathlib import Path
from typing import Annotated

import attrs
import typer

from promptkit.cli import output
from promptkit.cli.completion import profile_names
from promptkit.cli.evals.progress import Progress
from promptkit.cli.evals.run_options import with_run_options
from promptkit.cli.evals.summary import show_run
from promptkit.cli.options import JsonOption, new_app
from promptkit.compose.layout import RESULTS
from promptkit.errors import listing, plural
from promptkit.evals.report.result_files import junit_xml, results_document
from promptkit.evals.results.store import Store
from promptkit.evals.runner.execute import Interrupted, describe_run, find_reusable
from promptkit.evals.runner.options import RunOptions
from promptkit.evals.runner.plan import Plan
from promptkit.evals.runner.record import record_run
from promptkit.evals.runner.run import plan_run, run_plan
from promptkit.files.tree import show_path
from promptkit.files.write import write_atomic

app = new_app()

_INTERRUPTED = 130


@app.command()
@with_run_options
def run(
    options: RunOptions,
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
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would run.")] = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="Stream events, and keep the workspaces.")
    ] = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    json: JsonOption = False,
) -> None:
    """Run tests against a prompt."""
    plan = plan_run(profile, variant, options, failed=failed, rescore=rescore, record=record)
    output.report(plan.warnings)
    if not (plan.trials or dry_run):
        output.say(f"No selected test failed when it last ran on {plan.arms[0].prompt.name}.")
        if json:
            output.show_json(
                results_document(attrs.evolve(describe_run(plan, 0, "run", {}), stopped=None))
            )
        return
    if dry_run:
        _show_plan(plan, json=json)
        return
    interrupted = False
    try:
        with Progress(debug=debug) as progress:
            result = run_plan(plan, progress, rescore=rescore, debug=debug)
    except Interrupted as interruption:
        result, interrupted = interruption.runs[0], True

    if json:
        output.show_json(results_document(result))
    else:
        show_run(result)
    if junit:
        write_atomic(junit, junit_xml(result))
    if debug:
        output.say(f"The workspaces are in {show_path(plan.root / RESULTS / 'workspaces')}.")
    if interrupted:
        raise typer.Exit(_INTERRUPTED)
    if record:
        recorded = record_run(plan, result)
        output.say(
            f"Recorded in {show_path(recorded)}; commit it."
            if recorded
            else "Not recorded: only a run with a verdict for every trial is evidence."
        )
    raise typer.Exit(2 if result.errors or result.stopped else 1 if result.failed else 0)


def _show_plan(plan: Plan, *, json: bool) -> None:
    with Store.open(plan.root, create=False) as store:
        stored = find_reusable(plan, store)
    prompt = plan.arms[0].prompt
    trials = [
        {
            "test": t.job.case.key,
            "repeat": t.repeat,
            "model": t.job.endpoint.id,
            "reused": i in stored,
        }
        for i, t in enumerate(plan.trials)
    ]
    if json:
        document = {"prompt": prompt.name, "left_out": plan.left_out, "trials": trials}
        output.show_json(document | {"no_verdict": {k: str(p) for k, p in plan.no_verdict.items()}})
        return
    first = [planned.job for planned in plan.trials if planned.repeat == 1]
    output.show_table(
        ("TEST", ">TURNS", "MODEL"), ((j.case.key, len(j.case.turns), j.endpoint.id) for j in first)
    )
    turns = sum(len(t.job.case.turns) for i, t in enumerate(plan.trials) if i not in stored)
    output.show(
        f"\nWould run {plural(len(trials) - len(stored), 'trial')} of {prompt.name}, reuse "
        f"{len(stored):,} and leave out {plural(plan.left_out, 'test')} for other profiles."
    )
    output.show(
        f"That is at least {plural(turns, 'model call')}, "
        f"each with a prompt of about {prompt.size // 4:,} tokens."
    )
    if plan.no_verdict:
        tests = plural(len(plan.no_verdict), "test")
        output.show(f"{tests} can have no verdict: {listing(plan.no_verdict)}. See the warnings.")
