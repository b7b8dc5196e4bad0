"""From a finished transcript to its score, with whatever a grader must be asked first."""

import functools
from contextlib import suppress

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Job
from promptkit.evals.models.endpoints import Endpoint, resolve_grader
from promptkit.evals.models.pool import Models
from promptkit.evals.results.store import Store
from promptkit.evals.runner.grading import INSTRUCTIONS, Grader, rubric_record
from promptkit.evals.runner.keys import PlannedTrial
from promptkit.evals.runner.plan import Plan
from promptkit.evals.runner.unsure_findings import Scorer
from promptkit.evals.scoring import Grade, Score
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
        self._earlier_endpoint = functools.cache(self._find_earlier_endpoint)

    async def check_grader(self, planned: PlannedTrial) -> None:
        """Raise if the trial has a rubric to grade, and its grader cannot be reached."""
        job, stored, rubric = planned.job, planned.stored, planned.job.case.rubric
        endpoint = self._plan.grader or job.endpoint
        grader = Grader(self._store, endpoint, job.max_tokens)
        if rubric and not (stored and grader.stored(stored.id, INSTRUCTIONS, rubric)):
            await self._graders.check(endpoint)

    async def assess(self, trial_id: str, job: Job, transcript: Transcript) -> tuple[Score, Grader]:
        """The score, and the grader, which knows what it was paid."""
        name = self._options.config.grader or transcript.model or job.endpoint.id
        grader, grade = self._grader(name, job), None
        if (rubric := job.case.rubric) and awaits_grade(job.case, transcript):
            outcome: Grade | Problem
            if stored := grader.stored(trial_id, INSTRUCTIONS, rubric):
                outcome = stored
            elif grader.can_be_asked:
                record = rubric_record(rubric, transcript)
                outcome = await grader.grade(trial_id, [INSTRUCTIONS, rubric], record)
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
