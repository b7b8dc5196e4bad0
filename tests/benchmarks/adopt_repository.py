"""`adopt DIR` and `pin verify` of 5,000 files in place, beside `--share` and a tenth of the files.

Each file has frontmatter and 16 sections: two are rules that others have too, and one is a rule
with a word changed.
"""

import random
import tempfile
from statistics import median

from measure import PROMPTKIT, Cost, judge, prose, run, write

RULES = 40


def repository(count):
    choose = random.Random(0)
    files = {}
    for number in range(count):
        sections = [prose(500, RULES + 13 * number + index) for index in range(13)]
        *rules, drifted = (prose(500, rule) for rule in choose.sample(range(RULES), 3))
        sections += [*rules, drifted.replace(" the ", f" {number} ", 1)]
        choose.shuffle(sections)
        header = f"---\nname: agent-{number}\ndescription: Does job {number}\n---\n"
        files[f"agents/team-{number % 10}/agent-{number}.md"] = header + "".join(sections)
    return files


def costs(count, *options):
    with tempfile.TemporaryDirectory() as folder:
        write(folder, repository(count))
        run(["git", "init", "-q"], folder)
        adopt = run([PROMPTKIT, "adopt", *options, "agents"], folder)
        return adopt, run([PROMPTKIT, "pin", "verify"], folder)


def medians(rounds):
    return [Cost(*map(median, zip(*r, strict=True))) for r in zip(*rounds, strict=True)]


if __name__ == "__main__":
    costs(1)
    rounds = [(costs(500)[0], *costs(5000), *costs(5000, "--share")) for _ in range(3)]
    few, adopt, verify, share, verify_shared = results = medians(rounds)
    labels = "adopt, 500 files", "adopt", "pin verify", "adopt --share", "pin verify of that"
    for label, cost in zip(labels, results, strict=True):
        print(f"{label:20} {cost.cpu_seconds:6.2f} s of CPU {cost.megabytes:5.0f} MB")
    judge(
        ("CPU of adopt / of adopt --share", adopt.cpu_seconds / share.cpu_seconds, 0.33),
        ("CPU of pin verify / of that", verify.cpu_seconds / verify_shared.cpu_seconds, 0.33),
        ("CPU at 5,000 files / at 500", adopt.cpu_seconds / few.cpu_seconds, 12),
    )
