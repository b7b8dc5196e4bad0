"""`promptkit eval validate`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from promptkit.cases.config import project_config
from promptkit.cases.layout import has_tests, skill_test_files
from promptkit.cases.validation import validate_paths
from promptkit.cli import output
from promptkit.cli.options import JsonOption, RootOption, new_app
from promptkit.compose.assembly import open_project
from promptkit.compose.layout import EVAL_CONFIG, EVALS
from promptkit.compose.tools import tool_name
from promptkit.errors import PromptkitError
from promptkit.evals.runner.custom_rules import load_rules
from promptkit.files.tree import show_path

app = new_app()


@app.command()
def validate(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH", help="Tests, suites or folders. Else evals/ and the skills' own."
        ),
    ] = None,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Report every problem in test and suite files, with no model."""
    rules: list[str] = []
    tools = skills = None
    if not paths:
        project = open_project(root)
        tree = project.tree
        own = [f for skill in project.listing.members for f in skill_test_files(tree.root / skill)]
        usual = (EVAL_CONFIG, *[EVALS] * (has_tests(tree.root / EVALS) or not own))
        paths = [Path(tree.show(path)) for path in usual if (tree.root / path).exists()]
        paths += (Path(show_path(file)) for file in own)
        # What is wrong with eval.yaml itself is in its own report.
        with contextlib.suppress(PromptkitError):
            config = project_config(tree)
            rules += load_rules(tree.root / EVALS, config.rule_files)
            prompts = project.prompts().values()
            skills = [prompt._called for prompt in prompts if prompt._skill]
            # Another harness brings tools of its own, which only a trial shows.
            if config.harness in (None, "builtin"):
                tools = [tool_name(tool) for prompt in prompts for tool in prompt.tools]
    reports = validate_paths(paths or [Path(EVALS)], rules, tools, skills)
    output.show_validation(reports, "file", json=json)
