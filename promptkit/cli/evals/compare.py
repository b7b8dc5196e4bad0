"""`promptkit eval compare`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import attrs
import typer

from promptkit.cli import output
from promptkit.cli.completion import prompt_names
from promptkit.cli.evals.progress import Progress
from promptkit.cli.evals.run_options import with_run_options
from promptkit.cli.options import JsonOption, new_app
from promptkit.errors import Problem, plural
from promptkit.evals.analysis.compare import ComparisonPlan, plan_comparison, run_comparison
from promptkit.evals.analysis.experiment import Comparison, CostChange, Side, count_fresh
from promptkit.evals.analysis.statistics import MARGIN
from promptkit.evals.runner.execute import Interrupted
from promptkit.evals.runner.plan import Plan, RunOptions

app = new_app()

MarginOption = Annotated[
    float, typer.Option(metavar="SHARE", help="The loss in pass rate that is tolerated.")
]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Say what would run.")]
DebugOption = Annotated[
    bool, typer.Option("--debug", help="Stream events, and keep the workspaces.")
]

_INTERRUPTED = 130
_MOST_ROWS = 20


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
    dry_run: DryRunOption = False,
    debug: DebugOption = False,
    json: JsonOption = False,
) -> None:
    """Test whether one prompt or model is no worse than another."""
    planned = plan_comparison(baseline, candidate, candidate_model, margin, options)
    output.report(planned.plan.warnings)
    if dry_run:
        _show_plan(planned, json=json)
        return
    with watching(debug=debug) as progress:
        result = run_comparison(planned, progress, debug=debug)
    if json:
        output.show_json({"ok": result.ok, **attrs.asdict(result)})
    elif result.verdict == "identical":
        _show_identical(planned)
    else:
        _show(result, planned.plan)
    raise typer.Exit(2 if not result.complete else 0 if result.ok else 1)


@contextmanager
def watching(*, debug: bool) -> Iterator[Progress]:
    """Show progress. An experiment that is interrupted has no verdict."""
    try:
        with Progress(debug=debug) as progress:
            yield progress
    except Interrupted:
        output.say("Interrupted. The finished trials are stored, and --reuse resumes.")
        raise typer.Exit(_INTERRUPTED) from None


def describe_side(side: Side) -> str:
    name = side.label.removesuffix(f" on {side.model}")
    scripted = " (scripted replies, not a model's)" if side.scripted else ""
    return f"{name} ({side.prompt_sha256[:12]}) on {side.model}{scripted}"


def describe_points(result: Comparison) -> str:
    return f"{result.difference * 100:+z.1f} [{result.low * 100:+.1f}, {result.high * 100:+.1f}]"


def describe_change(change: CostChange | None) -> str:
    return f"{change.relative:+z.1%} [{change.low:+z.1%}, {change.high:+z.1%}]" if change else "-"


def show_problems(found: Sequence[Problem], plan: Plan) -> None:
    """All but the plan's warnings, which were shown before the run."""
    problems = [problem for problem in found if problem not in plan.warnings]
    output.report(problems[:_MOST_ROWS])
    if len(problems) > _MOST_ROWS:
        output.say(f"And {len(problems) - _MOST_ROWS:,} more; --json has them all.")


def _show_plan(planned: ComparisonPlan, *, json: bool) -> None:
    plan = planned.plan
    trials = 0 if planned.identical else count_fresh(plan)
    reused = 0 if planned.identical else len(plan.trials) - trials
    if json:
        counts = {"tests": len(plan.cases), "trials": trials, "reused": reused}
        output.show_json({"identical": planned.identical, **counts, "left_out": plan.left_out})
    elif planned.identical:
        _show_identical(planned)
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
    output.show_table(("", ">BASELINE", ">CANDIDATE", "CHANGE [95% INTERVAL]"), _rows(result))
    output.show()
    if result.flipped:
        output.show_table(
            ("FLIPPED", ">BASELINE", ">CANDIDATE", "FAILED TRIAL"),
            (
                (f.test, f"{f.baseline}/{f.trials}", f"{f.candidate}/{f.trials}", f.failed_trial)
                for f in result.flipped[:_MOST_ROWS]
            ),
        )
        rest = len(result.flipped) - _MOST_ROWS
        output.show(f"and {rest:,} more; --json has them all\n" if rest > 0 else "")
    show_problems(result.problems, plan)
    if plan.left_out:
        output.show(f"Left out: {plural(plan.left_out, 'test')} for other profiles.")
    if reused := result.baseline.reused + result.candidate.reused:
        output.show(f"Reused {plural(reused, 'trial')}, whose times are from when they ran.")
    colour = "green" if result.ok else "red" if result.verdict == "worse" else "yellow"
    output.show(f"{result.verdict}: {_reason(result)}", colour=colour)


def _rows(result: Comparison) -> Iterator[tuple[str | int, ...]]:
    before, after = result.baseline, result.candidate
    p = result.p_value
    p_value = "" if p is None else f", p = {p:.3f}" if p >= 0.001 else ", p < 0.001"
    passed = (
        f"{s.passed:,} of {s.trials - s.not_run:,} run"
        if s.not_run
        else f"{s.passed:,}/{s.trials:,} ({s.passed / s.trials:.1%})"
        for s in (before, after)
    )
    yield "passed", *passed, f"{describe_points(result)} points{p_value}"
    if time := result.time_ms:
        seconds = (f"{ms / 1000:,.2f} s" for ms in (time.baseline, time.candidate))
        yield "time a trial", *seconds, describe_change(time)
    if tokens := result.tokens:
        counts = round(tokens.baseline), round(tokens.candidate)
        yield "tokens a trial", *counts, describe_change(tokens)
    yield "errors", before.errors, after.errors, ""
    if before.not_run or after.not_run:
        yield "not run", before.not_run, after.not_run, ""


def _reason(result: Comparison) -> str:
    tests, margin = plural(result.tests, "test"), f"{result.margin * 100:g} points"
    if result.verdict in ("better", "worse"):
        return f"on {tests}, the interval excludes zero."
    if result.verdict == "no-worse":
        return f"on {tests}, the interval excludes a loss of {margin}."
    if not result.complete:
        return "some trials gave no result. They count as ties, and widen the interval."
    if not result.baseline.passed:
        return "the baseline passed no trial, so no loss could be seen."
    needed = result.tests_needed
    remedy = f"About {needed:,} like these would settle it." if needed else "Widen --margin."
    return f"{tests} cannot rule out a loss of {margin}. {remedy}"
