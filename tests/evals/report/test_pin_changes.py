"""What the page is given of a pin change, on real git histories."""

import json
import re
import subprocess

import pytest

from promptkit.evals.report import write_report
from promptkit.evals.report.pin_changes import CACHE

from evals.report.shop import commit, open_shop

CORE = "fragments/core.md"


@pytest.fixture
def shop(folder, server):
    run(open_shop(folder))
    return folder


def run(project):
    """The server gives no test the answer that it wants."""
    result = project.cli("eval", "run", "--pattern", "t00*")
    assert result.code == 1, result.out + result.err


def changes(project):
    page = write_report(project.path).read_text("utf-8")
    return json.loads(re.search('"application/json">(.*)</script>', page)[1])["changes"]


def test_an_edit_gets_its_commit_later_and_is_then_never_traced_again(shop, monkeypatch):
    run(shop.append(CORE, "Be brief.\n"))
    (change,) = changes(shop).values()
    assert (change["commit"], "+Be brief." in change["edits"][0]["diff"]) == (None, True)
    commit(shop, "Ask for brevity")
    assert changes(shop)["1-2"]["commit"]["subject"] == "Ask for brevity"
    monkeypatch.setattr(subprocess, "Popen", None)
    assert changes(shop)["1-2"]["edits"] == change["edits"]


def test_a_revert_names_its_own_commit_and_a_damaged_cache_is_rebuilt(shop):
    original = shop.read(CORE)
    for subject, text in (("Edit", "Other.\n"), ("Revert", original)):
        commit(shop.write({CORE: text}), subject)
        run(shop)
    found = changes(shop.write({CACHE: "[1"}))
    assert [found[step]["commit"]["subject"] for step in ("1-2", "2-3")] == ["Edit", "Revert"]


def test_bytes_that_were_never_committed_give_no_diff(shop):
    for line in ("One.\n", "Two.\n"):
        run(shop.append(CORE, line))
    assert [bool(changes(shop)[step]["edits"]) for step in ("1-2", "2-3")] == [True, False]


def test_a_change_of_tools_is_a_change(shop):
    shop.append("profiles/shop.yaml", "tool_schemas: tools.json\n")
    shop.append("evals/eval.yaml", "tool_results: {find: Nothing.}\n")
    for description in ("Find one.", "Find all."):
        tool = {"name": "find", "description": description, "input_schema": {"type": "object"}}
        commit(shop.write({"fragments/tools.json": json.dumps([tool])}), description)
        run(shop)
    (group,) = shop.ok("eval", "report", "--json").json["results"]
    assert [p["change"] for p in group["standings"][0]["trend"]] == [None, "tools", "tools"]
    assert "Find all." in changes(shop)["2-3"]["edits"][0]["diff"]
