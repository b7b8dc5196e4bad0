"""A profile's `tool_schemas` in the builtin harness: what is offered, and who answers."""

import asyncio
import json
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Any

from promptkit.cases.case import find_result
from promptkit.cases.config import Toolbox
from promptkit.cases.json_schemas import schema_objection
from promptkit.compose.layout import EVALS
from promptkit.compose.tools import tool_name
from promptkit.errors import Problem, PromptkitError, listing, missing_extra, plural, raise_errors
from promptkit.evals.harness.base import Agent, Job
from promptkit.evals.harness.builtin_tools import TOOLS
from promptkit.evals.harness.permissions import Permissions
from promptkit.evals.harness.trial_folder import ToolFailure
from promptkit.evals.models.chat import Call, Tool
from promptkit.evals.models.offering import Offer
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import Transcript
from promptkit.files.text import sha256
from promptkit.tools import Kind

if TYPE_CHECKING:
    from promptkit.evals.harness.mcp_servers import Connection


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
        results = (*job.case.tool_results, *job.toolbox.results)
        if canned := find_result(results, tool.name, call.arguments):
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
            if not servers
            and not any(c.tool == tool.lower() for c in job.case.tool_results + job.toolbox.results)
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
