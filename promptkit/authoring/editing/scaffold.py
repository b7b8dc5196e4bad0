"""Starting a project: its folders, and the example."""

from collections.abc import Iterator
from pathlib import Path

import attrs

from promptkit.compose.catalog import Catalog
from promptkit.compose.layout import EVALS, FRAGMENTS, LOCKFILE, PROFILES, RESULTS
from promptkit.files.transaction import make_all, new_file, recover
from promptkit.files.tree import DiskTree
from promptkit.pins.attributes import SOURCE_RULES, folder_rule

_MADE_BY_RUNS = (f"{RESULTS}/", f"{EVALS}/generated/")


@attrs.frozen(kw_only=True)
class Scaffold:
    """The files that `init` wrote, and those that it found and left alone."""

    written: tuple[str, ...]
    kept: tuple[str, ...]
    example: bool


def init(root: Path, *, bare: bool = False) -> Scaffold:
    """Create the layout and, unless `bare`, the example. No existing file is changed.

    A project that has profiles of its own gets no example, whose default profile and pins
    would clash with them.
    """
    root, example = root.resolve(), _example_root()
    recover(root)
    own_profiles = {*Catalog(DiskTree(root)).names} - {*Catalog(DiskTree(example)).profile_names}
    edits = {path: new_file(root / path, text) for path, text in SOURCE_RULES.items()}
    if with_example := not bare and not own_profiles:
        # Results and trials' keys depend on the workspace's bytes too.
        edits[f"{EVALS}/.gitattributes"] = folder_rule(root / EVALS)
        for path in _example_files(example):
            edits[path] = new_file(root / path, (example / path).read_bytes())
    make_all(root, [edit for new in edits.values() for edit in new], "init")
    return Scaffold(
        written=tuple(sorted(path for path, new in edits.items() if new)),
        kept=tuple(sorted(path for path, new in edits.items() if not new)),
        example=with_example,
    )


def _example_root() -> Path:
    """A wheel carries the example inside the package; in a checkout, it is the top level."""
    package = Path(__file__).parents[2]
    return package / "_example" if (package / "_example").is_dir() else package.parent


def _example_files(example: Path) -> Iterator[str]:
    for folder in (FRAGMENTS, PROFILES, EVALS):
        for file in (example / folder).rglob("*"):
            path = file.relative_to(example).as_posix()
            # pip compiles the example's Python files when it installs them.
            is_made = "/__pycache__/" in path or path.startswith(_MADE_BY_RUNS)
            if file.is_file() and file.name[0] != "." and not is_made:
                yield path
    yield LOCKFILE
