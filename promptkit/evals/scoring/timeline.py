"""A transcript as the built-in rules see it: what each call did, turn by turn."""

import posixpath
import re
from collections.abc import Callable, Mapping
from types import MappingProxyType

import attrs

from promptkit.evals.scoring.doubts import Doubt, about_inquiry
from promptkit.evals.scoring.findings import Grade
from promptkit.evals.shell.commands import Command
from promptkit.evals.shell.inquiries import may_inquire
from promptkit.evals.shell.looking import is_read_only
from promptkit.evals.shell.paths import files_edited, files_shown, files_written
from promptkit.evals.shell.powershell import is_powershell, parse_powershell, with_inline_scripts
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
