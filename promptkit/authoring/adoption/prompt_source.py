"""The files to adopt: reading them, and saying what a pin on them would not cover."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from promptkit.authoring.adoption.constants import (
    from_format_string,
    read_constant,
    string_constants,
)
from promptkit.compose.frontmatter import find_frontmatter
from promptkit.errors import Problem, PromptkitError, listing, raise_errors
from promptkit.files.text import decode, line_at, split_lines
from promptkit.files.tree import read_file

_CONSTANT = re.compile(r"(.+\.py):([^\W\d][\w.]*)", re.IGNORECASE)
_ASSIGNS_TEXT = re.compile(r"""(?m)^\w+(?:: *[\w\[\].]+)? *= *(?:[\w.]*\(\s*)?[fr]?["']""")
_JINJA_STATEMENT = re.compile(
    r"\{%[-+]?\s*(if|for|include|extends|import|from|set|macro|block|call|filter|with)\b"
    r"[^{}\n]{0,200}?%\}"
)
_FIELD = re.compile(r"(?<!\{)\{[^\W\d]\w*\}")


class PromptSource(NamedTuple):
    """An existing prompt: its frontmatter block, if it has one, and the rest."""

    path: Path
    data: bytes
    """The whole file, as it was read."""
    block: str
    body: str
    constant: str | None = None
    """The name of the Python constant that `body` is."""
    variables: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Path) -> "PromptSource":
        """A file, or with `FILE.py:NAME`, a constant in it."""
        named = _CONSTANT.fullmatch(str(path))
        file = Path(named[1]) if named else path
        if (data := read_file(file, str(file))) is None:
            raise PromptkitError(Problem("no such file", "Check the path.", file=str(file)))
        text = read_constant(data, named[2], str(file)) if named else decode(data, str(file))
        if not text:
            message = f"{named[2] if named else 'the file'} is empty"
            raise PromptkitError(Problem(message, "Name a prompt.", file=str(file)))
        if named:
            return cls(file, data, "", text, named[2])
        found = find_frontmatter(text)
        return cls(file, data, found.block, found.body) if found else cls(file, data, "", text)

    @property
    def label(self) -> str:
        return f"{self.path}:{self.constant}" if self.constant else str(self.path)

    @property
    def stem(self) -> str:
        """What a variant that is made from it is called."""
        return self.constant.lower() if self.constant else self.path.stem

    def as_format_string(self) -> "PromptSource":
        body, variables = from_format_string(self.body, self.label)
        return self._replace(body=body, variables=variables)

    def frontmatter(self) -> dict[str, Any]:
        """The block's values. Raises if it is not valid YAML."""
        if (found := find_frontmatter(self.block)) is None:
            return {}
        document = found.fields(str(self.path))
        raise_errors(document.problems)
        return document.data() or {}

    def line_at(self, offset: int) -> int:
        """The line of the file that holds this character of the body."""
        return self.block.count("\n") + line_at(self.body, offset)

    def body_lines(self, file_lines: Sequence[int]) -> list[int]:
        """Line numbers of the file as 0-based lines of the body."""
        first = self.line_at(0)
        last = first + len(split_lines(self.body)) - 1
        raise_errors(
            Problem(
                f"cannot cut at line {line}: the prompt is lines {first} to {last}",
                "Give the lines of the file on which fragments should start.",
                file=self.label,
            )
            for line in file_lines
            if not first <= line <= last
        )
        return [line - first for line in file_lines]

    def uncovered(self) -> Iterator[Problem]:
        """A warning wherever the model would get other text than the pin holds."""
        if self.constant is None and (names := self._python_constants()) is not None:
            others = f" It also has {listing(names[1:])}." if names[1:] else ""
            yield self._warning(
                "is Python source: the pin would cover the code, and not the text that it builds "
                "for the model",
                f"Adopt a constant in it, as {self.path}:{names[0] if names else 'NAME'}.{others}",
            )
        if statement := _JINJA_STATEMENT.search(self.body):
            yield self._warning(
                f"has Jinja statements, such as `{statement[0]}`: the pin would cover the "
                "template, and not the branches taken, the values or the files that it includes",
                "promptkit keeps them as text. To pin what the model gets, write a profile for "
                "each case.",
                None if self.constant else self.line_at(statement.start()),
            )

    def unread_fields(self) -> list[str]:
        """What looks like the fields of a format string, in a constant."""
        return list(dict.fromkeys(_FIELD.findall(self.body))) if self.constant else []

    def _python_constants(self) -> list[str] | None:
        if self.path.suffix.lower() == ".py":
            return string_constants(self.body) or []
        return string_constants(self.body) if _ASSIGNS_TEXT.search(self.body) else None

    def _warning(self, message: str, remedy: str, line: int | None = None) -> Problem:
        return Problem(message, remedy, file=self.label, line=line, severity="warning")
