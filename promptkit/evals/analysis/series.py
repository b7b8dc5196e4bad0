"""The trials of an experiment that chooses them as it goes, and that can be resumed.

Each trial has a slot: its stage, arm, test and number. The store keeps what filled each slot, so
resuming makes the same choices from the same trials, and runs only the slots that are empty.
"""

import itertools
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Literal, NamedTuple, TypedDict, TypeVar, cast

import attrs

from promptkit.errors import Problem, PromptkitError, plural
from promptkit.evals.analysis.experiment import StoredTrials, conditions
from promptkit.evals.analysis.statistics import Interval
from promptkit.evals.blocking import run_to_end
from promptkit.evals.harness.base import Agent
from promptkit.evals.harness.controls import read_controls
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
from promptkit.evals.runner.keys import (
    PlannedTrial,
    has_same_modules,
    plan_trial,
    stands_for,
    subagents_called,
)
from promptkit.evals.runner.plan import Plan
from promptkit.files.text import sha256

# Raise this when a change would make the same trials lead to other choices.
_METHOD_VERSION = 2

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


class Spare(NamedTuple):
    """A baseline trial from an earlier run."""

    origin: Origin | None
    """None if its transcript has become unusable."""
    started_at: str


class _Saved(TypedDict):
    finished: bool
    stages: dict[str, list[int]]
    """The ids of each stage's runs."""
    stock: dict[str, list[str]]
    """By test, the ids of the baseline trials that were in the store at the start."""
    subagents: list[str]


class Start(NamedTuple):
    """Where a series begins or resumes."""

    key: str
    saved: _Saved
    stock: Mapping[str, Sequence[Spare]]
    """By test, oldest first."""
    trials: int
    """How many the series has already."""
    since: str | None
    """When it was begun, if it is resumed."""
    max_trials: int
    """How many new ones may be run now."""
    tokens_a_trial: int | None
    """The mean of each test's latest stored baseline trial, if there are any."""
    warnings: tuple[Problem, ...]


def find_start(plan: Plan, question: object, max_trials: int) -> Start:
    """Writes nothing. The plan has one repeat, and its first arm is the baseline.

    An unfinished series with the same plan and `question` is always resumed, because dropping one
    that looks bad would bias the next. A finished one is read again only with `reuse`.
    """
    key = sha256(json.dumps([_METHOD_VERSION, question, _shape(plan)]))
    reuse, warnings = plan.options.get("reuse"), list(_dependent_trials(plan))
    with Store.open(plan.root, create=False) as store:
        saved = cast(_Saved | None, store.series(key))
        runs = [run for ids in saved["stages"].values() for run in ids] if saved else []
        trials = [trial for run in runs for trial in store.trials(run)]
        if saved and (reuse or not saved["finished"]) and _still_fit(saved, trials, plan, store):
            since = store.run(runs[0]).started_at
            usable = _stored_baseline(plan, store) if saved["stock"] else {}
        else:
            if unusable := reuse and _why_no_stock(plan):
                warnings.append(unusable)
            since, trials = None, []
            usable = _stored_baseline(plan, store) if reuse and not unusable else {}
            ids = {test: list(spares) for test, spares in usable.items()}
            saved = _Saved(finished=False, stages={}, stock=ids, subagents=_subagents(plan))
        tokens = _tokens_a_trial(plan, store)
    stock = {
        test: [usable[test].get(trial, Spare(None, "")) for trial in ids]
        for test, ids in saved["stock"].items()
    }
    return Start(key, saved, stock, len(trials), since, max_trials, tokens, tuple(warnings))


def check_start(start: Start, first: str, trials: int) -> None:
    """Refuse a limit that leaves no room for the `first` step, which takes that many trials."""
    if not start.trials and trials > start.max_trials:
        message = f"{first} takes {plural(trials, 'trial')}, over the limit of {start.max_trials:,}"
        raise PromptkitError(Problem(message, "Raise --max-trials."))


def summarise_stored(spares: Sequence[Spare]) -> StoredTrials | None:
    times = [spare.started_at for spare in spares if spare.origin]
    return StoredTrials(trials=len(times), oldest=min(times), newest=max(times)) if times else None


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


def _shape(plan: Plan) -> object:
    """All that decides how a trial goes and how it is judged, but for the subagents."""
    keys = sorted((planned.arm, planned.key) for planned in plan.trials)
    return keys, conditions(plan), plan.grader and plan.grader.identity()


def _subagents(plan: Plan) -> list[str]:
    jobs = {planned.arm: planned.job for planned in plan.trials}
    return [
        f"{arm}:{agent.digest if isinstance(agent, Agent) else ''}:{name}"
        for arm, job in jobs.items()
        for name, agent in job.subagents.items()
    ]


def _still_fit(saved: _Saved, trials: Sequence[Trial], plan: Plan, store: Store) -> bool:
    """Whether no trial so far used a subagent's prompt or a module that has changed since."""
    changed = {entry.split(":", 2)[2] for entry in set(saved["subagents"]) ^ set(_subagents(plan))}
    return all(
        changed.isdisjoint(subagents_called(transcript))
        and has_same_modules(transcript, plan.file_sha256)
        for transcript in (store.transcript(trial.id) for trial in trials)
    )


def _why_no_stock(plan: Plan) -> Problem | None:
    for job in (planned.job for planned in _baseline(plan)):
        if "latest" in job.endpoint.name:
            why, remedy = f"{job.endpoint.id} may have changed", "Name a fixed version."
        elif read_controls(job.agent.settings).seed is not None:
            why, remedy = "earlier runs share a `seed`", "Remove it from the settings."
        else:
            continue
        return Problem(f"no stored trial is used, since {why}", remedy, severity="warning")
    return None


def _baseline(plan: Plan) -> list[PlannedTrial]:
    return [planned for planned in plan.trials if planned.arm == 0]


def _stored_baseline(plan: Plan, store: Store) -> dict[str, dict[str, Spare]]:
    """By test and id, every stored trial that fits the baseline, in the order they were planned.

    The order in which they finished could depend on their outcomes. A trial of another test with
    the same turns is not taken, or it would count twice.
    """
    found: dict[str, list[tuple[Run, Trial, Origin]]] = {case.key: [] for case in plan.cases}
    for repeat in itertools.count(1):
        before = sum(map(len, found.values()))
        for first in _baseline(plan):
            planned, test = plan_trial(0, first.job, repeat, plan.harness), first.job.case.key
            for origin in store.origins(planned.inputs_key, test):
                fits = origin.test == test and stands_for(origin, planned, store, plan.file_sha256)
                if fits and (scored := store.first_scored(origin.id)):
                    found[test].append((*scored, origin))
        if sum(map(len, found.values())) == before:
            break
    return {
        test: {
            origin.id: Spare(origin, run.started_at)
            for run, _, origin in sorted(entries, key=lambda entry: (entry[0].id, entry[1].repeat))
        }
        for test, entries in found.items()
    }


def _tokens_a_trial(plan: Plan, store: Store) -> int | None:
    latest = (next(store.origins(t.inputs_key, t.job.case.key), None) for t in _baseline(plan))
    scored = [found for origin in latest if origin and (found := store.first_scored(origin.id))]
    return round(fmean(trial.tokens for _, trial in scored)) if scored else None


def _dependent_trials(plan: Plan) -> Iterator[Problem]:
    if is_scripted(plan):
        yield Problem(
            "the replies come from a script, so repeats are not independent trials, "
            "and a verdict has no guarantee",
            "Use a model that samples each reply anew.",
            severity="warning",
        )


def is_scripted(plan: Plan) -> bool:
    return any(planned.job.endpoint.script for planned in plan.trials)
