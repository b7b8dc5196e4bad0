"""Kill each command that writes before each of its calls that change the disk, and run it again.

    python tests/benchmarks/kills.py [--every N] [--twice] [SCENE...]

After a kill, a reader must refuse the project unless it is whole, git must list nothing that the
command would not have left, and the rerun must give the tree of a run that was not killed.
With --twice, the rerun is killed too, at each point up to the end of its recovery.
"""

import argparse
import contextlib
import io
import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import promptkit
from promptkit.cli import main

TEXT = "# Title\nIntro.\n\n## One\nFirst.\n\n## Two\nSecond.\n"
PROFILE = "default: true\nfragments: [p/a, p/b]\nexports: [{path: ../A.md}, {path: out/B.md}]\n"
PROJECT = {"fragments/p/a.md": TEXT, "fragments/p/b.md": "\nLast.\n", "profiles/m.yaml": PROFILE}
PINNED = (PROJECT, "pin update")
ORIGINALS = {"a.md": f"{TEXT}\n{'Shared. ' * 40}\n", "b.md": f"B.\n\n{'Shared. ' * 40}\n"}
PACK = ({"../../up/x.md": "X\n", "../../up/old/y.md": "Y\n"}, "git")
NEW_PACK = ({"../../up/x.md": "X2\n", "../../up/old/y.md": None, "../../up/z.md": "Z\n"}, "git")
VARIANT = {"profiles/m/v.md": "---\nmodel_family: v\nstatus: experimental\n---\nOther.\n"}
# Each is the steps that set the scene, and then the command.
SCENES = {
    "init": ("init",),
    "init-bare": ("init --bare",),
    "adopt": (ORIGINALS, "adopt a.md b.md --each"),
    "adopt-in-place": (ORIGINALS, "adopt a.md b.md"),
    "adopt-more": (ORIGINALS, "adopt a.md --each", "adopt b.md --each"),
    "adopt-name": (ORIGINALS, "adopt a.md b.md --name m"),
    "absorb": (*PINNED, {"../A.md": f"Top.\n{TEXT}\nLast!\n"}, "absorb"),
    "split": (*PINNED, "split m"),
    "mv": (*PINNED, "mv p q/r"),
    "pack-add": (*PINNED, *PACK, "pack add ../../up"),
    "pack-update": (*PINNED, *PACK, "pack add ../../up", *NEW_PACK, "pack update"),
    "variant-new": (*PINNED, "variant new m v"),
    "variant-use": (VARIANT, *PINNED, "variant use m v"),
    "pin-update": (*PINNED, {"fragments/p/b.md": "\nOther.\n"}, "pin update"),
}
CHANGES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod")


def cli(command):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        try:
            main(command.split())
        except SystemExit as ended:
            return ended.code


def git(*arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    return subprocess.check_output(["git", *identity, *arguments], text=True)


def set_up(step):
    if step == "git":
        for arguments in (("init", "-q"), ("add", "-A"), ("commit", "-qm", "A change")):
            git("-C", "../../up", *arguments)
    elif isinstance(step, str):
        assert cli(step) == 0, step
    else:
        for name, text in step.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text) if text else Path(name).unlink()


def is_killed(command, top, at, number=signal.SIGKILL):
    """Run the command in a child, which gets the signal just before its change number `at`."""
    if (child := os.fork()) == 0:
        changes = itertools.count()

        def watch(event, args):
            is_change = event in CHANGES or (event == "open" and args[2] & os.O_WRONLY)
            if is_change and str(args[0]).startswith(str(top)) and next(changes) == at:
                os.kill(os.getpid(), number)

        sys.addaudithook(watch)
        try:
            cli(command)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def tree(top):
    paths = (path for path in top.rglob("*") if ".git" not in path.parts)
    return {path.relative_to(top): path.is_file() and path.read_bytes() for path in paths}


def restore(top, files):
    os.chdir(top)
    for path in top.iterdir():
        if path.name != ".git":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for name, data in sorted(files.items()):
        (top / name).mkdir() if data is False else (top / name).write_bytes(data)
    os.chdir(top / "project")


def faults(top, command, before, after):
    """What is wrong after a kill."""
    now = tree(top)
    own = {path: data for path, data in now.items() if ".promptkit-unfinished" not in path.parts}
    is_whole = own in (before, after)
    with contextlib.suppress(promptkit.PromptkitError):
        if not is_whole and promptkit.load("m"):
            yield "load served it"
    if not is_whole and cli("pin verify") != 2:
        yield "pin verify judged it"
    if tree(top) != now:
        yield "a reader wrote"
    listed = git("-C", top, "ls-files", "--others", "--exclude-standard").splitlines()
    if strays := {*map(Path, listed)} - before.keys() - after.keys():
        yield f"git lists {strays}"
    # `mv` and others refuse to do again what is done.
    if (cli(command) != 0 and not is_whole) or tree(top) != after:
        yield "the rerun did not finish the job"


def measure(scratch, scene, every, twice):
    top = scratch / "top"
    (top / "project").mkdir(parents=True)
    os.chdir(top / "project")
    git("init", "-q", "--template=", top)
    *steps, command = scene
    for step in steps:
        set_up(step)
    before = tree(top)
    set_up(command)
    after, results = tree(top), []
    for at in itertools.count(0, every):
        restore(top, before)
        if not is_killed(command, top, at, (signal.SIGKILL, signal.SIGTERM)[len(results) % 2]):
            break
        killed = tree(top)
        results.append((at, [*faults(top, command, before, after)]))
        for again in itertools.count(0, every) if twice else ():
            restore(top, killed)
            if not is_killed(command, top, again) or tree(top) == before:
                break
            results.append(((at, again), [*faults(top, command, before, after)]))
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("scenes", nargs="*", default=SCENES)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--twice", action="store_true")
    options, has_failed = parser.parse_args(), False
    for name in options.scenes:
        with tempfile.TemporaryDirectory() as scratch:
            tempfile.tempdir = scratch
            results = measure(Path(scratch).resolve(), SCENES[name], options.every, options.twice)
            tempfile.tempdir = None
        failed = [result for result in results if result[1]]
        print(f"{name}: {len(results)} kills, {len(failed)} faults", *failed[:3], flush=True)
        has_failed |= bool(failed) or not results
    sys.exit(has_failed)
