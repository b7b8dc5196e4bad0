"""Each prompt's current results: the runs that are read, their figures, trends and rankings."""

import math
import statistics
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import attrs

from promptkit.compose.prompt import name_without
from promptkit.evals.results.runs import Run
from promptkit.evals.results.store import Store

MOST_RUNS = 200
MOST_TRIALS = 20_000
_RUNS_SEARCHED = 2_000


class Subject(NamedTuple):
    """What a run measured. Runs of different subjects are never pooled or joined in a trend."""

    prompt: str
    model: str
    scripted: bool
    harness: str

    @classmethod
    def of(cls, run: Run) -> "Subject":
        return cls(run.prompt, run.model, run.scripted, run.harness)


def speaks_for_prompt(run: Run) -> bool:
    """Whether the run tested the prompt that it names, as that prompt then stood.

    An arm of an ablation lacks a pack, one of a comparison may be another revision, and an
    imported conversation was held elsewhere.
    """
    return run.purpose in ("run", "rescore")


def is_result(run: Run) -> bool:
    """Whether the run can stand in the results. One that stopped early lacks some of its tests."""
    return speaks_for_prompt(run) and run.stopped is None and run.planned > 0


def read_window(store: Store) -> list[Run]:
    """The runs that fit the limits, oldest first and with their trials.

    The newest is always among them. Each subject's latest result comes before any history, so
    that a busy prompt does not push a quiet one out of the report.
    """
    recent = store.recent_runs(_RUNS_SEARCHED)
    results = filter(is_result, reversed(recent))
    latest = {(Subject.of(run), run.suite, run.whole_suite): run.id for run in results}
    first = {*latest.values(), *(run.id for run in recent[:1])}
    chosen: list[Run] = []
    cut_short = set()
    room = MOST_TRIALS
    for run in sorted(recent, key=lambda run: run.id not in first):
        # A history ends at the first run that does not fit, so that it has no silent gaps.
        history = (Subject.of(run), run.suite, is_result(run))
        if chosen and (run.planned > room or history in cut_short):
            cut_short.add(history)
        elif len(chosen) < MOST_RUNS:
            chosen.append(attrs.evolve(run, trials=tuple(store.trials(run.id))))
            room -= run.planned
    return sorted(chosen, key=lambda run: run.id)


_Z_95 = statistics.NormalDist().inv_cdf(0.975)

PinChange = Literal["prompt", "tools", "files", "settings"]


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
    best_rate = (run.planned - run.failed) / run.planned if run.planned else 1.0
    interval = None
    if judged and run.stopped is None and run.purpose != "import":
        low, _ = pass_rate_interval(run.pass_rate, len(tests))
        _, high = pass_rate_interval(best_rate, len(tests))
        interval = low, high
    return Measures(
        tests=len(tests),
        passed=run.passed,
        failed=run.failed,
        errors=run.errors,
        reused=sum(trial.reused for trial in run.trials),
        extra=len(whole.trials) - len(run.trials),
        trials=run.planned,
        rate=run.pass_rate,
        best_rate=best_rate,
        interval=interval,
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

    suites: tuple[str, ...]
    """The names under which these tests were run."""
    tests: int
    first_test: str
    """Tells apart sets of tests that have no name."""
    part_of: int | None
    """How many tests the suite had in another run, if these are only some of them."""
    standings: tuple[Standing, ...]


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
    """The first that differs of the text, the tools, a skill's files, and the rest."""
    if before.prompt_sha256 != after.prompt_sha256:
        return "prompt"
    if before.tools_sha256 != after.tools_sha256:
        return "tools"
    if before.files_sha256 != after.files_sha256:
        return "files"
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


LeadDoubt = Literal["not-pinned", "other-tests", "errors", "tie", "noise"]


@attrs.frozen(kw_only=True)
class Ranking:
    """A profile's variants on one model, harness and set of tests, less the same packs."""

    best: tuple[Run, ...]
    """Several, if they tie."""
    others: tuple[Run, ...]
    """From the highest pass rate down."""
    missing: tuple[Run, ...]
    """The results of variants that ran some of these tests, but not this very set."""
    doubt: LeadDoubt | None
    """Why the lead is not clear."""

    @property
    def clear(self) -> bool:
        """Whether all ran on today's pins and tests, and one interval lies above the others."""
        return self.doubt is None


def rank_variants(
    standings: Iterable[Standing],
    measures: Mapping[int, Measures],
    pinned_now: Mapping[int, bool | None],
) -> Iterator[Ranking]:
    """A ranking wherever two variants of a profile met one model, and one has a verdict."""
    contests: dict[Subject, dict[frozenset[str], list[Standing]]] = {}
    for standing in standings:
        profile = name_without(standing.run.profile, standing.run.without)
        contest = contests.setdefault(Subject.of(standing.run)._replace(prompt=profile), {})
        contest.setdefault(standing.tests, []).append(standing)

    def score(run: Run) -> tuple[bool, float]:
        return _has_verdict(run), run.pass_rate

    for contest in contests.values():
        for entrants in contest.values():
            runs = sorted((standing.run for standing in entrants), key=score, reverse=True)
            missing = _missing(entrants, (each for own in contest.values() for each in own))
            if not _is_worth_ranking(entrants, missing):
                continue
            best = tuple(run for run in runs if score(run) == score(runs[0]))
            doubt: LeadDoubt | None
            if any(pinned_now[run.id] is False for run in runs):
                doubt = "not-pinned"
            elif missing or any(standing.outdated for standing in entrants):
                doubt = "other-tests"
            else:
                doubt = _doubt([measures[run.id] for run in runs], len(best))
            absent = tuple(standing.run for standing in missing)
            yield Ranking(best=best, others=tuple(runs[len(best) :]), missing=absent, doubt=doubt)


def _is_worth_ranking(entrants: Sequence[Standing], missing: Sequence[Standing]) -> bool:
    """After a suite has changed, its ranking is that of the variants that were run again."""
    first = entrants[0]
    if not any(_has_verdict(standing.run) for standing in entrants):
        return False
    rivals = [s for s in missing if s.run.whole_suite and s.run.suite == first.run.suite]
    if first.outdated and any(_has_verdict(s.run) and not s.outdated for s in rivals):
        return False
    return len(entrants) > 1 or (first.run.whole_suite and not first.outdated and bool(rivals))


def _has_verdict(run: Run) -> bool:
    return run.errors < run.planned


def _missing(entrants: Sequence[Standing], everyone: Iterable[Standing]) -> list[Standing]:
    """Of each other variant, the result that shares the most tests with theirs, if any does."""
    tests, present = entrants[0].tests, {standing.run.prompt for standing in entrants}
    others = (s for s in everyone if s.run.prompt not in present and s.tests & tests)
    closest_last = sorted(others, key=lambda standing: len(standing.tests & tests))
    return list({standing.run.prompt: standing for standing in closest_last}.values())


def _doubt(ranked: Sequence[Measures], leaders: int) -> LeadDoubt | None:
    leader, *rivals = ranked
    low, _ = pass_rate_interval(leader.rate, leader.tests)

    def is_behind(rate: float) -> bool:
        return pass_rate_interval(rate, leader.tests)[1] < low

    # A trial that erred might have passed.
    if any(rival.errors and rival.best_rate >= leader.rate for rival in rivals):
        return "errors"
    if leaders > 1:
        return "tie"
    if not all(is_behind(rival.rate) for rival in rivals):
        return "noise"
    return None if all(is_behind(rival.best_rate) for rival in rivals) else "errors"
