"""Regular expressions that users and models write, which may take for ever to match."""

import unicodedata

import regex

from promptkit.errors import Problem, PromptkitError

PATTERN_SECONDS = 1


def pattern_mistake(pattern: str) -> str | None:
    """Why the pattern cannot be used, if it cannot."""
    try:
        regex.compile(pattern)
    except (regex.error, OverflowError, RecursionError) as error:
        return str(error)
    return None


def is_found(pattern: str, text: str) -> bool:
    """Whether the pattern matches anywhere in `text`. Raises if finding out takes too long."""
    pattern, text = unicodedata.normalize("NFC", pattern), unicodedata.normalize("NFC", text)
    try:
        return regex.search(pattern, text, timeout=PATTERN_SECONDS) is not None
    except TimeoutError:
        message = f"the pattern {pattern} took over {PATTERN_SECONDS} s"
        remedy = "Simplify it. A repeat inside a repeat, as in (a+)+, is the usual cause."
        raise PromptkitError(Problem(message, remedy)) from None
