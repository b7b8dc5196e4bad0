"""What every agent host is given for a trial: a folder, the prompt's file and an environment."""

import contextlib
import json
import os
import re
import shutil
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import attrs

from promptkit.cases.workspace import Workspace, WorkspaceFile
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Agent, Job
from promptkit.evals.harness.trial_folder import TrialFolder
from promptkit.files.text import BOM
from promptkit.files.tree import read_text

WEB_TOOLS = ("webfetch", "websearch")

_SECRET_FIELD = re.compile(r"(?i)key|token|secret|access|refresh|authorization")


def is_project_file(job: Job) -> bool:
    """Whether the host is to find the prompt in its project file."""
    return job.host is not None and job.host.prompt_as == "project-file"


def is_online(job: Job) -> bool:
    """Whether a host may offer the `WEB_TOOLS`, which no sandbox can confine."""
    return job.shell.network or job.shell.unsafe


def require_text(agent: Agent, host: str) -> None:
    if not agent.text:
        message = f"the prompt of {agent.profile} is empty, so {host} would use its own"
        raise PromptkitError(Problem(message, "Give it some text, or use --harness builtin."))


def starting_files(job: Job, project_file: str, *, instead_of: Collection[str] = ()) -> Workspace:
    """The job's workspace, with the prompt as the project file if that is where it goes.

    The host would read the files in `instead_of` before it or with it, so they are left out.
    """
    if not is_project_file(job):
        return job.workspace
    files = {name: file for name, file in job.workspace.files.items() if name not in instead_of}
    files[project_file] = WorkspaceFile(job.agent.text.encode())
    return attrs.evolve(job.workspace, files=files)


@contextlib.contextmanager
def temporary_trial(workspace: Workspace, keep_in: Path | None = None) -> Iterator[TrialFolder]:
    """Always a temporary folder, since `keep_in` is in the user's project. That gets a copy."""
    folder = TrialFolder(workspace, None)
    try:
        yield folder
    finally:
        if keep_in:
            with contextlib.suppress(shutil.Error):  # All was copied but pipes and the like.
                shutil.copytree(folder.make(), keep_in, symlinks=True)
        folder.remove()


def host_variables(home: Path) -> dict[str, str]:
    """What every host's environment needs, over the user's."""
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return {
        **dict.fromkeys(("no_proxy", "NO_PROXY"), f"127.0.0.1,{unproxied or ''}".rstrip(",")),
        # A host must not run git on the agent's `.git/config`, nor write into any `.git`.
        "GIT_DIR": str(home / "no-repository"),
    }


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
