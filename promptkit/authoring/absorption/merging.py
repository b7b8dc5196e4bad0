"""Differences between lists of lines: finding them, merging two sets, and undoing some."""

import difflib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from promptkit.errors import Problem, PromptkitError
from promptkit.files.text import split_lines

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
    head = _equal_run(old, new)
    tail = _equal_run(old[head:][::-1], new[head:][::-1])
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


def _equal_run(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))
