"""`promptkit diff`."""

from enum import StrEnum
from typing import Annotated

import typer

from promptkit import authoring
from promptkit.authoring.review import diff_report
from promptkit.authoring.review.costs import describe_counts
from promptkit.authoring.review.diffing import Diff
from promptkit.cli import output
from promptkit.cli.completion import prompt_names
from promptkit.cli.options import JsonOption, RootOption, TokenizerOption, new_app
from promptkit.errors import Problem, PromptkitError, listing

app = new_app()


class DiffFormat(StrEnum):
    """For a terminal, or for a pull request."""

    TEXT = "text"
    MARKDOWN = "markdown"


@app.command()
def diff(
    revision: Annotated[str | None, typer.Argument(metavar="REV", help="By default HEAD.")] = None,
    between: Annotated[
        tuple[str, str] | None,
        typer.Option(
            metavar="A B",
            help="Compare two prompts, such as builder and HEAD:builder.",
            autocompletion=prompt_names,
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PROMPT", help="Exit 1 if any other prompt moved.", autocompletion=prompt_names
        ),
    ] = None,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit 1 if any prompt moved or export was edited.")
    ] = False,
    style: Annotated[DiffFormat, typer.Option("--format", help="How to print.")] = DiffFormat.TEXT,
    tokenizer: TokenizerOption = None,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Show which prompts differ from a git revision, and how."""
    if between and (revision or only):
        remedy = "To compare across revisions, name a prompt as REV:PROMPT."
        raise PromptkitError(Problem("--between takes neither a revision nor --only", remedy))
    if between:
        result = authoring.diff_between(*between, tokenizer=tokenizer, root=root)
    else:
        result = authoring.diff(revision or "HEAD", tokenizer=tokenizer, root=root)
    strays = result.moved_besides(only) if only else ()

    if json:
        output.show_json(result)
    elif style is DiffFormat.MARKDOWN:
        output.show(diff_report.markdown(result))
    else:
        _show_diff(result)
    if only and strays:
        message = f"{listing(strays)} moved, but only {listing(only)} may"
        output.report([Problem(message, "Keep the change inside the variant, or split it off.")])
    raise typer.Exit(1 if strays or (exit_code and result.moved_besides(())) else 0)


def _show_diff(result: Diff) -> None:
    output.show(diff_report.headline(result))
    if result.changed:
        output.show()
        headings = [heading.upper() for heading in diff_report.HEADINGS]
        output.show_table(headings, map(diff_report.row, result.changed))
        output.show()
    for edit, prompts in diff_report.edits_with_prompts(result).items():
        output.show_diff(f"{edit.summary}, in {listing(prompts)}", edit.notes, edit.diff)
    for title, notes in diff_report.remarks(result).items():
        output.show("\n  ".join((f"{title}:", *notes)) + "\n")
    if result.identical:
        output.show(f"Identical, no eval needed: {listing(result.identical, most=30)}")
    if result.changed:
        output.show(describe_counts(result.tokenizer))
