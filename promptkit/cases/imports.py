"""Finding the project's own modules that its Python files import, without running them."""

import ast
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from promptkit.errors import PromptkitError
from promptkit.files.git import git_paths, work_tree


def import_root(file: Path) -> Path:
    """The folder from which a file is imported: its own, or the one above its package."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").is_file())


def imported_paths(root: Path, files: Collection[Path]) -> set[Path]:
    """Every file and folder that these files may import, directly or not. Most do not exist.

    A module is looked for beside the files, at the root and in src/.
    """
    pending = [file for file in files if file.suffix == ".py"]
    folders = {root, root / "src", *(f.parent for f in pending), *map(import_root, pending)}
    paths: set[Path] = set()
    for file in pending:
        found = {file.parent / "__init__.py", file.parent.parent / "__init__.py"} - paths
        if not (file.parent / "__init__.py").is_file():
            found.discard(file.parent.parent / "__init__.py")
        for level, names in _imports(file):
            for start in file.parents[level - 1 : level] if level else folders:
                found.update(_places(start, names))
        pending += (path for path in found - paths if path.suffix == ".py" and path.is_file())
        paths |= found
    return paths


def not_ignored(root: Path, names: Collection[str]) -> list[str]:
    """Without the files that git ignores. They are in no clone, so no evidence can rest on them."""
    ignored: set[str] = set()
    if names and work_tree(root):
        with suppress(PromptkitError):
            listing = ("ls-files", "--others", "--exclude-standard")
            found = git_paths(root, *listing, "--ignored", "--", *names)
            # In a project that is ignored as a whole, being ignored means nothing.
            if found and git_paths(root, *listing, "--cached"):
                ignored.update(found)
    return [name for name in names if name not in ignored]


def _imports(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Of each import, also inside a function: its leading dots, and its dotted name in parts."""
    try:
        with warnings.catch_warnings(action="ignore"):
            code = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return  # Python says what is wrong if the file is ever imported.
    for node in ast.walk(code):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = node.module.split(".") if node.module else []
            yield from ((node.level, [*module, alias.name]) for alias in node.names)


def _places(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    for name in names:
        if name in ("*", "promptkit") or not folder.is_dir():
            return
        yield from (folder / f"{name}.py", folder / name, folder / name / "__init__.py")
        folder /= name
