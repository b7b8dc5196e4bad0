"""Tracing one edited export back to new texts for the files that it was assembled from."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from promptkit.authoring.absorption.merging import Overlap, blends, merge, place
from promptkit.authoring.absorption.pending import NEW_HEADER, PendingChange
from promptkit.authoring.editing.variant_files import with_settings
from promptkit.compose.header import find_frontmatter, read_header, require_frontmatter
from promptkit.compose.layout import LOCKFILE
from promptkit.compose.profiles import EDITABLE_FORMATS
from promptkit.compose.prompt import Prompt, prompt_name
from promptkit.errors import CheckFailed, Problem, PromptkitError, listing
from promptkit.files.text import decode, line_at, sha256, split_lines
from promptkit.pins.exports import ExportFile, export_problem, render
from promptkit.pins.history import prompt_at, written_text
from promptkit.pins.lockfile import Lockfile
from promptkit.pins.text_diff import describe_invisible, line_diff, shortened

_COPY_BY_HAND = (
    "Copy what you want to keep of the + lines into its fragments, "
    "then run `promptkit pin update --force`."
)


class Trace(NamedTuple):
    """An edited export, and what its edit means for the sources."""

    file: ExportFile
    prompt: Prompt
    """The export's own, or the variant that was switched in."""
    content: str
    """The edited export, merged with what the sources gained since it was written."""
    texts: dict[str, str]
    """The new text of each source file that changes, by path."""
    repeats: dict[int, str]
    """Where a fragment stands several times and they now differ, the edited ones by position."""

    def require_bytes(self, rebuilt: str) -> None:
        """Refuse an edit that no source can hold, such as a comment among a variant's settings."""
        if rebuilt != self.content:
            message = f"the sources of {self.prompt.name} cannot give these exact bytes"
            remedy = "Write it as on the + lines, then run `promptkit absorb` again."
            raise _refusal(self.file, message, remedy, line_diff(self.content, rebuilt))


class Tracer:
    """Traces the edited exports of one project. It raises `CheckFailed` for what it cannot."""

    def __init__(self, pending: PendingChange, lockfiles: Sequence[Lockfile]) -> None:
        """During a merge, `lockfiles` are the two sides of the one."""
        self._pending, self._project, self._root = pending, pending.project, pending.tree.root
        self._lockfiles = lockfiles

    def trace(self, file: ExportFile) -> Trace:
        shown, style = file.shown, file.export.format
        if style not in EDITABLE_FORMATS or file.has_markers:
            raise CheckFailed(export_problem(file, self._project))
        found = decode(file.found or b"", shown)
        prompt = self._nearest_prompt(file, found)
        content = self._merged(file, prompt, found)
        return Trace(file, prompt, content, *self._texts(prompt, style, content, shown))

    def remember(self, trace: Trace) -> None:
        """Note that the sources hold this export, so that its next edit starts from there."""
        with suppress(OSError):  # Without the note, that edit is merged like any other.
            self._note(trace.file, trace.content).touch(mode=0o600, exist_ok=False)

    def is_set_back(self, file: ExportFile) -> bool:
        """Whether an export has its pinned text again, after an edit of it was absorbed."""
        return file.state == "stale" and self._note(file, file.wanted).exists()

    def _merged(self, file: ExportFile, prompt: Prompt, found: str) -> str:
        """`found` with what the sources gained. In a merge, either side may be where it began."""
        current = render(prompt, file.export.format)
        results: list[str | None] = []
        overlaps = []
        for lockfile in (each for each in self._lockfiles if prompt.name in each.pins):
            base = next(self._bases(file, prompt, current, found, lockfile), None)
            try:
                results.append(None if base is None else merge(base, current, found))
            except Overlap as overlap:
                homes = [part.path for part in prompt.parts if overlap.first in part.text]
                other = self._project.tree.show(homes[0]) if len(homes) == 1 else prompt.name
                notes = describe_invisible(base or "", found)
                overlaps.append(conflict(overlap, other, file.shown, found, notes))
        if found in results:
            return found
        if overlaps:
            raise CheckFailed(overlaps[0])
        if len({*results}) == 1 and results[0] is not None:
            return results[0]
        message = (
            f"{prompt.name} has changes of its own that are not pinned, and no copy of "
            "the pinned text tells them from this export's"
        )
        raise _refusal(file, message, _COPY_BY_HAND, line_diff(current, found))

    def _note(self, file: ExportFile, content: str) -> Path:
        """An empty file, named by a hash of the export's place and `content`.

        It lies outside the project, so that it is never committed, and works without git. The
        hash covers the time of the lockfile, so the next `pin update` outdates the note.
        """
        written = os.stat(self._root / LOCKFILE).st_mtime_ns
        key = sha256(repr((self._root, file.path, written, content)))
        return Path(tempfile.gettempdir(), f"promptkit-{key[:32]}.absorbed")

    def _nearest_prompt(self, file: ExportFile, found: str) -> Prompt:
        """The export's prompt, unless `variant use` wrote another that was then edited."""
        profile, nearest = file.export.profile, file.prompt
        if not (variants := self._project.variant_paths(profile)):
            return nearest
        words, own = Counter(found.split()), Counter(file.wanted.split())
        least = to_own = _distance(words, own)
        for name in variants:
            prompt = self._project.prompts()[prompt_name(profile, name)]
            with suppress(PromptkitError):
                other = Counter(render(prompt, file.export.format).split())
                distance, added = _distance(words, other), other - own
                # Nearer is not enough: a large deletion is nearer to any short variant.
                has_its_words = 2 * (added & (words - own)).total() > added.total()
                if distance < least and (has_its_words or 4 * distance < to_own):
                    nearest, least = prompt, distance
        return nearest

    def _bases(
        self, file: ExportFile, prompt: Prompt, current: str, found: str, lockfile: Lockfile
    ) -> Iterator[str]:
        """What the export held before it was edited, if that can be known for certain."""
        digest, pin = lockfile.exports.get(file.path), lockfile.pins[prompt.name]
        if self._note(file, current).exists():
            yield current
        if digest is None or prompt is not file.prompt:
            if pin.matches(prompt):
                yield current
            return

        def candidates() -> Iterator[str]:
            yield written_text(self._root, file, lockfile)
            with suppress(PromptkitError):  # Git may have the fragments without the export.
                yield render(prompt_at(self._root, f"HEAD:{prompt.name}"), file.export.format)
            yield from blends(current, found)

        yield from (text for text in candidates() if sha256(text) == digest)

    def _texts(
        self, prompt: Prompt, style: str, content: str, shown: str
    ) -> tuple[dict[str, str], dict[int, str]]:
        header, body = prompt.header, content
        # Without a header, a block that opens the prompt's own text stays part of that.
        if style == "agent" and (prompt.header or not find_frontmatter(prompt.text)):
            block = find_frontmatter(content)
            header, body = (block.block, block.body) if block else ("", content)
        own = self._project.variant_paths(prompt.profile).get(prompt.variant)
        texts, repeats = self._place(prompt, own, body)
        if own and (own in texts or header != prompt.header):
            body = texts.get(own, self._project.variant(prompt.profile, prompt.variant).body)
            texts[own] = self._variant_text(prompt, own, header, body, shown)
        elif header != prompt.header:
            texts |= self._header_text(prompt, header, content, shown)
        return texts, repeats

    def _place(
        self, prompt: Prompt, variant_path: str | None, body: str
    ) -> tuple[dict[str, str], dict[int, str]]:
        """The edited parts, as `Trace` has them. An empty fragment stays empty if it can."""
        slots = [(at, part.path, part.text) for at, part in enumerate(prompt.parts) if part.text]
        if variant_path and prompt.parts[-1].path != variant_path:
            slots.append((len(prompt.parts), variant_path, ""))
        positions, paths, old = zip(*slots or [(0, prompt.parts[0].path, "")], strict=True)
        uses = Counter(paths)
        new = place(old, [uses[path] > 1 or self._pending.is_shared(path) for path in paths], body)
        versions = Counter(zip(paths, new, strict=True))
        texts, repeats = {}, {}
        for position, path, before, after in zip(positions, paths, old, new, strict=True):
            if after != before and versions[path, after] == uses[path]:
                texts[path] = after
            elif after != before:
                repeats[position] = after
        return texts, repeats

    def _variant_text(self, prompt: Prompt, path: str, header: str, body: str, shown: str) -> str:
        tree = self._project.tree
        block = require_frontmatter(tree.text(path), tree.show(path)).block
        if header != prompt.header:
            settings = read_header(header, shown).values() if header else {}
            block = with_settings(block, prompt.settings, settings, tree.show(path))
        return block + "\n" * (not block.endswith("\n")) + body

    def _header_text(self, prompt: Prompt, header: str, content: str, shown: str) -> dict[str, str]:
        part = self._project.header_part(self._project.profile(prompt.profile))
        if part is None:
            return {NEW_HEADER: header}
        if not header:
            try:
                require_frontmatter(content, shown)
            except PromptkitError as error:
                remedy = f"To do without, take `header` out of the profile {prompt.profile}."
                lost = Problem("the header was removed or broken", remedy, file=shown)
                raise CheckFailed(lost, *error.problems) from None
        padding = require_frontmatter(part.text, shown).body if header.endswith("\n") else ""
        return {part.path: header + padding}


def conflict(
    overlap: Overlap, other: str, shown: str, found: str, notes: tuple[str, ...] = ()
) -> Problem:
    """`overlap.first` is from `other`, and `overlap.second` from the export `shown`."""
    lines = [
        f"{sign}{line.rstrip()}\n"
        for sign, text in (("-", overlap.first), ("+", overlap.second))
        for line in split_lines(shortened(text))
    ]
    message = f"{other} (-) and this export (+) change the same lines"
    message += f"; here, {listing(notes)}" if notes else ""
    remedy = "Make both say the same there, then run `promptkit absorb` again."
    at = found.find(overlap.second) if overlap.second else -1
    line = line_at(found, at) if at >= 0 else None
    return Problem(message, _below(remedy, "".join(lines)), file=shown, line=line)


def _distance(first: Counter[str], second: Counter[str]) -> int:
    return (first - second).total() + (second - first).total()


def _refusal(file: ExportFile, message: str, remedy: str, diff: str) -> CheckFailed:
    return CheckFailed(file.problem(message, _below(remedy, shortened(diff))))


def _below(sentence: str, diff: str) -> str:
    return "    ".join((f"{sentence}\n", *split_lines(diff))).rstrip("\n")
