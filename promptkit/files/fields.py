"""Reading a YAML document by a table of its keys, from which its JSON Schema comes too."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from promptkit.errors import Problem, PromptkitError, suggest
from promptkit.files import yaml
from promptkit.files.text import shortened
from promptkit.files.yaml import Node

_Choice = TypeVar("_Choice", bound=str)
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Field:
    """A place in a document. It is falsy where the key is missing or its value is empty.

    No accessor raises: a value of the wrong type is added to `problems` and read as missing.
    """

    def __init__(
        self, node: Node | None, file: str, line: int, key: str, problems: list[Problem]
    ) -> None:
        self.file = file
        self.line = line
        self.key = key
        self.problems = problems
        self.written = node is not None
        self._node = None if node is None or node.is_null else node
        self._value = self._node.value if self._node else None

    @classmethod
    def parse(cls, text: str, file: str, *, first_line: int = 1) -> "Field":
        """The top of a document, which must be a mapping. Raises if it cannot be read as one."""
        node, problems = yaml.parse(text, file, first_line=first_line)
        if node is None:
            raise PromptkitError(*problems)
        document = cls(node, file, node.line, "", problems)
        if document and not document.is_mapping:
            document.entries()
            raise PromptkitError(*problems)
        return document

    def __bool__(self) -> bool:
        return self._node is not None

    def __getitem__(self, key: str) -> "Field":
        return self._child(self._value.get(key) if isinstance(self._value, dict) else None, key)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self._value, dict)

    @property
    def is_list(self) -> bool:
        return isinstance(self._value, list)

    def data(self, parse_float: Callable[[str], object] = float) -> Any:
        """The value, whatever its type."""
        return self._node.data(parse_float) if self._node else None

    def entries(self, known: Collection[str] | None = None) -> dict[str, "Field"]:
        """A mapping's values by key. With `known`, any other key is a problem."""
        if not isinstance(self._value, dict):
            self._expected("a mapping", "Write `key: value` lines, with a space after the colon.")
            return {}
        entries = {key: self._child(node, key) for key, node in self._value.items()}
        for key, field in entries.items():
            if known is not None and key not in known:
                refuse_key(key, field, known)
        return entries

    def items(self) -> list["Field"]:
        if not isinstance(self._value, list):
            example = self._value if isinstance(self._value, str) else "a, b"
            self._expected("a list", f"Write it as [{example}], or one `- item` a line.")
            return []
        return [self._item(at, node) for at, node in enumerate(self._value) if not node.is_null]

    def one_or_more(self) -> list["Field"]:
        """A list's items. A lone value is a list of one."""
        if self.is_list:
            return self.items()
        return [self] if self else []

    def nulls(self) -> Iterator["Field"]:
        """Each place below this one where YAML reads no value, as for `NULL`."""
        return (field for field in self.leaves() if not field)

    def leaves(self) -> Iterator["Field"]:
        """Each scalar and each empty value, at any depth below this one."""
        below = list(self.entries().values()) if self.is_mapping else []
        if isinstance(self._value, list):
            below = [self._item(index, node) for index, node in enumerate(self._value)]
        for field in below:
            yield from field.leaves() if field.is_mapping or field.is_list else [field]

    def rewritten(self, change: Callable[[str, Node], Node]) -> "Field":
        """A copy with no problems yet, in which `change(key, node)` replaces each scalar."""

        def rewrite(field: Field, node: Node) -> Node:
            if isinstance(node.value, dict):
                entries = {k: rewrite(field._child(n, k), n) for k, n in node.value.items()}
                return Node(entries, node.line)
            if isinstance(node.value, list):
                items = [rewrite(field._item(i, n), n) for i, n in enumerate(node.value)]
                return Node(items, node.line)
            return change(field.key, node)

        return Field(self._node and rewrite(self, self._node), self.file, self.line, self.key, [])

    def text(self) -> str | None:
        """A scalar as it was typed, so that `no` and `1.10` are text."""
        return self._scalar("text", "Write one value, in quotes if it has a colon or brackets.")

    def word(self) -> str | None:
        """Text without the space around it; None if that leaves nothing."""
        return (self.text() or "").strip() or None

    def require(self, key: str, example: str) -> None:
        """Complain if this mapping lacks the key, or has it blank."""
        if not (self[key].is_list or self[key].is_mapping or self[key].word()):
            self.complain(f"has no `{key}`", f"Add `{key}: {example}`.")

    def choice(self, choices: Collection[_Choice]) -> _Choice | None:
        """One of `choices`, in any letter case."""
        if not (text := self.text()):
            return None
        match = next((choice for choice in choices if choice == text.strip().casefold()), None)
        if match is None:
            self.complain(f"{text!r} is not one of {', '.join(choices)}", suggest(text, choices))
        return match

    def flag(self) -> bool | None:
        expected = ("true or false", "Write true or false.")
        if (text := self._scalar(*expected)) is None:
            return None
        if (flag := _FLAGS.get(text.casefold())) is None:
            self._expected(*expected)
        return flag

    def number(self, *, least: float = 0, whole: bool = False) -> float | None:
        kind = "a whole number" if whole else "a number"
        expected = (f"{kind} of at least {least}", "Write it in digits, with no unit or separator.")
        if (text := self._scalar(*expected)) is None:
            return None
        try:
            number = int(text) if whole else float(text)
        except ValueError:
            number = math.nan
        if least <= number < math.inf:
            return number
        self._expected(*expected)
        return None

    def integer(self, *, least: int = 0) -> int | None:
        number = self.number(least=least, whole=True)
        return None if number is None else int(number)

    def problem(
        self, message: str, remedy: str, severity: Literal["error", "warning"] = "error"
    ) -> Problem:
        return Problem(
            message, remedy, file=self.file, line=self.line, key=self.key or None, severity=severity
        )

    def complain(self, message: str, remedy: str) -> None:
        self.problems.append(self.problem(message, remedy))

    def warn(self, message: str, remedy: str) -> None:
        self.problems.append(self.problem(message, remedy, "warning"))

    def _child(self, node: Node | None, key: str) -> "Field":
        path = f"{self.key}.{key}" if self.key else key
        return Field(node, self.file, node.line if node else self.line, path, self.problems)

    def _item(self, index: int, node: Node) -> "Field":
        return Field(node, self.file, node.line, f"{self.key}[{index}]", self.problems)

    def _scalar(self, kind: str, remedy: str) -> str | None:
        if isinstance(self._value, str):
            return self._value
        self._expected(kind, remedy)
        return None

    def _expected(self, kind: str, remedy: str) -> None:
        """Complain of the value, unless there is none."""
        if isinstance(self._value, str):
            self.complain(f"expected {kind}, found {shortened(self._value, 60)!r}", remedy)
        elif self:
            found = "a list" if self.is_list else "a mapping"
            self.complain(f"expected {kind}, found {found}", remedy)


def refuse_key(key: str, field: Field, known: Collection[str]) -> None:
    field.complain("unknown key", suggest(key, known))


Schema: TypeAlias = dict[str, Any]


class Shape(NamedTuple):
    """What a value may look like, and how it is read. A bad or empty value reads as None."""

    schema: Schema
    read: Callable[[Field], Any]

    def read_by(self, read: Callable[[Field], Any]) -> "Shape":
        return Shape(self.schema, read)

    def then(self, convert: Callable[[Any], Any]) -> "Shape":
        """This shape, with each value that it reads passed through `convert`."""
        return self.read_by(lambda f: None if (value := self.read(f)) is None else convert(value))

    @property
    def unread(self) -> "Shape":
        """For a label, or a key that is read together with another."""
        return self.read_by(lambda field: None)


class Key(NamedTuple):
    """One key of a mapping."""

    shape: Shape
    meaning: str
    """What an editor shows."""
    to: str = ""
    """The name under which its value is read, if that is not the key itself."""
    required: str = ""
    """For a key that must be there, an example of its value."""


class Keys(dict[str, Key]):
    """The keys of a mapping. `unknown(key, field, known)` says what is wrong with any other."""

    def __init__(
        self,
        keys: Mapping[str, Key],
        unknown: Callable[[str, Field, Collection[str]], None] = refuse_key,
    ) -> None:
        super().__init__(keys)
        self._unknown = unknown

    def read(self, mapping: Field) -> dict[str, Any]:
        """The values that are given and valid, in the file's order."""
        values = {}
        for name, field in mapping.entries().items():
            if name not in self:
                self._unknown(name, field, self)
            elif field and (value := self[name].shape.read(field)) is not None:
                values[self[name].to or name] = value
        for name, key in self.items():
            if key.required and (mapping.is_mapping or not mapping):
                mapping.require(name, key.required)
        return values

    def take(self, values: dict[str, Any]) -> dict[str, Any]:
        """These keys' values, removed from those of a mapping that has further keys."""
        names = (key.to or name for name, key in self.items())
        return {name: values.pop(name) for name in names if name in values}

    @property
    def shape(self) -> Shape:
        properties = {
            name: {"description": key.meaning}
            | (key.shape.schema if key.required else or_empty(key.shape.schema))
            for name, key in self.items()
        }
        schema = {"type": ["object"], "properties": properties, "additionalProperties": False}
        if required := [name for name, key in self.items() if key.required]:
            schema["required"] = required
        return Shape(schema, self.read)


ANY = Shape({}, lambda field: field)
# Any scalar is read as it was typed, so that 1004 and true can be text.
TEXT = Shape({"type": ["string", "number", "boolean"]}, lambda field: field.text() or None)
WORD = TEXT.read_by(Field.word)
FLAG = Shape({"type": ["boolean"]}, Field.flag)
COUNT = Shape({"type": ["integer"], "minimum": 0}, Field.integer)
POSITIVE = Shape({"type": ["integer"], "minimum": 1}, lambda field: field.integer(least=1))


def choice(words: Collection[str]) -> Shape:
    return Shape({"enum": list(words)}, lambda field: field.choice(words))


def list_of(item: Shape) -> Shape:
    schema = {"type": ["array"], "items": item.schema}
    return Shape(schema, lambda field: _read_each(item, field.items()))


def one_or_more(item: Shape) -> Shape:
    """A list, for which a lone value may stand."""
    return either(list_of(item), item, read=lambda field: _read_each(item, field.one_or_more()))


def by_name(value: Shape) -> Shape:
    """A mapping whose keys the user chooses."""
    return Shape(
        {"type": ["object"], "additionalProperties": or_empty(value.schema)},
        lambda field: {name: value.read(entry) for name, entry in field.entries().items()},
    )


def either(*shapes: Shape, read: Callable[[Field], Any]) -> Shape:
    """Any of several shapes, which `read` tells apart."""
    return Shape({"anyOf": [shape.schema for shape in shapes]}, read)


def or_empty(schema: Schema) -> Schema:
    """A key with no value reads as a missing one."""
    if "anyOf" in schema:
        return {"anyOf": [*schema["anyOf"], {"type": ["null"]}]}
    if "enum" in schema:
        return schema | {"enum": [*schema["enum"], None]}
    return schema | {"type": [*schema["type"], "null"]} if "type" in schema else schema


def _read_each(item: Shape, fields: Iterable[Field]) -> tuple[Any, ...]:
    return tuple(value for field in fields if (value := item.read(field)) is not None)


TEXT_LIST = list_of(TEXT.read_by(Field.text))
TEXTS = one_or_more(TEXT)
TEXT_BY_NAME = by_name(TEXT.read_by(lambda field: field.text() or ""))
