"""From paired outcomes and costs to intervals and a verdict. Nothing is drawn at random."""

import itertools
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple, TypeAlias

import attrs

from promptkit.errors import Problem, PromptkitError, listing, missing_extra, raise_errors
from promptkit.evidence.policy import MARGIN

CONFIDENCE = 0.95

# The permutation test counts in whole steps. Only a mix of many repeat counts needs more.
_MOST_STEPS = 840
# With one degree of freedom, an interval can reach past what a float holds.
_MOST_LOG_RATIO = math.log(1e6)

_MOST_TESTS = 1_000_000

Verdict: TypeAlias = Literal["identical", "better", "no-worse", "inconclusive", "worse"]
Outcomes: TypeAlias = Sequence[bool | None]
"""A test's trials on one side. None is a trial that gave no result."""


class Interval(NamedTuple):
    """Both ends are included."""

    low: float
    high: float


class Sample(NamedTuple):
    """Differences in pass rate. Replacing `tests` gives a larger suite that behaves the same."""

    tests: int
    mean: float
    mean_square: float
    shares: tuple[tuple[float, float], ...]
    """Each distinct difference, and the share of the tests that have it."""

    @classmethod
    def of(cls, differences: Sequence[Fraction]) -> "Sample":
        tests = len(differences)
        squares = math.fsum(float(difference) ** 2 for difference in differences)
        shares = sorted((float(value), n / tests) for value, n in Counter(differences).items())
        return cls(tests, float(sum(differences) / tests), squares / tests, tuple(shares))

    def interval(self, confidence: float) -> Interval:
        """A t interval, after adding one test that gained everything and one that lost it.

        Most tests do not move at all, so a small suite often shows no spread, and a plain t
        interval would then claim certainty. The pair stands for the tests not yet written.
        """
        padded = self.tests + 2
        mean = self.mean * self.tests / padded
        variance = (self.mean_square * self.tests + 2 - padded * mean**2) / (padded - 1)
        reach = _t_quantile(padded - 1, confidence) * math.sqrt(variance / padded)
        return Interval(max(mean - reach, -1.0), min(mean + reach, 1.0))

    def rules_out(self, loss: float, confidence: float) -> bool:
        """Gaffke's test that the true mean is above `-loss`, whatever the distribution.

        A t interval misses a loss that comes from rare tasks which break outright. This test adds
        one such task, gives every task an exponential weight, and asks how likely the weighted
        mean is to be `-loss` or less. For differences of 0 and -1, it is the exact binomial test.
        """
        terms = [(value + loss, share * self.tests) for value, share in self.shares]
        return _chance_below_zero([*terms, (loss - 1, 1)]) <= 1 - confidence


def _chance_below_zero(terms: Sequence[tuple[float, float]]) -> float:
    """For a sum of gamma variables, given as (scale, shape). The error is below 1e-6.

    It inverts the characteristic function by the midpoint rule, in standard deviations.
    """
    import numpy as np

    scales, shapes = np.array(terms).T
    scales = scales / math.sqrt(shapes @ scales**2)
    if abs(mean := shapes @ scales) > 15:
        return float(mean < 0)
    step, area = 0.2, 0.0
    for start in itertools.count(0, 128):
        points = (np.arange(start, start + 128) + 0.5) * step
        scaled = np.outer(points, scales)
        heights = np.exp(-np.log1p(scaled**2) @ shapes / 2) / points
        area += step * heights @ np.sin(np.arctan(scaled) @ shapes)
        if heights[-1] < 1e-9:
            break
    return 0.5 - area / math.pi


def ratio_interval(
    baseline: Sequence[float], candidate: Sequence[float], confidence: float
) -> Interval:
    """For the candidate's total over the baseline's, by a jackknife of its logarithm.

    A few slow tests often make up most of a total, and the ratio then rests on them alone. So
    the degrees of freedom come from Kish's effective number of tests, not from their count.
    Each side needs two values above zero.
    """
    tests, before, after = len(baseline), math.fsum(baseline), math.fsum(candidate)
    pairs = list(zip(baseline, candidate, strict=True))
    left_out = [math.log((after - c) / (before - b)) for b, c in pairs]
    centre = math.fsum(left_out) / tests
    variance = (1 - 1 / tests) * math.fsum((value - centre) ** 2 for value in left_out)
    effective_tests = 1 / math.fsum(((b / before + c / after) / 2) ** 2 for b, c in pairs)
    reach = _t_quantile(max(effective_tests - 1, 1), confidence) * math.sqrt(variance)
    factor = math.exp(min(reach, _MOST_LOG_RATIO))
    return Interval(after / before / factor, after / before * factor)


def _permutation_p_value(differences: Sequence[Fraction]) -> float:
    """The share of all ways to swap the sides of tests that give a total this far from zero."""
    import numpy as np

    scale = min(math.lcm(*(difference.denominator for difference in differences)), _MOST_STEPS)
    steps = sorted(round(difference * scale) for difference in differences if difference)
    gained = sum(step for step in steps if step > 0)
    lost = gained - sum(steps)

    # chances[k] is the chance that the tests so far, each on a random side, lose k steps.
    chances = np.zeros(min(gained, lost) + 1)
    chances[0] = 1
    for size in map(abs, filter(None, steps)):
        chances[size:] += chances[:-size].copy()
        chances /= 2
    return min(2 * float(chances.sum()), 1.0)


def require_scipy() -> None:
    """Call this before any trial is paid for whose result could not be analysed."""
    try:
        import scipy.special  # noqa: F401
    except ImportError:
        raise missing_extra("evals", "comparing results") from None


def _t_quantile(degrees_of_freedom: float, confidence: float) -> float:
    require_scipy()
    # What scipy.stats.t.ppf calls, without the cost of importing scipy.stats.
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, (1 + confidence) / 2))


@attrs.frozen(kw_only=True)
class Difference:
    """The candidate's pass rate minus the baseline's, from -1 to 1. Every test weighs the same."""

    verdict: Verdict
    difference: float
    low: float
    high: float
    p_value: float | None
    """Two-sided, from a paired permutation test. It has no say in the verdict. None after rounds,
    since it does not survive stopping early."""
    tests: int
    tests_needed: int | None
    """If inconclusive: about how many tests in all, behaving like these, would give a verdict."""

    @property
    def ok(self) -> bool:
        """Whether the candidate was shown to be fit to replace the baseline."""
        return self.verdict in ("identical", "better", "no-worse")


def compare_outcomes(
    baseline: Mapping[str, Sequence[bool]],
    candidate: Mapping[str, Sequence[bool]],
    margin: float = MARGIN,
) -> Difference:
    """Compare two sides, each a mapping of the same test ids to whether each trial passed.

    The verdict is `better` or `worse` if the 95% interval excludes zero, `no-worse` if it lies
    above `-margin`, and else `inconclusive`. A pass also needs an exact test to rule out a loss
    of `margin`, and `no-worse` needs a baseline that passed a trial. The number of trials may
    vary by test and side.
    """
    check_margin(margin)
    check_outcomes(baseline, candidate)
    return judge([(baseline[test], candidate[test]) for test in baseline], margin, CONFIDENCE)


def check_outcomes(
    baseline: Mapping[str, Sequence[bool]], candidate: Mapping[str, Sequence[bool]]
) -> None:
    if not (isinstance(baseline, Mapping) and isinstance(candidate, Mapping)):
        remedy = 'Give each side as {"test": [True, False]}.'
        raise PromptkitError(Problem("the sides must be mappings by test id", remedy))
    raise_errors(_unusable("baseline", baseline, candidate))
    raise_errors(_unusable("candidate", candidate, baseline))
    if not baseline:
        raise PromptkitError(Problem("there are no tests to compare", "Give at least one."))


def judge(
    tests: Sequence[tuple[Outcomes, Outcomes]], margin: float, confidence: float
) -> Difference:
    """Judge pairs of baseline and candidate. Where any outcome is None, they pair up by position.

    A trial with no result ties with its partner in the estimate, and the interval is widened to
    cover whatever it might have been. Of the verdicts, only `worse` can survive that.
    """
    differences = [_tied_difference(*test) for test in tests]
    sample = Sample.of(differences)
    interval = sample.interval(confidence)
    complete = not any(None in side for test in tests for side in test)
    if not complete:
        worst = Sample.of([_rate(c, missing=False) - _rate(b, missing=True) for b, c in tests])
        best = Sample.of([_rate(c, missing=True) - _rate(b, missing=False) for b, c in tests])
        interval = Interval(
            min(interval.low, worst.interval(confidence).low),
            max(interval.high, best.interval(confidence).high),
        )
    verdict = verdict_of(interval, margin)
    could_lose = any(any(baseline) for baseline, _ in tests)
    if verdict == "no-worse" and not could_lose:
        verdict = "inconclusive"
    if verdict in ("better", "no-worse") and not sample.rules_out(margin, confidence):
        verdict = "inconclusive"
    open_question = complete and could_lose and verdict == "inconclusive"
    return Difference(
        verdict=verdict if complete or verdict == "worse" else "inconclusive",
        difference=sample.mean,
        low=interval.low,
        high=interval.high,
        p_value=_permutation_p_value(differences),
        tests=len(tests),
        tests_needed=tests_to_settle(sample, margin, confidence) if open_question else None,
    )


def tests_to_settle(sample: Sample, margin: float, confidence: float) -> int | None:
    """The fewest tests like the sample's, and no fewer, that give a verdict. None if none do."""

    def verdict(tests: int) -> Verdict:
        return verdict_of(sample._replace(tests=tests).interval(confidence), margin)

    def settles(tests: int) -> bool:
        larger = sample._replace(tests=tests)
        return verdict(tests) == "worse" or larger.rules_out(margin, confidence)

    counts = range(_MOST_TESTS)
    fewest = bisect_left(counts, True, lo=sample.tests, key=lambda n: verdict(n) != "inconclusive")
    # The exact test is slower, and seldom asks for more.
    if fewest < _MOST_TESTS and not settles(fewest):
        fewest = bisect_left(counts, True, lo=fewest, key=settles)
    return fewest if fewest < _MOST_TESTS else None


def check_margin(margin: float) -> None:
    if not (isinstance(margin, int | float) and 0 <= margin < 1):
        remedy = "Give a share from 0 to below 1: 0.05 tolerates a loss of 5 points."
        raise PromptkitError(Problem(f"the margin is {margin!r}", remedy))


def verdict_of(interval: Interval, margin: float) -> Verdict:
    if interval.low > 0:
        return "better"
    if interval.high < 0:
        return "worse"
    return "no-worse" if interval.low > -margin else "inconclusive"


def _tied_difference(baseline: Outcomes, candidate: Outcomes) -> Fraction:
    if None not in baseline and None not in candidate:
        return _rate(candidate) - _rate(baseline)
    pairs = zip(baseline, candidate, strict=True)
    return Fraction(sum(c - b for b, c in pairs if b is not None and c is not None), len(baseline))


def _rate(outcomes: Outcomes, *, missing: bool = False) -> Fraction:
    return Fraction(sum(missing if o is None else bool(o) for o in outcomes), len(outcomes))


def _unusable(
    side: str, own: Mapping[str, Sequence[bool]], other: Mapping[str, Sequence[bool]]
) -> Iterator[Problem]:
    if absent := [repr(test) for test in other if test not in own]:
        yield Problem(f"the {side} lacks {listing(absent)}", "Give both sides the same tests.")
    if malformed := [repr(test) for test, trials in own.items() if not _are_booleans(trials)]:
        yield Problem(
            f"the {side} has no list of booleans for {listing(malformed)}",
            "Give each test at least one True or False. Run a trial that erred again.",
        )


def _are_booleans(trials: Sequence[bool]) -> bool:
    try:
        return len(trials) > 0 and set(trials) <= {True, False}
    except TypeError:
        return False
