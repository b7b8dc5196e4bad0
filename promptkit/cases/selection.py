"""Choosing which tests of a folder to run: by suite file, pattern and tag."""

import os
import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

import attrs

from promptkit.cases.case import Case
from promptkit.cases.case_files import read_cases
from promptkit.cases.case_folders import load_case_folder
from promptkit.cases.layout import (
    ANNOTATIONS,
    INPUT,
    files_below,
    has_tests,
    is_case_folder,
    is_test,
    suite_files,
    tests_folder,
)
from promptkit.cases.values import (
    clean_path,
)
from promptkit.errors import Problem, PromptkitError, gather, nearest, raise_errors, suggest
from promptkit.files.checkout import require_checked_out
from promptkit.files.fields import Field
from promptkit.files.tree import read_text, show_path

# Only `tests`, `path` and `required` select anything; the rest describes the suite to its readers.
_SUITE_KEYS = (
    *("tests", "totalTests", "name", "description", "version", "agent", "estimatedRuntime"),
    *("coverage", "rationale", "usage", "comparison", "$schema"),
)
_ENTRY_KEYS = (
    *("path", "required", "id", "name", "description"),
    *("priority", "category", "estimatedTime"),
)


@attrs.frozen
class Selection:
    """The tests to run, in the suite's order or else by key."""

    cases: tuple[Case, ...]
    warnings: tuple[Problem, ...]
    """Those of the suite or the files. `select_cases` adds those of every selected test."""
    suite: str | None = None
    """The suite's own name, however it was asked for."""


_NO_TESTS = Selection((), ())


def select_cases(
    folder: Path,
    *,
    suite: str | None = None,
    pattern: str | None = None,
    tags: Collection[str] = (),
    own: Selection = _NO_TESTS,
) -> Selection:
    """The tests that are in `suite`, match `pattern` and have one of `tags`, as far as given.

    A pattern of the form `FILE.yaml#ID` matches one row of a data set.
    `folder` has `tests/` beside `suites/` or `config/`, or is a plain folder of tests. Only files
    in the suite and the pattern are read. Raises if one is bad, or if nothing is selected.

    `own` are the tests of a skill. They belong to every suite, and a pattern takes them as
    `FILE.json` or `FILE.json#ID`.
    """
    require_checked_out(folder)
    if pattern and own.cases and re.search(r"\.json(#|$)", pattern):
        own, found = _own_matching(own, pattern), _NO_TESTS
    elif pattern is not None:
        own, found = _NO_TESTS, _in_folder(folder, suite, pattern)
    elif suite or has_tests(folder) or not own.cases:
        try:
            found = _in_folder(folder, suite, None)
        except PromptkitError as error:
            raise PromptkitError(*error.problems, *own.warnings) from None
    else:
        found = _NO_TESTS
    cases = [*found.cases, *own.cases]
    if tags:
        cases = _tagged(cases, tags)
    warnings = [*found.warnings, *own.warnings]
    warnings.extend(warning for case in cases for warning in case.warnings)
    return Selection(tuple(cases), tuple(dict.fromkeys(warnings)), found.suite)


def _own_matching(own: Selection, pattern: str) -> Selection:
    glob = pattern if "#" in pattern else f"{pattern}#*"
    if cases := tuple(case for case in own.cases if fnmatchcase(f"/{case.key}", f"*/{glob}")):
        return Selection(cases, ())
    remedy = suggest(pattern, (case.key.rpartition("/evals/")[2] for case in own.cases))
    raise PromptkitError(Problem(f"no test of the skill matches {pattern!r}", remedy))


def _in_folder(folder: Path, suite: str | None, pattern: str | None) -> Selection:
    folder = Path(show_path(folder))
    if not folder.is_dir():
        remedy = f"Write a test as {folder / 'tests'}/NAME.yaml, or name their folder with --tests."
        raise _error(folder, "no such folder", remedy)
    tests = tests_folder(folder)
    keys: Sequence[str]
    if suite is None:
        keys = [key for key in files_below(tests) if is_test(key)]
        warnings = _stray_tests(folder, tests)
    else:
        path = _find_suite(folder, suite)
        listed = read_suite(path, tests)
        suite, keys, warnings = path.stem, listed.keys, list(listed.warnings)
    if not keys:
        where = f"none of the tests of {suite} exists" if suite else "holds no tests"
        raise _error(tests, where, "Add a .yaml file with a `prompt` and a `behavior`.")
    row = None
    if pattern and (named := re.fullmatch(r"(.+?\.ya?ml)#(.+)", pattern)):
        pattern, row = named.groups()
    if pattern is not None:
        keys = _matching(tests, keys, pattern)
    cases = [c for file in gather(lambda key: load_cases(tests / key, key), keys) for c in file]
    if row:
        cases = _of_row(tests, cases, row)
    return Selection(tuple(cases), tuple(warnings), suite)


def load_case(path: Path, key: str) -> Case:
    """As `load_cases`, where there must be only one."""
    case, *_ = load_cases(path, key)
    if case.row:
        raise _error(path, "has a `dataset`, and one test is needed", "Name a test without one.")
    return case


def load_cases(path: Path, key: str) -> list[Case]:
    """The tests in a file, or the case folder that the file is part of."""
    if path.name in (INPUT, ANNOTATIONS) and is_case_folder(path.parent):
        return [load_case_folder(path.with_name(INPUT), key)]
    return read_cases(path, key)


def _stray_tests(folder: Path, tests: Path) -> list[Problem]:
    strays = [] if tests == folder else sorted(filter(is_test, os.listdir(folder)))
    remedy = f"If it is a test, move it into {tests}."
    return [
        Problem("is outside tests/, so it is not run", remedy, file=str(path), severity="warning")
        for path in (folder / name for name in strays if not name.startswith("."))
    ]


def _find_suite(folder: Path, name: str) -> Path:
    suites = suite_files(folder)
    name = name.removesuffix(".json")
    if path := suites.get(name) or suites.get(f"{name}-tests"):
        return path
    remedy = suggest(name, suites) if suites else f"Add {folder / 'suites' / name}.json."
    raise _error(folder, f"has no suite {name!r}", remedy)


def _matching(tests: Path, keys: Sequence[str], pattern: str) -> list[str]:
    """The keys that the glob matches, or that are below a folder that it matches."""
    try:
        found = {path.relative_to(tests).as_posix() for path in tests.glob(pattern)}
    except (ValueError, NotImplementedError, IndexError):
        remedy = "Write a glob relative to this folder, such as 'approval/**/*.yaml'."
        raise _error(tests, f"{pattern!r} is not a usable pattern", remedy) from None
    matching = [
        key
        for key in keys
        if key in found or not found.isdisjoint(map(str, PurePosixPath(key).parents))
    ]
    if not matching:
        match = nearest(pattern, keys)
        remedy = f"Did you mean {match!r}?" if match else "Use `**/` to match at any depth."
        raise _error(tests, f"no test matches {pattern!r}", remedy)
    return matching


def _of_row(tests: Path, cases: list[Case], row: str) -> list[Case]:
    if matching := [case for case in cases if case.row and case.row.id == row]:
        return matching
    ids = [case.row.id for case in cases if case.row]
    remedy = suggest(row, ids) if ids else "Only a test with a `dataset` has rows."
    raise _error(tests, f"no selected test has a row with the id {row!r}", remedy)


def _tagged(cases: list[Case], tags: Collection[str]) -> list[Case]:
    known = {tag.casefold(): tag for case in cases for tag in case.tags}
    raise_errors(
        Problem(f"no selected test has the tag {tag!r}", suggest(tag, sorted(known.values())))
        for tag in tags
        if tag.casefold() not in known
    )
    wanted = {tag.casefold() for tag in tags}
    return [case for case in cases if not wanted.isdisjoint(map(str.casefold, case.tags))]


def _error(folder: Path, message: str, remedy: str) -> PromptkitError:
    return PromptkitError(Problem(message, remedy, file=str(folder)))


@attrs.frozen
class Suite:
    """The keys of a suite's tests, in its order. Each is a file that exists."""

    keys: tuple[str, ...]
    warnings: tuple[Problem, ...]


def read_suite(path: Path, tests: Path) -> Suite:
    """The suite at `path`, whose entries are relative to `tests`. Raises with all its errors."""
    document = Field.parse(read_text(path), str(path))
    _warn_of_other_keys(document, _SUITE_KEYS)
    entries = document["tests"].items()
    if not entries and (document["tests"].is_list or not document["tests"]):
        document["tests"].complain("lists no tests", 'Write {"tests": ["NAME.yaml"]}.')
    total = document["totalTests"].integer()
    if total not in (None, len(entries)):
        document["totalTests"].warn(
            f"says {total}, but the suite lists {len(entries)}", "Correct it, or remove the key."
        )
    keys: dict[str, None] = {}
    for entry in entries:
        if (key := _read_entry(entry, tests)) in keys:
            entry.warn(f"{key} is listed twice, and runs once", "Remove one of the two.")
        elif key:
            keys[key] = None
    problems = sorted(document.problems, key=lambda problem: problem.line or 0)
    if any(problem.severity == "error" for problem in problems):
        raise PromptkitError(*problems)
    return Suite(tuple(keys), tuple(problems))


def _read_entry(entry: Field, tests: Path) -> str | None:
    if entry.is_mapping:
        _warn_of_other_keys(entry, _ENTRY_KEYS)
        entry.require("path", "NAME.yaml")
        if (written := entry["path"].word()) is None:
            return None
    else:
        written = entry.word()
    key = clean_path(written or "")
    required = entry["required"].flag() is not False
    if Path(key).is_absolute():
        entry.complain(f"{key} is an absolute path", f"Write it relative to {show_path(tests)}.")
    elif (tests / key).is_file():
        return key
    elif is_case_folder(tests / key):
        return f"{key}/{INPUT}"
    else:
        report = entry.complain if required else entry.warn
        report(f"there is no test {written or ''!r}", _remedy(entry, key, tests))
    return None


def _remedy(entry: Field, key: str, tests: Path) -> str:
    # A search compares with every test, which is too slow for a suite whose every entry is wrong.
    if len(entry.problems) < 5 and (match := nearest(key, filter(is_test, files_below(tests)))):
        return f"Did you mean {match!r}?"
    return f"Write a path relative to {show_path(tests)}."


def _warn_of_other_keys(field: Field, known: Collection[str]) -> None:
    """Other tools read these files too, so an unknown key is no error."""
    for key, entry in field.entries().items():
        if key not in known:
            entry.warn("unknown key, so it has no effect", suggest(key, known))
