"""Checking a value against a test's JSON Schema. Needs the `evals` extra, and never the network."""

import functools
import json
from collections.abc import Iterator
from typing import Any

from promptkit.cases.patterns import is_found
from promptkit.errors import Problem, PromptkitError, missing_extra, nearest

# Keywords that a validator has no function for, since they check nothing by themselves.
_PASSIVE = ("then", "else", "minContains", "maxContains", "definitions", "examples", "default")


def schema_objection(schema: str, value: object) -> str | None:
    """Why the value does not fit the schema, which is JSON text. Raises for an unusable schema."""
    validator = schema_validator(schema)
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    try:
        error = best_match(validator.iter_errors(value))
    except (Unresolvable, RecursionError) as failure:
        raise _unusable(f"cannot follow a $ref: {str(failure)[:200]}") from None
    return error and f"does not fit the schema at {error.json_path}: {error.message[:200]}"


@functools.lru_cache(maxsize=64)
def schema_validator(schema: str) -> Any:
    """Raises if the schema is invalid, or has a misspelt keyword, which would check nothing."""
    try:
        import jsonschema
        import referencing.jsonschema
    except ImportError:
        raise missing_extra("evals", "`jsonSchema`") from None

    def pattern(validator: Any, wanted: str, text: object, _: object) -> Iterator[Exception]:
        if isinstance(text, str) and not is_found(wanted, text):
            yield jsonschema.ValidationError(f"{text!r} does not match {wanted!r}")

    if not isinstance(document := json.loads(schema), dict):
        raise _unusable("it is not a mapping")
    draft: Any = jsonschema.validators.validator_for(document, jsonschema.Draft202012Validator)
    try:
        draft.check_schema(document)
    except jsonschema.SchemaError as error:
        raise _unusable(error.message) from None
    known = (*draft.VALIDATORS, *_PASSIVE)
    parts = [referencing.Resource.from_contents(document, referencing.jsonschema.DRAFT202012)]
    for part in parts:
        parts.extend(part.subresources())
        for key in part.contents if isinstance(part.contents, dict) else ():
            if key not in known and key[:1] != "$" and (meant := nearest(key, known, cutoff=0.85)):
                raise _unusable(f"{key!r} is no keyword; did you mean {meant!r}?")
    bounded = jsonschema.validators.extend(draft, {"pattern": pattern})  # type: ignore[no-untyped-call]
    return bounded(document, registry=referencing.Registry(), format_checker=draft.FORMAT_CHECKER)


def _unusable(reason: str) -> PromptkitError:
    remedy = "Correct `jsonSchema`. A $ref must lead to a part of the same schema."
    return PromptkitError(Problem(f"the JSON Schema cannot be used: {reason}", remedy))
