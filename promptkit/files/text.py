"""Exact text: decoding, hashing and showing it without changing a byte."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from promptkit.errors import Problem, PromptkitError

BOM = "\ufeff"

# Spelled out, not taken from `unicodedata`, so that no result depends on the Python version.
CONTROLS = r"\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f"
ZERO_WIDTH = r"\xad\u180e\u200b-\u200d\u2060-\u2064\ufeff\U000e0000-\U000e007f\U000e0100-\U000e01ef"
BIDIRECTIONAL = r"\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"
ODD_SPACES = r"\xa0\u2000-\u200a\u2028\u2029\u202f\u205f"
HIDDEN = f"[{CONTROLS}{ZERO_WIDTH}{BIDIRECTIONAL}{ODD_SPACES}]"
UNSEEN = rf"[\r{CONTROLS}{ZERO_WIDTH}{BIDIRECTIONAL}{ODD_SPACES}\ud800-\udfff]"

CONFLICT_MARKER = r"(?m)^(?:<{7}|>{7})(?: .*)?\r?$"


def decode(data: bytes, file: str) -> str:
    """`data` as UTF-8, with its BOM and line endings intact."""
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        message = f"not UTF-8 text: byte 0x{data[error.start]:02x} at offset {error.start:,}"
        line = data.count(b"\n", 0, error.start) + 1
        problem = Problem(message, "Save the file as UTF-8.", file=file, line=line)
        raise PromptkitError(problem) from None


def sha256(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def compact_json(value: object) -> str:
    """The form in which values are hashed: ASCII, with no spaces, and keys in their order."""
    return json.dumps(value, separators=(",", ":"))


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` that refuses a repeated key, where `json` would let the last win."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        repeated = next(key for key, _ in pairs if mapping.pop(key, pairs) is pairs)
        raise ValueError(f"the key {repeated!r} stands twice")
    return mapping


def strict_json(text: str, parse_float: Callable[[str], object] = float) -> Any:
    """The one JSON value that `text` is. Raises `ValueError` for NaN and a repeated key too."""

    def refuse(word: str) -> None:
        raise ValueError(f"{word} is not a JSON value")

    try:
        return json.loads(
            text, object_pairs_hook=unique_keys, parse_constant=refuse, parse_float=parse_float
        )
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def split_lines(text: str) -> list[str]:
    """Lines with their endings. Unlike `str.splitlines`, only LF ends one, as in git."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def line_at(text: str, offset: int) -> int:
    """The 1-based number of the line that holds `offset`."""
    return text.count("\n", 0, offset) + 1


def shortened(text: str, most: int) -> str:
    """`text`, or its start and "...", in at most `most` characters."""
    return text if len(text) <= most else f"{text[: most - 3]}..."


def dollars(amount: float | None) -> str:
    """To the cent, or to two digits if that takes more places. None is "unknown"."""
    if amount is None:
        return "unknown"
    places = 1 - math.floor(math.log10(amount)) if 0 < amount < 0.1 else 2
    return f"${amount:,.{places}f}"


def both_ends(text: str, most: int, fate: str = "left out") -> str:
    """`text`, or `most` characters from its start and end, around a line that counts the rest."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[{len(text) - most:,} characters {fate}]\n{text[-most // 2 :]}"


def has_conflict(text: str) -> bool:
    """Whether `text` has the markers that open and close a merge conflict."""
    return len(re.findall(CONFLICT_MARKER, text)) > 1


def merge_sides(data: bytes) -> tuple[bytes, bytes]:
    """A file with each of its merge conflicts resolved as ours, and as theirs."""
    ours, theirs = bytearray(), bytearray()
    sides = both = [ours, theirs]
    switches = {b"<" * 7: [ours], b"|" * 7: [], b"=" * 7: [theirs], b">" * 7: both}
    for line in data.splitlines(keepends=True):
        # Outside a conflict, a row of = underlines a heading.
        if line[:7] in switches and (sides is not both or line.startswith(b"<")):
            sides = switches[line[:7]]
        else:
            for side in sides:
                side.extend(line)
    return bytes(ours), bytes(theirs)


def visible(text: str) -> str:
    """`text` with every character that hides, or that steers a terminal, spelled out."""
    return re.sub(UNSEEN, lambda m: "<CR>" if m[0] == "\r" else f"<U+{ord(m[0]):04X}>", text)


def code_span(text: str) -> str:
    """`text` on one line, in a span that nothing in it can close."""
    text = visible(text).replace("\n", " ")
    ticks = "`" * (_longest_run(text) + 1)
    padding = " " if "`" in text else ""
    return f"{ticks}{padding}{text}{padding}{ticks}"


def code_block(lines: str, language: str) -> str:
    """`lines`, which end in a newline, in a fence that nothing in them can close."""
    fence = "`" * max(3, _longest_run(lines) + 1)
    return f"{fence}{language}\n{visible(lines)}{fence}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Cells are Markdown already. A heading that starts with `>` is aligned to the right."""
    titles = [heading.removeprefix(">") for heading in headings]
    rules = ["---:" if heading.startswith(">") else "---" for heading in headings]
    return "\n".join(map(_table_row, (titles, rules, *rows)))


def _table_row(cells: Sequence[str]) -> str:
    # A table is cut into cells before code spans are read.
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _longest_run(text: str) -> int:
    return max(map(len, re.findall(r"`+", text)), default=0)
