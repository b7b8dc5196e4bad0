"""Running trials in batches, and keeping the run of each arm up to date as it grows."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import attrs

from promptkit.cases.config import NO_MODEL
from promptkit.compose.prompt import name_without
from promptkit.errors import PromptkitError
from promptkit.evals.blocking import run_to_end
from promptkit.evals.results.runs import Run, Trial, timestamp
from promptkit.evals.results.store import Store, StoredTranscript
from promptkit.evals.runner.execute import Executor
from promptkit.evals.runner.keys import PlannedTrial, is_of_case, stands_for
from promptkit.evals.runner.options import Interrupted, Observer
from promptkit.evals.runner.plan import Plan
from promptkit.files.git import head_commit
from promptkit.pins.check import mismatch


class Stage:
    """The arms of a plan, each with one run, to which batches of trials are added."""

    def __init__(self, executor: Executor, plan: Plan) -> None:
        self.runs: list[Run] = []
        self.trials: dict[tuple[int, str, int], Trial] = {}
        """By arm, test and repeat. A trial that was run again has taken the earlier one's place."""
        self._executor = executor
        self._plan = plan
        self._stored_rows = [0] * len(plan.arms)

    def begin(self, purpose: str) -> None:
        """Add an empty run for each arm to the store."""
        for arm in range(len(self._plan.arms)):
            self.runs.append(self._executor.store.add_run(describe_run(self._plan, arm, purpose)))

    def resume(self, run_ids: Sequence[int]) -> None:
        """Go on with runs from the store."""
        store = self._executor.store
        for arm, run_id in enumerate(run_ids):
            self.runs.append(attrs.evolve(store.run(run_id), model=self._plan.model_of(arm)))
            for trial in store.trials(run_id):
                # An earlier command paid for it, and for its grading.
                paid = attrs.evolve(trial, grader_tokens=0, grader_cost=0.0, unpriced=())
                self._keep(arm, attrs.evolve(paid, reused=True))
                self._executor.remember(trial)

    async def play(self, batch: Sequence[PlannedTrial]) -> bool:
        """Run a batch that the executor was prepared for. False if it halted before the end."""
        for arm, rows in enumerate(self._stored_rows):
            more = sum(planned.arm == arm for planned in batch)
            self._update(arm, planned=rows + more, stopped="it did not finish")
        self._executor.observer.started(len(batch))
        done: dict[int, Trial] = {}
        began = time.monotonic()
        try:
            await self._executor.play(batch, self.runs, done)
        finally:
            took = round((time.monotonic() - began) * 1000)
            self.runs = [attrs.evolve(r, duration_ms=r.duration_ms + took) for r in self.runs]
            for index in sorted(done):
                self._keep(batch[index].arm, done[index])
        return len(done) == len(batch)

    def close(self, stopped: str | None, *, open_ended: bool = False) -> list[Run]:
        """Store the runs, and return them with their trials. `stopped` is why any is unfinished.

        An `open_ended` stage had no set number of trials, so none of them counts as not run.
        """
        closed = []
        for arm, run in enumerate(self.runs):
            trials = tuple(trial for key, trial in self.trials.items() if key[0] == arm)
            rows = self._stored_rows[arm]
            # A function may never have asked for the model that it was offered.
            used = {trial.model for trial in [t for t in trials if not t.error] or trials}
            self._update(
                arm,
                model=NO_MODEL if used == {NO_MODEL} else run.model,
                planned=rows if open_ended else run.planned,
                stopped=stopped if open_ended or rows < run.planned else None,
            )
            closed.append(attrs.evolve(self.runs[arm], trials=trials))
        if open_ended:
            return [attrs.evolve(run, planned=len(run.trials), stopped=None) for run in closed]
        return closed

    def _keep(self, arm: int, trial: Trial) -> None:
        self.trials[arm, trial.test, trial.repeat] = trial
        self._stored_rows[arm] += 1

    def _update(self, arm: int, **changes: Any) -> None:
        self.runs[arm] = attrs.evolve(self.runs[arm], **changes)
        self._executor.store.update_run(self.runs[arm])


def play_plan(plan: Plan, observer: Observer, purpose: str) -> list[Run]:
    """Run the plan's set number of rounds as one batch, and return a run for each arm."""
    with Store.open(plan.root) as store:
        executor = Executor(plan, store, observer)
        stage = Stage(executor, plan)

        async def play() -> None:
            async with executor:
                await executor.prepare(plan.trials)
                stage.begin(purpose)
                await stage.play(plan.trials)

        try:
            run_to_end(play())
        except KeyboardInterrupt:
            if stage.runs:
                raise Interrupted(stage.close("interrupted")) from None
            raise
        return stage.close(executor.halted)


def describe_run(plan: Plan, arm: int, purpose: str) -> Run:
    """An arm's run as it starts. A rescored transcript keeps the labels of where it came from."""
    prompt, own = plan.arms[arm].prompt, plan.trials_of(arm)
    origins = [planned.stored for planned in own if planned.stored and purpose == "rescore"]
    sources = {(origin.model, origin.harness, origin.scripted) for origin in origins} or {
        (planned.job.endpoint.id, plan.options.harness, planned.job.endpoint.api == "script")
        for planned in own
    }
    is_scripted = any(endpoint.script for endpoint in plan.other_models)
    pinned, family = False, None
    with suppress(PromptkitError):
        pinned = mismatch(plan.options.project.tree, prompt) is None
    with suppress(PromptkitError):
        family = plan.options.project.variant(prompt.profile, prompt.variant).model_family
    return Run(
        started_at=timestamp(),
        purpose=purpose,
        prompt=name_without(prompt.name, prompt.omitted),
        profile=prompt.profile,
        variant=prompt.variant,
        without=prompt.omitted,
        model_family=family,
        prompt_sha256=prompt.sha256,
        settings_sha256=prompt.settings_sha256,
        tools_sha256=prompt.identity.tools_sha256,
        files_sha256=prompt.identity.files_sha256,
        fingerprint=prompt.fingerprint,
        pinned=pinned,
        git_commit=head_commit(plan.root),
        model=", ".join(sorted({model for model, _, _ in sources})),
        scripted=is_scripted or any(scripted for _, _, scripted in sources),
        harness=", ".join(sorted({harness for _, harness, _ in sources})),
        suite=plan.suite,
        whole_suite=plan.whole_suite,
        planned=len(own),
        left_out=plan.left_out,
    )


def with_reusable(plan: Plan) -> Plan:
    """Give each trial the latest finished transcript that fits, preferring the test's own."""
    if not (plan.options.rescore or plan.options.reuse):
        return plan
    with Store.open(plan.root, create=False) as store:
        trials = [attrs.evolve(t, stored=next(_fitting(plan, t, store), None)) for t in plan.trials]
    return attrs.evolve(plan, trials=tuple(trials))


def _fitting(plan: Plan, planned: PlannedTrial, store: Store) -> Iterator[StoredTranscript]:
    options, origins = plan.options, store.origins(planned.inputs_key, planned.job.case.key)
    if not options.rescore:
        return (o for o in origins if stands_for(o, planned, store, plan.file_sha256))
    # To be rescored, a transcript need only be of the same prompt and turns, and of the model and
    # harness if they are named. One of the plan's own model and harness goes first.
    own = planned.job.endpoint.id, options.harness
    harness = options.harness if options.harness_is_given else None
    ordered = sorted(origins, key=lambda o: (o.model, o.harness) != own)
    named = (
        o for o in ordered if options.model in (None, o.model) and harness in (None, o.harness)
    )
    return (o for o in named if is_of_case(store.transcript(o.id), planned))
