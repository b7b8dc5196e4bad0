"""Following each test by itself: which fail now, which of those once passed, and which waver."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from promptkit.evals.report.standings import (
    PinChange,
    Standing,
    Subject,
    change_between,
    speaks_for_prompt,
)
from promptkit.evals.results.runs import Run, Trial


@attrs.frozen(kw_only=True)
class FailingTest:
    """A test with a failure in the last run that gave it a verdict."""

    test: str
    run: int
    trial: str
    """The id of a trial that failed."""
    passed: int
    trials: int
    since_run: int
    """It has failed in every run from this one on that gave it a verdict."""


@attrs.frozen(kw_only=True)
class Regression(FailingTest):
    """A failing test that had no failure in an earlier run, on other conversations.

    A test that was edited in between is another test.
    """

    previous_run: int
    """The last run in which it had no failure."""
    previous_passed: int
    previous_trials: int
    change: PinChange | None
    """What differs between `previous_run` and `since_run`."""


@attrs.frozen(kw_only=True)
class FlakyTest:
    """A test that both passed and failed on a subject's latest bytes and settings."""

    test: str
    run: int
    """The latest run in which it failed."""
    passed: int
    failed: int
    within_run: bool
    """Whether one run had both outcomes, which no edit between runs can explain."""


class _Attempt(NamedTuple):
    """One test's trials in one run."""

    run: Run
    trials: list[Trial]

    @property
    def ids(self) -> set[str]:
        return {trial.id for trial in self.trials}

    @property
    def passed(self) -> int:
        return sum(trial.outcome == "passed" for trial in self.trials)

    @property
    def failures(self) -> list[str]:
        return [trial.id for trial in self.trials if trial.outcome == "failed"]


def current_tests(
    standings: Iterable[Standing], removed: Collection[str]
) -> dict[Subject, set[str]]:
    """The tests that are followed: those that a current result has, and the project still does."""
    current: dict[Subject, set[str]] = {}
    for standing in standings:
        tests = standing.tests.difference(removed)
        current.setdefault(Subject.of(standing.run), set()).update(tests)
    return current


def find_failing(
    runs: Iterable[Run], current: Mapping[Subject, set[str]]
) -> tuple[list[FailingTest], list[Regression]]:
    """From runs that are given oldest first, whichever other tests they had."""
    failing, regressions = [], []
    for subject, history in _by_subject(runs).items():
        for test, attempts in sorted(_attempts(history).items()):
            streak = list(itertools.takewhile(lambda each: each.failures, reversed(attempts)))
            if not streak or test not in current.get(subject, ()):
                continue
            now, first = streak[0], streak[-1]
            found = FailingTest(
                test=test,
                run=now.run.id,
                trial=now.failures[0],
                passed=now.passed,
                trials=len(now.trials),
                since_run=first.run.id,
            )
            failing.append(found)
            earlier = attempts[: -len(streak)]
            is_new = earlier and set(now.failures) - earlier[-1].ids
            if is_new and _is_same_test(earlier[-1].trials[0], first.trials[0]):
                regressions.append(_regression(found, earlier[-1], first.run))
    return failing, regressions


def _is_same_test(trial: Trial, other: Trial) -> bool:
    """As far as is known: an older store has no hashes of tests."""
    return len({trial.test_sha256, other.test_sha256} - {None}) < 2


def _regression(failing: FailingTest, previous: _Attempt, since: Run) -> Regression:
    return Regression(
        **attrs.asdict(failing),
        previous_run=previous.run.id,
        previous_passed=previous.passed,
        previous_trials=len(previous.trials),
        change=change_between(previous.run, since),
    )


def _by_subject(runs: Iterable[Run]) -> dict[Subject, list[Run]]:
    histories: dict[Subject, list[Run]] = {}
    for run in filter(speaks_for_prompt, runs):
        histories.setdefault(Subject.of(run), []).append(run)
    return histories


def _attempts(history: Iterable[Run]) -> dict[str, list[_Attempt]]:
    """Errors are no verdict, so an outage neither makes a regression nor hides one.

    An attempt that scores all of the last one's conversations again takes its place.
    """
    by_test: dict[str, list[_Attempt]] = {}
    for run in history:
        for test, trials in run.by_test().items():
            if any(trial.outcome != "error" for trial in trials):
                attempt, earlier = _Attempt(run, trials), by_test.setdefault(test, [])
                if earlier and earlier[-1].ids <= attempt.ids:
                    earlier.pop()
                earlier.append(attempt)
    return by_test


def find_flaky(runs: Iterable[Run], current: Mapping[Subject, set[str]]) -> list[FlakyTest]:
    """From runs that are given oldest first. The most evenly split come first."""
    found: list[FlakyTest] = []
    for subject, history in _by_subject(runs).items():
        flaky = _flaky_in([run for run in history if not change_between(run, history[-1])])
        found += (each for each in flaky if each.test in current.get(subject, ()))
    return sorted(found, key=lambda f: (-min(f.passed, f.failed) / (f.passed + f.failed), f.test))


def _flaky_in(runs: Sequence[Run]) -> Iterator[FlakyTest]:
    # A conversation counts once, as it was last scored.
    verdicts: dict[str, dict[str, tuple[str, int]]] = {}
    latest = {trial.test: trial for run in runs for trial in run.trials}
    for run in runs:
        for trial in run.trials:
            if _is_same_test(trial, latest[trial.test]):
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
