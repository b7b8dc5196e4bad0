"""What Codex is given for a trial: its model or script, its login, and the files in its home.

The login and the definitions of providers are all that is taken from the user's own Codex.
"""

import os
import re
import shlex
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import tomli_w

from promptkit.compose.prompt_files import SKILL_FILE
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Agent, Job
from promptkit.evals.harness.sandbox import write_shell
from promptkit.evals.harness.settings import read_controls
from promptkit.evals.harness.trial import ToolFailure, TrialFolder
from promptkit.evals.hosts.stage import (
    HostFolder,
    Roles,
    is_project_file,
    read_settings,
    secrets_in,
)
from promptkit.evals.models.chat import Call, model_error
from promptkit.evals.models.endpoints import Endpoint
from promptkit.tools import COMMON_TOOLS, SKILL, TASK

_OUR_PROVIDER = "promptkit"
_ADDRESSES = ("openai_base_url", "chatgpt_base_url")
_KEY_VARIABLES = ("CODEX_API_KEY", "OPENAI_API_KEY")
KEPT_VARIABLES = (
    *("CODEX_API_KEY", "CODEX_ACCESS_TOKEN", "CODEX_CA_CERTIFICATE"),
    "CODEX_REFRESH_TOKEN_URL_OVERRIDE",
)


class CodexAccess(NamedTuple):
    """What a process of Codex is given, to call one model."""

    config: dict[str, Any]
    login: Path | None = None
    """The user's `auth.json`."""

    def secrets(self) -> list[str]:
        held = (self.config, read_settings(self.login) if self.login else {})
        named = {p.get("env_key") for p in self.config.get("model_providers", {}).values()}
        keys = [os.environ.get(name, "") for name in named if name]
        return [*keys, *(s for value in held for s in secrets_in(value) if s not in named)]


def access_to(endpoint: Endpoint) -> CodexAccess:
    if endpoint.provider is None:
        return _direct_access(endpoint.base_url, endpoint.name, endpoint.key_variables)
    folder = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
    own, login = read_settings(folder / "config.toml"), folder / "auth.json"
    stored = login.resolve() if login.is_file() else None
    config = {"model": endpoint.name} | {key: own[key] for key in _ADDRESSES if key in own}
    if definition := own.get("model_providers", {}).get(endpoint.provider):
        config |= {"model_provider": endpoint.provider}
        return CodexAccess(config | {"model_providers": {endpoint.provider: definition}}, stored)
    if endpoint.provider == "ollama":
        return _direct_access(endpoint.base_url, endpoint.name)
    if endpoint.provider != "openai":
        remedy = (
            "Name it openai/MODEL, define its provider under `model_providers` in "
            f"{folder / 'config.toml'}, or give a server of the Responses API with --base-url."
        )
        raise PromptkitError(Problem(f"Codex cannot run {endpoint.id}", remedy))
    if endpoint.is_own_server:
        config["openai_base_url"] = endpoint.base_url
    if not stored and any(map(os.environ.get, _KEY_VARIABLES)):
        address = config.get("openai_base_url", endpoint.base_url)
        return _direct_access(address, endpoint.name, _KEY_VARIABLES)
    return CodexAccess(config, stored)


def _direct_access(base_url: str, model: str, key_variables: tuple[str, ...] = ()) -> CodexAccess:
    """To a server of the Responses API, which gets no login. A key stays in the environment."""
    provider = {"name": _OUR_PROVIDER, "base_url": base_url, "wire_api": "responses"}
    if variable := next(filter(os.environ.get, key_variables), None):
        provider["env_key"] = variable
    return CodexAccess(
        {
            "model": model,
            "model_provider": _OUR_PROVIDER,
            "model_providers": {_OUR_PROVIDER: provider},
        }
    )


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
    # The model would have only a skill's name to choose it by.
    "omit_skill_descriptions",
)
_CONFIG = {
    "check_for_update_on_startup": False,
    "cli_auth_credentials_store": "file",
    "analytics": {"enabled": False},
    "feedback": {"enabled": False},
    "features": dict.fromkeys(_SWITCHED_OFF, False),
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
    for number, (name, agent) in enumerate(roles.profiles.items()):
        if is_free(TASK, name):
            file = home / f"role-{number}.toml"
            _write(file, {"developer_instructions": agent.text} | _effort_of(agent))
            about = str(agent.settings.get("description") or name)
            subagents[name] = {"description": about, "config_file": str(file)}
    has_skills = bool(job.skills) and roles.main.offers(SKILL)
    config = {
        **_CONFIG,
        "skills": {"include_instructions": has_skills, "bundled": {"enabled": False}},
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


def as_codexs_call(call: Call, folder: HostFolder) -> Call:
    """A call that has Codex's names already is left as it is."""
    if call.tool not in (*COMMON_TOOLS, SKILL):
        return call
    if call.tool == TASK:
        remedy = "Codex delegates in several steps. Run this script under another harness."
        raise model_error("a script cannot call `task` in Codex", remedy)
    try:
        return Call(call.id, "exec_command", {"cmd": _command(call.tool, call.arguments, folder)})
    except (KeyError, TypeError, AttributeError):
        message = f"the script's call of {call.tool} lacks an argument, or has one that is not text"
        raise model_error(message, "Correct it.") from None


def _command(tool: str, given: dict[str, Any], folder: HostFolder) -> str:
    place = given.get("path") or "."
    match tool:
        case "read":
            return shlex.join(["cat", given["filePath"]])
        case "skill":
            return shlex.join(["cat", str(Path(folder.skills or "", given["name"], SKILL_FILE))])
        case "list":
            return shlex.join(["ls", place])
        case "glob":
            pattern = f"{place.rstrip('/')}/{given['pattern']}".replace("**/", "*")
            return shlex.join(["find", place, "-type", "f", "-path", pattern])
        case "grep":
            only = ["--glob", given["include"]] if "include" in given else []
            # Finding nothing is no failure of the tool that the script names.
            search = ["rg", "-n", *only, "-e", given["pattern"], place]
            return f"{shlex.join(search)} || test $? = 1"
        case "write":
            lines = (f"+{line}" for line in given["content"].splitlines())
            return _patch(f"*** Add File: {given['filePath']}", *lines)
        case "edit":
            return _patch(f"*** Update File: {given['filePath']}", *_hunks(given, folder))
        case _:
            return str(given["command"])


def _hunks(given: dict[str, Any], folder: TrialFolder) -> list[str]:
    """A patch replaces whole lines, so the rest of each is taken from the file."""
    old, new = given["oldString"], given["newString"]
    try:
        path: Path | None = folder.resolve(given["filePath"])
    except ToolFailure:
        path = None
    text = path.read_text("utf-8", "replace") if path and path.is_file() else ""
    found = re.findall(rf"(?m)^.*{re.escape(old)}.*$", text) or [old]
    hunks = []
    for lines in found if given.get("replaceAll") else found[:1]:
        hunks += ["@@", *(f"-{line}" for line in lines.splitlines())]
        hunks += (f"+{line}" for line in lines.replace(old, new).splitlines())
    return hunks


def _patch(*lines: str) -> str:
    """Codex applies a patch that is given as a command, for any model."""
    return "\n".join(["apply_patch <<'PATCH'", "*** Begin Patch", *lines, "*** End Patch", "PATCH"])
