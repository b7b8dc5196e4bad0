"""`promptkit eval compare`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import attrs
import typer

from promptkit import evals
from promptkit.cli import output
from promptkit.cli.completion import prompt_names
from promptkit.cli.evals import conclusion
from promptkit.cli.evals.progress import Progress
from promptkit.cli.evals.run_options import (
    DecideOption,
    DryRunOption,
    JunitOption,
    MarginOption,
    MaxTrialsOption,
    with_run_options,
)
from promptkit.cli.options import JsonOption, new_app
from promptkit.errors import plural
from promptkit.evals.experiments.compare import ComparisonSummary
from promptkit.evals.experiments.paired import Comparison
from promptkit.evals.experiments.statistics import MARGIN
from promptkit.evals.runner.options import RunArguments
from promptkit.files.write import write_atomic

app = new_app()


@app.command()
@with_run_options
def compare(
    shared: RunArguments,
    baseline: Annotated[
        str,
        typer.Argument(
            help="A prompt: builder, builder@llama, or from git, HEAD:builder.",
            autocompletion=prompt_names,
        ),
    ],
    candidate: Annotated[
        str | None,
        typer.Argument(help="The prompt that might replace it.", autocompletion=prompt_names),
    ] = None,
    candidate_model: Annotated[
        str | None, typer.Option(metavar="ID", help="Run the candidate on this model instead.")
    ] = None,
    margin: MarginOption = MARGIN,
    decide: DecideOption = False,
    max_trials: MaxTrialsOption = None,
    junit: JunitOption = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a summary for a pull request.")
    ] = None,
    dry_run: DryRunOption = False,
    json: JsonOption = False,
) -> None:
    """Test whether one prompt or model is no worse than another."""
    own: dict[str, Any] = {
        "candidate_model": candidate_model,
        "margin": margin,
        "decide": decide,
        "max_trials": max_trials,
    }
    if dry_run:
        _show_plan(evals.compare(baseline, candidate, dry_run=True, **own, **shared), json=json)
        return
    progress = Progress(debug=shared["debug"], describe_cost=_describe_rounds)
    with interruptible("the same command" if decide else "--reuse"), progress:
        result = evals.compare(baseline, candidate, observer=progress, **own, **shared)
    if json:
        output.show_json({"ok": result.ok, **attrs.asdict(result)})
    else:
        progress.report_new(result.problems)
        _show(result)
    if junit:
        write_atomic(junit, conclusion.junit(result))
    if markdown:
        write_atomic(markdown, conclusion.markdown(result))
    raise typer.Exit(2 if not result.complete else 0 if result.ok else 1)


@contextmanager
def interruptible(what_resumes: str) -> Iterator[None]:
    """An experiment that is interrupted has no verdict."""
    try:
        yield
    except KeyboardInterrupt:
        output.say(f"Interrupted. The finished trials are stored, and {what_resumes} resumes.")
        raise


def _describe_rounds(plan: ComparisonSummary) -> str:
    if not plan.series:
        return ""
    cost = (
        f"Deciding takes at most {plural(plan.trials, 'new trial')}, in rounds of "
        f"{plural(plan.tests, 'test')} on each side, and stops at the first verdict."
    )
    return "\n".join([cost, *conclusion.describe_series(plan.series)])


def _show_plan(plan: ComparisonSummary, *, json: bool) -> None:
    output.report(plan.warnings)
    if json:
        names = "identical", "tests", "trials", "reused", "left_out"
        output.show_json({name: getattr(plan, name) for name in names})
        return
    sides = plan.baseline, plan.candidate
    _show_sides(*(conclusion.describe_side(s, with_model=not plan.identical) for s in sides))
    if plan.identical:
        output.show("identical: the same bytes, settings and model. Nothing would be run.")
    elif plan.series:
        output.show(_describe_rounds(plan))
    else:
        output.show(
            f"Would run {plural(plan.trials, 'trial')} of {plural(plan.tests, 'test')}, reuse "
            f"{plan.reused:,} and leave out {plural(plan.left_out, 'test')} for other profiles."
        )


def _show_sides(baseline: str, candidate: str) -> None:
    output.show(f"baseline:  {baseline}")
    output.show(f"candidate: {candidate}\n")


def _show(result: Comparison) -> None:
    _show_sides(*conclusion.describe_sides(result))
    if result.verdict != "identical":
        _show_figures(result)
    for note in conclusion.notes(result):
        output.show(note)
    colour = "green" if result.ok else "yellow" if result.verdict == "inconclusive" else "red"
    output.show(conclusion.verdict(result), colour=colour)


def _show_figures(result: Comparison) -> None:
    change = f"CHANGE [{result.confidence:.0%} INTERVAL]"
    output.show_table(("", ">BASELINE", ">CANDIDATE", change), conclusion.figures(result))
    output.show()
    if result.flipped:
        headings = "FLIPPED", ">BASELINE", ">CANDIDATE", "FAILED TRIAL"
        output.show_table(headings, conclusion.flips(result))
        rest = len(result.flipped) - conclusion.MOST_ROWS
        output.show(f"and {rest:,} more; --json has them all\n" if rest > 0 else "")
    if result.left_out:
        output.show(f"Left out: {plural(result.left_out, 'test')} for other profiles.")
    if reused := result.baseline.reused + result.candidate.reused:
        output.show(f"Reused {plural(reused, 'trial')}, whose times are from when they ran.")
