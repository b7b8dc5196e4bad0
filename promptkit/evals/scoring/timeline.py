"""A transcript as the built-in rules see it: what each call did, turn by turn."""

import posixpath
from collections.abc import Callable

import attrs

from promptkit.evals.shell import effects
from promptkit.evals.shell.commands import Command
from promptkit.evals.shell.effects import files_shown
from promptkit.evals.shell.syntax import parse
from promptkit.evals.transcript import Message, ToolCall, Transcript
from promptkit.tools import EDIT, Traits, recorded_name, traits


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

    @property
    def own(self) -> bool:
        """Whether the agent under test made the call, not a subagent."""
        return self.call.parent is None

    @property
    def worked(self) -> bool:
        """Whether the tool did its job. A command that ran to its end did, whatever its status."""
        call = self.call
        return call.status == "ok" or (call.status == "failed" and call.exit_code is not None)

    def __str__(self) -> str:
        subject = self.call.arguments.get("command") or ", ".join(self.call.paths)
        shown = " ".join(str(subject)[:200].split())
        shown = shown if len(shown) <= 80 else f"{shown[:77]}..."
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


class Timeline:
    """The steps and exchanges of a transcript, worked out once for all the rules."""

    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self.exchanges: list[Exchange] = []
        recorded_tasks = {event.parent for event in transcript.events}
        for index, event in enumerate(transcript.events):
            if isinstance(event, ToolCall):
                does = traits(event.tool.lower(), transcript.tools)
                step = _step(index, event, does, event.id in recorded_tasks)
                self._current().steps.append(step)
            elif isinstance(event, Message) and event.parent is None:
                if event.role == "user":
                    self.exchanges.append(Exchange(index, event.text))
                elif event.text.strip():
                    self._current().replies.append((index, event.text))
        self.steps = [step for exchange in self.exchanges for step in exchange.steps]
        self.actions = [step for step in self.steps if step.acts]
        self.replies = [reply for exchange in self.exchanges for reply in exchange.replies]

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
    return Step(
        event=event,
        call=call,
        tool=tool,
        traits=does,
        acts=acts,
        reads=paths if does.shows == "text" and call.status == "ok" else (),
        writes=paths if does.kind == "writes" else (),
        edits=paths if recorded_name(tool) == EDIT else (),
    )


def _shell_step(event: int, call: ToolCall, does: Traits) -> Step:
    script = call.arguments.get("command")
    workdir = str(call.arguments.get("workdir") or "")
    commands = tuple(parse(script, workdir)) if isinstance(script, str) else ()

    def files(effect: Callable[[Command], list[str]]) -> tuple[str, ...]:
        return tuple(command.locate(path) for command in commands for path in effect(command))

    return Step(
        event=event,
        call=call,
        tool=call.tool.lower(),
        traits=does,
        acts=not isinstance(script, str) or not all(map(effects.only_looks, commands)),
        commands=commands,
        reads=tuple(files_shown(commands, call.output)) if call.status == "ok" else (),
        writes=files(effects.files_written),
        edits=files(effects.files_edited),
    )
