"""However a run ends, neither the server nor a command of the agent's is left."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from evals.hosts.opencode.stage import REAL_OPENCODE, wrap_opencode
from evals.running import add_tests
from servers import call, in_turn
from support import Folder

pytestmark = [*REAL_OPENCODE, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

PATIENCE_SECONDS = 120


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


@pytest.mark.parametrize(
    ("victim", "number", "code"),
    [
        ("promptkit", signal.SIGINT, 130),
        ("promptkit", signal.SIGTERM, 130),
        ("promptkit", signal.SIGKILL, -signal.SIGKILL),
        ("server", signal.SIGKILL, 2),
    ],
    ids=["ctrl-c", "sigterm", "kill-9", "crash"],
)
def test_nothing_is_left(project, server, tmp_path, monkeypatch, victim, number, code):
    notes, scratch = Folder(tmp_path / "notes"), Folder(tmp_path / "scratch")
    wrap_opencode(notes, monkeypatch, f"echo $$ > '{notes / 'server'}'")
    # With no sandbox, which would end the command by itself.
    command = f"cd '{notes.path}'; env > seen; sleep 600 & echo $! > pid; mv pid command; wait"
    server.answer = in_turn(call("bash", command=command))
    add_tests(project, hello={})
    options = ("--harness", "opencode", "--model", "m", "--base-url", server.url, "--unsafe-shell")
    with subprocess.Popen(
        [sys.executable, "-m", "promptkit", "eval", "run", *options],
        cwd=project.path,
        env=os.environ | {"TMPDIR": str(scratch.path), "PROMPTKIT_API_KEY": "sk-0123456789"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A shell starts a background job, perhaps this test run, with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
    ) as promptkit:
        try:
            eventually(lambda: (notes / "command").exists() or promptkit.poll() is not None)
            pids = {name: int(notes.read(name)) for name in ("server", "command")}
            assert all(map(is_running, pids.values()))
            os.kill(pids.get(victim, promptkit.pid), number)
            output = promptkit.communicate(timeout=PATIENCE_SECONDS)[0]
        finally:
            promptkit.kill()

    assert promptkit.returncode == code, output
    assert "Traceback" not in output
    assert ("OpenCode stopped answering" in output) == (victim == "server")
    assert "sk-0123456789" not in notes.read("seen")
    assert "OPENCODE" not in notes.read("seen")
    eventually(lambda: not any(map(is_running, pids.values())))
    eventually(lambda: not any(scratch.path.glob("promptkit-opencode-*")))
    # Only promptkit itself can remove the trial's folder.
    assert len(os.listdir(scratch.path)) == (code < 0)
