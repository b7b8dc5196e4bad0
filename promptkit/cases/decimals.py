"""JSON and arithmetic in which no number is rounded."""

import decimal
import json
from decimal import Decimal, InvalidOperation
from typing import Any

from promptkit.files.text import strict_json


def exact_number(written: str) -> float | Decimal:
    """A float, unless that would round the number."""
    try:
        number = Decimal(written)
    except InvalidOperation:
        raise ValueError(f"the exponent of {written[:40]} is too large") from None
    return float(written) if Decimal(repr(float(written))) == number else number


def load_json(text: str) -> Any:
    """As `strict_json`, with a `Decimal` where a float would not do."""
    return strict_json(text, parse_float=exact_number)


def dump_json(value: Any, *, sort_keys: bool = False, **options: Any) -> str:
    """As `json.dumps`, which cannot write a `Decimal`."""

    def dump(part: Any) -> str:
        if isinstance(part, dict):
            keys = sorted(part) if sort_keys else part
            return "{" + ", ".join(f"{dump(key)}: {dump(part[key])}" for key in keys) + "}"
        if isinstance(part, list):
            return "[" + ", ".join(map(dump, part)) + "]"
        return str(part) if isinstance(part, Decimal) else json.dumps(part, **options)

    return dump(value)


EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
"""For sums and products that are never rounded."""
