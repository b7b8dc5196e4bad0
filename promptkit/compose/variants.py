"""The variant file format."""

from typing import Any, NamedTuple

from promptkit.compose.edits import EDIT_KEYS, Edits, read_edits
from promptkit.compose.frontmatter import require_frontmatter
from promptkit.compose.models import read_models
from promptkit.compose.prompt import DEFAULT_VARIANT
from promptkit.compose.settings import VARIANT_KEYS
from promptkit.errors import Problem, nearest
from promptkit.files.fields import Field
from promptkit.files.text import BOM

STATUSES = ("experimental", "needs-testing", "stable", "deprecated")
TEMPLATE = "TEMPLATE.md"

_NOT_VARIANTS = ("readme.md", TEMPLATE.casefold(), "navigation.md")
_PROFILE_KEYS = (
    "header",
    "require",
    "variables",
    "max_bytes",
    "exports",
    "opt_in",
    "lint_ignore",
    "tool_schemas",
    "optional",
)
# What OpenCode and Claude Code read. Other settings are allowed; these help to spot typos.
_AGENT_KEYS = (
    *("name", "description", "mode", "model", "variant", "prompt", "temperature", "top_p"),
    *("tools", "permission", "steps", "maxSteps", "options", "hidden", "disable", "color"),
    *("disallowedTools", "permissionMode", "maxTurns", "skills", "mcpServers", "hooks"),
)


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
    settings = {key: f for key, f in document.entries().items() if key not in VARIANT_KEYS}
    for key, field in settings.items():
        _check_setting(key, field)
    _check_name(name, document)
    _check_notes(document)

    family = (document["model_family"].text() or "").strip()
    if not family and not (document["model_family"].is_list or document["model_family"].is_mapping):
        document["model_family"].complain("is required", f"Add `model_family: {name}`.")
    models = read_models(document["recommended_models"])
    if not document["recommended_models"].data():
        remedy = "List the models that this variant is for; evals run on the first."
        document["recommended_models"].warn("names no model", remedy)
    status = document["status"].choice(STATUSES)

    edits = None
    if document["compose"].written:
        document["compose"].entries(EDIT_KEYS)
        edits = read_edits(document["compose"])
    body_line = frontmatter.block.count("\n") + 1
    if (edits is None or edits.fragments == ()) and not frontmatter.body.strip(BOM).strip():
        remedy = "Write it below the frontmatter, or add `compose: {}` to start from the profile."
        document.problems.append(Problem("the prompt is empty", remedy, file=file, line=body_line))

    return Variant(
        name=name,
        source=document,
        model_family=family,
        recommended_models=models,
        status=status,
        settings={key: field.data() for key, field in settings.items()},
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


def _check_notes(document: Field) -> None:
    """Check the types of the keys that are only there for people to read."""
    document["maintainer"].text()
    document["last_tested"].text()
    if document["tested_with"].is_list:
        document["tested_with"].texts()
    else:
        document["tested_with"].text()


def _check_setting(key: str, field: Field) -> None:
    if key in _AGENT_KEYS or not field:
        return
    if key == "permissions":
        field.warn("OpenCode ignores `permissions` and enforces nothing", "Write `permission:`.")
    elif key in _PROFILE_KEYS:
        field.warn("counts only in a profile; here it is an agent setting", "Move it there.")
    elif key in EDIT_KEYS:
        field.complain("does nothing at the top level", "Indent it under `compose:`.")
    elif meant := nearest(key, VARIANT_KEYS, cutoff=0.8):
        field.complain("would be passed on as an agent setting", f"Did you mean {meant!r}?")
    elif meant := nearest(key, _AGENT_KEYS, cutoff=0.85):
        field.warn("is not a setting that agents are known to read", f"Did you mean {meant!r}?")
