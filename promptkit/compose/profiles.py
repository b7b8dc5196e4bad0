"""The file formats of a profile and of its variants."""

import re
from collections.abc import Collection
from typing import Any, Literal, NamedTuple, get_args

from promptkit.compose.fragments import EDIT_KEYS, REF, REFS, Edits, Ref, read_ref
from promptkit.compose.header import require_frontmatter
from promptkit.compose.layout import without_suffix
from promptkit.compose.models import RECOMMENDED_MODELS
from promptkit.compose.prompt import DEFAULT_VARIANT, Role, SelectionKeys
from promptkit.compose.template import JINJA, Template
from promptkit.errors import Problem, nearest, raise_errors
from promptkit.files.fields import (
    ANY,
    FLAG,
    POSITIVE,
    TEXT,
    TEXT_LIST,
    TEXTS,
    WORD,
    Field,
    Key,
    Keys,
    by_name,
    choice,
    either,
    list_of,
)
from promptkit.files.text import BOM

ExportFormat = Literal["text", "agent", "python", "json", "typescript"]
EDITABLE_FORMATS = ("text", "agent")
"""Those that hosts read, and whose hand edits `absorb` can carry back."""

Roles = tuple[tuple[Ref, Role], ...]
"""Of two for one fragment, the later holds."""

_IDENTIFIER = r"[^\W\d]\w*"


class Export(NamedTuple):
    """A file that is generated from one of a profile's prompts."""

    source: Field
    path: str
    format: ExportFormat = "text"
    variant: str = DEFAULT_VARIANT
    profile: str = ""

    def problem(self, message: str, remedy: str) -> Problem:
        return self.source.problem(message, remedy)


class Profile(NamedTuple):
    """A profile. As read, None means "inherit"; `Catalog.profile` fills those in."""

    name: str
    source: Field
    edits: Edits
    description: str = ""
    default: bool = False
    never_default: bool = False
    """Whether it is not the default even where it stands alone."""
    opt_in: str | None = None
    exports: tuple[Export, ...] = ()
    extends: str | None = None
    require: tuple[Ref, ...] = ()
    allow_repeats: bool | None = None
    optional: tuple[Ref, ...] = ()
    header: Ref | None = None
    tool_schemas: Ref | None = None
    variables: tuple[str, ...] | None = None
    jinja: Template | Literal[False] | None = None
    roles: Roles = ()
    recommended_models: tuple[str, ...] | None = None
    max_bytes: int | None = None
    lint_ignore: tuple[str, ...] = ()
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
            jinja=parent.jinja if self.jinja is None else self.jinja,
            roles=roles_after(parent.roles, self.edits) + self.roles,
            recommended_models=(
                parent.recommended_models
                if self.recommended_models is None
                else self.recommended_models
            ),
            max_bytes=self.max_bytes or parent.max_bytes,
            lint_ignore=parent.lint_ignore + self.lint_ignore,
            packs=parent.packs,
        )


def roles_after(roles: Roles, edits: Edits) -> Roles:
    """With the role of each replaced pack for the one that takes its place."""
    return roles + tuple(
        (new, role)
        for old, new in edits.replace
        for ref, role in roles
        if f"{without_suffix(old.name)}/".startswith(f"{without_suffix(ref.name)}/")
    )


def read_profile(name: str, text: str, file: str) -> Profile:
    document = Field.parse(text, file)
    given = PROFILE_KEYS.read(document)
    if given.get("default") == "never":
        given |= {"default": False, "never_default": True}
    given["exports"] = tuple(export._replace(profile=name) for export in given.get("exports", ()))
    edits = Edits(**EDIT_KEYS.take(given))
    profile = Profile(name, document, edits, **given)
    if profile.default and profile.opt_in:
        document["opt_in"].complain("the default profile cannot be opt-in", "Keep one of the two.")
    if profile.jinja and profile.variables:
        document["variables"].complain("a Jinja template declares none", "Remove `variables`.")
    if not (document.problems or profile.extends or profile.edits.fragments):
        document.complain("lists no fragments", "Add `fragments: [...]`, or `extends: PROFILE`.")
    raise_errors(sorted(document.problems, key=lambda problem: problem.line or 0))
    return profile


def _read_default(field: Field) -> bool | str | None:
    return "never" if str(field.data()).casefold() == "never" else field.flag()


def _read_opt_in(field: Field) -> str | None:
    name = field.text()
    if name and (not re.fullmatch(_IDENTIFIER, name) or name.casefold() in ("true", "false")):
        field.complain(
            f"{name!r} is not the name of an environment variable",
            "Name the variable that enables this profile, such as PROMPTKIT_MY_PROFILE.",
        )
    return name or None


def _read_variables(field: Field) -> tuple[str, ...]:
    names = TEXT_LIST.read(field)
    for name in names:
        if not re.fullmatch(_IDENTIFIER, name):
            field.complain(f"{name!r} is not a variable name", "Use letters, digits and `_`.")
    return tuple(dict.fromkeys(names))


def _read_roles(mapping: Field) -> Roles:
    """A folder's goes first, so that a fragment in it can have another."""
    entries = sorted(mapping.entries().items(), key=lambda entry: entry[0].rstrip("/").count("/"))
    read = ((read_ref(field, name), _ROLE.read(field)) for name, field in entries)
    for _, field in entries:
        if not field:
            field.complain("names no role", "Write system, user or assistant.")
    return tuple((ref, role) for ref, role in read if ref and role)


def _read_export(field: Field) -> Export | None:
    given = _EXPORT_KEYS.read(field)
    return Export(field, **given) if "path" in given else None


_ROLE = choice(get_args(Role))
_EXPORT_KEYS = Keys(
    {
        "path": Key(TEXT, "The file to write, from the project's root.", required="FILE"),
        "format": Key(choice(get_args(ExportFormat)), "By default, text."),
        "variant": Key(TEXT, "The variant to write. By default, the profile itself."),
    }
)
PROFILE_KEYS = Keys(
    {
        "description": Key(WORD, "Shown by `promptkit list`."),
        "default": Key(
            either(FLAG, choice(["never"]), read=_read_default),
            "Use this profile when none is named.",
        ),
        "opt_in": Key(
            TEXT.read_by(_read_opt_in),
            "The environment variable that offers this profile to end users.",
        ),
        "extends": Key(TEXT, "The profile to start from."),
        "header": Key(REF, "A fragment that holds agent settings."),
        **EDIT_KEYS,
        "allow_repeats": Key(FLAG, "Let a fragment come more than once."),
        "optional": Key(REFS, "Packs that `without` may leave out."),
        "tool_schemas": Key(REF, "A JSON file of tool definitions under fragments/, pinned too."),
        "require": Key(REFS, "Packs that no descendant or overlay may lose."),
        "variables": Key(TEXT_LIST.read_by(_read_variables), "The names that `render` fills in."),
        "jinja": JINJA,
        "roles": Key(by_name(_ROLE).read_by(_read_roles), "For `messages`, the role of each pack."),
        "recommended_models": RECOMMENDED_MODELS,
        "max_bytes": Key(POSITIVE, "A budget for the prompt and its variants."),
        "exports": Key(
            list_of(_EXPORT_KEYS.shape.read_by(_read_export)), "Files that `pin update` writes."
        ),
        "lint_ignore": Key(list_of(TEXT.then(str.casefold)), "Lint codes to drop."),
    }
)


TEMPLATE = "TEMPLATE.md"

_NOT_VARIANTS = ("readme.md", TEMPLATE.casefold(), "navigation.md")
_STATUSES = ("experimental", "needs-testing", "stable", "deprecated")
# What OpenCode and Claude Code read. Other settings are allowed; these help to spot typos.
_AGENT_SETTINGS = (
    *("name", "description", "mode", "model", "variant", "prompt", "temperature", "top_p"),
    *("tools", "permission", "steps", "maxSteps", "options", "hidden", "disable", "color"),
    *("disallowedTools", "permissionMode", "maxTurns", "skills", "mcpServers", "hooks"),
)
AGENT_KEYS = dict.fromkeys(_AGENT_SETTINGS, Key(ANY, "An agent setting. It replaces the header's."))


class Variant(NamedTuple):
    """A profile adapted to a model family."""

    name: str
    source: Field
    model_family: str
    recommended_models: tuple[str, ...]
    status: str | None
    settings: dict[str, Any]
    """Laid over the header's. A None removes a key."""
    edits: Edits | None
    """None where the body is the whole prompt."""
    body: str
    body_line: int
    problems: tuple[Problem, ...]


def is_variant_file(name: str) -> bool:
    folded = name.casefold()
    return folded.endswith(".md") and folded not in _NOT_VARIANTS and name[0] not in "_."


def read_variant(name: str, text: str, file: str) -> Variant:
    """A variant with all its problems. Raises only if its frontmatter cannot be read at all."""
    frontmatter = require_frontmatter(text, file)
    document = frontmatter.fields(file)
    given = VARIANT_KEYS.read(document)
    _check_name(name, document)
    if not document["recommended_models"].data():
        remedy = "List the models that this variant is for; evals run on the first."
        document["recommended_models"].warn("names no model", remedy)

    edits = Edits(**given.get("compose", {})) if document["compose"].written else None
    body_line = frontmatter.block.count("\n") + 1
    if (edits is None or edits.fragments == ()) and not frontmatter.body.strip(BOM).strip():
        remedy = "Write it below the frontmatter, or add `compose: {}` to start from the profile."
        document.problems.append(Problem("the prompt is empty", remedy, file=file, line=body_line))

    return Variant(
        name=name,
        source=document,
        model_family=given.get("model_family", ""),
        recommended_models=given.get("recommended_models", ()),
        status=given.get("status"),
        settings={
            key: f.data() for key, f in document.entries().items() if key not in VARIANT_KEYS
        },
        edits=edits,
        body=frontmatter.body,
        body_line=body_line,
        problems=tuple(sorted(document.problems, key=lambda problem: problem.line or 0)),
    )


def _check_name(name: str, document: Field) -> None:
    if name.casefold() == DEFAULT_VARIANT:
        message = f"{name}.md cannot be a variant: `default` means the profile itself"
    elif "@" in name:
        message = "a variant's name cannot have an @"
    else:
        return
    document.problems.append(Problem(message, "Rename the file.", file=document.file, line=1))


def _check_setting(key: str, field: Field, own: Collection[str]) -> None:
    if key in AGENT_KEYS or not field:
        return
    if key == "permissions":
        field.warn("OpenCode ignores `permissions` and enforces nothing", "Write `permission:`.")
    elif key in EDIT_KEYS:
        field.complain("does nothing at the top level", "Indent it under `compose:`.")
    elif key in PROFILE_KEYS:
        field.warn("counts only in a profile; here it is an agent setting", "Move it there.")
    elif meant := nearest(key, own, cutoff=0.8):
        field.complain("would be passed on as an agent setting", f"Did you mean {meant!r}?")
    elif meant := nearest(key, AGENT_KEYS, cutoff=0.85):
        field.warn("is not a setting that agents are known to read", f"Did you mean {meant!r}?")


VARIANT_KEYS = Keys(
    {
        "model_family": Key(
            WORD, "Models whose names start with this get the variant.", required="FAMILY"
        ),
        "recommended_models": RECOMMENDED_MODELS,
        "status": Key(choice(_STATUSES), "A stable variant needs evidence."),
        "maintainer": Key(TEXT, "A note for people."),
        "tested_with": Key(TEXTS, "A note for people."),
        "last_tested": Key(TEXT, "A note for people."),
        "compose": Key(
            EDIT_KEYS.shape, "Edits to the profile. Without it, the body is the prompt."
        ),
    },
    _check_setting,
)
"""The frontmatter keys that are promptkit's own. Any other key is an agent setting."""
