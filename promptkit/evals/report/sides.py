"""The two sides of a comparison: what each one ran, and which of its trials the verdict counts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from promptkit.evals.report.standings import measure
from promptkit.evals.results.runs import Run, Trial

Row = dict[str, Any]

_SET_UP = (
    *("prompt_sha256", "settings_sha256", "tools_sha256", "fingerprint"),
    *("model", "scripted", "harness"),
)


def runs_of(row: Row, runs: Mapping[int, Run]) -> list[Run]:
    """The baseline's run and the candidate's, or none unless both are known."""
    found = [runs[run] for run in row["runs"] if run in runs]
    return found if len(found) == 2 else []


def counted(row: Row, runs: Mapping[int, Run]) -> list[Run]:
    """The row's runs, with only the trials of judged rounds if it was decided in rounds.

    Such a run also holds reruns of the tests that looked broken, trials that erred and were
    run again, and any unfinished round. A trial's `repeat` is its place among its test's.
    """
    sides, sequential = runs_of(row, runs), row["sequential"]
    if not (sides and sequential):
        return sides
    slots = [{(trial.test, trial.repeat): trial for trial in run.trials} for run in sides]
    before, after = (Counter(test for test, _ in side) for side in slots)
    # With many stored trials, a round takes several of each test for the baseline.
    surplus = min((before[test] - after[test] for test in before), default=0)
    rounds = sequential["rounds"]
    limits = rounds + max(surplus, 0) * bool(sequential["stored"] and rounds), rounds
    judged = [
        tuple(trial for trial in side.values() if trial.repeat <= limit)
        for side, limit in zip(slots, limits, strict=True)
    ]
    return [
        attrs.evolve(run, trials=trials, planned=len(trials))
        for run, trials in zip(sides, judged, strict=True)
    ]


def counted_runs(analyses: Iterable[Row], runs: Mapping[int, Run]) -> dict[int, Run]:
    """Each run as its latest analysis counts it. One that is resumed adds to the same runs."""
    rows = (row for analysis in analyses for row in analysis["rows"] if row["sequential"])
    return {**runs, **{run.id: run for row in rows for run in counted(row, runs)}}


def with_sides(row: Row, carried: Mapping[int, Run], stored: Mapping[int, Run]) -> Row:
    """The row with its `sides`. Only the `carried` runs have trials, and so figures."""
    sides = [
        {
            "run": run.id,
            **{name: getattr(run, name) for name in _SET_UP},
            "measures": None,
            "flipped": [],
        }
        for run in runs_of(row, stored)
    ]
    for side, run, part in zip(sides, runs_of(row, carried), counted(row, carried), strict=False):
        by_test = run.by_test()
        side["measures"] = attrs.asdict(measure(run, part))
        side["flipped"] = [_tally(by_test.get(flip["test"], [])) for flip in row["flipped"] or ()]
    return row | {"sides": sides}


def _tally(trials: Sequence[Trial]) -> dict[str, int]:
    """A flipped test in a whole run. The flip itself counts only the pairs that were compared."""
    return {"passed": sum(trial.outcome == "passed" for trial in trials), "trials": len(trials)}
