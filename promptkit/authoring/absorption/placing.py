"""Deciding which part of a prompt each line of an edited text belongs to."""

import bisect
import itertools
import re
from collections.abc import Iterator, Sequence

from promptkit.authoring.absorption.merging import MAX_CHANGED_SPAN, Hunk, hunks
from promptkit.files.text import BOM, split_lines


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
