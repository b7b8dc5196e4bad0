"""`promptkit prove`."""

import functools
from typing import Annotated, Any

import attrs
import typer

from promptkit import evals
from promptkit.cli import output
from promptkit.cli.evals.conclusion import describe_estimate, describe_spent
from promptkit.cli.evals.running import (
    DryRunOption,
    JunitOption,
    MarkdownOption,
    MaxTrialsOption,
    Progress,
    with_run_options,
)
from promptkit.cli.options import JsonOption, new_app, prompt_names
from promptkit.compose.layout import find_root
from promptkit.errors import listing, plural
from promptkit.evals.proving.prove import NOT_FOR_PROOFS, ProofSummary, Proving
from promptkit.evals.report.result_files import element, junit_suite
from promptkit.evals.runner.options import RunArguments
from promptkit.evidence import review
from promptkit.files.text import dollars
from promptkit.files.tree import show_path
from promptkit.files.write import write_atomic

app = new_app()


@app.command()
@functools.partial(with_run_options, but=NOT_FOR_PROOFS)
def prove(
    shared: RunArguments,
    prompts: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PROMPT", help="Only these; else all that changed.", autocompletion=prompt_names
        ),
    ] = None,
    against: Annotated[
        str, typer.Option(metavar="REV", help="What the change starts from, such as main.")
    ] = "HEAD",
    accept: Annotated[
        str | None, typer.Option(metavar="REASON", help="Pass what is unproved, with no model.")
    ] = None,
    margin: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The loss to rule out. Else the policy's.")
    ] = None,
    max_trials: MaxTrialsOption = None,
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
    dry_run: DryRunOption = False,
    json: JsonOption = False,
) -> None:
    """Test every prompt that changed, and if none is worse, pin them and write the proof."""
    names = prompts or []
    own: dict[str, Any] = {
        "against": against,
        "accept": accept,
        "margin": margin,
        "max_trials": max_trials,
    }
    if dry_run:
        _show_plan(evals.prove(*names, dry_run=True, **own, **shared), json=json)
        return
    progress = Progress(debug=shared["debug"], describe_cost=_describe_plan)
    with progress.interruptible("the same command"):
        result = evals.prove(*names, observer=progress, **own, **shared)
    if json:
        totals = {"ok": result.ok, "trials": result.trials, "cost": result.cost}
        output.show_json(totals | attrs.asdict(result))
    else:
        progress.report_new(result.problems)
        _show(result, shared)
    if junit:
        write_atomic(junit, _junit(result))
    if markdown:
        write_atomic(markdown, review.markdown(result))
    raise typer.Exit(2 if not result.complete else 0 if result.ok else 1)


def _describe_plan(plan: ProofSummary) -> str:
    if not plan.agents:
        return ""
    lines = [
        f"Proving {listing(plan.prompts)} on {plural(plan.tests, 'test')} stops at the first "
        f"verdict, and takes at most {plural(plan.trials, 'new trial')}.",
        describe_estimate(plan),
    ]
    if plan.cost and not plan.is_floor:
        lines.append(
            f"Most verdicts come much sooner, at {dollars(plan.cost / plan.trials)} a trial."
        )
    if plan.reused:
        lines.append(f"It goes on from {plural(plan.reused, 'stored trial')}.")
    return "\n".join(lines)


def _show_plan(plan: ProofSummary, *, json: bool) -> None:
    output.report(plan.warnings)
    if json:
        output.show_json(plan)
        return
    output.show(f"Changed: {listing(plan.prompts) or 'no prompt'}.")
    if plan.standing:
        output.show(f"The verdict stands for {listing(plan.standing)}.")
    if plan.agents:
        output.show(f"Agents whose tests may run: {listing(plan.agents)}.")
    output.show(_describe_plan(plan) or "Nothing would be run.")


def _show(result: Proving, shared: RunArguments) -> None:
    for line in review.acceptances(result):
        output.show(line, colour="yellow")
    for proof in result.prompts:
        output.show(f"{proof.name}: {proof.verdict}", colour="green" if proof.ok else "red")
        summaries = (f"{edit.summary}." for edit in result.edits[proof.name] if proof.before)
        for line in (*summaries, *review.findings(proof)):
            output.show(f"  {line}")
    for line in review.remarks(result):
        output.show(line, colour="yellow")
    if result.trials:
        output.show(f"Ran {plural(result.trials, 'trial')}. {describe_spent(result.spent)}")
    elif any(proof.results and proof.verdict != "accepted" for proof in result.prompts):
        output.show("No trial was run: a finished verdict stands.")
    for path in result.written:
        output.show(f"Wrote {show_path(find_root(shared['root']) / path)}")
    output.show(_conclusion(result), colour="green" if result.ok and not result.refused else "red")
    results = {each.agent: each for proof in result.prompts for each in proof.tested_by}
    if rows := [row for each in results.values() for row in review.flip_rows(each)]:
        output.show()
        output.show_table(("FLIPPED TEST", ">BEFORE", ">AFTER", "TO SEE A FAILURE"), rows)


def _conclusion(result: Proving) -> str:
    if not result.prompts:
        return f"No prompt differs from {result.against}, so there is nothing to prove."
    if result.ok:
        then = " `git add` what was written, and commit it with the edit."
        outcome = f"Against {result.against}: {result.outcome}."
        return outcome + then * bool(result.written and not result.refused)
    if not all(proof.is_finished for proof in result.prompts):
        return "Not proved yet, and no pin was moved."
    if all(proof.ok or proof.verdict == "untested" for proof in result.prompts):
        return "Not proved, and no pin was moved. Add a test that reaches it, or --accept REASON."
    return "Not proved, and no pin was moved. If the change is meant, add --accept REASON."


def _junit(result: Proving) -> bytes:
    """A test case for each prompt, and one that fails for each test that was broken outright."""
    cases, broken = [], dict[str, None]()
    for proof in result.prompts:
        text = " ".join([f"{proof.verdict}.", *review.findings(proof)])
        details = [
            element("system-out", text=proof.reason if proof.verdict == "accepted" else text)
        ]
        if not proof.ok:
            is_error = not (proof.is_finished or result.complete)
            details = [element("error" if is_error else "failure", message=text)]
            contrasts = filter(None, (each.contrast for each in proof.tested_by))
            broken |= dict.fromkeys(test for contrast in contrasts for test in contrast.broken)
        cases.append(element("testcase", *details, classname="prove", name=proof.name))
    for test in broken:
        failure = element("failure", message="the change broke this test outright")
        cases.append(element("testcase", failure, classname="prove", name=test, file=test))
    return junit_suite(f"proofs against {result.against}", cases)
