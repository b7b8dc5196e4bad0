"""How Claude Code reaches a trial's model.

The login, and the settings that say where to use it, are all that is taken from the user's own.
"""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.hosts.stage import read_settings, secrets_in
from promptkit.evals.models.endpoints import Endpoint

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


def is_claudes_own(variable: str) -> bool:
    """Whether a variable of the user's is kept from Claude Code, unless an access names it."""
    return bool(_CLAUDES.match(variable))


def access_to(endpoint: Endpoint) -> ClaudeAccess:
    if endpoint.provider == "anthropic":
        return _with_login(endpoint.name)
    if endpoint.provider in (None, "ollama"):
        return _direct_access(endpoint.base_url, endpoint.name, endpoint.key())
    remedy = "Name it anthropic/MODEL, or give a server of the Messages API with --base-url."
    raise PromptkitError(Problem(f"Claude Code cannot run {endpoint.id}", remedy))


def _direct_access(base_url: str, model: str, key: str | None) -> ClaudeAccess:
    """To a server of the Messages API, which gets no login of the user's."""
    variables = {
        "ANTHROPIC_BASE_URL": base_url.removesuffix("/v1"),
        "ANTHROPIC_API_KEY": key or "no-key",
    }
    return ClaudeAccess(model, variables, {}, {})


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
