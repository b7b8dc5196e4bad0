"""How `pin verify` and `load` grow. Each prompt is ten 1.5 KB fragments of its own."""

import statistics
import tempfile
import time
from pathlib import Path

import promptkit
from promptkit.pins.lockfile import parse_lockfile

from measure import PROMPTKIT, judge, prose, race, run, write


def time_calls(calls, rounds):
    """Print the median CPU time of each named call, in this process."""
    spent = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            start = time.process_time()
            call()
            spent[name].append(time.process_time() - start)
    for name, times in spent.items():
        print(f"{name:36} {statistics.median(times) * 1000:7.1f} ms CPU")


def first_load(root):
    parse_lockfile.cache_clear()
    promptkit.load("p500", root=root)


with tempfile.TemporaryDirectory() as folder:
    commands = {}
    for prompts in (100, 1_000):
        for prompt in range(prompts):
            numbers = range(prompt * 10, prompt * 10 + 10)
            files = {f"fragments/f{number}.md": prose(1500, number) for number in numbers}
            files[f"profiles/p{prompt}.yaml"] = f"fragments: {[f'f{n}' for n in numbers]}"
            files[f"profiles/p{prompt}.yaml"] += "\ndefault: true" * (prompt == 0)
            write(f"{folder}/{prompts}", files)
        run([PROMPTKIT, "pin", "update", "--root", str(prompts)], folder)
        commands[f"{prompts:,} prompts"] = [PROMPTKIT, "pin", "verify", "--root", str(prompts)]
    small, large = race(commands, folder, rounds=5).values()
    root = Path(folder, "1000")
    time_calls(
        {
            "the first load(name)": lambda: first_load(root),
            "each later load(name)": lambda: promptkit.load("p500", root=root),
        },
        rounds=21,
    )

judge(
    ("time at 1,000 prompts / at 100", large.seconds / small.seconds, 10),
    ("MB at 1,000 prompts", large.megabytes, 150),
)
