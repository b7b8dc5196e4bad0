"""Which other prompts took part in a trial, and which files of a skill, by its transcript."""

import json
import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from promptkit.compose.prompt_files import SKILL_FILE
from promptkit.evals.harness.base import Agent, Job
from promptkit.evals.harness.skills import TrialSkill
from promptkit.evals.shell.syntax import parse
from promptkit.evals.transcript import TESTED, ToolCall, Transcript
from promptkit.tools import BASH, READ, SKILL, TASK

_SHOW_NO_CONTENT = {
    *("ls", "find", "tree", "stat", "file", "wc", "du", "test", "[", "[[", "cd", "echo", "printf"),
    *("chmod", "touch", "rm", "mkdir", "dirname", "basename", "realpath", "readlink", "which"),
}
_NOT_STARTED = (126, 127)
# No skill is installed in the workspace, so a command that looks for one there finds nothing.
_OUTSIDE_WORKSPACE = re.compile(r"(/(?!workspace/)|\.\./)(?!.*/\.(claude|agents)/skills/)")


def subagents_called(transcript: Transcript) -> set[str]:
    """As the agent named them to `task`, or as a function loaded them."""
    named = {call.subagent for _, call in transcript.tool_calls() if call.tool == TASK}
    return named.union(transcript.also_loaded)


def skills_used(job: Job, transcript: Transcript) -> list[TrialSkill]:
    """Those that were loaded, or into whose folder some call may have looked."""
    if not job.skills:
        return []
    calls = [call for _, call in transcript.tool_calls() if call.tool != SKILL]
    sent = json.dumps([[call.arguments, call.paths] for call in calls], ensure_ascii=False)
    shown, loaded = "\n".join(call.output for call in calls), transcript.skills_loaded()

    def is_used(skill: TrialSkill) -> bool:
        folder = skill.folder_name
        wildcard = re.search(r"skills/[^/\s]*[*?]", sent)
        in_a_path = f"/{folder}" in sent or f"{folder}/" in sent or f"skills/{folder}/" in shown
        return skill.name in loaded or in_a_path or bool(wildcard)

    return [*filter(is_used, job.skills.values())]


def prompts_used(job: Job, transcript: Transcript) -> set[str]:
    """By their names in the project. No other prompt's text makes a trial out of date."""
    subagents = {_in_project(job, name) for name in subagents_called(transcript)}
    return subagents.union(skill.profile for skill in skills_used(job, transcript))


def texts_read(job: Job, transcript: Transcript) -> dict[str, tuple[str, ...]]:
    """As in `Trial`."""
    if job.function:
        return transcript.texts_read
    tasks = (c for _, c in transcript.tool_calls() if c.tool == TASK and c.status == "ok")
    played = (job.subagent(call.subagent) for call in tasks)
    names = [agent.profile for agent in played if isinstance(agent, Agent)]
    return dict.fromkeys((TESTED, *names, *skill_files_read(job, transcript)), ())


def skill_files_read(job: Job, transcript: Transcript) -> dict[str, tuple[str, ...]]:
    """As in `Trial`."""
    if not (used := skills_used(job, transcript)):
        return {}
    opened = [path for _, call in transcript.tool_calls() for path in _opened(call)]
    found = {}
    for skill in used:
        folder = f"/skills/{skill.folder_name}/"
        # A copy in the workspace is the same on both sides of a comparison.
        own = (f"/{path}" for path in opened if path not in job.workspace.files)
        patterns = [path.partition(folder)[2] for path in own if folder in path]
        read = {name for name in skill.files.files if any(_names(p, name) for p in patterns)}
        if read := read.union([SKILL_FILE] * (skill.name in transcript.skills_loaded())):
            found[TESTED if skill.profile == job.agent.profile else skill.profile] = (
                *sorted(read),
            )
    return found


def _in_project(job: Job, name: str) -> str:
    agent = job.subagent(name)
    return agent.profile if isinstance(agent, Agent) and not job.function else name


def _opened(call: ToolCall) -> Iterator[str]:
    """The paths, perhaps with wildcards, that a call read or that a command of it was given."""
    if call.tool == READ and call.status == "ok":
        yield from (*call.paths, str(call.arguments.get("filePath")))
    elif call.tool == BASH and call.status != "denied" and call.exit_code not in _NOT_STARTED:
        start = str(call.arguments.get("workdir") or ".")
        for command in parse(str(call.arguments.get("command"))):
            if command.program not in _SHOW_NO_CONTENT:
                words = (command.program_file, command.input_file, *command.arguments)
                paths = map(command.locate, filter(None, words))
                places = (posixpath.normpath(posixpath.join(start, path)) for path in paths)
                yield from (place for place in places if _OUTSIDE_WORKSPACE.match(place))


def _names(pattern: str, file: str) -> bool:
    return pattern == file or (pattern.count("/") == file.count("/") and fnmatchcase(file, pattern))
