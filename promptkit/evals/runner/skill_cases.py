"""Fitting tests to the skills and the workspace that a plan's trials get."""

from collections.abc import Collection, Iterator, Sequence

import attrs

from promptkit.cases.case import Case
from promptkit.cases.checks import AvoidsSkill
from promptkit.cases.values import Unenforced
from promptkit.errors import Problem


def with_obstacles(
    cases: Sequence[Case], offered: Collection[str], *, has_workspace: bool
) -> tuple[tuple[Case, ...], list[Problem]]:
    """The tests, and what keeps some from a verdict. Those carry it, so that they cost nothing.

    `offered` are the skills that some side has.
    """
    marked, found = [], list[Problem]()
    for case in cases:
        problems = (*case.unknown_skills(offered), *(() if has_workspace else _lost_files(case)))
        marked.append(attrs.evolve(case, warnings=(*case.warnings, *problems)))
        found += problems
    return tuple(marked), [*dict.fromkeys(found)]


def _lost_files(case: Case) -> Iterator[Problem]:
    if case.files.files:
        message = f"the test {case.id} has `files`, which this harness cannot give the agent"
        remedy = "Use a harness that has a workspace."
        yield Unenforced(
            f"{message}, so it has no verdict", remedy, file=case.file, severity="warning"
        )


def for_side(case: Case, lacked: Collection[str]) -> Case:
    """A side from before a skill was added, or after it was removed, cannot load it."""
    checks = (c for c in case.checks if not (isinstance(c, AvoidsSkill) and c.skill in lacked))
    return attrs.evolve(case, checks=tuple(checks)) if lacked else case
