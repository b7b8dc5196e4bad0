"""Each prompt's current results: its figures, trend, rank, regressions and flaky tests."""

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

import attrs

from promptkit.evals.report.window import Subject, is_result, speaks_for_prompt
from promptkit.evals.results.runs import Run, Trial

_Z_95 = statistics.NormalDist().inv_cdf(0.975)

PinChange = Literal["prompt", "settings"]


@attrs.frozen(kw_only=True)
class Measures:
    """Rates are from 0 to 1. Times and tokens are per trial, errors aside; None without any."""

    tests: int
    passed: int
    failed: int
    errors: int
    reused: int
    rate: float
    interval: tuple[float, float] | None
    """None if the run stopped early or was imported, since neither is a sample of tests."""
    median_ms: int | None
    p90_ms: int | None
    median_tokens: int | None


def measure(run: Run) -> Measures:
    tests = {trial.test for trial in run.trials}
    judged = [trial for trial in run.trials if trial.outcome != "error"]
    times = sorted(trial.duration_ms for trial in judged)
    tokens = sorted(trial.tokens for trial in judged if trial.tokens)
    is_sample = bool(tests) and run.stopped is None and run.purpose != "import"
    return Measures(
        tests=len(tests),
        passed=run.passed,
        failed=run.failed,
        errors=run.errors,
        reused=sum(trial.reused for trial in run.trials),
        rate=run.pass_rate,
        interval=pass_rate_interval(run.pass_rate, len(tests)) if is_sample else None,
        median_ms=_quantile(times, 0.5),
        p90_ms=_quantile(times, 0.9),
        median_tokens=_quantile(tokens, 0.5),
    )


def pass_rate_interval(rate: float, tests: int) -> tuple[float, float]:
    """Wilson's 95% interval, with the test as the unit.

    Repeats of a test tend to agree, so they do not narrow it. A test's share of passes varies
    no more than a single pass or fail would, so with repeats it errs on the wide side.
    """
    weight = _Z_95**2 / tests
    centre = (rate + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return max(0.0, round(centre - reach, 6)), min(1.0, round(centre + reach, 6))


def _quantile(ordered: Sequence[int], share: float) -> int | None:
    """By nearest rank, so that it is a value that some trial had."""
    return ordered[math.ceil(share * len(ordered)) - 1] if ordered else None


@attrs.frozen
class Point:
    """One run in a trend."""

    run: Run
    change: PinChange | None
    """What differs from the point before."""
    fresh: bool
    """Whether it has a conversation that no earlier point has."""


@attrs.frozen
class Standing:
    """The runs of one subject on one set of tests, oldest first."""

    tests: frozenset[str]
    trend: tuple[Point, ...]

    @property
    def run(self) -> Run:
        return self.trend[-1].run


@attrs.frozen(kw_only=True)
class Group:
    """Standings on the same tests, which are the only ones that can be compared."""

    standings: tuple[Standing, ...]
    suites: tuple[str, ...]
    """The names under which these tests were run."""
    tests: int
    first_test: str
    """Tells apart sets of tests that have no name."""
    part_of: int | None
    """How many tests the suite had in another run, if these are only some of them."""


@attrs.frozen(kw_only=True)
class Ranking:
    """A profile's variants on one model, harness and set of tests."""

    best: tuple[Run, ...]
    """Several, if they tie."""
    others: tuple[Run, ...]
    """From the highest pass rate down."""
    clear: bool
    """Whether one variant's interval lies wholly above those of all others."""


def find_standings(runs: Iterable[Run]) -> list[Standing]:
    """The current results, from runs that are given oldest first."""
    histories: dict[Subject, dict[frozenset[str], list[Run]]] = {}
    for run in filter(is_result, runs):
        tests = frozenset(trial.test for trial in run.trials)
        histories.setdefault(Subject.of(run), {}).setdefault(tests, []).append(run)
    current: list[Standing] = []
    for by_tests in histories.values():
        own = [Standing(tests, _trend(history)) for tests, history in by_tests.items()]
        current += (old for old in own if not any(_replaces(new, old) for new in own))
    return current


def group_by_tests(standings: Iterable[Standing]) -> list[Group]:
    """The largest set of tests first. Within a group, scripts come after models."""
    members: dict[frozenset[str], list[Standing]] = {}
    for standing in sorted(standings, key=lambda s: (s.run.scripted, s.run.model, s.run.prompt)):
        members.setdefault(standing.tests, []).append(standing)
    suites = {
        tests: {p.run.suite for standing in own for p in standing.trend if p.run.suite}
        for tests, own in members.items()
    }

    def group(tests: frozenset[str]) -> Group:
        wholes = (other for other in members if tests < other and suites[tests] & suites[other])
        return Group(
            standings=tuple(members[tests]),
            suites=tuple(sorted(suites[tests])),
            tests=len(tests),
            first_test=min(tests, default=""),
            part_of=max(map(len, wholes), default=None),
        )

    return [group(tests) for tests in sorted(members, key=len, reverse=True)]


def rank_variants(group: Group, measures: Mapping[int, Measures]) -> Iterator[Ranking]:
    """A ranking wherever two variants of a profile met one model."""
    contests: dict[object, list[Run]] = {}
    for run in (standing.run for standing in group.standings):
        contests.setdefault(Subject.of(run)._replace(prompt=run.profile), []).append(run)
    for runs in contests.values():
        if len(runs) < 2:
            continue
        runs.sort(key=lambda run: -measures[run.id].rate)
        best = tuple(run for run in runs if measures[run.id].rate == measures[runs[0].id].rate)
        leader, *rest = (measures[run.id].interval or (0, 1) for run in runs)
        clear = all(leader[0] > high for _, high in rest)
        yield Ranking(best=best, others=tuple(runs[len(best) :]), clear=clear)


def _change_between(before: Run, after: Run) -> PinChange | None:
    if before.prompt_sha256 != after.prompt_sha256:
        return "prompt"
    return "settings" if before.settings_sha256 != after.settings_sha256 else None


def _trend(history: Sequence[Run]) -> tuple[Point, ...]:
    """A run that scores all of the last one's conversations again takes its place."""
    points: list[Point] = []
    seen: set[str] = set()
    last: set[str] = set()
    for run in history:
        conversations = {trial.id for trial in run.trials}
        if points and last <= conversations:
            points.pop()
        else:
            seen |= last
        change = _change_between(points[-1].run, run) if points else None
        points.append(Point(run, change, fresh=not conversations <= seen))
        last = conversations
    return tuple(points)


def _replaces(new: Standing, old: Standing) -> bool:
    """Whether `new` ran what the tests of `old` have since become.

    Running only a part of them, as `--failed` does, replaces nothing.
    """
    return (
        new.run.id > old.run.id
        and old.run.suite in (None, new.run.suite)
        and not (new.tests < old.tests or new.tests.isdisjoint(old.tests))
    )


@attrs.frozen(kw_only=True)
class Regression:
    """A test that never failed in the run before, and has now failed in a new conversation."""

    test: str
    run: int
    passed: int
    trials: int
    previous_run: int
    previous_passed: int
    previous_trials: int
    change: PinChange | None


@attrs.frozen(kw_only=True)
class FlakyTest:
    """A test that both passed and failed on a subject's latest bytes and settings."""

    test: str
    run: int
    """The latest run in which it failed."""
    passed: int
    failed: int
    within_run: bool
    """Whether one run had both outcomes, which an edit to the test cannot explain."""


def find_regressions(standing: Standing) -> Iterator[Regression]:
    """Errors are no verdict, so an outage neither makes a regression nor hides one."""
    last_judged: dict[str, tuple[Run, list[Trial]]] = {}
    for point in standing.trend[:-1]:
        for test, trials in point.run.by_test().items():
            if any(trial.outcome != "error" for trial in trials):
                last_judged[test] = (point.run, trials)
    latest = standing.run.by_test()
    for test, (previous, earlier) in sorted(last_judged.items()):
        if not _failures(earlier) and _failures(latest[test]) - {trial.id for trial in earlier}:
            yield Regression(
                test=test,
                run=standing.run.id,
                passed=_passes(latest[test]),
                trials=len(latest[test]),
                previous_run=previous.id,
                previous_passed=_passes(earlier),
                previous_trials=len(earlier),
                change=_change_between(previous, standing.run),
            )


def find_flaky(runs: Iterable[Run]) -> list[FlakyTest]:
    """From runs that are given oldest first. The most evenly split come first."""
    histories: dict[Subject, list[Run]] = {}
    for run in filter(speaks_for_prompt, runs):
        histories.setdefault(Subject.of(run), []).append(run)
    found: list[FlakyTest] = []
    for history in histories.values():
        found += _flaky_in([run for run in history if not _change_between(run, history[-1])])
    return sorted(found, key=lambda f: (-min(f.passed, f.failed) / (f.passed + f.failed), f.test))


def _flaky_in(runs: Sequence[Run]) -> Iterator[FlakyTest]:
    # A conversation counts once, as it was last scored.
    verdicts: dict[str, dict[str, tuple[str, int]]] = {}
    for run in runs:
        for trial in run.trials:
            verdicts.setdefault(trial.test, {})[trial.id] = (trial.outcome, run.id)
    for test, scored in verdicts.items():
        passed_in = [run for outcome, run in scored.values() if outcome == "passed"]
        failed_in = [run for outcome, run in scored.values() if outcome == "failed"]
        if passed_in and failed_in:
            yield FlakyTest(
                test=test,
                run=max(failed_in),
                passed=len(passed_in),
                failed=len(failed_in),
                within_run=not set(passed_in).isdisjoint(failed_in),
            )


def _passes(trials: Iterable[Trial]) -> int:
    return sum(trial.outcome == "passed" for trial in trials)


def _failures(trials: Iterable[Trial]) -> set[str]:
    return {trial.id for trial in trials if trial.outcome == "failed"}
