"""Builtin prompts are found by their place, and looked up by name."""

import hashlib
import json
import re

import pytest
from hatchling.builders.wheel import WheelBuilder

from promptkit import BuiltinPromptRegistry, PromptkitError, UnknownPrompt

from support import CHECKOUT

NAMES = ("anti-pattern", "architecture", "authoring", "component-usage", "navigation")
FIVE = [f"docs/{name}" for name in NAMES]
SECTIONS = ["Purpose", "Input Schema", "Generation Instructions", "Example", "Validation Criteria"]


def references(*folders):
    return [prompt.reference for prompt in BuiltinPromptRegistry.discover(*folders)]


@pytest.mark.parametrize("prompt", [*BuiltinPromptRegistry.discover()], ids=lambda p: p.name)
def test_each_builtin_has_the_five_sections_and_no_placeholder(prompt):
    assert re.findall(r"(?m)^## (.*)", prompt.text) == SECTIONS
    assert prompt.purpose.startswith("Test whether an agent")
    assert not re.search(r"\{\{|\{%|\$\{", prompt.text)


def test_a_reference_is_category_and_name_or_the_bare_name():
    registry = BuiltinPromptRegistry.discover()
    assert registry.get("navigation") is registry.get("docs/navigation")
    assert registry.get("navigation").text.startswith("# Navigation\n")


@pytest.mark.parametrize("reference", ["nope", "code/navigation", "/navigation", "docs/", ""])
def test_an_unknown_name_or_wrong_category_lists_the_valid_ones(reference):
    with pytest.raises(UnknownPrompt, match="Unknown builtin prompt") as caught:
        BuiltinPromptRegistry.discover().get(reference)
    assert ", ".join(FIVE) in str(caught.value)


def test_a_file_in_a_further_folder_is_all_that_a_prompt_needs(folder):
    skipped = ("sql/README.md", "sql/_draft.md", "_old/a.md", ".git/b.md", "sql/c.txt", "top.md")
    folder.write(dict.fromkeys(("sql/joins.md", "sql/deeper/d.md", *skipped), "Write cases."))
    assert references(folder.path, str(folder.path)) == [*FIVE, "sql/joins"]
    assert references() == FIVE


@pytest.mark.parametrize(
    "files", [["a/twin.md", "b/twin.md"], ["code/navigation.md"], ["docs/navigation.md"]]
)
def test_one_name_twice_is_a_collision(folder, files):
    folder.write(dict.fromkeys(files, "Write cases."))
    with pytest.raises(PromptkitError, match="Builtin prompt name collision") as caught:
        references(folder.path)
    assert all(str(folder / file) in str(caught.value) for file in files)


def test_a_missing_folder_is_an_error(folder):
    with pytest.raises(PromptkitError, match="typo: no such folder"):
        references(folder / "typo")


@pytest.mark.parametrize(
    ("text", "purpose"),
    [
        ("# A\n**Purpose**: Check joins.  \n", "Check joins."),
        ("\ufeff**Purpose:** Check joins.\r\n", "Check joins."),
        ("## Purpose\r\n\r\nCheck joins.\r\nMore.\r\n", "Check joins."),
        ("# A\r## Purpose\rCheck joins.\rMore.", "Check joins."),
        ("## Purpose\n\n## Example\n", ""),
    ],
)
def test_the_purpose_is_a_line_or_a_section(folder, text, purpose):
    registry = BuiltinPromptRegistry.discover(folder.write({"sql/joins.md": text}).path)
    assert registry.get("joins").purpose == purpose


def test_the_commands_need_no_project(folder):
    prompt = BuiltinPromptRegistry.discover().get("authoring")
    assert re.search(f"docs/authoring +{prompt.purpose}", folder.ok("builtins", "list").out)
    shown = folder.ok("builtins", "show", "authoring").data
    assert shown == (CHECKOUT / "promptkit/registry/prompts/docs/authoring.md").read_bytes()
    listed = folder.ok("builtins", "list", "--json").json["builtins"]
    assert listed[2]["sha256"] == hashlib.sha256(shown).hexdigest()
    assert folder.ok("builtins", "show", "authoring", "--json").json["text"] == prompt.text
    misspelt = folder.cli("builtins", "show", "navigaton")
    assert misspelt.code == 2
    assert "Did you mean 'docs/navigation'?" in misspelt.err


def test_a_zipped_wheel_lists_the_five_without_the_evals_code(folder):
    builder = WheelBuilder(str(CHECKOUT))
    (wheel,) = builder.build(directory=str(folder.path), versions=["standard"])
    command = "-X", "importtime", "-m", "promptkit", "builtins", "list", "--json"
    result = folder.python(*command, PYTHONPATH=wheel)
    assert [entry["reference"] for entry in result.json["builtins"]] == FIVE
    assert not re.search(r"promptkit\.evals|openai|anthropic", result.err)


def test_importing_promptkit_does_not_load_the_registry(folder):
    code = "import sys, json, promptkit; print(json.dumps([*sys.modules]))"
    assert "promptkit.registry" not in json.loads(folder.python("-c", code).out)
