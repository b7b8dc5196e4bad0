"""The strings in a YAML, TOML or JSON file, as the application that loads it gets them."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml

from promptkit.errors import Problem, PromptkitError, listing, suggest
from promptkit.files.text import BOM, decode
from promptkit.files.yaml import explain

DATA_FILE = r"(?i:.+?\.(?:ya?ml|toml|json))"

_LONG = 100
_REPEATED = object()
"""Stands for the value of a key that is written twice."""


def read_string(data: bytes, key: str, file: str) -> str:
    """`key` is as `agent.steps.0.text` or `agent.steps[0].text`. A part may be in double quotes."""
    document = _load(data, file)
    found = [*_find(document, key), *_find(document, re.sub(r"\[(\d+)\]", r".\1", key).lstrip("."))]
    values = [*{id(value): value for value in found}.values()]
    strings = dict(_strings(document, "", set()))
    if not values:
        message, remedy = f"has no key {key}", suggest(key, strings)
    elif values[1:]:
        message, remedy = f"{key} names several values", 'Put each part in quotes, as in "a.b"."c".'
    elif values[0] is _REPEATED:
        message, remedy = f"{key}, or a key above it, is written twice", "Keep one of the two."
    elif not isinstance(values[0], str):
        below = [name for name in strings if name.startswith(f"{key}.")]
        message, remedy = f"{key} is not a string", suggest("", below or strings)
    elif re.search(r"[\ud800-\udfff]", values[0]):
        message, remedy = f"{key} has half of a surrogate pair", "Write the character itself."
    else:
        return values[0]
    raise PromptkitError(Problem(message, remedy, file=file))


def naming_a_key(data: bytes, file: str) -> Problem | None:
    """For such a file with long strings, how to adopt one of those."""
    strings: dict[str, str] = {}
    with suppress(PromptkitError):
        strings |= _strings(_load(data, file), "", set()) if re.fullmatch(DATA_FILE, file) else ()
    if not (keys := [key for key, text in strings.items() if len(text) >= _LONG or "\n" in text]):
        return None
    remedy = f"Adopt one as {file}:{keys[0]}, with --name, and with --jinja if it is a template."
    return Problem(f"is data, with long strings at {listing(keys, most=20)}", remedy, file=file)


class _Loader(yaml.SafeLoader):
    """As `safe_load`, but a repeated key and an application's own tag give no string."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        counts = Counter((key.tag, key.value) for key, _ in node.value if key.id == "scalar")
        for index, (key, _) in enumerate(node.value):
            if key.id == "scalar" and key.value != "<<" and counts[key.tag, key.value] > 1:
                node.value[index] = key, yaml.ScalarNode("repeated", "")
        return node


_Loader.add_constructor("repeated", lambda *_: _REPEATED)
_Loader.add_multi_constructor("", lambda *_: None)


def _load(data: bytes, file: str) -> object:
    text, kind = decode(data, file).removeprefix(BOM), file.rpartition(".")[2].upper()
    try:
        if kind == "JSON":
            return json.loads(text, object_pairs_hook=_marking_repeats)
        return tomllib.loads(text) if kind == "TOML" else yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise PromptkitError(explain(error, text, file, 1)[0]) from None
    except (ValueError, LookupError, RecursionError) as error:
        raise PromptkitError(Problem(f"not valid {kind}: {error}", "Fix it.", file=file)) from None


def _marking_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    counts = Counter(key for key, _ in pairs)
    return {key: _REPEATED if counts[key] > 1 else value for key, value in pairs}


def _children(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        yield from ((str(name), child) for name, child in pairs)


def _find(value: object, key: str) -> Iterator[object]:
    """All that `key` can mean, since a dot may be part of a name."""
    if value is _REPEATED:
        yield value
    for name, child in _children(value):
        for written in (name, f'"{name}"'):
            if key == written:
                yield child
            elif key.startswith(f"{written}."):
                yield from _find(child, key.removeprefix(f"{written}."))


def _strings(value: object, prefix: str, seen: set[int]) -> Iterator[tuple[str, str]]:
    """Each string with its key. What aliases repeat is gone through once."""
    seen.add(id(value))
    for name, child in _children(value):
        if isinstance(child, str):
            yield prefix + name, child
        elif id(child) not in seen:
            yield from _strings(child, f"{prefix}{name}.", seen)
