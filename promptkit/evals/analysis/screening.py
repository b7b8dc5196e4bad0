"""Finding the packs to try without, from prompts that each leave out about half of them.

Packs and tests are numbers here. Nothing that a screen finds has a guarantee: it only chooses
what to confirm, on other trials.
"""

import itertools
import math
import random
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from promptkit.evals.analysis.statistics import require_scipy

RISKS = (0.04, 0.01)
"""Of the first confirmation and of the second. Together, the risk of one comparison."""

_FEWEST_BLOCKS = 36
_FEWEST_TRIALS = 432
_ROUNDING = 1e-9


class Effect(NamedTuple):
    """The change in pass rate when a pack is left out, and two standard errors."""

    pack: int
    change: float
    reach: float

    @property
    def suspect(self) -> bool:
        return self.change + self.reach < -_ROUNDING


class Confirmation(NamedTuple):
    """How the prompt did without some packs."""

    safe: bool
    lost: bool
    """Whether it was shown to be worse, or to break a test."""
    broken: Sequence[int]


class Bench(Protocol):
    """Where the search has its trials run."""

    def can_lack(self, omitted: Sequence[int]) -> bool: ...

    async def run_blocks(
        self, prompts: Sequence[Sequence[int]], tests: Sequence[int]
    ) -> Sequence[Sequence[bool]]:
        """For each of `tests`, whether each prompt passed. A prompt is the packs left out."""

    def note(self, effects: Sequence[Effect]) -> None: ...

    async def confirm(self, omitted: Sequence[int], risk: float) -> Confirmation: ...


async def search(bench: Bench, packs: int, tests: int) -> list[int]:
    """The packs that were confirmed to be safe to leave out together. It may be none."""
    order = itertools.cycle(random.Random(0).sample(range(tests), tests))
    spare: list[int] = list(range(packs))
    broken: Sequence[int] = ()
    for attempt, risk in enumerate(RISKS):
        tried = len(spare)
        if tried > 1:
            prompts = [[spare[n] for n in row] for row in design(tried)]
            prompts = list(filter(bench.can_lack, prompts))
            # A pack that only one test needs shows only in that test's blocks.
            chosen = list(itertools.islice(itertools.cycle(broken), blocks(tried) // 2))
            chosen += itertools.islice(order, blocks(tried) - len(chosen))
            effects = _fit(spare, prompts, await bench.run_blocks(prompts, chosen))
            bench.note(effects)
            spare = [e.pack for e in sorted(effects, key=lambda e: -e.change) if not e.suspect]
        if attempt and len(spare) == tried:
            spare = spare[: tried // 2]
        if not bench.can_lack(spare):
            fewer: list[int] = []
            for pack in spare:
                fewer += [pack] if bench.can_lack([*fewer, pack]) else []
            spare = fewer
        if not spare:
            break
        result = await bench.confirm(sorted(spare), risk)
        if result.safe:
            return sorted(spare)
        if not result.lost:
            break
        broken = result.broken
    return []


def design(packs: int) -> list[list[int]]:
    """The packs that each prompt leaves out, starting with none: a Plackett-Burman design.

    Each pack is out of half of the prompts, and any two are out together in a quarter. Paley's
    construction gives that for any prime that is 3 more than a multiple of 4.
    """
    sizes = (n for n in itertools.count(3, 4) if n >= packs)
    prime = next(n for n in sizes if all(n % d for d in range(3, math.isqrt(n) + 1)))
    squares = {n * n % prime for n in range(prime)}
    rows = ([p for p in range(packs) if (p - shift) % prime in squares] for shift in range(prime))
    return [[], *rows]


def blocks(packs: int) -> int:
    """How many times a screen runs all its prompts on one test."""
    return max(_FEWEST_BLOCKS, _FEWEST_TRIALS // len(design(packs)))


def screen_size(packs: int) -> int:
    """The most trials that a screen takes. One pack needs none."""
    return len(design(packs)) * blocks(packs) if packs > 1 else 0


def _fit(
    packs: Sequence[int], prompts: Sequence[Sequence[int]], results: Sequence[Sequence[bool]]
) -> list[Effect]:
    """Least squares, after taking each block's mean from its results."""
    require_scipy()
    import numpy as np

    omitted = np.array([[pack in prompt for pack in packs] for prompt in prompts], dtype=float)
    omitted -= omitted.mean(axis=0)
    passed = np.array(results, dtype=float)
    passed -= passed.mean(axis=1, keepdims=True)
    inverse = np.linalg.pinv(omitted.T @ omitted)
    changes = inverse @ omitted.T @ passed.mean(axis=0)
    freedom = passed.size - len(results) - len(packs)
    variance = ((passed - omitted @ changes) ** 2).sum() / freedom
    reaches = 2 * np.sqrt(variance * inverse.diagonal() / len(results))
    # Rounded, so that the last digits of a machine's arithmetic cannot reorder tied packs.
    return list(map(Effect, packs, changes.round(12).tolist(), reaches.round(12).tolist()))
