"""Agent settings: cutting their block from a file, and laying one over another."""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from promptkit.errors import Problem, PromptkitError, raise_errors
from promptkit.files import yaml
from promptkit.files.fields import Field
from promptkit.files.text import compact_json, line_at, sha256

_OPENING = re.compile(r"\ufeff?---[ \t]*\r?\n")
_FENCE = re.compile(r"^---[ \t]*(?:\r?\n|\Z)", re.MULTILINE)


class Frontmatter(NamedTuple):
    """A file that starts with a block. The four pieces, joined, are the file."""

    opening: str
    yaml: str
    closing: str
    body: str

    @property
    def block(self) -> str:
        return self.opening + self.yaml + self.closing

    def fields(self, file: str) -> Field:
        return Field.parse(self.yaml, file, first_line=2)


def find_frontmatter(text: str) -> Frontmatter | None:
    """The block that opens on line 1, behind a BOM if there is one."""
    opening = _OPENING.match(text)
    closing = opening and _FENCE.search(text, opening.end())
    if not opening or not closing:
        return None
    yaml = text[opening.end() : closing.start()]
    return Frontmatter(opening[0], yaml, closing[0], text[closing.end() :])


def require_frontmatter(text: str, file: str) -> Frontmatter:
    """As `find_frontmatter`, but raises with the reason why there is none."""
    if found := find_frontmatter(text):
        return found
    line = 1
    fence = _FENCE.search(text)
    if _OPENING.match(text):
        message, remedy = "the frontmatter is never closed", "End it with a line of `---`."
    elif fence and re.compile(r"(?:\s*#.*\n)*\s*[\w-]+:").match(text, fence.end()):
        line = line_at(text, fence.start())
        message = "text or a blank line stands above the frontmatter"
        remedy = "Move it below the block: the opening `---` must be line 1."
    elif re.match(r"\ufeff?---\r", text):
        message, remedy = "lines end in a lone CR", "Save the file with LF or CRLF line endings."
    else:
        message, remedy = "no frontmatter", "Start the file with `---`, its keys, and `---` again."
    raise PromptkitError(Problem(message, remedy, file=file, line=line))


class Settings(NamedTuple):
    """Settings that can always be pinned, even where they cannot be read."""

    canonical: str = "{}"
    """What is hashed: the values as JSON, or the bytes of a header that is not valid YAML."""
    verbatim: str | None = ""
    """The header's own bytes, unless a variant was laid over it."""
    unreadable: tuple[Problem, ...] = ()
    mended: str | None = None
    """The values as JSON, if the header only lacks quotes, which some hosts do without."""

    @property
    def sha256(self) -> str:
        return sha256(self.canonical)

    def values(self) -> dict[str, Any]:
        raise_errors(self.unreadable if self.mended is None else ())
        values: dict[str, Any] = json.loads(self.mended or self.canonical)
        return values

    def text(self, key: str) -> str:
        """A setting that is text, or "". As in hosts, its line will do in invalid YAML."""
        if self.mended or not self.unreadable:
            return value.strip() if isinstance(value := self.values().get(key), str) else ""
        line = re.search(rf"(?m)^{key}:(.*)", self.canonical)
        return line[1].strip().strip("\"'") if line else ""

    def block(self) -> str:
        return settings_block(self.values()) if self.verbatim is None else self.verbatim

    def overlaid(self, overrides: dict[str, Any], *, without: Iterable[str]) -> "Settings":
        """With top-level keys replaced whole, and null ones and those of `without` removed."""
        if self.unreadable:
            return Settings(self.canonical + compact_json(overrides), None, self.unreadable)
        removed = {key for key, value in overrides.items() if value is None}.union(without)
        merged = self.values() | overrides
        return Settings(compact_json({k: v for k, v in merged.items() if k not in removed}), None)


def read_header(text: str, file: str, *, mend: bool = False) -> Settings:
    """The settings in a header fragment, which is one frontmatter block and nothing else.

    With `mend`, a value that only lacks its quotes is read as if it had them.
    """
    frontmatter = require_frontmatter(text, file)
    if stray := frontmatter.body.lstrip():
        raise PromptkitError(
            Problem(
                "text follows the header's closing `---`, and would reach no prompt",
                "Move it into a fragment.",
                file=file,
                line=line_at(text, len(text) - len(stray)),
            )
        )
    try:
        document = frontmatter.fields(file)
    except PromptkitError as error:
        return Settings(frontmatter.block, frontmatter.block, error.problems)
    values = compact_json(document.data() or {})
    if problems := tuple(document.problems):
        mend = mend and all(problem.remedy.startswith(yaml.QUOTE) for problem in problems)
        return Settings(frontmatter.block, frontmatter.block, problems, values if mend else None)
    return Settings(values, frontmatter.block)


def settings_block(values: dict[str, Any]) -> str:
    return f"---\n{yaml.dump(values)}---\n" if values else ""
