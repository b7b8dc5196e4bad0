"""Numbers as people write them, and the ways in which one can be read."""

import re
from decimal import Decimal
from typing import NamedTuple

# Digits that follow a letter are part of a name, such as Q3 or A-17.
_NUMBER = re.compile(
    r"""(?<![A-Za-zÀ-ÖØ-öø-ž\d])(?<![A-Za-z\d][_.])(?<![A-Za-z]-)
    (?P<sign>(?<![\d)])[-\u2212][$€£¥]?)?
    (?P<digits>(?:(?<!\.)\.)?\d++(?:[-\u2013.,:/'\u2019_\xa0\u202f\u2009]\d++|[ ]\d{3}(?!\d))*+)
    (?P<exponent>[eE][-+]?\d{1,3}(?!\d))?
    (?P<scale>[ ]?%|(?:[ ]?(?i:thousand|million|billion|trillion|bn)|[kKMB])\b)?""",
    re.VERBOSE,
)
# What stands beside a number and may change its value: a power, a fraction, a sign or a scale.
_CHANGED_BEFORE = re.compile(
    r"""(?: [\^√\u2044\u2215][({]? | \d\*\* | (?:\}|\\sqrt)\{ | \b(?i:minus|negative)[ ][*_`]*
          | (?<!\w)(?:[\u2010-\u2013\uff0d]|[-\u2212][*_`]++) )[$€£¥]?\Z""",
    re.VERBOSE,
)
_CHANGED_AFTER = re.compile(
    r"""[²³¹⁰⁴-⁹] | [ ]?[¼-¾⅐-⅞百千万萬亿億]
      | [ ](?i:hundred|dozen|lakh|crore|mio|mrd|mn|thousands|[mb]illi[oa]\w+)\b""",
    re.VERBOSE,
)
_LATEX_GROUPING = re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,)(?=\d)")
_SCALES = {
    "%": -2,
    **dict.fromkeys(("k", "thousand"), 3),
    **dict.fromkeys(("m", "million"), 6),
    **dict.fromkeys(("b", "bn", "billion"), 9),
    "trillion": 12,
}
_ENGLISH = re.compile(
    r"\d*\.\d+|\d+|[1-9]\d{0,2}([,'\u2019_\xa0\u202f\u2009])\d{3}(?:\1\d{3})*(?:\.\d+)?"
)
_CONTINENTAL = re.compile(r"\d+,\d+|[1-9]\d{0,2}([.\xa0\u202f\u2009 ])\d{3}(?:\1\d{3})*(?:,\d+)?")
_MOST_DIGITS = 100


class Number(NamedTuple):
    """A number in a text."""

    written: str
    value: Decimal | None
    """None if there is no one way to read it, as for 3,14 or 10-20."""
    others: tuple[Decimal, ...] = ()
    """What it would mean by another custom: 1,420 is also 1.42, and 42% is also 0.42."""


def last_number(text: str) -> Number | None:
    text = _LATEX_GROUPING.sub(",", text)
    *_, last = None, *_NUMBER.finditer(text)
    if last is None:
        return None
    before = _CHANGED_BEFORE.search(text, max(0, last.start() - 20), last.start())
    after = _CHANGED_AFTER.match(text, last.end())
    if before or after:
        return Number(text[(before or last).start() : (after or last).end()][:_MOST_DIGITS], None)
    return _read(last)


def lone_number(text: str) -> Decimal | None:
    """The value of a text that is one number, if that has only one reading worth considering.

    A point is a decimal point. A comma is one too, unless it could also group thousands.
    """
    if not (match := _NUMBER.fullmatch(text.strip().lstrip("+$€£¥").rstrip("$€£¥ \xa0"))):
        return None
    number, digits = _read(match), match["digits"]
    if number.value is None:
        return number.others[0] if number.others else None
    return None if re.fullmatch(r"\d+,\d+", digits) else number.value


def _read(match: re.Match[str]) -> Number:
    digits, scale = match["digits"], (match["scale"] or "").strip().lower()
    if len(digits) > _MOST_DIGITS:
        return Number(match[0][:_MOST_DIGITS], None)

    def value(point: str) -> Decimal:
        plain = re.sub(rf"[^\d{point}]", "", digits).replace(",", ".")
        return Decimal("-" * bool(match["sign"]) + plain + (match["exponent"] or ""))

    english = [value(".")] if _ENGLISH.fullmatch(digits) else []
    readings = english + ([value(",")] if _CONTINENTAL.fullmatch(digits) else [])
    if scale:
        scaled = [reading.scaleb(_SCALES[scale]) for reading in readings]
        readings = readings + scaled if scale == "%" else scaled + readings
    # "3,14" and "1 420" may each be two numbers. "1.420,5" cannot.
    if english or (readings and "." in digits):
        return Number(match[0], readings[0], tuple(readings[1:]))
    return Number(match[0], None, tuple(readings))
