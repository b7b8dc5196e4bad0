"""A program that runs a command until its own stdin closes, and passes that input on to it.

The kernel closes the pipe however promptkit ends, so not even `kill -9` leaves a host behind.
Whatever the command started ends with it.
If promptkit is gone by then, this also removes the folders that it would have removed.
"""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

# For the command to finish the record of its session.
_GRACE_SECONDS = 2
_PR_SET_CHILD_SUBREAPER = 36


def supervised(command: list[str], *folders: object, patience: float = 0) -> list[str]:
    """The command line that runs `command` in this way.

    After its input has closed, it has `patience` seconds to end before it is sent a signal.
    """
    leftovers = json.dumps([str(folder) for folder in folders])
    options = [str(os.getpid()), leftovers, str(patience)]
    return [sys.executable, "-I", "-S", __file__, *options, *command]


def _supervise(parent: str, folders: str, patience: str, *command: str) -> int:
    if sys.platform == "linux":
        # Its orphans become our children, so even those that left its process group are found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        child = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
    except OSError as error:
        sys.exit(str(error))
    # With the child as the only writer, its end is the end of the output.
    os.close(1)
    os.close(2)
    # Ctrl-C is promptkit's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: _signal(child, signal.SIGKILL))
    threading.Thread(target=_relay, args=(child, float(patience)), daemon=True).start()
    while (ended := os.wait())[0] != child.pid:
        pass
    _signal(child, signal.SIGKILL)
    _end_orphans()
    if os.getppid() != int(parent):
        for folder in json.loads(folders):
            shutil.rmtree(folder, ignore_errors=True)
    return os.waitstatus_to_exitcode(ended[1])


def _end_orphans() -> None:
    """Each one that ends may leave orphans of its own."""
    ended = True
    while ended:
        ended = False
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError, IndexError):
                if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                    os.kill(int(stat.parent.name), signal.SIGKILL)
                    os.waitpid(int(stat.parent.name), 0)
                    ended = True


def _relay(child: subprocess.Popen[bytes], patience: float) -> None:
    assert child.stdin
    with contextlib.suppress(OSError), child.stdin:
        while data := os.read(0, 2**16):
            while data:
                data = data[child.stdin.write(data) :]
    time.sleep(patience)
    _signal(child, signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    _signal(child, signal.SIGKILL)


def _signal(child: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)


if __name__ == "__main__":
    sys.exit(_supervise(*sys.argv[1:]))
