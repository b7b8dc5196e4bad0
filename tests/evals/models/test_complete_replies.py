"""Only a reply that is known to be complete is scored, and only its answer."""

import json
import random
import sqlite3
import string
from contextlib import closing

import pytest

from promptkit.evals.models.chat import without_reasoning

from evals.models.protocols import choice, each_protocol, set_header
from evals.running import add_tests, run, transcript, trials
from servers import BODIES, Reply, call, in_turn

# A test that only forbids passes on any text, so nothing but the reply's state can stop it.
LENIENT = {"behavior": {"mustNotUseTools": ["bash"]}}
BAD_REASONS = [
    *("length", "max_tokens", "MAX_TOKENS", "model_length", "model_context_window_exceeded"),
    *("content_filter", "refusal", "pause_turn", "schema_enforcement_failed", "compaction"),
    *("error", "abort", "insufficient_system_resource", "function_call", "tool_calls", "tool_use"),
    *("incomplete", "failed", "cancelled", "queued", "in_progress", "stopped", "stop "),
    *("", None, 0, True, [], ["stop"], {"type": "stop"}),
]
# Where each protocol keeps its stop reason, and the other parts that a reply cannot do without.
PARTS = {
    "chat": [
        ("choices", 0, "finish_reason"),
        *(("choices",), ("choices", 0), ("choices", 0, "message")),
        ("choices", 0, "message", "content"),
    ],
    "responses": [
        ("status",),
        *(("output",), ("output", 0), ("output", 0, "type"), ("output", 0, "content")),
        *(("output", 0, "content", 0, "type"), ("output", 0, "content", 0, "text")),
    ],
    "messages": [
        ("stop_reason",),
        *(("content",), ("content", 0), ("content", 0, "type"), ("content", 0, "text")),
    ],
}


def damaged(request, chance):
    """A good reply's bytes, with one thing wrong."""
    body = BODIES[request.protocol](request, Reply("Hello"), 100)
    kind = chance.choice(["cut", "reason", "new reason", "garbled", "missing", "error"])
    if kind == "cut":
        data = json.dumps(body).encode()
        return data[: chance.randrange(len(data))]
    parts = PARTS[request.protocol]
    *path, last = parts[0] if "reason" in kind else chance.choice(parts)
    holder = body
    for key in path:
        holder = holder[key]
    if kind == "error":
        body["error"] = chance.choice(["died", {"message": "died"}, {"code": 400}])
    elif kind == "missing":
        del holder[last]
    else:
        holder[last] = {
            "reason": chance.choice(BAD_REASONS),
            "new reason": "".join(chance.choices(string.ascii_letters + "_é", k=12)),
            "garbled": chance.choice([None, 7, 1.5, True, [], [7], {}, {"a": [None]}, [[]]]),
        }[kind]
    return json.dumps(body).encode()


@each_protocol
def test_no_reply_passes_that_is_cut_or_garbled_or_has_an_unknown_stop_reason(
    project, server, model
):
    seeds = range(200)
    add_tests(project, **{f"t{n}": {"prompt": str(n), **LENIENT} for n in (*seeds, "whole")})
    server.answer = lambda request: (
        "Hello"
        if request.said == ["whole"]
        else Reply(raw=damaged(request, random.Random(int(request.said[0]))))
    )
    outcomes = {trial["id"]: trial["outcome"] for trial in trials(project, model=model)}
    assert outcomes == {f"t{n}": "error" for n in seeds} | {"twhole": "passed"}


@pytest.mark.parametrize(
    ("model", "edit", "cause"),
    [
        ("xai/m", lambda b: choice(b).update(finish_reason="content_filter"), "content_filter"),
        ("xai/m", lambda b: choice(b).update(finish_reason="tool_calls"), "no call that can be"),
        ("xai/m", lambda b: choice(b).update(native_finish_reason="MAX_TOKENS"), "cut off at"),
        ("xai/m", lambda b: choice(b).update(error={"code": 400, "message": "died"}), "died"),
        (
            "anthropic/m",
            lambda b: b.update(
                stop_reason="refusal", stop_details={"type": "refusal", "category": "cyber"}
            ),
            "refusal (cyber)",
        ),
        (
            "anthropic/m",
            lambda b: b.update(stop_reason="model_context_window_exceeded"),
            "larger context",
        ),
        (
            "openai/m",
            lambda b: b.update(
                status="incomplete", incomplete_details={"reason": "content_filter"}
            ),
            "content_filter",
        ),
        ("openai/m", lambda b: b["output"][0].update(status="incomplete"), "its message"),
        ("openai/m", lambda b: b["usage"].update(output_tokens=32_000), "cut off at 32,000"),
    ],
)
def test_the_real_cause_is_named_and_the_request_is_not_repeated(one, server, model, edit, cause):
    server.answer = lambda _: Reply("Hello", edit=edit)
    (trial,) = trials(one, model=model)
    assert (trial["outcome"], len(server.requests)) == ("error", 1)
    assert cause in trial["error"]


@each_protocol
def test_the_calls_of_an_incomplete_reply_are_not_run(one, server, model):
    server.answer = lambda _: call("write", filePath="a", content="b")._replace(cut_off=True)
    (trial,) = trials(one, model=model)
    assert (trial["outcome"], transcript(one, trial)["changed_files"]) == ("error", [])


@each_protocol
@pytest.mark.parametrize(
    "reply", [Reply("<think>Hello?</think>\nBye"), Reply("Bye", reasoning="Hello?")]
)
def test_reasoning_is_not_scored_and_goes_back_as_it_came(project, server, model, reply):
    add_tests(project, one={})
    server.answer = in_turn(reply._replace(calls=(("list", {}),)), reply)
    (trial,) = trials(project, model=model)
    said = [e["text"] for e in transcript(project, trial)["events"] if e.get("role") == "assistant"]
    assert (trial["outcome"], said) == ("failed", ["Bye", "Bye"])
    assert "Hello?" in json.dumps(server.requests[1].body)


@pytest.mark.parametrize("again", ["--reuse", "--rescore"])
def test_reasoning_in_a_trial_that_was_stored_with_it_is_not_scored(one, server, again):
    assert run(one).code == 0
    with closing(sqlite3.connect(one / "evals/results/trials.sqlite")) as store, store:
        store.execute(
            "UPDATE transcripts SET record = replace(record, ?, ?)",
            ("Hello", "<think>Hello</think>Bye"),
        )
    assert (run(one, again).code, len(server.requests)) == (1, 1)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("\n<think>\nParis?\n</think>\n\nLyon", "Lyon"),
        ("Paris?\n</think>\nLyon", "Lyon"),
        ("<think>Paris? `", ""),
        ("<think>``` Paris</think>Lyon ```", "Lyon ```"),
        ("It is <think>Paris?</think>Lyon", "It is Lyon"),
        ("<thinking>Paris</thinking><THOUGHT>Paris</THOUGHT>Lyon", "Lyon"),
        ("<reasoning>Paris</reasoning>Lyon", "Lyon"),
        ("[THINK]Paris[/THINK]Lyon", "Lyon"),
        ("<|channel|>analysis<|message|>Paris<|end|><|channel|>final<|message|>Lyon", "Lyon"),
        ("Strip `<think>` and `</think>`.", None),
        ("Like so:\n```\n<think>a</think>\n```", None),
        ("Write <reasoning>why</reasoning> first.", None),
        ("  Lyon\n", None),
    ],
)
def test_reasoning_in_tags(text, answer):
    assert without_reasoning(text) == (text if answer is None else answer)


@pytest.mark.parametrize(
    "field", ["reasoning_content", "reasoning", "reasoning_details", "extra_content"]
)
def test_each_servers_field_for_reasoning_goes_back_even_if_empty(one, server, field):
    def edit(body):
        choice(body)["message"][field] = ""
        choice(body)["message"]["tool_calls"][0]["extra_content"] = {"signature": "s"}

    server.answer = in_turn(call("list")._replace(edit=edit), "Hello")
    assert run(one, model="xai/m").code == 0
    earlier = server.requests[1].body["messages"][2]
    assert (earlier[field], earlier["tool_calls"][0]["extra_content"]) == ("", {"signature": "s"})


def test_openai_stores_nothing_and_gets_every_item_back(one, server):
    first = Reply("On it", (("list", {}),), reasoning="Hm")
    server.answer = in_turn(
        first._replace(edit=lambda body: body["output"][1].update(phase="commentary")), "Hello"
    )
    assert run(one).code == 0
    body = server.requests[1].body
    thought, said, made, result = body["input"][2:]
    assert (server.requests[1].path, body["store"]) == ("/v1/responses", False)
    assert (thought["encrypted_content"], said["phase"]) == ("sealed", "commentary")
    assert made["call_id"] == result["call_id"]


def test_reasoning_that_is_only_in_the_total_counts_against_the_budget(one, server):
    def edit(body):
        body["usage"] = {"prompt_tokens": 200, "completion_tokens": 10, "total_tokens": 5_000}

    server.answer = lambda _: Reply("Hello", edit=edit)
    done = trials(one, "--repeat=9", "--concurrency=1", "--token-budget=10000", model="xai/m")
    assert [trial["output_tokens"] for trial in done] == [4_800, 4_800]


@pytest.mark.parametrize(
    ("name", "has_notes"),
    [
        ("claude-opus-5-5", True),
        ("claude-fable-5", True),
        ("claude-sonnet-6", True),
        ("claude-sonnet-5", False),
        ("claude-opus-4-5-20251101", False),
    ],
)
def test_claudes_notes_between_calls_are_asked_for_and_scored(one, server, name, has_notes):
    server.models = [name]
    server.answer = in_turn(call("list")._replace(reasoning="Hello"), Reply("Bye", reasoning="Hm"))
    (trial,) = trials(one, model=f"anthropic/{name}")
    said = [e["text"] for e in transcript(one, trial)["events"] if e.get("role") == "assistant"]
    assert said == ["Hello"] * has_notes + ["Bye"]
    request = server.requests[0]
    assert (request.body.get("thinking", {}).get("display") == "updates") == has_notes
    assert ("thinking-display-updates" in request.headers.get("anthropic-beta", "")) == has_notes


@each_protocol
def test_half_of_an_emoji_does_not_break_the_next_request(project, server, model):
    add_tests(project, one={"prompt": None, "prompts": ["Hi", "More"]})
    server.answer = lambda _: "Hello \ud83d"
    assert (run(project, model=model).code, len(server.requests)) == (0, 2)


def reading_a_long_file(project, server, *counts):
    set_header(project, "mode: primary").write({"evals/workspace/long.md": "some words\n" * 300})
    replies = (call("read", filePath="long.md"), Reply("Hello"))
    server.answer = in_turn(
        *(r._replace(input_tokens=n) for r, n in zip(replies, counts, strict=True))
    )


@each_protocol
@pytest.mark.parametrize(("second", "outcome"), [(4_300, "passed"), (3_500, "error")])
def test_a_server_that_drops_messages_is_noticed(one, server, model, second, outcome):
    reading_a_long_file(one, server, 3_000, second)
    (trial,) = trials(one, model=model)
    assert trial["outcome"] == outcome
    assert outcome == "passed" or "it dropped messages" in trial["error"]


@pytest.mark.parametrize(("context", "code"), [(4_096, 2), (8_192, 0)])
def test_ollama_is_asked_for_its_context_size(one, server, monkeypatch, context, code):
    monkeypatch.setenv("OLLAMA_BASE_URL", server.url)
    server.pages["/api/ps"] = {"models": [{"name": "m:latest", "context_length": context}]}
    reading_a_long_file(one, server, 3_000, 4_080)
    assert run(one, model="ollama/m").code == code


def test_reasoning_that_is_dropped_after_a_turn_is_no_lost_message(project, server):
    add_tests(project, one={"prompt": None, "prompts": ["Hi", "More"]})
    counted = (Reply("Hello", input_tokens=n) for n in (9_000, 1_100))
    server.answer = in_turn(call("list")._replace(input_tokens=1_000), *counted)
    assert run(project).code == 0
