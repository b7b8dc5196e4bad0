"""Adopting one prompt as a named profile, and any copies of it as its variants.

What they share is stored once. Every distinct paragraph starts as a piece, linked to its
neighbours in each text that has it. Neighbours that always go together are joined. Then a shared
piece is copied into its neighbours wherever the files that this saves are worth more than the
bytes that it repeats.
"""

import difflib
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

from promptkit.authoring.adoption.data_strings import naming_a_key
from promptkit.authoring.adoption.jinja_options import as_written
from promptkit.authoring.adoption.originals import fate_of, redundant
from promptkit.authoring.adoption.prompt_source import PromptSource
from promptkit.authoring.adoption.proposal import Adoption, Proposal, refuse_fragment_count
from promptkit.authoring.change import Change, EditableProject
from promptkit.authoring.editing import naming
from promptkit.authoring.editing.outline import Block, outline
from promptkit.authoring.editing.variant_files import amend_frontmatter, check_new_name
from promptkit.compose.catalog import Catalog
from promptkit.compose.layout import FRAGMENTS, PROFILES
from promptkit.compose.profiles import VARIANT_KEYS, is_variant_file, read_variant
from promptkit.compose.prompt import prompt_name
from promptkit.compose.template import Piece as Written
from promptkit.compose.template import Template
from promptkit.errors import Problem, PromptkitError, UnknownPrompt, gather, listing, raise_errors
from promptkit.files import yaml
from promptkit.files.text import BOM
from promptkit.files.tree import path_from
from promptkit.pins.exports import export_targets

MAX_VARIANTS = 200

# Where files share less of their text than this, they are not copies of one prompt.
_RELATED = 0.1

# What one more file to maintain is worth, in bytes of repeated text.
_FILE_COST = 200
# In a family, a section shorter than this joins a neighbour that the same members have.
_SHORT_SECTION = 300
_SCRAP = 60


class Piece:
    """A future fragment. Members are the indexes of the texts that have it."""

    def __init__(self, blocks: list[Block], section: str | None, *, starts_section: bool) -> None:
        self.blocks = blocks
        self.section = section
        """The title of the section in which it starts."""
        self.starts_section = starts_section
        self.size = sum(len(block.text) for block in blocks)
        self.before: dict[int, Piece] = {}
        self.after: dict[int, Piece] = {}

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.blocks)

    @property
    def members(self) -> list[int]:
        return sorted(self.before)


def adopt_family(
    project: EditableProject,
    paths: Sequence[Path],
    name: str,
    at: Sequence[int],
    template: Template | None,
    *,
    format_string: bool,
) -> Adoption:
    check_new_name(name, "profile")
    sources, notes = _members(paths, template)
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
    if template:
        profile["jinja"] = as_written(_checked(template, sources, project))
    files = _files(name, sources, texts, profile, original.export)
    _require_free(name, original.export, project)
    if (held := project.listing.candidates.get(original.export or "")) and held.jinja:
        raise first.error("is pinned as a Jinja template", "Add --jinja, and its options.")
    names = [name, *(prompt_name(name, source.stem) for source in others)]
    spare = redundant(sources[original.may_be_in_use :], project.root, exported)
    notes += [*_lost_default(project), *original.notes]

    exports = [original.export] if original.export else []
    proposal = Proposal(Change(project, files), dict(zip(names, sources, strict=True)), exports)
    result = proposal.carry_out()
    return attrs.evolve(
        result,
        partial_sections=_partial_sections(names, outlines),
        export=original.export,
        redundant=tuple(spare),
        notes=(*notes, *result.notes),
        warnings=(*warnings, *result.warnings),
    )


def _checked(
    template: Template, sources: Sequence[PromptSource], project: EditableProject
) -> Template:
    """With the original's folder as its root, if it needs one. Errors name the originals."""
    from promptkit.compose.template_reading import read_template

    if any(re.search(r"\{%[-+\s]*(include|extends|import|from)\b", s.body) for s in sources):
        folder = path_from(project.root, sources[0].path.parent.resolve())
        template = template._replace(root=template.root or folder)
    gather(lambda s: read_template(project.tree, template, [Written(s.body, s.label)]), sources)
    return template


def _members(
    paths: Sequence[Path], template: Template | None
) -> tuple[list[PromptSource], list[str]]:
    """The prompts to adopt, and a note on each file that a shell pattern must have swept in."""
    first, *others = paths
    if len(others) > MAX_VARIANTS:
        message = f"{len(others):,} variants is over the limit of {MAX_VARIANTS}"
        raise PromptkitError(Problem(message, "Adopt unrelated prompts without --name."))
    kept, notes = [first], []
    for path in dict.fromkeys(others):
        if os.path.realpath(path) == os.path.realpath(first):
            notes.append(f"{path} is the profile, so it is not a variant too.")
        elif not is_variant_file(f"{path.stem}.md"):
            notes.append(f"{path} was left out: a file of that name is not a variant.")
        else:
            kept.append(path)
    sources = gather(lambda path: PromptSource.read(path, template), kept)
    whole_files = (source for source in sources if template and not source.constant)
    raise_errors(filter(None, (naming_a_key(source.data, source.label) for source in whole_files)))
    by_stem: dict[str, PromptSource] = {}
    for source in sources[1:]:
        if (twin := by_stem.setdefault(source.stem.casefold(), source)) is not source:
            message = f"{twin.label} would make a variant of the same name"
            remedy = "Rename one of the two. For unrelated prompts, leave out --name."
            raise source.error(message, remedy)
    return sources, notes


def _unrelated(texts: Sequence[Sequence[Piece]]) -> Iterator[Problem]:
    pieces = [piece for text in texts for piece in text]
    common = sum(piece.size for piece in pieces if len(piece.before) > 1)
    if len(texts) > 1 and common < _RELATED * sum(piece.size for piece in pieces):
        message = "these files share almost no text, yet they become model variants of one profile"
        remedy = "If they are separate prompts, adopt them without --name instead."
        yield Problem(message, remedy, severity="warning")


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


def _require_free(name: str, export: str | None, project: Catalog) -> None:
    tree, remedy = project.tree, "Choose another --name, or remove it."
    if name.casefold() in map(str.casefold, project.profile_names):
        raise tree.error(PROFILES, f"there is a profile {name!r} already", remedy)
    if (path := project.in_place.paths.get(name, export)) and path != export:
        raise tree.error(path, f"is the prompt {name!r} already", remedy)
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
        raise source.error("is a promptkit overlay already", remedy)
    if not source.body.strip(BOM).strip():
        raise source.error("the prompt is empty", "Leave this file out.")
    additions: dict[str, Any] = {} if own.get("model_family") else {"model_family": source.stem}
    # A variant inherits the header, so what it did not set before has to be removed.
    inherited = (key for key in profile.frontmatter() if key not in own and key not in VARIANT_KEYS)
    additions |= dict.fromkeys(inherited)
    if compose is not None:
        additions["compose"] = compose
    text = amend_frontmatter(source.block, additions, file) + body
    raise_errors(read_variant(source.stem, text, file).problems)
    return text


def share(outlines: Sequence[list[Block]]) -> list[list[Piece]]:
    """Each text as a list of pieces. No list has a piece twice."""
    family = _Family(outlines)
    family.join(within_sections=True)
    if len(outlines) > 1:
        while family.dissolve():
            family.join(within_sections=True)
        family.join(within_sections=False)
    return [list(family.walk(member)) for member in range(len(outlines))]


class _Family:
    def __init__(self, outlines: Sequence[list[Block]]) -> None:
        self._size = len(outlines)
        self._edge = Piece([], None, starts_section=True)
        """Stands before the first piece of every text, and after the last."""
        pieces: dict[tuple[str, int], Piece] = {}
        for member, blocks in enumerate(outlines):
            seen: Counter[str] = Counter()
            last, section = self._edge, None
            for block in blocks:
                section = block.title if block.starts_section else section
                seen[block.text] += 1
                key = block.text, seen[block.text]
                if key not in pieces:
                    pieces[key] = Piece([block], section, starts_section=False)
                pieces[key].starts_section |= block.starts_section
                _link(member, last, pieces[key])
                last = pieces[key]
            _link(member, last, self._edge)

    def walk(self, member: int) -> Iterator[Piece]:
        piece = self._edge
        while (piece := piece.after[member]) is not self._edge:
            yield piece

    def join(self, *, within_sections: bool) -> None:
        for member in range(self._size):
            for piece in self.walk(member):
                while self._inseparable(piece, second := piece.after[member]):
                    is_short = min(piece.size, second.size) < _SHORT_SECTION
                    if second.starts_section and (within_sections or not is_short):
                        break
                    piece.blocks += second.blocks
                    piece.size += second.size
                    for holder, following in second.after.items():
                        _link(holder, piece, following)

    def dissolve(self) -> bool:
        """Copy the shared pieces that do not pay, smallest first. Says whether there were any."""
        pieces = {piece: None for member in range(self._size) for piece in self.walk(member)}
        changed: set[Piece] = set()
        for piece in sorted(pieces, key=lambda piece: piece.size):
            neighbours = {*piece.before.values(), *piece.after.values()} - {self._edge}
            # Next to a change, the gain is only known after the joins that follow this round.
            if len(piece.members) == 1 or piece in changed:
                continue
            groups = max(_groupings(piece), key=lambda groups: self._gain(piece, groups))
            if self._gain(piece, groups) > 0:
                changed |= neighbours
                for group in groups:
                    copy = Piece(
                        [*piece.blocks], piece.section, starts_section=piece.starts_section
                    )
                    for member in group:
                        _link(member, piece.before[member], copy)
                        _link(member, copy, piece.after[member])
        return bool(changed)

    def _gain(self, piece: Piece, groups: list[list[int]]) -> int:
        """In bytes, what it is worth to give each group of members its own copy of `piece`."""
        files_saved = 1 - len(groups)
        for group in groups:
            before, after = piece.before[group[0]], piece.after[group[0]]
            if before.members == group and not piece.starts_section:
                files_saved += all(before.after[member] is piece for member in group)
            if after.members == group and not after.starts_section:
                files_saved += all(after.before[member] is piece for member in group)
        # A lone heading or closing tag is a worse file than most.
        files_saved += len(groups) > 1 and piece.size < _SCRAP
        return files_saved * _FILE_COST - (len(groups) - 1) * piece.size

    def _inseparable(self, first: Piece, second: Piece) -> bool:
        have_same_members = second is not self._edge and second.members == first.members
        return have_same_members and all(after is second for after in first.after.values())


def _groupings(piece: Piece) -> Iterator[list[list[int]]]:
    """The piece's members, grouped by what stands before it, after it, and on both sides."""
    for sides in ([piece.before], [piece.after], [piece.before, piece.after]):
        groups: dict[tuple[Piece, ...], list[int]] = {}
        for member in piece.members:
            groups.setdefault(tuple(side[member] for side in sides), []).append(member)
        yield list(groups.values())


def _link(member: int, first: Piece, second: Piece) -> None:
    first.after[member] = second
    second.before[member] = first
