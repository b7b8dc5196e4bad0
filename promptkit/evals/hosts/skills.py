"""What a host made of the project's skills: which it did not tell the model of, or not in full."""

import posixpath
from collections.abc import Collection, Iterator, Mapping

from promptkit.compose.prompt_files import SKILL_FILE
from promptkit.errors import Problem, PromptkitError, listing
from promptkit.evals.harness.base import Job
from promptkit.evals.harness.settings import Permissions
from promptkit.evals.harness.skills import TrialSkill
from promptkit.tools import SKILL

_REMEDY = (
    "`promptkit lint` finds a bad header, a bad name and too long a list. "
    "If the skill is only for users to call, have the test call it by name."
)


def listing_notes(
    job: Job, host: str, listed: Mapping[str, str], loaded: Collection[str]
) -> dict[str, str]:
    """Entries for `not_applied`. `listed` has the descriptions that the model got, by name.

    Raises if the skill under test was neither listed nor loaded, since the model had no choice.
    """
    permissions = Permissions(job.agent.settings)
    skills = [s for s in job.skills.values() if permissions.action(SKILL, s.name) != "deny"]
    dropped = [skill.name for skill in skills if skill.name not in listed]
    if job.agent.skill in dropped and job.agent.skill not in loaded:
        message = f"{host} did not tell the model of the skill {job.agent.skill}"
        raise PromptkitError(Problem(message, _REMEDY))
    found = {
        ("listing", f"{host} did not tell the model of it"): dropped,
        ("description", f"{host} shortened it or left it out"): [
            skill.name
            for skill in skills
            if skill.name in listed
            and _spaced(skill.description) not in _spaced(listed[skill.name])
        ],
        ("only copy", "the workspace has a skill of that name, which the agent can read instead"): [
            skill.name for skill in skills if any(_copies_in_workspace(skill, job))
        ],
    }
    notes = {}
    for (what, why), names in found.items():
        # The one under test comes first, so that a long list does not hide it.
        if ordered := sorted(names, key=lambda name: name != job.agent.skill):
            notes[f"the {what} of skill {listing(ordered, most=5)}"] = why
    return notes


def _spaced(text: str) -> str:
    return " ".join(text.split())


def _copies_in_workspace(skill: TrialSkill, job: Job) -> Iterator[str]:
    ends = {f"/{folder}/{SKILL_FILE}" for folder in (skill.name, posixpath.basename(skill.home))}
    return (path for path in job.workspace.files if f"/{path}".endswith(tuple(ends)))
