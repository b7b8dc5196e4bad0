"""Finding and reading the files under fragments/."""

import posixpath
from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

from promptkit.compose.layout import FRAGMENTS, SUFFIXES, without_suffix
from promptkit.compose.prompt import Part
from promptkit.errors import Problem, PromptkitError, nearest
from promptkit.files.fields import (
    TEXT,
    Field,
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
