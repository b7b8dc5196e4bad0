"""The lockfile format. It depends on the project's files alone, so it merges and diffs well."""

import json
import re
from typing import Any, NamedTuple

from promptkit.compose.identity import Identity
from promptkit.compose.layout import LOCKFILE
from promptkit.compose.prompt import Prompt
from promptkit.errors import Problem, PromptkitError
from promptkit.files.text import BOM, CONFLICT_MARKER, decode, line_at
from promptkit.files.tree import Tree

FORMAT_VERSION = 1

_SHA256 = re.compile(r"[0-9a-f]{64}")
_REBUILD = "Restore it from git, or delete it and pin every prompt with `promptkit pin update`."


class PartPin(NamedTuple):
    """A part as it was pinned. Parts explain drift; they never decide it."""

    name: str
    sha256: str
    size: int


class Pin(NamedTuple):
    """A prompt as it was approved."""

    identity: Identity
    size: int
    parts: tuple[PartPin, ...]

    @classmethod
    def of(cls, prompt: Prompt) -> "Pin":
        parts = tuple(PartPin(part.name, part.sha256, part.size) for part in prompt.parts)
        return cls(prompt.identity, prompt.size, parts)

    def matches(self, other: "Pin | Prompt") -> bool:
        return (self.identity, self.size) == (other.identity, other.size)


class Lockfile(NamedTuple):
    """Pins by prompt name, and each export's sha256 by path."""

    pins: dict[str, Pin]
    exports: dict[str, str]

    def dumps(self) -> str:
        # An export is an object, not a string, so that unchanged lines stand between any two
        # hashes: git takes changes on adjacent lines for a conflict.
        document = {
            "version": FORMAT_VERSION,
            "exports": {path: {"sha256": digest} for path, digest in self.exports.items()},
            "prompts": {
                name: {
                    "sha256": pin.identity.sha256,
                    "settings_sha256": pin.identity.settings_sha256,
                    "variables": pin.identity.variables,
                    "size": pin.size,
                    "parts": [part._asdict() for part in pin.parts],
                }
                for name, pin in self.pins.items()
            },
        }
        return json.dumps(document, indent=2, sort_keys=True) + "\n"


class DamagedLockfile(PromptkitError):
    """The lockfile cannot be read, and only a rebuild will help."""


class ConflictedLockfile(PromptkitError):
    """The lockfile has merge-conflict markers."""


def read_lockfile(tree: Tree) -> Lockfile | None:
    """The project's lockfile, or None if it has none."""
    data = tree.read(LOCKFILE)
    return None if data is None else parse_lockfile(data, tree.show(LOCKFILE))


def parse_lockfile(data: bytes, file: str) -> Lockfile:
    def damaged(reason: str, line: int | None = None) -> DamagedLockfile:
        return DamagedLockfile(Problem(f"damaged: {reason}", _REBUILD, file=file, line=line))

    try:
        text = decode(data, file).removeprefix(BOM)
    except PromptkitError as error:
        raise damaged(error.problems[0].message, error.problems[0].line) from None
    try:
        document = json.loads(text, object_pairs_hook=_without_duplicates)
        _check_version(_value(document, "version", int, "the top level"), file)
        return _structure(document)
    except json.JSONDecodeError as error:
        if marker := re.search(CONFLICT_MARKER, text):
            remedy = "Resolve any other conflicts, then run `promptkit pin update` to rebuild it."
            line = line_at(text, marker.start())
            problem = Problem("has merge-conflict markers", remedy, file=file, line=line)
            raise ConflictedLockfile(problem) from None
        raise damaged(f"not JSON ({error.msg})", error.lineno) from None
    except RecursionError:
        raise damaged("nested too deeply") from None
    except ValueError as error:
        raise damaged(str(error)) from None


def conflict_sides(data: bytes, file: str) -> list[Lockfile]:
    """Those of a conflicted lockfile's two sides that can be read."""
    ours, theirs = bytearray(), bytearray()
    sides: tuple[bytearray, ...] = (ours, theirs)
    switches = {b"<" * 7: (ours,), b"|" * 7: (), b"=" * 7: (theirs,), b">" * 7: (ours, theirs)}
    for line in data.splitlines(keepends=True):
        if line[:7] in switches:
            sides = switches[line[:7]]
        else:
            for side in sides:
                side.extend(line)
    readable = []
    for side in (ours, theirs):
        try:
            readable.append(parse_lockfile(bytes(side), file))
        except DamagedLockfile:
            continue
    return readable


def _check_version(version: int, file: str) -> None:
    if version > FORMAT_VERSION:
        message = f"has format version {version}; this promptkit reads up to {FORMAT_VERSION}"
        remedy = "Upgrade promptkit: a newer release wrote this file."
        raise PromptkitError(Problem(message, remedy, file=file, key="version"))
    if version < 1:
        raise ValueError(f"there is no format version {version}")


def _structure(document: dict[str, Any]) -> Lockfile:
    pins = {}
    for name, entry in _value(document, "prompts", dict, "the top level").items():
        where = f"prompts.{name}"
        parts = tuple(
            PartPin(
                _value(part, "name", str, f"{where}.parts"),
                _digest(part, "sha256", f"{where}.parts"),
                _value(part, "size", int, f"{where}.parts"),
            )
            for part in _value(entry, "parts", list, where)
        )
        identity = Identity(
            _digest(entry, "sha256", where),
            _digest(entry, "settings_sha256", where),
            tuple(sorted(map(str, _value(entry, "variables", list, where)))),
        )
        pins[name] = Pin(identity, _value(entry, "size", int, where), parts)
    exports = _value(document, "exports", dict, "the top level")
    return Lockfile(
        pins, {path: _digest(entry, "sha256", f"exports.{path}") for path, entry in exports.items()}
    )


def _value(holder: object, key: str, kind: type, where: str) -> Any:
    if not isinstance(holder, dict) or type(holder.get(key)) is not kind:
        raise ValueError(f"{where} has no valid {key!r}")
    return holder[key]


def _digest(holder: object, key: str, where: str) -> str:
    digest: str = _value(holder, key, str, where)
    if not _SHA256.fullmatch(digest):
        raise ValueError(f"{where} has no valid {key!r}")
    return digest


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} stands twice")
        mapping[key] = value
    return mapping
