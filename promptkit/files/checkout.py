"""Where a checkout is not what git stores: sparse or shallow, or in modes and ignored files."""

import os
import posixpath
import shlex
from collections.abc import Collection, Iterable
from pathlib import Path

from promptkit.errors import Problem, PromptkitError, listing
from promptkit.files.git import (
    MODES,
    Git,
    common_dir,
    git,
    git_dir,
    git_paths,
    git_with_index,
    work_tree,
)
from promptkit.files.tree import Mode, Tree, as_utf8, show_path


def require_checked_out(folder: Path, paths: Collection[str] = (".",)) -> None:
    """Raise if a sparse checkout left out files at or below these paths from `folder`."""
    top = work_tree(folder := folder.resolve())
    if not (top and paths and os.path.exists(git_dir(top) / "info/sparse-checkout")):
        return
    from_top = (os.path.relpath(folder / path, top) for path in paths)
    records = git_paths(top, "ls-files", "-t", "--", *from_top)
    if absent := [r[2:] for r in records if r[0] == "S" and not os.path.lexists(top / r[2:])]:
        folders = {posixpath.dirname(path) or path for path in absent}
        outermost = sorted(name for name in folders if posixpath.dirname(name) not in folders)
        command = shlex.join(["git", "-C", show_path(top), "sparse-checkout", "add", *outermost])
        message = f"this sparse checkout leaves out {listing(absent, most=3)}"
        raise PromptkitError(Problem(message, f"Run `{command}`."))


class Copy:
    """A temporary folder, into which files of git's index or of a commit are written on demand."""

    def __init__(self, root: Path, scratch: Path, commit: str | None) -> None:
        self._top = scratch.resolve() / "files"
        self.root = self._top / git(root, "rev-parse", "--show-prefix")[:-1]
        """What stands for the project's root."""
        self._git = git_with_index(root, scratch / "index") if commit else Git(root)
        self._asked: set[str] = set()
        if commit:
            self._git.output("read-tree", commit)

    def fetch(self, paths: Iterable[str]) -> bool:
        """Write what is at or below these paths from the root. False if all were asked before."""
        new = {path for path in paths if path not in self._asked}
        self._asked |= new
        if inside := [p for p in new if (self.root / p).resolve().is_relative_to(self._top)]:
            records = self._git.output("ls-files", "-z", "-t", "--", *inside).split("\0")[:-1]
            files = os.fsencode("".join(f"{record[2:]}\0" for record in records))
            # git before 2.36 lacks this option, so it is given only where it is needed.
            sparse = ["--ignore-skip-worktree-bits"] if any(r[0] == "S" for r in records) else []
            command = ("checkout-index", "-f", "-z", "--stdin", *sparse, f"--prefix={self._top}/")
            self._git.output(*command, stdin=files)
        return bool(new)


def cut_off_commits(root: Path) -> set[str]:
    """The commits whose parents a shallow clone lacks."""
    file = root / git(root, "rev-parse", "--git-path", "shallow")[:-1]
    return {*file.read_text().split()} if file.is_file() else set()


def switched_off(folder: Path) -> set[str]:
    """Those of `core.filemode` and `core.symlinks` that are false in the folder's repository."""
    if (top := work_tree(folder)) is None:
        return set()
    # Named outright, since git passes over the settings of a repository that another user owns.
    own = ("-c", f"include.path={common_dir(top) / 'config'}")
    asked = ("--type=bool", "--get-regexp", r"^core\.(filemode|symlinks)$")
    lines = git(folder, *own, "config", *asked, fine=(0, 1)).splitlines()
    settings = dict(line.split() for line in lines)
    return {name for name, value in settings.items() if value == "false"}


def staged_modes(folder: Path, *paths: str) -> dict[str, str]:
    """The mode, such as 100755, of each file that the index has below `folder` or `paths`."""
    records = git_paths(folder, "ls-files", "--stage", "--", *paths)
    return {record.partition("\t")[2]: record.partition(" ")[0] for record in records}


def kept_files(tree: Tree, tops: Collection[str]) -> dict[str, Mode]:
    """The files at or below these paths that `git add` would take, as any clone then gets them."""
    tops = [top for top in tops if tree.reaches(top)]
    disk = tree.disk
    if disk is None or not (top := work_tree(disk.root)) or not tops:
        return (disk or tree).files(tops)
    # An installed package may lie in a folder that git ignores, such as .venv.
    if disk.root != top and ignoring_rules(top, [str(disk.root)]):
        return disk.files(tops)
    require_checked_out(disk.root, tops)
    listing = ("ls-files", "--cached", "--others", "--exclude-standard", "--", *tops)
    lacking = switched_off(disk.root)
    staged = staged_modes(disk.root, *tops) if lacking else {}
    found: dict[str, Mode] = {}
    for name in git_paths(disk.root, *listing):
        mode = disk.mode(path := as_utf8(name).rstrip("/"))
        stored = MODES.get(staged.get(name, ""), "file")
        if mode is None and os.path.exists(disk.root / name / ".git"):
            found[path] = "repository"
        elif mode not in (None, "link") and stored == "link" and "core.symlinks" in lacking:
            found[path] = "link"
        elif mode not in (None, "link") and "core.filemode" in lacking:
            found[path] = "executable" if stored == "executable" else "file"
        elif mode:
            found[path] = mode
    return found


def ignoring_rules(root: Path, paths: Collection[str]) -> dict[str, str]:
    """The rule, as `FILE:LINE (PATTERN)`, for each of `paths` that git ignores.

    Paths are from `root`, and need not exist yet. A file that git tracks is never ignored,
    nor is a folder that holds one.
    """
    top = work_tree(root)
    if top is None or not paths:
        return {}
    asked = {}
    for path in paths:
        folder, name = os.path.split(root / path)
        real = Path(os.path.realpath(folder), name)
        if real.is_relative_to(top) and real != top:
            # The ./ keeps a name that starts with a colon from being read as a pattern.
            asked[f"./{as_utf8(real.relative_to(top).as_posix())}"] = path
    request = "".join(f"{path}\0" for path in asked).encode(errors="surrogateescape")
    # With the index, git would search all of it for every path.
    command = ("--no-literal-pathspecs", "check-ignore", "--no-index", "-z", "-v", "--stdin")
    fields = iter(as_utf8(git(top, *command, stdin=request, fine=(0, 1))).split("\0"))
    rules = {
        path: f"{show_path(top / file)}:{line} ({pattern})"
        for file, line, pattern, path in zip(fields, fields, fields, fields, strict=False)
        if not pattern.startswith("!")
    }
    tracked = set()
    for file in git_paths(top, "ls-files") if rules else ():
        path = f"./{as_utf8(file)}"
        while path and path not in tracked:
            tracked.add(path)
            path = posixpath.dirname(path)
    return {asked[path]: rule for path, rule in rules.items() if path not in tracked}


def paths_not_ignored(root: Path, paths: Collection[str]) -> dict[str, str]:
    """For each new file that git would ignore for its name, a free path that it would not."""
    others = {path: "-text".join(posixpath.splitext(path)) for path in ignoring_rules(root, paths)}
    unfit = {*paths, *ignoring_rules(root, others.values())}
    return {
        p: other for p, other in others.items() if not (other in unfit or (root / other).exists())
    }


def ignored_warnings(root: Path, paths: Collection[str]) -> list[Problem]:
    """A warning for each rule that hides some of `paths`, which are about to be written."""
    hidden: dict[str, list[str]] = {}
    for path, rule in ignoring_rules(root, paths).items():
        hidden.setdefault(rule, []).append(show_path(root / path))
    remedy = "Add them with `git add -f`, or change the rule: no other checkout would have them."
    return [
        Problem(f"git ignores {listing(files)}, because of {rule}", remedy, severity="warning")
        for rule, files in hidden.items()
    ]
