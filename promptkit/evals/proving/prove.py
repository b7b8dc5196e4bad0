"""`evals.prove`: judging every prompt that differs from a revision, and approving them all."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, Unpack, overload

import attrs

from promptkit.compose.catalog import known_prompts
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.experiments.statistics import check_margin, require_scipy
from promptkit.evals.models.prices import total_cost
from promptkit.evals.proving.agents import AgentPlan, plan_agents
from promptkit.evals.proving.verdicts import Prover, find_rounds
from promptkit.evals.report import write_report
from promptkit.evals.results.runs import Spent
from promptkit.evals.results.store import Store
from promptkit.evals.runner.estimate import estimate
from promptkit.evals.runner.options import (
    Observer,
    Options,
    PlanSummary,
    RunArguments,
    resolve_options,
)
from promptkit.evidence.approve import approve, pins_to_move
from promptkit.evidence.base import Base, open_base
from promptkit.evidence.proofs import AgentResult, Proof, rank_of
from promptkit.evidence.review import Review, review
from promptkit.evidence.status import Evidence

NOT_FOR_PROOFS = ("without", "tests", "suite", "pattern", "tags", "workspace", "rules", "repeat")
"""A proof is of whole prompts, on the tests that the policy names."""


@attrs.frozen(kw_only=True)
class ProofSummary(PlanSummary):
    """What proving would do."""

    prompts: tuple[str, ...]
    """Those that differ from the base."""
    standing: tuple[str, ...]
    """Those of them that have a verdict already."""
    agents: tuple[str, ...]
    """The prompts whose tests may be run."""


@attrs.frozen(kw_only=True)
class Proving(Review):
    """The result of `prove`."""

    spent: Spent
    """By this call, so nothing for a verdict that stands."""
    problems: tuple[Problem, ...]
    """What stopped the trials, and as warnings, what limits a verdict."""
    written: tuple[str, ...] = ()
    """The files that changed, from the project's root."""

    @property
    def trials(self) -> int:
        return self.spent.trials

    @property
    def cost(self) -> float | None:
        return self.spent.cost

    @property
    def complete(self) -> bool:
        """Whether neither errors nor a limit on tokens or dollars stopped it."""
        return all(problem.severity != "error" for problem in self.problems)

    @property
    def ok(self) -> bool:
        return super().ok and self.complete


@overload
def prove(*prompts: str, dry_run: Literal[True], **arguments: Any) -> ProofSummary: ...
@overload
def prove(
    *prompts: str,
    against: str = "HEAD",
    margin: float | None = None,
    accept: str | None = None,
    max_trials: int | None = None,
    observer: Observer | None = None,
    dry_run: Literal[False] = False,
    **arguments: Unpack[RunArguments],
) -> Proving: ...
def prove(  # type: ignore[misc]  # The first overload does not spell out its arguments.
    *prompts: str,
    against: str = "HEAD",
    margin: float | None = None,
    accept: str | None = None,
    max_trials: int | None = None,
    observer: Observer | None = None,
    dry_run: bool = False,
    **arguments: Unpack[RunArguments],
) -> Proving | ProofSummary:
    """Judge each prompt that differs from the merge base of `against`, or only those named.

    If all pass, it moves their pins and writes their proofs and evidence. A finished verdict
    stands, and an unfinished one is resumed. With a reason in `accept`, what is unproved passes
    and no model is called. `margin` is the policy's by default. `dry_run` only says what would run.
    An acceptance stands too, unless its prompt is named.

    Errors in trials are in the result. What keeps it from starting raises `PromptkitError`.
    """
    _check_arguments(arguments, margin, accept)
    options = resolve_options(arguments)
    project, observer = options.project, observer or Observer()
    with open_base(project.root, against, Evidence(project.root, project)) as base:
        differing = base.changed(project.prompts())
        includers = base.includers(differing)
        chosen = known_prompts(prompts, project.prompts())
        chosen = chosen.union(*(includers.get(name, ()) for name in chosen))
        changed = [name for name in differing if name in chosen or not chosen]
        to_pin, warnings = pins_to_move(project, base, differing, changed)
        known = _known_proofs(options, base, changed, margin, keep_accepted=not chosen)
        # A template that others include is judged by their trials, so those are read again.
        again = {outer for name in {*changed} - known.keys() for outer in includers.get(name, ())}
        known = {n: p for n, p in known.items() if n not in again or p.verdict == "accepted"}
        pending = [name for name in changed if name not in known]
        if not accept and (strays := next(filter(None, map(base.stray_tests, pending)), None)):
            raise PromptkitError(Problem(strays, "Name the new prompt there, or delete the tests."))
        agent_plans = plan_agents(options, base, pending, margin) if pending and not accept else []
        summary = _summarise(agent_plans, changed, known, max_trials, warnings)
        if dry_run:
            return summary
        observer.planned(summary)
        prover = Prover(base, observer, max_trials, base.includers(pending))
        if agent_plans:
            require_scipy()
        for planned in agent_plans:
            prover.run(planned)
        proofs = [known.get(name) or prover.proof(name) for name in changed]
        if accept:
            proofs = [_accepted(options, proof, accept) for proof in proofs]
        result = Proving(
            **attrs.asdict(review(project.root, base, proofs), recurse=False),
            spent=prover.spent,
            problems=tuple(dict.fromkeys((*summary.warnings, *prover.problems))),
        )
    if new := [proof for proof in proofs if proof != known.get(proof.name)]:
        # Passed or not, so that each verdict stands and the dashboard lists it.
        with Store.open(project.root) as store:
            for proof in new:
                store.add_proof(proof)
    if result.ok:
        result = attrs.evolve(result, written=approve(project, proofs, to_pin))
    if new or (proofs and result.written):
        write_report(project.root)
    return result


def _check_arguments(arguments: RunArguments, margin: float | None, accept: str | None) -> None:
    if unfit := [name for name in NOT_FOR_PROOFS if arguments.get(name)]:
        remedy = "Name its suite under `evidence` in eval.yaml, or use `compare`."
        raise PromptkitError(Problem(f"a proof takes no {unfit[0]}", remedy))
    if margin is not None:
        check_margin(margin)
    if accept is not None and not accept.strip():
        raise PromptkitError(Problem("--accept needs a reason", "Say why no test is needed."))


def _known_proofs(
    options: Options,
    base: Base,
    names: Collection[str],
    margin: float | None,
    *,
    keep_accepted: bool,
) -> dict[str, Proof]:
    """The verdicts that stand: the one in pins/, or else the first that the store has."""

    def is_as_asked(result: AgentResult) -> bool:
        agent = base.now.project.find(result.agent)
        asked = base.now.demand(agent).margin if margin is None else margin
        return (
            (result.contrast is None or result.contrast.margin == asked)
            and result.record.harness == options.harness
            and not base.now.mismatch(result.record, agent, options.model)
        )

    def stands(proof: Proof) -> bool:
        # Another agent's new test may reach what is untested. Without one, its trials stand.
        if proof.verdict == "untested" or not (proof.is_finished and base.is_about(proof)):
            return False
        if proof.before is None and proof.verdict in ("passing", "failing"):
            demand = base.now.demand(base.now.project.find(proof.name))
            if proof.ok != all(demand.is_met(r.record.pass_rate) for r in proof.results):
                return False
        return not base.why_stale(proof) and all(map(is_as_asked, proof.results))

    known = {}
    with Store.open(options.project.root, create=False) as store:
        for name in names:
            written = base.now.proof(name)
            is_accepted = keep_accepted and written and written.verdict == "accepted"
            if written and is_accepted and not base.flaw(name, written):
                known[name] = written
                continue
            earlier = (*filter(None, [written]), *(proof for _, proof in store.proofs(name)))
            judged = (p for p in earlier if p.name == name and p.verdict != "accepted")
            if proof := next(filter(stands, judged), None):
                known[name] = proof
    return known


def _accepted(options: Options, proof: Proof, reason: str) -> Proof:
    """A pass stays as it is. Otherwise it notes the verdict that these bytes had, on any tests."""
    if proof.ok and proof.verdict != "accepted":
        return proof
    with Store.open(options.project.root, create=False) as store:
        earlier = [each for _, each in store.proofs(proof.name) if not each.ok]
    same = [each for each in earlier if (each.before, each.after) == (proof.before, proof.after)]
    if worst := min(reversed(same), key=lambda each: rank_of(each.verdict), default=None):
        proof = attrs.evolve(worst, overrides=worst.verdict)
    return attrs.evolve(proof, verdict="accepted", reason=reason.strip(), is_finished=True)


def _summarise(
    agent_plans: Sequence[AgentPlan],
    changed: Sequence[str],
    known: Collection[str],
    max_trials: int | None,
    warnings: list[Problem],
) -> ProofSummary:
    estimates, trials, reused = [], 0, 0
    for planned in agent_plans:
        for plan in planned.plans:
            left = max_trials and max_trials - trials
            most, stored = len(plan.trials) - plan.reused, plan.reused
            if plan is planned.comparison:
                resume = find_rounds(planned, plan, left)
                most, stored = resume.max_trials, resume.reusable
                warnings += resume.warnings
                if not trials:
                    resume.require_room("one round", len(plan.trials) - plan.reused)
            most = most if left is None else min(most, left)
            estimates.append(estimate(plan, most))
            trials, reused = trials + most, reused + stored
            warnings += plan.warnings
    tokens = [each.tokens for each in estimates]
    return ProofSummary(
        tests=len({case.key for planned in agent_plans for case in planned.plans[0].cases}),
        left_out=0,
        trials=trials,
        reused=reused,
        tokens=None if None in tokens else sum(filter(None, tokens)),
        cost=total_cost(each.cost for each in estimates),
        is_floor=any(each.is_floor for each in estimates),
        unpriced=tuple(sorted({model for each in estimates for model in each.unpriced})),
        warnings=tuple(dict.fromkeys(warnings)),
        prompts=tuple(changed),
        standing=tuple(known),
        agents=tuple(planned.agent for planned in agent_plans),
    )
