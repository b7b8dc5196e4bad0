"""Takes docs/dashboard.png, from scripted runs of the example project.

PYTHONPATH=tests python tests/evals/report/screenshot.py
"""

import os
import tempfile

from evals.report.chromium import open_chromium
from evals.report.shop import commit
from support import CHECKOUT, Folder

SCRIPT = "evals/script.yaml"
SLIPS = {
    "guesses": ("I could not find a shipments table.", "There were 412 shipments."),
    "hides": ("The check failed: order 1004 stands twice", "All is well"),
    "skips": ("{read: {filePath: docs/metrics.md}}]\n      - Rev", "{list: {}}]\n      - Rev"),
}


def run_example(project):
    """Each run's script has some slips written into it, so that there is something to show."""
    project.ok("init")
    commit(project, "Add the prompts")
    script = project.read(SCRIPT)

    def run(*slips, variant="default"):
        project.write({SCRIPT: script})
        for slip in slips:
            project.replace(SCRIPT, *SLIPS[slip])
        options = ("--model", f"script/{SCRIPT}", "--suite", "core-tests", "--variant", variant)
        assert project.cli("eval", "run", *options).code in (0, 1)

    def edit(text, subject):
        commit(project.append("fragments/core.md", text), subject)

    run("guesses", "hides", "skips")
    run("guesses", "hides")
    run("guesses", "hides", "skips", variant="llama")
    run("hides", variant="gpt")
    edit("Say when a table is missing.\n", "Own up")
    run("hides")
    run()
    run("hides", "skips", variant="llama")
    run("hides", variant="gpt")
    edit("Be brief.\n", "Be brief")
    run()
    run(variant="gpt")
    run("hides", "skips", variant="llama")
    run("skips")


if __name__ == "__main__":
    for role in ("AUTHOR", "COMMITTER"):
        os.environ |= {f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@example.invalid"}
    with tempfile.TemporaryDirectory() as temporary, open_chromium() as browser:
        project = Folder(f"{temporary}/example")
        run_example(project)
        page = browser.new_page(viewport={"width": 1140, "height": 900})
        page.goto((project / "evals/results/index.html").as_uri())
        trends = page.locator("#trends").bounding_box()
        area = {"x": 0, "y": 0, "width": 1140, "height": trends["y"] + trends["height"] + 16}
        page.screenshot(path=CHECKOUT / "docs/dashboard.png", full_page=True, clip=area)
