"""The records of packs from other repositories, and the offline check of their files."""

import re

import attrs

from promptkit.compose.layout import FRAGMENTS, PINS, without_suffix
from promptkit.errors import Problem, gather
from promptkit.files.stored import StoredFormat, structure
from promptkit.files.text import sha256
from promptkit.files.tree import MAX_FOLDER_DEPTH, Tree

_FORMAT = StoredFormat(
    version=1,
    if_damaged="Restore it from git, or delete it and run `promptkit pack add` again.",
    if_conflicted="Take one side of it and of the pack's folder, then `promptkit pack update`.",
)
_RECORDS = f"{PINS}/packs"
_PLAIN_NAME = r'[^./\\:*?"<>|\x00-\x1f\x7f\ud800-\udfff][^/\\:*?"<>|\x00-\x1f\x7f\ud800-\udfff]*'
_COPIED = r"(?i).+\.(md|txt|json)|LICEN[CS]E|NOTICE|COPYING"


@attrs.frozen
class PackRecord:
    """Where the files in `fragments/NAME/` came from, and what they were."""

    name: str
    url: str
    ref: str | None
    """None for the repository's default branch."""
    path: str
    """The folder in that repository; empty for its top."""
    commit: str
    files: dict[str, str]
    """Each file's sha256, by its path from the pack's folder."""

    @property
    def folder(self) -> str:
        return f"{FRAGMENTS}/{self.name}"

    def dumps(self) -> str:
        return _FORMAT.dumps(attrs.asdict(self, filter=attrs.filters.exclude("name")))


def record_path(name: str) -> str:
    return f"{_RECORDS}/{name}.json"


def is_plain_path(path: str) -> bool:
    """Whether `path` stays inside its folder on every system, and has no hidden part."""
    names = path.split("/")
    return len(names) <= MAX_FOLDER_DEPTH and all(re.fullmatch(_PLAIN_NAME, n) for n in names)


def is_pack_file(path: str) -> bool:
    """Whether a pack takes this file along: a fragment, tool definitions or a licence."""
    names = path.split("/")
    return not any(n.startswith(".") for n in names) and bool(re.fullmatch(_COPIED, names[-1]))


def _pack_files(tree: Tree, top: str) -> list[str]:
    """The files of a pack's kinds below `top`, by their paths from it."""
    return sorted(
        f"{folder}/{name}".removeprefix(f"{top}/")
        for folder, entries in tree.walk(top)
        for name, is_folder in entries.items()
        if not is_folder and is_pack_file(name)
    )


def pack_names(tree: Tree) -> list[str]:
    """The packs that have a record."""
    return sorted(file[:-5] for file in _pack_files(tree, _RECORDS) if file.endswith(".json"))


def read_packs(tree: Tree) -> list[PackRecord]:
    """Every installed pack, by name."""
    return gather(lambda name: _read_record(tree, name), pack_names(tree))


def _read_record(tree: Tree, name: str) -> PackRecord:
    file = record_path(name)
    with _FORMAT.reading(tree.read(file) or b"", tree.show(file)) as (_, document):
        record = structure(document | {"name": name}, PackRecord)
        for entry, digest in record.files.items():
            if not (is_plain_path(entry) and re.fullmatch("[0-9a-f]{64}", digest)):
                raise ValueError(f"the entry {entry!r} is not valid")
        return record


def read_folder(tree: Tree, pack: PackRecord) -> dict[str, bytes]:
    """What the pack's folder holds now."""
    found = ((file, tree.read(f"{pack.folder}/{file}")) for file in _pack_files(tree, pack.folder))
    return {file: data for file, data in found if data is not None}


def local_edits(tree: Tree, pack: PackRecord, found: dict[str, bytes]) -> dict[str, Problem]:
    """A problem for each file in `found` that differs from the record, and for each one missing."""
    edits = {}
    source = f"the pack {pack.name}, which comes from {pack.url}"
    restore = "restore the file from git or with `promptkit pack update`"
    for file in sorted(found.keys() | pack.files.keys()):
        fragment = f"{pack.name}/{without_suffix(file)}"
        if file not in pack.files:
            message = f"was added to {source}"
            remedy = f"Move it out of {pack.folder}/, and `insert` it in a profile."
        elif file not in found:
            message = f"is missing from {source}"
            remedy = f"To do without it, write `omit: [{fragment}]` in a profile; {restore}."
        elif sha256(found[file]) == pack.files[file]:
            continue
        elif sha256(found[file].replace(b"\r\n", b"\n")) == pack.files[file]:
            message = f"has CRLF line endings here, and LF in {source}"
            remedy = "Run `promptkit init --bare` to stop git converting them, and restore it."
        else:
            message = f"was edited here, but belongs to {source}"
            remedy = (
                f"No pin can approve that. Move your version out of {pack.folder}/ and write "
                f"`replace: {{{fragment}: YOURS}}` in a profile. Then {restore}."
            )
        edits[file] = Problem(message, remedy, file=tree.show(f"{pack.folder}/{file}"))
    return edits


def pack_problems(tree: Tree) -> dict[str, list[Problem]]:
    """The local edits of each installed pack that has any, by its name."""
    edits = ((p.name, local_edits(tree, p, read_folder(tree, p))) for p in read_packs(tree))
    return {name: [*problems.values()] for name, problems in edits if problems}
