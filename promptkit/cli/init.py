"""`promptkit init`."""

from pathlib import Path
from typing import Annotated

import typer

from promptkit.authoring.editing import scaffold
from promptkit.cli import output
from promptkit.cli.options import JsonOption, RootOption, new_app
from promptkit.compose.layout import named_root
from promptkit.errors import listing, plural
from promptkit.files.tree import show_path

app = new_app()


@app.command()
def init(
    folder: Annotated[
        Path | None, typer.Argument(metavar="DIR", help="By default, the current folder.")
    ] = None,
    bare: Annotated[bool, typer.Option("--bare", help="Write the layout, no example.")] = False,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Start a project from the example. Overwrites nothing."""
    target = named_root(folder or root) or Path.cwd()
    result = scaffold.init(target, bare=bare)
    if json:
        output.show_json(result)
        return
    for path in result.written:
        output.show(show_path(target / path))
    output.say(f"Wrote {plural(len(result.written), 'file')}.")
    if result.kept:
        output.say(f"Left as they were: {listing(result.kept)}.")
    where = None if target == Path.cwd() else Path(show_path(target))
    if result.example:
        output.say("Next: `promptkit list`, then `promptkit assemble data-qa`.", where)
    elif bare:
        output.say("Next: write fragments and a profile, then run `promptkit pin update`.", where)
    else:
        output.say("This project has profiles of its own, so the example was left out.")
