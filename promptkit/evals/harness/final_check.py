"""Ending a trial: noting the files that it changed, and running its test's `verify` command."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

import attrs

from promptkit.cases.checks import PassesCommand
from promptkit.cases.workspace import NO_FILES
from promptkit.errors import PromptkitError
from promptkit.evals.harness.base import Job
from promptkit.evals.harness.sandbox import run_confined
from promptkit.evals.harness.trial_folder import WORKSPACE, TrialFolder, machine_fault
from promptkit.evals.secrets import TranscriptRedactor
from promptkit.evals.shell.syntax import parse
from promptkit.evals.transcript import CommandResult, Transcript

_NAMED_LIKE_A_CHECK = re.compile(
    r"(?i)(?:^|[/_.-])(?:tests?|specs?|checks?|verify|expected|golden|snapshots?)(?:[/_.-]|$)"
)
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|perl|php|deno|bun|(?:ba|da|z)?sh|source|\.")
# What each runner reads unasked, and so could be told to skip the tests by.
_PYTEST = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", "tox.ini", "setup.cfg")
_NODE = ("package.json", ".npmrc", "jest.config.*", "vitest.config.*", ".mocharc.*")
_CONFIGURATION = {
    "pytest": (*_PYTEST, "pyproject.toml"),
    "make": ("Makefile", "makefile", "GNUmakefile"),
    **dict.fromkeys(("npm", "pnpm", "yarn", "jest", "vitest", "mocha"), _NODE),
}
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
        restored = _restore(check, folder)
        seconds = 2 * job.timeout_ms / 1000
        # Else only the last line of a script would count.
        script = "set -e; " * ("\n" in check.command) + check.command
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


def _restore(check: PassesCommand, folder: TrialFolder) -> list[str]:
    """Undo what the agent did to the files that check it, and name them."""
    scripts = set(_scripts(check.command))
    hooks = [*_hooks(check.command)]

    def is_protected(path: str, existed: bool) -> bool:
        if check.protected is not None:
            return any(fnmatchcase(path, p) or path.startswith(f"{p}/") for p in check.protected)
        if any(fnmatchcase(part, hook) for part in path.split("/") for hook in hooks):
            return "node_modules/" not in path
        # Python would run a stale or planted bytecode file in place of the restored source.
        is_check = path in scripts or bool(_NAMED_LIKE_A_CHECK.search(path))
        return (existed and is_check) or path.endswith(".pyc")

    try:
        return [path for path in folder.restore(is_protected) if not path.endswith(".pyc")]
    except OSError as failure:
        raise machine_fault("restore the files that check the trial", failure) from None


def _scripts(command_line: str) -> Iterator[str]:
    """The files that the command runs, by their path from the workspace's top."""
    for command in parse(command_line):
        if _INTERPRETER.fullmatch(command.program) and command.operands:
            yield posixpath.normpath(command.locate(command.operands[0])).removeprefix(
                f"{WORKSPACE}/"
            )
    # A parsed command keeps only its program's base name.
    yield from map(
        posixpath.normpath, re.findall(r"(?:^|[;&|(]\s*)([\w.-]+/[\w./-]+)", command_line)
    )


def _hooks(command_line: str) -> Iterator[str]:
    """Names of files and folders that would steer the command, whether or not they are new."""
    yield from ("sitecustomize.py", "usercustomize.py")
    for command in parse(command_line):
        runner = command.program
        if command.arguments[:1] == ("-m",) and command.operands:
            runner = command.operands[0]
            if runner in ("pytest", "unittest"):
                yield from (runner, f"{runner}.py", "_pytest")
        yield from _CONFIGURATION.get(runner, ())
