"""The `evidence` block of eval.yaml."""

from collections.abc import Collection, Mapping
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

MARGIN = 0.05
USUAL_SUITE = "core-tests"


class Demand(NamedTuple):
    """What a prompt's evidence and proofs must be. With no `model`, any will do."""

    model: str | None
    suite: str = ""
    """Empty for all the tests."""
    threshold: float = 0.85
    margin: float = MARGIN

    def is_met(self, pass_rate: float) -> bool:
        return pass_rate >= self.threshold - 1e-9


class Policy:
    """Which prompts need evidence, and of what kind."""

    def __init__(self, block: Field) -> None:
        self._block = block
        given = _BLOCK_KEYS.read(block)
        raise_errors(block.problems)
        self._common = _DEMAND_KEYS.take(given)
        self._overrides: dict[str, dict[str, Any]] = given.get("profiles", {})

    def demand(self, prompt: Prompt) -> Demand:
        recommended: dict[str, Any] = {"model": next(iter(prompt.recommended_models), None)}
        return Demand(**recommended | self._written(prompt))

    def model(self, prompt: Prompt) -> str | None:
        """The one that the block itself names."""
        return self._written(prompt).get("model")

    def _written(self, prompt: Prompt) -> dict[str, Any]:
        """A variant's own entry beats its profile's, which beats the block's."""
        profile, own = (self._overrides.get(name, {}) for name in (prompt.profile, prompt.name))
        return self._common | profile | own

    def listed(self, known: Collection[str]) -> list[str] | None:
        """The names under `prompts`, if there is such a list. Raises for a name that is unknown."""
        listed = {item.text() or "": item for item in self._block["prompts"].items()}
        raise_errors(
            field.problem(f"no prompt {name!r}", suggest(name, known))
            for name, field in (listed | self._block["profiles"].entries()).items()
            if name not in known
        )
        return [*listed] if self._block["prompts"] else None

    def required(self, project: Assembler, prompts: Mapping[str, Prompt]) -> list[Prompt]:
        """Those under `prompts`; else the default, the stable variants and any with an entry."""
        if (listed := self.listed(prompts)) is not None:
            return [prompts[name] for name in listed]
        profiles = project.profile_names
        default = project.marked_default() or (len(profiles) == 1 and profiles[0])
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


def _read_margin(field: Field) -> float | None:
    """0.05 or 5%. A bare 1 could be either, so it is refused."""
    if not (text := field.word()):
        return None
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share < 1:
        field.complain(f"{text!r} is not a margin", "Write it as 0.05 or 5%.")
    return share


_DEMAND_KEYS = Keys(
    {
        "suite": Key(TEXT, "The suite to pass. By default core-tests, or else all tests."),
        "threshold": Key(TEXT.read_by(_read_threshold), "The pass rate, as 0.85 or 85%."),
        "margin": Key(TEXT.read_by(_read_margin), "The loss that a proof rules out. Else 5%."),
        "model": Key(TEXT, "By default, the prompt's first recommended model."),
    }
)
_BLOCK_KEYS = Keys(
    {
        **_DEMAND_KEYS,
        "prompts": Key(TEXT_LIST, "Exactly the prompts that need evidence and proofs."),
        "profiles": Key(by_name(_DEMAND_KEYS.shape), "Demands by profile or variant."),
    }
)
EVIDENCE_KEY = Key(_BLOCK_KEYS.shape, "What `prove` and `pin verify` demand.")
