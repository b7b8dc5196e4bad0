"""Rules about frontmatter: whether every reader gets the same from it."""

import datetime
import re
import reprlib
from collections.abc import Iterator
from typing import Any

import yaml

from promptkit.authoring.linting.codes import LintFinding, finding
from promptkit.compose.header import require_frontmatter
from promptkit.errors import PromptkitError, raise_errors
from promptkit.files.text import BOM

_MUST_BE_TEXT = ("name", "description")
_LONGEST_REMEDY = 200


def opens_with_keys(text: str) -> bool:
    """Whether it is meant to have frontmatter, and does not just start with a ruled line."""
    return bool(re.match(r"\ufeff?\s*+---[ \t\r]*\n(?:\s*+#.*)*+\s*+[\w-]+:", text))


def check_frontmatter(text: str, shown: str) -> Iterator[LintFinding]:
    """Whether a file's frontmatter is valid, and the same to python-frontmatter as to us."""
    import frontmatter

    if shown.endswith(".mdc"):
        # Cursor reads its globs itself, and writes them unquoted.
        text = re.sub(r"(?m)^globs:[ \t]*[^\s\[].*", "globs:", text, count=1)
    try:
        block = require_frontmatter(text, shown)
        fields = block.fields(shown)
        raise_errors(fields.problems)
    except PromptkitError as error:
        problem = error.problems[0]
        message = f"{problem.message}; a host may skip the file, or drop its restrictions"
        remedy = problem.remedy
        if len(remedy) > _LONGEST_REMEDY and remedy.startswith("Quote the value"):
            remedy = "Quote the value, or write `|-` in its place and indent it on the next line."
        yield finding("invalid-frontmatter", message, remedy, shown, problem.line)
        return
    ours = fields.data() or {}
    if text.startswith(BOM):
        message = "behind its byte order mark, python-frontmatter finds no frontmatter"
        if ours and not frontmatter.parse(block.block)[0]:
            yield finding("ambiguous-frontmatter", message, "Save it without a BOM.", shown, 1)
    try:
        theirs = frontmatter.parse(block.block.removeprefix(BOM))[0]
    except (yaml.YAMLError, ValueError) as error:
        message = f"python-frontmatter cannot read it: {getattr(error, 'problem', error)}"
        yield finding("ambiguous-frontmatter", message, "Quote the value.", shown, 1)
        return
    for key, own, other in _differences(ours, theirs, ""):
        message = f"{key} is {own} here, but {other} to YAML 1.1 readers like python-frontmatter"
        line = fields[re.split(r"[.\[]", key)[0]].line
        remedy = "Quote it, or write true, false or a plain number."
        yield finding("ambiguous-frontmatter", message, remedy, shown, line)


def _differences(ours: Any, theirs: Any, key: str) -> Iterator[tuple[str, str, str]]:
    """Each value that differs: its key, and how each reader has it."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        named = {str(name): value for name, value in theirs.items()}
        for name, value in ours.items():
            inner = f"{key}.{name}" if key else name
            if name in named:
                yield from _differences(value, named[name], inner)
            elif name == "on" and isinstance(value, dict):
                continue  # GitHub's workflows start so, and GitHub reads it as a key.
            elif name not in ("true", "false", "null"):
                yield inner, "a key", "missing or not text"
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from _differences(*pair, f"{key}[{index}]")
    elif type(theirs) is datetime.date and str(theirs) == ours and key not in _MUST_BE_TEXT:
        return  # It names the same day to both, and prints the same.
    elif repr(ours) != repr(theirs):
        yield key, reprlib.repr(ours), reprlib.repr(theirs)
