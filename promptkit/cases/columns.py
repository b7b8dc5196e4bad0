"""Filling a data set's row into the `{{ column }}` placeholders of a test."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from promptkit.cases.datasets import Row, folded
from promptkit.cases.decimals import dump_json, load_json
from promptkit.cases.matching import as_pattern
from promptkit.errors import Problem, PromptkitError
from promptkit.files.fields import Field
from promptkit.files.yaml import Node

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
