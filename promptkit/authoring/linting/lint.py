"""Running every rule over a project, or over the files at some paths."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from promptkit.authoring.change import fragment_paths
from promptkit.authoring.editing.variant_files import validate_project
from promptkit.authoring.linting.codes import SEVERITIES, LintFinding, finding, from_validation
from promptkit.authoring.linting.header_rules import check_frontmatter, opens_with_keys
from promptkit.authoring.linting.host_files import absolute, exported, own_files, with_links
from promptkit.authoring.linting.host_rules import check_files
from promptkit.authoring.linting.link_rules import unpinned_imports
from promptkit.authoring.linting.named_paths import NamedPaths, ignored_codes
from promptkit.authoring.linting.pin_rules import (
    fragment_conversions,
    in_place_conversions,
    stray_files,
)
from promptkit.authoring.linting.prompt_rules import PromptRules, early_variable
from promptkit.compose.assembly import Assembler, ProjectFolder, open_project
from promptkit.compose.layout import FRAGMENTS, PROFILES, NoProject, named_root
from promptkit.compose.profiles import EDITABLE_FORMATS, Profile
from promptkit.compose.prompt import Prompt
from promptkit.compose.roster import Roster
from promptkit.errors import Problem, PromptkitError, suggest
from promptkit.files.git import work_tree
from promptkit.pins.exports import ExportFile, inspect_exports
from promptkit.pins.installed import read_packs

_IGNORABLE = [code for code in SEVERITIES if code != "invalid"]


def lint(
    *paths: str | os.PathLike[str], root: str | os.PathLike[str] | None = None
) -> tuple[LintFinding, ...]:
    """Every finding, by file and line. What cannot be read is a finding, not an exception.

    With `paths`, in the prompt files there, which need no project. Else in the project.
    A finding in a shared fragment is dropped if every profile that has it ignores its code.
    """
    findings = _lint_paths(NamedPaths(paths, root)) if paths else _lint_project(_open(root))
    return tuple(sorted(_each_once(findings), key=lambda f: (f.file or "", f.line or 0)))


def _open(root: str | os.PathLike[str] | None) -> ProjectFolder:
    try:
        return open_project(root)
    except NoProject as error:
        if named_root(root):
            raise
        remedy = "Name the files or folders to check, as in `promptkit lint .`"
        raise NoProject(Problem(error.problems[0].message, remedy)) from None


def _lint_paths(named: NamedPaths) -> Iterator[LintFinding]:
    yield from map(from_validation, named.problems)
    for root in named.projects:
        for found in _lint_project(open_project(root)):
            if any(map(Path(os.path.abspath(found.file or root)).is_relative_to, named.paths)):
                yield found
    yield from check_files([*named.files.values()])


def _lint_project(project: ProjectFolder) -> Iterator[LintFinding]:
    try:
        families, exports, invalid = _assemble(project)
    except PromptkitError as error:  # The adopted paths cannot be read, so no prompt has a name.
        yield from map(from_validation, error.problems)
        return
    yield from map(from_validation, invalid)
    profiles = {name: prompts for name, prompts in families.items() if not prompts[0]._file}
    yield from _lint_profiles(project, profiles, exports)
    yield from _lint_files(project, [p for prompts in families.values() for p in prompts], exports)
    # With a broken profile or variant, there is no telling what it was meant to use.
    if not invalid:
        anywhere = {code for name in profiles for code in project.profile(name).lint_ignore}
        prompts = (prompt for prompts in families.values() for prompt in prompts)
        used = (path for prompt in prompts for path in fragment_paths(project, prompt))
        for found in (*_unused_fragments(project, used), *stray_files(project, exports)):
            if found.code not in anywhere:
                yield found


def _lint_profiles(
    project: ProjectFolder, families: dict[str, list[Prompt]], exports: Sequence[ExportFile]
) -> Iterator[LintFinding]:
    tree, rules = project.tree, PromptRules(project)
    ignored_in: dict[str, set[str]] = {}
    watched: dict[str, None] = {}
    compared: list[Prompt] = []
    with_header = {
        (file.export.profile, file.prompt.header.rstrip())
        for file in exports
        if file.export.format == "agent" and opens_with_keys(file.prompt.header)
    }
    for name, prompts in families.items():
        profile = project.profile(name)
        ignored = {*profile.lint_ignore}.intersection(_IGNORABLE)
        yield from _unknown_codes(profile)
        found = [*rules.check(profile, prompts)]
        header = project.header_part(profile)
        # A header that is exported is checked there, where the host is known.
        if header and (name, header.text.rstrip()) not in with_header:
            found += check_frontmatter(header.text, tree.show(header.path))
        yield from (each for each in found if each.code not in ignored)
        if "copied-paragraph" not in ignored:
            compared += prompts
        ignored_in |= {tree.show(path): ignored for path in project.variant_paths(name).values()}
        if "git-conversion" not in ignored:
            watched |= {path: None for p in prompts for path in fragment_paths(project, p)}
    for file in validate_project(project):
        found = [*map(from_validation, file.problems)]
        yield from (each for each in found if each.code not in ignored_in.get(file.path, ()))
    fragments = [path for path in watched if path.startswith((f"{FRAGMENTS}/", f"{PROFILES}/"))]
    yield from fragment_conversions(tree, fragments)
    yield from in_place_conversions(project, sorted(watched.keys() - fragments))
    yield from rules.copied_paragraphs(compared)


def _lint_files(
    project: ProjectFolder, prompts: Sequence[Prompt], exports: Sequence[ExportFile]
) -> Iterator[LintFinding]:
    """The exports and the files in place."""
    tree, listing = project.tree, project.listing
    by_path = own_files(tree, prompts)
    by_path |= {f.path: exported(tree, f) for f in exports if f.export.format in EDITABLE_FORMATS}
    files = [file._replace(ignored=ignored_codes(project, p)) for p, file in by_path.items()]
    files = [*with_links(tree, listing, files)]
    yield from check_files(files)
    for prompt in (prompt for prompt in prompts if prompt._file and prompt._template):
        if "early-variable" not in ignored_codes(project, prompt.parts[0].path):
            yield from early_variable(prompt, tree)

    skills = (prompt._skill.folder for prompt in prompts if prompt._skill)
    pinned = sorted({*by_path, *(path for folder in skills for path in listing.members[folder])})
    others = {absolute(tree, path) for path in (*pinned, *project.exports) if path not in by_path}
    yield from unpinned_imports(files, others, work_tree(tree.root) or tree.root)
    watched = [
        path
        for path in pinned
        if path not in project.exports and listing.modes.get(path) != "link"
        if "git-conversion" not in ignored_codes(project, path)
    ]
    yield from in_place_conversions(project, watched)
    for adopted in project.adopted:
        for code in (code for codes in adopted.lint_ignore.values() for code in codes):
            if code.casefold() not in _IGNORABLE:
                message, remedy = f"{code!r} is no code to ignore", suggest(code, _IGNORABLE)
                yield finding("invalid", message, remedy, tree.show(adopted.record))


def _each_once(findings: Iterable[LintFinding]) -> Iterable[LintFinding]:
    """Some findings are worded for the prompt in which they were met. The first stands for all."""
    first: dict[object, LintFinding] = {}
    for each in findings:
        is_per_prompt = each.code in ("early-variable", "missing-newline")
        first.setdefault((each.code, each.place) if is_per_prompt else each, each)
    return first.values()


def _assemble(
    project: ProjectFolder,
) -> tuple[dict[str, list[Prompt]], list[ExportFile], list[Problem]]:
    """The prompts that can be assembled, by profile, the exports, and what is wrong."""
    prompts, broken = Roster.of(project)
    families: dict[str, list[Prompt]] = {}
    for prompt in prompts.values():
        families.setdefault(prompt.profile, []).append(prompt)
    problems = [problem for group in broken.values() for problem in group]
    try:
        complete = project.prompts() if broken else prompts
        return families, inspect_exports(project, project.root, [], complete), problems
    except PromptkitError as error:
        return families, [], [*problems, *error.problems]


def _unknown_codes(profile: Profile) -> Iterator[LintFinding]:
    for item in profile.source["lint_ignore"].items():
        if (code := item.text() or "").casefold() not in _IGNORABLE:
            problem = item.problem(f"{code!r} is no code to ignore", suggest(code, _IGNORABLE))
            yield from_validation(problem)


def _unused_fragments(project: Assembler, used: Iterable[str]) -> Iterator[LintFinding]:
    """A file that a prompt reaches through a link is used. An installed pack is kept whole."""
    tree = project.tree
    installed = (f"{pack.folder}/{file}" for pack in read_packs(tree) for file in pack.files)
    listed = {*used, *installed, f"{FRAGMENTS}/README.md"}
    unlisted = {f"{FRAGMENTS}/{file}" for file in project.fragments.walk()} - listed
    reached = set(map(tree.real_path, listed if unlisted else ()))
    for path in unlisted:
        if tree.real_path(path) not in reached:
            remedy = "List it in a profile, or delete it."
            yield finding("unused-fragment", "is in no prompt", remedy, tree.show(path))
