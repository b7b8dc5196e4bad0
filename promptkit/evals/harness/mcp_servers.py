"""The MCP servers of eval.yaml, through the official SDK."""

import asyncio
import json
import logging
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AsyncExitStack
from contextvars import ContextVar
from pathlib import Path
from typing import TextIO

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types import INVALID_PARAMS, PARSE_ERROR, CallToolResult, TextContent, Tool

from promptkit.cases.config import McpServer
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.supervisor import supervised
from promptkit.evals.harness.trial import Outage
from promptkit.evals.models.chat import ModelUnavailable
from promptkit.evals.secrets import Redactor

START_SECONDS = 120

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_LOG_SHOWN = 400
_EXIT_SECONDS = 1
_MESSAGE_TYPES = ("application/json", "text/event-stream")
# Errors in the form of an answer that the SDK makes itself, or that a proxy passes on.
_NO_ANSWER = re.compile(
    r"SSE stream |Connection closed|Request timed out"
    r"|(Elicitation|Sampling|List roots) not supported"
)

_responses: ContextVar[list[httpx2.Response]] = ContextVar("responses")
"""Those to the call that is under way. The SDK sends a request in its caller's context."""

# Else Python prints the SDK's traceback for each line, such as a banner, that is no message.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())


class Connection:
    """One server, which starts at once and runs until `stop`. Trials share it."""

    def __init__(self, server: McpServer, folder: Path, redactor: Redactor) -> None:
        self.name = server.name
        self.tools: Sequence[Tool] = ()
        self._server = server
        self._folder = folder
        self._redactor = redactor
        self._log: TextIO | None = None
        self._ready = asyncio.Event()
        self._stopping = asyncio.Event()
        # The SDK must be entered and left by one task, and cancels that task when it fails.
        self._serving = asyncio.create_task(self._serve())
        self._failure: PromptkitError | None = None

    async def ready(self) -> None:
        """Wait until it has listed its tools. Raises if it did not start."""
        await self._ready.wait()
        if self._failure:
            raise self._failure

    async def call(self, tool: str, arguments: dict[str, object]) -> tuple[str, bool]:
        """The output, and whether the call failed. Raises if the server gives no answer."""
        responses: list[httpx2.Response] = []
        _responses.set(responses)
        try:
            return _answer(await self._client.call_tool(tool, arguments), tool)
        except PromptkitError:
            raise
        except Exception as error:  # noqa: BLE001 - the SDK lets its transports' errors through
            response = responses[-1] if responses else None
            if isinstance(error, MCPError) and _is_answer(error, response):
                return error.message, True
            status = f" (HTTP {response.status_code})" if response and response.is_error else ""
            problem = self._problem(f"did not answer {tool}{status}", error)
            raise (ModelUnavailable if self._is_gone(error) else Outage)(problem) from None

    def _is_gone(self, error: Exception) -> bool:
        """Whether no later call can be answered either."""
        if self._serving.done() or isinstance(error, SessionNotFoundError):
            return True
        if self._server.url:
            return isinstance(error.__cause__, httpx2.ConnectError)
        return isinstance(error, ConnectionClosedError)

    async def stop(self) -> None:
        self._stopping.set()
        if not self._ready.is_set():
            self._serving.cancel()
        await asyncio.wait([self._serving])

    async def _serve(self) -> None:
        async with AsyncExitStack() as kept:
            self._log = kept.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
            try:
                async with asyncio.timeout(START_SECONDS) as starting:
                    async with await self._connect(self._log, kept) as self._client:
                        self.tools = await self._list_tools()
                        starting.reschedule(None)
                        self._ready.set()
                        await self._stopping.wait()
            except PromptkitError as error:
                self._failure = error
            except Exception as error:  # noqa: BLE001 - as in `call`
                what = "stopped" if self._ready.is_set() else "did not start"
                self._failure = PromptkitError(self._problem(what, error))
            finally:
                self._log = None
                self._ready.set()

    async def _connect(self, log: TextIO, kept: AsyncExitStack) -> Client:
        server = self._server
        if server.url:
            headers = {name: self._expanded(value) for name, value in server.headers}
            http = httpx2.AsyncClient(
                headers=headers, timeout=None, event_hooks={"response": [_note]}
            )
            await kept.enter_async_context(http)
            url = self._expanded(server.url)
            return Client(
                streamable_http_client(url, http_client=http, keep_open_on_network_error=True)
            )
        program, *arguments = map(self._expanded, server.command)
        command = [sys.executable if program == "python" else program, *arguments]
        program, *arguments = supervised(command, patience=_EXIT_SECONDS)
        parameters = StdioServerParameters(
            command=program,
            args=arguments,
            env={name: self._expanded(value) for name, value in server.env},
            cwd=self._folder if self._folder.is_dir() else None,
        )
        return Client(stdio_client(parameters, errlog=log))

    async def _list_tools(self) -> list[Tool]:
        page = await self._client.list_tools()
        tools = list(page.tools)
        while page.next_cursor:
            page = await self._client.list_tools(cursor=page.next_cursor)
            tools += page.tools
        return tools

    def _expanded(self, text: str) -> str:
        def value(found: re.Match[str]) -> str:
            if (given := os.environ.get(found[1]) or found[2]) is None:
                message = f"the MCP server {self.name} needs the variable {found[1]}"
                raise PromptkitError(Problem(message, f"Set it, or write ${{{found[1]}:-VALUE}}."))
            return given

        return _VARIABLE.sub(value, text)

    def _problem(self, what: str, error: BaseException) -> Problem:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        silent = isinstance(error, TimeoutError)
        reason = f"it was silent for {START_SECONDS} s" if silent else str(error) or repr(error)
        if self._log:
            self._log.seek(0)
            if said := " ".join(self._redactor.text(self._log.read()).split())[-_LOG_SHOWN:]:
                reason += f"; its last output: {said}"
        remedy = "Check its entry under `mcp_servers` in eval.yaml. A command runs in evals/."
        return Problem(self._redactor.text(f"the MCP server {self.name} {what}: {reason}"), remedy)


async def _note(response: httpx2.Response) -> None:
    _responses.get([]).append(response)


def _is_answer(error: MCPError, response: httpx2.Response | None) -> bool:
    """Whether the server said this of the call. The SDK reports other failures in the same form."""
    if type(error) is not MCPError or error.code == PARSE_ERROR or _NO_ANSWER.match(error.message):
        return False
    if response is None:
        return True
    if response.status_code == 400:
        return error.code == INVALID_PARAMS
    is_message = response.headers.get("content-type", "").lower().startswith(_MESSAGE_TYPES)
    return response.status_code == 200 and is_message


def _answer(result: CallToolResult, tool: str) -> tuple[str, bool]:
    texts = []
    for block in result.content:
        text = getattr(getattr(block, "resource", None), "text", None)
        if isinstance(block, TextContent):
            text = block.text
        elif block.type == "resource_link":
            text = block.model_dump_json(by_alias=True, exclude_none=True)
        if text is None:
            message = f"{tool} answered with {block.type} content, and only text is passed on"
            raise PromptkitError(Problem(message, "Test this agent through a function of yours."))
        texts.append(text)
    if not texts and result.structured_content is not None:
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(texts), result.is_error
