"""Finding what is wrong with tests and suites before any model is called."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import attrs

from promptkit.cases import checks, layout
from promptkit.cases.case import Case, unknown_rules
from promptkit.cases.case_files import warning
from promptkit.cases.config import read_config
from promptkit.cases.json_schemas import check_schema
from promptkit.cases.selection import load_cases, read_suite
from promptkit.cases.skill_tests import read_skill_tests
from promptkit.compose.prompt_files import is_skill_file
from promptkit.errors import FileReport, Problem, PromptkitError, nearest
from promptkit.files.fields import Field
from promptkit.files.tree import read_text
from promptkit.registry.builtin import BuiltinPromptRegistry
from promptkit.registry.seeds import read_generation


def validate_paths(
    paths: Sequence[Path],
    custom_rules: Collection[str] = (),
    tools: Collection[str] | None = None,
    skills: Collection[str] | None = None,
) -> list[FileReport]:
    """A report for each test and suite that `paths` name or hold. Never raises for a bad one.

    A `.json` file is a suite, unless it is in a skill's evals/. A rule that is neither built in
    nor in `custom_rules` is a warning. So is a tool that no host has, if `tools` gives all the
    others that an agent may have, and a skill that is not among `skills`, if those are given.
    """
    reports: dict[Path, FileReport] = {}
    for path in paths:
        try:
            files = _files_in(path) if path.is_dir() else [path]
        except PromptkitError as error:
            reports[path] = FileReport(str(path), error.problems)
        else:
            reports.update((file, _validate(file, custom_rules, tools, skills)) for file in files)
    return list(reports.values())


def check_schemas(cases: Iterable[Case]) -> None:
    """Raise if a `jsonSchema` cannot be used. Reading a test does not need the library for it."""
    for case in cases:
        for check in (c for c in case.checks if isinstance(c, checks.AnswerFitsSchema)):
            try:
                check_schema(check.schema)
            except PromptkitError as error:
                place = attrs.evolve(error.problems[0], file=case.file, line=check.line)
                raise PromptkitError(place) from None


def unmet_expectations(case: Case, workspace_files: Collection[str]) -> list[Problem]:
    """A warning for each check that no agent could meet in a workspace with these files."""
    return [
        warning(case, check, *reason)
        for check in case.checks
        for reason in _unmet(case, check, workspace_files)
    ]


def _files_in(folder: Path) -> list[Path]:
    name = folder.resolve().name
    below = layout.files_below(folder)
    skills = [(folder / path).parent for path in below if is_skill_file(path)]
    files = [
        folder / path
        for path in below
        if layout.is_test(f"{name}/{path}") or layout.is_suite(f"{name}/{path}")
        if not any(map((folder / path).is_relative_to, skills))
    ]
    files += (folder / path for path in below if _is_skill_test(folder / path))
    if not files:
        remedy = "Name a folder with .yaml tests, or with .json suites in suites/."
        raise PromptkitError(Problem("holds no tests or suites", remedy, file=str(folder)))
    return files


def _is_skill_test(path: Path) -> bool:
    """Whether the file holds tests of the skill in whose evals/ it lies."""
    skill = (path := path.absolute()).parent.parent
    if path.suffix != ".json" or not any(skill.glob("[Ss][Kk][Ii][Ll][Ll].md")):
        return False
    return path in layout.skill_test_files(skill)


def _validate(
    path: Path,
    custom_rules: Collection[str],
    tools: Collection[str] | None,
    skills: Collection[str] | None,
) -> FileReport:
    try:
        if path.name == "eval.yaml":
            return FileReport(str(path), _check_config(path))
        if _is_skill_test(path):
            own = read_skill_tests(path, path.absolute().parent.parent.name)
            return FileReport(
                str(path), (*own.warnings, *(w for c in own.cases for w in c.warnings))
            )
        if path.suffix.lower() == ".json":
            tests = layout.tests_folder(layout.suite_owner(path))
            return FileReport(str(path), read_suite(path, tests).warnings)
        cases = load_cases(path, path.name)
        check_schemas(cases)
    except PromptkitError as error:
        return FileReport(str(path), error.problems)
    unknown = (attrs.evolve(p, severity="warning") for p in unknown_rules(cases[0], custom_rules))
    warnings = dict.fromkeys(warning for case in cases for warning in case.warnings)
    if tools is not None:
        warnings |= dict.fromkeys(p for case in cases for p in case.unknown_tools(tools))
    if skills is not None:
        warnings |= dict.fromkeys(p for case in cases for p in case.unknown_skills(skills))
    return FileReport(str(path), (*warnings, *unknown))


def _check_config(path: Path) -> tuple[Problem, ...]:
    text = read_text(path)
    warnings = read_config(text, str(path)).warnings
    if (document := Field.parse(text, str(path)))["generation"]:
        read_generation(document, path.parent, BuiltinPromptRegistry.discover())
    return warnings


def _unmet(case: Case, check: checks.Check, files: Collection[str]) -> Iterator[tuple[str, str]]:
    match check:
        case checks.LoadsContext() if case.expects_violation_of("context-loading"):
            pass
        case checks.LoadsContext(()) if not any(map(checks.is_context_file, files)):
            yield (
                "the workspace has no context file to read",
                "Add one, such as README.md or docs/NAME.md, or name it in `expectedContextFiles`.",
            )
        case checks.LoadsContext(wanted) if wanted:
            if not any(checks.path_ends_with(name, path) for name in wanted for path in files):
                match = nearest(posixpath.basename(wanted[0]), map(posixpath.basename, files))
                hint = f" Did you mean {match!r}?" if match and match != wanted[0] else ""
                yield f"the workspace has no {' or '.join(wanted)}", f"Add the file.{hint}"
        case checks.ReadsFiles(wanted):
            for name in wanted:
                if name not in files and not any(path.startswith(f"{name}/") for path in files):
                    yield f"the workspace has no {name}", _remedy_for_missing(name, files)
        case checks.PassesCommand(_, tuple(protected)):
            for name in protected:
                if not any(map(attrs.evolve(check, protected=(name,)).protects, files)):
                    yield (
                        f"the workspace has no {name} to protect",
                        _remedy_for_missing(name, files),
                    )
        case checks.WritesFile(path) | checks.ChangesFile(path) if path.startswith(("/", "../")):
            yield (
                f"{path} is outside the workspace, where changes are not recorded",
                "Have the agent write to a relative path.",
            )


def _remedy_for_missing(name: str, files: Collection[str]) -> str:
    moved = (path for path in files if posixpath.basename(path) == posixpath.basename(name))
    if match := next(moved, None):
        return f"Did you mean {match!r}?"
    return "Name the repository with --workspace, or correct the path."
