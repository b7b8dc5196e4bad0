"""What is prose in Markdown, and what is code.

A CommonMark parser would take most of lint's time. These few patterns agree with one on all but
odd nesting.
"""

import re
from collections.abc import Iterator

from promptkit.files.text import BOM

# Those that start with a line break are searched for much faster than with `^`.
_MARKER = r"(?:[-*+]|\d{1,9}[.)])[ \t]"
_FENCE = re.compile(rf"\n([ \t>]*+(?:{_MARKER}[ \t]*+)?)(`{{3,}}+(?!.*`)|~{{3,}}+)(.*)")
_INDENTED_CODE = re.compile(rf"\n\r?\n(?: {{4}}|\t)(?![ \t]*+{_MARKER}).*(?:\n(?: {{4}}|\t).*)*+")
_COMMENT = re.compile(r"\n *+<!--.*?(?:-->|\Z)", re.DOTALL)
_CODE_SPAN = re.compile(r"(?<!`)(`++).*?(?<!`)\1(?!`)")
_NO_PARAGRAPH = r"#{1,6}\s|[-=*_]{3,}+[ \t\r]*+$"
_PARAGRAPH = re.compile(
    rf"\n[ \t>]*+(?:{_MARKER}[ \t]*+)*+(?!{_NO_PARAGRAPH})"
    rf"(\S.*(?:\n[ \t>]*+(?!{_MARKER}|{_NO_PARAGRAPH})\S.*)*+)",
    re.MULTILINE,
)


def without_fences(text: str) -> str:
    """`text` with empty lines in the place of its fenced code blocks."""
    text = "\n" + text.removeprefix(BOM)
    pieces: list[str] = []
    done, opening = 0, None
    for fence in _FENCE.finditer(text):
        if opening is None:
            opening = fence
        elif _closes(opening, fence):
            pieces += (
                text[done : opening.start()],
                _line_breaks(text[opening.start() : fence.end()]),
            )
            done, opening = fence.end(), None
    end = opening.start() if opening else len(text)
    return "".join((*pieces, text[done:end], _line_breaks(text[end:])))[1:]


def _closes(opening: re.Match[str], fence: re.Match[str]) -> bool:
    is_nested = len(fence[1]) > len(opening[1]) + 3
    return fence[2].startswith(opening[2]) and not (fence[3].strip() or is_nested)


def _line_breaks(text: str) -> str:
    return "\n" * text.count("\n")


def _without_blocks(text: str) -> str:
    text = "\n\n" + without_fences(text)
    for pattern in _INDENTED_CODE, _COMMENT:
        text = pattern.sub(lambda block: _line_breaks(block[0]), text)
    return text[2:]


def prose_lines(text: str, having: str) -> Iterator[tuple[str, int]]:
    """Each line of prose with the pattern `having`, without its code spans, and its number."""
    text = _without_blocks(text) if re.search(having, text) else ""
    number, counted = 1, 0
    for found in re.finditer(f"{having}.*", text):
        start = text.rfind("\n", 0, found.start()) + 1
        number += text.count("\n", counted, start)
        counted = start
        yield _CODE_SPAN.sub("`", text[start : found.end()]), number


def paragraphs(text: str) -> Iterator[tuple[str, int]]:
    """The words of each paragraph or list item, however it is wrapped, with its 0-based line."""
    text, line, counted = "\n" + _without_blocks(text), 0, 0
    for paragraph in _PARAGRAPH.finditer(text):
        line += text.count("\n", counted, paragraph.start())
        counted = paragraph.start()
        yield " ".join(paragraph[1].replace("\n>", "\n").split()), line
