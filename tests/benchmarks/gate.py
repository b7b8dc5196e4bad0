"""`pin verify --against` beside `pin verify`, after one prompt was edited and proved.

Each prompt is ten 1.5 KB fragments of its own. The agent is a function, and has 22 tests.
"""

import tempfile
from pathlib import Path

from measure import PROMPTKIT, judge, prose, race, run, write

AGENT = """\
def agent(chat):
    chat.prompt.text
    for text in chat.turns():
        chat.reply("yes")
"""
GIT = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid"]


def commit(root):
    run([*GIT, "add", "-A"], root)
    run([*GIT, "commit", "-qm", "A change"], root)


def proved_clone(folder, prompts):
    root = Path(folder, f"{prompts}-origin")
    for prompt in range(prompts):
        numbers = range(prompt * 10, prompt * 10 + 10)
        files = {f"fragments/f{number}.md": prose(1500, number) for number in numbers}
        files[f"profiles/p{prompt}.yaml"] = f"fragments: {[f'f{n}' for n in numbers]}"
        files[f"profiles/p{prompt}.yaml"] += "\ndefault: true" * (prompt == 0)
        write(root, files)
    tests = {f"evals/tests/t{n}.yaml": f"prompt: Question {n}\nanswer: 'yes'" for n in range(22)}
    write(root, {"evals/eval.yaml": "harness: agent.py:agent", "evals/agent.py": AGENT, **tests})
    run([*GIT, "init", "-qb", "main"], root)
    run([PROMPTKIT, "pin", "update"], root)
    commit(root)
    run([*GIT, "switch", "-qc", "work"], root)
    write(root, {"fragments/f0.md": prose(1400, 0)})
    run([PROMPTKIT, "prove", "--against", "main"], root)
    commit(root)
    run([*GIT, "clone", "-q", root, str(prompts)], folder)
    return Path(folder, str(prompts))


targets = []
with tempfile.TemporaryDirectory() as folder:
    for prompts, rounds in ((1, 41), (1_000, 9)):
        verify = [PROMPTKIT, "pin", "verify"]
        commands = {
            f"pin verify, {prompts:,}": verify,
            f"pin verify --against, {prompts:,}": [*verify, "--against", "origin/main"],
        }
        plain, gate = race(commands, proved_clone(folder, prompts), rounds).values()
        targets.append((f"with / without --against, {prompts:,}", gate.seconds / plain.seconds, 2))
judge(*targets)
