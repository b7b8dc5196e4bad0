"""All that a report concludes from the store. The page and the table only lay it out."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

from promptkit.errors import PromptkitError
from promptkit.evals.report.per_test import (
    FailingTest,
    FlakyTest,
    Regression,
    find_failing,
    find_flaky,
)
from promptkit.evals.report.standings import (
    Group,
    Measures,
    Ranking,
    Standing,
    find_standings,
    group_by_tests,
    measure,
    ran_on,
    rank_variants,
)
from promptkit.evals.report.window import read_window
from promptkit.evals.results.analyses import upgraded
from promptkit.evals.results.runs import Run
from promptkit.evals.results.store import Size, Store
from promptkit.files.tree import DiskTree
from promptkit.pins.lockfile import LockfileReader

FORMAT_VERSION = 1
MOST_ANALYSES = 50


@attrs.frozen(kw_only=True)
class Report:
    """Runs are oldest first, and `measures` and `pinned_now` are by their id."""

    runs: list[Run]
    measures: Mapping[int, Measures]
    pinned_now: Mapping[int, bool | None]
    """Whether the lockfile pins today what the run tested. None if it cannot be read."""
    results: list[Group]
    rankings: list[Ranking]
    failing: list[FailingTest]
    regressions: list[Regression]
    flaky: list[FlakyTest]
    analyses: list[dict[str, Any]]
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
                    "clear": ranking.clear,
                    "doubt": ranking.doubt,
                }
                for ranking in self.rankings
            ],
            "failing": [attrs.asdict(test) for test in self.failing],
            "regressions": [attrs.asdict(regression) for regression in self.regressions],
            "flaky": [attrs.asdict(test) for test in self.flaky],
            "analyses": self.analyses,
            "left_out": self.left_out._asdict(),
        }

    def _run(self, run: Run) -> dict[str, Any]:
        fields = attrs.asdict(run, filter=attrs.filters.exclude("trials"))
        more = {"pinned_now": self.pinned_now[run.id], "not_applied": run.not_applied}
        return fields | attrs.asdict(self.measures[run.id]) | more


def read_report(root: Path) -> Report:
    """The report on a project's store. Writes nothing."""
    with Store.open(root, create=False) as store:
        return summarise(root, store)


def summarise(root: Path, store: Store) -> Report:
    runs, analyses, size = read_window(store), store.analyses(MOST_ANALYSES), store.size()
    measures = {run.id: measure(run) for run in runs}
    standings = find_standings(runs)
    results, pinned_now = group_by_tests(standings), _pinned_now(root, runs)
    failing, regressions = find_failing(runs, standings)
    return Report(
        runs=runs,
        measures=measures,
        pinned_now=pinned_now,
        results=results,
        rankings=[each for group in results for each in rank_variants(group, measures, pinned_now)],
        failing=failing,
        regressions=regressions,
        flaky=find_flaky(runs),
        analyses=[upgraded(analysis) for analysis in analyses],
        left_out=Size(runs=size.runs - len(runs), analyses=size.analyses - len(analyses)),
    )


def _pinned_now(root: Path, runs: Sequence[Run]) -> dict[int, bool | None]:
    with suppress(PromptkitError):
        if lockfile := LockfileReader.open(DiskTree(root)):
            pins = {name: lockfile.pin(name) for name in {run.prompt for run in runs}}
            return {
                run.id: (pin := pins[run.prompt]) is not None and ran_on(run, pin.identity)
                for run in runs
            }
    return {run.id: None for run in runs}


def _standing(standing: Standing) -> dict[str, Any]:
    trend = [attrs.asdict(p, recurse=False) | {"run": p.run.id} for p in standing.trend]
    return {"run": standing.run.id, "trend": trend}
