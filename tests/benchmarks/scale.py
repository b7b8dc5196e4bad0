"""How `pin verify` and `load` grow. Each prompt is ten 1.5 KB fragments of its own."""

import json
import statistics
import tempfile
import time
from pathlib import Path

import promptkit
from promptkit.files.tree import DiskTree
from promptkit.pins.lockfile import read_lockfile

from measure import PROMPTKIT, judge, prose, race, run, write


def time_calls(calls, rounds):
    """The median CPU time of each named call, in this process. Prints them."""
    spent = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            start = time.process_time()
            call()
            spent[name].append(time.process_time() - start)
    medians = {name: statistics.median(times) for name, times in spent.items()}
    for name, seconds in medians.items():
        print(f"{name:36} {seconds * 1000:7.1f} ms CPU")
    return medians.values()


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
    calls = {
        "json.loads of the lockfile": lambda: json.loads(
            (root / "pins/promptkit.lock").read_bytes()
        ),
        "reading the whole lockfile": lambda: read_lockfile(DiskTree(root)),
        "load(name)": lambda: promptkit.load("p500", root=root),
        "load()": lambda: promptkit.load(root=root),
    }
    parsing, _, named, unnamed = time_calls(calls, rounds=21)

judge(
    ("time at 1,000 prompts / at 100", large.seconds / small.seconds, 10),
    ("MB at 1,000 prompts", large.megabytes, 150),
    ("load(name) / json.loads of the lockfile", named / parsing, 2),
    ("load() / json.loads of the lockfile", unnamed / parsing, 2),
)
