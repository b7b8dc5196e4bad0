"""From a finished transcript to its score, with whatever a grader must be asked first."""

import asyncio
import functools
from collections.abc import Callable, Mapping
from contextlib import suppress

from promptkit.cases.case import Case
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.blocking import in_thread
from promptkit.evals.models.endpoints import Endpoint, resolve_grader
from promptkit.evals.models.pool import Models
from promptkit.evals.results.store import Origin, Store
from promptkit.evals.runner.grading import INSTRUCTIONS, GradeBook, Grading, grade
from promptkit.evals.runner.keys import PlannedTrial
from promptkit.evals.runner.plan import Plan
from promptkit.evals.runner.unsure_findings import Arbiter, Scoring, Settled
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
        self._book_by_name = functools.cache(self._find_book)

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

    async def _grade(self, trial_id: str, planned: PlannedTrial, transcript: Transcript) -> Grading:
        job, grader = planned.job, self._grader(planned)
        asked = INSTRUCTIONS, job.case.rubric or ""
        name = self._plan.config.grader or transcript.model or grader.id
        book = self._book_by_name(name) if self._rescore else self._book(grader)
        if stored := book.stored(trial_id, *asked):
            return Grading(stored, 0)
        if self._rescore:
            message = f"the rubric was not graded by {name} with today's grading prompt"
            return Grading(Problem(message, "Use --reuse, which asks the grader."), 0)
        asking = self._ask(grader, asked[1], transcript, job.max_tokens)
        return await book.keep(trial_id, *asked, asking=asking)

    async def _ask(
        self, grader: Endpoint, rubric: str, transcript: Transcript, max_tokens: int
    ) -> Grading:
        return await grade(self._graders[grader], rubric, transcript, max_tokens)

    async def _settle(self, scoring: Scoring, max_tokens: int) -> Settled:
        """Only the `grader` of eval.yaml is asked, never the model under test."""
        if (name := self._plan.config.grader) is None:
            return Settled(await scoring({}), 0)
        if self._rescore:
            return await Arbiter(self._book_by_name(name), None, max_tokens).settle(scoring)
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
        grader, rubric = self._grader(planned), planned.job.case.rubric
        if rubric and not (stored and self._book(grader).stored(stored.id, INSTRUCTIONS, rubric)):
            await self._graders.check(grader)

    def _book(self, grader: Endpoint | None) -> GradeBook:
        return GradeBook(self._store, grader, self._halt_for)

    def _find_book(self, name: str) -> GradeBook:
        """Rescoring needs no server, so it may not be told where the grader was."""
        grader, base_url = None, self._plan.options.get("base_url")
        with suppress(PromptkitError):
            grader = resolve_grader(name, base_url, root=self._plan.root)
        return GradeBook(self._store, grader, served_as=None if base_url else name)

    def _grader(self, planned: PlannedTrial) -> Endpoint:
        return self._plan.grader or planned.job.endpoint
