"""Fitting tests to the skills and the harness that a plan's trials get."""

import functools
from collections.abc import Collection, Iterator, Sequence

import attrs

from promptkit.cases.case import Case
from promptkit.cases.checks import AvoidsSkill
from promptkit.cases.values import Unenforced
from promptkit.errors import Problem
from promptkit.evals.harness.base import Needs
from promptkit.evals.hosts.trial import NO_EARLIER_MESSAGES
from promptkit.evals.runner.options import Options


def with_obstacles(
    cases: Sequence[Case], offered: Collection[str], options: Options, needs: Needs
) -> tuple[tuple[Case, ...], list[Problem]]:
    """The tests, and what keeps some from a verdict. Those carry it, so that they cost nothing.

    `offered` are the skills that some side has.
    """
    marked, found = [], list[Problem]()
    for case in cases:
        problems = (*case.unknown_skills(offered), *_beyond_harness(case, options, needs))
        marked.append(attrs.evolve(case, warnings=(*case.warnings, *problems)))
        found += problems
    return tuple(marked), [*dict.fromkeys(found)]


def _beyond_harness(case: Case, options: Options, needs: Needs) -> Iterator[Problem]:
    warning = functools.partial(Unenforced, file=case.file, severity="warning")
    if case.files.files and options.function:
        message = f"the test {case.id} has `files`, which this harness cannot give the agent"
        yield warning(f"{message}, so it has no verdict", "Use a harness that has a workspace.")
    if case.history and needs.host:
        yield warning(NO_EARLIER_MESSAGES.message, NO_EARLIER_MESSAGES.remedy)
    if case.state and not (options.function or options.rescore):
        message = "`state` has no verdict, since only a function can give one"
        remedy = "Use --harness FILE.py:FUNCTION, and call `chat.state(value)` there."
        yield warning(message, remedy, line=case.state.line)


def for_side(case: Case, lacked: Collection[str]) -> Case:
    """A side from before a skill was added, or after it was removed, cannot load it."""
    checks = (c for c in case.checks if not (isinstance(c, AvoidsSkill) and c.skill in lacked))
    return attrs.evolve(case, checks=tuple(checks)) if lacked else case
