"""Reading JSON that another tool wrote, with errors that say where and how it is damaged."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from promptkit.errors import Problem, PromptkitError
from promptkit.files.text import BOM
from promptkit.files.tree import read_text

_Value = TypeVar("_Value")

_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text", bool: "true or false"}
_LARGEST_NUMBER = 2**53
_REMEDY = "The source is damaged, or in a format that promptkit does not know. Get a fresh copy."

EXPORT_AGAIN = "Run `opencode export ID > FILE` again. Through a pipe, it cuts long sessions short."

# `opencode export` prints this on stderr, and `2>&1` puts it in the file.
_BANNER = re.compile(r"\AExporting session: [\w-]+")
_UNFINISHED_TOKEN = re.compile(r'[\w.+\\-]*"?\s*')


class JsonObject:
    """A JSON object that knows where it stands.

    These formats change between releases, so a missing or null value reads as None and unknown
    keys are ignored. A value of the wrong type raises, with its file, line and key.
    """

    def __init__(
        self, data: object, *, file: str | None = None, line: int | None = None, key: str = ""
    ) -> None:
        self.file = file
        self.line = line
        self._key = key
        if not isinstance(data, dict):
            raise self.damaged(f"expected an object, found {_kind(data)}")
        self.data: dict[str, Any] = data

    def __getitem__(self, key: str) -> "JsonObject":
        """The object at `key`, or an empty one."""
        value = self.data.get(key)
        return self._child({} if value is None else value, key)

    def records(self, key: str) -> list["JsonObject"]:
        items = self._typed(key, list) or []
        return [self._child(item, f"{key}[{index}]") for index, item in enumerate(items)]

    def text(self, key: str) -> str | None:
        return self._typed(key, str)

    def required_text(self, key: str) -> str:
        if not (text := self.text(key)):
            raise self.damaged("is missing", key)
        return text

    def flag(self, key: str) -> bool:
        """Whether the value is `true`, whatever else it may be."""
        return self.data.get(key) is True

    def number(self, key: str) -> int | None:
        value = self.data.get(key)
        if value is None:
            return None
        if type(value) not in (int, float) or not abs(value) <= _LARGEST_NUMBER:
            raise self.damaged(f"expected a time or a count, found {_kind(value)}", key)
        return int(value)

    def damaged(self, message: str, key: str = "") -> PromptkitError:
        place = self._path(key) or None
        return PromptkitError(Problem(message, _REMEDY, file=self.file, line=self.line, key=place))

    def _typed(self, key: str, kind: type[_Value]) -> _Value | None:
        value = self.data.get(key)
        if value is not None and not isinstance(value, kind):
            raise self.damaged(f"expected {_KINDS[kind]}, found {_kind(value)}", key)
        return value

    def _child(self, data: object, key: str) -> "JsonObject":
        if isinstance(data, JsonObject):  # It was read from a file of its own.
            return data
        return JsonObject(data, file=self.file, line=self.line, key=self._path(key))

    def _path(self, key: str) -> str:
        return ".".join(filter(None, (self._key, key)))


def span(start: int | None, end: int | None) -> int | None:
    """The time between two recorded times, if both were recorded."""
    return None if start is None or end is None else max(end - start, 0)


def _kind(value: object) -> str:
    return "null" if value is None else _KINDS.get(type(value), str(value)[:20])


def source_text(path: Path) -> str:
    return _BANNER.sub("", read_text(path).removeprefix(BOM))


def parse_json(text: str, file: str, remedy: str, *, first_line: int = 1) -> Any:
    if not text.strip():
        raise PromptkitError(Problem("is empty", remedy, file=file))
    try:
        return json.loads(text, parse_constant=str)
    except json.JSONDecodeError as error:
        problem = Problem(_explain(error), remedy, file=file, line=first_line + error.lineno - 1)
    except (RecursionError, ValueError):
        message = "the JSON is nested too deeply, or has a number that is too long"
        problem = Problem(message, remedy, file=file, line=first_line)
    raise PromptkitError(problem)


def read_json_object(path: Path, remedy: str) -> JsonObject:
    """The object that is the whole of a file."""
    return JsonObject(parse_json(source_text(path), str(path), remedy), file=str(path))


def parse_json_lines(text: str, file: str) -> Iterator[JsonObject]:
    remedy = "Copy the file again once its session has ended, or delete that line from a copy."
    for number, line in enumerate(text.split("\n"), 1):
        # Files that were joined together each bring their own BOM.
        if line := line.removeprefix(BOM).rstrip():
            yield JsonObject(
                parse_json(line, file, remedy, first_line=number), file=file, line=number
            )


def _explain(error: json.JSONDecodeError) -> str:
    at_the_end = error.msg != "Extra data" and _UNFINISHED_TOKEN.fullmatch(error.doc, error.pos)
    if at_the_end or error.msg.startswith("Unterminated string"):
        return "the JSON is cut off"
    return f"not valid JSON at column {error.colno}: {error.msg.removesuffix(' at').lower()}"
