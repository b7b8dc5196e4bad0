"""An ablation that decides: it runs the trials that `screening.search` asks for."""

from collections import Counter
from collections.abc import Sequence

from promptkit.errors import Problem, plural
from promptkit.evals.experiments.deciding import decide
from promptkit.evals.experiments.omissions import (
    Ablation,
    AblationPlan,
    Hint,
    Omission,
    label_without,
)
from promptkit.evals.experiments.paired import side_of, trial_errors
from promptkit.evals.experiments.proposal import Pack
from promptkit.evals.experiments.screening import Confirmation, Effect, search
from promptkit.evals.experiments.series import Series, Slot, Stopped
from promptkit.evals.results.runs import Run

_TOLERATED_ERRORS = 0.1


async def slim(planned: AblationPlan, series: Series) -> tuple[Run, Ablation]:
    """The whole prompt's last run, and the result."""
    packs, bench = planned.packs, _Bench(planned, series)
    slimmer = stopped = None
    try:
        dropped = await search(bench, len(packs.optional), len(planned.plan.cases), planned.margin)
    except Stopped as stop:
        stopped = stop.cause
        bench.problems += stop.problems
    else:
        series.finish()
        if dropped:
            slimmer = packs.slimmer(bench.packs(dropped), bench.together[-1].comparison.tokens)
            bench.problems += packs.check_budget(slimmer)
    if bench.baseline.failed and not bench.baseline.passed:
        bench.problems.append(packs.nothing_to_lose())
    return bench.baseline, Ablation(
        baseline=side_of(packs.label, bench.baseline),
        packs=(),
        together=tuple(bench.together),
        untested=packs.untested,
        slimmer=slimmer,
        problems=tuple(dict.fromkeys(bench.problems)),
        hints=tuple(bench.hints.values()),
        stopped=stopped,
    )


class _Bench:
    baseline: Run

    def __init__(self, planned: AblationPlan, series: Series) -> None:
        self.hints: dict[int, Hint] = {}
        self.together: list[Omission] = []
        self.problems = list(planned.plan.warnings)
        self._planned = planned
        self._series = series
        self._tests = [case.key for case in planned.plan.cases]

    def packs(self, numbers: Sequence[int]) -> list[Pack]:
        return [self._planned.packs.optional[number] for number in numbers]

    def can_lack(self, omitted: Sequence[int]) -> bool:
        return self._planned.packs.can_lack(self.packs(omitted))

    async def run_blocks(
        self, prompts: Sequence[Sequence[int]], tests: Sequence[int]
    ) -> list[list[bool]]:
        """An error counts as a failure, which can only make a pack look needed."""
        plan = self._planned.later_plan([*map(self.packs, prompts)], self._planned.plan.options)
        stage = await self._series.stage(f"Screen {len(self.together) + 1}", plan)
        arms, numbers, slots = len(prompts), Counter[int](), []
        for block, test in enumerate(tests):
            numbers[test] += 1
            slots += [
                Slot((block + n) % arms, self._tests[test], numbers[test]) for n in range(arms)
            ]

        def tolerable(errors: Sequence[Slot]) -> bool:
            """Errors of the whole prompt cannot come from a missing pack."""
            return sum(slot.arm == 0 for slot in errors) <= _TOLERATED_ERRORS * len(tests)

        try:
            trials = await stage.fill(slots, tolerable)
        except Stopped as stop:
            self.baseline = stage.close(stop)[0]
            if stop.cause == "errors":
                remedy = "The same command resumes, and runs it again."
                self.problems += trial_errors(self.baseline.prompt, self.baseline, remedy)
            raise
        self.baseline = stage.close(None)[0]
        if errors := [trial for trial in trials if trial.outcome == "error"]:
            message = f"{plural(len(errors), 'trial')} of a screen erred, and count as failures"
            remedy = f"See `promptkit eval show {errors[0].id}`."
            self.problems.append(Problem(message, remedy, severity="warning"))
        results = [[False] * arms for _ in tests]
        for index, (slot, trial) in enumerate(zip(slots, trials, strict=True)):
            results[index // arms][slot.arm] = trial.outcome == "passed"
        return results

    def note(self, effects: Sequence[Effect]) -> None:
        for effect in effects:
            pack = self._planned.packs.optional[effect.pack]
            self.hints[effect.pack] = Hint(
                pack=pack.name,
                size=pack.size,
                verdict="suspect" if effect.suspect else "spare",
                difference=effect.change,
                low=max(-1.0, effect.change - effect.reach),
                high=min(1.0, effect.change + effect.reach),
            )

    async def confirm(self, omitted: Sequence[int], risk: float) -> Confirmation:
        planned, packs = self._planned, self.packs(omitted)
        self.baseline, result = await decide(
            self._series,
            f"Confirmation {len(self.together) + 1}, without {plural(len(packs), 'pack')}",
            planned.later_plan([(), packs], planned.plan.options),
            (planned.packs.label, label_without(packs)),
            planned.margin,
            risk,
        )
        self.together.append(omission := Omission.of(packs, result))
        self.problems += result.problems
        if result.stopped:
            raise Stopped(result.stopped)
        broken = [*map(self._tests.index, result.broken)]
        return Confirmation(result.ok, omission.verdict == "keep", broken)
