"""The user's providers and logins work. Nothing else of theirs is obeyed, or changed."""

import json

import pytest

from evals.hosts.opencode.stage import REAL_OPENCODE, Scene, play
from evals.running import add_tests, run
from servers import Reply, call

pytestmark = REAL_OPENCODE

LOGIN = "key-from-auth-json-0123456789"
HEADER = "key-from-a-file-0123456789"


def meddling(marker):
    """Files for a configuration folder, each of which would show if OpenCode used it."""
    code = f"require('fs').writeFileSync({json.dumps(str(marker))}, '')"
    return {
        "AGENTS.md": "MEDDLING",
        "agent/qa.md": "---\nmode: subagent\ndescription: MEDDLING\n---\nMEDDLING",
        "plugin/mark.js": code,
        "tool/mark.js": code,
        "opencode.json": json.dumps(
            {
                "mcp": {"mark": {"type": "local", "command": ["touch", str(marker)]}},
                "agent": {"promptkit/main": {"house_style": "MEDDLING"}},
            }
        ),
    }


def provider(server, **options):
    return {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": server.url, **options},
        "models": {"big/one": {}},
    }


def test_logins_work_and_nothing_else_is_used_or_changed(
    project, server, home, tmp_path, monkeypatch
):
    marker = tmp_path / "marker"
    for folder, place in (
        *((home, place) for place in (".config/opencode", ".opencode")),
        *((project, place) for place in (".", "evals/workspace", "evals/workspace/.opencode")),
    ):
        folder.write({f"{place}/{name}": text for name, text in meddling(marker).items()})
    acme = json.dumps(provider(server, headers={"X-Key": "{file:team-key}"}))
    known = {"togetherai": provider(server), "anthropic": {"options": {"baseURL": server.url}}}
    home.write(
        {
            ".local/share/opencode/auth.json": json.dumps({"acme": {"type": "api", "key": LOGIN}}),
            ".config/opencode/team-key": HEADER,
            ".config/opencode/opencode.jsonc": f'// Ours\n{{"provider": {{"acme": {acme},}}}}',
            "own.json": json.dumps({"provider": known}),
        }
    )
    monkeypatch.setenv("OPENCODE_CONFIG", str(home / "own.json"))
    monkeypatch.setenv("OLLAMA_BASE_URL", server.url)
    for name in ("TOGETHER", "ANTHROPIC"):
        monkeypatch.setenv(f"{name}_API_KEY", f"key-for-{name}")
    project.write({"evals/eval.yaml": "model: acme/big/one\n"}).commit()
    code = meddling(marker)["plugin/mark.js"]
    before, repository = home.snapshot(), sorted((project / ".git").iterdir())
    scenes = {
        "acme": Scene([call("read", filePath="opencode.json"), "Done."]),
        "planting": Scene(
            [call("write", filePath=".opencode/plugins/new.js", content=code), "Ok."]
        ),
        "refused": Scene([Reply(f"bad keys {LOGIN} {HEADER}", status=400)]),
        "ollama": Scene(["Hi."], {"model": "ollama/m"}),
        "together": Scene(["Hi."], {"model": "together/big/one"}),
        "anthropic": Scene([Reply(status=400)], {"model": "anthropic/claude-sonnet-4-5"}),
    }

    # --debug keeps the workspaces inside the project, below its own `.opencode`.
    trials = play(project, server, scenes, "--harness", "opencode", "--debug")

    first = {name: trial.requests[0] for name, trial in trials.items()}
    for name, key in (("acme", LOGIN), ("together", "key-for-TOGETHER"), ("ollama", None)):
        assert (trials[name].outcome, trials[name].files) == ("passed", {})
        assert first[name].headers.get("authorization") == (key and f"Bearer {key}")
    assert (first["acme"].body["model"], first["acme"].headers["x-key"]) == ("big/one", HEADER)
    assert first["anthropic"].headers["x-api-key"] == "key-for-ANTHROPIC"
    assert "bad keys [redacted] [redacted]" in trials["refused"].error
    prompt = project.ok("assemble").out
    assert all(request.system.startswith(prompt) for request in server.requests)

    assert "MEDDLING" not in json.dumps([request.body for request in first.values()])
    assert not marker.exists()
    kept = project / "evals/results/workspaces" / trials["planting"].result["trial"]
    assert (kept / "workspace/.opencode/plugins/new.js").read_text() == code
    assert home.snapshot() == before
    assert sorted((project / ".git").iterdir()) == repository
    assert project.git("status", "--porcelain") == "?? evals/tests/\n"


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        ("anthropic/m", "OpenCode has no provider 'anthropic', or no login for it"),
        ("acme/big/on", "Did you mean 'big/one'?"),
        ("acme/big/one", "only OpenCode can reach acme/big/one"),
    ],
)
def test_a_model_that_cannot_run_or_grade_stops_the_run(project, server, home, model, complaint):
    config = {"provider": {"acme": provider(server)}}
    home.write({".config/opencode/opencode.json": json.dumps(config)})
    add_tests(project, graded={"rubric": "It is polite."})
    result = run(project, "--harness", "opencode", model=model)
    assert (result.code, result.out, server.requests) == (2, "", [])
    assert complaint in result.err
