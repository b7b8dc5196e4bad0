"""Azure, Bedrock and Vertex, on loopback and with fake credentials."""

import os

import pytest

from promptkit.evals.models.endpoints import resolve_model

from evals.running import run

KEYS = {
    "azure": "AZURE_OPENAI_API_KEY",
    "bedrock": "AWS_BEARER_TOKEN_BEDROCK",
    "vertex": "VERTEX_ACCESS_TOKEN",
}
PROJECT = "/v1/projects/shop/locations/europe-west1"


@pytest.fixture(autouse=True)
def clouds(server, monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "VERTEX_")):
            monkeypatch.delenv(name)
    for cloud in KEYS:
        monkeypatch.setenv(f"{cloud.upper()}_BASE_URL", server.url.removesuffix("/v1"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "shop")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "europe-west1")


@pytest.mark.parametrize(
    ("model", "path", "name"),
    [
        ("azure/my-gpt", "/openai/v1/responses", "my-gpt"),
        ("azure/claude-opus-5-5", "/anthropic/v1/messages", "claude-opus-5-5"),
        ("bedrock/openai.gpt-5.5", "/openai/v1/responses", "openai.gpt-5.5"),
        ("bedrock/anthropic.claude-opus-5", "/anthropic/v1/messages", "anthropic.claude-opus-5"),
        ("vertex/gemini", f"{PROJECT}/endpoints/openapi/chat/completions", "google/gemini"),
        ("vertex/claude-x", f"{PROJECT}/publishers/anthropic/models/claude-x:rawPredict", None),
    ],
)
def test_a_trial_runs_with_the_clouds_own_key(one, server, monkeypatch, model, path, name):
    key = KEYS[model.partition("/")[0]]
    unset = run(one, model=model)
    assert (unset.code, f"Set {key}" in unset.err) == (2, True)
    monkeypatch.setenv(key, "fake-cloud-key")
    assert run(one, model=model).code == 0
    (request,) = server.requests
    assert (request.path, request.body.get("model")) == (path, name)
    assert "fake-cloud-key" in str(request.headers)
    assert "sk-test" not in str(request.headers)


@pytest.mark.parametrize("model", ["bedrock/openai.gpt-5.5", "bedrock/anthropic.claude-opus-5"])
def test_bedrock_signs_with_access_keys(one, server, monkeypatch, model):
    pytest.importorskip("boto3")
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"):
        monkeypatch.setenv(f"AWS_{name}", f"fake-{name}")
    assert run(one, model=model).code == 0
    (request,) = server.requests
    assert request.headers["authorization"].startswith("AWS4-HMAC-SHA256 Credential=fake-ACCESS")
    assert request.headers["x-amz-security-token"] == "fake-SESSION_TOKEN"
    assert "fake-SECRET" not in str(request.headers)


@pytest.mark.parametrize(
    ("model", "address"),
    [
        ("azure/gpt", "https://shop.example.invalid/openai/v1"),
        ("bedrock/anthropic.claude", "https://bedrock-mantle.eu-west-1.api.aws/anthropic"),
        ("vertex/claude", "https://europe-west1-aiplatform.googleapis.com/v1"),
    ],
)
def test_the_usual_address_is_worked_out_without_calling_it(monkeypatch, model, address):
    monkeypatch.delenv(f"{model.partition('/')[0].upper()}_BASE_URL")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://shop.example.invalid/openai/v1/")
    endpoint = resolve_model(model)
    assert (endpoint.address, endpoint.is_own_server) == (address, False)


def test_a_missing_setting_is_named(one, monkeypatch):
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT")
    assert "vertex/gemini needs GOOGLE_CLOUD_PROJECT" in run(one, model="vertex/gemini").err
