"""Claude Code's tools and subagents: which a trial offers, and which of their calls may run."""

import glob
import itertools
import os
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import attrs
from claude_agent_sdk import AgentDefinition

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.sandbox import Shell
from promptkit.evals.harness.settings import Permissions, read_controls
from promptkit.evals.harness.trial import RefereedTrial, ToolFailure
from promptkit.evals.hosts.claude_code.lines import skill_of
from promptkit.evals.hosts.claude_code.reader import ARGUMENTS
from promptkit.evals.hosts.stage import Roles, check_instructions, check_mentions, name_in_trial
from promptkit.evals.models.chat import Call
from promptkit.tools import BASH, READ, SKILL, TASK, recorded_name, traits

# Each tool, and the argument that permission rules match.
TOOLS = {
    **dict.fromkeys(("Read", "Edit", "Write"), "file_path"),
    **dict.fromkeys(("Glob", "Grep"), "path"),
    **dict.fromkeys(("TaskCreate", "TaskUpdate", "TaskGet", "TaskList"), ""),
    "NotebookEdit": "notebook_path",
    "Bash": "command",
    "Agent": "subagent_type",
    "WebFetch": "url",
    "WebSearch": "query",
    "Skill": "skill",
}
EFFORTS = ("low", "medium", "high", "xhigh", "max")

_GENERAL = "general-purpose"
_NATIVE = (_GENERAL, "claude", "Explore", "Plan")
_INSTRUCTIONS = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".claude")
# Claude Code's own words, which its readers do not take for the user's.
_REFUSED = "The user doesn't want to proceed with this tool use. The tool use was rejected."

_SCRIPTED_TOOLS = {name.lower(): name for name in TOOLS} | {TASK: "Agent"}
_SCRIPTED_ARGUMENTS = {ours: own for own, ours in ARGUMENTS.items() if own != "notebook_path"}


class Caller(NamedTuple):
    """Who makes a call, and in which folder."""

    subagent: str | None
    cwd: str


@attrs.frozen
class ClaudeGate:
    """Claude Code is told to ask about every call, and this answers."""

    _trial: RefereedTrial
    _roles: Roles
    _shell: Shell
    _records: Path

    def offered(self) -> list[str]:
        """The tools that the prompt under test has."""
        return self._tools_of(self._roles.main)

    def subagents(self) -> dict[str, AgentDefinition]:
        """The project's profiles."""
        definitions = {}
        for name, agent in self._roles.profiles.items():
            effort: Any = read_controls(agent.settings).effort
            definitions[name] = AgentDefinition(
                description=str(agent.settings.get("description") or name),
                prompt=agent.text,
                tools=self._tools_of(self._roles.of_subagent(name)),
                effort=effort if effort in EFFORTS else None,
            )
        return definitions

    def authorise(self, call: str, name: str, arguments: dict[str, Any], caller: Caller) -> None:
        """Raises `ToolFailure` to refuse the call, and `PromptkitError` to end the trial."""
        if name not in TOOLS:
            raise ToolFailure(f"{name} is not available.")
        tool = recorded_name(name)
        subject = self._subject(tool, str(arguments.get(TOOLS[name]) or ""), arguments, caller)
        roles = self._roles
        permissions = roles.of_subagent(caller.subagent) if caller.subagent else roles.main
        if not self._trial.allows(call, permissions, [(tool, subject)]):
            raise ToolFailure(_REFUSED)
        if tool == BASH and self._shell.problem:
            raise self._shell.problem
        if tool == TASK:
            roles.require_usable(subject)
            if subject not in (*_NATIVE, *roles.profiles) or arguments.get("isolation"):
                raise ToolFailure(f"There is no subagent {subject!r} that can work in that way.")

    def _tools_of(self, permissions: Permissions) -> list[str]:
        names = (name for name in TOOLS if name != "Skill" or self._trial.job.skills)
        return [name for name in names if permissions.offers(recorded_name(name))]

    def _subject(self, tool: str, given: str, arguments: dict[str, Any], caller: Caller) -> str:
        """What permission rules match. Raises if the call would leave the trial."""
        folder = self._trial.folder
        if tool == TASK:
            check_mentions(str(arguments.get("prompt")), caller.cwd, folder, _INSTRUCTIONS)
            return given or _GENERAL
        if tool == SKILL:
            return self._skill(arguments, caller)
        if traits(tool).kind == "shell" or traits(tool).subject is None:
            return given
        path = os.path.join(caller.cwd, os.path.expanduser(given.strip()))
        if traits(tool).kind == "looks" and self._is_saved_output(path):
            return path
        if tool == "glob":
            pattern = PurePosixPath(os.path.expanduser(str(arguments.get("pattern")).strip()))
            fixed = itertools.takewhile(lambda part: not glob.has_magic(part), pattern.parts)
            name_in_trial(os.path.join(path, *fixed), folder)
        if tool == READ:
            check_instructions(path, folder, _INSTRUCTIONS)
        return name_in_trial(path, folder)

    def _skill(self, arguments: dict[str, Any], caller: Caller) -> str:
        """Claude Code attaches the files that a skill's text or its arguments mention."""
        name, folder = skill_of(arguments), self._trial.folder
        if (skill := self._trial.job.skills.get(name)) is None:
            raise ToolFailure(f"There is no skill {name!r}.")
        check_mentions(str(arguments.get("args")), caller.cwd, folder, _INSTRUCTIONS)
        try:
            check_mentions(skill.body, caller.cwd, folder, _INSTRUCTIONS)
        except ToolFailure as failure:
            message = f"the skill {name} names a file with @, and {failure}"
            raise PromptkitError(Problem(message, "Move the file into the skill.")) from None
        return name

    def _is_saved_output(self, path: str) -> bool:
        """Claude Code keeps a long output in a file, and tells the model to read it."""
        real = Path(os.path.realpath(path))
        return real.is_relative_to(self._records) and real.parent.name == "tool-results"


def as_claudes_call(call: Call) -> Call:
    """A script's call under Claude Code's names. One that has those already is left as it is."""
    if not isinstance(call.arguments, dict):
        return call
    if call.tool == SKILL:
        return Call(call.id, "Skill", {"skill": call.arguments.get("name")})
    if call.tool == "list":
        return Call(call.id, "Glob", {"pattern": "*", **call.arguments})
    arguments = {_SCRIPTED_ARGUMENTS.get(key, key): value for key, value in call.arguments.items()}
    if call.tool == "grep":
        arguments.setdefault("output_mode", "content")
    elif call.tool == TASK:
        arguments.setdefault("description", "A scripted task")
    return Call(call.id, _SCRIPTED_TOOLS.get(call.tool, call.tool), arguments)
