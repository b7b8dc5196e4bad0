"""What a Jinja prompt has besides its text: its options, and the files that it reaches.

Jinja2 is not imported here, so that a prompt which is no template never pays for it.
"""

import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from promptkit.errors import Problem
from promptkit.files.fields import FLAG, TEXT, Field, Key, Keys, either
from promptkit.files.tree import File

_LINE_BREAK = r"\r\n|\r|\n"


class Options(NamedTuple):
    """All that decides how a source is rendered."""

    trim_blocks: bool = False
    lstrip_blocks: bool = False
    keep_trailing_newline: bool = False
    strip_source: bool = False
    strict: bool = True

    def changed(self) -> dict[str, bool]:
        """Those that are not at their defaults. So a new option moves no pin."""
        return {k: v for k, v in self._asdict().items() if v != self._field_defaults[k]}


class Template(NamedTuple):
    """How a prompt is rendered, and all that rendering may read."""

    options: Options = Options()
    root: str = ""
    """The folder from which includes are named. Empty until it is known."""
    files: tuple[File, ...] = ()
    """What it includes, extends or imports, sorted, by their paths from `root`."""

    def path_of(self, name: str) -> str:
        """From the project's root."""
        return posixpath.normpath(posixpath.join(self.root, name))


class Piece(NamedTuple):
    """A stretch of a template's source, and where it is written."""

    text: str
    file: str
    first_line: int = 1


class Source(NamedTuple):
    """The pieces that Jinja gets as one template."""

    pieces: Sequence[Piece]
    options: Options

    @property
    def text(self) -> str:
        text = "".join(piece.text for piece in self.pieces)
        return text.strip() if self.options.strip_source else text

    def problem(self, line: int, message: str, remedy: str) -> Problem:
        """At the place in the pieces of a line that Jinja names."""
        whole = "".join(piece.text for piece in self.pieces)
        if self.options.strip_source:
            line += len(re.findall(_LINE_BREAK, whole[: len(whole) - len(whole.lstrip())]))
        for piece in self.pieces:
            lines = re.split(_LINE_BREAK, piece.text)
            # A piece's last line goes on in the next piece, and may have none of Jinja's marks.
            if line < len(lines) or (line == len(lines) and "{" in lines[-1]):
                break
            if piece is not self.pieces[-1]:
                line -= len(lines) - 1
        return Problem(message, remedy, file=piece.file, line=piece.first_line + line - 1)


def read_path(field: Field) -> str | None:
    if (path := field.text()) and re.search(r"^[/~]|^\w:|[\\\x00-\x1f]", path):
        field.complain(f"{path!r} is not a relative path", "Write it from the root, with /.")
    return path and posixpath.normpath(path)


def _read_jinja(field: Field) -> Template | bool | None:
    if not field.is_mapping:
        return field.flag() and Template()
    given = _KEYS.read(field)
    root = given.pop("root", "")
    return Template(Options(**given), root)


_KEYS = Keys(
    {
        "trim_blocks": Key(FLAG, "Drop the first line break after a block tag."),
        "lstrip_blocks": Key(FLAG, "Drop the spaces and tabs in front of a block tag."),
        "keep_trailing_newline": Key(FLAG, "Keep the last line break of a template."),
        "strip_source": Key(FLAG, "Strip white space from both ends before Jinja reads it."),
        "strict": Key(FLAG, "With false, a missing value prints as nothing."),
        "root": Key(TEXT.read_by(read_path), "The folder from which includes are named."),
    }
)
JINJA = Key(either(FLAG, _KEYS.shape, read=_read_jinja), "Render with Jinja2: true, or options.")
