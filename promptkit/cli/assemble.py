"""`promptkit assemble`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from promptkit.cli import output
from promptkit.cli.options import (
    JsonOption,
    RootOption,
    SetOption,
    WithoutOption,
    new_app,
    parse_values,
    prompt_names,
)
from promptkit.compose.layout import find_root
from promptkit.errors import raise_errors
from promptkit.files.fields import Field
from promptkit.files.tree import read_text
from promptkit.pins.history import look_up, save_copy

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
    values_file: Annotated[
        Path | None,
        typer.Option("--values", metavar="FILE", help="Render with the values in JSON or YAML."),
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to a file.")
    ] = None,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Print a prompt's exact bytes."""
    folder = find_root(root)
    prompt, drift, reason = look_up(
        folder, profile or "", variant=variant, model=model, locked=locked
    )
    if reason:
        output.say(f"Using {prompt.name} for {model}: {reason}.")
    prompt = prompt.without(*without or ())
    given = (_read_values(values_file) if values_file else {}) | parse_values(values)
    renders = bool(values or values_file)
    text = prompt.render(**given) if renders else prompt.text
    if with_header:
        text = prompt.header + text
    if drift:
        output.report([drift], root)

    # Values come from the command line, which may hold bytes that are not UTF-8.
    data = text.encode(errors="surrogateescape")
    file = None if file == Path("-") else file
    if file:
        save_copy(folder, file, data)
    if json:
        ids = {"fingerprint": prompt.fingerprint, "pinned": drift is None}
        described = output.public_fields(prompt) | {"text": text, "optional": prompt.optional}
        if renders:
            described["messages"] = prompt.messages(**given)
        output.show_json({"name": prompt.name, **described, "tools": prompt.tools, **ids})
    elif not file:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def _read_values(file: Path) -> dict[str, object]:
    document = Field.parse(read_text(file), str(file))
    raise_errors(document.problems)
    return document.data() or {}
