"""The paragraphs that unrelated texts share: exact copies are cut out, and near ones reported.

A rule that stands alone in one file often touches a tag or a list in the next. So paragraphs
nest: a run of lines between blank ones holds runs between tags and headings, those hold list
items, and those hold lines. The largest that is the same wherever it stands is cut out.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import attrs

from promptkit.authoring.editing.outline import SHORTEST_SHARED, joined_lines
from promptkit.files.text import line_at, split_lines

_FRAME = r"[ \t]*(?:\#{1,6}[ \t].*|<[^<>\n]*>|(?:```|~~~).*|-{3,})[ \t]*\r?$"
_ITEM = r"[ \t]*(?:[-*+]|\d+[.)])[ \t]"
_LINE = r"[^\S\n]*+\S.*"
_NESTING = [
    re.compile(rf"(?m)(?:^|(?<=\A\ufeff))(?!\A\ufeff){first}{_LINE}{rest}")
    for first, rest in (
        ("", rf"(?:\n{_LINE})*+"),
        (rf"(?!{_FRAME})", rf"(?:\n(?!{_FRAME}){_LINE})*+"),
        ("", rf"(?:\n(?!{_ITEM}){_LINE})*+"),
        ("", ""),
    )
]
# A rule of box-drawing characters is long in bytes, and says nothing.
_HAS_WORDS = re.compile(r"(?:\W*+\w){40}")

_Span = tuple[int, int]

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


class Stretch:
    """A future fragment. One that several texts share is the same object in each."""

    def __init__(self, text: str, *, shared: bool = False) -> None:
        self.text = text
        self.shared = shared


class Occurrence(NamedTuple):
    """Where a paragraph starts: in which of the texts, and at which character."""

    text: int
    offset: int


@attrs.frozen(kw_only=True)
class Wording:
    """One of the forms in which a paragraph was found."""

    text: str
    excerpt: str
    """The words from just before it departs from the other forms."""
    places: tuple[str, ...]
    """As `FILE:LINE`."""


@attrs.frozen(kw_only=True)
class NearCopy:
    """A paragraph that several files have in nearly the same words. The commonest come first."""

    wordings: tuple[Wording, ...]


class Paragraphs:
    """The long paragraphs of some texts, of which the first `settled` were adopted before."""

    def __init__(self, texts: Sequence[str], *, settled: int = 0, to_cut: bool = False) -> None:
        self._texts = texts
        self._settled = settled
        self._places: dict[str, list[Occurrence]] = {}
        self._inner: dict[str, list[_Span]] = {}
        self._outer = [list(_free_runs(text) if to_cut else _long_runs(text, 0)) for text in texts]
        for index, spans in enumerate(self._outer):
            for start, end in spans:
                self._note(texts[index][start:end], Occurrence(index, start))

    def repeated(self, show: Callable[[Occurrence], str]) -> tuple[Wording, ...]:
        """The paragraphs that stand in several texts, the most widespread first."""
        shared = [(text, at) for text, at in self._innermost.items() if at[0].text != at[-1].text]
        shared.sort(key=lambda entry: (-len(entry[1]), -len(entry[0])))
        return tuple(
            Wording(text=text, excerpt=excerpt(text, ""), places=tuple(map(show, places)))
            for text, places in shared
        )

    def near_copies(self, show: Callable[[Occurrence], str]) -> tuple[NearCopy, ...]:
        """Those that a new text has a part in, the most widespread changes of words first."""
        places, found = self._innermost, []
        for first, *others in group_alike(sorted(places, key=lambda text: -len(places[text]))):
            others.sort(key=partial(has_same_words, first))
            holders = {place.text for text in (first, *others) for place in places[text]}
            if len(holders) > 1 and max(holders) >= self._settled:
                rank = has_same_words(first, others[0]), -len(holders)
                found.append((rank, [first, *others]))

        def wording(text: str, group: list[str]) -> Wording:
            other = group[1] if text is group[0] else group[0]
            shown = tuple(map(show, places[text]))
            return Wording(text=text, excerpt=excerpt(text, other), places=shown)

        groups = (group for _, group in sorted(found, key=lambda entry: entry[0]))
        return tuple(NearCopy(wordings=tuple(wording(text, g) for text in g)) for g in groups)

    @cached_property
    def _innermost(self) -> dict[str, list[Occurrence]]:
        """Each paragraph that holds no other long one, with its places."""
        return {
            text: places
            for text, places in self._places.items()
            if not self._inner[text] and _HAS_WORDS.match(text)
        }

    def cut(self) -> list[list[Stretch]]:
        """Each text as stretches that join to it. Settled texts are cut only for a new one."""
        shared: dict[str, Stretch] = {}
        rows = []
        for text, outer in zip(self._texts, self._outer, strict=True):
            row, done = [], 0
            for start, end in self._shared_within(text, outer):
                found = shared.setdefault(text[start:end], Stretch(text[start:end], shared=True))
                row += [Stretch(text[done:start]), found]
                done = end
            rows.append([*row, Stretch(text[done:])])
        _grow(rows)
        return [[stretch for stretch in row if stretch.text] or row[:1] for row in rows]

    def _note(self, paragraph: str, place: Occurrence) -> None:
        if paragraph not in self._inner:
            self._inner[paragraph] = _inner_runs(paragraph)
        self._places.setdefault(paragraph, []).append(place)
        for start, end in self._inner[paragraph]:
            self._note(paragraph[start:end], Occurrence(place.text, place.offset + start))

    def _shared_within(self, text: str, spans: Sequence[_Span]) -> list[_Span]:
        return [
            (offset + start, offset + end)
            for offset, limit in spans
            for start, end in self._shared_spans(text[offset:limit])
        ]

    def _shared_spans(self, paragraph: str) -> list[_Span]:
        """What is cut out of a paragraph. That is the same wherever it stands."""
        inner = self._shared_within(paragraph, self._inner[paragraph])
        first, last = self._places[paragraph][0].text, self._places[paragraph][-1].text
        if first == last or last < self._settled or not _HAS_WORDS.match(paragraph):
            return inner
        # A part that also stands elsewhere is cut out first. What is left is shared too.
        count = len(self._places[paragraph])
        wider = [(i, j) for i, j in inner if len(self._places.get(paragraph[i:j], ())) > count]
        bounds = [0, *itertools.chain(*wider), len(paragraph)]
        rest = (
            (offset + start, offset + end)
            for offset, limit in zip(bounds[::2], bounds[1::2], strict=True)
            for start, end in _long_runs(paragraph[offset:limit], 0)
        )
        return sorted([*wider, *rest])


def _long_runs(text: str, level: int) -> Iterator[_Span]:
    """Whole lines, without the last one's line ending."""
    for run in _NESTING[level].finditer(text):
        found = run[0].removesuffix("\r")
        if len(found.encode()) >= SHORTEST_SHARED:
            yield run.start(), run.start() + len(found)


def _free_runs(text: str) -> Iterator[_Span]:
    """The long paragraphs that can be cut out, with any heading above, and break no template."""
    joined = joined_lines(text)
    if not joined:
        yield from _long_runs(text, 0)
        return
    for start, end in _long_runs(text, 0):
        above = text[:start].rstrip()
        first = len(above) if above.rpartition("\n")[2].startswith("#") else start
        if joined.isdisjoint(range(line_at(text, first) - 1, line_at(text, end) + 1)):
            yield start, end


def _inner_runs(paragraph: str) -> list[_Span]:
    lines = paragraph.encode().split(b"\n")
    is_plain = all(len(line) < SHORTEST_SHARED and line[:1].isalpha() for line in lines)
    for level in range(1, len(_NESTING)) if lines[1:] and not is_plain else ():
        if (runs := list(_long_runs(paragraph, level))) != [(0, len(paragraph))]:
            return runs
    return []


def _grow(rows: list[list[Stretch]]) -> None:
    """Let each shared stretch take in what surrounds it in every one of its places.

    In a row, a text's own stretches and shared ones alternate. What is taken in is left empty.
    """
    places: dict[Stretch, list[tuple[list[Stretch], int]]] = {}
    for row in rows:
        for index in range(1, len(row), 2):
            places.setdefault(row[index], []).append((row, index))
    above = {stretch: [row[i - 1] for row, i in at] for stretch, at in places.items()}
    below = {stretch: [row[i + 1] for row, i in at] for stretch, at in places.items()}
    for stretch in places:
        for ending in ("\n", "\r\n"):
            if all(own.text.startswith(ending) for own in below[stretch]):
                _append(stretch, below[stretch], ending)
                break
    for stretch in places:
        _prepend(stretch, above[stretch], _common_lead([own.text for own in above[stretch]]))
    # Text that is the same in every place would otherwise be a small file in each prompt.
    for stretch in places:
        if len(texts := {own.text for own in below[stretch]}) == 1:
            _append(stretch, below[stretch], texts.pop())
    for stretch in places:
        if len(texts := {own.text for own in above[stretch]}) == 1:
            _prepend(stretch, above[stretch], texts.pop())
    _join(places)


def _join(places: dict[Stretch, list[tuple[list[Stretch], int]]]) -> None:
    """Make one of shared stretches that only ever stand together."""
    following: dict[Stretch, Stretch] = {}
    for stretch, at in places.items():
        others = {
            row[i + 2] if row[i + 2 : i + 3] and not row[i + 1].text else None for row, i in at
        }
        if len(others) == 1 and (other := others.pop()) and len(places[other]) == len(at):
            following[stretch] = other
    for first in following.keys() - following.values():
        chain = [first]
        while chain[-1] in following:
            chain.append(following[chain[-1]])
        first.text = "".join(stretch.text for stretch in chain)
        for stretch in chain[1:]:
            stretch.text = ""


def _common_lead(texts: list[str]) -> str:
    """The blank lines that all of `texts` end in, and a heading if they have that in common too.

    Blank lines go to the start of a fragment: at its end, editors remove them.
    """
    blanks = [_blank_end(text) for text in texts]
    headed = set()
    for text, blank in zip(texts, blanks, strict=True):
        before, newline, line = text[: len(text) - len(blank)].removesuffix("\n").rpartition("\n")
        is_heading = re.match(r"#{1,6} ", line)
        headed.add(f"{_blank_end(before + newline)}{line}\n{blank}" if is_heading else "")
    if len(headed) == 1 and (lead := headed.pop()):
        return lead
    upwards = zip(*(split_lines(blank)[::-1] for blank in blanks), strict=False)
    common = itertools.takewhile(lambda lines: len({*lines}) == 1, upwards)
    return "".join(lines[0] for lines in reversed([*common]))


def _blank_end(text: str) -> str:
    content = text.rstrip()
    return text[len(content) :].partition("\n")[2] if content else text


def _append(stretch: Stretch, owners: list[Stretch], text: str) -> None:
    stretch.text += text
    for own in owners:
        own.text = own.text.removeprefix(text)


def _prepend(stretch: Stretch, owners: list[Stretch], text: str) -> None:
    stretch.text = text + stretch.text
    for own in owners:
        own.text = own.text.removesuffix(text)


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
        met = [*itertools.chain(*filter(None, map(filed.get, keys)))]
        commonest = Counter(met).most_common()[:3] if len({*met}) < len(met) else []
        likely = (other for other, times in commonest if times > 1)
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
