"""Adopting one prompt as a named profile, and any copies of it as its variants."""

import difflib
import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

from promptkit.authoring.adoption.family_pieces import Piece, share
from promptkit.authoring.adoption.originals import fate_of, redundant
from promptkit.authoring.adoption.prompt_source import PromptSource
from promptkit.authoring.adoption.proposal import Adoption, Proposal, refuse_fragment_count
from promptkit.authoring.change import Change, EditableProject
from promptkit.authoring.editing import naming
from promptkit.authoring.editing.outline import Block, outline
from promptkit.authoring.editing.variant_files import amend_frontmatter, check_new_name
from promptkit.compose.catalog import Catalog
from promptkit.compose.layout import FRAGMENTS, PROFILES
from promptkit.compose.prompt import prompt_name
from promptkit.compose.settings import VARIANT_KEYS
from promptkit.compose.variants import is_variant_file, read_variant
from promptkit.errors import Problem, PromptkitError, UnknownPrompt, gather, listing, raise_errors
from promptkit.files import yaml
from promptkit.files.text import BOM
from promptkit.pins.exports import export_targets

MAX_VARIANTS = 200

# Where files share less of their text than this, they are not copies of one prompt.
_RELATED = 0.1


def adopt_family(
    project: EditableProject,
    paths: Sequence[Path],
    name: str,
    *,
    at: Sequence[int],
    format_string: bool,
    dry_run: bool,
) -> Adoption:
    check_new_name(name, "profile")
    sources, notes = _members(paths)
    if format_string:
        sources = gather(PromptSource.as_format_string, sources)
    elif fields := sources[0].unread_fields():
        notes.append(
            f"{listing(fields)} stayed text. For str.format's fields, use --format-string."
        )
    first, *others = sources
    raise_errors(
        Problem("has other fields than the profile", "Adopt it on its own.", file=other.label)
        for other in others
        if {*other.variables} != {*first.variables}
    )
    cuts = first.body_lines(at) if at else None
    outlines = [outline(first.body, cuts), *(outline(source.body) for source in others)]
    texts = share(outlines)
    warnings = [*_unrelated(texts)]

    exported = export_targets(project, project.root)
    original = fate_of(first, name, project.root, exported)
    profile: dict[str, Any] = {} if project.profile_names else {"default": True}
    if first.variables:
        profile["variables"] = list(first.variables)
    files = _files(name, sources, texts, profile, original.export)
    _require_free(name, project)
    names = [name, *(prompt_name(name, source.stem) for source in others)]
    spare = redundant(sources[original.may_be_in_use :], project.root, exported)
    notes += [*_lost_default(project), *original.notes]

    exports = [original.export] if original.export else []
    proposal = Proposal(Change(project, files), dict(zip(names, sources, strict=True)), exports)
    result = proposal.carry_out(dry_run=dry_run)
    return attrs.evolve(
        result,
        partial_sections=_partial_sections(names, outlines),
        export=original.export,
        redundant=tuple(spare),
        notes=(*notes, *result.notes),
        warnings=(*warnings, *result.warnings),
    )


def _members(paths: Sequence[Path]) -> tuple[list[PromptSource], list[str]]:
    """The prompts to adopt, and a note on each file that a shell pattern must have swept in."""
    first, *others = paths
    if len(others) > MAX_VARIANTS:
        message = f"{len(others):,} variants is over the limit of {MAX_VARIANTS}"
        raise PromptkitError(Problem(message, "Adopt unrelated prompts with --each."))
    kept, notes = [first], []
    for path in dict.fromkeys(others):
        if os.path.realpath(path) == os.path.realpath(first):
            notes.append(f"{path} is the profile, so it is not a variant too.")
        elif not is_variant_file(f"{path.stem}.md"):
            notes.append(f"{path} was left out: a file of that name is not a variant.")
        else:
            kept.append(path)
    sources = gather(PromptSource.read, kept)
    by_stem: dict[str, PromptSource] = {}
    for source in sources[1:]:
        if (twin := by_stem.setdefault(source.stem.casefold(), source)) is not source:
            message = f"{twin.label} would make a variant of the same name"
            remedy = "Rename one of the two. For unrelated prompts, use --each and no --name."
            raise PromptkitError(Problem(message, remedy, file=source.label))
    return sources, notes


def _unrelated(texts: Sequence[Sequence[Piece]]) -> Iterator[Problem]:
    pieces = [piece for text in texts for piece in text]
    common = sum(piece.size for piece in pieces if len(piece.before) > 1)
    if len(texts) > 1 and common < _RELATED * sum(piece.size for piece in pieces):
        yield Problem(
            "these files share almost no text, yet they become model variants of one profile",
            "If they are separate prompts, adopt them with --each and no --name instead.",
            severity="warning",
        )


def _partial_sections(
    names: Sequence[str], outlines: Sequence[list[Block]]
) -> dict[str, tuple[str, ...]]:
    by_title: dict[str, dict[str, None]] = {}
    for name, blocks in zip(names, outlines, strict=True):
        for title in filter(None, (block.title for block in blocks)):
            by_title.setdefault(title, {})[name] = None
    sections = {block.title for blocks in outlines for block in blocks if block.starts_section}
    return {
        title: tuple(holders)
        for title, holders in by_title.items()
        if title in sections and len(holders) < len(names)
    }


def _lost_default(project: Catalog) -> Iterator[str]:
    """A lone profile is the default without a mark, until a second one arrives."""
    with suppress(UnknownPrompt):
        if not project.marked_default():
            lone = project.as_written(project.default_profile())
            yield (
                f"{lone.name} is the default only while it stands alone. For `load()` without a "
                f"name to keep finding it, add `default: true` to {lone.source.file}."
            )


def _require_free(name: str, project: Catalog) -> None:
    tree, remedy = project.tree, "Choose another --name, or remove it."
    if name.casefold() in map(str.casefold, project.profile_names):
        raise tree.error(PROFILES, f"there is a profile {name!r} already", remedy)
    occupants = [f"{FRAGMENTS}/{file}" for file in project.fragments.find(name) if file[-1] != "/"]
    occupants += [f"{FRAGMENTS}/{file}" for file in project.fragments.walk(name)]
    occupants += project.variant_paths(name).values()
    if occupants:
        raise tree.error(occupants[0], f"is in the way of the profile {name!r}", remedy)


def _files(
    name: str,
    sources: Sequence[PromptSource],
    texts: Sequence[list[Piece]],
    profile: dict[str, Any],
    export: str | None,
) -> dict[str, str]:
    first, *others = sources
    bodies = [_own_ending(pieces) for pieces in texts[1:]]
    stems = [source.stem for source in others]
    names = {piece: f"{name}/{stem}" for piece, stem in _name_pieces(texts, stems).items()}
    refuse_fragment_count(len(names), "Choose the cuts with --at.")
    base, *lists = ([names[piece] for piece in pieces] for pieces in texts)

    files = {f"{FRAGMENTS}/{names[piece]}.md": piece.text for piece in names}
    if first.block:
        files[f"{FRAGMENTS}/{name}/{naming.HEADER}.md"] = first.block
        profile["header"] = f"{name}/{naming.HEADER}"
    profile["fragments"] = base
    if export:
        profile["exports"] = [{"path": export, "format": "agent" if first.block else "text"}]

    def variant_file(index: int) -> str:
        return _variant_file(others[index], first, _compose(base, lists[index]), bodies[index])

    paths = (f"{PROFILES}/{name}/{stem}.md" for stem in stems)
    files.update(zip(paths, gather(variant_file, range(len(others))), strict=True))
    files[f"{PROFILES}/{name}.yaml"] = yaml.dump(profile)
    return files


def _name_pieces(texts: Sequence[Sequence[Piece]], variants: Sequence[str]) -> dict[Piece, str]:
    """The profile's pieces lie at the top, and others in their variant's folder or in shared/."""
    free = naming.Names((naming.HEADER, naming.SHARED, *variants))
    names: dict[Piece, str] = {}
    for pieces in texts:
        for index, piece in enumerate(pieces):
            if piece not in names:
                first, *others = piece.members
                folder = f"{naming.SHARED if others else variants[first - 1]}/" if first else ""
                text, title, starts_section = piece.blocks[0]
                within = None if starts_section else piece.section
                stem = naming.section_name(text, title, is_first=index == 0, within=within)
                names[piece] = free.claim(folder + stem)
    return names


def _own_ending(pieces: list[Piece]) -> str:
    """Take off the end that only this variant has: it becomes the variant's body."""
    ending = []
    while pieces and len(pieces[-1].members) == 1:
        ending.append(pieces.pop().text)
    return "".join(reversed(ending))


def _compose(base: list[str], wanted: list[str]) -> dict[str, Any] | None:
    """Edits that turn `base` into `wanted`, or the list itself where that is shorter to read."""
    if not wanted:
        return None
    edits: dict[str, Any] = {"omit": [], "replace": {}, "insert": []}
    listed = set(base)
    for tag, i, j, k, m in difflib.SequenceMatcher(None, base, wanted).get_opcodes():
        if tag == "equal":
            continue
        pairs = zip(base[i:j], wanted[k:m], strict=False)
        replaced = dict(itertools.takewhile(lambda pair: pair[1] not in listed, pairs))
        edits["replace"] |= replaced
        edits["omit"] += base[i + len(replaced) : j]
        for index in range(k + len(replaced), m):
            place = {"after": wanted[index - 1]} if index else {"before": ""}
            edits["insert"].append({"fragment": wanted[index], **place})
    inserted = {insertion["fragment"] for insertion in edits["insert"]}
    kept = [fragment for fragment in wanted if fragment not in inserted]
    if not kept or len(edits["omit"]) + len(edits["replace"]) + 2 * len(inserted) >= len(wanted):
        return {"fragments": wanted}
    if wanted[0] in inserted:
        edits["insert"][0]["before"] = kept[0]
    return {key: value for key, value in edits.items() if value}


def _variant_file(
    source: PromptSource, profile: PromptSource, compose: dict[str, Any] | None, body: str
) -> str:
    file, own = source.label, source.frontmatter()
    if "compose" in own:
        remedy = "Copy it into the profile's folder instead of adopting it."
        raise PromptkitError(Problem("is a promptkit overlay already", remedy, file=file))
    if not source.body.strip(BOM).strip():
        raise PromptkitError(Problem("the prompt is empty", "Leave this file out.", file=file))
    additions: dict[str, Any] = {} if own.get("model_family") else {"model_family": source.stem}
    # A variant inherits the header, so what it did not set before has to be removed.
    inherited = (key for key in profile.frontmatter() if key not in own and key not in VARIANT_KEYS)
    additions |= dict.fromkeys(inherited)
    if compose is not None:
        additions["compose"] = compose
    text = amend_frontmatter(source.block, additions, file) + body
    raise_errors(read_variant(source.stem, text, file).problems)
    return text
