"""`promptkit eval report`."""

from enum import StrEnum
from typing import Annotated

import typer

from promptkit.cli import output
from promptkit.cli.options import JsonOption, RootOption, new_app
from promptkit.compose.layout import find_root
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.report import read_report, results_table, write_report
from promptkit.files.tree import show_path

app = new_app()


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
