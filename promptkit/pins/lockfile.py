"""The lockfile format. It depends on the project's files alone, so it merges and diffs well.

It is read without cattrs, whose import would add an eighth to the time of a `load`.
"""

import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from promptkit.compose.catalog import Catalog
from promptkit.compose.layout import LOCKFILE
from promptkit.compose.prompt import Identity, MessageSize, Prompt, SelectionKeys, rendering_sha256
from promptkit.compose.prompt_files import files_sha256, from_root
from promptkit.compose.template import Options, Template
from promptkit.compose.tools import Outline, ToolFile
from promptkit.files.stored import DamagedFile, StoredFormat, too_new
from promptkit.files.text import merge_sides, sha256
from promptkit.files.tree import File, Tree

FORMAT = StoredFormat(
    version=3,
    if_damaged="Restore it from git, or delete it and run `promptkit pin update` to pin anew.",
    if_conflicted="Resolve any other conflicts, then run `promptkit pin update` to rebuild it.",
)

_SHA256 = re.compile(r"[0-9a-f]{64}")
_TOP_KEYS = ("prompts", "exports", "tools")
_SINCE_VERSION_2 = (*SelectionKeys._fields, "optional", "tool_schemas", "tools_sha256")
_SINCE_VERSION_3 = ("definitions_sha256", "file", "files", "links", "jinja", "roles")
_PIN_KEYS: tuple[str, ...] = ("sha256", "settings_sha256", "variables", "size", "parts")
_PIN_KEYS += (*_SINCE_VERSION_2, *_SINCE_VERSION_3)


class PartPin(NamedTuple):
    """A part as it was pinned. Parts explain drift; they never decide it."""

    name: str
    sha256: str
    size: int


class FilePin(NamedTuple):
    """A file as it was pinned."""

    path: str
    mode: str
    sha256: str
    markers: int
    """How many lines of it open a merge conflict, as they may in a text about those."""

    @classmethod
    def of(cls, file: File) -> "FilePin":
        markers = file.data.count(b"\n<<<<<<<") + file.data.startswith(b"<<<<<<<")
        return cls(file.path, file.mode, file.sha256, markers)


class Span(NamedTuple):
    """A stretch of a prompt's bytes that belongs to an optional pack."""

    offset: int
    size: int
    sha256: str


class Pin(NamedTuple):
    """A prompt as it was approved."""

    identity: Identity
    size: int
    parts: tuple[PartPin, ...]
    optional: dict[str, tuple[Span, ...]]
    """With the text's hash, this fixes the bytes of every combination of optional packs."""
    selection: SelectionKeys | None
    """None in a lockfile of version 1, which did not pin it."""
    tool_schemas: str
    tools: Outline
    """Like `parts`, this and the file's name only explain drift. Empty if unknown."""
    definitions_sha256: str | None = None
    """Of the tools with the fields that no model is sent. Version 2 did not pin those."""
    file: FilePin | None = None
    """The prompt's own file, if it is pinned in place. Its path is from the project's root."""
    files: tuple[FilePin, ...] = ()
    """A skill's other files, or those that a template reaches, from their own folder."""
    links: tuple[FilePin, ...] = ()
    jinja: Template | None = None
    """Without its files. Its root only explains drift."""
    roles: tuple[MessageSize, ...] = ()

    @classmethod
    def of(cls, prompt: Prompt) -> "Pin":
        return cls(
            identity=prompt.identity,
            size=prompt.size,
            parts=tuple(PartPin(part.name, part.sha256, part.size) for part in prompt.parts),
            optional=_optional_spans(prompt),
            selection=prompt._selection,
            tool_schemas=prompt._tools.name,
            tools=_outline(prompt._tools),
            definitions_sha256=prompt._tools.definitions_sha256,
            file=prompt._file and FilePin.of(prompt._file),
            files=tuple(map(FilePin.of, prompt._others)),
            links=tuple(map(FilePin.of, prompt._links)),
            jinja=prompt._template and prompt._template._replace(files=()),
            roles=prompt._message_sizes,
        )

    def files_from_root(self, home: str | None = None) -> list[FilePin]:
        """`files`, by their paths from the project's root. `home` is a profile's SKILL.md."""
        if self.jinja:
            return [file._replace(path=self.jinja.path_of(file.path)) for file in self.files]
        return from_root(self.file.path if self.file else home, self.files)

    @property
    def tools_digest(self) -> str | None:
        """The hash that covers the most of its tools."""
        return self.definitions_sha256 or self.identity.tools_sha256

    def matches(self, prompt: Prompt) -> bool:
        """Whether this is the approved prompt, however it came to be chosen."""
        if self.definitions_sha256 not in (None, prompt._tools.definitions_sha256):
            return False
        pinned = (self.identity, self.size, self.optional)
        return pinned == (prompt.identity, prompt.size, _optional_spans(prompt))

    def differences(self, other: "Pin") -> tuple[str, ...]:
        """As `Drift.aspects`."""
        aspects: list[str] = [*self.identity.differences(other.identity)]
        aspects = [aspect for aspect in aspects if aspect != "rendering"]
        aspects += self._rendering_differences(other)
        if self.size != other.size and "text" not in aspects:
            aspects.insert(0, "text")
        definitions = {self.definitions_sha256, other.definitions_sha256} - {None}
        if len(definitions) > 1 and "tools" not in aspects:
            aspects.append("tools")
        if self.file and other.file:
            if self.file.path != other.file.path:
                aspects.append("path")
            is_edited = self.file._replace(path=other.file.path) != other.file
            if is_edited and not {"text", "settings"}.intersection(aspects):
                aspects.append("file")
            if self.links != other.links:
                aspects.append("links")
        # An edit of the text moves the spans, and is enough to explain that.
        if self.optional.keys() != other.optional.keys() or (
            self.optional != other.optional and "text" not in aspects
        ):
            aspects.append("optional packs")
        if self.selection and other.selection and self.selection != other.selection:
            aspects.append("selection")
        return tuple(aspects)

    def _rendering_differences(self, other: "Pin") -> Iterator[str]:
        if (self.jinja and self.jinja.options) != (other.jinja and other.jinja.options):
            yield "Jinja options"
        elif self.jinja != other.jinja and self.files and other.files:
            yield "root of includes"
        order = [[message.role for message in pin.roles] for pin in (self, other)]
        is_same_text = self.identity.sha256 == other.identity.sha256
        if order[0] != order[1] or (is_same_text and self.roles != other.roles):
            yield "roles"


_outline = functools.lru_cache(maxsize=64)(ToolFile.outline)


def _optional_spans(prompt: Prompt) -> dict[str, tuple[Span, ...]]:
    """Neighbouring parts make one span, so that splitting a fragment is no drift."""
    spans = {}
    for pack, paths in prompt._optional:
        stretches: list[tuple[int, int]] = []
        end = 0
        for part in prompt.parts:
            start, end = end, end + part.size
            if part.path in paths:
                if stretches and stretches[-1][1] == start:
                    start = stretches.pop()[0]
                stretches.append((start, end))
        data = prompt.text.encode()
        spans[pack] = tuple(Span(i, j - i, sha256(data[i:j])) for i, j in stretches)
    return spans


class Lockfile(NamedTuple):
    """Pins by prompt name, and each export's sha256 by path."""

    pins: dict[str, Pin]
    exports: dict[str, str]
    version: int = FORMAT.version
    """The version that it was read from."""

    def __bool__(self) -> bool:
        """Whether the project has one."""
        return self is not NO_LOCKFILE

    def dumps(self) -> str:
        # An export is an object, not a string, so that unchanged lines stand between any two
        # hashes: git takes changes on adjacent lines for a conflict. Tools are listed under their
        # file's name for the same reason, and once for all the prompts that share them.
        tools: dict[str, dict[str, object]] = {}
        for pin in self.pins.values():
            if pin.tools and pin.tools_digest:
                listed = [{"name": name, "fields": fields} for name, fields in pin.tools.items()]
                tools.setdefault(pin.tool_schemas, {})[pin.tools_digest] = listed
        document = {
            "exports": {path: {"sha256": digest} for path, digest in self.exports.items()},
            "prompts": {name: _entry(pin) for name, pin in self.pins.items()},
            "tools": tools,
        }
        return FORMAT.dumps(document)


def _entry(pin: Pin) -> dict[str, object]:
    entry = {
        **pin.identity._asdict(),
        **(pin.selection or SelectionKeys())._asdict(),
        "size": pin.size,
        "parts": [part._asdict() for part in pin.parts],
        "optional": {pack: [s._asdict() for s in spans] for pack, spans in pin.optional.items()},
        "tool_schemas": pin.tool_schemas,
        "definitions_sha256": pin.definitions_sha256,
        "jinja": pin.jinja and {"root": pin.jinja.root, **pin.jinja.options.changed()},
        "roles": [message._asdict() for message in pin.roles],
        "rendering_sha256": None,
    }
    # Without that hash, edits of two different files of a prompt merge to the right pin.
    if has_files := entry.pop("files_sha256"):
        entry["files"] = {file.path: _file_entry(file) for file in pin.files}
    if pin.file:
        entry |= {"parts": None, "file": {"path": pin.file.path, **_file_entry(pin.file)}}
        entry["links"] = {link.path: _file_entry(link) for link in pin.links}
    kept = ("size", "variables", *["files"] * bool(has_files))
    return {key: value for key, value in entry.items() if value or key in kept}


def _file_entry(file: FilePin) -> dict[str, object]:
    entry = {"sha256": file.sha256, "mode": file.mode, "markers": file.markers}
    return {key: value for key, value in entry.items() if value not in ("file", 0)}


NO_LOCKFILE = Lockfile({}, {})


def read_lockfile(source: Tree | Catalog) -> Lockfile:
    """The project's lockfile, or else `NO_LOCKFILE`. A catalog may have read the file already."""
    project = source if isinstance(source, Catalog) else Catalog(source)
    data = project.lockfile_bytes
    return NO_LOCKFILE if data is None else parse_lockfile(data, project.tree.show(LOCKFILE))


# A service may call `load` for every request, and the file seldom changes in between.
@functools.lru_cache(maxsize=1)
def parse_lockfile(data: bytes, file: str) -> Lockfile:
    with FORMAT.reading(data, file) as (version, document):
        entries = _value(document, "prompts", dict, "the top level")
        exports = _value(document, "exports", dict, "the top level")
        tools = _value(document, "tools", dict, "the top level", {})
        if version > 1 and (unknown := min(_unknown_keys(document), default=None)):
            raise too_new("pins something unknown", FORMAT.version, file, unknown)
        pins = {name: _pin(pin, f"prompts.{name}", tools, version) for name, pin in entries.items()}
        digests = {
            path: _value(entry, "sha256", _SHA256, f"exports.{path}")
            for path, entry in exports.items()
        }
        return Lockfile(pins, digests, version)


def conflict_sides(data: bytes, file: str) -> list[Lockfile]:
    """Those of a conflicted lockfile's two sides that can be read."""
    readable = []
    for side in merge_sides(data):
        with suppress(DamagedFile):
            readable.append(parse_lockfile(side, file))
    return readable


def _unknown_keys(document: dict[str, Any]) -> Iterator[str]:
    yield from document.keys() - _TOP_KEYS
    for name, entry in document["prompts"].items():
        if isinstance(entry, dict):
            yield from (f"prompts.{name}.{key}" for key in entry.keys() - _PIN_KEYS)
            if isinstance(options := entry.get("jinja"), dict):
                unknown = options.keys() - {"root", *Options._fields}
                yield from (f"prompts.{name}.jinja.{key}" for key in unknown)


def _pin(entry: Any, where: str, tools: dict[str, Any], version: int) -> Pin:
    own = None
    if (placed := _value(entry, "file", dict, where, None)) is not None:
        own = _file(_value(placed, "path", str, f"{where}.file"), placed, f"{where}.file")
        parts: tuple[PartPin, ...] = (_part(entry | {"name": own.path}, where),)
    else:
        parts = tuple(_part(part, f"{where}.parts") for part in _value(entry, "parts", list, where))
    links = _value(entry, "links", dict, where, {})
    listed = _value(entry, "files", dict, where, None)
    files = tuple(_file(path, listed[path], f"{where}.files") for path in sorted(listed or ()))
    if version == 1 and (newer := entry.keys() & _SINCE_VERSION_2):
        raise ValueError(f"it says version 1, but {where} has {min(newer)!r} of version 2")
    jinja = _jinja(entry["jinja"], f"{where}.jinja") if "jinja" in entry else None
    roles = tuple(_message(m, f"{where}.roles") for m in _value(entry, "roles", list, where, ()))
    identity = Identity(
        _value(entry, "sha256", _SHA256, where),
        _value(entry, "settings_sha256", _SHA256, where),
        tuple(sorted(map(str, _value(entry, "variables", list, where)))),
        _value(entry, "tools_sha256", _SHA256, where, None),
        None if listed is None else files_sha256(file[:3] for file in files),
        rendering_sha256(jinja.options if jinja else None, roles),
    )
    optional = _value(entry, "optional", dict, where, {})
    file = _value(entry, "tool_schemas", str, where, "")
    definitions = _value(entry, "definitions_sha256", _SHA256, where, None)
    listed_under = definitions or identity.tools_sha256
    return Pin(
        identity=identity,
        size=_value(entry, "size", int, where),
        parts=parts,
        optional={pack: _spans(optional, pack, f"{where}.optional") for pack in optional},
        selection=_selection(entry, where) if version > 1 else None,
        tool_schemas=file,
        tools=_listed_tools(tools, file, listed_under) if listed_under else {},
        definitions_sha256=definitions,
        file=own,
        files=files,
        links=tuple(_file(path, links[path], f"{where}.links") for path in sorted(links)),
        jinja=jinja,
        roles=roles,
    )


def _jinja(entry: object, where: str) -> Template:
    given = (_value(entry, key, bool, where, usual) for key, usual in Options()._asdict().items())
    return Template(Options(*given), _value(entry, "root", str, where))


def _message(entry: object, where: str) -> MessageSize:
    return MessageSize(_value(entry, "role", str, where), _value(entry, "size", int, where))


def _file(path: str, entry: object, where: str) -> FilePin:
    return FilePin(
        path,
        _value(entry, "mode", str, where, "file"),
        _value(entry, "sha256", _SHA256, where),
        _value(entry, "markers", int, where, 0),
    )


def _part(part: object, where: str) -> PartPin:
    return PartPin(
        _value(part, "name", str, where),
        _value(part, "sha256", _SHA256, where),
        _value(part, "size", int, where),
    )


def _listed_tools(tools: dict[str, Any], file: str, digest: str) -> Outline:
    """A clean merge can leave a pin whose tools are no longer listed. That is no damage."""
    where = f"tools.{file}"
    return {
        _value(tool, "name", str, where): _value(tool, "fields", dict, where)
        for tool in _value(_value(tools, file, dict, "tools", {}), digest, list, where, [])
    }


def _selection(entry: object, where: str) -> SelectionKeys:
    return SelectionKeys(
        _value(entry, "default", bool, where, False),
        _value(entry, "never_default", bool, where, False),
        _value(entry, "opt_in", str, where, None),
        _value(entry, "model_family", str, where, None),
        tuple(map(str, _value(entry, "recommended_models", list, where, ()))),
    )


def _spans(optional: dict[str, Any], pack: str, where: str) -> tuple[Span, ...]:
    return tuple(
        Span(
            _value(span, "offset", int, where),
            _value(span, "size", int, where),
            _value(span, "sha256", _SHA256, where),
        )
        for span in _value(optional, pack, list, where)
    )


def _value(holder: object, key: str, kind: object, where: str, absent: object = ...) -> Any:
    """`kind` is the value's exact type, or `_SHA256`. Without `absent`, the key must be there."""
    if isinstance(holder, dict):
        value = holder.get(key)
        if type(value) is kind or (
            kind is _SHA256 and type(value) is str and _SHA256.fullmatch(value)
        ):
            return value
        if key not in holder and absent is not ...:
            return absent
    raise ValueError(f"{where} has no valid {key!r}")
