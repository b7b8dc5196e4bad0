"""Model ids, and which prompt is picked for a model or for no name at all."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from promptkit.compose.prompt import DEFAULT_VARIANT, SelectionKeys
from promptkit.errors import Problem, PromptkitError
from promptkit.files.fields import (
    Field,
    Key,
    Shape,
    list_of,
)

_MODEL_ID = r"[^\s/]+(/[^\s/]+)+"


class Choice(NamedTuple):
    """The variant that a model id picks, and why, in words."""

    variant: str
    reason: str


def _read_model(field: Field) -> str | None:
    model = field.text()
    if model is not None and not re.fullmatch(_MODEL_ID, model):
        remedy = "Put the provider first, as in openai/gpt-5.5 or ollama/llama3.2."
        field.complain(f"{model!r} is not `provider/model`", remedy)
    return model


RECOMMENDED_MODELS = Key(
    list_of(Shape({"type": ["string"], "pattern": f"^{_MODEL_ID}$"}, _read_model)),
    "Ids as provider/model. Evals run on the first.",
)


def choose_default(profiles: Mapping[str, SelectionKeys]) -> str | None:
    """The one profile marked `default`, or else the only one that is not opt-in or `never`."""
    names = [name for name, profile in profiles.items() if profile.default]
    names = names or [name for name, p in profiles.items() if not (p.opt_in or p.never_default)]
    return names[0] if len(names) == 1 else None


def choose_variant(model: str, variants: Mapping[str, SelectionKeys], folder: str) -> Choice:
    """Pick by exact recommendation, else by the longest family prefix, else the default.

    `folder` is where a tie is reported.
    """

    def sole(tied: list[str], reason: str) -> Choice:
        if len(tied) == 1:
            return Choice(tied[0], reason)
        raise PromptkitError(
            Problem(
                f"the variants {' and '.join(tied)} tie for {model}: for each, {reason}",
                "Recommend this model in exactly one of them, or ask for the variant by name.",
                file=folder,
            )
        )

    if exact := [name for name, variant in variants.items() if model in variant.recommended_models]:
        winners = [DEFAULT_VARIANT] if DEFAULT_VARIANT in exact else exact
        return sole(winners, "it recommends this model")
    last = model.rpartition("/")[2].casefold()
    families = {name: v.model_family for name, v in variants.items() if v.model_family}
    matches = {v: family for v, family in families.items() if last.startswith(family.casefold())}
    if matches:
        longest = max(matches.values(), key=len)
        winners = [variant for variant, family in matches.items() if len(family) == len(longest)]
        return sole(winners, f"its model_family {longest!r} starts the model's name")
    return Choice(DEFAULT_VARIANT, "no variant recommends this model or names its family")
