"""What a project holds, as far as it can be assembled."""

import os
from typing import Literal

import attrs

from promptkit.compose.assembly import Assembler, open_project
from promptkit.compose.prompt import DEFAULT_VARIANT, Prompt
from promptkit.evidence.status import Evidence, EvidenceStatus
from promptkit.pins.lockfile import Pin, read_lockfile


@attrs.frozen(kw_only=True)
class Entry:
    """One prompt. `default` and `opt_in` are its profile's."""

    name: str
    profile: str
    variant: str
    description: str
    default: bool
    opt_in: str | None
    model_family: str | None
    status: str | None
    recommended_models: tuple[str, ...]
    size: int
    sha256: str
    pin: Literal["pinned", "changed", "unpinned"]
    evidence: EvidenceStatus


def overview(
    profile: str | None = None, *, root: str | os.PathLike[str] | None = None
) -> list[Entry]:
    """The prompts of one profile, or of all."""
    project = open_project(root, budgets=False)
    if profile:
        project.as_written(profile)  # Raises if there is none of that name.
    prompts = [p for p in project.prompts().values() if profile in (None, p.profile)]
    pins = read_lockfile(project).pins
    evidence = Evidence(project.root)
    return [_entry(project, p, pins.get(p.name), evidence.standing(p)) for p in prompts]


def _entry(project: Assembler, prompt: Prompt, pin: Pin | None, evidence: EvidenceStatus) -> Entry:
    profile = project.profile(prompt.profile)
    is_variant = prompt.variant != DEFAULT_VARIANT
    variant = project.variant(prompt.profile, prompt.variant) if is_variant else None
    has_changed = pin and pin.differences(Pin.of(prompt))
    return Entry(
        name=prompt.name,
        profile=prompt.profile,
        variant=prompt.variant,
        description=profile.description,
        default=profile.default,
        opt_in=profile.opt_in,
        model_family=variant.model_family if variant else None,
        status=variant.status if variant else None,
        recommended_models=prompt.recommended_models,
        size=prompt.size,
        sha256=prompt.sha256,
        pin="changed" if has_changed else "pinned" if pin else "unpinned",
        evidence=evidence,
    )
