"""The variant file format."""

from collections.abc import Collection
from typing import Any, NamedTuple

from promptkit.compose.edits import EDIT_KEYS, Edits
from promptkit.compose.frontmatter import require_frontmatter
from promptkit.compose.models import RECOMMENDED_MODELS
from promptkit.compose.profiles import PROFILE_KEYS
from promptkit.compose.prompt import DEFAULT_VARIANT
from promptkit.errors import Problem, nearest
from promptkit.files.fields import Field
from promptkit.files.keys import (
    ANY,
    TEXT,
    TEXTS,
    WORD,
    Key,
    Keys,
    choice,
)
from promptkit.files.text import BOM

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
