"""How two texts differ: a line diff that hides no character, and words for what it cannot show."""

import difflib
import functools
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import attrs

from promptkit.errors import listing, plural
from promptkit.files.text import (
    BIDIRECTIONAL,
    BOM,
    HIDDEN,
    ODD_SPACES,
    ZERO_WIDTH,
    code_block,
    line_at,
    sha256,
    split_lines,
    visible,
)

# difflib's time grows with the square of the lines in the worst case.
MAX_DIFFED_LINES = 5_000
_CONTEXT = 2
COMMENT_BUDGET = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""
_COMMENT_EDIT = 12_000
_SHOWN_LINES = 60


@attrs.frozen(kw_only=True)
class FileDiff:
    """What a command does to the text of one file."""

    path: str
    notes: tuple[str, ...]
    """What the diff does not show, in words."""
    diff: str


# An edit to a shared fragment is asked about once for each prompt that has it.
@functools.lru_cache(maxsize=256)
def compare_texts(old: str, new: str) -> tuple[tuple[str, ...], str]:
    """The invisible changes and the line diff. Of a file that is new or gone, nothing is hidden."""
    return describe_invisible(old, new) if old and new else (), line_diff(old, new)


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


def diff_block(content: str) -> str:
    """In a Markdown fence, and cut to fit a comment."""
    content = visible(content)
    if len(content) > _COMMENT_EDIT:
        left_out = plural(len(split_lines(content[_COMMENT_EDIT:])), "more line")
        content = f"{content[:_COMMENT_EDIT]}\n# ... and {left_out}\n"
    return code_block(content, "diff")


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


_MAX_GUESSED_CHARACTERS = 2**20
_TRAILING_BLANKS = r"(?<![ \t])[ \t]++(?=\r?\n|\Z)"

_UNDO: tuple[Callable[[str], str], ...] = (
    lambda text: text[1:] if text.startswith(BOM) else BOM + text,
    lambda text: re.sub(_TRAILING_BLANKS, "", text),
    lambda text: re.sub(f"[{ODD_SPACES}]", " ", text),
    lambda text: re.sub(rf"(?!\A{BOM})[{ZERO_WIDTH}{BIDIRECTIONAL}]", "", text),
    lambda text: text.replace("\r\n", "\n"),
    lambda text: text.removesuffix("\n"),
    lambda text: text.rstrip("\n") + "\n",
    lambda text: text + "\n",
    lambda text: re.sub(r"\r?\n", "\r\n", text),
)


# An edit to a shared fragment is asked about once for each prompt that has it.
@functools.lru_cache(maxsize=256)
def guess_original(text: str, digest: str) -> str | None:
    """The text with this sha256, if undoing what editors and git do to files gives it."""
    if len(text) > _MAX_GUESSED_CHARACTERS:
        return None
    guesses = {text}
    for undo in _UNDO:
        fresh = set(map(undo, guesses)) - guesses
        for guess in fresh:
            if sha256(guess) == digest:
                return guess
        guesses |= fresh
    return None


def describe_invisible(old: str, new: str) -> tuple[str, ...]:
    """A sentence for each kind of invisible difference between two texts."""
    notes = []
    if old.startswith(BOM) != new.startswith(BOM):
        notes.append(f"a byte order mark (BOM) was {_verb(new.startswith(BOM))}")
    before, after = line_endings(old), line_endings(new)
    if before and after and before != after:
        notes.append(f"line endings changed from {before} to {after}")
    old, new = as_seen(old), as_seen(new)
    notes += [*_ending(old, new), *_trailing_blanks(old, new), *_hidden_characters(old, new)]
    if old != new and unicodedata.normalize("NFC", old) == unicodedata.normalize("NFC", new):
        notes.append("accented letters look the same but are encoded differently")
    return tuple(notes)


def as_seen(text: str) -> str:
    """`text` as an editor shows it: without its BOM, and with one kind of line ending."""
    return text.removeprefix(BOM).replace("\r\n", "\n")


def line_endings(text: str) -> str:
    """`LF`, `CRLF`, `mixed CRLF and LF` and so on; "" for a text with no line break."""
    crlf = text.count("\r\n")
    counts = {"CRLF": crlf, "LF": text.count("\n") - crlf, "CR": text.count("\r") - crlf}
    kinds = [kind for kind, count in counts.items() if count]
    return ("mixed " if len(kinds) > 1 else "") + " and ".join(kinds)


def name_character(character: str) -> str:
    name = unicodedata.name(character, "control character").lower()
    return f"{name.replace('zero width', 'zero-width')} (U+{ord(character):04X})"


def _ending(old: str, new: str) -> Iterator[str]:
    before, after = (text[len(text.rstrip(" \t\n")) :].count("\n") for text in (old, new))
    old_line, new_line = (text.rstrip(" \t\n").rpartition("\n")[2] for text in (old, new))
    if old_line != new_line:
        # The old ending may still be there, with text after it.
        if bool(before) != bool(after):
            yield f"it now has {'a' if after else 'no'} final newline"
        return
    if bool(before) != bool(after):
        yield f"the final newline was {_verb(after > before)}"
    if blank_lines := abs(max(after, 1) - max(before, 1)):
        were = "was" if blank_lines == 1 else "were"
        yield f"{plural(blank_lines, 'blank line')} at the end {were} {_verb(after > before)}"


def _trailing_blanks(old: str, new: str) -> Iterator[str]:
    known = set(old.split("\n"))
    known_by_content = {line.rstrip(" \t"): line for line in known}
    places: dict[bool, list[str]] = {}
    for number, line in enumerate(new.split("\n"), 1):
        was = known_by_content.get(line.rstrip(" \t"))
        if line not in known and was is not None:
            places.setdefault(len(line) > len(was), []).append(str(number))
    for added, numbers in places.items():
        lines = "line" if len(numbers) == 1 else "lines"
        yield f"trailing blanks were {_verb(added)} on {lines} {listing(numbers)}"


def _hidden_characters(old: str, new: str) -> Iterator[str]:
    before, after = (Counter(re.findall(HIDDEN, text)) for text in (old, new))
    for character in sorted(before | after):
        if gain := after[character] - before[character]:
            holder, other = (new, old) if gain > 0 else (old, new)
            times = f" {abs(gain):,} times, first" if abs(gain) > 1 else ""
            line = _first_new_line(character, holder, other)
            yield f"a {name_character(character)} was {_verb(gain > 0)}{times} on line {line}"


def _first_new_line(character: str, holder: str, other: str) -> int:
    known = set(other.split("\n"))
    for number, line in enumerate(holder.split("\n"), 1):
        if character in line and line not in known:
            return number
    return line_at(holder, holder.index(character))


def _verb(added: bool) -> str:
    return "added" if added else "removed"
