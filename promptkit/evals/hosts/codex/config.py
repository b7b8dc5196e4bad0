"""The files in the home that Codex is given for one trial."""

import shlex
from pathlib import Path
from typing import Any

import attrs
import tomli_w

from promptkit.evals.harness.base import Agent, Job
from promptkit.evals.harness.controls import read_controls
from promptkit.evals.harness.sandbox import write_shell
from promptkit.evals.harness.trial_folder import TrialFolder
from promptkit.evals.hosts.calls import Roles
from promptkit.evals.hosts.codex.access import CodexAccess
from promptkit.evals.hosts.stage import is_project_file
from promptkit.tools import TASK

SANDBOX = "trial"
"""The name of the only environment in which Codex can work."""

_SWITCHED_OFF = (
    # These would act outside the sandbox, or on the user's account.
    *("apps", "plugins", "remote_plugin", "hooks", "browser_use", "computer_use", "tool_suggest"),
    *("image_generation", "memories", "daemon_auto_start", "skill_mcp_dependency_install"),
    # Codex does not ask before it shows an image, or types into a running command.
    *("view_image", "unified_exec_tty"),
    # These would go on after a turn, or for ever.
    *("goals", "unbounded_connection_retries"),
    "shell_snapshot",
)
_CONFIG = {
    "check_for_update_on_startup": False,
    "cli_auth_credentials_store": "file",
    "analytics": {"enabled": False},
    "feedback": {"enabled": False},
    "features": dict.fromkeys(_SWITCHED_OFF, False),
    "skills": {"include_instructions": False, "bundled": {"enabled": False}},
    "project_root_markers": [],
    # A login shell would replace the sandbox's PATH.
    "allow_login_shell": False,
}


def write_config(home: Path, job: Job, access: CodexAccess, roles: Roles) -> None:
    """The model, the login, the tools, and a role for each profile that may be delegated to."""

    def is_free(tool: str, subject: str = "") -> bool:
        """Codex does not ask about this tool, so it is offered only if a call would be allowed."""
        action = roles.main.action(tool, subject)
        return action == "allow" or (action == "ask" and job.case.approval.decide(tool, subject, 0))

    if access.login:
        # A link, since a token that was renewed in a copy would log the user out.
        (home / "auth.json").symlink_to(access.login)
    subagents: dict[str, Any] = {}
    for name, agent in roles.profiles.items():
        if is_free(TASK, name):
            file = home / f"role-{name}.toml"
            _write(file, {"developer_instructions": agent.text} | _effort_of(agent))
            about = str(agent.settings.get("description") or name)
            subagents[name] = {"description": about, "config_file": str(file)}
    config = {
        **_CONFIG,
        **access.config,
        **_effort_of(job.agent),
        "web_search": "live" if is_free("websearch") else "disabled",
        "agents": subagents | {"enabled": is_free(TASK)},
    }
    if not is_project_file(job):
        config["project_doc_max_bytes"] = 0
    _write(home / "config.toml", config)


def write_sandbox(home: Path, job: Job, folder: TrialFolder, program: Path) -> None:
    """Have Codex start its `exec-server` in our sandbox. Raises if there is none."""
    package = program.parent.parent
    shown = package if (package / "codex-package.json").is_file() else program
    shell = write_shell(attrs.evolve(job.shell, mounts=(*job.shell.mounts, str(shown))), folder)
    if shell.problem:
        raise shell.problem
    sandbox = {
        "id": SANDBOX,
        "program": str(shell.script),
        "args": ["-c", f"exec {shlex.quote(str(program))} exec-server --listen stdio"],
        "cwd": str(folder.workspace),
    }
    places = {"default": SANDBOX, "include_local": False, "environments": [sandbox]}
    _write(home / "environments.toml", places)


def native_program(found: Path) -> Path:
    """The program that npm's launcher would start, since the sandbox may not show Node."""
    real = found.resolve()
    packages = real.parents[1:3] if real.suffix == ".js" else ()
    patterns = ("node_modules/@openai/codex-*/vendor/*/bin/codex", "codex-*/vendor/*/bin/codex")
    native = (
        file for top, name in zip(packages, patterns, strict=False) for file in top.glob(name)
    )
    return next(native, real).resolve()


def _effort_of(agent: Agent) -> dict[str, str]:
    effort = read_controls(agent.settings).effort
    return {"model_reasoning_effort": effort} if effort else {}


def _write(file: Path, settings: dict[str, Any]) -> None:
    file.write_text(tomli_w.dumps(settings), "utf-8")
