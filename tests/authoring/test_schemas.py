"""The schemas that `promptkit schema` prints take real files, and mark mistakes."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from promptkit import BuiltinPromptRegistry, PromptkitError
from promptkit.authoring.schemas import SCHEMAS
from promptkit.cases.case_files import read_case
from promptkit.cases.config import read_config
from promptkit.compose.profiles import read_profile, read_variant
from promptkit.evidence.policy import Policy
from promptkit.files.fields import Field
from promptkit.registry.seeds import read_generation

from support import CHECKOUT, CORPUS, needs_corpus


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


def problems(kind, text):
    try:
        return READERS[kind](text)
    except PromptkitError as error:
        return error.problems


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


@pytest.mark.parametrize(
    ("kind", "document"),
    [
        ("profile", {"fragments": ["core"], "max_byte": 9}),
        ("profile", {"fragments": ["core"], "exports": [{"format": "text"}]}),
        ("variant", {"model_family": "llama", "status": "fine"}),
        ("test", {"prompt": "Hi", "behavior": {"minToolCalls": "several"}}),
        ("config", {"evidence": {"profiles": {"qa": {"suit": "core"}}}}),
        ("config", {"generation": {"strategy": "synthetic", "seeds": [{"category": "a"}]}}),
    ],
)
def test_the_schema_and_the_reader_both_refuse_a_mistake(kind, document):
    assert not jsonschema.Draft7Validator(SCHEMAS[kind]).is_valid(document)
    assert problems(kind, json.dumps(document))


def test_a_blank_subject_is_no_assertion():
    entry = {"type": "tool_called", "tool": ""}
    text = json.dumps({"prompt": "Hi", "answer": "Hello", "assertions": [entry]})
    assert [problem.message for problem in problems("test", text)] == ["has no `tool`"]
