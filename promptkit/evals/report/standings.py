"""Each prompt's current results: its figures, trend and rank."""

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import attrs

from promptkit.compose.identity import Identity
from promptkit.evals.report.window import Subject, is_result
from promptkit.evals.results.runs import Run

_Z_95 = statistics.NormalDist().inv_cdf(0.975)

PinChange = Literal["prompt", "tools", "settings"]
LeadDoubt = Literal["not-pinned", "errors", "tie", "noise"]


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
    added: int
    removed: int
    """The tests that it has gained and lost since the point before."""


@attrs.frozen
class Standing:
    """A subject's latest run of a set of tests, and the runs that led to it, oldest first."""

    tests: frozenset[str]
    trend: tuple[Point, ...]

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


@attrs.frozen(kw_only=True)
class Ranking:
    """A profile's variants on one model, harness and set of tests."""

    best: tuple[Run, ...]
    """Several, if they tie."""
    others: tuple[Run, ...]
    """From the highest pass rate down."""
    doubt: LeadDoubt | None
    """Why the lead is not clear."""

    @property
    def clear(self) -> bool:
        """Whether all are pinned, and one interval lies above the others even if errors passed."""
        return self.doubt is None


def find_standings(runs: Iterable[Run]) -> list[Standing]:
    """The current results, from runs that are given oldest first."""
    lineages: dict[Subject, list[_Lineage]] = {}
    for run in filter(is_result, runs):
        tests, own = _tests(run), lineages.setdefault(Subject.of(run), [])
        replaced = [old for old in own if _replaces(run, tests, old)]
        own[:] = [old for old in own if not _replaces(run, tests, old)]
        # Of several, as a suite and a part of it, the trend goes on from the closest.
        closest = max(
            replaced, key=lambda old: (len(old.tests & tests), len(old.runs)), default=None
        )
        own.append(_Lineage(tests, [*(closest.runs if closest else ()), run]))
    return [Standing(tests, _trend(history)) for own in lineages.values() for tests, history in own]


class _Lineage(NamedTuple):
    tests: frozenset[str]
    """Those of the last run."""
    runs: list[Run]


def _tests(run: Run) -> frozenset[str]:
    return frozenset(trial.test for trial in run.trials)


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
        return Group(
            standings=tuple(members[tests]),
            suites=tuple(sorted(suites[tests])),
            tests=len(tests),
            first_test=min(tests, default=""),
            part_of=max(map(len, wholes), default=None),
        )

    return [group(tests) for tests in sorted(members, key=len, reverse=True)]


def rank_variants(
    group: Group, measures: Mapping[int, Measures], pinned_now: Mapping[int, bool | None]
) -> Iterator[Ranking]:
    """A ranking wherever two variants of a profile met one model, and one has a verdict."""
    contests: dict[object, list[Run]] = {}
    for run in (standing.run for standing in group.standings):
        contests.setdefault(Subject.of(run)._replace(prompt=run.profile), []).append(run)

    def score(run: Run) -> tuple[bool, float]:
        return measures[run.id].errors < run.planned, measures[run.id].rate

    for runs in contests.values():
        runs.sort(key=score, reverse=True)
        if len(runs) < 2 or runs[0].errors == runs[0].planned:
            continue
        best = tuple(run for run in runs if score(run) == score(runs[0]))
        doubt = _doubt(runs, len(best), group.tests, pinned_now)
        yield Ranking(best=best, others=tuple(runs[len(best) :]), doubt=doubt)


def _doubt(
    ranked: Sequence[Run], leaders: int, tests: int, pinned_now: Mapping[int, bool | None]
) -> LeadDoubt | None:
    leader, *rivals = ranked
    low, _ = pass_rate_interval(leader.pass_rate, tests)

    def is_behind(rate: float) -> bool:
        return pass_rate_interval(rate, tests)[1] < low

    if any(pinned_now[run.id] is False for run in ranked):
        return "not-pinned"
    if any(run.errors == run.planned for run in rivals):
        return "errors"
    if leaders > 1:
        return "tie"
    if not all(is_behind(run.pass_rate) for run in rivals):
        return "noise"
    # A trial that erred might have passed.
    return None if all(is_behind(1 - run.failed / run.planned) for run in rivals) else "errors"


def ran_on(run: Run, identity: Identity) -> bool:
    """Whether the run tested the prompt that has this identity."""
    if run.fingerprint:
        return run.fingerprint == identity.fingerprint
    hashes = identity.sha256, identity.settings_sha256, identity.tools_sha256
    return (run.prompt_sha256, run.settings_sha256, run.tools_sha256) == hashes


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
        )
        points.append(point)
        last = conversations
    return tuple(points)
