"""`evals.ablate`: screening a prompt's packs, and confirming that it can do without some."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, Unpack, overload

import attrs

from promptkit.errors import Problem, PromptkitError, plural
from promptkit.evals.blocking import run_to_end
from promptkit.evals.experiments.archive import store_ablation
from promptkit.evals.experiments.paired import Side, StopCause, side_of, trial_errors
from promptkit.evals.experiments.proposal import (
    Ablation,
    Hint,
    Omission,
    Pack,
    Packs,
    changed_meanwhile,
)
from promptkit.evals.experiments.screening import (
    RISKS,
    Confirmation,
    Effect,
    design,
    screen_size,
    search,
)
from promptkit.evals.experiments.sequential import decide, usual_limit
from promptkit.evals.experiments.series import (
    ResumeState,
    Series,
    SeriesSummary,
    Slot,
    Stopped,
    Tolerance,
    conditions,
    find_resume_state,
    open_series,
)
from promptkit.evals.experiments.statistics import check_margin, require_scipy
from promptkit.evals.harness import find_harness
from promptkit.evals.runner.estimate import estimate
from promptkit.evals.runner.jobs import Arm
from promptkit.evals.runner.options import (
    Observer,
    Options,
    PlanSummary,
    RunArguments,
    resolve_options,
)
from promptkit.evals.runner.plan import Plan, make_plan
from promptkit.evidence.policy import MARGIN

_TOLERATED_ERRORS = 0.1
"""The share of the whole prompt's trials in a screen that may go wrong by chance."""


@attrs.frozen(kw_only=True)
class AblationSummary(PlanSummary):
    """What an ablation would do."""

    prompt: str
    packs: tuple[str, ...]
    untested: tuple[str, ...]
    """Packs that are required, empty or the whole prompt."""
    screen_trials: int
    """The most that one screen takes. One pack needs none."""
    screen_prompts: int
    trials_to_decide: int
    """The limit that `decide` sets."""
    series: SeriesSummary


@overload
def ablate(
    profile: str | None = None, *, dry_run: Literal[True], **arguments: Any
) -> AblationSummary: ...
@overload
def ablate(
    profile: str | None = None,
    *,
    margin: float = MARGIN,
    max_trials: int | None = None,
    decide: bool = False,
    tools: bool = False,
    observer: Observer | None = None,
    dry_run: Literal[False] = False,
    **arguments: Unpack[RunArguments],
) -> Ablation: ...
def ablate(  # type: ignore[misc]  # The first overload does not spell out its arguments.
    profile: str | None = None,
    *,
    margin: float = MARGIN,
    max_trials: int | None = None,
    decide: bool = False,
    tools: bool = False,
    observer: Observer | None = None,
    dry_run: bool = False,
    **arguments: Unpack[RunArguments],
) -> Ablation | AblationSummary:
    """Find the packs of a profile or `profile@variant` that these tests can do without.

    It screens all packs at once, and confirms the slimmer prompt in rounds. With `tools`, each of
    the profile's tool schemas is a pack too, named `tool:NAME`. `dry_run` only says what would run.

    It stops at `max_trials` new trials, and the next call resumes. With `decide`, the default
    limit is usually enough for a result. Without it, the limit is as many trials as it takes to
    run each test `repeat` times on the whole prompt and without each pack.

    No file of the project is changed. Errors in trials are in the result. What keeps the ablation
    from starting raises `PromptkitError`.
    """
    check_margin(margin)
    if (decide or max_trials is not None) and arguments.get("repeat") is not None:
        message = "an ablation with --decide or --max-trials takes no --repeat"
        raise PromptkitError(Problem(message, "To limit the cost, use --max-trials alone."))
    options = resolve_options(arguments)
    packs = _find_packs(options, profile, tools=tools)
    plan = make_plan(attrs.evolve(options, repeat=1), [Arm(packs.prompt)])

    count, tests = len(packs.optional), len(plan.cases)
    screen = screen_size(count, margin)
    to_decide = len(RISKS) * screen + usual_limit(tests)
    default_limit = to_decide if decide else (count + 1) * tests * options.repeat
    question = ["ablate", float(margin), [(pack.name, pack.size) for pack in packs.optional]]
    resume = find_resume_state(plan, question, default_limit if max_trials is None else max_trials)
    if decide and max_trials is not None:
        resume.require_room("the first step", screen or 2 * tests)
    plan = plan.with_warnings(*resume.warnings)

    summary = AblationSummary(
        tests=tests,
        left_out=plan.left_out,
        trials=resume.max_trials,
        reused=resume.reusable,
        **estimate(plan, resume.max_trials)._asdict(),
        warnings=plan.warnings,
        prompt=packs.prompt.name,
        packs=tuple(pack.name for pack in packs.optional),
        untested=packs.untested,
        screen_trials=screen,
        screen_prompts=len(set(map(tuple, design(count)))),
        trials_to_decide=to_decide,
        series=resume.summary,
    )
    if dry_run:
        return summary
    observer = observer or Observer()
    observer.planned(summary)
    require_scipy()
    result = run_to_end(_search(packs, plan, resume, observer, margin))
    store_ablation(plan, result, margin)
    return result


def _find_packs(options: Options, profile: str | None, *, tools: bool) -> Packs:
    packs = Packs(options, profile, tools=tools)
    if not packs.optional:
        remedy = "Split it into fragments, and `require` only those that must stay."
        raise PromptkitError(Problem(f"{packs.prompt.name} has no pack to leave out", remedy))
    # Tools that a harness ignores would all be shown to be droppable.
    if tools and not find_harness(options.harness).needs.tool_schemas:
        message = f"the harness {options.harness} may not offer the profile's tools to the model"
        raise PromptkitError(Problem(message, "Use --tools with the builtin harness."))
    return packs


async def _search(
    packs: Packs, plan: Plan, resume: ResumeState, observer: Observer, margin: float
) -> Ablation:
    async with open_series(plan, resume, observer, "ablate") as series:
        bench = _Bench(packs, plan, series, margin)
        dropped = await search(bench, len(packs.optional), len(plan.cases), margin)
        if not bench.stopped:
            series.finish()
    problems, slimmer = list(bench.problems), None
    if dropped:
        slimmer = packs.slimmer(bench.packs(dropped), bench.together[-1].comparison.tokens)
        problems += packs.check_budget(slimmer)
    if bench.baseline.failed and not bench.baseline.passed:
        problems.append(packs.nothing_to_lose())
    return Ablation(
        baseline=bench.baseline,
        hints=tuple(bench.hints.values()),
        together=tuple(bench.together),
        slimmer=slimmer,
        stopped=bench.stopped,
        undecided=tuple(pack.name for pack in bench.in_question) if bench.stopped else (),
        untested=packs.untested,
        left_out=plan.left_out,
        spent=series.executor.spent,
        problems=plan.warnings_and(problems),
    )


class _Bench:
    """Runs the trials that `screening.search` asks for, and keeps what they showed."""

    baseline: Side

    def __init__(self, packs: Packs, plan: Plan, series: Series, margin: float) -> None:
        self.hints: dict[int, Hint] = {}
        self.together: list[Omission] = []
        self.problems: list[Problem] = []
        self.stopped: StopCause | None = None
        self.in_question: list[Pack] = []
        """The packs of the latest screen or confirmation."""
        self._packs = packs
        self._plan = plan
        self._series = series
        self._margin = margin
        self._tests = [case.key for case in plan.cases]

    def packs(self, numbers: Sequence[int]) -> list[Pack]:
        return [self._packs.optional[number] for number in numbers]

    def can_lack(self, omitted: Sequence[int]) -> bool:
        return self._packs.can_lack(self.packs(omitted))

    async def run_blocks(
        self, prompts: Sequence[Sequence[int]], tests: Sequence[int]
    ) -> list[list[bool]]:
        """As many blocks as the limit allows.

        An error counts as a failure, which can only make a pack look needed.
        """
        name, arms = f"Screen {len(self.together) + 1}", len(prompts)
        self.in_question = self.packs(sorted({pack for prompt in prompts for pack in prompt}))
        self._series.executor.observer.began(name)
        plan = self._plan_without(prompts)
        stage = await self._series.stage(name, plan)
        slots = self._screen_slots(arms, tests)

        def first(blocks: int) -> tuple[list[Slot], Tolerance]:
            # Errors of the whole prompt cannot come from a missing pack.
            return slots[: blocks * arms], Tolerance(_TOLERATED_ERRORS * blocks, baseline_only=True)

        blocks = next(n for n in range(len(tests), -1, -1) if stage.can_fill(*first(n)))
        try:
            trials = await stage.fill(*first(blocks))
        except Stopped as stop:
            run = stage.end(stop.cause)[0]
            self.stopped, self.baseline = stop.cause, side_of(plan, 0, run)
            self.problems += stop.problems
            if stop.cause == "errors":
                remedy = "The same command resumes, and runs it again."
                self.problems += trial_errors(plan, [run], remedy)
            return []
        if len(trials) < len(slots):
            self.stopped = "max-trials"
            message = f"the screen has run only {len(trials):,} of its {len(slots):,} trials"
            remedy = "Until it is finished, its hints are weak."
            self.problems.append(Problem(message, remedy, severity="warning"))
        self.baseline = side_of(plan, 0, stage.end(self.stopped)[0])
        if errors := [trial for trial in trials if trial.outcome == "error"]:
            message = f"{plural(len(errors), 'trial')} of a screen erred, and count as failures"
            remedy = f"See `promptkit eval show {errors[0].id}`."
            self.problems.append(Problem(message, remedy, severity="warning"))
        results = [[False] * arms for _ in range(blocks)]
        for index, trial in enumerate(trials):
            results[index // arms][slots[index].arm] = trial.outcome == "passed"
        return results

    def note(self, effects: Sequence[Effect]) -> None:
        for effect in effects:
            pack = self._packs.optional[effect.pack]
            self.hints[effect.pack] = Hint(
                pack=pack.name,
                size=pack.size,
                verdict="suspect" if effect.suspect else "spare",
                difference=effect.change,
                low=max(-1.0, effect.change - effect.reach),
                high=min(1.0, effect.change + effect.reach),
            )

    async def confirm(self, omitted: Sequence[int], risk: float) -> Confirmation:
        self.in_question = self.packs(omitted)
        names = tuple(pack.name for pack in self.in_question)
        name = f"Confirmation {len(self.together) + 1}, without {plural(len(names), 'pack')}"
        self._series.executor.observer.began(name)
        plan = self._plan_without([(), omitted])
        result = await decide(self._series, name, plan, self._margin, risk)
        lost = result.verdict == "worse" or bool(result.broken)
        self.together.append(
            Omission(
                packs=names,
                size=sum(pack.size for pack in self.in_question),
                verdict="drop" if result.ok else "keep" if lost else "inconclusive",
                comparison=result,
            )
        )
        self.problems += result.problems
        self.baseline, self.stopped = result.baseline, result.stopped
        if result.stopped:
            return Confirmation(safe=False, lost=False, broken=())
        return Confirmation(result.ok, lost, [*map(self._tests.index, result.broken)])

    def _screen_slots(self, arms: int, tests: Sequence[int]) -> list[Slot]:
        """A block for each of `tests`, in which the arms take turns to go first."""
        numbers, slots = Counter[int](), []
        for block, test in enumerate(tests):
            numbers[test] += 1
            slots += [
                Slot((block + n) % arms, self._tests[test], numbers[test]) for n in range(arms)
            ]
        return slots

    def _plan_without(self, omitted: Sequence[Sequence[int]]) -> Plan:
        """An arm for each set of packs to leave out. Raises if the project has changed."""
        arms = [self._packs.arm_without(self.packs(numbers)) for numbers in omitted]
        plan = make_plan(self._plan.options, arms)
        if conditions(plan) != conditions(self._plan):
            raise changed_meanwhile("a test, a rule or the workspace")
        return plan
