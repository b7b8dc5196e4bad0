import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import promptkit.evals
from promptkit.evals.results.store import Store

from evals.experiments.lab import analyses, answering, build
from servers import Reply

FIXTURES = Path(__file__).parents[2] / "fixtures/analyses"


def test_the_proposal_is_stored_with_its_saving(folder, server):
    lab = build(folder, tests=12)
    server.answer = answering(
        lambda packs, n: Reply("yes" if {"a", "b"} <= packs else "no", input_tokens=40 * len(packs))
    )
    slimmer = promptkit.evals.ablate(root=lab.path, margin=0.4, decide=True).slimmer
    (stored,) = analyses(lab)
    assert (slimmer.saved_bytes, slimmer.saved_tokens) == (29, 40)
    assert (stored["proposal"]["yaml"], stored["proposal"]["saved_tokens"]) == (slimmer.yaml, 40)
    assert stored["rows"][stored["proposal"]["row"]]["packs"] == ["c"]


@pytest.mark.parametrize(("version", "screens"), [("1", 4), ("2", 4), ("2-rounds", 10)])
def test_every_version_opens_whole_with_the_keys_of_a_new_one(folder, server, version, screens):
    lab = build(folder, tests=1)
    server.answer = lambda request: "yes"
    records = json.loads((FIXTURES / f"v{version}.json").read_text())
    with Store.open(lab.path) as store:
        for record in records:
            store.add_analysis(record)
    promptkit.evals.compare("main", "lean", root=lab.path)
    *opened, new = analyses(lab)
    for record, found in zip(records, opened, strict=True):
        assert found.keys() == new.keys()
        assert found.items() >= (record | {"rows": found["rows"]}).items()
        for row, found_row in zip(record["rows"], found["rows"], strict=True):
            assert found_row.keys() == new["rows"][0].keys()
            assert found_row.items() >= row.items()
    assert [row["role"] for row in opened[1]["rows"]] == ["screen"] * screens + ["joint"]


def test_a_series_that_an_earlier_release_left_half_way_is_resumed(tmp_path):
    root = shutil.copytree(FIXTURES.parent / "series-v2", tmp_path / "project")
    (root / "evals/results").mkdir()
    with closing(sqlite3.connect(root / "evals/results/trials.sqlite")) as store:
        store.executescript((root / "store.sql").read_text("utf-8"))

    compared = promptkit.evals.compare("main", "lean", root=root, decide=True, margin=0.5)
    assert (compared.ok, compared.candidate.run, compared.candidate.reused) == (True, 2, 1)
    ablated = promptkit.evals.ablate(root=root, decide=True, margin=0.9)
    (confirmed,) = ablated.together
    assert (confirmed.verdict, confirmed.comparison.candidate.reused) == ("drop", 1)
