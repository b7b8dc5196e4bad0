"""Moving pins, and writing exports with them."""

import os
import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import attrs

from promptkit.compose.assembly import Assembler, open_project
from promptkit.compose.catalog import known_prompts
from promptkit.compose.layout import LOCKFILE
from promptkit.compose.prompt import DEFAULT_VARIANT, Prompt
from promptkit.errors import CheckFailed, Problem, PromptkitError, listing
from promptkit.files.stored import ConflictedFile, DamagedFile
from promptkit.files.text import has_conflict, sha256
from promptkit.files.transaction import FileEdit, make_all, writing
from promptkit.files.tree import Tree
from promptkit.files.write import require_unchanged
from promptkit.pins.attributes import missing_rules
from promptkit.pins.changes import Drift, find_drift
from promptkit.pins.exports import ExportFile, export_problem, inspect_exports
from promptkit.pins.formats import render
from promptkit.pins.history import pinned_export
from promptkit.pins.installed import pack_problems
from promptkit.pins.lockfile import (
    FORMAT,
    NO_LOCKFILE,
    Lockfile,
    Pin,
    conflict_sides,
    parse_lockfile,
)
from promptkit.pins.text_diff import describe_invisible, line_diff


@attrs.frozen(kw_only=True)
class Discarded:
    """Text that promptkit did not write, and overwrote because it was forced to."""

    path: str
    notes: tuple[str, ...]
    """Invisible differences, in words."""
    diff: str
    """From what the file held to what it holds now."""


@attrs.frozen(kw_only=True)
class Update:
    """What `Project.update_pins` did."""

    moved: tuple[Drift, ...]
    """The drift that was approved."""
    written: tuple[str, ...]
    """The files that changed, from the project's root."""
    discarded: tuple[Discarded, ...] = ()
    left_behind: tuple[str, ...] = ()
    """Files that were exports until now. They stay, and are no longer kept current."""
    warnings: tuple[Problem, ...] = ()
    """What a newer format of the lockfile brings with it, and each edit of an installed pack."""


def update_pins(
    root: Path,
    names: Collection[str] = (),
    *,
    force: bool = False,
    seen: Mapping[Path, bytes] | None = None,
) -> Update:
    """Pin the named prompts, or all. Nothing is written unless everything can be.

    `seen` is what the caller read of files that `force` may overwrite. If one of them holds
    anything else by now, `FileChanged` is raised.
    """
    with writing(root):
        project = open_project(root)
        prompts = project.prompts()
        stored = project.tree.read(LOCKFILE)
        known = _readable_lockfiles(project.tree, stored, partial=bool(names), force=force)
        old = known[0] if known else NO_LOCKFILE
        current = {name: Pin.of(prompt) for name, prompt in prompts.items()}
        chosen = known_prompts(names, old.pins | current) or {*old.pins, *current}
        moved = tuple(drift for drift in find_drift(old.pins, current) if drift.prompt in chosen)
        # A pin from version 2 has sorted parameters. The full pin has them as their file does.
        reordered = {
            name: attrs.evolve(prompt, tools=prompt._tools.in_file_order)
            for name, prompt in prompts.items()
            if name in chosen and prompt._tools.in_file_order
        }
        prompts |= reordered
        current |= {name: Pin.of(prompt) for name, prompt in reordered.items()}

        exports = inspect_exports(project, root, known, prompts)
        for path, data in (seen or {}).items():
            require_unchanged(path, data)
        due = [file for file in exports if file.prompt.name in chosen]
        if not force:
            moving = (prompts[name] for name in sorted(chosen & prompts.keys()))
            if conflicts := [
                p for m in moving for p in _conflicts(m, old.pins.get(m.name), project)
            ]:
                raise CheckFailed(*conflicts)
            profiles = {name.partition("@")[0] for name in chosen}
            switched = [
                f for f in exports if f.state == "switched" and f.export.profile in profiles
            ]
            _refuse(switched + _hand_written(due), project, shlex.join(["pin", "update", *names]))

        edits = [problem for found in pack_problems(project.tree).values() for problem in found]
        new = Lockfile(
            pins={name: pin for name, pin in old.pins.items() if name not in chosen}
            | {name: pin for name, pin in current.items() if name in chosen},
            exports={f.path: old.exports[f.path] for f in exports if f.path in old.exports}
            | {file.path: sha256(file.wanted) for file in due},
        )
        contents = {file.path: file.wanted for file in due}
        writes = _export_edits(root, contents, exports)
        content = _with_selections(new, current).dumps().encode()
        writes[LOCKFILE] = FileEdit(root / LOCKFILE, stored, content)
        written = _write(root, writes, "pin update")
        notices = _notices(project.tree, old, reordered)
        return Update(
            moved=moved,
            written=written,
            discarded=tuple(_discarded(due, contents)),
            left_behind=tuple(
                path for path in old.exports if path not in new.exports and (root / path).is_file()
            ),
            warnings=tuple(attrs.evolve(p, severity="warning") for p in (*notices, *edits)),
        )


def use_variant(root: Path, profile: str, variant: str, *, force: bool = False) -> Update:
    """Write a variant into the profile's exports, or with `default`, what each held before."""
    with writing(root):
        project = open_project(root)
        prompt = project.prompt(profile, variant)
        known = _readable_lockfiles(project.tree, project.tree.read(LOCKFILE), partial=True)
        exports = inspect_exports(project, root, known, project.prompts())
        exports = [file for file in exports if file.export.profile == profile]
        if not exports:
            raise PromptkitError(
                project.as_written(profile).source.problem(
                    f"{profile} has no exports to switch",
                    f"Add `exports: [{{path: .opencode/agent/{profile}.md, format: agent}}]`.",
                )
            )
        if not force:
            _refuse(
                _hand_written(exports), project, shlex.join(["variant", "use", profile, variant])
            )
        contents = {
            file.path: _before_switch(root, file, known)
            if variant == DEFAULT_VARIANT
            else render(prompt, file.export.format)
            for file in exports
        }
        written = _write(root, _export_edits(root, contents, exports), "variant use")
        return Update(moved=(), written=written, discarded=tuple(_discarded(exports, contents)))


def _notices(tree: Tree, old: Lockfile, reordered: Collection[str]) -> Iterator[Problem]:
    file = tree.show(LOCKFILE)
    if old.version < FORMAT.version:
        message = f"has format version {FORMAT.version} now, which older releases refuse"
        remedy = "Upgrade promptkit in your agents and in CI before they get this file."
        yield Problem(message, remedy, file=file)
    if reordered:
        message = f"{listing(reordered)}: tool parameters are now sent in the order of their file"
        yield Problem(message, "They were sorted before, so record any evidence again.", file=file)


def _with_selections(lockfile: Lockfile, current: Mapping[str, Pin]) -> Lockfile:
    """A pin from version 1 has no selection. It gets the one that is in force."""
    filled = {
        name: pin._replace(selection=current[name].selection)
        for name, pin in lockfile.pins.items()
        if pin.selection is None and name in current
    }
    return lockfile._replace(pins=lockfile.pins | filled)


def _before_switch(root: Path, file: ExportFile, lockfiles: list[Lockfile]) -> str:
    """Where the sources have unpinned edits, only git still has what was pinned."""
    digest = lockfiles[0].exports.get(file.path) if lockfiles else None
    if digest is None or digest == sha256(file.wanted):
        return file.wanted
    return pinned_export(root, file.path, digest) or file.wanted


def _readable_lockfiles(
    tree: Tree, stored: bytes | None, *, partial: bool, force: bool = False
) -> list[Lockfile]:
    """What can be trusted of the stored lockfile. Only a full update may rebuild a broken one."""
    if stored is None:
        return []
    try:
        return [parse_lockfile(stored, tree.show(LOCKFILE))]
    except ConflictedFile:
        if partial:
            raise
        return conflict_sides(stored, tree.show(LOCKFILE))
    except DamagedFile:
        if partial or not force:
            raise
        return []


def _conflicts(prompt: Prompt, pin: Pin | None, project: Assembler) -> Iterator[Problem]:
    """Unresolved merges in what would be approved. Updating is what one does after a merge."""
    header = project.header_part(project.profile(prompt.profile))
    approved = {part.sha256 for part in pin.parts} if pin else set()
    for part in (*prompt.parts, *filter(None, [header])):
        if part.sha256 not in approved and has_conflict(part.text):
            remedy = "Resolve it. If the markers are meant for the model, pass --force."
            yield Problem("has a merge conflict", remedy, file=project.tree.show(part.path))


def _hand_written(exports: list[ExportFile]) -> list[ExportFile]:
    return [file for file in exports if file.state in ("edited", "foreign")]


def _discarded(exports: list[ExportFile], contents: Mapping[str, str]) -> Iterator[Discarded]:
    for file in _hand_written(exports):
        old, new = (file.found or b"").decode(errors="replace"), contents[file.path]
        yield Discarded(
            path=file.path, notes=describe_invisible(old, new), diff=line_diff(old, new)
        )


def _refuse(exports: list[ExportFile], project: Assembler, command: str) -> None:
    if exports:
        raise CheckFailed(*(export_problem(file, project, command=command) for file in exports))


def _export_edits(
    root: Path, contents: Mapping[str, str], exports: list[ExportFile]
) -> dict[str, FileEdit]:
    """By path from the root, the exports, and the rules that keep their bytes."""
    found = {file.path: file.found for file in exports}
    edits = {
        path: FileEdit(root / path, found[path], content.encode())
        for path, content in contents.items()
    }
    rules = missing_rules(root, contents)
    return edits | {Path(os.path.relpath(edit.path, root)).as_posix(): edit for edit in rules}


def _write(root: Path, edits: Mapping[str, FileEdit], command: str) -> tuple[str, ...]:
    """Make the edits as one. Returns the paths of those that changed a file."""
    make_all(root, [*edits.values()], command)
    return tuple(path for path, edit in edits.items() if edit.wanted != edit.found)
