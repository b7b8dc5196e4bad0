"""Small builders for transcripts, and for the tests that score them."""

import itertools
import json

import attrs

from promptkit.cases.case_files import read_case
from promptkit.evals.scoring import score
from promptkit.evals.transcript import Message, ToolCall, Transcript

_ids = itertools.count(1)


def user(text):
    return Message(role="user", text=text)


def agent(text):
    return Message(role="assistant", text=text)


def call(tool, arguments=None, **fields):
    fields = {"id": f"call-{next(_ids)}", "status": "ok"} | fields
    return ToolCall(tool=tool, arguments=arguments or {}, **fields)


def read(path, **fields):
    return call("read", {"filePath": path}, paths=(path,), **fields)


def write(path, **fields):
    return call("write", {"filePath": path}, paths=(path,), **fields)


def edit(path, **fields):
    return call("edit", {"filePath": path}, paths=(path,), **fields)


def bash(command, output="", exit_code=0, **fields):
    fields = {"status": "failed" if exit_code else "ok"} | fields
    return call("bash", {"command": command}, output=output, exit_code=exit_code, **fields)


def task(*events, subagent="coder", **fields):
    """A task call followed by its sub-conversation, to be unpacked among other events."""
    delegation = call("task", {"subagent_type": subagent}, **fields)
    return [delegation, *(attrs.evolve(e, parent=e.parent or delegation.id) for e in events)]


def transcript(*events, **fields):
    return Transcript(events=events, **fields)


def case(**keys):
    """The test that a file with these keys gives."""
    keys = keys if "prompts" in keys else {"prompt": "Do the work."} | keys
    return read_case(json.dumps(keys), "test.yaml", "test.yaml")


def keeping(rule, **entry):
    """A test that names the rule. Its check always holds, and lets it name one that only warns."""
    expected = [{"rule": rule, "shouldViolate": False} | entry]
    return case(expectedViolations=expected, behavior={"mustNotUseTools": ["lsp"]})


def violations(rule, *events, test=None):
    """What one rule finds in these events, as (type, event) pairs."""
    result = score(test or keeping(rule), transcript(*events))
    assert result.error is None
    return [(finding.type, finding.event) for finding in result.findings if finding.rule == rule]
