"""Joining fragments into prompts, under the rules that a profile sets."""

import functools
import json
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import attrs

from promptkit.compose.catalog import Catalog
from promptkit.compose.fragments import Ref, apply_edits
from promptkit.compose.header import Settings, read_header
from promptkit.compose.layout import FRAGMENTS, SOURCE_FOLDERS, find_root
from promptkit.compose.profiles import EDITABLE_FORMATS, VARIANT_KEYS, Profile, Roles, roles_after
from promptkit.compose.prompt import DEFAULT_ROLE, DEFAULT_VARIANT, Part, Prompt, Role, prompt_name
from promptkit.compose.prompt_files import is_skill_file
from promptkit.compose.tools import ToolFile
from promptkit.errors import CheckFailed, Problem, PromptkitError, gather, raise_errors
from promptkit.files.fields import Field
from promptkit.files.text import sha256
from promptkit.files.tree import DiskTree, Tree, refuse_oversized

_sorted_tools = functools.lru_cache(maxsize=64)(ToolFile.sorted)


class Assembler(Catalog):
    """A catalog that can also build the prompts that it lists."""

    def __init__(self, tree: Tree, *, budgets: bool = True) -> None:
        """Without `budgets`, `max_bytes` is not enforced: reports help to get back under it."""
        super().__init__(tree)
        self._budgets = budgets
        self._headers: dict[str, Settings] = {}
        self._tool_files: dict[str, ToolFile] = {}
        self._skill_exports: dict[str, bytes] | None = None

    def find(
        self, name: str | None = None, *, variant: str | None = None, model: str | None = None
    ) -> Prompt:
        """The prompt that a user asks for: `name` may be None, `builder` or `builder@llama`."""
        profile, at, named_variant = (name or self.default_profile()).partition("@")
        if sum((bool(at), variant is not None, model is not None)) > 1:
            remedy = "Give one of: a name with @, a variant, a model."
            raise PromptkitError(Problem("the variant is chosen twice", remedy))
        if model is not None:
            variant = self.choose(profile, model).variant
        return self.prompt(profile, variant or named_variant or DEFAULT_VARIANT)

    def prompts(self) -> dict[str, Prompt]:
        """Every prompt by name, or one error with every problem."""

        def family(profile: str) -> list[Prompt]:
            if DEFAULT_VARIANT in self.variant_paths(profile):
                self.variant(profile, DEFAULT_VARIANT)  # Raises: that name is taken.
            variants = (DEFAULT_VARIANT, *self.variant_paths(profile))
            return gather(lambda variant: self.prompt(profile, variant), variants)

        families = gather(family, self.names)
        self.marked_default()
        return {prompt.name: prompt for prompts in families for prompt in prompts}

    def prompt(self, profile_name: str, variant_name: str = DEFAULT_VARIANT) -> Prompt:
        if profile_name not in self._profile_files and profile_name in self.in_place.paths:
            if variant_name != DEFAULT_VARIANT:
                raise self.not_a_profile(profile_name)
            return self.in_place.prompt(profile_name)
        prompt = self._assembled(profile_name, variant_name)
        home = prompt._home
        if home and is_skill_file(home) and home in self.listing.candidates:
            return attrs.evolve(prompt, skill=self.listing.skill(home, self._written_into_skills()))
        return prompt

    def _written_into_skills(self) -> Mapping[str, bytes]:
        if self._skill_exports is None:
            self._skill_exports = {}
            members = self.listing.in_skills
            for path in members.intersection(self.exports if members else ()):
                if (export := self.exports[path]).format in EDITABLE_FORMATS:
                    with suppress(PromptkitError):  # That prompt reports it.
                        prompt = self._assembled(export.profile, export.variant)
                        header = prompt.header if export.format == "agent" else ""
                        self._skill_exports[path] = (header + prompt.text).encode()
        return self._skill_exports

    def _assembled(self, profile_name: str, variant_name: str) -> Prompt:
        profile = self.profile(profile_name)
        name = prompt_name(profile_name, variant_name)
        settings, roles = self._header(profile), profile.roles
        if variant_name == DEFAULT_VARIANT:
            source = profile.source
            parts = self._parts(profile, profile.packs, name, source)
        else:
            variant = self.variant(profile_name, variant_name)
            source = variant.source
            settings = settings.overlaid(variant.settings, without=VARIANT_KEYS)
            parts = []
            if variant.edits is not None:
                packs = apply_edits(profile.packs, variant.edits, self.fragments)
                parts = self._parts(profile, packs, name, source["compose"])
                roles = roles_after(roles, variant.edits)
            if variant.body:
                path = self.variant_paths(profile_name)[variant_name]
                parts.append(Part._of(name, path, variant.body, variant.body_line))

        if not parts:
            raise PromptkitError(
                source.problem(f"{name} has no fragment left", "Keep at least one.")
            )
        size = sum(part.size for part in parts)
        refuse_oversized(size, source.file)
        if self._budgets:
            _check_budget(profile, name, parts, size, source.file)
        text = "".join(part.text for part in parts)
        selection = self.selection(profile_name, variant_name)
        homes = (
            posixpath.normpath(e.path) for e in profile.exports if e.format in EDITABLE_FORMATS
        )
        prompt = Prompt(
            profile=profile_name,
            variant=variant_name,
            text=text,
            sha256=sha256(text),
            size=size,
            parts=tuple(parts),
            variables=profile.variables or (),
            recommended_models=selection.recommended_models,
            settings=settings,
            tools=self._as_pinned(self._tools(profile), name),
            selection=selection,
            optional=self._optional(profile, parts, own=variant_name == DEFAULT_VARIANT),
            home=next(homes, None),
            roles=self._roles(profile, roles, parts, own=variant_name == DEFAULT_VARIANT),
        )
        if not (template := profile.jinja):
            return prompt
        return prompt._as_template(template._replace(root=template.root or FRAGMENTS), self.tree)

    def header_part(self, profile: Profile) -> Part | None:
        if profile.header is None:
            return None
        files = self.fragments.files(profile.header)
        if len(files) > 1:
            raise PromptkitError(profile.header.problem("names a folder", "Name one fragment."))
        return self.fragments.read(files[0])

    def _header(self, profile: Profile) -> Settings:
        part = self.header_part(profile)
        if part is None:
            return Settings()
        if part.path not in self._headers:
            self._headers[part.path] = read_header(part.text, self.tree.show(part.path))
        return self._headers[part.path]

    def _tools(self, profile: Profile) -> ToolFile:
        if (ref := profile.tool_schemas) is None:
            return ToolFile()
        if ref.name not in self._tool_files:
            path = self.fragments.other_file(ref)
            text, file = self.tree.text(path), self.tree.show(path)
            self._tool_files[ref.name] = ToolFile.parse(text, file, ref.name)
        return self._tool_files[ref.name]

    def _as_pinned(self, tools: ToolFile, name: str) -> ToolFile:
        """A pin from a lockfile of version 2 approved sorted parameters, so it still gets those."""
        if not (tools.sha256 and self._older_pins) or self._older_pins.get(name, "") is None:
            return tools
        older = _sorted_tools(tools)
        return older if older.sha256 in self._older_pins.values() else tools

    @functools.cached_property
    def _older_pins(self) -> dict[str, str | None]:
        """The tools' hash in each such pin, and None for any other pin. Empty without such pins."""
        try:
            data = self.lockfile_bytes or b""
            # This spares `load` a second parse of the lockfile.
            if data.count(b'"tools_sha256"') == data.count(b'"definitions_sha256"'):
                return {}
            return {
                name: None if "definitions_sha256" in pin else pin.get("tools_sha256")
                for name, pin in json.loads(data)["prompts"].items()
            }
        except (PromptkitError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return {}  # Whatever checks the pins says what is wrong with the file.

    def _optional(
        self, profile: Profile, parts: list[Part], *, own: bool
    ) -> tuple[tuple[str, frozenset[str]], ...]:
        """Each optional pack's name and the paths of its parts.

        An heir or a variant may drop or require a pack, which then stops being optional in it.
        In the profile that lists the pack (`own`), either is an error.
        """
        if not profile.optional:
            return ()
        listed = {part.path for part in parts}
        required = {part.path for ref in profile.require for part in self._pack(ref)}
        declared = self.as_written(profile.name).optional if own else ()
        packs, problems = {}, []
        for ref in profile.optional:
            members = self._members(ref, must_exist=ref in declared)
            paths = frozenset(part.path for part in members) & listed
            if paths and not paths & required:
                is_folder = self.fragments.find(ref.name)[0].endswith("/")
                packs[ref.name if is_folder else members[0].name] = paths
            elif ref in declared and paths:
                problems.append(
                    ref.problem(f"{ref.name!r} is required too", "Keep one of the two.")
                )
            elif ref in declared:
                problems.append(_not_listed(ref, profile))
        raise_errors(problems)
        return tuple(packs.items())

    def _roles(
        self, profile: Profile, roles: Roles, parts: list[Part], *, own: bool
    ) -> tuple[tuple[str, Role], ...]:
        """As with `_optional`, only the profile that names a pack must have it."""
        if not roles:
            return ()
        listed, problems = {part.path for part in parts}, []
        found: dict[str, Role] = {}
        declared = dict(self.as_written(profile.name).roles if own else ())
        for ref, role in roles:
            members = self._members(ref, must_exist=ref in declared)
            found |= {part.path: role for part in members if part.path in listed}
            if ref in declared and listed.isdisjoint(part.path for part in members):
                problems.append(_not_listed(ref, profile))
        raise_errors(problems)
        return tuple((path, role) for path, role in found.items() if role != DEFAULT_ROLE)

    def _members(self, ref: Ref, *, must_exist: bool) -> list[Part]:
        return self._pack(ref) if must_exist or self.fragments.find(ref.name) else []

    def _pack(self, ref: Ref) -> list[Part]:
        return gather(self.fragments.read, self.fragments.files(ref))

    def _parts(self, profile: Profile, packs: Sequence[Ref], name: str, at: Field) -> list[Part]:
        def read(ref: Ref) -> list[tuple[Ref, Part]]:
            return [(ref, part) for part in self._pack(ref)]

        listed = [entry for pack in gather(read, packs) for entry in pack]
        raise_errors(self._broken_rules(profile, listed, name, at))
        return [part for _, part in listed]

    def _broken_rules(
        self, profile: Profile, listed: list[tuple[Ref, Part]], name: str, at: Field
    ) -> Iterator[Problem]:
        header = self.header_part(profile)
        first_use: dict[str, Ref] = {}
        for ref, part in listed:
            if (first := first_use.get(part.path)) and not profile.allow_repeats:
                message = f"{part.name!r} is used twice; {first.file}:{first.line} lists it too"
                yield ref.problem(message, "Remove one, or set `allow_repeats: true`.")
            elif header and part.path == header.path:
                message = f"{part.name!r} is the header, which is never part of the prompt"
                yield ref.problem(message, "Remove it from the list.")
            first_use[part.path] = ref
        for ref in profile.require:
            for part in self._pack(ref):
                if part.path not in first_use:
                    yield at.problem(
                        f"{name} lacks {part.name!r}, which {ref.file}:{ref.line} requires",
                        "Keep the fragment, or take it out of `require`.",
                    )


class ProjectFolder(Assembler):
    """One reading of a project that is a folder on disk."""

    tree: DiskTree

    def __init__(self, tree: DiskTree, *, budgets: bool = True) -> None:
        from promptkit.files.checkout import require_checked_out

        require_checked_out(tree.root, SOURCE_FOLDERS)
        super().__init__(tree, budgets=budgets)

    @property
    def root(self) -> Path:
        return self.tree.root


def open_project(
    root: str | os.PathLike[str] | None = None, *, budgets: bool = True
) -> ProjectFolder:
    """The project at `root`, else at `PROMPTKIT_ROOT`, else at or above the current folder."""
    return ProjectFolder(DiskTree(find_root(root)), budgets=budgets)


def _check_budget(profile: Profile, name: str, parts: list[Part], size: int, file: str) -> None:
    if profile.max_bytes and size > profile.max_bytes:
        largest = max(parts, key=lambda part: part.size)
        raise CheckFailed(
            Problem(
                f"{name} is {size:,} bytes, {size - profile.max_bytes:,} over its budget",
                f"Shorten it (its largest part is {largest.name}, at {largest.size:,} bytes), "
                f"or raise max_bytes from {profile.max_bytes}.",
                file=file,
                key="max_bytes",
            )
        )


def _not_listed(ref: Ref, profile: Profile) -> Problem:
    remedy = "Add it to `fragments` too: that list gives it its place."
    return ref.problem(f"{ref.name!r} is not part of {profile.name}", remedy)
