"""The structure of a prompt's text: where its sections and paragraphs start."""

import bisect
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from promptkit.files.text import BOM, split_lines

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

SHORTEST_SHARED = 200
"""In bytes. A shorter paragraph is not worth a file of its own, however many prompts have it."""

# A section longer than this is cut again at its subheadings.
_LONG_SECTION = 4_000
# An element that holds this share of the text wraps the prompt; it is not one section of it.
_WRAPPER_SHARE = 0.8

_OPENING_TAG = re.compile(r"\s*<([A-Za-z_][\w.:-]*+)(?:\s[^<>]*+)?(?<!/)>")
_CLOSING_TAG = re.compile(r"</([A-Za-z_][\w.:-]*+)>\s*+$")
_RAW_HTML = re.compile(r"\s*<(?:!--|pre\b|script\b|style\b)", re.IGNORECASE)
_FORMATTING_TAGS = {"a", "b", "br", "code", "em", "i", "img", "kbd", "p", "span", "strong", "u"}


class Block(NamedTuple):
    """A paragraph, with the blank lines above it."""

    text: str
    title: str | None
    """The heading or tag that it starts with."""
    starts_section: bool


class _Heading(NamedTuple):
    line: int
    level: int
    title: str


class _Element(NamedTuple):
    line: int
    end: int
    """The line after its closing tag."""
    name: str


def outline(text: str, cuts: Sequence[int] | None = None) -> list[Block]:
    """`text` as blocks which, joined, give it back.

    Sections start at headings and top-level tags, or exactly at the 0-based lines in `cuts`.
    No block starts at one of the `joined_lines`.
    """
    lines = split_lines(text)
    headings, verbatim = _read_markdown(text)
    elements = list(_top_level_elements(lines, verbatim))
    titles = {h.line: h.title for h in headings} | {e.line: e.name for e in elements}
    if cuts is None:
        cuts = [_above_blanks(lines, line) for line in _section_starts(lines, headings, elements)]
    joined = joined_lines(text)
    sections = {0, *cuts} - joined
    breaks = (
        _above_blanks(lines, line)
        for line in range(1, len(lines))
        if lines[line].strip() and line not in verbatim
        if line in titles or not lines[line - 1].strip()
    )
    blocks = []
    for start, end in itertools.pairwise([*sorted({*sections, *breaks} - joined), len(lines)]):
        first = next((line for line in range(start, end) if lines[line].strip()), start)
        blocks.append(Block("".join(lines[start:end]), titles.get(first), start in sections))
    return blocks


def joined_lines(text: str) -> set[int]:
    """The 0-based lines that a Jinja template needs in one fragment with the line above."""
    if not re.search(r"\{[{%#]", text):
        return set()
    from promptkit.compose.template_structure import joined_spans

    spans = joined_spans(_without_lone_cr(text))
    return {line for first, last in spans for line in range(first, last)}


def _without_lone_cr(text: str) -> str:
    """CommonMark and Jinja end a line at a lone CR too, which would shift the line numbers."""
    return re.sub(r"\r(?!\n)", " ", text)


def _parse_blocks(text: str, *, html: bool = False) -> "list[Token]":
    """Markdown's blocks. What is inside a paragraph stays text."""
    return _parser(html=html).parse(_without_lone_cr(text.removeprefix(BOM)))


@functools.cache
def _parser(*, html: bool) -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": html}).disable(["inline", "reference"])


def _read_markdown(text: str) -> tuple[list[_Heading], set[int]]:
    """The top-level headings, and the lines that continue a code block or an HTML comment."""
    # With HTML on, a tag hides the headings and fences below it up to the next blank line. That
    # is not how a model reads them, so only comments and the like are taken from that reading.
    tokens = _parse_blocks(text)
    verbatim = {
        line
        for token in tokens + (_parse_blocks(text, html=True) if "<" in text else [])
        if token.type == "fence" or (token.type == "html_block" and _RAW_HTML.match(token.content))
        if token.map
        for line in range(token.map[0] + 1, token.map[1])
    }
    headings = [
        _Heading(token.map[0], int(token.tag[1]), inline.content)
        for token, inline in itertools.pairwise(tokens)
        if token.type == "heading_open" and token.level == 0
        if token.map and token.map[0] not in verbatim
    ]
    return headings, verbatim


def _top_level_elements(lines: list[str], verbatim: set[int]) -> Iterator[_Element]:
    size = [0, *itertools.accumulate(map(len, lines))]
    covered_until = 0
    for element in sorted(_paired_tags(lines, verbatim)):
        is_wrapper = size[element.end] - size[element.line] > _WRAPPER_SHARE * size[-1]
        is_indented = lines[element.line].startswith(("    ", "\t"))
        if element.line >= covered_until and not is_indented:
            covered_until = element.line + 1 if is_wrapper else element.end
            if not is_wrapper:
                yield element


def _paired_tags(lines: list[str], verbatim: set[int]) -> Iterator[_Element]:
    """Each tag that starts a line and is closed at the end of one."""
    stack: list[tuple[str, int]] = []
    open_names: Counter[str] = Counter()
    for number, line in enumerate(lines):
        if number in verbatim or "<" not in line:
            continue
        opening = _OPENING_TAG.match(line.removeprefix(BOM))
        if opening and opening[1].lower() not in _FORMATTING_TAGS:
            stack.append((opening[1], number))
            open_names[opening[1]] += 1
        if (closing := _CLOSING_TAG.search(line)) and open_names[closing[1]]:
            name, start = "", 0
            while name != closing[1]:
                name, start = stack.pop()
                open_names[name] -= 1
            yield _Element(start, number + 1, name)


def _section_starts(
    lines: list[str], headings: list[_Heading], elements: list[_Element]
) -> list[int]:
    inside = {line for element in elements for line in range(element.line + 1, element.end)}
    headings = [heading for heading in headings if heading.line not in inside]
    levels = {heading.line: heading.level for heading in headings}
    starts = {0, *_element_boundaries(lines, elements, levels)}

    size = [0, *itertools.accumulate(map(len, lines))]
    for level in range(1, 7):
        bounds = [*sorted(starts), len(lines)]
        takes_all = level <= 2 or sum(start in levels for start in starts) < 2
        for heading in (heading for heading in headings if heading.level == level):
            end = bisect.bisect_right(bounds, heading.line)
            is_long = size[bounds[end]] - size[bounds[end - 1]] > _LONG_SECTION
            follows_its_parent = levels.get(_above_blanks(lines, heading.line) - 1, 0) > 1
            if takes_all or (is_long and not follows_its_parent):
                starts.add(heading.line)
    return sorted(starts)


def _element_boundaries(
    lines: list[str], elements: list[_Element], heading_levels: dict[int, int]
) -> Iterator[int]:
    """Each element's start, and the start of any prose after it."""
    ends = {element.end: element.name for element in elements}
    starts = {element.line for element in elements}
    for element in elements:
        above = _above_blanks(lines, element.line)
        # A run of one tag, such as <example>, stays together, and a subheading stays with its tag.
        if ends.get(above) != element.name and heading_levels.get(above - 1, 0) < 2:
            yield element.line
        after = next((n for n in range(element.end, len(lines)) if lines[n].strip()), None)
        if after is not None and after not in starts and re.match(r"[^\w<]*\w", lines[after]):
            yield after


def _above_blanks(lines: list[str], line: int) -> int:
    """Move a cut up past blank lines: tools trim those at the end of a file, not at its start."""
    while line > 0 and not lines[line - 1].removeprefix(BOM).strip():
        line -= 1
    return line
