"""What `promptkit assemble` does: find a prompt that may have drifted, and save a copy of it."""

import os
from pathlib import Path
from typing import NamedTuple

import attrs

from promptkit.compose.assembly import ProjectFolder, open_project
from promptkit.compose.layout import SOURCE_FOLDERS
from promptkit.compose.prompt import Prompt
from promptkit.errors import PinMismatch, Problem, PromptkitError
from promptkit.files.write import write_atomic
from promptkit.pins.check import find_checked
from promptkit.pins.exports import export_targets
from promptkit.pins.history import project_at


class Lookup(NamedTuple):
    """A prompt, and how it stands with the lockfile."""

    prompt: Prompt
    drift: Problem | None
    """A warning, if it is not the approved prompt."""
    reason: str | None
    """Why the model gets this variant, if a model chose it."""


def look_up(
    root: Path, reference: str, *, variant: str | None, model: str | None, locked: bool
) -> Lookup:
    """The prompt that `builder@llama` or `HEAD~2:builder` names, or for "", the default.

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
    return Lookup(prompt, drift and attrs.evolve(drift, severity="warning"), reason)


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
