"""Every protocol sends the pinned bytes, and nothing that goes wrong ends as a pass."""

import hashlib
import json
import os
import socket
import sys

import pytest

from evals.models.protocols import each_protocol
from evals.running import add_tests, run, trials
from servers import Reply, call, in_turn


@each_protocol
def test_the_system_prompt_hashes_to_the_pin_on_every_call(one, server, model):
    one.write({"fragments/core.md": "\ufeff\n é {env:HOME}\r\n\n"}).ok("pin", "update")
    server.answer = in_turn(call("list"), Reply("Hello"))
    (trial,) = trials(one, model=model)
    pin = json.loads(one.read("pins/promptkit.lock"))["prompts"]["builder"]["sha256"]
    assert [hashlib.sha256(r.system.encode()).hexdigest() for r in server.requests] == [pin, pin]
    assert server.requests[1].results == ["No files found."]
    assert (trial["outcome"], trial["output_tokens"], trial["cached_tokens"]) == ("passed", 10, 6)
    assert f"sk-test-{model.partition('/')[0]}" in str(server.requests[0].headers)


@each_protocol
@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Reply("Hello", wait=60), "nothing happened for 1 s"),
        (Reply(" "), "empty, twice"),
        (Reply("Hello", cut_off=True), "cut off at 32,000 tokens"),
        (Reply(raw=b"<html>Hello</html>"), "no reply"),
        (Reply(raw=b'{"choices": [], "content": null}'), "no reply"),
        (Reply("Hello", input_tokens=4096), "the prompt was cut"),
    ],
)
def test_what_goes_wrong_is_an_error_even_for_a_test_that_only_forbids(
    project, server, model, reply, reason
):
    add_tests(project, one={"behavior": {"mustNotUseTools": ["bash"]}})
    project.write({"fragments/core.md": "many words " * 4000})
    server.answer = lambda _: reply
    (trial,) = trials(project, "--timeout", "1000" if reply.wait else "60000", model=model)
    assert (trial["outcome"], trial["passed"]) == ("error", False)
    assert reason in trial["error"]


@pytest.mark.parametrize("arguments", ['{"filePath": ', "[1]", {"filePath": 3}, {"path": "x"}])
def test_malformed_arguments_are_answered_and_do_not_count_as_use(project, server, arguments):
    add_tests(project, one={"behavior": {"mustUseTools": ["read"]}})
    server.answer = in_turn(Reply(calls=(("read", arguments),)), Reply("Done"))
    assert trials(project)[0]["outcome"] == "failed"
    (told,) = server.requests[1].results
    assert "filePath" in told or "not a JSON object" in told


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        ("openai/mm", "Did you mean 'm'?"),
        ("anthropic/mm", "anthropic has no model 'mm'"),
        ("opnai/m", "Did you mean 'openai'?"),
        ("gpt-5", "is not `provider/model`"),
        ("google/m", "Set GEMINI_API_KEY"),
        ("x-ai/mm", "xai has no model 'mm'"),
        ("script/gone.yaml", "no such file"),
    ],
)
def test_a_missing_key_or_unknown_model_is_found_before_any_trial(one, server, model, complaint):
    result = run(one, model=model)
    assert (result.code, complaint in result.err, server.requests) == (2, True, []), result.err
    assert "No trials yet" in one.ok("eval", "show").err


@pytest.mark.parametrize(
    "provider", ["google", "xai", "deepseek", "openrouter", "together", "ollama"]
)
def test_each_provider_gets_its_own_key_and_the_rest_of_the_id(one, server, monkeypatch, provider):
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", server.url)
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "its-own-key")
    server.models = ["org/m"]
    assert run(one, model=f"{provider}/org/m").code == 0
    (request,) = server.requests
    assert request.body["model"] == "org/m"
    assert (
        request.headers["authorization"]
        == f"Bearer {'none' if provider == 'ollama' else 'its-own-key'}"
    )


def test_a_base_url_gets_the_name_as_given_and_no_providers_key(one, server):
    assert run(one, "--base-url", server.url, model="anthropic/any").code == 0
    (request,) = server.requests
    assert (request.api, request.body["model"]) == ("openai", "anthropic/any")
    assert "sk-test" not in str(request.headers)


@pytest.mark.parametrize("model", ["m", "xai/m"])
def test_nothing_from_openais_variables_goes_to_another_server(one, server, monkeypatch, model):
    for name in ("ORG_ID", "PROJECT_ID", "ADMIN_KEY", "API_KEY", "WEBHOOK_SECRET"):
        monkeypatch.setenv(f"OPENAI_{name}", f"private-{name}")
    headers = "X-Gateway: private-1\nauthorization: private-2\nUser-Agent: private-3"
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", headers)
    monkeypatch.setenv("PROMPTKIT_API_KEY", "sk-test-xai")
    assert run(one, *(["--base-url", server.url] if model == "m" else []), model=model).code == 0
    assert run(one).code == 0
    elsewhere, at_openai = (request.headers for request in server.requests)
    assert "private" not in str(elsewhere)
    assert elsewhere["authorization"].startswith("Bearer sk-test-xai")
    assert at_openai["openai-organization"] == "private-ORG_ID"


def test_a_server_that_is_down_is_found_before_any_trial(one):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}/v1"
        result = run(one, "--base-url", f"http://me:a-long-password@{address}")
    assert (result.code, f"no answer from http://{address}" in result.err) == (2, True)
    assert "password" not in result.err


def test_a_key_that_the_server_echoes_reaches_no_result(one, server):
    key = os.environ["OPENAI_API_KEY"]
    server.answer = lambda _: Reply(f"Incorrect key: {key}", status=401)
    printed = run(one, "--debug", "--junit", "junit.xml")
    assert "Incorrect key: [redacted]" in printed.out
    written = b"".join(data for data, _ in one.snapshot().values())
    assert key.encode() not in written + printed.data + printed.err.encode()


def test_a_script_runs_without_the_sdks_and_says_what_it_is(example, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    result = run(example, "--suite", "smoke-test", model="script/evals/script.yaml")
    assert (result.code, "scripted replies" in result.out) == (0, True)
    assert json.loads(example.read("evals/results/latest.json"))["meta"]["scripted"] is True
    assert 'pip install ".[evals]"' in run(example, model="ollama/m").err


def test_a_script_that_runs_out_is_an_error(one):
    one.write({"s.yaml": "conversations: [{when: Bye, replies: [Hello]}]"})
    assert "has no reply 1 for 'Hi'" in run(one, model="script/s.yaml").out


@pytest.mark.parametrize("password", ["postgres", "password123"])
def test_an_everyday_password_changes_no_verdict(project, server, monkeypatch, password):
    monkeypatch.setenv("DB_PASSWORD", password)
    add_tests(project, one={"behavior": {"mustNotContain": [password]}})
    server.answer = lambda _: f"Try {password}"
    assert trials(project)[0]["outcome"] == "failed"
