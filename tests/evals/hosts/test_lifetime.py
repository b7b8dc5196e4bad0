"""A sandbox that does not start is an error, and however a run ends, no process is left."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from evals.hosts.opencode.stage import Scene
from evals.hosts.opencode.test_ending import PATIENCE_SECONDS, eventually
from evals.hosts.stage import HOSTS, REAL, Calls, play
from evals.running import add_tests, run
from support import Folder

pytestmark = [*REAL, pytest.mark.parametrize("host", HOSTS)]


def test_a_sandbox_that_does_not_start_is_an_error(project, server, host):
    wrapper = 'shell: {wrapper: [sh, -c, "echo no such image; exit 1"]}'
    project.write({"evals/eval.yaml": wrapper})
    options = ("--harness", host, "--base-url", server.url, "--model", "m")
    if host == "codex":
        result = run(add_tests(project, hello={}), *options)
        assert (result.code, server.requests) == (2, [])
        error = result.err
    else:
        scenes = {"running": Scene([Calls(host).bash("true"), "Done."])}
        error = play(project, server, scenes, *options)["running"].error
    assert "the sandbox did not start the command: no such image" in error


def processes_in(folder):
    """The command lines of those whose environment names the folder, by id."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.fsencode(folder) in (process / "environ").read_bytes():
                found[int(process.name)] = (process / "cmdline").read_text().split("\0")
    return found


@pytest.mark.parametrize(
    ("victim", "number", "code"),
    [
        ("promptkit", signal.SIGINT, 130),
        ("promptkit", signal.SIGKILL, -signal.SIGKILL),
        ("host", signal.SIGKILL, 2),
    ],
    ids=["ctrl-c", "kill-9", "crash"],
)
def test_nothing_is_left(project, server, tmp_path, host, victim, number, code):
    notes, scratch = Folder(tmp_path / "notes"), Folder(tmp_path / "scratch")
    # With no sandbox, which would end the command by itself.
    command = Calls(host).bash(f"sleep 600 & touch '{notes / 'started'}'; wait")
    server.answer = lambda request: command
    add_tests(project, hello={})
    options = ("--harness", host, "--model", "m", "--base-url", server.url, "--unsafe-shell")
    with subprocess.Popen(
        [sys.executable, "-m", "promptkit", "eval", "run", *options],
        cwd=project.path,
        env=os.environ | {"TMPDIR": str(scratch.path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as promptkit:
        try:
            eventually(lambda: (notes / "started").exists() or promptkit.poll() is not None)
            running = processes_in(scratch.path)
            (program,) = (
                pid
                for pid, words in running.items()
                if words[1:2] in (["app-server"], ["--output-format"])
            )
            os.kill(program if victim == "host" else promptkit.pid, number)
            output = promptkit.communicate(timeout=PATIENCE_SECONDS)[0]
        finally:
            promptkit.kill()

    assert promptkit.returncode == code, output
    assert "Traceback" not in output
    assert (" stopped: " in output) == (victim == "host"), output
    eventually(lambda: not processes_in(scratch.path))
    assert os.listdir(scratch.path) == []
