"""Creating and validating variant files."""

import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from promptkit.authoring.change import Change, EditableProject
from promptkit.compose.assembly import Assembler, open_project
from promptkit.compose.header import find_frontmatter, require_frontmatter
from promptkit.compose.layout import PROFILES, has_layout
from promptkit.compose.profiles import TEMPLATE, is_variant_file, read_variant
from promptkit.compose.prompt import DEFAULT_VARIANT
from promptkit.errors import FileReport, Problem, PromptkitError, raise_errors, suggest
from promptkit.files import yaml
from promptkit.files.text import BOM
from promptkit.files.tree import read_text

_BUILTIN_TEMPLATE = """\
---
model_family:
# As provider/model. Evals run on the first.
recommended_models: []
status: experimental
# The prompt is the profile with these edits, followed by whatever stands below the frontmatter.
compose:
  omit: []
  replace: {}
  insert: []
---
"""


def validate_project(project: Assembler) -> list[FileReport]:
    """Each variant on its own, and as an edit of its profile."""
    return [
        _validate_in(project, profile, name, path)
        for profile, is_folder in sorted(project.tree.entries(PROFILES).items())
        if is_folder and profile[0] not in "._"
        for name, path in project.variant_paths(profile).items()
    ]


def new_variant(root: Path, profile: str, name: str) -> str:
    """Write an overlay from the profile's TEMPLATE.md or the builtin one. Returns its path."""
    project = EditableProject(root, dry_run=False)
    tree = project.tree
    project.profile_path(profile)
    check_new_name(name, "variant")
    folder = f"{PROFILES}/{profile}"
    template, origin = _BUILTIN_TEMPLATE, "the builtin template"
    for entry in tree.entries(folder):
        if entry.casefold() == TEMPLATE.casefold():
            template, origin = tree.text(f"{folder}/{entry}"), tree.show(f"{folder}/{entry}")
    text = _from_template(template, name, origin)
    raise_errors(read_variant(name, text, origin).problems)

    path = f"{folder}/{name}.md"
    taken = name.casefold() in map(str.casefold, project.variant_paths(profile))
    if taken or os.path.lexists(root / path):
        raise tree.error(path, "this variant exists already", "Edit it, or choose another name.")
    Change(project, {path: text}).write("variant new")
    return path


def check_new_name(name: str, kind: str) -> None:
    if not re.fullmatch(r"[^\W_](?:[\w.+-]{0,98}[\w+-])?", name):
        remedy = "Use up to 100 letters, digits, `.`, `_` and `-`, starting with a letter or digit."
        raise PromptkitError(Problem(f"{name!r} cannot name a {kind}", remedy))
    reserved = name.casefold() == DEFAULT_VARIANT or not is_variant_file(f"{name}.md")
    if kind == "variant" and reserved:
        raise PromptkitError(Problem(f"{name!r} is a reserved name", "Name the model family."))


def amend_frontmatter(block: str, values: dict[str, Any], file: str) -> str:
    """A frontmatter block with these keys set, and its comments and layout kept where possible."""
    frontmatter = require_frontmatter(block or "---\n---\n", file)
    newline = "\r\n" if frontmatter.opening.endswith("\r\n") else "\n"
    wanted = (frontmatter.fields(file).data() or {}) | values
    text = frontmatter.yaml
    for key, value in values.items():
        entry = yaml.dump({key: value}).replace("\n", newline)
        old = re.search(rf"(?m)^{re.escape(key)}:(?:\s.*?)??\n(?:[ -].*\n)*", text)
        text = text[: old.start()] + entry + text[old.end() :] if old else text + entry
    node, problems = yaml.parse(text, file)
    # Lines cannot be added to a block that is, say, one {flow: mapping}.
    if problems or node is None or repr(node.data()) != repr(wanted):
        text = yaml.dump(wanted).replace("\n", newline)
    return frontmatter.opening + text + frontmatter.closing.rstrip("\r\n") + newline


def with_settings(block: str, old: dict[str, Any], new: dict[str, Any], file: str) -> str:
    """A variant's frontmatter block, amended so that its settings are `new` instead of `old`."""
    changed = {key: new.get(key) for key in old | new if repr(old.get(key)) != repr(new.get(key))}
    return amend_frontmatter(block, changed, file)


def _from_template(template: str, name: str, origin: str) -> str:
    # A comment above the frontmatter speaks to whoever copies the template, not to the model.
    template = re.sub(r"(?s)\A\s*<!--.*?-->\s*(?=---)", "", template.removeprefix(BOM))
    frontmatter = find_frontmatter(template)
    present = (frontmatter.fields(origin).data() or {}) if frontmatter else {}
    defaults = {"status": "experimental", "compose": {}}
    values = {"model_family": name} | {k: v for k, v in defaults.items() if k not in present}
    block, body = (frontmatter.block, frontmatter.body) if frontmatter else ("", template)
    return amend_frontmatter(block, values, origin) + body


def validate_paths(paths: Sequence[Path]) -> list[FileReport]:
    """The variants among these files and below these folders.

    No project is needed, but a variant that lies in one is checked against its profile too.
    """
    project_at = functools.cache(open_project)

    def validate(file: Path) -> FileReport:
        folder = file.parent.resolve()
        root, profile = folder.parent.parent, folder.name
        if folder.parent.name == PROFILES and has_layout(root):
            project = project_at(root)
            path = project.variant_paths(profile).get(file.stem)
            if path and profile in project.profile_names:
                return _validate_in(project, profile, file.stem, path)
        try:
            problems = read_variant(file.stem, read_text(file), str(file)).problems
        except PromptkitError as error:
            problems = error.problems
        return FileReport(str(file), problems)

    reports = []
    for path in paths:
        if has_layout(path):
            reports += validate_project(open_project(path))
        elif path.is_dir():
            files = sorted(path.rglob("*"))
            reports += (validate(f) for f in files if is_variant_file(f.name) and not f.is_dir())
        elif not path.exists():
            raise PromptkitError(Problem("no such file or folder", "Check it.", file=str(path)))
        elif is_variant_file(f"{path.stem}.md"):
            reports.append(validate(path))
    if not reports:
        remedy = "A variant is a .md file, other than README.md, TEMPLATE.md and navigation.md."
        raise PromptkitError(Problem(f"no variant in {', '.join(map(str, paths))}", remedy))
    return reports


def _validate_in(project: Assembler, profile: str, name: str, path: str) -> FileReport:
    file = project.tree.show(path)
    problems: list[Problem] = []
    try:
        problems += project.variant_as_written(profile, name).problems
        if profile in project.profile_names:
            project.prompt(profile, name)
        else:
            message = f"there is no {PROFILES}/{profile}.yaml for this to be a variant of"
            problems.append(Problem(message, suggest(profile, project.profile_names), file=file))
    except PromptkitError as error:
        problems += error.problems
    return FileReport(file, tuple(dict.fromkeys(problems)))
