"""The trials of an experiment that chooses them as it goes, and that can be resumed.

Each trial has a slot: its stage, arm, test and number. The store keeps what filled each slot, so
resuming makes the same choices from the same trials, and runs only the slots that are empty.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, NamedTuple, TypeVar

import attrs

from promptkit.errors import Problem
from promptkit.evals.blocking import run_to_end
from promptkit.evals.experiments.series_start import Start
from promptkit.evals.experiments.statistics import Interval
from promptkit.evals.results.runs import Run, Trial
from promptkit.evals.results.store import Origin, Store
from promptkit.evals.runner.execute import (
    DROPPED,
    Executor,
    Interrupted,
    Observer,
    Order,
    describe_run,
)
from promptkit.evals.runner.plan import Plan

_Result = TypeVar("_Result")


class Watcher(Observer):
    """An observer that is also told how an experiment is going."""

    def began(self, stage: str) -> None:
        pass

    def judged(self, rounds: int, interval: Interval) -> None:
        pass


class Stopped(Exception):
    """The next trials could not all be had. Whatever was judged before them stands."""

    def __init__(
        self, cause: Literal["max-trials", "token-budget", "errors"], *problems: Problem
    ) -> None:
        self.cause = cause
        self.problems = problems


class Slot(NamedTuple):
    """The place of a trial in a stage."""

    arm: int
    test: str
    number: int
    stored: Origin | None = None
    """The stored trial to fill it with. Otherwise a new one is run."""


def run_series(
    plan: Plan,
    start: Start,
    watcher: Watcher,
    experiment: Callable[["Series"], Awaitable[_Result]],
    *,
    purpose: str,
    debug: bool,
) -> _Result:
    """Run `experiment` with one harness. Ctrl-C raises `Interrupted`."""
    with Store.open(plan.root) as store:
        executor = Executor(plan, store, watcher, keep_workspaces=debug, in_rounds=True)

        async def run() -> _Result:
            async with executor:
                return await experiment(Series(start, store, executor, watcher, purpose))

        try:
            return run_to_end(run())
        except KeyboardInterrupt:
            raise Interrupted([]) from None


class Series:
    """What the stages of an experiment share."""

    def __init__(
        self, start: Start, store: Store, executor: Executor, watcher: Watcher, purpose: str
    ) -> None:
        self.store = store
        self.executor = executor
        self.watcher = watcher
        self.stock = {test: list(reversed(spares)) for test, spares in start.stock.items()}
        """By test, the stored baseline trials that are not yet spent. Pop the next one."""
        self._start = start
        self._purpose = purpose
        self._allowed = start.max_trials

    async def stage(self, name: str, plan: Plan) -> "Stage":
        """The stage of this name, with the trials that it has so far. The plan has one repeat."""
        self.watcher.began(name)
        stages = self._start.saved["stages"]
        stage = Stage(self, plan, [self.store.run(run) for run in stages.get(name, ())])
        if not stage.runs:
            await stage.prepare()
            for arm in range(len(plan.arms)):
                run = attrs.evolve(describe_run(plan, arm, self._purpose, {}), planned=0)
                stage.runs.append(self.store.add_run(run))
            stages[name] = [run.id for run in stage.runs]
            self._save()
        return stage

    def spend(self, trials: int) -> None:
        if trials > self._allowed:
            raise Stopped("max-trials")
        self._allowed -= trials

    def finish(self) -> None:
        self._start.saved["finished"] = True
        self._save()

    def _save(self) -> None:
        self.store.save_series(self._start.key, dict(self._start.saved))


class Stage:
    """Some arms, each with one run that grows."""

    def __init__(self, series: Series, plan: Plan, runs: list[Run]) -> None:
        self.runs = runs
        self._series = series
        self._plan = plan
        self._jobs = {(planned.arm, planned.job.case.key): planned for planned in plan.trials}
        self._prepared = False
        self._filled: dict[tuple[int, str, int], Trial] = {}
        self._rows = [0] * len(plan.arms)
        for arm, run in enumerate(runs):
            for trial in series.store.trials(run.id):
                self._keep(arm, attrs.evolve(trial, reused=True))
                series.executor.remember(trial)

    async def prepare(self) -> None:
        if not self._prepared:
            await self._series.executor.prepare([Order(planned) for planned in self._plan.trials])
            self._prepared = True

    async def fill(
        self, slots: Sequence[Slot], tolerable: Callable[[Sequence[Slot]], bool]
    ) -> list[Trial]:
        """The trial in each slot. Raises `Stopped` unless all have one.

        `tolerable` is asked about the slots that hold errors. Errors that it accepts stay for
        good. Otherwise the stage stops, and when it is resumed, those that cannot be the prompt's
        doing are run again. A dropped trial always stays, since slow ones are dropped most.
        """

        def errors() -> list[Slot]:
            held = ((slot, self._filled.get(slot[:3])) for slot in slots)
            return [slot for slot, t in held if t and t.outcome == "error" and t.error != DROPPED]

        again = [] if not errors() or tolerable(errors()) else self._blameless(errors())
        empty = [slot for slot in slots if slot[:3] not in self._filled]
        await self._play([*(slot._replace(stored=None) for slot in again), *empty])
        played = {slot[:3] for slot in (*again, *empty)}
        if any(slot[:3] in played for slot in errors()) and not tolerable(errors()):
            raise Stopped("errors")
        return [self._filled[slot[:3]] for slot in slots]

    def _blameless(self, errors: Sequence[Slot]) -> list[Slot]:
        """Outages, the baseline's errors, and as many of each other arm's as the baseline had."""
        outages = [slot for slot in errors if self._filled[slot[:3]].outage]
        by_arm: list[list[Slot]] = [[] for _ in self.runs]
        for slot in errors:
            by_arm[slot.arm] += [] if self._filled[slot[:3]].outage else [slot]
        return [*outages, *(slot for own in by_arm for slot in own[: len(by_arm[0])])]

    def close(self, stopped: Stopped | None) -> list[Run]:
        """The runs, each with the trials in its slots."""
        self._update(self._rows, f"it stopped early ({stopped.cause})" if stopped else None)
        trials: list[list[Trial]] = [[] for _ in self.runs]
        for (arm, _, _), trial in self._filled.items():
            trials[arm].append(trial)
        return [
            attrs.evolve(run, trials=tuple(own), planned=len(own), stopped=None)
            for run, own in zip(self.runs, trials, strict=True)
        ]

    async def _play(self, slots: Sequence[Slot]) -> None:
        if not slots:
            return
        series, executor = self._series, self._series.executor
        fresh = sum(slot.stored is None for slot in slots)
        series.spend(fresh)
        await self.prepare()
        # All keep the key of a first repeat, which is where later runs look for stored trials.
        orders = [
            Order(attrs.evolve(self._jobs[slot.arm, slot.test], repeat=slot.number), slot.stored)
            for slot in slots
        ]
        planned = [rows + sum(s.arm == arm for s in slots) for arm, rows in enumerate(self._rows)]
        self._update(planned, "it did not finish")
        batch = attrs.evolve(self._plan, trials=tuple(order.planned for order in orders))
        series.watcher.started(batch, len(slots) - fresh)
        done: dict[int, Trial] = {}
        began = executor.elapsed_ms
        await executor.play(orders, self.runs, done)
        took = executor.elapsed_ms - began
        self.runs = [attrs.evolve(run, duration_ms=run.duration_ms + took) for run in self.runs]
        for index in sorted(done):
            self._keep(slots[index].arm, done[index])
        if len(done) < len(slots):
            problem = Problem(reason := str(executor.halted), "The same command resumes.")
            raise Stopped("token-budget" if "token budget" in reason else "errors", problem)

    def _keep(self, arm: int, trial: Trial) -> None:
        self._filled[arm, trial.test, trial.repeat] = trial
        self._rows[arm] += 1

    def _update(self, planned: Sequence[int], stopped: str | None) -> None:
        for run, count in zip(self.runs, planned, strict=True):
            self._series.store.update_run(attrs.evolve(run, planned=count, stopped=stopped))
