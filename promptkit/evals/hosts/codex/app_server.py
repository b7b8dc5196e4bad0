"""One `codex app-server` process, which speaks JSON-RPC in lines.

Codex's own Python SDK cannot do this job: its public clients take no handler for approval
requests, and can only deny them all or leave them to another model.
"""

import asyncio
import contextlib
import itertools
import json
import subprocess
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from promptkit.errors import PromptkitError

_LONGEST_LINE = 2**28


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


@contextlib.asynccontextmanager
async def start_app_server(
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    log: Path,
    stopped: Callable[[str], PromptkitError],
) -> AsyncIterator[AppServer]:
    """`command` must end when its input does. `stopped` makes the error from what Codex said."""
    with log.open("wb") as stderr:
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            cwd=folder,
            env=environment,
            limit=_LONGEST_LINE,
            start_new_session=True,
        )
    assert process.stdin

    def explain(said: str) -> PromptkitError:
        lines = log.read_text("utf-8", "replace").splitlines()
        return stopped(said or " ".join(line for line in lines if "PATH aliases" not in line))

    try:
        server = AppServer(process, explain)
        client = {"name": "promptkit", "version": "1"}
        await server.request(
            "initialize", clientInfo=client, capabilities={"experimentalApi": True}
        )
        server.send(method="initialized")
        yield server
    finally:
        process.stdin.close()
        await process.communicate()
