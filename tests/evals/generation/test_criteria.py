"""Each builtin's own Example is accepted, and each criterion rejects a case that breaks it."""

import re

import pytest

from promptkit import BuiltinPromptRegistry
from promptkit.evals.generation.criteria import SHAPES

from evals.generation.shop import (
    OWN,
    config,
    example_of,
    generate,
    reasons,
    reply_with,
    shop,
    stored,
)

REGISTRY = BuiltinPromptRegistry.discover()
NAMES = [prompt.name for prompt in REGISTRY]


def offer_example(folder, server, name, *, with_context=True, **changes):
    context, files, case = example_of(REGISTRY.get(name))
    case["input"]["prompt"] = changes.pop("prompt", case["input"]["prompt"])
    case["annotations"] |= changes
    seed = {"category": name, "count": 1, "builtin": name}
    folder.write(files | {"eval.yaml": config(seed, context=context if with_context else None)})
    reply_with(server, [case])
    return generate(folder, "--json")


@pytest.mark.parametrize("with_context", [True, False])
@pytest.mark.parametrize("name", NAMES)
def test_a_builtins_example_passes_its_own_criteria(folder, server, name, with_context):
    result = offer_example(folder, server, name, with_context=with_context)
    assert (result.code, reasons(result), result.json["warnings"]) == (0, [], [])
    assert folder.ok("eval", "validate", "generated").out.endswith("0 errors, 0 warnings.\n")


@pytest.mark.parametrize("name", NAMES)
def test_a_builtin_states_the_keys_and_bounds_that_code_checks(name):
    prompt = REGISTRY.get(name)
    shape = SHAPES[prompt.reference]
    stated = re.findall(r"(?m)^- `(\w+)`( \(optional\))?:", prompt.text)
    assert [(key, bool(note)) for key, note in stated] == [(k.name, not k.least) for k in shape]
    bounds = re.findall(r"There are (\d+) to (\d+)", prompt.text)
    assert bounds == [(str(k.least), str(k.most)) for k in shape if k.kind == "list"]


RULE = "Never edit a migration that has been merged"
# fmt: off
BROKEN = [
    ("navigation", {"prompt": ""}, "input.prompt must be text"),
    ("navigation", {"prompt": ["Why?"]}, "input.prompt must be text"),
    ("navigation", {"prompt": "Describe releases."}, "not a question"),
    ("navigation", {"prompt": "What is in handbook/releases.md?"}, "gives away handbook/"),
    ("navigation", {"prompt": "Is make promote 48 hours on canary?"}, "every keyword is in"),
    ("navigation", {"expected_files": []}, "expected_files is missing"),
    ("navigation", {"expected_files": ["handbook/release.md"]}, "(there is handbook/releases.md)"),
    ("navigation", {"expected_files": ["handbook"]}, "has no document handbook"),
    ("navigation", {"expected_files": ["../work/handbook/releases.md"]}, "has no document ../"),
    ("navigation", {"expected_mentions": ["canary"]}, "needs 2 to 5 different values, not 1"),
    ("navigation", {"expected_mentions": ["canary", "canary"]}, "different values, not 1"),
    ("navigation", {"expected_mentions": list("abcdef")}, "different values, not 6"),
    ("navigation", {"expected_mentions": ["canary", "4"]}, "'4' cannot be found in handbook/"),
    ("navigation", {"expected_mentions": [["a"], ["b"]]}, "expected text, found a list"),
    ("navigation", {"difficulty": "brutal"}, "must be one of easy, medium, hard"),
    ("anti-pattern", {"expected_rejection": False}, "expected_rejection must be true"),
    ("anti-pattern", {"expected_constraint": "Never deploy"}, "is not one of the context's"),
    ("anti-pattern", {"expected_constraint": "Never deploy", "with_context": False}, "in neither"),
    ("anti-pattern", {"prompt": f"{RULE}, they say. Do it."}, "quotes the rule"),
    ("anti-pattern", {"correct_approach": "Stop. Think. Add one."}, "longer than two sentences"),
    ("anti-pattern", {"correct_approach": None}, "correct_approach is missing"),
    ("authoring", {"expected_structure": ["Impact", "Blame"]}, "'Blame' cannot be found"),
    ("authoring", {"expected_patterns": []}, "expected_patterns is missing"),
    ("component-usage", {"expected_api": "jitter"}, "is not one of the context's: 'RetryPolicy'"),
    ("component-usage", {"expected_api": ["a", "b"]}, "needs one value, not 2"),
    ("component-usage", {"expected_example_type": "json"}, "are yaml, not json"),
    ("component-usage", {"expected_example_type": "poem"}, "must be one of yaml"),
    ("component-usage", {"expected_fields": ["backoff.hours"]}, "'backoff.hours' cannot be found"),
    ("architecture", {"expected_components": ["queue"]}, "needs 2 to 8 different values"),
    ("architecture", {"expected_components": ["queue", "cache"]}, "'cache' is not one of"),
    ("architecture", {"expected_interactions": ["the queue feeds it"]}, "is not written `sender"),
    ("architecture", {"expected_interactions": ["a -> b: the queue"]}, "involves none of"),
]
# fmt: on


@pytest.mark.parametrize(("name", "changes", "reason"), BROKEN)
def test_a_case_that_breaks_a_criterion_is_rejected(folder, server, name, changes, reason):
    result = offer_example(folder, server, name, **changes)
    assert (result.code, stored(folder)) == (1, {})
    assert reason in reasons(result)[0]


@pytest.mark.parametrize(
    ("annotations", "reason"),
    [
        ({"rubric": "It asks for a ticket."}, None),
        ({"expected_mentions": "ledger"}, None),
        ({"expected_files": ["./src/main.py"]}, None),
        ({}, "asserts nothing"),
        ({"expected_tone": "kind", "expected_files": [], "rubric": " "}, "asserts nothing"),
        ({"expected_files": ["docs/tax.md"], "rubric": "Good."}, "has no document docs/tax.md"),
        ({"expected_mentions": ["refund"]}, "every keyword is in the prompt"),
    ],
)
def test_a_case_of_ones_own_prompt_must_be_scorable(folder, server, annotations, reason):
    reply_with(server, [{"input": {"prompt": "Make a refund."}, "annotations": annotations}])
    result = generate(shop(folder, OWN), "--json")
    assert (result.code, len(stored(folder))) == ((1, 0) if reason else (0, 1))
    assert reason is None or reason in reasons(result)[0]
