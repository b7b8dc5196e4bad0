"""Finding the packs to try without, from prompts that each leave out about half of them.

Packs and tests are numbers here. Nothing that a screen finds has a guarantee: it only chooses
what to confirm, on other trials.
"""

import itertools
import math
import random
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

RISKS = (0.04, 0.01)
"""Of the first confirmation and of the second. Together, the risk of one comparison."""

BLOCKS = 36
"""How many times, at most, a screen runs all its prompts on one test."""

_SMALLEST_LOSS = 0.15
"""The loss that `BLOCKS` blocks are enough to find."""
_FEWEST_BLOCKS = 2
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
        """For each of `tests`, whether each prompt passed. A prompt is the packs left out.

        Fewer blocks than `tests` mean that the trials have run out, which ends the search.
        """

    def note(self, effects: Sequence[Effect]) -> None: ...

    async def confirm(self, omitted: Sequence[int], risk: float) -> Confirmation: ...


async def search(bench: Bench, packs: int, tests: int, margin: float) -> list[int]:
    """The packs that were confirmed to be safe to leave out together. It may be none."""
    order = itertools.cycle(random.Random(0).sample(range(tests), tests))
    spare: list[int] = list(range(packs))
    broken: Sequence[int] = ()
    blocks = _count_blocks(margin)
    for attempt, risk in enumerate(RISKS):
        tried = len(spare)
        if tried > 1:
            prompts = [[spare[n] for n in row] for row in design(tried)]
            prompts = list(filter(bench.can_lack, prompts))
            # A pack that only one test needs shows only in that test's blocks.
            chosen = list(itertools.islice(itertools.cycle(broken), blocks // 2))
            chosen += itertools.islice(order, blocks - len(chosen))
            results = await bench.run_blocks(prompts, chosen)
            effects = _fit(spare, prompts, results) if len(results) >= _FEWEST_BLOCKS else []
            bench.note(effects)
            if len(results) < len(chosen):
                break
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
    # In a smaller design, two packs that matter can look exactly like a third that does not.
    sizes = (n for n in itertools.count(11, 4) if n >= packs)
    prime = next(n for n in sizes if all(n % d for d in range(3, math.isqrt(n) + 1)))
    squares = {n * n % prime for n in range(prime)}
    rows = ([p for p in range(packs) if (p - shift) % prime in squares] for shift in range(prime))
    return [[], *rows]


def screen_size(packs: int, margin: float) -> int:
    """The most trials that a screen takes. One pack needs none."""
    return len(design(packs)) * _count_blocks(margin) if packs > 1 else 0


def _count_blocks(margin: float) -> int:
    """A loss within the margin need not be found, and one twice as large takes a quarter."""
    share = (_SMALLEST_LOSS / max(margin, _SMALLEST_LOSS)) ** 2
    return max(_FEWEST_BLOCKS, math.ceil(BLOCKS * share))


def _fit(
    packs: Sequence[int], prompts: Sequence[Sequence[int]], results: Sequence[Sequence[bool]]
) -> list[Effect]:
    """Least squares, after taking each block's mean from its results."""
    import numpy as np

    omitted = np.array([[pack in prompt for pack in packs] for prompt in prompts], dtype=float)
    passed = np.array(results, dtype=float)
    passed -= passed.mean(axis=1, keepdims=True)

    def solve(columns: Any) -> tuple[Any, Any]:
        columns = columns - columns.mean(axis=0)
        inverse = np.linalg.pinv(columns.T @ columns)
        changes = inverse @ columns.T @ passed.mean(axis=0)
        freedom = passed.size - len(results) - len(changes)
        variance = ((passed - columns @ changes) ** 2).sum() / freedom
        reaches = 2 * np.sqrt(variance * inverse.diagonal() / len(results))
        # Rounded, so that the last digits of a machine's arithmetic cannot reorder tied packs.
        return changes.round(12), reaches.round(12)

    changes, reaches = solve(omitted)
    # Two packs that the same tests need cost less together than apart, and the design would lay
    # the difference on innocent packs. So a clear overlap of the two worst gets its own term.
    both = (omitted[:, changes.argsort(kind="stable")[:2]] - 0.5).prod(axis=1)
    wider = np.column_stack([omitted, both])
    if np.linalg.matrix_rank(wider - wider.mean(axis=0)) > len(packs):
        refitted, spreads = solve(wider)
        if abs(refitted[-1]) > 1.5 * spreads[-1] + _ROUNDING:
            changes, reaches = refitted[:-1], spreads[:-1]
    return list(map(Effect, packs, changes.tolist(), reaches.tolist()))
