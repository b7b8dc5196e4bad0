"""`adopt --share`: a profile for each, and what they share stored once."""

import posixpath
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import attrs

from promptkit.authoring.adoption.in_place import Survey
from promptkit.authoring.adoption.originals import find_exports
from promptkit.authoring.adoption.paragraphs import NearCopy, Occurrence, Paragraphs, Stretch
from promptkit.authoring.adoption.prompt_source import PromptSource
from promptkit.authoring.adoption.proposal import Adoption, Proposal, refuse_fragment_count
from promptkit.authoring.change import Change, EditableProject, includers
from promptkit.authoring.editing import naming
from promptkit.authoring.editing.profile_lists import swap_fragments
from promptkit.authoring.editing.yaml_editing import edit_yaml
from promptkit.authoring.linting.prompt_rules import Text, check_characters, check_text
from promptkit.compose.layout import FRAGMENTS, PROFILES, without_suffix
from promptkit.compose.prompt import Part
from promptkit.errors import Problem, listing
from promptkit.files import yaml
from promptkit.files.checkout import paths_not_ignored
from promptkit.files.text import line_at

# Lint warns of these, and here they come from where the cuts had to fall.
_CAUSED_BY_CUTS = ("trailing-blank-lines", "empty-fragment")


def adopt_each(project: EditableProject, paths: Sequence[Path]) -> Adoption:
    survey = Survey(project, paths)
    found = find_exports(project, survey)
    layout = _Layout(project, found.new, found.pinned_as)
    proposal = layout.proposal()
    exports = {*found.new, *project.exports}
    # The paths are recorded too, so that new files, and what cannot be an export, are pinned.
    proposal.change.files |= survey.records(exports)
    result = survey.added_to(proposal.carry_out(survey.prompts, survey.patterns(exports)))
    return attrs.evolve(
        result,
        fragments=tuple(sorted(result.fragments, key=lambda f: (-len(f.prompts), -f.size))),
        near_copies=layout.near_copies(),
        already_adopted=tuple(found.already_adopted),
        notes=(*layout.notes, *result.notes),
        warnings=(*found.warnings, *layout.warnings, *result.warnings),
    )


class _Layout:
    """Which files hold which text. The fragments of earlier adoptions take part in the sharing."""

    def __init__(
        self,
        project: EditableProject,
        sources: Mapping[str, PromptSource],
        names: Mapping[str, str],
    ) -> None:
        """Both are by path. `names` are those that some of the files have already."""
        self.notes: list[str] = []
        self.warnings: list[Problem] = []
        self._project = project
        self._exports = list(sources)
        free = naming.Names((*project.profile_names, *names.values(), naming.SHARED))
        self._sources = {
            names.get(path) or free.claim(naming.profile_name(path)): source
            for path, source in sources.items()
        }
        self._cuttable = _laid_out_by_adopt(project)
        self._earlier = _reusable(project) if sources else []
        while True:
            texts = [*(part.text for part in self._earlier), *(s.body for s in sources.values())]
            self._paragraphs = Paragraphs(texts, settled=len(self._earlier), to_cut=True)
            rows = self._paragraphs.cut()
            if not (unfit := self._must_stay_apart(rows)):
                break
            self._earlier = [part for part in self._earlier if part not in unfit]
        self._old_rows = dict(zip(self._earlier, rows, strict=False))
        self._new_rows = dict(zip(self._sources, rows[len(self._earlier) :], strict=True))
        self._headers = {name: Stretch(s.block) for name, s in self._sources.items() if s.block}
        self._names = self._name_stretches()
        refuse_fragment_count(len(self._names), "Adopt fewer folders.")

    def proposal(self) -> Proposal:
        files = {_path(name): stretch.text for stretch, name in self._names.items()}
        swaps = {
            part.path: [_path(self._names[stretch]) for stretch in row]
            for part, row in self._old_rows.items()
        }
        for part in self._earlier:
            if files.get(part.path) == part.text:
                del files[part.path], swaps[part.path]
        change = Change(self._project, files)
        if self._sources:
            swap_fragments(change, swaps)
        tree = change.overlay()
        for name, rows in self._recut_profiles(swaps).items():
            path = self._project.profile_path(name)
            change.files[path] = edit_yaml(tree.text(path), tree.show(path), partial(_allow, rows))
        never_default = self._would_change_the_default()
        for name, export in zip(self._sources, self._exports, strict=True):
            change.files[f"{PROFILES}/{name}.yaml"] = self._profile(name, export, never_default)
        return Proposal(change, self._sources, self._exports)

    def near_copies(self) -> tuple[NearCopy, ...]:
        sources = list(self._sources.values())

        def show(place: Occurrence) -> str:
            if place.text < len(self._earlier):
                part = self._earlier[place.text]
                return f"{self._project.tree.show(part.path)}:{line_at(part.text, place.offset)}"
            source = sources[place.text - len(self._earlier)]
            return f"{source.label}:{source.line_at(place.offset)}"

        return self._paragraphs.near_copies(show)

    def _must_stay_apart(self, rows: Sequence[list[Stretch]]) -> set[Part]:
        """A fragment that people arranged can be used whole, and is never cut or merged."""
        arranged = [
            (p, row) for p, row in zip(self._earlier, rows, strict=False) if p not in self._cuttable
        ]
        holders = {row[0]: part for part, row in arranged}
        return {part for part, row in arranged if len(row) > 1 or holders[row[0]] is not part}

    def _name_stretches(self) -> dict[Stretch, str]:
        """A name for each. Where an earlier fragment is cut, its main stretch keeps its name."""
        names = {row[0]: p.name for p, row in self._old_rows.items() if p not in self._cuttable}
        for part, row in self._old_rows.items():
            is_shared = part.name.startswith(f"{naming.SHARED}/")
            heirs = [s for s in row if s not in names and (is_shared or not s.shared)]
            if heirs and not (row[1:] and posixpath.basename(part.name) == naming.BODY):
                names[max(heirs, key=lambda s: (s.shared, len(s.text)))] = part.name
        wanted = {stretch: f"{name}/{naming.HEADER}" for name, stretch in self._headers.items()}
        folders = [posixpath.dirname(part.name) for part in self._old_rows]
        rows = [*self._old_rows.values(), *self._new_rows.values()]
        for folder, row in zip([*folders, *self._new_rows], rows, strict=True):
            for stretch in row:
                if stretch not in names and stretch not in wanted:
                    wanted[stretch] = _wanted_name(stretch, row, folder)
        return self._free_names(wanted) | names

    def _free_names(self, wanted: Mapping[Stretch, str]) -> dict[Stretch, str]:
        tree = self._project.tree
        folders = {posixpath.dirname(name) for name in wanted.values()}
        taken = {
            f"{folder}/{without_suffix(entry)}"
            for folder in folders
            for entry in tree.entries(f"{FRAGMENTS}/{folder}")
        }
        free = naming.Names(taken)
        names = {stretch: free.claim(name) for stretch, name in wanted.items()}
        others = paths_not_ignored(self._project.root, [*map(_path, names.values())])
        if others:
            self.notes.append(
                f"git would ignore {listing(others)}, so -text was added to the name."
            )
        return {s: f"{name}-text" if _path(name) in others else name for s, name in names.items()}

    def _profile(self, name: str, export: str, never_default: bool) -> str:
        source, row = self._sources[name], self._new_rows[name]
        profile: dict[str, Any] = {"default": "never"} if never_default else {}
        if name in self._headers:
            profile["header"] = self._names[self._headers[name]]
        profile["fragments"] = [self._names[stretch] for stretch in row]
        # Also without a header, so that frontmatter which is added later becomes one.
        profile["exports"] = [{"path": export, "format": "agent"}]
        _allow([row], profile)
        # An error that the file had all along must not block the commit that adopts it.
        for found in check_characters(Text(source.block + source.body, source.label)):
            if found.severity == "error" and found.code not in profile.get("lint_ignore", ()):
                profile.setdefault("lint_ignore", []).append(found.code)
                remedy = f"{found.remedy} Then take {found.code} out of {name}'s lint_ignore."
                warning = Problem(found.message, remedy, file=found.file, line=found.line)
                self.warnings.append(attrs.evolve(warning, severity="warning"))
        return yaml.dump(profile)

    def _recut_profiles(self, swaps: Mapping[str, list[str]]) -> dict[str, list[list[Stretch]]]:
        """The earlier profiles that get other fragments, each with the stretches of its prompts."""
        rows: dict[str, list[list[Stretch]]] = {}
        for prompt in self._project.prompts().values() if swaps else ():
            if any(part.path in swaps for part in prompt.parts):
                row = [stretch for part in prompt.parts for stretch in self._old_rows.get(part, ())]
                rows.setdefault(prompt.profile, []).append(row)
        return rows

    def _would_change_the_default(self) -> bool:
        """A profile that stands alone is the default, and stops being so when others arrive."""
        profiles = map(self._project.as_written, self._project.profile_names)
        candidates = sum(not (profile.opt_in or profile.never_default) for profile in profiles)
        is_marked = self._project.marked_default() is not None
        return not is_marked and 1 in (candidates, candidates + len(self._sources))


def _reusable(project: EditableProject) -> list[Part]:
    parts = (part for prompt in project.prompts().values() for part in prompt.parts)
    return [part for part in dict.fromkeys(parts) if part.path == _path(part.name)]


def _laid_out_by_adopt(project: EditableProject) -> set[Part]:
    """The fragments of exported profiles that lie in shared/, or in the profile's own folder."""
    prompts = project.prompts().values()
    included = includers(project)
    return {
        part
        for prompt in prompts
        if project.as_written(prompt.profile).exports
        for part in prompt.parts
        if part.name.startswith((f"{naming.SHARED}/", f"{prompt.profile}/"))
        if part.path not in included
    } - {part for p in prompts if p.optional or p.variables or p._template for part in p.parts}


def _wanted_name(stretch: Stretch, row: Sequence[Stretch], folder: str) -> str:
    if stretch.shared:
        return f"{naming.SHARED}/{naming.shared_name(stretch.text)}"
    if len(row) == 1:
        return f"{folder}/{naming.BODY}"
    is_first = stretch is row[0]
    title = None if is_first else naming.title_of(stretch.text)
    return f"{folder}/{naming.section_name(stretch.text, title, is_first=is_first)}"


def _allow(rows: Sequence[Sequence[Stretch]], profile: dict[str, Any]) -> None:
    """Add the keys without which a profile of these stretches is refused, or warned of."""
    if any(len({*row}) < len(row) for row in rows) and not profile.get("allow_repeats"):
        profile["allow_repeats"] = True
    texts = (stretch.text for row in rows for stretch in row)
    ends = (Text(text[max(len(text.rstrip()) - 1, 0) :], "") for text in texts)
    codes = {found.code for end in ends for found in check_text(end)}
    ignored = list(profile.get("lint_ignore") or ())
    if added := [code for code in _CAUSED_BY_CUTS if code in codes and code not in ignored]:
        profile["lint_ignore"] = ignored + added


def _path(name: str) -> str:
    return f"{FRAGMENTS}/{name}.md"
