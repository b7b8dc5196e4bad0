"""`promptkit assemble`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import attrs
import typer

from promptkit.cli import output
from promptkit.cli.options import (
    JsonOption,
    RootOption,
    SetOption,
    new_app,
    parse_values,
)
from promptkit.compose.assembly import ProjectFolder, open_project
from promptkit.compose.layout import SOURCE_FOLDERS
from promptkit.compose.prompt import Prompt
from promptkit.errors import Problem, PromptkitError
from promptkit.files.tree import DiskTree
from promptkit.files.write import write_atomic
from promptkit.pins.check import mismatch
from promptkit.pins.exports import export_targets

app = new_app()


@app.command()
def assemble(
    profile: Annotated[
        str | None, typer.Argument(help="A profile, or PROFILE@VARIANT. By default, the default.")
    ] = None,
    variant: Annotated[str | None, typer.Option(metavar="NAME", help="A variant.")] = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="ID", help="Pick the variant for this model.")
    ] = None,
    with_header: Annotated[
        bool, typer.Option("--with-header", help="Put the agent settings in front.")
    ] = False,
    values: SetOption = None,
    file: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to a file.")
    ] = None,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Print a prompt's exact bytes."""
    project = open_project(root)
    prompt = project.find(profile, variant=variant, model=model)
    text = prompt.render(**parse_values(values)) if values else prompt.text
    if with_header:
        text = prompt.header + text
    if model is not None:
        output.say(
            f"Using {prompt.name} for {model}: {project.choose(prompt.profile, model).reason}."
        )
    pinned = _warn_unless_pinned(project.tree, prompt, root)

    # Values come from the command line, which may hold bytes that are not UTF-8.
    data = text.encode(errors="surrogateescape")
    file = None if file == Path("-") else file
    if file:
        _refuse_project_file(file, project)
        write_atomic(file, data)
    if json:
        described = attrs.asdict(prompt, recurse=False, filter=lambda a, _: a.name[0] != "_")
        output.show_json({"name": prompt.name, **described, "text": text, "pinned": pinned})
    elif not file:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def _warn_unless_pinned(tree: DiskTree, prompt: Prompt, root: Path | None) -> bool:
    try:
        problem = mismatch(tree, prompt)
    except PromptkitError as error:
        problem = error.problems[0]
    if problem:
        output.report([attrs.evolve(problem, severity="warning")], root)
    return problem is None


def _refuse_project_file(file: Path, project: ProjectFolder) -> None:
    target = Path(os.path.realpath(file))
    if str(target) in export_targets(project, project.root):
        message = "is an export, which may hold an edit"
        raise PromptkitError(Problem(message, "Run `promptkit pin update`.", file=str(file)))
    if any(target.is_relative_to(project.root / folder) for folder in SOURCE_FOLDERS):
        message = "is among the project's sources, which assemble does not overwrite"
        raise PromptkitError(Problem(message, "Choose another path.", file=str(file)))
