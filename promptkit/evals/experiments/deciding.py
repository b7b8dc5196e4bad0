"""Running two arms in rounds until the bound decides."""

from collections import Counter
from collections.abc import Iterator, Sequence

import attrs

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.experiments.paired import (
    TOLERATED_ERRORS,
    Decided,
    Labelled,
    compare_runs,
    side_of,
    trial_errors,
    unused_settings,
)
from promptkit.evals.experiments.sequential import RISK, Rounds, stored_a_round
from promptkit.evals.experiments.series import Series, Slot, Stage, Stopped
from promptkit.evals.experiments.series_start import Spare, is_scripted, summarise_stored
from promptkit.evals.experiments.statistics import CONFIDENCE, Difference
from promptkit.evals.results.runs import Run, Trial
from promptkit.evals.runner.execute import DROPPED
from promptkit.evals.runner.options import RunOptions
from promptkit.evals.runner.plan import Plan

_USUAL_LIMIT = 2_500
_RESUMING = "The same command resumes, and runs it again unless the prompt may be its cause."


def usual_limit(tests: int) -> int:
    """The default for `max_trials`. A large suite still gets three rounds."""
    return max(_USUAL_LIMIT, 3 * 2 * tests)


def once_each(options: RunOptions) -> RunOptions:
    """The options for a plan of one round."""
    if options.get("repeat") is not None:
        message = "--decide repeats the tests until it has a verdict, so it takes no --repeat"
        raise PromptkitError(Problem(message, "To limit the cost, use --max-trials."))
    return options | {"repeat": 1}


async def decide(
    series: Series, name: str, plan: Plan, labels: Sequence[str], margin: float, risk: float = RISK
) -> tuple[Run, Decided]:
    """The baseline's run and the result. The plan has one repeat of a baseline and a candidate."""
    stage = await series.stage(name, plan)
    contest = _Contest(series, stage, plan, Rounds([c.key for c in plan.cases], margin, risk))
    stopped = None
    try:
        await contest.play()
    except Stopped as stop:
        stopped = stop
    sides = [Labelled(*side) for side in zip(labels, stage.close(stopped), strict=True)]
    paired = [
        Labelled(label, attrs.evolve(run, trials=tuple(trials)))
        for (label, run), trials in zip(sides, contest.paired, strict=True)
    ]
    decision = contest.rounds.decision()
    usual = compare_runs(
        plan,
        paired[0],
        paired[1],
        margin=margin,
        confidence=CONFIDENCE,
        repeats=decision.rounds or 1,
    )
    unseen = {name: getattr(usual, name) for name in attrs.fields_dict(Difference)}
    return sides[0].run, Decided(
        **attrs.asdict(decision),
        p_value=None,
        tests_needed=None,
        margin=margin,
        confidence=1 - 2 * risk,
        baseline=side_of(*sides[0]),
        candidate=side_of(*sides[1]),
        time_ms=usual.time_ms,
        tokens=usual.tokens,
        flipped=usual.flipped,
        problems=tuple(_problems(sides, stopped)),
        intervals=tuple((low, high) for low, high in contest.rounds.intervals),
        stopped=stopped.cause if stopped else None,
        stored=summarise_stored(contest.spent),
        independent=not is_scripted(plan),
        unseen=attrs.evolve(Difference(**unseen), p_value=None) if decision.rounds else None,
    )


class _Contest:
    def __init__(self, series: Series, stage: Stage, plan: Plan, rounds: Rounds) -> None:
        self.rounds = rounds
        self.spent: list[Spare] = []
        self.paired: tuple[list[Trial], list[Trial]] = ([], [])
        """Of each side, one trial for each test and judged round, with the round as its repeat."""
        self._series = series
        self._stage = stage
        self._tests = [case.key for case in plan.cases]
        self._numbers: Counter[tuple[int, str]] = Counter()
        self._trials = self._errors = 0

    async def play(self) -> None:
        # Fixed beforehand: how many trials one test has left may depend on how they came out.
        depth = min(len(self._series.stock.get(test, ())) for test in self._tests)
        group = stored_a_round(depth * len(self._tests))
        while not self.rounds.settled:
            await self._round(group if self.rounds.count < depth // group else 1)
        while suspects := self.rounds.suspects:
            slots = [self._next(arm, test) for test in suspects for arm in (0, 1)]
            trials = iter(await self._stage.fill(slots, lambda errors: False))
            for test, before, after in zip(suspects, trials, trials, strict=True):
                self.rounds.add_extra_pair(test, _result(before), _result(after))

    async def _round(self, group: int) -> None:
        number, slots = self.rounds.count + 1, []
        for index, test in enumerate(self._tests):
            own = [self._next(arm, test) for arm in (*[0] * group, 1)]
            # Each side goes first in turn, so that neither always meets a cold cache.
            slots += own if (index + number) % 2 else own[::-1]
        self._trials += len(slots)

        def tolerable(errors: Sequence[Slot]) -> bool:
            """An error in the first round may be a test that never gives a result."""
            return number > 1 and self._errors + len(errors) <= TOLERATED_ERRORS * self._trials

        trials: dict[tuple[int, str], list[Trial]] = {}
        for slot, trial in zip(slots, await self._stage.fill(slots, tolerable), strict=True):
            trials.setdefault((slot.arm, slot.test), []).append(trial)
            self._errors += trial.outcome == "error" and trial.error != DROPPED
        for (arm, _), (first, *_) in trials.items():
            self.paired[arm].append(attrs.evolve(first, repeat=number))
        self.rounds.add(
            [([*map(_result, trials[0, t])], _result(trials[1, t][0])) for t in self._tests]
        )
        if not all(own[0].reused for own in trials.values()):
            self._series.watcher.judged(number, self.rounds.interval)

    def _next(self, arm: int, test: str) -> Slot:
        """The test's next slot on a side. The baseline's take stored trials while there are any."""
        self._numbers[arm, test] += 1
        stored = None
        if arm == 0 and (stock := self._series.stock.get(test)):
            self.spent.append(stock.pop())
            stored = self.spent[-1].origin
        return Slot(arm, test, self._numbers[arm, test], stored)


def _result(trial: Trial) -> bool | None:
    return None if trial.outcome == "error" else trial.outcome == "passed"


def _problems(sides: Sequence[Labelled], stopped: Stopped | None) -> Iterator[Problem]:
    yield from dict.fromkeys(problem for _, run in sides for problem in unused_settings(run))
    if stopped:
        yield from stopped.problems
    if stopped and stopped.cause == "errors":
        for side in sides:
            yield from trial_errors(*side, _RESUMING)
        return
    for label, run in sides:
        for problem in trial_errors(label, run, "It counts at its worst for either verdict."):
            yield attrs.evolve(problem, severity="warning")
