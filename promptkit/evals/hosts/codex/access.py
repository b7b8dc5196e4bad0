"""How Codex reaches a trial's model.

The login and the definitions of providers are all that is taken from the user's own Codex.
"""

import os
from pathlib import Path
from typing import Any, NamedTuple

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.hosts.stage import read_settings, secrets_in
from promptkit.evals.models.endpoints import Endpoint

_OUR_PROVIDER = "promptkit"
_ADDRESSES = ("openai_base_url", "chatgpt_base_url")
_KEY_VARIABLES = ("CODEX_API_KEY", "OPENAI_API_KEY")
_KEPT_VARIABLES = (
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


def is_codexs_own(variable: str) -> bool:
    """Whether a variable of the user's would configure Codex or its telemetry."""
    return variable.startswith(("CODEX_", "OTEL_")) and variable not in _KEPT_VARIABLES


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
