"""Which prompts a change reaches and what it does to each, as values and as a report."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Literal

import attrs

from promptkit.authoring.review.costs import (
    Counter,
    as_counted,
    describe_counts,
    source_texts,
    token_counter,
)
from promptkit.compose.assembly import Assembler, ProjectFolder, open_project
from promptkit.compose.catalog import known_prompts
from promptkit.compose.layout import find_root
from promptkit.compose.prompt import Prompt
from promptkit.compose.roster import Roster
from promptkit.errors import PromptkitError, listing, plural
from promptkit.evidence.status import Evidence, EvidenceStatus
from promptkit.files.git import snapshot
from promptkit.files.text import code_span, table
from promptkit.pins.changes import compare_parts, compare_selection
from promptkit.pins.explain import Edit, explain_between
from promptkit.pins.exports import export_problem, inspect_exports
from promptkit.pins.history import prompt_at, written_text
from promptkit.pins.lockfile import Pin, read_lockfile
from promptkit.pins.text_diff import COMMENT_BUDGET, compare_texts, diff_block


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
        old, broken = Roster.of(base)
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
    old, new = prompt_at(folder, first), prompt_at(folder, second)
    is_copy = old._file and old.name != new.name and old.identity == new.identity
    difference = None if is_copy else _compare(second, old, new, counter)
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
    lockfile = read_lockfile(project.tree)
    for file in inspect_exports(project, project.root, [lockfile], prompts):
        if file.found is not None and file.state not in ("current", "stale"):
            # Against what was written, since the fragments may have moved on too.
            written = written_text(project.root, file, lockfile)
            problem = export_problem(file, project)
            notes, lines = compare_texts(written, file.text)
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
    names = [part.name for part in parts]
    if new._file or new._skill or new._others or old._others:
        names = [cause.part for cause in explain_between(old, new) if cause.part]
    prefixes = [old.static_prefix.encode(), new.static_prefix.encode()]
    if "tools" in aspects:
        prefixes = []  # Providers put the tools ahead of the prompt.
    return PromptDiff(
        name=name,
        state="changed",
        old=_side(old, counter),
        new=_side(new, counter),
        fragments=tuple(dict.fromkeys(names)),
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
    if prompt._file:
        notes = tuple(f"with {file.path}" for file in prompt._skill.files) if prompt._skill else ()
        text = prompt._file.data.decode()
        return (Edit(f"{prompt._file.path} was added", notes, compare_texts("", text)[1]),)
    return _edits(new[prompt.profile], prompt)


def _repairs(prompt: Prompt, base: Assembler, project: Assembler) -> tuple[Edit, ...]:
    """With no old text to compare, the prompt is told by its files and its old pin."""
    if prompt._file:
        return (Edit(f"{prompt._file.path} can be read again"),)
    profile, edits = project.profile(prompt.profile), []
    with suppress(PromptkitError):
        if pin := read_lockfile(base).pins.get(prompt.name):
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
        size=sum(len(text.encode()) for text in source_texts(prompt)),
        tokens=sum(map(counter.count, source_texts(prompt))),
        static_size=len(prompt.static_prefix.encode()),
        tool_tokens=sum(counter.count(as_counted(tool)) for tool in prompt.tools),
        fingerprint=prompt.fingerprint,
    )


HEADINGS = ("Prompt", "Bytes", "Tokens", "Cacheable prefix kept", "Fragments")

_COMMENT_ROWS = 50


def headline(diff: Diff, quote: Callable[[str], str] = str) -> str:
    count = (
        f"{plural(len(diff.changed), 'prompt')} changed" if diff.changed else "No prompt changed"
    )
    new = "the working tree" if diff.new is None else quote(diff.new)
    edited = len(diff.edited_exports)
    exports = f" {plural(edited, 'export')} {'holds' if edited == 1 else 'hold'} other text."
    return f"{count} from {quote(diff.old)} to {new}.{exports if edited else ''}"


def row(prompt: PromptDiff, quote: Callable[[str], str] = str) -> tuple[str, ...]:
    """The cells under `HEADINGS`. `quote` is applied to whatever the user named."""
    old, new = prompt.old, prompt.new
    if not (old and new):
        size, tokens = next(
            (side.size, side.tokens + side.tool_tokens) for side in (old, new) if side
        )
        return quote(prompt.name), f"{prompt.state}, {size:,}", f"{tokens:,}", "-", "-"
    change = f" ({(new.size - old.size) / old.size:+.1%})" if old.size else ""
    percent = 100 * prompt.prefix_kept // old.static_size if old.static_size else 100
    return (
        quote(prompt.name),
        f"{old.size:,} -> {new.size:,}{change}",
        f"{new.tokens + new.tool_tokens - old.tokens - old.tool_tokens:+,}",
        f"{percent}% ({prompt.prefix_kept:,} bytes)",
        listing(map(quote, prompt.fragments), most=3) or "none",
    )


def edits_with_prompts(diff: Diff) -> dict[Edit, list[str]]:
    reach: dict[Edit, list[str]] = {}
    for prompt in diff.changed:
        for edit in prompt.edits:
            reach.setdefault(edit, []).append(prompt.name)
    return reach | {export.edit: [export.prompt] for export in diff.edited_exports}


def remarks(diff: Diff) -> dict[str, list[str]]:
    """What else a reviewer should know, as lines under titles."""
    standings = {p.name: p.evidence for p in diff.changed if p.evidence} | diff.stale
    groups = {
        "Evidence": [f"{n}: {s.summary}" for n, s in standings.items() if s.state != "none"],
        "Which prompt is chosen": list(diff.routing),
        "Edited exports": [f"{export.path}: {export.remedy}" for export in diff.edited_exports],
        "Could not be read": list(diff.unread),
    }
    return {title: lines for title, lines in groups.items() if lines}


def markdown(diff: Diff) -> str:
    """A pull-request comment. Everything that a user wrote stands in a code span or a fence."""
    sections = ["### Prompt changes", headline(diff, code_span)]
    if diff.changed:
        rows = [row(prompt, code_span) for prompt in diff.changed[:_COMMENT_ROWS]]
        sections.append(table(HEADINGS, rows))
        if len(diff.changed) > len(rows):
            sections.append(f"And {plural(len(diff.changed) - len(rows), 'more prompt')}.")
    for title, lines in remarks(diff).items():
        content = "".join(f"{line}\n" for line in lines[:_COMMENT_ROWS])
        sections.append(f"**{title}**\n\n{diff_block(content)}")
    if diff.identical:
        names = listing(map(code_span, diff.identical), most=_COMMENT_ROWS)
        sections.append(f"**Identical, no eval needed:** {names}")
    sections += _edit_sections(diff, COMMENT_BUDGET - sum(map(len, sections)))
    if diff.changed:
        estimated = diff.tokenizer is None
        sections.append(describe_counts(None if estimated else code_span(str(diff.tokenizer))))
    return "\n\n".join(sections)


def _edit_sections(diff: Diff, budget: int) -> Iterator[str]:
    reach = edits_with_prompts(diff)
    for index, (edit, prompts) in enumerate(reach.items()):
        section = f"#### {code_span(edit.summary)}\n\nIn {listing(map(code_span, prompts))}."
        if edit.in_full:
            section += "\n\n" + diff_block(edit.in_full)
        if (budget := budget - len(section)) < 0:
            yield f"{plural(len(reach) - index, 'more edit')} left out: run `promptkit diff`."
            return
        yield section
