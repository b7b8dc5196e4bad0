"""Where a project keeps what, and how its root is found."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from promptkit.errors import Problem, PromptkitError
from promptkit.files.text import BOM
from promptkit.files.tree import read_text, show_path

FRAGMENTS = "fragments"
PROFILES = "profiles"
PINS = "pins"
LOCKFILE = f"{PINS}/promptkit.lock"
ADOPTED = f"{PINS}/adopted"
EVIDENCE = f"{PINS}/evidence"
PROOFS = f"{PINS}/proofs"
EVALS = "evals"
EVAL_CONFIG = f"{EVALS}/eval.yaml"
WORKSPACE = f"{EVALS}/workspace"
RESULTS = f"{EVALS}/results"
SOURCE_FOLDERS = (FRAGMENTS, PROFILES, PINS)
NEEDED = f"{PROFILES}/ and {FRAGMENTS}/, or {ADOPTED}/"

SUFFIXES = (".md", ".txt")


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(SUFFIXES) else name


class NoProject(PromptkitError):
    """There is no project where one was looked for."""


def find_root(root: str | os.PathLike[str] | None = None) -> Path:
    """`root`, else `PROMPTKIT_ROOT`, else the nearest project at or above the current folder."""
    if named := named_root(root):
        if found := _project_at(named):
            return found
        source = "" if root else " (from PROMPTKIT_ROOT)"
        raise NoProject(
            Problem(
                f"not a promptkit project{source}: it needs {NEEDED}",
                "Check the path, or start a project there with `promptkit init`.",
                file=show_path(named),
            )
        )
    here = Path.cwd()
    for folder in (here, *here.parents):
        if found := _project_at(folder):
            return found
    raise NoProject(
        Problem(
            f"no promptkit project at or above {here}",
            "Start one with `promptkit adopt FOLDER` or `promptkit init`, or name one with --root "
            "(root= in Python).",
        )
    )


def named_root(root: str | os.PathLike[str] | None) -> Path | None:
    """The folder that the caller or the environment names, whether or not a project is there."""
    named = root or os.environ.get("PROMPTKIT_ROOT")
    return Path(named).resolve() if named else None


def _project_at(folder: Path) -> Path | None:
    if has_layout(folder):
        return folder
    pyproject = folder / "pyproject.toml"
    if not os.path.isfile(pyproject) or b"promptkit" not in pyproject.read_bytes():
        return None
    import tomllib

    file = show_path(pyproject)
    try:
        root = tomllib.loads(read_text(pyproject).removeprefix(BOM))["tool"]["promptkit"]["root"]
    except tomllib.TOMLDecodeError as error:
        raise PromptkitError(Problem(f"not valid TOML: {error}", "Fix it.", file=file)) from None
    except (KeyError, TypeError):
        return None
    if isinstance(root, str) and has_layout(folder / root):
        return (folder / root).resolve()
    raise PromptkitError(
        Problem(
            f"{root!r} is not a folder with {NEEDED}",
            "Correct the path, or start a project there with `promptkit init DIR`.",
            file=file,
            key="tool.promptkit.root",
        )
    )


def has_layout(folder: Path) -> bool:
    return is_project(lambda name: os.path.isdir(folder / name))


def is_project(is_folder: Callable[[str], bool]) -> bool:
    return (is_folder(PROFILES) and is_folder(FRAGMENTS)) or is_folder(ADOPTED)


def file_name(prompt: str) -> str:
    """A prompt's name, with %XX for each character that a file's name cannot have everywhere."""
    return re.sub(r'^\.|[/:*?"<>|]|%(?=[0-9A-Fa-f]{2})', lambda m: f"%{ord(m[0]):02X}", prompt)
