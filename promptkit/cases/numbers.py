"""Reading the number that a reply gives, in the ways that people and models write one."""

import functools
from collections import deque
from decimal import Decimal
from typing import NamedTuple

import regex

from promptkit.cases.decimals import EXACT
from promptkit.cases.matching import plain
from promptkit.files.text import shortened

_CURRENCY = r"(?:[A-Z]{0,3}\p{Sc}|[A-Z]{3}|Rs\.?)"
# Digits that follow a letter are part of a name, such as Q3 or A-17, unless it ends a currency.
_NUMBER = regex.compile(
    r"""(?: (?<![A-Za-z\d)}])(?P<sign>[-\u2212])(?:CURRENCY[ ]?)?
          | (?<=\b(?:USD|EUR|GBP|INR|JPY|CHF|Rs\.?))(?P<sign>[-\u2212])?
          | (?<![A-Za-zÀ-ÖØ-öø-ž\d])(?<![A-Za-z\d][_.])(?<![A-Za-z]-) )
    (?P<digits>(?:(?<!\.|Rs)\.)?\d++(?:[-\u2013.,:/'\u2019_\u202f]\d++|[ ]\d{3}(?!\d))*+)
    (?P<exponent>[eE][-+\u2212]?\d{1,4}(?!\d))?
    (?:[ ]?(?P<scale>%|(?i:percent|thousand|million|billion|trillion|bn)\b)|(?P<scale>[kKMB])\b)?
    | [¼-¾⅐-⅞∞]""".replace("CURRENCY", _CURRENCY),
    regex.VERBOSE,
)
_SCALES = {
    **dict.fromkeys(("%", "percent"), -2),
    **dict.fromkeys(("k", "thousand"), 3),
    **dict.fromkeys(("m", "million"), 6),
    **dict.fromkeys(("b", "bn", "billion"), 9),
    "trillion": 12,
}
_ENGLISH = regex.compile(r"\d*\.\d+|\d+|[1-9]\d{0,2}([,'\u2019_\u202f])\d{3}(?:\1\d{3})*(?:\.\d+)?")
_CONTINENTAL = regex.compile(r"\d+,\d+|[1-9]\d{0,2}([.\u202f ])\d{3}(?:\1\d{3})*(?:,\d+)?")

# LaTeX, HTML and Markdown that only dress a number, each with what it stands for.
_MARKUP = (
    (r"(?<=\d)(?:\{,\}|,\\!|\\,)(?=\d)", ","),
    (r"\\(?:(?:text|math)(?:bf|rm|it)?|mbox)\{([^{}]*+)\}", r"\1"),
    (r"\\(?:boxed|fbox) ?\{([^{}]*+)\}", r"\1"),
    (r"\^\{?\\circ\}?", "°"),
    (r"\\(?:[][(),;:! ]|(?:left|right|q?quad|displaystyle)\b|end\{\w++\*?\})", " "),
    (r"\\([$%])", r"\1"),
    (r"\\(?:approx|implies|therefore|Rightarrow)\b", "≈"),
    (r"(\\[A-Za-z]++)(?=\d)", r"\1 "),
    (r"<su[pb]>", "^"),
    (r"&minus;", "-"),
    (r"</?[A-Za-z]\w*+>", ""),
    (r"[ \t]++", " "),
    (r"(?<=[\w)])\*++(?=\d)|(?<=\d)\*++(?=[A-Za-z(])|(?<=\S) \*\*? ", " * "),
)
_EMPHASIS = regex.compile(r"(?<! )\*|\*(?! )|`|(?<![^\W_])_|_(?![^\W_]|\{)")
_BOX = regex.compile(r"\\(?:boxed|fbox) ?(\{(?:[^{}]++|(?1))*+\})?")

_PARTS = {
    "CURRENCY": _CURRENCY,
    "MONTH": r"""(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?
        |Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b""",
    "OPERATOR": r"[\u00d7\u00f7\u2217\u2044\u2215·⋅^√∛∜±∓≠≤≥]",
    "DASH": r"[-\u2010-\u2013\u2212]",
    "OPERAND": r"[\d\p{No})}%°π]",
    "SCALE": r"""(?i:hundred|thousand|dozen|lakh|crore|grand|mio|mrd|mil|[mbt]l?n
        |(?:[mb]|tr|quadr|quint)illi[oa]\w+)""",
}


@functools.cache
def _pattern(source: str) -> "regex.Pattern[str]":
    """With `_PARTS` filled in. These are slow to compile, and most commands read no number."""
    return regex.compile(regex.sub("|".join(_PARTS), lambda m: _PARTS[m[0]], source), regex.VERBOSE)


# What stands before or after a number, and makes it a part of something larger.
_JOINED_BEFORE = r"""
        (?: (?:OPERATOR|[/<]|(?<=[^-=\n>][ ]?)>|[<>!]=|\S[ ]\*)[ ({]*        # an operator
          | (?:OPERAND|\w)[ ]?\+[ (]+ | (?:OPERAND|\w)\+ | \d[ ]\+             # a sum
          | OPERAND[ ]?x[ (]* | \d[ ]:[ ]                               # after a number
          | (?<![A-Za-z]\d*)\d[ ] | \d[^\s\w\u3001\u2014=≈→]
          | (?:[^\s]|^)DASH | \S[ ]DASH[ (]* | \sDASH\(? | \u2212[ ]         # a sign or a range
          | \\[A-Za-z]+[ ]?[({\[]* | [}\]_][ ]?\{ | \w\(                     # a function
          | \b(?i:minus|negative|plus|times|than|sqrt|log|ln|sin|cos|tan
              |(?:divided|multiplied)[ ]by
              |(?:root|power|half|third|quarter|square|cube)s?[ ]of)[ ]
          | OPERAND[ ](?i:to|through|or|over|(?:out[ ])?of|in|point|mod)[ ]
          | \b(?i:between)[ ]\S+[ ](?:\w+[ ])?and[ ]
          | \d[ ]?(?:SCALE|(?i:year|week|day|hour|hr|minute|min|dollar|euro|pound|lb)s?
              |h|ft|feet|foot|['\u2032])[ ](?:and[ ])?                       # 2 hours 30 minutes
          | MONTH\.?,?[ ](?:\d\d?(?:st|nd|rd|th)?,?[ ])?
        )(?:CURRENCY[ ]?)?\Z"""
_JOINED_AFTER = r"""
     \$?(?: [ ]?(?:OPERATOR|[\p{No}⁺⁻‰π百千万萬亿億兆]|\\[A-Za-z]|\}[ ]?[{^]|\+|pi\b)
          | [ ]?(?:/|\*[ ]|DASH)[ ]?(?:[a-z]\b(?![ ][a-z])|pi\b|[π(\\√]) | \( | \)\^
          | DASH(?![\w-])                                                    # a sign behind it
          | [ -]?(?:SCALE(?:th)?s?|[kKMB]|MM|[xyz])\b(?!&)
          | (?![gshlLVWACF])[A-Za-z](?![A-Za-z]) | [eE][-+\u2212]?\d         # 2n, 3i, 5m
          | [ -](?i:squared|cubed|factorial|per[ ]cent|halves|(?:third|fourth|fifth|tenth)s?
              |and[ ](?:an?|one|two|three)[ -](?:half|third|quarter)s?|o'clock)\b
          | [ ]?(?i:[ap]\.?m)\b | (?:st|nd|rd|th)?[ ](?:of[ ])?MONTH | [ ](?:CR|DR)\b
        )"""
_MONEY_BEFORE = r"CURRENCY[ ]?\Z"
_MONEY_SCALE = regex.compile(r" ?(?:mm?|b)\b")
# Accounts show a loss in brackets.
_OPENS = r"\([ ]?(?:CURRENCY[ ]?)?\Z"
_CLOSES = r"[ ]?(?:CURRENCY[ ]?)?\)"
_ONLY_CURRENCY = r"\+?(?:CURRENCY[ ]?)?\+?|[ ]CURRENCY"

_NEARBY = 60
_SHOWN = 100


class Number(NamedTuple):
    """A number in a text."""

    written: str
    value: Decimal | None
    """None if there is no one way to read it, as for 3,14 or 10-20."""
    others: tuple[Decimal, ...] = ()
    """What else may be meant: 1,420 is also 1.42, and 42% is also 0.42."""
    is_sure: bool = True
    """False if one of `others` is as likely as `value`."""


def last_number(text: str) -> Number | None:
    r"""The number that a reply ends with. An earlier one in `\boxed{}` has to agree with it."""
    last = _last(_undressed(text))
    start = max(text.rfind(r"\boxed"), text.rfind(r"\fbox"))
    if last is None or start < 0 or not (box := _BOX.match(text, start)):
        return last
    inside = _undressed((box[1] or "")[1:-1])
    boxed = _last(inside)
    if not boxed or boxed.value is None or "!" in inside or len(_NUMBER.findall(inside)) > 1:
        return Number(shortened(box[0], _SHOWN), None)
    if last.value in (None, boxed.value):
        return last
    others = (*boxed.others, last.value, *last.others)
    return Number(f"{last.written} after a boxed {boxed.written}", boxed.value, others, False)


def whole_number(text: str) -> Number | None:
    """The number that the text is, apart from a currency."""
    text = _undressed(text).strip()
    if not (match := _NUMBER.search(text)):
        return None
    around = (text[: match.start()], text[match.end() :])
    return _read(match) if all(map(_pattern(_ONLY_CURRENCY).fullmatch, around)) else None


def lone_number(text: str) -> Decimal | None:
    """The value of a text that is one number, if that has only one reading worth considering.

    A point is a decimal point. A comma is one too, unless it could also group thousands.
    """
    if (number := whole_number(text)) is None:
        return None
    if number.value is None:
        return number.others[0] if number.others else None
    return None if regex.fullmatch(r"\D*\d+,\d+\D*", number.written) else number.value


def _undressed(text: str) -> str:
    # A space that does not break holds the groups of one number together.
    pieces = regex.split(r"(?<=\d)[\xa0\u202f\u2009](?=\d)", text)
    text = "\u202f".join(map(plain, pieces))
    for markup, meaning in _MARKUP:
        text = regex.sub(markup, meaning, text)
    return text


def _last(text: str) -> Number | None:
    if not (matches := deque(_NUMBER.finditer(text), maxlen=1)):
        return None
    match = matches[0]
    number = _read(match)
    before = _EMPHASIS.sub("", text[max(0, match.start() - _NEARBY) : match.start()])
    after = _EMPHASIS.sub("", text[match.end() : match.end() + _NEARBY])
    lead = _pattern(_JOINED_BEFORE).search(before)
    trail = _pattern(_JOINED_AFTER).match(after) or (
        _pattern(_MONEY_BEFORE).search(before) and _MONEY_SCALE.match(after)
    )
    if lead or trail:
        # The lead is shown from the start of its first word.
        shown = regex.sub(r"(?s).*\W", "", before[: lead.start()]) + lead[0] if lead else ""
        return Number((shown + number.written + (trail[0] if trail else "")).strip(), None)
    if (
        number.value
        and not match["sign"]
        and _pattern(_OPENS).search(before)
        and _pattern(_CLOSES).match(after)
    ):
        others = (number.value.copy_negate(), *number.others)
        return Number(f"({number.written})", number.value, others, False)
    return number


def _read(match: "regex.Match[str]") -> Number:
    written = shortened(match[0], _SHOWN)
    digits, scale = match["digits"] or "", _SCALES.get((match["scale"] or "").lower(), 0)
    exponent = (match["exponent"] or "").replace("\u2212", "-")

    def value(point: str) -> Decimal:
        bare = regex.sub(rf"[^\d{point}]", "", digits).replace(",", ".")
        return Decimal("-" * bool(match["sign"]) + bare + exponent)

    english = [value(".")] if _ENGLISH.fullmatch(digits) else []
    readings = english + ([value(",")] if _CONTINENTAL.fullmatch(digits) else [])
    if scale:
        scaled = [reading.scaleb(scale, EXACT) for reading in readings]
        readings = readings + scaled if scale < 0 else scaled + readings
    # "3,14" and "1 420" may each be two numbers. "1.420,5" cannot.
    if english or (readings and "." in digits):
        return Number(written, readings[0], tuple(readings[1:]))
    return Number(written, None, tuple(readings))
