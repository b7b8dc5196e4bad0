"""Installing and updating packs from other repositories. Nothing here moves a pin."""

import os
import posixpath
import re
from pathlib import Path
from typing import Literal

import attrs

from promptkit.authoring.change import Change, EditableProject
from promptkit.authoring.editing.fetching import fetch_folder, without_credentials
from promptkit.compose.assembly import Assembler, ProjectFolder, open_project
from promptkit.compose.layout import FRAGMENTS, find_root
from promptkit.compose.prompt import Identity
from promptkit.compose.roster import Roster
from promptkit.errors import CheckFailed, Problem, PromptkitError, gather, suggest
from promptkit.files.text import sha256
from promptkit.files.tree import Tree
from promptkit.pins.attributes import folder_rule
from promptkit.pins.installed import (
    PackRecord,
    is_plain_path,
    local_edits,
    read_folder,
    read_packs,
    record_path,
)
from promptkit.pins.text_diff import FileDiff, compare_texts

_Outcome = Identity | list[Problem]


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


@attrs.frozen(kw_only=True)
class PackFileDiff(FileDiff):
    """What an update does to one file of a pack."""

    state: Literal["added", "changed", "removed"]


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
    project = EditableProject(find_root(root), dry_run=dry_run)
    if not os.path.isabs(url) and ":" not in url and os.path.isdir(url):
        # An update may start in any folder, and on any machine.
        url = Path(os.path.relpath(url, project.root)).as_posix()
    public = without_credentials(url)
    path = "" if posixpath.normpath(path) == "." else posixpath.normpath(path)
    name = name or re.split("[/:]", path or public.rstrip("/"))[-1].removesuffix(".git")
    name = name.rstrip("/")
    _check_name(project, name)
    change = Change(project, {})
    result = _plan(change, PackRecord(name, public, ref, path, "", {}), url, ref)
    _write(change, "pack add")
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
    project = EditableProject(find_root(root), dry_run=dry_run)
    packs = {pack.name: pack for pack in read_packs(project.tree)}
    if name is not None and name.rstrip("/") not in packs:
        raise PromptkitError(Problem(f"no pack {name!r} is installed", suggest(name, packs)))
    chosen = list(packs.values()) if name is None else [packs[name.rstrip("/")]]
    if ref is not None and len(chosen) != 1:
        remedy = "Name the pack: `promptkit pack update NAME --ref REF`."
        raise PromptkitError(Problem(f"a ref is for one pack, and there are {len(chosen)}", remedy))
    change = Change(project, {})
    results = gather(lambda p: _plan(change, p, p.url, p.ref if ref is None else ref), chosen)
    _write(change, "pack update")
    return tuple(results)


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


def _plan(whole: Change, old: PackRecord, url: str, ref: str | None) -> PackUpdate:
    """Fetch a pack, add to `whole` what brings it up to date, and say what that alone does."""
    project = whole.project
    fetched = fetch_folder(url, ref, old.path, base=project.root)
    hashes = {file: sha256(text) for file, text in fetched.files.items()}
    new = attrs.evolve(old, ref=ref, commit=fetched.commit, files=hashes)
    change = Change(project, _changed_files(project.tree, old, fetched.files))
    diffs = tuple(_file_diff(change, path, new.folder) for path in sorted(change.files))
    if new != old:
        change.files[record_path(new.name)] = new.dumps()
    whole.files |= change.files

    before, after = _outcomes(Assembler(project.tree)), _outcomes(change.assembler(budgets=True))
    reached = {name: outcome for name, outcome in after.items() if outcome != before.get(name)}
    problems = (p for outcome in reached.values() if isinstance(outcome, list) for p in outcome)
    warnings = [attrs.evolve(problem, severity="warning") for problem in dict.fromkeys(problems)]
    return PackUpdate(
        pack=_described(new),
        old_commit=old.commit or None,
        changes=diffs,
        prompts=tuple(reached),
        skipped=fetched.skipped,
        warnings=(*warnings, *change.warnings()),
    )


def _changed_files(tree: Tree, old: PackRecord, texts: dict[str, str]) -> dict[str, str | None]:
    """What gives a pack's folder these texts. Raises if that would lose an edit."""
    found = read_folder(tree, old)
    # A file that already has its new bytes is no edit: nothing of it would be lost.
    current = {file for file, text in texts.items() if found.get(file) == text.encode()}
    lost = found.keys() - current
    edits = {f: problem for f, problem in local_edits(tree, old, found).items() if f in lost}
    if edits and not old.commit:
        message = f"has files of its own, such as {min(edits)}"
        raise tree.error(old.folder, message, "Choose another --name.")
    if edits:
        raise CheckFailed(*edits.values())
    files = {}
    # Removals go first: where letter case is ignored, a renamed file takes its own place.
    for file in (*sorted(found.keys() - texts.keys()), *texts):
        path = f"{old.folder}/{file}"
        if tree.real_path(path) != os.path.join(tree.real_path(FRAGMENTS), *path.split("/")[1:]):
            raise tree.error(path, "is reached through a link", "Remove the link.")
        if file not in current:
            files[path] = texts.get(file)
    return files


def _file_diff(change: Change, path: str, folder: str) -> PackFileDiff:
    old, new = change.project.tree.found(path), change.files[path]
    notes, diff = compare_texts((old or b"").decode(errors="replace"), new or "")
    return PackFileDiff(
        path=path.removeprefix(f"{folder}/"),
        state="removed" if new is None else "added" if old is None else "changed",
        notes=notes,
        diff=diff,
    )


def _write(change: Change, command: str) -> None:
    if change.files:
        change.write(command, first=folder_rule(change.project.root / FRAGMENTS))


def _outcomes(project: Assembler) -> dict[str, _Outcome]:
    """Each prompt's identity, or why it has none. A broken profile must not block an update."""
    prompts, broken = Roster.of(project)
    identities: dict[str, _Outcome] = {name: prompt.identity for name, prompt in prompts.items()}
    return identities | {name: list(problems) for name, problems in broken.items()}
