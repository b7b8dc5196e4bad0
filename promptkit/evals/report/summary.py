"""All that a report concludes from the store. The page and the table only lay it out."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from promptkit.evals.report.per_test import (
    FailingTest,
    FlakyTest,
    Regression,
    current_tests,
    find_failing,
    find_flaky,
)
from promptkit.evals.report.pin_changes import Step, TracedChange, Tracer, latest_steps
from promptkit.evals.report.present import find_pinned, is_removed, removed_tests
from promptkit.evals.report.rankings import Ranking, rank_variants
from promptkit.evals.report.sides import counted_runs, runs_of, with_sides
from promptkit.evals.report.standings import (
    Group,
    Measures,
    Standing,
    change_between,
    find_standings,
    group_by_tests,
    measure,
)
from promptkit.evals.report.versions import Versions
from promptkit.evals.report.window import MOST_RUNS, read_window
from promptkit.evals.results.analyses import upgraded
from promptkit.evals.results.runs import Run
from promptkit.evals.results.store import Size, Store

FORMAT_VERSION = 1
MOST_ANALYSES = 50


@attrs.frozen(kw_only=True)
class Report:
    """Runs are oldest first, and each mapping is by their id."""

    runs: list[Run]
    counted: Mapping[int, Run]
    """Each run without its extra trials."""
    measures: Mapping[int, Measures]
    pinned_now: Mapping[int, bool | None]
    """Whether the lockfile pins today what the run tested. None if it cannot be read."""
    removed_runs: set[int]
    """Those of prompts that the project no longer has. They are no results."""
    removed_tests: set[str]
    results: list[Group]
    rankings: list[Ranking]
    failing: list[FailingTest]
    regressions: list[Regression]
    flaky: list[FlakyTest]
    analyses: list[dict[str, Any]]
    changes: dict[str, TracedChange]
    """What differs between two runs, under their ids, as in `3-7`."""
    left_out: Size

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON without the trials, in which everything else names a run by its id."""
        return {
            "version": FORMAT_VERSION,
            "runs": [self._run(run) for run in self.runs],
            "results": [
                {
                    "suites": group.suites,
                    "tests": group.tests,
                    "first_test": group.first_test,
                    "part_of": group.part_of,
                    "standings": [_standing(standing) for standing in group.standings],
                }
                for group in self.results
            ],
            "rankings": [
                {
                    "best": [run.id for run in ranking.best],
                    "others": [run.id for run in ranking.others],
                    "missing": [run.id for run in ranking.missing],
                    "clear": ranking.clear,
                    "doubt": ranking.doubt,
                }
                for ranking in self.rankings
            ],
            "failing": [attrs.asdict(test) for test in self.failing],
            "regressions": [attrs.asdict(regression) for regression in self.regressions],
            "flaky": [attrs.asdict(test) for test in self.flaky],
            "removed_tests": sorted(self.removed_tests),
            "analyses": self.analyses,
            "changes": {name: attrs.asdict(change) for name, change in self.changes.items()},
            "left_out": self.left_out._asdict(),
        }

    def _run(self, run: Run) -> dict[str, Any]:
        fields = attrs.asdict(run, filter=attrs.filters.exclude("trials"))
        more = {
            "pinned_now": self.pinned_now[run.id],
            "removed": run.id in self.removed_runs,
            "not_applied": run.not_applied,
        }
        return fields | attrs.asdict(self.measures[run.id]) | more


def read_report(root: Path) -> Report:
    """The report on a project's store. Writes nothing."""
    with Store.open(root, create=False) as store:
        return summarise(root, store)


def summarise(root: Path, store: Store, *, keep_traces: bool = False) -> Report:
    """With `keep_traces`, what git was asked is written beside the store."""
    runs, size, versions = read_window(store), store.size(), Versions(root)
    carried = {run.id: run for run in runs}
    # More are read than shown: an analysis says which trials of its two runs count.
    known = [upgraded(analysis) for analysis in store.analyses(MOST_RUNS // 2)]
    analyses, counted = known[-MOST_ANALYSES:], counted_runs(known, carried)
    arm_ids = {run for analysis in analyses for row in analysis["rows"] for run in row["runs"]}
    arms = {run: store.run(run) for run in arm_ids if run and run <= size.runs}
    measures = {run.id: measure(run, counted[run.id]) for run in runs}

    pinned_now, gone_tests = find_pinned(versions, runs), removed_tests(root, runs)
    gone_runs = {run.id for run in runs if is_removed(versions, run)}
    standings = find_standings((run for run in runs if run.id not in gone_runs), gone_tests)
    results, current = group_by_tests(standings), current_tests(standings, gone_tests)
    ordered = (standing for group in results for standing in group.standings)
    failing, regressions = find_failing(runs, current)

    tracer = Tracer(versions)
    steps = latest_steps(_changed_steps(standings, regressions, carried))
    changes = {step.name: tracer.trace(step) for step in (*steps, *_compared(analyses, arms))}
    if keep_traces:
        tracer.save()
    return Report(
        runs=runs,
        counted=counted,
        measures=measures,
        pinned_now=pinned_now,
        removed_runs=gone_runs,
        removed_tests=gone_tests,
        results=results,
        rankings=list(rank_variants(ordered, measures, pinned_now)),
        failing=failing,
        regressions=regressions,
        flaky=find_flaky(runs, current),
        analyses=[
            analysis | {"rows": [with_sides(row, carried, arms) for row in analysis["rows"]]}
            for analysis in analyses
        ],
        changes=changes,
        left_out=Size(runs=size.runs - len(runs), analyses=size.analyses - len(analyses)),
    )


def _changed_steps(
    standings: Sequence[Standing], regressions: Sequence[Regression], runs: Mapping[int, Run]
) -> Iterator[Step]:
    """The runs on either side of each pin change in a trend, or behind a regression."""
    for standing in standings:
        steps = itertools.pairwise(standing.trend)
        yield from (Step(before.run, after.run) for before, after in steps if after.change)
    yield from (Step(runs[r.previous_run], runs[r.since_run]) for r in regressions if r.change)


def _compared(analyses: Iterable[dict[str, Any]], runs: Mapping[int, Run]) -> Iterator[Step]:
    """The sides of each comparison whose prompts differ. A label may be `HEAD~2:builder`."""
    for analysis in analyses:
        row = analysis["rows"][0] if analysis["kind"] == "compare" else None
        if row and (sides := runs_of(row, runs)) and change_between(*sides):
            labels = analysis["baseline"], row["label"]
            named = (label.partition(":") for label in labels)
            yield Step(sides[0], sides[1], tuple(name for name, colon, _ in named if colon))


def _standing(standing: Standing) -> dict[str, Any]:
    trend = [attrs.asdict(p, recurse=False) | {"run": p.run.id} for p in standing.trend]
    return {"run": standing.run.id, "outdated": standing.outdated, "trend": trend}
