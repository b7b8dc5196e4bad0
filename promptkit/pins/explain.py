"""Tracing drift back to its causes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

import attrs

from promptkit.compose.prompt import Part, Prompt
from promptkit.errors import PromptkitError, listing, plural
from promptkit.files.text import split_lines
from promptkit.pins.changes import (
    PartChange,
    compare_optional,
    compare_parts,
    compare_pinned_tools,
    compare_selection,
    compare_settings,
    compare_variables,
    diff_tools,
)
from promptkit.pins.history import Found, search_history
from promptkit.pins.invisible import describe_invisible, guess_original
from promptkit.pins.linediff import line_diff, shortened
from promptkit.pins.lockfile import Pin


@attrs.frozen(kw_only=True)
class Cause:
    """One cause of drift, told once for all the prompts that it reaches."""

    kind: Literal[
        "changed",
        "added",
        "removed",
        "renamed",
        "reordered",
        "settings",
        "tools",
        "optional",
        "selection",
    ]
    part: str | None
    """The part's name; None for any other cause."""
    summary: str
    prompts: tuple[str, ...]
    notes: tuple[str, ...] = ()
    """Invisible changes, or changed settings, in words."""
    diff: str = ""
    """A unified diff, where the pinned text could be found."""

    def __str__(self) -> str:
        lines = [f"{self.summary}, in {listing(self.prompts)}\n"]
        lines += [f"  {note}\n" for note in self.notes]
        lines += [f"  {line}" for line in split_lines(shortened(self.diff))]
        return "".join(lines).removesuffix("\n")


def explain(
    root: Path | None, moved: Sequence[Prompt], pins: Mapping[str, Pin], past: Found | None = None
) -> tuple[Cause, ...]:
    """Each edit behind these prompts' drift, once, with what `past`, or else git, can add to it."""
    reach: dict[PartChange, list[str]] = {}
    parts: dict[str, Part] = {}
    aspects = {p.name: pins[p.name].differences(Pin.of(p)) for p in moved}
    resettled = [p for p in moved if {"settings", "variables"}.intersection(aspects[p.name])]
    retooled = [p for p in moved if "tools" in aspects[p.name]]
    for prompt in moved:
        if pins[prompt.name].identity.sha256 != prompt.sha256:
            parts.update((part.name, part) for part in prompt.parts)
            for change in _paired(compare_parts(pins[prompt.name].parts, Pin.of(prompt).parts)):
                reach.setdefault(change, []).append(prompt.name)
    past = past or search_history(
        root,
        parts={c.old.sha256: c.old.name for c in reach if c.kind in ("changed", "added") and c.old},
        settings={pins[prompt.name].identity.settings_sha256: prompt.name for prompt in resettled},
        tools={digest: p.name for p in retooled if (digest := pins[p.name].tools_digest)},
    )
    return (
        *(_part_change(change, tuple(names), parts, past) for change, names in reach.items()),
        *_settings_changes(resettled, pins, past),
        *_tool_changes(retooled, pins, past),
        *_causes("optional", "Optional packs changed", moved, pins, compare_optional),
        *_causes("selection", "Selection changed", moved, pins, compare_selection),
    )


def explain_between(old: Prompt, new: Prompt) -> tuple[Cause, ...]:
    """Each edit that leads from one version of a prompt to another."""
    past = Found(
        texts={part.sha256: part.text for part in old.parts},
        settings={old.settings_sha256: old.settings},
        tools={digest: old._tools} if (digest := old._tools.definitions_sha256) else {},
    )
    return explain(None, [new], {new.name: Pin.of(old)}, past)


def _paired(changes: list[PartChange]) -> list[PartChange]:
    """A lone new part is shown against a lone lost one: it may be that one, renamed and edited."""
    added, removed = ([c for c in changes if c.kind == kind] for kind in ("added", "removed"))
    if len(added) != 1 or len(removed) != 1:
        return changes
    return [c._replace(old=removed[0].old) if c in added else c for c in changes]


def _part_change(
    change: PartChange, prompts: tuple[str, ...], parts: Mapping[str, Part], past: Found
) -> Cause:
    summary, diff = str(change), ""
    notes: tuple[str, ...] = ()
    if change.kind == "changed" and change.old and change.new:
        summary += f" ({change.old.size:,} -> {change.new.size:,} bytes)"
        new = parts[change.name].text
        old = past.texts.get(change.old.sha256) or guess_original(new, change.old.sha256)
        if old is None:
            notes = ("no line diff: git does not have the pinned text",)
        else:
            notes, diff = describe_invisible(old, new), line_diff(old, new)
    elif change.kind in ("added", "removed") and (part := change.new or change.old):
        summary += f" ({plural(part.size, 'byte')})"
        if change.new and change.old and (old := past.texts.get(change.old.sha256)):
            notes, diff = (f"against {change.old.name}:",), line_diff(old, parts[change.name].text)
    return Cause(
        kind=change.kind, part=change.name, summary=summary, prompts=prompts, notes=notes, diff=diff
    )


def _settings_changes(
    prompts: Sequence[Prompt], pins: Mapping[str, Pin], past: Found
) -> Iterator[Cause]:
    reach: dict[tuple[str, ...], list[str]] = {}
    for prompt in prompts:
        pin = pins[prompt.name].identity
        notes = tuple(compare_variables(pin.variables, prompt.variables))
        if pin.settings_sha256 != prompt.settings_sha256:
            try:
                notes += tuple(
                    compare_settings(past.settings[pin.settings_sha256], prompt.settings)
                )
            except (KeyError, PromptkitError):
                notes += ("look at the header, and at a variant's frontmatter",)
        reach.setdefault(notes, []).append(prompt.name)
    for notes, names in reach.items():
        yield Cause(
            kind="settings",
            part=None,
            summary="Settings changed",
            prompts=tuple(names),
            notes=notes,
        )


def _tool_changes(
    prompts: Sequence[Prompt], pins: Mapping[str, Pin], past: Found
) -> Iterator[Cause]:
    reach: dict[tuple[str | None, str | None], list[Prompt]] = {}
    for prompt in prompts:
        hashes = pins[prompt.name].tools_digest, prompt._tools.definitions_sha256
        reach.setdefault(hashes, []).append(prompt)
    for (digest, _), reached in reach.items():
        old, prompt = past.tools.get(digest or ""), reached[0]
        yield Cause(
            kind="tools",
            part=None,
            summary="Tools changed",
            prompts=tuple(prompt.name for prompt in reached),
            notes=tuple(compare_pinned_tools(pins[prompt.name], prompt)),
            diff=diff_tools(old, prompt._tools) if old else "",
        )


def _causes(
    kind: Literal["optional", "selection"],
    summary: str,
    prompts: Sequence[Prompt],
    pins: Mapping[str, Pin],
    compare: Callable[[Pin, Pin], Iterator[str]],
) -> Iterator[Cause]:
    reach: dict[tuple[str, ...], list[str]] = {}
    for prompt in prompts:
        if notes := tuple(compare(pins[prompt.name], Pin.of(prompt))):
            reach.setdefault(notes, []).append(prompt.name)
    for notes, names in reach.items():
        yield Cause(kind=kind, part=None, summary=summary, prompts=tuple(names), notes=notes)
