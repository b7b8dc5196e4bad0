from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from benchmarks.calibration import SIZES, cost_coverage, simulate
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from promptkit import PromptkitError
from promptkit.evals import compare_outcomes
from promptkit.evals.experiments.statistics import Sample, judge

trials = st.lists(st.booleans(), min_size=1, max_size=5)
suites = st.lists(st.tuples(trials, trials), min_size=2, max_size=8)


def sides(pairs):
    return [{f"t{number}": pair[side] for number, pair in enumerate(pairs)} for side in (0, 1)]


def suite(*, same=0, lost=0, gained=0, repeats=1):
    passes, fails = [True] * repeats, [False] * repeats
    return sides([(passes, passes)] * same + [(passes, fails)] * lost + [(fails, passes)] * gained)


def differences(baseline, candidate):
    return [np.mean(candidate[test]) - np.mean(baseline[test]) for test in baseline]


@pytest.mark.parametrize(
    ("counts", "verdict"),
    [
        ({"same": 7, "repeats": 5}, "inconclusive"),
        ({"same": 58}, "inconclusive"),
        ({"same": 59}, "no-worse"),
        ({"same": 55, "lost": 1}, "inconclusive"),
        ({"same": 20, "lost": 10}, "worse"),
        ({"same": 20, "gained": 10}, "better"),
        ({"same": 2000, "lost": 20}, "worse"),
        ({"gained": 1}, "inconclusive"),
    ],
)
def test_verdicts(counts, verdict):
    result = compare_outcomes(*suite(**counts))
    assert result.verdict == verdict
    assert result.ok == (verdict in ("better", "no-worse"))


@pytest.mark.parametrize("confidence", [0.8, 0.95, 1 - 0.05 / 8])
@pytest.mark.parametrize("margin", [0.01, 0.05, 0.1, 0.3])
def test_agreement_passes_only_once_a_loss_at_the_margin_would_have_shown(margin, confidence):
    needed = judge([([True], [True])], margin, confidence).tests_needed
    assert (1 - margin) ** needed <= 1 - confidence
    assert judge([([True], [True])] * needed, margin, confidence).verdict == "no-worse"
    assert judge([([True], [True])] * (needed - 1), margin, confidence).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("margin", "gain"), [(0.05, 0), (0.02, 0), (0.2, 0), (0.05, 0.1), (0.1, 0.2), (0, 0.1)]
)
def test_rare_breakage_at_the_margin_passes_at_most_one_time_in_twenty(margin, gain):
    """Summed exactly. The tests that do not break gain a little, which hides those that do."""
    breaks = (margin + gain) / (1 + gain)
    lost = [True], [False]
    kept = [index >= gain * 10 for index in range(10)], [True]
    for tests in range(2, 170, 3):
        count = 0
        while judge([lost] * count + [kept] * (tests - count), margin, 0.95).ok:
            count += 1
        assert stats.binom.cdf(count - 1, tests, breaks) <= 0.05, tests


@pytest.mark.parametrize(
    ("tests", "lost", "loss"), [(1, 0, 0.9), (59, 0, 0.05), (200, 4, 0.05), (50_000, 1, 1e-4)]
)
def test_the_exact_test_is_the_binomial_one_for_whole_losses(tests, lost, loss):
    sample = Sample.of([Fraction(-1)] * lost + [Fraction(0)] * (tests - lost))
    chance = stats.binom.cdf(lost, tests, loss)
    assert sample.rules_out(loss, 1 - chance - 1e-6)
    assert not sample.rules_out(loss, 1 - chance + 1e-6)


def test_a_baseline_that_passes_nothing_shows_no_loss():
    nothing = compare_outcomes(*sides([([False], [False])] * 200))
    assert (nothing.verdict, nothing.tests_needed) == ("inconclusive", None)
    assert compare_outcomes(*suite(gained=20)).verdict == "better"


def test_repeats_are_not_more_tests():
    once, often = (compare_outcomes(*suite(same=5, lost=2, repeats=n)) for n in (1, 100))
    assert once == often


def test_the_p_value_does_not_decide():
    result = compare_outcomes(*sides([([True] * 5, [True] * 4 + [False])] * 8))
    assert result.p_value == pytest.approx(2 / 2**8)
    assert result.verdict == "inconclusive"


def test_a_wider_margin_tolerates_more():
    assert compare_outcomes(*suite(same=7), margin=0.4).verdict == "no-worse"
    assert compare_outcomes(*suite(same=7), margin=0).tests_needed is None


def test_the_tests_needed_are_just_enough():
    needed = compare_outcomes(*suite(same=7)).tests_needed
    assert compare_outcomes(*suite(same=needed - 1)).verdict == "inconclusive"
    assert compare_outcomes(*suite(same=needed)).tests_needed is None

    tens = compare_outcomes(*suite(same=9, lost=1)).tests_needed / 10
    verdicts = [compare_outcomes(*suite(same=9 * n, lost=n)).verdict for n in range(1, 12)]
    assert verdicts.index("worse") < tens <= verdicts.index("worse") + 1


@given(suites)
def test_the_interval_and_p_value_agree_with_scipy_stats(pairs):
    result, moved = compare_outcomes(*sides(pairs)), differences(*sides(pairs))
    interval = stats.ttest_1samp([*moved, 1, -1], 0).confidence_interval()
    assert (result.low, result.high) == pytest.approx(np.clip(interval, -1, 1))
    assert result.difference == pytest.approx(np.mean(moved))
    sixtieths = np.round(np.multiply(moved, 60))
    exact = stats.permutation_test([sixtieths], np.sum, permutation_type="samples")
    assert result.p_value == pytest.approx(exact.pvalue)


@given(suites)
def test_swapping_sides_mirrors_the_result_and_order_changes_nothing(pairs):
    baseline, candidate = sides(pairs)
    result, mirrored = compare_outcomes(baseline, candidate), compare_outcomes(candidate, baseline)
    assert result.low <= result.difference <= result.high
    assert (mirrored.low, mirrored.high) == (-result.high, -result.low)
    assert compare_outcomes(dict(reversed(baseline.items())), candidate) == result


def test_many_different_repeat_counts():
    pairs = [([True] * n, [True] * (n - 1) + [False]) for n in range(1, 41)]
    assert compare_outcomes(*sides(pairs)).p_value == pytest.approx(2 / 2**40)


def test_numpy_arrays_are_taken():
    arrays = ({t: np.array(v) for t, v in side.items()} for side in suite(lost=3, repeats=2))
    assert compare_outcomes(*arrays) == compare_outcomes(*suite(lost=3))


@pytest.mark.parametrize(
    ("baseline", "candidate", "margin", "message"),
    [
        ({}, {}, 0.05, "no tests"),
        ({"a": [True], "b": [True]}, {"a": [True]}, 0.05, "candidate lacks 'b'"),
        ({"a": [True]}, {"a": [True], "b": [True]}, 0.05, "baseline lacks 'b'"),
        *(
            ({"a": [True]}, {"a": bad}, 0.05, "no list of booleans for 'a'")
            for bad in ([], [None], ["failed"], [0.5], True)
        ),
        *(({"a": [True]}, {"a": [True]}, bad, "margin") for bad in (5, -0.1, float("nan"), "0")),
    ],
)
def test_bad_input(baseline, candidate, margin, message):
    with pytest.raises(PromptkitError, match=message):
        compare_outcomes(baseline, candidate, margin)


@pytest.mark.parametrize(("tests", "repeats"), SIZES)
def test_a_small_loss_is_covered_and_seldom_let_through(tests, repeats):
    shares = simulate(tests, repeats, 0.05, suites=300)
    assert shares.covered >= 0.93
    assert shares.no_worse + shares.better <= 0.05


def test_large_suites_reach_verdicts():
    assert simulate(54, 5, 0.15, suites=600).worse >= 0.75
    assert simulate(200, 3, 0, suites=300).no_worse >= 0.65


def test_the_interval_for_a_cost_copes_with_a_few_slow_tests():
    assert cost_coverage(7, suites=2000) >= 0.94


def test_the_simulation_catches_a_plain_t_interval():
    def plain(baseline, candidate):
        moved = differences(baseline, candidate)
        reach = stats.t.ppf(0.975, len(moved) - 1) * stats.sem(moved)
        low, high = np.mean(moved) - reach, np.mean(moved) + reach
        verdict = "no-worse" if low > -0.05 else "inconclusive"
        return SimpleNamespace(low=low, high=high, verdict=verdict, p_value=1)

    shares = simulate(7, 5, 0.05, suites=300, compare=plain)
    assert shares.covered < 0.93
    assert shares.no_worse > 0.05
