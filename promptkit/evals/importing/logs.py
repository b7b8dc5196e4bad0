"""Telling an application's log from a host's session, and finding the conversations in it."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from promptkit.errors import PromptkitError
from promptkit.evals.hosts.conversation import Conversation
from promptkit.evals.hosts.json_objects import JsonObject, parse_json, parse_json_values
from promptkit.evals.importing.messages import read_messages
from promptkit.files.text import BOM

Batch: TypeAlias = list[Conversation | PromptkitError]
"""Each conversation of a file that can hold many, or why it cannot be read."""

_REMEDY = "Repair the JSON, or remove it."
_LISTS = ("messages", "input", "output")


def read_log(text: str, path: Path) -> Conversation | Batch | None:
    """None if this is no log."""
    file, lines = str(path), list(_lines(text))
    is_one_value = _parsed(text) is not None
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        by_line = len(lines) == 1 or not is_one_value
    else:
        by_line = len(lines) > 1 and _parsed(lines[0][1]) is not None
    if by_line:
        return _read_lines(lines, path)
    # For damage in OpenCode's exports, which have `parts`, their reader has a better remedy.
    if not is_one_value and ('"parts"' in text or '"role"' not in text):
        return None
    document = parse_json(text, file, _REMEDY)
    if (holds := _holds(document if isinstance(document, list) else [document])) is None:
        return None
    if holds == "messages" or not isinstance(document, list):
        return read_messages(_record(document, file), path.name)
    return [
        _attempt(value, f"{path.name}[{index}]", file, key=f"[{index}]")
        for index, value in enumerate(document)
    ]


def _read_lines(lines: list[tuple[int, str]], path: Path) -> Conversation | Batch | None:
    file, holds = str(path), _holds(_parsed(line) for _, line in lines)
    if holds is None:
        return None
    if holds == "messages":
        messages = [
            JsonObject(value, file=file, line=number)
            for number, line in lines
            for value in parse_json_values(line, file, _REMEDY, first_line=number)
        ]
        return read_messages(_record(messages, file), path.name)
    batch: Batch = []
    for number, line in lines:
        try:
            values = parse_json_values(line, file, _REMEDY, first_line=number)
        except PromptkitError as error:
            batch.append(error)
        else:
            batch += (_attempt(v, f"{path.name}:{number}", file, line=number) for v in values)
    return batch


def _attempt(value: object, session: str, file: str, **place: Any) -> Conversation | PromptkitError:
    try:
        return read_messages(_record(value, file, **place), session)
    except PromptkitError as error:
        return error


def _record(value: object, file: str, **place: Any) -> JsonObject:
    return JsonObject({"messages": value} if isinstance(value, list) else value, file=file, **place)


def _holds(values: Iterable[object]) -> str | None:
    """`messages` or `conversations`, by the first value that tells. None for a host's records."""
    for value in values:
        record = value if isinstance(value, dict) else {"messages": value}
        lists = (items for key in _LISTS if isinstance(items := record.get(key), list))
        if any(isinstance(item, dict) and "role" in item for items in lists for item in items):
            return "conversations"
        if isinstance(record.get("input"), str) and "type" not in record:
            return "conversations"
        if "role" in record:
            return "messages"
        # Codex's earliest files start with these two keys, and go on like a log.
        if "type" in record or record.keys() >= {"timestamp", "instructions"}:
            return None
    return None


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers."""
    for number, line in enumerate(re.split(r"\r?\n|\r", text), 1):
        if line.lstrip(BOM).strip():
            yield number, line.lstrip(BOM)


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
