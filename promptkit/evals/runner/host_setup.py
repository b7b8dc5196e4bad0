"""Deciding where an agent host gets a prompt, and noting what of the host shapes a trial."""

import json
from collections.abc import Mapping
from typing import get_args

from promptkit.cases.config import EvalConfig, PromptAs
from promptkit.compose.catalog import Catalog
from promptkit.errors import Problem, PromptkitError, suggest
from promptkit.evals.harness.base import Agent, HostProgram, HostSetup
from promptkit.files.text import sha256

_LISTED = ("description", "mode", "tools", "disallowedTools", "permission")


def host_setup(
    host: HostProgram | None,
    project: Catalog,
    config: EvalConfig,
    profile: str,
    subagents: Mapping[str, Agent | str],
    *,
    prompt_as: PromptAs | None,
    on_cluster: bool,
) -> HostSetup | None:
    """None without a host. Raises if the host is missing or too old."""
    if prompt_as not in (None, *get_args(PromptAs)):
        message = f"a prompt cannot be given as {prompt_as!r}"
        raise PromptkitError(Problem(message, suggest(str(prompt_as), get_args(PromptAs))))
    if host is None:
        if prompt_as == "project-file":
            remedy = "Use --harness claude-code, codex or opencode, or leave out --prompt-as."
            raise PromptkitError(Problem("only an agent host reads a project file", remedy))
        return None
    # A prompt from an earlier commit may be of a profile that is gone.
    exports = project.profile(profile).exports if profile in project.profile_names else ()
    roster = {
        name: [agent.settings.get(key) for key in _LISTED]
        for name, agent in sorted(subagents.items())
        if isinstance(agent, Agent)
    }
    return HostSetup(
        version=None if on_cluster and not host.is_installed() else host.version(),
        prompt_as=prompt_as or config.prompt_place(e.path for e in exports),
        roster_sha256=sha256(json.dumps(roster)),
    )
