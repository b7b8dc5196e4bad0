"""Differences between lines: finding and merging them, and which part of a prompt each is in."""

import bisect
import difflib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from promptkit.errors import Problem, PromptkitError
from promptkit.files.text import BOM, split_lines
from promptkit.pins.text_diff import equal_run

MAX_CHANGED_SPAN = 20_000

# Up to here, difflib may match frequent lines such as blank ones, which takes quadratic time.
_EXACT_SPAN = 2_000
_MAX_BLENDS = 2**14
_MAX_BLENDED_CHARACTERS = 2**28


class Hunk(NamedTuple):
    """`old[start:end]` became `new[new_start:new_end]`."""

    start: int
    end: int
    new_start: int
    new_end: int


class Overlap(Exception):
    """Two edits change the same lines in different ways. Holds each one's version of them."""

    def __init__(self, first: str, second: str) -> None:
        self.first, self.second = first, second


def hunks(old: Sequence[str], new: Sequence[str]) -> list[Hunk]:
    head = equal_run(old, new)
    tail = equal_run(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if (span := min(len(old), len(new))) > MAX_CHANGED_SPAN:
        message = f"the changes span {span:,} lines, over the limit of {MAX_CHANGED_SPAN:,}"
        raise PromptkitError(Problem(message, "Make them in the fragments."))
    opcodes = difflib.SequenceMatcher(None, old, new, autojunk=span > _EXACT_SPAN).get_opcodes()
    return [Hunk(*(head + n for n in ends)) for tag, *ends in opcodes if tag != "equal"]


def merge(base: str, first: str, second: str) -> str:
    """`base` with the edits of both. An edit that both made counts once. Raises `Overlap`."""
    if first in (base, second):
        return second
    if second == base:
        return first
    lines = split_lines(base)
    sides = [_replacements(lines, split_lines(side)) for side in (first, second)]
    merged = []
    for cluster in _clusters(sorted({*sides[0], *sides[1]})):
        if len(cluster) == 1:
            merged += cluster
            continue
        start, end = cluster[0].start, max(each.end for each in cluster)
        one, other = (_apply(lines, sorted(side & {*cluster}), start, end) for side in sides)
        if one != other:
            raise Overlap(one, other)
        merged.append(_LineEdit(start, end, one))
    return _apply(lines, merged, 0, len(lines))


def blends(first: str, second: str) -> Iterator[str]:
    """Texts that take each difference from one of the two, those closest to either one first.

    If the two are edits of different lines of one text, that text is among them. Their number
    doubles with each difference, so only the first few thousand are given.
    """
    lines = split_lines(first)
    differences = sorted(_replacements(lines, split_lines(second)))
    count = len(differences)
    choices = (
        choice
        for size in range(count // 2 + 1)
        for few in itertools.combinations(range(count), size)
        for choice in (few, [index for index in range(count) if index not in few])
    )
    most = min(_MAX_BLENDS, _MAX_BLENDED_CHARACTERS // (len(first) + len(second) + 1))
    for choice in itertools.islice(choices, most):
        yield _apply(lines, [differences[index] for index in choice], 0, len(lines))


class _LineEdit(NamedTuple):
    start: int
    end: int
    text: str


def _replacements(old: list[str], new: list[str]) -> set[_LineEdit]:
    """The hunks, line by line where they keep the number of lines."""
    found = set()
    for start, end, new_start, new_end in hunks(old, new):
        if end - start == new_end - new_start:
            pairs = enumerate(new[new_start:new_end], start)
            found |= {_LineEdit(at, at + 1, line) for at, line in pairs if line != old[at]}
        else:
            found.add(_LineEdit(start, end, "".join(new[new_start:new_end])))
    return found


def _clusters(replacements: list[_LineEdit]) -> Iterator[list[_LineEdit]]:
    """Those that overlap, together. Neighbours are apart only if each rewrites one whole line."""
    cluster: list[_LineEdit] = []
    end = 0
    for each in replacements:
        if cluster and (
            each.start > end or (each.start == end and all(map(_is_one_line, (cluster[-1], each))))
        ):
            yield cluster
            cluster = []
        cluster.append(each)
        end = max(end, each.end)
    if cluster:
        yield cluster


def _is_one_line(replacement: _LineEdit) -> bool:
    start, end, text = replacement
    return end - start == 1 and text.count("\n") == 1 and text.endswith("\n")


def _apply(lines: list[str], replacements: list[_LineEdit], start: int, end: int) -> str:
    pieces = []
    for each in replacements:
        pieces += [*lines[start : each.start], each.text]
        start = each.end
    return "".join((*pieces, *lines[start:end]))


def place(parts: Sequence[str], shared: Sequence[bool], edited: str) -> list[str]:
    """`edited`, cut into a new text for each of `parts`. Joined, they are always `edited`.

    Where an edit could lie in either of two parts, it stays with the paragraph that it touches.
    Failing that, it spares a part that is `shared`, and failing that, it goes to the first.
    """
    cuts = itertools.accumulate(_Placer(parts, shared, edited).cuts(), max)
    return [edited[start:end] for start, end in itertools.pairwise((0, *cuts, len(edited)))]


class _Placer:
    """Moves each joint between two parts from the old text to the new one."""

    def __init__(self, parts: Sequence[str], shared: Sequence[bool], edited: str) -> None:
        self._shared = shared
        self._joints = list(itertools.accumulate(map(len, parts)))[:-1]
        self._old_text, self._new_text = "".join(parts), edited
        old, new = split_lines(self._old_text), split_lines(edited)
        self._old_starts, self._new_starts = (
            [0, *itertools.accumulate(map(len, lines))] for lines in (old, new)
        )
        # A line is the same line with another ending, so that CRLF moves no joint.
        self._old, self._new = ([x.lstrip(BOM).rstrip() for x in lines] for lines in (old, new))
        self._hunks: list[Hunk] = []
        found = hunks(self._old, self._new)
        for hunk, following in itertools.zip_longest(found, found[1:]):
            floor = self._hunks[-1].end + 1 if self._hunks else 0
            ceiling = following.start - 1 if following else len(old)
            self._hunks.append(min(self._positions(hunk, floor, ceiling), key=self._cost))

    def cuts(self) -> Iterator[int]:
        for index, joint in enumerate(self._joints):
            line = bisect.bisect_right(self._old_starts, joint) - 1
            column = joint - self._old_starts[line]
            passed = bisect.bisect_right(self._hunks, line, key=lambda hunk: hunk.start)
            hunk = self._hunks[passed - 1] if passed else Hunk(0, -1, 0, -1)
            if hunk.start == line and not column:
                is_taken = hunk.end == line and self._owner(hunk) <= index
                yield self._new_starts[hunk.new_end if is_taken else hunk.new_start]
            elif line < hunk.end and _lengths_differ(hunk):
                yield self._cut_within(hunk, index)
            else:
                new_line = line + hunk.new_end - hunk.end
                same_line = Hunk(line, line + 1, new_line, new_line + 1)
                yield self._cut_within(same_line, index) if column else self._new_starts[new_line]

    def _positions(self, hunk: Hunk, floor: int, ceiling: int) -> Iterator[Hunk]:
        """Each place where the hunk gives the same text, as one beside a blank line has two."""
        yield hunk
        if hunk.start < hunk.end and hunk.new_start < hunk.new_end:
            return
        is_insertion = hunk.start == hunk.end
        lines, (start, end) = (self._new, hunk[2:]) if is_insertion else (self._old, hunk[:2])
        for shift in range(1, hunk.start - floor + 1):
            if lines[start - shift] != lines[end - shift]:
                break
            yield Hunk(*(n - shift for n in hunk))
        for shift in range(ceiling - hunk.end):
            if lines[start + shift] != lines[end + shift]:
                break
            yield Hunk(*(n + shift + 1 for n in hunk))

    def _cost(self, hunk: Hunk) -> tuple[bool, int, int, bool, int]:
        if hunk.start == hunk.end:
            owner = self._owner(hunk)
            ends_blank = not self._new[hunk.new_end - 1]
            return self._is_torn(hunk, owner), self._shared[owner], 1, ends_blank, owner
        first = bisect.bisect_right(self._joints, self._old_starts[hunk.start])
        last = bisect.bisect_left(self._joints, self._old_starts[hunk.end])
        return False, sum(self._shared[first : last + 1]), last + 1 - first, False, first

    def _owner(self, insertion: Hunk) -> int:
        offset = self._old_starts[insertion.start]
        first = bisect.bisect_left(self._joints, offset)
        options = range(first, bisect.bisect_right(self._joints, offset) + 1)
        return min(options, key=lambda part: (self._is_torn(insertion, part), self._shared[part]))

    def _is_torn(self, insertion: Hunk, part: int) -> bool:
        """Whether the new lines continue a paragraph of the neighbouring part, and none of this."""
        above, below = (
            0 < line < len(self._new) and bool(self._new[line - 1] and self._new[line])
            for line in (insertion.new_start, insertion.new_end)
        )
        offset = self._old_starts[insertion.start]
        if part < len(self._joints) and self._joints[part] == offset:
            return below and not above
        # The last part may be an overlay's empty body, which is there to take what is appended.
        opens = part > 0 and self._joints[part - 1] == offset < len(self._old_text)
        return opens and above and not below

    def _cut_within(self, hunk: Hunk, index: int) -> int:
        """Where a joint inside rewritten lines goes, judged by the words that were kept."""
        joint = self._joints[index]
        start, end = self._old_starts[hunk.start], self._old_starts[hunk.end]
        low, high = self._new_starts[hunk.new_start], self._new_starts[hunk.new_end]
        before, after = self._old_text[start:joint], self._old_text[joint:end]
        keeps_before = self._new_text.startswith(before, low, high)
        # A joint between two lines stays between two lines.
        line_break = "\n" if before.endswith("\n") else ""
        keeps_after = self._new_text.endswith(line_break + after, max(low - 1, 0), high)
        spares_next = self._shared[index + 1] and not self._shared[index]
        if keeps_after and after.strip() and (spares_next or not keeps_before):
            return high - len(after)
        if keeps_before and before.strip():
            return low + len(before)
        low, high = _between_kept_words(before, after, self._new_text, low, high)
        first = bisect.bisect_left(self._new_starts, low)
        starts = self._new_starts[first : bisect.bisect_right(self._new_starts, high)]
        options = starts if starts and line_break else [low, high]
        return options[-1 if spares_next else 0]


def _between_kept_words(before: str, after: str, new: str, low: int, high: int) -> tuple[int, int]:
    """The stretch of `new[low:high]` behind the words of `before` and ahead of those of `after`."""
    words = list(re.compile(r"\S+").finditer(new, low, high))
    if len(words) > MAX_CHANGED_SPAN:
        return low, high
    joint = len(before.split())
    first = last = joint
    for hunk in hunks([*before.split(), *after.split()], [word[0] for word in words]):
        if hunk.end < joint:
            first = last = joint + hunk.new_end - hunk.end
        elif hunk.start <= joint:
            first = hunk.new_end if hunk.start < joint == hunk.end else hunk.new_start
            last = hunk.new_start if hunk.start == joint < hunk.end else hunk.new_end
    return (
        words[first - 1].end() if first else low,
        words[last].start() if last < len(words) else high,
    )


def _lengths_differ(hunk: Hunk) -> bool:
    return hunk.end - hunk.start != hunk.new_end - hunk.new_start
