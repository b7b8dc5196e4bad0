"""The trials of an experiment that chooses them as it goes, and where it begins or resumes.

Each trial has a slot: its stage, arm, test and number. The store keeps what filled each slot, so
resuming makes the same choices from the same trials, and runs only the slots that are empty.
"""

import itertools
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple, TypedDict, cast

import attrs

from promptkit.errors import Problem, PromptkitError, plural
from promptkit.evals.experiments.paired import StopCause, StoredTrials
from promptkit.evals.harness.base import Agent
from promptkit.evals.harness.settings import read_controls
from promptkit.evals.results.runs import Run, Trial
from promptkit.evals.results.store import Store, StoredTranscript
from promptkit.evals.runner.execute import DROPPED, Executor
from promptkit.evals.runner.keys import (
    digests_used,
    has_same_modules,
    plan_trial,
    stands_for,
)
from promptkit.evals.runner.options import Observer
from promptkit.evals.runner.plan import Plan
from promptkit.evals.runner.schedule import Stage
from promptkit.files.text import sha256

# Raise this when a change would make the same trials lead to other choices.
_METHOD_VERSION = 2

_DEPENDENT = Problem(
    "the replies come from a script, so repeats are not independent trials, "
    "and a verdict has no guarantee",
    "Use a model that samples each reply anew.",
    severity="warning",
)


class StoredBaseline(NamedTuple):
    """A baseline trial from an earlier run."""

    origin: StoredTranscript | None
    """None if its transcript has become unusable."""
    started_at: str


class _Saved(TypedDict):
    finished: bool
    stages: dict[str, list[int]]
    """The ids of each stage's runs."""
    stock: dict[str, list[str]]
    """By test, the ids of the baseline trials that were in the store at the start."""
    subagents: list[str]


@attrs.frozen(kw_only=True)
class SeriesSummary:
    """What an experiment in rounds has already, and what it may cost besides trials."""

    resumed_trials: int
    resumed_since: str | None
    """When it was begun, if it is resumed."""
    stored: StoredTrials | None
    """The baseline trials of earlier runs that it draws on first."""
    token_budget: int | None
    max_cost: float | None
    graded_tests: int
    """Those with a rubric, for which each trial also calls the grader."""
    simulated_tests: int
    """Those with a `user`, for which each trial also calls the model that plays it."""
    user_models: list[str]


class ResumeState(NamedTuple):
    """Where a series begins or resumes."""

    key: str
    saved: _Saved
    stock: Mapping[str, Sequence[StoredBaseline]]
    """By test, oldest first."""
    summary: SeriesSummary
    max_trials: int
    """How many new ones may be run now."""
    warnings: tuple[Problem, ...]

    @property
    def reusable(self) -> int:
        """The trials that the series has, or at its start, the stored ones that it may use."""
        return self.summary.resumed_trials or sum(map(len, self.stock.values()))

    def require_room(self, first_step: str, trials: int) -> None:
        """Refuse a limit that leaves no room for the first step, which takes this many trials."""
        if not self.summary.resumed_trials and trials > self.max_trials:
            takes = f"{first_step} takes {plural(trials, 'trial')}"
            message = f"{takes}, over the limit of {self.max_trials:,}"
            raise PromptkitError(Problem(message, "Raise --max-trials."))


def find_resume_state(plan: Plan, question: object, max_trials: int) -> ResumeState:
    """Writes nothing. The plan has one repeat, and its first arm is the baseline.

    An unfinished series with the same plan and `question` is always resumed, because dropping one
    that looks bad would bias the next. A finished one is read again for a proof, or with `reuse`.
    """
    key = sha256(json.dumps([_METHOD_VERSION, question, _shape(plan)]))
    reuse, warnings = plan.options.reuse, [_DEPENDENT] if is_scripted(plan) else []
    with Store.open(plan.root, create=False) as store:
        saved = cast(_Saved | None, store.series(key))
        runs = [run for ids in saved["stages"].values() for run in ids] if saved else []
        trials = [trial for run in runs for trial in store.trials(run)]
        resumes = saved and (reuse or plan.for_proof or not saved["finished"])
        if saved and resumes and _still_fit(saved, trials, plan, store):
            since = store.run(runs[0]).started_at
            usable = _stored_baseline(plan, store) if saved["stock"] else {}
        else:
            if unusable := reuse and _why_no_stock(plan):
                warnings.append(unusable)
            since, trials = None, []
            usable = _stored_baseline(plan, store) if reuse and not unusable else {}
            ids = {test: list(stored) for test, stored in usable.items()}
            saved = _Saved(finished=False, stages={}, stock=ids, subagents=_subagents(plan))
    stock = {
        test: [usable[test].get(trial, StoredBaseline(None, "")) for trial in ids]
        for test, ids in saved["stock"].items()
    }
    summary = SeriesSummary(
        resumed_trials=len(trials),
        resumed_since=since,
        stored=summarise_stored([each for stored in stock.values() for each in stored]),
        token_budget=plan.options.token_budget,
        max_cost=plan.options.max_cost,
        simulated_tests=sum(bool(case.user) for case in plan.cases),
        user_models=plan.user_models,
        graded_tests=sum(bool(case.rubric) for case in plan.cases),
    )
    return ResumeState(key, saved, stock, summary, max_trials, tuple(warnings))


def summarise_stored(stored: Sequence[StoredBaseline]) -> StoredTrials | None:
    times = [each.started_at for each in stored if each.origin]
    return StoredTrials(trials=len(times), oldest=min(times), newest=max(times)) if times else None


def conditions(plan: Plan) -> object:
    """The tests, and how they are judged. Later trials must share these with earlier ones."""
    tests = [(case.key, case.fingerprint()) for case in plan.cases]
    own_files = [planned.job.toolbox.sha256 for planned in plan.trials[:1]]
    return tests, own_files, plan.workspace.sha256, plan.options.rules, plan.rule_code


def _shape(plan: Plan) -> object:
    """All that decides how a trial goes and how it is judged, but for the subagents."""
    keys = sorted((planned.arm, planned.key) for planned in plan.trials)
    return keys, conditions(plan), plan.grader and plan.grader.identity()


def _subagents(plan: Plan) -> list[str]:
    jobs = {planned.arm: planned.job for planned in plan.trials}
    has_values = any(case.variables for case in plan.cases)

    def version(arm: int, name: str, agent: Agent | str) -> str:
        """With values, one test's render of a prompt does not speak for another's."""
        prompt = plan.rosters[arm].prompts.get(name) if has_values else None
        digest = agent.digest if isinstance(agent, Agent) else ""
        return digest + (prompt.fingerprint if prompt else "")

    return [
        f"{arm}:{version(arm, name, agent)}:{name}"
        for arm, job in jobs.items()
        for name, agent in job.subagents.items()
    ] + [
        f"{arm}:{skill.fingerprint}:/{name}"
        for arm, job in jobs.items()
        for name, skill in job.skills.items()
    ]


def _still_fit(saved: _Saved, trials: Sequence[Trial], plan: Plan, store: Store) -> bool:
    """Whether no trial so far used a subagent, a skill or a module that has changed since."""
    changed = {entry.split(":", 2)[2] for entry in set(saved["subagents"]) ^ set(_subagents(plan))}
    if not changed and not any(planned.job.function for planned in plan.trials):
        return True
    # A subagent can be called in other letters, and with a plugin's name in front.
    changed = set(map(_last_name, changed))
    jobs = {planned.arm: planned.job for planned in plan.trials}.values()
    return all(
        changed.isdisjoint(_last_name(n) for job in jobs for n in digests_used(job, transcript))
        and has_same_modules(transcript, plan.file_sha256)
        for transcript in (store.transcript(trial.id) for trial in trials)
    )


def _last_name(name: str) -> str:
    return name.rpartition(":")[2].casefold()


def _why_no_stock(plan: Plan) -> Problem | None:
    for job in (planned.job for planned in plan.trials_of(0)):
        if "latest" in job.endpoint.name:
            why, remedy = f"{job.endpoint.id} may have changed", "Name a fixed version."
        elif read_controls(job.agent.settings).seed is not None:
            why, remedy = "earlier runs share a `seed`", "Remove it from the settings."
        else:
            continue
        return Problem(f"no stored trial is used, since {why}", remedy, severity="warning")
    return None


def _stored_baseline(plan: Plan, store: Store) -> dict[str, dict[str, StoredBaseline]]:
    """By test and id, every stored trial that fits the baseline, in the order they were planned.

    The order in which they finished could depend on their outcomes. A trial of another test with
    the same turns is not taken, or it would count twice.
    """
    found: dict[str, list[tuple[Run, Trial, StoredTranscript]]] = {
        case.key: [] for case in plan.cases
    }
    for repeat in itertools.count(1):
        before = sum(map(len, found.values()))
        for first in plan.trials_of(0):
            test = first.job.case.key
            planned = plan_trial(0, first.job, repeat, plan.options.harness)
            for origin in store.origins(planned.inputs_key, test):
                fits = origin.test == test and stands_for(origin, planned, store, plan.file_sha256)
                if fits and (scored := store.first_scored(origin.id)):
                    found[test].append((*scored, origin))
        if sum(map(len, found.values())) == before:
            break
    return {
        test: {
            origin.id: StoredBaseline(origin, run.started_at)
            for run, _, origin in sorted(entries, key=lambda entry: (entry[0].id, entry[1].repeat))
        }
        for test, entries in found.items()
    }


def is_scripted(plan: Plan) -> bool:
    return any(planned.job.endpoint.script for planned in plan.trials)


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
    """All its stages share one harness and one budget."""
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
            stage.begin(self._purpose)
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
            await self._executor.prepare(self._plan.trials)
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
        batch = [
            attrs.evolve(self._jobs[arm, test], repeat=number, stored=stored)
            for arm, test, number, stored in slots
        ]
        if not await self.play(batch):
            problem = Problem(str(self._executor.halted), "The same command resumes.")
            raise Stopped(self._executor.halted_by, problem)


def _count_new(slots: Sequence[Slot]) -> int:
    return sum(slot.stored is None for slot in slots)
