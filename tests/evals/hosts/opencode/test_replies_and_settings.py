"""Under OpenCode too, only a complete answer is scored, and a setting is applied or named."""

import pytest

from evals.hosts.opencode.stage import REAL_OPENCODE, Scene, play
from evals.models.protocols import choice, set_header
from evals.running import add_tests, run, trials
from servers import Reply, call, in_turn

pytestmark = REAL_OPENCODE


def test_only_the_answer_of_a_complete_reply_is_scored(project, server):
    def ending_in(reason):
        return Scene([Reply("First I", edit=lambda b: choice(b).update(finish_reason=reason))])

    reasons = ("content_filter", "insufficient_system_resource", None, "tool_calls")
    scenes = {f"ends-{reason}": ending_in(reason) for reason in reasons}
    thinking = Reply("<think>Paris?</think>Lyon", reasoning="Paris!")
    scenes["thinks"] = Scene([thinking], {"behavior": {"mustContain": ["Paris"]}})
    options = ("--harness=opencode", "--base-url", server.url, "--model=m", "--timeout=60000")
    played = play(project, server, scenes, *options)
    thought = played.pop("thinks")
    assert (thought.outcome, thought.transcript["events"][-1]["text"]) == ("failed", "Lyon")
    assert [trial.error for trial in played.values() if "broke off" not in str(trial.error)] == []


def test_settings_in_claude_codes_words_are_applied_or_named(project, server):
    settings = "effort: low\nmaxTurns: 2\nhooks: {}\ntools: Read, Bash(git status:*), Skill"
    add_tests(set_header(project, settings), one={})
    server.answer = in_turn(call("bash", command="touch new.txt", description="Touch"), "Hello")
    (trial,) = trials(project, "--harness=opencode", "--base-url", server.url, model="m")
    first, second = server.requests
    assert (first.body["reasoning_effort"], list(trial["not_applied"])) == (
        "low",
        ["hooks", "tools.skill"],
    )
    assert "MAXIMUM STEPS" in str(second.body)
    assert "specified a rule" in second.results[0]


def test_a_prompt_that_the_server_cut_gives_no_verdict(project, server):
    add_tests(project.append("fragments/core.md", "Be careful. " * 500), one={})
    server.answer = lambda _: Reply("Hello", input_tokens=512)
    (trial,) = trials(project, "--harness=opencode", "--base-url", server.url, model="m")
    assert (trial["outcome"], "the prompt was cut" in trial["error"]) == ("error", True)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Reply("You exceeded your current quota.", status=429), "m has no quota"),
        (Reply("Wrong key.", status=401), "m failed in OpenCode (HTTP 401)"),
    ],
)
def test_a_spent_quota_or_a_refused_key_stops_the_run(project, server, reply, reason):
    server.answer = lambda _: reply
    options = ("--harness=opencode", "--base-url", server.url, "--repeat=5", "--concurrency=1")
    result = run(add_tests(project, one={}), *options, model="m")
    assert (result.code, len(server.requests)) == (2, 1)
    assert f"4 trials to go: {reason}" in result.out
