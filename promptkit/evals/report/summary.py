"""All that a report concludes from the store. The page and the table only lay it out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from promptkit.evals.report.standings import (
    FlakyTest,
    Group,
    Measures,
    Ranking,
    Regression,
    Standing,
    find_flaky,
    find_regressions,
    find_standings,
    group_by_tests,
    measure,
    rank_variants,
)
from promptkit.evals.report.window import read_window
from promptkit.evals.results.analyses import upgraded
from promptkit.evals.results.runs import Run
from promptkit.evals.results.store import Size, Store

FORMAT_VERSION = 1
MOST_ANALYSES = 50


@attrs.frozen(kw_only=True)
class Report:
    """Runs are oldest first, and `measures` is by their id."""

    runs: list[Run]
    measures: Mapping[int, Measures]
    results: list[Group]
    rankings: list[Ranking]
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
                }
                for ranking in self.rankings
            ],
            "regressions": [attrs.asdict(regression) for regression in self.regressions],
            "flaky": [attrs.asdict(test) for test in self.flaky],
            "analyses": self.analyses,
            "left_out": self.left_out._asdict(),
        }

    def _run(self, run: Run) -> dict[str, Any]:
        fields = attrs.asdict(run, filter=attrs.filters.exclude("trials"))
        return fields | attrs.asdict(self.measures[run.id])


def read_report(root: Path) -> Report:
    """The report on a project's store. Writes nothing."""
    with Store.open(root, create=False) as store:
        return summarise(store)


def summarise(store: Store) -> Report:
    runs, analyses, size = read_window(store), store.analyses(MOST_ANALYSES), store.size()
    measures = {run.id: measure(run) for run in runs}
    standings = find_standings(runs)
    results = group_by_tests(standings)
    return Report(
        runs=runs,
        measures=measures,
        results=results,
        rankings=[ranking for group in results for ranking in rank_variants(group, measures)],
        regressions=[found for standing in standings for found in find_regressions(standing)],
        flaky=find_flaky(runs),
        analyses=[upgraded(analysis) for analysis in analyses],
        left_out=Size(runs=size.runs - len(runs), analyses=size.analyses - len(analyses)),
    )


def _standing(standing: Standing) -> dict[str, Any]:
    trend = [{"run": p.run.id, "change": p.change, "fresh": p.fresh} for p in standing.trend]
    return {"run": standing.run.id, "trend": trend}
