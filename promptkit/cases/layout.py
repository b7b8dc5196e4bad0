"""Where the tests and suites of a folder are."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from promptkit.compose.layout import EVALS
from promptkit.files.tree import read_file, show_path, unreadable

INPUT = "input.yaml"
ANNOTATIONS = "annotations.yaml"
SKILL_EVALS = "evals.json"
CASE_FOLDER_NAME = re.compile(r"case-(\d+)")

_SUITE_FOLDERS = ("suites", "config/suites", "config")
_SETTINGS_FILES = ("eval.yaml", "eval-config.yaml", "script.yaml")
_NEVER_TESTS = ("workspace", "results")


def tests_folder(folder: Path) -> Path:
    """The folder that test keys, suite entries and patterns are relative to."""
    return folder / "tests" if (folder / "tests").is_dir() else folder


def folder_for_new_tests(folder: Path) -> Path:
    """Its tests/, unless making that would hide the tests that it has."""
    return tests_folder(folder) if has_tests(folder) else folder / "tests"


def suite_files(folder: Path) -> dict[str, Path]:
    """A folder's suites by name. Of two with one name, the one in `suites/` is meant."""
    found = (path for name in _SUITE_FOLDERS for path in sorted((folder / name).glob("*.json")))
    suites: dict[str, Path] = {}
    for path in found:
        suites.setdefault(path.stem, path)
    return suites


def suite_owner(suite: Path) -> Path:
    """The folder whose tests a suite file lists."""
    folder = Path(os.path.abspath(suite)).parent
    for name in ("suites", "config"):
        if folder.name == name:
            folder = folder.parent
    return folder


def has_tests(folder: Path) -> bool:
    return folder.is_dir() and any(map(is_test, files_below(tests_folder(folder))))


def skill_test_files(skill: Path) -> list[Path]:
    """In the evals/ of a skill's folder: evals.json, and any other JSON about `should_trigger`."""
    return [
        path
        for path in sorted((skill / EVALS).glob("[!.]*.json"))
        if path.name == SKILL_EVALS or (path.is_file() and _is_about_triggers(path))
    ]


def _is_about_triggers(path: Path) -> bool:
    # Without the zero bytes, a file in UTF-16 is found too, and can be reported.
    return b"should_trigger" in (read_file(path, show_path(path)) or b"").replace(b"\0", b"")


def is_test(path: str) -> bool:
    folder, _, name = path.rpartition("/")
    is_settings = name in _SETTINGS_FILES or (name == "config.yaml" and _is_config(folder))
    return name.lower().endswith((".yaml", ".yml")) and not is_settings


def is_suite(path: str) -> bool:
    folder, _, name = path.rpartition("/")
    return name.endswith(".json") and (_is_config(folder) or folder.split("/")[-1] == "suites")


def is_case_folder(folder: Path) -> bool:
    """Whether the folder is one test, made of input.yaml and annotations.yaml."""
    names = [name for name in (INPUT, ANNOTATIONS) if os.path.lexists(folder / name)]
    return _is_case(os.path.basename(os.path.abspath(folder)), names)


def files_below(folder: Path) -> list[str]:
    """The files that may be tests or suites, by their `/`-separated path from `folder`, sorted.

    Hidden files, folders that start with `_`, and an eval's workspace and results are left out.
    A case folder is listed as its input.yaml alone.
    """
    return sorted(_walk(os.fspath(folder)))


def _walk(top: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise unreadable(error.filename, error)

    visited = set()
    for current, folders, files in os.walk(top, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(current)) in visited:
            folders.clear()
            continue
        visited.add(real)
        # Inside tests/, `results` is as good a name for a group of tests as any other.
        is_plain_top = current == top and os.path.basename(real) != "tests"
        holds_an_eval = is_plain_top or "tests" in folders or "eval.yaml" in files
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "_")) and not (holds_an_eval and name in _NEVER_TESTS)
        )
        prefix = "" if current == top else Path(current).relative_to(top).as_posix() + "/"
        if _is_case(os.path.basename(os.path.abspath(current)), files):
            folders.clear()
            yield prefix + INPUT
        else:
            yield from (prefix + name for name in files if not name.startswith("."))


def _is_case(name: str, files: Collection[str]) -> bool:
    # By its name, half a case is still a case, so that the missing half is what gets reported.
    enough = any if CASE_FOLDER_NAME.match(name) else all
    return enough(file in files for file in (INPUT, ANNOTATIONS))


def _is_config(folder: str) -> bool:
    return folder.split("/")[-1] == "config"
