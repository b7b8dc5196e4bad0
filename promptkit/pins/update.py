"""Moving pins, and writing exports with them."""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from promptkit.compose.assembly import Assembler, ProjectFolder, open_project
from promptkit.compose.catalog import known_prompts
from promptkit.compose.layout import LOCKFILE
from promptkit.compose.prompt import DEFAULT_VARIANT, Prompt
from promptkit.compose.prompt_files import from_root
from promptkit.errors import CheckFailed, Problem, PromptkitError, listing
from promptkit.files.checkout import kept_files
from promptkit.files.stored import ConflictedFile, DamagedFile
from promptkit.files.text import has_conflict, sha256
from promptkit.files.transaction import FileEdit, make_all, writing
from promptkit.files.tree import File, Tree
from promptkit.files.write import require_unchanged
from promptkit.pins.attributes import missing_rules
from promptkit.pins.changes import Drift, find_drift
from promptkit.pins.exports import ExportFile, export_problem, inspect_exports, render
from promptkit.pins.history import written_text
from promptkit.pins.installed import pack_problems
from promptkit.pins.lockfile import (
    FORMAT,
    NO_LOCKFILE,
    FilePin,
    Lockfile,
    Pin,
    conflict_sides,
    parse_lockfile,
)
from promptkit.pins.text_diff import FileDiff, describe_invisible, line_diff


@attrs.frozen(kw_only=True)
class Update:
    """What `Project.update_pins` did."""

    moved: tuple[Drift, ...]
    """The drift that was approved."""
    written: tuple[str, ...]
    """The files that changed, from the project's root."""
    discarded: tuple[FileDiff, ...] = ()
    """Text that promptkit did not write, and overwrote because it was forced to."""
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
    dry_run: bool = False,
) -> Update:
    """Pin the named prompts, or all. Nothing is written unless everything can be.

    `seen` is what the caller read of files that `force` may overwrite. If one of them holds
    anything else by now, `FileChanged` is raised. A `dry_run` refuses the same, and writes nothing.
    """
    with writing(root):
        project = open_project(root)
        prompts = project.prompts()
        stored = project.tree.read(LOCKFILE)
        known = readable_lockfiles(project.tree, stored, partial=bool(names), force=force)
        old = known[0]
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
                *_conflicts(project, moving, known),
                *_moved_away(project, old, chosen),
            ]:
                raise CheckFailed(*conflicts)
            profiles = {name.partition("@")[0] for name in chosen}
            switched = [
                f for f in exports if f.state == "switched" and f.export.profile in profiles
            ]
            _refuse(switched + _changed_by_hand(due), project, "pin", "update", *names)
        if dry_run:
            return Update(moved=moved, written=())

        edits = [problem for found in pack_problems(project.tree).values() for problem in found]
        pins = {name: pin for name, pin in old.pins.items() if name not in chosen}
        for name in pins.keys() & current.keys():
            # A pin from version 1 has no selection. It gets the one that is in force.
            selection = pins[name].selection or current[name].selection
            pins[name] = pins[name]._replace(selection=selection)
        pins |= {name: pin for name, pin in current.items() if name in chosen}
        digests = {f.path: old.exports[f.path] for f in exports if f.path in old.exports}
        digests |= {file.path: sha256(file.wanted) for file in due}
        lockfile = FileEdit(root / LOCKFILE, stored, Lockfile(pins, digests).dumps().encode())
        result = _write("pin update", project, due, {LOCKFILE: lockfile})
        left_behind = (p for p in old.exports if p not in digests and (root / p).is_file())
        warnings = (*_notices(project.tree, old, reordered), *edits, *_emptied(project))
        return attrs.evolve(
            result,
            moved=moved,
            left_behind=tuple(left_behind),
            warnings=tuple(attrs.evolve(p, severity="warning") for p in warnings),
        )


def use_variant(root: Path, profile: str, variant: str, *, force: bool = False) -> Update:
    """Write a variant into the profile's exports, or with `default`, what each held before."""
    with writing(root):
        project = open_project(root)
        prompt = project.prompt(profile, variant)
        known = readable_lockfiles(project.tree, project.tree.read(LOCKFILE), partial=True)
        exports = inspect_exports(project, root, known, project.prompts())
        exports = [file for file in exports if file.export.profile == profile]
        if not exports:
            message = f"{profile} has no exports to switch"
            remedy = f"Add `exports: [{{path: .opencode/agent/{profile}.md, format: agent}}]`."
            raise PromptkitError(project.as_written(profile).source.problem(message, remedy))
        if not force:
            _refuse(_changed_by_hand(exports), project, "variant", "use", profile, variant)
        if variant == DEFAULT_VARIANT:
            due = [f._replace(wanted=written_text(root, f, known[0])) for f in exports]
        else:
            due = [f._replace(wanted=render(prompt, f.export.format)) for f in exports]
        return _write("variant use", project, due, {})


def _notices(tree: Tree, old: Lockfile, reordered: Collection[str]) -> Iterator[Problem]:
    file = tree.show(LOCKFILE)
    if old.version < FORMAT.version:
        message = f"has format version {FORMAT.version} now, which older releases refuse"
        remedy = "Upgrade promptkit in your agents and in CI before they get this file."
        yield Problem(message, remedy, file=file)
    if reordered:
        message = f"{listing(reordered)}: tool parameters are now sent in the order of their file"
        yield Problem(message, "They were sorted before, so record any evidence again.", file=file)


def _emptied(project: Assembler) -> Iterator[Problem]:
    for gone in project.emptied_paths():
        remedy = "If it was moved, adopt its new path. Then delete this file."
        yield Problem(f"{gone.path} is gone", remedy, file=project.tree.show(gone.record))


def readable_lockfiles(
    tree: Tree, stored: bytes | None, *, partial: bool, force: bool = False
) -> list[Lockfile]:
    """What can be trusted of the stored lockfile. Only a full update may rebuild a broken one."""
    if stored is None:
        return [NO_LOCKFILE]
    try:
        return [parse_lockfile(stored, tree.show(LOCKFILE))]
    except ConflictedFile:
        if partial:
            raise
        return conflict_sides(stored, tree.show(LOCKFILE)) or [NO_LOCKFILE]
    except DamagedFile:
        if partial or not force:
            raise
        return [NO_LOCKFILE]


def _conflicts(
    project: Assembler, prompts: Iterable[Prompt], known: Sequence[Lockfile]
) -> Iterator[Problem]:
    """Unresolved merges in what would be approved. Updating is what one does after a merge."""
    paths: list[str] = []
    pins = [pin for lockfile in known for pin in lockfile.pins.values()]
    hashes = {file.sha256 for pin in pins for file in (pin.file, *pin.files) if file}
    markers = {
        file.path: file.markers
        for pin in pins
        for file in (pin.file, *pin.files_from_root())
        if file
    }
    for prompt in prompts:
        others = prompt._included or from_root(prompt._home, prompt._others)
        new = (file for file in (prompt._file, *others) if file and file.sha256 not in hashes)
        paths += (file.path for file in new if _has_new_conflict(file, markers.get(file.path)))
        if not prompt._file:
            header = project.header_part(project.profile(prompt.profile))
            pin = known[0].pins.get(prompt.name)
            approved = {part.sha256 for part in pin.parts} if pin else set()
            parts = (*prompt.parts, *filter(None, [header]))
            paths += (p.path for p in parts if p.sha256 not in approved and has_conflict(p.text))
    remedy = "Resolve it. If the markers are meant for the model, pass --force."
    for path in dict.fromkeys(paths):
        yield Problem("has a merge conflict", remedy, file=project.tree.show(path))


def _moved_away(project: Assembler, old: Lockfile, chosen: Collection[str]) -> Iterator[Problem]:
    """An adopted folder whose prompts all lie in another now, where nothing would pin them."""
    paths = [pin.file.path for name, pin in old.pins.items() if pin.file and name in chosen]
    for gone in project.emptied_paths():
        if inner := [p.removeprefix(gone.path) for p in paths if p.startswith(f"{gone.path}/")]:
            loose = kept_files(project.tree, ["."]).keys() - project.listing.modes.keys()
            folders = (path.removesuffix(inner[0]) for path in loose if path.endswith(inner[0]))
            if new := [f for f in sorted(folders) if all(f + rest in loose for rest in inner)]:
                adopt = shlex.join(["promptkit", "adopt", project.tree.show(new[0])])
                message = f"{gone.path} seems to have moved to {new[0]}, where nothing is pinned"
                remedy = f"Delete this file. To go on pinning those prompts, first run `{adopt}`."
                yield Problem(message, remedy, file=project.tree.show(gone.record))


def _has_new_conflict(file: File, pinned_markers: int | None) -> bool:
    """A text about merges may show markers: as many as were pinned, or if new, in a code block."""
    if FilePin.of(file).markers <= (pinned_markers or 0):
        return False
    text = file.data.decode(errors="replace")
    if pinned_markers is None:
        text = "".join(re.split(r"(?m)^ *(?:```|~~~)", text)[::2])
    return has_conflict(text)


def _changed_by_hand(exports: list[ExportFile]) -> list[ExportFile]:
    return [file for file in exports if file.state in ("edited", "foreign", "deleted")]


def _refuse(exports: list[ExportFile], project: Assembler, *words: str) -> None:
    if exports:
        raise CheckFailed(*(export_problem(f, project, command=shlex.join(words)) for f in exports))


def _write(
    command: str, project: ProjectFolder, due: list[ExportFile], last: Mapping[str, FileEdit]
) -> Update:
    """Write the exports, the rules that keep their bytes, and then `last`, all as one."""
    root = project.root
    edits = {f.path: FileEdit(root / f.path, f.found, f.wanted.encode()) for f in due}
    for rule in missing_rules(root, list(edits), project.listing.members):
        edits[Path(os.path.relpath(rule.path, root)).as_posix()] = rule
    edits |= last
    make_all(root, [*edits.values()], command)
    written = tuple(path for path, edit in edits.items() if edit.wanted != edit.found)
    discarded = (_discarded(file) for file in _changed_by_hand(due) if file.found is not None)
    return Update(moved=(), written=written, discarded=tuple(discarded))


def _discarded(file: ExportFile) -> FileDiff:
    old, new = file.text, file.wanted
    return FileDiff(path=file.path, notes=describe_invisible(old, new), diff=line_diff(old, new))
