"""Storing a comparison or an ablation, with all that the dashboard shows of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import attrs

from promptkit.errors import Problem
from promptkit.evals.experiments.paired import Comparison, Decided, Side
from promptkit.evals.experiments.proposal import Slimmer
from promptkit.evals.report import write_report
from promptkit.evals.results.analyses import FORMAT_VERSION
from promptkit.evals.results.runs import Run
from promptkit.evals.results.store import Store

Row = dict[str, Any]

_MOST_PROBLEMS = 50


def comparison_row(result: Comparison) -> Row:
    fields = attrs.asdict(result)
    shown = "difference", "low", "high", "confidence", "verdict", "tokens", "time_ms", "flipped"
    own = [name for name in fields if name not in attrs.fields_dict(Comparison)]
    return {
        "label": result.candidate.label,
        "role": "comparison",
        **{name: fields[name] for name in shown},
        "ok": result.ok,
        "complete": result.complete,
        "runs": [result.baseline.run, result.candidate.run],
        "packs": [],
        "bytes": None,
        "sequential": {name: fields[name] for name in own} if isinstance(result, Decided) else None,
    }


def store_analysis(
    root: Path,
    kind: Literal["compare", "ablate"],
    baseline: Run,
    sides: Sequence[Side],
    rows: Sequence[Row],
    *,
    margin: float,
    tests: int,
    problems: Sequence[Problem],
    scope: Literal["tasks", "suite"] = "tasks",
    slimmer: Slimmer | None = None,
) -> None:
    """Store it and write the dashboard. The first of `sides` is that of `baseline`."""
    proposal = None
    if slimmer:
        gone = {*slimmer.omitted, *slimmer.omitted_tools}
        tested = max(n for n, row in enumerate(rows) if row["ok"] and set(row["packs"]) == gone)
        proposal = attrs.asdict(slimmer) | {"row": tested}
    analysis = {
        "version": FORMAT_VERSION,
        "kind": kind,
        "scope": scope,
        "started_at": baseline.started_at,
        "profile": baseline.profile,
        "variant": baseline.variant,
        "baseline": sides[0].label,
        "model": ", ".join(dict.fromkeys(side.model for side in sides)),
        "scripted": any(side.scripted for side in sides),
        "margin": margin,
        "confidence": rows[-1]["confidence"] if rows else None,
        "tests": tests,
        "runs": [side.run for side in sides],
        "rows": rows,
        "proposal": proposal,
        "problems": [
            {"severity": problem.severity, "message": problem.headline, "remedy": problem.remedy}
            for problem in problems[:_MOST_PROBLEMS]
        ],
    }
    with Store.open(root) as store:
        store.add_analysis(analysis)
    write_report(root)
