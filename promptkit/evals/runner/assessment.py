"""From a finished transcript to its score, with whatever a grader must be asked first."""

import asyncio
import functools
from collections.abc import Callable, Mapping

from promptkit.cases.case import Case
from promptkit.errors import Problem
from promptkit.evals.blocking import in_thread
from promptkit.evals.models.endpoints import Endpoint
from promptkit.evals.models.pool import Models
from promptkit.evals.results.store import Origin, Store
from promptkit.evals.runner.grading import GradeBook, Grading, grade
from promptkit.evals.runner.keys import PlannedTrial
from promptkit.evals.runner.plan import Plan
from promptkit.evals.runner.settling import Arbiter, Scoring, Settled
from promptkit.evals.scoring import Grade, Score, score
from promptkit.evals.scoring.verdict import awaits_grade
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import Transcript

_RULE_SECONDS = 120


class Assessor:
    """Scores the trials of one plan. With `rescore`, it uses stored grades and asks no model."""

    def __init__(
        self,
        plan: Plan,
        store: Store,
        graders: Models,
        halt_for: Callable[[str], None],
        *,
        rescore: bool,
    ) -> None:
        """`halt_for` is given the error if a grader can serve no more trials."""
        self._plan = plan
        self._store = store
        self._graders = graders
        self._halt_for = halt_for
        self._rescore = rescore
        self._redactor = Redactor()

    async def assess(
        self, trial_id: str, planned: PlannedTrial, transcript: Transcript
    ) -> tuple[Score, int]:
        """The score, and the tokens that graders spent on it."""
        job = planned.job
        verdict, grader_tokens = None, 0
        if awaits_grade(job.case, transcript):
            verdict, grader_tokens = await self._grade(trial_id, planned, transcript)
        if isinstance(verdict, Problem):
            result = Score("error", error=self._redactor.text(str(verdict)))
        else:
            scoring = functools.partial(self._score, job.case, transcript, verdict)
            result, tokens = await self._settle(scoring, job.max_tokens)
            grader_tokens += tokens
        return result, grader_tokens

    async def _grade(
        self, trial_id: str, planned: PlannedTrial, transcript: Transcript
    ) -> tuple[Grade | Problem | None, int]:
        stored = self._stored_grade(trial_id, planned)
        if stored or self._rescore:
            return stored, 0
        grader, rubric = self._grader(planned), planned.job.case.rubric or ""
        asking = self._ask(grader, rubric, transcript, planned.job.max_tokens)
        return await self._book(grader).keep(trial_id, rubric, asking)

    async def _ask(
        self, grader: Endpoint, rubric: str, transcript: Transcript, max_tokens: int
    ) -> Grading:
        return await grade(self._graders[grader], rubric, transcript, max_tokens)

    async def _settle(self, scoring: Scoring, max_tokens: int) -> Settled:
        """Only the `grader` of eval.yaml is asked, never the model under test."""
        if self._plan.config.grader is None:
            return Settled(await scoring({}), 0)
        arbiter = Arbiter(self._book(self._plan.grader), self._graders, max_tokens)
        return await arbiter.settle(scoring)

    async def _score(
        self,
        case: Case,
        transcript: Transcript,
        verdict: Grade | None,
        rulings: Mapping[str, Grade],
    ) -> Score:
        plan = self._plan
        scoring = functools.partial(
            score,
            case,
            transcript,
            rules=plan.rules,
            custom=plan.custom_rules,
            grade=verdict,
            rulings=rulings,
        )
        if not plan.custom_rules:
            return scoring()
        try:
            async with asyncio.timeout(_RULE_SECONDS):
                return await in_thread(scoring)
        except TimeoutError:
            return Score("error", error=f"the rules of `rule_files` took over {_RULE_SECONDS} s")

    async def check_grader(self, planned: PlannedTrial, stored: Origin | None) -> None:
        if planned.job.case.rubric and not (stored and self._stored_grade(stored.id, planned)):
            await self._graders.check(self._grader(planned))

    def _stored_grade(self, trial_id: str, planned: PlannedTrial) -> Grade | None:
        return self._book(self._grader(planned)).stored(trial_id, planned.job.case.rubric or "")

    def _book(self, grader: Endpoint | None) -> GradeBook:
        return GradeBook(self._store, None if self._rescore else grader, self._halt_for)

    def _grader(self, planned: PlannedTrial) -> Endpoint:
        return self._plan.grader or planned.job.endpoint
