"""Finding a prompt: in the working tree, in a named revision, or behind a pinned hash."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import attrs

from promptkit.compose.assembly import Assembler, ProjectFolder, open_project
from promptkit.compose.layout import LOCKFILE, SOURCE_FOLDERS
from promptkit.compose.prompt import Prompt
from promptkit.errors import PinMismatch, Problem, PromptkitError
from promptkit.files.git import git, snapshot, work_tree
from promptkit.files.text import sha256
from promptkit.files.write import write_atomic
from promptkit.pins.check import find_checked
from promptkit.pins.exports import ExportFile, export_targets
from promptkit.pins.lockfile import Lockfile

_LOCKFILE_COMMITS = 10


class Found(NamedTuple):
    """What stands behind pinned hashes."""

    texts: dict[str, str]
    """The text of a part, or of a file."""
    prompts: dict[str, Prompt]
    """A prompt that has those settings or tools."""


@contextmanager
def project_at(
    root: Path, reference: str, *, budgets: bool = False
) -> Iterator[tuple[Assembler, str]]:
    """The project and the prompt's name for `builder@llama`, or for `HEAD~2:builder@llama`.

    `budgets` holds for the working tree only: the past cannot be shortened.
    """
    project = open_project(root, budgets=budgets)
    # A name may have a colon, and so may a date in braces, as in main@{10:00}.
    parts = re.fullmatch(r"((?:\{[^}]*\}|[^:])*+):(.*)", reference)
    revision, name = parts.groups() if parts else ("", reference)
    if not revision:
        yield project, name
    elif project.has_profile(reference.partition("@")[0]):
        yield project, reference
    else:
        with snapshot(root, revision) as tree:
            yield Assembler(tree, budgets=False), name


def prompt_at(root: Path, reference: str) -> Prompt:
    """`builder@llama` from the working tree, or `HEAD~2:builder@llama` from a git revision."""
    with project_at(root, reference) as (project, name):
        return project.find(name)


def search_history(
    root: Path | None, parts: dict[str, str], prompts: dict[str, str], files: dict[str, str]
) -> Found:
    """Look for hashes: of parts, by name; of settings and tools, by prompt; of files, by path.

    This only enriches a report, so whatever cannot be found or read is left out.
    """
    found = Found({}, {})
    if root is None:
        return found
    for revision in _likely_revisions(root):
        if {*parts, *prompts, *files} <= {*found.texts, *found.prompts}:
            break
        with suppress(PromptkitError), snapshot(root, revision) as tree:
            past = Assembler(tree, budgets=False)
            for digest in parts.keys() - found.texts:
                with suppress(PromptkitError):
                    if sha256(text := _part_text(past, parts[digest])) == digest:
                        found.texts[digest] = text
            for digest in files.keys() - found.texts:
                for mode in ("link", "file"):  # A pin may hold a link's text, or its target's.
                    with suppress(PromptkitError):
                        if sha256(data := tree.content(files[digest], mode)) == digest:
                            found.texts[digest] = data.decode(errors="replace")
            for digest in prompts.keys() - found.prompts:
                with suppress(PromptkitError):
                    if digest in digests(prompt := past.find(prompts[digest])):
                        found.prompts[digest] = prompt
    return found


def digests(prompt: Prompt) -> list[str]:
    """The hashes by which a pin of any version may name a prompt's settings and tools."""
    tools = prompt._tools
    return [*filter(None, (prompt.settings_sha256, tools.sha256, tools.definitions_sha256))]


def written_text(root: Path, file: ExportFile, lockfile: Lockfile) -> str:
    """What was last written to an export, if git has that, and else what it should hold now."""
    digest = lockfile.exports.get(file.path)
    if digest is None or digest == sha256(file.wanted):
        return file.wanted
    for revision in _likely_revisions(root):
        with suppress(PromptkitError), snapshot(root, revision) as tree:
            if (data := tree.read(file.path, confined=False)) and sha256(data) == digest:
                return data.decode()
    return file.wanted


def _likely_revisions(root: Path) -> Iterator[str | None]:
    if work_tree(root) is None:
        return
    yield "HEAD"
    yield None
    with suppress(PromptkitError):
        heads = ("--ignore-missing", "HEAD", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REBASE_HEAD")
        yield from git(root, "rev-list", f"-{_LOCKFILE_COMMITS}", *heads, "--", LOCKFILE).split()


def _part_text(project: Assembler, name: str) -> str:
    if files := [file for file in project.fragments.find(name) if not file.endswith("/")]:
        return project.fragments.read(files[0]).text
    profile, _, variant = name.partition("@")
    return project.variant(profile, variant).body


def look_up(
    root: Path, reference: str, *, variant: str | None, model: str | None, locked: bool
) -> tuple[Prompt, Problem | None, str | None]:
    """The prompt that `builder@llama` or `HEAD~2:builder` names, or for "", the default.

    With it come a warning if it has drifted, and the reason why a `model` gets this variant.
    If `locked`, drift is an error. Otherwise even a broken lockfile only counts as drift.
    """
    with project_at(root, reference, budgets=True) as (project, name):
        try:
            prompt, drift = find_checked(project, name, variant=variant, model=model, thorough=True)
        except PromptkitError as error:
            if locked:
                raise
            prompt, drift = project.find(name, variant=variant, model=model), error.problems[0]
        if drift and not isinstance(project, ProjectFolder):
            drift = attrs.evolve(drift, remedy="This commit did not approve it. Name another.")
        if drift and locked:
            raise PinMismatch(drift)
        reason = None if model is None else project.choose(prompt.profile, model).reason
    return prompt, drift and attrs.evolve(drift, severity="warning"), reason


def save_copy(root: Path, file: Path, data: bytes) -> None:
    """Write `file`, unless it is one of the project's exports or sources."""
    target = Path(os.path.realpath(file))
    if str(target) in export_targets(open_project(root), root):
        message = "is an export, which may hold an edit"
        raise PromptkitError(Problem(message, "Run `promptkit pin update`.", file=str(file)))
    if any(target.is_relative_to(root / folder) for folder in SOURCE_FOLDERS):
        message = "is among the project's sources, which assemble does not overwrite"
        raise PromptkitError(Problem(message, "Choose another path.", file=str(file)))
    write_atomic(file, data)
