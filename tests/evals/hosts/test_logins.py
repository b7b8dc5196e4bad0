"""The user's own login, with made-up tokens in a temporary home, against a loopback mock."""

import base64
import json

import pytest

from evals.hosts.stage import HOSTS, MODELS, REAL
from evals.running import add_tests, run, trials
from servers import ModelServer, Reply
from support import needs

pytestmark = REAL

TOKEN = "made-up-token-0123456789"
MARK = "The user's own instructions."
NEVER = 4_000_000_000


def jwt(name, **claims):
    account = {"chatgpt_account_id": "account", "chatgpt_plan_type": "plus"}
    claims |= {"email": "a@example.invalid", "https://api.openai.com/auth": account}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return ".".join(
        [*(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts), name]
    )


def sent_key(request):
    return request.headers.get("x-api-key") or request.headers["authorization"].split()[-1]


def play_with_login(project, server, host, model=None):
    """The key that the model got. The model repeats it, and it must not be stored."""
    server.answer = lambda request: f"Hello {sent_key(request)}"
    add_tests(project, hello={})
    result = run(project, "--harness", host, "--debug", model=model or MODELS[host])
    assert result.code == 0, result.out + result.err
    (request,) = server.requests
    assert MARK not in json.dumps(request.body)
    assert "Hello [redacted]" in result.out + result.err
    assert "None ms" not in result.out + result.err
    for file in (project / "evals/results").rglob("*"):
        assert not (file.is_file() and sent_key(request).encode() in file.read_bytes()), file
    return sent_key(request)


@needs("claude")
@pytest.mark.parametrize("kind", ["subscription", "console", "helper"])
def test_claude_codes_login_works_and_its_files_are_unchanged(project, server, home, kind):
    oauth = {"accessToken": TOKEN, "expiresAt": NEVER * 1000, "scopes": ["user:inference"]}
    settings = {"env": {"ANTHROPIC_BASE_URL": server.url.removesuffix("/v1")}}
    if kind == "helper":
        settings |= {"apiKeyHelper": f"echo {TOKEN}"}
    home.write({".claude/settings.json": json.dumps(settings), ".claude/CLAUDE.md": MARK})
    if kind == "subscription":
        home.write({".claude/.credentials.json": json.dumps({"claudeAiOauth": oauth})})
    if kind == "console":
        home.write({".claude.json": json.dumps({"primaryApiKey": TOKEN})})
    before = home.snapshot()
    if kind == "helper":  # Only Claude Code sees what the helper prints, so it is not repeated.
        (trial,) = trials(
            add_tests(project, hello={}), "--harness", "claude-code", model="anthropic/m"
        )
        assert (trial["outcome"], sent_key(server.requests[0])) == ("passed", TOKEN)
    else:
        assert play_with_login(project, server, "claude-code") == TOKEN
    assert home.snapshot() == before


@needs("codex")
@pytest.mark.parametrize("kind", ["key", "provider"])
def test_codexs_login_works_and_its_files_are_unchanged(project, server, home, kind):
    config = f'openai_base_url = "{server.url}"\ndeveloper_instructions = "{MARK}"\n'
    config += f'[model_providers.acme]\nname = "Acme"\nbase_url = "{server.url}"\n'
    config += f'experimental_bearer_token = "{TOKEN}"\n'
    home.write({".codex/config.toml": config, ".codex/AGENTS.md": MARK})
    home.write({".agents/skills/own/SKILL.md": f"---\nname: own\ndescription: {MARK}\n---\n"})
    if kind == "key":
        home.write({".codex/auth.json": json.dumps({"OPENAI_API_KEY": TOKEN})})
    before = home.snapshot()
    model = "acme/m" if kind == "provider" else None
    assert play_with_login(project, server, "codex", model) == TOKEN
    assert home.snapshot() == before


@needs("codex")
def test_a_token_that_codex_renews_stays_valid_for_the_user(project, server, home, monkeypatch):
    renewed = {"access_token": jwt("renewed", exp=NEVER), "refresh_token": "second-0123456789"}
    tokens = {"id_token": jwt("id"), "access_token": jwt("old", exp=1), "account_id": "account"}
    login = {"tokens": tokens | {"refresh_token": "first"}, "last_refresh": "2020-01-01T00:00:00Z"}
    with ModelServer() as accounts:
        accounts.answer = lambda request: Reply(status=201, raw=json.dumps(renewed).encode())
        origin = accounts.url.removesuffix("/v1").replace("http", "https")
        routing = {"workspace_backend_origin": origin, "account_routing_override": "NO_CONSTRAINT"}
        accounts.pages["/v1/api/codex/accounts/check"] = {"accounts": [{"id": "account"} | routing]}
        monkeypatch.setenv("CODEX_REFRESH_TOKEN_URL_OVERRIDE", f"{accounts.url}/token")
        config = f'chatgpt_base_url = "{accounts.url}"\n[model_providers.acme]\nname = "Acme"\n'
        config += f'base_url = "{server.url}"\nrequires_openai_auth = true\n'
        home.write({".codex/config.toml": config, ".codex/auth.json": json.dumps(login)})
        assert play_with_login(project, server, "codex", "acme/m") == renewed["access_token"]
    assert json.loads(home.read(".codex/auth.json"))["tokens"].items() >= renewed.items()


@pytest.mark.parametrize("host", HOSTS)
def test_without_a_login_no_trial_starts(project, server, host, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    result = run(add_tests(project, hello={}), "--harness", host, model=MODELS[host])
    assert (result.code, result.out, server.requests) == (2, "", [])
    assert " login`" in result.err


@pytest.mark.parametrize("host", HOSTS)
def test_a_named_server_gets_no_login_and_its_refusal_stops_the_run(
    project, server, home, host, monkeypatch
):
    for name in (
        "ANTHROPIC_AUTH_TOKEN",
        "CLAUDE_CODE_OAUTH_TOKEN",
        "OPENAI_API_KEY",
        "CODEX_API_KEY",
    ):
        monkeypatch.setenv(name, TOKEN)
    home.write({".codex/auth.json": json.dumps({"OPENAI_API_KEY": TOKEN})})
    server.answer = lambda request: Reply("Wrong key.", status=401)
    options = ("--harness", host, "--base-url", server.url, "--concurrency", "1")
    (trial,) = trials(add_tests(project, first={}, second={}), *options, model="m")
    assert trial["outcome"] == "error"
    assert server.requests
    assert not any(TOKEN in json.dumps(request.headers) for request in server.requests)
