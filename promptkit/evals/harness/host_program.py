"""An agent host as it is installed: where its program is, and which version."""

import functools
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from promptkit.errors import Problem, PromptkitError

_ANSWER_SECONDS = 120
_VERSION = re.compile(r"\b\d+\.\d+\.\d+\S*")


class HostProgram(NamedTuple):
    """The program that a harness drives."""

    title: str
    command: str
    package: str
    """Its name on npm."""
    project_file: str
    """The file from which it takes a project's instructions."""
    homes: tuple[str, ...]
    """The environment variables that say where it keeps its files."""
    oldest: str = "0.0.0"
    """The first version that the harness is known to confine."""

    def is_installed(self) -> bool:
        return shutil.which(self.command) is not None

    def find(self) -> Path:
        if (program := shutil.which(self.command)) is None:
            remedy = f"Install it with `npm install -g {self.package}`, or use --harness builtin."
            raise PromptkitError(Problem(f"`{self.command}` is not on PATH", remedy))
        return Path(program).absolute()

    def require(self, version: str | None) -> None:
        """Raise unless it is the version that a run was planned for, if that is known."""
        if (found := self.version()) != version and version is not None:
            message = f"the run is for {self.title} {version}, and {found} is installed here"
            raise PromptkitError(Problem(message, "Install the same version on every machine."))

    def version(self) -> str:
        """Raises if the program is missing, does not run, or is too old."""
        program = self.find()
        remedy = f"Install a current one with `npm install -g {self.package}`."
        worked, said = _ask_version(program, self.homes, program.stat().st_mtime_ns)
        if not (worked and (found := _VERSION.search(said))):
            message = f"{self.title} did not start: {said or 'it said nothing'}"
            raise PromptkitError(Problem(message, remedy))
        if _numbers(found[0]) < _numbers(self.oldest):
            message = f"{program} is {self.title} {found[0]}, and promptkit needs {self.oldest}"
            raise PromptkitError(Problem(f"{message} or later", remedy))
        return found[0]


@functools.cache
def _ask_version(program: Path, homes: tuple[str, ...], _changed: int) -> tuple[bool, str]:
    """Whether the program ran, and what it said."""
    with tempfile.TemporaryDirectory(prefix="promptkit-") as home:
        try:
            answer = subprocess.run(
                [program, "--version"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                env=os.environ | dict.fromkeys((*homes, "TMPDIR"), home),
                timeout=_ANSWER_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as failure:
            return False, str(failure)
    said = answer.stdout + (answer.stderr if answer.returncode else "")
    return not answer.returncode, " ".join(said.split())[-500:]


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
