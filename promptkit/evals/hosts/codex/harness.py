"""Playing a trial in the installed Codex, over the JSON-RPC of `codex app-server`.

Codex can leave all commands and file changes to a second process, its `exec-server`. That one
runs in our sandbox, and the process that holds the login runs nothing of the agent's.
Codex's own Python SDK cannot do this job: its public clients take no handler for approval
requests, and can only deny them all or leave them to another model.
"""

import asyncio
import contextlib
import functools
import itertools
import json
import shlex
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from promptkit.compose.prompt_files import SKILL_FILE
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import HostProgram, Needs
from promptkit.evals.harness.sandbox import run_confined
from promptkit.evals.harness.settings import PERMISSIONS, Permissions
from promptkit.evals.harness.trial import ToolFailure, never_started
from promptkit.evals.hosts.codex.config import (
    KEPT_VARIABLES,
    SANDBOX,
    access_to,
    as_codexs_call,
    native_program,
    write_config,
    write_sandbox,
)
from promptkit.evals.hosts.codex.reader import read_codex
from promptkit.evals.hosts.codex.recorded_calls import SCRIPT, TOOLS
from promptkit.evals.hosts.codex.skill_loads import only_shown
from promptkit.evals.hosts.conversation import Conversation
from promptkit.evals.hosts.json_lines import read_lines
from promptkit.evals.hosts.stage import (
    Roles,
    host_environment,
    host_process,
    is_online,
    is_system_prompt,
    name_in_trial,
)
from promptkit.evals.hosts.trial import HostHarness, ProcessTrial, empty_reply
from promptkit.evals.models.wire import stop_problem
from promptkit.evals.shell.syntax import parse
from promptkit.tools import BASH, EDIT, SKILL, WRITE


class AppServer:
    """Requests, and the stream of all that Codex sends unasked."""

    def __init__(
        self, process: asyncio.subprocess.Process, stopped: Callable[[str], PromptkitError]
    ) -> None:
        assert process.stdin
        assert process.stdout
        self._input, self._output = process.stdin, process.stdout
        self._stopped = stopped
        self._ids = itertools.count(1)
        self._unread = deque[dict[str, Any]]()

    async def request(self, method: str, **params: Any) -> Any:
        """The result. Raises if Codex answers with an error."""
        self.send(id=(number := next(self._ids)), method=method, params=params)
        while "method" in (message := await self._read()) or message.get("id") != number:
            self._unread.append(message)
        if "error" in message:
            raise self._stopped(f"it answered {method} with: {message['error'].get('message')}")
        return message["result"]

    async def receive(self) -> dict[str, Any]:
        """The next notification or request of Codex's."""
        return self._unread.popleft() if self._unread else await self._read()

    def send(self, **message: Any) -> None:
        self._input.write(json.dumps(message).encode() + b"\n")

    async def _read(self) -> dict[str, Any]:
        while line := await self._output.readline():
            # A launcher in front of Codex may print something of its own.
            with contextlib.suppress(ValueError):
                if isinstance(message := json.loads(line), dict):
                    return message
        raise self._stopped("")


_FINAL = {
    **dict.fromkeys(("usageLimitExceeded", "apiKeySpendLimitExceeded"), 402),
    **dict.fromkeys(("projectSpendLimitExceeded", "organizationSpendLimitExceeded"), 402),
    "unauthorized": 401,
    "modelNotFound": 404,
}


class CodexTrial(ProcessTrial):
    """One `codex app-server`, with its `exec-server` in the sandbox."""

    program = HostProgram(
        title="Codex",
        command="codex",
        package="@openai/codex",
        project_file="AGENTS.md",
        homes=("CODEX_HOME",),
        oldest="0.177.3",
    )
    # `exec` is the script from which newer models make their calls, each recorded by itself.
    tools = TOOLS | {SCRIPT: "looks"}
    other_project_files = ("AGENTS.override.md",)
    alters = "it cuts the file at 32 KiB"

    _recording: Path | None = None

    async def launch(self, resources: contextlib.AsyncExitStack) -> None:
        await self.install(self.home / "skills")
        job, workspace = self.job, self.folder.workspace
        program = native_program(self.program.find())
        self._roles = Roles(job)
        self._known: set[str] = set()
        """The threads that have had a turn."""
        self._changes: dict[str, list[dict[str, Any]]] = {}
        translate = functools.partial(as_codexs_call, folder=self.folder)
        self._access = access_to(self.open_endpoint(resources, translate))
        self.redactor.add(self._access.secrets())
        write_config(self.home, job, self._access, self._roles)
        write_sandbox(self.home, job, self.folder, program)
        await self._start_server(resources, program)
        account = await self._server.request("account/read")
        if account["requiresOpenaiAuth"] and not account["account"]:
            remedy = "Run `codex login`, or set OPENAI_API_KEY. A login in a keyring is not found."
            raise PromptkitError(Problem("Codex has no login in its auth.json", remedy))
        await self._check_sandbox()
        if job.skills or job.agent.skill:
            await self._hide_other_skills()
        started = await self._server.request(
            "thread/start",
            cwd=str(workspace),
            approvalPolicy="untrusted",
            approvalsReviewer="user",
            # With any more, Codex would trust the workspace, whose .codex/config.toml could then
            # start programs outside the sandbox. Each turn says what is really allowed.
            sandbox="read-only",
            baseInstructions=job.agent.text if is_system_prompt(job) else None,
        )
        thread = started["thread"]
        if [place["environmentId"] for place in thread.get("environments") or ()] != [SANDBOX]:
            message = "Codex did not take promptkit's sandbox, so commands would not be confined"
            raise PromptkitError(Problem(message, f"Use Codex {self.program.oldest}."))
        self._thread, self._recording = thread["id"], Path(thread["path"])

    async def say(self, text: str) -> None:
        said = [{"type": "text", "text": text}]
        network = "enabled" if is_online(self.job) else "restricted"
        policy = {"type": "externalSandbox", "networkAccess": network}
        await self._server.request(
            "turn/start", threadId=self._thread, input=said, sandboxPolicy=policy
        )
        # A subagent may still be at work when the agent has answered.
        working, answer = {self._thread}, ""
        while working:
            message = await self._server.receive()
            method, details = message.get("method"), message.get("params") or {}
            if "id" in message:
                await self._answer(message["id"], str(method), details)
            elif method == "turn/started":
                working.add(details["threadId"])
                self._known.add(details["threadId"])
            elif method == "turn/completed":
                self._check_turn(details["turn"], is_main=details["threadId"] == self._thread)
                working.discard(details["threadId"])
            elif method == "item/completed" and details["threadId"] == self._thread:
                answer = _answer_after(details["item"], answer)
            working |= _subagents_in(details.get("item") or {}) - self._known
            self._note(str(method), details)
        await self._check_sandbox()
        if not answer.strip():
            raise empty_reply()

    def recordings(self) -> list[Path]:
        files = self.home.glob("sessions/*/*/*/*.jsonl")
        return sorted(files, key=lambda file: file != self._recording)

    def read(self, recording: Path) -> Conversation:
        self.redactor.add(self._access.secrets())  # A token may have been renewed.
        return read_codex(read_lines(recording), recording, self.decisions)

    async def _start_server(self, resources: contextlib.AsyncExitStack, program: Path) -> None:
        command, log = [str(program), "app-server"], self.home / "stderr.log"

        def explain(said: str) -> PromptkitError:
            lines = log.read_text("utf-8", "replace").splitlines()
            logged = " ".join(line for line in lines if "PATH aliases" not in line)
            return self.stopped(said or logged)

        variables = host_environment(self.home, "CODEX_", KEPT_VARIABLES)
        variables["CODEX_HOME"] = str(self.home)
        running = host_process(command, variables, log, self.folder.make(), talks=True)
        self._server = AppServer(await resources.enter_async_context(running), explain)
        client, wanted = {"name": "promptkit", "version": "1"}, {"experimentalApi": True}
        await self._server.request("initialize", clientInfo=client, capabilities=wanted)
        self._server.send(method="initialized")

    async def _hide_other_skills(self) -> None:
        """Codex also looks in the user's home, in the workspace, and inside each skill."""
        ours = {self.home / "skills" / s.folder_name / SKILL_FILE for s in self.job.skills.values()}
        found = await self._server.request("skills/list", cwds=[str(self.folder.workspace)])
        for path in (skill["path"] for entry in found["data"] for skill in entry["skills"]):
            if Path(path) not in ours:
                await self._server.request("skills/config/write", path=path, enabled=False)

    def _note(self, method: str, details: dict[str, Any]) -> None:
        if method.startswith(("item/", "turn/", "error")):
            self.clock.touch()
        match method, details:
            case "thread/tokenUsage/updated", {"threadId": thread, "tokenUsage": usage}:
                # The same total is reported again when rate limits change. A script's is zero.
                self.count_step((thread, usage["total"]["totalTokens"] or object()))
            case "item/started", {"item": {"type": "fileChange", "id": item, "changes": changes}}:
                self._changes[item] = changes
            case "item/started", {"item": {"type": "contextCompaction"}}:
                # A summary in place of the conversation would hide what the prompt did.
                problem = stop_problem("model_context_window_exceeded", self.job.max_tokens)
                raise PromptkitError(problem)
            case "thread/environment/disconnected", _:
                raise never_started("Codex lost its connection to it")

    def _check_turn(self, turn: dict[str, Any], *, is_main: bool) -> None:
        """The agent may interrupt a subagent's turn."""
        if error := turn.get("error"):
            cause = error.get("codexErrorInfo")
            facts = next(iter(cause.values())) if isinstance(cause, dict) else {}
            status = facts.get("httpStatusCode") or _FINAL.get(str(cause))
            raise self.model_failure(status, error["message"])
        if turn["status"] != "completed" and is_main:
            raise self.stopped(f"the turn ended as {turn['status']}")

    async def _answer(self, request: int, method: str, details: dict[str, Any]) -> None:
        if method not in (
            "item/commandExecution/requestApproval",
            "item/fileChange/requestApproval",
        ):
            refusal = {"code": -32601, "message": "No one can answer this. Ask in your reply."}
            self._server.send(id=request, error=refusal)
            return
        item, permissions = details["itemId"], await self._permissions(details["threadId"])
        try:
            allowed = self.allows(item, permissions, list(self._uses(details)))
        except ToolFailure:
            self.decisions[item], allowed = "none", False
        self._server.send(id=request, result={"decision": "accept" if allowed else "decline"})

    async def _permissions(self, thread: str) -> Permissions:
        if thread == self._thread:
            return self._roles.main
        found = await self._server.request("thread/read", threadId=thread)
        return self._roles.of_subagent(found["thread"].get("agentRole") or "")

    def _uses(self, request: dict[str, Any]) -> Iterator[tuple[str, str]]:
        """Each tool and subject that the call amounts to. Raises if it would leave the trial."""
        if "command" in request:
            words = shlex.split(request["command"] or "")
            is_script = len(words) == 3 and words[1] in ("-c", "-lc")
            script = words[2] if is_script else request["command"] or ""
            yield from self._skill_uses(script, request.get("cwd") or "") or [(BASH, script)]
            return
        if request["itemId"] not in self._changes:
            raise self.stopped("it asked about a change that it had not announced")
        for change in self._changes[request["itemId"]]:
            tool = WRITE if change["kind"]["type"] == "add" else EDIT
            for path in filter(None, (change["path"], change["kind"].get("move_path"))):
                yield tool, name_in_trial(path, self.folder)

    def _skill_uses(self, script: str, cwd: str) -> list[tuple[str, str]]:
        """A command that only shows files of installed skills is how Codex loads them."""
        if (top := self.folder.skills) is None:
            return []
        paths = [*map(Path, only_shown(parse(script, cwd)))]
        if not all(top in path.parents for path in paths):
            return []
        return [(SKILL, path.relative_to(top).parts[0]) for path in paths]

    async def _check_sandbox(self) -> None:
        try:
            await self._server.request("environment/info", environmentId=SANDBOX)
        except PromptkitError as error:
            # If the sandbox itself is at fault, this raises with its words, which Codex drops.
            await run_confined("true", self.job.shell, self.folder)
            raise never_started(error.problems[0].message) from None


class CodexHarness(HostHarness):
    """Needs a sandbox even for a trial that runs no command."""

    trial = CodexTrial
    needs = Needs(model="any provider", host=trial.program)
    applies = PERMISSIONS | {"effort"}


def _subagents_in(item: dict[str, Any]) -> set[str]:
    """The threads that the item has spawned. Their first turn may begin a little later."""
    if item.get("type") == "subAgentActivity" and item["kind"] == "started":
        return {item["agentThreadId"]}
    return set(item["receiverThreadIds"]) if item.get("tool") == "spawnAgent" else set()


def _answer_after(item: dict[str, Any], so_far: str) -> str:
    """What the agent has said since its last call."""
    if item["type"] in ("agentMessage", "plan"):
        return so_far + str(item.get("text"))
    return so_far if item["type"] in ("reasoning", "subAgentActivity") else ""
