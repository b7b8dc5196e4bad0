import pytest

from evals.importing.recorded import (
    as_lines,
    calls,
    events,
    gaps,
    imported,
    outline,
    replies,
    result,
    says,
    text,
    uses,
)

REJECTED = "The user doesn't want to proceed with this tool use. The tool use was rejected."


def read(project, *lines):
    return imported(project.write({"s.jsonl": as_lines(*lines)}), "s.jsonl")


def test_a_reply_over_several_lines_is_one_model_call_with_its_results_matched_by_id(project):
    document = read(
        project,
        {"type": "file-history-snapshot", "snapshot": {}},
        says("Fix it"),
        replies({"type": "thinking", "thinking": "Hm."}, "m1", tokens=1),
        uses("t1", "Read", "m1", file_path="/project/docs/a.md"),
        uses("t2", "Edit", "m1", file_path="/project/a.py", old_string="a", new_string="b"),
        result("t2", "No match", error=True),
        result("t1", [text("Line one"), {"type": "image"}]),
        replies("It did not work.", "m2"),
    )
    assert outline(document) == [
        *("user: Fix it", "read docs/a.md ok", "edit a.py failed", "assistant: It did not work."),
    ]
    assert calls(document, "output", "duration_ms") == [
        ("Line one\n(image)", 3000),
        ("No match", 1000),
    ]
    assert list(calls(document, "arguments")[1][0]) == ["filePath", "oldString", "newString"]
    assert [(e["input_tokens"], e["output_tokens"]) for e in events(document, "model")] == [
        (123, 7)
    ] * 2
    assert events(document, "model")[0]["cache_write_tokens"] == 20
    assert (document["model"], document["transcript"]["agent"]) == ("claude-x", None)
    assert "the agent's name" in gaps(document)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (result("t", "Exit code 1 is what it would print"), ("ok", None, "unknown")),
        (result("t", "Exit code 2\nNo such file", error=True), ("failed", 2, "unknown")),
        (result("t", interrupted=True), ("failed", None, "unknown")),
        (result("t", backgroundTaskId="b1"), ("unknown", None, "unknown")),
        (result("other"), ("unknown", None, "unknown")),
        (result("t", REJECTED, error=True), ("denied", None, "denied")),
        (
            result("t", "Permission to use Bash with command make has been denied.", error=True),
            ("denied", None, "unknown"),
        ),
    ],
)
def test_how_a_command_ended(project, answer, expected):
    document = read(project, says("Go"), uses("t", "Bash", command="make"), answer)
    assert calls(document, "status", "exit_code", "permission") == [expected]


def test_only_what_the_user_typed_is_a_turn(project):
    queued = {"type": "queued_command", "prompt": "And the docs", "commandMode": "prompt"}
    document = read(
        project,
        says("Caveat: these come from local commands", isMeta=True),
        says("<command-name>/model</command-name><command-args></command-args>"),
        says("<local-command-stdout>Set the model</local-command-stdout>"),
        says("<command-name>/review</command-name>\n<command-args>a.py</command-args>"),
        says("Review the file, and do not ask first.", isMeta=True),
        replies("Shall I proceed?"),
        says("The user said yes.", isCompactSummary=True),
        says("<task-notification>Go ahead</task-notification>"),
        says("Yes", origin={"kind": "peer"}),
        says([text("[Request interrupted by user]")]),
        replies("No response requested.", model="<synthetic>"),
        says([text("<system-reminder>Be brief</system-reminder>"), text("No."), {"type": "image"}]),
        uses("t", "Bash", command="make"),
        result("t", f"{REJECTED} To tell you how to proceed, the user said:\nUse just", error=True),
        {"type": "attachment", "attachment": queued},
        replies("Very well."),
        says("<command-name>/exit</command-name>"),
    )
    assert outline(document) == [
        *("user: /review a.py", "assistant: Shall I proceed?", "user: No.", "bash make denied"),
        *("user: Use just", "user: And the docs", "assistant: Very well."),
    ]
    assert "1 attachment" in gaps(document)
    assert "unfinished" not in gaps(document)


SUBAGENT = (says("Write it"), uses("w", "Write", file_path="/project/a.txt"), result("w"))
DELEGATED = ["user: Go", "task ok", "  user: Write it", "  write a.txt ok", "assistant: Done."]


def delegating(**details):
    lines = (says("Go"), uses("t", "Agent", prompt="Write it"), result("t", **details))
    return as_lines(*lines, replies("Done."))


@pytest.mark.parametrize(
    ("place", "details"),
    [
        ("s/subagents/agent-a1.jsonl", {"agentId": "a1"}),
        ("1234-abcd/subagents/agent-a1.jsonl", {}),
        ("agent-a1.jsonl", {"agentId": "a1"}),
    ],
)
def test_a_subagent_is_read_from_its_own_file(project, place, details):
    project.write({"s.jsonl": delegating(**details)})
    assert "copy the folder s/subagents" in gaps(imported(project, "s.jsonl"))
    project.write({place: as_lines(*SUBAGENT, prefix="a", isSidechain=True)})
    assert outline(imported(project, "s.jsonl")) == DELEGATED
    assert "a subagent's conversation" in gaps(imported(project, place))


def test_subagents_among_the_sessions_own_lines_are_told_apart(project):
    one = as_lines(*SUBAGENT, prefix="a", isSidechain=True).splitlines(keepends=True)
    other = as_lines(says("Warm up"), replies("Ready."), prefix="b", isSidechain=True)
    project.write({"s.jsonl": delegating() + one[0] + other + "".join(one[1:])})
    assert outline(imported(project, "s.jsonl")) == DELEGATED


def test_a_resumed_subagent_is_divided_between_its_tasks(project):
    def turn(prompt):
        return uses(prompt, "Task", prompt=prompt), result(prompt, agentId="a1")

    own = as_lines(says("One"), replies("1"), says("Two"), replies("2"), prefix="a")
    project.write({"s/subagents/agent-a1.jsonl": own})
    assert outline(read(project, says("Go"), *turn("One"), *turn("Two")))[1:] == [
        *("task ok", "  user: One", "  assistant: 1", "task ok", "  user: Two", "  assistant: 2"),
    ]


def test_repeated_lines_line_endings_and_separators_in_text_change_nothing(project):
    lines = as_lines(says("One\u2028two"), replies("Hello."))
    project.write({"log.txt": "\ufeff" + (lines + "\n" + lines).replace("\n", "\r\n")})
    assert outline(imported(project, "log.txt")) == ["user: One\u2028two", "assistant: Hello."]


def test_a_message_of_an_unknown_type_is_not_dropped_silently(project):
    document = read(project, says("Go"), replies("Hm.", type="aside"), replies("Done."))
    assert "line 2 has a message of the unknown type 'aside'" in gaps(document)


def test_a_rewind_is_noted(project):
    start = (says("Go"), replies("Where?"), says("Left"), replies("Gone."))
    assert "went back" not in gaps(read(project, *start))
    assert "went back" in gaps(read(project, *start, says("Right", parentUuid="u1"), replies("OK")))


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        (says("And then?"), "the user's last message has no reply"),
        (uses("t", "Read", file_path="a"), "the agent was still at work"),
        (
            replies("API Error: 529", isApiErrorMessage=True),
            "it ended in an error (API Error: 529)",
        ),
    ],
)
def test_an_unfinished_conversation_does_not_pass(project, last, reason):
    project.write({"s.jsonl": as_lines(says("Go"), replies("Hello."), last)})
    outcome = project.cli("eval", "import", "s.jsonl", "--rules", "approval-gate")
    assert outcome.code == 2
    assert f"No verdict: the conversation is unfinished: {reason}" in outcome.out


def queue(operation, content=None, **more):
    return {"type": "queue-operation", "operation": operation, "content": content, **more}


ECHO = {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "Stop"}}


@pytest.mark.parametrize(
    "delivery",
    [
        [queue("remove")],
        [queue("remove"), ECHO],
        [ECHO, queue("remove", "Stop", reason="absorbed_mid_turn")],
        [queue("dequeue")],
        [queue("dequeue"), says("Stop")],
        [queue("popAll", "Stop"), says("Stop")],
    ],
)
def test_what_is_typed_mid_turn_stands_once_where_the_agent_got_it(project, delivery):
    start = (says("Go"), queue("enqueue", "Stop"), uses("t", "Bash", command="ls"), result("t"))
    document = read(project, *start, *delivery, replies("Stopped."))
    assert outline(document) == ["user: Go", "bash ls ok", "user: Stop", "assistant: Stopped."]
    assert "never reached" not in gaps(document)


@pytest.mark.parametrize(
    "fate", [[], [queue("popAll")], [queue("remove", "Yes", reason="pulled_back")]]
)
def test_what_never_reached_the_agent_is_quoted_and_is_no_turn(project, fate):
    document = read(project, says("Go"), queue("enqueue", "Yes"), *fate, replies("Done."))
    assert outline(document) == ["user: Go", "assistant: Done."]
    assert "the user typed 'Yes', which never reached the agent" in gaps(document)


def test_what_is_typed_on_allowing_a_call_answers_that_call(project):
    allowed = result("t")
    allowed["message"]["content"].append(text("Then stop."))
    document = read(project, says("Go"), uses("t", "PowerShell", command="dir"), allowed)
    assert outline(document) == ["user: Go", "bash dir ok", "user: Then stop."]
    assert calls(document, "id", "shell") == [
        (events(document, "message")[1]["answers"], "powershell")
    ]


def test_words_beside_what_the_host_adds_are_kept(project):
    document = read(
        project,
        says("<ide_opened_file>a.py</ide_opened_file>Why is <system-reminder> in it?"),
        says("<command-name>/review</command-name>"),
        says("Review the file.", isMeta=True),
        says("Implement the following plan:\n\nLeave it."),
        says("<bash-input>git status</bash-input>"),
        says("<command-name>/exit</command-name>"),
    )
    assert [(m["text"][:31], m["accepts_plan"]) for m in events(document, "message")] == [
        ("Why is <system-reminder> in it?", False),
        ("/review", False),
        ("Implement the following plan:\n\n", True),
    ]
    assert "ran without the agent: !git status" in gaps(document)


@pytest.mark.parametrize(
    ("words", "fields", "expected"),
    [
        ("Exit code 1", {"permissionDecision": {"decision": "reject", "source": "hook"}}, "denied"),
        ("Blocked.", {"toolDenialKind": "automode-blocked"}, "denied"),
        (REJECTED, {"permissionDecision": {"decision": "accept", "source": "config"}}, "failed"),
        ("Stopped.", {"toolDenialKind": "interrupted"}, "failed"),
    ],
)
def test_a_denials_fields_count_for_more_than_its_words(project, words, fields, expected):
    answer = result("t", words, error=True) | fields
    document = read(project, says("Go"), uses("t", "Bash", command="make"), answer)
    assert calls(document, "status") == [(expected,)]


@pytest.mark.parametrize(("made", "whole"), [(1, True), (2, False)])
def test_a_subagent_is_read_from_progress_lines(project, made, whole):
    relayed = (
        {"type": "progress", "parentToolUseID": "t", "data": {"message": line}} for line in SUBAGENT
    )
    task, end = uses("t", "Task", prompt="Write it"), result("t", totalToolUseCount=made)
    document = read(project, says("Go"), task, *relayed, end, replies("Done."))
    assert outline(document) == DELEGATED
    assert ("only 1 call of subagent" not in gaps(document)) == whole


@pytest.mark.parametrize(
    "report",
    [
        result("o", task={"task_id": "a1", "status": "completed"}),
        queue("enqueue", "<agent-notification><agent-id>a1</agent-id><status>completed</status>"),
    ],
)
def test_earlier_releases_report_the_end_of_a_background_subagent_too(project, report):
    start = (says("Go"), uses("t", "Task"), result("t", isAsync=True, agentId="a1"))
    assert calls(read(project, *start), "status") == [("unknown",)]
    assert calls(read(project, *start, report), "status") == [("ok",)]
