"""`evals.ablate`: planning an ablation, and the kind that leaves out each pack in turn."""

import functools
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Unpack

import attrs

from promptkit.compose.assembly import open_project
from promptkit.errors import Problem, PromptkitError, plural
from promptkit.evals.experiments.deciding import once_each, usual_limit
from promptkit.evals.experiments.omissions import Ablation, AblationPlan, Omission, label_without
from promptkit.evals.experiments.paired import (
    Labelled,
    compare_runs,
    count_fresh,
    keep_apart,
    plan_arms,
)
from promptkit.evals.experiments.proposal import Pack, Packs
from promptkit.evals.experiments.screening import RISKS, screen_size
from promptkit.evals.experiments.series import Watcher, run_series
from promptkit.evals.experiments.series_start import check_start, find_start
from promptkit.evals.experiments.slimming import slim
from promptkit.evals.experiments.statistics import (
    CONFIDENCE,
    MARGIN,
    Sample,
    check_margin,
    require_scipy,
    tests_to_settle,
)
from promptkit.evals.harness import find_harness
from promptkit.evals.results.runs import Run
from promptkit.evals.runner.execute import Observer, execute
from promptkit.evals.runner.jobs import Arm
from promptkit.evals.runner.options import RunOptions
from promptkit.evals.runner.plan import Plan


def ablate(
    profile: str | None = None,
    *,
    margin: float = MARGIN,
    max_trials: int | None = None,
    decide: bool = False,
    tools: bool = False,
    **options: Unpack[RunOptions],
) -> Ablation:
    """Find the packs of a profile or `profile@variant` that the tests can do without.

    With `decide`, it screens all packs at once and confirms the slimmer prompt in rounds, on
    these tests. It then resumes an unfinished ablation. With `tools`, each of the profile's
    tool schemas is a pack too, named `tool:NAME`.

    Every trial is stored, and no file of the project is changed. `max_trials` counts the trials
    that are not reused. Errors in trials are in the result. What keeps the ablation from
    starting, such as a first round of more than `max_trials`, raises `PromptkitError`.
    """
    planned = plan_ablation(profile, margin, max_trials, options, decide=decide, tools=tools)
    return run_ablation(planned, Watcher())


def plan_ablation(
    profile: str | None,
    margin: float,
    max_trials: int | None,
    options: RunOptions,
    *,
    decide: bool = False,
    tools: bool = False,
) -> AblationPlan:
    check_margin(margin)
    project = open_project(options.get("root"))
    packs = Packs(project.root, profile, options, tools=tools)
    if not packs.optional:
        remedy = "Split it into fragments, and `require` only those that must stay."
        raise PromptkitError(Problem(f"{packs.prompt.name} has no pack to leave out", remedy))
    if decide:
        plan = plan_arms(project, [Arm(packs.prompt)], once_each(options))
        _check_harness(plan, tools)
        return _plan_screens(packs, plan, margin, max_trials)
    prompts = [packs.prompt, *(packs.without([pack]) for pack in packs.optional)]
    plan = keep_apart(plan_arms(project, [Arm(prompt) for prompt in prompts], options))
    _check_harness(plan, tools)
    # Bonferroni: the packs share the chance of error that one comparison has.
    confidence = 1 - (1 - CONFIDENCE) / len(packs.optional)
    plan = attrs.evolve(plan, warnings=(*plan.warnings, *_too_few_tests(plan, margin, confidence)))
    return AblationPlan(packs, plan, margin, confidence, max_trials, count_fresh(plan))


def _check_harness(plan: Plan, tools: bool) -> None:
    """Tools that a harness ignores would all be shown to be droppable."""
    if tools and not find_harness(plan.harness).needs.tool_schemas:
        message = f"the harness {plan.harness} may not offer the profile's tools to the model"
        raise PromptkitError(Problem(message, "Use --tools with the builtin harness."))


def _plan_screens(packs: Packs, plan: Plan, margin: float, max_trials: int | None) -> AblationPlan:
    screen = screen_size(len(packs.optional), margin)
    if max_trials is None:
        max_trials = len(RISKS) * screen + usual_limit(len(plan.cases))
    question = ["ablate", float(margin), [(pack.name, pack.size) for pack in packs.optional]]
    start = find_start(plan, question, max_trials)
    plan = attrs.evolve(plan, warnings=(*plan.warnings, *start.warnings))
    return AblationPlan(packs, plan, margin, 1 - sum(RISKS), max_trials, screen, start)


def check_affordable(planned: AblationPlan) -> None:
    if planned.start:
        first_round = 2 * len(planned.plan.cases)
        check_start(planned.start, "the first step", planned.trials or first_round)
    elif planned.max_trials is not None and planned.trials > planned.max_trials:
        raise PromptkitError(
            Problem(
                f"leaving out each pack takes {plural(planned.trials, 'trial')}, "
                f"over the limit of {planned.max_trials:,}",
                "Raise --max-trials, lower --repeat, or `require` the packs that must stay.",
            )
        )


def run_ablation(planned: AblationPlan, watcher: Watcher, *, debug: bool = False) -> Ablation:
    check_affordable(planned)
    require_scipy()
    if planned.start:
        experiment = functools.partial(slim, planned)
        baseline, result = run_series(
            planned.plan, planned.start, watcher, experiment, purpose="ablate", debug=debug
        )
    else:
        baseline, result = _EachInTurn(planned, watcher, debug).run()
    planned.store(result, baseline)
    return result


class _EachInTurn:
    def __init__(self, planned: AblationPlan, observer: Observer, debug: bool) -> None:
        self._planned = planned
        self._packs = planned.packs
        self._observer = observer
        self._debug = debug
        self._runs: list[Run] = []
        self._together: dict[frozenset[Pack], Omission] = {}
        self._problems = list(planned.plan.warnings)

    def run(self) -> tuple[Run, Ablation]:
        baseline, *others = self._execute(self._planned.plan)
        if baseline.failed and not baseline.passed:
            self._problems.append(self._packs.nothing_to_lose())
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
        return baseline, Ablation(
            baseline=next(iter(alone.values())).comparison.baseline,
            packs=tuple(alone.values()),
            together=tuple(self._together.values()),
            untested=self._packs.untested,
            slimmer=slimmer,
            problems=tuple(dict.fromkeys(self._problems)),
        )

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
        possible = self._packs.can_lack(packs)
        if chosen not in self._together and possible and (plan := self._next_round(packs)):
            (run,) = self._execute(plan)
            self._together[chosen] = self._judge(packs, run)
        return chosen in self._together and self._together[chosen].verdict == "drop"

    def _next_round(self, packs: Sequence[Pack]) -> Plan | None:
        """None after an error, or if the limits on trials and tokens allow no more."""
        if not self._complete:
            return None
        options = self._planned.plan.options.copy()
        done = [trial for run in self._runs for trial in run.trials]
        if budget := options.get("token_budget"):
            options["token_budget"] = left = budget - sum(trial.spent_tokens for trial in done)
            if left <= 0:
                message = "the token budget was spent before the packs were tested together"
                self._problems.append(Problem(message, "--reuse resumes."))
                return None
        plan = self._planned.later_plan([packs], options)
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
        packs = [pack for pack in self._packs.optional if pack in packs]
        comparison = compare_runs(
            self._planned.plan,
            Labelled(self._runs[0].prompt, self._runs[0]),
            Labelled(label_without(packs), run),
            margin=self._planned.margin,
            confidence=self._planned.confidence,
        )
        self._problems += comparison.problems
        return Omission.of(packs, comparison)


def _too_few_tests(plan: Plan, margin: float, confidence: float) -> Iterator[Problem]:
    unmoved = Sample.of([Fraction(0)] * len(plan.cases))
    needed = tests_to_settle(unmoved, margin, confidence)
    if needed != unmoved.tests:
        enough = f"That takes at least {needed:,} tests, however often they are repeated. "
        yield Problem(
            f"{plural(unmoved.tests, 'test')} cannot show `drop` at a margin of {margin:g}, "
            "even for a pack that changes no result",
            f"{enough}Add tests, or use --decide." if needed else "Widen --margin.",
            severity="warning",
        )
