"""Version 1 of proofs, and version 5 of the store.

The store also has a `worse` for "Refuse." in place of the seats' first text.
"""

import pytest

from evals.teams import gate
from release.fixtures import stored_project

AFTER = {"triage": "Route well.\n", "seats": "Seat well.\n", "spare": "Rest well.\n"}


def with_texts(project, texts):
    project.write({f"fragments/{name}.md": text for name, text in texts.items()})
    project.ok("pin", "update")
    return project


@pytest.fixture
def base(tmp_path):
    project = stored_project("proofs-v1", tmp_path)
    return with_texts(project, {n: text.replace(" well", "") for n, text in AFTER.items()}).commit()


def test_the_proofs_and_their_evidence_count(base):
    result = gate(with_texts(base, AFTER), "--evidence")
    assert result.out.endswith("Proved or accepted against main: seats, spare, triage.\n")


def test_a_stored_verdict_stands(base):
    result = base.write({"fragments/seats.md": "Refuse.\n"}).cli("prove", "--json").json
    assert (result["trials"], result["prompts"][0]["verdict"]) == (0, "worse")


def test_a_newer_proof_is_refused(base):
    with_texts(base, AFTER).replace("pins/proofs/spare.json", '"version": 1', '"version": 2')
    assert "has format version 2; this promptkit reads up to 1" in gate(base).err
    assert base.cli("prove", "--accept", "Again").code == 2
    assert '"version": 2' in base.read("pins/proofs/spare.json")
