"""How OpenCode reaches a trial's model.

Logins and provider definitions are all that is taken from the user's own OpenCode.
"""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from promptkit.errors import Problem, PromptkitError, suggest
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

    def check(self, providers: list[dict[str, Any]]) -> None:
        """Raise unless the model is among those of the providers that OpenCode can use."""
        models = next((p["models"] for p in providers if p["id"] == self.provider), None)
        if models is None:
            message = f"OpenCode has no provider {self.provider!r}, or no login for it"
            remedy = "Run `opencode auth login`, or set its key. `opencode models` lists the ids."
            raise PromptkitError(Problem(message, remedy))
        if self.model not in models:
            message = f"OpenCode's provider {self.provider} has no model {self.model!r}"
            raise PromptkitError(Problem(message, suggest(self.model, models)))

    def ignored(self, providers: list[dict[str, Any]]) -> dict[str, str]:
        """The controls that OpenCode takes and does not send to this model, and why."""
        model = next(p["models"][self.model] for p in providers if p["id"] == self.provider)
        ignored = {}
        if not _field(model, "capabilities").get("temperature"):
            ignored["temperature"] = "OpenCode does not send it to this model"
        if _field(model, "api").get("npm") not in _TAKE_EFFORT:
            ignored["effort"] = "for this provider, OpenCode takes it as a `variant`"
        return ignored


def route_to(endpoint: Endpoint) -> Route:
    if endpoint.provider is not None:
        provider = _OPENCODE_NAMES.get(endpoint.provider, endpoint.provider)
        definition = _provider_definition(provider)
        # OpenCode knows Ollama only where the user has defined it.
        if definition or provider != "ollama":
            return Route(provider, endpoint.name, definition)
    return _direct_route(endpoint.base_url, endpoint.name, endpoint.key_variables)


def _direct_route(base_url: str, model: str, key_variables: tuple[str, ...]) -> Route:
    """To a chat-completions server. The key stays in the environment."""
    definition = {
        "npm": "@ai-sdk/openai-compatible",
        "env": key_variables,
        "options": {"baseURL": base_url},
        # Without this flag, OpenCode drops the prompt's temperature.
        "models": {model: {"temperature": True}},
    }
    return Route(_OUR_PROVIDER, model, definition)


def logins_file() -> Path:
    return _folder("XDG_DATA_HOME", ".local/share") / "auth.json"


def stored_logins() -> Any:
    return _read(logins_file())


def _provider_definition(provider: str) -> dict[str, Any]:
    """Its entry in the global configuration, under that in the file which OPENCODE_CONFIG names."""
    folder = _folder("XDG_CONFIG_HOME", ".config")
    files = [folder / name for name in ("config.json", "opencode.json", "opencode.jsonc")]
    files += map(Path, filter(None, [os.environ.get("OPENCODE_CONFIG")]))
    definition: Any = {}
    for file in files:
        definition = _merged(definition, _field(_field(_read(file), "provider"), provider))
    return dict(definition)


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "opencode"


def _read(file: Path) -> Any:
    """JSON with comments and trailing commas. A `{file:...}` in it keeps its meaning elsewhere."""
    if not file.is_file():
        return {}
    text = read_text(file).removeprefix("\ufeff")
    text = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    text = _TRAILING_COMMA.sub(r"\1", text)
    folder = json.dumps(str(file.absolute().parent))[1:-1]
    try:
        return json.loads(_RELATIVE_FILE.sub(lambda _: f"{{file:{folder}/", text).rstrip() or "{}")
    except json.JSONDecodeError as error:
        remedy = "Correct it: promptkit reads OpenCode's providers and logins from there."
        problem = Problem(f"not valid JSON: {error.msg}", remedy, file=str(file), line=error.lineno)
        raise PromptkitError(problem) from None


def _field(document: Any, key: str) -> dict[str, Any]:
    value = document.get(key) if isinstance(document, dict) else None
    return value if isinstance(value, dict) else {}


def _merged(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _merged(under.get(key), value) for key, value in over.items()}
    return over
