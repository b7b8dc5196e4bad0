"""`promptkit assemble`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import attrs
import typer

from promptkit.cli import output
from promptkit.cli.completion import prompt_names
from promptkit.cli.options import (
    JsonOption,
    RootOption,
    SetOption,
    WithoutOption,
    new_app,
    parse_values,
)
from promptkit.compose.assembly import Assembler, ProjectFolder, open_project
from promptkit.compose.layout import SOURCE_FOLDERS
from promptkit.compose.prompt import Prompt
from promptkit.errors import PinMismatch, Problem, PromptkitError
from promptkit.files.write import write_atomic
from promptkit.pins.check import find_checked
from promptkit.pins.exports import export_targets
from promptkit.pins.history import project_at

app = new_app()


@app.command()
def assemble(
    profile: Annotated[
        str | None,
        typer.Argument(
            help="A profile, PROFILE@VARIANT, or REV:NAME from git. Else the default.",
            autocompletion=prompt_names,
        ),
    ] = None,
    variant: Annotated[str | None, typer.Option(metavar="NAME", help="A variant.")] = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="ID", help="Pick the variant for this model.")
    ] = None,
    with_header: Annotated[
        bool, typer.Option("--with-header", help="Put the agent settings in front.")
    ] = False,
    without: WithoutOption = None,
    locked: Annotated[
        bool, typer.Option("--locked", help="On drift, print nothing and exit 1.")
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
    with project_at(project.root, profile or "", budgets=True) as (source, name):
        prompt, drift = _find(source, name, variant, model, locked=locked)
        if drift and not isinstance(source, ProjectFolder):
            drift = attrs.evolve(drift, remedy="This commit did not approve it. Name another.")
        if locked and drift:
            raise PinMismatch(drift)
        if model is not None:
            reason = source.choose(prompt.profile, model).reason
            output.say(f"Using {prompt.name} for {model}: {reason}.")
    prompt = prompt.without(*without or ())
    text = prompt.render(**parse_values(values)) if values else prompt.text
    if with_header:
        text = prompt.header + text
    if drift:
        output.report([attrs.evolve(drift, severity="warning")], root)

    # Values come from the command line, which may hold bytes that are not UTF-8.
    data = text.encode(errors="surrogateescape")
    file = None if file == Path("-") else file
    if file:
        _refuse_project_file(file, project)
        write_atomic(file, data)
    if json:
        ids = {"fingerprint": prompt.fingerprint, "pinned": drift is None}
        described = output.public_fields(prompt) | {"text": text, "optional": prompt.optional}
        output.show_json({"name": prompt.name, **described, "tools": prompt.tools, **ids})
    elif not file:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def _find(
    project: Assembler, name: str, variant: str | None, model: str | None, *, locked: bool
) -> tuple[Prompt, Problem | None]:
    """The prompt and its drift. Unless `locked`, a broken lockfile only counts as drift."""
    try:
        return find_checked(project, name, variant=variant, model=model, thorough=True)
    except PromptkitError as error:
        if locked:
            raise
        return project.find(name, variant=variant, model=model), error.problems[0]


def _refuse_project_file(file: Path, project: ProjectFolder) -> None:
    target = Path(os.path.realpath(file))
    if str(target) in export_targets(project, project.root):
        message = "is an export, which may hold an edit"
        raise PromptkitError(Problem(message, "Run `promptkit pin update`.", file=str(file)))
    if any(target.is_relative_to(project.root / folder) for folder in SOURCE_FOLDERS):
        message = "is among the project's sources, which assemble does not overwrite"
        raise PromptkitError(Problem(message, "Choose another path.", file=str(file)))
