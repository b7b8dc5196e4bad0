"""The way in: one function for a named prompt, and for a whole repository."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from promptkit.authoring.adoption.each_file import adopt_each
from promptkit.authoring.adoption.family import adopt_family
from promptkit.authoring.adoption.in_place import adopt_in_place
from promptkit.authoring.adoption.jinja_options import JinjaOptions, read_options
from promptkit.authoring.adoption.prompt_source import file_and_name
from promptkit.authoring.adoption.proposal import Adoption
from promptkit.authoring.change import EditableProject, root_or_new
from promptkit.errors import Problem, PromptkitError, raise_errors
from promptkit.files.write import unwritable


def adopt(
    file: str | os.PathLike[str],
    *variant_files: str | os.PathLike[str],
    name: str | None = None,
    each: bool = False,
    share: bool = False,
    at: Sequence[int] = (),
    format_string: bool = False,
    jinja: bool | JinjaOptions = False,
    root: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
) -> Adoption:
    """Pin existing prompts.

    Every prompt file among the files and folders is pinned where it is, and a skill as its folder.
    With `share`, or `each`, which is the same, every Markdown file becomes a profile and its export
    instead, and paragraphs that they share are stored once. What cannot be adopted is `skipped`.

    Given a `name`, `file` becomes that profile and each of `variant_files` a variant of it. A file
    may be `app/prompts.py:SYSTEM`, a constant that is read without running anything, or
    `config.yaml:agent.system`, a string in YAML, TOML or JSON. `at` gives the lines on which
    fragments start, in place of headings and tags. With `format_string`, the fields of
    `str.format` become variables.

    With `jinja`, which is True or the options, the prompts are Jinja templates, and so is every
    file in a folder but for hidden ones and Python.

    If there is no project, one is started in `root` or the current folder. The originals are
    never changed, and nothing is written unless every prompt reassembles exactly.
    """
    paths = [Path(path) for path in (file, *variant_files)]
    folder = next(filter(os.path.isdir, paths), None)
    template = read_options(jinja, root_or_new(root))
    if template and (share or each or format_string):
        other = "--share" if share else "--each" if each else "--format-string"
        raise PromptkitError(Problem(f"--jinja does not go with {other}", f"Leave out {other}."))
    if name is not None:
        if each or folder:
            cause = "--each" if each else f"the folder {folder}"
            remedy = "Leave out --name: each prompt is named after its file."
            raise PromptkitError(Problem(f"--name does not go with {cause}", remedy))
        project = EditableProject(root_or_new(root), dry_run=dry_run)
        return adopt_family(project, paths, name, at, template, format_string=format_string)
    raise_errors(
        Problem("no such file or folder", "Check the path.", file=str(path))
        for path in paths
        if not os.path.lexists(file_and_name(path)[0])
    )
    raise_errors(
        Problem(
            "a constant or a key is no file", "Adopt it on its own, with --name.", file=str(path)
        )
        for path in paths
        if not os.path.lexists(path)
    )
    if at or format_string:
        option = "--at" if at else "--format-string"
        remedy = "Name one file, and add --name."
        raise PromptkitError(Problem(f"{option} is for one prompt", remedy))
    with _existing(root_or_new(root)) as start:
        project = EditableProject(start, dry_run=dry_run)
        if share or each:
            return adopt_each(project, paths)
        return adopt_in_place(project, paths, template)


@contextmanager
def _existing(root: Path) -> Iterator[Path]:
    """Paths lead from the root, so it must be there. One that stays empty is taken away again."""
    missing = [folder for folder in (root, *root.parents) if not folder.exists()]
    try:
        root.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable(root, error) from None
    try:
        yield root
    finally:
        with suppress(OSError):
            for folder in missing:
                folder.rmdir()
