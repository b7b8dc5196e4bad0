"""Telling an application's log from a host's session, and finding the conversations in it."""

import json
import re
from collections import Counter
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
_HOST_TYPES = ("user", "assistant", "session_meta", "response_item")


def read_log(text: str, path: Path) -> Conversation | Batch | None:
    """None if this is no log."""
    file, lines = str(path), list(_lines(text))
    is_one_value = _parsed(text) is not None
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        by_line = len(lines) == 1 or not is_one_value
    else:
        by_line = len(lines) > 1 and not is_one_value and _are_records(lines)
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


def _are_records(lines: list[tuple[int, str]]) -> bool:
    """Whether the first is a record by itself, or else half of them are."""
    whole = [isinstance(_parsed(line), dict | list) for _, line in lines]
    return whole[0] or 2 * sum(whole) >= len(whole)


def _holds(values: Iterable[object]) -> str | None:
    """`messages` or `conversations`, whatever else is among them. None for a host's records."""
    kinds = Counter(map(_kind, values))
    if kinds["conversation"] >= max(kinds["host"], 1):
        return "conversations"
    return "messages" if kinds["message"] and not kinds["host"] else None


def _kind(value: object) -> str | None:
    record = value if isinstance(value, dict) else {"messages": value}
    for body in filter(None, (record, JsonObject(record.get("request"), strict=False).data)):
        lists = (items for key in _LISTS if isinstance(items := body.get(key), list))
        if any(isinstance(item, dict) and "role" in item for items in lists for item in items):
            return "conversation"
        if isinstance(body.get("input"), str) and body.keys().isdisjoint(("type", "role")):
            return "conversation"
    if record.get("type") in _HOST_TYPES and record.keys() & {"message", "payload"}:
        return "host"
    if "role" in record:
        return "message"
    # Codex's earliest files start with these two keys, and go on like a log.
    return "host" if record.keys() >= {"timestamp", "instructions"} else None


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
