"""`promptkit split`, `mv` and `recover`."""

from pathlib import Path
from typing import Annotated

import typer

from promptkit import authoring
from promptkit.authoring.change import root_or_new
from promptkit.authoring.editing.rearranging import Rearrangement
from promptkit.cli import output
from promptkit.cli.options import DryRunOption, JsonOption, RootOption, new_app
from promptkit.errors import plural
from promptkit.files import transaction

app = new_app()


@app.command()
def split(
    profile: Annotated[str, typer.Argument(metavar="PROFILE")],
    dry_run: DryRunOption = False,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Cut a profile's fragments at their headings, keeping every byte."""
    _show_rearrangement(
        authoring.split(profile, root=root, dry_run=dry_run), root, json=json, dry_run=dry_run
    )


@app.command()
def mv(
    old: Annotated[str, typer.Argument(metavar="OLD", help="A fragment, or a folder of them.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Its new name, or a folder with /.")],
    dry_run: DryRunOption = False,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Rename a fragment in every profile, keeping every byte."""
    _show_rearrangement(
        authoring.mv(old, new, root=root, dry_run=dry_run), root, json=json, dry_run=dry_run
    )


@app.command()
def recover(
    folder: Annotated[
        Path | None, typer.Argument(metavar="DIR", help="By default, the nearest project.")
    ] = None,
    root: RootOption = None,
) -> None:
    """Undo what a killed command left half written."""
    undid = transaction.recover(root_or_new(folder or root))
    output.say("The project is whole again." if undid else "Nothing to undo.")


def _show_rearrangement(
    result: Rearrangement, root: Path | None, *, json: bool, dry_run: bool
) -> None:
    if json:
        output.show_json(result)
        return
    if result.fragments:
        output.show_table(
            ("FRAGMENT", "BECOMES"),
            (
                ("" if index else old, new)
                for old, names in result.fragments.items()
                for index, new in enumerate(names)
            ),
        )
    output.report(result.warnings, root)
    files, prompts = plural(len(result.written), "file"), plural(len(result.prompts), "prompt")
    if not result.fragments:
        output.say("Nothing to cut: no fragment has a heading or tag after its start.")
    elif dry_run:
        output.say(f"A dry run: {files} would be written.")
    else:
        output.say(f"Wrote {files}. No byte moved in the {prompts} concerned.")
