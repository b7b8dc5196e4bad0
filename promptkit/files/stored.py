"""The JSON that promptkit stores: versioned files, and reading values into typed classes.

cattrs is imported on first use, since `load` reads a stored file and cannot afford it.
"""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, get_origin

from promptkit.errors import Problem, PromptkitError
from promptkit.files.text import BOM, CONFLICT_MARKER, decode, line_at, unique_keys

if TYPE_CHECKING:
    import cattrs

_Value = TypeVar("_Value")


class DamagedFile(PromptkitError):
    """A stored file cannot be read."""


class ConflictedFile(PromptkitError):
    """A stored file has merge-conflict markers."""


class StoredFormat(NamedTuple):
    """A kind of JSON file with a `version`, and what to do about one that cannot be read."""

    version: int
    if_damaged: str
    if_conflicted: str

    def dumps(self, document: Mapping[str, object]) -> str:
        return json.dumps({**document, "version": self.version}, indent=2, sort_keys=True) + "\n"

    @contextmanager
    def reading(self, data: bytes, file: str) -> Iterator[tuple[int, dict[str, Any]]]:
        """A file's version and its other keys. A `ValueError` in the block reports damage."""
        try:
            text = decode(data, file).removeprefix(BOM)
        except PromptkitError as error:
            raise self._damaged(error.problems[0].message, file, error.problems[0].line) from None
        try:
            document = json.loads(text, object_pairs_hook=unique_keys)
            version = document.pop("version", None) if isinstance(document, dict) else None
            if type(version) is not int or version < 1:
                raise ValueError("the top level has no valid 'version'")
            if version > self.version:
                raise too_new(f"has format version {version}", self.version, file)
            yield version, document
        except json.JSONDecodeError as error:
            if not (marker := re.search(CONFLICT_MARKER, text)):
                raise self._damaged(f"not JSON ({error.msg})", file, error.lineno) from None
            message, line = "has merge-conflict markers", line_at(text, marker.start())
            problem = Problem(message, self.if_conflicted, file=file, line=line)
            raise ConflictedFile(problem) from None
        except RecursionError:
            raise self._damaged("nested too deeply", file) from None
        except ValueError as error:
            raise self._damaged(str(error), file) from None

    def _damaged(self, reason: str, file: str, line: int | None = None) -> DamagedFile:
        return DamagedFile(Problem(f"damaged: {reason}", self.if_damaged, file=file, line=line))


def too_new(reason: str, newest: int, file: str, key: str | None = None) -> PromptkitError:
    message = f"{reason}; this promptkit reads up to {newest}"
    remedy = "Upgrade promptkit: a newer release wrote this file."
    return PromptkitError(Problem(message, remedy, file=file, key=key))


def structure(value: object, kind: type[_Value]) -> _Value:
    """A JSON value as `kind`. Raises a `ValueError` that names the key which does not fit."""
    import cattrs

    try:
        return converter().structure(value, kind)
    except Exception as error:  # noqa: BLE001 - cattrs passes on whatever a hook or class raises
        raise ValueError(cattrs.transform_error(error)[0]) from None


@functools.cache
def converter() -> "cattrs.Converter":
    """A strict one: by default cattrs reads "false" as true, 7.9 as 7, and "ab" as a list."""
    import cattrs
    from cattrs.cols import homogenous_tuple_structure_factory

    def is_tuple(kind: object) -> bool:
        return get_origin(kind) is tuple

    def strict_tuple(kind: Any) -> Any:
        read = homogenous_tuple_structure_factory(kind, strict)
        return lambda value, _: read(_exactly(value, list, tuple), kind)

    strict = cattrs.Converter(forbid_extra_keys=True)
    for scalar in (str, int, bool):
        strict.register_structure_hook(scalar, _exactly)
    strict.register_structure_hook(float, lambda value, _: float(_exactly(value, float, int)))
    strict.register_structure_hook_factory(is_tuple, strict_tuple)
    return strict


def _exactly(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise ValueError(f"expected {kinds[0].__name__}")
    return value
