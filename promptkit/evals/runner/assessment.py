"""From a finished transcript to its score, with whatever a grader must be asked first."""

import functools
from contextlib import suppress

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.models.endpoints import Endpoint, resolve_grader
from promptkit.evals.models.pool import Models
from promptkit.evals.results.store import Store, StoredTranscript
from promptkit.evals.runner.grading import INSTRUCTIONS, Grader, Grading, rubric_record
from promptkit.evals.runner.keys import PlannedTrial
from promptkit.evals.runner.plan import Plan
from promptkit.evals.runner.unsure_findings import Assessment, Scorer
from promptkit.evals.scoring import Score
from promptkit.evals.scoring.verdict import awaits_grade
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import Transcript


class Assessor:
    """Scores the trials of one plan. To rescore, it uses stored grades and asks no model."""

    def __init__(self, plan: Plan, store: Store, graders: Models) -> None:
        self._plan = plan
        self._options = plan.options
        self._store = store
        self._graders = graders
        self._redactor = Redactor()
        self._earlier_grader = functools.cache(self._find_earlier_grader)

    async def check_grader(self, planned: PlannedTrial, stored: StoredTranscript | None) -> None:
        """Raise if the trial has a rubric to grade, and its grader cannot be reached."""
        endpoint, rubric = self._rubric_endpoint(planned), planned.job.case.rubric
        grader = Grader(self._store, endpoint)
        if rubric and not (stored and grader.stored(stored.id, INSTRUCTIONS, rubric)):
            await self._graders.check(endpoint)

    async def assess(
        self, trial_id: str, planned: PlannedTrial, transcript: Transcript
    ) -> Assessment:
        job, grade, tokens = planned.job, None, 0
        if awaits_grade(job.case, transcript):
            outcome, tokens, unavailable = await self._grade_rubric(trial_id, planned, transcript)
            if isinstance(outcome, Problem):
                error = self._redactor.text(str(outcome))
                return Assessment(Score("error", error=error), tokens, unavailable)
            grade = outcome
        # Only the `grader` of eval.yaml settles unsure findings, never the model under test.
        name = self._options.config.grader
        scorer = Scorer(
            case=job.case,
            transcript=transcript,
            rules=self._options.rules,
            custom_rules=self._plan.custom_rules,
            rubric_grade=grade,
            grader=self._grader(name, self._plan.grader) if name else None,
            max_tokens=job.max_tokens,
        )
        result = await scorer.assess()
        return result._replace(tokens=tokens + result.tokens)

    async def _grade_rubric(
        self, trial_id: str, planned: PlannedTrial, transcript: Transcript
    ) -> Grading:
        endpoint, rubric = self._rubric_endpoint(planned), planned.job.case.rubric or ""
        name = self._options.config.grader or transcript.model or endpoint.id
        grader = self._grader(name, endpoint)
        if stored := grader.stored(trial_id, INSTRUCTIONS, rubric):
            return Grading(stored, 0)
        if not grader.can_be_asked:
            message = f"the rubric was not graded by {name} with today's grading prompt"
            return Grading(Problem(message, "Use --reuse, which asks the grader."), 0)
        record = rubric_record(rubric, transcript)
        return await grader.ask(trial_id, [INSTRUCTIONS, rubric], record, planned.job.max_tokens)

    def _rubric_endpoint(self, planned: PlannedTrial) -> Endpoint:
        return self._plan.grader or planned.job.endpoint

    def _grader(self, name: str, endpoint: Endpoint | None) -> Grader:
        if self._options.rescore:
            return self._earlier_grader(name)
        return Grader(self._store, endpoint, self._graders)

    def _find_earlier_grader(self, name: str) -> Grader:
        """Rescoring needs no server, so it may not be told where the grader was."""
        endpoint, base_url = None, self._options.base_url
        with suppress(PromptkitError):
            endpoint = resolve_grader(name, base_url, root=self._plan.root)
        return Grader(self._store, endpoint, served_as=None if base_url else name)
