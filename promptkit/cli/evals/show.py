"""`promptkit eval show`."""

from typing import Annotated

import attrs
import typer

from promptkit.cli import output
from promptkit.cli.evals.summary import describe_subject, seconds
from promptkit.cli.options import JsonOption, RootOption, new_app
from promptkit.compose.layout import find_root
from promptkit.evals.importing.judging import IMPORT, NOT_SCORED
from promptkit.evals.report.transcript_text import conversation, divergence, event_lines
from promptkit.evals.results.runs import Run, Trial
from promptkit.evals.results.store import Store
from promptkit.evals.transcript import Transcript

app = new_app()

_RECENT = 30
_COLOURS = {"FAILED": "red", "note": "yellow", "expected": "green"}

_Shown = tuple[Run, Trial, Transcript]


@app.command()
def show(
    first: Annotated[
        str | None, typer.Argument(metavar="ID", help="A trial, or the start of its id.")
    ] = None,
    second: Annotated[
        str | None, typer.Argument(metavar="OTHER", help="Show where the two part.")
    ] = None,
    tools: Annotated[bool, typer.Option("--tools", help="Only the tool calls.")] = False,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Print a trial's conversation with its findings, or list the recent trials."""
    with Store.open(find_root(root), create=False) as store:
        if first is None:
            _list(store.recent_trials(_RECENT), json=json)
            return
        found = [store.find_trial(start) for start in (first, second) if start is not None]
        shown = [(run, trial, store.transcript(trial.id)) for run, trial in found]
    if second is not None:
        _compare(shown[0], shown[1], tools_only=tools, json=json)
    elif json:
        output.show_json(trial_document(*shown[0]))
    else:
        _show(*shown[0], tools_only=tools)


def verdict(trial: Trial) -> str:
    """The outcome; or `unscored`, for an imported conversation that nothing was asked of."""
    return "unscored" if trial.error == NOT_SCORED else trial.outcome


def trial_document(run: Run, trial: Trial, transcript: Transcript) -> dict[str, object]:
    return _labelled(run, trial) | {"transcript": transcript.to_dict()}


def _list(recent: list[tuple[Run, Trial]], *, json: bool) -> None:
    if json:
        output.show_json({"trials": [_labelled(run, trial) for run, trial in recent]})
    elif recent:
        output.show_table(
            ("TRIAL", "STARTED (UTC)", "PROMPT", "MODEL", "TEST", "OUTCOME"),
            (_row(run, trial) for run, trial in recent),
        )
    else:
        output.say("No trials yet: start with `promptkit eval run`.")


def _row(run: Run, trial: Trial) -> tuple[str, ...]:
    started = run.started_at[:16].replace("T", " ")
    prompt = "(imported)" if run.purpose == IMPORT else run.prompt
    return trial.id, started, prompt, trial.model, trial.test_id or "-", verdict(trial)


def _show(run: Run, trial: Trial, transcript: Transcript, *, tools_only: bool) -> None:
    time = "" if transcript.duration_ms is None else f", in {seconds(transcript.duration_ms)}"
    output.show(f"{trial.test or 'No test'}: {verdict(trial)}{time}")
    output.show(describe_subject(run))
    output.show()
    for line in conversation(transcript, trial.findings, tools_only=tools_only):
        output.show(line, colour=_COLOURS.get(line.split()[0]))
    if verdict(trial) == "error":
        output.show(f"error: {trial.error}", colour="red")


def _compare(first: _Shown, second: _Shown, *, tools_only: bool, json: bool) -> None:
    indexes = divergence(first[2], second[2], tools_only=tools_only)
    if json:
        trials = [trial_document(*first), trial_document(*second)]
        output.show_json({"part_at": indexes, "trials": trials})
        return
    if indexes is None:
        output.show(f"The two have the same {'tool calls' if tools_only else 'conversation'}.")
        return
    output.show("They part here:")
    for (run, trial, transcript), index in zip((first, second), indexes, strict=True):
        output.show(f"\n{trial.id} ({verdict(trial)}), {describe_subject(run)}, at event {index}:")
        ended = index == len(transcript.events)
        for line in ["(it has ended)"] if ended else event_lines(transcript.events[index]):
            output.show(f"  {line}")


def _labelled(run: Run, trial: Trial) -> dict[str, object]:
    labels = {"prompt": run.prompt, "scripted": run.scripted, **attrs.asdict(trial)}
    if run.purpose == IMPORT:
        labels |= {"prompt": None, "imported_from": run.prompt}
    if verdict(trial) == "unscored":
        labels |= {"outcome": "unscored", "error": None}
    return labels
