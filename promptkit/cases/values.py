"""The kinds of value that tests and suites hold, read as leniently as is safe."""

import posixpath
import re
from collections.abc import Collection

import attrs

from promptkit.cases.patterns import pattern_mistake
from promptkit.errors import Problem, nearest, suggest
from promptkit.files.fields import Field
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


def read_assertions(field: Field, known: Collection[str]) -> dict[str, Field]:
    """A mapping's known entries, where any other may be an assertion that nothing would check."""
    entries = field.entries()
    for key, entry in entries.items():
        if key in REMARKS and key not in known:
            entry.warn(
                "is not an assertion, so it has no effect", "Remove it, or keep it as a note."
            )
        elif key not in known:
            warn_unenforced(entry, "unknown key", remedy_for_key(key, known))
    return {key: entry for key, entry in entries.items() if key in known}


def remedy_for_key(key: str, known: Collection[str]) -> str:
    closest = f"The nearest known key is {nearest(key, known, cutoff=0)!r}."
    hint = suggest(key, known) if nearest(key, known) else closest
    return f"{hint} A label of your own goes under the test's `{METADATA}`."


def read_keys(field: Field, known: Collection[str]) -> dict[str, Field]:
    """A mapping's known entries. Any other is a warning: other tools read these files too."""
    entries = field.entries()
    for key, entry in entries.items():
        if key not in known:
            entry.warn("unknown key, so it has no effect", suggest(key, known))
    return {key: entry for key, entry in entries.items() if key in known}


def one_or_more(field: Field) -> list[Field]:
    """A list's items. A lone value is a list of one."""
    if field.is_list:
        return field.items()
    return [field] if field else []


def read_word(field: Field) -> str | None:
    """Text without the space around it; None if that leaves nothing."""
    return (field.text() or "").strip() or None


def read_required(parent: Field, key: str, example: str) -> str | None:
    word = read_word(parent[key])
    if word is None and not (parent[key].is_list or parent[key].is_mapping):
        parent.complain(f"has no `{key}`", f"Add `{key}: {example}`.")
    return word


def read_phrases(field: Field) -> tuple[str, ...]:
    """Text to look for, exactly as written."""
    phrases = []
    for item in one_or_more(field):
        if phrase := item.text():
            phrases.append(phrase)
        elif phrase is not None:
            warn_unenforced(item, "empty text is found everywhere", "Fill it in, or remove it.")
    return tuple(phrases)


def read_tools(field: Field) -> tuple[str, ...]:
    tools = []
    for item in one_or_more(field):
        tool = (read_word(item) or "").lower()
        if re.search(r"[\s,]", tool):
            item.complain(f"{tool!r} is not the name of one tool", "Write a list: [read, write].")
        # Any name may be a plugin's tool, so only a near miss is worth a word.
        elif tool not in COMMON_TOOLS and (match := nearest(tool, COMMON_TOOLS, cutoff=0.75)):
            item.warn(f"{tool!r} is not a built-in tool", f"Did you mean {match!r}?")
        tools.append(tool)
    return tuple(dict.fromkeys(filter(None, tools)))


def read_paths(field: Field) -> tuple[str, ...]:
    return tuple(clean_path(path) for item in one_or_more(field) if (path := read_word(item)))


def clean_path(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))


def read_patterns(field: Field) -> tuple[str, ...]:
    patterns = read_phrases(field)
    for pattern in patterns:
        if error := pattern_mistake(pattern):
            field.complain(
                f"{pattern!r} is not a regular expression: {error}",
                "Use Python's syntax, with a backslash before a literal ( [ * + or ?.",
            )
    return patterns


def read_bounds(parent: Field, low: str, high: str) -> tuple[int, int | None]:
    """An inclusive range from two keys, either of which may be missing."""
    least, most = parent[low].integer() or 0, parent[high].integer()
    if most is not None and least > most:
        parent[high].complain(f"{most} is less than {low}, {least}", "Swap or correct the two.")
    return least, most
