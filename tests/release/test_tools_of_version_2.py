"""What was pinned and recorded for tools under version 2 of the lockfile.

It counts for as long as a model is sent the same bytes. The replies came from a loopback mock.
"""

import json

import pytest

import promptkit

from release.fixtures import stored_project

LOCK = "pins/promptkit.lock"


@pytest.fixture
def stored(tmp_path):
    return stored_project("tools-v2", tmp_path)


def parameters(project, name):
    return [
        *promptkit.load(name, root=project.path).tools.anthropic()[0]["input_schema"]["properties"]
    ]


def is_reused(project, name):
    options = ("--profile", name, "--model", "script/evals/script.yaml", "--reuse", "--json")
    return project.ok("eval", "run", *options).json["summary"]["reused"] == 1


def stale(project):
    problems = project.cli("pin", "verify", "--evidence", "--json").json["problems"]
    return {problem["message"].partition(":")[0] for problem in problems}


@pytest.mark.parametrize("name", ["annotated", "unsorted"])
def test_each_prompt_is_loaded_as_it_was_pinned(stored, name):
    stored.ok("pin", "verify")
    prompt = promptkit.load(name, root=stored.path)
    export = json.loads(stored.read(f"out/{name}.json"))
    assert prompt.fingerprint == export["fingerprint"]
    assert json.dumps(prompt.tools) == json.dumps(export["tools"])
    file = json.loads(stored.read(f"fragments/{name}.json"))
    assert prompt.tools.differences(file if isinstance(file, list) else file["tools"]) == []
    assert (is_reused(stored, name), name in stale(stored)) == (True, False)


def test_results_for_a_tool_whose_options_were_not_sent_do_not_count(stored):
    assert (is_reused(stored, "strict"), stale(stored)) == (False, {"strict"})


def test_an_update_pins_the_whole_definitions_and_moves_no_prompt(stored):
    stored.replace("fragments/annotated.json", '"Find"', '"Look up"')
    result = stored.ok("pin", "update")
    assert result.out == "Wrote out/unsorted.json\nWrote pins/promptkit.lock\n"
    assert "has format version 3" in result.err
    assert stored.ok("pin", "update").out == "Nothing to update.\n"
    stored.replace("fragments/annotated.json", "true", "false")
    assert "annotations.readOnlyHint was changed" in stored.cli("pin", "verify").out


def test_only_results_for_another_order_of_parameters_end_with_the_update(stored):
    fingerprint = json.loads(stored.commit().read("out/unsorted.json"))["fingerprint"]
    assert parameters(stored, "unsorted") == ["id", "reason"]
    assert "unsorted: tool parameters are now sent in the order" in stored.ok("pin", "update").err
    assert parameters(stored, "unsorted") == ["reason", "id"]
    assert (is_reused(stored, "annotated"), is_reused(stored, "unsorted")) == (True, False)
    assert stale(stored) == {"strict", "unsorted"}
    assert [prompt["name"] for prompt in stored.ok("diff", "--json").json["changed"]] == [
        "unsorted"
    ]
    assert "unsorted: not pinned now" in stored.commit().ok("pin", "which", fingerprint).out
    old = stored.ok("assemble", "HEAD~1:unsorted", "--locked", "--json").json
    assert old["fingerprint"] == fingerprint


def test_updating_one_prompt_leaves_the_others_as_they_were_pinned(stored):
    stored.write({"profiles/twin.yaml": "extends: unsorted\n"}).ok("pin", "update", "twin")
    assert parameters(stored, "twin") == ["reason", "id"]
    assert parameters(stored, "unsorted") == ["id", "reason"]
    stored.ok("pin", "verify")


def test_drift_from_such_a_pin_names_only_what_it_covered(stored):
    stored.replace("fragments/annotated.json", "Find an", "Fetch an")
    (cause,) = promptkit.Project.open(stored.path).verify().changes
    assert cause.notes == ("tool find: description was changed",)
