"""Data sets: the rows of a CSV, TSV, JSON or JSONL file."""

import csv
import io
import itertools
import json
import re
import threading
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from promptkit.cases.decimals import dump_json, exact_number
from promptkit.errors import Problem, PromptkitError, listing, suggest
from promptkit.files.text import BOM, line_at, sha256, unique_keys
from promptkit.files.tree import read_text, show_path

MAX_ROWS = 100_000

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 20
_ID = "id"
_CSV_LIMIT = threading.Lock()
_QUOTING = 'Put a cell that holds a quote in double quotes, and write its own as "".'
_ESCAPE = re.compile(r"(?i)(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w")
_GAP = re.compile(rf"[\s{BOM}]*")
# Python writes a missing number as NaN.
_JSON = json.JSONDecoder(
    object_pairs_hook=unique_keys,
    parse_float=exact_number,
    parse_constant=lambda word: None if word == "NaN" else word,
)


class Row(Mapping[str, str]):
    """A row's cells as text, by column. Letter case, and a space for `_`, make no difference."""

    def __init__(self, values: dict[str, Any], file: str, line: int, separator: str = "") -> None:
        self.written = values
        """With their JSON types, by the file's own names for the columns."""
        self._values = {folded(column): value for column, value in values.items()}
        self._cells = {column: _as_text(value) for column, value in self._values.items()}
        self.file = file
        self.line = line
        self.separator = separator

    def __getitem__(self, column: str) -> str:
        return self._cells[folded(column)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

    @property
    def is_typed(self) -> bool:
        """Whether it is from JSON. The cells of a table are all text."""
        return not self.separator

    def value(self, column: str) -> Any:
        """The cell with its JSON type."""
        return self._values[folded(column)]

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


class _Record(NamedTuple):
    """A table's row as it is parsed. A quoted cell can make it several lines long."""

    line: int
    lines: list[str]
    cells: list[str]


def read_rows(path: Path, columns: Collection[str]) -> tuple[list[Row], list[Problem]]:
    """The rows, and warnings. Raises if one of `columns` is missing, or if an id is repeated."""
    file, text = show_path(path), read_text(path).removeprefix(BOM)
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    rows: dict[str, Row] = {}
    warnings: list[Problem] = []
    read = (
        _json_rows(text, file, columns) if is_json else _table_rows(text, file, columns, warnings)
    )
    for row in read:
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


def _table_rows(
    text: str, file: str, columns: Collection[str], warnings: list[Problem]
) -> Iterator[Row]:
    separator, first, header = _find_header(text, file, columns)
    # In prose a space follows a comma. Between cells it does only if it does in the header.
    is_spaced = separator == "\t" or f"{separator} " in first.lines[0]
    in_prose = "" if is_spaced else "(?! )"
    # With two columns, a line such as "Hello," would be a row that has an empty cell.
    boundary = re.compile(re.escape(separator) + in_prose + r"(?!\n)" * (len(header) == 2))
    for line, lines, cells in _records(text, separator, file, strict=True):
        if line < first.line:
            continue
        least = min(len(header), max(2, len(cells)))
        if len(lines) > 1 and _look_like_rows(lines, boundary, least, len(first.cells)):
            message = f"a quote joins lines {line} to {line + len(lines) - 1}, which look like rows"
            remedy = f"{_QUOTING} If they are one row, save the data set as JSONL."
            if len(header) > 1 or not file.lower().endswith(".csv"):
                raise PromptkitError(Problem(message, remedy, file=file, line=line))
            # In a CSV file of one column, that is also just how a cell of several lines is written.
            warnings.append(Problem(message, remedy, file=file, line=line, severity="warning"))
        if line == first.line or not any(cells) or _is_header(cells, header):
            continue
        named = itertools.zip_longest(first.cells, cells[: len(header)], fillvalue="")
        row = Row({column: cell for column, cell in named if column}, file, line, separator)
        if any(cells[len(header) :]):
            message = f"has {len(cells)} cells, and the header has {len(header)}"
            remedy = f"Put a cell that holds {separator!r} in double quotes."
            raise PromptkitError(row.problem(message, remedy))
        yield row


def _look_like_rows(lines: list[str], boundary: re.Pattern[str], least: int, most: int) -> bool:
    """Whether the first line and most of the others would each be a row, but for the quotes."""
    counts = [len(boundary.split(line)) for line in lines if line.strip()]
    first, *rest = (least <= count <= most for count in counts)
    return first and 2 * sum(rest) >= len(rest)


def _find_header(text: str, file: str, columns: Collection[str]) -> tuple[str, _Record, list[str]]:
    """The separator, record and columns of the header: the row that has most of `columns`."""
    start = "".join(itertools.islice(io.StringIO(text, newline=None), _LINES_ABOVE_HEADER))
    preferred = "\t" if file.lower().endswith((".tsv", ".tab")) else ","
    candidates = [(preferred, _Record(1, [""], []), list[str]())]
    candidates += [
        (separator, record, [*map(folded, record.cells)])
        for separator in dict.fromkeys(preferred + _SEPARATORS)
        for record in _records(start, separator, file, strict=False)
    ]
    separator, record, header = max(
        candidates, key=lambda found: (len({*columns} & {*found[2]}), len({*found[2]} - {""}))
    )
    while header and not header[-1]:
        header.pop()
    _require(columns, header, file, record.line)
    if twice := [column for column in (*columns, _ID) if header.count(column) > 1]:
        message, remedy = f"has the column {listing(twice)} twice", "Rename one of the two."
        raise PromptkitError(Problem(message, remedy, file=file, line=record.line))
    return separator, record, header


def _records(text: str, separator: str, file: str, *, strict: bool) -> Iterator[_Record]:
    lines = io.StringIO(text, newline=None).readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    while True:
        start = reader.line_num
        # The limit on a cell's length is the whole process's, so it is raised only for a moment.
        with _CSV_LIMIT:
            limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))
            try:
                cells = next(reader, None)
            except csv.Error as error:
                problem = Problem(str(error), _QUOTING, file=file, line=start + 1)
                raise PromptkitError(problem) from None
            finally:
                csv.field_size_limit(limit)
        if cells is None:
            return
        yield _Record(start + 1, lines[start : reader.line_num], [*map(str.strip, cells)])


def _is_header(cells: list[str], header: list[str]) -> bool:
    """Files that were joined together each bring their own."""
    return len(cells) >= len(header) and all(map(lambda c, name: folded(c) == name, cells, header))


def _json_rows(text: str, file: str, columns: Collection[str]) -> Iterator[Row]:
    """The objects of one array, or objects that follow each other."""
    # JSON can carry half of a surrogate pair, and UTF-8 cannot.
    text = _ESCAPE.sub(lambda found: found[1] or "?", text)
    start, line, counted = _after_gap(text, 0), 1, 0
    try:
        if is_array := text.startswith("[", start):
            json.loads(text[start:])
            start = _after_gap(text, start + 1)
        while start < len(text) and not (is_array and text[start] == "]"):
            line, counted = line + text.count("\n", counted, start), start
            values, end = _JSON.raw_decode(text, start)
            if not isinstance(values, dict):
                raise ValueError(f"it starts with {text[start]}")
            cells = unique_keys([(folded(key), value) for key, value in values.items()])
            _require(columns, cells, file, line)
            yield Row(values, file, line)
            start = _after_gap(text, end)
            if is_array and text[start] == ",":
                start = _after_gap(text, start + 1)
    except (ValueError, RecursionError) as error:
        if is_array and isinstance(error, json.JSONDecodeError):
            line = line_at(text, start + error.pos)
        message = f"is not a JSON object: {getattr(error, 'msg', error)}"
        remedy = "Write one object for each row: each on a line of its own, or all in one array."
        raise PromptkitError(Problem(message, remedy, file=file, line=line)) from None


def _after_gap(text: str, start: int) -> int:
    gap = _GAP.match(text, start)
    return gap.end() if gap else start


def _as_text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else dump_json(value, ensure_ascii=False)


def _require(columns: Collection[str], found: Collection[str], file: str, line: int) -> None:
    if missing := [column for column in columns if column not in found]:
        message = f"has no column {listing(map(repr, missing))}, which the test uses"
        remedy = suggest(missing[0], [*filter(None, found)]) if any(found) else "Add a header row."
        raise PromptkitError(Problem(message, remedy, file=file, line=line))


def folded(column: str) -> str:
    return "_".join(column.removeprefix(BOM).casefold().split())
