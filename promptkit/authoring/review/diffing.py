"""Which prompts a change reaches, and what it does to each."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Literal

import attrs

from promptkit.authoring.review.costs import Counter, as_counted, token_counter
from promptkit.authoring.review.overview import assemble_each
from promptkit.compose.assembly import Assembler, ProjectFolder, open_project
from promptkit.compose.catalog import known_prompts
from promptkit.compose.layout import find_root
from promptkit.compose.prompt import Prompt
from promptkit.errors import PromptkitError
from promptkit.evidence.gate import Evidence, EvidenceStatus
from promptkit.files.git import snapshot
from promptkit.files.text import sha256
from promptkit.pins.changes import compare_parts, compare_selection
from promptkit.pins.explain import explain_between
from promptkit.pins.exports import export_problem, inspect_exports
from promptkit.pins.history import pinned_export, prompt_at
from promptkit.pins.linediff import compare_texts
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
    counter = token_counter(tokenizer)
    with snapshot(project.root, revision) as tree:
        base = Assembler(tree, budgets=False)
        old, broken = assemble_each(base)
        repairs = {name: _repairs(new[name], base, project) for name in broken if name in new}
    changed, identical = [], []
    for name in sorted(old | new):
        if name not in new:
            changed.append(_lone(old[name], "removed", (), counter))
        elif name in repairs:
            changed.append(_lone(new[name], "repaired", repairs[name], counter))
        elif name not in old:
            changed.append(_lone(new[name], "added", _origin(new[name], old, new), counter))
        elif difference := _compare(name, old[name], new[name], counter):
            changed.append(difference)
        else:
            identical.append(name)
    routing = [
        f"{name}: {note}"
        for name in sorted(old.keys() & new.keys())
        for note in compare_selection(Pin.of(old[name]), Pin.of(new[name]))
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
        tokenizer=counter.name,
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
    counter = token_counter(tokenizer)
    difference = _compare(second, prompt_at(folder, first), prompt_at(folder, second), counter)
    return Diff(
        old=first,
        new=second,
        changed=(difference,) if difference else (),
        identical=() if difference else (first, second),
        tokenizer=counter.name,
    )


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
            notes, lines = compare_texts(written, file.found.decode(errors="replace"))
            unsaid = tuple(note for note in notes if note not in problem.message)
            yield EditedExport(
                path=file.path,
                prompt=file.prompt.name,
                edit=Edit(problem.headline, unsaid, lines),
                remedy=problem.remedy,
            )


def _compare(name: str, old: Prompt, new: Prompt, counter: Counter) -> PromptDiff | None:
    if not (edits := _edits(old, new)):
        return None
    aspects = old.identity.differences(new.identity)
    parts = compare_parts(Pin.of(old).parts, Pin.of(new).parts) if "text" in aspects else []
    prefixes = [old.static_prefix.encode(), new.static_prefix.encode()]
    if "tools" in aspects:
        prefixes = []  # Providers put the tools ahead of the prompt.
    return PromptDiff(
        name=name,
        state="changed",
        old=_side(old, counter),
        new=_side(new, counter),
        fragments=tuple(dict.fromkeys(part.name for part in parts)),
        edits=edits,
        prefix_kept=len(os.path.commonprefix(prefixes)),  # noqa: RUF071 - not paths
    )


def _edits(old: Prompt, new: Prompt) -> tuple[Edit, ...]:
    """How a prompt comes to be chosen is no edit of it."""
    causes = (cause for cause in explain_between(old, new) if cause.kind != "selection")
    return tuple(Edit(cause.summary, cause.notes, cause.diff) for cause in causes)


def _origin(prompt: Prompt, old: dict[str, Prompt], new: dict[str, Prompt]) -> tuple[Edit, ...]:
    """A new prompt, told as a renamed one or as an edit of its profile where it is one."""
    for name in sorted(old.keys() - new.keys()):
        if Pin.of(old[name]).matches(prompt):
            return (Edit(f"Same bytes and settings as {name} had"),)
    return _edits(new[prompt.profile], prompt)


def _repairs(prompt: Prompt, base: Assembler, project: Assembler) -> tuple[Edit, ...]:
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
            edits.append(Edit(summary, *compare_texts((old or b"").decode(errors="replace"), new)))
    return tuple(edits)


def _lone(
    prompt: Prompt,
    state: Literal["added", "removed", "repaired"],
    edits: tuple[Edit, ...],
    counter: Counter,
) -> PromptDiff:
    side = _side(prompt, counter)
    old, new = (side, None) if state == "removed" else (None, side)
    return PromptDiff(
        name=prompt.name, state=state, old=old, new=new, fragments=(), edits=edits, prefix_kept=0
    )


def _side(prompt: Prompt, counter: Counter) -> PromptSide:
    return PromptSide(
        sha256=prompt.sha256,
        settings_sha256=prompt.settings_sha256,
        size=prompt.size,
        tokens=counter.count(prompt.text),
        static_size=len(prompt.static_prefix.encode()),
        tool_tokens=sum(counter.count(as_counted(tool)) for tool in prompt.tools),
        fingerprint=prompt.fingerprint,
    )
