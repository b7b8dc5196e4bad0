"""Finding the prompt files at the paths that a user names, in a project or in none."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from promptkit.authoring.linting.host_files import HostFile, absolute, read_files, with_links
from promptkit.compose.catalog import Catalog
from promptkit.compose.in_place import Adopted, Listing, narrowed
from promptkit.compose.layout import FRAGMENTS, PROFILES, NoProject, find_root, named_root
from promptkit.compose.prompt_files import is_skill_file
from promptkit.errors import Problem, PromptkitError, gather
from promptkit.files.git import work_tree
from promptkit.files.tree import DiskTree, Mode, path_from, show_path


def ignored_codes(project: Catalog, path: str) -> set[str]:
    """What a project switches off for the file at a path from its root."""
    codes = {code for adopted in project.adopted for code in adopted.ignored_codes(path)}
    if export := project.exports.get(path):
        with suppress(PromptkitError):
            codes.update(project.profile(export.profile).lint_ignore)
    return codes


class _PlainFolder(DiskTree):
    """The whole disk, as a host finds it: git is not asked, and a link may lead anywhere."""

    def __init__(self, root: Path, problems: list[Problem]) -> None:
        super().__init__(root)
        self.disk = None
        self._problems = problems

    def reaches(self, path: str) -> bool:
        return True

    def show(self, path: str) -> str:
        return show_path(Path(os.path.normpath(self.root / path)))

    def entries(self, folder: str) -> Mapping[str, bool]:
        try:
            return super().entries(folder)
        except PromptkitError as error:
            self._problems += error.problems
            return {}

    def content(self, path: str, mode: Mode) -> bytes:
        if mode != "link":
            return super().content(path, mode)
        folder = self.real_path(os.path.dirname(path))
        return os.fsencode(os.path.relpath(self.real_path(path), folder))


class NamedPaths:
    """What `adopt` would take at each path. Where that is nothing, whatever lies there."""

    def __init__(
        self, paths: Iterable[str | os.PathLike[str]], root: str | os.PathLike[str] | None
    ) -> None:
        """Raises for a path that has no prompt file."""
        self.paths = gather(_existing, paths)
        self.files: dict[Path, HostFile] = {}
        self.problems: list[Problem] = []
        """Of the files that cannot be read."""
        self.projects: list[Path] = []
        """The roots of those whose fragments or profiles are among the paths."""
        self._named_root = find_root(root) if named_root(root) else None
        self._project_at = functools.cache(_project_at)
        self._answered: set[Path] = set()
        groups: dict[tuple[Path | None, Catalog | None], list[Path]] = {}
        for path in self.paths:
            groups.setdefault((work_tree(path), self._project_of(path)), []).append(path)
        for (top, project), members in groups.items():
            self._search(top, project, members)
        if empty := [path for path in self.paths if path not in self._answered]:
            message, remedy = "has no prompt file", "Name a folder of prompts, or the file itself."
            raise PromptkitError(*(Problem(message, remedy, file=show_path(p)) for p in empty))

    def _project_of(self, path: Path) -> Catalog | None:
        here = Path.cwd()
        near = (path, *path.parents, here, *here.parents)
        for project in map(self._project_at, [self._named_root] if self._named_root else near):
            if project and project.tree.reaches(path_from(_root(project), path)):
                return project
        return None

    def _search(self, top: Path | None, project: Catalog | None, paths: Sequence[Path]) -> None:
        root = _root(project) if project else top
        if root and project:
            own = (root / FRAGMENTS, root / PROFILES) if project.profile_names else ()
            if holders := [p for p in paths for f in own if p in f.parents or p.is_relative_to(f)]:
                self.projects.append(root)
                self._answered.update(holders)
        if root:
            with suppress(PromptkitError):  # Git may be missing, or may refuse the repository.
                self._read(DiskTree(root), project, paths, project.adopted if project else ())
        if rest := [path for path in paths if path not in self._answered]:
            self._read(_PlainFolder(Path(rest[0].anchor), self.problems), project, rest, ())
        if root and project and any(map(root.is_relative_to, paths)):
            for export in project.exports:  # The findings of the whole project cover these.
                self.files.pop(absolute(DiskTree(root), export), None)

    def _read(
        self,
        tree: DiskTree,
        project: Catalog | None,
        paths: Sequence[Path],
        records: Sequence[Adopted],
    ) -> None:
        exclude = tuple(pattern for record in records for pattern in record.exclude)
        wanted = narrowed(records, [path_from(tree.root, path) for path in paths])
        listing = Listing(tree, [each._replace(exclude=exclude) for each in wanted])
        files, problems = read_files(tree, listing)
        self.problems += problems
        for file in with_links(tree, listing, [*files.values()]):
            ignored = (
                ignored_codes(project, path_from(_root(project), file.path)) if project else ()
            )
            self.files[file.path] = file._replace(ignored=ignored)
        found = [path for file in self.files.values() for path in (file.path, *file.links)]
        found += (Path(os.path.abspath(problem.file or "")) for problem in self.problems)
        self._answered.update(found, *(path.parents for path in found))


def _existing(name: str | os.PathLike[str]) -> Path:
    """The absolute path. A SKILL.md stands for its folder."""
    path = Path(os.path.abspath(name))
    if not os.path.exists(path):
        raise PromptkitError(Problem("no such file or folder", "Check the path.", file=str(name)))
    path = path.parent if is_skill_file(path.as_posix()) else path
    return path.parent.resolve() / path.name


def _project_at(folder: Path) -> Catalog | None:
    with suppress(NoProject):
        return Catalog(DiskTree(find_root(folder)))
    return None


def _root(project: Catalog) -> Path:
    return Path(project.tree.real_path(""))
