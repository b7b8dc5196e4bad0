"""Playing a trial in the installed Claude Code, through the Claude Agent SDK.

The login, and the settings that say where to use it, are all that is taken from the user's own.
"""

import contextlib
import json
import os
import re
import shlex
from collections import deque
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import claude_agent_sdk as sdk

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import HostProgram, Needs
from promptkit.evals.harness.sandbox import write_shell
from promptkit.evals.harness.settings import PERMISSIONS, read_controls
from promptkit.evals.harness.supervisor import supervised
from promptkit.evals.harness.trial import ToolFailure
from promptkit.evals.hosts.claude_code.gate import (
    EFFORTS,
    TOOLS,
    Caller,
    ClaudeGate,
    as_claudes_call,
)
from promptkit.evals.hosts.claude_code.reader import read_claude_code
from promptkit.evals.hosts.claude_code.skills import (
    SKILL_SETTINGS,
    hide_models,
    offered_skills,
    unused_parts,
)
from promptkit.evals.hosts.conversation import Conversation
from promptkit.evals.hosts.json_lines import read_lines
from promptkit.evals.hosts.stage import (
    LONGEST_LINE,
    Roles,
    host_variables,
    is_project_file,
    is_system_prompt,
    read_settings,
    secrets_in,
)
from promptkit.evals.hosts.trial import HostHarness, ProcessTrial, empty_reply
from promptkit.evals.models.endpoints import Endpoint
from promptkit.evals.models.wire import stop_problem
from promptkit.tools import kinds_of, recorded_name

# Any other variable with such a name would change how Claude Code behaves, or switch telemetry on.
_CLAUDES = re.compile(r"CLAUDE|ANTHROPIC_|OTEL_|BASH_|MCP_|MAX_|DISABLE_|ENABLE_")
_LOGIN = re.compile(
    r"ANTHROPIC_(?!(?:SMALL_FAST_)?MODEL$)|CLAUDE_CODE_(?:OAUTH_TOKEN|CLIENT_(?:CERT|KEY)|CERT_STORE"
    r"|USE_(?:BEDROCK|VERTEX|FOUNDRY|MANTLE)|SKIP_\w+_AUTH|API_KEY_HELPER)"
)
_NETWORK = re.compile(r"(?i)AWS_|GOOGLE_|CLOUD_ML_|VERTEX_|AZURE_|HTTPS?_PROXY|NODE_EXTRA_CA_CERTS")
_ACCOUNT = ("primaryApiKey", "oauthAccount")
_LOGIN_COMMANDS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh")


class ClaudeAccess(NamedTuple):
    """What a process of Claude Code is given, to call one model."""

    model: str
    variables: dict[str, str]
    settings: dict[str, Any]
    account: dict[str, Any]
    """For its `.claude.json`."""
    login: Path | None = None
    """The user's `.credentials.json`."""

    def secrets(self) -> list[str]:
        held = (self.variables, self.account, read_settings(self.login) if self.login else {})
        return [secret for value in held for secret in secrets_in(value)]


def access_to(endpoint: Endpoint) -> ClaudeAccess:
    if endpoint.provider == "anthropic":
        return _with_login(endpoint.name)
    if endpoint.provider not in (None, "ollama"):
        remedy = "Name it anthropic/MODEL, or give a server of the Messages API with --base-url."
        raise PromptkitError(Problem(f"Claude Code cannot run {endpoint.id}", remedy))
    # Such a server gets no login of the user's.
    variables = {
        "ANTHROPIC_BASE_URL": endpoint.base_url.removesuffix("/v1"),
        "ANTHROPIC_API_KEY": endpoint.key() or "no-key",
    }
    return ClaudeAccess(endpoint.name, variables, {}, {})


def _with_login(model: str) -> ClaudeAccess:
    moved = os.environ.get("CLAUDE_CONFIG_DIR", "")
    folder = Path(moved or Path.home() / ".claude")
    settings = read_settings(folder / "settings.json")
    state = read_settings(Path(moved or Path.home()) / ".claude.json")
    written = env if isinstance(env := settings.get("env"), dict) else {}
    variables = {name: value for name, value in os.environ.items() if _LOGIN.match(name)}
    variables |= {k: str(v) for k, v in written.items() if _LOGIN.match(k) or _NETWORK.match(k)}
    account = {key: value for key, value in state.items() if key in _ACCOUNT}
    # The login stays where it is: a token that was renewed in a copy would log the user out.
    variables["CLAUDE_SECURESTORAGE_CONFIG_DIR"] = moved and str(folder.absolute())
    commands = {key: settings[key] for key in _LOGIN_COMMANDS if key in settings}
    return ClaudeAccess(model, variables, commands, account, folder / ".credentials.json")


_SWITCHES = {
    **dict.fromkeys(("DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER"), "1"),
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    # A summary in place of the conversation would hide what the prompt did.
    "DISABLE_AUTO_COMPACT": "1",
    # One call at a time: no command can then move a link between the check of a path and its use.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_MAX_TOOL_USE_CONCURRENCY": "1",
    # The record is whole by the end of each turn.
    "CLAUDE_CODE_EAGER_FLUSH": "1",
    "CLAUDE_CODE_MAX_RETRIES": "4",
    "ENABLE_TOOL_SEARCH": "false",
}
# Each command ends by writing its folder to a file that the sandbox hides. It gets a descriptor.
_KEEP_FOLDER = """\
for script; do :; done
case $script in *' && pwd -P >| '*)
  eval "exec 3>${script##* && pwd -P >| }"
  set -- -c "${script% && pwd -P >| *} && { pwd -P >&3 || :; } 2>&-"
esac
"""
_COMPLETE = (None, "end_turn", "tool_use", "stop_sequence")
_IMPORT = re.compile(r"(?<!\S)@(\S+\.md)(?!\S)")


class ClaudeCodeTrial(ProcessTrial):
    """One `claude` process."""

    program = HostProgram(
        title="Claude Code",
        command="claude",
        package="@anthropic-ai/claude-code",
        project_file="CLAUDE.md",
        homes=("CLAUDE_CONFIG_DIR",),
        oldest="2.1.358",
    )
    tools = kinds_of(*(recorded_name(name) for name in TOOLS if name != "Skill"))
    other_project_files = (".claude/CLAUDE.md",)
    reads_skill_settings = True
    alters = "it removes HTML comments, a header and outer white space, and makes CRLF into LF"

    async def launch(self, resources: contextlib.AsyncExitStack) -> None:
        await self.install(self.home / "skills")
        hide_models(self.job, self.home / "skills")
        self._access = access = access_to(self.open_endpoint(resources, as_claudes_call))
        self.redactor.add(access.secrets())
        self._shell = write_shell(self.job.shell, self.folder, first=_KEEP_FOLDER)
        self._gate = ClaudeGate(self, Roles(self.job), self._shell, self.home / "projects")
        self._callers: dict[str | None, Caller] = {}
        self._fault: PromptkitError | None = None
        self._stderr = deque[str](maxlen=10)
        self._client = sdk.ClaudeSDKClient(self._options(access))
        with self._reporting():
            resources.push_async_callback(self._client.disconnect)
            await self._client.connect()
            account = (await self._client.get_server_info() or {}).get("account") or {}
        if account.get("tokenSource") == "none" and not account.get("apiKeySource"):
            remedy = "Run `claude auth login`, or set ANTHROPIC_API_KEY."
            raise PromptkitError(Problem("Claude Code is not logged in", remedy))

    async def say(self, text: str) -> None:
        if self.user.is_simulated:
            # Claude Code would attach any `@path`, outside the sandbox too, and run a `/command`.
            text = re.sub(r"^/|(?<![A-Za-z0-9])@", r"\\\g<0>", text)
        last = None
        with self._reporting():
            await self._client.query(text)
            async for last in self._client.receive_response():
                if self._fault:
                    raise self._fault
                self._note(last)
        if not isinstance(last, sdk.ResultMessage):
            raise self.stopped(" ".join(self._stderr))
        if last.is_error or last.subtype != "success":
            said = last.result or " ".join(last.errors or [last.subtype])
            raise self.model_failure(last.api_error_status, said)
        if last.stop_reason is None and self.job.skills and text.startswith("/"):
            message = f"Claude Code ran {text.split()[0]} outside the conversation"
            remedy = "Ask in words for a skill with `context: fork` or `user-invocable: false`."
            raise PromptkitError(Problem(message, remedy))
        if last.stop_reason not in ("end_turn", "stop_sequence"):
            raise PromptkitError(stop_problem(last.stop_reason, self.job.max_tokens))
        if not (last.result or "").strip():
            raise empty_reply()

    def recordings(self) -> list[Path]:
        return [*self.home.glob("projects/*/*.jsonl"), *self.home.glob("projects/*/*/subagents/*")]

    def read(self, recording: Path) -> Conversation:
        self.redactor.add(self._access.secrets())  # A token may have been renewed.
        lines = read_lines(recording)
        # Each reply is recorded with its effort, if the model takes one.
        if self._effort() and not any("effort" in line.data for line in lines.records):
            why = "Claude Code does not send it to this model"
            self.note_not_applied(self.job.agent, "effort", why)
        conversation = read_claude_code(lines, recording, self.decisions)
        if is_project_file(self.job):
            why = "Claude Code did not load it; put the file in the tests' workspace"
            for path in _imports_not_loaded(conversation):
                self.not_applied[f"the import @{path}"] = why
        return conversation

    def check_record(self) -> None:
        super().check_record()
        self.not_applied |= unused_parts(self.job, self.transcript().skills_loaded())

    def _note(self, message: sdk.Message) -> None:
        self.clock.touch()
        reason = None
        match message:
            case sdk.AssistantMessage(error=None):
                self.count_step(message.message_id)
                reason = message.stop_reason
            case sdk.AssistantMessage(parent_tool_use_id=str()):
                # Claude Code would let the main agent carry on without the subagent's work.
                said = (block.text for block in message.content if isinstance(block, sdk.TextBlock))
                raise self.model_failure(None, " ".join(said))
            case sdk.StreamEvent(event={"type": "message_delta", "delta": delta}):
                reason = delta.get("stop_reason")
            case sdk.SystemMessage(subtype="api_retry", data=retry):
                if retry.get("error_status") in (401, 403) and retry.get("attempt", 0) > 1:
                    raise self.model_failure(retry["error_status"], str(retry.get("error")))
                self.clock.touch(retry.get("retry_delay_ms", 0) / 1000)
        if reason not in _COMPLETE:
            raise PromptkitError(stop_problem(reason, self.job.max_tokens))

    async def _note_caller(self, call: Any, call_id: str | None, _: object) -> sdk.HookJSONOutput:
        self._callers[call_id] = Caller(call.get("agent_type"), call["cwd"])
        return {}

    async def _decide(
        self, tool: str, arguments: dict[str, Any], context: sdk.ToolPermissionContext
    ) -> sdk.PermissionResult:
        call = context.tool_use_id or ""
        try:
            if call not in self._callers:
                raise self.stopped(f"it asked about a call of {tool} that it had not announced")
            self._gate.authorise(call, tool, arguments, self._callers[call])
        except ToolFailure as refusal:
            return sdk.PermissionResultDeny(message=str(refusal))
        except PromptkitError as fault:
            self._fault = fault
            return sdk.PermissionResultDeny(message="The trial has ended.", interrupt=True)
        return sdk.PermissionResultAllow()

    def _options(self, access: ClaudeAccess) -> sdk.ClaudeAgentOptions:
        job, home, workspace = self.job, self.home, self.folder.workspace
        (home / "tmp").mkdir()
        (home / ".claude.json").write_text(json.dumps(access.account), "utf-8")
        settings = access.settings | {"permissions": {"ask": list(TOOLS)}}
        if job.skills:
            settings |= SKILL_SETTINGS
        (home / "trial.json").write_text(json.dumps(settings), "utf-8")
        variables = {
            **host_variables(home),
            **_SWITCHES,
            "CLAUDE_CONFIG_DIR": str(home),
            "CLAUDE_CODE_TMPDIR": str(home / "tmp"),
            "CLAUDE_CODE_SHELL": str(self._shell.script),
            "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(job.max_tokens),
            "CLAUDE_CODE_SUBAGENT_MODEL": access.model,
            **access.variables,
        }
        prompt: Any = {"type": "preset", "preset": "claude_code"}
        if is_project_file(job):
            # With the project as a source of settings, its hooks would run outside the sandbox.
            variables["CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD"] = "1"
        if is_system_prompt(job):
            (home / "prompt.md").write_bytes(job.agent.text.encode())
            prompt = {"type": "file", "path": str(home / "prompt.md")}
        flags = ["strict-mcp-config", "forward-subagent-text"]
        if not job.skills:
            flags.append("disable-slash-commands")
        return sdk.ClaudeAgentOptions(
            cli_path=self._write_launcher(variables),
            cwd=workspace,
            env=variables,
            model=access.model,
            effort=self._effort(),
            system_prompt=prompt,
            add_dirs=[workspace] if is_project_file(job) else [],
            # The user's folder is the trial's home, which has nothing else to find.
            setting_sources=["user"] if job.skills else [],
            skills=offered_skills(job),
            settings=str(home / "trial.json"),
            tools=self._gate.offered(),
            agents=self._gate.subagents(),
            hooks={"PreToolUse": [sdk.HookMatcher(hooks=[self._note_caller])]},
            can_use_tool=self._decide,
            include_partial_messages=True,
            extra_args=dict.fromkeys(flags),
            stderr=self._stderr.append,
            max_buffer_size=LONGEST_LINE,
        )

    def _effort(self) -> Any:
        if (effort := read_controls(self.job.agent.settings).effort) in (None, *EFFORTS):
            return effort
        self.note_not_applied(self.job.agent, "effort", f"Claude Code has {', '.join(EFFORTS)}")
        return None

    def _write_launcher(self, variables: dict[str, str]) -> Path:
        """The SDK passes on all of our environment, and cannot end its process after `kill -9`."""
        unset = (name for name in os.environ if _CLAUDES.match(name) and name not in variables)
        command = supervised([str(self.program.find())], self.home, self.folder.make())
        words = ["env", *(word for name in unset for word in ("-u", name)), *command]
        launcher = self.home / "claude"
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n', "utf-8")
        launcher.chmod(0o700)
        return launcher

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except PromptkitError:
            raise
        except Exception as failure:  # noqa: BLE001 - the SDK raises `Exception` itself
            raise self._fault or self.stopped(" ".join(self._stderr) or str(failure)) from None


class ClaudeCodeHarness(HostHarness):
    """Needs the `claude-code` extra."""

    trial = ClaudeCodeTrial
    needs = Needs(model="any provider", host=trial.program)
    applies = PERMISSIONS | {"effort"}


def _imports_not_loaded(conversation: Conversation) -> list[str]:
    """The Markdown files that a project file names with `@`, and that the model did not get."""
    files = [prompt for prompt in conversation.prompts if prompt.file]
    loaded = {prompt.file for prompt in files}
    named = (path for prompt in files for path in _IMPORT.findall(prompt.text))
    return [path for path in named if PurePosixPath(path).name not in loaded]
