"""How often `prove` passes an edit whose true effect is known: python proofs.py [RUNS].

Each run is a new git repository with 22 tests, at the default margin and limit on trials. The
agent is a function that passes each trial by a seeded coin, with the chance that its prompt states.

A few hundred runs cannot tell 4% from 6%. So the same coins also go straight to the bound, which
must give the same verdict after the same trials, and the rates come from many more seeds of that.
"""

import random
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

from promptkit import Project, evals
from promptkit.evals.experiments.sequential import Rounds, usual_limit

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
REPLAYS = 20_000
TESTS = 22


def prove(chance, number):
    """Whether the pin moved, and the trials that it took."""
    with tempfile.TemporaryDirectory() as root:
        files = {
            "fragments/a.md": "0.9 before",
            "profiles/a.yaml": "fragments: [a]",
            "evals/eval.yaml": "harness: agent.py:agent\nconcurrency: 1",
            "evals/agent.py": AGENT.format(seed=f"{chance} {number}"),
            **{f"evals/tests/t{n}.yaml": f"prompt: Case {n}\nanswer: 'yes'" for n in range(TESTS)},
        }
        write(root, files)
        Project.open(root).update_pins()
        for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]):
            run([*GIT, *command], root)
        write(root, {"fragments/a.md": f"{chance} after"})
        result = evals.prove(root=root)
        return Project.open(root).verify().ok, result.trials


def replay(chance, number):
    """As `prove`, with the coins in the order in which its trials toss them."""
    coin, rounds = random.Random(f"{chance} {number}"), Rounds(range(TESTS), 0.05, for_proof=True)

    def pair(is_baseline_first):
        first, second = coin.random(), coin.random()
        before, after = (first, second) if is_baseline_first else (second, first)
        return [before < 0.9], after < chance

    for _ in range(usual_limit(TESTS, for_proof=True) // (2 * TESTS)):
        rounds.add([pair((test + rounds.count) % 2 == 0) for test in range(TESTS)])
        if rounds.settled or rounds.decision().broken:
            break
    return rounds.decision().ok, 2 * TESTS * rounds.count


def outcomes(how, chance, runs):
    with ProcessPoolExecutor() as pool:
        results = [*pool.map(how, [chance] * runs, range(runs), chunksize=10)]
    passed, trials = map(statistics.fmean, zip(*results, strict=True))
    print(f"90% to {chance:.0%}, {how.__name__}: {passed:.1%} of {runs:,}, in {trials:,.0f} trials")
    return results


def percent_passed(chance):
    """Of the replays, and how many runs of `prove` differ from theirs."""
    real, many = outcomes(prove, chance, RUNS), outcomes(replay, chance, REPLAYS)
    differing = sum(one != other for one, other in zip(real, many, strict=False))
    return 100 * statistics.fmean(passed for passed, _ in many), differing


if __name__ == "__main__":
    (equal, first), (loss, second) = map(percent_passed, (0.9, 0.85))
    judge(
        ("runs of prove that differ from their replay", first + second, 0),
        ("equal prompts that did not pass, %", 100 - equal, 5),
        ("losses of the margin that passed, %", loss, 5),
    )
