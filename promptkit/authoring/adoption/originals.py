"""The files that prompts come from: which to adopt, and what becomes of them afterwards."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import attrs

from promptkit.authoring.adoption.in_place import Survey
from promptkit.authoring.adoption.prompt_source import PromptSource
from promptkit.authoring.change import EditableProject
from promptkit.authoring.editing import naming
from promptkit.compose.layout import SOURCE_FOLDERS, file_name
from promptkit.compose.prompt_files import is_toml
from promptkit.errors import Problem, PromptkitError
from promptkit.files.git import git, work_tree
from promptkit.files.tree import path_from, show_path
from promptkit.pins.exports import export_targets, refuse_export_path
from promptkit.pins.lockfile import read_lockfile

_SUFFIXES = (".md", ".mdc", ".markdown")
# Where Claude Code, Codex, OpenCode, Cursor, Copilot and their like look, whatever the file holds.
_READ_BY_HOSTS = re.compile(
    r"(?:^|/)(?:agent|command|skill|rule|mode|chatmode|workflow|instruction|output-style)s?/"
    r"|(?:^|/)\.(?!opencode/prompts/)[^/.]"
    r"|(?:^|/)(?:agents?|claude|gemini|qwen|skill|conventions)(?:\.\w+)?\.md$"
    r"|\.(?:mdc|(?:prompt|agent|instructions|chatmode)\.md)$",
    re.IGNORECASE,
)


class FoundFiles(NamedTuple):
    """The Markdown files among those that were surveyed. Paths are from the project's root."""

    new: dict[str, PromptSource]
    pinned_as: dict[str, str]
    """The name of each that is pinned in place, if a profile can have that name too."""
    already_adopted: list[str]
    warnings: list[Problem]
    """Why some stay in place."""


def find_exports(project: EditableProject, survey: Survey) -> FoundFiles:
    found, root = FoundFiles({}, {}, [], []), project.root
    exports = export_targets(project, root)
    by_folded_case = {export.casefold(): export for export in exports}
    pinned = {pin.file.path: name for name, pin in read_lockfile(project).pins.items() if pin.file}
    for path in sorted(survey.texts()):
        file, shown = os.path.realpath(root / path), project.tree.show(path)
        is_fit = path.lower().endswith(_SUFFIXES) or (path in survey.tops and not is_toml(path))
        if not is_fit or survey.listing.modes.get(path, "link") == "link":
            continue
        try:
            if file in exports:
                found.already_adopted.append(shown)
            elif path in survey.prompts and survey.prompts[path]._template:
                raise project.tree.error(path, "is a Jinja template, which no export keeps", "")
            elif twin := by_folded_case.get(file.casefold()):
                message = f"differs only in letter case from {show_path(Path(twin))}"
                remedy = "Rename one: on macOS and Windows, they are one file."
                raise project.tree.error(path, message, remedy)
            elif refusal := refuse_export_path(path, root):
                raise project.tree.error(path, f"cannot be an export: it {refusal[0]}", "")
            else:
                found.new[path] = PromptSource.read(Path(show_path(Path(file))))
                by_folded_case[file.casefold()] = file
        except PromptkitError as error:
            problem = error.problems[0]
            message = f"{problem.message}, so it is pinned in place"
            found.warnings.append(attrs.evolve(problem, message=message, severity="warning"))
    for path in found.new.keys() & pinned.keys():
        if file_name(name := pinned[path]) == name and name != naming.SHARED:
            found.pinned_as[path] = name
    return found


class Fate(NamedTuple):
    """What becomes of the file that a named profile is adopted from."""

    export: str | None
    """Its path from the project's root, if it is generated from now on."""
    may_be_in_use: bool
    notes: list[str]


def fate_of(source: PromptSource, name: str, root: Path, exports: Collection[str]) -> Fate:
    """Inside the project it becomes an export. Elsewhere in the repository an agent may need it."""
    file = source.path
    located = file.parent.resolve() / file.name
    path = path_from(root, located)
    if source.constant or source.variables or source.template:
        use = ".render(...)" if source.variables or source.template else ".text"
        note = (
            f"{source.label} is unchanged, and the pin does not cover it. In its place, use "
            f'promptkit.load("{name}"){use}.'
        )
        return Fate(None, True, [note])
    if refuse_export_path(path, root):
        return Fate(None, False, [])
    if os.path.realpath(located) in exports:
        return Fate(None, True, [f"{file} stays another profile's export."])
    if not located.is_relative_to(root):
        note = f"To keep {file} current, add its path, {path}, to the profile's `exports`."
        return Fate(None, True, [note])
    return Fate(path, True, [])


def redundant(sources: Sequence[PromptSource], root: Path, exports: Collection[str]) -> list[str]:
    """The files for which there is no sign that promptkit, a host or another file reads them."""
    top = work_tree(root)
    spare = []
    for source in sources:
        real = Path(os.path.realpath(source.path))
        given = Path(os.path.abspath(source.path))
        where = given.relative_to(top or root) if given.is_relative_to(top or root) else given
        if not (
            source.constant
            or source.template
            or str(real) in exports
            or any(real.is_relative_to(root / folder) for folder in SOURCE_FOLDERS)
            or _READ_BY_HOSTS.search(where.as_posix())
            or re.search(r"(?m)^(?:name|globs|applyTo|argument-hint):", source.block)
        ):
            spare.append(source.path)
    mentioned: set[str] = set()
    if top and spare:
        patterns = (f"-e{path.name}" for path in spare)
        with suppress(PromptkitError):  # git grep fails where nothing matches.
            mentioned = {*git(top, "grep", "-IFoh", "--untracked", *patterns).splitlines()}
    return [str(path) for path in spare if path.name not in mentioned]
