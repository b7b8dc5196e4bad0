"""Which prompts disagree with their pins, and what happened to their parts, settings and tools."""

import difflib
import functools
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import attrs

from promptkit.compose.prompt import Prompt
from promptkit.compose.tools import ToolFile, compare_tools
from promptkit.errors import listing, plural
from promptkit.files.text import split_lines
from promptkit.pins.lockfile import FilePin, PartPin, Pin
from promptkit.pins.text_diff import describe_invisible, guess_original, line_diff


@attrs.frozen(kw_only=True)
class Drift:
    """A prompt and its pin that disagree. The side that does not exist is None."""

    prompt: str
    state: Literal["changed", "unpinned", "orphaned"]
    pinned_sha256: str | None
    pinned_size: int | None
    sha256: str | None
    size: int | None
    settings_changed: bool
    """Or the variables did."""
    aspects: tuple[str, ...] = ()
    """Which of text, settings, variables, tools, files, optional packs and selection changed.

    Or the roles did, or a template's Jinja options or root of includes. A prompt in place also
    has a path, links, and a file whose bytes or mode can change alone.
    """

    def summary(self) -> str:
        if self.state == "unpinned":
            return "has no pin"
        if self.state == "orphaned":
            return "is pinned, but no longer exists"
        clauses = []
        if (self.pinned_sha256, self.pinned_size) != (self.sha256, self.size):
            clauses.append(
                f"{self.pinned_sha256:.12} -> {self.sha256:.12}, "
                f"{self.pinned_size:,} -> {self.size:,} bytes"
            )
        clauses += [f"{aspect} changed" for aspect in self.aspects if aspect != "text"]
        return ", ".join(clauses)


def find_drift(pinned: dict[str, Pin], current: dict[str, Pin]) -> Iterator[Drift]:
    for name in sorted(pinned | current):
        old, new = pinned.get(name), current.get(name)
        aspects = old.differences(new) if old and new else ()
        if aspects or not (old and new):
            yield Drift(
                prompt=name,
                state="changed" if old and new else "orphaned" if old else "unpinned",
                pinned_sha256=old.identity.sha256 if old else None,
                pinned_size=old.size if old else None,
                sha256=new.identity.sha256 if new else None,
                size=new.size if new else None,
                settings_changed="settings" in aspects or "variables" in aspects,
                aspects=aspects,
            )


PartChangeKind = Literal["changed", "added", "removed", "renamed", "reordered"]


class PartChange(NamedTuple):
    """Equal wherever the same thing happened, so one edit to many prompts counts once."""

    kind: PartChangeKind
    name: str
    old: PartPin | None
    new: PartPin | None

    def __str__(self) -> str:
        if self.kind == "renamed" and self.old:
            return f"{self.old.name} was renamed to {self.name}"
        return f"{self.name} was {self.kind}"


def compare_parts(old: Sequence[PartPin], new: Sequence[PartPin]) -> list[PartChange]:
    before = {part.name: part for part in old}
    names = {part.name for part in new}
    gone = {part.name: part for part in old if part.name not in names}
    gone_by_content = {part.sha256: part for part in gone.values()}
    changes = []
    survivors: dict[str, PartPin] = {}
    for part in dict.fromkeys(new):
        if was := before.get(part.name):
            if was.sha256 != part.sha256:
                changes.append(PartChange("changed", part.name, was, part))
        elif was := gone_by_content.pop(part.sha256, None):
            del gone[was.name]
            changes.append(PartChange("renamed", part.name, was, part))
        else:
            changes.append(PartChange("added", part.name, None, part))
            continue
        survivors[was.name] = part
    changes += [PartChange("removed", part.name, part, None) for part in gone.values()]

    old_order, new_order = [name for name in before if name in survivors], list(survivors)
    if old_order != new_order:
        opcodes = difflib.SequenceMatcher(None, old_order, new_order, autojunk=False).get_opcodes()
        moved = [name for tag, _, _, i, j in opcodes if tag != "equal" for name in new_order[i:j]]
        changes += [PartChange("reordered", survivors[name].name, None, None) for name in moved]
    elif not changes and list(old) != list(new):
        # A repeated fragment has gained, lost or moved one of its later places.
        repeated = (part for part, count in (Counter(old) | Counter(new)).items() if count > 1)
        changes += [PartChange("reordered", part.name, None, None) for part in repeated]
    return changes


def pair_files(
    old: Sequence[FilePin], new: Sequence[FilePin]
) -> list[tuple[FilePin | None, FilePin | None]]:
    """The files that differ, before and after."""
    before, after = ({file.path: file for file in side} for side in (old, new))
    pairs = ((before.get(path), after.get(path)) for path in sorted(before | after))
    return [(was, now) for was, now in pairs if was != now]


def pair_others(
    old: Pin, new: Pin, home: str | None
) -> list[tuple[FilePin | None, FilePin | None]]:
    """As `pair_files`, for their `files`. A folder that has moved as a whole makes no pair."""
    before = (new if new.files else old)._replace(files=old.files)
    return pair_files(before.files_from_root(home), new.files_from_root(home))


def compare_settings(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """A line for each setting that differs. Order counts: the last matching permission wins."""

    def show(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    for key in old | new:
        if key not in new:
            yield f"{prefix}{key}: removed (was {show(old[key])})"
        elif key not in old:
            yield f"{prefix}{key}: added as {show(new[key])}"
        elif isinstance(old[key], dict) and isinstance(new[key], dict):
            yield from compare_settings(old[key], new[key], f"{prefix}{key}.")
        elif show(old[key]) != show(new[key]):
            yield f"{prefix}{key}: {show(old[key])} -> {show(new[key])}"
    if [key for key in old if key in new] != [key for key in new if key in old]:
        yield f"{prefix.removesuffix('.') or 'top level'}: keys were reordered"


def compare_rendering(old: Pin, new: Pin) -> Iterator[str]:
    """A line for each change of the variables, of Jinja's options and of the roles."""
    if (was := old.identity.variables) != (now := new.identity.variables):
        yield f"variables: [{', '.join(was)}] -> [{', '.join(now)}]"
    aspects = old.differences(new)
    if old.jinja and new.jinja and {"Jinja options", "root of includes"}.intersection(aspects):
        first, second = ({"root": t.root, **t.options._asdict()} for t in (old.jinja, new.jinja))
        yield from compare_settings(first, second, "jinja.")
    elif "Jinja options" in aspects:
        yield "jinja: " + ("false -> true" if new.jinja else "true -> false")
    if "roles" in aspects:
        before, after = (
            ", ".join(f"{role} ({plural(size, 'byte')})" for role, size in pin.roles) or "system"
            for pin in (old, new)
        )
        yield f"roles: {before} -> {after}"


def compare_pinned_tools(old: Pin, prompt: Prompt) -> list[str]:
    if "tools" not in old.differences(current := Pin.of(prompt)):
        return []
    if old.identity.tools_sha256 and not old.tools:
        return ["the tools changed"]
    is_whole = old.definitions_sha256 is not None
    new = current.tools if is_whole else prompt._tools._replace(unsent="{}").outline()
    return list(compare_tools(old.tools, new)) or ["the tools are written in another form"]


@functools.lru_cache(maxsize=64)
def diff_tools(old: ToolFile, new: ToolFile) -> str:
    """A line diff of each innermost value that differs, in the tools that both sides have."""
    before, after = old.fields(), new.fields()
    diffs = []
    for name in (name for name in before if name in after):
        was, now = (dict(_leaves(side[name], f"{name}: ")) for side in (before, after))
        changed = (key for key in was | now if was.get(key) != now.get(key))
        edits = [line_diff(was.get(key, ""), now.get(key, "")) for key in changed]
        # With every value the same, only their order can differ.
        diffs += edits or [line_diff("".join(was.values()), "".join(now.values()))]
    # The line numbers would be those of no file.
    return re.sub(r"(?m)^@@.*\n", "", "".join(diffs))


def _leaves(values: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    """Each innermost value's path, and the value in words, with its line breaks."""
    for key, value in values.items():
        if value and isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            lines = split_lines(value) if value and isinstance(value, str) else [value]
            shown = "\n  ".join(json.dumps(line, ensure_ascii=False) for line in lines)
            yield prefix + key, f"{prefix}{key}: {shown}\n"


def compare_optional(old: Pin, new: Pin) -> Iterator[str]:
    for pack in old.optional | new.optional:
        if pack not in old.optional:
            yield f"{pack} became optional"
        elif pack not in new.optional:
            yield f"{pack} is no longer optional"
        elif (
            old.identity.sha256 == new.identity.sha256 and old.optional[pack] != new.optional[pack]
        ):
            yield f"the optional pack {pack} covers other text"


def compare_selection(old: Pin, new: Pin) -> Iterator[str]:
    if old.selection and new.selection:
        yield from compare_settings(old.selection._asdict(), new.selection._asdict())


def summarise(pin: Pin, prompt: Prompt) -> str:
    """The drift in one line, from the pin alone: without git, or any other prompt's files."""
    clauses, current = [], Pin.of(prompt)
    if (pin.identity.sha256, pin.size) != (prompt.sha256, prompt.size):
        texts = {part.name: part.text for part in prompt.parts}
        for change in compare_parts(pin.parts, current.parts):
            notes: tuple[str, ...] = ()
            if change.kind == "changed" and change.old:
                text = texts[change.name]
                if (original := guess_original(text, change.old.sha256)) is not None:
                    notes = describe_invisible(original, text)
            clauses.append(f"{change} ({'; '.join(notes)})" if notes else str(change))
    if "settings" in pin.identity.differences(prompt.identity):
        clauses.append("its settings changed")
    files = pair_others(pin, current, prompt._home)
    clauses += dict.fromkeys(f"{file.path} differs" for pair in files for file in pair if file)
    clauses += compare_rendering(pin, current)
    clauses += [*compare_pinned_tools(pin, prompt), *compare_optional(pin, current)]
    return listing(clauses) or "the pin was edited by hand or merged wrongly"
