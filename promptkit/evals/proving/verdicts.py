"""Running each agent's tests within one budget, and each changed prompt's verdict from them."""

import math
from collections.abc import Mapping, Sequence

import attrs

from promptkit.errors import Problem, listing
from promptkit.evals.blocking import run_to_end
from promptkit.evals.experiments.archive import store_comparison
from promptkit.evals.experiments.compare import with_reach
from promptkit.evals.experiments.paired import Decided, trial_errors
from promptkit.evals.experiments.reach import NEVER_PASSED, NOT_LOADED, Reach
from promptkit.evals.experiments.sequential import compare_in_rounds, usual_limit
from promptkit.evals.experiments.series import ResumeState, find_resume_state
from promptkit.evals.proving.agents import AgentPlan
from promptkit.evals.results.runs import Spent
from promptkit.evals.results.store import Store
from promptkit.evals.runner.options import Observer
from promptkit.evals.runner.plan import Plan
from promptkit.evals.runner.recording import record_of
from promptkit.evals.runner.schedule import play_plan
from promptkit.evals.runner.took_part import prompts_used
from promptkit.evidence.base import Base
from promptkit.evidence.proofs import AgentResult, Contrast, Proof, ProofVerdict, rank_of

_MOST_FLIPS = 10
_RAN_ALONE = "no agent loaded it, so it ran by itself on the tests that name no agent"
_RESUME = "The same command resumes."


def find_rounds(planned: AgentPlan, plan: Plan, max_trials: int | None) -> ResumeState:
    limit = usual_limit(len(plan.cases), for_proof=True) if max_trials is None else max_trials
    return find_resume_state(plan, ["prove", planned.margin], limit)


class Prover:
    """`max_trials`, the token budget and the cost limit each hold for all agents together."""

    def __init__(
        self,
        base: Base,
        observer: Observer,
        max_trials: int | None,
        includers: Mapping[str, Sequence[str]],
    ) -> None:
        """A trial that loaded one of a prompt's `includers` has loaded that prompt too."""
        self._includers = includers
        self.spent = Spent()
        self.problems: list[Problem] = []
        """One that is an error has stopped the trials."""
        self._base = base
        self._observer = observer
        self._max_trials = max_trials
        self._results: dict[str, list[AgentResult]] = {}
        """By each prompt that the agent loaded."""
        self._stopped: dict[str, str] = {}
        """By prompt, what stopped an agent that may load it."""
        self._ran_alone: set[str] = set()

    def run(self, planned: AgentPlan) -> None:
        if planned.is_fallback and (
            planned.agent in self._results or planned.agent in self._stopped
        ):
            return
        self._observer.began(f"The tests of {planned.agent}")
        if planned.is_fallback and "@" not in planned.agent:
            self._ran_alone.add(planned.agent)
        new = planned.new
        if planned.comparison and (plan := self._within_budget(planned, planned.comparison, 0)):
            loaded = self._compare(planned, plan)
            new = tuple(name for name in new if name in loaded and name not in self._results)
        if new and planned.run:
            trials = len(planned.run.trials) - planned.run.reused
            if plan := self._within_budget(planned, planned.run, trials):
                self._run_alone(planned, plan)

    def _within_budget(self, planned: AgentPlan, plan: Plan, trials: int) -> Plan | None:
        """With what is left of the budget, unless that or the room for these trials is used up."""
        options = plan.options
        tokens = options.token_budget and options.token_budget - self.spent.tokens
        paid = math.inf if self.spent.cost is None else self.spent.cost
        cost = options.max_cost and options.max_cost - paid
        if any(problem.severity == "error" for problem in self.problems):
            self._stop(planned, "an earlier agent's trials were stopped")
        elif any(left is not None and left <= 0 for left in (tokens, cost)):
            self.problems.append(Problem("the budget is spent", _RESUME))
            self._stop(planned, "the budget is spent")
        elif self._max_trials is not None and self.spent.trials + trials > self._max_trials:
            self._stop(planned, "it was stopped at --max-trials")
        else:
            options = attrs.evolve(options, token_budget=tokens, max_cost=cost)
            return attrs.evolve(plan, options=options)
        return None

    def _stop(self, planned: AgentPlan, why: str, reached: Sequence[str] | None = None) -> None:
        """Until a round has shown which prompts are `reached`, any may be."""
        names = (
            name for name in (*planned.changed, *planned.new) if not reached or name in reached
        )
        self._stopped |= dict.fromkeys(names, why)

    def _compare(self, planned: AgentPlan, plan: Plan) -> list[str]:
        """Returns the prompts that were loaded."""
        left = self._max_trials and self._max_trials - self.spent.trials
        resume, reach = find_rounds(planned, plan, left), Reach(plan, planned.changed)
        result = run_to_end(compare_in_rounds(plan, resume, self._observer, planned.margin, reach))
        contrast = _contrast(result)
        reach.found_loss = contrast.verdict == "worse"
        is_seen = not all(map(reach.why_unseen, planned.changed))
        result = with_reach(result, plan, reach)
        self.spent += result.spent
        self.problems += result.problems
        if result.spent.trials:
            store_comparison(plan, result)
        if result.stopped:
            cause = "by errors" if result.stopped == "errors" else f"at --{result.stopped}"
            reached = [planned.agent, *reach.loaded()] if result.rounds else None
            self._stop(planned, f"it was stopped {cause}", reached)
        if result.rounds:
            # One round that was given up is too little to judge a new prompt by.
            names = (*planned.changed, *planned.new * is_seen)
            self._keep(planned, plan, reach, result.candidate.run or 0, names, contrast)
        return [] if result.stopped else [planned.agent, *reach.loaded()]

    def _run_alone(self, planned: AgentPlan, plan: Plan) -> None:
        # As a "run", it would be reported as the prompt's result even if no trial read that.
        (run,) = play_plan(plan, self._observer, "compare")
        self.spent += run.spent
        self.problems += plan.warnings_and(trial_errors(plan, [run], _RESUME))
        if run.stopped:
            self.problems.append(Problem(run.stopped, _RESUME))
        if run.stopped or run.errors:
            self._stop(planned, run.stopped or "some trials gave no result")
            return
        reach = Reach(plan)
        reach.trials[1].extend(run.trials)
        self._keep(planned, plan, reach, run.id, planned.new, None)

    def _keep(
        self,
        planned: AgentPlan,
        plan: Plan,
        reach: Reach,
        run_id: int,
        names: Sequence[str],
        contrast: Contrast | None,
    ) -> None:
        with Store.open(plan.root) as store:
            record = record_of(plan, store.run(run_id), reach.trials[1], store)
            job = plan.trials_of(0)[0].job
            on_baseline = (prompts_used(job, store.transcript(t.id)) for t in reach.trials[0])
            used = {planned.agent, *(record.subagents or ())}.union(*on_baseline)
        loaded = [name for name in reach.loaded() if name in (planned.agent, *names)]
        unseen = {name: why for name in loaded if (why := reach.why_unseen(name))}
        seen = {name: reach.tests_that_load(name) for name in loaded if name not in unseen}
        parts = {part: {*outer} & {*loaded} for part, outer in self._includers.items()}
        for part, outer in parts.items():
            if counts := [seen[name] for name in (part, *outer) if name in seen]:
                seen[part] = max(counts)
            elif outer:
                unseen.setdefault(part, unseen[min(outer)])
        result = AgentResult(
            agent=planned.agent,
            before={name: self._base.fingerprint(name) for name in sorted(used)},
            record=record,
            contrast=contrast,
            seen=seen,
            unseen={name: why for name, why in unseen.items() if name not in seen},
        )
        for name in dict.fromkeys((*names, *parts)):
            is_own = name == planned.agent and name in names and not planned.is_fallback
            if name in loaded or parts.get(name) or is_own:
                self._results.setdefault(name, []).append(result)

    def proof(self, name: str) -> Proof:
        """The prompt's verdict, once every agent has been tested."""
        base, results = self._base, self._results.get(name, [])
        verdict, reason = self._verdict(name, results)
        tested_in = (name, *self._includers.get(name, ()))
        stopped = next(filter(None, map(self._stopped.get, tested_in)), None)
        if stopped and verdict not in ("worse", "failing"):
            verdict, reason = "inconclusive", f"{stopped}; the same command resumes"
        return Proof(
            name=name,
            before=base.fingerprint(name),
            after=base.now.fingerprint(name) or "",
            verdict=verdict,
            reason=reason,
            results=tuple(results),
            is_finished=not stopped,
        )

    def _verdict(
        self, name: str, results: Sequence[AgentResult]
    ) -> tuple[ProofVerdict, str | None]:
        now = self._base.now
        prompt, saw = now.project.find(name), [r for r in results if name in r.seen]
        if not saw:
            unseen = next((r.unseen[name] for r in results if name in r.unseen), None)
            if unseen == NEVER_PASSED:
                return "inconclusive", unseen
            suite = now.demand(prompt).suite
            no_test = f"it has no test{f' in {suite}' * bool(suite)}, and {NOT_LOADED}"
            return "untested", unseen or (NOT_LOADED if now.tests_for(prompt) else no_test)
        is_only_included = all(result.contrast and name not in result.before for result in saw)
        if self._base.fingerprint(name) is None and not is_only_included:
            demand = now.demand(prompt)
            is_met = all(demand.is_met(result.record.pass_rate) for result in saw)
            reason = f"it is new, so it must pass {demand.threshold:.1%} of its trials"
            return "passing" if is_met else "failing", reason
        contrasts = [result.contrast for result in saw if result.contrast]
        verdict = min((each.verdict for each in contrasts), key=rank_of)
        if verdict == "inconclusive":
            return verdict, "the baseline passed no trial"
        if is_only_included:
            return verdict, f"it was tested as a part of {listing(self._includers[name])}"
        return verdict, _RAN_ALONE if name in self._ran_alone else None


def _contrast(result: Decided) -> Contrast:
    assert result.verdict != "identical"
    is_open = result.suspects and result.verdict != "worse"
    return Contrast(
        verdict="worse" if result.broken else "inconclusive" if is_open else result.verdict,
        margin=result.margin,
        difference=result.difference,
        low=result.low,
        high=result.high,
        confidence=result.confidence,
        rounds=result.rounds,
        broken=result.broken,
        flipped=result.flipped[:_MOST_FLIPS],
        flips=len(result.flipped),
        tokens=result.tokens,
        dollars=result.dollars,
    )
