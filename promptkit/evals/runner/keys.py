"""A trial's key, and whether a stored conversation can stand for a new one."""

import json
from collections.abc import Callable

import attrs

from promptkit.cases.config import DEFAULT_HARNESS, DEFAULT_MAX_TOKENS, DEFAULT_TIMEOUT_MS
from promptkit.evals.harness.base import Agent, Job
from promptkit.evals.harness.settings import has_scopes, keys_in_force, read_controls
from promptkit.evals.results.store import Store, StoredTranscript
from promptkit.evals.runner.took_part import skills_used, subagents_called
from promptkit.evals.transcript import TESTED, Transcript
from promptkit.files.text import sha256

# Raise this when a change to promptkit would make the same job another conversation.
_KEY_VERSION = 1
# A trial that finished under a lower default would have gone the same way under today's.
_EARLIER_TIMEOUTS = {DEFAULT_TIMEOUT_MS: (60_000,)}
_EARLIER_CAPS = {DEFAULT_MAX_TOKENS: (4_096,)}


@attrs.frozen(kw_only=True)
class PlannedTrial:
    """A job, and where it stands in the plan."""

    arm: int
    repeat: int
    job: Job
    inputs_key: str
    """A hash of the prompt, settings, the test's inputs and the repeat's number."""
    key: str
    """A hash of all that shapes the conversation, and of none of the assertions."""
    earlier_keys: tuple[str, ...] = ()
    """Its keys under the defaults of earlier releases."""
    stored: StoredTranscript | None = None
    """The transcript that stands for it, if it is not to be played."""


def plan_trial(arm: int, job: Job, repeat: int, harness: str) -> PlannedTrial:
    prompt = job.agent.digest
    if job.agent.skill:
        prompt = f"{job.agent.fingerprint} {job.agent.skill in job.skills}"
    inputs = sha256(json.dumps([_KEY_VERSION, prompt, job.case.inputs(), repeat]))
    setting = [job.workspace.sha256, job.endpoint.identity(), harness]
    # The command needs the trial's files, which a stored transcript no longer has.
    setting += [job.case.verify.sha256] if job.case.verify else []
    setting += [["user", *job.user_model.identity()]] if job.user_model else []
    setting += [json.dumps(job.host)] if job.host else []
    setting += [job.listing_sha256] if job.skills else []
    setting += [job.toolbox.sha256] if job.agent.tools.sha256 or job.function else []
    setting += [job.agent.fingerprint, job.function.source.nonce] if job.function else []
    # Earlier releases ignored these settings and options, so their trials are of another prompt.
    revision = [2] if _was_partly_ignored(job.agent) else []
    revision += [3] if read_controls(job.agent.settings).seed is not None else []
    revision += [4] if harness == DEFAULT_HARNESS and not job.agent.tools.is_plain() else []
    shell = attrs.astuple(job.shell)
    key, *earlier = (
        sha256(json.dumps([inputs, [*setting, [ms, job.max_steps, tokens, shell], *revision]]))
        for ms in (job.timeout_ms, *_EARLIER_TIMEOUTS.get(job.timeout_ms, ()))
        for tokens in (job.max_tokens, *_EARLIER_CAPS.get(job.max_tokens, ()))
    )
    return PlannedTrial(
        arm=arm, repeat=repeat, job=job, inputs_key=inputs, key=key, earlier_keys=tuple(earlier)
    )


def _was_partly_ignored(agent: Agent) -> bool:
    new = keys_in_force(agent.settings) - {"temperature", "top_p", "steps", "maxSteps"}
    return bool(new) or has_scopes(agent.settings)


def stands_for(
    origin: StoredTranscript,
    planned: PlannedTrial,
    store: Store,
    file_sha256: Callable[[str], str | None],
) -> bool:
    """Whether all that shaped the stored conversation is still the same."""
    digests = {name: digest_of(planned.job, name) for name in origin.subagents}
    if origin.key not in (planned.key, *planned.earlier_keys) or origin.subagents != digests:
        return False
    if (function := planned.job.function) is None:
        return True
    transcript = store.transcript(origin.id)
    skipped_prompt = transcript.texts_read and TESTED not in transcript.texts_read
    is_whole = function.may_skip_prompt or not skipped_prompt
    return (
        is_whole and is_of_case(transcript, planned) and has_same_modules(transcript, file_sha256)
    )


def is_of_case(transcript: Transcript, planned: PlannedTrial) -> bool:
    """Whether the test has the id and row that a function read, which no key covers."""
    return transcript.case_sha256 in (None, planned.job.case.identity_sha256)


def has_same_modules(transcript: Transcript, file_sha256: Callable[[str], str | None]) -> bool:
    return all(file_sha256(name) == loaded for name, loaded in transcript.modules.items())


def digests_used(job: Job, transcript: Transcript) -> dict[str, str | None]:
    """Of each subagent by the name that it was called by, and of each skill as `/NAME`."""
    skills = (f"/{skill.name}" for skill in skills_used(job, transcript))
    return {name: digest_of(job, name) for name in (*subagents_called(transcript), *skills)}


def digest_of(job: Job, name: str) -> str | None:
    if name.startswith("/"):
        return skill.fingerprint if (skill := job.skills.get(name[1:])) else None
    agent = job.subagent(name)
    if not isinstance(agent, Agent):
        return agent
    revision = "" if agent.tools.is_plain() else "4"
    return (
        sha256(agent.digest + job.toolbox.sha256 + revision) if agent.tools.sha256 else agent.digest
    )
