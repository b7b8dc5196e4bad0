"""Which git repository a folder belongs to. Nothing here starts git."""

import os
from pathlib import Path

from promptkit.files.tree import read_file, show_path

# A hook gets some of these. They describe its own repository, as seen from where it starts.
_REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_NAMESPACE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_SHALLOW_FILE"),
)


def work_tree(folder: Path) -> Path | None:
    """The top of the git work tree that `folder` lies in."""
    named = _named_work_tree()
    tops = (top for top in (folder, *folder.parents) if top == named or _has_git(top))
    return next(tops, None)


def git_dir(top: Path) -> Path:
    """Where a work tree keeps its index."""
    if top == _named_work_tree():
        return Path(os.environ["GIT_DIR"]).resolve()
    return _linked_git_dir(top)


def common_dir(top: Path) -> Path:
    """Where a work tree's objects and settings are. Linked work trees share it."""
    return git_dir(top) / _first_line(git_dir(top) / "commondir")


def environment_without_repository() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


def environment_for(folder: Path) -> dict[str, str]:
    """The environment in which git, started in `folder`, finds that folder's repository."""
    environment = environment_without_repository()
    if (top := work_tree(folder)) is None:
        return environment
    if top == _named_work_tree():
        environment = os.environ | {"GIT_DIR": str(git_dir(top)), "GIT_WORK_TREE": str(top)}
    # `git commit -a` names an index of its own, which does not hold for a submodule.
    index = (top / os.environ.get("GIT_INDEX_FILE", "")).resolve()
    if index.is_file() and (index.parent == git_dir(top) or not (index.parent / "HEAD").exists()):
        environment["GIT_INDEX_FILE"] = str(index)
    return environment


def _named_work_tree() -> Path | None:
    """The work tree that goes with GIT_DIR, as after `git --git-dir=... --work-tree=...`."""
    if not (named := os.environ.get("GIT_DIR")):
        return None
    given = Path(os.environ.get("GIT_WORK_TREE", "."))
    top = given.resolve()
    # A hook may have left the folder that a relative path starts from.
    for above in () if given.is_absolute() else top.parents:
        if _has_git(above) and _linked_git_dir(above) == Path(named).resolve():
            return above
    return top


def _has_git(folder: Path) -> bool:
    return os.path.exists(folder / ".git")


def _linked_git_dir(top: Path) -> Path:
    """In a submodule or a linked work tree, .git is a file that names the folder."""
    named = _first_line(top / ".git").removeprefix("gitdir: ")
    return (top / (named or ".git")).resolve()


def _first_line(file: Path) -> str:
    data = read_file(file, show_path(file)) if os.path.isfile(file) else None
    return os.fsdecode(data or b"").partition("\n")[0].strip()
