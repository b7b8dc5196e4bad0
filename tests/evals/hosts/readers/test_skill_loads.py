"""The skills that an imported session loaded."""

import json

import pytest

from evals.importing.recorded import as_lines, calls, imported, replies, result, says, uses

FILE = "/home/me/.agents/skills/notes/SKILL.md"
TEXT = "---\nname: notes\ndescription: Writes notes\n---\nBe brief.\n"
LISTING = (
    "<skills_instructions>\n## Skills\n### Skill roots\n- `r0` = `/home/me/.agents/skills`\n"
    "### Available skills\n- notes: (file: r0/notes/SKILL.md)\n</skills_instructions>"
)


def steps(project, lines):
    document = imported(project.write({"s.jsonl": lines}), "s.jsonl")
    found = calls(document, "tool", "arguments", "status")
    return [f"{given['name'] if tool == 'skill' else tool} {how}" for tool, given, how in found]


def test_claude_code_loads_by_its_tool_and_by_a_slash_command(project):
    lines = as_lines(
        says("<command-message>notes</command-message>\n<command-name>/notes</command-name>"),
        says("Base directory for this skill: /skills/notes\n\nBe brief.") | {"isMeta": True},
        uses("t1", "Skill", skill="/kit:plan", args="now"),
        result("t1", "Launching skill: kit:plan"),
        says("Base directory for this skill: /skills/plan\n\nPlan.") | {"isMeta": True},
        uses("t2", "Skill", "m2", skill="gone"),
        result("t2", "<tool_use_error>Unknown skill: gone</tool_use_error>", error=True),
        replies("Done.", "m3"),
    )
    assert steps(project, lines) == ["notes ok", "kit:plan ok", "gone failed"]


@pytest.mark.parametrize(
    ("command", "code", "output", "expected"),
    [
        (f"sed -n '1,220p' {FILE}", 0, TEXT, ["notes ok"]),
        (f"cat {FILE}", 1, "Permission denied", ["notes failed"]),
        (f"cat {FILE} && ls gone", 2, TEXT, ["bash failed", "notes ok"]),
        (f"ls gone && cat {FILE}", 2, "No such file", ["bash failed"]),
        ("cat ~/.agents/skills/notes/SKILL.md", 0, TEXT, ["bash ok", "notes unknown"]),
        (f"awk 1 {FILE}", 0, TEXT, ["bash ok", "notes unknown"]),
        (f"cat {FILE} | wc -l", 0, "5", ["bash ok"]),
        ("cat drafts/other/SKILL.md", 0, "---\nname: other\n---\n", ["bash ok"]),
    ],
)
def test_codex_loads_by_showing_a_listed_skills_file(project, command, code, output, expected):
    def message(role, text):
        return {"type": "message", "role": role, "content": [{"text": text}]}

    request = {"name": "exec_command", "arguments": json.dumps({"cmd": command})}
    items = [
        *(message("developer", LISTING), message("user", "Write notes")),
        {"type": "function_call", "call_id": "c"} | request,
        {
            "type": "function_call_output",
            "call_id": "c",
            "output": f"Wall time: 1\nProcess exited with code {code}\nOutput:\n{output}",
        },
        message("assistant", "Done."),
    ]
    lines = (json.dumps({"type": "response_item", "payload": item}) for item in items)
    assert steps(project, "\n".join(lines)) == expected
