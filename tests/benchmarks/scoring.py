"""How the time to score a conversation grows with its size. Linear growth is a ratio of 8."""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from promptkit.evals.scoring import score

from evals.scoring.awkward import AWKWARD
from evals.transcripts import case


def seconds(trial):
    test, started = case(behavior={"requiresApproval": True}), time.process_time()
    score(test, trial)
    return time.process_time() - started


def main():
    print("| Conversation | CPU seconds | Ratio to one an eighth of the size |\n|---|---|---|")
    for name, build in AWKWARD.items():
        small, large = seconds(build(2_000)), seconds(build(16_000))
        print(f"| {name} | {large:.2f} | {large / small:.1f} |")


if __name__ == "__main__":
    main()
