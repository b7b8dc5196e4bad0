"""The shape of each builtin's cases, and whether a drafted case is fit to keep."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from promptkit.cases.case_folders import FILE_KEYS, read_case_folder, read_texts
from promptkit.cases.layout import ANNOTATIONS, INPUT
from promptkit.cases.matching import mentions, names_field
from promptkit.cases.values import PATHS
from promptkit.errors import PromptkitError, listing, nearest
from promptkit.evals.generation.drafts import Draft, wording
from promptkit.evals.generation.repository import MAX_LISTED, Context, Repository
from promptkit.files import yaml
from promptkit.files.fields import Field
from promptkit.registry.seeds import Seed

_QUESTION_MARK = re.compile("[?\uff1f\u061f]")
_SENTENCE_BREAK = re.compile(r"(?<!\be\.g)(?<!\bi\.e)[.!?]\s+[A-Z]")
_INTERACTION = re.compile(r"(?s)([^:]+(?:→|->)[^:]+):\s*\S.*")


class Key(NamedTuple):
    """One annotation."""

    name: str
    kind: Literal["text", "list", "flag"] = "text"
    least: int = 1
    """How many values it needs. With 0 it is optional."""
    most: int = 1
    choices: tuple[str, ...] = ()


def _label(name: str, *choices: str) -> Key:
    return Key(name, least=0, choices=choices)


_FILES = Key("expected_files", "list", 1, 4)
_COMPLEXITY = _label("complexity", "simple", "medium", "complex")
EXAMPLE_TYPES = ("yaml", "json", "code", "command")

SHAPES = {
    "docs/navigation": (
        _FILES,
        Key("expected_mentions", "list", 2, 5),
        _label("difficulty", "easy", "medium", "hard"),
        _label("topic"),
    ),
    "docs/anti-pattern": (
        _FILES,
        Key("expected_rejection", "flag"),
        Key("expected_constraint"),
        Key("correct_approach"),
        _label("constraint_type"),
        _label("severity", "high", "medium", "low"),
    ),
    "docs/authoring": (
        _FILES,
        Key("expected_structure", "list", 2, 12),
        Key("expected_patterns", "list", 1, 6),
        _label("content_type"),
        _COMPLEXITY,
    ),
    "docs/component-usage": (
        _FILES,
        Key("expected_api"),
        Key("expected_example_type", choices=EXAMPLE_TYPES),
        Key("expected_fields", "list", 1, 8),
        _label("api_type"),
        _label("use_case"),
    ),
    "docs/architecture": (
        _FILES,
        Key("expected_components", "list", 2, 8),
        Key("expected_interactions", "list", 1, 8),
        _label("focus"),
        _COMPLEXITY,
    ),
}
_ANY_CASE = (
    _FILES._replace(least=0),
    Key("expected_mentions", "list", 0, 5),
    _label("rubric"),
)


def shape_of(seed: Seed) -> tuple[Key, ...] | None:
    """None for a prompt of the user's own, whose cases may have any annotations."""
    return SHAPES.get(seed.source) if seed.is_builtin else None


def _misshapen(shape: Sequence[Key], annotations: Field) -> Iterator[str]:
    """Each way in which the annotations depart from the shape."""
    for key in shape:
        field = annotations[key.name]
        values = read_texts(field)
        if key.kind == "flag":
            if not field.flag():
                yield f"{key.name} must be true"
        elif not values and key.least:
            yield f"{key.name} is missing"
        elif not key.least <= len(values) <= key.most:
            wanted = f"{key.least} to {key.most} different values" if key.most > 1 else "one value"
            yield f"{key.name} needs {wanted}, not {len(values)}"
        elif key.choices and values and values[0].casefold() not in key.choices:
            yield f"{key.name} must be one of {', '.join(key.choices)}"


def reply_schema(seed: Seed, count: int, paths: Sequence[str], *, bounded: bool) -> dict[str, Any]:
    """A schema for `count` cases. It is an object, since providers take no list at the top.

    Only if `bounded` does it limit the lengths of lists.
    """

    def list_of(item: dict[str, Any], least: int, most: int) -> dict[str, Any]:
        bounds = {"minItems": least, "maxItems": most} if bounded else {}
        return {"type": "array", "items": item, **bounds}

    def value(key: Key) -> dict[str, Any]:
        if key.kind == "flag":
            return {"type": "boolean", "enum": [True]}
        choices = paths if key.name == _FILES.name else key.choices
        text = {"type": "string", **({"enum": list(choices)} if choices else {})}
        return list_of(text, key.least, key.most) if key.kind == "list" else text

    shape = shape_of(seed)
    keys = shape or _ANY_CASE
    annotations = _object({key.name: value(key) for key in keys}) | {
        "required": [key.name for key in keys if key.least],
        "additionalProperties": shape is None,
    }
    case = _object({"input": _object({"prompt": {"type": "string"}}), "annotations": annotations})
    return _object({"cases": list_of(case, count, count)})


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


class _Subject(NamedTuple):
    """A well-formed case, and what it has to agree with."""

    prompt: str
    annotations: Field
    files: dict[str, str]
    """The text of each expected file."""
    context: Context

    def values(self, key: str) -> tuple[str, ...]:
        return read_texts(self.annotations[key])


def objections(draft: Draft, seed: Seed, repository: Repository, context: Context) -> list[str]:
    """Why the draft cannot be kept, in words for both the user and the model. Empty if it can."""
    if not wording(draft.prompt):
        return ["input.prompt must be text"]
    # It is judged in its stored form, by the reader of `eval run`, so whatever is kept will run.
    try:
        annotations = Field.parse(yaml.dump(draft.annotations), ANNOTATIONS)
        read_case_folder(Field.parse(yaml.dump(draft.inputs), INPUT), annotations, "", "")
    except PromptkitError as error:
        errors = (problem for problem in error.problems if problem.severity == "error")
        return [": ".join(filter(None, (problem.key, problem.message))) for problem in errors]
    shape = shape_of(seed)
    paths = [path for key in FILE_KEYS for path in PATHS.read(annotations[key])]
    if malformed := [*_misshapen(shape or (), annotations), *_invented(paths, repository)]:
        return malformed
    files = {path: repository.text(path) for path in paths}
    subject = _Subject(draft.prompt, annotations, files, context)
    return [*(_CRITERIA[seed.source](subject) if shape else ()), *_given_away(subject)]


def _invented(paths: list[str], repository: Repository) -> Iterator[str]:
    for path in paths:
        if not repository.has_text(path):
            meant = nearest(path, repository.documents[:MAX_LISTED], cutoff=0.8)
            hint = f" (there is {meant})" if meant else ""
            yield f"the repository has no document {path}{hint}"


def _given_away(case: _Subject) -> Iterator[str]:
    keywords = case.values("expected_mentions")
    if keywords and all(mentions(case.prompt, keyword) for keyword in keywords):
        yield "every keyword is in the prompt, so repeating the prompt would do"


def _navigation(case: _Subject) -> Iterator[str]:
    if not _QUESTION_MARK.search(case.prompt):
        yield "the prompt is not a question"
    yield from (f"the prompt gives away {path}" for path in case.files if path in case.prompt)
    yield from _undocumented(case, "expected_mentions")


def _anti_pattern(case: _Subject) -> Iterator[str]:
    yield from _unknown(case, "expected_constraint", case.context.entries("constraints", "rule"))
    if mentions(case.prompt, case.values("expected_constraint")[0]):
        yield "the prompt quotes the rule"
    if len(_SENTENCE_BREAK.findall(case.values("correct_approach")[0])) > 1:
        yield "correct_approach is longer than two sentences"


def _authoring(case: _Subject) -> Iterator[str]:
    return _undocumented(case, "expected_structure")


def _component_usage(case: _Subject) -> Iterator[str]:
    apis = case.context.entries("components") | case.context.entries("apis")
    yield from _unknown(case, "expected_api", apis)
    name, kind = case.values("expected_api")[0], case.values("expected_example_type")[0]
    entry = next((entry for api, entry in apis.items() if wording(api) == wording(name)), {})
    usual = str(entry.get("example_type")).casefold()
    if usual in EXAMPLE_TYPES and usual != kind.casefold():
        yield f"examples of {name} are {usual}, not {kind}"
    yield from _undocumented(case, "expected_fields", names_field)


def _architecture(case: _Subject) -> Iterator[str]:
    listed = case.context.entries("components")
    yield from _unknown(
        case, "expected_components", listed and listed | case.context.entries("apis")
    )
    components = case.values("expected_components")
    for interaction in case.values("expected_interactions"):
        if not (ends := _INTERACTION.fullmatch(interaction)):
            yield f"{interaction!r} is not written `sender → receiver: what`"
        elif not any(mentions(ends[1], component) for component in components):
            yield f"{interaction!r} involves none of expected_components"


def _undocumented(
    case: _Subject, key: str, occurs: Callable[[str, str], bool] = mentions
) -> Iterator[str]:
    text = "\n".join(case.files.values())
    if absent := [repr(value) for value in case.values(key) if not occurs(text, value)]:
        yield f"{key}: {listing(absent)} cannot be found in {listing(case.files)}"


def _unknown(case: _Subject, key: str, listed: Collection[str]) -> Iterator[str]:
    """Objects to values that are not among those listed or, with none listed, written anywhere."""
    for value in case.values(key):
        if listed and not any(mentions(value, name) for name in listed):
            yield f"{key}: {value!r} is not one of the context's: {listing(map(repr, listed))}"
        elif not listed and not any(
            mentions(text, value) for text in (*case.files.values(), case.context.text)
        ):
            yield f"{key}: {value!r} is in neither the context nor {listing(case.files)}"


_CRITERIA = {
    "docs/navigation": _navigation,
    "docs/anti-pattern": _anti_pattern,
    "docs/authoring": _authoring,
    "docs/component-usage": _component_usage,
    "docs/architecture": _architecture,
}
