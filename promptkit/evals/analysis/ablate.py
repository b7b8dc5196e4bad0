"""`evals.ablate`: leaving out each pack in turn, and then the droppable ones together."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple, Unpack

import attrs

from promptkit.compose.assembly import open_project
from promptkit.errors import Problem, PromptkitError, listing, plural
from promptkit.evals.analysis.archive import Row, comparison_row, store_analysis
from promptkit.evals.analysis.experiment import (
    Comparison,
    Labelled,
    Side,
    compare_runs,
    count_fresh,
    keep_apart,
    plan_arms,
)
from promptkit.evals.analysis.packs import Pack, Packs, Slimmer, changed_meanwhile
from promptkit.evals.analysis.statistics import (
    CONFIDENCE,
    MARGIN,
    Sample,
    check_margin,
    tests_to_settle,
)
from promptkit.evals.results.runs import Run
from promptkit.evals.runner.execute import Observer, execute
from promptkit.evals.runner.plan import Arm, Plan, RunOptions


@attrs.frozen(kw_only=True)
class Omission:
    """The prompt without some packs, as the candidate against the whole prompt."""

    packs: tuple[str, ...]
    size: int
    """Of those packs, in bytes."""
    verdict: Literal["keep", "drop", "inconclusive"]
    comparison: Comparison


@attrs.frozen(kw_only=True)
class Ablation:
    """Which packs the tests can do without. Act on `slimmer`: two `drop`s may not go together."""

    baseline: Side
    packs: tuple[Omission, ...]
    """Each pack left out alone, in the prompt's order."""
    together: tuple[Omission, ...]
    """Sets of droppable packs, in the order in which they were tried."""
    untested: tuple[str, ...]
    """Packs that are required, empty or the whole prompt."""
    slimmer: Slimmer | None
    """None if nothing can be dropped, or if any trial gave no result."""
    problems: tuple[Problem, ...]
    """Why trials gave no result, and as warnings, what limits the conclusion."""

    @property
    def complete(self) -> bool:
        """Whether every trial passed or failed, and the token budget was enough."""
        return not any(problem.severity == "error" for problem in self.problems)


class AblationPlan(NamedTuple):
    """An ablation that is ready to run."""

    packs: Packs
    plan: Plan
    """The first round: the whole prompt, then the prompt without each optional pack."""
    margin: float
    confidence: float
    max_trials: int | None
    trials: int
    """Of the first round, without those that are reused."""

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


def ablate(
    profile: str | None = None,
    *,
    margin: float = MARGIN,
    max_trials: int | None = None,
    **options: Unpack[RunOptions],
) -> Ablation:
    """Find the packs of a profile or `profile@variant` that the tests can do without.

    Every trial is stored, and no file of the project is changed. `max_trials` counts the trials
    that are not reused. Errors in trials are in the result. What keeps the ablation from
    starting, such as a first round of more than `max_trials`, raises `PromptkitError`.
    """
    return run_ablation(plan_ablation(profile, margin, max_trials, options), Observer())


def plan_ablation(
    profile: str | None, margin: float, max_trials: int | None, options: RunOptions
) -> AblationPlan:
    check_margin(margin)
    project = open_project(options.get("root"))
    packs = Packs(project.root, profile)
    if not packs.optional:
        remedy = "Split it into fragments, and `require` only those that must stay."
        raise PromptkitError(Problem(f"{packs.prompt.name} has no pack to leave out", remedy))
    prompts = [packs.prompt, *(packs.without([pack]) for pack in packs.optional)]
    plan = keep_apart(plan_arms(project, [Arm(prompt) for prompt in prompts], options))
    # Bonferroni: the packs share the chance of error that one comparison has.
    confidence = 1 - (1 - CONFIDENCE) / len(packs.optional)
    plan = attrs.evolve(plan, warnings=(*plan.warnings, *_too_few_tests(plan, margin, confidence)))
    return AblationPlan(packs, plan, margin, confidence, max_trials, count_fresh(plan))


def check_affordable(planned: AblationPlan) -> None:
    if planned.max_trials is not None and planned.trials > planned.max_trials:
        raise PromptkitError(
            Problem(
                f"leaving out each pack takes {plural(planned.trials, 'trial')}, "
                f"over the limit of {planned.max_trials:,}",
                "Raise --max-trials, lower --repeat, or `require` the packs that must stay.",
            )
        )


def run_ablation(planned: AblationPlan, observer: Observer, *, debug: bool = False) -> Ablation:
    check_affordable(planned)
    return _Experiment(planned, observer, debug).run()


class _Experiment:
    def __init__(self, planned: AblationPlan, observer: Observer, debug: bool) -> None:
        self._planned = planned
        self._packs = planned.packs
        self._observer = observer
        self._debug = debug
        self._runs: list[Run] = []
        self._together: dict[frozenset[Pack], Omission] = {}
        self._problems = list(planned.plan.warnings)

    def run(self) -> Ablation:
        baseline, *others = self._execute(self._planned.plan)
        if baseline.failed and not baseline.passed:
            message = f"{baseline.prompt} passed no trial, so no loss could be seen"
            remedy = "Use tests that the whole prompt passes; see `promptkit eval run`."
            self._problems.append(Problem(message, remedy, severity="warning"))
        alone = {
            pack: self._judge([pack], run)
            for pack, run in zip(self._packs.optional, others, strict=True)
        }
        droppable = [pack for pack, omission in alone.items() if omission.verdict == "drop"]
        dropped = self._drop_most(droppable) if baseline.passed and self._complete else []
        slimmer = None
        if dropped and self._complete:
            tested = self._together[frozenset(dropped)] if dropped[1:] else alone[dropped[0]]
            slimmer = self._packs.slimmer(dropped, tested.comparison.tokens)
            self._problems += self._packs.check_budget(slimmer)
        result = Ablation(
            baseline=next(iter(alone.values())).comparison.baseline,
            packs=tuple(alone.values()),
            together=tuple(self._together.values()),
            untested=self._packs.untested,
            slimmer=slimmer,
            problems=tuple(dict.fromkeys(self._problems)),
        )
        store_analysis(
            self._planned.plan.root,
            "ablate",
            baseline,
            [result.baseline, *(o.comparison.candidate for o in result.packs + result.together)],
            [_row(o, "screen") for o in result.packs] + [_row(o, "joint") for o in result.together],
            margin=self._planned.margin,
            tests=len(self._planned.plan.cases),
            problems=result.problems,
            slimmer=slimmer,
        )
        return result

    @property
    def _complete(self) -> bool:
        return all(problem.severity != "error" for problem in self._problems)

    def _drop_most(self, droppable: Sequence[Pack]) -> list[Pack]:
        """All if they can go together; else from the largest down, each that can join the rest."""
        if len(droppable) < 2 or self._can_go(droppable):
            return list(droppable)
        largest, *others = sorted(droppable, key=lambda pack: -pack.size)
        dropped = [largest]
        for pack in others:
            if self._can_go([*dropped, pack]):
                dropped.append(pack)
        return dropped

    def _can_go(self, packs: Sequence[Pack]) -> bool:
        """False unless it is shown. No set is run twice, and no prompt is left empty."""
        chosen = frozenset(packs)
        leaves_text = sum(pack.size for pack in packs) < self._packs.prompt.size
        if chosen not in self._together and leaves_text and (plan := self._next_round(packs)):
            (run,) = self._execute(plan)
            self._together[chosen] = self._judge(packs, run)
        return chosen in self._together and self._together[chosen].verdict == "drop"

    def _next_round(self, packs: Sequence[Pack]) -> Plan | None:
        """None after an error, or if the limits on trials and tokens allow no more."""
        if not self._complete:
            return None
        first, options = self._planned.plan, self._planned.plan.options.copy()
        done = [trial for run in self._runs for trial in run.trials]
        if budget := options.get("token_budget"):
            options["token_budget"] = left = budget - sum(trial.spent_tokens for trial in done)
            if left <= 0:
                message = "the token budget was spent before the packs were tested together"
                self._problems.append(Problem(message, "--reuse resumes."))
                return None
        plan = plan_arms(open_project(first.root), [Arm(self._packs.without(packs))], options)
        if _conditions(plan) != _conditions(first):
            raise changed_meanwhile("a test, the workspace or eval.yaml")
        limit = self._planned.max_trials
        if (
            limit is not None
            and sum(not trial.reused for trial in done) + count_fresh(plan) > limit
        ):
            message = f"the limit of {plural(limit, 'trial')} left some sets of packs untried"
            remedy = "More may be droppable: raise --max-trials, and add --reuse."
            self._problems.append(Problem(message, remedy, severity="warning"))
            return None
        return plan

    def _execute(self, plan: Plan) -> list[Run]:
        runs = execute(plan, self._observer, purpose="ablate", keep_workspaces=self._debug)
        self._runs += runs
        return runs

    def _judge(self, packs: Sequence[Pack], run: Run) -> Omission:
        names = tuple(pack.name for pack in self._packs.optional if pack in packs)
        comparison = compare_runs(
            self._planned.plan,
            Labelled(self._packs.prompt.name, self._runs[0]),
            Labelled(f"without {listing(names, most=len(names))}", run),
            margin=self._planned.margin,
            confidence=self._planned.confidence,
        )
        self._problems += comparison.problems
        lost = comparison.verdict == "worse"
        return Omission(
            packs=names,
            size=sum(pack.size for pack in packs),
            verdict="drop" if comparison.ok else "keep" if lost else "inconclusive",
            comparison=comparison,
        )


def _row(omission: Omission, role: Literal["screen", "joint"]) -> Row:
    own = {"role": role, "verdict": omission.verdict, "packs": omission.packs}
    return comparison_row(omission.comparison) | own | {"bytes": omission.size}


def _conditions(plan: Plan) -> object:
    """What a later round must share with the baseline's."""
    tests = [(case.key, case.fingerprint()) for case in plan.cases]
    return tests, plan.workspace.sha256, plan.config


def _too_few_tests(plan: Plan, margin: float, confidence: float) -> Iterator[Problem]:
    unmoved = Sample.of([Fraction(0)] * len(plan.cases))
    needed = tests_to_settle(unmoved, margin, confidence)
    if needed != unmoved.tests:
        enough = f"That takes at least {needed:,} tests, however often they are repeated. "
        yield Problem(
            f"{plural(unmoved.tests, 'test')} cannot show `drop` at a margin of {margin:g}, "
            "even for a pack that changes no result",
            f"{enough}Add tests, or widen --margin." if needed else "Widen --margin.",
            severity="warning",
        )
