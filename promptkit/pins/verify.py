"""Checking every prompt and export against the lockfile. Nothing here writes."""

from collections.abc import Iterator, Sequence, Sized
from contextlib import suppress
from pathlib import Path

import attrs

from promptkit.compose.assembly import Assembler, ProjectFolder
from promptkit.compose.catalog import Catalog
from promptkit.compose.in_place import read_adopted
from promptkit.compose.layout import FRAGMENTS, LOCKFILE, SOURCE_FOLDERS
from promptkit.errors import Problem, PromptkitError, first_of_each, listing, plural
from promptkit.files.git import git_paths, snapshot
from promptkit.files.tree import DiskTree, Tree
from promptkit.pins.changes import Drift, find_drift
from promptkit.pins.explain import Cause, explain
from promptkit.pins.exports import export_problem, inspect_exports
from promptkit.pins.installed import pack_names, pack_problems, record_path
from promptkit.pins.lockfile import Pin, read_lockfile

_SHOWN = 30
_SHOWN_ALIKE = 10
_SOURCE_SUFFIXES = (".md", ".txt", ".yaml", ".yml", ".json", ".lock")


@attrs.frozen(kw_only=True)
class Verification:
    """What `Project.verify` found. `str()` gives the report that `pin verify` prints."""

    prompts: tuple[str, ...]
    """Every prompt that was checked."""
    exports: tuple[str, ...]
    drift: tuple[Drift, ...]
    changes: tuple[Cause, ...]
    problems: tuple[Problem, ...]
    """Whatever else fails the check, such as an export that is not current."""
    staged: bool = False
    evidence: tuple[str, ...] = ()
    """The prompts whose evidence was checked."""
    edited_packs: tuple[str, ...] = ()
    """The installed packs that were edited here. `problems` names the files."""
    against: str | None = None
    proofs: tuple[str, ...] = ()
    """The prompts that differ from that revision, and whose proofs were checked."""
    _has_tests: bool = False

    @property
    def ok(self) -> bool:
        return not self.drift and not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if self.ok:
            exports = f" and {plural(len(self.exports), 'export')}" if self.exports else ""
            where = " in git's index" if self.staged else ""
            evidence = f", with evidence for {listing(self.evidence)}" if self.evidence else ""
            pins = f"Verified {plural(len(self.prompts), 'prompt')}{exports}{where}{evidence}."
            return f"{pins} {self._proved()}" if self.against is not None else pins
        # Taken by remedy, so that hundreds of stale exports cannot hide one that was edited.
        problems = first_of_each(self.problems, lambda p: p.remedy, most=_SHOWN_ALIKE)[0]
        sections = [
            *self._drift_table(),
            *_abridged(self.changes[:_SHOWN_ALIKE], self.changes, "change"),
            *_abridged(problems[:_SHOWN], self.problems, "problem"),
        ]
        if self.edited_packs:
            sections.append(f"First restore the installed pack: {listing(self.edited_packs)}.")
        elif self.drift and not (self.proofs and self.problems):
            then = ", then `git add` what it writes" if self.staged else ""
            is_edit = any(drift.state != "orphaned" for drift in self.drift)
            sections.append(how_to_approve(then, can_prove=self._has_tests and is_edit))
        else:
            sections.append(f"Verification failed: {plural(len(self.problems), 'problem')}.")
        return "\n\n".join(sections)

    def _proved(self) -> str:
        if not self.proofs:
            return f"None needs a proof against {self.against}."
        return f"Proved or accepted against {self.against}: {listing(self.proofs)}."

    def _drift_table(self) -> Iterator[str]:
        if self.drift:
            width = max(len(drift.prompt) for drift in self.drift[:_SHOWN])
            shown = [f"{drift.prompt:{width}}  {drift.summary()}" for drift in self.drift[:_SHOWN]]
            rows = (f"  {row}" for row in _abridged(shown, self.drift, "prompt"))
            verb = "does" if len(self.drift) == 1 else "do"
            where = ", as staged" if self.staged else ""
            title = f"{plural(len(self.drift), 'prompt')} {verb} not match the lockfile{where}:"
            yield "\n".join((title, *rows))


def how_to_approve(then: str = "", *, can_prove: bool) -> str:
    if can_prove:
        return (
            f"To test and approve this, run `promptkit prove`{then}.\n"
            "To approve it untested, run `promptkit pin update`."
        )
    return f"To approve this, run `promptkit pin update`{then}."


def _abridged(shown: Sequence[object], whole: Sized, noun: str) -> Iterator[str]:
    yield from map(str, shown)
    if left_out := len(whole) - len(shown):
        yield f"... and {plural(left_out, f'more {noun}')}; --json lists all."


def verify(tree: Tree, root: Path | None) -> Verification:
    """Check the project in `tree`. Without a `root` on disk it has no exports and no history."""
    project = ProjectFolder(tree) if isinstance(tree, DiskTree) else Assembler(tree)
    prompts = project.prompts()
    lockfile = read_lockfile(project)
    exports = inspect_exports(project, root, [lockfile], prompts) if root else []
    drift = tuple(find_drift(lockfile.pins, {name: Pin.of(p) for name, p in prompts.items()}))
    moved = [prompts[entry.prompt] for entry in drift if entry.state == "changed"]

    problems = [export_problem(file, project) for file in exports if file.state != "current"]
    problems += project.orphaned_variants()
    edited_packs = pack_problems(tree)
    problems += (problem for found in edited_packs.values() for problem in found)
    if not lockfile and prompts:
        remedy = "Restore it, if the project had one."
        problems.insert(0, Problem("there is no lockfile", remedy, file=tree.show(LOCKFILE)))
    return Verification(
        prompts=tuple(prompts),
        exports=tuple(file.path for file in exports),
        drift=drift,
        changes=explain(root, moved, lockfile.pins),
        problems=tuple(problems),
        edited_packs=tuple(edited_packs),
    )


def verify_staged(root: Path) -> Verification:
    """Check what the next commit would hold. A failure also says what is not staged."""
    disk = DiskTree(root)
    with snapshot(root) as index:
        try:
            result = attrs.evolve(verify(index, root), staged=True)
        except PromptkitError as error:
            raise type(error)(*error.problems, *_unstaged(root, ())) from None
        result = attrs.evolve(result, problems=(*result.problems, *_unrecorded_packs(index, disk)))
    never_added = not result.prompts and Catalog(disk).names
    if result.ok and not never_added:
        return result
    return attrs.evolve(result, problems=(*result.problems, *_unstaged(root, result.exports)))


def _unrecorded_packs(index: Tree, disk: Tree) -> Iterator[Problem]:
    """Without its record, a clone could neither check a pack nor update it."""
    for name in sorted({*pack_names(disk)} - {*pack_names(index)}):
        if index.entries(f"{FRAGMENTS}/{name}"):
            message = f"is not staged, while the files of the pack {name} are"
            remedy = "`git add` it, or delete it to make those files your own."
            yield Problem(message, remedy, file=disk.show(record_path(name)))


def _unstaged(root: Path, exports: tuple[str, ...]) -> Iterator[Problem]:
    paths = git_paths(root, "ls-files", "--others", "--modified", "--", *SOURCE_FOLDERS, *exports)
    paths = [path for path in paths if path in exports or path.lower().endswith(_SOURCE_SUFFIXES)]
    disk = DiskTree(root)
    with suppress(PromptkitError):
        if tops := [each.path for each in read_adopted(disk)]:
            unstaged = ("--others", "--modified", "--exclude-standard")
            paths += git_paths(root, "ls-files", *unstaged, "--", *tops)
    if files := [*map(disk.show, dict.fromkeys(paths))]:
        remedy = "`git add` those that belong in this commit (with -f, any that git ignores)."
        yield Problem(f"Not staged, so not checked: {listing(files)}", remedy)
