"""The one account of what changed in a prompt: since its pin, or between two versions of it."""

import difflib
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

import attrs

from promptkit.compose.prompt import Prompt
from promptkit.errors import PromptkitError, listing, plural
from promptkit.files.text import split_lines
from promptkit.pins.changes import (
    PartChange,
    PartChangeKind,
    compare_optional,
    compare_parts,
    compare_pinned_tools,
    compare_rendering,
    compare_selection,
    compare_settings,
    diff_tools,
    pair_files,
    pair_others,
)
from promptkit.pins.history import Found, digests, search_history
from promptkit.pins.lockfile import PartPin, Pin
from promptkit.pins.text_diff import compare_texts, guess_original, shortened

_MODES = {"file": "a plain file", "executable": "executable", "link": "a link"}


@attrs.frozen
class Edit:
    """One difference. It is equal in every prompt that the same edit reaches."""

    summary: str
    notes: tuple[str, ...] = ()
    """Invisible changes, or changed settings, in words."""
    diff: str = ""
    """A unified diff, where the old text could be found."""

    @property
    def in_full(self) -> str:
        """The notes as comments, and then the diff."""
        return "".join(f"# {note}\n" for note in self.notes) + self.diff


@attrs.frozen(kw_only=True)
class Cause(Edit):
    """One edit, told once for all the prompts that it reaches."""

    kind: PartChangeKind | Literal["replaced", "settings", "tools", "optional", "selection"]
    part: str | None = None
    """The part's name, or that of the first new one; None for any other cause."""
    parts: tuple[str, ...] = ()
    """Where some parts replaced others, the names of them all."""
    prompts: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [f"{self.summary}, in {listing(self.prompts)}\n"]
        lines += [f"  {note}\n" for note in self.notes]
        lines += [f"  {line}" for line in split_lines(shortened(self.diff))]
        return "".join(lines).removesuffix("\n")


def explain(
    root: Path | None, moved: Sequence[Prompt], pins: Mapping[str, Pin]
) -> tuple[Cause, ...]:
    """Each edit behind these prompts' drift, once, with what git can add to it."""
    parts: dict[str, str] = {}
    files: dict[str, str] = {}
    holders = {}
    for prompt in moved:
        old, new = pins[prompt.name], Pin.of(prompt)
        gone = old._replace(files=(*{*old.files} - {*new.files},)).files_from_root(prompt._home)
        files |= {file.sha256: file.path for file in gone}
        if old.file and new.file:
            files |= {file.sha256: file.path for file in (old.file, *old.links)}
            continue
        kept = {part.sha256 for part in new.parts}
        if old.identity.sha256 != prompt.sha256:
            parts |= {part.sha256: part.name for part in old.parts if part.sha256 not in kept}
        if old.identity.settings_sha256 != prompt.settings_sha256:
            holders[old.identity.settings_sha256] = prompt.name
        if old.tools_digest and "tools" in old.differences(new):
            holders[old.tools_digest] = prompt.name
    past = search_history(root, parts, holders, files)

    reach: dict[Cause, list[str]] = {}
    for prompt in moved:
        for cause in _causes(pins[prompt.name], prompt, past):
            reach.setdefault(cause, []).append(prompt.name)
    text_first = sorted(reach, key=lambda cause: cause.part is None)
    return tuple(attrs.evolve(cause, prompts=tuple(reach[cause])) for cause in text_first)


def explain_between(old: Prompt, new: Prompt) -> tuple[Cause, ...]:
    """Each edit that leads from one version of a prompt to another."""
    texts = {part.sha256: part.text for part in old.parts} | _file_texts(old)
    past = Found(texts, dict.fromkeys(digests(old), old))
    causes = _causes(Pin.of(old), new, past)
    return tuple(attrs.evolve(cause, prompts=(new.name,)) for cause in causes)


def _causes(old: Pin, prompt: Prompt, past: Found) -> Iterator[Cause]:
    """They name no prompt, so they are equal wherever the same thing happened."""
    new = Pin.of(prompt)
    if (old.file, old.files, old.links) != (new.file, new.files, new.links):
        yield from _file_causes(old, new, prompt, ChainMap(_file_texts(prompt), past.texts))
    if old.file and new.file:
        if notes := tuple(compare_rendering(old, new)):
            yield Cause(kind="settings", summary="Settings changed", notes=notes)
        return  # The diff of the whole file has the header too, and the right line numbers.
    if old.identity.sha256 != prompt.sha256:
        texts = ChainMap({part.sha256: part.text for part in prompt.parts}, past.texts)
        yield from _text_causes(old.parts, new.parts, texts)
    if notes := (*compare_rendering(old, new), *_settings_notes(old, prompt, past)):
        yield Cause(kind="settings", summary="Settings changed", notes=notes)
    if notes := tuple(compare_pinned_tools(old, prompt)):
        pinned = past.prompts.get(old.tools_digest or "")
        diff = diff_tools(pinned._tools, prompt._tools) if pinned else ""
        yield Cause(kind="tools", summary="Tools changed", notes=notes, diff=diff)
    if notes := tuple(compare_optional(old, new)):
        yield Cause(kind="optional", summary="Optional packs changed", notes=notes)
    if notes := tuple(compare_selection(old, new)):
        yield Cause(kind="selection", summary="Selection changed", notes=notes)


def _file_texts(prompt: Prompt) -> dict[str, str]:
    files = [*filter(None, [prompt._file]), *prompt._others]
    return {file.sha256: file.data.decode(errors="replace") for file in (*files, *prompt._links)}


def _file_causes(old: Pin, new: Pin, prompt: Prompt, texts: Mapping[str, str]) -> Iterator[Cause]:
    """For the prompt's own file, its links, and the other files of its skill or template."""
    is_in_place = old.file and new.file
    pairs = [(old.file, new.file), *pair_files(old.links, new.links)] if is_in_place else []
    for before, after in [*pairs, *pair_others(old, new, prompt._home)]:
        if before == after or (file := after or before) is None:
            continue
        kind: PartChangeKind = "changed" if before and after else "added" if after else "removed"
        summary, notes, diff = f"{file.path} was {kind}", [], ""
        if before and after and before.path != after.path:
            kind, summary = "renamed", f"{before.path} was renamed to {after.path}"
        if before and after and before.mode != after.mode:
            notes.append(f"it was {_MODES[before.mode]}, and is {_MODES[after.mode]} now")
        was, now = (texts.get(side.sha256) if side else "" for side in (before, after))
        if was is None and before and now:
            was = guess_original(now, before.sha256)
        if was is None or now is None:
            notes.append("no line diff: git does not have the pinned text")
        elif "\0" in was or "\0" in now:
            notes.append("no line diff: it is not text")
        elif was != now:
            invisible, diff = compare_texts(was, now)
            notes += invisible
        yield Cause(kind=kind, part=file.path, summary=summary, notes=tuple(notes), diff=diff)


def _settings_notes(old: Pin, prompt: Prompt, past: Found) -> Iterator[str]:
    if (digest := old.identity.settings_sha256) == prompt.settings_sha256:
        return
    notes: list[str] = []
    try:
        if digest in past.prompts:
            notes += compare_settings(past.prompts[digest].settings, prompt.settings)
    except PromptkitError:
        notes = ["the header is not valid YAML, so only its bytes can be compared"]
    yield from notes or ["look at the header, and at a variant's frontmatter"]


def _text_causes(
    old: Sequence[PartPin], new: Sequence[PartPin], texts: Mapping[str, str]
) -> list[Cause]:
    """A cause for each part, or one for neighbours whose text has mostly just changed files."""
    causes = {change: _part_cause(change, texts) for change in compare_parts(old, new)}
    if not any(change.kind in ("added", "removed") for change in causes):
        return list(causes.values())
    for before, after in _replaced_runs(old, new):
        inside = [
            change
            for change in causes
            if change.kind in ("changed", "added", "removed")
            if change.old in (None, *before) and change.new in (None, *after)
        ]
        is_recut = any(change.kind != "changed" for change in inside)
        if is_recut and all(part.sha256 in texts for part in before):
            joint = _replacement(before, after, texts)
            if 2 * _changed_lines(joint) <= sum(_changed_lines(causes[c]) for c in inside):
                causes |= dict.fromkeys(inside, joint)
    return list(dict.fromkeys(causes.values()))


def _part_cause(change: PartChange, texts: Mapping[str, str]) -> Cause:
    cause = Cause(kind=change.kind, part=change.name, summary=str(change))
    if change.kind in ("renamed", "reordered"):
        return cause
    before, after = ([part] if part else [] for part in (change.old, change.new))
    cause = attrs.evolve(cause, summary=f"{change} ({_sizes(before, after)})")
    new = _joined(after, texts)
    old = "" if change.old is None else texts.get(change.old.sha256)
    if old is None and change.old and change.new:
        old = guess_original(new, change.old.sha256)
    if old is None:
        return attrs.evolve(cause, notes=("no line diff: git does not have the pinned text",))
    notes, diff = compare_texts(old, new)
    return attrs.evolve(cause, notes=notes, diff=diff)


def _replaced_runs(
    old: Sequence[PartPin], new: Sequence[PartPin]
) -> list[tuple[Sequence[PartPin], Sequence[PartPin]]]:
    """Each run of neighbouring parts that others have taken the place of, with those others."""
    before, after = ([part.sha256 for part in parts] for parts in (old, new))
    opcodes = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return [(old[i:j], new[k:m]) for tag, i, j, k, m in opcodes if tag == "replace"]


def _replacement(
    before: Sequence[PartPin], after: Sequence[PartPin], texts: Mapping[str, str]
) -> Cause:
    old, new = _joined(before, texts), _joined(after, texts)
    notes, diff = compare_texts(old, new)
    was, now = (listing((part.name for part in parts), most=3) for parts in (before, after))
    return Cause(
        kind="replaced",
        part=after[0].name,
        parts=tuple(sorted({part.name for part in (*before, *after)})),
        summary=f"{was} became {now} ({'the same text' if old == new else _sizes(before, after)})",
        notes=notes,
        diff=diff,
    )


def _joined(parts: Sequence[PartPin], texts: Mapping[str, str]) -> str:
    return "".join(texts[part.sha256] for part in parts)


def _sizes(before: Sequence[PartPin], after: Sequence[PartPin]) -> str:
    old, new = (sum(part.size for part in parts) for parts in (before, after))
    return f"{old:,} -> {new:,} bytes" if before and after else plural(old + new, "byte")


def _changed_lines(cause: Cause) -> int:
    return cause.diff.count("\n+") + cause.diff.count("\n-")
