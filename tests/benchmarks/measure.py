"""Timing whole processes against each other, in turns, so that noise hits all alike."""

import os
import random
import statistics
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from typing import NamedTuple

PYTHON = sys.executable
SCRIPTS = Path(sysconfig.get_path("scripts"))
PROMPTKIT = str(SCRIPTS / "promptkit")

WORDS = "check the table before you run a query and report what each join does to its rows"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def run(command, folder, **environment):
    # Installed programs run from cached bytecode.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command} exited {process.returncode}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(seconds, usage.ru_utime + usage.ru_stime, peak / 1e6)


def race(commands, folder, rounds, *, warm_up=True):
    """The median cost of each named command. Prints them."""
    costs = {name: [] for name in commands}
    for _ in range(rounds + warm_up):
        for name, command in commands.items():
            costs[name].append(run(command, folder))
    medians = {
        name: Cost(*map(statistics.median, zip(*runs[warm_up:], strict=True)))
        for name, runs in costs.items()
    }
    for name, cost in medians.items():
        print(
            f"{name:36} {cost.seconds:7.3f} s {cost.cpu_seconds:7.3f} CPU {cost.megabytes:5.0f} MB"
        )
    return medians


def judge(*targets):
    """Print each (label, measured, limit), and exit 1 if any is over its limit."""
    print()
    for label, measured, limit in targets:
        verdict = "ok" if measured <= limit else "MISSED"
        print(f"{label:52} {measured:7.2f}  (at most {limit}: {verdict})")
    sys.exit(any(measured > limit for _, measured, limit in targets))


def prose(size, seed):
    """A Markdown section of exactly `size` bytes."""
    words = random.Random(seed).choices(WORDS.split(), k=size // 2)
    lines = (" ".join(words[start : start + 14]) for start in range(0, len(words), 14))
    return (f"\n## Section {seed}\n\n" + "\n".join(lines))[: size - 2] + ".\n"


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text, "utf-8")
