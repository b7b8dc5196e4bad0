"""Which agents' tests may reach the changed prompts, and a plan for each."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import attrs

from promptkit.compose.offered import is_relisted
from promptkit.compose.prompt import DEFAULT_VARIANT, Prompt
from promptkit.compose.roster import Roster
from promptkit.errors import Problem
from promptkit.evals.experiments.compare import keep_apart
from promptkit.evals.harness import find_harness
from promptkit.evals.runner.estimate import require_prices
from promptkit.evals.runner.jobs import Arm
from promptkit.evals.runner.options import Options
from promptkit.evals.runner.plan import Plan, make_plan
from promptkit.evals.runner.recording import require_recordable, why_not_counted
from promptkit.evals.runner.schedule import with_reusable
from promptkit.evidence.base import Base, known_loads


class AgentPlan(NamedTuple):
    """An agent to be tested, for the sake of some changed prompts."""

    agent: str
    changed: tuple[str, ...]
    comparison: Plan | None
    """One round on each side, unless all those prompts are new."""
    new: tuple[str, ...]
    run: Plan | None
    """Of the changed side alone, if some are new."""
    margin: float
    is_fallback: bool
    """Whether it is needed only if no other agent loads this prompt."""

    @property
    def plans(self) -> list[Plan]:
        return [plan for plan in (self.comparison, self.run) if plan]


def plan_agents(
    options: Options, base: Base, pending: Collection[str], margin: float | None
) -> list[AgentPlan]:
    """In the order in which to run them. Raises now what would stop one of them later.

    A test without an `agent` is first of all for the default profile and the policy's prompts.
    It runs on any other prompt only if none of those loads that prompt, or is known to.
    """
    now, today, before = base.now, Roster.of(options.project), Roster.of(base.project)
    main = {today.default(), *(p.name for p in now.policy.required(now.project, today.prompts))}

    def is_agent(prompt: Prompt) -> bool:
        is_meant = prompt.name in pending or prompt.variant == DEFAULT_VARIANT
        return prompt.name in main or (is_meant and now.has_own_tests(prompt.name))

    file = options.function.file if options.function else None
    agents = [agent for agent in today.prompts.values() if is_agent(agent)]
    agents = [agent for agent in agents if now.has_own_tests(agent.name) or now.tests_for(agent)]
    loads = {agent.name: known_loads(now, agent, pending, file) for agent in agents}
    others = [today.prompts[name] for name in pending if name not in loads]
    # Only trials can show who loads a prompt that is no agent. A host offers every subagent,
    # and every agent with skills is told their descriptions.
    reaches_all = find_harness(options.harness).needs.host or any(
        is_relisted(before.prompts.get(name), today.prompts[name]) for name in pending
    )
    if all(map(is_agent, others)) and not reaches_all:
        agents = [agent for agent in agents if loads[agent.name]]
    loaded = set(base.includers(pending)).union(*loads.values())
    fallbacks = [prompt for prompt in others if prompt.name not in loaded and now.tests_for(prompt)]
    # The changed ones go first, as the likeliest to matter.
    agents.sort(key=lambda agent: agent.name not in pending)
    agent_plans = (
        _plan_agent(
            options, base, agent, before, pending, margin, is_fallback=agent.name not in loads
        )
        for agent in (*agents, *fallbacks)
    )
    return [planned for planned in agent_plans if planned.plans]


def _plan_agent(
    options: Options,
    base: Base,
    agent: Prompt,
    before: Roster,
    pending: Collection[str],
    margin: float | None,
    *,
    is_fallback: bool,
) -> AgentPlan:
    demand = base.now.demand(agent)
    options = attrs.evolve(options, suite=demand.suite or None, model=options.model or demand.model)
    # Both sides run on today's model, and on today's prompt where the base has none.
    old = before.prompts.get(agent.name, agent)
    old = attrs.evolve(old, recommended_models=agent.recommended_models)
    arms = (
        Arm(old, name=f"{base.revision}:{agent.name}", roster=before),
        Arm(agent, name=agent.name),
    )
    both = keep_apart(make_plan(attrs.evolve(options, repeat=1), arms, for_proof=True))
    wanted = [agent.name] if is_fallback else [agent.name, *both.differing]
    changed = tuple(name for name in wanted if name in pending and name in before.prompts)
    new = tuple(name for name in wanted if name in pending and name not in before.prompts)
    margin = demand.margin if margin is None else margin
    if changed or new:
        require_recordable(both)
        require_prices(both)
    warnings = [*filter(None, [why_not_counted(both, base.now, "proof")])]
    run = None
    if new:
        # Stored trials are what resumes a single run.
        run = make_plan(attrs.evolve(options, reuse=True), arms[1:], for_proof=True)
        run = with_reusable(run).with_warnings(*warnings)
    comparison = both.with_warnings(*warnings, *_too_wide(margin, demand.margin))
    return AgentPlan(
        agent.name, changed, comparison if changed else None, new, run, margin, is_fallback
    )


def _too_wide(margin: float, allowed: float) -> Iterator[Problem]:
    if margin > allowed:
        yield Problem(
            f"the proof will not count, since the policy's margin is {allowed * 100:g} points",
            f"To allow this one, set `evidence: {{margin: {margin:g}}}` in eval.yaml.",
            severity="warning",
        )
