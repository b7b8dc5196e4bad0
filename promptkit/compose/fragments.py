"""The files under fragments/, and deriving one list of them from another."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from promptkit.compose.layout import FRAGMENTS, SUFFIXES, without_suffix
from promptkit.compose.prompt import Part
from promptkit.errors import Problem, PromptkitError, nearest, raise_errors, suggest
from promptkit.files.fields import (
    TEXT,
    Field,
    Key,
    Keys,
    by_name,
    either,
    list_of,
)
from promptkit.files.tree import Tree

# Each suffix in every letter case. Trying these is quicker than indexing a large folder.
_SPELLINGS = sorted(
    {"".join(s) for suffix in SUFFIXES for s in product(*zip(suffix, suffix.upper(), strict=True))}
)


class Ref(NamedTuple):
    """A pack's name as a profile or variant spells it, and where it does."""

    name: str
    file: str
    line: int
    key: str

    def problem(self, message: str, remedy: str) -> Problem:
        return Problem(message, remedy, file=self.file, line=self.line, key=self.key)


def read_ref(field: Field, name: str | None = None) -> Ref | None:
    """The pack that `field` names, or that `name` does where the name is the field's key."""
    if name is None and (name := field.text()) is None:
        return None
    clean = posixpath.normpath(name.strip())
    if "\\" in name:
        field.complain(f"{name!r} has a backslash", "Separate folders with / on every system.")
    elif clean.split("/")[0] in ("", "..") or clean[1:3] == ":/":
        remedy = f"Move the file into {FRAGMENTS}/ and name it from there."
        field.complain(f"{name!r} leaves the project's {FRAGMENTS}/ folder", remedy)
    elif clean == ".":
        field.complain("the name is empty", "Name a fragment, or a folder of fragments.")
    else:
        return Ref(clean, field.file, field.line, field.key)
    return None


REF = TEXT.read_by(read_ref)
REFS = list_of(REF)


def _is_fragment(name: str, entries: Mapping[str, bool]) -> bool:
    return entries.get(name) is False and name[0] != "." and without_suffix(name) != name


class Fragments:
    """A project's fragments. Each folder is listed and each file read at most once.

    Names are matched against listings, never tried on the file system, so that they mean the
    same on one that ignores letter case.
    """

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._folders: dict[str, Mapping[str, bool]] = {}
        self._parts: dict[str, Part] = {}
        self._reasons: dict[str, tuple[str, str]] = {}

    @property
    def is_empty(self) -> bool:
        """Whether fragments/ has nothing in it, or is not there."""
        return not self._folder("")

    def find(self, name: str) -> list[str]:
        """The files that `name` could mean, from fragments/. A folder's name ends in a slash."""
        parent, _, last = name.rpartition("/")
        if not self._is_folder(parent):
            return []
        entries = self._folder(parent)
        if _is_fragment(last, entries):
            return [posixpath.join(parent, last)]
        found = [last + suffix for suffix in _SPELLINGS if _is_fragment(last + suffix, entries)]
        found += [last + "/"] if entries.get(last) else []
        return [posixpath.join(parent, entry) for entry in found]

    def files(self, ref: Ref) -> list[str]:
        """The files of a pack, in order."""
        found = self.find(ref.name)
        if not found:
            if ref.name not in self._reasons:
                self._reasons[ref.name] = self._why_missing(ref.name)
            raise PromptkitError(ref.problem(*self._reasons[ref.name]))
        if len(found) > 1:
            message = f"{ref.name!r} could mean {' or '.join(found)}"
            raise PromptkitError(ref.problem(message, "Write the extension, or rename one."))
        if not found[0].endswith("/"):
            return found
        if files := self._files_in(ref.name):
            return files
        message = f"the folder {ref.name!r} holds no .md or .txt file"
        raise PromptkitError(ref.problem(message, "Add a fragment to it, or list its subfolders."))

    def read(self, file: str) -> Part:
        if file not in self._parts:
            stem = without_suffix(file)
            name = stem if self.find(stem) == [file] else file
            path = f"{FRAGMENTS}/{file}"
            self._parts[file] = Part._of(name, path, self._tree.text(path))
        return self._parts[file]

    def other_file(self, ref: Ref) -> str:
        """The path of a file that is no fragment, which `ref` names with its extension."""
        parent, _, last = ref.name.rpartition("/")
        entries = self._folder(parent) if self._is_folder(parent) else {}
        if entries.get(last) is False:
            return f"{FRAGMENTS}/{ref.name}"
        remedy = f"Put the file in {FRAGMENTS}/, and name it from there with its extension."
        if match := nearest(last, (name for name in entries if not entries[name]), cutoff=0.65):
            remedy = f"Did you mean {posixpath.join(parent, match)!r}?"
        raise PromptkitError(ref.problem(f"no file {ref.name!r} in {FRAGMENTS}/", remedy))

    def walk(self, folder: str = "") -> Iterator[str]:
        """Every fragment file at or below `folder`."""
        for path, entries in self._tree.walk(f"{FRAGMENTS}/{folder}".rstrip("/")):
            below = path.partition("/")[2]
            self._folders.setdefault(below, entries)
            yield from self._files_in(below)

    def _files_in(self, folder: str) -> list[str]:
        entries = self._folder(folder)
        return sorted(posixpath.join(folder, n) for n in entries if _is_fragment(n, entries))

    def _folder(self, folder: str) -> Mapping[str, bool]:
        if folder not in self._folders:
            self._folders[folder] = self._tree.entries(f"{FRAGMENTS}/{folder}".rstrip("/"))
        return self._folders[folder]

    def _is_folder(self, folder: str) -> bool:
        parent = ""
        for name in filter(None, folder.split("/")):
            if not self._folder(parent).get(name):
                return False
            parent = posixpath.join(parent, name)
        return True

    def _why_missing(self, name: str) -> tuple[str, str]:
        import unicodedata

        def folded(text: str) -> str:
            return unicodedata.normalize("NFC", text).casefold()

        missing = f"no fragment or folder {name!r} in {FRAGMENTS}/"
        known = {
            spelling: None
            for file in self.walk()
            for spelling in (without_suffix(file), file, posixpath.dirname(file))
        }
        if twin := next((other for other in known if folded(other) == folded(name)), None):
            how = "letter case" if twin.casefold() == name.casefold() else "how accents are encoded"
            return f"{name!r} differs from the file's name in {how}", f"Write {twin!r}."
        parent, _, last = name.rpartition("/")
        if self._is_folder(parent) and last in self._folder(parent):
            return f"{name!r} is not a fragment", "A fragment is a .md or .txt file, not hidden."
        if name.removeprefix(f"{FRAGMENTS}/") in known:
            return missing, f"Leave out {FRAGMENTS}/: names start inside that folder."
        if match := nearest(name, known, cutoff=0.8):
            return missing, f"Did you mean {match!r}?"
        return missing, f"Create {FRAGMENTS}/{without_suffix(name)}.md, or remove this entry."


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
