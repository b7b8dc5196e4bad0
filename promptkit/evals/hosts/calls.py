"""Deciding the calls that an agent host asks about, as the builtin harness would decide them.

A host's file tools may run outside any sandbox, so every path is also checked to lead to the
trial's own files.
"""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal

from promptkit.cases.case import ApprovalStrategy
from promptkit.errors import PromptkitError
from promptkit.evals.harness.base import Agent, Job
from promptkit.evals.harness.permissions import Permissions
from promptkit.evals.harness.trial_folder import ToolFailure, TrialFolder
from promptkit.evals.hosts.stage import WEB_TOOLS, is_online
from promptkit.tools import TASK

# In a task's prompt, a host attaches the file that this names, without asking.
_MENTION = re.compile(r"""(?<![\w`])@(?:"([^"]+)"|(\.?[^\s`,.]*(?:\.[^\s`,.]+)*))""", re.ASCII)


class Roles:
    """The permissions of the prompt under test, and of each profile that can be its subagent."""

    def __init__(self, job: Job) -> None:
        offline = () if is_online(job) else WEB_TOOLS
        self.main = Permissions(job.agent.settings, without=offline)
        self.profiles: dict[str, Agent] = {}
        self.unusable: dict[str, str] = {}
        """Why a profile cannot be a subagent. That matters only once it is called."""
        self._native = Permissions(job.agent.settings, without=[TASK, *offline])
        self._own: dict[str, Permissions] = {}
        for name, profile in job.subagents.items():
            if isinstance(profile, str):
                self.unusable[name] = profile
            elif profile.text and profile.settings.get("mode") != "primary":
                try:
                    self._own[name] = Permissions(profile.settings, without=[TASK, *offline])
                    self.profiles[name] = profile
                except PromptkitError as error:
                    self.unusable[name] = str(error)

    def of_subagent(self, name: str) -> Permissions:
        """A subagent of the host's own has those of the prompt under test. None can delegate."""
        return self._own.get(name, self._native)


class Referee:
    """Decides one trial's calls: first by the prompt's settings, then by the test's strategy."""

    def __init__(self, strategy: ApprovalStrategy) -> None:
        self.decisions: dict[str, Literal["none", "granted", "denied"]] = {}
        """The strategy's, by the host's id of the call. `none` if it was not asked."""
        self._strategy = strategy

    def allows(self, call: str, permissions: Permissions, uses: Iterable[tuple[str, str]]) -> bool:
        """`uses` has each tool and subject that the call amounts to."""
        actions = {use: permissions.action(*use) for use in uses}
        self.decisions.setdefault(call, "none")
        if "deny" in actions.values():
            return False
        if asked := [use for use, action in actions.items() if action == "ask"]:
            so_far = sum(d == "granted" for other, d in self.decisions.items() if other != call)
            granted = all(self._strategy.decide(*use, so_far) for use in asked)
            self.decisions[call] = "granted" if granted else "denied"
        return self.decisions[call] != "denied"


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
