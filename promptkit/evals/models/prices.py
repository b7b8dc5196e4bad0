"""What a model's calls cost in dollars, by `prices` in eval.yaml or else by genai-prices."""

import math
from collections.abc import Iterable, Mapping

from promptkit.cases.config import Price
from promptkit.evals.models.endpoints import Endpoint
from promptkit.evals.transcript import ModelCall

_LISTED_AS = {"xai": "x-ai", "bedrock": "aws", "vertex": "google"}
"""The providers that genai-prices knows by another id."""


def total_cost(costs: Iterable[float | None]) -> float | None:
    """None if any part is unknown."""
    parts = list(costs)
    # Rounded, so that 0.1 and 0.2 make 0.3.
    return None if None in parts else round(math.fsum(filter(None, parts)), 12)


def has_price(endpoint: Endpoint, prices: Mapping[str, Price]) -> bool:
    # genai-prices lists some models with no rates, which would make them look free.
    return endpoint.id in prices or bool(_listed_cost(endpoint, 1, 1, 0, 0))


def cost_of(
    calls: Iterable[ModelCall], endpoint: Endpoint, prices: Mapping[str, Price]
) -> float | None:
    """Each call is priced by itself, since a large request may have a higher rate."""
    return total_cost(_call_cost(call, endpoint, prices) for call in calls)


def _call_cost(call: ModelCall, endpoint: Endpoint, prices: Mapping[str, Price]) -> float | None:
    read, output = call.input_tokens, call.output_tokens
    cached, written = call.cached_tokens or 0, call.cache_write_tokens or 0
    if read is None or output is None or cached + written > read:
        # A script has no counts because it uses no tokens.
        return 0.0 if endpoint.script and endpoint.id in prices else None
    if price := prices.get(endpoint.id):
        cache = cached * price.get("cached", price["input"])
        return ((read - cached) * price["input"] + cache + output * price["output"]) / 1e6
    if not has_price(endpoint, prices):
        return None
    return _listed_cost(endpoint, read, output, cached, written)


def _listed_cost(
    endpoint: Endpoint, read: int, output: int, cached: int, written: int
) -> float | None:
    """Only at the provider that the model's name starts with. No provider is guessed."""
    provider, _, name = endpoint.id.casefold().partition("/")
    if not name or provider in ("ollama", "script"):
        return None
    provider = _LISTED_AS.get(provider, provider)
    try:
        from genai_prices import Usage, calc_price

        usage = Usage(
            input_tokens=read,
            output_tokens=output,
            cache_read_tokens=cached,
            cache_write_tokens=written,
        )
        found = calc_price(usage, name, provider_id=provider)
    except (ImportError, LookupError):
        return None
    # It takes any id that contains `openai`, for one, to be OpenAI's.
    return float(found.total_price) if found.provider.id == provider else None
