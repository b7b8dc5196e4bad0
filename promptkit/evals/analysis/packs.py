"""A prompt with packs left out, and the YAML that builds it."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from promptkit.compose.assembly import Assembler, open_project
from promptkit.compose.edits import apply_edits
from promptkit.compose.fragments import Ref
from promptkit.compose.frontmatter import require_frontmatter
from promptkit.compose.layout import PROFILES
from promptkit.compose.prompt import DEFAULT_VARIANT, Part, Prompt, name_without, prompt_name
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.analysis.experiment import CostChange
from promptkit.evals.runner.plan import RunOptions, as_asked
from promptkit.files import yaml
from promptkit.files.overlay import OverlayTree


class Pack(NamedTuple):
    """An entry in a prompt's list: a fragment, or a folder of them."""

    name: str
    parts: tuple[Part, ...]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)


@attrs.frozen(kw_only=True)
class Slimmer:
    """A prompt with fewer packs, which was tested as a whole."""

    omitted: tuple[str, ...]
    path: str
    """From the project's root: a new profile, or the file of the variant that was ablated."""
    yaml: str
    """The whole profile, or the `compose` block that replaces the variant's."""
    sha256: str
    size: int
    saved_bytes: int
    """Of the text and the tool schemas, in each request."""
    saved_tokens: int | None
    """In a mean trial, as the model counted them. None if it gave no counts."""
    omitted_tools: tuple[str, ...] = ()
    tools_path: str | None = None
    tools_json: str | None = None
    """If tools are omitted: the file of the remaining ones, which `yaml` names."""


class Packs:
    """The packs of one prompt in the working tree."""

    def __init__(self, root: Path, name: str | None, options: RunOptions) -> None:
        # A prompt that is over its budget is the one most in need of slimming.
        self._project = open_project(root, budgets=False)
        self.prompt = as_asked(self._project.find(name), options)
        self.label = name_without(self.prompt.name, self.prompt.omitted)
        self._profile = self._project.profile(self.prompt.profile)
        kept = set(self.prompt.parts)
        self._all = [pack for ref in self._listed() for pack in _split(self._read(ref), kept)]
        # The proposed YAML omits these too, so that it has exactly the bytes that were tested.
        self._absent = {pack for pack in self._all if kept.isdisjoint(pack.parts)}
        present = [pack for pack in self._all if pack not in self._absent]
        required = {part for ref in self._profile.require for part in self._read(ref).parts}
        self.optional = tuple(
            pack
            for pack in present
            if required.isdisjoint(pack.parts) and 0 < pack.size < self.prompt.size
        )
        """Those that are not required, not empty and not the whole prompt."""
        self.untested = tuple(pack.name for pack in present if pack not in self.optional)

    def without(self, packs: Collection[Pack]) -> Prompt:
        """The prompt under its own name, so that it meets the same tests and settings."""
        if not packs:
            return self.prompt
        slim = self._assemble(packs)[0]
        return attrs.evolve(
            self.prompt, text=slim.text, sha256=slim.sha256, size=slim.size, parts=slim.parts
        )

    def leaves_text(self, packs: Collection[Pack]) -> bool:
        return sum(part.size for pack in packs for part in pack.parts) < self.prompt.size

    def nothing_to_lose(self) -> Problem:
        message = f"{self.prompt.name} passed no trial, so no loss could be seen"
        remedy = "Use tests that the whole prompt passes; see `promptkit eval run`."
        return Problem(message, remedy, severity="warning")

    def slimmer(self, packs: Collection[Pack], tokens: CostChange | None) -> Slimmer:
        slim, path, text = self._assemble(packs)
        return Slimmer(
            omitted=tuple(pack.name for pack in self._all if pack in packs),
            path=path,
            yaml=text,
            sha256=slim.sha256,
            size=slim.size,
            saved_bytes=sum(pack.size for pack in packs),
            saved_tokens=round(tokens.baseline - tokens.candidate) if tokens else None,
        )

    def check_budget(self, slimmer: Slimmer) -> Iterator[Problem]:
        if (budget := self._profile.max_bytes) and slimmer.size > budget:
            message = f"at {slimmer.size:,} bytes, the slimmer prompt is still too large to load"
            yield Problem(message, f"Raise max_bytes from {budget}.", severity="warning")

    def _listed(self) -> Sequence[Ref]:
        if self.prompt.variant == DEFAULT_VARIANT:
            return self._profile.packs
        edits = self._project.variant(self.prompt.profile, self.prompt.variant).edits
        return apply_edits(self._profile.packs, edits, self._project.fragments) if edits else ()

    def _read(self, ref: Ref) -> Pack:
        fragments = self._project.fragments
        return Pack(ref.name, tuple(map(fragments.read, fragments.files(ref))))

    def _assemble(self, packs: Collection[Pack]) -> tuple[Prompt, str, str]:
        """The prompt, path and YAML. The prompt is built from the YAML, as if that were saved."""
        is_profile, packs = self.prompt.variant == DEFAULT_VARIANT, {*packs, *self._absent}
        draft = self._new_profile(packs) if is_profile else self._edited_variant(packs)
        saved = OverlayTree(self._project.tree, {draft.path: draft.file})
        slim = Assembler(saved, budgets=False).find(draft.prompt)
        gone = {part for pack in packs for part in pack.parts}
        if slim.text != "".join(part.text for part in self.prompt.parts if part not in gone):
            raise changed_meanwhile(self.prompt.name)
        return slim, draft.path, draft.yaml

    def _new_profile(self, packs: Collection[Pack]) -> "_Draft":
        parent = self._profile
        taken = set(map(str.casefold, self._project.profile_names))
        suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        names = (f"{parent.name}-slim{suffix}" for suffix in suffixes)
        name = next(name for name in names if name.casefold() not in taken)
        # `opt_in` is not inherited, and a slimmer copy must not be a way round the gate.
        gate = {"opt_in": parent.opt_in} if parent.opt_in else {}
        omit = [pack.name for pack in self._all if pack in packs]
        text = yaml.dump({"extends": parent.name, **gate, "omit": omit})
        return _Draft(name, f"{PROFILES}/{name}.yaml", text, text)

    def _edited_variant(self, packs: Collection[Pack]) -> "_Draft":
        """In place, since a second variant for the same models would tie with the first."""
        profile, variant = self.prompt.profile, self.prompt.variant
        path = self._project.variant_paths(profile)[variant]
        compose = {"compose": {"fragments": [p.name for p in self._all if p not in packs]}}
        old = require_frontmatter(self._project.tree.text(path), path)
        new = old._replace(yaml=yaml.dump(old.fields(path).data() | compose))
        return _Draft(prompt_name(profile, variant), path, new.block + new.body, yaml.dump(compose))


def _split(pack: Pack, kept: set[Part]) -> list[Pack]:
    """A folder that `without` has taken some fragments from counts as its fragments."""
    if kept.issuperset(pack.parts) or kept.isdisjoint(pack.parts):
        return [pack]
    return [Pack(part.name, (part,)) for part in pack.parts]


class _Draft(NamedTuple):
    prompt: str
    path: str
    file: str
    yaml: str
    """As much of the file as the user has to write."""


def changed_meanwhile(what: str) -> PromptkitError:
    remedy = "Run it again. With --reuse, the trials that still apply cost nothing."
    return PromptkitError(Problem(f"{what} changed during the ablation", remedy))
