"""Finding the agent's new files that Python would import in place of another module."""

import os
import posixpath
import re
import shlex
import sys
from collections.abc import Collection, Iterable, Iterator

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Job
from promptkit.evals.harness.sandbox import run_confined
from promptkit.evals.harness.trial_folder import WORKSPACE, TrialFolder

_MODULE = re.compile(r"(?:(.*?)/)??(\w+)(?:/__init__)?(?:\.py|(?:\.[\w-]+)?\.so)")
_SUFFIX = re.compile(r"/__init__\.py$|(?:/__init__)?(?:\.[\w-]+)?\.so$")
_PYTHON = re.compile(r"(?<![\w./-])(?:/[\w./-]*/)?python[\d.]*(?![\w./-])")
_RUNS_A_SCRIPT = re.compile(r"python[\d.]*\s(?:[^\n;&|]*?\s)?[\"']?([\w./-]+\.py)\b")
_SETS_THE_PATH = re.compile(r"(?:PYTHONPATH=|\bcd\s+)(\S+)|(?:pythonpath|sys\.path)\b(.*)")
# `copy` and `pickle` try to import `org`.
_STANDARD = sys.stdlib_module_names | {"org"}
# Names that many folders have, and that some packages install by mistake.
_OWN = ("test", "tests", "conftest", "__init__", "__main__")
_PROBE_SECONDS = 60
_FIND_INSTALLED = """
import sys
sys.path[:] = [p for p in sys.path if p and not (p + "/").startswith(sys.argv[1] + "/")]
from importlib.util import find_spec
for name in sys.argv[2:]:
    if find_spec(name):
        print("installed:" + name)
"""


async def shadowing_files(
    job: Job, folder: TrialFolder, added: Collection[str], entry_points: Iterable[str], code: str
) -> set[str]:
    """Those of `added` that take the name of a standard, installed or existing module.

    `entry_points` are the files that the check starts from, and `code` is all that it runs.
    """
    roots = {"", *_import_roots(entry_points, code, job.workspace.files)}

    def name_of(path: str) -> str | None:
        # A link may lead to a package.
        is_link = "." not in posixpath.basename(path) and (folder.workspace / path).is_symlink()
        found = _MODULE.fullmatch(path + ".py" * is_link)
        return found[2] if found and (found[1] or "") in roots and found[2] not in _OWN else None

    existing = {path for path in job.workspace.files if os.path.exists(folder.workspace / path)}
    # In any folder, a package or a compiled module comes before the .py file of its name.
    beside = {path for path in added if _SUFFIX.sub(".py", path) in existing}
    if not (names := {path: name for path in added if (name := name_of(path))}):
        return beside
    taken = {*_STANDARD, *map(name_of, existing)}
    if unknown := sorted({*names.values()} - taken):
        taken.update(await _installed(job, folder, unknown, code))
    return beside | {path for path, name in names.items() if name in taken}


def _import_roots(entry_points: Iterable[str], code: str, files: Collection[str]) -> Iterator[str]:
    """The folders that may be on `sys.path`, besides the workspace's top."""
    lines = " ".join(map("".join, _SETS_THE_PATH.findall(code)))
    named = {_from_top(word) for word in re.findall(r"[\w./-]+", lines)}
    yield from named
    for script in _RUNS_A_SCRIPT.findall(code):
        yield from (_from_top(f"{start}/{posixpath.dirname(script)}") for start in ("", *named))
    for path in entry_points:
        # A test runner imports a test from the first folder above it that is no package.
        while (path := posixpath.dirname(path)) and f"{path}/__init__.py" in files:
            pass
        yield path


def _from_top(path: str) -> str:
    """Without what leads to the workspace's top, as in `/workspace/src`, `$PWD/src` or `../src`."""
    path = re.sub(rf"^(?:{WORKSPACE}|PWD)(?=/)", "", path)
    return posixpath.normpath(f"/{path.lstrip('/')}")[1:]


async def _installed(job: Job, folder: TrialFolder, names: list[str], code: str) -> list[str]:
    """The names that a Python in the sandbox can import without the workspace."""
    pythons = shlex.join(sorted({"python", "python3", *_PYTHON.findall(code)}))
    script = (
        f'top=$PWD; cd /; for python in {pythons}; do "$python" -c {shlex.quote(_FIND_INSTALLED)} '
        f'"$top" {shlex.join(names)}; done'
    )
    status, output = await run_confined(script, job.shell, folder, seconds=_PROBE_SECONDS)
    if status is None:
        message = f"Python took over {_PROBE_SECONDS} s to say which modules are installed"
        raise PromptkitError(Problem(message, "Run the trial again."))
    return re.findall(r"installed:(\w+)", output)
