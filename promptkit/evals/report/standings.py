"""Each prompt's current results: its figures and its trend."""

import math
import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import attrs

from promptkit.evals.report.window import Subject, is_result
from promptkit.evals.results.runs import Run

_Z_95 = statistics.NormalDist().inv_cdf(0.975)

PinChange = Literal["prompt", "tools", "settings"]


@attrs.frozen(kw_only=True)
class Measures:
    """Rates are from 0 to 1. Times and tokens are per trial, errors aside; None without any."""

    tests: int
    passed: int
    failed: int
    errors: int
    reused: int
    extra: int
    """Trials outside the rounds of `--decide`. No other figure here counts them."""
    trials: int
    """Those that were planned, and are not extra."""
    rate: float
    best_rate: float
    """The rate if every trial that erred or never ran had passed."""
    interval: tuple[float, float] | None
    """From below `rate` to above `best_rate`. None if the run has no verdict, or if it stopped
    early or was imported, since neither is a sample of tests."""
    median_ms: int | None
    p90_ms: int | None
    median_tokens: int | None


def measure(whole: Run, run: Run) -> Measures:
    """`run` is `whole` with only the trials that count."""
    tests = {trial.test for trial in run.trials}
    judged = [trial for trial in run.trials if trial.outcome != "error"]
    times = sorted(trial.duration_ms for trial in judged)
    tokens = sorted(trial.tokens for trial in judged if trial.tokens)
    is_sample = bool(judged) and run.stopped is None and run.purpose != "import"
    return Measures(
        tests=len(tests),
        passed=run.passed,
        failed=run.failed,
        errors=run.errors,
        reused=sum(trial.reused for trial in run.trials),
        extra=len(whole.trials) - len(run.trials),
        trials=run.planned,
        rate=run.pass_rate,
        best_rate=_best_rate(run),
        interval=_interval(run, len(tests)) if is_sample else None,
        median_ms=_quantile(times, 0.5),
        p90_ms=_quantile(times, 0.9),
        median_tokens=_quantile(tokens, 0.5),
    )


def _best_rate(run: Run) -> float:
    return (run.planned - run.failed) / run.planned if run.planned else 1.0


def _interval(run: Run, tests: int) -> tuple[float, float]:
    low, _ = pass_rate_interval(run.pass_rate, tests)
    _, high = pass_rate_interval(_best_rate(run), tests)
    return low, high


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
    added: int
    removed: int
    edited: int
    """The tests that it has gained, lost and has in another form since the point before."""


@attrs.frozen
class Standing:
    """A subject's latest run of a set of tests, and the runs that led to it, oldest first."""

    tests: frozenset[str]
    trend: tuple[Point, ...]
    outdated: bool
    """Whether its suite is known to have gained, lost or changed a test since."""

    @property
    def run(self) -> Run:
        return self.trend[-1].run

    @property
    def on_same_tests(self) -> list[Run]:
        return [point.run for point in self.trend if _tests(point.run) == self.tests]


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


def find_standings(runs: Iterable[Run], removed_tests: Collection[str]) -> list[Standing]:
    """The current results, from runs that are given oldest first."""
    lineages: dict[Subject, list[_Lineage]] = {}
    suites: dict[tuple[str, str | None], Run] = {}
    newest: dict[str, str] = {}
    for run in filter(is_result, runs):
        newest |= _test_hashes(run)
        if run.whole_suite:
            suites[run.profile, run.suite] = run
        tests, own = _tests(run), lineages.setdefault(Subject.of(run), [])
        replaced = [old for old in own if _replaces(run, tests, old)]
        own[:] = [old for old in own if not _replaces(run, tests, old)]
        # Of several, as a suite and a part of it, the trend goes on from the closest.
        closest = max(
            replaced, key=lambda old: (len(old.tests & tests), len(old.runs)), default=None
        )
        own.append(_Lineage(tests, [*(closest.runs if closest else ()), run]))

    def standing(tests: frozenset[str], history: list[Run]) -> Standing:
        run = history[-1]
        latest = suites[run.profile, run.suite] if run.whole_suite else run
        is_same_set = tests == _tests(latest) and tests.isdisjoint(removed_tests)
        outdated = not is_same_set or _count_edited(run, newest) > 0
        return Standing(tests, _trend(history), outdated)

    return [standing(*lineage) for own in lineages.values() for lineage in own]


class _Lineage(NamedTuple):
    tests: frozenset[str]
    """Those of the last run."""
    runs: list[Run]


def _tests(run: Run) -> frozenset[str]:
    return frozenset(trial.test for trial in run.trials)


def _test_hashes(run: Run) -> dict[str, str]:
    return {trial.test: trial.test_sha256 for trial in run.trials if trial.test_sha256}


def _count_edited(run: Run, hashes: Mapping[str, str]) -> int:
    """How many of the run's tests are known to differ from those with these hashes."""
    return sum(hashes.get(test, own) != own for test, own in _test_hashes(run).items())


def _replaces(run: Run, tests: frozenset[str], old: _Lineage) -> bool:
    """Whether `run` has what the tests of `old` have since become.

    Running only a part of them, as `--failed` does, replaces nothing.
    """
    suite = old.runs[-1].suite
    if tests <= old.tests:
        return tests == old.tests or (run.whole_suite and run.suite == suite)
    return suite in (None, run.suite) and not tests.isdisjoint(old.tests)


def group_by_tests(standings: Iterable[Standing]) -> list[Group]:
    """The largest set of tests first. Within a group, scripts come after models."""
    members: dict[frozenset[str], list[Standing]] = {}
    for standing in sorted(standings, key=lambda s: (s.run.scripted, s.run.model, s.run.prompt)):
        members.setdefault(standing.tests, []).append(standing)
    suites = {
        tests: {run.suite for standing in own for run in standing.on_same_tests if run.suite}
        for tests, own in members.items()
    }

    def group(tests: frozenset[str]) -> Group:
        wholes = (other for other in members if tests < other and suites[tests] & suites[other])
        is_whole = any(standing.run.whole_suite for standing in members[tests])
        return Group(
            standings=tuple(members[tests]),
            suites=tuple(sorted(suites[tests])),
            tests=len(tests),
            first_test=min(tests, default=""),
            part_of=None if is_whole else max(map(len, wholes), default=None),
        )

    return [group(tests) for tests in sorted(members, key=len, reverse=True)]


def change_between(before: Run, after: Run) -> PinChange | None:
    """The first that differs of the text, the tools, and the settings or variables."""
    if before.prompt_sha256 != after.prompt_sha256:
        return "prompt"
    if before.tools_sha256 != after.tools_sha256:
        return "tools"
    fingerprints = {before.fingerprint, after.fingerprint} - {None}
    differ = before.settings_sha256 != after.settings_sha256 or len(fingerprints) > 1
    return "settings" if differ else None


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
        before = points[-1].run if points else run
        tests, earlier = _tests(run), _tests(before)
        point = Point(
            run,
            change_between(before, run),
            fresh=not conversations <= seen,
            added=len(tests - earlier),
            removed=len(earlier - tests),
            edited=_count_edited(run, _test_hashes(before)),
        )
        points.append(point)
        last = conversations
    return tuple(points)
