"""Prompts as git has them: a named revision's, and the pinned text behind a hash."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from promptkit.compose.assembly import Assembler, open_project
from promptkit.compose.layout import LOCKFILE
from promptkit.compose.prompt import Prompt
from promptkit.compose.tools import ToolFile
from promptkit.errors import PromptkitError
from promptkit.files.git import git, snapshot, work_tree
from promptkit.files.text import sha256

_LOCKFILE_COMMITS = 10


class Found(NamedTuple):
    """Part texts, settings and tools, each by its pinned hash."""

    texts: dict[str, str]
    settings: dict[str, Prompt]
    """A prompt that has those settings."""
    tools: dict[str, ToolFile]


@contextmanager
def project_at(
    root: Path, reference: str, *, budgets: bool = False
) -> Iterator[tuple[Assembler, str]]:
    """The project and the prompt's name for `builder@llama`, or for `HEAD~2:builder@llama`.

    `budgets` holds for the working tree only: the past cannot be shortened.
    """
    project = open_project(root, budgets=budgets)
    revision, _, name = reference.rpartition(":")
    if ":" in (profile := reference.partition("@")[0]) and profile in project.profile_names:
        yield project, reference
    elif not revision:
        yield project, name
    else:
        with snapshot(root, revision) as tree:
            yield Assembler(tree, budgets=False), name


def prompt_at(root: Path, reference: str) -> Prompt:
    """`builder@llama` from the working tree, or `HEAD~2:builder@llama` from a git revision."""
    with project_at(root, reference) as (project, name):
        return project.find(name)


def search_history(
    root: Path | None, parts: dict[str, str], settings: dict[str, str], tools: dict[str, str]
) -> Found:
    """Look for parts (hash to part name) and for settings and tools (hash to prompt name).

    This only enriches a report, so whatever cannot be found or read is left out.
    """
    found = Found({}, {}, {})
    if root is None:
        return found
    for revision in _likely_revisions(root):
        if {*parts, *settings, *tools} <= {*found.texts, *found.settings, *found.tools}:
            break
        with suppress(PromptkitError), snapshot(root, revision) as tree:
            past = Assembler(tree, budgets=False)
            for digest in parts.keys() - found.texts:
                with suppress(PromptkitError):
                    if sha256(text := _part_text(past, parts[digest])) == digest:
                        found.texts[digest] = text
            for digest in settings.keys() - found.settings:
                with suppress(PromptkitError):
                    if (prompt := past.find(settings[digest])).settings_sha256 == digest:
                        found.settings[digest] = prompt
            for digest in tools.keys() - found.tools:
                with suppress(PromptkitError):
                    file = past.find(tools[digest])._tools
                    if digest in (file.sha256, file.definitions_sha256):
                        found.tools[digest] = file
    return found


def pinned_export(root: Path, path: str, digest: str) -> str | None:
    """The content of an export that has this hash, if git has it."""
    for revision in _likely_revisions(root):
        with suppress(PromptkitError), snapshot(root, revision) as tree:
            if (data := tree.read(path, confined=False)) and sha256(data) == digest:
                return data.decode()
    return None


def _likely_revisions(root: Path) -> Iterator[str | None]:
    if work_tree(root) is None:
        return
    yield "HEAD"
    yield None
    with suppress(PromptkitError):
        yield from git(root, "rev-list", f"-{_LOCKFILE_COMMITS}", "HEAD", "--", LOCKFILE).split()


def _part_text(project: Assembler, name: str) -> str:
    if files := [file for file in project.fragments.find(name) if not file.endswith("/")]:
        return project.fragments.read(files[0]).text
    profile, _, variant = name.partition("@")
    return project.variant(profile, variant).body
