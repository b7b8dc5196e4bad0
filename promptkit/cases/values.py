"""The kinds of value that tests and suites hold, read as leniently as is safe."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import attrs

from promptkit.cases.checks import Check
from promptkit.cases.matching import pattern_mistake
from promptkit.errors import Problem, nearest, suggest
from promptkit.files.fields import (
    ANY,
    TEXT,
    WORD,
    Field,
    Key,
    Keys,
    Shape,
    one_or_more,
)
from promptkit.tools import COMMON_TOOLS

REMARKS = ("debug", "description", "notes")
"""Keys that are known to assert nothing."""
METADATA = "metadata"
"""The key of a test under which its author may write anything."""


class Unenforced(Problem):
    """A warning that a test states something which is not checked. Its trials have no verdict."""


def warn_unenforced(field: Field, message: str, remedy: str) -> None:
    message += ", so the test has no verdict"
    place = field.problem(message, remedy, "warning")
    field.problems.append(Unenforced(**attrs.asdict(place)))


def asserting(keys: Mapping[str, Key]) -> Keys:
    """The keys of a mapping in which any other may be an assertion that nothing would check."""
    return Keys(keys, _warn_of_assertion)


def _warn_of_assertion(key: str, field: Field, known: Collection[str]) -> None:
    if key in REMARKS:
        field.warn("is not an assertion, so it has no effect", "Remove it, or keep it as a note.")
    else:
        warn_unenforced(field, "unknown key", remedy_for_key(key, known))


def remedy_for_key(key: str, known: Collection[str]) -> str:
    closest = f"The nearest known key is {nearest(key, known, cutoff=0)!r}."
    hint = suggest(key, known) if nearest(key, known) else closest
    return f"{hint} A label of your own goes under the test's `{METADATA}`."


def _read_phrase(field: Field) -> str | None:
    """Text to look for, exactly as written."""
    if (phrase := field.text()) == "":
        warn_unenforced(field, "empty text is found everywhere", "Fill it in, or remove it.")
    return phrase or None


def _read_pattern(field: Field) -> str | None:
    if (pattern := _read_phrase(field)) and (error := pattern_mistake(pattern)):
        field.complain(
            f"{pattern!r} is not a regular expression: {error}",
            "Use Python's syntax, with a backslash before a literal ( [ * + or ?.",
        )
    return pattern


def _read_tool(field: Field) -> str | None:
    tool = (field.word() or "").lower()
    if re.search(r"[\s,]", tool):
        field.complain(f"{tool!r} is not the name of one tool", "Write a list: [read, write].")
    # Any name may be a plugin's tool, so only a near miss is worth a word.
    elif tool not in COMMON_TOOLS and (match := nearest(tool, COMMON_TOOLS, cutoff=0.75)):
        field.warn(f"{tool!r} is not a built-in tool", f"Did you mean {match!r}?")
    return tool or None


def clean_path(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))


def take_bounds(
    given: dict[str, Any], parent: Field, low: str, high: str
) -> tuple[int, int | None]:
    """An inclusive range, removed from `given`. Either of the two keys may be missing."""
    least, most = given.pop(low, 0), given.pop(high, None)
    if most is not None and least > most:
        parent[high].complain(f"{most} is less than {low}, {least}", "Swap or correct the two.")
    return least, most


def one(shape: Shape, make: Callable[[Any], Check]) -> Shape:
    """The shape of a key that states one check, or none if its value is false or empty."""
    return shape.then(lambda value: [make(value)] if value else [])


def each(shape: Shape, make: Callable[[Any], Check]) -> Shape:
    """The shape of a key that states a check for each value in its list."""
    return shape.then(lambda values: [*map(make, values)])


def placed(given: Mapping[str, Iterable[Check]], parent: Field) -> list[Check]:
    """The checks that a mapping's keys state, each placed at its key."""
    return [check.at(parent[key]) for key, stated in given.items() for check in stated]


LABEL = Key(ANY.unread, "A label.")
PHRASES = one_or_more(TEXT.read_by(_read_phrase))
PATTERNS = one_or_more(TEXT.read_by(_read_pattern))
TOOL = TEXT.read_by(_read_tool)
TOOLS = one_or_more(TOOL).then(lambda tools: tuple(dict.fromkeys(tools)))
PATHS = one_or_more(WORD.then(clean_path))
