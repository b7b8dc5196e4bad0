"""`promptkit eval validate`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from promptkit.cases.config import project_config
from promptkit.cases.validation import validate_paths
from promptkit.cli import output
from promptkit.cli.options import JsonOption, RootOption, new_app
from promptkit.compose.assembly import open_project
from promptkit.compose.layout import EVAL_CONFIG, EVALS
from promptkit.compose.tools import tool_name
from promptkit.errors import PromptkitError
from promptkit.evals.runner.custom_rules import load_rules

app = new_app()


@app.command()
def validate(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH", help="Tests, suites or folders. By default, evals/."),
    ] = None,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Report every problem in test and suite files, with no model."""
    rules: list[str] = []
    tools = None
    if not paths:
        project = open_project(root)
        tree = project.tree
        paths = [
            Path(tree.show(path)) for path in (EVAL_CONFIG, EVALS) if (tree.root / path).exists()
        ]
        # What is wrong with eval.yaml itself is in its own report.
        with contextlib.suppress(PromptkitError):
            config = project_config(tree)
            rules += load_rules(tree.root / EVALS, config.rule_files)
            # Another harness brings tools of its own, which only a trial shows.
            if config.harness in (None, "builtin"):
                prompts = project.prompts().values()
                tools = [tool_name(tool) for prompt in prompts for tool in prompt.tools]
    reports = validate_paths(paths or [Path(EVALS)], rules, tools)
    output.show_validation(reports, "file", json=json)
