"""An assembled prompt, its parts, and what makes two prompts the same."""

import re
from typing import Any, Literal, NamedTuple, get_args

import attrs

from promptkit.compose.header import Settings
from promptkit.compose.layout import without_suffix
from promptkit.compose.prompt_files import Skill, from_root, host_name, is_text_prompt
from promptkit.compose.tools import ToolFile, Tools
from promptkit.errors import Problem, PromptkitError, raise_errors, suggest
from promptkit.files.text import compact_json, sha256
from promptkit.files.tree import File

Aspect = Literal["text", "settings", "variables", "tools", "files"]


class Identity(NamedTuple):
    """Hashes of everything in a prompt that shapes what a model is sent. Compare them with `==`."""

    sha256: str
    """Of the text."""
    settings_sha256: str
    variables: tuple[str, ...] = ()
    """Sorted. The same text renders differently under another list."""
    tools_sha256: str | None = None
    """None for a prompt without tool definitions."""
    files_sha256: str | None = None
    """Of a skill's other files. None for a prompt that is no skill."""

    @property
    def fingerprint(self) -> str:
        """One hash of them all. Users log it, so the way it is computed must never change."""
        hashed = [self.sha256, self.settings_sha256, self.variables, self.tools_sha256]
        return sha256(compact_json([*hashed, *filter(None, [self.files_sha256])]))

    def differences(self, other: "Identity") -> tuple[Aspect, ...]:
        """The aspects in which the two are not the same."""
        pairs = zip(get_args(Aspect), self, other, strict=True)
        return tuple(aspect for aspect, ours, theirs in pairs if ours != theirs)


DEFAULT_VARIANT = "default"


def prompt_name(profile: str, variant: str) -> str:
    return profile if variant == DEFAULT_VARIANT else f"{profile}@{variant}"


def name_without(name: str, omitted: tuple[str, ...]) -> str:
    """How results and reports name a prompt that may lack some optional packs."""
    return f"{name} without {', '.join(omitted)}" if omitted else name


def placeholders(variables: tuple[str, ...]) -> re.Pattern[str]:
    """Matches `{{ name }}` for these names and no other. Group 1 is the name."""
    return re.compile(r"\{\{[ \t]*(" + ("|".join(variables) or "(?!)") + r")[ \t]*\}\}")


class SelectionKeys(NamedTuple):
    """What decides when a prompt is picked. The first three belong to profiles only."""

    default: bool = False
    never_default: bool = False
    opt_in: str | None = None
    model_family: str | None = None
    recommended_models: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class Part:
    """One stretch of a prompt: a fragment, or the body of a variant."""

    name: str
    """The fragment's name, such as `packs/finish`. A variant's body is named after its prompt."""
    path: str = attrs.field(repr=False)
    """The file that holds it, from the project's root."""
    text: str = attrs.field(repr=False)
    sha256: str = attrs.field(repr=False)
    size: int

    @classmethod
    def _of(cls, name: str, path: str, text: str) -> "Part":
        data = text.encode()
        return cls(name=name, path=path, text=text, sha256=sha256(data), size=len(data))


@attrs.frozen(kw_only=True)
class Prompt:
    """The text that a profile or variant assembles to: exactly its parts, joined."""

    profile: str
    variant: str
    """`default` for the profile itself."""
    text: str = attrs.field(repr=False)
    """With any variables still in place; see `render`."""
    sha256: str
    size: int
    """In bytes of UTF-8."""
    parts: tuple[Part, ...] = attrs.field(repr=False)
    variables: tuple[str, ...] = attrs.field(repr=False)
    recommended_models: tuple[str, ...] = attrs.field(repr=False)
    omitted: tuple[str, ...] = attrs.field(default=(), repr=False)
    """The optional packs that `without` has left out, sorted."""
    _settings: Settings = attrs.field(repr=False)
    _tools: ToolFile = attrs.field(default=ToolFile(), repr=False)
    _selection: SelectionKeys = attrs.field(default=SelectionKeys(), repr=False)
    _optional: tuple[tuple[str, frozenset[str]], ...] = attrs.field(default=(), repr=False)
    """Each optional pack's name, and the paths of its parts."""
    _whole: "Prompt | None" = attrs.field(default=None, repr=False)
    """The prompt that `without` made this one from."""
    _home: str | None = attrs.field(default=None, repr=False)
    """Where a host finds it: its own file, or else its profile's first export of text."""
    _file: File | None = attrs.field(default=None, repr=False)
    """That own file, if it is pinned in place."""
    _skill: Skill | None = attrs.field(default=None, repr=False)
    _links: tuple[File, ...] = attrs.field(default=(), repr=False)
    """The links that lead to that file, or out of its skill. Like its path, only pinned."""

    @property
    def name(self) -> str:
        """`builder`, or `builder@llama` for a variant."""
        return prompt_name(self.profile, self.variant)

    @property
    def _called(self) -> str:
        """Its name to a host, which other prompts may share."""
        return host_name(self._home or f"{self.profile}.md", self._settings)

    @property
    def _references(self) -> list[File]:
        """The text among its skill's other files, by their paths from the project's root."""
        files = self._skill.files if self._skill else ()
        texts = (file for file in files if file.mode != "link" and is_text_prompt(file.path))
        return from_root(self._home, texts)

    @property
    def settings(self) -> dict[str, Any]:
        """A copy of the agent settings, in order. Raises if the header is not valid YAML."""
        return self._settings.values()

    @property
    def settings_sha256(self) -> str:
        """The hash of the settings that the pin holds."""
        return self._settings.sha256

    @property
    def tools(self) -> Tools:
        """A copy of the tool definitions in the profile's `tool_schemas`. Empty if it has none."""
        return self._tools.tools()

    @property
    def optional(self) -> tuple[str, ...]:
        """The packs that `without` takes."""
        return tuple(name for name, _ in self._optional)

    @property
    def identity(self) -> Identity:
        """What pins, evidence and results compare to tell whether a prompt is the same."""
        variables = tuple(sorted(self.variables))
        files = self._skill.sha256 if self._skill else None
        return Identity(self.sha256, self.settings_sha256, variables, self._tools.sha256, files)

    @property
    def fingerprint(self) -> str:
        """One id for the text, settings, variables, tools and a skill's files, for logs."""
        return self.identity.fingerprint

    @property
    def header(self) -> str:
        """The frontmatter block that goes in front of the text in an agent file, or ""."""
        block = self._settings.block()
        return block + "\n" if block and self.text and not block.endswith("\n") else block

    @property
    def static_prefix(self) -> str:
        """The text before the first variable: what every rendering starts with, and can cache."""
        first = placeholders(self.variables).search(self.text)
        return self.text[: first.start()] if first else self.text

    def without(self, *packs: str) -> "Prompt":
        """This prompt less some of its optional packs, with a text and hashes of its own.

        Raises for a pack that is not optional, and if no part would be left.
        """
        if not packs:
            return self
        whole, optional = self._whole or self, dict(self._optional)
        names = [name if name in optional else without_suffix(name.rstrip("/")) for name in packs]
        raise_errors(
            Problem(
                f"{self.name} has no optional pack {name!r}",
                suggest(name, optional) if optional else "List it under `optional` in the profile.",
            )
            for name in names
            if name not in optional
        )
        omitted = tuple(sorted({*self.omitted, *names}))
        parts = tuple(p for p in whole.parts if not any(p.path in optional[n] for n in omitted))
        if not parts:
            raise PromptkitError(Problem(f"{self.name} has no fragment left", "Keep at least one."))
        text = "".join(part.text for part in parts)
        size = sum(part.size for part in parts)
        return attrs.evolve(
            whole,
            text=text,
            sha256=sha256(text),
            size=size,
            parts=parts,
            omitted=omitted,
            whole=whole,
        )

    def render(self, /, **values: object) -> str:
        """The text with each declared `{{ name }}` replaced by `str(value)`, in one pass.

        Every declared variable needs a value, and no other name is taken.
        """
        problems = [
            Problem(
                f"{self.name} declares no variable {name!r}",
                suggest(name, self.variables)
                if self.variables
                else "List it under `variables` in the profile.",
            )
            for name in values
            if name not in self.variables
        ]
        problems += [
            Problem(
                f"{self.name} needs a value for {name!r}",
                f"Pass {name}=... to render(), or `--set {name}=...` on the command line.",
            )
            for name in self.variables
            if name not in values
        ]
        if problems:
            raise PromptkitError(*problems)
        return placeholders(self.variables).sub(lambda match: str(values[match[1]]), self.text)
