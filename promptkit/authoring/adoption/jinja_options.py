"""The Jinja options of an adoption: as the user gives them, and as they are written down."""

import os
from collections.abc import Mapping
from pathlib import Path

from promptkit.compose.template import JINJA, Template
from promptkit.errors import Problem, PromptkitError, raise_errors
from promptkit.files import yaml
from promptkit.files.fields import Field
from promptkit.files.tree import path_from

JinjaOptions = Mapping[str, bool | str | os.PathLike[str]]


def read_options(given: bool | JinjaOptions, root: Path) -> Template | None:
    """None for False. Like any other path, a `root` among them is from the current folder."""
    if isinstance(given, bool):
        return Template() if given else None
    options = dict(given)
    if (folder := options.get("root")) is not None:
        if isinstance(folder, bool) or not os.path.isdir(folder):
            remedy = "Write root=PATH, for the folder from which includes are named."
            raise PromptkitError(Problem("is no folder", remedy, key="--jinja-option root"))
        options["root"] = path_from(root, Path(folder).resolve())
    field = Field.parse(yaml.dump({name: str(value) for name, value in options.items()}), "")
    template: Template = JINJA.shape.read(field)
    raise_errors(
        Problem(p.message, p.remedy, key=f"--jinja-option {p.key}") for p in field.problems
    )
    return template


def as_written(template: Template) -> bool | dict[str, object]:
    """The value of `jinja` in a profile or a record."""
    root = {"root": template.root} if template.root else {}
    return {**template.options.changed(), **root} or True
