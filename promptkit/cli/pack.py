"""`promptkit pack add`, `update` and `list`."""

from typing import Annotated

import typer

from promptkit.authoring.editing.packs import PackUpdate, add_pack, list_packs, update_packs
from promptkit.cli import output
from promptkit.cli.completion import pack_names
from promptkit.cli.options import JsonOption, RootOption, new_app, new_group
from promptkit.errors import listing, plural

app = new_app()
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
        approve = " No pin moved. To approve this, run `promptkit pin update`."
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
