"""How often `prove` passes an edit whose true effect is known: python proofs.py [RUNS].

Each run is a new git repository with 22 tests, at the default margin and limit on trials. The
agent is a function that passes each trial by a seeded coin, with the chance that its prompt states.
"""

import statistics
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from promptkit import Project, evals

from measure import judge, run, write

AGENT = """\
import random

coin = random.Random({seed!r})

def agent(chat):
    chance = float(chat.prompt.text.split()[0])
    for text in chat.turns():
        chat.reply("yes" if coin.random() < chance else "no")
"""
GIT = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid"]
RUNS = int(sys.argv[1]) if sys.argv[1:] else 200


def prove(chance, number):
    """The verdict, whether the pin moved, and the trials that it took."""
    with tempfile.TemporaryDirectory() as root:
        files = {
            "fragments/a.md": "0.9 before",
            "profiles/a.yaml": "fragments: [a]",
            "evals/eval.yaml": "harness: agent.py:agent\nconcurrency: 1",
            "evals/agent.py": AGENT.format(seed=f"{chance} {number}"),
            **{f"evals/tests/t{n}.yaml": f"prompt: Case {n}\nanswer: 'yes'" for n in range(22)},
        }
        write(root, files)
        Project.open(root).update_pins()
        for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]):
            run([*GIT, *command], root)
        write(root, {"fragments/a.md": f"{chance} after"})
        result = evals.prove(root=root)
        return result.prompts[0].verdict, Project.open(root).verify().ok, result.trials


def share_passed(chance):
    with ProcessPoolExecutor() as pool:
        verdicts, passed, trials = zip(*pool.map(prove, [chance] * RUNS, range(RUNS)), strict=True)
    print(f"90% to {chance:.0%}: {dict(Counter(verdicts))}, {statistics.fmean(trials):,.0f} trials")
    return sum(passed) / RUNS


if __name__ == "__main__":
    judge(
        ("equal prompts that did not pass, %", 100 - 100 * share_passed(0.9), 5),
        ("losses of the margin that passed, %", 100 * share_passed(0.85), 5),
    )
