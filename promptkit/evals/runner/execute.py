"""Carrying out trials: play or reuse each one, refuse duplicates, have it scored, and store it."""

import asyncio
import functools
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Literal, Self

import attrs

from promptkit.cases.case import Case
from promptkit.cases.checks import (
    CallCount,
    Delegates,
    MakesCall,
    UsesTool,
    arguments_of,
    same_agent,
)
from promptkit.cases.config import DEFAULT_HARNESS
from promptkit.compose.layout import RESULTS
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness import find_harness, on_cluster
from promptkit.evals.harness.base import EXACT_BYTES, Agent, Harness, Job
from promptkit.evals.harness.builtin_tools import offered_sha256, own_tools
from promptkit.evals.harness.final_check import check_sandbox
from promptkit.evals.harness.settings import (
    PERMISSIONS,
    Permissions,
    applied_settings,
    labelled,
    not_applied,
)
from promptkit.evals.models.chat import answers_only
from promptkit.evals.models.endpoints import Endpoint, resolve_grader
from promptkit.evals.models.pool import Models
from promptkit.evals.models.prices import cost_of, has_price, total_cost
from promptkit.evals.results.runs import Run, Spent, Trial, build_trial, new_trial_id
from promptkit.evals.results.store import Store, StoredTranscript
from promptkit.evals.runner.estimate import require_prices
from promptkit.evals.runner.grading import Grader, rubric_instructions, rubric_record
from promptkit.evals.runner.jobs import MAX_TRIALS
from promptkit.evals.runner.keys import PlannedTrial, digests_used
from promptkit.evals.runner.options import Observer
from promptkit.evals.runner.plan import Plan
from promptkit.evals.runner.took_part import skill_files_read, subagents_called, texts_read
from promptkit.evals.runner.unsure_findings import Scorer
from promptkit.evals.scoring import Grade, Score
from promptkit.evals.scoring.verdict import awaits_grade
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import ModelCall, Transcript
from promptkit.files.text import sha256
from promptkit.tools import GENERAL_SUBAGENTS, TASK, traits

_REPLAYED = Problem(
    "a reply has the id, time and text of one in another trial, so it was replayed",
    "Turn off the cache between promptkit and the model, and run the trial again.",
)
_SAME_FOR_A_FUNCTION = Problem(
    "the function ran the same bytes for two sides: it never read what they differ in",
    "Have it use that pack, or `prompt.settings`, `prompt.tools` or `chat.model`.",
)
_SAME_FOR_A_HARNESS = Problem(
    "the sides differ only in something that was not applied: both reached the model alike",
    "Compare them on a harness and a model that apply it.",
)


class Duplicates:
    """Remembers each test's trials in one run or experiment, and makes a duplicate an error."""

    def __init__(self) -> None:
        self._replies: dict[tuple[str, str], str] = {}
        self._sides: dict[tuple[str, str], tuple[str, str]] = {}

    def unless_replayed(self, test: str, trial_id: str, transcript: Transcript) -> Transcript:
        firsts = {self._replies.setdefault((test, s), trial_id) for s in transcript.stamps()}
        if transcript.error or firsts <= {trial_id}:
            return transcript
        return attrs.evolve(transcript, error=str(_REPLAYED), outage=True)

    def unless_alike(self, job: Job, transcript: Transcript, *, is_only_pair: bool) -> Transcript:
        """A comparison of two sides that were sent the same would pass whatever they are."""
        if transcript.error:
            return transcript
        # Two templates that render alike for a test are one side of it.
        is_rendered = not (job.function or job.agent.skill)
        side = (job.agent.digest if is_rendered else job.agent.fingerprint, job.endpoint.id)
        sent = transcript.taken_sha256 or _applied_sha256(job, transcript)
        if self._sides.setdefault((job.case.key, sent), side) == side:
            return transcript
        if job.function:  # It may read more in another test.
            return attrs.evolve(transcript, error=str(_SAME_FOR_A_FUNCTION))
        return attrs.evolve(transcript, error=str(_SAME_FOR_A_HARNESS), ends_run=is_only_pair)


def _applied_sha256(job: Job, transcript: Transcript) -> str:
    """Of all in which two sides can differ, as far as it had an effect on this trial."""
    agent, unused = job.agent, transcript.not_applied
    altered = re.search(r"sha256 (\w+)", unused.get(EXACT_BYTES, ""))
    text = altered[1] if altered else sha256(agent.text)[:12]
    if agent.skill:
        text = agent.fingerprint
    settings = applied_settings(agent.settings, unused)
    tools = None if "tool_schemas" in unused else offered_sha256(agent, transcript)
    if transcript.tools is not None:
        permissions = Permissions({key: settings.pop(key, None) for key in PERMISSIONS})
        names = (*transcript.tools, *own_tools(agent))
        settings["tools"] = {name: permissions.effect_on(name) for name in names}
    place = job.host and job.host.prompt_as
    sent = [text, agent.messages, settings, tools, job.endpoint.id, place]
    return sha256(json.dumps(sent, sort_keys=True))


DROPPED = "the command was ended while this trial was under way"
_UNFINISHED = Transcript(events=(), error=DROPPED)


class Executor:
    """One harness, one set of graders and one budget, for any number of batches of trials.

    It is an async context manager. The plan gives the options and rules, not the trials.
    """

    def __init__(
        self, plan: Plan, store: Store, observer: Observer, *, in_rounds: bool = False
    ) -> None:
        """With `in_rounds`, a trial is in its run from its start: as `DROPPED`, until it ends."""
        require_prices(plan)
        self.store = store
        self.observer = observer
        self.halted: str | None = None
        """Why no more trials are started."""
        self.halted_by: Literal["errors", "token-budget", "max-cost"] = "errors"
        self.spent = Spent()
        self._plan = plan
        self._options = plan.options
        self._in_rounds = in_rounds
        self._resources = AsyncExitStack()
        self._graders = Models()
        self._redactor = Redactor()
        self._assessor = Assessor(plan, store, self._graders)
        self._fresh = 0
        self._known_cost = 0.0
        self._duplicates = Duplicates()

    async def __aenter__(self) -> Self:
        kind, scheduler = find_harness(self._options.harness), self._options.scheduler
        harness = kind() if scheduler is None else on_cluster(kind, scheduler)
        self._harness = await self._resources.enter_async_context(harness)
        await self._resources.enter_async_context(self._graders)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._resources.aclose()

    async def prepare(self, trials: Sequence[PlannedTrial]) -> None:
        """Raise if they cannot be carried out. `play` then takes any repeats of their jobs."""
        if self._options.rescore:
            return
        trials = [planned for planned in trials if not planned.job.case.unenforced]
        jobs = [planned.job for planned in trials if not planned.stored]
        if self._options.scheduler is None:  # Each worker checks its own.
            await check_sandbox(jobs)
            await self._harness.check_users(jobs)
        await self._harness.prepare(jobs)
        for planned in trials:
            await self._assessor.check_grader(planned)

    async def play(
        self, trials: Sequence[PlannedTrial], runs: Sequence[Run], done: dict[int, Trial]
    ) -> None:
        """Store each trial in the run of its arm, and put it in `done` under its index."""
        options = self._options
        at_once = options.concurrency or self._harness.threads or options.config.concurrency

        async def work(pending: Iterator[int]) -> None:
            while not self.halted and (index := next(pending, None)) is not None:
                planned = trials[index]
                done[index] = trial = await self._run_one(runs[planned.arm], planned)
                self._charge(trial, planned.job)
                self.observer.finished(trial)
                await asyncio.sleep(0)  # Stored trials never wait, and Ctrl-C needs a turn.

        async def run_all(indexes: Sequence[int]) -> None:
            pending = iter(indexes)
            try:
                async with asyncio.TaskGroup() as workers:
                    for _ in range(min(at_once, len(indexes))):
                        workers.create_task(work(pending))
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None

        await run_all([index for index, planned in enumerate(trials) if planned.stored])
        fresh = [index for index, planned in enumerate(trials) if not planned.stored]
        size = options.batch_size or MAX_TRIALS
        start = 0
        while start < len(fresh) and not self.halted:
            if self._fresh and self._fresh % size == 0:
                await asyncio.sleep(options.batch_delay)
            batch = fresh[start : start + size - self._fresh % size]
            start += len(batch)
            self._fresh += len(batch)
            await run_all(batch)

    def remember(self, trial: Trial) -> None:
        """Note a trial from before the experiment was resumed, so that its replay is noticed."""
        self._duplicates.unless_replayed(trial.test, trial.id, self.store.transcript(trial.id))

    async def _run_one(self, run: Run, planned: PlannedTrial) -> Trial:
        job, stored = planned.job, planned.stored
        trial_id = stored.id if stored else new_trial_id()

        def as_trial(transcript: Transcript, result: Score) -> Trial:
            trial = build_trial(trial_id, job.case, transcript, result, model=job.endpoint.id)
            return attrs.evolve(
                trial,
                repeat=planned.repeat,
                reused=bool(stored),
                texts_read=texts_read(job, transcript),
                skill_files=skill_files_read(job, transcript),
            )

        if holds_place := self._in_rounds and not stored:
            self.store.add_trial(run.id, as_trial(_UNFINISHED, Score("error", error=DROPPED)))
        if stored:
            # The same bytes may have been run under another name.
            transcript = attrs.evolve(self.store.transcript(trial_id), agent=job.agent.profile)
            transcript = self._duplicates.unless_replayed(job.case.key, trial_id, transcript)
        else:
            transcript = await self._play(run, trial_id, planned)
        transcript, arms = answers_only(transcript), len(self._plan.arms)
        if (arms > 1 or self._in_rounds) and not self._plan.for_proof:
            transcript = self._duplicates.unless_alike(job, transcript, is_only_pair=arms == 2)
        if self._options.harness == DEFAULT_HARNESS:
            transcript = _unless_stood_in(job, transcript)
        if transcript.ends_run:
            self._halt_for(transcript.error or "")
        result, grader = await self._assessor.assess(trial_id, job, transcript)
        if grader.unavailable:
            self._halt_for(grader.unavailable)
        trial = self._priced(as_trial(transcript, result), job, transcript, grader)
        if holds_place:
            self.store.replace_trial(trial)
        else:
            self.store.add_trial(run.id, trial)
        return trial

    async def _play(self, run: Run, trial_id: str, planned: PlannedTrial) -> Transcript:
        """Store the transcript, and before it one that stays if the command is ended meanwhile."""
        job = planned.job
        origin = StoredTranscript(
            id=trial_id,
            key=planned.key,
            inputs_key=planned.inputs_key,
            test=job.case.key,
            model=job.endpoint.id,
            harness=self._options.harness,
            scripted=job.endpoint.api == "script",
            subagents={},
        )
        if self._options.rescore or job.case.unenforced:
            missing = "no transcript is stored for this prompt and these turns"
            reason = str(job.case.unenforced[0]) if job.case.unenforced else missing
            transcript = Transcript(events=(), model=job.endpoint.id, error=reason)
            self.store.add_transcript(origin._replace(key=""), transcript)
            return transcript

        resumes = self._options.reuse and not self._in_rounds
        earlier = self.store.last_attempt(origin) if resumes else None
        self.store.add_transcript(origin, _UNFINISHED)
        if self._options.debug:
            job = attrs.evolve(job, keep_in=self._plan.root / RESULTS / "workspaces" / trial_id)
        if self._in_rounds:
            job = attrs.evolve(job, draw=f"{job.case.key} {planned.repeat} {run.started_at}")
        elif planned.repeat > 1:
            job = attrs.evolve(job, draw=f"{job.case.key} {planned.repeat}")
        try:
            emit = functools.partial(self.observer.event, trial_id)
            transcript = await self._harness.play(job, emit)
        except PromptkitError:
            raise
        except Exception as bug:  # noqa: BLE001 - one trial must not end the run
            reason = self._redactor.text(f"the harness failed: {type(bug).__name__}: {bug}")
            transcript = Transcript(events=(), model=job.endpoint.id, error=reason[:1000])
        transcript = _with_unused_settings(transcript, job, find_harness(self._options.harness))
        transcript = self._duplicates.unless_replayed(job.case.key, trial_id, transcript)
        transcript = attrs.evolve(transcript, retried=bool(earlier and not earlier.outage))
        called = digests_used(job, transcript)
        self.store.add_transcript(origin._replace(subagents=called), transcript)
        return transcript

    def _halt_for(self, error: str) -> None:
        """The trial's own error has the server's words and the remedy."""
        self.halted = self.halted or error.splitlines()[0].partition(": ")[0]

    def _priced(self, trial: Trial, job: Job, transcript: Transcript, grader: Grader) -> Trial:
        prices, by = self._options.config.prices, grader.endpoint or job.endpoint
        calls = [event for event in transcript.events if isinstance(event, ModelCall)]
        user = job.user_model or job.endpoint
        if self._options.rescore:  # The job's model need not be the one that played it.
            first = self.store.first_scored(trial.id)
            cost, user_cost = (first[1].cost, first[1].user_cost) if first else (0.0, 0.0)
        else:  # An error can come before any call, but a function may just not have told of one.
            is_reported = calls or (trial.error and not job.function)
            cost = cost_of(calls, job.endpoint, prices) if is_reported else None
            user_cost = cost_of(transcript.user_calls, user, prices)
        grader_tokens = sum(call.tokens for call in grader.calls)
        used = [job.endpoint] * bool(trial.tokens) + [user] * bool(trial.user_tokens)
        paid = used * (not trial.reused) + [by] * bool(grader_tokens)
        return attrs.evolve(
            trial,
            cost=cost,
            user_cost=user_cost,
            grader_tokens=grader_tokens,
            grader_cost=cost_of(grader.calls, by, prices),
            unpriced=tuple(sorted({each.id for each in paid if not has_price(each, prices)})),
        )

    def _charge(self, trial: Trial, job: Job) -> None:
        endpoint, user = job.endpoint, job.user_model
        self.spent += Spent.of([trial])
        self._known_cost = total_cost([self._known_cost, trial.spent_cost or 0]) or 0
        budget, limit = self._options.token_budget, self._options.max_cost
        if budget and self.spent.tokens >= budget:
            self.halted, self.halted_by = "the token budget is spent", "token-budget"
        elif budget and not (trial.tokens or trial.reused or trial.error or endpoint.script):
            reason = f"{endpoint.id} reports no token counts, so no token budget can be kept"
            self.halted, self.halted_by = reason, "token-budget"
        elif (
            budget and user and not (trial.user_tokens or trial.outcome != "passed" or user.script)
        ):
            reason = f"{user.id} reports no token counts, so no token budget can be kept"
            self.halted, self.halted_by = reason, "token-budget"
        elif limit and trial.spent_cost is None and (trial.tokens or not trial.error):
            who = endpoint.id if trial.cost is None and not trial.reused else "the grader"
            who = user.id if user and trial.user_cost is None else who
            reason = f"{who} reports no usable token counts, so no cost limit can be kept"
            self.halted, self.halted_by = reason, "max-cost"
        elif limit and self._known_cost >= limit:
            self.halted, self.halted_by = "the cost limit is reached", "max-cost"


def _unless_stood_in(job: Job, transcript: Transcript) -> Transcript:
    """An error, if the test requires a subagent that the agent called and the project lacks."""
    if traits(TASK, transcript.tools).kind != "delegates":  # It is a tool of the user's own.
        return transcript
    lacking = (name for name in sorted(subagents_called(transcript)) if not job.subagent(name))
    for name in (name for name in lacking if name not in GENERAL_SUBAGENTS):
        if not transcript.error and any(same_agent(name, each) for each in _required(job.case)):
            message = f"the test requires the subagent {name}, which the project does not have"
            remedy = "Adopt its file, or add a profile of that name."
            return attrs.evolve(transcript, error=str(Problem(message, remedy)))
    return transcript


def _required(case: Case) -> Iterator[str]:
    for check in case.checks:
        if isinstance(check, Delegates) and check.agent:
            yield check.agent
        elif isinstance(check, UsesTool | CallCount | MakesCall):
            yield str(arguments_of(check).get("subagent_type"))


def _with_unused_settings(transcript: Transcript, job: Job, harness: type[Harness]) -> Transcript:
    """Add the settings that the harness does not declare, of each profile that took part."""
    if harness.applies is None:
        return transcript
    called = map(job.subagent, sorted(subagents_called(transcript)))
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


class Assessor:
    """Scores the trials of one plan. To rescore, it uses stored grades and asks no model."""

    def __init__(self, plan: Plan, store: Store, graders: Models) -> None:
        self._plan = plan
        self._options = plan.options
        self._store = store
        self._graders = graders
        self._redactor = Redactor()
        self._earlier_endpoint = functools.cache(self._find_earlier_endpoint)

    async def check_grader(self, planned: PlannedTrial) -> None:
        """Raise if the trial has a rubric to grade, and its grader cannot be reached."""
        job, stored, rubric = planned.job, planned.stored, planned.job.case.rubric
        endpoint = self._plan.grader or job.endpoint
        grader = Grader(self._store, endpoint, job.max_tokens)
        if rubric and not (
            stored and grader.stored(stored.id, rubric_instructions(job.case), rubric)
        ):
            await self._graders.check(endpoint)

    async def assess(self, trial_id: str, job: Job, transcript: Transcript) -> tuple[Score, Grader]:
        """The score, and the grader, which knows what it was paid."""
        name = self._options.config.grader or transcript.model or job.endpoint.id
        grader, grade = self._grader(name, job), None
        if (rubric := job.case.rubric) and awaits_grade(job.case, transcript):
            outcome: Grade | Problem
            asked = [rubric_instructions(job.case), rubric]
            if stored := grader.stored(trial_id, *asked):
                outcome = stored
            elif grader.can_be_asked:
                record = rubric_record(rubric, transcript)
                outcome = await grader.grade(trial_id, asked, record)
            else:
                message = f"the rubric was not graded by {name} with today's grading prompt"
                outcome = Problem(message, "Use --reuse, which asks the grader.")
            if isinstance(outcome, Problem):
                return Score("error", error=self._redactor.text(str(outcome))), grader
            grade = outcome
        scorer = Scorer(
            case=job.case,
            transcript=transcript,
            rules=self._options.rules,
            custom_rules=self._plan.custom_rules,
            rubric_grade=grade,
            # Only the `grader` of eval.yaml settles unsure findings, never the model under test.
            grader=grader if self._options.config.grader else None,
        )
        return await scorer.assess(), grader

    def _grader(self, name: str, job: Job) -> Grader:
        if self._options.rescore:
            endpoint = self._earlier_endpoint(name)
            served_as = None if self._options.base_url else name
            return Grader(self._store, endpoint, job.max_tokens, served_as=served_as)
        own = None if self._options.config.grader else job.endpoint
        return Grader(self._store, self._plan.grader or own, job.max_tokens, self._graders)

    def _find_earlier_endpoint(self, name: str) -> Endpoint | None:
        """Rescoring needs no server, so it may not be told where the grader was."""
        with suppress(PromptkitError):
            return resolve_grader(name, self._options.base_url, root=self._plan.root)
        return None
