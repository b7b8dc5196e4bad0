"""The `evidence` block of eval.yaml."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from promptkit.compose.assembly import Assembler
from promptkit.compose.prompt import DEFAULT_VARIANT, Prompt
from promptkit.errors import raise_errors, suggest
from promptkit.files.fields import (
    TEXT,
    TEXT_LIST,
    Field,
    Key,
    Keys,
    by_name,
)


class Demand(NamedTuple):
    """What a prompt's evidence must be. With no `model`, any will do."""

    model: str | None
    suite: str = "core-tests"
    threshold: float = 0.85


class Policy:
    """Which prompts need evidence, and of what kind."""

    def __init__(self, block: Field) -> None:
        self._block = block
        given = _BLOCK_KEYS.read(block)
        raise_errors(block.problems)
        self._common = _DEMAND_KEYS.take(given)
        self._overrides: dict[str, dict[str, Any]] = given.get("profiles", {})

    def demand(self, prompt: Prompt) -> Demand:
        """A variant's own entry beats its profile's, which beats the block's."""
        recommended: dict[str, Any] = {"model": next(iter(prompt.recommended_models), None)}
        profile, own = (self._overrides.get(name, {}) for name in (prompt.profile, prompt.name))
        return Demand(**recommended | self._common | profile | own)

    def required(self, project: Assembler, prompts: Mapping[str, Prompt]) -> list[Prompt]:
        """Those under `prompts`; else the default, the stable variants and any with an entry."""
        listed = {item.text() or "": item for item in self._block["prompts"].items()}
        raise_errors(
            field.problem(f"no prompt {name!r}", suggest(name, prompts))
            for name, field in (listed | self._block["profiles"].entries()).items()
            if name not in prompts
        )
        if self._block["prompts"]:
            return [prompts[name] for name in listed]
        default = project.marked_default() or (len(project.profile_names) == 1 and min(prompts))
        return [
            prompt
            for name, prompt in prompts.items()
            if name == default or name in self._overrides or _is_stable(project, prompt)
        ]


def _is_stable(project: Assembler, prompt: Prompt) -> bool:
    is_variant = prompt.variant != DEFAULT_VARIANT
    return is_variant and project.variant(prompt.profile, prompt.variant).status == "stable"


def _read_threshold(field: Field) -> float | None:
    """0.85, 85% or 85."""
    if not (text := field.word()):
        return None
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = -1
    if not 0 <= number <= 100:
        field.complain(f"{text!r} is not a pass rate", "Write it as 0.85 or 85%.")
    return number / 100 if text.endswith("%") or number > 1 else number


_DEMAND_KEYS = Keys(
    {
        "suite": Key(TEXT, "The suite to pass. By default, core-tests."),
        "threshold": Key(TEXT.read_by(_read_threshold), "The pass rate, as 0.85 or 85%."),
        "model": Key(TEXT, "By default, the prompt's first recommended model."),
    }
)
_BLOCK_KEYS = Keys(
    {
        **_DEMAND_KEYS,
        "prompts": Key(TEXT_LIST, "Exactly the prompts that need evidence."),
        "profiles": Key(by_name(_DEMAND_KEYS.shape), "Demands by profile or variant."),
    }
)
EVIDENCE_KEY = Key(_BLOCK_KEYS.shape, "What `pin verify --evidence` demands.")
