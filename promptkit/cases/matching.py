"""Finding a regular expression, a phrase or a section title in text."""

import json
import re
import unicodedata
from collections.abc import Iterator

from promptkit.errors import Problem, PromptkitError

PATTERN_SECONDS = 1


def pattern_mistake(pattern: str) -> str | None:
    """Why the pattern cannot be used, if it cannot."""
    import regex

    try:
        regex.compile(pattern)
    except (regex.error, OverflowError, RecursionError) as error:
        return str(error)
    return None


def as_pattern(text: str) -> str:
    """The pattern that matches this very text."""
    import regex

    return regex.escape(text)


def is_found(pattern: str, text: str) -> bool:
    """Whether the pattern matches anywhere in `text`. Raises if finding out takes too long."""
    import regex

    pattern, text = unicodedata.normalize("NFC", pattern), unicodedata.normalize("NFC", text)
    try:
        return regex.search(pattern, text, timeout=PATTERN_SECONDS) is not None
    except TimeoutError:
        message = f"the pattern {pattern} took over {PATTERN_SECONDS} s"
        remedy = "Simplify it. A repeat inside a repeat, as in (a+)+, is the usual cause."
        raise PromptkitError(Problem(message, remedy)) from None


_INVISIBLE = r"(?V1)[\p{Default_Ignorable_Code_Point}[\p{Cc}--\s]]+"
# Ligatures and wide or styled letters, but not symbols: 10² is not 102, and ™ is not in HTML.
_STYLED = r"(?V1)[[\p{L}\p{Nd}\p{Zs}\uff01-\uffee]--\p{ASCII}]+"
# No script puts more on one letter, and normalising them would take quadratic time.
_EXCESS_MARKS = r"\p{M}{30}\K\p{M}+"
_APOSTROPHE = r"(?<=\p{L})[\u2019\u02bc](?=\p{L})"
_EMPHASIS = re.compile(r"(?<![\w*`])(\*{1,3}|_{1,2}|`)(?=\S)([^\n]{1,200}?)(?<=\S)\1(?![\w*`])")
_JSON_LINE = re.compile(r"""(?m)^[ \t]*+[{\[]\s{0,200}+["{]""")
_JSON_ESCAPES = re.compile(r"""(?:\\u[\da-fA-F]{4}|\\["\\/nrt])++""", re.ASCII)
_MARKUP = re.compile(r"[`*]")
_GAPS = re.compile(r"[\s_\u2010-\u2015-]+")
# Only where words are written apart can a phrase be part of a longer word.
_WORD_CHARACTER = "[0-9a-z\xdf-\xf6\xf8-\u052f]"
_ENDING = "(?:s|es|d|ed|ing)?"
_LINE_LEAD = re.compile(r"""[#>/|"'\s\d.)]*""")


def plain(text: str) -> str:
    """The text without invisible characters, and with one form for what looks the same."""
    import regex

    text = regex.sub(_EXCESS_MARKS, "", regex.sub(_INVISIBLE, "", text))
    text = regex.sub(_STYLED, lambda styled: unicodedata.normalize("NFKC", styled[0]), text)
    text = re.sub(r"\r\n|[\x85\u2028\u2029]", "\n", re.sub(r"[\u2010\u2011]", "-", text))
    return regex.sub(_APOSTROPHE, "'", unicodedata.normalize("NFC", text))


def contains(text: str, phrase: str) -> bool:
    """Whether the phrase is in the text. A space between its words stands for any white space.

    A phrase that is just an odd character, such as a no-break space, is looked for as it is.
    """
    wanted = plain(phrase)
    if not wanted.strip() or (len(phrase) == 1 and wanted.isascii() and not wanted.isalnum()):
        return phrase in text
    words = re.split(r"(?<=\S) (?=\S)", wanted)
    return any(map(re.compile(r"\s++".join(map(re.escape, words))).search, _readings(text)))


def _readings(text: str) -> Iterator[str]:
    """As it is written, as Markdown shows it, and as a program reads the JSON in it."""
    yield (written := plain(text))
    yield _EMPHASIS.sub(r"\2", written)
    if _JSON_LINE.search(text):
        yield plain(_JSON_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text))


def mentions(text: str, phrase: str) -> bool:
    """Whether `phrase` stands in `text` as whole words, or with an English ending.

    "Dry run" is in "two `dry-runs`", but "30" is not in "300".
    """
    phrase = _fold(phrase).rstrip(".")
    before = f"(?<!{_WORD_CHARACTER})" if re.match(_WORD_CHARACTER, phrase) else ""
    after = f"{_ENDING}(?!{_WORD_CHARACTER})" if re.match(_WORD_CHARACTER, phrase[-1:]) else ""
    return bool(phrase and re.search(before + re.escape(phrase) + after, _fold(text)))


def names_field(text: str, field: str) -> bool:
    """Whether `text` mentions each part of `outer.inner`, which an example shows nested."""
    parts = re.sub(r"\[[\d*]*\]", "", field).split(".")
    return any(parts) and all(mentions(text, part) for part in parts if part)


def has_section(text: str, title: str) -> bool:
    """Whether a heading mentions `title`, or a line has it alone or as its label or key."""
    wanted = _unadorned(title).rstrip(":")
    label = re.compile(rf"""{re.escape(wanted)}["']? ?(?:$|[:=(\uff1a])""")
    return any(
        mentions(line, wanted) if re.match(r" *#+ ", line) else label.match(_unadorned(line))
        for line in text.splitlines()
    )


def _fold(text: str) -> str:
    return _GAPS.sub(" ", _MARKUP.sub("", plain(text).casefold())).replace("\u2019", "'").strip()


def _unadorned(line: str) -> str:
    """The line without its bullet, number or heading mark."""
    folded = _fold(line)
    return _LINE_LEAD.sub("", folded, count=1) or folded
