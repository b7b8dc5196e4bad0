"""Data sets: the rows of a CSV, TSV, JSON or JSONL file, and filling one into a test."""

import csv
import io
import itertools
import json
import re
import shlex
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from promptkit.cases.decimals import dump_json, exact_number, load_json
from promptkit.cases.matching import as_pattern
from promptkit.errors import Problem, PromptkitError, listing, suggest
from promptkit.files.fields import Field
from promptkit.files.text import BOM, line_at, sha256, unique_keys
from promptkit.files.tree import read_text, show_path
from promptkit.files.yaml import Node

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


_PLACEHOLDER = re.compile(r"\{\{[ \t]*([^{}\n]*?[^{}\s])[ \t]*\}\}")
_SINGLE_BRACES = re.compile(r"(?<![{$])\{[ \t]*(\w[\w ]*)\}(?!\})")


def _place(keys: str) -> re.Pattern[str]:
    """Matches a field's whole key, at the top of the test or under `behavior`."""
    return re.compile(rf"(?:behavior\.)?(?:{keys})(?:\[\d+\])?", re.DOTALL)


_DATA = _place(
    r"answer\.json(?:Schema)?[.\[].+|must(?:Not)?Call[^.]*\.[^.]+\..+|toolResults\.[^.]+\..+"
    r"|(?:state|variables)(?:[.\[].+)?"
)
# These take only text, so any other cell is written as JSON.
_TEXT = _place(
    r"id|name|description|category|prompt|prompts\[\d+\]|prompts.*\.text|rubric|metadata.*"
    r"|answer|answer\.(?:equals|json)|verify|verify\.run|.*\.with_args\..+"
    r"|user\.(?:goal|persona)|history\[\d+\]\.content"
)
_WHOLE_JSON = _place(r"state|history|variables")
_CALLS = _place(r"must(?:Not)?Call.*")
_CANNED = _place(r"toolResults\.[^.\[]+(?!\[)")
_COMMAND = _place(r"verify|verify\.run")
_PATTERN = _place(
    r"answer\.matches|contentExpectations.*\.mustMatch|approvalStrategy\.config\.\w+Patterns"
)
_SCHEMA_PATTERN = _place(r"answer\.jsonSchema.*\.pattern")
_SCHEMA_VALUE = _place(
    r"answer\.jsonSchema.*\.(?:(?:min|max|exclusiveM)\w+|multipleOf|(?:enum|required)$)"
)
_MAY_BE_EMPTY = _place(r"state|mayUseTools|verify\.protect|must(?:Not)?Call[^.]*\.(?!tool$)[^.]+")
# Also with a mistake in it. `[error]` and `[1, 2]` are text.
_LIST_OF_TEXTS = re.compile(r"""(?s)\[\s*(?:\]|["'\u201c\u2018].*|[^\W\d][^][,]*,[^][]*\])""")


def columns_used(document: Field) -> list[str]:
    """The names in the test's `{{ column }}` placeholders."""
    names = (name for field in document.leaves() for name in _placeholders(field))
    return list(dict.fromkeys(map(folded, names)))


def fields_with_columns(document: Field) -> list[Field]:
    return [field for field in document.leaves() if _placeholders(field)]


def columns_in_keys(document: Field) -> Iterator[Problem]:
    """An error for each `{{ column }}` in a key, since only values are filled."""
    for field in document.leaves():
        if found := _PLACEHOLDER.search(field.key):
            remedy = (
                'Put the whole mapping into a cell as JSON, and use that, as in "{{ orders }}".'
            )
            yield field.problem(f"{found[0]} is in a key, and only values are filled in", remedy)


def unfilled_columns(document: Field, row: Row) -> Iterator[Problem]:
    """An error for each `{column}`, which is how `str.format` and other eval tools write one."""
    for field in document.leaves():
        for name in map(str.strip, _SINGLE_BRACES.findall(field.text() or "")):
            if name in row:
                remedy = f"For the cell, write {{{{ {name} }}}}. Otherwise, rename the column."
                yield field.problem(f"{{{name}}} is not filled in", remedy)


def empty_cells(fields: Iterable[Field], row: Row) -> Iterator[Problem]:
    """An error for each empty cell, or empty list, that one of these assertions uses."""
    for field in fields:
        is_whole = _PLACEHOLDER.fullmatch(field.text() or "")
        if is_whole and row.is_typed and (is_data(field.key) or _is_json(field.key)):
            continue
        for column in _placeholders(field):
            value = _typed(row, column, field.key) if is_whole else row[column]
            if _is_empty(value) and not (value in ([], {}) and _MAY_BE_EMPTY.fullmatch(field.key)):
                state = "has an empty item" if value and isinstance(value, list) else "is empty"
                message = f"the cell of {column!r} {state}, so {field.key} would not check it"
                yield row.problem(message, "Fill it in, or remove the row.")


def filled(document: Field, row: Row) -> Field:
    """The test with the row's cells in its placeholders. A whole value keeps its JSON type."""

    def fill(key: str, node: Node) -> Node:
        template = str(node.value)
        if "{{" not in template:
            return node
        if whole := _PLACEHOLDER.fullmatch(template):
            value = _typed(row, whole[1], key)
            if isinstance(value, dict | list) and _CANNED.fullmatch(key):
                # Else a result's own keys `result` and `error` would be read as an entry's.
                value = {"result": value}
            if not isinstance(value, str):
                return _node(value, key, node.line)
            if _is_json(key) and row.value(whole[1]) is None:
                return Node("null", node.line)
        text = _PLACEHOLDER.sub(lambda found: _filling(row, key, template, found), template)
        return Node(text, node.line)

    return document.rewritten(fill)


def untyped_cells(fields: Iterable[Field], row: Row) -> tuple[str, ...]:
    """The cells of a table that fill a whole value inside `answer.json`."""
    inside = (field for field in fields if re.search(r"answer\.json[.\[]", field.key))
    whole = (_PLACEHOLDER.fullmatch(field.text() or "") for field in inside)
    return () if row.is_typed else tuple(row[found[1]] for found in whole if found)


def is_data(key: str) -> bool:
    """Whether any JSON value is at home at this key, an empty one too."""
    return bool(_DATA.fullmatch(key))


def _placeholders(field: Field) -> list[str]:
    return _PLACEHOLDER.findall(field.text() or "")


def _is_json(key: str) -> bool:
    return key.removeprefix("behavior.") == "answer.json"


def _typed(row: Row, column: str, key: str) -> Any:
    """What the cell stands for as the whole value at this key."""
    value = row.value(column)
    if not is_data(key) and (value is None or _TEXT.fullmatch(key)):
        return row[column]
    if not row.is_typed and key.startswith("variables."):
        return _as_value(value)
    if row.is_typed or not _spells_json(value, key):
        return value
    try:
        return load_json(value)
    except ValueError as error:
        message = f"the cell of {column!r} is not the JSON that {key} needs: {error}"
        remedy = 'Write a list as ["one", "two"], and a text in brackets as ["[one, two]"].'
        raise PromptkitError(row.problem(message, remedy)) from None


def _as_value(cell: str) -> Any:
    """To a template, the text `false` would be true. A number must print as it was typed."""
    if cell.casefold() in ("true", "false"):
        return cell.casefold() == "true"
    with suppress(ValueError):
        if isinstance(value := load_json(cell), list | dict) or repr(json.loads(cell)) == cell:
            return value
    return cell


def _spells_json(cell: str, key: str) -> bool:
    """Whether a table's cell, which has no type, is meant as JSON at this key."""
    if _WHOLE_JSON.fullmatch(key):
        return cell.startswith(("[", "{"))
    if is_data(key):
        return bool(cell and _SCHEMA_VALUE.fullmatch(key))
    if _CALLS.fullmatch(key):
        return cell.startswith(("[", "{"))
    return bool(_LIST_OF_TEXTS.fullmatch(cell)) and not _CANNED.fullmatch(key)


def _is_empty(value: Any) -> bool:
    if isinstance(value, list):
        return not value or any(map(_is_empty, value))
    return not value.strip() if isinstance(value, str) else value in (None, {})


def _node(value: Any, key: str, line: int) -> Node:
    if isinstance(value, dict):
        return Node({name: _node(item, key, line) for name, item in value.items()}, line)
    if isinstance(value, list):
        return Node([_node(item, key, line) for item in value], line)
    text = value if isinstance(value, str) else dump_json(value)
    if _PATTERN.fullmatch(key):
        return Node(as_pattern(text), line)
    return Node(text, line, plain=not isinstance(value, str))


def _filling(row: Row, key: str, template: str, found: re.Match[str]) -> str:
    cell = row[found[1]]
    if _PATTERN.fullmatch(key) or _SCHEMA_PATTERN.fullmatch(key):
        return as_pattern(cell)
    if _COMMAND.fullmatch(key):
        return _shell_word(row, cell, before=template[: found.start()])
    is_number = key.endswith("answer.number")
    if is_number and row.separator == ";" and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell):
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
