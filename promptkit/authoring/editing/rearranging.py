"""`split` and `mv`: other files for the same bytes."""

import bisect
import itertools
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence

import attrs

from promptkit.authoring.change import Change, EditableProject, fragment_paths, includers
from promptkit.authoring.editing import naming
from promptkit.authoring.editing.outline import outline
from promptkit.authoring.editing.profile_lists import fragment_name, swap_fragments
from promptkit.compose.fragments import Ref
from promptkit.compose.layout import FRAGMENTS, find_root, without_suffix
from promptkit.compose.prompt import Part, Prompt
from promptkit.errors import Problem, PromptkitError, suggest
from promptkit.files.checkout import paths_not_ignored
from promptkit.files.text import BOM
from promptkit.pins.installed import read_packs


@attrs.frozen(kw_only=True)
class Rearrangement:
    """The result of `split` or `mv`. Every prompt has the bytes that it had."""

    fragments: dict[str, tuple[str, ...]]
    """The name of each fragment that was cut or renamed, with those that hold its text now."""
    prompts: tuple[str, ...]
    """The prompts that use them."""
    written: tuple[str, ...]
    """The fragments, profiles and variants, from the project's root."""
    removed: tuple[str, ...]
    warnings: tuple[Problem, ...]


def split(
    profile: str, *, root: str | os.PathLike[str] | None = None, dry_run: bool = False
) -> Rearrangement:
    """Cut a profile's fragments at headings and tags, in every profile that lists them."""
    project = EditableProject(find_root(root), dry_run=dry_run)
    if (prompt := project.find(profile))._file:
        raise project.not_a_profile(prompt.name)
    optional = {
        f"{FRAGMENTS}/{file}"
        for name in project.profile_names
        for ref in project.profile(name).optional
        if project.fragments.find(ref.name)
        for file in project.fragments.files(ref)
    }
    free = naming.Names(
        name
        for file in project.fragments.walk()
        for name in (without_suffix(file), posixpath.dirname(file))
    )
    installed = tuple(f"{pack.folder}/" for pack in read_packs(project.tree))
    files: dict[str, str] = {}
    swaps: dict[str, list[str]] = {}
    warnings, included = [], includers(project)
    for part, sections in _sections(prompt).items():
        if len(sections) == 1 or not part.path.startswith(f"{FRAGMENTS}/"):
            continue
        if part.path.startswith(installed):
            message = f"{part.name} stays whole: it comes from another repository"
            warnings.append(Problem(message, "Cut it there.", severity="warning"))
            continue
        if user := included.get(part.path):
            message = f"{part.name} stays whole: {user} includes it by its name"
            warnings.append(Problem(message, "Cut it by hand.", severity="warning"))
            continue
        if part.path in optional:
            message = f"{part.name} stays whole: it is optional, so code leaves it out by that name"
            warnings.append(Problem(message, "To cut it, make it a folder.", severity="warning"))
            continue
        swaps[part.path] = list(_section_paths(part, sections, prompt.profile, free))
        files.update(zip(swaps[part.path], (text for text, _ in sections), strict=True))
    others = paths_not_ignored(project.root, files.keys() - swaps.keys())
    files = {others.get(path, path): text for path, text in files.items()}
    swaps = {old: [others.get(path, path) for path in new] for old, new in swaps.items()}
    return _rearrange("split", Change(project, files), swaps, warnings)


def mv(
    old: str, new: str, *, root: str | os.PathLike[str] | None = None, dry_run: bool = False
) -> Rearrangement:
    """Rename a fragment, or a folder of them, in every profile and variant.

    Both are names as a profile spells them, or paths that start with `fragments/`.
    """
    project = EditableProject(find_root(root), dry_run=dry_run)
    fragments = project.fragments
    name = posixpath.normpath(old)
    name = name if fragments.find(name) else name.removeprefix(f"{FRAGMENTS}/")
    target = _new_name(new)
    if not fragments.find(name):
        remedy = suggest(name, map(without_suffix, fragments.walk()))
        raise PromptkitError(Problem(f"no fragment or folder {name!r} in {FRAGMENTS}/", remedy))
    if fragments.find(name) == [f"{name}/"]:
        moves = {file: target + file.removeprefix(name) for file in fragments.walk(name)}
    else:
        (file,) = fragments.files(Ref(name, "", 0, ""))
        if new.endswith("/"):
            target = f"{target}/{posixpath.basename(file)}"
        suffix = file.removeprefix(without_suffix(file)) if without_suffix(target) == target else ""
        moves = {file: target + suffix}
    _refuse_occupied(project, without_suffix(target), moves)
    files = {f"{FRAGMENTS}/{to}": fragments.read(file).text for file, to in moves.items()}
    swaps = {f"{FRAGMENTS}/{file}": [f"{FRAGMENTS}/{to}"] for file, to in moves.items()}
    for pack in read_packs(project.tree):
        if any(path.startswith(f"{pack.folder}/") for path in (*swaps, *files)):
            message = f"comes from {pack.url}, so nothing is moved into it or out of it"
            remedy = "Use `replace` in a profile, or add the pack again under another --name."
            raise project.tree.error(pack.folder, message, remedy)
    for path in sorted(swaps.keys() & (included := includers(project))):
        remedy = "Rename it by hand, in the template too, then run `promptkit pin update`."
        raise project.tree.error(path, f"{included[path]} includes it by this name", remedy)
    return _rearrange("mv", Change(project, files), swaps, [])


def _sections(prompt: Prompt) -> dict[Part, list[tuple[str, str | None]]]:
    """Each part as sections with their titles. The whole prompt is read: a fence may span parts."""
    blocks = outline(prompt.text)
    offsets = itertools.accumulate((len(block.text) for block in blocks), initial=0)
    titles = {at: b.title for at, b in zip(offsets, blocks, strict=False) if b.starts_section}
    cuts = list(titles)
    sections: dict[Part, list[tuple[str, str | None]]] = {}
    end = 0
    for part in prompt.parts:
        start, end = end, end + len(part.text)
        # No section is white space alone.
        first = end - len(part.text.lstrip(BOM).lstrip())
        last = start + len(part.text.rstrip())
        inside = cuts[bisect.bisect_right(cuts, first) : bisect.bisect_left(cuts, last)]
        inside = [at for at in inside if prompt.text[at:end].strip()]
        spans = itertools.pairwise([start, *inside, end])
        sections.setdefault(part, [(prompt.text[i:j], titles.get(i)) for i, j in spans])
    return sections


def _section_paths(
    part: Part, sections: Sequence[tuple[str, str | None]], profile: str, free: naming.Names
) -> Iterator[str]:
    """Beside the part in the profile's own folder, and elsewhere in a folder of the part's name."""
    stem = fragment_name(part.path)
    suffix = part.path.removeprefix(without_suffix(part.path))
    is_own = posixpath.dirname(stem) == profile
    for index, (text, title) in enumerate(sections):
        if index == 0 and is_own and stem != f"{profile}/{naming.BODY}":
            yield part.path
        else:
            name = naming.section_name(text, title, is_first=index == 0)
            yield f"{FRAGMENTS}/{free.claim(f'{profile if is_own else stem}/{name}')}{suffix}"


def _new_name(new: str) -> str:
    name = posixpath.normpath(new).removeprefix(f"{FRAGMENTS}/")
    if name != name.strip() or re.search(r'^/|(?:^|/)\.|[\\:*?"<>|\x00-\x1f\ud800-\udfff]', name):
        remedy = (
            f"Give a path below {FRAGMENTS}/ that is not hidden, and that any system can store."
        )
        raise PromptkitError(Problem(f"{new!r} cannot name a fragment", remedy))
    return name


def _refuse_occupied(project: EditableProject, target: str, moves: Mapping[str, str]) -> None:
    """Names that differ only in letter case or extension count as one."""
    if not moves:
        raise PromptkitError(Problem("that folder holds no fragment", "Name one that does."))
    wanted = {without_suffix(to).casefold() for to in moves.values()}
    for file in project.fragments.walk():
        stem = without_suffix(file).casefold()
        stays = file not in moves or file in moves.values()
        in_folder = stem.startswith(f"{target.casefold()}/")
        if stays and (stem in wanted or in_folder or stem == target.casefold()):
            message = f"is in the way of the name {target!r}"
            remedy = "Choose another name. To move a fragment into a folder, end its name with /."
            raise project.tree.error(f"{FRAGMENTS}/{file}", message, remedy)


def _rearrange(
    command: str, change: Change, swaps: Mapping[str, Sequence[str]], warnings: list[Problem]
) -> Rearrangement:
    """`change` adds the new fragments, and `swaps` says whose place they take."""
    project, before = change.project, change.project.prompts()
    swap_fragments(change, swaps)
    written = tuple(change.texts)
    warnings += change.warnings()
    after = change.assembler().prompts()
    change.keep_pins(after)
    if any(after[name].optional != prompt.optional for name, prompt in before.items()):
        message = "an optional pack has a new name, and the pin holds that name"
        remedy = "Change it in calls of `without`, then run `promptkit pin update`."
        warnings.append(Problem(message, remedy, severity="warning"))
    change.write(command)
    users = (name for name, p in before.items() if swaps.keys() & fragment_paths(project, p))
    return Rearrangement(
        fragments={
            fragment_name(old): tuple(map(fragment_name, new)) for old, new in swaps.items()
        },
        prompts=tuple(users),
        written=written,
        removed=tuple(change.removed),
        warnings=tuple(warnings),
    )
