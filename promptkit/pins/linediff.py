"""Line diffs in which every changed character can be seen."""

import difflib
import functools
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from promptkit.files.text import split_lines, visible
from promptkit.pins.invisible import as_seen, describe_invisible, line_endings

# difflib's time grows with the square of the lines in the worst case.
MAX_DIFFED_LINES = 5_000
_CONTEXT = 2
_SHOWN_LINES = 60


class TextDiff(NamedTuple):
    """How one text became another."""

    notes: tuple[str, ...]
    """Invisible changes, in words."""
    diff: str


# An edit to a shared fragment is asked about once for each prompt that has it.
@functools.lru_cache(maxsize=256)
def compare_texts(old: str, new: str) -> TextDiff:
    """An empty text stands for a file that is new or gone, of which nothing is invisible."""
    return TextDiff(describe_invisible(old, new) if old and new else (), line_diff(old, new))


def line_diff(old: str, new: str) -> str:
    """A unified diff without file names.

    Where the kind of line ending changed, that is left to `describe_invisible`: it would
    mark every line and bury the real edits.
    """
    if line_endings(old) != line_endings(new) or "mixed" not in line_endings(new):
        old, new = as_seen(old), as_seen(new)
    before, after, skipped = _changed_stretch(old, new)
    if (longest := max(len(before), len(after))) > MAX_DIFFED_LINES:
        return f"(no line diff: the changes span {longest:,} lines, from line {skipped + 1})\n"
    lines = itertools.islice(difflib.unified_diff(before, after, n=_CONTEXT), 2, None)
    return "".join(_show(line, skipped) for line in lines)


def shortened(diff: str, most: int = _SHOWN_LINES) -> str:
    """As much of a diff as a report has room for, and the number of lines left out."""
    lines = split_lines(diff)
    if len(lines) <= most:
        return diff
    return "".join(lines[:most]) + f"... and {len(lines) - most:,} more lines\n"


def changed_lines(old: str, new: str) -> list[range]:
    """The 0-based stretches of `old`'s lines that `new` changes. An empty one is an insertion."""
    before, after, skipped = _changed_stretch(as_seen(old), as_seen(new))
    if max(len(before), len(after)) > MAX_DIFFED_LINES:
        return [range(skipped, skipped + len(before))]
    opcodes = difflib.SequenceMatcher(None, before, after).get_opcodes()
    return [range(skipped + i, skipped + j) for tag, i, j, _, _ in opcodes if tag != "equal"]


def _changed_stretch(old: str, new: str) -> tuple[list[str], list[str], int]:
    """Both texts' lines less their equal ends, and how many were dropped at the start."""
    before, after = split_lines(old), split_lines(new)
    head = equal_run(before, after)
    tail = max(equal_run(before[head:][::-1], after[head:][::-1]) - _CONTEXT, 0)
    head = max(head - _CONTEXT, 0)
    return before[head : len(before) - tail], after[head : len(after) - tail], head


def equal_run(first: Sequence[str], second: Sequence[str]) -> int:
    """How many lines both start with."""
    pairs = zip(first, second, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _show(line: str, skipped: int) -> str:
    if line.startswith("@@"):
        return re.sub(r"(?<=[-+])\d+", lambda match: str(int(match[0]) + skipped), line)
    sign, content = line[0], line[1:].removesuffix("\n")
    if sign != " ":
        kept = content.rstrip(" \t")
        content = kept + content[len(kept) :].replace(" ", "·").replace("\t", "→")
    ending = "\n" if line.endswith("\n") else "\n\\ No newline at end of file\n"
    return sign + visible(content) + ending
