"""Running every rule over a project."""

import os
from collections.abc import Collection, Iterable, Iterator

from promptkit.authoring.change import fragment_paths
from promptkit.authoring.editing.variant_files import validate_project
from promptkit.authoring.linting.codes import (
    SEVERITIES,
    LintFinding,
    finding,
    from_validation,
)
from promptkit.authoring.linting.host_rules import HostRules
from promptkit.authoring.linting.prompt_rules import PromptRules
from promptkit.compose.assembly import Assembler, ProjectFolder, open_project
from promptkit.compose.layout import FRAGMENTS
from promptkit.compose.profiles import Profile
from promptkit.compose.prompt import Prompt
from promptkit.compose.roster import Roster
from promptkit.errors import Problem, PromptkitError, listing, suggest
from promptkit.files.git import git_paths, work_tree
from promptkit.files.tree import DiskTree
from promptkit.pins.exports import ExportFile, inspect_exports
from promptkit.pins.installed import read_packs

_IGNORABLE = [code for code in SEVERITIES if code != "invalid"]


def lint(*, root: str | os.PathLike[str] | None = None) -> tuple[LintFinding, ...]:
    """Every finding, by file and line. What cannot be assembled is a finding, not an exception.

    A finding in a shared fragment is dropped if every profile that has it ignores its code.
    """
    project = open_project(root)
    tree = project.tree
    families, exports, invalid = _assemble(project)
    rules, hosts = PromptRules(project), HostRules(project, exports)
    findings = [*map(from_validation, invalid)]
    ignored_in: dict[str, set[str]] = {}
    watched: dict[str, None] = {}
    used: set[str] = set()
    compared: list[Prompt] = []
    for name, prompts in families.items():
        profile = project.profile(name)
        ignored = {*profile.lint_ignore}.intersection(_IGNORABLE)
        findings += _unknown_codes(profile)
        checks = (*rules.check(profile, prompts), *hosts.check(profile))
        findings += (each for each in checks if each.code not in ignored)
        if "copied-paragraph" not in ignored:
            compared += prompts
        ignored_in |= {tree.show(path): ignored for path in project.variant_paths(name).values()}
        paths = [path for prompt in prompts for path in fragment_paths(project, prompt)]
        used.update(paths)
        if "git-conversion" not in ignored:
            watched |= dict.fromkeys(paths)
    for file in validate_project(project):
        found = map(from_validation, file.problems)
        findings += (f for f in found if f.code not in ignored_in.get(file.path, ()))
    findings += _git_conversions(tree, watched)
    findings += rules.copied_paragraphs(compared)

    # With a broken profile or variant, there is no telling what it was meant to use.
    anywhere = {code for name in families for code in project.profile(name).lint_ignore}
    if not invalid and "unused-fragment" not in anywhere:
        findings += _unused_fragments(project, used)
    if not invalid and "export-left-behind" not in anywhere:
        findings += hosts.left_behind()
    return tuple(sorted(_each_once(findings), key=lambda f: (f.file or "", f.line or 0)))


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
    reached = set(map(tree.real_path, listed))
    for path in {f"{FRAGMENTS}/{file}" for file in project.fragments.walk()} - listed:
        if tree.real_path(path) not in reached:
            remedy = "List it in a profile, or delete it."
            yield finding("unused-fragment", "is in no prompt", remedy, tree.show(path))


def _git_conversions(tree: DiskTree, paths: Collection[str]) -> Iterator[LintFinding]:
    """One finding for each folder with files that another checkout could get with other bytes."""
    if not paths or work_tree(tree.root) is None:
        return
    asked = "".join(f"{path}\0" for path in paths).encode(errors="surrogateescape")
    reply = git_paths(tree.root, "check-attr", "--stdin", "text", "eol", stdin=asked)
    exposed: dict[str, list[str]] = {}
    # Each path is answered as: path, "text", value, path, "eol", value.
    for path, text, eol in zip(reply[0::6], reply[2::6], reply[5::6], strict=True):
        if text != "unset" and (eol != "lf" or b"\r\n" in (tree.read(path) or b"")):
            exposed.setdefault(path.partition("/")[0], []).append(path.partition("/")[2])
    for folder, files in exposed.items():
        message = f"git could change the line endings of {listing(files, most=3)}"
        remedy = f"End {tree.show(folder)}/.gitattributes with the line `* -text`."
        yield finding("git-conversion", message, remedy, tree.show(folder))
