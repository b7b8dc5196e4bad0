"""10,000 rows of a data set against 10,000 test files: loading them, and running the rows."""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from measure import PROMPTKIT, PYTHON, judge, prose, race, run, write
from servers import ModelServer

TESTS = 10_000
PROJECT = {"fragments/core.md": prose(15_000, 0), "profiles/p.yaml": "fragments: [core]"}
TEST = 'prompt: "What is {}?"\nanswer:\n  number: "{}"\n'
LOAD = (
    "import pathlib, sys; from promptkit.cases.selection import select_cases;"
    f"assert len(select_cases(pathlib.Path(sys.argv[1])).cases) == {TESTS}"
)


class Discard:
    """Stands in for the server's list of requests, which would fill this process."""

    def append(self, request):
        pass


with tempfile.TemporaryDirectory() as folder, ModelServer() as server:
    server.requests, server.answer = Discard(), lambda request: "It is 42."
    sums = [f"{number} + {42 - number}" for number in range(TESTS)]
    rows = "".join(f"q{number},{question},42\n" for number, question in enumerate(sums))
    write(folder, PROJECT | {f"files/t{n}.yaml": TEST.format(q, 42) for n, q in enumerate(sums)})
    write(
        folder,
        {
            "evals/tests/t.yaml": "dataset: t.csv\n" + TEST.format("{{ question }}", "{{ sum }}"),
            "evals/tests/t.csv": "id,question,sum\n" + rows,
        },
    )
    commands = {f"load {name}": [PYTHON, "-c", LOAD, name] for name in ("evals", "files")}
    from_rows, from_files = race(commands, folder, rounds=3, warm_up=False).values()
    options = ["--model=m", f"--base-url={server.url}", "--concurrency=16"]
    whole_run = run([PROMPTKIT, "eval", "run", *options], folder)

judge(
    ("CPU to load, rows / files", from_rows.cpu_seconds / from_files.cpu_seconds, 1),
    ("MB to run 10,000 rows", whole_run.megabytes, 200),
)
