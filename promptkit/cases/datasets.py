"""Data sets: the rows of a CSV, TSV or JSONL file, and filling one into a test."""

import _csv
import csv
import io
import itertools
import json
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import regex

from promptkit.errors import Problem, PromptkitError, listing, suggest
from promptkit.files.fields import Field
from promptkit.files.text import BOM, sha256, unique_keys
from promptkit.files.tree import read_text, show_path

MAX_ROWS = 100_000

_PLACEHOLDER = re.compile(r"\{\{[ \t]*([^{}\n]*?[^{}\s])[ \t]*\}\}")
_SINGLE_BRACES = re.compile(r"(?<![{$])\{[ \t]*(\w[\w ]*)\}(?!\})")
_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 20
_ID = "id"


class Row(Mapping[str, str]):
    """A row's cells as text, by column. Letter case, and a space for `_`, make no difference."""

    def __init__(self, cells: dict[str, str], file: str, line: int, separator: str = "") -> None:
        self._cells = cells
        self.file = file
        self.line = line
        self.separator = separator

    def __getitem__(self, column: str) -> str:
        return self._cells[_folded(column)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

    @property
    def content(self) -> list[tuple[str, str]]:
        """The cells that are filled, in an order that does not depend on the file's."""
        return sorted((column, cell) for column, cell in self._cells.items() if cell)

    @property
    def id(self) -> str:
        """Its `id` cell, else a hash of its content."""
        return self._cells.get(_ID) or sha256(json.dumps(self.content))[:10]

    def problem(self, message: str, remedy: str) -> Problem:
        return Problem(message, remedy, file=self.file, line=self.line)


def columns_used(document: Field) -> list[str]:
    """The names in the test's `{{ column }}` placeholders."""
    names = (name for field in document.leaves() for name in _placeholders(field))
    return list(dict.fromkeys(map(_folded, names)))


def fields_with_columns(document: Field) -> list[Field]:
    return [field for field in document.leaves() if _placeholders(field)]


def unfilled_columns(document: Field, row: Row) -> Iterator[Problem]:
    """A warning for each `{column}`, which is how `str.format` and other eval tools write one."""
    for field in document.leaves():
        for name in map(str.strip, _SINGLE_BRACES.findall(field.text() or "")):
            if name in row:
                remedy = f"For the cell, write {{{{ {name} }}}}."
                yield field.problem(f"{{{name}}} is not filled in", remedy, "warning")


def empty_cells(fields: Iterable[Field], row: Row) -> Iterator[Problem]:
    """An error for each empty cell that one of these assertions uses."""
    for field in fields:
        for column in _placeholders(field):
            if not row[column].strip():
                message = f"the cell of {column!r} is empty, so {field.key} would not check it"
                yield row.problem(message, "Fill it in, or remove the row.")


def read_rows(path: Path, columns: Collection[str]) -> tuple[list[Row], list[Problem]]:
    """The rows, and warnings. Raises if one of `columns` is missing, or if an id is repeated."""
    file, text = show_path(path), read_text(path).removeprefix(BOM)
    is_json = path.suffix.lower() in (".jsonl", ".ndjson")
    rows: dict[str, Row] = {}
    warnings = []
    for row in (_json_rows if is_json else _table_rows)(text, file, columns):
        if (first := rows.setdefault(row.id, row)) is not row:
            if row.get(_ID):
                message = f"the id {row.id!r} is on line {first.line} too"
                raise PromptkitError(row.problem(message, "Give each row an id of its own."))
            message, remedy = f"repeats line {first.line}, and runs once", "Remove one of the two."
            warnings.append(Problem(message, remedy, file=file, line=row.line, severity="warning"))
        if len(rows) > MAX_ROWS:
            message = f"over the limit of {MAX_ROWS:,} rows"
            raise PromptkitError(row.problem(message, "Split the file between several tests."))
    if not rows:
        raise PromptkitError(Problem("has no rows", "Add one for each test.", file=file))
    return list(rows.values()), warnings


def filled(document: Field, row: Row) -> Field:
    """The test with the row's cells in its placeholders. A cell is text, wherever it lands."""

    def fill(key: str, text: str) -> str | None:
        if "{{" not in text:
            return None
        return _PLACEHOLDER.sub(lambda found: _as_text(row, key, text, found), text)

    return document.rewritten(fill)


def _placeholders(field: Field) -> list[str]:
    return _PLACEHOLDER.findall(field.text() or "")


def _as_text(row: Row, key: str, template: str, found: re.Match[str]) -> str:
    cell = row[found[1]]
    if key in ("matches", "mustMatch", "denyPatterns", "approvePatterns", "pattern"):
        return regex.escape(cell)
    if key in ("verify", "run"):
        return _shell_word(row, cell, before=template[: found.start()])
    if key == "number" and row.separator == ";" and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell):
        message = f"{cell} is ambiguous: with semicolons, a point often groups thousands"
        raise PromptkitError(row.problem(message, "Leave out the point, or add a fourth decimal."))
    return cell


def _shell_word(row: Row, cell: str, *, before: str) -> str:
    """The cell, quoted so that it stays text inside whichever quotes are open at its place."""
    if not re.search(r"<<|`|\$[('{]|\\$|(?:^|\s)#", before):
        for quote in ("", "'", '"'):
            with suppress(ValueError):
                shlex.split(before + quote)
                return quote + shlex.quote(cell) + quote
    message = "a cell cannot be kept as text after a substitution, here-document or comment"
    raise PromptkitError(row.problem(message, "Pass it as an argument of a script in `verify`."))


def _table_rows(text: str, file: str, columns: Collection[str]) -> Iterator[Row]:
    separator, header_line, header = _find_header(text, file, columns)
    reader = _reader(text, separator, strict=True)
    end = 0
    try:
        for cells in reader:
            line, end = end + 1, reader.line_num
            cells[:] = map(str.strip, cells)
            if line <= header_line or not any(cells) or _is_header(cells, header):
                continue
            named = itertools.zip_longest(header, cells[: len(header)], fillvalue="")
            row = Row({column: cell for column, cell in named if column}, file, line, separator)
            if any(cells[len(header) :]):
                message = f"has {len(cells)} cells, and the header has {len(header)}"
                remedy = f"Put a cell that holds {separator!r} in double quotes."
                raise PromptkitError(row.problem(message, remedy))
            yield row
    except csv.Error as error:
        remedy = 'Put a cell that holds a quote in double quotes, and write its own as "".'
        raise PromptkitError(Problem(str(error), remedy, file=file, line=end + 1)) from None


def _find_header(text: str, file: str, columns: Collection[str]) -> tuple[str, int, list[str]]:
    """The separator, line and cells of the header: the line that has most of `columns`."""
    start = "\n".join(text.split("\n", _LINES_ABOVE_HEADER)[:_LINES_ABOVE_HEADER])
    preferred = "\t" if file.lower().endswith((".tsv", ".tab")) else ","
    candidates = [(preferred, 1, list[str]())]
    for separator in dict.fromkeys(preferred + _SEPARATORS):
        reader = _reader(start, separator, strict=False)
        with suppress(csv.Error):
            candidates += [(separator, reader.line_num, [*map(_folded, row)]) for row in reader]
    separator, line, header = max(
        candidates, key=lambda found: (len({*columns} & {*found[2]}), len({*found[2]} - {""}))
    )
    while header and not header[-1]:
        header.pop()
    _require(columns, header, file, line)
    if twice := [column for column in (*columns, _ID) if header.count(column) > 1]:
        message = f"has the column {listing(twice)} twice"
        raise PromptkitError(Problem(message, "Rename one of the two.", file=file, line=line))
    return separator, line, header


def _reader(text: str, separator: str, *, strict: bool) -> "_csv.Reader":
    lines = io.StringIO(text, newline=None)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _is_header(cells: list[str], header: list[str]) -> bool:
    """Files that were joined together each bring their own."""
    return len(cells) >= len(header) and all(map(lambda c, name: _folded(c) == name, cells, header))


def _json_rows(text: str, file: str, columns: Collection[str]) -> Iterator[Row]:
    for line, written in enumerate(text.split("\n"), 1):
        if not (written := written.removeprefix(BOM).strip()):
            continue
        try:
            values = json.loads(written, object_pairs_hook=unique_keys)
            cells = unique_keys([(_folded(key), _cell(value)) for key, value in values.items()])
        except (ValueError, RecursionError, AttributeError) as error:
            reason = f": {getattr(error, 'msg', error)}" if isinstance(error, ValueError) else ""
            remedy = "Write each row as one JSON object on a line of its own."
            problem = Problem(f"is not a JSON object{reason}", remedy, file=file, line=line)
            raise PromptkitError(problem) from None
        _require(columns, cells, file, line)
        yield Row(cells, file, line)


def _cell(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    # JSON can carry half of a surrogate pair, and UTF-8 cannot.
    return "" if value is None else text.encode(errors="replace").decode()


def _require(columns: Collection[str], found: Collection[str], file: str, line: int) -> None:
    if missing := [column for column in columns if column not in found]:
        message = f"has no column {listing(map(repr, missing))}, which the test uses"
        remedy = suggest(missing[0], [*filter(None, found)]) if any(found) else "Add a header row."
        raise PromptkitError(Problem(message, remedy, file=file, line=line))


def _folded(column: str) -> str:
    return "_".join(column.removeprefix(BOM).casefold().split())
