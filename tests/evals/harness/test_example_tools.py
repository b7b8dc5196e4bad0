"""The example's data-qa: its SQL tool, and its questions."""

import csv
import json
import runpy
import sys

import pytest
from mcp.server.mcpserver.exceptions import ToolError

from promptkit.evals.models.endpoints import read_script

from support import CHECKOUT


@pytest.fixture
def run_sql(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["sql_server.py", str(CHECKOUT / "evals/warehouse.sql")])
    return runpy.run_path(str(CHECKOUT / "evals/sql_server.py"))["run_sql"]


def test_every_expected_answer_is_what_its_query_returns(run_sql):
    script = read_script((CHECKOUT / "evals/script.yaml").read_text("utf-8"), "script.yaml")
    queries = {when: replies[0].calls[0].arguments for when, replies in script.conversations}
    rows = [
        *csv.DictReader(
            (CHECKOUT / "evals/tests/warehouse-questions.csv").read_text("utf-8").splitlines()
        )
    ]
    assert len(rows) >= 20
    for row in rows:
        assert json.loads(run_sql(**queries[row["question"]]))["rows"] == [[float(row["answer"])]]


@pytest.mark.parametrize(
    "query",
    [
        "delete from orders",
        "pragma query_only = off",
        "attach '{file}' as a",
        "vacuum into '{file}'",
    ],
)
def test_the_tool_only_reads(run_sql, tmp_path, query):
    with pytest.raises(ToolError, match="authoriz"):
        run_sql(query.format(file=tmp_path / "copy.db"))
    assert not (tmp_path / "copy.db").exists()
