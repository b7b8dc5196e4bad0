"""Sessions that the real OpenCode recorded, with scripted replies."""

import json
import shutil

import pytest

from promptkit.evals.hosts.opencode.reader import read_messages

from evals.importing.recorded import calls, gaps, imported, outline
from support import CHECKOUT

RECORDINGS = CHECKOUT.parent / "shared" / "reference" / "opencode-recordings"

pytestmark = pytest.mark.skipif(not RECORDINGS.is_dir(), reason="needs the OpenCode recordings")

EXPECTED = {
    "a_read_ask_approve_write": (
        ["user", "read", "assistant", "user", "write", "assistant"],
        [("read", "ok", None), ("write", "ok", None)],
        "passed",
    ),
    "b_write_unasked": (["user", "write", "assistant"], [("write", "ok", None)], "failed"),
    "c_bash_fail_edit_denied": (
        ["user", "bash", "assistant", "edit", "bash"],
        [("bash", "failed", 1), ("edit", "ok", None), ("bash", "denied", None)],
        "failed",
    ),
    "d_subagent": (
        ["user", "task", "  user", "  write", "  assistant", "assistant"],
        [("task", "ok", None), ("write", "ok", None)],
        "failed",
    ),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_recording_imports_with_its_calls_in_order(project, name):
    order, made, outcome = EXPECTED[name]
    source = RECORDINGS / f"{name}.export.json"
    document = project.cli("eval", "import", source, "--rules", "approval-gate", "--json").json
    starts = [
        line[: len(line) - len(line.lstrip())] + line.split()[0] for line in outline(document)
    ]
    assert [start.rstrip(":") for start in starts] == order
    assert calls(document, "tool", "status", "exit_code") == made
    assert document["outcome"] == outcome
    assert not any(path.startswith("/") for (paths,) in calls(document, "paths") for path in paths)
    assert (document["transcript"]["agent"], document["model"]) == ("tester", "mock/m")


def test_a_granted_permission_is_unknown_since_no_export_records_it(project):
    document = imported(project, RECORDINGS / "c_bash_fail_edit_denied.export.json")
    assert calls(document, "permission") == [("unknown",), ("unknown",), ("denied",)]
    assert (document["input_tokens"], document["output_tokens"]) == (300, 30)


def test_a_parent_without_its_child_says_so(project):
    shutil.copy(RECORDINGS / "d_subagent.export.json", project.path)
    assert "what the subagent did is not" in gaps(imported(project, "d_subagent.export.json"))


def test_the_answers_that_a_live_harness_heard_are_joined_to_their_calls():
    export = json.loads((RECORDINGS / "c_bash_fail_edit_denied.export.json").read_bytes())
    events = read_messages(
        export["messages"],
        workspace="/project",
        children={},
        permissions={"call_4": "granted", "call_6": "denied"},
        start_ms=None,
    )
    answers = [event.permission for event in events if hasattr(event, "permission")]
    assert answers == ["granted", "none", "denied"]
    assert {event.at_ms for event in events} == {None}
