"""Running the agent's commands: confined to the trial's folder, and ended with the trial."""

import asyncio
import contextlib
import functools
import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from promptkit.cases.config import ShellPolicy
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.trial import WORKSPACE, TrialFolder, never_started

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
# Not all of /etc, which holds passwords and registry tokens.
_ETC = (
    *("alternatives", "ld.so.*", "passwd", "group", "localtime", "nsswitch.conf", "hosts"),
    *("resolv.conf", "ssl/certs", "ssl/openssl.cnf", "pki/ca-trust", "java-*", "python3*"),
)
# Not the whole folder above a `bin`: that may be a home, or a project with its `.env`.
_BESIDE_BIN = (
    *("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg"),
    *("versions", "version", "pyenv.d", "plugins", "installs"),
)
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_REMEDY = "Install bubblewrap, set `shell.wrapper` in eval.yaml, or pass --unsafe-shell."

# A host runs `SHELL -c COMMAND` in a process group of its own, with all of its own
# environment. The watcher ends that group once the command or the host has gone.
# After a failure, an empty command shows whether the sandbox works. Docker's own errors exit 125.
_SCRIPT = """\
#!/bin/sh
{first}(
  trap '' TERM
  while kill -0 $$ && kill -0 $PPID; do sleep 0.2; done
  kill -s TERM -- -$$; sleep 0.2; kill -s KILL -- -$$
) >/dev/null 2>&1 &
env -i {confined} "./${{PWD#{workspace}}}" "$@" && exit
status=$?
said=$(env -i {confined} . -c true 2>&1) && [ $status != 125 ] || echo "$said" >{log}
exit $status
"""
_IN_THE_WORKDIR = ("bash", "-c", 'cd "$0" && exec bash "$@"')

_STARTED = "promptkit-sandbox-started"
MAX_OUTPUT = 30_000
_GRACE_SECONDS = 0.2


def confine(
    command: Sequence[str], policy: ShellPolicy, folder: TrialFolder, *, seen_as: str = WORKSPACE
) -> tuple[list[str], dict[str, str]]:
    """`command` as it is to be run from the trial's workspace, and all of its environment.

    In bubblewrap, the workspace is at `seen_as`. Raises if there is no sandbox.
    """
    path = os.environ.get("PATH", os.defpath)
    environment = {"PATH": path, "LANG": "C.UTF-8", "TERM": "dumb"}
    outside = environment | {"HOME": str(folder.tmp), "TMPDIR": str(folder.tmp)} | dict(policy.env)
    if policy.unsafe:
        return [*command], outside
    if policy.wrapper:
        wrapper = [
            word.replace("{workspace}", str(folder.workspace)).replace("{tmp}", str(folder.tmp))
            for word in policy.wrapper
        ]
        return [*wrapper, *command], outside
    readable = (*_toolchain(path), *map(os.path.expanduser, policy.mounts))
    confined = [
        *(_bubblewrap(path), *_ISOLATION, *["--share-net"] * policy.network),
        *("--proc", "/proc", "--dev", "/dev", "--bind", str(folder.tmp), "/tmp"),
        *_read_only(readable),
        *("--bind", str(folder.workspace), seen_as, "--chdir", seen_as),
        *("--remount-ro", "/", "--", *command),
    ]
    return confined, environment | {"HOME": "/tmp", "TMPDIR": "/tmp"} | dict(policy.env)


@functools.cache
def _bubblewrap(path: str) -> str:
    """The program, once it has been seen to work: else its failure would pass for the command's."""
    program = shutil.which("bwrap", path=path)
    if program is None:
        raise PromptkitError(Problem("a command is to be run, and there is no sandbox", _REMEDY))
    command = [program, *_ISOLATION, "--proc", "/proc", *_read_only(_toolchain(path)), "true"]
    probe = subprocess.run(command, capture_output=True, text=True, check=False)
    if probe.returncode:
        message = f"a command is to be run, and bubblewrap fails here: {probe.stderr.strip()}"
        raise PromptkitError(
            Problem(message, _REMEDY.replace("Install", "Allow user namespaces for"))
        )
    return program


def _read_only(paths: Sequence[str]) -> Iterator[str]:
    for path in paths:
        yield from ("--ro-bind-try", path, path)


@functools.cache
def _toolchain(path: str) -> tuple[str, ...]:
    """The system's programs, and those on `path` with what they need to run."""
    folders = [Path(entry) for entry in path.split(os.pathsep) if os.path.isabs(entry)]
    # The programs of a virtual environment are links into the installation that made it.
    linked = (folder / program for folder in folders for program in ("python3", "node"))
    folders += [program.resolve().parent for program in linked if os.path.exists(program)]
    found = [*map(Path, _SYSTEM), *(file for name in _ETC for file in Path("/etc").glob(name))]
    for folder in folders:
        holds_more = any(os.path.exists(folder / name) for name in (".git", ".env"))
        if holds_more or Path.home().is_relative_to(folder) or folder == Path("/tmp"):
            continue
        found.append(folder)
        if folder.name in ("bin", "shims"):
            found += [folder.parent / name for name in _BESIDE_BIN]
    kept: list[Path] = []
    for place in sorted(set(filter(os.path.exists, found))):
        if not (kept and place.is_relative_to(kept[-1])):
            kept.append(place)
    return tuple(map(str, kept))


class Shell(NamedTuple):
    """`problem` says why no command can be run. The script then runs none."""

    script: Path
    problem: PromptkitError | None


def write_shell(policy: ShellPolicy, folder: TrialFolder, *, first: str = "") -> Shell:
    """The script stands beside the workspace, out of the agent's reach.

    `first` is lines of `sh` that run before the sandbox, and may change the arguments.
    """
    workspace, problem = str(folder.workspace), None
    try:
        # A host tells the model the workspace's real path, so commands must find it there.
        command, environment = confine(_IN_THE_WORKDIR, policy, folder, seen_as=workspace)
    except PromptkitError as error:
        text, problem = "#!/bin/sh\nexit 126\n", error
    else:
        words = [*(f"{name}={value}" for name, value in environment.items()), *command]
        text = _SCRIPT.format(
            first=first,
            confined=shlex.join(words),
            workspace=shlex.quote(workspace),
            log=shlex.quote(str(folder.sandbox_log)),
        )
    # A host tells the model which shell it has by this name.
    script = folder.make() / "bash"
    script.write_text(text, "utf-8", "surrogateescape")
    script.chmod(0o700)
    return Shell(script, problem)


class _Output(asyncio.SubprocessProtocol):
    """Keeps the start and the end of the output."""

    def __init__(self, on_output: Callable[[], None]) -> None:
        self.exited, self.drained = asyncio.Event(), asyncio.Event()
        self._on_output = on_output
        self._kept = bytearray()
        self._dropped = 0

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._kept += data
        if (excess := len(self._kept) - MAX_OUTPUT) > 0:
            del self._kept[MAX_OUTPUT // 2 : MAX_OUTPUT // 2 + excess]
            self._dropped += excess
        self._on_output()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()

    def text(self) -> str:
        gap = f"\n[{self._dropped:,} bytes left out]\n".encode() if self._dropped else b""
        half = MAX_OUTPUT // 2
        return (self._kept[:half] + gap + self._kept[half:]).decode(errors="replace")


async def run_confined(
    script: str,
    policy: ShellPolicy,
    folder: TrialFolder,
    *,
    seconds: float | None = None,
    on_output: Callable[[], None] = lambda: None,
) -> tuple[int | None, str]:
    """Run a bash script in the workspace: its exit code, or None after `seconds`, and its output.

    Raises if the sandbox did not start it, since that exit code would pass for the script's own.
    """
    announced = f"echo {_STARTED}; exec bash -c {shlex.quote(script)}"
    command, environment = confine(["bash", "-c", announced], policy, folder)
    output = _Output(on_output)
    try:
        code = await _run_process(command, folder.workspace, environment, output, seconds)
    except (FileNotFoundError, PermissionError) as failure:
        message = f"cannot run {command[0]}: {failure.strerror}"
        raise PromptkitError(Problem(message, "Install it, or check `shell.wrapper`.")) from None
    text = output.text()
    # A container with a terminal ends its lines with CRLF.
    started = re.search(rf"(?m)^{_STARTED}\r?\n", text)
    if started is None and code is not None:
        raise never_started(text)
    return code, text[started.end() :] if started else text


async def _run_process(
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    output: _Output,
    seconds: float | None,
) -> int | None:
    """The exit code, or None if `seconds` ran out. The process's whole group is always killed."""
    process, _ = await asyncio.get_running_loop().subprocess_exec(
        lambda: output,
        *command,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        cwd=folder,
        env=environment,
        start_new_session=True,
    )
    try:
        finished = await _within(output.exited, seconds)
    finally:
        try:
            # TERM first, which a container's client passes on.
            _signal_group(process.get_pid(), signal.SIGTERM)
            await _within(output.drained, _GRACE_SECONDS)
        finally:
            _signal_group(process.get_pid(), signal.SIGKILL)
            await _within(output.exited, _GRACE_SECONDS)
            process.close()
    return process.get_returncode() if finished else None


async def _within(event: asyncio.Event, seconds: float | None) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def _signal_group(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
