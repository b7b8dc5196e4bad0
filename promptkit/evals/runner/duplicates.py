"""Trials that add nothing to others: a replayed reply, or two sides that were sent the same."""

import json
import re

import attrs

from promptkit.errors import Problem
from promptkit.evals.harness.base import EXACT_BYTES, Job
from promptkit.evals.harness.builtin_tools import offered_sha256, own_tools
from promptkit.evals.harness.settings import PERMISSIONS, Permissions, applied_settings
from promptkit.evals.transcript import Transcript
from promptkit.files.text import sha256

_REPLAYED = Problem(
    "a reply has the id, time and text of one in another trial, so it was replayed",
    "Turn off the cache between promptkit and the model, and run the trial again.",
)
_SAME_FOR_A_FUNCTION = Problem(
    "the function ran the same bytes for two sides: it never read what they differ in",
    "Have it use that pack, or `prompt.settings`, `prompt.tools` or `chat.model`.",
)
_SAME_FOR_A_HARNESS = Problem(
    "the sides differ only in something that was not applied: both reached the model alike",
    "Compare them on a harness and a model that apply it.",
)


class Duplicates:
    """Remembers each test's trials in one run or experiment, and makes a duplicate an error."""

    def __init__(self) -> None:
        self._replies: dict[tuple[str, str], str] = {}
        self._sides: dict[tuple[str, str], tuple[str, str]] = {}

    def unless_replayed(self, test: str, trial_id: str, transcript: Transcript) -> Transcript:
        firsts = {self._replies.setdefault((test, s), trial_id) for s in transcript.stamps()}
        if transcript.error or firsts <= {trial_id}:
            return transcript
        return attrs.evolve(transcript, error=str(_REPLAYED), outage=True)

    def unless_alike(self, job: Job, transcript: Transcript, *, is_only_pair: bool) -> Transcript:
        """A comparison of two sides that were sent the same would pass whatever they are."""
        if transcript.error:
            return transcript
        side = (job.agent.fingerprint, job.endpoint.id)
        sent = transcript.taken_sha256 or _applied_sha256(job, transcript)
        if self._sides.setdefault((job.case.key, sent), side) == side:
            return transcript
        if job.function:  # It may read more in another test.
            return attrs.evolve(transcript, error=str(_SAME_FOR_A_FUNCTION))
        return attrs.evolve(transcript, error=str(_SAME_FOR_A_HARNESS), ends_run=is_only_pair)


def _applied_sha256(job: Job, transcript: Transcript) -> str:
    """Of all in which two sides can differ, as far as it had an effect on this trial."""
    agent, unused = job.agent, transcript.not_applied
    altered = re.search(r"sha256 (\w+)", unused.get(EXACT_BYTES, ""))
    text = altered[1] if altered else sha256(agent.text)[:12]
    settings = applied_settings(agent.settings, unused)
    tools = None if "tool_schemas" in unused else offered_sha256(agent, transcript)
    if transcript.tools is not None:
        permissions = Permissions({key: settings.pop(key, None) for key in PERMISSIONS})
        names = (*transcript.tools, *own_tools(agent))
        settings["tools"] = {name: permissions.effect_on(name) for name in names}
    place = job.host and job.host.prompt_as
    return sha256(json.dumps([text, settings, tools, job.endpoint.id, place], sort_keys=True))
