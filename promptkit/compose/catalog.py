"""Looking up a project's profiles and variants by name."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from promptkit.compose.fragments import Edits, Fragments, apply_edits
from promptkit.compose.in_place import Adopted, InPlace, Listing, read_adopted
from promptkit.compose.layout import LOCKFILE, PROFILES
from promptkit.compose.models import Choice, choose_default, choose_variant
from promptkit.compose.profiles import (
    Export,
    Profile,
    Variant,
    is_variant_file,
    read_profile,
    read_variant,
)
from promptkit.compose.prompt import DEFAULT_VARIANT, SelectionKeys
from promptkit.compose.prompt_files import is_skill_file
from promptkit.errors import (
    Problem,
    PromptkitError,
    UnknownPrompt,
    gather,
    listing,
    raise_errors,
    suggest,
)
from promptkit.files.fields import Field
from promptkit.files.text import shortened
from promptkit.files.tree import Tree

MAX_EXTENDS = 64

_DESCRIPTION = 60
"""A header's is written for a model, and may run to a page."""


class Catalog:
    """One reading of a project. A file is read when it is first needed, and never again."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.fragments = Fragments(tree)
        self.named_as: Catalog | None = None
        """A later reading, whose name for a file in place holds in this one too."""
        self._written: dict[str, Profile] = {}
        self._resolved: dict[str, tuple[Profile, int]] = {}
        self._variant_files: dict[str, dict[str, str]] = {}
        self._variants: dict[tuple[str, str], Variant] = {}

    @property
    def profile_names(self) -> list[str]:
        """Those that have a file under profiles/."""
        return sorted(self._profile_files)

    @property
    def names(self) -> list[str]:
        """Of the profiles, and of the prompts that are pinned in place."""
        return sorted((*self._profile_files, *self.in_place.paths))

    def has_profile(self, name: str) -> bool:
        return name in self._profile_files or name in self.in_place.paths

    def has_prompt(self, name: str) -> bool:
        profile, at, variant = name.partition("@")
        return self.has_profile(profile) and (not at or variant in self.variant_paths(profile))

    @cached_property
    def adopted(self) -> list[Adopted]:
        return read_adopted(self.tree)

    @cached_property
    def listing(self) -> Listing:
        return Listing(self.tree, self.adopted)

    @cached_property
    def in_place(self) -> InPlace:
        """Only a name that is no profile's makes this read every adopted file."""
        exports = self.exports if self.adopted else {}
        today = self.named_as.in_place.paths if self.named_as and self.adopted else {}
        named = {path: name for name, path in today.items()}
        written = self._written_into_skills()
        return InPlace(self.listing, exports, written, {*self.profile_names}, named)

    def is_part_of_skill(self, name: str) -> bool:
        """Whether it is a profile that is exported only as a skill's other files."""
        exports = self.as_written(name).exports if name in self._profile_files else ()
        paths = [posixpath.normpath(export.path) for export in exports]
        listed = self.listing
        return bool(paths) and all(p in listed.in_skills and not is_skill_file(p) for p in paths)

    @cached_property
    def exports(self) -> dict[str, Export]:
        """Those of the readable profiles, by their normalised paths."""
        found: dict[str, Export] = {}
        for name in self.profile_names:
            with suppress(PromptkitError):
                found |= {posixpath.normpath(e.path): e for e in self.as_written(name).exports}
        return found

    def _written_into_skills(self) -> Mapping[str, bytes]:
        """What the exports among a skill's files should hold, which only an assembler knows."""
        return {}

    @cached_property
    def lockfile_bytes(self) -> bytes | None:
        return self.tree.read(LOCKFILE)

    def as_written(self, name: str) -> Profile:
        """A profile's own file, without what it inherits. A prompt in place has a blank one."""
        if name not in self._written:
            if name not in self._profile_files:
                return self._in_place_profile(name)
            path, *others = self._profile_files[name]
            if others:
                message = f"{others[0]} defines the same profile"
                raise self.tree.error(path, message, "Keep one of the two files.")
            if "@" in name:
                raise self.tree.error(path, "a profile's name cannot have an @", "Rename the file.")
            self._written[name] = read_profile(name, self.tree.text(path), self.tree.show(path))
        return self._written[name]

    def profile_path(self, name: str) -> str:
        """The file of a profile, from the project's root. Raises for one in place."""
        self.as_written(name)
        if name not in self._profile_files:
            raise self.not_a_profile(name)
        return self._profile_files[name][0]

    def not_a_profile(self, name: str) -> PromptkitError:
        """For a job that needs fragments, and was given a prompt that is pinned in place."""
        path = self.tree.show(self.in_place.paths[name])
        remedy = f"To build it from fragments, run `promptkit adopt --share {path}`."
        return PromptkitError(Problem(f"{name} is pinned in place", remedy, file=path))

    def _in_place_profile(self, name: str) -> Profile:
        if not (path := self.in_place.paths.get(name)):
            if len(clashing := self.in_place.called(name)) > 1:
                message = f"{len(clashing)} prompts are called {name!r}"
                raise UnknownPrompt(Problem(message, f"Name one: {listing(clashing)}."))
            raise unknown_profile(name, self.names)
        description = self.in_place.prompt(name)._settings.text("description")
        return Profile(
            name,
            Field(None, self.tree.show(path), 1, "", []),
            Edits(),
            description=shortened(" ".join(description.split()), _DESCRIPTION),
            never_default=True,
            lint_ignore=self.listing.candidates[path].ignored_codes(path),
        )

    def profile(self, name: str) -> Profile:
        """A profile with what it inherits filled in, and its edits applied."""
        return self._resolve(name, ())[0]

    def default_profile(self) -> str:
        """The profile marked `default`, or else the only one that is not opt-in or `never`."""
        profiles = gather(self.as_written, self.profile_names)
        self.marked_default()
        if name := choose_default({p.name: p.selection for p in profiles}):
            return name
        offered = [profile.name for profile in profiles if not profile.opt_in]
        if not self.names:
            raise unknown_profile("default", [])
        how = "a profile, or set `default: true` in one" if profiles else "a prompt"
        remedy = f"Name {how}. {suggest('', [*offered, *self.in_place.paths])}"
        raise UnknownPrompt(Problem("no profile is the default", remedy))

    def marked_default(self) -> str | None:
        marked = [p for p in gather(self.as_written, self.profile_names) if p.default]
        raise_errors(
            other.source["default"].problem(f"{marked[0].name} is the default too", "Keep one.")
            for other in marked[1:]
        )
        return marked[0].name if marked else None

    def variant_paths(self, profile: str) -> dict[str, str]:
        """The file of each of a profile's variants, by name."""
        if profile not in self._variant_files:
            folder = f"{PROFILES}/{profile}"
            entries = self.tree.entries(folder) if self._profile_entries.get(profile) else {}
            self._variant_files[profile] = {
                file[:-3]: f"{folder}/{file}"
                for file, is_folder in sorted(entries.items())
                if not is_folder and is_variant_file(file)
            }
        return self._variant_files[profile]

    def orphaned_variants(self) -> Iterator[Problem]:
        """A problem for each folder of variants that has no profile, as after a rename."""
        for name in self._profile_entries:
            if name[0] not in "._" and name not in self._profile_files and self.variant_paths(name):
                yield Problem(
                    f"holds variants, but there is no {PROFILES}/{name}.yaml",
                    "Rename the folder after its profile, or delete it.",
                    file=self.tree.show(f"{PROFILES}/{name}"),
                )

    def emptied_paths(self) -> list[Adopted]:
        """Those at which no file is left."""
        holders = {each.record for each in self.listing.candidates.values()}
        idle = (each for each in self.adopted if each.record not in holders)
        return [each for each in idle if not self.tree.files([each.path])]

    def variant(self, profile: str, name: str) -> Variant:
        variant = self.variant_as_written(profile, name)
        raise_errors(variant.problems)
        return variant

    def variant_as_written(self, profile: str, name: str) -> Variant:
        """A variant that may have errors among its `problems`."""
        if (profile, name) not in self._variants:
            paths = self.variant_paths(profile)
            if name not in paths:
                remedy = suggest(name, [DEFAULT_VARIANT, *paths])
                raise UnknownPrompt(Problem(f"{profile} has no variant {name!r}", remedy))
            path = paths[name]
            self._variants[profile, name] = read_variant(
                name, self.tree.text(path), self.tree.show(path)
            )
        return self._variants[profile, name]

    def variants(self, profile: str) -> list[Variant]:
        return gather(lambda name: self.variant(profile, name), self.variant_paths(profile))

    def selection(self, profile: str, variant: str = DEFAULT_VARIANT) -> SelectionKeys:
        if variant == DEFAULT_VARIANT:
            return self.profile(profile).selection
        own = self.variant(profile, variant)
        return SelectionKeys(
            model_family=own.model_family, recommended_models=own.recommended_models
        )

    def choose(self, profile: str, model: str) -> Choice:
        self.profile(profile)
        names = (DEFAULT_VARIANT, *(variant.name for variant in self.variants(profile)))
        selections = {name: self.selection(profile, name) for name in names}
        return choose_variant(model, selections, self.tree.show(f"{PROFILES}/{profile}"))

    @cached_property
    def _profile_entries(self) -> dict[str, bool]:
        entries = self.tree.entries(PROFILES)
        # A repository whose prompts are all in place may have a profiles/ for something else.
        if entries and self.fragments.is_empty and (self.adopted or not self.lockfile_bytes):
            return {}
        return dict(sorted(entries.items()))

    @cached_property
    def _profile_files(self) -> dict[str, list[str]]:
        files: dict[str, list[str]] = {}
        for file, is_folder in self._profile_entries.items():
            if not is_folder and file[0] != "." and file.lower().endswith((".yaml", ".yml")):
                files.setdefault(file.rpartition(".")[0], []).append(f"{PROFILES}/{file}")
        return files

    def _resolve(self, name: str, heirs: tuple[str, ...]) -> tuple[Profile, int]:
        """The resolved profile, and how many ancestors it has."""
        if name in self._resolved:
            return self._resolved[name]
        profile, ancestors = self.as_written(name), 0
        if parent_name := profile.extends:
            self._check_parent(profile, parent_name, (*heirs, name))
            parent, ancestors = self._resolve(parent_name, (*heirs, name))
            if (ancestors := ancestors + 1) > MAX_EXTENDS:
                raise _chain_too_long(profile)
            profile = profile.inheriting(parent)
        packs = apply_edits(profile.packs, profile.edits, self.fragments)
        self._resolved[name] = profile._replace(packs=packs), ancestors
        return self._resolved[name]

    def _check_parent(self, profile: Profile, parent: str, chain: tuple[str, ...]) -> None:
        if parent not in self._profile_files:
            remedy = suggest(parent, (name for name in self.profile_names if name not in chain))
            raise PromptkitError(
                profile.source["extends"].problem(f"no profile {parent!r}", remedy)
            )
        if parent in chain:
            # Told from its first member, so that all the profiles in it report one problem.
            cycle = chain[chain.index(parent) :]
            start = cycle.index(min(cycle))
            route = " -> ".join((*cycle[start:], *cycle[: start + 1]))
            field = self.as_written(cycle[start]).source["extends"]
            raise PromptkitError(field.problem(f"a cycle: {route}", "Remove one `extends`."))
        if len(chain) > MAX_EXTENDS:
            raise _chain_too_long(profile)


def known_prompts(names: Iterable[str], known: Collection[str]) -> set[str]:
    """The prompts that a user named, each of which must be among `known`."""
    names = [name.removesuffix(f"@{DEFAULT_VARIANT}") for name in names]
    if unknown := [name for name in names if name not in known]:
        raise UnknownPrompt(*(Problem(f"no prompt {n!r}", suggest(n, known)) for n in unknown))
    return set(names)


def unknown_profile(name: str, known: Iterable[str]) -> UnknownPrompt:
    known = list(known)
    remedy = suggest(name, known) if known else f"Write one as {PROFILES}/NAME.yaml."
    return UnknownPrompt(Problem(f"no profile {name!r}", remedy))


def _chain_too_long(profile: Profile) -> PromptkitError:
    message = f"a chain of more than {MAX_EXTENDS} profiles"
    return PromptkitError(profile.source["extends"].problem(message, "Shorten the chain."))
