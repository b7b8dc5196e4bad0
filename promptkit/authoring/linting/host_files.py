"""A file as a host finds it, whether it is an export, is pinned in place or is in no project."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from promptkit.authoring.linting.codes import LintFinding, finding
from promptkit.compose.header import Settings, find_frontmatter, read_header
from promptkit.compose.in_place import InPlace, Listing
from promptkit.compose.prompt import Prompt
from promptkit.compose.prompt_files import is_skill_file, is_text_prompt
from promptkit.errors import Problem, PromptkitError
from promptkit.files.text import line_at
from promptkit.files.tree import DiskTree
from promptkit.pins.exports import ExportFile

_HOST_FOLDER = re.compile(r"agents?|commands?|skills?|rules|prompts|instructions|\.clinerules")


class HostFile(NamedTuple):
    """A file that a model may be given."""

    path: Path
    """Absolute. A host goes by the name that it finds, so no link is followed."""
    shown: str
    data: bytes
    settings: Settings
    kind: Literal["prompt", "export", "reference", "template"]
    """A reference is Markdown among a skill's other files. No host reads a template."""
    ignored: Collection[str] = ()
    """The codes that are switched off for it."""
    links: tuple[Path, ...] = ()
    """The other paths at which a host finds it."""

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")

    @property
    def is_skill(self) -> bool:
        return is_skill_file(self.path.as_posix())

    def values(self) -> dict[str, Any] | None:
        """Its settings, if they can be read."""
        with suppress(PromptkitError):
            return self.settings.values()
        return None

    def is_at(self, pattern: str) -> bool:
        """Whether one of its paths ends as `pattern` says."""
        return any(re.search(f"/({pattern})$", p.as_posix()) for p in (self.path, *self.links))

    def at_key(self, key: str, code: str, message: str, remedy: str) -> LintFinding:
        header = self.settings.verbatim or ""
        found = re.search(rf"""(?m)^["']?{key}["']? *:""", header)
        line = line_at(header, found.start()) if found else None
        return finding(code, message, remedy, self.shown, line)


def host_folder(path: Path) -> Path | None:
    """The nearest folder above a file that hosts search, such as .claude/agents or skills."""
    for folder in path.parents[is_skill_file(path.as_posix()) :]:
        if _HOST_FOLDER.fullmatch(folder.name):
            # A repository or a plugin may have such a name too.
            return None if is_package(folder) and folder.parent.name[:1] != "." else folder
        if is_package(folder):
            break
    return None


def is_package(folder: Path) -> bool:
    """Whether it is the top of a repository or of a plugin."""
    return os.path.exists(f"{folder}/.git") or os.path.exists(f"{folder}/.claude-plugin")


def absolute(tree: DiskTree, path: str) -> Path:
    native = os.fsdecode(path.encode(errors="surrogateescape"))
    return Path(os.path.normpath(os.path.join(tree.root, native)))


def exported(tree: DiskTree, file: ExportFile) -> HostFile:
    """An export of text, as `pin update` would write it."""
    if not (block := find_frontmatter(file.wanted)):
        settings = Settings()
    elif block.block == file.prompt._settings.verbatim:
        settings = file.prompt._settings
    else:
        settings = read_header(block.block, file.shown)
    return HostFile(absolute(tree, file.path), file.shown, file.wanted.encode(), settings, "export")


def own_files(tree: DiskTree, prompts: Iterable[Prompt]) -> dict[str, HostFile]:
    """By path, the files of those prompts that are in place, with includes and skills' Markdown."""
    files: dict[str, HostFile] = {}
    for prompt in prompts:
        if prompt._file and prompt._template:
            for each in (prompt._file, *prompt._included):
                place = absolute(tree, each.path), tree.show(each.path)
                files.setdefault(each.path, HostFile(*place, each.data, Settings(), "template"))
        elif file := prompt._file:
            place = absolute(tree, file.path), tree.show(file.path)
            files[file.path] = HostFile(*place, file.data, prompt._settings, "prompt")
        for file in prompt._references:
            place = absolute(tree, file.path), tree.show(file.path)
            files.setdefault(file.path, HostFile(*place, file.data, Settings(), "reference"))
    return files


def read_files(tree: DiskTree, listing: Listing) -> tuple[dict[str, HostFile], list[Problem]]:
    """As `own_files`, for all that is listed, and what is wrong with those that cannot be read."""
    in_place, prompts, problems = InPlace(listing), [], list[Problem]()
    for name in in_place.paths:
        try:
            prompts.append(in_place.prompt(name))
        except PromptkitError as error:
            problems += error.problems
    for path in filter(is_text_prompt, listing.left_out):
        if listing.modes[path] == "link" and not os.path.exists(absolute(tree, path)):
            problems += tree.error(path, "is a link to no file", "Correct or delete it.").problems
    return own_files(tree, prompts), problems


def with_links(tree: DiskTree, listing: Listing, files: Sequence[HostFile]) -> Iterator[HostFile]:
    """Each file, with the paths that it has through the listed links."""
    leading_to: dict[str, list[Path]] = {}
    for path in (path for path, mode in listing.modes.items() if mode == "link"):
        leading_to.setdefault(tree.real_path(path), []).append(absolute(tree, path))
    for file in files:
        links = (
            link / file.path.relative_to(target)
            for target in ((file.path, *file.path.parents) if leading_to else ())
            for link in leading_to.get(str(target), ())
        )
        yield file._replace(links=tuple(links))
