"""The change that absorbs edits: new texts for fragments, and copies for single prompts."""

import posixpath
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from promptkit.authoring.change import Change, EditableProject, fragment_paths
from promptkit.authoring.editing.naming import Names
from promptkit.authoring.editing.profile_lists import fragment_name, relist
from promptkit.authoring.editing.variant_files import with_settings
from promptkit.authoring.editing.yaml_editing import edit_yaml
from promptkit.compose.assembly import Assembler
from promptkit.compose.header import require_frontmatter
from promptkit.compose.layout import FRAGMENTS, without_suffix
from promptkit.compose.prompt import DEFAULT_VARIANT, Prompt, prompt_name
from promptkit.errors import CheckFailed, Problem, PromptkitError
from promptkit.files.tree import OverlayTree, Tree
from promptkit.pins.installed import read_packs

NEW_HEADER = ""
"""Stands for the path of a header that a prompt does not have yet."""


class PendingChange(Change):
    """A change that knows which prompts each file reaches, through links too."""

    def __init__(self, project: EditableProject) -> None:
        super().__init__(project, {})
        self.tree = project.tree
        self.originals: dict[str, str] = {}
        """For each new file, the one that it is a copy of."""
        self._packs = read_packs(self.tree)
        # By real path, since a link makes two names one fragment.
        self._users: dict[str, set[str]] = {}
        self._spellings: dict[str, set[str]] = {}
        for prompt in project.prompts().values():
            variant = project.variant_paths(prompt.profile).get(prompt.variant)
            for path in filter(None, (*fragment_paths(project, prompt), variant)):
                self._users.setdefault(self.tree.real_path(path), set()).add(prompt.name)
                self._spellings.setdefault(self.tree.real_path(path), set()).add(path)

    def users(self, path: str) -> set[str]:
        """The prompts that take text or settings from this file."""
        return self._users.get(self.tree.real_path(path), set())

    def pack_of(self, path: str) -> str | None:
        """The installed pack that holds this file, which is then not the project's to change."""
        real = Path(self.tree.real_path(path))
        holders = (p for p in self._packs if real.is_relative_to(self.tree.real_path(p.folder)))
        return next((pack.name for pack in holders), None)

    def is_shared(self, path: str) -> bool:
        return len(self.users(path)) > 1 or bool(self.pack_of(path))

    def spellings(self, path: str) -> set[str]:
        """The paths by which prompts reach this file."""
        return self._spellings.get(self.tree.real_path(path), {path})

    def old_text(self, path: str) -> str:
        return "" if path == NEW_HEADER else self.tree.text(path)

    def overlay(self) -> Tree:
        return self.with_only(self.files)

    def with_only(self, files: Mapping[str, str | None]) -> Tree:
        """The project with these edits and no others, under every name that each file has."""
        spelled = {name: text for path, text in files.items() for name in self.spellings(path)}
        return OverlayTree(self.tree, spelled)

    def copy_fragments(self, prompt: Prompt, texts: Mapping[str, str]) -> None:
        """Swap fragments for copies with these texts, in this prompt alone.

        Where the text is empty, the fragment only leaves the prompt's list, unless none is left.
        """
        before = self.assembler()
        is_emptied = all(texts.get(part.path) == "" for part in prompt.parts)
        kept = prompt.parts[0].path if is_emptied else None
        swaps = {
            path: [self._copy(prompt, path, text)] if text or path == kept else []
            for path, text in texts.items()
        }
        header = swaps.pop(NEW_HEADER, None)
        self.files |= relist(before, self.overlay(), swaps, prompts=[prompt.name])
        if header:
            self._edit_profile(
                prompt, lambda values: values.update(header=fragment_name(header[0]))
            )
        # A variant cannot have a header of its own, so it spells out the settings that it had.
        after = self.assembler()
        for variant, path in before.variant_paths(prompt.profile).items():
            old, new = (each.prompt(prompt.profile, variant) for each in (before, after))
            if old.settings_sha256 != new.settings_sha256:
                shown = self.tree.show(path)
                file = require_frontmatter(after.tree.text(path), shown)
                block = with_settings(file.block, new.settings, old.settings, shown)
                self.files[path] = block + file.body

    def copy_places(self, prompt: Prompt, texts: Mapping[int, str]) -> None:
        """As `copy_fragments`, for single positions of a fragment that the prompt repeats."""

        def swap(values: dict[str, Any]) -> None:
            names = values.get("fragments") or ()
            if prompt.variant != DEFAULT_VARIANT or len(names) != len(prompt.parts):
                message = f"{prompt.name} does not list its fragments one by one"
                raise CheckFailed(Problem(message, "List them so, or make the edit in each place."))
            for at, text in sorted(texts.items(), reverse=True):
                copies = [self._copy(prompt, prompt.parts[at].path, text)] if text else []
                values["fragments"][at : at + 1] = map(fragment_name, copies)

        self._edit_profile(prompt, swap)

    def remove_emptied(self) -> None:
        """Delete the fragments that have lost all their text, and take them off every list.

        One stays, as an empty file, if it is a link, is required, or a prompt needs it.
        """
        emptied = {
            path
            for path, text in self.texts.items()
            if not text and path not in self.originals and self.spellings(path) == {path}
            if not (self.tree.root / path).is_symlink()
        }
        if not emptied:
            return
        before = self.assembler()
        prompts = before.prompts()
        for prompt in prompts.values():
            profile = before.profile(prompt.profile)
            for ref in (*profile.require, *profile.optional):
                emptied -= {f"{FRAGMENTS}/{file}" for file in before.fragments.files(ref)}
            if all(part.path in emptied for part in prompt.parts):
                emptied -= {part.path for part in prompt.parts[:1]}
        try:
            gone = dict.fromkeys(emptied)
            lists = relist(before, OverlayTree(before.tree, gone), dict.fromkeys(emptied, ()))
            after = Assembler(OverlayTree(before.tree, lists | gone), budgets=False).prompts()
        except PromptkitError:
            return  # An empty file gives the same bytes.
        if all(after[name].identity == old.identity for name, old in prompts.items()):
            self.files = {path: text for path, text in self.texts.items() if path not in emptied}
            self.files |= lists | dict.fromkeys(sorted(emptied))

    def _edit_profile(self, prompt: Prompt, change: Callable[[dict[str, Any]], None]) -> None:
        path = self.project.profile_path(prompt.profile)
        self.files[path] = edit_yaml(self.overlay().text(path), self.tree.show(path), change)

    def _copy(self, prompt: Prompt, original: str, text: str) -> str:
        """Add a file to the profile's folder, unless a fragment or pack has that name."""
        project, file = self.assembler(), posixpath.basename(original) or "header.md"
        stem = without_suffix(file)
        is_taken = any(not found.endswith("/") for found in project.fragments.find(prompt.profile))
        is_taken |= bool(self.pack_of(f"{FRAGMENTS}/{prompt.profile}"))
        own = prompt_name(stem, prompt.variant).replace("@", "-")
        folder, name = posixpath.split(
            f"{FRAGMENTS}/{prompt.profile}{'-' if is_taken else '/'}{own}"
        )
        free = Names(map(without_suffix, project.tree.entries(folder)))
        path = f"{folder}/{free.claim(name)}{file[len(stem) :]}"
        self.files[path], self.originals[path] = text, original
        return path
