"""`promptkit eval compare` and `eval ablate`."""

from typing import Annotated, Any

import attrs
import typer

from promptkit import evals
from promptkit.cli import output
from promptkit.cli.evals import conclusion
from promptkit.cli.evals.running import (
    DryRunOption,
    JunitOption,
    MarkdownOption,
    MaxTrialsOption,
    Progress,
    estimate_fields,
    with_run_options,
)
from promptkit.cli.options import JsonOption, new_app, prompt_names
from promptkit.errors import listing, plural
from promptkit.evals.experiments.ablate import AblationSummary
from promptkit.evals.experiments.compare import ComparisonSummary
from promptkit.evals.experiments.paired import Comparison
from promptkit.evals.experiments.proposal import TOOL_PREFIX, Ablation, Slimmer
from promptkit.evals.runner.options import RunArguments
from promptkit.evidence.policy import MARGIN
from promptkit.files.write import write_atomic

app = new_app()

MarginOption = Annotated[
    float, typer.Option(metavar="SHARE", help="The loss in pass rate that is tolerated.")
]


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
    decide: Annotated[
        bool, typer.Option("--decide", help="Run rounds until there is a verdict on these tests.")
    ] = False,
    max_trials: MaxTrialsOption = None,
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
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
    progress = Progress(debug=shared["debug"], describe_cost=_describe_comparison)
    with progress.interruptible("the same command" if decide else "--reuse"):
        result = evals.compare(baseline, candidate, observer=progress, **own, **shared)
    if json:
        output.show_json({"ok": result.ok, "cost": result.spent.cost, **attrs.asdict(result)})
    else:
        progress.report_new(result.problems)
        _show(result)
    if junit:
        write_atomic(junit, conclusion.junit(result))
    if markdown:
        write_atomic(markdown, conclusion.markdown(result))
    raise typer.Exit(2 if not result.complete else 0 if result.ok else 1)


def _describe_comparison(plan: ComparisonSummary) -> str:
    estimate = conclusion.describe_estimate(plan)
    if not plan.series:
        cost = f"Comparing takes {plural(plan.trials, 'new trial')}.\n{estimate}"
        return cost if plan.trials else ""
    cost = (
        f"Deciding takes at most {plural(plan.trials, 'new trial')}, in rounds of "
        f"{plural(plan.tests, 'test')} on each side, and stops at the first verdict."
    )
    return "\n".join([cost, estimate, *conclusion.describe_series(plan.series)])


def _show_plan(plan: ComparisonSummary, *, json: bool) -> None:
    output.report(plan.warnings)
    if json:
        names = "identical", "tests", "trials", "reused", "left_out"
        output.show_json({name: getattr(plan, name) for name in names} | estimate_fields(plan))
        return
    sides = plan.baseline, plan.candidate
    _show_sides(*(conclusion.describe_side(s, with_model=not plan.identical) for s in sides))
    if plan.identical:
        output.show("identical: both sides would be sent the same. Nothing would be run.")
    elif plan.series:
        output.show(_describe_comparison(plan))
    else:
        output.show(
            f"Would run {plural(plan.trials, 'trial')} of {plural(plan.tests, 'test')}, reuse "
            f"{plan.reused:,} and leave out {plural(plan.left_out, 'test')} for other profiles."
        )
        output.show(conclusion.describe_estimate(plan))


def _show_sides(baseline: str, candidate: str) -> None:
    output.show(f"baseline:  {baseline}")
    output.show(f"candidate: {candidate}\n")


def _show(result: Comparison) -> None:
    _show_sides(*conclusion.describe_sides(result))
    if result.verdict != "identical" and result.baseline.run:
        _show_figures(result)
    if result.verdict != "identical" or result.spent.trials:
        output.show(conclusion.describe_spent(result.spent))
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


_MOST_NAMES = 20


@app.command()
@with_run_options
def ablate(
    shared: RunArguments,
    profile: Annotated[
        str | None,
        typer.Argument(
            help="builder or builder@llama. Else the default profile.", autocompletion=prompt_names
        ),
    ] = None,
    margin: MarginOption = MARGIN,
    decide: Annotated[
        bool, typer.Option("--decide", help="Allow enough trials to reach a result.")
    ] = False,
    tools: Annotated[
        bool, typer.Option("--tools", help="Leave out the profile's tool schemas too.")
    ] = False,
    max_trials: MaxTrialsOption = None,
    dry_run: DryRunOption = False,
    json: JsonOption = False,
) -> None:
    """Find the packs that the tests can do without."""
    own: dict[str, Any] = {
        "margin": margin,
        "decide": decide,
        "tools": tools,
        "max_trials": max_trials,
    }
    if dry_run:
        _show_ablation_plan(evals.ablate(profile, dry_run=True, **own, **shared), json=json)
        return
    progress = Progress(debug=shared["debug"], describe_cost=_describe_cost)
    with progress.interruptible("the same command"):
        result = evals.ablate(profile, observer=progress, **own, **shared)
    if json:
        output.show_json({"ok": result.complete, "cost": result.spent.cost, **attrs.asdict(result)})
    else:
        progress.report_new(result.problems)
        _show_ablation(result, limit_was_chosen=decide or max_trials is not None)
    raise typer.Exit(0 if result.complete else 2)


def _describe_cost(plan: AblationSummary) -> str:
    lines, estimate = [], conclusion.describe_estimate(plan)
    if plan.screen_trials:
        lines.append(
            f"Screening {len(plan.packs):,} packs takes up to "
            f"{plural(plan.screen_trials, 'trial')} of {plan.screen_prompts} prompts."
        )
    lines.append(
        f"Confirming runs rounds of {plural(plan.tests, 'test')} on each side. "
        f"In all, it takes at most {plural(plan.trials, 'new trial')}."
    )
    if plan.trials + plan.reused < plan.screen_trials + 2 * plan.tests:
        lines.append(f"That is too few for a result. --decide allows {plan.trials_to_decide:,}.")
    return "\n".join([*lines, estimate, *conclusion.describe_series(plan.series)])


def _show_ablation_plan(plan: AblationSummary, *, json: bool) -> None:
    output.report(plan.warnings)
    output.show(_describe_cost(plan), err=json)
    if json:
        names = "prompt", "packs", "untested", "tests", "reused", "left_out", "warnings"
        trials = {"trials": min(plan.screen_trials, plan.trials), "most_trials": plan.trials}
        output.show_json(
            {name: getattr(plan, name) for name in names} | trials | estimate_fields(plan)
        )


def _show_ablation(result: Ablation, *, limit_was_chosen: bool) -> None:
    """The verdict comes last, unless there is a profile to copy from the end."""
    if result.slimmer:
        packs = listing(result.together[-1].packs, most=_MOST_NAMES)
        output.show(f"These tests can do without {packs}.\n", colour="green")
        _show_findings(result)
        _show_proposal(result.slimmer, scripted=result.baseline.scripted)
        return
    if result.baseline.trials:
        _show_findings(result)
        output.show()
    else:
        output.show("Nothing was run.")
    if result.stopped == "max-trials" and not limit_was_chosen:
        output.show("Stopped at the default limit on trials. To go on from here, add --decide.")
    elif result.stopped:
        output.show(conclusion.describe_stop(result.stopped))
    if result.stopped:
        packs = listing(result.undecided, most=_MOST_NAMES)
        output.show(f"No slimmer prompt yet: it is not decided whether {packs} can go.")
    else:
        output.show("No slimmer prompt: none was shown to be safe.")


def _show_findings(result: Ablation) -> None:
    output.show(conclusion.describe_side(result.baseline))
    if result.hints:
        output.show()
        output.show_table(
            ("SCREEN, WITHOUT", ">BYTES", "HINT", "PASS RATE, POINTS"),
            (
                (h.pack, h.size, h.verdict, conclusion.describe_points(h.difference, h.low, h.high))
                for h in result.hints
            ),
        )
        output.show("These are hints, with two standard errors each way. They have no guarantee.")
    for omission in result.together:
        output.show(f"\nWithout {listing(omission.packs, most=len(omission.packs))}:")
        output.show(f"  {conclusion.verdict(omission.comparison)}")
        for note in conclusion.notes_on_rounds(omission.comparison):
            output.show(f"  {note}")
    if result.untested:
        output.show(f"Never left out: {listing(result.untested, most=_MOST_NAMES)}.")
    if result.left_out:
        output.show(f"Not run: {plural(result.left_out, 'test')} for other profiles.")
    output.show(conclusion.describe_spent(result.spent))


def _show_proposal(slimmer: Slimmer, *, scripted: bool) -> None:
    if slimmer.tools_json:
        output.show(f"\nSave as {slimmer.tools_path}:\n{slimmer.tools_json.rstrip()}")
    action = "Replace `compose` in" if slimmer.replaces_block else "Save as"
    output.show(f"\n# {action} {slimmer.path}")
    output.show(f"# {slimmer.whole_size:,} -> {slimmer.size:,} bytes, sha256 {slimmer.sha256[:12]}")
    if gone := [name.removeprefix(TOOL_PREFIX) for name in slimmer.omitted_tools]:
        saved = slimmer.saved_bytes - (slimmer.whole_size - slimmer.size)
        output.show(f"# {saved:,} fewer bytes of tools, without {listing(gone, most=len(gone))}")
    if slimmer.saved_tokens is not None:
        output.show(f"# {slimmer.saved_tokens:,} fewer tokens in a mean trial")
    if scripted:
        output.show("# Found with scripted replies, which say nothing about a model.")
    output.show(slimmer.yaml.removesuffix("\n"))
