"""What a model is shown and its cases are checked against: documents, and the user's context."""

import itertools
import posixpath
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from promptkit.cases.values import clean_path
from promptkit.cases.workspace import read_workspace
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.secrets import Redactor
from promptkit.files import yaml
from promptkit.files.fields import Field

MAX_LISTED = 200
EXCERPT_CHARACTERS = 4_000
PAGE_CHARACTERS = 16_000

_DOCUMENT_SUFFIXES = (".md", ".mdx", ".mdc", ".markdown", ".rst", ".adoc")
_ENTRY_POINTS = ("claude", "agents", "readme", "contributing", "architecture")
_UNINSTRUCTIVE = ("changelog", "changes", "license", "licence", "code_of_conduct")

_PATH_KEYS = ("entry_point", "path", "documentation")


class Excerpt(NamedTuple):
    """Whole lines of a document, as far as they fit."""

    path: str
    text: str


class Repository:
    """The files that a trial in this folder would start with, so none that is ignored or secret."""

    def __init__(
        self, folder: Path, *, named: Collection[str], without: Collection[Path], redactor: Redactor
    ) -> None:
        """`named` are files and folders that count as documentation, and come first."""
        if not folder.is_dir():
            remedy = "Name the repository whose documentation is to be tested."
            raise PromptkitError(Problem("no such folder", remedy, file=str(folder)))
        self.folder = folder
        files = read_workspace(folder, without=without).files
        self._files = {
            path: file.data
            for path, file in files.items()
            # A name that is not printable could be neither sent nor stored.
            if file.kind != "link" and path.isprintable() and b"\0" not in file.data
        }
        self._present = files.keys()
        self.warnings = [
            Problem(
                "has NUL bytes, so it is not used as a document",
                "Save the file as UTF-8.",
                file=str(folder / path),
                severity="warning",
            )
            for path, file in files.items()
            if _is_document(path) and b"\0" in file.data
        ]
        self._redactor = redactor
        documents = (path for path in self._files if path in named or _is_document(path))
        self.documents = sorted(documents, key=lambda path: _rank(path, named))
        self._pages = list(self._paginate())

    def require_documents(self) -> None:
        if not self.documents:
            message = "has no documentation to write cases about"
            remedy = "Name a folder with Markdown, reStructuredText or AsciiDoc files with --repo."
            raise PromptkitError(Problem(message, remedy, file=str(self.folder)), *self.warnings)

    def has_text(self, path: str) -> bool:
        return path in self._files

    def has(self, path: str) -> bool:
        """Whether there is a file, link or folder at `path`."""
        return path == "." or any(_is_within(file, path) for file in self._present)

    def text(self, path: str) -> str:
        text = self._files[path].decode("utf-8-sig", errors="replace")
        return self._redactor.text(text.replace("\r\n", "\n"))

    def page(self, number: int) -> list[Excerpt]:
        """One request's worth of excerpts. Successive pages go round all the documents."""
        return self._pages[number % len(self._pages)] if self._pages else []

    def listing(self, page: list[Excerpt]) -> list[str]:
        """The paths to show with a page: its own, and the most important of the rest."""
        paths = dict.fromkeys([*(excerpt.path for excerpt in page), *self.documents])
        return sorted(itertools.islice(paths, max(MAX_LISTED, len(page))))

    def _paginate(self) -> Iterator[list[Excerpt]]:
        # Every document's start comes before any document's second excerpt.
        rounds = itertools.zip_longest(*map(self._excerpts, self.documents))
        page: list[Excerpt] = []
        size = 0
        for excerpt in filter(None, itertools.chain.from_iterable(rounds)):
            cost = len(excerpt.path) + len(excerpt.text)
            if size + cost > PAGE_CHARACTERS:
                yield page
                page, size = [], 0
            page.append(excerpt)
            size += cost
        if page:
            yield page

    def _excerpts(self, path: str) -> Iterator[Excerpt]:
        text, start = self.text(path), 0
        while start < len(text):
            end = start + EXCERPT_CHARACTERS
            if end < len(text):
                end = text.rfind("\n", start, end) + 1 or end
            if passage := text[start:end].strip("\n"):
                yield Excerpt(path, passage)
            start = end


def _is_document(path: str) -> bool:
    suffix = posixpath.splitext(path)[1].lower()
    return suffix in _DOCUMENT_SUFFIXES or (suffix == ".txt" and _in_docs_folder(path))


def _in_docs_folder(path: str) -> bool:
    folders = path.lower().split("/")[:-1]
    return any(name.endswith(("doc", "docs", "documentation")) for name in folders)


def _is_within(path: str, place: str) -> bool:
    return path == place or path.startswith(f"{place}/")


def _rank(path: str, named: Collection[str]) -> tuple[object, ...]:
    stem = posixpath.splitext(path)[0].lower()
    return (
        path not in named,
        not any(_is_within(path, place) for place in named),
        posixpath.basename(stem) in _UNINSTRUCTIVE,
        stem not in _ENTRY_POINTS,
        not _in_docs_folder(path),
        path.count("/"),
        path,
    )


class Context:
    """What the user tells the model about the repository, less any secrets."""

    def __init__(self, field: Field, redactor: Redactor) -> None:
        self._data = redactor.data(field.data())
        self.paths = dict(_paths(field))
        """The files and folders that it names, each with the place where it does."""

    @property
    def text(self) -> str:
        if isinstance(self._data, dict | list):
            return yaml.dump(self._data).strip() if self._data else ""
        return "" if self._data is None else str(self._data).strip()

    def entries(self, key: str, name_key: str = "name") -> dict[str, dict[str, Any]]:
        """The items listed under `key`, by name. An item may be just its name."""
        listed = self._data.get(key) if isinstance(self._data, dict) else None
        items = listed if isinstance(listed, list) else []
        entries = (item if isinstance(item, dict) else {name_key: item} for item in items)
        return {str(entry[name_key]): entry for entry in entries if entry.get(name_key)}


def _paths(field: Field, key: str = "") -> Iterator[tuple[str, Field]]:
    for item in field.one_or_more():
        if item.is_mapping:
            for inner_key, inner in item.entries().items():
                yield from _paths(inner, inner_key)
        elif key in _PATH_KEYS and isinstance(path := item.data(), str):
            path = path.partition("#")[0].strip()
            if path and "://" not in path and not path.startswith("/"):
                yield clean_path(path), item
