"""The tools of the builtin harness: its own, and those of a profile's `tool_schemas`."""

import asyncio
import itertools
import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from promptkit.cases.case import find_result
from promptkit.cases.config import Toolbox
from promptkit.cases.json_schemas import schema_objection
from promptkit.cases.matching import is_found, pattern_mistake
from promptkit.compose.layout import EVALS
from promptkit.compose.tools import tool_name
from promptkit.errors import Problem, PromptkitError, listing, missing_extra, plural, raise_errors
from promptkit.evals.blocking import in_thread
from promptkit.evals.harness.base import Agent, Job
from promptkit.evals.harness.sandbox import MAX_OUTPUT
from promptkit.evals.harness.settings import Permissions
from promptkit.evals.harness.trial import WORKSPACE, ToolFailure, TrialFolder
from promptkit.evals.models.chat import Call, Tool
from promptkit.evals.models.wire import Offer
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import Transcript
from promptkit.files.text import sha256, split_lines
from promptkit.tools import Kind

if TYPE_CHECKING:
    from promptkit.evals.harness.mcp_servers import Connection

_TYPES = {str: "string", int: "integer", bool: "boolean"}

_MAX_FILE_BYTES = 16 * 2**20
_MAX_LINES = 2_000
_MAX_LINE = 2_000
_MAX_NAMES = 200
_MAX_ALTERNATIVES = 64
_MAX_MATCHES = 100
_MAX_MATCH = 250
_SEARCH_SECONDS = 10


def _tool(name: str, about: str, required: int, /, **arguments: tuple[type, str]) -> Tool:
    """The first `required` of `arguments` are required."""
    properties = {key: {"type": _TYPES[t], "description": d} for key, (t, d) in arguments.items()}
    schema = {"type": "object", "properties": properties, "required": list(arguments)[:required]}
    return Tool(name, about, schema)


_FILE = (str, f"Relative to the workspace, {WORKSPACE}")
_FOLDER = (str, "By default, the workspace")

TOOLS = {
    tool.name: tool
    for tool in (
        _tool(
            "read",
            "Read a text file, with line numbers.",
            1,
            filePath=_FILE,
            offset=(int, "The first line, from 1"),
            limit=(int, "How many lines"),
        ),
        _tool(
            "write",
            "Create a file, or replace all of one.",
            2,
            filePath=_FILE,
            content=(str, "The whole text"),
        ),
        _tool(
            "edit",
            "Replace exact text in a file.",
            3,
            filePath=_FILE,
            oldString=(str, "Must occur once, unless replaceAll is set"),
            newString=(str, "What takes its place"),
            replaceAll=(bool, "Replace every occurrence"),
        ),
        _tool("glob", "Find files by name.", 1, pattern=(str, "Such as **/*.sql"), path=_FOLDER),
        _tool(
            "grep",
            "Find lines in files.",
            1,
            pattern=(str, "A regular expression"),
            path=_FOLDER,
            include=(str, "Only files like this, such as *.py"),
        ),
        _tool("list", "List the files below a folder.", 0, path=_FOLDER),
        _tool(
            "bash",
            "Run a shell command in the workspace. Nothing keeps running after it.",
            1,
            command=(str, "The command"),
            description=(str, "What it is for"),
            timeout=(int, "In milliseconds"),
        ),
        _tool(
            "task",
            "Hand work to a subagent, which sees only this prompt, and get its final reply.",
            2,
            prompt=(str, "The whole task"),
            subagent_type=(str, "The subagent's name, or general"),
            description=(str, "A few words on the task"),
        ),
    )
}


def checked_arguments(tool: Tool, sent: Any) -> dict[str, Any]:
    """The arguments that the tool knows. Raises with what to tell the model."""
    if not isinstance(sent, dict):
        raise ToolFailure(f"The arguments are not a JSON object: {str(sent)[:200]}")
    schema = tool.parameters
    arguments = {key: sent[key] for key in schema["properties"] if sent.get(key) is not None}
    if missing := [key for key in schema["required"] if key not in arguments]:
        raise ToolFailure(f"{tool.name} needs {' and '.join(missing)}.")
    for key, value in arguments.items():
        if _TYPES.get(type(value)) != (wanted := schema["properties"][key]["type"]):
            raise ToolFailure(f"{key} must be of type {wanted}.")
    return arguments


async def use_file_tool(
    tool: str, path: Path, arguments: dict[str, Any], folder: TrialFolder
) -> str:
    """The tool's output. `path` is its `filePath` or `path`, resolved."""
    name = folder.name(path)
    if tool != "write" and not path.exists():
        raise ToolFailure(f"{name} does not exist.")
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise ToolFailure(f"{name} is not a regular file.")
    match tool:
        case "write":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(arguments["content"].encode())
            return f"Wrote {name}."
        case "edit":
            path.write_bytes(_edited(_text(path, name), arguments).encode(errors="surrogateescape"))
            return f"Edited {name}."
        case "read" if path.is_file():
            return _numbered(_text(path, name), arguments)
        case "grep":
            files = [path] if path.is_file() else _find(path, arguments.get("include"), folder)
            return await in_thread(lambda: _search(arguments["pattern"], files, folder))
        case _:
            found = _find(path, arguments.get("pattern"), folder)
            names = [folder.name(f) if tool == "glob" else str(f.relative_to(path)) for f in found]
            more = [f"({len(names) - _MAX_NAMES} more)"] if len(names) > _MAX_NAMES else []
            return "\n".join(names[:_MAX_NAMES] + more) or "No files found."


def _text(path: Path, name: str) -> str:
    if path.stat().st_size > _MAX_FILE_BYTES or b"\0" in (data := path.read_bytes()):
        raise ToolFailure(f"{name} is binary, or over {_MAX_FILE_BYTES >> 20} MiB.")
    return data.decode(errors="surrogateescape")


def _numbered(text: str, arguments: dict[str, Any]) -> str:
    lines = split_lines(text)
    first = max(arguments.get("offset", 1), 1)
    if first > max(len(lines), 1):
        raise ToolFailure(f"Offset {first} is past the end: the file has {len(lines)} lines.")
    shown, size = [], 0
    for number, line in enumerate(lines[first - 1 :][: arguments.get("limit", _MAX_LINES)], first):
        shown.append(f"{number}: {line.rstrip()[:_MAX_LINE]}")
        if (size := size + len(shown[-1])) > 2 * MAX_OUTPUT:
            break
    if (following := first + len(shown)) <= len(lines):
        shown.append(f"(There are {len(lines)} lines. Read on with offset {following}.)")
    return "\n".join(shown) or f"(The file has {len(lines)} lines.)"


def _edited(text: str, arguments: dict[str, Any]) -> str:
    old, new = arguments["oldString"], arguments["newString"]
    if "\r\n" in text and old not in text:
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
    times = text.count(old) if old else 0
    if times == 0:
        raise ToolFailure("oldString is not in the file.")
    if times > 1 and not arguments.get("replaceAll"):
        raise ToolFailure(f"oldString occurs {times} times. Give more of it, or set replaceAll.")
    if len(text) + times * len(new) > _MAX_FILE_BYTES:
        raise ToolFailure(f"The file would be over {_MAX_FILE_BYTES >> 20} MiB.")
    return text.replace(old, new)


def _find(base: Path, pattern: str | None, folder: TrialFolder) -> list[Path]:
    """The files that match, shallowest first. A pattern without a slash matches at any depth."""
    pattern = (pattern or "*").removeprefix(f"{WORKSPACE}/")
    if pattern.startswith("/") or ".." in pattern.replace(",", "/").replace("{", "/").split("/"):
        raise ToolFailure("Give the folder as `path`, and a pattern that stays below it.")
    pattern = re.sub(r"(?:^|(?<=/))\*\*$", "**/*", pattern if "/" in pattern else f"**/{pattern}")
    found = {
        file
        for alternative in _alternatives(pattern)
        for file in base.glob(alternative)
        if ".git" not in file.relative_to(base).parts and folder.holds(file) and file.is_file()
    }
    return sorted(found, key=lambda file: (len(file.parts), file))


def _alternatives(pattern: str) -> Iterator[str]:
    """`*.{a,b}` as `*.a` and `*.b`, which pathlib does not do."""
    patterns = [pattern]
    while patterns:
        if len(patterns) > _MAX_ALTERNATIVES or pattern.count("{") > 4:
            raise ToolFailure("The pattern has too many alternatives.")
        if braces := re.search(r"\{([^{}]*)\}", current := patterns.pop()):
            start, end = current[: braces.start()], current[braces.end() :]
            patterns += [start + option + end for option in braces[1].split(",")]
        else:
            yield current


def _search(pattern: str, files: list[Path], folder: TrialFolder) -> str:
    if mistake := pattern_mistake(pattern):
        raise ToolFailure(f"Cannot search: {mistake}")
    try:
        found = list(itertools.islice(_matches(pattern, files, folder), _MAX_MATCHES + 1))
    except (PromptkitError, TimeoutError):
        raise ToolFailure("The search took too long. Use a simpler pattern.") from None
    more = ["(There are more matches.)"] * (len(found) > _MAX_MATCHES)
    return "\n".join(found[:_MAX_MATCHES] + more) or "No matches."


def _matches(pattern: str, files: list[Path], folder: TrialFolder) -> Iterator[str]:
    deadline = time.monotonic() + _SEARCH_SECONDS
    for path in files:
        with path.open(encoding="utf-8", errors="replace") as file:
            for number, line in enumerate(itertools.takewhile(lambda t: "\0" not in t, file), 1):
                if time.monotonic() > deadline:
                    raise TimeoutError
                if is_found(pattern, line):
                    yield f"{folder.name(path)}:{number}: {line.rstrip()[:_MAX_MATCH]}"


def own_tools(agent: Agent) -> dict[str, Tool]:
    """The functions among the agent's `tool_schemas`, by name."""
    options, tools = agent.tools.options(), {}
    withheld = _withheld_options(agent)
    for tool in agent.tools.tools().anthropic():
        if "input_schema" in tool:
            name, schema = tool["name"], tool["input_schema"]
            sent = {key: value for key, value in options[name].items() if key not in withheld}
            tools[name] = Tool(name, tool.get("description", ""), schema, sent)
    return tools


def builtin_tools(agent: Agent, toolbox: Toolbox) -> dict[str, Tool]:
    """All of them, or for an agent with tools of its own, those that eval.yaml adds."""
    if not agent.tools.sha256:
        return TOOLS
    own = own_tools(agent)
    return {
        name: tool for name, tool in TOOLS.items() if name in toolbox.builtin and name not in own
    }


def unsent(agent: Agent) -> Iterator[tuple[str, str]]:
    """What of its `tool_schemas` does not reach the model, and why."""
    for tool in agent.tools.tools().anthropic():
        if "input_schema" not in tool:
            yield f"tool_schemas.{tool_name(tool)}", "a provider's built-in tool is not offered"
    withheld = _withheld_options(agent)
    for name, options in agent.tools.options().items():
        for key in (key for key in withheld if key in options):
            yield f"tool_schemas.{name}.{key}", "it needs a built-in tool that is not offered"


def offered_sha256(agent: Agent, transcript: Transcript) -> str:
    """A hash of what the builtin harness sent of the agent's own tools in that trial."""
    permissions = Permissions(agent.settings)
    tools = [
        tool._replace(
            options={
                key: value
                for key, value in tool.options.items()
                if f"tool_schemas.{name}.{key}" not in transcript.not_applied
            }
        )
        for name, tool in own_tools(agent).items()
        if permissions.offers(name)
    ]
    sent = Offer(tools).tools({key for tool in tools for key in tool.options})
    # A file of tools takes the builtin ones away, even if none of its own is offered.
    return sha256(json.dumps([bool(agent.tools.sha256), sent]))


def _withheld_options(agent: Agent) -> tuple[str, ...]:
    """These would hide a tool behind the provider's tool search or code execution."""
    has_built_in = len(agent.tools.options()) < len(agent.tools.tools())
    return ("defer_loading", "allowed_callers") if has_built_in else ()


class ToolAnswers:
    """Answers calls from a test's canned results, then eval.yaml's, then the MCP servers."""

    def __init__(self, resources: AsyncExitStack, redactor: Redactor) -> None:
        """The servers are stopped when `resources` is closed."""
        self._resources = resources
        self._redactor = redactor
        self._connections: list[Connection] | None = None
        self._servers: dict[str, list[Connection]] = {}
        self._read_only: set[str] = set()

    async def prepare(self, agent: Agent, jobs: Sequence[Job]) -> None:
        """Start the servers, once. Raises if in one of the jobs nothing answers some tool."""
        permissions = Permissions(agent.settings)
        tools = [tool for tool in own_tools(agent).values() if permissions.offers(tool.name)]
        if not tools:
            return
        await self._start(jobs[0].toolbox)
        raise_errors(problem for tool in tools for problem in self._problems(tool.name, jobs))

    def kind(self, tool: str, toolbox: Toolbox) -> Kind:
        is_read_only = tool in self._read_only or tool.lower() in toolbox.read_only
        return "looks" if is_read_only else "writes"

    async def answer(self, job: Job, tool: Tool, call: Call) -> str:
        """The call's output. Raises `ToolFailure` with what to tell the model if it failed."""
        if not isinstance(call.arguments, dict):
            raise ToolFailure(f"The arguments are not a JSON object: {str(call.arguments)[:200]}")
        # Providers take schemas that a validator does not.
        with suppress(PromptkitError):
            if objection := schema_objection(json.dumps(tool.parameters), call.arguments):
                raise ToolFailure(f"The input {objection}")
        if canned := find_result(job.canned, tool.name, call.arguments):
            text, failed = canned.text, canned.failed
        elif servers := self._servers.get(tool.name):
            text, failed = await servers[0].call(tool.name, call.arguments)
        else:
            message = f"no canned result fits {tool.name}({subject_of(call.arguments)[:200]})"
            raise PromptkitError(Problem(message, "End its list with an entry without `when`."))
        if failed:
            raise ToolFailure(text or "The call failed.")
        return text or "(No output.)"

    async def _start(self, toolbox: Toolbox) -> None:
        if self._connections is None:
            self._connections = list(self._connect(toolbox))
        await asyncio.gather(*(connection.ready() for connection in self._connections))
        if not self._servers:
            for connection in self._connections:
                for tool in connection.tools:
                    self._servers.setdefault(tool.name, []).append(connection)
                    if tool.annotations and tool.annotations.read_only_hint:
                        self._read_only.add(tool.name)

    def _connect(self, toolbox: Toolbox) -> Iterator["Connection"]:
        if not (toolbox.servers and toolbox.files):
            return
        try:
            from promptkit.evals.harness.mcp_servers import Connection
        except ImportError:
            raise missing_extra("evals", "`mcp_servers`") from None
        root = self._resources.enter_context(toolbox.files.on_disk())
        for server in toolbox.servers:
            connection = Connection(server, root / EVALS, self._redactor)
            self._resources.push_async_callback(connection.stop)
            yield connection

    def _problems(self, tool: str, jobs: Sequence[Job]) -> Iterator[Problem]:
        servers = self._servers.get(tool, [])
        if len(servers) > 1:
            message = f"the MCP servers {listing(s.name for s in servers)} each have a tool {tool}"
            yield Problem(message, "Keep one of them in eval.yaml, or rename its tool.")
        files = {
            job.case.file
            for job in jobs
            if not servers and not any(c.is_for(tool) for c in job.canned)
        }
        if files:
            others = f", here and in {plural(len(files) - 1, 'other test')}" * (len(files) > 1)
            remedy = (
                "Add `toolResults` to the test, or `tool_results` or `mcp_servers` to eval.yaml."
            )
            if self._servers:
                remedy += f" The servers have {listing(sorted(self._servers))}."
            yield Problem(f"nothing answers the tool {tool}{others}", remedy, file=min(files))


def subject_of(arguments: Any) -> str:
    """What permission rules and approval patterns match, for a tool of the user's."""
    return json.dumps(arguments, ensure_ascii=False)
