"""Each schema has the keys, choices and types that its reader has."""

import difflib
import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from promptkit import BuiltinPromptRegistry, PromptkitError
from promptkit.authoring.schemas import SCHEMAS
from promptkit.cases.case_files import read_case
from promptkit.cases.config import read_config
from promptkit.compose.profiles import read_profile
from promptkit.compose.variants import read_variant
from promptkit.evidence.policy import Policy
from promptkit.files.fields import Field
from promptkit.registry.seeds import read_generation

from support import CHECKOUT, CORPUS, needs_corpus

UNKNOWN = "qqqq"
NO_SUCH_KEY = r"unknown key|does not use this key|at the top level"
MISREAD = rf"{NO_SUCH_KEY}|^expected .*, found|is not one of"
SAMPLES = {"string": "a/b", "integer": 1, "boolean": True, "array": [], "object": {}}


def read_whole_config(text):
    config = read_config(text, "f")
    Policy(config.source["evidence"])
    if config.source["generation"]:
        read_generation(Field.parse(text, "f"), Path(), BuiltinPromptRegistry.discover())
    return config.warnings


READERS = {
    "profile": lambda text: read_profile("p", text, "f").source.problems,
    "variant": lambda text: read_variant("v", f"---\n{text}\n---\nBody.\n", "f").problems,
    "test": lambda text: read_case(text, "f", "f").warnings,
    "config": read_whole_config,
}
each_kind = pytest.mark.parametrize("kind", SCHEMAS)


def problems(kind, text):
    try:
        return READERS[kind](text)
    except PromptkitError as error:
        return error.problems


def misread(kind, document, pattern=MISREAD):
    """What the reader says of a document's keys and types, leaving aside its meaning."""
    found = problems(kind, json.dumps(document))
    return [problem.headline for problem in found if re.search(pattern, problem.message)]


def sample(shape):
    """A least value of this shape."""
    if "anyOf" in shape:
        return sample(shape["anyOf"][-1 if "items" in shape["anyOf"][0] else 0])
    if "enum" in shape or "const" in shape:
        return shape.get("const") or shape["enum"][0]
    if "properties" in shape:
        return {key: sample(shape["properties"][key]) for key in shape.get("required", ())}
    return SAMPLES.get(shape.get("type", ["string"])[0])


def places(shape, path="the top level", embed=lambda value: value):
    """Each shape in a schema: its path, and a function that puts a value there in a document."""
    for option in shape.get("anyOf", ()):
        yield from places(option, path, embed)
    if "anyOf" not in shape:
        yield path, shape, embed
    if "items" in shape:
        yield from places(shape["items"], f"{path}[]", lambda value: embed([value]))
    inner = dict(shape.get("properties", {}))
    if isinstance(shape.get("additionalProperties"), dict):
        inner["NAME"] = shape["additionalProperties"]
    for key, value_shape in inner.items():
        yield from places(
            value_shape,
            f"{path}.{key}".removeprefix("the top level."),
            lambda value, key=key: embed(sample(shape) | {key: value}),
        )


def differences(kind, schema, monkeypatch):
    """What to change in `schema`. A reader lists what it knows when it looks for a near miss."""

    def known(document):
        offered.clear()
        problems(kind, json.dumps(document))
        return set(offered)

    def note(word, choices, **_):
        offered.update(choices.values() if word == UNKNOWN else ())
        return []

    offered = set()
    monkeypatch.setattr(difflib, "get_close_matches", note)
    for path, shape, embed in places(schema):
        if "properties" in shape:
            ours, least = {*shape["properties"]}, sample(shape)
            theirs = {
                key
                for key in ours | known(embed(least | {UNKNOWN: "x"}))
                if not misread(kind, embed({key: "x"} | least), NO_SUCH_KEY)
            }
            line = '`"{}": (_TEXT, "What it means."),` with the shape of its value, to the keys'
        elif "enum" in shape:
            ours, theirs = {*shape["enum"]} - {None}, known(embed(UNKNOWN))
            line = '"{}" to the _choice(...)'
        else:
            continue
        yield from (f"add {line.format(word)} of {path}" for word in sorted(theirs - ours))
        yield from (f"remove {word!r} from {path}" for word in sorted(ours - theirs))


@each_kind
def test_keys_and_choices_are_the_readers(kind, monkeypatch):
    found = list(dict.fromkeys(differences(kind, SCHEMAS[kind], monkeypatch)))
    assert not found, "\n".join([f"In promptkit/authoring/schemas.py, for a {kind}:", *found])


def test_a_schema_that_is_out_of_step_is_told_what_to_change(monkeypatch):
    schema = json.loads(json.dumps(SCHEMAS["profile"]))
    schema["properties"]["limit"] = schema["properties"].pop("max_bytes")
    schema["properties"]["exports"]["items"]["properties"]["format"]["enum"].remove("agent")
    added, removed, choice = differences("profile", schema, monkeypatch)
    assert added.startswith('add `"max_bytes": (_TEXT, "What it means."),`')
    assert removed == "remove 'limit' from the top level"
    assert choice == 'add "agent" to the _choice(...) of exports[].format'


@each_kind
def test_types_are_the_readers(kind):
    validator = jsonschema.Draft7Validator(SCHEMAS[kind])
    for path, shape, embed in places(SCHEMAS[kind]):
        if shape.get("type") != ["null"]:
            document = embed(sample(shape))
            assert validator.is_valid(document), path
            assert misread(kind, document) == [], path
    for path, embed in {path: embed for path, _, embed in places(SCHEMAS[kind])}.items():
        for value in (["a/b"], {"a": "b"}) if path != "the top level" else ():
            document = embed(value)
            assert validator.is_valid(document) == (not misread(kind, document)) or (
                # A mapping may be refused for a key that it lacks, which is no matter of type.
                isinstance(value, dict) and problems(kind, json.dumps(document))
            ), f"{path} as {value}"


def check_files(kind, files):
    """Whatever the reader takes without a word, the schema takes. Returns how many those were."""
    texts = [file.read_text("utf-8") for file in files]
    texts = [text.split("---\n")[1] for text in texts] if kind == "variant" else texts
    clean = [text for text in texts if not problems(kind, text)]
    validator = jsonschema.Draft7Validator(SCHEMAS[kind])
    for text in clean:
        validator.validate(yaml.safe_load(text))
    return len(clean)


@pytest.mark.parametrize(
    ("kind", "pattern"),
    [
        ("profile", "profiles/*.yaml"),
        ("variant", "profiles/*/*.md"),
        ("test", "evals/tests/*.yaml"),
        ("config", "evals/eval.yaml"),
    ],
)
def test_the_example_and_the_fixtures_are_valid(folder, kind, pattern):
    printed = folder.ok("schema", kind).json
    jsonschema.Draft7Validator.check_schema(printed)
    assert printed == SCHEMAS[kind]
    files = [*CHECKOUT.glob(pattern), *CHECKOUT.glob(f"tests/fixtures/*/{pattern}")]
    assert check_files(kind, files) >= 2


@needs_corpus
def test_real_tests_are_valid():
    assert check_files("test", (CORPUS / "oac").rglob("*.yaml")) > 30
