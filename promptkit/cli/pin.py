"""`promptkit pin verify`, `update` and `which`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from promptkit.cli import hook, output
from promptkit.cli.options import JsonOption, RootOption, new_app, new_group, prompt_names
from promptkit.compose.layout import find_root
from promptkit.compose.prompt import name_without
from promptkit.files.tree import DiskTree, Tree
from promptkit.pins.changes import Drift
from promptkit.pins.update import Update
from promptkit.pins.which import Sighting
from promptkit.pins.which import which as find_sightings
from promptkit.project import Project

app = new_app()
pin = new_group(app, "pin", "Check prompts against the lockfile, or approve their changes.")


@pin.command()
def verify(
    staged: Annotated[
        bool, typer.Option("--staged", help="Check git's index, not the working tree.")
    ] = False,
    against: Annotated[
        str | None,
        typer.Option(metavar="REV", help="Also demand a proof of each change since this revision."),
    ] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the proofs' summary for a review.")
    ] = None,
    evidence: Annotated[
        bool, typer.Option("--evidence", help="Also demand recorded eval results.")
    ] = False,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Fail if a prompt or export differs from its pin. Never changes the project."""
    code = hook.verify(
        root, staged=staged, against=against, evidence=evidence, markdown=markdown, json=json
    )
    raise typer.Exit(code)


@pin.command()
def update(
    prompts: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PROMPT",
            help="Such as builder or builder@llama; else all.",
            autocompletion=prompt_names,
        ),
    ] = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Write over a damaged lockfile, and edited, deleted or switched exports.",
        ),
    ] = False,
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Pin the prompts as they are now, and write their exports."""
    folder = find_root(root)
    result = Project(folder).update_pins(prompts or (), force=force)
    if json:
        output.show_json(result)
        return
    for drift in result.moved:
        output.show(_describe(drift))
    show_writes(result, DiskTree(folder))
    if not result.written:
        output.show("Nothing to update.")
    output.report(result.warnings, root)


def show_writes(result: Update, tree: Tree) -> None:
    for lost in result.discarded:
        output.show_diff(f"Discarded from {tree.show(lost.path)}:", lost.notes, lost.diff)
    for path in result.written:
        output.show(f"Wrote {tree.show(path)}")
    for path in result.left_behind:
        output.say(
            f"{tree.show(path)} is no longer an export. Delete it if nothing should read it."
        )


def _describe(drift: Drift) -> str:
    if drift.state == "orphaned":
        return f"Dropped the pin of {drift.prompt}, which no longer exists"
    if drift.state == "unpinned":
        return f"Pinned {drift.prompt}: {drift.sha256:.12}, {drift.size:,} bytes"
    return f"Moved {drift.prompt}: {drift.summary()}"


@pin.command()
def which(
    prefix: Annotated[
        str, typer.Argument(metavar="HASH", help="The start of a fingerprint or a sha256.")
    ],
    root: RootOption = None,
    json: JsonOption = False,
) -> None:
    """Name the prompt that has a hash, and the commits that pinned it."""
    sightings = find_sightings(find_root(root), prefix)
    if json:
        output.show_json({"ok": True, "matches": sightings})
    else:
        output.show_report("\n\n".join(map(_describe_sighting, sightings)), root)


def _describe_sighting(found: Sighting) -> str:
    title = name_without(found.prompt, found.without)
    lines = [
        f"{title}: {'pinned now' if found.current else 'not pinned now'}",
        f"  fingerprint  {found.fingerprint}",
        f"  sha256       {found.sha256}",
    ]
    for label, commits in (("pinned by  ", found.pinned_by), ("replaced by", found.replaced_by)):
        lines += (f"  {label}  {c.id:.12}  {c.date}  {c.subject}" for c in commits)
    if found.shallow:
        lines.append("  This shallow clone starts with it pinned: run `git fetch --unshallow`.")
    elif not found.pinned_by:
        lines.append("  No commit has this pin yet.")
    if not found.pinned_by:
        return "\n".join(lines)
    words = [f"{found.pinned_by[0].id:.12}:{found.prompt}"]
    words += (word for pack in found.without for word in ("--without", pack))
    return "\n".join((*lines, f"  To print it, run `promptkit assemble {shlex.join(words)}`."))
