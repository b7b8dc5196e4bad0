import json
import os

import pytest

from evals.importing.recorded import (
    START,
    UNASKED_WRITE,
    as_json,
    as_storage,
    assistant,
    calls,
    events,
    export,
    gaps,
    imported,
    outline,
    task,
    text,
    tool,
    user,
)
from support import needs

PARENT = export(user("Delegate"), assistant(task("Write it", "ses_child")), assistant("Done."))
CHILD = export(
    user("Write it"),
    assistant(tool("write", {"filePath": "/project/a.txt"})),
    session="ses_child",
    parentID="ses_main",
)
DELEGATED = [
    "user: Delegate",
    "task ok",
    "  user: Write it",
    "  write a.txt ok",
    "assistant: Done.",
]


def read(project, *messages, **info):
    return imported(project.write({"s.json": as_json(export(*messages, **info))}), "s.json")


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({"metadata": {"exit": 0}}, ("ok", 0, "unknown")),
        ({"metadata": {"exit": 3}}, ("failed", 3, "unknown")),
        ({"metadata": {"exit": None}}, ("failed", None, "unknown")),
        ({"metadata": {}}, ("unknown", None, "unknown")),
        ({"status": "running"}, ("unknown", None, "unknown")),
        ({"error": "Tool execution aborted"}, ("failed", None, "unknown")),
        ({"error": "No file `rejected permission`"}, ("failed", None, "unknown")),
        ({"error": "Error: The user rejected permission to use it."}, ("denied", None, "denied")),
        ({"error": "The user has specified a rule which prevents"}, ("denied", None, "none")),
    ],
)
def test_how_a_command_ended(project, state, expected):
    document = read(project, user("Go"), assistant(tool("bash", {"command": "make"}, **state)))
    assert calls(document, "status", "exit_code", "permission") == [expected]
    assert ("whether bash succeeded" in gaps(document)) == (expected[0] == "unknown")


def test_a_patch_is_a_write_of_each_of_its_files(project):
    patch = {"patchText": "*** Begin Patch\r\n*** Add File: new.py\r\n+x\r\n*** End Patch"}
    files = [{"filePath": "/project/a.py", "movePath": "/project/b.py"}]
    document = read(
        project,
        user("Go"),
        assistant(tool("apply_patch", patch, metadata={"files": files})),
        assistant(tool("apply_patch", patch, error="The user rejected permission")),
    )
    assert outline(document)[1:] == ["write a.py,b.py ok", "write new.py denied"]


@pytest.mark.parametrize(
    ("directory", "given", "named"),
    [
        ("/project", "./docs/../a.md", "a.md"),
        ("/project/", "/project/docs/a.md", "docs/a.md"),
        ("/project", "/project-two/a.md", "/project-two/a.md"),
        ("/project", "../a.md", "/a.md"),
        ("C:\\Work\\app", "c:\\work\\app\\docs\\a.md", "docs/a.md"),
    ],
)
def test_paths_are_relative_inside_the_workspace(project, directory, given, named):
    reply = assistant(tool("read", {"filePath": given}))
    assert calls(read(project, user("Go"), reply, directory=directory), "paths") == [([named],)]


def test_calls_get_ids_of_their_own_and_an_invalid_one_fails(project):
    invalid = tool("invalid", {"tool": "deploy", "error": "unavailable"})
    document = read(project, user("Go"), assistant(tool("list", {}), invalid))
    assert outline(document)[1:] == ["list . ok", "deploy failed"]
    assert len(set(calls(document, "id"))) == 2


def test_only_what_the_user_and_the_agent_said_is_theirs(project):
    document = read(
        project,
        user("Look at this", text("The file says: yes", synthetic=True), {"type": "file"}),
        assistant({"type": "reasoning", "text": "Hm."}, "Shall I proceed?"),
        user({"type": "compaction"}),
        assistant("A summary.", summary=True, agent="compaction"),
        user(text("Continue if you have next steps", synthetic=True)),
        user(text("The following tool was executed by the user", synthetic=True)),
        assistant(tool("bash", {"command": "rm -r build"})),
    )
    assert outline(document) == ["user: Look at this", "assistant: Shall I proceed?"]
    assert document["transcript"]["agent"] == "build"
    assert "left out 1 attachment" in gaps(document)


def test_each_step_of_an_older_message_is_a_model_call(project):
    def step(part, **tokens):
        return {"type": "step-start"}, part, {"type": "step-finish", "tokens": tokens}

    first = step(tool("list", {}), input=5, output=2, cache={"read": 10, "write": 1})
    second = step(text("Hm."), input=5, output=2, reasoning=3, total=10)
    document = read(project, user("Go"), assistant(*first, *second, *step(text("Done."), input=0)))
    counts = [(e["input_tokens"], e["output_tokens"]) for e in events(document, "model")]
    assert counts == [(16, 2), (5, 5), (None, None)]
    assert [e["cache_write_tokens"] for e in events(document, "model")] == [1, 0, None]


def test_a_change_of_agent_or_model_leaves_them_unknown(project):
    later = assistant("Two.", agent="plan", modelID="n")
    document = read(project, user("Go"), assistant("One."), user("More"), later)
    assert (document["transcript"]["agent"], document["transcript"]["model"]) == (None, None)
    assert "it had p/m, p/n" in gaps(document)


def test_a_child_is_found_beside_its_parent_under_any_name(project):
    project.write({"p.json": as_json(PARENT), "x y.json": as_json(CHILD), "other.json": "{oops"})
    assert outline(imported(project, "p.json")) == DELEGATED
    assert "a subagent's conversation" in gaps(imported(project, "x y.json"))


def test_a_damaged_child_is_an_error(project):
    project.write({"p.json": as_json(PARENT), "c.json": as_json(CHILD)[:300]})
    result = project.cli("eval", "import", "p.json")
    assert (result.code, "c.json:" in result.err, "cut off" in result.err) == (2, True, True)


def test_a_resumed_child_gives_a_turn_to_each_task_and_a_cycle_ends(project):
    tasks = (assistant(task(prompt, "ses_child")) for prompt in ("One", "Two"))
    turns = (user("One"), assistant("1"), user("Two"), assistant(task("Again", "ses_child")))
    child = export(*turns, session="ses_child")
    project.write({"p.json": as_json(export(user("Go"), *tasks)), "c.json": as_json(child)})
    assert outline(imported(project, "p.json"))[1:] == [
        *("task ok", "  user: One", "  assistant: 1"),
        *("task ok", "  user: Two", "  task ok"),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + as_json(UNASKED_WRITE).replace("\n", "\r\n"),
        "Exporting session: ses_main\n" + as_json(UNASKED_WRITE),
        json.dumps(UNASKED_WRITE, sort_keys=True),
    ],
    ids=["windows", "banner", "one-line"],
)
def test_an_export_reads_the_same_however_it_was_saved(project, saved):
    project.write({"clean.json": as_json(UNASKED_WRITE), "saved": saved})
    assert imported(project, "saved")["transcript"] == imported(project, "clean.json")["transcript"]


def test_the_messages_from_the_server_will_do(project):
    reply = assistant(tool("read", {"filePath": "/app/a.md"}), path={"cwd": "/app"})
    project.write({"m.json": as_json(export(user("Go"), reply)["messages"])})
    document = imported(project, "m.json")
    assert outline(document) == ["user: Go", "read a.md ok"]
    assert document["imported_from"] == "opencode session ses_main"


@pytest.mark.parametrize("earliest", [False, True])
@pytest.mark.parametrize("source", ["", "/message", "/part", "/message/ses_main/"])
def test_the_storage_reads_as_the_export_does(project, source, earliest):
    project.write(as_storage(PARENT, earliest=earliest) | as_storage(CHILD, earliest=earliest))
    project.write({"storage/message/ses_main/._msg_main000.json": b"\0\5\xff"})
    project.write({"p.json": as_json(PARENT), "c.json": as_json(CHILD)})
    stored, exported = (imported(project, name) for name in (f"storage{source}", "p.json"))
    assert outline(stored) == DELEGATED
    assert stored["transcript"] == exported["transcript"]


def test_a_storage_with_several_sessions_lists_them(project):
    other = export(user("Hi"), session="ses_other", title="Newer", time={"updated": START})
    result = project.write(as_storage(PARENT) | as_storage(other)).cli("eval", "import", "storage")
    assert result.code == 2
    assert "2 sessions: ses_other (Newer), ses_main (A session)" in result.err
    assert os.path.join("storage", "message", "ses_other") in result.err


def test_damage_to_the_storage_names_its_file(project):
    files = as_storage(UNASKED_WRITE)
    project.write({name: content for name, content in files.items() if "/part/" not in name})
    assert "part: no such folder" in project.cli("eval", "import", "storage").err

    part = "storage/part/msg_main001/prt_000.json"
    for content, message in ((files[part][:30], "cut off"), ('{"type": 1}', "type: expected")):
        result = project.write(files | {part: content}).cli("eval", "import", "storage")
        assert (result.code, part in result.err, message in result.err) == (2, True, True)

    (project / part).unlink()
    result = project.cli("eval", "import", "storage", "--rules", "approval-gate")
    assert result.code == 2
    assert "No verdict: the content of 1 message is missing" in result.out


def test_an_id_needs_opencode(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project.path))
    result = project.cli("eval", "import", "ses_main")
    assert (result.code, "opencode-ai" in result.err) == (2, True)


@pytest.mark.opencode
@needs("opencode")
def test_an_id_is_exported_by_opencode_with_its_child(project, tmp_path, monkeypatch):
    for name in ("HOME", *(f"XDG_{kind}_HOME" for kind in ("CONFIG", "DATA", "CACHE", "STATE"))):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    for switch in ("PURE", "DISABLE_AUTOUPDATE", "DISABLE_MODELS_FETCH", "DISABLE_DEFAULT_PLUGINS"):
        monkeypatch.setenv(f"OPENCODE_{switch}", "1")
    monkeypatch.setenv("npm_config_offline", "true")
    long = "More than a pipe holds. " * 20_000
    parent = export(user(long), assistant(task("Write it", "ses_child")), assistant("Done."))
    for session in (parent, CHILD):
        project.write({"session.json": as_json(complete(session))})
        done = project.run("opencode", "import", "session.json")
        assert done.code == 0, done.err
    before = project.snapshot()

    document = imported(project, "ses_main")
    assert outline(document)[0] == f"user: {long}"
    assert calls(document, "tool", "parent") == [("task", None), ("write", "call-2")]
    assert {name for name in project.snapshot() if "results" not in name} == set(before)
    missing = project.cli("eval", "import", "ses_nobody")
    assert (missing.code, "OpenCode has no session ses_nobody" in missing.err) == (2, True)


def complete(session):
    """With every field that OpenCode insists on."""
    name, time = session["info"]["id"], {"created": START, "updated": START}
    common = {"agent": "build", "model": {"providerID": "p", "modelID": "m"}, "mode": "build"}
    tokens = {"input": 0, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}}
    common |= {"parentID": "msg_0", "cost": 0, "tokens": tokens, "path": {"cwd": "/", "root": "/"}}
    ending = {"output": "", "title": "", "time": {"start": START, "end": START}}

    def message(info, parts):
        ids = {"id": f"prt_{info['id']}", "sessionID": name, "messageID": info["id"]}
        parts = [p | ids | ({"state": p["state"] | ending} if "state" in p else {}) for p in parts]
        return {"info": common | info, "parts": parts}

    info = session["info"] | {"slug": name, "projectID": "global", "version": "1", "time": time}
    return {"info": info, "messages": [message(**m) for m in session["messages"]]}


def test_mentioned_files_answers_and_feedback_are_kept(project):
    def mention(path, output):
        call = f'Called the Read tool with the following input: {{"filePath":"/project/{path}"}}'
        return text(call, synthetic=True), text(output, synthetic=True)

    asked = {"question": "Which?", "options": [{"label": "A", "description": "The first"}]}
    rejected = "The user rejected permission to use this specific tool call"
    session = export(
        user("Fix @a.md", *mention("a.md", "1: teh"), *mention("b.md", "Read tool failed to read")),
        assistant(tool("question", {"questions": [asked]}, metadata={"answers": [["A"]]})),
        assistant(tool("bash", {}, error=f"{rejected} with the following feedback: Use make")),
    )
    document = imported(project.write({"s.json": as_json(session)}), "s.json")
    assert outline(document)[1:] == ["question ok", "user: A", "bash denied", "user: Use make"]
    assert events(document, "message")[0]["attached"] == ["a.md"]
    answer = {"question": "Which?", "answer": "A", "meaning": "The first"}
    assert calls(document, "answers")[0] == ([answer],)
