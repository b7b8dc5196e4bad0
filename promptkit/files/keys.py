"""Declaring the keys of a YAML format. Its reader and its JSON Schema both come from that."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from promptkit.files.fields import Field, refuse_key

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
