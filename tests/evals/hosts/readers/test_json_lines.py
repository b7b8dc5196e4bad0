"""Only a damaged message refuses a file."""

import pytest

from evals.importing.recorded import (
    UNASKED_WRITE,
    as_json,
    as_lines,
    gaps,
    imported,
    outline,
    replies,
    says,
)

FIRST, SECOND = as_lines(says("Hé"), replies("Hello.")).encode().splitlines(keepends=True)
WHOLE = ["user: Hé", "assistant: Hello."]


def judged(project, content):
    project.write({"s.jsonl": content, "evals/eval.yaml": "rules: []\n"})
    return project.cli("eval", "import", "s.jsonl", "--rules", "approval-gate", "--json")


@pytest.mark.parametrize(
    "line",
    [
        b"\0" * 300,
        b"[]",
        b"null",
        b"Warning: no stdin",
        b'{"type": 5, "uuid": [], "message": 7, "timestamp": "soon"}',
        b'{"type": "attachment", "attachment": "none", "cwd": 3}',
        b'{"type": "queue-operation", "operation": "remove", "content": 1}',
        b'{"type": "ai-title", "aiTitle": {}}',
        b'{"type":"progress","data":{"type":"bash_progress","output":"caf\xc3',
        b'{"type":"api-request-blob","message":{"role":"user","content":"Cut o',
    ],
)
def test_a_line_without_a_message_changes_nothing_wherever_it_stands(project, line):
    outcome = judged(project, (line + b"\n").join((b"", FIRST, SECOND, b"")))
    assert (outcome.code, outline(outcome.json)) == (0, WHOLE)


@pytest.mark.parametrize("between", [b"", b"\0\0", b"\r", b"\xef\xbb\xbf"])
def test_two_records_on_a_line_are_both_read(project, between):
    assert outline(judged(project, FIRST.strip() + between + SECOND).json) == WHOLE


def test_a_line_that_may_have_held_a_message_gives_no_verdict(project):
    outcome = judged(project, FIRST + b'{"parentUuid": "u0", "isSide\n' + SECOND)
    assert (outcome.code, outline(outcome.json)) == (2, WHOLE)
    assert "may have held a message: line 2" in gaps(outcome.json)


@pytest.mark.parametrize("line", [FIRST[:-9], b'{"type":"summary","summ' + FIRST])
def test_a_damaged_message_is_refused(project, line):
    outcome = judged(project, FIRST + line + b"\n" + SECOND)
    assert (outcome.code, "s.jsonl:2: " in outcome.err) == (2, True)


def test_what_powershell_redirected_is_read(project):
    assert outline(judged(project, (FIRST + SECOND).decode().encode("utf-16")).json) == WHOLE
    project.write({"s.json": as_json(UNASKED_WRITE).encode("utf-16")})
    assert outline(imported(project, "s.json"))[0] == "user: Create bye.py"
