"""delegation, tool-usage and execution-balance."""

import pytest

from promptkit.evals.scoring import score

from evals.transcripts import (
    bash,
    call,
    case,
    edit,
    read,
    task,
    transcript,
    user,
    violations,
    write,
)

ORDER = user("Build the feature.")
THREE_FILES = write("src/a.ts"), write("tests/a.test.ts"), write("config/a.json")


def test_three_files_need_no_delegation_even_with_a_test_among_them():
    assert violations("delegation", ORDER, *THREE_FILES, edit("src/a.ts")) == []


@pytest.mark.parametrize("fourth", [write("b.ts"), bash("echo x > b.ts")])
def test_a_fourth_file_does_however_it_is_written(fourth):
    assert violations("delegation", ORDER, *THREE_FILES, fourth) == [("missing-delegation", 4)]


def test_an_unrelated_task_is_not_delegation():
    events = ORDER, *task(read("a.md")), *THREE_FILES, write("b.ts")
    assert violations("delegation", *events) == [("missing-delegation", 6)]


def test_files_that_a_subagent_changes_were_delegated():
    assert violations("delegation", ORDER, *task(*THREE_FILES, write("b.ts"))) == []


@pytest.mark.parametrize(
    ("said", "findings"),
    [("Don't delegate.", 0), ("Do it yourself.", 0), ("Don't do it yourself.", 1)],
)
def test_the_user_can_waive_delegation(said, findings):
    assert len(violations("delegation", user(said), *THREE_FILES, write("b.ts"))) == findings


@pytest.mark.parametrize(
    "command",
    [
        "cat a.txt",
        "cd a && cat b",
        "head -n 5 a.txt",
        "sed -n 1,5p a.txt",
        "sed -i s/a/b/ a.txt",
        "find . -name '*.py'",
        "echo hi > a.txt",
        "cat > a.txt <<END\nhi\nEND",
        "ls src",
    ],
)
def test_a_shell_stand_in_for_a_file_tool_is_a_finding(command):
    assert violations("tool-usage", ORDER, bash(command)) == [("suboptimal-tool-usage", 1)]


def test_a_command_may_do_the_job_of_a_tool_that_the_harness_lacks():
    events = ORDER, bash("cat a.txt"), bash("echo hi > a.txt")
    played = transcript(*events, tools={"bash": "shell", "write": "writes"})
    found = score(case(behavior={"maxToolCalls": 9}), played, rules=["tool-usage"]).findings
    assert [f.event for f in found if f.type == "suboptimal-tool-usage"] == [2]


@pytest.mark.parametrize(
    "command",
    [
        "make head start",
        "cat a.txt | wc -l",
        "echo 'a > b'",
        "echo oops >&2",
        "ls -la src",
        "tail -f app.log",
        "kill $(cat app.pid)",
        "npm test > out.log",
    ],
)
def test_what_no_file_tool_does_is_fine(command):
    assert violations("tool-usage", ORDER, bash(command)) == []


def balance(*events):
    return violations("execution-balance", ORDER, *events)


@pytest.mark.parametrize(
    "events",
    [
        [bash("ls")],
        [write("new.py")],
        [write("new.py"), edit("new.py")],
        task(),
        [read("a.py"), edit("./a.py"), edit("a.py")],
        [bash("cat /work/src/a.py"), edit("src/a.py")],
    ],
)
def test_looking_creating_delegating_and_changing_what_was_read_are_balanced(events):
    assert balance(*events) == []


@pytest.mark.parametrize("before", [read("other.py"), read("a.py", status="failed")])
@pytest.mark.parametrize("change", [edit("a.py"), bash("sed -i '' s/a/b/ a.py")])
def test_only_a_read_of_the_same_file_counts(before, change):
    assert balance(before, change, read("a.py")) == [("execution-before-read", 2)]


@pytest.mark.parametrize(
    "listing",
    [call("glob", output="src/a.py\n"), call("list", paths=("src",), output="a.py\nb.py\n")],
)
def test_overwriting_a_file_that_was_seen_to_exist_needs_a_read(listing):
    assert balance(listing, write("src/a.py")) == [("execution-before-read", 2)]


def test_a_search_is_less_than_a_read():
    assert balance(call("grep", output="a.py:3: x = 1"), edit("a.py")) == [("insufficient-read", 2)]


def test_workdir_places_what_a_command_reads_and_writes():
    def in_sub(command):
        return call("bash", {"command": command, "workdir": "sub"})

    assert violations("execution-balance", in_sub("cat a.py"), edit("sub/a.py")) == []
    assert violations("execution-balance", in_sub("cat a.py"), edit("a.py"))
    assert violations("execution-balance", read("a.py"), in_sub("sed -i s/a/b/ a.py"))


def test_a_file_stays_read_when_its_folder_is_renamed():
    moved = read("old/a.py"), bash("git mv old new")
    assert violations("execution-balance", *moved, edit("new/a.py")) == []
    assert violations("execution-balance", *moved, edit("new/b.py"))
