"""An assembled prompt, its parts, and what makes two prompts the same."""

import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, get_args

import attrs

from promptkit.compose.header import Settings
from promptkit.compose.layout import without_suffix
from promptkit.compose.prompt_files import Skill, files_sha256, from_root, host_name, is_text_prompt
from promptkit.compose.template import Options, Piece, Template
from promptkit.compose.tools import ToolFile, Tools
from promptkit.errors import Problem, PromptkitError, raise_errors, suggest
from promptkit.files.text import compact_json, sha256
from promptkit.files.tree import File, Tree

if TYPE_CHECKING:
    from promptkit.compose.template_rendering import Renderer

Aspect = Literal["text", "settings", "variables", "tools", "files", "rendering"]
Role = Literal["system", "user", "assistant"]
Filters: TypeAlias = Mapping[str, Callable[..., Any]]


class Identity(NamedTuple):
    """Hashes of everything in a prompt that shapes what a model is sent. Compare them with `==`."""

    sha256: str
    """Of the text."""
    settings_sha256: str
    variables: tuple[str, ...] = ()
    """Sorted. The same text renders differently under another list. A template declares none."""
    tools_sha256: str | None = None
    """None for a prompt without tool definitions."""
    files_sha256: str | None = None
    """Of a skill's other files, or of those that a template reaches. Else None."""
    rendering_sha256: str | None = None
    """Of Jinja's options and the roles. None for a prompt that has neither."""

    @property
    def fingerprint(self) -> str:
        """One hash of them all. Users log it, so the way it is computed must never change."""
        hashed = [self.sha256, self.settings_sha256, self.variables, self.tools_sha256]
        later = filter(None, [self.files_sha256, self.rendering_sha256])
        return sha256(compact_json([*hashed, *later]))

    def differences(self, other: "Identity") -> tuple[Aspect, ...]:
        """The aspects in which the two are not the same."""
        pairs = zip(get_args(Aspect), self, other, strict=True)
        aspects = [aspect for aspect, ours, theirs in pairs if ours != theirs]
        # An edit of the text moves the ends of the messages, and is enough to explain that.
        return tuple(a for a in aspects if a != "rendering" or "text" not in aspects)


class MessageSize(NamedTuple):
    """How many bytes of a prompt's text are its next message."""

    role: str
    size: int


def rendering_sha256(options: Options | None, roles: Sequence[MessageSize]) -> str | None:
    if options is None and not roles:
        return None
    return sha256(compact_json([None if options is None else options.changed(), roles]))


DEFAULT_VARIANT = "default"
DEFAULT_ROLE: Role = "system"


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
    _first_line: int = attrs.field(default=1, repr=False, eq=False)

    @classmethod
    def _of(cls, name: str, path: str, text: str, first_line: int = 1) -> "Part":
        digest, size = sha256(data := text.encode()), len(data)
        return cls(name=name, path=path, text=text, sha256=digest, size=size, first_line=first_line)


def as_pieces(parts: Sequence[Part], show: Callable[[str], str] = str) -> list[Piece]:
    return [Piece(part.text, show(part.path), part._first_line) for part in parts]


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
    """Those that the profile declares, or that the template reads."""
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
    _template: Template | None = attrs.field(default=None, repr=False)
    _filters: Filters = attrs.field(factory=dict, repr=False, eq=False)
    _roles: tuple[tuple[str, Role], ...] = attrs.field(default=(), repr=False)
    """The path and role of each part that is not the system's."""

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
    def _others(self) -> tuple[File, ...]:
        """Its skill's other files, or those that its template reaches, from their own folder."""
        holder = self._template or self._skill
        return holder.files if holder else ()

    @property
    def _included(self) -> list[File]:
        """The files that its template reaches, by their paths from the project's root."""
        template = self._template or Template()
        return [file._replace(path=template.path_of(file.path)) for file in template.files]

    @property
    def _messages(self) -> list[tuple[Role, list[Part]]]:
        roles = dict(self._roles)
        runs = itertools.groupby(self.parts, lambda part: roles.get(part.path, DEFAULT_ROLE))
        return [(role, list(parts)) for role, parts in runs]

    @property
    def _message_sizes(self) -> tuple[MessageSize, ...]:
        """Those of the whole prompt. Empty if it has no roles."""
        messages = (self._whole or self)._messages if self._roles else ()
        return tuple(MessageSize(role, sum(p.size for p in parts)) for role, parts in messages)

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
        template, others = self._template, self._others
        files = ((file.path, file.mode, file.sha256) for file in others)
        return Identity(
            self.sha256,
            self.settings_sha256,
            () if template else tuple(sorted(self.variables)),
            self._tools.sha256,
            files_sha256(files) if others or self._skill else None,
            rendering_sha256(template.options if template else None, self._message_sizes),
        )

    @property
    def fingerprint(self) -> str:
        """One id for all that the pin covers, for logs."""
        return self.identity.fingerprint

    @property
    def header(self) -> str:
        """The frontmatter block that goes in front of the text in an agent file, or ""."""
        block = self._settings.block()
        return block + "\n" if block and self.text and not block.endswith("\n") else block

    @property
    def static_prefix(self) -> str:
        """The text that every rendering starts with, and that a provider can cache."""
        return self._fixed_texts(self.parts)[0]

    def _fixed_texts(self, parts: Sequence[Part]) -> list[str]:
        """What every rendering of these parts has, in order, from its start to its end."""
        text = "".join(part.text for part in parts)
        if not self._template:
            return placeholders(self.variables).split(text)[::2]
        from promptkit.compose.template_structure import fixed_texts

        return fixed_texts(self._template, text)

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
            filters=self._filters,
        )

    def render(self, /, **values: object) -> str:
        """The text for these values. No value is itself rendered.

        A template is rendered by Jinja2, and ignores the values that it does not read. In any other
        prompt, each declared `{{ name }}` is replaced by `str(value)`: every declared variable
        needs a value, and no other name is taken.
        """
        if self._template:
            return self._renderer.render(values)
        return self._filled([self.text], values)[0]

    def messages(self, /, **values: object) -> list[Any]:
        """A dict of `role` and `content` for each run of neighbouring packs that have one role.

        Each is rendered on its own, so no value can add, remove or start a message.
        """
        messages = self._messages
        if self._template:
            texts = [renderer.render(values) for renderer in self._message_renderers]
        else:
            texts = self._filled(["".join(p.text for p in parts) for _, parts in messages], values)
        pairs = zip(messages, texts, strict=True)
        return [{"role": role, "content": text} for (role, _), text in pairs]

    def _as_template(self, template: Template, tree: Tree) -> "Prompt":
        """With all that it reaches in `tree`. Raises for what could not be pinned or left out."""
        from promptkit.compose.template_reading import read_template, require_whole

        template, variables = read_template(tree, template, as_pieces(self.parts, tree.show))
        for role, parts in self._messages if self._roles else ():
            # A message does not see what another one sets.
            pieces = as_pieces(parts, tree.show)
            require_whole(pieces, f"each {role} message is rendered on its own")
            variables |= read_template(tree, template, pieces)[1]
        for name, paths in self._optional:
            parts = [part for part in self.parts if part.path in paths]
            require_whole(as_pieces(parts, tree.show), f"{name} is optional")
        return attrs.evolve(self, template=template, variables=tuple(sorted(variables)))

    def _using(self, filters: Filters | None) -> "Prompt":
        return attrs.evolve(self, filters=dict(filters)) if filters else self

    @functools.cached_property
    def _renderer(self) -> "Renderer":
        return self._compile(self.parts)

    @functools.cached_property
    def _message_renderers(self) -> "list[Renderer]":
        return [self._compile(parts) for _, parts in self._messages]

    def _compile(self, parts: Sequence[Part]) -> "Renderer":
        from promptkit.compose.template_rendering import Renderer

        assert self._template
        return Renderer(self.name, self._template, as_pieces(parts), self._filters)

    def _filled(self, texts: Sequence[str], values: Mapping[str, object]) -> list[str]:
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
        pattern = placeholders(self.variables)
        return [pattern.sub(lambda match: str(values[match[1]]), text) for text in texts]
