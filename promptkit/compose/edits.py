"""Deriving one list of packs from another: omit, then replace, then insert."""

from collections.abc import Sequence
from typing import NamedTuple

from promptkit.compose.fragments import REF, REFS, Fragments, Ref, read_ref
from promptkit.compose.layout import without_suffix
from promptkit.errors import Problem, raise_errors, suggest
from promptkit.files.fields import (
    Field,
    Key,
    Keys,
    by_name,
    either,
    list_of,
)


class Insertion(NamedTuple):
    """A pack to add: beside `anchor`, or at the end if there is none."""

    pack: Ref
    anchor: Ref | None
    before: bool


class Edits(NamedTuple):
    """What a profile or a `compose` block does to the list that it starts from."""

    fragments: tuple[Ref, ...] | None = None
    """A list to start from instead."""
    omit: tuple[Ref, ...] = ()
    replace: tuple[tuple[Ref, Ref], ...] = ()
    insert: tuple[Insertion, ...] = ()


def _read_replacements(mapping: Field) -> tuple[tuple[Ref, Ref], ...]:
    replacements = []
    for name, field in mapping.entries().items():
        if not field:
            field.complain("names no replacement", "Name one, or list the pack under `omit`.")
        elif (old := read_ref(field, name)) and (new := read_ref(field)):
            replacements.append((old, new))
    return tuple(replacements)


def _read_insertion(field: Field) -> Insertion | None:
    given = _INSERTION_KEYS.read(field) if field.is_mapping else {"fragment": read_ref(field)}
    if "after" in given and "before" in given:
        field.complain("has both `after` and `before`", "Keep one of the two.")
    pack, anchor = given.get("fragment"), given.get("before") or given.get("after")
    return Insertion(pack, anchor, before="before" in given) if pack else None


_INSERTION_KEYS = Keys(
    {
        "fragment": Key(REF, "The pack to add.", required="NAME"),
        "after": Key(REF, "The pack that it follows."),
        "before": Key(REF, "The pack that it precedes."),
    }
)
EDIT_KEYS = Keys(
    {
        "fragments": Key(REFS, "The packs, in order, by their names from fragments/."),
        "omit": Key(REFS, "Packs to take out of the list."),
        "replace": Key(
            by_name(REF).read_by(_read_replacements),
            "For each pack in the list, the one to put in its place.",
        ),
        "insert": Key(
            list_of(either(_INSERTION_KEYS.shape, REF, read=_read_insertion)), "Packs to add."
        ),
    }
)


def apply_edits(base: Sequence[Ref], edits: Edits, fragments: Fragments) -> tuple[Ref, ...]:
    """The edited list. Edits work on names, so an omitted pack's files are never needed."""
    packs = _PackList(base if edits.fragments is None else edits.fragments, fragments)
    for ref in edits.omit:
        packs.omit(ref)
    packs.replace(edits.replace)
    for insertion in edits.insert:
        packs.insert(insertion)
    raise_errors(packs.problems)
    return tuple(packs.refs)


class _PackList:
    def __init__(self, refs: Sequence[Ref], fragments: Fragments) -> None:
        self.refs = list(refs)
        self.problems: list[Problem] = []
        self._fragments = fragments
        self._last_after: dict[str, Ref] = {}
        self._arriving: set[Ref] = set()

    def omit(self, ref: Ref) -> None:
        self._splice(ref, [])

    def replace(self, pairs: Sequence[tuple[Ref, Ref]]) -> None:
        """All at once: no replacement is replaced in its turn, and two packs can swap."""
        self._arriving = {new for _, new in pairs}
        for old, new in pairs:
            self._splice(old, [new])
        self._arriving = set()

    def insert(self, insertion: Insertion) -> None:
        pack, anchor, before = insertion
        if anchor is None:
            self.refs.append(pack)
        elif before:
            if found := self._locate(anchor):
                self.refs.insert(found[0], pack)
        # Several insertions after one anchor stay in the order in which they are written.
        elif found := self._locate(self._last_after.get(anchor.name, anchor)):
            self.refs.insert(found[-1] + 1, pack)
            self._last_after[anchor.name] = pack

    def _splice(self, old: Ref, new: list[Ref]) -> None:
        """`new` stands in for a folder's files once, and for a repeated fragment each time."""
        found = self._locate(old)
        first = self.refs[found[0]].name if found else None
        for index in reversed(found):
            self.refs[index : index + 1] = new if self.refs[index].name == first else []

    def _locate(self, wanted: Ref) -> list[int]:
        """Where the list has `wanted`: as an entry, in a folder entry, or as a folder's files."""
        found = self._matches(wanted.name)
        folder = wanted.name.rpartition("/")[0]
        if not found and folder and (holders := self._matches(folder)):
            holder = self.refs[holders[0]]
            members = [holder._replace(name=file) for file in self._fragments.files(holder)]
            self.refs[holders[0] : holders[0] + 1] = members
            found = self._matches(wanted.name)
        found = found or [
            index
            for index, ref in enumerate(self.refs)
            if ref.name.rpartition("/")[0] == wanted.name and ref not in self._arriving
        ]
        if not found:
            names = (without_suffix(ref.name) for ref in self.refs if ref not in self._arriving)
            remedy = suggest(wanted.name, names)
            self.problems.append(wanted.problem(f"{wanted.name!r} is not in the list", remedy))
        return found

    def _matches(self, name: str) -> list[int]:
        stem = without_suffix(name)
        return [
            index
            for index, ref in enumerate(self.refs)
            if ref.name.startswith(stem)
            and (ref.name in (name, stem) or without_suffix(ref.name) == name)
            and ref not in self._arriving
        ]
