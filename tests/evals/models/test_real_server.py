"""Each protocol against a real llama-server, started as in tests/benchmarks/small_models.md."""

import os

import pytest

from evals.models.protocols import each_protocol
from evals.running import add_tests, transcript, trials

URL = os.environ.get("PROMPTKIT_TEST_MODEL_URL", "")
pytestmark = pytest.mark.skipif(
    not URL, reason="needs a real model; set PROMPTKIT_TEST_MODEL_URL to a llama-server"
)


@pytest.fixture
def real(folder, monkeypatch):
    for provider, url in {"OPENAI": URL, "XAI": URL, "ANTHROPIC": URL.removesuffix("/v1")}.items():
        monkeypatch.setenv(f"{provider}_BASE_URL", url)
        monkeypatch.setenv(f"{provider}_API_KEY", "fake")
    return folder.write(
        {
            "fragments/header.md": "---\ntools: [read]\ntemperature: 0\nsteps: 1\n---\n",
            "fragments/core.md": "Use a tool.\n",
            "profiles/p.yaml": "header: header\nfragments: [core]",
            "evals/workspace/notes.txt": "The sky is green.\n",
            "evals/eval.yaml": "max_tokens: 200",
        }
    )


@each_protocol
def test_a_real_model_completes_a_trial_with_a_tool_call(real, model):
    # Spelled out, so that even the smallest model makes the call.
    prompt = 'Reply with a tool call: {"name": "read", "arguments": {"filePath": "notes.txt"}}'
    add_tests(real, one={"prompt": prompt, "behavior": {"mustUseTools": ["read"]}})
    (trial,) = trials(real, model=model)
    events = transcript(real, trial)["events"]
    assert (trial["outcome"], trial["error"], trial["not_applied"]) == ("passed", None, {})
    assert "1: The sky is green." in [event.get("output") for event in events]
    assert (events[-1]["role"], trial["input_tokens"] > 0) == ("assistant", True)


@each_protocol
def test_a_real_reply_that_is_cut_off_has_no_verdict(real, model):
    real.write({"evals/eval.yaml": "max_tokens: 3", "fragments/header.md": "---\ntools: []\n---\n"})
    add_tests(real, one={"prompt": "Tell a long story.", "behavior": {"mustNotContain": ["zzz"]}})
    assert "cut off at 3 tokens" in trials(real, model=model)[0]["error"]
