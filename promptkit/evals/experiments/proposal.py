"""What an ablation finds: a prompt with packs left out, and the YAML that builds it."""

import itertools
import json
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

import attrs

from promptkit.compose.assembly import Assembler, open_project
from promptkit.compose.fragments import Ref, apply_edits
from promptkit.compose.header import require_frontmatter
from promptkit.compose.layout import FRAGMENTS, PROFILES
from promptkit.compose.prompt import (
    DEFAULT_VARIANT,
    Part,
    Prompt,
    as_pieces,
    name_without,
    prompt_name,
)
from promptkit.compose.tools import ToolFile, tool_name
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.experiments.paired import Decided, Side, StopCause
from promptkit.evals.results.runs import Spent
from promptkit.evals.runner.jobs import Arm
from promptkit.evals.runner.options import Options
from promptkit.evidence.proofs import CostChange
from promptkit.files import yaml
from promptkit.files.tree import OverlayTree

TOOL_PREFIX = "tool:"


class Pack(NamedTuple):
    """An entry in a prompt's list: a fragment, or a folder of them. Or one of its tools."""

    name: str
    parts: tuple[Part, ...]
    tool: str = ""
    """A tool's definition, as compact JSON."""

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts) + len(self.tool.encode())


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
    whole_size: int
    """Of the prompt that was ablated."""
    replaces_block: bool
    """Whether `yaml` is a variant's `compose` block."""
    saved_bytes: int
    """Of the text and the tool schemas, in each request."""
    saved_tokens: int | None
    """In a mean trial, as the model counted them. None if it gave no counts."""
    omitted_tools: tuple[str, ...] = ()
    """As they are named among the packs: `tool:NAME`."""
    tools_path: str | None = None
    tools_json: str | None = None
    """If tools are omitted: the file of the remaining ones, which `yaml` names."""


@attrs.frozen(kw_only=True)
class Omission:
    """A confirmation: the prompt without some packs, as the candidate against the whole prompt."""

    packs: tuple[str, ...]
    size: int
    """Of those packs, in bytes."""
    verdict: Literal["keep", "drop", "inconclusive"]
    comparison: Decided


@attrs.frozen(kw_only=True)
class Hint:
    """What a screen suggests of one pack. It has no guarantee."""

    pack: str
    size: int
    verdict: Literal["suspect", "spare"]
    """A `suspect` pack seems to matter, and stays."""
    difference: float
    """The change in pass rate when it is left out. The ends are two standard errors away."""
    low: float
    high: float


@attrs.frozen(kw_only=True)
class Ablation:
    """Which packs the tests can do without. Only `slimmer` has a guarantee."""

    baseline: Side
    hints: tuple[Hint, ...]
    """Each pack's figures from the last screen that it was in."""
    together: tuple[Omission, ...]
    """The sets of packs that it tried to confirm, in order."""
    slimmer: Slimmer | None
    """None if nothing can be dropped, or if it `stopped`."""
    stopped: StopCause | None
    """Why it is unfinished. The same call then resumes it."""
    undecided: tuple[str, ...]
    """If it stopped, the packs that it was screening or confirming."""
    untested: tuple[str, ...]
    """Packs that are required, empty or the whole prompt."""
    left_out: int
    """Selected tests that are for another profile."""
    spent: Spent
    """By this call, in all its screens and confirmations."""
    problems: tuple[Problem, ...]
    """Why trials gave no result, and as warnings, what limits the conclusion."""

    @property
    def complete(self) -> bool:
        """Whether neither errors in trials nor a limit on tokens or dollars cut it short."""
        return self.stopped in (None, "max-trials")


class Packs:
    """The packs of one prompt in the working tree."""

    def __init__(self, options: Options, name: str | None, *, tools: bool) -> None:
        # A prompt that is over its budget is the one most in need of slimming.
        self._project = open_project(options.project.root, budgets=False)
        self.prompt = self._project.find(name).without(*options.without)
        if self.prompt._file:
            raise self._project.not_a_profile(self.prompt.profile)
        self._profile = self._project.profile(self.prompt.profile)
        kept = set(self.prompt.parts)
        self._all = [pack for ref in self._listed() for pack in _split(self._read(ref), kept)]
        # The proposed YAML omits these too, so that it has exactly the bytes that were tested.
        self._absent = {pack for pack in self._all if kept.isdisjoint(pack.parts)}
        present = [pack for pack in self._all if pack not in self._absent]
        required = {part for ref in self._profile.require for part in self._read(ref).parts}
        self._tools = self._read_tools() if tools else {}
        # A provider's built-in tool is never offered in a trial, so no test could miss it.
        self._offered = tuple(tool for tool, offered in self._tools.items() if offered)
        fragments = tuple(
            pack
            for pack in present
            if required.isdisjoint(pack.parts) and 0 < pack.size < self.prompt.size
            if not self.prompt._template or self._is_whole(pack)
        )
        self.optional = fragments + (self._offered if self._offered[1:] else ())
        """Those that are not required, not empty and not the whole prompt, and then any tools."""
        self.untested = tuple(
            pack.name for pack in (*present, *self._tools) if pack not in self.optional
        )

    def arm_without(self, packs: Collection[Pack]) -> Arm:
        """The prompt keeps its own name, so that it meets the same tests and settings."""
        if not packs:
            return Arm(self.prompt, name=name_without(self.prompt.name, self.prompt.omitted))
        slim, draft = self._assemble(packs)
        prompt = attrs.evolve(
            self.prompt, text=slim.text, sha256=slim.sha256, size=slim.size, parts=slim.parts
        )
        if draft.tools_path and draft.tools_json:
            prompt = attrs.evolve(prompt, tools=ToolFile.parse(draft.tools_json, draft.tools_path))
        return Arm(prompt, name=f"without {', '.join(pack.name for pack in packs)}")

    def can_lack(self, packs: Collection[Pack]) -> bool:
        """Whether some text is left, and some tool: a profile with none gets the harness's own."""
        gone = {part for pack in packs for part in pack.parts}
        has_text = any(part.text for part in self.prompt.parts if part not in gone)
        return has_text and not (self._offered and set(self._offered) <= set(packs))

    def nothing_to_lose(self) -> Problem:
        message = f"{self.prompt.name} passed no trial, so no loss could be seen"
        remedy = "Use tests that the whole prompt passes; see `promptkit eval run`."
        return Problem(message, remedy, severity="warning")

    def slimmer(self, packs: Collection[Pack], tokens: CostChange | None) -> Slimmer:
        slim, draft = self._assemble(packs)
        return Slimmer(
            omitted=tuple(pack.name for pack in self._all if pack in packs),
            path=draft.path,
            yaml=draft.yaml,
            sha256=slim.sha256,
            size=slim.size,
            whole_size=self.prompt.size,
            replaces_block=self.prompt.variant != DEFAULT_VARIANT,
            saved_bytes=sum(pack.size for pack in packs),
            saved_tokens=round(tokens.baseline - tokens.candidate) if tokens else None,
            omitted_tools=tuple(tool.name for tool in self._tools if tool in packs),
            tools_path=draft.tools_path,
            tools_json=draft.tools_json,
        )

    def check_budget(self, slimmer: Slimmer) -> Iterator[Problem]:
        if (budget := self._profile.max_bytes) and slimmer.size > budget:
            message = f"at {slimmer.size:,} bytes, the slimmer prompt is still too large to load"
            yield Problem(message, f"Raise max_bytes from {budget}.", severity="warning")

    def _is_whole(self, pack: Pack) -> bool:
        """Whether no Jinja block reaches across its ends."""
        from promptkit.compose.template_reading import require_whole

        try:
            require_whole(as_pieces(pack.parts), "")
        except PromptkitError:
            return False
        return True

    def _listed(self) -> Sequence[Ref]:
        if self.prompt.variant == DEFAULT_VARIANT:
            return self._profile.packs
        edits = self._project.variant(self.prompt.profile, self.prompt.variant).edits
        return apply_edits(self._profile.packs, edits, self._project.fragments) if edits else ()

    def _read(self, ref: Ref) -> Pack:
        fragments = self._project.fragments
        return Pack(ref.name, tuple(map(fragments.read, fragments.files(ref))))

    def _read_tools(self) -> dict[Pack, bool]:
        """Each tool, and whether it is a function."""
        if self.prompt.variant != DEFAULT_VARIANT:
            message = f"{self.prompt.name} cannot have other tools than its profile"
            raise PromptkitError(Problem(message, f"Ablate {self.prompt.profile} with --tools."))
        if not (tools := self.prompt.tools):
            remedy = "Name a file of them under `tool_schemas`, or leave out --tools."
            raise PromptkitError(Problem(f"{self.prompt.name} has no tool schemas", remedy))
        found = {}
        for tool, converted in zip(tools, tools.anthropic(), strict=True):
            text = json.dumps(tool, separators=(",", ":"), ensure_ascii=False)
            found[Pack(TOOL_PREFIX + tool_name(tool), (), text)] = "input_schema" in converted
        return found

    def _assemble(self, packs: Collection[Pack]) -> tuple[Prompt, "_Draft"]:
        """The prompt is built from the draft's files, as if they were saved."""
        is_profile, packs = self.prompt.variant == DEFAULT_VARIANT, {*packs, *self._absent}
        draft = self._new_profile(packs) if is_profile else self._edited_variant(packs)
        files = {draft.path: draft.file}
        if draft.tools_path and draft.tools_json:
            files[draft.tools_path] = draft.tools_json
        saved = OverlayTree(self._project.tree, files)
        slim = Assembler(saved, budgets=False).find(draft.prompt)
        gone = {part for pack in packs for part in pack.parts}
        if slim.text != "".join(part.text for part in self.prompt.parts if part not in gone):
            raise changed_meanwhile(self.prompt.name)
        return slim, draft

    def _new_profile(self, packs: Collection[Pack]) -> "_Draft":
        parent = self._profile
        taken = set(map(str.casefold, self._project.names))
        names = _numbered(f"{parent.name}-slim")
        name = next(name for name in names if name.casefold() not in taken)
        # `opt_in` is not inherited, and a slimmer copy must not be a way round the gate.
        gate = {"opt_in": parent.opt_in} if parent.opt_in else {}
        omit = [pack.name for pack in self._all if pack in packs]
        keys = {"extends": parent.name, **gate, **({"omit": omit} if omit else {})}
        tools_path = tools_json = None
        if any(pack.tool for pack in packs):
            # Not beside the old file, whose folder may be installed from elsewhere.
            folder, files = self._project.root / FRAGMENTS, _numbered(f"{name}-tools", ".json")
            keys["tool_schemas"] = file = next(f for f in files if not (folder / f).exists())
            kept = [json.loads(tool.tool) for tool in self._tools if tool not in packs]
            tools_path = f"{FRAGMENTS}/{file}"
            tools_json = json.dumps(kept, indent=2, ensure_ascii=False) + "\n"
        text = yaml.dump(keys)
        return _Draft(name, f"{PROFILES}/{name}.yaml", text, text, tools_path, tools_json)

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
    tools_path: str | None = None
    tools_json: str | None = None


def _numbered(stem: str, ending: str = "") -> Iterator[str]:
    yield stem + ending
    yield from (f"{stem}-{number}{ending}" for number in itertools.count(2))


def changed_meanwhile(what: str) -> PromptkitError:
    remedy = "Run it again. With --reuse, the trials that still apply cost nothing."
    return PromptkitError(Problem(f"{what} changed during the ablation", remedy))
