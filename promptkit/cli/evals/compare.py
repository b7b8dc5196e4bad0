"""`promptkit eval compare`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import attrs
import typer

from promptkit.cli import output
from promptkit.cli.completion import prompt_names
from promptkit.cli.evals import conclusion
from promptkit.cli.evals.conclusion import MOST_ROWS, describe_age, describe_side, describe_stored
from promptkit.cli.evals.progress import Progress
from promptkit.cli.evals.run_options import with_run_options
from promptkit.cli.options import JsonOption, new_app
from promptkit.errors import Problem, plural
from promptkit.evals.experiments.compare import ComparisonPlan, plan_comparison, run_comparison
from promptkit.evals.experiments.paired import Comparison, Side, count_fresh
from promptkit.evals.experiments.series_start import Start, summarise_stored
from promptkit.evals.experiments.statistics import MARGIN
from promptkit.evals.runner.execute import Interrupted
from promptkit.evals.runner.options import RunOptions
from promptkit.evals.runner.plan import Plan
from promptkit.files.write import write_atomic

app = new_app()

MarginOption = Annotated[
    float, typer.Option(metavar="SHARE", help="The loss in pass rate that is tolerated.")
]
DecideOption = Annotated[
    bool, typer.Option("--decide", help="Run rounds until there is a verdict on these tests.")
]
MaxTrialsOption = Annotated[
    int | None, typer.Option(metavar="N", min=0, help="Never run more new trials than this.")
]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Say what would run.")]
DebugOption = Annotated[
    bool, typer.Option("--debug", help="Stream events, and keep the workspaces.")
]

_INTERRUPTED = 130


@app.command()
@with_run_options
def compare(
    options: RunOptions,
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
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a summary for a pull request.")
    ] = None,
    dry_run: DryRunOption = False,
    debug: DebugOption = False,
    json: JsonOption = False,
) -> None:
    """Test whether one prompt or model is no worse than another."""
    planned = plan_comparison(
        baseline, candidate, candidate_model, margin, options, decide=decide, max_trials=max_trials
    )
    output.report(planned.plan.warnings)
    if dry_run:
        _show_plan(planned, json=json)
        return
    if planned.start:
        output.say(_describe_rounds(planned.start, planned.plan))
    with watching(debug=debug, decide=decide) as progress:
        result = run_comparison(planned, progress, debug=debug)
    if json:
        output.show_json({"ok": result.ok, **attrs.asdict(result)})
    elif result.verdict == "identical":
        _show_identical(planned)
    else:
        _show(result, planned.plan)
    if junit:
        write_atomic(junit, conclusion.junit(result))
    if markdown:
        write_atomic(markdown, conclusion.markdown(result))
    raise typer.Exit(2 if not result.complete else 0 if result.ok else 1)


@contextmanager
def watching(*, debug: bool, decide: bool) -> Iterator[Progress]:
    """Show progress. An experiment that is interrupted has no verdict."""
    try:
        with Progress(debug=debug) as progress:
            yield progress
    except Interrupted:
        how = "the same command" if decide else "--reuse"
        output.say(f"Interrupted. The finished trials are stored, and {how} resumes.")
        raise typer.Exit(_INTERRUPTED) from None


def describe_start(start: Start, plan: Plan) -> Iterator[str]:
    """What a series has already, and what limits it besides trials."""
    if budget := plan.options.get("token_budget"):
        yield f"It also stops once {budget:,} tokens are spent."
    elif start.tokens_a_trial:
        most = start.tokens_a_trial * start.max_trials
        yield f"That is at most about {most:,} tokens, going by stored trials."
    if graded := sum(bool(case.rubric) for case in plan.cases):
        yield f"Each trial of {plural(graded, 'test')} with a rubric also calls the grader."
    if start.since:
        age = describe_age(start.since)
        yield f"Resuming after {plural(start.trials, 'trial')}, begun {age} ago."
    if stored := summarise_stored([spare for spares in start.stock.values() for spare in spares]):
        yield f"It draws first on {describe_stored(stored)}"


def _describe_rounds(start: Start, plan: Plan) -> str:
    cost = (
        f"Deciding takes at most {plural(start.max_trials, 'new trial')}, in rounds of "
        f"{plural(len(plan.cases), 'test')} on each side, and stops at the first verdict."
    )
    return "\n".join([cost, *describe_start(start, plan)])


def show_problems(found: Sequence[Problem], plan: Plan) -> None:
    """All but the plan's warnings, which were shown before the run."""
    problems = [problem for problem in found if problem not in plan.warnings]
    output.report(problems[:MOST_ROWS])
    if len(problems) > MOST_ROWS:
        output.say(f"And {len(problems) - MOST_ROWS:,} more; --json has them all.")


def _show_plan(planned: ComparisonPlan, *, json: bool) -> None:
    plan, start = planned.plan, planned.start
    if start:
        trials, reused = start.max_trials, start.trials or sum(map(len, start.stock.values()))
    else:
        trials = 0 if planned.identical else count_fresh(plan)
        reused = 0 if planned.identical else len(plan.trials) - trials
    if json:
        counts = {"tests": len(plan.cases), "trials": trials, "reused": reused}
        output.show_json({"identical": planned.identical, **counts, "left_out": plan.left_out})
    elif planned.identical:
        _show_identical(planned)
    elif start:
        _show_sides(*planned.sides)
        output.show(_describe_rounds(start, plan))
    else:
        _show_sides(*planned.sides)
        output.show(
            f"Would run {plural(trials, 'trial')} of {plural(len(plan.cases), 'test')}, "
            f"reuse {reused:,} and leave out {plural(plan.left_out, 'test')} for other profiles."
        )


def _show_identical(planned: ComparisonPlan) -> None:
    _show_sides(*planned.sides)
    output.show("identical: the same bytes, settings and model. Nothing was run.", colour="green")


def _show_sides(baseline: Side, candidate: Side) -> None:
    output.show(f"baseline:  {describe_side(baseline)}")
    output.show(f"candidate: {describe_side(candidate)}\n")


def _show(result: Comparison, plan: Plan) -> None:
    _show_sides(result.baseline, result.candidate)
    output.show_table(
        ("", ">BASELINE", ">CANDIDATE", "CHANGE [95% INTERVAL]"), conclusion.figures(result)
    )
    output.show()
    if result.flipped:
        headings = "FLIPPED", ">BASELINE", ">CANDIDATE", "FAILED TRIAL"
        output.show_table(headings, conclusion.flips(result))
        rest = len(result.flipped) - MOST_ROWS
        output.show(f"and {rest:,} more; --json has them all\n" if rest > 0 else "")
    show_problems(result.problems, plan)
    if plan.left_out:
        output.show(f"Left out: {plural(plan.left_out, 'test')} for other profiles.")
    if reused := result.baseline.reused + result.candidate.reused:
        output.show(f"Reused {plural(reused, 'trial')}, whose times are from when they ran.")
    verdict, *notes = conclusion.conclusion(result)
    open_question = result.verdict == "inconclusive"
    output.show(verdict, colour="green" if result.ok else "yellow" if open_question else "red")
    for note in notes:
        output.show(note)
