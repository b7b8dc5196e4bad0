"""The tests in a skill's own evals/ folder, in the two formats of skill-creator."""

import functools
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import attrs

from promptkit.cases.case import Case, Turn
from promptkit.cases.checks import AvoidsSkill, LoadsSkill
from promptkit.cases.layout import SKILL_EVALS, skill_test_files
from promptkit.cases.selection import Selection
from promptkit.cases.values import clean_path, warn_unenforced
from promptkit.cases.workspace import Workspace, WorkspaceFile, read_workspace
from promptkit.compose.layout import EVALS
from promptkit.compose.prompt import Prompt
from promptkit.errors import Problem, PromptkitError, gather, nearest, raise_errors, suggest
from promptkit.files import yaml
from promptkit.files.fields import Field
from promptkit.files.text import sha256, shortened
from promptkit.files.tree import read_text, show_path

_TRIGGER = "should_trigger"
_LISTS = ("expectations", "assertions")
_KEYS = ("id", "name", "prompt", "query", "expected_output", "files", _TRIGGER, *_LISTS)
# Other tools add keys of their own. Most are labels, but one of these may be a demand.
_DEMANDING = re.compile(r"(?i)expect|assert|must|should|forbid|check|criteri|rubric")


def own_tests(root: Path, *prompts: Prompt) -> Selection:
    """Those of the prompts that are skills. A test that stands in two files counts once."""
    cases: dict[str, Case] = {}
    warnings: list[Problem] = []
    for prompt in {prompt.profile: prompt for prompt in prompts}.values():
        if not prompt._skill:
            continue
        folder = prompt._skill.folder
        files = skill_test_files(root / folder)
        for read in gather(functools.partial(read_skill_tests, name=prompt._called), files):
            warnings += read.warnings
            for case in read.cases:
                key = posixpath.join(folder, EVALS, case.key)
                own = attrs.evolve(case, key=key, agent=prompt.profile)
                cases.setdefault(key if own.unenforced else own.fingerprint(), own)
    return Selection(tuple(cases.values()), tuple(warnings))


def read_skill_tests(path: Path, name: str) -> Selection:
    """One of the `skill_test_files` of the skill with this name. Raises with all its errors."""
    file, skill = show_path(path), path.absolute().parent.parent
    node, problems = yaml.parse(read_text(Path(file)), file)
    raise_errors(problems)
    document = Field(node, file, 1, "", problems)
    listed = document if document.is_list else document["evals"]
    entries = listed.items() if listed.is_list else []
    has_triggers = any(entry[_TRIGGER].written for entry in entries)
    if not (has_triggers or (listed.is_list and path.name == SKILL_EVALS)):
        if not document["results"]:  # skill-creator keeps those beside the tests.
            remedy = 'Write {"evals": [...]}, or a list of `query` and `should_trigger`.'
            document.warn("is in neither format of skill-creator, so it is not read", remedy)
        return Selection((), tuple(problems))
    files = functools.cache(lambda: read_workspace(skill, without=skill_test_files(skill)).files)
    cases: dict[str, Case] = {}
    for entry in entries:
        known = len(problems)
        case = _read_entry(entry, name, Workspace.of(dict(_input_files(entry, skill, files))))
        case = attrs.evolve(case, warnings=tuple(problems[known:]))
        if cases.setdefault(case.key, case) != case:
            entry.complain(f"another test has the id {case.id}", "Give each an `id` of its own.")
    if any(problem.severity == "error" for problem in problems):
        raise PromptkitError(*problems)
    return Selection(tuple(cases.values()), ())


def _read_entry(entry: Field, skill: str, files: Workspace) -> Case:
    for key, field in entry.entries().items():
        if key not in _KEYS and (_DEMANDING.search(key) or nearest(key, _KEYS, cutoff=0.85)):
            warn_unenforced(field, "is not checked", "Say it under `expectations`.")
    said = entry["prompt"] or entry["query"]
    if not (text := said.text() or "").strip() and entry.is_mapping:
        entry.complain("has no prompt", "Add what the user says, as `prompt` or `query`.")
    identifier = entry["id"].word() or sha256(text)[:8]
    trigger, rubric = entry[_TRIGGER].flag(), _rubric(entry)
    if trigger is None and not rubric:
        remedy = f"Add `expectations`, `expected_output` or `{_TRIGGER}`."
        warn_unenforced(entry, "asserts nothing", remedy)
    check = (LoadsSkill if trigger else AvoidsSkill)(skill).at(entry[_TRIGGER])
    # As in skill-creator, the agent is told where its input is.
    paths = (clean_path(field.word() or "") for field in entry["files"].one_or_more())
    if unnamed := [path for path in paths if path not in text]:
        text += f"\n\nInput files: {', '.join(unnamed)}"
    kind = "task" if rubric else "trigger"
    return Case(
        id=identifier,
        key=f"{Path(entry.file).name}#{identifier}",
        file=entry.file,
        name=entry["name"].word() or shortened(" ".join(text.split()), 60),
        category=kind,
        tags=(kind,),
        turns=(Turn(text),),
        checks=() if trigger is None else (check,),
        rubric=rubric,
        files=files,
    )


def _rubric(entry: Field) -> str | None:
    outcome = " ".join(filter(None, (f.word() for f in entry["expected_output"].one_or_more())))
    demands = []
    for field in (field for key in _LISTS for field in entry[key].one_or_more()):
        if text := (field["text"] or field["description"] if field.is_mapping else field).word():
            demands.append(f"- {text}")
        else:
            warn_unenforced(
                field, "has no text for the grader", "Say in a sentence what must hold."
            )
    if not demands:
        return f"The outcome is as described here: {outcome}" if outcome else None
    context = [f"As background only, a good outcome looks like this: {outcome}"] * bool(outcome)
    return "\n".join(["Each of these holds:", *demands, *context])


def _input_files(
    entry: Field, skill: Path, files: Callable[[], Mapping[str, WorkspaceFile]]
) -> Iterator[tuple[str, WorkspaceFile]]:
    """Under the paths that the test gives, which start at the skill's folder or at its evals/."""
    for field in entry["files"].one_or_more():
        if (written := field.word()) is None:
            continue
        path = clean_path(written)
        if re.match(r"/|~|\w:|\.\.?(/|$)", path) or "\0" in path:
            remedy = "Put the file into the skill's evals/, and write its path from the skill."
            field.complain(f"{written!r} is not inside the skill", remedy)
            continue
        places = (_files_at(skill, start / path, files()) for start in (skill, skill / EVALS))
        if not (found := next(filter(None, places), {})):
            message = f"the skill has no {path}, or git ignores it, or it is a link that leads out"
            field.complain(message, suggest(path, files()))
        yield from ((path + rest, file) for rest, file in found.items())


def _files_at(
    skill: Path, path: Path, files: Mapping[str, WorkspaceFile]
) -> dict[str, WorkspaceFile]:
    """The file, or those in the folder, by the rest of their paths. A link gives its target."""

    def real(place: Path) -> str:
        return Path(os.path.relpath(os.path.realpath(place), os.path.realpath(skill))).as_posix()

    top = real(path)
    targets = {name: real(skill / name) for name in files if f"{name}/".startswith(f"{top}/")}
    return {name.removeprefix(top): files[at] for name, at in targets.items() if at in files}
