"""Finding paragraphs that were copied between files, and then changed in only some."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

# The share of their pairs of neighbouring words that two paragraphs must have in common.
_ALIKE = 0.7
# Comparing every pair would take quadratic time. Each paragraph is filed under a few of its
# phrases, chosen by hash so that similar ones choose the same, and meets only those filed with it.
_PHRASES = 8
_PER_PHRASE = 8
_CONTEXT = 3
_LONGEST_EXCERPT = 70
# In Thai, Japanese and Chinese, which have no spaces, each character counts as a word.
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")


def group_alike(paragraphs: Iterable[str]) -> list[list[str]]:
    """The groups of two or more. Each member is like the first, which came earliest."""
    numbers: dict[str, int] = {}
    counter = itertools.count()

    def numbered(paragraph: str) -> list[int]:
        # Numbers hash alike in every run, and strings do not.
        return [*map(numbers.setdefault, _words(paragraph.lower()), counter)]

    groups: dict[str, list[str]] = {}
    filed: dict[int, list[str]] = {}
    for paragraph in paragraphs:
        words = numbered(paragraph)
        phrases = zip(words, words[1:], words[2:], words[3:], strict=False)
        keys = sorted({*map(hash, phrases)})[:_PHRASES]
        met = Counter(other for key in keys for other in filed.get(key, ()))
        likely = (other for other, times in met.most_common(3) if times > 1)
        if first := next((other for other in likely if _alike(words, numbered(other))), None):
            groups.setdefault(first, [first]).append(paragraph)
            continue
        for key in keys:
            if len(others := filed.setdefault(key, [])) < _PER_PHRASE:
                others.append(paragraph)
    return list(groups.values())


def has_same_words(paragraph: str, other: str) -> bool:
    return paragraph.split() == other.split()


def excerpt(paragraph: str, other: str) -> str:
    """The words of `paragraph` from just before it first differs from `other`."""
    if has_same_words(paragraph, other):
        return "(the same words, with other indentation or line breaks)"
    words, others = _words(paragraph), _words(other)
    pairs = enumerate(zip(words, others, strict=False))
    same = next((at for at, (a, b) in pairs if a != b), min(len(words), len(others)))
    start = max(same - _CONTEXT, 0)
    offset = [word.start() for word in _WORD.finditer(paragraph)][start]
    text = " ".join(paragraph[offset:].split())
    return "..." * bool(start) + text[:_LONGEST_EXCERPT] + "..." * (len(text) > _LONGEST_EXCERPT)


def _words(paragraph: str) -> list[str]:
    return paragraph.split() if paragraph.isascii() else _WORD.findall(paragraph)


def _alike(words: Sequence[int], others: Sequence[int]) -> bool:
    ours, theirs = {*itertools.pairwise(words)}, {*itertools.pairwise(others)}
    return 2 * len(ours & theirs) >= _ALIKE * (len(ours) + len(theirs))
