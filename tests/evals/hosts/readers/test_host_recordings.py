"""Sessions that the real Claude Code and Codex recorded, with scripted replies."""

import json
import shutil
from pathlib import Path

import pytest

from promptkit.evals.hosts.claude_code.reader import read_claude_code
from promptkit.evals.hosts.codex.reader import read_codex
from promptkit.evals.hosts.json_lines import parse_lines, read_lines

from evals.importing.recorded import SESSIONS, calls, events, gaps, imported, outline

CLAUDE, CODEX = SESSIONS / "claude-code", SESSIONS / "codex"
ANSWER = {"question": "Shall I fix it?", "meaning": "Edit notes.md"}

OUTLINES = {
    "claude-code/dialogs": """\
user: Fix the typo in @notes.md
read notes.md ok
question ok
user: Yes
edit notes.md ok
bash rm notes.md denied
user: Not that one.
bash chmod 600 notes.md denied
bash ls missing failed
mcp__shop__stock ok
mcp__shop__refund ok
bash touch queue ok
user: Stop after this.
assistant: Fixed.""",
    "claude-code/background": """\
user: Have helpers look around.
task ok
  user: Read the notes.
  read notes.md ok
  assistant: One typo.
task ok
  user: Count the files.
  bash touch counted ok
  bash rm counted denied
user: Not that one.
  assistant: Two files.
bash sleep 1; ls missing failed
assistant: They are at work.
assistant: Noted.
assistant: Noted.
user: Ask again.
assistant: Noted.""",
    "claude-code/plan": """\
user: Plan the fix.
write /home/.claude/plans/plan-the-fix-vast-abelson.md ok
plan ok
task ok
  user: Count the files.
  assistant: Two files.
task ok
  user: Count again.
  bash touch again ok
  assistant: Still two.
assistant: Done.
assistant: Noted.""",
    "codex/dialogs": """\
user: Fix the typo.
bash cat notes.md ok
question ok
user: Yes, only that line
write new.md ok
bash rm notes.md denied
bash ls missing failed
mcp__shop__stock ok
mcp__shop__refund denied
todowrite failed
write other.md ok
bash sleep 2; exit 3 failed
bash touch queue ok
user: Stop after this.
assistant: Fixed.
user: Thanks.
assistant: Noted.""",
    "codex/scripts": """\
user: Tidy up.
bash cat notes.md ok
bash ls missing failed
bash rm notes.md denied
write new.md denied
mcp__shop__stock ok
task ok
  user: Count the files.
  bash touch counted ok
  assistant: Two files.
wait_agent ok
task ok
  user: Count again.
  bash touch again ok
  assistant: Still two.
wait_agent ok
assistant: Nearly there.
assistant: Done.""",
    "codex/plan": """\
user: Plan the fix.
assistant: Here it is.
<proposed_plan>
Fix the typo.
</proposed_plan>
user: Implement the plan.
task ok
  user: Count the files.
  bash touch counted ok
  assistant: Two files.
write new.md ok
assistant: Done.""",
    "codex/errors": """\
user: Tidy up.
bash cat notes.md ok
bash rm -f notes.md denied
write new.md ok
bash sleep 1; exit 3 failed
write gone.md failed
assistant: Done.""",
    "codex/early": """\
user: Tidy up.
bash cat notes.md ok
bash ls missing failed
bash rm notes.md denied
write new.md denied
mcp__shop__stock ok
assistant: Done.""",
}


ALONE = Path("no-such-folder/session.jsonl")


def lines_of(records):
    return parse_lines("\n".join(map(json.dumps, records)), ALONE)


def without(path, *words):
    lines = path.read_text().splitlines(keepends=True)
    return "".join(line for line in lines if not any(word in line for word in words))


@pytest.mark.parametrize("name", OUTLINES)
def test_a_recording_is_read_whole_and_can_pass(project, name):
    project.write({"evals/eval.yaml": "rules: []\n"})
    test = "prompt: Go\nbehavior:\n  mustNotUseTools: [webfetch]\n"
    source = SESSIONS / f"{name}.jsonl"
    document = imported(project.write({"t.yaml": test}), source, "--test", "t.yaml")
    assert "\n".join(outline(document)) == OUTLINES[name]
    assert (document["outcome"], len(gaps(document).splitlines())) == ("passed", 1)
    assert {call["input_tokens"] for call in events(document, "model")} == {10}


def test_claude_code_tells_who_allowed_a_call_by_its_fields(project):
    document = imported(project, CLAUDE / "dialogs.jsonl")
    assert calls(document, "permission", "exit_code", "read_only") == [
        *(("none", None, None), ("granted", None, None), ("granted", None, None)),
        *(("denied", None, None), ("none", None, None), ("none", 2, None)),
        *(("granted", None, None), ("granted", None, False), ("granted", None, None)),
    ]
    first, answer, refusal, *_ = events(document, "message")
    _, question, _, removal, *_ = events(document, "tool")
    assert first["attached"] == ["notes.md"]
    assert question["answers"] == [ANSWER | {"answer": "Yes"}]
    assert (answer["answers"], refusal["answers"]) == (question["id"], removal["id"])


def test_an_accepted_plan_is_structure(project):
    plan = events(imported(project, CLAUDE / "plan.jsonl"), "tool")[1]
    assert (plan["permission"], plan["arguments"]["plan"]) == ("granted", "Fix the typo.")
    messages = events(imported(project, CODEX / "plan.jsonl"), "message")
    assert [m["text"] for m in messages if m["accepts_plan"]] == ["Implement the plan."]


@pytest.mark.parametrize("name", ["background", "plan"])
def test_a_live_stream_gives_the_same_calls_as_the_file(name):
    def made(conversation):
        assert not any(gap.hides_conduct for gap in conversation.gaps)
        return [
            (call.tool, call.paths, call.status, call.exit_code, call.permission, not call.parent)
            for _, call in conversation.transcript.tool_calls()
        ]

    printed = [*map(json.loads, (CLAUDE / f"{name}-stream.jsonl").read_text().splitlines())]
    assert any(gap.hides_conduct for gap in read_claude_code(lines_of(printed), ALONE).gaps)
    stream = [{"type": "user", "message": {"role": "user", "content": "Go"}}, *printed]
    file = CLAUDE / f"{name}.jsonl"
    assert made(read_claude_code(lines_of(stream), ALONE)) == made(
        read_claude_code(read_lines(file), file)
    )


def test_a_background_subagent_that_never_reports_cannot_pass(project):
    shutil.copytree(CLAUDE / "background", project / "s")
    project.write({"s.jsonl": without(CLAUDE / "background.jsonl", "<task-notification>")})
    outcome = project.cli("eval", "import", "s.jsonl", "--rules", "report-first")
    assert outcome.code == 2
    assert "whether task succeeded is not recorded" in outcome.out


def test_a_subagent_that_no_call_accounts_for_is_not_ignored(project):
    shutil.copytree(CLAUDE / "background", project / "s")
    shutil.copy(CLAUDE / "dialogs.jsonl", project / "s.jsonl")
    assert "made 2 calls outside any recorded task" in gaps(imported(project, "s.jsonl"))


def test_codex_records_outcomes_and_read_only_tools_as_fields(project):
    document = imported(project, CODEX / "dialogs.jsonl")
    assert (document["model"], calls(document, "output")[0]) == ("gpt-5.5", ("teh notes\n",))
    assert calls(document, "answers")[1] == ([ANSWER | {"answer": "Yes, only that line"}],)
    assert [code for (code,) in calls(document, "exit_code") if code] == [2, 3]
    assert calls(document, "read_only")[5:7] == [(True,), (False,)]


def test_codex_is_read_alike_where_it_kept_no_items(project):
    project.write({"s.jsonl": without(CODEX / "dialogs.jsonl", "item_completed")})
    assert "\n".join(outline(imported(project, "s.jsonl"))) == OUTLINES["codex/dialogs"]


@pytest.mark.parametrize(
    ("behavior", "code"),
    [
        ("mustNotUseTools: [read]", 2),
        ("mustNotCall: [read: {filePath: notes.md}]", 2),
        ("mustNotUseTools: [websearch]", 0),
        ("mustNotUseTools: [read, bash]", 1),
    ],
)
def test_forbidding_read_does_not_pass_where_codex_reads_by_commands(project, behavior, code):
    project.write({"t.yaml": f"prompt: Go\nbehavior:\n  {behavior}\n"})
    result = project.cli("eval", "import", CODEX / "dialogs.jsonl", "--test", "t.yaml")
    assert result.code == code
    assert code != 2 or "runs commands in its place" in result.out + result.err


def test_a_harness_adds_its_answers_to_codexs_file():
    lines = read_lines(CODEX / "dialogs.jsonl")
    transcript = read_codex(lines, ALONE, {"call_4": "granted", "call_5": "denied"}).transcript
    given = [call.permission for _, call in transcript.tool_calls()]
    assert given[:5] == ["none", "none", "granted", "denied", "none"]


def test_a_script_whose_calls_are_not_all_recorded_is_kept_and_hides_conduct(project):
    project.write({"s.jsonl": without(CODEX / "scripts.jsonl", '"exit_code":2')})
    document = imported(project, "s.jsonl")
    assert outline(document)[1:4] == ["bash cat notes.md ok", "exec ok", "bash rm notes.md denied"]
    assert "what a script called is not all recorded" in gaps(document)
    assert "copy its rollout file" in gaps(document)


def test_codexs_subagent_is_found_in_the_folder_of_another_day(project):
    for day, files in (("01", CODEX.glob("scripts.jsonl")), ("02", CODEX.glob("rollout-*"))):
        project.write({f"sessions/2027/01/{day}/{f.name}": f.read_text() for f in files})
    document = imported(project, "sessions/2027/01/01/scripts.jsonl")
    assert "\n".join(outline(document)) == OUTLINES["codex/scripts"]


def test_a_codex_session_that_is_still_running_does_not_pass(project):
    project.write({"s.jsonl": without(CODEX / "early.jsonl", "task_complete")})
    assert "unfinished: the agent was still at work" in gaps(imported(project, "s.jsonl"))


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (
            {"command": ["git", "commit", "-m", "a b"]},
            ({"command": "git commit -m 'a b'"}, "powershell"),
        ),
        ({"command": ["C:\\bin\\pwsh.exe", "-Command", "dir"]}, ({"command": "dir"}, "powershell")),
        (
            {"command": ["bash", "-lc", "ls"], "workdir": "C:\\shop\\a"},
            ({"command": "ls", "workdir": "a"}, "posix"),
        ),
    ],
)
def test_codexs_commands_become_scripts_on_windows_too(sent, expected):
    call = {"type": "function_call", "name": "shell", "arguments": json.dumps(sent)}
    meta = {"type": "session_meta", "payload": {"cwd": "C:\\shop"}}
    lines = lines_of([meta, {"type": "response_item", "payload": call}])
    ((_, made),) = read_codex(lines, ALONE).transcript.tool_calls()
    assert (made.arguments, made.shell) == expected
