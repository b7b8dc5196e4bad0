"""What the dashboard costs to write, and how quickly it answers in Chromium.

PYTHONPATH=tests python tests/benchmarks/dashboard.py
"""

import statistics
import tempfile

from evals.report.chromium import EXECUTABLE, open_chromium
from evals.report.histories import add_run, once_each
from measure import Cost, judge
from support import Folder

ROUNDS = 5
PAGE = "evals/results/index.html"

# Writing is measured from the inside, where a run has already paid for the interpreter and
# the runner. Linux's VmHWM is used since ru_maxrss starts at the parent's peak.
WRITE = """
import pathlib, re, time
import promptkit.evals
from promptkit.evals.report import write_report

def cost():
    status = pathlib.Path("/proc/self/status").read_text()
    peak = int(re.search(r"VmHWM:\\s*(\\d+)", status)[1]) * 1024 / 1e6
    return time.perf_counter(), time.process_time(), peak

before = cost()
write_report(pathlib.Path())
print([new - old for new, old in zip(cost(), before)])
"""

# From the action to the frame that shows its result.
TIMED = """async () => {
  const start = performance.now();
  %s;
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}"""
SET = """const control = document.querySelector("[name=%s]");
  control.value = "%s";
  control.dispatchEvent(new Event("input"))"""
CLICK = """const changed = new Promise((done) => addEventListener("hashchange", done));
  document.querySelector("%s").click();
  await changed"""
ACTIONS = {
    "list the tests": CLICK % "[data-view=tests]",
    "list the trials": CLICK % "[data-view=trials]",
    "turn a page": "document.querySelector('.pager button:last-child').click()",
    "filter by variant": SET % ("variant", "default"),
    "search": SET % ("search", "test-1"),
    "open a transcript": CLICK % "#trials a.name",
}


def stored(base, runs, trials):
    project = Folder(f"{base}/{runs} x {trials:,} trials")
    for _ in range(runs):
        add_run(project, once_each("PPPPPPPPPF" * (trials // 10)), reply="A short answer. " * 12)
    return project


def writing(projects):
    """The median cost that writing each page adds. They take turns, so noise hits all alike."""
    rounds = [[Cost(*each.python("-c", WRITE).json) for each in projects] for _ in range(ROUNDS)]
    medians = []
    for project, costs in zip(projects, zip(*rounds, strict=True), strict=True):
        cost = Cost(*map(statistics.median, zip(*costs, strict=True)))
        size = (project / PAGE).stat().st_size / 1e6
        print(
            f"{project.path.name:20} {cost.cpu_seconds:5.2f} CPU s {cost.megabytes:4.0f} MB,"
            f" page {size:.1f} MB"
        )
        medians.append(cost)
    return medians


def visit(page, address):
    """For loading and for each action, the milliseconds that passed, and those of CPU."""
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable")

    def cpu():
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime") * 1000

    page.goto(address)
    page.evaluate(TIMED % "")
    costs = {"load": (page.evaluate("performance.now()"), cpu())}
    for name, action in ACTIONS.items():
        before = cpu()
        costs[name] = (page.evaluate(TIMED % action), cpu() - before)
    return costs


def browsing(project):
    """The median milliseconds that passed. CPU is printed too, as other work disturbs it less."""
    visits = []
    with open_chromium() as browser:
        for _ in range(ROUNDS):
            with browser.new_page() as page:
                visits.append(visit(page, (project / PAGE).as_uri()))
    medians = {}
    for name in visits[0]:
        medians[name], cpu = map(statistics.median, zip(*(v[name] for v in visits), strict=True))
        print(f"{name:20} {medians[name]:6.0f} ms {cpu:6.0f} ms of main-thread CPU")
    return medians


if __name__ == "__main__":
    if EXECUTABLE is None:
        raise SystemExit("needs chromium on PATH")
    with tempfile.TemporaryDirectory() as base:
        projects = [
            stored(base, *size) for size in ((1, 1000), (1, 10_000), (20, 1000), (60, 1000))
        ]
        small, large, full, overfull = writing(projects)
        times = browsing(projects[1])
    judge(
        ("CPU seconds at 1,000 trials", small.cpu_seconds, 0.25),
        ("MB at 1,000 trials", small.megabytes, 30),
        ("CPU at 10,000 trials over that at 1,000", large.cpu_seconds / small.cpu_seconds, 12),
        ("CPU with 60 runs stored over that with 20", overfull.cpu_seconds / full.cpu_seconds, 1.3),
        ("seconds to load 10,000 trials", times.pop("load") / 1000, 2),
        ("ms for the slowest action", max(times.values()), 200),
    )
