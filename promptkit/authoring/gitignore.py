"""Finding the files that git would leave out of a commit."""

import os
import posixpath
from collections.abc import Collection
from pathlib import Path

from promptkit.errors import Problem, listing
from promptkit.files.git import git, git_paths, work_tree
from promptkit.files.tree import as_utf8, show_path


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
    return [
        Problem(
            f"git ignores {listing(files)}, because of {rule}",
            "Add them with `git add -f`, or change the rule: no other checkout would have them.",
            severity="warning",
        )
        for rule, files in hidden.items()
    ]
