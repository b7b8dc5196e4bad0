"""`promptkit split`, `mv`, `recover`, `variant` and `pack`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from promptkit import authoring
from promptkit.authoring.change import root_or_new
from promptkit.authoring.editing.packs import PackUpdate, add_pack, list_packs, update_packs
from promptkit.authoring.editing.rearranging import Rearrangement
from promptkit.authoring.editing.variant_files import new_variant, validate_paths, validate_project
from promptkit.authoring.review.overview import overview
from promptkit.cli import hook, output
from promptkit.cli.options import (
    DryRunOption,
    JsonOption,
    RootOption,
    new_app,
    new_group,
    pack_names,
    profile_names,
)
from promptkit.cli.pin import show_writes
from promptkit.compose.assembly import open_project
from promptkit.compose.layout import find_root
from promptkit.compose.prompt import DEFAULT_VARIANT
from promptkit.errors import listing, plural
from promptkit.files import transaction
from promptkit.files.tree import DiskTree, show_path
from promptkit.pins.update import use_variant
from promptkit.pins.verify import how_to_approve

app = new_app()


@app.command()
def split(
    profile: Annotated[str, typer.Argument(metavar="PROFILE")],
    dry_run: DryRunOption = False,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Cut a profile's fragments at their headings, keeping every byte."""
    result = authoring.split(profile, root=root, dry_run=dry_run)
    _show_rearrangement(result, root, json=json, dry_run=dry_run)


@app.command()
def mv(
    old: Annotated[str, typer.Argument(metavar="OLD", help="A fragment, or a folder of them.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Its new name, or a folder with /.")],
    dry_run: DryRunOption = False,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Rename a fragment in every profile, keeping every byte."""
    result = authoring.mv(old, new, root=root, dry_run=dry_run)
    _show_rearrangement(result, root, json=json, dry_run=dry_run)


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


pack = new_group(app, "pack", "Take packs from other git repositories.")

_DryRun = Annotated[bool, typer.Option("--dry-run", help="Fetch and report; write nothing.")]
_NO_PACKS = "No pack is installed. Add one with `promptkit pack add URL`."


@pack.command()
def add(
    url: Annotated[str, typer.Argument(metavar="URL", help="As for `git clone`.")],
    ref: Annotated[
        str | None,
        typer.Option("--ref", metavar="REF", help="A branch, tag or commit. Else the default."),
    ] = None,
    path: Annotated[str, typer.Option(metavar="DIR", help="The folder to copy. Else all.")] = "",
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Copy to fragments/NAME/. Else DIR's name."),
    ] = None,
    dry_run: _DryRun = False,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Copy a folder of another repository into fragments/, and record its source."""
    result = add_pack(url, ref=ref, path=path, name=name, dry_run=dry_run, root=root)
    if json:
        output.show_json(result)
        return
    added = result.pack
    output.show(
        f"{'Would add' if dry_run else 'Added'} {added.name} from {added.url} "
        f"at {added.commit:.12}: {plural(len(added.files), 'file')} in fragments/{added.name}/"
    )
    output.show(f"  {listing(added.files, most=20)}")
    if result.skipped:
        output.show(f"Not copied: {listing(result.skipped)}")
    if result.prompts:
        output.show(f"It reaches {listing(result.prompts, most=50)}.")
    output.report(result.warnings, root)
    if not dry_run:
        first = "Read it" if result.prompts else "Read it, list it in a profile"
        output.say(f"No pin moved. {first}, then run `promptkit pin update`.", root)


@pack.command()
def update(
    name: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help="Else every pack.", autocompletion=pack_names),
    ] = None,
    ref: Annotated[
        str | None,
        typer.Option("--ref", metavar="REF", help="Follow this branch, tag or commit from now on."),
    ] = None,
    dry_run: _DryRun = False,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Fetch packs again, and show what changed and which prompts it reaches."""
    results = update_packs(name, ref=ref, dry_run=dry_run, root=root)
    if json:
        output.show_json({"packs": results})
        return
    for result in results:
        _show_update(result)
        output.report(result.warnings, root)
    updated = [r for r in results if r.changes or r.old_commit != r.pack.commit or ref]
    if not results:
        output.say(_NO_PACKS, root)
    elif not updated:
        output.say("Nothing to update.")
    elif dry_run:
        output.say(f"A dry run: {plural(len(updated), 'pack')} would be updated.")
    else:
        approve = f" No pin moved. {how_to_approve(can_prove=hook.can_prove(root))}"
        reaches = any(result.prompts for result in updated)
        output.say(f"Updated {plural(len(updated), 'pack')}.{approve if reaches else ''}", root)


def _show_update(result: PackUpdate) -> None:
    name, commit = result.pack.name, f"{result.pack.commit:.12}"
    at = result.pack.ref or "the default branch"
    if result.old_commit != result.pack.commit:
        commit = f"{result.old_commit!s:.12} -> {commit}"
    if not result.changes:
        output.show(f"{name}: {commit} ({at}), no file changed")
        return
    output.show(f"{name}: {commit} ({at}), {plural(len(result.changes), 'file')} changed\n")
    for change in result.changes:
        output.show_diff(f"{name}/{change.path} was {change.state}", change.notes, change.diff)
    output.show(f"It reaches {listing(result.prompts, most=50) or 'no prompt'}.")


@pack.command("list")
def list_(root: RootOption = None, json: JsonOption = False) -> None:
    """List the installed packs, with their sources and local edits."""
    packs = list_packs(root=root)
    if json:
        output.show_json({"packs": packs})
    elif not packs:
        output.say(_NO_PACKS, root)
    else:
        rows = (
            (p.name, p.url, p.path or ".", p.ref or "-", p.commit[:12], len(p.files), edits or "-")
            for p in packs
            for edits in [listing(p.edited, most=3)]
        )
        output.show_table(("PACK", "URL", "PATH", "REF", "COMMIT", ">FILES", "EDITED"), rows)
