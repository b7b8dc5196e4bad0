"""A program that runs a command until its own stdin closes, and then removes a folder.

The kernel closes that pipe however promptkit ends, so not even `kill -9` leaves a server behind.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys


def supervise(folder: str, *command: str) -> None:
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        # With the child as the only writer, its end is the end of the output.
        os.close(1)
        os.close(2)
        sys.stdin.buffer.read()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    supervise(*sys.argv[1:])
