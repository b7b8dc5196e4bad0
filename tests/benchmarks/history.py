"""Adopt folders of a real repository, and replay the commits that then changed them.

    python history.py REPOSITORY COMMIT COUNT PATH...

Each commit must be noticed, need only `pin update`, and add only the lockfile to its diff.
"""

import json
import subprocess
import sys
import tempfile

from measure import PROMPTKIT, judge

GIT = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid"]
LOCKFILE = "pins/promptkit.lock"
repository, start, count, *paths = sys.argv[1:]


def run(*command, check=True):
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=check)


def git(*arguments):
    return run(*GIT, *arguments).stdout.splitlines()


def fault(commit):
    """What went wrong in replaying it, or None."""
    git("rm", "-rqf", "--ignore-unmatch", "--", *paths)
    git("checkout", commit, "--", *filter(lambda path: git("ls-tree", commit, path), paths))
    changed = git("diff", "--cached", "--name-only")
    if not run(PROMPTKIT, "pin", "verify", "--staged", check=False).returncode:
        left_out = json.loads(run(PROMPTKIT, "adopt", *paths, "--json", "--dry-run").stdout)
        listed = {*left_out["no_prompts"], *(each["file"] for each in left_out["skipped"])}
        return "changes no prompt" if listed >= {*changed} else "unnoticed"
    if (update := run(PROMPTKIT, "pin", "update", check=False)).returncode:
        return f"needs hand work: {update.stderr}"
    if (written := git("ls-files", "--modified", "--others")) != [LOCKFILE]:
        return f"wrote {written}"
    git("add", LOCKFILE)
    for hook in (("pin", "verify", "--staged"), ("lint",), ("diff",)):
        if (result := run(PROMPTKIT, *hook, check=False)).returncode:
            return f"{' '.join(hook)} fails: {result.stdout}{result.stderr}"
    return None


with tempfile.TemporaryDirectory() as folder:
    git("clone", "-q", "--no-checkout", repository, ".")
    later = git("rev-list", "--reverse", "--first-parent", f"{start}..HEAD", "--", *paths)
    git("checkout", "-q", start)
    print(run(PROMPTKIT, "adopt", *paths).stderr.splitlines()[-1])
    git("add", "-A")
    faults = {}
    for commit in later[: int(count)]:
        git("commit", "-q", "--allow-empty", "-m", "Replay")
        faults[commit] = fault(commit)
        print(commit[:8], faults[commit] or "ok", flush=True)
wrong = sum(found not in (None, "changes no prompt") for found in faults.values())
judge((f"faults in {len(faults)} commits", wrong, 0))
