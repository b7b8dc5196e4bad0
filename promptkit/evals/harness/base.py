"""What every harness shares: its job, its interface, and the program that it drives."""

import functools
import json
import os
import re
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import attrs

from promptkit.cases.case import CannedResult, Case
from promptkit.cases.config import PromptAs, ShellPolicy, Toolbox
from promptkit.cases.history import EarlierMessage
from promptkit.cases.workspace import NO_FILES, Workspace
from promptkit.compose.header import Settings
from promptkit.compose.offered import listing_sha256
from promptkit.compose.prompt import Prompt
from promptkit.compose.roster import Roster
from promptkit.compose.tools import ToolFile
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.harness.function_source import FunctionSource
from promptkit.evals.harness.settings import with_seed
from promptkit.evals.harness.skills import TrialSkill
from promptkit.evals.models.endpoints import Endpoint
from promptkit.evals.models.pool import Models
from promptkit.evals.transcript import Event, Transcript
from promptkit.files.text import compact_json, sha256

Emit: TypeAlias = Callable[[Event], None]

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


UNREAD_MODEL = "the model"
"""In `not_applied`, says that a function was offered a model and never asked which."""
EXACT_BYTES = "the prompt's exact bytes"
"""In `not_applied`, says that a host altered the prompt, and gives the sha256 of what it sent."""


@attrs.frozen(kw_only=True)
class Agent:
    """A rendered prompt with its settings."""

    profile: str
    fingerprint: str
    """Of the prompt before it was rendered."""
    text: str = attrs.field(repr=False)
    """The system prompt."""
    messages: tuple[EarlierMessage, ...] = attrs.field(default=(), repr=False)
    """The prompt's later messages, if it has roles."""
    unrendered: str = ""
    """For a function, which renders it itself: what else shapes a template or its messages."""
    settings: dict[str, Any]
    tools: ToolFile = attrs.field(factory=ToolFile, repr=False)
    """The profile's `tool_schemas`."""
    skill: str | None = None
    """What a host calls the prompt, if it is a skill. The agent then only stands in for the host:
    it has no settings, and a neutral text, which a host replaces with its own system prompt."""
    digest: str = attrs.field(init=False)
    """Of all that the model is sent."""

    @digest.default
    def _digest(self) -> str:
        optional = filter(None, [self.tools.sha256, self.messages, self.unrendered])
        return sha256(json.dumps([self.text, self.settings, *optional]))


class Leeway(NamedTuple):
    """What lets today's code use every side's version of a profile."""

    variables: frozenset[str] = frozenset()
    packs: frozenset[str] = frozenset()
    """Like the variables, those of any side. A side that lacks one passes over it."""
    dropped: Mapping[str, object] = {}
    """The variables that only a past revision has, each with the run's value, if it has one."""
    versions: Mapping[str, Prompt] = {}
    """By fingerprint, those whose renders are to be compared with each other's."""


class FunctionSetup(NamedTuple):
    """The user's function that plays a trial, and what it is given."""

    source: FunctionSource
    prompt: Prompt
    values: dict[str, object]
    """For those of the prompt's variables that the run has a value for."""
    roster: Roster
    """Its side's other prompts."""
    leeway: Mapping[str, Leeway]
    """For the profile under test, and for each other one that differs between the sides."""
    may_skip_prompt: bool = False
    """Whether a trial has a verdict too if it reads only other prompts."""

    @property
    def differing(self) -> set[str]:
        return self.leeway.keys() - {self.prompt.profile}


class HostSetup(NamedTuple):
    """What else shapes a conversation when an agent host plays it."""

    version: str | None = None
    """None if the host is installed only on a cluster's workers."""
    prompt_as: PromptAs = "system"
    roster_sha256: str = ""
    """Of what the host tells the model about the subagents, whether or not it calls one."""


@attrs.frozen(kw_only=True)
class Job:
    """One trial. It can be pickled, and refers to no file of the project."""

    agent: Agent
    subagents: Mapping[str, Agent | str]
    """By the names that `task` takes, or for a function `load`. A host gets only real subagents.

    A string says why one cannot be used.
    """
    skills: Mapping[str, TrialSkill] = attrs.field(factory=dict)
    """To install, by their names. The one under test is among them, unless its side lacks it."""
    case: Case
    timeout_ms: int
    max_steps: int
    """Model calls in a turn, a subagent's included."""
    max_tokens: int
    endpoint: Endpoint
    """How far the model was looked up depends on `Needs.model`."""
    user_model: Endpoint | None = None
    """Plays the test's `user`, if it has one."""
    workspace: Workspace = NO_FILES
    shell: ShellPolicy = attrs.field(factory=ShellPolicy)
    host: HostSetup | None = None
    function: FunctionSetup | None = None
    toolbox: Toolbox = attrs.field(factory=Toolbox)
    keep_in: Path | None = None
    """Where to run the trial and leave its files, instead of in a temporary folder."""
    draw: str = ""
    """What sets this trial apart from the test's others. Empty keeps a `seed` as it is written."""

    @property
    def sent_first(self) -> tuple[EarlierMessage, ...]:
        """What the harness sends between the system prompt and the first turn. A host cannot."""
        return (*self.agent.messages, *self.case.history)

    @property
    def canned(self) -> tuple[CannedResult, ...]:
        """The test's results for tools, and then those of eval.yaml."""
        return (*self.case.tool_results, *self.toolbox.results)

    @property
    def listing_sha256(self) -> str:
        return listing_sha256({name: skill.description for name, skill in self.skills.items()})

    def subagent(self, name: str) -> Agent | str | None:
        """For a name in other letters too, and for one with a plugin's in front, as in `a:name`."""
        if name in self.subagents or self.function:
            return self.subagents.get(name)
        for wanted in (name.casefold(), name.casefold().rpartition(":")[2]):
            if alike := [other for other in self.subagents if other.casefold() == wanted]:
                return f"It may be {' or '.join(alike)}." if alike[1:] else self.subagents[alike[0]]
        return None

    def reseeded(self) -> "Job":
        """With its own `seed` wherever a prompt sets one, since a fixed one repeats a trial."""
        if not self.draw:
            return self

        def changed(agent: Agent) -> Agent:
            settings = with_seed(agent.settings, self.draw)
            return agent if settings == agent.settings else attrs.evolve(agent, settings=settings)

        agent, function = changed(self.agent), self.function
        if function and agent is not self.agent:
            settings = Settings(compact_json(agent.settings), None)
            function = function._replace(prompt=attrs.evolve(function.prompt, settings=settings))
        others = {n: a if isinstance(a, str) else changed(a) for n, a in self.subagents.items()}
        return attrs.evolve(self, agent=agent, subagents=others, function=function)


class Needs(NamedTuple):
    """What the planner has to provide for a harness's jobs."""

    model: Literal["reachable", "any provider", "optional"] = "reachable"
    """`reachable`: promptkit can call it. `any provider`: the harness's own program may know the
    provider. `optional`: it is only a name to pass on, if one is given."""
    sandbox: bool = True
    """A workspace, and a policy that confines the shell."""
    tool_schemas: bool = False
    """Whether the harness itself offers the model the tools of a profile's `tool_schemas`."""
    host: HostProgram | None = None
    """The program that plays the trials. Each job then has a `HostSetup`."""


@contextmanager
def as_users_failure() -> Iterator[None]:
    """What is raised inside says whose failure it is. Only an outage stays an outage."""
    try:
        yield
    except PromptkitError as error:
        first = error.problems[0]
        message = f"the simulated user failed: {first.message}"
        remedy = f"{first.remedy} `user_model` in eval.yaml chooses the user's model."
        raise type(error)(attrs.evolve(first, message=message, remedy=remedy)) from None


class Harness(ABC):
    """An async context manager that runs jobs, several at once."""

    needs = Needs()
    applies: frozenset[str] | None = frozenset()
    """The settings that it applies: keys, or the names of `Controls`. A run names all the others.

    One that it fails to apply in some trial, it puts into that transcript's `not_applied`.
    None says that it names them all there.
    """
    threads = 0
    """How many jobs it can run at once, if it knows that after `prepare`."""

    def __init__(self) -> None:
        self._resources = AsyncExitStack()
        """Closed when the run ends."""
        self._models = Models()
        self._resources.push_async_exit(self._models)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._resources.aclose()

    async def check_users(self, jobs: Sequence[Job]) -> None:
        """Raise if a model that is to play a user cannot be reached."""
        with as_users_failure():
            for endpoint in dict.fromkeys(job.user_model for job in jobs if job.user_model):
                await self._models.check(endpoint)

    @abstractmethod
    async def prepare(self, jobs: Sequence[Job]) -> None:
        """Raise if these jobs cannot be run at all, before any of them is."""

    @abstractmethod
    async def play(self, job: Job, emit: Emit) -> Transcript:
        """Play one of the jobs that were prepared, calling `emit` as each event completes.

        A trial that cannot be finished is a transcript with an `error`, not an exception.
        """
