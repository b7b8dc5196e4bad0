"""`promptkit eval run`."""

from typing import Annotated, Any

import typer

from promptkit import evals
from promptkit.cli import output
from promptkit.cli.completion import profile_names
from promptkit.cli.evals.progress import Progress
from promptkit.cli.evals.run_options import DryRunOption, JunitOption, with_run_options
from promptkit.cli.evals.summary import show_run
from promptkit.cli.options import JsonOption, new_app
from promptkit.compose.layout import RESULTS, find_root
from promptkit.errors import listing, plural
from promptkit.evals.report.result_files import junit_xml, results_document
from promptkit.evals.runner.observer import Interrupted
from promptkit.evals.runner.options import RunArguments
from promptkit.evals.runner.run import RunSummary
from promptkit.files.tree import show_path
from promptkit.files.write import write_atomic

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
        output.show_json(document | {"no_verdict": no_verdict})
        return
    rows = ((trial.test, trial.turns, trial.model) for trial in plan.listed if trial.repeat == 1)
    output.show_table(("TEST", ">TURNS", "MODEL"), rows)
    output.show(
        f"\nWould run {plural(plan.trials, 'trial')} of {plan.prompt}, reuse {plan.reused:,} "
        f"and leave out {plural(plan.left_out, 'test')} for other profiles."
    )
    output.show(
        f"That is at least {plural(plan.model_calls, 'model call')}, "
        f"each with a prompt of about {plan.prompt_bytes // 4:,} tokens."
    )
    if plan.no_verdict:
        tests = plural(len(plan.no_verdict), "test")
        output.show(f"{tests} can have no verdict: {listing(plan.no_verdict)}. See the warnings.")
