"""What waiting can cure is retried for as long as the provider says. What it cannot, stops."""

import email.utils
import json
import time

import pytest

from evals.models.protocols import answer_first, each_protocol, refusal
from evals.running import add_tests, run, trials
from servers import Reply

ENDS_IN_2096 = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "4000000000000"}


def from_gemini(*details):
    error = {"code": 429, "message": "Check your plan and billing details.", "details": details}
    return Reply(status=429, raw=json.dumps([{"error": error}]).encode())


@each_protocol
@pytest.mark.parametrize(("status", "attempts"), [(429, 9), (529, 9), (503, 9), (500, 5), (408, 5)])
def test_a_passing_failure_is_retried_and_a_lasting_one_is_an_error(
    one, server, pauses, model, status, attempts
):
    answer_first(server, *[refusal(status)] * (attempts - 1))
    assert run(one, model=model).code == 0
    assert sum(pauses) > (60 if attempts == 9 else 7)
    answer_first(server, *[refusal(status)] * attempts)
    result = run(one, model=model)
    assert (result.code, f"answered HTTP {status}" in result.out) == (2, True)


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (refusal(429, headers={"Retry-After": "300"}), 300),
        (refusal(503, headers={"retry-after-ms": "45500"}), 45.5),
        (from_gemini({"@type": "google.rpc.RetryInfo", "retryDelay": "45.8s"}), 45.8),
        (refusal(429, "Limit reached. Please try again in 1m3.5s. Visit us."), 63.5),
        (refusal(429, "Please try again in 900ms."), 0.9),
        (refusal(429, "Please retry after 26 seconds."), 26),
        (refusal(200, "Try again in 2 minutes", code=429), 120),
        (refusal(429, "Limit on requests per day (RPD). Please try again in 7m12s."), 432),
        (refusal(429, "free-models-per-min. Add credits for 1000 requests per day."), 0.5),
        (refusal(402, "This would exceed your available credits.", {"Retry-After": "3"}), 3),
        (refusal(402, metadata={"reason": "in_flight_budget_exhausted"}), 0.5),
        (refusal(200, "The model is overloaded.", code="server_is_overloaded"), 0.5),
        (refusal(200, code=502), 0.5),
        (refusal(200, code="server_error"), 0.5),
    ],
)
def test_the_wait_is_read_wherever_the_provider_puts_it(one, server, pauses, reply, seconds):
    answer_first(server, reply)
    assert run(one).code == 0
    (pause,) = pauses
    assert seconds <= pause <= seconds * 1.1


def test_the_wait_may_be_a_date(one, server, pauses):
    date = email.utils.formatdate(time.time() + 600, usegmt=True)
    answer_first(server, refusal(429, headers={"Retry-After": date}))
    assert (run(one).code, 500 < sum(pauses) < 603) == (0, True)


def test_a_wait_is_not_the_agents_silence(one, server):
    answer_first(server, refusal(429, headers={"Retry-After": "2"}))
    (trial,) = trials(one, "--timeout", "1500")
    assert (trial["outcome"], trial["model_ms"] >= 2000) == ("passed", True)


@pytest.mark.parametrize(
    "reply",
    [
        *(refusal(400), refusal(403), refusal(505), refusal(400, "Bad input: 'I am overloaded'")),
        refusal(500, headers={"x-should-retry": "false"}),
    ],
)
def test_a_request_that_is_refused_costs_only_its_own_trial(one, server, reply):
    answer_first(server, reply)
    done = trials(one, "--repeat=2", "--concurrency=1")
    assert [trial["outcome"] for trial in done] == ["error", "passed"]


@pytest.mark.parametrize(
    ("model", "reply", "cause"),
    [
        ("openai/m", refusal(429, type="insufficient_quota"), "has no quota or credit left"),
        ("anthropic/m", refusal(400, "Your credit balance is too low"), "has no quota"),
        (
            "anthropic/m",
            refusal(429, details={"error_code": "enforced_spend_limit_reached"}),
            "has",
        ),
        ("xai/m", refusal(402), "has no quota"),
        ("xai/m", from_gemini({"violations": [{"quotaId": "RequestsPerDayPerProject"}]}), "has no"),
        ("xai/m", refusal(429, headers={"Retry-After": "7200"}), "asks for a wait of 120 minutes"),
        ("xai/m", refusal(429, "Rate limit exceeded: free-models-per-day."), "has no quota"),
        ("xai/m", refusal(429, metadata={"headers": ENDS_IN_2096}), "asks for a wait of"),
        ("xai/m", refusal(429, headers=ENDS_IN_2096), "asks for a wait of"),
        ("xai/m", refusal(403, "Key limit exceeded (total limit)."), "has no quota"),
        ("xai/m", refusal(429, "Quota exceeded for metric: x, limit: 0. Retry in 9s."), "has no"),
        ("xai/m", refusal(429, "You have reached your session usage limit."), "has no quota"),
        ("anthropic/m", refusal(404, "model: m"), "is retired or unknown"),
        ("xai/m", refusal(400, code="model_decommissioned"), "is retired or unknown"),
        ("openai/m", refusal(401), "answered HTTP 401"),
    ],
)
def test_what_no_wait_cures_stops_the_run_at_once(one, server, model, reply, cause):
    answer_first(server, Reply("Hello"), reply)
    result = run(one, "--repeat=8", "--concurrency=1", model=model)
    assert (result.code, len(server.requests)) == (2, 2)
    assert f"Stopped with 6 trials to go: {model} {cause}" in " ".join(result.out.split())
    assert "--concurrency" not in result.out
    assert (run(one, "--repeat=8", "--reuse", model=model).code, len(server.requests)) == (0, 9)


def test_a_grader_without_credit_stops_the_run_too(project, server):
    add_tests(project, one={"rubric": "It greets."}).write({"evals/eval.yaml": "grader: xai/m"})
    server.answer = lambda request: refusal(402) if request.protocol == "chat" else "Hello"
    result = run(project, "--repeat=8", "--concurrency=1")
    assert (result.code, len(server.requests), "xai/m has no quota" in result.out) == (2, 2, True)


@pytest.mark.parametrize(
    ("model", "details", "code"),
    [
        ("anthropic/m", {"lifecycle": "retired"}, 2),
        ("anthropic/m", {"lifecycle": "deprecated"}, 0),
        ("openai/m", {"shutdown_date": "2020-01-01"}, 2),
        ("openai/m", {"shutdown_date": "2999-01-01"}, 0),
    ],
)
def test_a_retired_model_is_found_before_any_trial(one, server, model, details, code):
    server.details = details
    result = run(one, model=model)
    assert (result.code, f"{model} is retired" in result.err) == (code, bool(code))
    assert bool(server.requests) != bool(code)


def test_a_gateway_without_responses_is_called_by_chat_completions(one, server):
    server.answer = lambda request: "Hello" if request.protocol == "chat" else refusal(404)
    assert run(one, "--repeat=2", "--concurrency=1").code == 0
    assert [request.protocol for request in server.requests] == ["responses", "chat", "chat"]


def test_a_server_that_wants_the_caps_new_name_gets_it(one, server):
    words = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    answer_first(server, refusal(400, words))
    (trial,) = trials(one, model="xai/m")
    assert (server.requests[1].body["max_completion_tokens"], trial["not_applied"]) == (32_000, {})


@pytest.mark.parametrize("status", [429, 413])
def test_a_request_over_the_limit_for_a_minute_is_made_smaller_and_never_repeated(
    one, server, pauses, status
):
    too_large = refusal(status, "Request too large for m on tokens per min (TPM): Limit 30000.")
    answer_first(server, too_large)
    (trial,) = trials(one)
    assert "lowered to 16,000" in trial["not_applied"]["max_tokens"]
    server.requests.clear()
    server.answer = lambda _: too_large
    assert "Lower `max_tokens`" in trials(one)[0]["error"]
    caps = [request.body["max_output_tokens"] for request in server.requests]
    assert (caps, pauses) == ([32_000, 16_000, 8_000, 4_096], [])


@pytest.mark.parametrize(("name", "code"), [("@preset/a", 0), ("m@preset/a", 0), ("preset", 2)])
def test_a_preset_need_not_be_in_the_list_of_models(one, server, monkeypatch, name, code):
    monkeypatch.setenv("OPENROUTER_BASE_URL", server.url)
    monkeypatch.setenv("OPENROUTER_API_KEY", "sk-test-openrouter-0123456789")
    assert run(one, model=f"openrouter/{name}").code == code


def test_a_proxy_that_cannot_be_used_is_named(one, server):
    program = "import sys, promptkit.cli as cli; sys.modules['socksio'] = None; cli.main()"
    proxy = {"ALL_PROXY": f"socks5://127.0.0.1:{server.server_port}", "no_proxy": "127.0.0.1"}
    result = one.python("-c", program, "eval", "run", "--model", "openai/m", **proxy)
    assert (result.code, "SOCKS proxy" in result.err, "[evals]" in result.err) == (2, True, False)
