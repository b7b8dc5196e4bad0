"""How often `--decide` is right, and what it costs, on suites whose true loss is exact.

`calibration.py` runs this. Comparisons are simulated by `play`, which is `Rounds` over many suites
at once; a test checks that the two agree. Ablations run the product's own search and bound.
"""

import asyncio
import csv
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from promptkit.evals.experiments.screening import RISKS, Confirmation, screen_size, search
from promptkit.evals.experiments.sequential import (
    MOST_EXTRA_PAIRS,
    RISK,
    Rounds,
    stored_a_round,
    usual_limit,
)
from promptkit.evals.experiments.statistics import MARGIN

OUTCOMES = Path(__file__).parents[3] / "shared/corpus/outcomes"
SIZES = (7, 22, 54)
SUITES, ABLATIONS, STORE = 4_000, 1_000, 1_000


class Played(NamedTuple):
    """An entry for each suite."""

    low: np.ndarray
    high: np.ndarray
    rounds: np.ndarray
    trials: np.ndarray
    """New ones, until the verdict."""
    extra: np.ndarray
    """New ones after it, to settle which tests are broken."""
    flagged: np.ndarray
    """Whether any test was shown broken."""

    @property
    def safe(self):
        return (self.low > -MARGIN) & (self.high >= 0)


def play(baseline, candidate, depth=0):
    """Each side is booleans by suite, test and trial. The baseline's first `depth` are stored."""
    suites, tests, _ = candidate.shape
    gaps, signs = np.array([[MARGIN], [2 * MARGIN]]), np.array([1, -1]).reshape(2, 1, 1)
    gain, stake, noise = np.full((2, suites), math.log(RISK)), *np.zeros((2, 2, suites))
    totals, squares = np.zeros((2, 2, suites, tests))
    against, proof = np.ones((suites, tests)), tests / RISK
    rounds, used, trials, later = np.zeros((4, suites), dtype=int)
    live, group, start, spent = np.arange(suites), stored_a_round(depth * tests), 0, 0
    for r in range(candidate.shape[2] - MOST_EXTRA_PAIRS):
        end = start + (group if r < depth // group else 1)
        spent += tests * (1 + (end > depth))
        if spent > usual_limit(tests):
            break
        before, after = baseline[live, :, start:end].mean(axis=2), candidate[live, :, r]
        d, total = signs * (after - before), totals[:, live]
        bet = np.minimum(0.9, gaps / ((noise[:, live] + 1) / (r * tests + 12) + 0.6 * gaps))
        guess = np.maximum(total**2 - squares[:, live], 0) / np.where(total == 0, 1, total * r)
        each = bet[..., None]
        guess = np.minimum(guess, 0.95 / each - 1)
        gain[:, live] += (each * guess + np.log1p(each * (d - guess))).sum(axis=2)
        noise[:, live] += ((d - guess) ** 2).sum(axis=2)
        stake[:, live] += bet * tests
        totals[:, live] += d
        squares[:, live] += d**2
        against[live] *= np.where(against[live] < proof, _odds(before, after), 1)
        rounds[live], used[live], trials[live], start = r + 1, end, spent, end
        low, minus_high = gain[:, live] / stake[:, live]
        live = live[(low <= -MARGIN) & (minus_high <= 0)]
    every = np.arange(suites)
    suspect = np.tile(~np.isin(every, live)[:, None], tests)
    for extra in range(MOST_EXTRA_PAIRS):
        suspect &= (against > 1) & (against < proof)
        odds = _odds(baseline[every, :, used + extra], candidate[every, :, rounds + extra])
        against *= np.where(suspect, odds, 1)
        later += suspect.sum(axis=1) * (1 + (used + extra >= depth))
    low, minus_high = np.maximum(gain / stake, -1)
    return Played(low, -minus_high, rounds, trials, later, (against >= proof).any(axis=1))


def _odds(before, after):
    return (0.1 + 1.8 * before) * np.where(after, 0.1, 1.9)


def draw(rng, before, after, depth=0):
    """Enough trials of each side to reach the limit, from their chances by suite and test."""
    most = (usual_limit(before.shape[1]) // before.shape[1] + depth) // 2 + MOST_EXTRA_PAIRS + 1
    return [
        rng.random((*chances.shape, length), dtype=np.float32) < chances[..., None]
        for chances, length in ((before, most + depth), (after, most))
    ]


def simulate(rng, before, after, store=0):
    depth = store // before.shape[1]
    return play(*draw(rng, before, after, depth), depth)


def breaking(chances, loss):
    """The first tests break outright, and the last of them in part, to lose exactly `loss`."""
    lost = np.minimum(chances.cumsum(axis=-1), loss * chances.shape[-1])
    return chances - np.diff(lost, axis=-1, prepend=0)


def diffuse(chances, loss):
    return chances * np.maximum(1 - loss / chances.mean(axis=-1, keepdims=True), 0)


def mostly(rng, shape):
    return rng.beta(0.9, 0.1, shape)


def adversaries(rng, shape):
    """Pairs of chances that differ by exactly the margin."""
    flaky, ones = rng.beta(0.7, 0.3, shape), np.ones(shape)
    for name, before, lose in (
        ("all pass; 1 in 20 breaks", ones, breaking),
        ("each passes or fails; some break", np.ceil(rng.random(shape) - 0.1), breaking),
        ("all pass; rare failures", ones, diffuse),
        ("all at 50%", ones / 2, diffuse),
        ("all from 5% to 0", ones / 20, diffuse),
        ("90% suites; some break", mostly(rng, shape), breaking),
        ("90% suites; all slip", mostly(rng, shape), diffuse),
    ):
        yield name, before, lose(before, MARGIN)
    yield "70% suites; chances reshuffled", flaky, diffuse(rng.permuted(flaky, axis=1), MARGIN)


def recorded():
    """By file and system, each task's passes and trials."""
    systems = {}
    for file in sorted(OUTCOMES.glob("*.csv")):
        for row in csv.DictReader(file.read_text().splitlines()):
            tasks = systems.setdefault(file.stem, {}).setdefault(row["system"], [])
            tasks.append((row["trials"].count("1"), len(row["trials"])))
    return {name: np.array(list(own.values())) for name, own in systems.items()}


def like(systems):
    """Suites of one system's tasks, with chances from a beta posterior fitted by moments."""
    passes, trials = systems[..., 0], systems[..., 1]
    rates = passes / trials
    mean, each = rates.mean(axis=1), trials.mean(axis=1)
    correlation = (rates.var(axis=1) / (mean * (1 - mean)) * each - 1) / (each - 1)
    weight = 1 / correlation - 1

    def chances(rng, shape):
        system = rng.integers(len(systems), size=(shape[0], 1))
        at = system, rng.integers(passes.shape[1], size=shape)
        prior = (weight * mean)[system], (weight * (1 - mean))[system]
        return rng.beta(prior[0] + passes[at], prior[1] + trials[at] - passes[at])

    return chances


class Bench:
    """Trials for `search`. `chances(omitted)` is each test's chance without those packs."""

    def __init__(self, rng, chances, limit):
        self.trials = 0
        self._rng, self._chances, self._limit = rng, chances, limit

    def can_lack(self, omitted):
        return True

    def note(self, effects):
        pass

    async def run_blocks(self, prompts, tests):
        return self._run(np.array([self._chances(prompt) for prompt in prompts]).T[tests])

    async def confirm(self, omitted, risk):
        sides = np.array([self._chances(()), self._chances(omitted)]).T
        rounds = Rounds(range(len(sides)), MARGIN, risk)
        while not rounds.settled:
            rounds.add([([before], after) for before, after in self._run(sides)])
        while suspects := rounds.suspects:
            for test, pair in zip(suspects, self._run(sides[list(suspects)]), strict=True):
                rounds.add_extra_pair(test, *pair)
        found = rounds.decision()
        return Confirmation(found.ok, found.verdict == "worse" or bool(found.broken), found.broken)

    def _run(self, chances):
        if self.trials + chances.size > self._limit:
            raise TimeoutError
        self.trials += chances.size
        return (self._rng.random(chances.shape) < chances).tolist()


def planted(rng, whole, packs, kind):
    """Two packs cost 15 points each, and the others nothing, unless `kind` says otherwise."""
    first, second, third = rng.choice(packs, 3, replace=False).tolist()
    order = rng.permutation(len(whole))

    def chances(omitted):
        gone = set(omitted)
        missed = (first in gone and (kind != "redundant" or third in gone)) + (second in gone)
        loss = 0.15 * missed
        if kind == "creep":
            loss += MARGIN * len(gone - {first, second}) / (packs - 2)
        if kind != "broken":
            return diffuse(whole, loss)
        lost = (whole - breaking(whole, 0.15)) * (first in gone)
        lost[order] += (whole[order] - breaking(whole[order], 0.15)) * (second in gone)
        return np.maximum(whole - lost, 0)

    return chances


async def ablations(rng, suites, packs, kind):
    """The shares of safe and of unsafe proposals, and the mean packs dropped and trials."""
    results = []
    for whole in suites:
        chances = planted(rng, whole, packs, kind)
        limit = len(RISKS) * screen_size(packs, MARGIN) + usual_limit(len(whole))
        bench = Bench(rng, chances, limit)
        try:
            dropped = await search(bench, packs, len(whole), MARGIN)
        except TimeoutError:
            dropped = []
        unsafe = (whole - chances(dropped)).mean() > MARGIN - 1e-9
        results.append((bool(dropped) and not unsafe, unsafe, len(dropped), bench.trials))
    return np.mean(results, axis=0)


def table(*headings):
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def measure():
    """Print the tables, and return whether each target is met."""
    rng = np.random.default_rng(0)
    families = {"90% suites": mostly} | {name: like(own) for name, own in recorded().items()}
    if len(families) == 1:
        print(f"\n{OUTCOMES} is absent, so no suite is drawn from real results.")
    let_through, cleared, caught, fresh, with_store, to_catch = ([] for _ in range(6))

    def share(hits, played):
        return f"{hits.mean():.1%} ({played.trials.mean():,.0f} + {played.extra.mean():,.0f})"

    table(
        *("Suites", "Tests", "Equal prompts cleared", "With a store"),
        *(
            "15 points of broken tests caught",
            "15 diffuse points caught",
            "A loss of 5 let through",
        ),
    )
    for name, family in families.items():
        for tests in SIZES:
            before = family(rng, (SUITES, tests))
            equal = [simulate(rng, before, before, store) for store in (0, STORE)]
            losses = [simulate(rng, before, lose(before, 0.15)) for lose in (breaking, diffuse)]
            let_through += [
                simulate(rng, before, lose(before, MARGIN), store).safe.mean()
                for lose in (breaking, diffuse)
                for store in (0, STORE)
            ]
            cells = (share(played.safe & ~played.flagged, played) for played in equal)
            worse = (share(played.high < 0, played) for played in losses)
            row(name, tests, *cells, *worse, f"{max(let_through[-4:]):.1%}")
            if family is mostly:
                cleared += [(played.safe & ~played.flagged).mean() for played in equal]
                fresh.append((equal[0].trials + equal[0].extra).mean())
                with_store.append((equal[1].trials + equal[1].extra).mean())
                caught += [(played.high < 0).mean() for played in losses]
                to_catch += [played.trials.mean() for played in losses]

    worst = {}
    for tests in (*SIZES, 200):
        for name, before, after in adversaries(rng, (SUITES, tests)):
            shares = [simulate(rng, before, after, store).safe.mean() for store in (0, STORE)]
            worst[name] = np.maximum(worst.get(name, 0), shares)
    table("A loss of exactly 5 points", "Let through", "With a store")
    for name, shares in worst.items():
        row(name, *(f"{value:.1%}" for value in shares))
        let_through += list(shares)

    proposed, ablating, unsafe = [], [], []
    table("Suites", "Packs", "Loss", *(f"{tests} tests" for tests in SIZES))
    settings = [("90% suites", 10, kind) for kind in ("broken", "diffuse", "redundant", "creep")]
    settings += [("90% suites", 30, kind) for kind in ("broken", "diffuse")]
    for name, packs, kind in settings + [(name, 10, "broken") for name in list(families)[1:]]:
        suites = (families[name](rng, (ABLATIONS, tests)) for tests in SIZES)
        cells = [asyncio.run(ablations(rng, own, packs, kind)) for own in suites]
        row(name, packs, kind, *(f"{s:.1%}; {u:.1%}; {d:.1f} ({t:,.0f})" for s, u, d, t in cells))
        unsafe += [cell[1] for cell in cells]
        if name == "90% suites" and kind in ("broken", "diffuse"):
            proposed += [cell[0] for cell in cells]
            ablating += [cell[3] for cell in cells if packs == 10]

    at_most = {
        "rounds let a 5-point loss through": (max(let_through), 0.05, ".1%"),
        "trials to clear equal prompts": (max(fresh), 650, ",.0f"),
        "trials to clear them with a store": (max(with_store), 320, ",.0f"),
        "trials until a 15-point loss is called worse": (max(to_catch), 200, ",.0f"),
        "unsafe proposals": (max(unsafe), 0.05, ".1%"),
        "trials to ablate 10 packs": (max(ablating), 1_250, ",.0f"),
    }
    at_least = {
        "equal prompts cleared": (min(cleared), 0.95, ".1%"),
        "a 15-point loss caught": (min(caught), 0.99, ".1%"),
        "safe proposals": (min(proposed), 0.95, ".1%"),
    }
    return {
        **{f"{n}: {v:{f}}, at most {goal:{f}}": v <= goal for n, (v, goal, f) in at_most.items()},
        **{f"{n}: {v:{f}}, at least {goal:{f}}": v >= goal for n, (v, goal, f) in at_least.items()},
    }
