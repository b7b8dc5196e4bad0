"""The skills that each side of a plan gets, and the sides that are to lack some."""

from collections.abc import Collection, Iterator, Sequence

import attrs

from promptkit.cases.case import Case
from promptkit.cases.checks import Check, MakesCall, SkillCheck, UsesTool, arguments_of
from promptkit.compose.offered import skills_by_name
from promptkit.compose.prompt import Prompt
from promptkit.compose.roster import Roster
from promptkit.errors import Problem, PromptkitError, listing, suggest
from promptkit.evals.harness.skills import TrialSkill, links_that_lead_out
from promptkit.evals.runner.options import Options
from promptkit.tools import SKILL


def leave_out(prompt: Prompt, options: Options, roster: Roster | None = None) -> Prompt:
    """Less the packs under `without`, where a name may also be that of a skill to do without."""
    skills = {name for name in options.without if name not in prompt.optional}
    if skills:
        others = (roster or Roster.of(options.project)).prompts
        skills = {n for n in skills if n in others and others[n]._skill and not options.function}
        known = [name for name, other in others.items() if other._skill]
        for name in {*options.without} - skills if known and not prompt.optional else ():
            message = f"{name!r} is no skill that {prompt.name} is offered, and no optional pack"
            raise PromptkitError(Problem(message, suggest(name, known)))
    prompt = prompt.without(*(name for name in options.without if name not in skills))
    if not skills:
        return prompt
    return attrs.evolve(prompt, omitted=tuple(sorted({*prompt.omitted, *skills})), whole=None)


def lacked_skills(prompt: Prompt, roster: Roster) -> set[str]:
    """What hosts call the skills that `leave_out` has left out."""
    return {roster.prompts[name]._called for name in prompt.omitted if name not in prompt.optional}


def rival_skills(prompts: Sequence[Prompt]) -> set[str]:
    """What hosts call the skills that one side tests, and another side therefore lacks."""
    if len({prompt.profile for prompt in prompts}) == 1:
        return set()
    names = [prompt._called for prompt in prompts if prompt._skill]
    return {name for name in names if names.count(name) < len(prompts)}


def fair_without(cases: Sequence[Case], skills: Collection[str]) -> list[Case]:
    """Less their checks on loading these skills, and less the tests that have no other.

    A side that lacks a skill would fail or pass those whatever its agent did.
    """
    fair = []
    for case in cases:
        checks = tuple(check for check in case.checks if not _is_on_loading(check, skills))
        if checks == case.checks:
            fair.append(case)
        elif checks or case.rubric or case.expected_violations:
            fair.append(attrs.evolve(case, checks=checks))
    if cases and not fair:
        message = f"every selected test only checks whether {listing(sorted(skills))} is loaded"
        raise PromptkitError(Problem(message, "Add tests that check the agent's work."))
    return fair


def _is_on_loading(check: Check, skills: Collection[str]) -> bool:
    if skills and isinstance(check, UsesTool | MakesCall) and check.tool.lower() == SKILL:
        name = arguments_of(check).get("name")
        return name is None or str(name) in skills
    return isinstance(check, SkillCheck) and check.skill in skills


def skills_for(tested: Prompt, roster: Roster, rivals: Sequence[Prompt]) -> dict[str, TrialSkill]:
    """`rivals` are the prompts of all sides. With each other's skills, they would be the same."""
    lacked = {rival._called for rival in rivals if rival._skill and rival.profile != tested.profile}
    lacked -= {tested._called} if tested._skill else set()
    lacked |= lacked_skills(tested, roster)
    found = skills_by_name(roster.prompts.values(), tested).items()
    return {n: TrialSkill.of(only) for n, (only, *more) in found if not more and n not in lacked}


def not_installed(tested: Prompt, roster: Roster) -> Iterator[Problem]:
    """Warnings of what a trial lacks, and a host would have."""
    for name, same in skills_by_name(roster.prompts.values(), tested).items():
        if len(same) > 1:
            message = f"{listing(p.name for p in same)} are all called {name}, so none is installed"
            yield Problem(message, "Rename all but one.", severity="warning")
    for link in links_that_lead_out(tested):
        message = f"the link {link} leads out of the skill {tested.name}, so it is not installed"
        yield Problem(message, "Put a copy in its place.", severity="warning")
