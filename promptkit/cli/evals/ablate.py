"""`promptkit eval ablate`."""

from collections.abc import Sequence
from typing import Annotated

import attrs
import typer

from promptkit.cli import output
from promptkit.cli.completion import prompt_names
from promptkit.cli.evals.compare import (
    DebugOption,
    DecideOption,
    DryRunOption,
    MarginOption,
    MaxTrialsOption,
    describe_start,
    show_problems,
    watching,
)
from promptkit.cli.evals.conclusion import (
    conclusion,
    describe_change,
    describe_points,
    describe_side,
    describe_stop,
)
from promptkit.cli.evals.run_options import with_run_options
from promptkit.cli.options import JsonOption, new_app
from promptkit.compose.prompt import DEFAULT_VARIANT
from promptkit.errors import listing, plural
from promptkit.evals.experiments.ablate import (
    check_affordable,
    plan_ablation,
    run_ablation,
)
from promptkit.evals.experiments.omissions import Ablation, AblationPlan, Omission
from promptkit.evals.experiments.proposal import TOOL_PREFIX
from promptkit.evals.experiments.screening import design
from promptkit.evals.experiments.statistics import MARGIN
from promptkit.evals.runner.options import RunOptions

app = new_app()


@app.command()
@with_run_options
def ablate(
    options: RunOptions,
    profile: Annotated[
        str | None,
        typer.Argument(
            help="builder or builder@llama. Else the default profile.", autocompletion=prompt_names
        ),
    ] = None,
    margin: MarginOption = MARGIN,
    decide: DecideOption = False,
    tools: Annotated[
        bool, typer.Option("--tools", help="Leave out the profile's tool schemas too.")
    ] = False,
    max_trials: MaxTrialsOption = None,
    dry_run: DryRunOption = False,
    debug: DebugOption = False,
    json: JsonOption = False,
) -> None:
    """Find the packs that the tests can do without."""
    planned = plan_ablation(profile, margin, max_trials, options, decide=decide, tools=tools)
    output.report(planned.plan.warnings)
    check_affordable(planned)
    output.show(_describe_cost(planned), err=json or not dry_run)
    if dry_run:
        if json:
            output.show_json(_plan_document(planned))
        return
    with watching(debug=debug, decide=decide) as progress:
        result = run_ablation(planned, progress, debug=debug)
    if json:
        output.show_json({"ok": result.complete, **attrs.asdict(result)})
    elif decide:
        _show_decided(result, planned)
    else:
        _show(result, planned)
    raise typer.Exit(0 if result.complete else 2)


def _describe_cost(planned: AblationPlan) -> str:
    plan, tests = planned.plan, len(planned.plan.cases)
    if start := planned.start:
        packs = len(planned.packs.optional)
        screen = (
            f"Screening {packs:,} packs takes up to {plural(planned.trials, 'trial')} of "
            f"{len(set(map(tuple, design(packs))))} prompts.\n"
        )
        most = (
            f"Confirming runs rounds of {plural(tests, 'test')} on each side. "
            f"In all, it takes at most {plural(start.max_trials, 'new trial')}."
        )
        return "\n".join([screen * (packs > 1) + most, *describe_start(start, plan)])
    reused = len(plan.trials) - planned.trials
    first = (
        f"Leaving out each of {plural(len(planned.packs.optional), 'pack')} takes "
        f"{plural(planned.trials, 'trial')}: {len(plan.arms)} prompts x {plural(tests, 'test')} x "
        f"{plural(planned.trials_per_prompt // tests, 'repeat')}"
        + (f", less {reused:,} reused." if reused else ".")
    )
    later = planned.most_later_trials
    return f"{first}\nTesting packs together takes up to {later:,} more." if later else first


def _plan_document(planned: AblationPlan) -> dict[str, object]:
    if start := planned.start:
        most, reused = start.max_trials, start.trials or sum(map(len, start.stock.values()))
    else:
        most = planned.trials + planned.most_later_trials
        reused = len(planned.plan.trials) - planned.trials
    return {
        "prompt": planned.packs.prompt.name,
        "packs": [pack.name for pack in planned.packs.optional],
        "untested": planned.packs.untested,
        "tests": len(planned.plan.cases),
        "trials": planned.trials,
        "most_trials": most,
        "reused": reused,
        "left_out": planned.plan.left_out,
        "warnings": planned.plan.warnings,
    }


def _show(result: Ablation, planned: AblationPlan) -> None:
    baseline = result.baseline
    output.show(describe_side(baseline))
    output.show(f"The whole prompt passed {baseline.passed:,} of {baseline.trials:,} trials.\n")
    _show_omissions("WITHOUT", result.packs)
    if result.together:
        _show_omissions("WITHOUT, TOGETHER", result.together)
    output.show(
        f"Intervals are {planned.confidence * 100:.4g}%, corrected for "
        f"{plural(len(result.packs), 'pack')}. The margin is {planned.margin * 100:g} points."
    )
    if needed := max(omission.comparison.tests_needed or 0 for omission in result.packs):
        output.show(f"About {needed:,} tests like these would settle the inconclusive packs.")
        output.show("For a verdict on just these tests, add --decide.")
    _show_ending(result, planned)


def _show_decided(result: Ablation, planned: AblationPlan) -> None:
    output.show(f"{describe_side(result.baseline)}\n")
    if result.hints:
        output.show_table(
            ("SCREEN, WITHOUT", ">BYTES", "HINT", "PASS RATE, POINTS"),
            (
                (h.pack, h.size, h.verdict, describe_points(h.difference, h.low, h.high))
                for h in result.hints
            ),
        )
        output.show("These are hints. Only a prompt that is confirmed below has a guarantee.\n")
    for omission in result.together:
        output.show(f"Without {listing(omission.packs, most=len(omission.packs))}:")
        for line in conclusion(omission.comparison):
            output.show(f"  {line}")
    if result.stopped and not (result.together and result.together[-1].verdict == "inconclusive"):
        output.show(describe_stop(result.stopped))
    _show_ending(result, planned)


def _show_ending(result: Ablation, planned: AblationPlan) -> None:
    if result.untested:
        output.show(f"Never left out: {listing(result.untested, most=20)}.")
    if left_out := planned.plan.left_out:
        output.show(f"Not run: {plural(left_out, 'test')} for other profiles.")
    show_problems(result.problems, planned.plan)
    _show_proposal(result, planned)


def _show_omissions(heading: str, omissions: Sequence[Omission]) -> None:
    def row(omission: Omission) -> tuple[str | int, ...]:
        result = omission.comparison
        return (
            listing(omission.packs, most=3),
            omission.size,
            omission.verdict,
            describe_points(result.difference, result.low, result.high),
            describe_change(result.tokens),
            describe_change(result.time_ms),
            result.candidate.errors,
        )

    headings = (heading, ">BYTES", "VERDICT", "PASS RATE, POINTS", "TOKENS", "TIME", ">ERRORS")
    output.show_table(headings, map(row, omissions))
    output.show()


def _show_proposal(result: Ablation, planned: AblationPlan) -> None:
    slimmer, whole = result.slimmer, planned.packs.prompt
    if slimmer is None:
        reason = "none was shown to be safe" if result.complete else "some results are missing"
        output.show(f"No slimmer prompt: {reason}.")
        return
    droppable = (omission.packs[0] for omission in result.packs if omission.verdict == "drop")
    if kept := [pack for pack in droppable if pack not in slimmer.omitted + slimmer.omitted_tools]:
        output.show(f"Kept, as not shown to be droppable with the others: {listing(kept)}.")
    if slimmer.tools_json:
        output.show(f"\nSave as {slimmer.tools_path}:\n{slimmer.tools_json.rstrip()}")
    is_profile = whole.variant == DEFAULT_VARIANT
    output.show(f"\n# {'Save as' if is_profile else 'Replace `compose` in'} {slimmer.path}")
    output.show(f"# {whole.size:,} -> {slimmer.size:,} bytes, sha256 {slimmer.sha256[:12]}")
    if gone := [name.removeprefix(TOOL_PREFIX) for name in slimmer.omitted_tools]:
        saved = slimmer.saved_bytes - (whole.size - slimmer.size)
        output.show(f"# {saved:,} fewer bytes of tools, without {listing(gone, most=len(gone))}")
    if slimmer.saved_tokens is not None:
        output.show(f"# {slimmer.saved_tokens:,} fewer tokens in a mean trial")
    if result.baseline.scripted:
        output.show("# Found with scripted replies, which say nothing about a model.")
    output.show(slimmer.yaml.removesuffix("\n"))
