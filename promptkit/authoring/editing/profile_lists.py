"""Putting fragments in place of others, in the profiles and variants that list them."""

import difflib
import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from promptkit.authoring.change import Change
from promptkit.authoring.editing.yaml_editing import edit_yaml
from promptkit.compose.catalog import Catalog
from promptkit.compose.fragments import EDIT_KEYS, Edits, Fragments, Ref, apply_edits
from promptkit.compose.header import require_frontmatter
from promptkit.compose.layout import FRAGMENTS, without_suffix
from promptkit.compose.profiles import read_profile, read_variant
from promptkit.compose.prompt import prompt_name
from promptkit.errors import PromptkitError
from promptkit.files.tree import OverlayTree, Tree

_ValuesEdit = Callable[[dict[str, Any]], None]


def swap_fragments(change: Change, swaps: Mapping[str, Sequence[str]]) -> None:
    """Put the fragments that `change` writes in the place of others, in every prompt.

    Each of those others is deleted, unless `change` gives it new text.
    """
    gone = dict.fromkeys(path for path in swaps if path not in change.files)
    lists = relist(change.project, OverlayTree(change.overlay(), gone), swaps)
    change.files |= lists | gone


def relist(
    before: Catalog,
    after: Tree,
    swaps: Mapping[str, Sequence[str]],
    *,
    prompts: Collection[str] | None = None,
) -> dict[str, str]:
    """The new text, by path, of each profile and variant that `swaps` changes. Writes nothing.

    `swaps` maps a fragment or header to those that take its place, all by path from the project's
    root. `after` is the project with the new fragments in it. The swaps hold for `prompts`, or
    for all. Every other prompt keeps its fragments, even one that inherits from those or lists a
    folder that has gained a file. Comments and layout are kept.
    """
    relisting = _Relisting(before, Fragments(after), swaps, prompts)
    for name in before.profile_names:
        packs = relisting.profile(name)
        for variant in before.variant_paths(name):
            relisting.variant(name, variant, packs)
    return relisting.texts


class _Relisting:
    def __init__(
        self,
        before: Catalog,
        after: Fragments,
        swaps: Mapping[str, Sequence[str]],
        prompts: Collection[str] | None,
    ) -> None:
        self.texts: dict[str, str] = {}
        self._before, self._after, self._prompts = before, after, prompts
        self._swaps = {_file(old): [*map(_file, new)] for old, new in swaps.items()}
        self._packs: dict[str, Sequence[Ref]] = {}

    def profile(self, name: str) -> Sequence[Ref]:
        """Edit a profile, after its ancestors. Returns its new packs."""
        if name not in self._packs:
            profile, path = self._before.profile(name), self._before.profile_path(name)
            base = self.profile(profile.extends) if profile.extends else ()
            text, shown = self._before.tree.text(path), self._before.tree.show(path)

            def attempt(edit: _ValuesEdit) -> tuple[str, Edits]:
                def both(values: dict[str, Any]) -> None:
                    edit(values)
                    self._set_header(name, values)

                edited = edit_yaml(text, shown, both)
                return edited, read_profile(name, edited, shown).edits

            others = [*profile.require, *profile.optional, *filter(None, [profile.header])]
            others += dict(profile.roles)
            self._packs[name] = self._settle(
                name, path, profile.edits, (profile.packs, base), others, attempt
            )
        return self._packs[name]

    def variant(self, profile: str, name: str, base: Sequence[Ref]) -> None:
        edits = self._before.variant(profile, name).edits
        if edits is None:
            return
        path = self._before.variant_paths(profile)[name]
        shown = self._before.tree.show(path)
        block = require_frontmatter(self._before.tree.text(path), shown)

        def attempt(edit: _ValuesEdit) -> tuple[str, Edits]:
            def in_compose(values: dict[str, Any]) -> None:
                compose = values["compose"] or {}
                edit(compose)
                values["compose"] = compose or values["compose"]

            edited = "".join(block._replace(yaml=edit_yaml(block.yaml, shown, in_compose)))
            return edited, read_variant(name, edited, shown).edits or edits

        packs = apply_edits(self._before.profile(profile).packs, edits, self._before.fragments)
        self._settle(prompt_name(profile, name), path, edits, (packs, base), [], attempt)

    def _settle(
        self,
        prompt: str,
        path: str,
        edits: Edits,
        lists: tuple[Sequence[Ref], Sequence[Ref]],
        others: Sequence[Ref],
        attempt: Callable[[_ValuesEdit], tuple[str, Edits]],
    ) -> Sequence[Ref]:
        """Make the least edit that gives the prompt its list. Returns its new packs.

        `lists` are its packs so far, and the new ones that its edits start from.
        """
        old, base = lists
        wanted = self._swapped(prompt, _files(self._before.fragments, old))
        with suppress(PromptkitError):
            packs = apply_edits(base, edits, self._after)
            if _files(self._after, packs) == wanted and not any(
                self._successors(ref.name) != [ref.name] for ref in others
            ):
                return packs
        starts = [self._rename, _leave] if self._is_chosen(prompt) else [_leave, self._rename]
        for edit in self._candidates(starts, wanted, base, attempt):
            with suppress(PromptkitError):
                text, edits = attempt(edit)
                if _files(self._after, apply_edits(base, edits, self._after)) == wanted:
                    break
        else:
            text, edits = attempt(partial(self._spell_out, starts[0], wanted))
        if text != self._before.tree.text(path):
            self.texts[path] = text
        return apply_edits(base, edits, self._after)

    def _candidates(
        self,
        starts: Sequence[_ValuesEdit],
        wanted: list[str],
        base: Sequence[Ref],
        attempt: Callable[[_ValuesEdit], tuple[str, Edits]],
    ) -> Iterator[_ValuesEdit]:
        yield from starts
        for start in starts:
            with suppress(PromptkitError):
                found = _files(self._after, apply_edits(base, attempt(start)[1], self._after))
                yield partial(self._add_edits, start, found, wanted)

    def _rename(self, values: dict[str, Any]) -> None:
        """Put its successors wherever a swapped fragment is named."""
        for key in ("fragments", "omit", "require", "optional"):
            if values.get(key):
                values[key] = [new for name in values[key] for new in self._successors(name)]
        if roles := values.get("roles"):
            # A fragment's own role goes before its folder's.
            nearest_last = sorted(roles, key=lambda name: name.rstrip("/").count("/"))
            given = {new: roles[name] for name in nearest_last for new in self._successors(name)}
            _update(
                values, roles={new: given[new] for name in roles for new in self._successors(name)}
            )
        inserted = [new for entry in values.get("insert") or () for new in self._inserted(entry)]
        replaced: dict[str, str] = {}
        omitted, following = [], []
        for old, new in (values.get("replace") or {}).items():
            olds, news = self._successors(old), self._successors(new)
            replaced |= dict(zip(olds[:1], news, strict=False))
            omitted += olds[bool(news) :]
            following += [{"fragment": name, "after": news[0]} for name in news[1:]]
        omitted[:0] = values.get("omit") or ()
        _update(values, omit=omitted, replace=replaced, insert=following + inserted)

    def _inserted(self, entry: str | dict[str, str]) -> Sequence[object]:
        if isinstance(entry, str):
            return self._successors(entry)
        anchors = {
            key: names[index]
            for key, index in (("before", 0), ("after", -1))
            if (names := self._successors(entry.get(key, ""))) and key in entry
        }
        return [entry | anchors | {"fragment": new} for new in self._successors(entry["fragment"])]

    def _add_edits(
        self, start: _ValuesEdit, found: list[str], wanted: list[str], values: dict[str, Any]
    ) -> None:
        start(values)
        old, new = [*map(self._name, found)], [*map(self._name, wanted)]
        omitted, inserted = [*(values.get("omit") or ())], [*(values.get("insert") or ())]
        replaced = dict(values.get("replace") or {})
        for tag, i, j, k, m in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
            if tag != "equal":
                pairs = dict(zip(old[i:j], new[k:m], strict=False))
                replaced |= pairs
                omitted += old[i + len(pairs) : j]
                for n in range(k + len(pairs), m):
                    place = {"after": new[n - 1]} if n else {"before": old[0]} if old else {}
                    inserted.append({"fragment": new[n], **place})
        _update(values, omit=omitted, replace=replaced, insert=inserted)

    def _spell_out(self, start: _ValuesEdit, wanted: list[str], values: dict[str, Any]) -> None:
        start(values)
        values["fragments"] = [*map(self._name, wanted)]
        for key in [*EDIT_KEYS][1:]:
            values.pop(key, None)

    def _set_header(self, name: str, values: dict[str, Any]) -> None:
        profile = self._before.profile(name)
        if profile.header is None:
            return
        old = self._before.fragments.files(profile.header)
        wanted = self._swapped(name, old)
        if values.get("header") or not profile.extends:
            current = self._after.find(profile.header.name)
        else:
            current = self._swapped(profile.extends, old)
        if current != wanted:
            values["header"] = "".join(map(self._name, wanted[:1]))

    def _successors(self, name: str) -> list[str]:
        """The names that now say what `name` said. For most, that is the name itself."""
        try:
            ref = Ref(name.strip().removeprefix("./").rstrip("/"), "", 0, "")
            old = self._before.fragments.files(ref)
        except PromptkitError:
            return [name]
        wanted = [new for file in old for new in self._swaps.get(file, [file])]
        with suppress(PromptkitError):
            if self._after.files(ref) == wanted:
                return [name]
        folder = posixpath.dirname(wanted[0]) if wanted else ""
        with suppress(PromptkitError):
            was_folder = self._before.fragments.find(ref.name)[0].endswith("/")
            if was_folder and folder and self._after.files(ref._replace(name=folder)) == wanted:
                return [folder]
        return wanted if [name] == old else [*map(self._name, wanted)]

    def _swapped(self, prompt: str, files: list[str]) -> list[str]:
        swaps = self._swaps if self._is_chosen(prompt) else {}
        return [new for file in files for new in swaps.get(file, [file])]

    def _is_chosen(self, prompt: str) -> bool:
        return self._prompts is None or prompt in self._prompts

    def _name(self, file: str) -> str:
        stem = without_suffix(file)
        return stem if self._after.find(stem) == [file] else file


def _leave(values: dict[str, Any]) -> None:
    pass


def _update(values: dict[str, Any], **lists: Collection[object]) -> None:
    """Set these keys, but add none that is empty, and remove one that has become so."""
    for key, value in lists.items():
        if value:
            values[key] = value
        elif values.get(key):
            del values[key]


def fragment_name(path: str) -> str:
    """`packs/guard` for `fragments/packs/guard.md`."""
    return without_suffix(_file(path))


def _file(path: str) -> str:
    return path.removeprefix(f"{FRAGMENTS}/")


def _files(fragments: Fragments, packs: Sequence[Ref]) -> list[str]:
    return [file for ref in packs for file in fragments.files(ref)]
