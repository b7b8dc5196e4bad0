"""Judging two sides round by round, with an interval that stays valid whenever the rounds stop.

A round runs every test once on each side. The verdict is about these tests and no others: the
change in their mean chance to pass. docs/decide.md has the proof.
"""

import math
from collections.abc import Mapping, Sequence

import attrs

from promptkit.evals.experiments.statistics import (
    MARGIN,
    Interval,
    Outcomes,
    Verdict,
    check_margin,
    check_outcomes,
    verdict_of,
)

RISK = 0.05
"""The chance that one end of the interval is ever wrong."""
MOST_EXTRA_PAIRS = 10


@attrs.frozen(kw_only=True)
class Decision:
    """The candidate's chance to pass minus the baseline's, from -1 to 1, averaged over tests."""

    verdict: Verdict
    difference: float
    """The plain mean. Stopping as soon as it is clear makes it overstate a change."""
    low: float
    high: float
    """Each end is wrong at most 5% of the time, so together they make a 90% interval."""
    rounds: int
    tests: int
    broken: tuple[str, ...]
    """Tests that the candidate was shown to break, whatever the mean says."""
    suspects: tuple[str, ...]
    """Tests that look broken, for which the trials ran out before that could be settled."""

    @property
    def ok(self) -> bool:
        """Whether the candidate was shown to be fit to replace the baseline."""
        return self.verdict in ("better", "no-worse") and not (self.broken or self.suspects)


def compare_rounds(
    baseline: Mapping[str, Sequence[bool]],
    candidate: Mapping[str, Sequence[bool]],
    margin: float = MARGIN,
) -> Decision:
    """Return the first decision that the rounds reach, or `inconclusive` after the last.

    The sides are as for `compare_outcomes`, and position N of every list is round N. Only whole
    rounds count, so the shortest list sets their number. The trials must be independent, and in
    an order that does not depend on how they came out.
    """
    check_margin(margin)
    check_outcomes(baseline, candidate)
    tests = list(baseline)
    rounds = Rounds(tests, margin)
    for index in range(min(len(side[test]) for side in (baseline, candidate) for test in tests)):
        rounds.add([([baseline[test][index]], candidate[test][index]) for test in tests])
        if rounds.settled:
            break
    for test in rounds.suspects if rounds.settled else ():
        later = baseline[test][rounds.count :], candidate[test][rounds.count :]
        for before, after in zip(*later, strict=False):
            if rounds.is_suspect(test):
                rounds.add_extra_pair(test, before, after)
    return rounds.decision()


def stored_a_round(stored: int) -> int:
    """How many baseline trials of each test a round averages, when this many are stored in all."""
    return min(max(stored // 300, 1), 4)


class Rounds:
    """The evidence so far. Add whole rounds until it is `settled`, then pairs for `suspects`."""

    def __init__(self, tests: Sequence[str], margin: float, risk: float = RISK) -> None:
        self.intervals: list[Interval] = []
        """After each round."""
        self._tests = tests
        self._margin = margin
        self._low = _LowerBound(len(tests), margin or 0.1, risk)
        self._high = _LowerBound(len(tests), 2 * margin or 0.1, risk)
        self._total = 0.0
        self._could_lose = False
        self._against = dict.fromkeys(tests, 1.0)
        self._at_worst = dict.fromkeys(tests, 1.0)
        """What `_against` would be if every trial with no result had spoken against the test."""
        self._proof_of_breaking = len(tests) / RISK
        self._extra_pairs = dict.fromkeys(tests, 0)

    @property
    def count(self) -> int:
        return len(self.intervals)

    @property
    def interval(self) -> Interval:
        return self.intervals[-1] if self.intervals else Interval(-1.0, 1.0)

    @property
    def settled(self) -> bool:
        return verdict_of(self.interval, self._margin) != "inconclusive"

    @property
    def suspects(self) -> tuple[str, ...]:
        return tuple(filter(self.is_suspect, self._tests))

    def is_suspect(self, test: str) -> bool:
        undecided = self._at_worst[test] > 1 and self._against[test] < self._proof_of_breaking
        return undecided and self._extra_pairs[test] < MOST_EXTRA_PAIRS

    def add(self, results: Sequence[tuple[Outcomes, bool | None]]) -> None:
        """For each test, one or more baseline trials and the candidate's one.

        A trial with no result takes, for each end of the interval, the value that is worst for it.
        """
        least, most = [], []
        for test, (baseline, candidate) in zip(self._tests, results, strict=True):
            passes, unknown = sum(map(bool, baseline)), sum(o is None for o in baseline)
            least.append(bool(candidate) - (passes + unknown) / len(baseline))
            most.append((candidate is None or bool(candidate)) - passes / len(baseline))
            self._could_lose |= passes > 0
            if candidate is not None and not unknown:
                self._total += least[-1]
            self._weigh(test, baseline, candidate)
        self.intervals.append(Interval(self._low.add(least), -self._high.add([-d for d in most])))

    def add_extra_pair(self, test: str, baseline: bool | None, candidate: bool | None) -> None:
        """It was run because of how the test looked, so it stays out of the interval."""
        self._extra_pairs[test] += baseline is not None and candidate is not None
        self._weigh(test, [baseline], candidate)

    def decision(self) -> Decision:
        verdict = verdict_of(self.interval, self._margin)
        return Decision(
            verdict="inconclusive" if verdict == "no-worse" and not self._could_lose else verdict,
            difference=self._total / (self.count * len(self._tests) or 1),
            low=self.interval.low,
            high=self.interval.high,
            rounds=self.count,
            tests=len(self._tests),
            broken=tuple(t for t in self._tests if self._against[t] >= self._proof_of_breaking),
            suspects=self.suspects if self.settled else (),
        )

    def _weigh(self, test: str, baseline: Outcomes, candidate: bool | None) -> None:
        """Bet that the test fell from 95% to 5%. Unless it fell, the bet cannot expect to win."""
        if self._against[test] < self._proof_of_breaking:
            passed = sum(outcome is None or bool(outcome) for outcome in baseline) / len(baseline)
            factor = (0.1 + 1.8 * passed) * (0.1 if candidate else 1.9)
            self._at_worst[test] *= factor
            if candidate is not None and None not in baseline:
                self._against[test] *= factor


class _LowerBound:
    """A betting bound for the mean over tests of differences that lie between -1 and 1.

    It is valid because the bet and each guess depend on earlier rounds alone. The constants, and
    the `gap` that the bet is sized for, affect only how soon it decides.
    """

    def __init__(self, tests: int, gap: float, risk: float) -> None:
        self._gap = gap
        self._rounds = 0
        self._gain = math.log(risk)
        self._stake = self._noise = 0.0
        self._totals, self._squares = [0.0] * tests, [0.0] * tests

    def add(self, differences: Sequence[float]) -> float:
        """The bound after this round."""
        variance = (self._noise + 1) / (self._rounds * len(differences) + 12)
        bet = min(0.9, self._gap / (variance + 0.6 * self._gap))
        for test, difference in enumerate(differences):
            total, guess = self._totals[test], 0.0
            if total:
                # The test's mean so far, shrunk to zero where it may be noise. The cap keeps the
                # logarithm's argument positive.
                shrunk = max(total**2 - self._squares[test], 0) / (total * self._rounds)
                guess = min(shrunk, 0.95 / bet - 1)
            self._gain += bet * guess + math.log1p(bet * (difference - guess))
            self._noise += (difference - guess) ** 2
            self._totals[test] += difference
            self._squares[test] += difference**2
        self._rounds += 1
        self._stake += bet * len(differences)
        return max(-1.0, self._gain / self._stake)
