"""Storing a comparison or an ablation, with all that the dashboard shows of it."""

from collections.abc import Sequence
from typing import Any

import attrs

from promptkit.errors import Problem
from promptkit.evals.experiments.paired import Comparison, Decided, Side
from promptkit.evals.experiments.proposal import Ablation, Hint, Omission
from promptkit.evals.report import write_report
from promptkit.evals.results.runs import FORMAT_VERSION
from promptkit.evals.results.store import Store
from promptkit.evals.runner.plan import Plan

Row = dict[str, Any]

_MOST_PROBLEMS = 50
_CHANGES = ("tokens", "dollars", "time_ms")
_REACH = ("also_differ", "unreached")


def store_comparison(plan: Plan, result: Comparison) -> None:
    sides, rows = [result.baseline, result.candidate], [_comparison_row(result)]
    scope = "suite" if isinstance(result, Decided) else "tasks"
    own = {"kind": "compare", "scope": scope, "margin": result.margin, "proposal": None}
    stopped = result.stopped if isinstance(result, Decided) else None
    _store(plan, sides, rows, result.problems, own | {"stopped": stopped})


def store_ablation(plan: Plan, result: Ablation, margin: float) -> None:
    sides = [result.baseline, *(omission.comparison.candidate for omission in result.together)]
    rows = [*map(_hint_row, result.hints), *map(_omission_row, result.together)]
    # The search ends with the confirmation that passes.
    proposal = attrs.asdict(result.slimmer) | {"row": len(rows) - 1} if result.slimmer else None
    own = {"kind": "ablate", "scope": "suite", "margin": margin, "proposal": proposal}
    _store(plan, sides, rows, result.problems, own | {"stopped": result.stopped})


def _store(
    plan: Plan, sides: Sequence[Side], rows: Sequence[Row], problems: Sequence[Problem], own: Row
) -> None:
    """Store it and write the dashboard. The first of `sides` is the baseline."""
    with Store.open(plan.root, create=False) as store:
        baseline = store.run(sides[0].run or 0)
    analysis = {
        "version": FORMAT_VERSION,
        **own,
        "started_at": baseline.started_at,
        "profile": baseline.profile,
        "variant": baseline.variant,
        "baseline": sides[0].label,
        "model": ", ".join(dict.fromkeys(side.model for side in sides)),
        "scripted": any(side.scripted for side in sides),
        "confidence": rows[-1]["confidence"] if rows else None,
        "tests": len(plan.cases),
        "runs": [side.run for side in sides],
        "rows": rows,
        "problems": [
            {"severity": problem.severity, "message": problem.headline, "remedy": problem.remedy}
            for problem in problems[:_MOST_PROBLEMS]
        ],
    }
    with Store.open(plan.root) as store:
        store.add_analysis(analysis)
    write_report(plan.root)


def _comparison_row(result: Comparison) -> Row:
    fields = attrs.asdict(result)
    shown = "difference", "low", "high", "confidence", "verdict", "flipped", *_CHANGES, *_REACH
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


def _omission_row(omission: Omission) -> Row:
    own = {"role": "joint", "verdict": omission.verdict, "packs": omission.packs}
    return _comparison_row(omission.comparison) | own | {"bytes": omission.size}


def _hint_row(hint: Hint) -> Row:
    return {
        **dict.fromkeys(("confidence", "flipped", "sequential", *_CHANGES, *_REACH)),
        **attrs.asdict(hint, filter=attrs.filters.exclude("pack", "size")),
        "label": f"without {hint.pack}",
        "role": "screen",
        "ok": False,
        "complete": True,
        "runs": [],
        "packs": [hint.pack],
        "bytes": hint.size,
    }
