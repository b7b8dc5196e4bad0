"""How often `compare_outcomes` is right, on simulated suites whose truth is known.

Each test's chance to pass is drawn from Beta(0.7, 0.3), so most tests nearly always pass and some
nearly always fail. A loss breaks a share of the tests outright.

The argument `fixed` runs only that, and `rounds` only the figures for `--decide`.
"""

import random
import sys
from typing import NamedTuple

from promptkit.evals import compare_outcomes
from promptkit.evals.experiments.statistics import CONFIDENCE, ratio_interval

SIZES = ((7, 5), (22, 3), (54, 5), (200, 3))
LOSSES = (0, 0.05, 0.15)
SUITES = 10_000
MEAN_PASS_RATE = 0.7


class Shares(NamedTuple):
    """Of the simulated suites."""

    covered: float
    better: float
    no_worse: float
    inconclusive: float
    worse: float
    unremarkable_p: float


def simulate(tests, repeats, loss, suites, compare=compare_outcomes):
    rng = random.Random(f"{tests} {repeats} {loss}")

    def trials(chance):
        return [rng.random() < chance for _ in range(repeats)]

    results = []
    for _ in range(suites):
        baseline, candidate = {}, {}
        for test in map(str, range(tests)):
            chance = rng.betavariate(MEAN_PASS_RATE, 1 - MEAN_PASS_RATE)
            broken = rng.random() < loss / MEAN_PASS_RATE
            baseline[test], candidate[test] = trials(chance), trials(0 if broken else chance)
        results.append(compare(baseline, candidate))
    verdicts = [result.verdict for result in results]
    counts = (
        sum(result.low <= -loss <= result.high for result in results),
        *map(verdicts.count, ("better", "no-worse", "inconclusive", "worse")),
        sum(result.p_value > 0.05 for result in results),
    )
    return Shares(*(count / suites for count in counts))


def cost_coverage(tests, suites):
    """How often the interval for time or tokens covers a true saving of a fifth."""
    rng = random.Random(tests)
    covered = 0
    for _ in range(suites):
        typical = [rng.lognormvariate(0, 1) for _ in range(tests)]
        sides = ([s * cost * rng.lognormvariate(0, 0.4) for cost in typical] for s in (1, 0.8))
        low, high = ratio_interval(*sides, CONFIDENCE)
        covered += low <= 0.8 <= high
    return covered / suites


def measure():
    """Print the figures, and return whether each target is met."""
    print(
        "| Tests x repeats | True loss, points | Interval covers it "
        "| `better` | `no-worse` | `inconclusive` | `worse` | p above 0.05 |"
    )
    print("|---" * 8 + "|")
    table = {}
    for tests, repeats in SIZES:
        for loss in LOSSES:
            shares = table[tests, loss] = simulate(tests, repeats, loss, SUITES)
            cells = (f"{tests} x {repeats}", f"{loss * 100:.0f}", *(f"{s:.1%}" for s in shares))
            print(f"| {' | '.join(cells)} |", flush=True)

    costs = (f"{cost_coverage(tests, SUITES):.1%} at {tests} tests" for tests, _ in SIZES)
    print(f"\nThe interval for a cost covers the truth: {', '.join(costs)}")

    coverage = min(shares.covered for shares in table.values())
    let_through = max(table[n, 0.05].no_worse + table[n, 0.05].better for n, _ in SIZES)
    caught, cleared = table[54, 0.15].worse, table[200, 0].no_worse
    return {
        f"lowest coverage: {coverage:.1%}, at least 93%": coverage >= 0.93,
        f"a 5-point loss let through: {let_through:.1%}, at most 5%": let_through <= 0.05,
        f"a 15-point loss called worse at 54 x 5: {caught:.1%}, at least 75%": caught >= 0.75,
        f"equal prompts called no-worse at 200 x 3: {cleared:.1%}, at least 65%": cleared >= 0.65,
    }


def main(parts):
    targets = measure() if "fixed" in parts else {}
    if "rounds" in parts:
        import rounds  # It is beside this file only when this is a script

        targets |= rounds.measure()
    print()
    for target, met in targets.items():
        print(f"{target}: {'ok' if met else 'MISSED'}")
    sys.exit(not all(targets.values()))


if __name__ == "__main__":
    main(sys.argv[1:] or ["fixed", "rounds"])
