"""All that the store says of a project, and its latest results as a Markdown table."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
from attrs.filters import exclude

from promptkit.errors import Problem, PromptkitError, plural, suggest
from promptkit.evals.report.per_test import (
    FailingTest,
    FlakyTest,
    Regression,
    current_tests,
    find_failing,
    find_flaky,
)
from promptkit.evals.report.pin_changes import (
    Step,
    TracedChange,
    Tracer,
    Versions,
    find_pinned,
    is_removed,
    latest_steps,
    removed_tests,
)
from promptkit.evals.report.proofs import list_proofs
from promptkit.evals.report.standings import (
    MOST_RUNS,
    Group,
    Measures,
    Ranking,
    Standing,
    change_between,
    find_standings,
    group_by_tests,
    measure,
    rank_variants,
    read_window,
)
from promptkit.evals.results.runs import Run, Trial, upgraded
from promptkit.evals.results.store import Size, Store
from promptkit.files.text import code_span, table

Row = dict[str, Any]

_SET_UP = (
    *("prompt_sha256", "settings_sha256", "tools_sha256", "files_sha256", "fingerprint"),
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
    proofs: list[Row]
    changes: dict[str, TracedChange]
    """What differs between two runs, under their ids, as in `3-7`."""
    left_out: Size

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON without the trials, in which everything else names a run by its id."""
        return {
            "version": FORMAT_VERSION,
            "runs": [self._run(run) for run in self.runs],
            "results": [_group(group) for group in self.results],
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
            "regressions": [
                attrs.asdict(test, filter=exclude("trial")) for test in self.regressions
            ],
            "flaky": [attrs.asdict(test) for test in self.flaky],
            "removed_tests": sorted(self.removed_tests),
            "analyses": self.analyses,
            "proofs": self.proofs,
            "changes": {name: attrs.asdict(change) for name, change in self.changes.items()},
            "left_out": self.left_out._asdict(),
        }

    def _run(self, run: Run) -> dict[str, Any]:
        fields = attrs.asdict(run, filter=exclude("trials"))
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
        proofs=list_proofs(versions.project.tree, store),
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


def _group(group: Group) -> dict[str, Any]:
    return attrs.asdict(group, recurse=False) | {"standings": list(map(_standing, group.standings))}


def _standing(standing: Standing) -> dict[str, Any]:
    trend = [attrs.asdict(p, recurse=False) | {"run": p.run.id} for p in standing.trend]
    return {"run": standing.run.id, "outdated": standing.outdated, "trend": trend}


_HEADINGS = (
    *("Prompt", "Model", ">Pass rate", ">95% interval", ">Trials passed", ">Errors"),
    *(">Median time", "sha256", "Date"),
)


def results_table(report: Report, *, suite: str | None = None) -> str:
    """A table for each set of tests, or only for `suite`. Raises if there would be none."""
    if not report.results:
        remedy = "Finish a run of one of the project's prompts with `promptkit eval run`."
        raise PromptkitError(Problem("there are no results to report", remedy))
    groups = [group for group in report.results if suite is None or suite in group.suites]
    if suite is not None and not groups:
        known = sorted({name for group in report.results for name in group.suites})
        remedy = suggest(suite, known) if known else "No run named a suite: leave out --suite."
        raise PromptkitError(Problem(f"no results for the suite {suite!r}", remedy))

    sections = []
    for group in groups:
        rows = (_row(standing, report) for standing in group.standings)
        sections += [_caption(group), table(_HEADINGS, rows)]
    shown = [standing.run for group in groups for standing in group.standings]
    notes = ["Intervals count tests, not trials, and an error is not a pass."]
    if any(0 < run.errors < run.planned for run in shown):
        notes.append("A range of pass rates reaches what the trials that erred could have made it.")
    if any(run.scripted for run in shown):
        notes.append("Scripted replies are not a model's, and say nothing about a prompt.")
    if report.left_out.runs:
        notes.append(f"Not read: {plural(report.left_out.runs, 'older run')}.")
    return "\n\n".join([*sections, "\n".join(notes)])


def _caption(group: Group) -> str:
    some = f"{group.tests:,} of " if group.part_of else ""
    tests = some + plural(group.part_of or group.tests, "test")
    suites, first = ", ".join(map(code_span, group.suites)), code_span(group.first_test)
    return f"Results on {suites} ({tests}):" if suites else f"Results on {tests}, from {first}:"


def _row(standing: Standing, report: Report) -> tuple[str, ...]:
    run = standing.run
    measures, pinned = report.measures[run.id], report.pinned_now[run.id]
    mark = " (unpinned)" if not run.pinned else " (no longer pinned)" * (pinned is False)
    harness = "" if run.harness == "builtin" else f" in {code_span(run.harness)}"
    return (
        code_span(run.prompt) + " (tests changed since)" * standing.outdated,
        code_span(run.model) + harness + " (scripted)" * run.scripted,
        _rate(measures),
        " to ".join(map(_percent, measures.interval or ())) or "-",
        f"{measures.passed:,} of {run.planned:,}",
        f"{measures.errors:,}",
        "-" if measures.median_ms is None else f"{measures.median_ms / 1000:,.1f} s",
        code_span(run.prompt_sha256[:12]) + ("" if pinned else mark),
        run.started_at[:10],
    )


def _rate(measures: Measures) -> str:
    if not (measures.passed or measures.failed):
        return "no verdict"
    return " to ".join(map(_percent, sorted({measures.rate, measures.best_rate})))


def _percent(share: float) -> str:
    """Rounding never makes some into all, or into none."""
    return f"{share if share in (0, 1) else min(max(share, 0.001), 0.999):.1%}"
