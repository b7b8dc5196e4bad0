"""Carrying out a plan: play or reuse each trial, grade it, score it and store it."""

import asyncio
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple, Self

import attrs

from promptkit.compose.layout import RESULTS
from promptkit.compose.prompt import name_without
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.blocking import run_to_end
from promptkit.evals.harness import find_harness, on_cluster
from promptkit.evals.harness.base import Agent, Harness, Job
from promptkit.evals.harness.controls import labelled, not_applied
from promptkit.evals.harness.final_check import check_sandbox
from promptkit.evals.models.endpoints import Endpoint
from promptkit.evals.models.pool import Models
from promptkit.evals.models.reasoning import answers_only
from promptkit.evals.results.runs import Run, Trial, build_trial, new_trial_id, timestamp
from promptkit.evals.results.store import Origin, Store
from promptkit.evals.runner.assessment import Assessor
from promptkit.evals.runner.duplicates import Duplicates
from promptkit.evals.runner.jobs import MAX_TRIALS
from promptkit.evals.runner.keys import PlannedTrial, stands_for, subagent_digest, subagents_called
from promptkit.evals.runner.plan import Plan
from promptkit.evals.scoring import Score
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import Event, Transcript
from promptkit.files.git import head_commit
from promptkit.pins.check import mismatch

DROPPED = "the command was ended while this trial was under way"
_UNFINISHED = Transcript(events=(), error=DROPPED)


class Observer:
    """Is told of a run's progress. These methods do nothing; override those that you need."""

    def started(self, plan: Plan, reused: int) -> None:
        pass

    def event(self, trial_id: str, event: Event) -> None:
        pass

    def finished(self, trial: Trial) -> None:
        pass


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after every finished trial was stored."""

    def __init__(self, runs: Sequence[Run]) -> None:
        super().__init__()
        self.runs = runs


def execute(
    plan: Plan,
    observer: Observer | None = None,
    *,
    purpose: str = "run",
    rescore: bool = False,
    keep_workspaces: bool = False,
) -> list[Run]:
    """A run for each arm. With `rescore`, only stored transcripts and grades are used."""
    observer = observer or Observer()
    with Store.open(plan.root) as store:
        executor = Executor(plan, store, observer, rescore=rescore, keep_workspaces=keep_workspaces)
        stored = find_reusable(plan, store, rescore=rescore)
        orders = [Order(planned, stored.get(index)) for index, planned in enumerate(plan.trials)]
        runs: list[Run] = []
        done: dict[int, Trial] = {}

        async def play() -> None:
            async with executor:
                await executor.prepare(orders)
                arms = range(len(plan.arms))
                runs.extend(store.add_run(describe_run(plan, arm, purpose, stored)) for arm in arms)
                observer.started(plan, len(stored))
                await executor.play(orders, runs, done)

        def finish(reason_if_incomplete: str | None) -> list[Run]:
            trials: list[list[Trial]] = [[] for _ in plan.arms]
            for index in sorted(done):
                trials[plan.trials[index].arm].append(done[index])
            for arm, run in enumerate(runs):
                runs[arm] = attrs.evolve(
                    run,
                    trials=tuple(trials[arm]),
                    duration_ms=executor.elapsed_ms,
                    stopped=None if len(trials[arm]) == run.planned else reason_if_incomplete,
                )
                store.update_run(runs[arm])
            return runs

        try:
            run_to_end(play())
        except KeyboardInterrupt:
            if runs:
                raise Interrupted(finish("interrupted")) from None
            raise
        return finish(executor.halted)


class Order(NamedTuple):
    """A trial to carry out, and the stored transcript that stands for it, if one does."""

    planned: PlannedTrial
    stored: Origin | None = None


class Executor:
    """One harness, one set of graders and one token budget, for any number of batches of trials.

    It is an async context manager. The plan gives the options and rules, not the trials.
    """

    def __init__(
        self,
        plan: Plan,
        store: Store,
        observer: Observer,
        *,
        rescore: bool = False,
        keep_workspaces: bool = False,
        in_rounds: bool = False,
    ) -> None:
        """With `in_rounds`, a trial is in its run from its start: as `DROPPED`, until it ends."""
        if keep_workspaces and plan.options.get("scheduler") is not None:
            message = "--debug keeps each trial's workspace, which a worker does not send back"
            raise PromptkitError(Problem(message, "Debug without --scheduler."))
        self.halted: str | None = None
        """Why no more trials are started."""
        self.elapsed_ms = 0
        self._plan = plan
        self._store = store
        self._observer = observer
        self._rescore = rescore
        self._keep = keep_workspaces
        self._in_rounds = in_rounds
        self._resources = AsyncExitStack()
        self._graders = Models()
        self._redactor = Redactor()
        self._assessor = Assessor(plan, store, self._graders, self._halt_for, rescore=rescore)
        self._tokens = self._fresh = 0
        self._duplicates = Duplicates()

    async def __aenter__(self) -> Self:
        self._harness = await self._resources.enter_async_context(_open_harness(self._plan))
        await self._resources.enter_async_context(self._graders)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._resources.aclose()

    async def prepare(self, orders: Sequence[Order]) -> None:
        """Raise if they cannot be carried out. `play` then takes any repeats of their jobs."""
        if not self._rescore:
            orders = [order for order in orders if not order.planned.job.case.unenforced]
            jobs = [planned.job for planned, stored in orders if not stored]
            if self._plan.options.get("scheduler") is None:  # Each worker checks its own.
                await check_sandbox(jobs)
            await self._harness.prepare(jobs)
            for order in orders:
                await self._assessor.check_grader(*order)

    async def play(
        self, orders: Sequence[Order], runs: Sequence[Run], done: dict[int, Trial]
    ) -> None:
        """Store each trial in the run of its arm, and put it in `done` under its index."""

        async def work(pending: Iterator[int]) -> None:
            while not self.halted and (index := next(pending, None)) is not None:
                order = orders[index]
                done[index] = trial = await self._run_one(runs[order.planned.arm], *order)
                self._charge(trial, order.planned.job.endpoint)
                self._observer.finished(trial)
                await asyncio.sleep(0)  # Stored trials never wait, and Ctrl-C needs a turn.

        async def run_all(indexes: Sequence[int]) -> None:
            pending = iter(indexes)
            try:
                async with asyncio.TaskGroup() as workers:
                    for _ in range(min(_concurrency(self._plan, self._harness), len(indexes))):
                        workers.create_task(work(pending))
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None

        clock, options = asyncio.get_running_loop().time, self._plan.options
        began = clock()
        try:
            await run_all([index for index, order in enumerate(orders) if order.stored])
            fresh = [index for index, order in enumerate(orders) if not order.stored]
            size = options.get("batch_size") or MAX_TRIALS
            start = 0
            while start < len(fresh) and not self.halted:
                if self._fresh and self._fresh % size == 0:
                    await asyncio.sleep(options.get("batch_delay") or 0)
                batch = fresh[start : start + size - self._fresh % size]
                start += len(batch)
                self._fresh += len(batch)
                await run_all(batch)
        finally:
            self.elapsed_ms += round((clock() - began) * 1000)

    def remember(self, trial: Trial) -> None:
        """Note a trial from before the experiment was resumed, so that its replay is noticed."""
        self._duplicates.unless_replayed(trial.test, trial.id, self._store.transcript(trial.id))

    async def _run_one(self, run: Run, planned: PlannedTrial, stored: Origin | None) -> Trial:
        job, trial_id = planned.job, stored.id if stored else new_trial_id()

        def as_trial(transcript: Transcript, result: Score) -> Trial:
            trial = build_trial(trial_id, job.case, transcript, result, model=job.endpoint.id)
            return attrs.evolve(trial, repeat=planned.repeat, reused=bool(stored))

        if holds_place := self._in_rounds and not stored:
            self._store.add_trial(run.id, as_trial(_UNFINISHED, Score("error", error=DROPPED)))
        if stored:
            # The same bytes may have been run under another name.
            transcript = attrs.evolve(self._store.transcript(trial_id), agent=job.agent.profile)
            transcript = self._duplicates.unless_replayed(job.case.key, trial_id, transcript)
        else:
            transcript = await self._play(run, trial_id, planned)
        transcript, arms = answers_only(transcript), len(self._plan.arms)
        if arms > 1 or self._in_rounds:
            transcript = self._duplicates.unless_alike(job, transcript, is_only_pair=arms == 2)
        if transcript.ends_run:
            self._halt_for(transcript.error or "")
        result, grader_tokens = await self._assessor.assess(trial_id, planned, transcript)
        trial = attrs.evolve(as_trial(transcript, result), grader_tokens=grader_tokens)
        if holds_place:
            self._store.replace_trial(trial)
        else:
            self._store.add_trial(run.id, trial)
        return trial

    async def _play(self, run: Run, trial_id: str, planned: PlannedTrial) -> Transcript:
        """Store the transcript, and before it one that stays if the command is ended meanwhile."""
        job = planned.job
        origin = Origin(
            id=trial_id,
            key=planned.key,
            inputs_key=planned.inputs_key,
            test=job.case.key,
            model=job.endpoint.id,
            harness=self._plan.harness,
            scripted=job.endpoint.api == "script",
            subagents={},
        )
        if self._rescore or job.case.unenforced:
            missing = "no transcript is stored for this prompt and these turns"
            reason = str(job.case.unenforced[0]) if job.case.unenforced else missing
            transcript = Transcript(events=(), model=job.endpoint.id, error=reason)
            self._store.add_transcript(origin._replace(key=""), transcript)
            return transcript

        resumes = self._plan.options.get("reuse") and not self._in_rounds
        earlier = self._store.last_attempt(origin) if resumes else None
        self._store.add_transcript(origin, _UNFINISHED)
        if self._keep:
            job = attrs.evolve(job, keep_in=self._plan.root / RESULTS / "workspaces" / trial_id)
        if self._in_rounds:
            job = attrs.evolve(job, draw=f"{job.case.key} {planned.repeat} {run.started_at}")
        elif planned.repeat > 1:
            job = attrs.evolve(job, draw=f"{job.case.key} {planned.repeat}")
        try:
            emit = functools.partial(self._observer.event, trial_id)
            transcript = await self._harness.play(job, emit)
        except PromptkitError:
            raise
        except Exception as bug:  # noqa: BLE001 - one trial must not end the run
            reason = self._redactor.text(f"the harness failed: {type(bug).__name__}: {bug}")
            transcript = Transcript(events=(), model=job.endpoint.id, error=reason[:1000])
        transcript = _with_unused_settings(transcript, job, find_harness(self._plan.harness))
        transcript = self._duplicates.unless_replayed(job.case.key, trial_id, transcript)
        transcript = attrs.evolve(transcript, retried=bool(earlier and not earlier.outage))
        called = {name: subagent_digest(job, name) for name in subagents_called(transcript)}
        self._store.add_transcript(origin._replace(subagents=called), transcript)
        return transcript

    def _halt_for(self, error: str) -> None:
        """The trial's own error has the server's words and the remedy."""
        self.halted = self.halted or error.splitlines()[0].partition(": ")[0]

    def _charge(self, trial: Trial, endpoint: Endpoint) -> None:
        if (budget := self._plan.options.get("token_budget")) is None:
            return
        self._tokens += trial.spent_tokens
        if self._tokens >= budget:
            self.halted = "the token budget is spent"
        elif not (trial.tokens or trial.reused or trial.error or endpoint.script):
            self.halted = f"{endpoint.id} reports no token counts, so no token budget can be kept"


def _with_unused_settings(transcript: Transcript, job: Job, harness: type[Harness]) -> Transcript:
    """Add the settings that the harness does not declare, of each profile that took part."""
    if harness.applies is None:
        return transcript
    called = map(job.subagents.get, sorted(subagents_called(transcript)))
    unused = {
        labelled(key, agent.profile, job.agent.profile): why
        for agent in (job.agent, *called)
        if isinstance(agent, Agent)
        for key, why in not_applied(
            agent.settings, harness.applies, model=job.endpoint.id, tools=transcript.tools
        ).items()
    }
    if job.agent.tools.sha256 and not harness.needs.tool_schemas:
        unused["tool_schemas"] = "this harness offers tools of its own"
    if not unused:
        return transcript
    return attrs.evolve(transcript, not_applied=unused | transcript.not_applied)


def _open_harness(plan: Plan) -> Harness:
    harness, scheduler = find_harness(plan.harness), plan.options.get("scheduler")
    return harness() if scheduler is None else on_cluster(harness, scheduler)


def _concurrency(plan: Plan, harness: Harness) -> int:
    """The number that the user set, perhaps for a rate limit; else a cluster's threads."""
    threads = 0 if plan.config.source["concurrency"] else harness.threads
    return plan.options.get("concurrency") or threads or plan.config.concurrency


def describe_run(plan: Plan, arm: int, purpose: str, stored: Mapping[int, Origin]) -> Run:
    """An arm's run as it starts. A stored transcript keeps the labels of where it came from."""
    prompt = plan.arms[arm].prompt
    own = {index: planned.job for index, planned in enumerate(plan.trials) if planned.arm == arm}
    sources = {
        (stored[i].model, stored[i].harness, stored[i].scripted)
        if purpose == "rescore" and i in stored
        else (job.endpoint.id, plan.harness, job.endpoint.api == "script")
        for i, job in own.items()
        if purpose != "rescore" or i in stored or not stored
    }
    scripted_grader = plan.grader is not None and plan.grader.api == "script"
    pinned, family = False, None
    with suppress(PromptkitError):
        pinned = mismatch(plan.project.tree, prompt) is None
    with suppress(PromptkitError):
        family = plan.project.variant(prompt.profile, prompt.variant).model_family
    return Run(
        started_at=timestamp(),
        purpose=purpose,
        prompt=name_without(prompt.name, prompt.omitted),
        profile=prompt.profile,
        variant=prompt.variant,
        model_family=family,
        prompt_sha256=prompt.sha256,
        settings_sha256=prompt.settings_sha256,
        tools_sha256=prompt.identity.tools_sha256,
        fingerprint=prompt.fingerprint,
        pinned=pinned,
        git_commit=head_commit(plan.root),
        model=", ".join(sorted({model for model, _, _ in sources})),
        scripted=scripted_grader or any(scripted for _, _, scripted in sources),
        harness=", ".join(sorted({harness for _, harness, _ in sources})),
        suite=plan.suite,
        whole_suite=plan.whole_suite,
        planned=len(own),
        left_out=plan.left_out,
    )


def find_reusable(plan: Plan, store: Store, *, rescore: bool = False) -> dict[int, Origin]:
    """By index in the plan, the latest finished transcript that fits, preferring the test's own.

    To be rescored, a transcript need only be of the same prompt and turns, and of the model and
    harness if they are named. One of the plan's own model and harness goes first.
    """
    if not (rescore or plan.options.get("reuse")):
        return {}
    model = plan.options.get("model")
    harness = plan.harness if plan.options.get("harness") else None

    def fits(origin: Origin, planned: PlannedTrial) -> bool:
        if rescore:
            return model in (None, origin.model) and harness in (None, origin.harness)
        return stands_for(origin, planned, store, plan.file_sha256)

    found = {}
    for index, planned in enumerate(plan.trials):
        candidates: Iterable[Origin] = store.origins(planned.inputs_key, planned.job.case.key)
        if rescore:
            own = planned.job.endpoint.id, plan.harness
            candidates = sorted(candidates, key=lambda o: (o.model, o.harness) != own)
        if origin := next((origin for origin in candidates if fits(origin, planned)), None):
            found[index] = origin
    return found
