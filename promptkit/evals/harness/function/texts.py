"""The text of the objects that a user's agent hands over: replies, arguments and results."""

import dataclasses
import inspect
import json
import re
from collections.abc import AsyncIterable, Iterable, Mapping, Set
from decimal import Decimal
from enum import Enum
from typing import Any

import attrs

_ADDRESS = re.compile(r"<[^\n]* at 0x[0-9a-fA-F]+>")


def as_reply(answer: object) -> str:
    """Text as it is, and data as JSON. Raises if any part of it has no text form."""
    if answer is None or (isinstance(answer, str) and _ADDRESS.fullmatch(answer)):
        raise TypeError(answer)
    if isinstance(answer, str):
        return answer
    return json.dumps(answer, default=_plain_or_refused, ensure_ascii=False)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else as_json(value)


def as_json(value: object) -> str:
    """Whatever JSON cannot hold is given as its text."""
    try:
        return json.dumps(value, default=_plain, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        is_mapping = isinstance(value, dict)
        return json.dumps({str(k): str(v) for k, v in value.items()} if is_mapping else str(value))  # type: ignore[attr-defined]


def _plain_or_refused(value: Any) -> object:
    if isinstance(value, Set):
        return sorted(value, key=str)
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False)
    is_data = hasattr(value, "model_dump") or dataclasses.is_dataclass(value)
    if isinstance(value, type) or not (is_data or isinstance(value, Mapping) or _has_text(value)):
        raise TypeError(f"{type(value).__name__}, which has no text form")
    return _plain(value)


def _has_text(value: object) -> bool:
    """A stream or bytes may describe itself, but that is not what it holds."""
    if isinstance(value, Iterable | AsyncIterable) or inspect.isawaitable(value):
        return False
    return type(value).__str__ is not object.__str__ and not _ADDRESS.search(str(value))


def _plain(value: Any) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Decimal) and value.is_finite() and Decimal(str(float(value))) == value:
        return float(value)
    return value.value if isinstance(value, Enum) else str(value)
