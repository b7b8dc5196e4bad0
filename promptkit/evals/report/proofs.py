"""The verdicts of `prove`, from the store and from pins/proofs/."""

import json
from contextlib import suppress
from datetime import datetime
from typing import Any

import attrs

from promptkit.errors import PromptkitError
from promptkit.evals.results.store import Store
from promptkit.evidence.proofs import Proof, proved_names, read_proof
from promptkit.files.tree import Tree

MOST_PROOFS = 100


def list_proofs(tree: Tree, store: Store) -> list[dict[str, Any]]:
    """The store's latest and every readable one in pins/proofs/, oldest first."""
    held, rows = _readable(tree), []
    for time, proof in reversed(store.proofs(most=MOST_PROOFS)):
        rows.append(_row(proof, time) | {"in_pins": proof in held})
        held = [other for other in held if other != proof]
    rows += (_row(proof, None) | {"in_pins": True} for proof in held)
    rows.reverse()  # Verdicts of one millisecond keep their order.
    return sorted(rows, key=lambda row: row["judged_at"] or row["tested_at"] or "")


def _readable(tree: Tree) -> list[Proof]:
    names, proofs = [], []
    with suppress(PromptkitError):
        names = sorted(proved_names(tree))
    for name in names:
        with suppress(PromptkitError, ValueError):
            if proof := read_proof(tree, name):
                # Raises for a NaN or a bad date, either of which would stop the page's script.
                json.dumps(_row(proof, None), allow_nan=False)
                proofs.append(proof)
    return proofs


def _row(proof: Proof, judged_at: str | None) -> dict[str, Any]:
    """With the figures of only those agents that saw the change."""
    results = [
        {
            "agent": result.agent,
            "model": result.record.model,
            "pass_rate": result.record.pass_rate,
            "contrast": result.contrast and attrs.asdict(result.contrast),
        }
        for result in proof.tested_by
    ]
    times = (datetime.fromisoformat(each.record.recorded_at).isoformat() for each in proof.results)
    when = {"judged_at": judged_at, "tested_at": max(times, default=None)}
    own = attrs.asdict(proof, recurse=False)
    return own | when | {"ok": proof.ok, "results": results}
