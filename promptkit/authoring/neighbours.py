"""What else is in a project's repository: its files, and other promptkit projects."""

from collections.abc import Iterable
from pathlib import Path

from promptkit.compose.catalog import Catalog
from promptkit.compose.layout import LOCKFILE, has_layout
from promptkit.files.git import git_paths, work_tree
from promptkit.files.tree import DiskTree
from promptkit.pins.exports import export_targets


def files_named(name: str, root: Path) -> list[Path]:
    """Those in the git work tree that git does not ignore, or without git, those below `root`."""
    if (top := work_tree(root)) is None:
        return list(root.rglob(name))
    paths = git_paths(top, "ls-files", "--cached", "--others", "--exclude-standard")
    return [top / path for path in paths if path.rpartition("/")[2] == name]


def other_projects(root: Path) -> list[Path]:
    """The root of each project beside, above or below this one that has a lockfile."""
    roots = (lockfile.parents[1] for lockfile in files_named(Path(LOCKFILE).name, root))
    return [other for other in roots if other != root and has_layout(other)]


def exporters(roots: Iterable[Path]) -> dict[str, Path]:
    """For the real path of each export of these projects, the project's root."""
    return {path: root for root in roots for path in export_targets(Catalog(DiskTree(root)), root)}
