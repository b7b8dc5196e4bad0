"""Reading JSON that another tool wrote, with errors that say where and how it is damaged."""

import codecs
import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from promptkit.errors import Problem, PromptkitError
from promptkit.files.text import BOM, line_at
from promptkit.files.tree import read_file

_Value = TypeVar("_Value")

_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text", bool: "true or false"}
_LARGEST_NUMBER = 2**53
_REMEDY = "The source is damaged, or in a format that promptkit does not know. Get a fresh copy."

EXPORT_AGAIN = "Run `opencode export ID > FILE` again. Through a pipe, it cuts long sessions short."

# `opencode export` prints this on stderr, and `2>&1` puts it in the file.
_BANNER = re.compile(r"\AExporting session: [\w-]+")
_UNFINISHED_TOKEN = re.compile(r'[\w.+\\-]*"?\s*')
_UNDECODED = re.compile(r"[\udc80-\udcff]")
_BETWEEN_VALUES = re.compile(rf"[\s{BOM}]*")
_DECODER = json.JSONDecoder(parse_constant=str)


class JsonObject:
    """A JSON object that knows where it stands.

    These formats change between releases, so a missing or null value reads as None and unknown
    keys are ignored. A value of the wrong type raises, with its file, line and key, unless the
    object is not `strict`: then it reads as missing.
    """

    def __init__(
        self,
        data: object,
        *,
        file: str | None = None,
        line: int | None = None,
        key: str = "",
        strict: bool = True,
    ) -> None:
        self.file = file
        self.line = line
        self._key = key
        self._strict = strict
        if not isinstance(data, dict):
            self._refuse(f"expected an object, found {_kind(data)}")
        self.data: dict[str, Any] = data if isinstance(data, dict) else {}

    def __getitem__(self, key: str) -> "JsonObject":
        """The object at `key`, or an empty one."""
        value = self.data.get(key)
        return self._child({} if value is None else value, key)

    def lenient(self) -> "JsonObject":
        """The same object, for reading values that have no fixed shape."""
        return JsonObject(self.data, file=self.file, line=self.line, key=self._key, strict=False)

    def with_values(self, **values: object) -> "JsonObject":
        """A copy that stands in the same place."""
        data = self.data | values
        return JsonObject(data, file=self.file, line=self.line, key=self._key, strict=self._strict)

    def records(self, key: str) -> list["JsonObject"]:
        items = self._typed(key, list) or []
        return [self._child(item, f"{key}[{index}]") for index, item in enumerate(items)]

    def texts(self, key: str) -> list[str]:
        """The items of a list that are text."""
        return [item for item in self._typed(key, list) or [] if isinstance(item, str)]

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
            self._refuse(f"expected a time or a count, found {_kind(value)}", key)
            return None
        return int(value)

    def time(self, key: str) -> int | None:
        """An ISO 8601 time, as epoch milliseconds."""
        if (written := self.text(key)) is None:
            return None
        try:
            time = datetime.fromisoformat(written)
        except ValueError:
            self._refuse(f"{written[:40]!r} is not an ISO 8601 time", key)
            return None
        return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)

    def damaged(self, message: str, key: str = "") -> PromptkitError:
        place = self._path(key) or None
        return PromptkitError(Problem(message, _REMEDY, file=self.file, line=self.line, key=place))

    def _refuse(self, message: str, key: str = "") -> None:
        if self._strict:
            raise self.damaged(message, key)

    def _typed(self, key: str, kind: type[_Value]) -> _Value | None:
        value = self.data.get(key)
        if value is not None and not isinstance(value, kind):
            self._refuse(f"expected {_KINDS[kind]}, found {_kind(value)}", key)
            return None
        return value

    def _child(self, data: object, key: str) -> "JsonObject":
        if isinstance(data, JsonObject):  # It was read from a file of its own.
            return data
        return JsonObject(
            data, file=self.file, line=self.line, key=self._path(key), strict=self._strict
        )

    def _path(self, key: str) -> str:
        return ".".join(filter(None, (self._key, key)))


def lenient_object(text: str) -> JsonObject:
    """The object that `text` is, or else an empty one."""
    try:
        return JsonObject(json.loads(text, parse_constant=str), strict=False)
    except (ValueError, RecursionError):
        return JsonObject({}, strict=False)


def joined_text(blocks: Iterable[JsonObject]) -> str:
    return "\n".join(filter(None, (block.text("text") for block in blocks)))


def span(start: int | None, end: int | None) -> int | None:
    """The time between two recorded times, if both were recorded."""
    return None if start is None or end is None else max(end - start, 0)


def _kind(value: object) -> str:
    return "null" if value is None else _KINDS.get(type(value), str(value)[:20])


def source_text(path: Path) -> str:
    """The text of a file. Bytes that are not text are kept, for parsing to refuse or skip."""
    if (data := read_file(path, str(path))) is None:
        raise PromptkitError(Problem("no such file", "Check the path.", file=str(path)))
    # `>` in Windows PowerShell writes UTF-16.
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return _BANNER.sub("", data.decode("utf-16", "replace"))
    return _BANNER.sub("", data.decode("utf-8-sig", "surrogateescape"))


def parse_json(text: str, file: str, remedy: str) -> Any:
    values = parse_json_values(text, file, remedy)
    if len(values) != 1:
        message = f"holds {len(values):,} JSON values in place of one" if values else "is empty"
        raise PromptkitError(Problem(message, remedy, file=file))
    return values[0]


def parse_json_values(text: str, file: str, remedy: str, *, first_line: int = 1) -> list[Any]:
    """The values that follow one another in `text`."""
    if not text.isascii() and (bad := _UNDECODED.search(text)):
        message = f"not UTF-8 text: byte 0x{ord(bad[0]) & 0xFF:02x}"
        line = first_line + line_at(text, bad.start()) - 1
        raise PromptkitError(Problem(message, "Save the file as UTF-8.", file=file, line=line))
    values, end = [], 0
    try:
        while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
            value, end = _DECODER.raw_decode(text, gap.end())
            values.append(value)
        return values
    except json.JSONDecodeError as error:
        problem = Problem(_explain(error), remedy, file=file, line=first_line + error.lineno - 1)
    except (RecursionError, ValueError):
        message = "the JSON is nested too deeply, or has a number that is too long"
        problem = Problem(message, remedy, file=file, line=first_line)
    raise PromptkitError(problem)


def read_json_object(path: Path, remedy: str) -> JsonObject:
    """The object that is the whole of a file."""
    return JsonObject(parse_json(source_text(path), str(path), remedy), file=str(path))


def _explain(error: json.JSONDecodeError) -> str:
    at_the_end = _UNFINISHED_TOKEN.fullmatch(error.doc, error.pos)
    if at_the_end or error.msg.startswith("Unterminated string"):
        return "the JSON is cut off"
    return f"not valid JSON at column {error.colno}: {error.msg.removesuffix(' at').lower()}"
