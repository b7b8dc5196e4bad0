"""The files that prompts come from: which to adopt, and what becomes of them afterwards."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from promptkit.authoring.adoption.prompt_source import PromptSource
from promptkit.authoring.linting.repository import exporters, other_projects
from promptkit.compose.layout import SOURCE_FOLDERS, WORKSPACE, has_layout
from promptkit.errors import Problem, PromptkitError
from promptkit.files.checkout import ignoring_rules
from promptkit.files.git import git, work_tree
from promptkit.files.tree import as_utf8, show_path, unreadable
from promptkit.pins.exports import refuse_export_path

MAX_FILES = 20_000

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
    """What a search of folders came to."""

    new: dict[str, PromptSource]
    """By path from the project's root."""
    already_adopted: list[str]
    skipped: list[Problem]


def find_files(paths: Sequence[Path], root: Path, exports: Collection[str]) -> FoundFiles:
    """Read the named files, and the Markdown below the named folders. `exports` are real paths."""
    found = FoundFiles({}, [], [])
    real = [
        path.resolve() if path.is_dir() else path.parent.resolve() / path.name for path in paths
    ]
    others = other_projects(root, real)
    owners = exporters(others)
    by_folded_case = {export.casefold(): export for export in exports}
    for file in sorted({*_walk(real, root, others, found.skipped)}):
        path, shown = _from_root(file, root), Path(show_path(file))
        if os.path.realpath(file) in exports:
            found.already_adopted.append(str(shown))
        elif owner := owners.get(str(file)):
            message = f"is an export of the project in {show_path(owner)}"
            remedy = f"To add files to that project, pass --root {show_path(owner)}."
            found.skipped.append(Problem(message, remedy, file=str(shown)))
        elif twin := by_folded_case.get(str(file).casefold()):
            message = f"differs only in letter case from {show_path(Path(twin))}"
            remedy = "Rename one: on macOS and Windows, they are one file."
            found.skipped.append(Problem(message, remedy, file=str(shown)))
        elif refusal := _refusal(file, path, root):
            found.skipped.append(Problem(*refusal, file=str(shown)))
        else:
            try:
                found.new[path] = PromptSource.read(shown)
                by_folded_case[str(file).casefold()] = str(file)
            except PromptkitError as error:
                found.skipped.extend(error.problems)
    found.skipped.sort(key=lambda problem: problem.file or "")
    return found


def _walk(
    level: list[Path], root: Path, others: Sequence[Path], skipped: list[Problem]
) -> Iterator[Path]:
    """Level by level, so that git is asked once for each, and no ignored folder is searched."""
    top = work_tree(root) or root
    projects = filter(has_layout, (root, *others))
    sources = {project / name for project in projects for name in (*SOURCE_FOLDERS, WORKSPACE)}
    count = 0
    while level:
        ignored = ignoring_rules(top, [*map(str, level)])
        below: list[Path] = []
        for path in level:
            is_folder = path.is_dir() and not path.is_symlink()
            if (reason := _left_out(path, top, ignored.get(str(path)))) is not None:
                if not is_folder or any(map(_is_markdown, path.rglob("*"))):
                    skipped.append(Problem(*reason, file=show_path(path)))
            elif is_folder:
                below += (entry for entry in _entries(path, skipped) if entry not in sources)
            elif (count := count + 1) > MAX_FILES:
                message = f"more than {MAX_FILES:,} files, which is the limit"
                raise PromptkitError(Problem(message, "Name the folders that hold prompts."))
            else:
                yield path
        level = below


def _entries(folder: Path, skipped: list[Problem]) -> list[Path]:
    try:
        entries = [path for path in folder.iterdir() if path.name not in (".git", "node_modules")]
        return [path for path in entries if _is_markdown(path) or path.is_dir()]
    except OSError as error:
        skipped.extend(unreadable(show_path(folder), error).problems)
        return []


def _is_markdown(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def _left_out(path: Path, top: Path, rule: str | None) -> tuple[str, str] | None:
    if rule:
        remedy = "To adopt it, `git add -f` it first: other checkouts would lack the export."
        return f"git ignores it, because of {rule}", remedy
    if path.is_symlink():
        target = show_path(Path(os.path.realpath(path)))
        return f"is a link to {target}", "It follows its target, so only that needs a pin."
    if path.is_relative_to(top) and work_tree(path) not in (top, None):
        return "belongs to another git repository", "Adopt it there."
    return None


def _refusal(file: Path, path: str, root: Path) -> tuple[str, str] | None:
    if re.search("[\ud800-\udfff]", path):
        return "its name is not UTF-8", "Rename it."
    if re.search(r"[\\\x00-\x1f]", path):
        return "its name has a backslash or a control character", "Rename it."
    if ".py:" in file.name:
        return "a constant cannot be an export", "Adopt it on its own, with --name."
    if refusal := refuse_export_path(path, root):
        remedy = "Move it, or keep the project elsewhere with --root."
        return f"cannot be an export: it {refusal[0]}", remedy
    return None


def _from_root(file: Path, root: Path) -> str:
    return as_utf8(Path(os.path.relpath(file, root)).as_posix())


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
    path = _from_root(located, root)
    if source.constant or source.variables:
        use = ".render(...)" if source.variables else ".text"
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
