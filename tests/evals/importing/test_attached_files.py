"""A context file that the user attached, and that no call read."""

import pytest

from evals.importing.recorded import as_json, assistant, export, imported, text, tool, user

MENTION = 'Called the Read tool with the following input: {"filePath":"/project/AGENTS.md"}'
EDIT = tool("edit", {"filePath": "/project/AGENTS.md"})


@pytest.mark.parametrize(
    "calls", [[EDIT], [tool("read", {"filePath": "/project/AGENTS.md"}), EDIT]]
)
def test_it_counts_as_read(project, calls):
    attached = (text(words, synthetic=True) for words in (MENTION, "1: teh notes"))
    session = export(user("Fix @AGENTS.md", *attached), assistant(*calls), assistant("Fixed."))
    project.write({"s.json": as_json(session)})
    trial = imported(project, "s.json", "--rules", "execution-balance")
    assert trial["outcome"] == "passed"
    assert [loaded["call"] for loaded in trial["context"]] == [1] * (len(calls) - 1)
