"""`lint` on 750 files: at a bare path, pinned in place, and adopted with --share.

The files are those of adopt_repository.py, or with --folder a copy of real ones. With --before,
the checkout of a promptkit from before pins in place takes turns with them.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from adopt_repository import repository

from measure import PROMPTKIT, PYTHON, judge, race, run, write

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--folder", type=Path)
parser.add_argument("--before", type=Path)
given = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    for name, options in ("bare", None), ("in-place", ()), ("shared", ("--share",)):
        folder = Path(scratch, name)
        if given.folder:
            shutil.copytree(given.folder, folder / given.folder.resolve().name, symlinks=True)
        else:
            write(folder, repository(750))
        if options is not None:
            (top,) = folder.iterdir()
            run(["git", "init", "-q"], folder)
            run([PROMPTKIT, "adopt", *options, top.name], folder)
    commands = {
        "lint PATH": [PROMPTKIT, "lint", "bare"],
        "lint, in place": [PROMPTKIT, "lint", "--root", "in-place"],
        "lint, with --share": [PROMPTKIT, "lint", "--root", "shared"],
    }
    earlier = ["env", f"PYTHONPATH={given.before.resolve()}", PYTHON] if given.before else None
    if earlier:
        # It may not read today's lockfile, so it adopts the files itself.
        folder = shutil.copytree(Path(scratch, "bare"), Path(scratch, "before"), symlinks=True)
        run(["git", "init", "-q"], folder)
        run([*earlier, "-m", "promptkit", "adopt", top.name], folder)
    before = (
        {"before": [*earlier, "-m", "promptkit", "lint", "--root", "before"]} if earlier else {}
    )
    costs = race(commands | before, scratch, 5)
judge(*((f"CPU seconds of {name}", costs[name].cpu_seconds, 2) for name in commands))
