"""What else is in a project's repository: its files, and other promptkit projects."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from promptkit.compose.catalog import Catalog
from promptkit.compose.layout import LOCKFILE, has_layout
from promptkit.files.git import git_paths, work_tree
from promptkit.files.tree import DiskTree
from promptkit.pins.exports import export_targets


def files_named(name: str, root: Path, folders: Sequence[Path] = ()) -> list[Path]:
    """Those in the git work tree that git does not ignore.

    Without git, those below `folders`, or else below `root`, which may be a whole home folder.
    """
    if (top := work_tree(root)) is None:
        return [file for folder in folders or [root] for file in folder.rglob(name)]
    paths = git_paths(top, "ls-files", "--cached", "--others", "--exclude-standard")
    return [top / path for path in paths if path.rpartition("/")[2] == name]


def other_projects(root: Path, folders: Sequence[Path] = ()) -> list[Path]:
    """The root of each other project whose lockfile `files_named` finds."""
    roots = (file.parents[1] for file in files_named(Path(LOCKFILE).name, root, folders))
    return [other for other in roots if other != root and has_layout(other)]


def exporters(roots: Iterable[Path]) -> dict[str, Path]:
    """For the real path of each export of these projects, the project's root."""
    return {path: root for root in roots for path in export_targets(Catalog(DiskTree(root)), root)}
