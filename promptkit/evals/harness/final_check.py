"""Ending a trial: noting the files that it changed, and running its test's `verify` command."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import pairwise

import attrs

from promptkit.cases.checks import PassesCommand
from promptkit.cases.workspace import NO_FILES, Workspace
from promptkit.errors import PromptkitError
from promptkit.evals.harness.base import Job
from promptkit.evals.harness.sandbox import run_confined
from promptkit.evals.harness.shadowing import shadowing_files
from promptkit.evals.harness.trial_folder import WORKSPACE, TrialFolder, machine_fault
from promptkit.evals.secrets import TranscriptRedactor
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


async def finish_trial(
    job: Job, folder: TrialFolder, transcript: Transcript, redactor: TranscriptRedactor
) -> Transcript:
    """The transcript with its changed files, and with the result of `verify` if it has one."""
    transcript = folder.add_changes(transcript, redactor)
    check = job.case.verify
    if check is None or transcript.error or transcript.failure:
        return transcript
    try:
        restored = await _restore(check, job, folder)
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


async def _restore(check: PassesCommand, job: Job, folder: TrialFolder) -> list[str]:
    """Undo what the agent did to the files that check it, and name them."""
    scripts = set(_scripts(check.command))
    hooks, code = _hooks(check.command, scripts, job.workspace)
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
        restored = folder.restore(is_protected)
        if check.protected != ():
            shadows = await _shadows(check, job, folder, {*added} - {*restored}, scripts, code)
            restored += folder.restore(lambda path, _: path in shadows) if shadows else []
    except OSError as failure:
        raise machine_fault("restore the files that check the trial", failure) from None
    return [path for path in restored if not path.endswith(".pyc")]


async def _shadows(
    check: PassesCommand,
    job: Job,
    folder: TrialFolder,
    added: set[str],
    scripts: set[str],
    code: str,
) -> set[str]:
    """The new files that would hide a module. One that the command names is meant to be there."""
    files = job.workspace.files
    named = {posixpath.normpath(word) for word in re.findall(r"[\w./-]+\.py\b", check.command)}
    tests = [path for path in files if path.endswith(".py") and _NAMED_LIKE_A_CHECK.search(path)]
    settings = files.keys() & {*_PYTEST, "pyproject.toml"}
    texts = (files[path].data.decode(errors="replace") for path in (*tests, *settings))
    programs = (path for path in scripts.intersection(files) if _SHEBANG.match(files[path].data))
    starts = [*tests, *programs]
    return await shadowing_files(job, folder, added - named, starts, "\n".join([code, *texts]))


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
