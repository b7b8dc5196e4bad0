"""`promptkit variant ...`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from promptkit.authoring.editing.variant_files import new_variant, validate_paths, validate_project
from promptkit.authoring.review.overview import overview
from promptkit.cli import output
from promptkit.cli.completion import profile_names
from promptkit.cli.options import JsonOption, RootOption, new_app, new_group
from promptkit.cli.pin import show_writes
from promptkit.compose.assembly import open_project
from promptkit.compose.layout import find_root
from promptkit.compose.prompt import DEFAULT_VARIANT
from promptkit.files.tree import DiskTree, show_path
from promptkit.pins.update import use_variant

app = new_app()
variant = new_group(app, "variant", "Adapt a profile to a model family.")

ProfileArgument = Annotated[str, typer.Argument(metavar="PROFILE", autocompletion=profile_names)]
NameArgument = Annotated[str, typer.Argument(metavar="NAME")]


@variant.command("list")
def list_variants(
    profile: Annotated[
        str | None,
        typer.Argument(metavar="PROFILE", help="Else all.", autocompletion=profile_names),
    ] = None,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """List the variants, with their families, status and models."""
    entries = overview(profile, root=root)
    if json:
        output.show_json({"variants": entries})
        return
    output.show_table(
        ("PROMPT", "FAMILY", "STATUS", "PIN", "EVIDENCE", "MODELS"),
        (
            (
                *(e.name, e.model_family or "-", e.status or "-", e.pin, e.evidence.label),
                ", ".join(e.recommended_models),
            )
            for e in entries
        ),
    )


@variant.command()
def new(profile: ProfileArgument, name: NameArgument, root: RootOption = None) -> None:
    """Start a variant, as an overlay on its profile."""
    folder = find_root(root)
    output.show(show_path(folder / new_variant(folder, profile, name)))
    output.say(
        f"Edit it, then run `promptkit pin update {shlex.quote(f'{profile}@{name}')}`.", root
    )


@variant.command()
def use(
    profile: ProfileArgument,
    name: NameArgument,
    force: Annotated[
        bool, typer.Option("--force", help="Discard edits that `absorb` would keep.")
    ] = False,
    root: RootOption = None,
) -> None:
    """Write a variant into the profile's exports; `default` switches back."""
    folder = find_root(root)
    result = use_variant(folder, profile, name, force=force)
    show_writes(result, DiskTree(folder))
    if not result.written:
        output.say("The exports hold those bytes already.")
    elif name != DEFAULT_VARIANT:
        back = f"promptkit variant use {shlex.quote(profile)} default"
        output.say(f"Verification fails until you switch back with `{back}`.", root)


@variant.command()
def validate(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH", help="Files or folders. By default, the project's."),
    ] = None,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Report every problem in variant files."""
    reports = validate_paths(paths) if paths else validate_project(open_project(root))
    output.show_validation(reports, "variant", json=json)
