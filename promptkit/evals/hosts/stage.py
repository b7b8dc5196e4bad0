"""What every agent host is given for a trial, and deciding the calls that it asks about.

A host's file tools may run outside any sandbox, so every path is checked to lead to the trial's
own files.
"""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import tomllib
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Agent, Job
from promptkit.evals.harness.settings import Permissions
from promptkit.evals.harness.supervisor import supervised
from promptkit.evals.harness.trial import ToolFailure, TrialFolder
from promptkit.files.text import BOM
from promptkit.files.tree import read_text
from promptkit.tools import TASK

WEB_TOOLS = ("webfetch", "websearch")
LONGEST_LINE = 2**28

_SECRET_FIELD = re.compile(r"(?i)key|token|secret|access|refresh|authorization")


def is_project_file(job: Job) -> bool:
    """Whether the host is to find the prompt in its project file."""
    return job.host is not None and job.host.prompt_as == "project-file" and not job.agent.skill


def is_system_prompt(job: Job) -> bool:
    """Whether the prompt replaces the host's own."""
    return not (job.agent.skill or is_project_file(job))


def is_online(job: Job) -> bool:
    """Whether a host may offer the `WEB_TOOLS`, which no sandbox can confine."""
    return job.shell.network or job.shell.unsafe


def require_text(agent: Agent, host: str) -> None:
    if not agent.text:
        message = f"the prompt of {agent.profile} is empty, so {host} would use its own"
        raise PromptkitError(Problem(message, "Give it some text, or use --harness builtin."))


def host_variables(home: Path) -> dict[str, str]:
    """What every host's environment needs, over the user's."""
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return {
        **dict.fromkeys(("no_proxy", "NO_PROXY"), f"127.0.0.1,{unproxied or ''}".rstrip(",")),
        # A host must not run git on the agent's `.git/config`, nor write into any `.git`.
        "GIT_DIR": str(home / "no-repository"),
    }


def host_environment(home: Path, prefix: str, kept: Collection[str]) -> dict[str, str]:
    """The user's, for its keys, without what would configure the host or its telemetry."""
    unset = {name for name in os.environ if name.startswith((prefix, "OTEL_"))} - {*kept}
    inherited = {name: value for name, value in os.environ.items() if name not in unset}
    return inherited | host_variables(home)


@contextlib.asynccontextmanager
async def host_process(
    command: list[str], environment: Mapping[str, str], log: Path, *folders: Path, talks: bool
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Run a host in the folder of its `log`, which gets its standard output too unless it `talks`.

    If promptkit is killed, the host ends, and that folder and the other `folders` are removed.
    """
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            *supervised(command, log.parent, *folders),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if talks else output,
            stderr=output,
            cwd=log.parent,
            env=environment,
            limit=LONGEST_LINE,
            start_new_session=True,
        )
    assert process.stdin
    try:
        yield process
    finally:
        process.stdin.close()
        await process.communicate()


def read_settings(file: Path) -> dict[str, Any]:
    """One of the user's own JSON or TOML files, which is empty if it is missing."""
    if not file.is_file():
        return {}
    text = read_text(file).removeprefix(BOM)
    try:
        found = tomllib.loads(text) if file.suffix == ".toml" else json.loads(text.strip() or "{}")
    except ValueError as error:
        remedy = "Correct it: promptkit reads from there how to reach the model."
        raise PromptkitError(Problem(f"cannot be read: {error}", remedy, file=str(file))) from None
    return found if isinstance(found, dict) else {}


def secrets_in(value: Any, name: str = "") -> Iterator[str]:
    """The keys and tokens anywhere in a JSON value."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from secrets_in(item, key)
    elif isinstance(value, str) and _SECRET_FIELD.search(name):
        yield value.removeprefix("Bearer ")


# In a task's prompt, a host attaches the file that this names, without asking.
_MENTION = re.compile(r"""(?<![\w`])@(?:"([^"]+)"|(\.?[^\s`,.]*(?:\.[^\s`,.]+)*))""", re.ASCII)


class Roles:
    """The permissions of the prompt under test, and of each profile that can be its subagent."""

    def __init__(self, job: Job) -> None:
        self._offline = () if is_online(job) else WEB_TOOLS
        self.main = self._permissions(job.agent)
        self.profiles: dict[str, Agent] = {}
        self.unusable: dict[str, str] = {}
        """Why a profile cannot be a subagent. That matters only once it is called."""
        self._native = self._permissions(job.agent, TASK)
        self._own: dict[str, Permissions] = {}
        for name, profile in job.subagents.items():
            try:
                if isinstance(profile, str):
                    self.unusable[name] = profile
                elif self._takes(profile):
                    self._own[name] = self._permissions(profile, TASK)
                    self.profiles[name] = profile
            except PromptkitError as error:
                self.unusable[name] = str(error)

    def of_subagent(self, name: str) -> Permissions:
        """A subagent of the host's own has those of the prompt under test. None can delegate."""
        return self._own.get(name, self._native)

    def require_usable(self, name: str) -> None:
        if reason := self.unusable.get(name):
            raise PromptkitError(Problem(f"the subagent {name} cannot be used", reason))

    def _takes(self, profile: Agent) -> bool:
        """Whether the host is told of the profile."""
        return bool(profile.text) and profile.settings.get("mode") != "primary"

    def _permissions(self, agent: Agent, *without: str) -> Permissions:
        return Permissions(agent.settings, without=[*without, *self._offline])


class HostFolder(TrialFolder):
    """With the folder in which the host finds the project's skills, if there are any."""

    skills: Path | None = None

    def holds(self, path: Path) -> bool:
        return super().holds(path) or self.is_installed(Path(os.path.realpath(path)))

    def name(self, path: Path) -> str:
        return str(path) if self.is_installed(path) else super().name(path)

    def is_installed(self, path: Path) -> bool:
        return self.skills is not None and path.is_relative_to(self.skills)


def name_in_trial(given: str, folder: TrialFolder) -> str:
    """What permission rules call the path. Raises unless it is a file or folder of the trial."""
    path = folder.workspace / given
    # The system resolves `link/..` after the link, and a host sometimes before.
    spellings = (path, Path(os.path.normpath(path)))
    if "\0" in given or not all(map(folder.holds, spellings)):
        raise ToolFailure(f"{given} is outside the workspace, {folder.workspace}.")
    if any(os.path.exists(p) and not (p.is_file() or p.is_dir()) for p in spellings):
        raise ToolFailure(f"{given} is not a regular file.")
    return folder.name(Path(os.path.realpath(path)))


def check_instructions(given: str, folder: TrialFolder, names: Collection[str]) -> None:
    """Raise if reading `given` would bring in instructions from outside the trial.

    With a file, a host sends those that have one of these `names` in the folders above it.
    """
    for parent in Path(os.path.normpath(folder.workspace / given)).parents:
        if folder.workspace in parent.parents:
            for name in names:
                name_in_trial(str(parent / name), folder)


def check_mentions(prompt: str, start: str, folder: TrialFolder, names: Collection[str]) -> None:
    """Raise if a task's prompt would attach a file from outside the trial.

    The host looks for a relative path from `start`.
    """
    for mention in filter(None, map("".join, _MENTION.findall(prompt))):
        for spelling in {mention, mention.partition("#")[0]} - {""}:
            path = os.path.normpath(os.path.join(start, os.path.expanduser(spelling)))
            if os.path.exists(path):
                name_in_trial(path, folder)
                check_instructions(path, folder, names)
