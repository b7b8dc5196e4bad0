"""A program that runs a command until its own stdin closes, and passes that input on to it.

The kernel closes the pipe however promptkit ends, so not even `kill -9` leaves a host behind.
If promptkit is gone by then, this also removes the folders that it would have removed.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

# For the command to finish the record of its session.
_GRACE_SECONDS = 2


def supervised(command: list[str], *folders: object) -> list[str]:
    """The command line that runs `command` in this way."""
    leftovers = json.dumps([str(folder) for folder in folders])
    return [sys.executable, "-I", "-S", __file__, str(os.getpid()), leftovers, *command]


def _supervise(parent: str, folders: str, *command: str) -> int:
    child = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
    # With the child as the only writer, its end is the end of the output.
    os.close(1)
    os.close(2)
    # Ctrl-C is promptkit's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: _signal(child, signal.SIGKILL))
    threading.Thread(target=_relay, args=(child,), daemon=True).start()
    status = child.wait()
    _signal(child, signal.SIGKILL)
    if os.getppid() != int(parent):
        for folder in json.loads(folders):
            shutil.rmtree(folder, ignore_errors=True)
    return status


def _relay(child: subprocess.Popen[bytes]) -> None:
    assert child.stdin
    with contextlib.suppress(OSError), child.stdin:
        while data := os.read(0, 2**16):
            while data:
                data = data[child.stdin.write(data) :]
    _signal(child, signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    _signal(child, signal.SIGKILL)


def _signal(child: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)


if __name__ == "__main__":
    sys.exit(_supervise(*sys.argv[1:]))
