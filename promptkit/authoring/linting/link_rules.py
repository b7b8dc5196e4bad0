"""Rules about the other files that a text points to, by a link or by an import."""

import functools
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from promptkit.authoring.linting.codes import LintFinding, finding
from promptkit.authoring.linting.host_files import HostFile, host_folder, is_package
from promptkit.authoring.linting.prose import prose_lines
from promptkit.compose.prompt_files import SKILL_FILE
from promptkit.errors import listing
from promptkit.files.git import work_tree

_TARGET = r"(?:<([^<>]++)>|((?:[^\s()<>]|\([^\s()]*+\))++))"
_TITLE = r"""(?:\s++(?:"[^"]*+"|'[^']*+'))?\s*+"""
_LINK = re.compile(rf"(?<![\\A-Za-z0-9])\[(?:[^\[\]]|\[[^\[\]]*+\])*+\]\(\s*+{_TARGET}{_TITLE}\)")
_DEFINITION = re.compile(rf"^ {{0,3}}\[(?!\^)[^\[\]]++\]:\s*+{_TARGET}{_TITLE}$")
_NOT_RELATIVE = r"^[/~@]|:|^www\.|^[\w.-]+\.(com|org|net|io|dev|ai)(/|$)"
_PLACEHOLDER = r"[{}\[\]$*|`…\\\x00-\x1f]|\.\.\.|(?i:path[/_-]to[/_-])|XXX|NNN|YYYY"
_NO_FILE = f"{_NOT_RELATIVE}|{_PLACEHOLDER}"
_FILE_ENDING = r"[^/.]\.(?!html?$)[A-Za-z]\w*$"
_TEMPLATE = r"(templates?|assets)/(?!SKILL)[^/]+|[^/]*(?i:template)\.md"

_IMPORTING = (
    r"(CLAUDE|CLAUDE\.local|GEMINI|AGENTS|SKILL)\.md|(\.claude/rules|commands)/.+\.md|[^/]+\.mdc"
)
_IMPORT = r"(?<![^\s*_])@((?:\\ |[^\s\\#])+)"


class Links:
    """Finds relative links that lead nowhere. Each folder is listed once."""

    def __init__(self, known: Collection[Path]) -> None:
        """`known` are files that count as there, though an export may not be written yet."""
        self._known = known
        self._entries = functools.cache(_entries)
        self._bases = functools.cache(_bases)

    def broken(self, file: HostFile) -> Iterator[LintFinding]:
        # A template's links are for the place where it will be used.
        if not file.is_at(r"[^/]+\.(?i:md|mdc|markdown)") or file.is_at(_TEMPLATE):
            return
        for target, line in _relative_links(file.text).items():
            places = [*self._places(file, target)]
            if any(place in self._known or self._spelled(place) == place for place in places):
                continue
            top = work_tree(file.path.parent)
            if top and not places[0].is_relative_to(top):
                continue  # Such as ../../issues, which GitHub understands.
            is_for_hosts = file.is_skill or file.kind != "prompt" or host_folder(file.path)
            if not (is_for_hosts or re.search(_FILE_ENDING, target)):
                continue  # A page of a web site links to the addresses of others.
            message, remedy = f"links to {target}, which does not exist", "Correct or remove it."
            if other := next(filter(None, map(self._spelled, places)), None):
                spelled = Path(os.path.relpath(other, file.path.parent)).as_posix()
                message = f"links to {target}, which is found only where letter case is ignored"
                remedy = f"Write {spelled}."
            yield finding("broken-link", message, remedy, file.shown, line)

    def _places(self, file: HostFile, target: str) -> Iterator[Path]:
        for path in (file.path, *file.links, Path(os.path.realpath(file.path))):
            for base in self._bases(path.parent):
                for name in dict.fromkeys((unquote(target), target)):
                    yield Path(os.path.normpath(base / name))

    def _spelled(self, path: Path) -> Path | None:
        """The path as the disk spells it, so that every file system gives one result."""
        found = Path(path.anchor)
        for name in path.parts[1:]:
            entries = self._entries(found)
            if entries is None or name in entries:
                found /= name
            elif alike := [each for each in entries if each.casefold() == name.casefold()]:
                found /= min(alike)
            else:
                return None
        return found if os.path.exists(found) else None


def _entries(folder: Path) -> frozenset[str] | None:
    with suppress(OSError, ValueError):
        return frozenset(os.listdir(folder))
    return None


def _bases(folder: Path) -> list[Path]:
    """Where a model may start from: the file's folder, its skill's, and where it works."""
    bases = [folder]
    for inner in (folder, *folder.parents):
        if is_package(inner) or os.path.exists(inner / SKILL_FILE):
            bases.append(inner)
        if os.path.exists(inner / ".git"):
            break
        if inner.name.startswith("."):
            bases.append(inner.parent)
    return bases


def _relative_links(text: str) -> dict[str, int]:
    """The target of each link to a file, with the first line that has it."""
    targets: dict[str, int] = {}
    for pattern, having in (_LINK, r"\]\((?!#|https?:)"), (_DEFINITION, r"\]: *[^\s:.]*[./]"):
        for line, number in prose_lines(text, having):
            for bracketed, plain in pattern.findall(line):
                target = re.sub(r"[#?].*|:\d[\d:-]*$", "", bracketed or plain)
                if re.search(r"/|\.[A-Za-z]", target) and not re.search(_NO_FILE, target):
                    targets.setdefault(target, number)
    return targets


def unpinned_imports(
    files: Sequence[HostFile], pinned: Collection[Path], top: Path
) -> Iterator[LintFinding]:
    """An import among `files` or `pinned` is fine. Those of an imported file are followed too."""
    by_path = {Path(os.path.realpath(file.path)): file for file in files}
    pending = [
        path
        for path, file in by_path.items()
        if file.kind in ("prompt", "export") and "unpinned-import" not in file.ignored
        if file.is_at(_IMPORTING)
    ]
    for path in pending:
        unpinned: dict[str, int] = {}
        for name, line in _mentions(by_path[path].text):
            places = [Path(os.path.realpath(base / name)) for base in (path.parent, top)]
            target = next((p for p in places if p in by_path or os.path.isfile(p)), None)
            if target in by_path:
                pending += [] if target in pending else [target]
            elif target in pinned:
                continue
            elif target or name.startswith(("~/", "./", "../")) or name.endswith(".md"):
                unpinned.setdefault(f"@{name}", line)
        if unpinned:
            yield finding(
                "unpinned-import",
                f"imports {listing(unpinned, most=3)}, which can change while the pin holds",
                "Adopt what it imports, or put a name that is only mentioned in backticks.",
                by_path[path].shown,
                min(unpinned.values()),
            )


def _mentions(text: str) -> Iterator[tuple[str, int]]:
    """Each `@name` outside code, with its line."""
    for line, number in prose_lines(text, r"@(?<![^\s*_]@)"):
        for name in re.findall(_IMPORT, line):
            if (clean := name.replace("\\ ", " ").rstrip(".,;:!?)*_\"'")).isprintable():
                yield clean, number
