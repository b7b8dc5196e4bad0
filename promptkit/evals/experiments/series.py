"""The trials of an experiment that chooses them as it goes, and that can be resumed.

Each trial has a slot: its stage, arm, test and number. The store keeps what filled each slot, so
resuming makes the same choices from the same trials, and runs only the slots that are empty.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

import attrs

from promptkit.errors import Problem
from promptkit.evals.experiments.paired import StopCause
from promptkit.evals.experiments.resuming import ResumeState
from promptkit.evals.results.runs import Run, Trial
from promptkit.evals.results.store import Store, StoredTranscript
from promptkit.evals.runner.execute import DROPPED, Executor, TrialRequest
from promptkit.evals.runner.observer import Observer
from promptkit.evals.runner.plan import Plan
from promptkit.evals.runner.schedule import Stage


class Stopped(Exception):
    """The next trials could not all be had. Whatever was judged before them stands."""

    def __init__(self, cause: StopCause, *problems: Problem) -> None:
        self.cause = cause
        self.problems = problems


class Slot(NamedTuple):
    """The place of a trial in a stage."""

    arm: int
    test: str
    number: int
    stored: StoredTranscript | None = None
    """The stored trial to fill it with. Otherwise a new one is run."""


class Tolerance(NamedTuple):
    """How many trials of a batch may err without stopping the experiment."""

    errors: float
    baseline_only: bool = False
    """Whether only the errors of the first arm count."""

    def accepts(self, errors: Sequence[Slot]) -> bool:
        counted = sum(slot.arm == 0 or not self.baseline_only for slot in errors)
        return not errors or counted <= self.errors


@asynccontextmanager
async def open_series(
    plan: Plan, resume: ResumeState, observer: Observer, purpose: str
) -> AsyncIterator["Series"]:
    """All its stages share one harness and one token budget."""
    with Store.open(plan.root) as store:
        async with Executor(plan, store, observer, in_rounds=True) as executor:
            yield Series(resume, executor, purpose)


class Series:
    """What the stages of an experiment share."""

    def __init__(self, resume: ResumeState, executor: Executor, purpose: str) -> None:
        self.executor = executor
        self.stock = {test: list(reversed(stored)) for test, stored in resume.stock.items()}
        """By test, the stored baseline trials that are not yet spent. Pop the next one."""
        self.trials_left = resume.max_trials
        self._resume = resume
        self._purpose = purpose

    async def stage(self, name: str, plan: Plan) -> "SlotStage":
        """The stage of this name, with the trials that it has so far. The plan has one repeat."""
        stage, run_ids = SlotStage(self, plan), self._resume.saved["stages"]
        if name in run_ids:
            stage.resume(run_ids[name])
        else:
            await stage.prepare()
            stage.begin(self._purpose, {})
            run_ids[name] = [run.id for run in stage.runs]
            self._save()
        return stage

    def finish(self) -> None:
        self._resume.saved["finished"] = True
        self._save()

    def _save(self) -> None:
        self.executor.store.save_series(self._resume.key, dict(self._resume.saved))


class SlotStage(Stage):
    """A stage whose batches are given as slots, of which it runs only those that need it."""

    def __init__(self, series: Series, plan: Plan) -> None:
        super().__init__(series.executor, plan)
        self._series = series
        self._jobs = {(planned.arm, planned.job.case.key): planned for planned in plan.trials}
        self._prepared = False

    async def prepare(self) -> None:
        if not self._prepared:
            await self._executor.prepare([TrialRequest(planned) for planned in self._plan.trials])
            self._prepared = True

    def can_fill(self, slots: Sequence[Slot], tolerance: Tolerance) -> bool:
        """Whether the limit on new trials leaves room for it."""
        return _count_new(self._to_play(slots, tolerance)) <= self._series.trials_left

    async def fill(self, slots: Sequence[Slot], tolerance: Tolerance) -> list[Trial]:
        """The trial in each slot. Raises `Stopped` unless all have one.

        Errors that are tolerated stay for good. Others stop the stage, and when it is resumed,
        those that cannot be the prompt's doing are run again. A dropped trial always stays, since
        slow ones are dropped most.
        """
        if not self.can_fill(slots, tolerance):
            raise Stopped("max-trials")
        if played := self._to_play(slots, tolerance):
            await self._play_slots(played)
        if self._errors(played) and not tolerance.accepts(self._errors(slots)):
            raise Stopped("errors")
        return [self.trials[slot[:3]] for slot in slots]

    def end(self, stopped: StopCause | None) -> list[Run]:
        """The runs, each with the trials in its slots."""
        return self.close(stopped and f"it stopped early ({stopped})", open_ended=True)

    def _errors(self, slots: Sequence[Slot]) -> list[Slot]:
        held = ((slot, self.trials.get(slot[:3])) for slot in slots)
        return [slot for slot, t in held if t and t.outcome == "error" and t.error != DROPPED]

    def _to_play(self, slots: Sequence[Slot], tolerance: Tolerance) -> list[Slot]:
        errors = self._errors(slots)
        again = [] if tolerance.accepts(errors) else self._blameless(errors)
        empty = [slot for slot in slots if slot[:3] not in self.trials]
        return [*(slot._replace(stored=None) for slot in again), *empty]

    def _blameless(self, errors: Sequence[Slot]) -> list[Slot]:
        """Outages, the baseline's errors, and as many of each other arm's as the baseline had."""
        outages = [slot for slot in errors if self.trials[slot[:3]].outage]
        by_arm: list[list[Slot]] = [[] for _ in self.runs]
        for slot in errors:
            by_arm[slot.arm] += [] if self.trials[slot[:3]].outage else [slot]
        return [*outages, *(slot for own in by_arm for slot in own[: len(by_arm[0])])]

    async def _play_slots(self, slots: Sequence[Slot]) -> None:
        self._series.trials_left -= _count_new(slots)
        await self.prepare()
        # All keep the key of a first repeat, which is where later runs look for stored trials.
        requests = [
            TrialRequest(attrs.evolve(self._jobs[arm, test], repeat=number), stored)
            for arm, test, number, stored in slots
        ]
        if not await self.play(requests):
            problem = Problem(reason := str(self._executor.halted), "The same command resumes.")
            raise Stopped("token-budget" if "token budget" in reason else "errors", problem)


def _count_new(slots: Sequence[Slot]) -> int:
    return sum(slot.stored is None for slot in slots)
