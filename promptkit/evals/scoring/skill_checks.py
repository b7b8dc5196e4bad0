"""Judging whether a skill was loaded. Only a whole trial that had it on offer shows it was not."""

from collections.abc import Iterator

from promptkit.cases.case import Case
from promptkit.cases.checks import AvoidsSkill, LoadsSkill, SkillCheck
from promptkit.evals.scoring.findings import NOT_RECORDED, Finding
from promptkit.evals.scoring.timeline import Timeline
from promptkit.evals.transcript import Transcript
from promptkit.tools import SKILL

_UNKNOWN_OFFER = "the transcript does not say which skills the agent was offered"


def loads_skill(check: LoadsSkill, case: Case, timeline: Timeline) -> Iterator[Finding]:
    transcript, name = timeline.transcript, check.skill
    tried = _attempts(name, transcript)
    if "ok" in tried.values():
        return
    event = next(iter(tried), None)
    if transcript.skills is None:
        yield Finding(_UNKNOWN_OFFER, event, type=NOT_RECORDED)
    elif name not in transcript.skills:
        yield Finding(f"was not offered the skill {name}", event, type="skill-not-loaded")
    elif "unknown" in tried.values():
        yield Finding(f"whether {name} was loaded is not recorded", event, type=NOT_RECORDED)
    elif "failed" in tried.values():
        yield Finding(f"loading the skill {name} ended in an error", event, type=NOT_RECORDED)
    else:
        message = f"was denied the skill {name}" if tried else f"never loaded the skill {name}"
        yield Finding(message, event, type="skill-not-loaded")


def avoids_skill(check: AvoidsSkill, case: Case, timeline: Timeline) -> Iterator[Finding]:
    transcript, name = timeline.transcript, check.skill
    if tried := _attempts(name, transcript):
        verb = "loaded" if "ok" in tried.values() else "tried to load"
        yield Finding(f"{verb} the skill {name}", min(tried), type="forbidden-skill-loaded")
    elif transcript.skills is None:
        yield Finding(_UNKNOWN_OFFER, type=NOT_RECORDED)
    elif name not in transcript.skills:
        yield Finding(f"the agent was not offered the skill {name}", type=NOT_RECORDED)


def cut_short(case: Case, transcript: Transcript) -> Iterator[str]:
    """Why a trial that the agent did not finish leaves a check on a skill open."""
    for check in case.checks if transcript.failure else ():
        if (
            isinstance(check, SkillCheck)
            and "ok" not in _attempts(check.skill, transcript).values()
        ):
            yield f"the skill {check.skill} might still have been loaded: {transcript.failure}"


def asks_only_for_loads(case: Case) -> bool:
    """Then the load settles the test, however long the work that follows it takes."""
    kinds = {type(check) for check in case.checks}
    return kinds == {LoadsSkill} and not (case.rubric or case.expected_violations)


def _attempts(name: str, transcript: Transcript) -> dict[int, str]:
    """By its event, the status of each call that names the skill, a subagent's too."""
    calls = ((event, call) for event, call in transcript.tool_calls() if call.tool == SKILL)
    return {event: c.status for event, c in calls if c.arguments.get("name") == name}
