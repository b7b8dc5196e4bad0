"""Agent settings: a header's, with a variant's laid over them."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from promptkit.compose.frontmatter import require_frontmatter
from promptkit.errors import Problem, PromptkitError, raise_errors
from promptkit.files import yaml
from promptkit.files.text import compact_json, line_at, sha256


class Settings(NamedTuple):
    """Settings that can always be pinned, even where they cannot be read."""

    canonical: str = "{}"
    """What is hashed: the values as JSON, or the bytes of a header that is not valid YAML."""
    verbatim: str | None = ""
    """The header's own bytes, unless a variant was laid over it."""
    unreadable: tuple[Problem, ...] = ()

    @property
    def sha256(self) -> str:
        return sha256(self.canonical)

    def values(self) -> dict[str, Any]:
        raise_errors(self.unreadable)
        values: dict[str, Any] = json.loads(self.canonical)
        return values

    def block(self) -> str:
        return settings_block(self.values()) if self.verbatim is None else self.verbatim

    def overlaid(self, overrides: dict[str, Any], *, without: Iterable[str]) -> "Settings":
        """With top-level keys replaced whole, and null ones and those of `without` removed."""
        if self.unreadable:
            return Settings(self.canonical + compact_json(overrides), None, self.unreadable)
        removed = {key for key, value in overrides.items() if value is None}.union(without)
        merged = self.values() | overrides
        return Settings(compact_json({k: v for k, v in merged.items() if k not in removed}), None)


def read_header(text: str, file: str) -> Settings:
    """The settings in a header fragment, which is one frontmatter block and nothing else."""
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
        raise_errors(document.problems)
    except PromptkitError as error:
        return Settings(frontmatter.block, frontmatter.block, error.problems)
    return Settings(compact_json(document.data() or {}), frontmatter.block)


def settings_block(values: dict[str, Any]) -> str:
    return f"---\n{yaml.dump(values)}---\n" if values else ""
