"""`promptkit eval show`, `eval report` and `eval import`: the trials in the store."""

from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from promptkit.cli import output
from promptkit.cli.evals.run import describe_subject, seconds
from promptkit.cli.options import JsonOption, RootOption, new_app
from promptkit.compose.layout import find_root
from promptkit.errors import Problem, PromptkitError, plural
from promptkit.evals.hosts.conversation import Conversation
from promptkit.evals.importing.judging import (
    Imported,
    import_conversations,
    is_about_source,
    load_criteria,
)
from promptkit.evals.importing.sources import read_conversation
from promptkit.evals.report import read_report, results_table, write_report
from promptkit.evals.report.trials import (
    FoundTrial,
    conversation,
    describe_finding,
    divergence,
    event_lines,
    find_trial,
    recent_trials,
    trial_fields,
)
from promptkit.evals.results.runs import IMPORT, Run, Trial
from promptkit.files.text import dollars
from promptkit.files.tree import show_path

app = new_app()

_RECENT = 30
_COLOURS = {"FAILED": "red", "note": "yellow", "expected": "green"}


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
    project = find_root(root)
    if first is None:
        _list(recent_trials(project, _RECENT), json=json)
    elif second is not None:
        trials = find_trial(project, first), find_trial(project, second)
        _compare(*trials, tools_only=tools, json=json)
    elif json:
        output.show_json(find_trial(project, first).to_dict())
    else:
        _show(find_trial(project, first), tools_only=tools)


def _list(recent: list[tuple[Run, Trial]], *, json: bool) -> None:
    if json:
        output.show_json({"trials": [trial_fields(run, trial) for run, trial in recent]})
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
    return trial.id, started, prompt, trial.model, trial.test_id or "-", trial.verdict


def _show(found: FoundTrial, *, tools_only: bool) -> None:
    run, trial, transcript = found
    time = "" if transcript.duration_ms is None else f", in {seconds(transcript.duration_ms)}"
    output.show(f"{trial.test or 'No test'}: {trial.verdict}{time}")
    output.show(describe_subject(run))
    if trial.tokens:
        output.show(f"Agent: {plural(trial.tokens, 'token')}, cost {dollars(trial.cost)}")
    if used := trial.user_tokens:
        output.show(f"Simulated user: {plural(used, 'token')}, cost {dollars(trial.user_cost)}")
    if graded := trial.grader_tokens:
        output.show(f"Grader: {plural(graded, 'token')}, cost {dollars(trial.grader_cost)}")
    output.show()
    for line in conversation(transcript, trial.findings, tools_only=tools_only):
        output.show(line, colour=_COLOURS.get(line.split()[0]))
    if trial.verdict == "error":
        output.show(f"error: {trial.error}", colour="red")


def _compare(first: FoundTrial, second: FoundTrial, *, tools_only: bool, json: bool) -> None:
    indexes = divergence(first.transcript, second.transcript, tools_only=tools_only)
    if json:
        trials = [first.to_dict(), second.to_dict()]
        output.show_json({"part_at": indexes, "trials": trials})
        return
    if indexes is None:
        output.show(f"The two have the same {'tool calls' if tools_only else 'conversation'}.")
        return
    output.show("They part here:")
    for (run, trial, transcript), index in zip((first, second), indexes, strict=True):
        output.show(f"\n{trial.id} ({trial.verdict}), {describe_subject(run)}, at event {index}:")
        ended = index == len(transcript.events)
        for line in ["(it has ended)"] if ended else event_lines(transcript.events[index]):
            output.show(f"  {line}")


class ReportFormat(StrEnum):
    """For a browser, or for a README."""

    HTML = "html"
    MARKDOWN = "markdown"


@app.command()
def report(
    style: Annotated[
        ReportFormat, typer.Option("--format", help="Write the page, or print the results table.")
    ] = ReportFormat.HTML,
    suite: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this suite's table.")
    ] = None,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Write the dashboard, or print the results for a README."""
    if suite is not None and style is not ReportFormat.MARKDOWN:
        raise PromptkitError(Problem("--suite selects a table", "Add --format markdown."))
    project = find_root(root)
    if style is ReportFormat.MARKDOWN:
        table = results_table(read_report(project), suite=suite)
        if json:
            output.show_json({"markdown": table})
        else:
            output.show(table)
        return
    page = write_report(project)
    if json:
        output.show_json({"path": page, **read_report(project).to_dict()})
    else:
        output.show(show_path(page))


_MOST_LINES = 10
_EXIT_CODES = {"passed": 0, "unscored": 0, "failed": 1, "error": 2}


@app.command("import")
def import_(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="An application's log, or a session of Claude Code, Codex or OpenCode.",
        ),
    ],
    test: Annotated[Path | None, typer.Option(metavar="FILE", help="Score by this test.")] = None,
    rules: Annotated[
        list[str] | None, typer.Option("--rules", metavar="RULES", help="Score by these, or all.")
    ] = None,
    grader: Annotated[
        str | None, typer.Option(metavar="ID", help="The model for a rubric and unsure findings.")
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="An OpenAI-style server for the grader.")
    ] = None,
    as_test: Annotated[bool, typer.Option("--as-test", help="Draft a test from it.")] = False,
    draft_path: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Where the draft goes.")
    ] = None,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Read recorded conversations, to show them, score them or make tests of them."""
    if draft_path and not as_test:
        raise PromptkitError(Problem("--output names the file of a draft", "Add --as-test."))
    project = find_root(root)
    criteria = load_criteria(project, test, rules or (), grader=grader, base_url=base_url)
    output.report(criteria.case.warnings if criteria.case else ())
    found = read_conversation(source)
    entries = found if isinstance(found, list) else [found]
    conversations = [entry for entry in entries if isinstance(entry, Conversation)]
    if len(entries) > 1 and draft_path:
        message = f"--output names one file, and the source holds {len(entries):,} conversations"
        raise PromptkitError(Problem(message, "Leave it out."))
    if len(entries) > 1 and criteria.grader:
        output.say(f"{criteria.grader.id} may grade {plural(len(conversations), 'conversation')}.")
    problems = [p for entry in entries if isinstance(entry, PromptkitError) for p in entry.problems]
    done = []
    for one in import_conversations(
        project, conversations, criteria, as_test=as_test, draft_path=draft_path
    ):
        if isinstance(one, PromptkitError):
            problems += one.problems
            continue
        done.append(one)
        if not json:
            _show_import(one, root)
    output.report(problems)
    if isinstance(found, list) and json:
        output.show_json({"imported": [*map(_document, done)], "problems": problems})
    elif isinstance(found, list):
        verdicts = Counter(one.trial.verdict for one in done)
        counts = "".join(f", {count:,} {verdict}" for verdict, count in sorted(verdicts.items()))
        output.show(f"Imported {len(done):,} of {plural(len(entries), 'conversation')}{counts}.")
    elif json and done:
        output.show_json(_document(done[0]))
    raise typer.Exit(2 if problems else max(_EXIT_CODES[one.trial.verdict] for one in done))


def _document(imported: Imported) -> dict[str, object]:
    found = FoundTrial(imported.run, imported.trial, imported.conversation.transcript)
    draft = imported.draft and show_path(imported.draft)
    return found.to_dict() | {"draft": draft, "ran_on": imported.ran_on}


def _show_import(imported: Imported, root: Path | None) -> None:
    _show_findings(imported)
    if imported.draft:
        output.show(f"Drafted {show_path(imported.draft)}. Read it before you rely on it.")
    output.say(f"`promptkit eval show {imported.trial.id}` prints the conversation.", root)
    _show_verdict(imported.trial)


def _show_findings(imported: Imported) -> None:
    trial, conversation = imported.trial, imported.conversation
    transcript = conversation.transcript
    turns = sum(m.role == "user" and m.parent is None for _, m in transcript.messages())
    calls = sum(1 for _ in transcript.tool_calls())
    output.show(describe_subject(imported.run))
    output.show(f"Trial {trial.id}: {plural(turns, 'turn')}, {plural(calls, 'tool call')}.")
    _show_some([str(prompt) for prompt in imported.ran_on], None)
    _show_some([_placed(gap.event, gap.message) for gap in conversation.gaps], "yellow")
    output.show()
    found = (finding for finding in trial.findings if finding.decisive)
    _show_some([_placed(f.event, describe_finding(f)) for f in found], "red", indent="")


def _show_verdict(trial: Trial) -> None:
    notes = sum(not (f.decisive or f.expected or is_about_source(f)) for f in trial.findings)
    noted = f" The rules left {plural(notes, 'note')}." if notes else ""
    if trial.verdict == "unscored":
        output.show(f"Not scored: add --test FILE or --rules RULES.{noted}")
    elif trial.error:
        output.show(f"No verdict: {trial.error}", colour="red")
    else:
        colour = "green" if trial.outcome == "passed" else "red"
        output.show(f"{trial.outcome.capitalize()}, judged by {trial.test}.{noted}", colour=colour)


def _placed(event: int | None, text: str) -> str:
    return " ".join(text.split()) + ("" if event is None else f" (event {event})")


def _show_some(lines: list[str], colour: str | None, *, indent: str = "  ") -> None:
    for line in lines[:_MOST_LINES]:
        output.show(indent + line, colour=colour)
    if len(lines) > _MOST_LINES:
        output.show(f"{indent}... and {len(lines) - _MOST_LINES:,} more")
