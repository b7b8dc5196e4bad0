"""Adoption: plan the files, prove the round trip, and only then write."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from promptkit.authoring.adoption.original import Original, redundant
from promptkit.authoring.adoption.outline import outline
from promptkit.authoring.adoption.plan import Plan, plan_files
from promptkit.authoring.adoption.report import Adoption, describe
from promptkit.authoring.adoption.sources import Source
from promptkit.authoring.scaffold import init
from promptkit.authoring.variant_files import check_new_name
from promptkit.compose.assembly import Assembler
from promptkit.compose.catalog import Catalog
from promptkit.compose.layout import FRAGMENTS, PROFILES, NoProject, find_root, named_root
from promptkit.compose.prompt import Prompt
from promptkit.compose.settings import VARIANT_KEYS
from promptkit.compose.variants import is_variant_file
from promptkit.errors import Problem, PromptkitError, UnknownPrompt, gather, raise_errors
from promptkit.files.overlay import OverlayTree
from promptkit.files.tree import DiskTree
from promptkit.files.write import write_new
from promptkit.pins.exports import export_targets, inspect_exports
from promptkit.pins.lockfile import read_lockfile
from promptkit.pins.update import update_pins

MAX_VARIANTS = 200


def adopt(
    file: str | os.PathLike[str],
    *variant_files: str | os.PathLike[str],
    name: str,
    at: Sequence[int] = (),
    root: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
) -> Adoption:
    """Make `file` the pinned profile `name`, and each of `variant_files` a variant of it.

    `at` gives the lines of `file` on which fragments start, in place of its headings and tags.
    If there is no project, one is started in `root` or the current folder. The originals are
    never changed, and nothing is written unless every prompt reassembles exactly.
    """
    check_new_name(name, "profile")
    paths, notes = _family(Path(file), [Path(path) for path in variant_files])
    sources = gather(Source.read, paths)
    cuts = sources[0].body_lines(at) if at else None
    outlines = [outline(sources[0].body, cuts), *(outline(s.body) for s in sources[1:])]

    try:
        disk = DiskTree(find_root(root))
    except NoProject:
        disk = DiskTree(named_root(root) or Path.cwd())
    before = Catalog(disk)
    exported = export_targets(before, disk.root)
    original = Original.locate(paths[0], disk.root, exported)
    export = original.path if original.becomes_export else None
    plan = plan_files(name, sources, outlines, default=not before.profile_names, export=export)
    raise_errors(_clashes(name, plan, before))
    prompts = _prove(name, sources, plan, disk)
    spare = list(redundant(paths[original.may_be_in_use :], disk.root, exported))
    notes += _lost_default(before)

    if not dry_run:
        _write(disk.root, plan, [prompt.name for prompt in prompts], sources[0])
    return describe(
        sources, outlines, prompts, plan, original=original, redundant=spare, notes=notes
    )


def _family(first: Path, others: list[Path]) -> tuple[list[Path], list[str]]:
    """The files to adopt, and a note on each that a shell pattern must have swept in."""
    if len(others) > MAX_VARIANTS:
        message = f"{len(others):,} variants is over the limit of {MAX_VARIANTS}"
        raise PromptkitError(Problem(message, "Adopt unrelated prompts one at a time."))
    by_stem: dict[str, Path] = {}
    notes = []
    for path in others:
        if os.path.realpath(path) == os.path.realpath(first):
            notes.append(f"{path} is the profile, so it is not a variant too.")
        elif not is_variant_file(f"{path.stem}.md"):
            notes.append(f"{path} was left out: a file of that name is not a variant.")
        elif (twin := by_stem.setdefault(path.stem.casefold(), path)) != path:
            message = f"{twin} would make a variant of the same name"
            raise PromptkitError(Problem(message, "Rename one of the two.", file=str(path)))
    return [first, *by_stem.values()], notes


def _lost_default(project: Catalog) -> Iterator[str]:
    """A lone profile is the default without a mark, until a second one arrives."""
    with suppress(UnknownPrompt):
        if not project.marked_default():
            lone = project.as_written(project.default_profile())
            yield (
                f"{lone.name} is the default only while it stands alone. For `load()` without a "
                f"name to keep finding it, add `default: true` to {lone.source.file}."
            )


def _clashes(name: str, plan: Plan, project: Catalog) -> Iterator[Problem]:
    """What is in the way. Files left by an interrupted run of the same adoption are not."""
    tree, remedy = project.tree, "Choose another --name, or remove it."
    if name.casefold() in map(str.casefold, project.profile_names):
        yield Problem(f"there is a profile {name!r} already", remedy, file=tree.show(PROFILES))
        return
    occupants = [f"{FRAGMENTS}/{file}" for file in project.fragments.find(name) if file[-1] != "/"]
    occupants += [f"{FRAGMENTS}/{file}" for file in project.fragments.walk(name)]
    for path in [*occupants, *project.variant_paths(name).values()]:
        if path not in plan.files or tree.read(path) != plan.files[path].encode():
            yield Problem(f"is in the way of the profile {name!r}", remedy, file=tree.show(path))
            return


def _prove(name: str, sources: Sequence[Source], plan: Plan, disk: DiskTree) -> list[Prompt]:
    """Assemble the planned project as any other, and compare it with the originals."""
    project = Assembler(OverlayTree(disk, plan.files))
    lockfile = read_lockfile(disk)
    inspect_exports(project, disk.root, [lockfile] if lockfile else [], project.prompts())
    first, *others = sources
    prompts = [project.prompt(name), *(project.prompt(name, s.path.stem) for s in others)]

    def is_exact(source: Source, prompt: Prompt) -> bool:
        if source is first:
            return (prompt.header, prompt.text) == (source.block, source.body)
        return prompt.text == source.body and _same(prompt.settings, source.frontmatter())

    raise_errors(
        Problem(
            "would not reassemble exactly, so nothing was written",
            "This is a fault in promptkit: please report it, with the file.",
            file=str(source.path),
        )
        for source, prompt in zip(sources, prompts, strict=True)
        if not is_exact(source, prompt)
    )
    return prompts


def _same(settings: dict[str, Any], frontmatter: dict[str, Any]) -> bool:
    """Compared by `repr`, for which the order of permissions counts and NaN equals itself."""
    wanted = {k: v for k, v in frontmatter.items() if v is not None and k not in VARIANT_KEYS}
    return {k: repr(v) for k, v in settings.items()} == {k: repr(v) for k, v in wanted.items()}


def _write(root: Path, plan: Plan, prompts: list[str], first: Source) -> None:
    init(root, bare=True)
    written = []
    try:
        for path, text in plan.files.items():
            if write_new(root / path, text):
                written.append(root / path)
        # Conflict markers in an original are part of what was asked to be kept.
        update_pins(
            root, prompts, force=True, seen={first.path: (first.block + first.body).encode()}
        )
    except PromptkitError:
        for file in written:
            file.unlink()
        raise
