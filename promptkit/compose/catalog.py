"""Looking up a project's profiles and variants by name."""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from promptkit.compose.fragments import Fragments, apply_edits
from promptkit.compose.layout import LOCKFILE, PROFILES
from promptkit.compose.models import Choice, choose_default, choose_variant
from promptkit.compose.profiles import Profile, Variant, is_variant_file, read_profile, read_variant
from promptkit.compose.prompt import DEFAULT_VARIANT, SelectionKeys
from promptkit.errors import Problem, PromptkitError, UnknownPrompt, gather, raise_errors, suggest
from promptkit.files.tree import Tree

MAX_EXTENDS = 64


class Catalog:
    """One reading of a project. A file is read when it is first needed, and never again."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.fragments = Fragments(tree)
        self._written: dict[str, Profile] = {}
        self._resolved: dict[str, tuple[Profile, int]] = {}
        self._variant_files: dict[str, dict[str, str]] = {}
        self._variants: dict[tuple[str, str], Variant] = {}

    @property
    def profile_names(self) -> list[str]:
        return sorted(self._profile_files)

    def has_prompt(self, name: str) -> bool:
        profile, at, variant = name.partition("@")
        return profile in self._profile_files and (not at or variant in self.variant_paths(profile))

    @cached_property
    def lockfile_bytes(self) -> bytes | None:
        return self.tree.read(LOCKFILE)

    def as_written(self, name: str) -> Profile:
        """A profile's own file, without what it inherits."""
        if name not in self._written:
            if name not in self._profile_files:
                raise unknown_profile(name, self.profile_names)
            path, *others = self._profile_files[name]
            if others:
                message = f"{others[0]} defines the same profile"
                raise self.tree.error(path, message, "Keep one of the two files.")
            if "@" in name:
                raise self.tree.error(path, "a profile's name cannot have an @", "Rename the file.")
            self._written[name] = read_profile(name, self.tree.text(path), self.tree.show(path))
        return self._written[name]

    def profile_path(self, name: str) -> str:
        """The file of a profile that exists, from the project's root."""
        return self._profile_files[name][0]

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
        if not profiles:
            raise unknown_profile("default", [])
        remedy = f"Name a profile, or set `default: true` in one. {suggest('', offered)}"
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
        return dict(sorted(self.tree.entries(PROFILES).items()))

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
