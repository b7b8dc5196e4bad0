"""`promptkit absorb`."""

from pathlib import Path
from typing import Annotated

import typer

from promptkit import authoring
from promptkit.authoring.absorption.absorb import Absorption
from promptkit.cli import output
from promptkit.cli.options import DryRunOption, JsonOption, RootOption, new_app
from promptkit.compose.assembly import open_project
from promptkit.errors import listing, plural
from promptkit.files.tree import DiskTree

app = new_app()


@app.command()
def absorb(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE", help="Exports or folders; else all.")
    ] = None,
    everywhere: Annotated[
        bool, typer.Option("--everywhere", help="Change a shared fragment for all its prompts.")
    ] = False,
    here: Annotated[
        bool, typer.Option("--here", help="Give the prompt its own copy of a shared fragment.")
    ] = False,
    dry_run: DryRunOption = False,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Carry hand edits of exports back into their fragments."""
    result = authoring.absorb(
        files or (), everywhere=everywhere, here=here, dry_run=dry_run, root=root
    )
    if json:
        output.show_json(result)
        return
    _show_absorption(result, open_project(root).tree)
    output.report(result.warnings, root)
    if result.exports and not dry_run:
        output.say("No pin has moved. To approve this, run `promptkit pin update`.", root)


def _show_absorption(result: Absorption, tree: DiskTree) -> None:
    if not result.exports:
        output.show("Nothing to absorb.")
        return
    for rewrite in result.rewrites:
        origin = f", a copy of {tree.show(rewrite.copy_of)}" if rewrite.copy_of else ""
        output.show_diff(f"{tree.show(rewrite.path)}{origin}", rewrite.notes, rewrite.diff)
    verb = "Would absorb" if result.dry_run else "Absorbed"
    if exact := [tree.show(path) for path in result.exports if path not in result.merged]:
        output.show(f"{verb} {listing(exact)}: the sources reassemble to the edited bytes.")
    if merged := [*map(tree.show, result.merged)]:
        output.show(f"{verb} {listing(merged)}, merged with edits made elsewhere.")
    if result.prompts:
        output.show(
            f"This changes {plural(len(result.prompts), 'prompt')}: {listing(result.prompts)}."
        )
