"""What the calls in a Codex session did, under OpenCode's names.

Codex records a call up to three times: the model's request, the output that the model got, and an
item with the outcome as fields. Early releases keep no items. Today's models make their calls from
inside a script, and then the item is the only record.
"""

import re
import shlex
from collections.abc import Iterable
from pathlib import PureWindowsPath
from typing import Any, NamedTuple
from urllib.parse import unquote

from promptkit.evals.hosts.conversation import read_answer
from promptkit.evals.hosts.json_objects import JsonObject, lenient_object
from promptkit.evals.transcript import recordable
from promptkit.tools import (
    BASH,
    EDIT,
    QUESTION,
    TASK,
    WRITE,
    given_paths,
    kinds_of,
    recorded_name,
    traits,
)

SCRIPT = "exec"
"""The tool that runs a script, from which the other tools are called."""
TOOLS = kinds_of(BASH, WRITE, EDIT, TASK, "todowrite", "websearch")
"""Codex's own tools. It has none to read or search files: it runs commands for that."""

_SHELL_TOOLS = ("shell", "local_shell", "container.exec")
_TASK_TOOLS = ("spawn_agent", "followup_task", "send_input")
# Codex's own, which change nothing. Their names are too common to mean that for every agent.
_INERT_TOOLS = (
    *("wait", "sleep", "send_message", "interrupt_agent", "list_agent_models"),
    *("list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource"),
)
_POWERSHELLS = ("powershell", "pwsh")
_SHELLS = ("sh", "bash", "zsh", "dash", *_POWERSHELLS)
_STATUSES = {"completed": "ok", "failed": "failed", "declined": "denied"}
_ITEM_TOOLS = {"WebSearch": "websearch", "ImageView": "view_image"}

# Where there is no item, only these words tell how a call went.
_REJECTED = re.compile(
    r"(?:exec command|patch) rejected by user|user (?:rejected|cancelled) MCP tool call"
    r"|exec_command failed.*Rejected\(\W+rejected by user"
)
_RULED_OUT = re.compile(r"patch rejected: |exec_command failed.*Rejected\(|approval policy is ")
_FAILED = re.compile(
    r"unsupported |failed to parse function|\w+ (?:verification )?failed|Script failed"
    r"|(?:Wall time: .*\n)?aborted"
)
_EXIT_CODE = re.compile(r"(?m)^(?:Exit code:|Process exited with code) (-?\d{1,9})$")
_RUNNING = re.compile(r"(?m)^Process running with session ID (\d+)$")
_HEADER = re.compile(r"(?ms)\A(?:Command|Chunk ID|Exit code|Wall time): .*?^Output:\n?")
_SCRIPTED_CALL = re.compile(r"\btools\s*(?:\.\s*(\w+)|\[)")
_TYPES_KEYS = re.compile(r"""\bchars["']?\s*[,:}](?!\s*(?:""|''))""")


class CodexCall(NamedTuple):
    """What `EventLog.tool_call` takes."""

    tool: str
    arguments: dict[str, Any]
    paths: list[str]
    fields: dict[str, Any]


def name_of(request: JsonObject) -> str:
    name = request.text("name") or (request.text("type") or "").removesuffix("_call")
    namespace = request.text("namespace") or ""
    return f"{namespace.rstrip('_')}__{name}" if namespace.startswith("mcp__") else name


def is_task(request: JsonObject) -> bool:
    return name_of(request) in _TASK_TOOLS


def arguments_of(request: JsonObject) -> JsonObject:
    """A model may send anything, so what is not an object is kept as `input`."""
    sent: Any = next(
        (request.data[k] for k in ("arguments", "input", "action") if k in request.data), {}
    )
    parsed = (
        lenient_object(sent).data if isinstance(sent, str) and "arguments" in request.data else {}
    )
    data = sent if isinstance(sent, dict) else parsed or ({"input": sent} if sent != "{}" else {})
    return JsonObject(recordable(data), strict=False)


def output_text(output: JsonObject) -> str:
    body = output.data.get("output")
    if isinstance(body, str):
        return body
    parts = output.lenient().records("output")
    return "\n".join(part.text("text") or f"({part.text('type')})" for part in parts)


def running_session(output: str) -> str | None:
    """The id under which a command that has not ended can be polled."""
    running = _RUNNING.search(_header(output))
    return running[1] if running else None


def read_call(request: JsonObject, outputs: list[str], item: JsonObject | None) -> CodexCall:
    """`outputs` are that of the call, and those of the polls that followed if it ran on."""
    name, sent = name_of(request), arguments_of(request)
    tool = TASK if is_task(request) else BASH if name in _SHELL_TOOLS else recorded_name(name)
    arguments, fields = sent.data, _outcome(tool, outputs)
    if tool == BASH:
        command, shell = _command(sent.data.get("cmd") or sent.data.get("command"))
        arguments = {"command": command} | _workdir(sent.text("workdir"))
        fields |= shell or _shell(sent.text("shell") or "")
    elif tool == WRITE:
        arguments = {"patchText": sent.text("input") or sent.text("patch") or ""}
    elif tool == TASK:
        arguments = {"prompt": sent.text("message"), "subagent_type": sent.text("agent_type")}
    elif tool == QUESTION and outputs:
        given = lenient_object(outputs[0])["answers"]
        fields["answers"] = tuple(
            answer
            for question in sent.records("questions")
            for chosen in [given[question.text("id") or ""].texts("answers")]
            for answer in read_answer(question, [c.removeprefix("user_note: ") for c in chosen])
        )
    elif tool == "web_search":
        tool, fields = "websearch", {"status": "ok"}
    elif tool in _INERT_TOOLS:
        fields["read_only"] = True
    paths = given_paths("apply_patch", arguments) if tool == WRITE else []
    if done := item and read_item(item):
        if done.tool == WRITE and tool == BASH:
            # Codex itself applies a patch that is given as a command.
            return done._replace(arguments={"patchText": arguments["command"]})
        if fields["status"] == "denied":
            return CodexCall(tool, arguments, paths, done.fields | fields)
        return CodexCall(tool, arguments, done.paths or paths, fields | done.fields)
    return CodexCall(tool, arguments, paths, fields)


def read_item(item: JsonObject) -> CodexCall | None:
    """The call that an item records, if it records one of the agent's."""
    kind = item.text("type") or ""
    fields: dict[str, Any] = {"status": _STATUSES.get(item.text("status") or "", "unknown")}
    if fields["status"] == "denied":
        fields["permission"] = "denied"
    if kind == "CommandExecution" and item.text("source") != "user_shell":
        command, shell = _command(item.data.get("command"))
        fields |= shell | {"output": item.text("aggregated_output") or ""}
        if fields["status"] != "denied":
            fields["exit_code"] = item.number("exit_code")
        folder = unquote(re.sub(r"\Afile://(?:/(?=[A-Za-z]:))?", "", item.text("cwd") or ""))
        return CodexCall(BASH, {"command": command} | _workdir(folder), [], fields)
    if kind == "FileChange":
        changes = {path: item["changes"][path] for path in item["changes"].data}
        moved = filter(None, (change.text("move_path") for change in changes.values()))
        fields["output"] = item.text("stdout") or item.text("stderr") or ""
        return CodexCall(WRITE, {"patchText": _as_patch(changes)}, [*changes, *moved], fields)
    if kind in ("McpToolCall", "DynamicToolCall"):
        server, error = item.text("server"), item["error"].text("message")
        texts = (part.text("text") or "" for part in item["result"].records("content"))
        if output := error or "\n".join(texts):
            fields["output"] = output
        if isinstance(hint := item.data.get("readOnlyHint"), bool):
            fields["read_only"] = hint
        if _REJECTED.match(error or ""):
            fields |= {"status": "denied", "permission": "denied"}
        tool = f"mcp__{server}__{item.text('tool')}" if server else str(item.text("tool"))
        return CodexCall(tool.lower(), recordable(item["arguments"].data), [], fields)
    if kind == "CollabAgentToolCall" and item.text("tool") in _TASK_TOOLS:
        return CodexCall(TASK, {"prompt": item.text("prompt")}, [], fields)
    if kind in _ITEM_TOOLS:
        arguments = {key: item.data[key] for key in ("query", "path") if item.text(key)}
        return CodexCall(_ITEM_TOOLS[kind], arguments, [], {"status": "ok"})
    return None


def subagent_of(request: JsonObject, outputs: list[str], item: JsonObject | None) -> str | None:
    """The id of the session that a `task` call started or resumed."""
    if item:
        return next(iter(item.texts("receiver_thread_ids")), item.text("agent_thread_id"))
    return lenient_object("".join(outputs)).text("agent_id") or arguments_of(request).text("id")


def read_script(script: str, output: str, made: list[CodexCall]) -> tuple[list[CodexCall], bool]:
    """A script's calls, and whether they account for each in its text that may change something.

    `made` are those that have items. The error that ended the script may tell of one more.
    """
    error = output.partition("\nScript error:\n")[2] if output.startswith("Script failed") else ""
    if error.startswith("SyntaxError") and not made:
        return [], True
    if error.startswith("apply_patch verification failed"):
        # A patch that does not apply has no item, and stands in the script as a string.
        arguments = {"patchText": script.replace("\\n", "\n")}
        fields = {"status": "failed", "output": error}
        made = [*made, CodexCall(WRITE, arguments, given_paths("apply_patch", arguments), fields)]
    elif made and _RULED_OUT.match(error):
        last = made[-1].fields
        if last["status"] == "failed" and last.get("exit_code") is None:
            last.update(status="denied", permission="none", output=error)
    inert = _INERT_TOOLS if _TYPES_KEYS.search(script) else (*_INERT_TOOLS, "write_stdin")
    written = [name for name in _SCRIPTED_CALL.findall(script) if name not in inert]
    return made, _acting(call.tool for call in made) >= _acting(written)


def _acting(tools: Iterable[str]) -> int:
    return sum(traits(tool).kind != "looks" for tool in tools)


def _outcome(tool: str, outputs: list[str]) -> dict[str, Any]:
    if not outputs:
        return {"status": "unknown"}
    text = "".join(_HEADER.sub("", output, count=1) for output in outputs)
    code = _EXIT_CODE.search(_header(outputs[-1]))
    exit_code = int(code[1]) if code else None
    if tool in (BASH, WRITE) and (early := lenient_object(outputs[-1]))["metadata"].data:
        text, exit_code = early.text("output") or "", early["metadata"].number("exit_code")
    if exit_code is not None:
        status = "failed" if exit_code else "ok"
        return {"status": status, "output": text, "exit_code": exit_code if tool == BASH else None}
    if running_session(outputs[-1]):
        return {"status": "unknown", "output": text}
    if _REJECTED.match(text):
        return {"status": "denied", "permission": "denied", "output": text}
    if _RULED_OUT.match(text):
        return {"status": "denied", "permission": "none", "output": text}
    unsure = "unknown" if tool == BASH else "ok"
    return {"status": "failed" if _FAILED.match(outputs[-1]) else unsure, "output": text}


def _header(output: str) -> str:
    """What Codex wrote above the command's own output."""
    return header[0] if (header := _HEADER.match(output)) else ""


def _command(sent: object) -> tuple[str, dict[str, str]]:
    """A command as a script, and its `shell` if that is known and not POSIX."""
    if not isinstance(sent, list):
        return str(sent or ""), {}
    words = [str(word) for word in sent]
    if (
        len(words) > 2
        and _program(words[0]) in _SHELLS
        and words[-2].lower() in ("-c", "-lc", "-command")
    ):
        return words[-1], _shell(words[0])
    return shlex.join(words), {}


def _shell(program: str) -> dict[str, str]:
    if _program(program) not in _SHELLS:
        return {}
    return {"shell": "powershell" if _program(program) in _POWERSHELLS else "posix"}


def _program(path: str) -> str:
    return PureWindowsPath(path).stem.lower()


def _workdir(folder: str | None) -> dict[str, str]:
    return {"workdir": folder} if folder else {}


def _as_patch(changes: dict[str, JsonObject]) -> str:
    """The changes in the form in which a model writes them."""
    lines = ["*** Begin Patch"]
    for path, change in changes.items():
        kind = change.text("type") or "update"
        lines.append(f"*** {kind.capitalize()} File: {path}")
        if target := change.text("move_path"):
            lines.append(f"*** Move to: {target}")
        if kind == "add":
            lines += (f"+{line}" for line in (change.text("content") or "").splitlines())
        lines += (change.text("unified_diff") or "").splitlines()
    return "\n".join([*lines, "*** End Patch\n"])
