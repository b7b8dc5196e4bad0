"""The plan and the result of an ablation, whichever way it is run."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import attrs

from promptkit.compose.assembly import open_project
from promptkit.errors import Problem, listing
from promptkit.evals.experiments.archive import Row, comparison_row, store_analysis
from promptkit.evals.experiments.paired import Comparison, Decided, Side, conditions, plan_arms
from promptkit.evals.experiments.proposal import Pack, Packs, Slimmer, changed_meanwhile
from promptkit.evals.experiments.series_start import Start
from promptkit.evals.results.runs import Run
from promptkit.evals.runner.jobs import Arm
from promptkit.evals.runner.options import RunOptions
from promptkit.evals.runner.plan import Plan


@attrs.frozen(kw_only=True)
class Omission:
    """The prompt without some packs, as the candidate against the whole prompt."""

    packs: tuple[str, ...]
    size: int
    """Of those packs, in bytes."""
    verdict: Literal["keep", "drop", "inconclusive"]
    comparison: Comparison

    @classmethod
    def of(cls, packs: Sequence[Pack], comparison: Comparison) -> "Omission":
        broke_a_test = isinstance(comparison, Decided) and comparison.broken
        lost = comparison.verdict == "worse" or broke_a_test
        return cls(
            packs=tuple(pack.name for pack in packs),
            size=sum(pack.size for pack in packs),
            verdict="drop" if comparison.ok else "keep" if lost else "inconclusive",
            comparison=comparison,
        )


@attrs.frozen(kw_only=True)
class Hint:
    """What a screen suggests of one pack. It has no guarantee."""

    pack: str
    size: int
    verdict: Literal["suspect", "spare"]
    """A `suspect` pack seems to matter, and stays."""
    difference: float
    """The change in pass rate when it is left out. The ends are two standard errors away."""
    low: float
    high: float


@attrs.frozen(kw_only=True)
class Ablation:
    """Which packs the tests can do without. Act on `slimmer`: two `drop`s may not go together."""

    baseline: Side
    packs: tuple[Omission, ...]
    """Each pack left out alone, in the prompt's order. With `decide`, see `hints` instead."""
    together: tuple[Omission, ...]
    """Sets of droppable packs, in the order in which they were tried."""
    untested: tuple[str, ...]
    """Packs that are required, empty or the whole prompt."""
    slimmer: Slimmer | None
    """None if nothing can be dropped, or if the result is not `complete`."""
    problems: tuple[Problem, ...]
    """Why trials gave no result, and as warnings, what limits the conclusion."""
    hints: tuple[Hint, ...] = ()
    """With `decide`: each pack's figures from the last screen that it was in."""
    stopped: Literal["max-trials", "token-budget", "errors"] | None = None
    """With `decide`: why it is unfinished. The same call then resumes it."""

    @property
    def complete(self) -> bool:
        """Whether neither errors in trials nor the token budget cut it short."""
        return not any(problem.severity == "error" for problem in self.problems)


class AblationPlan(NamedTuple):
    """An ablation that is ready to run."""

    packs: Packs
    plan: Plan
    """The whole prompt and then, unless it is to `decide`, the prompt without each pack."""
    margin: float
    confidence: float
    max_trials: int | None
    trials: int
    """Of the first round or screen, without those that are reused."""
    start: Start | None = None
    """Given if it is to `decide`."""

    @property
    def trials_per_prompt(self) -> int:
        return len(self.plan.trials) // len(self.plan.arms)

    @property
    def most_later_trials(self) -> int:
        """One test of all droppable packs, then one for each but the largest. Two make one set."""
        packs = len(self.packs.optional)
        joint_tests = packs if packs > 2 else packs - 1
        most = joint_tests * self.trials_per_prompt
        return most if self.max_trials is None else max(0, min(most, self.max_trials - self.trials))

    def later_plan(self, omitted: Sequence[Collection[Pack]], options: RunOptions) -> Plan:
        """An arm for each set of packs to leave out. Raises if the project has changed."""
        arms = [Arm(self.packs.without(packs)) for packs in omitted]
        plan = plan_arms(open_project(self.plan.root), arms, options)
        if (conditions(plan), plan.config) != (conditions(self.plan), self.plan.config):
            raise changed_meanwhile("a test, the workspace or eval.yaml")
        return plan

    def store(self, result: Ablation, baseline: Run) -> None:
        omissions = result.packs + result.together
        rows = [
            *map(_hint_row, result.hints),
            *(_row(omission, "screen") for omission in result.packs),
            *(_row(omission, "joint") for omission in result.together),
        ]
        store_analysis(
            self.plan.root,
            "ablate",
            baseline,
            [result.baseline, *(omission.comparison.candidate for omission in omissions)],
            rows,
            margin=self.margin,
            tests=len(self.plan.cases),
            problems=result.problems,
            scope="suite" if self.start else "tasks",
            slimmer=result.slimmer,
        )


def label_without(packs: Sequence[Pack]) -> str:
    return f"without {listing([pack.name for pack in packs], most=len(packs))}"


def _row(omission: Omission, role: Literal["screen", "joint"]) -> Row:
    own = {"role": role, "verdict": omission.verdict, "packs": omission.packs}
    return comparison_row(omission.comparison) | own | {"bytes": omission.size}


def _hint_row(hint: Hint) -> Row:
    return {
        **dict.fromkeys(("confidence", "tokens", "time_ms", "flipped", "sequential")),
        **attrs.asdict(hint, filter=attrs.filters.exclude("pack", "size")),
        "label": f"without {hint.pack}",
        "role": "screen",
        "ok": False,
        "complete": True,
        "runs": [],
        "packs": [hint.pack],
        "bytes": hint.size,
    }
