"""The builtin harness: real tools, inside the trial's folder and the prompt's settings."""

import os
import shutil
import sys
import tempfile

import pytest

from evals.running import add_tests, run, transcript, trials
from servers import Reply, call, in_turn
from support import needs

LONG = f"86400.{os.getpid()}"
WORKSPACE = {"a.txt": "one\ntwo\n", "docs/b.md": "two\r\nthree\r\n", "docs/c.sql": "select"}


@pytest.fixture
def play(project, server):
    """Have the model make these calls, and get their events and the whole transcript."""
    project.write({"fragments/header.md": "---\n---\n"})
    project.write({f"evals/workspace/{name}": text for name, text in WORKSPACE.items()})

    def play(*replies, options=(), **test):
        server.answer = in_turn(*replies, Reply("Hello"))
        (trial,) = trials(add_tests(project, one=test), *options)
        played = transcript(project, trial)
        return [event for event in played["events"] if event["kind"] == "tool"], played

    return play


def bash(command, **arguments):
    return call("bash", command=command, **arguments)


def running(marker):
    return [p for p in os.listdir("/proc") if p.isdigit() and marker in command_line(p)]


def command_line(pid):
    try:
        with open(f"/proc/{pid}/cmdline") as file:
            return file.read()
    except OSError:
        return ""


@pytest.mark.parametrize(
    ("reply", "status", "output"),
    [
        (call("read", filePath="a.txt"), "ok", "1: one\n2: two"),
        (call("read", filePath="/workspace/a.txt", offset=2), "ok", "2: two"),
        (call("read", filePath="a.txt", offset=100), "failed", "past the end"),
        (call("read", filePath="a.txt", limit=1), "ok", "Read on with offset 2"),
        (call("read", filePath="gone"), "failed", "gone does not exist"),
        (call("list"), "ok", "a.txt\ndocs/b.md\ndocs/c.sql"),
        (call("glob", pattern="*.{md,sql}"), "ok", "docs/b.md\ndocs/c.sql"),
        (call("glob", pattern="docs/**"), "ok", "docs/b.md\ndocs/c.sql"),
        (call("grep", pattern="t[w]o", include="*.md"), "ok", "docs/b.md:1: two"),
        (call("grep", pattern="("), "failed", "Cannot search"),
        (call("edit", filePath="a.txt", oldString="o", newString=""), "failed", "2 times"),
        (call("edit", filePath="a.txt", oldString="x", newString=""), "failed", "not in the file"),
        (call("write", filePath="docs", content=""), "failed", "Is a directory"),
        (call("write", filePath="a\0", content=""), "failed", "null"),
        (call("dance"), "failed", "no tool 'dance'"),
    ],
)
def test_tools(play, reply, status, output):
    (event,), _ = play(reply)
    assert (event["status"], output in event["output"]) == (status, True), event["output"]


def test_each_trial_changes_only_its_own_copy(play, project, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    (tmp_path / "temp").mkdir()
    _, played = play(
        call("edit", filePath="docs/b.md", oldString="two\nthree", newString="2\n3"),
        call("write", filePath="new/big.txt", content="x" * 200_000),
        call("write", filePath="/tmp/note", content="private"),
    )
    changed = [
        (f["path"], f["text"][:6], f["created"], f["truncated"]) for f in played["changed_files"]
    ]
    assert changed == [
        ("docs/b.md", "2\r\n3\r\n", False, False),
        ("new/big.txt", "xxxxxx", True, True),
    ]
    assert project.read("evals/workspace/docs/b.md") == WORKSPACE["docs/b.md"]
    assert os.listdir(tmp_path / "temp") == []
    events, _ = play(call("read", filePath="/tmp/note"), call("read", filePath="new/big.txt"))
    assert [event["status"] for event in events] == ["failed", "failed"]


def test_file_tools_cannot_leave_the_trial(play, project):
    secret = project.write({"secret.txt": "hidden"}) / "secret.txt"
    (project / "evals/workspace/link").symlink_to(secret)
    events, _ = play(
        *(call("read", filePath=path) for path in (str(secret), "../../x", "/tmp/../..", "link")),
        call("write", filePath="../x", content=""),
        call("glob", pattern="../../*"),
        call("grep", pattern="hidden", path="/"),
    )
    assert {event["status"] for event in events} == {"failed"}


@pytest.mark.parametrize("in_git", [True, False])
def test_the_workspace_lacks_ignored_files_secrets_tests_and_results(play, project, in_git):
    project.write(
        {".gitignore": "*.log\n", "x.log": "", ".env": "", "a/.env.prod": "", ".env.example": ""}
    )
    project.write({"more/case-001/annotations.yaml": "", "more/eval.yaml": ""})
    if in_git:
        project.commit()
    elif not shutil.which("git"):
        pytest.skip("needs git")
    (event,), _ = play(call("list"), options=["--workspace", "."])
    listed = [
        name for name in event["output"].split("\n") if name[:4] not in ("frag", "prof", "pins")
    ]
    assert listed == [".env.example", ".gitignore"]


def test_a_blind_overwrite_breaks_execution_balance(play, project):
    for name, code in (("a.txt", 1), ("new.txt", 0)):
        play(call("write", filePath=name, content="x"))
        assert run(project, "--rules", "execution-balance").code == code


class TestPermissions:
    @pytest.mark.parametrize(
        ("settings", "offered"),
        [
            ("tools: {bash: false, 'g*': false}", "read write edit list task"),
            ("tools: Read, Grep, Bash(git:*)", "read grep bash"),
            ("permission: {'*': deny, read: allow, bash: {'ls *': allow}}", "read bash"),
            ("permission: {edit: deny}\ndisallowedTools: [Agent]", "read glob grep list bash"),
        ],
    )
    def test_settings_limit_what_is_offered_and_done(
        self, play, project, server, settings, offered
    ):
        project.write({"fragments/header.md": f"---\n{settings}\n---\n"})
        withheld = "glob" if "write" in offered else "write"
        (event,), played = play(call(withheld, pattern="*", filePath="x", content=""))
        assert server.requests[0].tools == offered.split()
        assert (event["status"], played["changed_files"]) == ("denied", [])

    def test_the_last_rule_wins_for_each_part_of_a_command(self, play, project):
        rules = "{'*': ask, 'echo *': allow, 'rm *': deny, 'rm a*': allow}"
        project.write({"fragments/header.md": f"---\npermission: {{bash: {rules}}}\n---\n"})
        commands = ("echo", "rm a.txt", "echo hi && rm docs/b.md", "echo $(date)")
        events, _ = play(
            *map(bash, commands), options=["--unsafe-shell"], approvalStrategy="auto-deny"
        )
        assert [(event["status"], event["permission"]) for event in events] == [
            *[("ok", "none"), ("ok", "none"), ("denied", "none"), ("denied", "denied")]
        ]

    def test_the_strategy_answers_and_a_grant_is_no_approval(self, play, project):
        write = call("write", filePath="x", content="")
        strategy = {"type": "smart", "config": {"maxApprovals": 1}}
        events, _ = play(write, write, approvalStrategy=strategy)
        assert [event["permission"] for event in events] == ["granted", "denied"]
        assert "missing-approval" in run(project, "--rules", "approval-gate").out

    def test_a_wrong_action_is_found_before_any_call(self, project, server):
        add_tests(project, one={}).replace("fragments/header.md", "allow", "alow")
        assert ("'alow' is not allow, ask or deny" in run(project).err, server.requests) == (
            True,
            [],
        )


@pytest.mark.parametrize(("name", "profile"), [("subagents/qa", "qa"), ("general", "builder")])
def test_a_task_is_a_conversation_on_the_profile_of_that_name(project, server, name, profile):
    delegate = in_turn(call("task", subagent_type=name, prompt="Look"), Reply("Hello"))
    work = in_turn(call("list"), Reply("Found it"))
    server.answer = lambda request: (work if request.said == ["Look"] else delegate)(request)
    (trial,) = trials(add_tests(project, one={}))
    assert server.requests[1].system == project.ok("assemble", profile).out
    assert "task" not in server.requests[1].tools
    assert server.requests[-1].results == ["Found it"]
    task, inner = (e for e in transcript(project, trial)["events"] if e["kind"] == "tool")
    assert (task["parent"], inner["parent"]) == (None, task["id"])


@needs("bwrap")
class TestSandbox:
    def test_a_command_has_the_toolchain_and_its_exit_code_counts(self, play):
        events, played = play(
            bash(f"{sys.executable} -c 'import yaml' && rm a.txt"), bash("exit 3")
        )
        assert [(e["status"], e["exit_code"]) for e in events] == [("ok", 0), ("failed", 3)]
        assert [(file["path"], file["text"]) for file in played["changed_files"]] == [
            ("a.txt", None)
        ]

    def test_it_sees_no_secret_no_outside_file_and_no_network(self, play, project, server):
        project.write({"secret.txt": "hidden"})
        connect = f"echo > /dev/tcp/127.0.0.1/{server.server_port}"
        events, _ = play(
            bash("env; cat /proc/*/environ"),
            bash(f"cat {project / 'secret.txt'}"),
            bash(f"test -w {os.path.dirname(sys.executable)}"),
            bash(connect),
        )
        assert "API_KEY" not in events[0]["output"]
        assert [event["status"] for event in events[1:]] == ["failed"] * 3
        project.write({"evals/eval.yaml": "shell: {network: true, env: {MODE: dev}}"})
        (event,), _ = play(bash(f"{connect} && echo $MODE"))
        assert event["output"] == "dev\n"

    def test_tools_share_its_tmp_and_do_not_follow_its_links(self, play, project):
        secret = project.write({"secret.txt": "hidden"}) / "secret.txt"
        events, played = play(
            bash(f"echo hi > /tmp/x; ln -s {secret} link; mkfifo pipe"),
            *(call("read", filePath=path) for path in ("/tmp/x", "link", "pipe")),
            call("grep", pattern="hidden"),
        )
        assert [event["status"] for event in events] == ["ok", "ok", "failed", "failed", "ok"]
        assert (events[-1]["output"], played["changed_files"]) == ("No matches.", [])

    @pytest.mark.parametrize(
        ("command", "error"),
        [
            (f"setsid sleep {LONG} & echo started", None),
            (f"sleep {LONG}", "nothing happened for 1 s"),
            ("while echo; do sleep 0.05; done", "the turn took over 2 s"),
        ],
        ids=["detached", "silent", "chatty"],
    )
    def test_timeouts_follow_activity_and_nothing_outlives_a_trial(self, play, command, error):
        _, played = play(bash(command), timeout=1000 if error else 60_000)
        assert error in played["error"] if error else played["error"] is None
        assert running(f"sleep\0{LONG}") == []

    def test_a_flood_of_output_is_cut_and_a_calls_own_timeout_only_fails_it(self, play):
        events, played = play(bash("seq 500000"), bash("sleep 60", timeout=100))
        assert (len(events[0]["output"]) < 31_000, events[0]["output"][-7:]) == (True, "500000\n")
        assert (events[1]["status"], played["error"]) == ("failed", None)


@needs("bash")
class TestWithoutBubblewrap:
    @pytest.fixture(autouse=True)
    def path_without_it(self, tmp_path, monkeypatch):
        (tmp_path / "bin").mkdir()
        for program in ("bash", "env"):
            (tmp_path / "bin" / program).symlink_to(shutil.which(program))
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def test_only_a_trial_that_calls_bash_is_an_error(self, play):
        assert play(call("list"))[1]["error"] is None
        assert "--unsafe-shell" in play(bash("true"))[1]["error"]

    def test_an_unsafe_shell_still_gets_no_secret(self, play):
        command = bash(f"env; echo {os.environ['OPENAI_API_KEY']}")
        (event,), _ = play(command, options=["--unsafe-shell"])
        assert ("API_KEY" in event["output"], event["output"][-11:]) == (False, "[redacted]\n")

    def test_a_wrapper_runs_the_command(self, play, project):
        project.write({"evals/eval.yaml": "shell: {wrapper: [env, 'MOUNT={workspace}']}"})
        (event,), _ = play(bash('test -f "$MOUNT/a.txt"'))
        assert event["status"] == "ok"
        project.write({"evals/eval.yaml": "shell: {wrapper: [no-such-program]}"})
        assert "cannot run no-such-program" in play(bash("true"))[1]["error"]
