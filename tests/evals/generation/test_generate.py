"""`eval generate` against a loopback server with scripted replies."""

import json
import re

import pytest

import promptkit

from evals.generation.shop import (
    NAVIGATION,
    OWN,
    generate,
    question,
    questions,
    reasons,
    reply_with,
    shop,
    stored,
)
from servers import Reply, call, in_turn

GOOD = json.dumps(question())


@pytest.mark.parametrize(
    ("price", "cost"), [("{input: 10, output: 6}", 0.02), ("{input: 1}", None)]
)
def test_the_cost_counts_every_request(folder, server, price, cost):
    shop(folder).append("eval.yaml", f"prices: {{openai/m: {price}}}\n")
    reply_with(server, Reply("No.", input_tokens=997), Reply(f"[{GOOD}]", input_tokens=997))
    result = generate(folder, "--json").json
    assert (result["spent"]["tokens"], result["cost"]) == (2_004, cost)
    assert bool(result["warnings"]) == (cost is None)


def test_only_good_cases_are_written_and_they_tell_agents_apart(project, server):
    shop(project, NAVIGATION | {"count": 2})
    invented = question("How do I roll back?", expected_files=["docs/rollback.md"])
    duplicate = question("how does a change  reach PRODUCTION ?")
    second = question("What happens before everyone gets a release?")
    reply_with(server, [question(), invented, duplicate, {"input": "Why?"}, 7], [second])
    result = generate(project, "--json")
    assert result.code == 0
    assert stored(project) == {"case-001": question()["input"], "case-002": second["input"]}
    malformed = "a case must have the objects `input` and `annotations`"
    assert reasons(result) == [
        "the repository has no document docs/rollback.md",
        "it is a duplicate of case-001",
        *[malformed] * 2,
    ]
    retry = server.requests[1].said[0]
    assert all(reason in retry for reason in reasons(result))
    assert "Write 1 new case " in retry

    run = "eval", "run", "--tests", "generated", "--workspace", ".", "--model", "openai/m"
    answer = "Run `make ship`, which goes to the Canary first."
    server.answer = in_turn(call("read", filePath="docs/deploy.md"), answer)
    assert "2 of 2 trials passed" in project.ok(*run).out
    server.answer = in_turn(call("read", filePath="docs/refunds.md"), answer)
    failed = project.cli(*run)
    assert (failed.code, failed.out.count("never read docs/deploy.md")) == (1, 2)


def test_a_case_has_its_seeds_category_its_origin_and_a_clean_input(folder, server):
    case = question(category="other", origin="a person", topic="yes")
    case["input"] |= {"expected_answer": "42", "difficulty": "easy"}
    reply_with(server, [case])
    assert generate(shop(folder)).code == 0
    assert stored(folder) == {"case-001": question()["input"]}
    assert stored(folder, "annotations.yaml")["case-001"] == question()["annotations"] | {
        "category": "navigation",
        "expected_answer": "42",
        "difficulty": "easy",
        "topic": "yes",
        "origin": {
            "format_version": 1,
            "kind": "model-generated",
            "model": "openai/m",
            "prompt": "docs/navigation",
            "prompt_sha256": promptkit.BuiltinPromptRegistry.discover().get("navigation").sha256,
        },
    }


@pytest.mark.parametrize(
    "prompt", ["Why?\n---\nrubric: x", "*a: {b}, ]?", "\x1b[31m \x00\x85\u2028\ufeff é😀?", " no? "]
)
def test_a_models_text_stays_text(folder, server, prompt):
    reply_with(server, [question(prompt)])
    assert generate(shop(folder)).code == 0
    assert stored(folder) == {"case-001": {"prompt": prompt}}


@pytest.mark.parametrize(
    "reply",
    [
        f"[{GOOD}]",
        f'{{"cases": [{GOOD}]}}',
        f'{{"notes": ["a"], "test_cases": [{GOOD}]}}',
        GOOD,
        f"Here is [1] case:\n```json\n[{GOOD}]\n```\nEnjoy!",
        f"[{GOOD[:-1]},\n}},]",
        Reply(f'{{"cases": [{GOOD}, {GOOD[:70]}', cut_off=True),
    ],
)
def test_the_cases_are_found_however_the_reply_wraps_them(folder, server, reply):
    reply_with(server, reply)
    assert generate(shop(folder)).code == 0
    assert (stored(folder), len(server.requests)) == ({"case-001": question()["input"]}, 1)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("I cannot.", "holds no JSON list of cases"),
        ([], "holds no JSON list of cases"),
        (Reply('[{"input": {"pro', cut_off=True), "cut off at 32,000 tokens"),
        (GOOD[:-2] + ', "topic": ' + "[" * 600 + "]" * 600 + "}}", "nested"),
    ],
    ids=["prose", "empty", "cut-off", "deep"],
)
def test_three_fruitless_requests_end_in_a_shortfall(folder, server, reply, reason):
    reply_with(server, reply)
    result = generate(shop(folder, NAVIGATION | {"count": 50}))
    assert (result.code, len(server.requests), stored(folder)) == (1, 3, {})
    assert "navigation is 50 cases short after 3 requests" in result.out
    assert result.out.endswith("It still lacks 50.\n")
    assert reason in result.out


def test_a_slow_trickle_is_bounded_too_and_later_seeds_still_run(folder, server):
    reply_with(server, *([case] for case in questions(1, 9)))
    result = generate(shop(folder, NAVIGATION | {"count": 5}, OWN), "--json")
    assert (result.code, result.json["ok"], result.json["missing"]) == (1, False, 2)
    written = [seed["written"] for seed in result.json["seeds"]]
    assert written == [["case-001", "case-002", "case-003"], ["case-004"]]


def test_a_large_count_is_asked_for_in_batches_and_never_exceeded(folder, server):
    reply_with(server, questions(1, 5), questions(6, 10), questions(11, 15))
    shop(folder, NAVIGATION | {"count": 12})
    seen = []
    promptkit.evals.generate(
        folder / "eval.yaml",
        repo=folder.path,
        model="openai/m",
        on_progress=lambda *counts: seen.append(counts),
    )
    asked = [re.search(r"Write (\d+) new", request.said[0])[1] for request in server.requests]
    assert (asked, len(stored(folder))) == (["5", "5", "2"], 12)
    assert seen == [(done, 12) for done in range(13)]
    assert "How do I deploy service 10?" in server.requests[2].said[0]


def test_a_rerun_adds_what_is_missing_and_touches_nothing(folder, server):
    reply_with(server, questions(1, 3))
    assert generate(shop(folder, NAVIGATION | {"count": 3})).code == 0
    folder.replace("generated/case-001/input.yaml", "service 1", "the shop")
    folder.write({"generated/case-002/annotations.yaml": "[", "generated/case-007-mine/a.txt": ""})
    before = folder.snapshot()
    reply_with(server, questions(3, 5))
    result = generate(folder, "--json")
    assert result.json["seeds"][0]["written"] == ["case-008"]
    assert reasons(result) == ["it is a duplicate of case-003"]
    assert "case-002/annotations.yaml:1: not valid YAML" in result.err
    assert before.items() <= folder.snapshot().items()
    assert "has all its cases" in generate(folder).out
    assert len(server.requests) == 2


def test_seeds_of_one_category_keep_their_own_counts(folder, server):
    shop(folder, NAVIGATION, OWN | {"category": "navigation"})
    reply_with(server, [], [], [], questions(1, 1), questions(2, 2))
    assert generate(folder).code == 1
    seeds = generate(folder, "--json").json["seeds"]
    assert [(seed["existing"], seed["written"]) for seed in seeds] == [(0, ["case-002"]), (1, [])]


def test_a_case_that_another_run_writes_meanwhile_is_not_replaced(folder, server):
    def answer(request):
        folder.write({"generated/case-001/input.yaml": "prompt: Theirs\n"})
        return GOOD

    server.answer = answer
    assert generate(shop(folder)).code == 0
    assert stored(folder) == {"case-001": {"prompt": "Theirs"}, "case-002": question()["input"]}


def test_a_model_that_fails_midway_leaves_the_cases_so_far(folder, server):
    reply_with(server, questions(1, 1), Reply("out of credit", status=402))
    result = generate(shop(folder, NAVIGATION, OWN))
    assert (result.code, list(stored(folder))) == (2, ["case-001"])
    assert "out of credit" in result.err
    assert "stopped after writing 1 case" in result.err


def test_the_model_gets_the_prompt_the_context_the_documents_and_a_schema(folder, server):
    reply_with(server, [question()])
    context = {"constraints": [{"rule": "Ship on weekdays", "documentation": "docs/days.md"}]}
    result = generate(shop(folder, context=context))
    (request,) = server.requests
    assert request.system.endswith(folder.ok("builtins", "show", "navigation").out)
    assert "rule: Ship on weekdays" in request.said[0]
    assert "docs/refunds.md:\n```\n# Refunds\nA refund goes" in request.said[0]
    assert "src/main.py" not in request.said[0]
    schema = json.dumps(request.body["text"]["format"])
    assert '"enum": ["CLAUDE.md", "docs/deploy.md", "docs/refunds.md"]' in schema
    assert "constraints[0].documentation: the repository has no docs/days.md" in result.err


def test_a_server_that_refuses_schemas_is_asked_without(folder, server):
    reply_with(server, Reply("text.format is not supported", status=400), [question()])
    assert generate(shop(folder)).code == 0
    assert ["text" in request.body for request in server.requests] == [True, False]


def test_anthropic_gets_a_schema_without_bounds(folder, server):
    reply_with(server, {"cases": [question()]})
    assert generate(shop(folder), "--model", "anthropic/m").code == 0
    schema = json.dumps(server.requests[0].body["output_config"])
    assert ("expected_mentions" in schema, "maxItems" in schema) == (True, False)


def test_requests_stay_small_and_go_round_a_large_repository(folder, server):
    text = "A line of a long guide.\n" * 400
    folder.write({f"guides/{number:03}.md": text for number in range(300)})
    reply_with(server, [])
    generate(shop(folder, context={"apis": [{"name": "A", "documentation": "guides/250.md"}]}))
    shown = [re.findall(r"(?m)^(\S+\.md):$", request.said[0]) for request in server.requests]
    assert shown[0][:2] == ["guides/250.md", "CLAUDE.md"]
    assert len({path for page in shown for path in page}) == sum(map(len, shown)) > 9
    assert max(len(request.said[0]) for request in server.requests) < 21_000


def test_secrets_and_ignored_files_reach_neither_the_model_nor_a_case(folder, server, monkeypatch):
    secret = "tok-0123456789abcdef"
    monkeypatch.setenv("SHOP_TOKEN", secret)
    named = {"apis": [{"documentation": ".env"}], "token": secret}
    shop(folder, OWN | {"prompt": f"Use {secret}."}, context=named).commit()
    folder.write({".gitignore": "private.md\n", "private.md": "hush-1", ".env": "A=hush-2"})
    folder.append("docs/deploy.md", f"Log in with {secret}.\n")
    reply_with(server, [question(expected_files=[".env"]), question(f"Is {secret} enough?")])
    result = generate(folder, "--json")
    assert reasons(result) == ["the repository has no document .env"]
    assert not re.search(f"{secret}|hush", json.dumps(server.requests[0].body) + result.out)
    assert stored(folder) == {"case-001": {"prompt": "Is [redacted] enough?"}}


def test_a_document_saved_as_utf_16_is_named(folder):
    shop(folder).write({"docs/tax.md": "# Tax\n".encode("utf-16")})
    result = generate(folder, "--dry-run", "--json")
    assert "docs/tax.md" not in result.json["documents"]
    assert "docs/tax.md: has NUL bytes" in result.err


def test_scripted_replies_are_not_recorded_as_a_models(folder):
    shop(folder).write({"script.yaml": json.dumps({"conversations": [{"replies": [GOOD]}]})})
    assert generate(folder, "--model", "script/script.yaml").code == 0
    assert stored(folder, "annotations.yaml")["case-001"]["origin"]["kind"] == "scripted"
