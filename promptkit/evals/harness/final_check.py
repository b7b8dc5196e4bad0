"""Ending a trial: noting its changed files, restoring those that check it, and running `verify`."""

import os
import posixpath
import re
import shlex
import sys
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import pairwise

import attrs

from promptkit.cases.checks import PassesCommand
from promptkit.cases.workspace import NO_FILES, Workspace
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.base import Job
from promptkit.evals.harness.sandbox import run_confined
from promptkit.evals.harness.trial import WORKSPACE, Trial, TrialFolder, machine_fault
from promptkit.evals.shell.syntax import parse
from promptkit.evals.transcript import CommandResult, Transcript

_NAMED_LIKE_A_CHECK = re.compile(
    r"(?i)(?:^|[/_.-])(?:tests?|testdata|specs?|checks?|verify|expected|golden|snapshots?)"
    r"(?:[\d/_.-]|$)|(?-i:[a-z]Tests?\.)"
)
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|perl|php|deno|bun|(?:ba|da|z)?sh|source|\.")
# What each runner reads unasked, and so could be told to skip the tests by.
_PYTEST = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", "tox.ini", "setup.cfg")
_NODE = ("package.json", ".npmrc", "jest.config.*", "vitest.config.*", ".mocharc.*")
_MAKE = ("Makefile", "makefile", "GNUmakefile")
_RECIPES = (*_MAKE, "package.json")
_CONFIGURATION = {
    **dict.fromkeys(
        ("pytest", "tox"),
        (*_PYTEST, "pyproject.toml", "entry_points.txt", "pytest", "pytest.py", "_pytest"),
    ),
    "unittest": ("unittest", "unittest.py"),
    "make": _MAKE,
    **dict.fromkeys(("npm", "pnpm", "yarn", "jest", "vitest", "mocha"), _NODE),
}
_PYTHON_HOOKS = ("sitecustomize", "sitecustomize.*", "usercustomize", "usercustomize.*")
_SHEBANG = re.compile(rb"#!.*python")
_KEPT_OUTPUT = 4_000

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


async def _shadows(trial: Trial, added: set[str], scripts: set[str], code: str) -> set[str]:
    """Those of `added` that take the name of a standard, installed or existing module.

    `scripts` are the files that the check may run, and `code` is their text and its own.
    """
    job, folder, files = trial.job, trial.folder, trial.job.workspace.files
    tests = [path for path in files if path.endswith(".py") and _NAMED_LIKE_A_CHECK.search(path)]
    settings = files.keys() & {*_PYTEST, "pyproject.toml"}
    texts = (files[path].data.decode(errors="replace") for path in (*tests, *settings))
    code = "\n".join([code, *texts])
    programs = (path for path in scripts.intersection(files) if _SHEBANG.match(files[path].data))
    roots = {"", *_import_roots([*tests, *programs], code, files)}

    def name_of(path: str) -> str | None:
        # A link may lead to a package.
        is_link = "." not in posixpath.basename(path) and (folder.workspace / path).is_symlink()
        found = _MODULE.fullmatch(path + ".py" * is_link)
        return found[2] if found and (found[1] or "") in roots and found[2] not in _OWN else None

    existing = {path for path in files if os.path.exists(folder.workspace / path)}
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


async def check_sandbox(jobs: Iterable[Job]) -> None:
    """Raise if a job has a `verify` command, and the sandbox cannot start one."""
    if (job := next((job for job in jobs if job.case.verify), None)) is None:
        return
    folder = TrialFolder(NO_FILES, None)
    try:
        await run_confined("true", job.shell, folder, seconds=job.timeout_ms / 1000)
    except PromptkitError as error:
        place = attrs.evolve(error.problems[0], file=job.case.file, key="verify")
        raise PromptkitError(place) from None
    finally:
        folder.remove()


async def finish_trial(trial: Trial, transcript: Transcript) -> Transcript:
    """The transcript with its changed files, and with the result of `verify` if it has one."""
    job, folder, redactor = trial.job, trial.folder, trial.redactor
    transcript = folder.add_changes(transcript, redactor)
    check = job.case.verify
    if check is None or transcript.error or transcript.failure:
        return transcript
    try:
        restored = await _restore(check, trial)
        seconds = 2 * job.timeout_ms / 1000
        # Else only the last line of a script would count.
        script = "set -e; " * ("\n" in check.command) + check.command
        # Python imports from the home's own packages first, and the agent can write there.
        if check.protected != () and os.path.lexists(folder.tmp / ".local"):
            script = f"export PYTHONNOUSERSITE=1; {script}"
        code, output = await run_confined(script, job.shell, folder, seconds=seconds)
    except PromptkitError as error:
        return attrs.evolve(transcript, error=redactor.text(str(error)))
    result = CommandResult(
        check_sha256=check.sha256,
        exit_code=code,
        output=redactor.text(output)[-_KEPT_OUTPUT:],
        restored=tuple(map(redactor.text, restored)),
    )
    return attrs.evolve(transcript, verification=result)


async def _restore(check: PassesCommand, trial: Trial) -> list[str]:
    """Undo what the agent did to the files that check it, and name them."""
    scripts = set(_scripts(check.command))
    hooks, code = _hooks(check.command, scripts, trial.job.workspace)
    added: list[str] = []

    def is_protected(path: str, existed: bool) -> bool:
        if not existed:
            added.append(path)
        # Python would run a stale or planted bytecode file in place of the restored source.
        steers = path.endswith(".pyc") or (
            "node_modules/" not in path
            and any(fnmatchcase(part, hook) for part in path.split("/") for hook in hooks)
        )
        if check.protected is not None:
            return check.protects(path) or bool(check.protected and steers and not existed)
        return steers or (existed and (path in scripts or bool(_NAMED_LIKE_A_CHECK.search(path))))

    try:
        restored = trial.folder.restore(is_protected)
        if check.protected != ():
            # A new file that the command names is meant to be there.
            named = map(posixpath.normpath, re.findall(r"[\w./-]+\.py\b", check.command))
            shadows = await _shadows(trial, {*added} - {*restored, *named}, scripts, code)
            restored += trial.folder.restore(lambda path, _: path in shadows) if shadows else []
    except OSError as failure:
        raise machine_fault("restore the files that check the trial", failure) from None
    return [path for path in restored if not path.endswith(".pyc")]


def _scripts(command_line: str) -> Iterator[str]:
    """The files that the command may run, by their path from the workspace's top."""
    for command in parse(command_line):
        paths = [command.program_file]
        if _INTERPRETER.fullmatch(command.program):
            name = next(iter(command.without("-W", "-X", "-o").operands), command.input_file)
            module = name.replace(".", "/")
            is_module = ("-m", name) in pairwise(command.arguments)
            paths += (f"{module}.py", f"{module}/__main__.py") if is_module else (name,)
        # A folder such as "$(git rev-parse --show-toplevel)" is taken for the top.
        locate = posixpath.normpath if re.search("[$`]", command.folder) else command.locate
        yield from (locate(path).removeprefix(f"{WORKSPACE}/") for path in paths if path)


def _hooks(
    command_line: str, scripts: Collection[str], workspace: Workspace
) -> tuple[set[str], str]:
    """Names of files and folders that would steer the command, new or not, and the code it runs.

    A runner counts if the command names it, or one of its scripts, or another runner's recipe.
    """
    hooks, unread = {*_PYTHON_HOOKS}, dict(workspace.files)
    texts = [command_line]
    for text in texts:
        code = re.sub(r"(?m)^\s*#.*", "", text)
        hooks.update(*(_CONFIGURATION.get(word, ()) for word in re.findall(r"\w+", code)))
        found = unread.keys() & {*scripts, *hooks.intersection(_RECIPES)}
        texts.extend(unread.pop(name).data.decode(errors="replace") for name in found)
    return hooks, "\n".join(texts)
