"""`opencode serve`: its temporary home, its way to a model, and its HTTP interface.

Logins and provider definitions are all that is taken from the user's own OpenCode. Whatever its
switches say, OpenCode runs the plugins that it finds in or above a folder, outside any sandbox.
It looks for them once, when it first works there.
"""

import asyncio
import contextlib
import json
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import httpx2

from promptkit.errors import Problem, PromptkitError, suggest
from promptkit.evals.harness.base import HostProgram
from promptkit.evals.hosts.json_objects import JsonObject, parse_json
from promptkit.evals.hosts.stage import host_environment, host_process
from promptkit.evals.models.endpoints import Endpoint
from promptkit.files.tree import read_text

_OUR_PROVIDER = "promptkit"
_OPENCODE_NAMES = {"together": "togetherai"}
# The client packages that read the option `reasoningEffort`.
_TAKE_EFFORT = ("@ai-sdk/openai", "@ai-sdk/openai-compatible", "@ai-sdk/azure")

_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_RELATIVE_FILE = re.compile(r"\{file:(?![/~])")


class Route(NamedTuple):
    """A model under OpenCode's names, and its provider's entry in the configuration."""

    provider: str
    model: str
    definition: dict[str, Any]

    @property
    def is_direct(self) -> bool:
        """Whether promptkit names the server. Else OpenCode does, with the user's logins."""
        return self.provider == _OUR_PROVIDER

    def ignored(self, providers: list[dict[str, Any]]) -> dict[str, str]:
        """The controls that OpenCode takes and does not send to this model, and why.

        Raises unless the model is among those of the `providers` that OpenCode can use.
        """
        models = next((p["models"] for p in providers if p["id"] == self.provider), None)
        if models is None:
            message = f"OpenCode has no provider {self.provider!r}, or no login for it"
            remedy = "Run `opencode auth login`, or set its key. `opencode models` lists the ids."
            raise PromptkitError(Problem(message, remedy))
        if self.model not in models:
            message = f"OpenCode's provider {self.provider} has no model {self.model!r}"
            raise PromptkitError(Problem(message, suggest(self.model, models)))
        model, ignored = JsonObject(models[self.model], strict=False), {}
        if not model["capabilities"].data.get("temperature"):
            ignored["temperature"] = "OpenCode does not send it to this model"
        if model["api"].text("npm") not in _TAKE_EFFORT:
            ignored["effort"] = "for this provider, OpenCode takes it as a `variant`"
        return ignored


def route_to(endpoint: Endpoint) -> Route:
    if endpoint.provider is not None:
        provider = _OPENCODE_NAMES.get(endpoint.provider, endpoint.provider)
        definition = _provider_definition(provider)
        # OpenCode knows Ollama only where the user has defined it.
        if definition or provider != "ollama":
            return Route(provider, endpoint.name, definition)
    # To a chat-completions server. The key stays in the environment.
    definition = {
        "npm": "@ai-sdk/openai-compatible",
        "env": endpoint.key_variables,
        "options": {"baseURL": endpoint.base_url},
        # Without this flag, OpenCode drops the prompt's temperature.
        "models": {endpoint.name: {"temperature": True}},
    }
    return Route(_OUR_PROVIDER, endpoint.name, definition)


def logins_file() -> Path:
    return _folder("XDG_DATA_HOME", ".local/share") / "auth.json"


def stored_logins() -> Any:
    return _read(logins_file()).data


def _provider_definition(provider: str) -> dict[str, Any]:
    """Its entry in the global configuration, under that in the file which OPENCODE_CONFIG names."""
    folder = _folder("XDG_CONFIG_HOME", ".config")
    files = [folder / name for name in ("config.json", "opencode.json", "opencode.jsonc")]
    files += map(Path, filter(None, [os.environ.get("OPENCODE_CONFIG")]))
    definition: Any = {}
    for file in files:
        definition = _merged(definition, _read(file)["provider"][provider].data)
    return dict(definition)


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "opencode"


def _read(file: Path) -> JsonObject:
    """JSON with comments and trailing commas. A `{file:...}` in it keeps its meaning elsewhere."""
    text = read_text(file).removeprefix("\ufeff") if file.is_file() else ""
    text = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    text = _TRAILING_COMMA.sub(r"\1", text)
    folder = json.dumps(str(file.absolute().parent))[1:-1]
    text = _RELATIVE_FILE.sub(lambda _: f"{{file:{folder}/", text).rstrip()
    remedy = "Correct it: promptkit reads OpenCode's providers and logins from there."
    return JsonObject(parse_json(text or "{}", str(file), remedy), strict=False)


def _merged(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _merged(under.get(key), value) for key, value in over.items()}
    return over


OPENCODE = HostProgram(
    title="OpenCode",
    command="opencode",
    package="opencode-ai",
    project_file="AGENTS.md",
    homes=("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
)

_SWITCHED_OFF = (
    *("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "CLAUDE_CODE", "EXTERNAL_SKILLS", "FFF"),
    # A summary in place of the conversation would hide what the prompt did.
    *("AUTOCOMPACT", "PRUNE"),
    # A workspace's tools and MCP servers would run outside the sandbox.
    "PROJECT_CONFIG",
)
_LOGIN_VARIABLES = ("OPENCODE_API_KEY", "OPENCODE_AUTH_CONTENT")

_ANSWER_SECONDS = 120
_CLEANUP_SECONDS = 5
_POLL_SECONDS = 0.05
_KEPT_OUTPUT = 2_000
_TRIAL_CONFIG = "trial.json"
_LISTENING = re.compile(r"listening on (http://127\.0\.0\.1:\d+)\s")
_REMEDY = "Check that `opencode serve` works, and that OpenCode is up to date."

_CONFIGURATION = (".opencode", "opencode.json", "opencode.jsonc")


class Gone(PromptkitError):
    """OpenCode answered 404."""


class Instance(NamedTuple):
    """OpenCode at work in one folder."""

    client: httpx2.AsyncClient
    folder: Path

    async def get(self, path: str) -> Any:
        return await self._request("GET", path, None)

    async def post(self, path: str, **body: Any) -> Any:
        return await self._request("POST", path, body)

    async def tidy(self, path: str) -> None:
        """Post a request that only cleans up, and so must neither fail nor hang."""
        with contextlib.suppress(PromptkitError, TimeoutError):
            await asyncio.wait_for(self.post(path), _CLEANUP_SECONDS)

    @contextlib.asynccontextmanager
    async def events(self) -> AsyncIterator[asyncio.Queue[dict[str, Any] | None]]:
        """Everything that happens from now on, and None once the stream has ended."""
        queue = asyncio.Queue[dict[str, Any] | None]()
        listener = asyncio.create_task(self._listen(queue))
        try:
            if await queue.get() is None:  # The first event says that the stream is connected.
                raise stopped()
            yield queue
        finally:
            listener.cancel()
            await asyncio.wait([listener])

    async def _listen(self, queue: asyncio.Queue[dict[str, Any] | None]) -> None:
        query = {"directory": str(self.folder)}
        try:
            async with self.client.sse("/event", params=query, max_event_size=None) as stream:
                async for event in stream:
                    queue.put_nowait(json.loads(event.data))
        except httpx2.HTTPError:
            pass
        finally:
            queue.put_nowait(None)

    async def _request(self, method: str, path: str, body: dict[str, Any] | None) -> Any:
        query = {"directory": str(self.folder)}
        try:
            response = await self.client.request(method, path, params=query, json=body)
        except httpx2.HTTPError:
            raise stopped() from None
        if response.is_error:
            kind = Gone if response.status_code == httpx2.codes.NOT_FOUND else PromptkitError
            message = f"OpenCode answered HTTP {response.status_code} to {method} {path}"
            remedy = "Check the prompt's settings, and the provider in OpenCode's configuration."
            raise kind(Problem(f"{message}: {response.text[:_KEPT_OUTPUT]}", remedy))
        return response.json() if response.content else None


class Server:
    """Listens on loopback, behind a password that only this process and the server know."""

    def __init__(self, home: Path, client: httpx2.AsyncClient) -> None:
        self._home = home
        self._client = client
        self._loading = asyncio.Lock()

    def share_logins(self) -> None:
        """Link them: a token that was renewed in a copy would log the user out."""
        link = self._home / "data" / "opencode" / "auth.json"
        if logins_file().exists() and not link.is_symlink():
            link.symlink_to(logins_file().resolve())

    @contextlib.asynccontextmanager
    async def open(self, folder: Path, config: str) -> AsyncIterator[Instance]:
        """An instance with a configuration of its own."""
        instance = Instance(self._client, folder)
        try:
            with _nothing_to_find(folder):
                # OpenCode reads the file once for each folder, at the first request about it.
                async with self._loading:
                    (self._home / _TRIAL_CONFIG).write_text(config, "utf-8")
                    await instance.get("/agent")
                # This is the cheapest request that makes it look for plugins.
                await instance.get("/pty")
            yield instance
        finally:
            await instance.tidy("/instance/dispose")


@contextlib.asynccontextmanager
async def serve(max_tokens: int) -> AsyncIterator[Server]:
    """Start the `opencode` on PATH. Afterwards, neither it nor its home is left."""
    command = [str(OPENCODE.find()), "serve", "--hostname", "127.0.0.1", "--port", "0"]
    home, password = _make_home(), secrets.token_urlsafe()
    log, environment = home / "output.log", _environment(home, password, max_tokens)
    try:
        async with (
            host_process(command, environment, log, talks=False) as process,
            httpx2.AsyncClient(
                base_url=await _address(process, log),
                auth=("opencode", password),
                timeout=_ANSWER_SECONDS,
                # Each trial holds a stream. A kept connection may close just as it is used again.
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
                trust_env=False,
            ) as client,
        ):
            yield Server(home, client)
    finally:
        shutil.rmtree(home, ignore_errors=True)


def _make_home() -> Path:
    """The folder of one server: its configuration, its sessions and its logs."""
    home = Path(tempfile.mkdtemp(prefix="promptkit-opencode-")).resolve()
    for folder in ("config/opencode/node_modules", "data/opencode", "tmp"):
        (home / folder).mkdir(parents=True)
    # Unless this looks installed, OpenCode fetches it from npm.
    installed = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    (home / "config/opencode/package-lock.json").write_text(json.dumps(installed), "utf-8")
    return home


def _environment(home: Path, password: str, max_tokens: int) -> dict[str, str]:
    return {
        **host_environment(home, "OPENCODE_", _LOGIN_VARIABLES),
        **{f"OPENCODE_DISABLE_{feature}": "1" for feature in _SWITCHED_OFF},
        **{f"XDG_{n.upper()}_HOME": str(home / n) for n in ("config", "data", "state")},
        "TMPDIR": str(home / "tmp"),
        "OPENCODE_CONFIG": str(home / _TRIAL_CONFIG),
        "OPENCODE_PURE": "1",
        "OPENCODE_EXPERIMENTAL_DISABLE_FILEWATCHER": "1",
        # This hides ~/.opencode. HOME itself stays, for logins such as ~/.aws.
        "OPENCODE_TEST_HOME": str(home),
        "OPENCODE_SERVER_PASSWORD": password,
        "OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX": str(max_tokens),
    }


async def _address(process: asyncio.subprocess.Process, log: Path) -> str:
    """Wait until the server has written where it listens."""
    deadline = time.monotonic() + _ANSWER_SECONDS
    while process.returncode is None:
        if listening := _LISTENING.search(log.read_text("utf-8", "replace")):
            return listening[1]
        if time.monotonic() > deadline:
            message = f"OpenCode did not start within {_ANSWER_SECONDS} s"
            raise PromptkitError(Problem(message, _REMEDY))
        await asyncio.sleep(_POLL_SECONDS)
    said = " ".join(log.read_text("utf-8", "replace").split())[-_KEPT_OUTPUT:] or "it said nothing"
    raise PromptkitError(Problem(f"OpenCode did not start: {said}", _REMEDY))


def stopped() -> PromptkitError:
    return PromptkitError(Problem("OpenCode stopped answering", "Run again with --reuse."))


@contextlib.contextmanager
def _nothing_to_find(workspace: Path) -> Iterator[None]:
    """Leave the workspace empty while OpenCode looks. Raises if there is something above it."""
    for path in (parent / name for parent in workspace.parents for name in _CONFIGURATION):
        if path.exists():
            message = f"OpenCode would load {path}, which is above the trials' folders"
            raise PromptkitError(Problem(message, "Set TMPDIR to a folder that is not below it."))
    aside = workspace.rename(workspace.with_name("aside"))
    workspace.mkdir()
    yield
    # Not after an error or Ctrl-C, when OpenCode may still be looking.
    aside.replace(workspace)
