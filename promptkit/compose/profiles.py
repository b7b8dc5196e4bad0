"""The profile file format."""

import re
from typing import Literal, NamedTuple

from promptkit.compose.edits import EDIT_KEYS, Edits, read_edits
from promptkit.compose.fragments import Ref, read_ref, read_refs
from promptkit.compose.models import read_models
from promptkit.compose.prompt import DEFAULT_VARIANT, SelectionKeys
from promptkit.errors import Problem, raise_errors
from promptkit.files.fields import Field

ExportFormat = Literal["text", "agent", "python", "json", "typescript"]

_FORMATS: tuple[ExportFormat, ...] = ("text", "agent", "python", "json", "typescript")
_IDENTIFIER = r"[^\W\d]\w*"
_KEYS = (
    "description",
    "default",
    "opt_in",
    "extends",
    "header",
    *EDIT_KEYS,
    "require",
    "allow_repeats",
    "optional",
    "tool_schemas",
    "variables",
    "recommended_models",
    "max_bytes",
    "exports",
    "lint_ignore",
)


class Export(NamedTuple):
    """A file that is generated from one of a profile's prompts."""

    path: str
    format: ExportFormat
    profile: str
    variant: str
    source: Field

    def problem(self, message: str, remedy: str) -> Problem:
        return self.source.problem(message, remedy)


class Profile(NamedTuple):
    """A profile. As read, None means "inherit"; `Catalog.profile` fills those in."""

    name: str
    source: Field
    description: str
    default: bool
    never_default: bool
    """Whether it is not the default even where it stands alone."""
    opt_in: str | None
    exports: tuple[Export, ...]
    extends: str | None
    edits: Edits
    require: tuple[Ref, ...]
    allow_repeats: bool | None
    optional: tuple[Ref, ...]
    header: Ref | None
    tool_schemas: Ref | None
    variables: tuple[str, ...] | None
    recommended_models: tuple[str, ...] | None
    max_bytes: int | None
    lint_ignore: tuple[str, ...]
    packs: tuple[Ref, ...] = ()

    @property
    def selection(self) -> SelectionKeys:
        models = self.recommended_models or ()
        return SelectionKeys(self.default, self.never_default, self.opt_in, None, models)

    def inheriting(self, parent: "Profile") -> "Profile":
        return self._replace(
            require=parent.require + self.require,
            allow_repeats=(
                parent.allow_repeats if self.allow_repeats is None else self.allow_repeats
            ),
            optional=parent.optional + self.optional,
            header=self.header or parent.header,
            tool_schemas=self.tool_schemas or parent.tool_schemas,
            variables=parent.variables if self.variables is None else self.variables,
            recommended_models=(
                parent.recommended_models
                if self.recommended_models is None
                else self.recommended_models
            ),
            max_bytes=self.max_bytes or parent.max_bytes,
            lint_ignore=parent.lint_ignore + self.lint_ignore,
            packs=parent.packs,
        )


def read_profile(name: str, text: str, file: str) -> Profile:
    document = Field.parse(text, file)
    document.entries(_KEYS)
    variables, models = document["variables"], document["recommended_models"]
    never_default = str(document["default"].data()).casefold() == "never"
    profile = Profile(
        name=name,
        source=document,
        description=(document["description"].text() or "").strip(),
        default=not never_default and bool(document["default"].flag()),
        never_default=never_default,
        opt_in=_read_opt_in(document["opt_in"]),
        exports=tuple(filter(None, (_read_export(name, f) for f in document["exports"].items()))),
        extends=document["extends"].text() or None,
        edits=read_edits(document),
        require=read_refs(document["require"]),
        allow_repeats=document["allow_repeats"].flag(),
        optional=read_refs(document["optional"]),
        header=read_ref(document["header"]),
        tool_schemas=read_ref(document["tool_schemas"]),
        variables=_read_variables(variables) if variables else None,
        recommended_models=read_models(models) if models else None,
        max_bytes=document["max_bytes"].integer(least=1),
        lint_ignore=tuple(code.casefold() for code in document["lint_ignore"].texts()),
    )
    if profile.default and profile.opt_in:
        document["opt_in"].complain("the default profile cannot be opt-in", "Keep one of the two.")
    if not (document.problems or profile.extends or profile.edits.fragments):
        document.complain("lists no fragments", "Add `fragments: [...]`, or `extends: PROFILE`.")
    raise_errors(sorted(document.problems, key=lambda problem: problem.line or 0))
    return profile


def _read_opt_in(field: Field) -> str | None:
    name = field.text()
    if name and (not re.fullmatch(_IDENTIFIER, name) or name.casefold() in ("true", "false")):
        field.complain(
            f"{name!r} is not the name of an environment variable",
            "Name the variable that enables this profile, such as PROMPTKIT_MY_PROFILE.",
        )
    return name or None


def _read_variables(field: Field) -> tuple[str, ...]:
    names = field.texts()
    for name in names:
        if not re.fullmatch(_IDENTIFIER, name):
            field.complain(f"{name!r} is not a variable name", "Use letters, digits and `_`.")
    return tuple(dict.fromkeys(names))


def _read_export(profile: str, field: Field) -> Export | None:
    field.entries(("path", "format", "variant"))
    path = field["path"].text()
    if not path:
        if field.is_mapping:
            field.complain("names no path", "Write `- path: FILE`.")
        return None
    variant = field["variant"].text() or DEFAULT_VARIANT
    return Export(path, field["format"].choice(_FORMATS) or "text", profile, variant, field)
