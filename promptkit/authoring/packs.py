"""Installing and updating packs from other repositories. Nothing here moves a pin."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import attrs

from promptkit.authoring.fetching import Fetched, fetch_folder, without_credentials
from promptkit.authoring.gitignore import ignored_warnings
from promptkit.compose.assembly import Assembler, ProjectFolder, open_project
from promptkit.compose.identity import Identity
from promptkit.compose.layout import FRAGMENTS, find_root
from promptkit.compose.prompt import DEFAULT_VARIANT, prompt_name
from promptkit.errors import CheckFailed, Problem, PromptkitError, gather, suggest
from promptkit.files.overlay import OverlayTree
from promptkit.files.text import sha256
from promptkit.files.transaction import FileEdit, all_or_nothing, recovered
from promptkit.files.tree import DiskTree, Tree
from promptkit.pins.attributes import folder_rule
from promptkit.pins.installed import (
    PackRecord,
    is_plain_path,
    local_edits,
    read_folder,
    read_packs,
    record_path,
)
from promptkit.pins.invisible import describe_invisible
from promptkit.pins.linediff import line_diff


@attrs.frozen(kw_only=True)
class InstalledPack:
    """A pack from another repository, as `pack list` shows it."""

    name: str
    url: str
    ref: str | None
    """None for the repository's default branch."""
    path: str
    commit: str
    files: tuple[str, ...]
    """By their paths from `fragments/NAME/`."""
    edited: tuple[str, ...] = ()
    """The files that were changed, added or deleted here."""


@attrs.frozen
class PackFileDiff:
    """What an update does to one file of a pack."""

    path: str
    state: Literal["added", "changed", "removed"]
    notes: tuple[str, ...] = ()
    """Invisible changes, in words."""
    diff: str = ""


@attrs.frozen(kw_only=True)
class PackUpdate:
    """What `add_pack` or `update_packs` did to one pack or, in a dry run, would do."""

    pack: InstalledPack
    old_commit: str | None
    """None for a pack that was just added."""
    changes: tuple[PackFileDiff, ...]
    prompts: tuple[str, ...]
    """The prompts that the changes reach."""
    skipped: tuple[str, ...]
    """The files in the source folder that are of no kind that a pack takes along."""
    warnings: tuple[Problem, ...]
    """Such as why a prompt can no longer be assembled."""


def add_pack(
    url: str,
    *,
    ref: str | None = None,
    path: str = "",
    name: str | None = None,
    dry_run: bool = False,
    root: str | os.PathLike[str] | None = None,
) -> PackUpdate:
    """Copy the folder `path` of a git repository to `fragments/NAME/`, and record its source.

    `ref` is a branch, tag or commit; None follows the default branch. `name` defaults to the
    folder's. Raises, and writes nothing, if `fragments/NAME/` holds anything else.
    """
    project = open_project(recovered(find_root(root), dry_run=dry_run))
    if not os.path.isabs(url) and ":" not in url and os.path.isdir(url):
        # An update may start in any folder, and on any machine.
        url = Path(os.path.relpath(url, project.root)).as_posix()
    public = without_credentials(url)
    path = "" if posixpath.normpath(path) == "." else posixpath.normpath(path)
    name = name or re.split("[/:]", path or public.rstrip("/"))[-1].removesuffix(".git")
    name = name.rstrip("/")
    _check_name(project, name)
    fetched = fetch_folder(url, ref, path, base=project.root)
    plan = _plan(project.tree, PackRecord(name, public, ref, path, "", {}), ref, fetched)
    (result,) = _carry_out(project.tree, [plan], dry_run=dry_run)
    if public == url:
        return result
    remedy = "`promptkit pack update` will need a git credential helper or an SSH key."
    note = Problem("the credentials in the URL are not recorded", remedy, severity="warning")
    return attrs.evolve(result, warnings=(*result.warnings, note))


def update_packs(
    name: str | None = None,
    *,
    ref: str | None = None,
    dry_run: bool = False,
    root: str | os.PathLike[str] | None = None,
) -> tuple[PackUpdate, ...]:
    """Fetch the named pack, or every pack, at its recorded ref or at `ref`, which is then recorded.

    Raises, and writes nothing, if a file was edited or added here. A missing file is restored.
    """
    tree = open_project(recovered(find_root(root), dry_run=dry_run)).tree
    packs = {pack.name: pack for pack in read_packs(tree)}
    if name is not None and name.rstrip("/") not in packs:
        raise PromptkitError(Problem(f"no pack {name!r} is installed", suggest(name, packs)))
    chosen = list(packs.values()) if name is None else [packs[name.rstrip("/")]]
    if ref is not None and len(chosen) != 1:
        remedy = "Name the pack: `promptkit pack update NAME --ref REF`."
        raise PromptkitError(Problem(f"a ref is for one pack, and there are {len(chosen)}", remedy))

    def plan(pack: PackRecord) -> _PackWrites:
        wanted = pack.ref if ref is None else ref
        return _plan(tree, pack, wanted, fetch_folder(pack.url, wanted, pack.path, base=tree.root))

    return _carry_out(tree, gather(plan, chosen), dry_run=dry_run)


def list_packs(*, root: str | os.PathLike[str] | None = None) -> tuple[InstalledPack, ...]:
    """The installed packs, with their local edits. Uses no network."""
    tree = open_project(root).tree
    return tuple(
        _described(pack, tuple(local_edits(tree, pack, read_folder(tree, pack))))
        for pack in read_packs(tree)
    )


def _described(pack: PackRecord, edited: tuple[str, ...] = ()) -> InstalledPack:
    source = attrs.asdict(pack, filter=attrs.filters.exclude("files"))
    return InstalledPack(**source, files=tuple(pack.files), edited=edited)


def _check_name(project: ProjectFolder, name: str) -> None:
    if not is_plain_path(name):
        remedy = f"Give --name a folder's name inside {FRAGMENTS}/, such as safety."
        raise PromptkitError(Problem(f"{name!r} cannot name a pack", remedy))
    for pack in read_packs(project.tree):
        ours, theirs = f"{name}/".casefold(), f"{pack.name}/".casefold()
        if ours.startswith(theirs) or theirs.startswith(ours):
            remedy = f"Choose another --name, or run `promptkit pack update {pack.name}`."
            raise project.tree.error(pack.folder, f"holds the pack from {pack.url}", remedy)
    parent = FRAGMENTS
    for step in name.split("/"):
        twins = [f"{step}{suffix}".casefold() for suffix in ("", ".md", ".txt")]
        for entry, is_folder in project.tree.entries(parent).items():
            if entry.casefold() in twins and not (entry == step and is_folder):
                message = f"has the name {step!r} already"
                raise project.tree.error(f"{parent}/{entry}", message, "Choose another --name.")
        parent += f"/{step}"


class _PackWrites(NamedTuple):
    """The writes that bring one pack up to date."""

    old: PackRecord
    new: PackRecord
    fetched: Fetched
    writes: dict[str, tuple[bytes | None, str | None]]
    """By path from the root, what is there and what should be."""


def _plan(tree: DiskTree, old: PackRecord, ref: str | None, fetched: Fetched) -> _PackWrites:
    hashes = {file: sha256(text) for file, text in fetched.files.items()}
    new = attrs.evolve(old, ref=ref, commit=fetched.commit, files=hashes)
    found = read_folder(tree, old)
    # A file that already has its new bytes is no edit: nothing of it would be lost.
    edits = {
        file: problem
        for file, problem in local_edits(tree, old, found).items()
        if file in found and sha256(found[file]) != hashes.get(file)
    }
    if edits and not old.commit:
        message = f"has files of its own, such as {min(edits)}"
        raise tree.error(old.folder, message, "Choose another --name.")
    if edits:
        raise CheckFailed(*edits.values())
    writes = {}
    # Removals go first: where letter case is ignored, a renamed file takes its own place.
    for file in (*sorted(found.keys() - hashes.keys()), *hashes):
        path = f"{old.folder}/{file}"
        if tree.real_path(path) != os.path.join(tree.real_path(FRAGMENTS), *path.split("/")[1:]):
            raise tree.error(path, "is reached through a link", "Remove the link.")
        if file not in found or sha256(found[file]) != hashes.get(file):
            writes[path] = (found.get(file), fetched.files.get(file))
    if new != old:
        writes[record_path(new.name)] = (tree.read(record_path(new.name)), new.dumps())
    return _PackWrites(old, new, fetched, writes)


def _carry_out(
    tree: DiskTree, plans: list[_PackWrites], *, dry_run: bool
) -> tuple[PackUpdate, ...]:
    before = _identities(tree)
    results = tuple(_report(tree, plan, before) for plan in plans)
    edits = [
        FileEdit(tree.root / path, was, None if text is None else text.encode())
        for plan in plans
        for path, (was, text) in plan.writes.items()
    ]
    if edits and not dry_run:
        with all_or_nothing(tree.root, [*folder_rule(tree.root / FRAGMENTS), *edits]):
            for removed in (edit.path for edit in edits if edit.wanted is None):
                with suppress(OSError):  # It stops at the first folder that is not empty.
                    os.removedirs(removed.parent)
    return results


def _report(
    tree: DiskTree, plan: _PackWrites, before: dict[str, Identity | list[Problem]]
) -> PackUpdate:
    added = {path: text for path, (_, text) in plan.writes.items() if text is not None}
    after = _identities(OverlayTree(tree, added, plan.writes.keys() - added.keys()))
    reached = [name for name in after if after[name] != before.get(name)]
    outcomes = (after[name] for name in reached)
    problems = (p for outcome in outcomes if isinstance(outcome, list) for p in outcome)
    warnings = [attrs.evolve(problem, severity="warning") for problem in dict.fromkeys(problems)]
    return PackUpdate(
        pack=_described(plan.new),
        old_commit=plan.old.commit or None,
        changes=tuple(sorted(_changes(plan), key=lambda change: change.path)),
        prompts=tuple(reached),
        skipped=plan.fetched.skipped,
        warnings=(*warnings, *ignored_warnings(tree.root, added)),
    )


def _changes(plan: _PackWrites) -> Iterator[PackFileDiff]:
    for path, (was, text) in plan.writes.items():
        if (file := path.removeprefix(f"{plan.new.folder}/")) == path:
            continue
        old, new = (was or b"").decode(errors="replace"), text or ""
        if was is None or text is None:
            yield PackFileDiff(
                file, "removed" if text is None else "added", (), line_diff(old, new)
            )
        else:
            yield PackFileDiff(file, "changed", describe_invisible(old, new), line_diff(old, new))


def _identities(tree: Tree) -> dict[str, Identity | list[Problem]]:
    """Each prompt's identity, or why it has none. A broken profile must not block an update."""
    project = Assembler(tree)
    found: dict[str, Identity | list[Problem]] = {}
    for profile in project.profile_names:
        for variant in (DEFAULT_VARIANT, *project.variant_paths(profile)):
            try:
                found[prompt_name(profile, variant)] = project.prompt(profile, variant).identity
            except PromptkitError as error:
                found[prompt_name(profile, variant)] = list(error.problems)
    return found
