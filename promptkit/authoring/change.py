"""The one way to change a project: overlay the new files, prove the result, and then write."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from promptkit.compose.assembly import Assembler, ProjectFolder
from promptkit.compose.layout import LOCKFILE, NoProject, find_root, named_root
from promptkit.compose.prompt import Prompt
from promptkit.errors import Problem, PromptkitError
from promptkit.files.checkout import ignored_warnings
from promptkit.files.transaction import FileEdit, RememberingTree, all_or_nothing, recover
from promptkit.files.tree import OverlayTree, Tree
from promptkit.pins.lockfile import Pin, read_lockfile


class EditableProject(ProjectFolder):
    """A project whose files are read once: a plan, its proof and its writes rest on those bytes.

    Budgets are not enforced, since a change may be the way to get back under one.
    """

    tree: RememberingTree

    def __init__(self, root: Path, *, dry_run: bool) -> None:
        """Unless it is a dry run, first undo what a killed command left half done."""
        self.dry_run = dry_run
        if not dry_run:
            recover(root)
        super().__init__(RememberingTree(root), budgets=False)
        self._prompts: dict[str, Prompt] | None = None

    def prompts(self) -> dict[str, Prompt]:
        if self._prompts is None:
            self._prompts = super().prompts()
        return self._prompts


def fragment_paths(project: Assembler, prompt: Prompt) -> list[str]:
    """The files that a prompt takes its header and its text from, but for its own in place."""
    included = [file.path for file in prompt._included]
    if prompt._file:
        return included
    header = project.header_part(project.profile(prompt.profile))
    return [part.path for part in (header, *prompt.parts) if part] + included


def root_or_new(root: str | os.PathLike[str] | None) -> Path:
    """The project's root, or if there is no project, the folder in which one would be started."""
    try:
        return find_root(root)
    except NoProject:
        return named_root(root) or Path.cwd()


def includers(project: Assembler) -> dict[str, str]:
    """For the path of each file that is included, the name of a prompt that does so."""
    return {f.path: name for name, p in project.prompts().items() for f in p._included}


class Change:
    """Edits to a project that are not written yet."""

    def __init__(self, project: EditableProject, files: Mapping[str, str | None]) -> None:
        self.project = project
        self.files = dict(files)
        """The new text of each file, or None to delete it, by its path from the project's root.

        They are written in this order. One that the project has not read must not exist.
        """

    @property
    def texts(self) -> dict[str, str]:
        return {path: text for path, text in self.files.items() if text is not None}

    @property
    def removed(self) -> list[str]:
        return [path for path, text in self.files.items() if text is None]

    def overlay(self) -> Tree:
        """The files as they would be, with the edits so far."""
        return OverlayTree(self.project.tree, self.files)

    def assembler(self, *, budgets: bool = False) -> Assembler:
        """The project as it would be, with the edits so far."""
        return Assembler(self.overlay(), budgets=budgets)

    def moved(self, after: Mapping[str, Prompt]) -> list[str]:
        """The prompts that are lost in `after`, or assemble to something else.

        One in place counts only if a file that it includes is changed.
        """

        def has_moved(old: Prompt, new: Prompt | None) -> bool:
            if old._file:
                return any(file.path in self.files for file in old._included)
            # A skill's files follow from its exports.
            allowed = set() if old._template else {"files"}
            return new is None or not allowed.issuperset(new.identity.differences(old.identity))

        return [n for n, old in self.project.prompts().items() if has_moved(old, after.get(n))]

    def keep_pins(self, after: Mapping[str, Prompt]) -> None:
        """Raise unless every prompt is the same in `after`.

        The lockfile learns the new names of parts, so that it goes on explaining drift.
        """
        before, lockfile = self.project.prompts(), read_lockfile(self.project.tree)
        for name in self.moved(after):
            what = "bytes"
            remedy = "This is a fault in promptkit: please report it, with the profile."
            if before[name].identity.rendering_sha256:
                what, remedy = "roles and includes", "Make the change by hand, and pin it."
            message = f"{name} would not keep its {what}, so nothing was written"
            raise PromptkitError(Problem(message, remedy))
        self._refuse_links()
        if lockfile.version > 1:
            renamed = {
                name: pin._replace(parts=Pin.of(after[name]).parts)
                for name, pin in lockfile.pins.items()
                if name in before and not pin.file and pin.identity.sha256 == after[name].sha256
                if before[name].parts != after[name].parts
            }
            if renamed:
                self.files[LOCKFILE] = lockfile._replace(pins=lockfile.pins | renamed).dumps()

    def warnings(self, *others: str) -> list[Problem]:
        """A warning where git would leave a new file, or one of `others`, out of a commit."""
        new = [path for path in self.texts if self.project.tree.found(path) is None]
        return ignored_warnings(self.project.root, [*new, *others])

    @contextmanager
    def writing(self, command: str, first: Sequence[FileEdit] = ()) -> Iterator[None]:
        """Make the edits, after those in `first`, and undo all if the `with` block raises.

        Nothing is written if a file has changed since the project read it.
        """
        edits = [self.project.tree.edit(path, text) for path, text in self.files.items()]
        with all_or_nothing(self.project.root, [*first, *edits], command):
            yield
            for path in self.removed:
                with suppress(OSError):  # It stops at the first folder that is not empty.
                    os.removedirs((self.project.root / path).parent)

    def write(self, command: str, first: Sequence[FileEdit] = ()) -> None:
        """As `writing`, with nothing else to do. In a dry run, this writes nothing."""
        if not self.project.dry_run:
            with self.writing(command, first):
                pass

    def _refuse_links(self) -> None:
        """Through a link, a change to one name would reach another, which the proof cannot see."""
        project = self.project
        used = {path for p in project.prompts().values() for path in fragment_paths(project, p)}
        for path in sorted(used):
            real = Path(os.path.relpath(project.tree.real_path(path), project.root)).as_posix()
            if real != path and (path in self.files or real in self.files):
                remedy = "List its target in the profiles instead, and delete the link."
                raise project.tree.error(path, f"is a link to {real}", remedy)
