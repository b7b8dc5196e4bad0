"""Checking a value against a JSON Schema. Needs the `evals` extra, and never fetches a `$ref`."""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from promptkit.cases.decimals import load_json
from promptkit.errors import Problem, PromptkitError, missing_extra, suggest
from promptkit.files.text import shortened

# Steps back for one text. Only a pattern with a lookaround or a backreference takes any.
_BACKTRACK_LIMIT = 10_000
# Labels from newer drafts, OpenAPI and editors. `$...` and `x-...` are labels too.
_LABELS = (
    *("definitions", "deprecated", "discriminator", "example", "examples"),
    *("markdownDescription", "propertyOrdering", "readOnly", "writeOnly"),
)


class _Schema(NamedTuple):
    validator: Any
    unchecked: Problem | None
    """The first keyword or format that the validator passes over."""


def schema_objection(schema: str, value: object) -> str | None:
    """Why the value does not fit the schema, which is JSON text.

    Raises if that cannot be told, as when the value fits all of the schema that can be checked.
    """
    validator = _compile(schema).validator
    try:
        error = next(validator.iter_errors(value), None)
    except ValueError as failure:
        raise _undecided(str(failure)) from None
    if error is None:
        check_schema(schema)
        return None
    if type(error.kind).__name__ in ("BacktrackLimitExceeded", "RegexEngineFailure"):
        raise _undecided("a pattern takes too many steps")
    place = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in error.instance_path)
    return f"does not fit the schema at ${place}: {shortened(error.message, 200)}"


def check_schema(schema: str) -> None:
    """Raise if the schema is invalid, or has a keyword or a format that would check nothing."""
    if problem := _compile(schema).unchecked:
        raise PromptkitError(problem)


@functools.lru_cache(maxsize=64)
def _compile(schema: str) -> _Schema:
    try:
        import jsonschema_rs as library
    except ImportError:
        raise missing_extra("evals", "`jsonSchema`") from None

    # Generators write formats such as `uuid` into schemas of drafts that are older than those.
    formats = {
        name: library.Draft202012Validator({"format": name}, validate_formats=True).is_valid
        for name in library.known_formats(library.Draft202012)
    }
    try:
        if not isinstance(document := load_json(schema), dict):
            raise ValueError("it is not a mapping")
        validator = library.validator_for(
            document,
            formats=formats,
            validate_formats=True,
            pattern_options=library.FancyRegexOptions(backtrack_limit=_BACKTRACK_LIMIT),
            offline=True,
        )
    except (ValueError, library.ReferencingError) as error:
        remedy = "Correct it. Patterns are ECMA-262, and a $ref must stay inside the schema."
        raise PromptkitError(_unusable(str(error).partition("\n")[0], remedy)) from None
    return _Schema(validator, next(_unchecked(document, [*formats]), None))


def _unchecked(document: dict[str, Any], formats: list[str]) -> Iterator[Problem]:
    from referencing.jsonschema import DRAFT202012, specification_with

    # The validator takes the older drafts under https too.
    dialect = re.sub(r"^https(?=.*/draft-)", "http", document.get("$schema", ""))
    draft = specification_with(dialect, default=DRAFT202012)
    known = _keywords(draft.name)
    parts = [draft.create_resource(document)]
    for part in parts:
        if not isinstance(part.contents, dict):
            continue
        parts.extend(part.subresources())
        for key, value in part.contents.items():
            if key not in known and key not in _LABELS and not key.startswith(("$", "x-")):
                remedy = f"{suggest(key, known)} Start a label of your own with x-."
                yield _unusable(f"{key!r} is no keyword of {draft.name}", remedy)
            elif key == "format" and value not in formats:
                remedy = f"{suggest(value, formats)} Or write a `pattern`."
                yield _unusable(f"the format {value!r} cannot be checked", remedy)


@functools.cache
def _keywords(draft: str) -> list[str]:
    """All that the draft's own meta-schemas describe."""
    from jsonschema_specifications import REGISTRY
    from referencing.jsonschema import specification_with

    metas = (REGISTRY.contents(uri) for uri in REGISTRY)
    own = (meta for meta in metas if specification_with(meta["$schema"]).name == draft)
    return sorted({key for meta in own for key in meta["properties"]})


def _unusable(reason: str, remedy: str) -> Problem:
    return Problem(f"the JSON Schema cannot be used: {shortened(reason, 200)}", remedy)


def _undecided(reason: str) -> PromptkitError:
    remedy = "If a pattern is the cause, write it without lookarounds and backreferences."
    return PromptkitError(Problem(f"the JSON Schema cannot judge the value: {reason}", remedy))
