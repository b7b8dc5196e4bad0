"""Absorbing edited exports: plan every write, prove the result, and only then write."""

import itertools
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

import attrs

from promptkit.authoring.absorption.attribution import Trace, Tracer, conflict
from promptkit.authoring.absorption.merging import Overlap, merge
from promptkit.authoring.absorption.pending import NEW_HEADER, PendingChange
from promptkit.authoring.change import EditableProject
from promptkit.compose.assembly import Assembler
from promptkit.compose.layout import find_root
from promptkit.compose.prompt import DEFAULT_VARIANT
from promptkit.errors import CheckFailed, Problem, PromptkitError, gather, listing, plural, suggest
from promptkit.files.transaction import writing
from promptkit.files.write import require_unchanged
from promptkit.pins.exports import ExportFile, export_problem, inspect_exports, render
from promptkit.pins.text_diff import FileDiff, compare_texts, describe_invisible
from promptkit.pins.update import readable_lockfiles

_NAMED_PROMPTS = 50


@attrs.frozen(kw_only=True)
class Rewrite(FileDiff):
    """A fragment, header, variant or profile that `absorb` changes, creates or deletes."""

    copy_of: str | None
    """For a prompt's own copy, the shared fragment. `diff` is then against that."""


@attrs.frozen(kw_only=True)
class Absorption:
    """The result of `absorb`. Paths are from the project's root."""

    exports: tuple[str, ...]
    """The exports whose edits the sources now hold."""
    merged: tuple[str, ...]
    """Those of them that were rewritten, to gain what was edited elsewhere."""
    rewrites: tuple[Rewrite, ...]
    prompts: tuple[str, ...]
    """The prompts that changed. Their pins did not."""
    written: tuple[str, ...]
    """Empty after a dry run."""
    warnings: tuple[Problem, ...]
    dry_run: bool


def absorb(
    files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
    *,
    everywhere: bool = False,
    here: bool = False,
    dry_run: bool = False,
    root: str | os.PathLike[str] | None = None,
) -> Absorption:
    """Carry the hand edits of these exports or folders, or of all, into fragments and headers.

    No pin moves. An edit in a fragment that other prompts use needs `everywhere`, which changes
    those too, or `here`, which gives the edited prompt its own copy. If any edit cannot be
    carried over byte for byte, `CheckFailed` is raised and nothing is written.
    """
    if everywhere and here:
        raise PromptkitError(Problem("--everywhere and --here contradict each other", "Give one."))
    named = [Path(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    folder = find_root(root)
    with nullcontext() if dry_run else writing(folder):
        plan = _Plan(EditableProject(folder, dry_run=dry_run))
        traces = gather(plan.tracer.trace, plan.choose(named))
        if everywhere and not traces:
            plan.warn_if_unshared()
        gather(plan.prove_alone, traces)
        if not here:
            gather(plan.require_in_place, traces)
        if not everywhere and not here:
            plan.refuse_shared(traces, shlex.join(["absorb", *map(str, named)]))
        plan.carry(traces, here=here)
        return plan.finish(traces)


class _Plan:
    def __init__(self, project: EditableProject) -> None:
        self._project, self._tree = project, project.tree
        self._pending = PendingChange(project)
        self._lockfiles = readable_lockfiles(project.tree, project.lockfile_bytes, partial=False)
        self.tracer = Tracer(self._pending, self._lockfiles)
        self._authors: dict[str, set[str]] = {}
        """For each prompt that is meant to change, the exports whose edits reach it."""
        self._warnings: list[Problem] = []

    def choose(self, named: Sequence[Path]) -> list[ExportFile]:
        """The edited exports among the named files and folders, or among all.

        One that promptkit never wrote, or that was set back, counts only if it is itself named.
        """
        project = self._project
        exports = inspect_exports(project, project.root, self._lockfiles, project.prompts())
        by_path = {self._tree.real_path(file.path): file for file in exports}

        def find(path: Path) -> list[str]:
            real = os.path.realpath(path)
            if real in by_path:
                return [real]
            if found := [other for other in by_path if Path(other).is_relative_to(real)]:
                return found
            if any(Path(self._tree.real_path(p)).is_relative_to(real) for p in self._in_place()):
                message = "is pinned in place, so it has no fragments to absorb into"
                remedy = "An edit needs only `promptkit pin update`."
                self._warnings.append(Problem(message, remedy, file=str(path), severity="warning"))
                return []
            remedy = suggest(str(path), (file.shown for file in exports))
            raise PromptkitError(Problem("no profile exports to this", remedy, file=str(path)))

        chosen, singled_out = [], {*map(os.path.realpath, named)}
        for real in dict.fromkeys(itertools.chain(*gather(find, named))) if named else by_path:
            file = by_path[real]
            is_set_back = self.tracer.is_set_back(file)
            needs_naming = is_set_back or file.state == "foreign"
            if file.state == "edited" or (needs_naming and real in singled_out):
                chosen.append(file)
            elif is_set_back:
                command = shlex.join(["absorb", file.shown])
                message = "lacks an edit that was absorbed, which `pin update` would write again"
                self._warn(file, message, f"To undo it in the sources, run `promptkit {command}`.")
            elif file.state not in ("current", "stale"):
                problem = export_problem(file, self._project)
                self._warn(file, f"left out: {problem.message}", problem.remedy)
        return chosen

    def warn_if_unshared(self) -> None:
        if self._in_place():
            message = "nothing is shared by files that are pinned in place, so no other one changes"
            remedy = (
                "To have one edit reach every file with that paragraph, "
                "first run `promptkit adopt --share` on their folders."
            )
            self._warnings.append(Problem(message, remedy, severity="warning"))

    def prove_alone(self, trace: Trace) -> None:
        """Check that an export's edits, with no other's, reassemble to its bytes."""
        if NEW_HEADER not in trace.texts and not trace.repeats:
            alone = Assembler(self._pending.with_only(trace.texts), budgets=False)
            prompt = alone.prompt(trace.prompt.profile, trace.prompt.variant)
            trace.require_bytes(render(prompt, trace.file.export.format))

    def require_in_place(self, trace: Trace) -> None:
        """Refuse the edits that only a copy can hold."""
        for path in trace.texts:
            if pack := self._pending.pack_of(path):
                message = f"the edit lies in {self._tree.show(path)}, of the installed pack {pack}"
                here = f"pass --here to give {trace.prompt.name} its own copy"
                remedy = f"Make it at the pack's source, or {here}."
                raise CheckFailed(trace.file.problem(message, remedy))
        if paths := dict.fromkeys(trace.prompt.parts[at].path for at in trace.repeats):
            files = listing(map(self._tree.show, paths))
            message = f"has {files} several times, and the edit is not the same in each"
            remedy = "Make it in each, or pass --here to give the edited places their own copies."
            raise CheckFailed(trace.file.problem(message, remedy))

    def refuse_shared(self, traces: Sequence[Trace], command: str) -> None:
        problems = []
        for trace, path, others in self._edits(traces):
            if others:
                count = plural(len(others), "other prompt")
                names = listing(others, most=_NAMED_PROMPTS)
                message = f"the edit lies in {self._tree.show(path)}, shared with {count}: {names}"
                # An editor that changes line endings edits every fragment without a sign.
                unseen = describe_invisible(self._tree.text(path), trace.texts[path])
                message = "; ".join((message, *(unseen if trace.texts[path] else ())))
                remedy = (
                    f"To change it for all, run `promptkit {command} --everywhere`. "
                    f"To give {trace.prompt.name} its own copy, pass --here instead."
                )
                problems.append(trace.file.problem(message, remedy))
        if problems:
            raise CheckFailed(*problems)

    def carry(self, traces: Sequence[Trace], *, here: bool) -> None:
        """Plan the writes: in place, or to a copy for one prompt."""
        in_place: dict[str, list[tuple[Trace, str]]] = {}
        copied: dict[str, dict[str, list[tuple[Trace, str]]]] = {}
        for trace, path, others in self._edits(traces):
            text, name = trace.texts[path], trace.prompt.name
            is_foreign = path == NEW_HEADER or self._pending.pack_of(path)
            if is_foreign or (others and (here or self._was_moved(trace, path))):
                copied.setdefault(name, {}).setdefault(path, []).append((trace, text))
                reached = {name}
            else:
                in_place.setdefault(min(self._pending.spellings(path)), []).append((trace, text))
                reached = self._pending.users(path)
            for prompt in reached:
                self._authors.setdefault(prompt, set()).add(trace.file.path)
        self._pending.files = {
            path: self._combined(path, edits) for path, edits in in_place.items()
        }
        for trace in (trace for trace in traces if trace.repeats):
            self._authors.setdefault(trace.prompt.name, set()).add(trace.file.path)
            self._pending.copy_places(trace.prompt, trace.repeats)
        for name, edits in copied.items():
            texts = {path: self._combined(path, versions) for path, versions in edits.items()}
            self._pending.copy_fragments(self._project.prompts()[name], texts)
        self._pending.remove_emptied()

    def finish(self, traces: Sequence[Trace]) -> Absorption:
        change, after, dry_run = self._pending, self._project.prompts(), self._project.dry_run
        if change.files:
            project = change.assembler()
            after = project.prompts()
            inspect_exports(project, self._tree.root, [], after)  # Raises if one cannot be written.
        moved = change.moved(after)
        if strays := [name for name in moved if name not in self._authors]:
            remedy = "Make it in the profile by hand, then run `promptkit absorb` again."
            raise CheckFailed(Problem(f"this edit would change {listing(strays)} too", remedy))
        merged = {}
        for trace in traces:
            content = render(after[trace.prompt.name], trace.file.export.format)
            if self._authors.get(trace.prompt.name, set()) <= {trace.file.path}:
                trace.require_bytes(content)
            if content.encode() != trace.file.found:
                merged[trace.file.path] = content
            if trace.prompt is not trace.file.prompt:
                back = shlex.join(["variant", "use", trace.prompt.profile, DEFAULT_VARIANT])
                message = f"taken for {trace.prompt.name}, which it resembles most"
                self._warn(trace.file, message, f"Switch back with `promptkit {back}`.")
        self._warnings += change.warnings()
        rewrites = tuple(map(self._rewrite, sorted(change.files)))
        change.files |= merged
        if not dry_run:
            self._write([trace for trace in traces if trace.file.path not in merged])
        return Absorption(
            exports=tuple(trace.file.path for trace in traces),
            merged=tuple(merged),
            rewrites=rewrites,
            prompts=tuple(moved),
            written=() if dry_run else tuple(change.files),
            warnings=tuple(self._warnings),
            dry_run=dry_run,
        )

    def _in_place(self) -> list[str]:
        """The files of the prompts that are pinned in place, and the other files of skills."""
        skills = self._project.listing.members.values()
        return [*self._project.in_place.paths.values(), *itertools.chain(*skills)]

    def _write(self, kept: Sequence[Trace]) -> None:
        """`kept` are the exports that stay as they are, and must still be what was traced."""
        with self._pending.writing("absorb"):
            for trace in kept:
                require_unchanged(self._tree.root / trace.file.path, trace.file.found)
            for trace in kept:
                self.tracer.remember(trace)

    def _edits(self, traces: Sequence[Trace]) -> Iterator[tuple[Trace, str, list[str]]]:
        """Each edited source, with the prompts that use it and did not make the same edit."""
        agreeing: dict[tuple[str, str], set[str]] = {}
        for trace in traces:
            for path, text in trace.texts.items():
                agreeing.setdefault((path, text), set()).add(trace.prompt.name)
        for trace in traces:
            for path, text in trace.texts.items():
                yield trace, path, sorted(self._pending.users(path) - agreeing[path, text])

    def _was_moved(self, trace: Trace, path: str) -> bool:
        """Whether a fragment's text only went elsewhere, which must not delete it from others."""
        text = self._tree.text(path).strip()
        return text not in trace.texts[path] and any(
            text in new and text not in self._pending.old_text(at)
            for at, new in trace.texts.items()
        )

    def _combined(self, path: str, versions: Sequence[tuple[Trace, str]]) -> str:
        """One text with what each export did to the file."""
        base = text = self._pending.old_text(path)
        for index, (trace, version) in enumerate(versions):
            try:
                text = merge(base, text, version)
            except Overlap as overlap:
                others = listing(t.file.shown for t, _ in versions[:index])
                raise CheckFailed(
                    conflict(overlap, others, trace.file.shown, trace.content)
                ) from None
        return text

    def _rewrite(self, path: str) -> Rewrite:
        old = self._pending.old_text(self._pending.originals.get(path, path))
        new = self._pending.files[path]
        notes, diff = compare_texts(old, new or "")
        return Rewrite(
            path=path,
            copy_of=self._pending.originals.get(path) or None,
            notes=("the file is deleted",) if new is None else notes,
            diff=diff,
        )

    def _warn(self, file: ExportFile, message: str, remedy: str) -> None:
        self._warnings.append(Problem(message, remedy, file=file.shown, severity="warning"))
