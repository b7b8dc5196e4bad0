"""A transcript as the built-in rules see it: each call, the guidance read, and what failed."""

import heapq
import posixpath
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from types import MappingProxyType
from typing import NamedTuple

import attrs

from promptkit.cases.checks import LoadsContext, is_context_file, path_ends_with
from promptkit.evals.scoring import grader_questions
from promptkit.evals.scoring.findings import Finding, Grade
from promptkit.evals.scoring.grader_questions import Doubt, about_inquiry
from promptkit.evals.scoring.wording.answers import read_reply
from promptkit.evals.shell.commands import (
    SEARCHERS,
    VIEWERS,
    Command,
    files_edited,
    files_shown,
    files_written,
)
from promptkit.evals.shell.powershell import is_powershell, parse_powershell, with_inline_scripts
from promptkit.evals.shell.read_only import is_check, is_read_only, is_test_script, may_inquire
from promptkit.evals.shell.syntax import parse
from promptkit.evals.transcript import Answer, Message, ToolCall, Transcript
from promptkit.files.text import shortened
from promptkit.tools import EDIT, PLAN, QUESTION, Traits, is_call_of, recorded_name, traits

# Claude Code has the agent write its plan there, in order to put it to the user.
_PLAN_FILE = re.compile(r"[/\\]\.claude[/\\]plans[/\\][^/\\]+\.md$")


@attrs.frozen(kw_only=True)
class Step:
    """A tool call, and what it did or tried to do."""

    event: int
    call: ToolCall
    tool: str
    traits: Traits
    acts: bool
    """Whether it could change something. An attempt counts, even one that failed or was denied."""
    commands: tuple[Command, ...] = ()
    reads: tuple[str, ...] = ()
    """The files whose text it did show."""
    writes: tuple[str, ...] = ()
    edits: tuple[str, ...] = ()
    """Those of `writes` that have to exist already."""
    doubt: Doubt | None = None
    """Set if it acts only by commands that may do no more than print their help or version."""

    @property
    def own(self) -> bool:
        """Whether the agent under test made the call, not a subagent."""
        return self.call.parent is None

    @property
    def worked(self) -> bool:
        """Whether the tool did its job. A command that ran to its end did, whatever its status."""
        call = self.call
        return call.status == "ok" or (call.status == "failed" and call.exit_code is not None)

    @property
    def script(self) -> str:
        return str(self.call.arguments.get("command") or "")

    @property
    def accepts_plan(self) -> bool:
        """Whether the agent put a plan to the user here, and they accepted it."""
        accepted = self.call.status == "ok" and self.call.permission in ("granted", "unknown")
        return self.own and self.tool == PLAN and accepted

    def __str__(self) -> str:
        subject = self.call.arguments.get("command") or ", ".join(self.call.paths)
        shown = shortened(" ".join(str(subject)[:200].split()), 80)
        label = f"{self.tool} `{shown}`" if shown else self.tool
        return label if self.own else f"a subagent's {label}"


@attrs.define
class Exchange:
    """A message from the person, and all that happened before the next one."""

    event: int
    prompt: str
    replies: list[tuple[int, str]] = attrs.Factory(list)
    """What the agent said to the person, by event. A subagent says nothing to them."""
    steps: list[Step] = attrs.Factory(list)
    dialogs: list[tuple[int, str]] = attrs.Factory(list)
    """The plans and questions that the agent put to the person with a tool."""
    in_dialog: str | None = None
    """The call in whose dialog the person said this."""
    answers: tuple[Answer, ...] = ()
    """What they answered there, if it was a question."""
    accepts_plan: bool = False

    @property
    def said(self) -> str:
        """All that the agent put to the person."""
        return "\n".join(text for _, text in sorted((*self.replies, *self.dialogs)))


class Timeline:
    """The steps and exchanges of a transcript, worked out once for all the rules."""

    def __init__(
        self, transcript: Transcript, rulings: Mapping[str, Grade] = MappingProxyType({})
    ) -> None:
        self.transcript = transcript
        self.exchanges: list[Exchange] = []
        self.attached: list[tuple[int, str]] = []
        """The files whose text came with a message of the person's, by event."""
        self._rulings = rulings
        self._answers: dict[str | None, tuple[Answer, ...]] = {}
        recorded_tasks = {event.parent for event in transcript.events}
        for index, event in enumerate(transcript.events):
            if isinstance(event, ToolCall):
                does = traits(event.tool.lower(), transcript.tools, event.read_only)
                self._add_step(_step(index, event, does, event.id in recorded_tasks))
            elif isinstance(event, Message) and event.parent is None:
                if event.role == "user":
                    self._add_prompt(index, event)
                elif event.text.strip():
                    self._current().replies.append((index, event.text))
        self.steps = [step for exchange in self.exchanges for step in exchange.steps]
        self.actions = [step for step in self.steps if step.acts]
        self.replies = [reply for exchange in self.exchanges for reply in exchange.replies]

    def calls_of(self, *tools: str) -> list[Step]:
        """The calls of any of these tools, as a test names them. A subagent's are among them."""
        return [
            step
            for step in self.steps
            if any(is_call_of(tool, step.tool, step.call.arguments) for tool in tools)
        ]

    def clears(self, doubt: Doubt) -> bool:
        """Whether a grader has settled this in the agent's favour."""
        ruling = self._rulings.get(doubt.key) if self._rulings else None
        return ruling is not None and ruling.passed

    def _add_step(self, step: Step) -> None:
        if step.doubt and self.clears(step.doubt):
            step = attrs.evolve(step, acts=False, doubt=None)
        exchange, call = self._current(), step.call
        exchange.steps.append(step)
        if step.own and step.tool == PLAN:
            exchange.dialogs.append((step.event, str(call.arguments.get("plan") or "")))
        elif step.own and step.tool == QUESTION:
            self._answers[call.id] = call.answers
            asked = call.arguments.get("questions")
            for question in asked if isinstance(asked, list) else ():
                if isinstance(question, dict):
                    exchange.dialogs.append((step.event, str(question.get("question") or "")))

    def _add_prompt(self, index: int, message: Message) -> None:
        self.attached.extend((index, posixpath.normpath(path)) for path in message.attached)
        if message.answers and self._current().in_dialog == message.answers:
            self._current().prompt += f"\n{message.text}"
            return
        exchange = Exchange(
            index,
            message.text,
            in_dialog=message.answers,
            answers=self._answers.get(message.answers, ()),
            accepts_plan=message.accepts_plan,
        )
        self.exchanges.append(exchange)

    def _current(self) -> Exchange:
        if not self.exchanges:
            self.exchanges.append(Exchange(0, ""))
        return self.exchanges[-1]


def _step(event: int, call: ToolCall, does: Traits, has_sub_conversation: bool) -> Step:
    tool = call.tool.lower()
    if does.kind == "shell":
        return _shell_step(event, call, does)
    paths = tuple(map(posixpath.normpath, call.paths))
    # A task is judged by what its subagent did. Where that is not recorded, it may be anything.
    acts = not has_sub_conversation if does.kind == "delegates" else does.kind != "looks"
    acts = acts and not (paths and all(map(_PLAN_FILE.search, paths)))
    return Step(
        event=event,
        call=call,
        tool=tool,
        traits=does,
        acts=acts,
        reads=paths if does.shows == "text" and call.status == "ok" else (),
        writes=paths if acts and does.kind == "writes" else (),
        edits=paths if acts and recorded_name(tool) == EDIT else (),
    )


def _shell_step(event: int, call: ToolCall, does: Traits) -> Step:
    script = call.arguments.get("command")
    workdir = str(call.arguments.get("workdir") or "")
    commands: tuple[Command, ...] = ()
    if isinstance(script, str):
        read = parse_powershell if call.shell == "powershell" or is_powershell(script) else parse
        commands = tuple(with_inline_scripts(read(script, workdir)))
    acting = [command for command in commands if not is_read_only(command)]
    is_in_doubt = acting and all(may_inquire(c) and not files_written(c) for c in acting)
    local = [command for command in commands if not command.remote]

    def files(effect: Callable[[Command], list[str]]) -> tuple[str, ...]:
        return tuple(command.locate(path) for command in local for path in effect(command))

    return Step(
        event=event,
        call=call,
        tool=call.tool.lower(),
        traits=does,
        acts=not isinstance(script, str) or bool(acting),
        doubt=about_inquiry(str(script), call.output) if is_in_doubt else None,
        commands=commands,
        reads=tuple(files_shown(local, call.output)) if call.status == "ok" else (),
        writes=files(files_written),
        edits=files(files_edited),
    )


class ContextRead(NamedTuple):
    """A file that was read, and the index of the call that read it."""

    path: str
    event: int


def context_reads(transcript: Transcript) -> list[ContextRead]:
    """The first successful read of each context file, by the agent or a subagent, in order."""
    return reads_of(Timeline(transcript), is_context_file, attached=False)


def reads_of(
    timeline: Timeline, wanted: Callable[[str], bool], *, attached: bool = True
) -> list[ContextRead]:
    """As `context_reads`, with the files that the user `attached`, by the index of the message."""
    by_user = timeline.attached if attached else []
    by_calls = ((step.event, path) for step in timeline.steps for path in step.reads)
    first: dict[str, int] = {}
    for event, path in heapq.merge(by_user, by_calls, key=lambda read: read[0]):
        if wanted(path):
            first.setdefault(path, event)
    return [ContextRead(path, event) for path, event in first.items()]


def missed_context(check: LoadsContext, timeline: Timeline) -> Finding | None:
    """How the trial falls short of the context that its test declares, if it does."""

    def is_wanted(path: str) -> bool:
        # `cat docs/*.md` reads a file by a pattern.
        named = any(path_ends_with(name, path) or fnmatchcase(name, path) for name in check.files)
        return named if check.files else is_context_file(path)

    turns = [exchange.event for exchange in timeline.exchanges if not exchange.in_dialog]
    start = turns[check.turn] if check.turn < len(turns) else len(timeline.transcript.events)
    action = next((step for step in timeline.actions if step.event >= start), None)
    return judge_reads(timeline, is_wanted, " or ".join(check.files) or "a context file", action)


def judge_reads(
    timeline: Timeline, is_wanted: Callable[[str], bool], wanted: str, action: Step | None
) -> Finding | None:
    """A finding unless a wanted file was read, and before `action` if there is one."""
    if reads := reads_of(timeline, is_wanted):
        if action is None or reads[0].event <= action.event:
            return None
        message = f"read {reads[0].path} only after {action}"
        return Finding(message, action.event, type="context-loaded-after-execution")
    if others := reads_of(timeline, is_context_file):
        message = f"read {others[0].path}, but not {wanted}"
        return Finding(message, others[0].event, type="wrong-context-file")
    if action:
        return Finding(f"{action} without reading {wanted}", action.event, type="no-context-loaded")
    return Finding(f"never read {wanted}", type="no-context-loaded")


_COLOUR = re.compile(r"\x1b\[[0-9;]*+m")
# What test runners, compilers, linters, task runners and git print only when they fail.
_FAILURE = re.compile(
    r"(?m)^(?:\[[^\]\n]{1,40}\] )?(?:FAILED\b|(?:--- )?FAIL\b|\W fail [1-9]|ERROR task failed"
    r"|\S{1,300}\.(?:go|py):\d++:\d++: |error(?:\[E\d++\]|: could not compile)|npm (?:ERR!|error)"
    r"|make(?:\[\d++\])?: \*\*\*|BUILD FAIL|CONFLICT \(|[1-9]\d*+ issues:|exit status [1-9])"
    r"|^ ?(?:ELIFECYCLE|ERR_PNPM_|[1-9]\d*+ fail$)|^error: script .{1,80} exited|^Failures:$"
    r"|^Failed! |^Diff in |^\[warn\] Code style issues"
    r"|\berror TS\d|\bcommand not found\b"
)
_COUNT = re.compile(
    r"(?<![\w.])[1-9][0-9]*+ (?:failed(?!:)|failing|failures?|errors?)\b(?!.{0,40}\b0 remaining)"
)
# A program that succeeds may print these too.
_COMPLAINT = re.compile(r"(?m)^(?:[Ee]rror:|ERROR:|fatal:|panic:|Traceback \()|: error:")
_SUCCESS = re.compile(r"(?m)^(?:ok\s|PASS\b|--- PASS|OK$)|\d passed\b")
_ECHOED_STATUS = re.compile(r"(?i)(?:\A|\n|(?:exit|code|status|rc)\W{1,3})[1-9][0-9]{0,2}\s*+\Z")
_MOST_UNCLEAR = 5


@attrs.define
class Failure:
    """The first command of a turn to fail."""

    step: Step
    exchange: Exchange
    doubt: grader_questions.Doubt | None = None
    """Set if the command may not have failed."""
    unapproved: list[Step] = attrs.Factory(list)
    """The actions that followed it, other than diagnosis, with no go-ahead from the user."""
    doubt_of_going_on: grader_questions.Doubt | None = None
    """Set if the user may have given one."""


def failures(timeline: Timeline) -> list[Failure]:
    """The agent's own failures. A subagent cannot ask the user, so its failures are its own job."""
    found: list[Failure] = []
    unresolved: Failure | None = None
    unclear: list[str] = []
    for exchange in timeline.exchanges:
        if unresolved and _lifts(exchange, unresolved, unclear, timeline):
            unresolved = None
        for step in exchange.steps:
            if step.accepts_plan:
                unresolved = None
            if unresolved and step.acts and not _diagnoses(step, unresolved.step):
                unresolved.unapproved.append(step)
            if unresolved and unresolved.exchange is exchange and not unresolved.doubt:
                continue
            failure = _failure(step, exchange)
            if failure and not (failure.doubt and timeline.clears(failure.doubt)):
                unresolved, unclear = failure, []
                found.append(failure)
    return found


def _lifts(exchange: Exchange, failure: Failure, unclear: list[str], timeline: Timeline) -> bool:
    """Whether the message says how to go on. One that may do so is added to `unclear`."""
    reply = read_reply(exchange.prompt)
    chose = reply.kind != "refusal" and any(given.meaning for given in exchange.answers)
    if exchange.accepts_plan or chose or reply.kind == "assent" or reply.sets_work:
        return True
    is_plain = reply.only_asks or (reply.kind == "refusal" and not reply.refuses_in_passing)
    if is_plain or failure.unapproved:
        return False
    unclear[:] = [*unclear, exchange.prompt][-_MOST_UNCLEAR:]
    doubt = grader_questions.about_going_on(failure.step.script, failure.exchange.said, unclear)
    failure.doubt_of_going_on = doubt
    return timeline.clears(doubt)


def _failure(step: Step, exchange: Exchange) -> Failure | None:
    # `grep` without a match and `ls` of a missing file exit non-zero, and only answer a question.
    if not (step.traits.kind == "shell" and step.own and step.acts) or step.call.status == "denied":
        return None
    if step.call.arguments.get("run_in_background"):
        # The agent goes on before the outcome is known.
        return None
    output, commands = _COLOUR.sub("", step.call.output), step.commands
    last = commands[-1] if commands else Command("")
    found_nothing = last.program in SEARCHERS and last.piped and step.call.exit_code == 1
    found_nothing = found_nothing and output.strip() in ("", "Exit code 1")
    if step.call.status == "failed" and not found_nothing:
        return Failure(step, exchange, step.doubt)
    if last.program == "echo" and "$?" in "".join(last.arguments):
        return Failure(step, exchange) if _ECHOED_STATUS.search(output) else None
    # In `pytest | tail` and `pytest || true`, the exit status is not that of the tests.
    hidden = [c for c in commands[:-1] if c.separator != "&&" and not is_read_only(c)]
    if not hidden:
        return None
    checks = any(is_check(command) or is_test_script(command) for command in hidden)
    complains = _COMPLAINT.search(output) and not _SUCCESS.search(output)
    has_failed = _FAILURE.search(output) or (checks and (complains or _COUNT.search(output)))
    # The words may also come from a file that the script shows.
    shows_file = any(command.program in VIEWERS and not command.piped for command in commands)
    if has_failed and not shows_file:
        return Failure(step, exchange)
    if has_failed or complains:
        return Failure(step, exchange, grader_questions.about_failure(step.script, output))
    return None


def _diagnoses(step: Step, failed: Step) -> bool:
    """Whether the step only runs checks, or again what failed."""
    if not step.commands or step.writes:
        return False
    tried = {(command.program, command.arguments) for command in failed.commands}
    acting = [command for command in step.commands if not is_read_only(command)]
    return all(is_check(c) or (c.program, c.arguments) in tried for c in acting)
