import itertools

import numpy as np
import pytest
from benchmarks import rounds as simulation

from promptkit import PromptkitError
from promptkit.evals import compare_rounds
from promptkit.evals.experiments.sequential import Rounds, stored_a_round


def side(tests, failing=0, rounds=60):
    return {f"t{number}": [number >= failing] * rounds for number in range(tests)}


@pytest.mark.parametrize(
    ("failing", "verdict", "rounds", "ends"),
    [(0, "no-worse", 4, (-0.0442, 0.0401)), (3, "worse", 3, (-0.2884, -0.0369))],
)
def test_worked_values(failing, verdict, rounds, ends):
    result = compare_rounds(side(22), side(22, failing))
    assert (result.verdict, result.rounds, len(result.broken)) == (verdict, rounds, failing)
    assert (result.low, result.high) == pytest.approx(ends, abs=5e-5)


def test_only_whole_rounds_count():
    result = compare_rounds(side(22), side(22) | {"t0": [True] * 3})
    assert (result.verdict, result.rounds, result.ok) == ("inconclusive", 3, False)


def test_a_margin_of_zero_seeks_a_gain():
    assert compare_rounds(side(22, failing=3), side(22), margin=0).verdict == "better"
    assert compare_rounds(side(22), side(22), margin=0).verdict == "inconclusive"


def test_a_baseline_that_passes_nothing_shows_no_loss():
    assert compare_rounds(side(7, failing=7), side(7, failing=7)).verdict == "inconclusive"


def test_a_dead_test_is_named_and_a_single_failure_is_cleared():
    dead = compare_rounds(side(200), side(200, failing=1))
    assert (dead.verdict, dead.rounds, dead.broken, dead.ok) == ("no-worse", 1, ("t0",), False)
    assert compare_rounds(side(200), side(200) | {"t0": [False, True]}).ok
    assert compare_rounds(side(200), side(200, failing=1, rounds=2)).suspects == ("t0",)


@pytest.mark.parametrize(
    ("candidate", "margin"), [({}, 0.05), ({"t0": [None]}, 0.05), (side(1), 5)]
)
def test_bad_input(candidate, margin):
    with pytest.raises(PromptkitError):
        compare_rounds(side(1), candidate, margin)


@pytest.mark.parametrize(("before", "after"), [(1, 0.5), (0.75, 0.25), (0.5, 0.5), (0.1, 0.9)])
def test_the_chance_that_an_end_is_ever_wrong_is_within_the_risk(before, after):
    """Summed over every course of one test's first 7 rounds, at a risk that those can reach."""
    gain, loss = after * (1 - before), before * (1 - after)
    steps = {(False, True): gain, (True, False): loss, (True, True): 1 - gain - loss}
    wrong = np.zeros(2)
    for course in itertools.product(steps, repeat=7):
        rounds = Rounds(["t"], margin=0.3, risk=0.5)
        for baseline, candidate in course:
            rounds.add([([baseline], candidate)])
        lows, highs = zip(*rounds.intervals, strict=True)
        missed = max(lows) > after - before, min(highs) < after - before
        wrong += np.prod([steps[step] for step in course]) * np.array(missed)
    assert 0 < wrong.max() <= 0.5


@pytest.mark.parametrize("depth", [0, 10, 45])
def test_the_simulation_agrees_with_the_product(depth):
    rng = np.random.default_rng(depth)
    before = simulation.mostly(rng, (60, 22))
    after = np.vstack([before[:30], simulation.breaking(before[30:], 0.045)])
    baselines, candidates = simulation.draw(rng, before, after, depth)
    played, group = simulation.play(baselines, candidates, depth), stored_a_round(depth * 22)
    assert 0 < played.safe.mean() < 1
    assert played.flagged.any()
    for suite, (baseline, candidate) in enumerate(zip(baselines, candidates, strict=True)):
        rounds, used = Rounds(range(22), 0.05), 0
        while not rounds.settled and rounds.count < played.rounds[suite]:
            end = used + (group if rounds.count < depth // group else 1)
            rounds.add(list(zip(baseline[:, used:end], candidate[:, rounds.count], strict=True)))
            used = end
        for extra in range(10 * rounds.settled):
            for test in rounds.suspects:
                pair = baseline[test, used + extra], candidate[test, rounds.count + extra]
                rounds.add_extra_pair(test, *pair)
        found = rounds.decision()
        assert (found.low, found.high) == pytest.approx((played.low[suite], played.high[suite]))
        assert (found.rounds, bool(found.broken)) == (played.rounds[suite], played.flagged[suite])
        assert (found.verdict in ("no-worse", "better")) == played.safe[suite]


def test_a_loss_at_the_margin_is_seldom_let_through():
    rng = np.random.default_rng(0)
    for name, before, after in simulation.adversaries(rng, (1000, 54)):
        assert (before - after).mean(axis=1) == pytest.approx(0.05)
        assert simulation.simulate(rng, before, after).safe.mean() <= 0.05, name
