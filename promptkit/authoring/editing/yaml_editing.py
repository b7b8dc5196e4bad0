"""Changing values in a YAML file that a person wrote, and keeping its comments and layout."""

import difflib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import yaml

from promptkit.errors import Problem, PromptkitError
from promptkit.files.yaml import dump


def edit_yaml(text: str, file: str, change: Callable[[Any], None]) -> str:
    """`text` with what `change` does to its values, and every other character as it was.

    `change` gets dicts, lists and text: a scalar is what was typed, and an empty one is "".
    It may add a boolean.
    """
    try:
        root = _parse(text)
        wanted = _values(root)
        change(wanted)
        edited = text
        for start, end, new in reversed(list(_Editor(text).splices(root, wanted))):
            edited = edited[:start] + new + edited[end:]
        if edited == text or _inline(_values(_parse(edited))) == _inline(wanted):
            return edited
    except yaml.YAMLError:
        pass
    remedy = "Write its lists out, without aliases or tabs, and try again."
    raise PromptkitError(Problem("cannot be edited with its layout kept", remedy, file=file))


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


class _YamlEntry(NamedTuple):
    """An item of a list, or a key with its value."""

    key: yaml.Node | None
    value: yaml.Node

    @property
    def start(self) -> int:
        return int((self.key or self.value).start_mark.index)


class _Editor:
    def __init__(self, text: str) -> None:
        self._text = text
        self._newline = "\r\n" if "\r\n" in text else "\n"

    def splices(self, node: yaml.Node, wanted: Any) -> Iterator[_Splice]:
        """What turns `node` into `wanted`, in the order of the text."""
        found = _values(node)
        if found == wanted:
            return
        if found and wanted and type(found) is type(wanted) and not isinstance(found, str):
            yield from self._collection(node, found, wanted)
            return
        start, end = node.start_mark.index, _end(node)
        yield _Splice(start, end, " " * (start == end) + _inline(wanted))

    def _collection(self, node: Any, found: Any, wanted: Any) -> Iterator[_Splice]:
        entries = _entries(node)
        new = list(wanted.items()) if isinstance(wanted, dict) else [(None, v) for v in wanted]
        matcher = difflib.SequenceMatcher(None, [*map(repr, found)], [*map(repr, wanted)], False)
        for _, i, j, k, m in matcher.get_opcodes():
            paired = min(j - i, m - k)
            for entry, (key, value) in zip(entries[i:j], new[k:m], strict=False):
                if entry.key:
                    yield from self.splices(entry.key, key)
                yield from self.splices(entry.value, value)
            if j - i > paired:
                yield from self._remove(node, entries, i + paired, j)
            if added := new[k + paired : m]:
                texts = [_inline(v) if key is None else _inline({key: v})[1:-1] for key, v in added]
                yield self._add(node, entries, j, texts)

    def _remove(self, node: Any, entries: list[_YamlEntry], i: int, j: int) -> Iterator[_Splice]:
        if not node.flow_style:
            for entry in entries[i:j]:
                yield _Splice(self._line_start(entry.start), self._line_end(entry.value), "")
        elif j < len(entries):
            yield _Splice(entries[i].start, entries[j].start, "")
        else:
            yield _Splice(_end(entries[i - 1].value), _end(entries[-1].value), "")

    def _add(self, node: Any, entries: list[_YamlEntry], index: int, texts: list[str]) -> _Splice:
        """New entries in front of the one at `index`."""
        if node.flow_style:
            at = _end(entries[index - 1].value) if index else entries[0].start
            return _Splice(at, at, ", ".join(["", *texts] if index else [*texts, ""]))
        first = self._line_start(entries[0].start)
        indent = re.match(r"\ufeff?( *)", self._text[first : entries[0].start])
        lead = (indent[1] if indent else "") + ("" if entries[0].key else "- ")
        at = self._line_end(entries[index - 1].value) if index else first
        opening = self._newline if index and self._text[at - 1] != "\n" else ""
        return _Splice(at, at, opening + "".join(lead + text + self._newline for text in texts))

    def _line_start(self, offset: int) -> int:
        return self._text.rfind("\n", 0, offset) + 1

    def _line_end(self, node: yaml.Node) -> int:
        return self._text.find("\n", _end(node) - 1) + 1 or len(self._text)


def _parse(text: str) -> yaml.Node:
    return yaml.compose(text, yaml.SafeLoader) or yaml.MappingNode("", [])


def _entries(node: yaml.Node) -> list[_YamlEntry]:
    is_mapping = isinstance(node, yaml.MappingNode)
    return [_YamlEntry(*item) if is_mapping else _YamlEntry(None, item) for item in node.value]


def _end(node: yaml.Node) -> int:
    """The parser ends a block at the next token, past any comments, so its last value counts."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        return _end(_entries(node)[-1].value)
    return int(node.end_mark.index)


def _values(node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return {key.value: _values(value) for key, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return [_values(item) for item in node.value]
    return "" if node.tag == "tag:yaml.org,2002:null" else node.value


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(k)}: {_inline(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if str(value).lower() in ("true", "false"):
        return str(value).lower()
    text = dump([value]).removeprefix("- ").rstrip("\n")
    is_safe = text != value or not re.search(r"[][{},:?]", text)
    return text if is_safe else "'" + text.replace("'", "''") + "'"
