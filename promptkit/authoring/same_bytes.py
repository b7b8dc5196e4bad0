"""Changing which files hold a project's text, with proof that no prompt changes."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from promptkit.compose.assembly import ProjectFolder
from promptkit.compose.layout import LOCKFILE
from promptkit.compose.prompt import Prompt
from promptkit.errors import Problem, raise_errors
from promptkit.files.transaction import FileEdit, RememberingTree
from promptkit.pins.lockfile import Pin, read_lockfile


class EditableProject(ProjectFolder):
    """A project that is read in order to be rearranged. Budgets are not its concern."""

    tree: RememberingTree

    def __init__(self, root: Path) -> None:
        super().__init__(RememberingTree(root), budgets=False)
        self._prompts: dict[str, Prompt] | None = None

    def prompts(self) -> dict[str, Prompt]:
        if self._prompts is None:
            self._prompts = super().prompts()
        return self._prompts

    def edits(
        self, after: Mapping[str, Prompt], files: Mapping[str, str], removed: Collection[str]
    ) -> list[FileEdit]:
        """What writes `files` and deletes `removed`, given the prompts that this results in.

        Raises if a prompt would change. The lockfile learns the new names of parts, so that it
        goes on explaining drift; no pin moves.
        """
        before = self.prompts()
        raise_errors(
            Problem(
                f"{name} would not keep its bytes, so nothing was written",
                "This is a fault in promptkit: please report it, with the profile.",
            )
            for name, old in before.items()
            if name not in after or after[name].identity != old.identity
        )
        self._refuse_links(before, {*files, *removed})
        edits = [self.tree.edit(path, text) for path, text in files.items()]
        edits += [self.tree.edit(path, None) for path in removed]
        lockfile = read_lockfile(self.tree)
        if lockfile and lockfile.version > 1:
            renamed = {
                name: pin._replace(parts=Pin.of(after[name]).parts)
                for name, pin in lockfile.pins.items()
                if name in before and pin.identity.sha256 == after[name].sha256
                if before[name].parts != after[name].parts
            }
            if renamed:
                text = lockfile._replace(pins=lockfile.pins | renamed).dumps()
                edits.append(self.tree.edit(LOCKFILE, text))
        return edits

    def _refuse_links(self, prompts: Mapping[str, Prompt], changed: Collection[str]) -> None:
        """Through a link, a change to one name would reach another, which the proof cannot see."""
        used = {part.path for prompt in prompts.values() for part in prompt.parts}
        headers = (self.header_part(self.profile(name)) for name in self.profile_names)
        for path in sorted(used.union(header.path for header in headers if header)):
            real = Path(os.path.relpath(self.tree.real_path(path), self.root)).as_posix()
            if real != path and (path in changed or real in changed):
                remedy = "List its target in the profiles instead, and delete the link."
                raise self.tree.error(path, f"is a link to {real}", remedy)
