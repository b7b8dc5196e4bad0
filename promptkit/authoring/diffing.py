"""Which prompts a change reaches, and what it does to each."""

import functools
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Literal

import attrs

from promptkit.authoring.overview import assemble_each
from promptkit.authoring.tokens import Counter, as_counted, token_counter
from promptkit.compose.assembly import Assembler, ProjectFolder, open_project
from promptkit.compose.catalog import known_prompts
from promptkit.compose.layout import find_root
from promptkit.compose.prompt import Prompt
from promptkit.errors import PromptkitError
from promptkit.evidence.status import Evidence, EvidenceStatus
from promptkit.files.git import snapshot
from promptkit.files.text import sha256
from promptkit.pins.changes import (
    compare_optional,
    compare_parts,
    compare_pinned_tools,
    compare_settings,
    compare_variables,
    diff_tools,
)
from promptkit.pins.export_problems import export_problem
from promptkit.pins.exports import inspect_exports
from promptkit.pins.history import pinned_export, prompt_at
from promptkit.pins.invisible import describe_invisible
from promptkit.pins.linediff import line_diff
from promptkit.pins.lockfile import Lockfile, Pin, read_lockfile


@attrs.frozen
class Edit:
    """One difference. It is equal in every prompt that the same edit reaches."""

    summary: str
    notes: tuple[str, ...] = ()
    """Invisible changes, or changed settings, in words."""
    diff: str = ""


@attrs.frozen(kw_only=True)
class PromptSide:
    """A prompt before or after."""

    sha256: str
    settings_sha256: str
    size: int
    tokens: int
    static_size: int
    """The bytes before the first variable."""
    tool_tokens: int
    fingerprint: str


@attrs.frozen(kw_only=True)
class PromptDiff:
    """A prompt that is not the same on both sides."""

    name: str
    state: Literal["changed", "added", "removed", "repaired"]
    """A repaired prompt could not be assembled in the old revision, so it has no `old`."""
    old: PromptSide | None
    new: PromptSide | None
    fragments: tuple[str, ...]
    """The parts that were changed, added, removed, renamed or reordered."""
    edits: tuple[Edit, ...]
    prefix_kept: int
    """How many bytes of the old static prefix the new prompt still starts with."""
    evidence: EvidenceStatus | None = None
    """For a prompt in the working tree."""


@attrs.frozen(kw_only=True)
class EditedExport:
    """An export in the working tree with text that did not come from its prompt."""

    path: str
    prompt: str
    edit: Edit
    remedy: str


@attrs.frozen(kw_only=True)
class Diff:
    """The result of `diff` and `diff_between`."""

    old: str
    new: str | None
    """None for the working tree."""
    changed: tuple[PromptDiff, ...]
    identical: tuple[str, ...]
    """The prompts with the same fingerprint and no edited export. They need no eval."""
    tokenizer: str | None
    """None where the counts are estimates."""
    routing: tuple[str, ...] = ()
    """Changes to who gets which prompt: the default, opt-ins, families and recommendations."""
    stale: dict[str, EvidenceStatus] = attrs.Factory(dict)
    """The identical prompts whose evidence is stale all the same, as after a test was edited."""
    edited_exports: tuple[EditedExport, ...] = ()
    unread: tuple[str, ...] = ()
    """What was broken in the old revision, or kept the exports from being checked."""

    def moved_besides(self, allowed: Collection[str]) -> tuple[str, ...]:
        """The changed prompts that are not in `allowed`, each of which must exist on one side."""
        edited = (export.prompt for export in self.edited_exports)
        moved = dict.fromkeys((*(prompt.name for prompt in self.changed), *edited))
        names = known_prompts(allowed, [*moved, *self.identical])
        return tuple(name for name in moved if name not in names)


def diff(
    revision: str = "HEAD",
    *,
    tokenizer: str | os.PathLike[str] | None = None,
    root: str | os.PathLike[str] | None = None,
) -> Diff:
    """Every prompt in the working tree against the same prompt in a git revision."""
    project = open_project(root, budgets=False)
    new = project.prompts()
    comparer = _Comparer(token_counter(tokenizer))
    changed, identical = [], []
    with snapshot(project.root, revision) as tree:
        base = Assembler(tree, budgets=False)
        old, broken = assemble_each(base)
        for name in sorted(old | new):
            if name not in new:
                changed.append(comparer.lone(old[name], "removed", ()))
            elif name in broken:
                changed.append(comparer.repaired(new[name], base, project))
            elif name not in old:
                changed.append(comparer.added(new[name], old, new))
            elif difference := comparer.compare(name, old[name], new[name]):
                changed.append(difference)
            else:
                identical.append(name)
        routing = [
            note
            for name in sorted(old.keys() & new.keys())
            for note in compare_settings(_routing(old[name]), _routing(new[name]), f"{name}: ")
        ]
    unread = [problem.headline for problems in broken.values() for problem in problems]
    try:
        exports = tuple(_edited_exports(project, new))
    except PromptkitError as error:
        exports = ()
        unread += (f"exports were not checked: {problem.headline}" for problem in error.problems)
    edited = {export.prompt for export in exports}
    identical = [name for name in identical if name not in edited]
    evidence = Evidence(project.root)
    standings = {name: evidence.standing(new[name]) for name in identical}
    return Diff(
        old=revision,
        new=None,
        changed=tuple(
            attrs.evolve(p, evidence=evidence.standing(new[p.name])) if p.new else p
            for p in changed
        ),
        routing=tuple(routing),
        edited_exports=exports,
        unread=tuple(dict.fromkeys(unread)),
        identical=tuple(identical),
        stale={name: s for name, s in standings.items() if s.state == "stale"},
        tokenizer=comparer.counter.name,
    )


def diff_between(
    first: str,
    second: str,
    *,
    tokenizer: str | os.PathLike[str] | None = None,
    root: str | os.PathLike[str] | None = None,
) -> Diff:
    """Two prompts, each named like `builder`, `builder@llama` or `HEAD:builder`."""
    folder = find_root(root)
    comparer = _Comparer(token_counter(tokenizer))
    difference = comparer.compare(second, prompt_at(folder, first), prompt_at(folder, second))
    return Diff(
        old=first,
        new=second,
        changed=(difference,) if difference else (),
        identical=() if difference else (first, second),
        tokenizer=comparer.counter.name,
    )


def _routing(prompt: Prompt) -> dict[str, object]:
    """The keys that decide when the prompt is chosen."""
    return prompt._selection._asdict()


def _edited_exports(project: ProjectFolder, prompts: dict[str, Prompt]) -> Iterator[EditedExport]:
    if not any(project.as_written(name).exports for name in project.profile_names):
        return
    lockfile = read_lockfile(project.tree) or Lockfile({}, {})
    for file in inspect_exports(project, project.root, [lockfile], prompts):
        if file.found is not None and file.state not in ("current", "stale"):
            # Against what was written, since the fragments may have moved on too.
            written, digest = file.wanted, lockfile.exports.get(file.path)
            if digest and digest != sha256(written):
                written = pinned_export(project.root, file.path, digest) or written
            problem = export_problem(file, project)
            edit = _text_edit(problem.headline, written, file.found.decode(errors="replace"))
            yield EditedExport(
                path=file.path, prompt=file.prompt.name, edit=edit, remedy=problem.remedy
            )


class _Comparer:
    def __init__(self, counter: Counter) -> None:
        self.counter = counter
        self._edit = functools.cache(_text_edit)

    def compare(self, name: str, old: Prompt, new: Prompt) -> PromptDiff | None:
        fragments, edits = self._text_edits(old, new)
        if not (edits := (*edits, *_settings_edits(old, new), *_pinned_edits(old, new))):
            return None
        prefixes = [old.static_prefix.encode(), new.static_prefix.encode()]
        if "tools" in old.identity.differences(new.identity):
            prefixes = []  # Providers put the tools ahead of the prompt.
        return PromptDiff(
            name=name,
            state="changed",
            old=self._side(old),
            new=self._side(new),
            fragments=fragments,
            edits=edits,
            prefix_kept=len(os.path.commonprefix(prefixes)),  # noqa: RUF071 - not paths
        )

    def added(self, prompt: Prompt, old: dict[str, Prompt], new: dict[str, Prompt]) -> PromptDiff:
        """A new prompt, told as a renamed one or as an edit of its profile where it is one."""
        for name in sorted(old.keys() - new.keys()):
            if Pin.of(old[name]).matches(prompt):
                return self.lone(prompt, "added", (Edit(f"Same bytes and settings as {name} had"),))
        difference = self.compare(prompt.name, new[prompt.profile], prompt)
        return self.lone(prompt, "added", difference.edits if difference else ())

    def repaired(self, prompt: Prompt, base: Assembler, project: Assembler) -> PromptDiff:
        """With no old text to compare, the prompt is told by its files and its old pin."""
        profile, edits = project.profile(prompt.profile), []
        with suppress(PromptkitError):
            if (lockfile := read_lockfile(base.tree)) and (pin := lockfile.pins.get(prompt.name)):
                same = "The same as" if pin.matches(prompt) else "Different from"
                edits.append(Edit(f"{same} what the old revision had pinned"))
        parts = [part for part in (project.header_part(profile), *prompt.parts) if part]
        paths = [project.profile_path(profile.name), *(part.path for part in parts)]
        own = project.variant_paths(profile.name).get(prompt.variant)
        while profile.extends:
            profile = project.profile(profile.extends)
            paths.append(project.profile_path(profile.name))
        for path in dict.fromkeys(filter(None, (*paths, own))):
            try:
                old = base.tree.read(path)
            except PromptkitError:
                old = None  # Such as a link that led out of the project.
            if old != (new := project.tree.text(path)).encode():
                summary = f"{path} was {'added' if old is None else 'changed'}"
                edits.append(self._edit(summary, (old or b"").decode(errors="replace"), new))
        return self.lone(prompt, "repaired", tuple(edits))

    def lone(
        self,
        prompt: Prompt,
        state: Literal["added", "removed", "repaired"],
        edits: tuple[Edit, ...],
    ) -> PromptDiff:
        side = self._side(prompt)
        old, new = (side, None) if state == "removed" else (None, side)
        return PromptDiff(
            name=prompt.name,
            state=state,
            old=old,
            new=new,
            fragments=(),
            edits=edits,
            prefix_kept=0,
        )

    def _text_edits(self, old: Prompt, new: Prompt) -> tuple[tuple[str, ...], tuple[Edit, ...]]:
        if old.sha256 == new.sha256:
            return (), ()
        changes = compare_parts(Pin.of(old).parts, Pin.of(new).parts)
        texts = {part.sha256: part.text for part in (*old.parts, *new.parts)}
        edits = tuple(
            self._edit(str(c), *(texts[part.sha256] if part else "" for part in (c.old, c.new)))
            for c in changes
        )
        # After a new split, most of what the fragments gained and lost has only changed files.
        if len(changes) > 1 and any(change.kind in ("added", "removed") for change in changes):
            whole = self._edit("The text changed, and is split differently", old.text, new.text)
            if 0 < _changed_lines(whole) < sum(map(_changed_lines, edits)) / 2:
                edits = (whole,)
        return tuple(dict.fromkeys(change.name for change in changes)), edits

    def _side(self, prompt: Prompt) -> PromptSide:
        return PromptSide(
            sha256=prompt.sha256,
            settings_sha256=prompt.settings_sha256,
            size=prompt.size,
            tokens=self.counter.count(prompt.text),
            static_size=len(prompt.static_prefix.encode()),
            tool_tokens=sum(self.counter.count(as_counted(tool)) for tool in prompt.tools),
            fingerprint=prompt.fingerprint,
        )


def _text_edit(summary: str, old: str, new: str) -> Edit:
    return Edit(summary, describe_invisible(old, new) if old and new else (), line_diff(old, new))


def _changed_lines(edit: Edit) -> int:
    return edit.diff.count("\n+") + edit.diff.count("\n-")


def _settings_edits(old: Prompt, new: Prompt) -> Iterator[Edit]:
    for note in compare_variables(old.variables, new.variables):
        yield Edit("The declared variables changed", (note,))
    if old.settings_sha256 != new.settings_sha256:
        try:
            notes = tuple(compare_settings(old.settings, new.settings))
        except PromptkitError:
            notes = ("the header is not valid YAML, so only its bytes can be compared",)
        yield Edit("Settings changed", notes)


def _pinned_edits(old: Prompt, new: Prompt) -> Iterator[Edit]:
    before, after = Pin.of(old), Pin.of(new)
    if notes := tuple(compare_pinned_tools(before, new)):
        yield Edit("Tools changed", notes, diff_tools(old._tools, new._tools))
    if notes := tuple(compare_optional(before, after)):
        yield Edit("Optional packs changed", notes)
