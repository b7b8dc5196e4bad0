"""`adopt DIR` on 750 files of 6 MB, against `pin verify` on the result and a tenth of the files.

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


def costs(count):
    with tempfile.TemporaryDirectory() as folder:
        write(folder, repository(count))
        run(["git", "init", "-q"], folder)
        return run([PROMPTKIT, "adopt", "--share", "agents"], folder), run(
            [PROMPTKIT, "pin", "verify"], folder
        )


costs(1)
rounds = [(costs(75)[0], *costs(750)) for _ in range(3)]
few, many, verify = (Cost(*map(median, zip(*r, strict=True))) for r in zip(*rounds, strict=True))
for label, cost in ("adopt, 75 files", few), ("adopt, 750 files", many), ("pin verify", verify):
    print(f"{label:20} {cost.cpu_seconds:6.2f} s of CPU {cost.megabytes:5.0f} MB")
judge(
    ("CPU of adopt / of pin verify", many.cpu_seconds / verify.cpu_seconds, 10),
    ("MB of memory", many.megabytes, 300),
    ("CPU at 750 files / at 75", many.cpu_seconds / few.cpu_seconds, 12),
)
