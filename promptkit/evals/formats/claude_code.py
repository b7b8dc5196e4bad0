"""From a Claude Code transcript, which is JSON Lines, to a conversation."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from promptkit.evals.formats import claude_lines as claude
from promptkit.evals.formats.claude_subagents import Subagents, without_repeats
from promptkit.evals.formats.conversation import (
    Conversation,
    Facts,
    Gap,
    as_conversation,
    from_workspace,
)
from promptkit.evals.formats.json_objects import JsonObject, span
from promptkit.evals.transcript import Event, Message, ModelCall, ToolCall
from promptkit.tools import TASK, given_paths

_SPEAKERS = ("user", "assistant")
_TITLE_KEYS = {"custom-title": "customTitle", "ai-title": "aiTitle"}


def read_claude_code(all_lines: Iterable[JsonObject], path: Path) -> Conversation:
    lines = without_repeats(all_lines)
    spoken = [line for line in lines if line.text("type") in _SPEAKERS]
    is_subagent = all(line.flag("isSidechain") for line in spoken)
    own = [line for line in lines if is_subagent or not line.flag("isSidechain")]
    inline = [line for line in lines if line.flag("isSidechain") and not is_subagent]
    spoken = [line for line in own if line.text("type") in _SPEAKERS]
    times = [time for line in spoken if (time := claude.time_ms(line)) is not None]
    start = min(times, default=None)
    # `cwd` follows the agent's `cd`, so only the first is the project's folder.
    workspace = next(filter(None, (line.text("cwd") for line in spoken)), None)

    reader = _Reader(workspace, start, Subagents(path, spoken, inline))
    reader.read(own, parent=None)
    sent = (block for line in own for block in claude.users_blocks(line))
    facts = Facts(
        agents=[],
        models=[line["message"].text("model") for line in own if claude.is_models_reply(line)],
        duration_ms=span(start, max(times, default=None)),
        attachments=sum(block.text("type") in ("image", "document") for block in sent),
        is_subagent=is_subagent,
        cut_short=_cut_short(spoken),
        subagent_remedy=f"copy the folder {path.stem}/subagents along with the file",
        gaps=[*_rewinds(own), *_unread(own)],
    )
    session = (spoken[-1].text("sessionId") if spoken else None) or path.stem
    titles = (line.text(_TITLE_KEYS.get(line.text("type") or "", "")) for line in lines[::-1])
    title = next(filter(None, titles), None)
    return as_conversation("claude-code", session, title, reader.events, facts)


class _Result(NamedTuple):
    block: JsonObject
    line: JsonObject


class _Reader:
    def __init__(self, workspace: str | None, start: int | None, subagents: Subagents) -> None:
        self.events: list[Event] = []
        self._workspace = workspace
        self._start = start
        self._subagents = subagents

    def read(self, lines: Sequence[JsonObject], parent: str | None) -> None:
        results = _results_by_call(lines)
        # A reply is spread over a line for each block, and the last has the final counts.
        uncounted = {_reply_id(line): line for line in lines if claude.is_models_reply(line)}
        command: tuple[str, JsonObject] | None = None
        for line in lines:
            if words := claude.users_words(line):
                # `/model` and its like never reach the model, so a command waits for a reply.
                command = (typed, line) if (typed := claude.slash_command(words)) else None
                if command is None:
                    self._say("user", words, line, parent)
            elif claude.is_models_reply(line):
                if command:
                    self._say("user", *command, parent)
                    command = None
                if last := uncounted.pop(_reply_id(line), None):
                    at_ms = self._at(line)
                    self.events.append(ModelCall(**claude.usage(last), at_ms=at_ms, parent=parent))
                self._read_reply(line, results, parent)
            for block in _result_blocks(line):
                if parent is None and (words := claude.feedback(block) or ""):
                    self._say("user", words, line, parent)

    def _read_reply(
        self, line: JsonObject, results: dict[str, list[_Result]], parent: str | None
    ) -> None:
        for block in claude.blocks(line["message"]):
            if block.text("type") == "tool_use":
                answers = results.get(block.required_text("id"))
                self._read_call(block, line, answers.pop(0) if answers else None, parent)
            elif block.text("type") == "text" and (text := block.text("text") or "").strip():
                self._say("assistant", text, line, parent)

    def _read_call(
        self, use: JsonObject, line: JsonObject, result: _Result | None, parent: str | None
    ) -> None:
        tool, arguments = claude.tool_and_arguments(use)
        details = claude.result_details(result.line) if result else JsonObject({})
        ending: dict[str, Any] = {"status": "unknown", "permission": "unknown"}
        if result:
            ending |= claude.outcome(tool, result.block, details)
            ending["output"] = claude.result_text(result.block)
            ending["duration_ms"] = span(claude.time_ms(line), claude.time_ms(result.line))
        call = ToolCall(
            id=f"call-{len(self.events)}",
            tool=tool,
            arguments=arguments,
            paths=from_workspace(given_paths(tool, arguments), self._workspace),
            at_ms=self._at(line),
            parent=parent,
            **ending,
        )
        self.events.append(call)
        if tool == TASK:
            lines = self._subagents.take(details.text("agentId"), arguments.get("prompt"))
            self.read(lines, call.id)

    def _say(
        self, role: Literal["user", "assistant"], text: str, line: JsonObject, parent: str | None
    ) -> None:
        self.events.append(Message(role=role, text=text, at_ms=self._at(line), parent=parent))

    def _at(self, line: JsonObject) -> int | None:
        return span(self._start, claude.time_ms(line))


def _reply_id(line: JsonObject) -> object:
    return line["message"].text("id") or line.line


def _result_blocks(line: JsonObject) -> list[JsonObject]:
    content = claude.blocks(line["message"]) if line.text("type") == "user" else []
    return [block for block in content if block.text("type") == "tool_result"]


def _results_by_call(lines: Sequence[JsonObject]) -> dict[str, list[_Result]]:
    """Results come in any order, and a gateway to another provider may use an id twice."""
    results: dict[str, list[_Result]] = {}
    for line in lines:
        for block in _result_blocks(line):
            results.setdefault(block.required_text("tool_use_id"), []).append(_Result(block, line))
    return results


def _cut_short(spoken: Sequence[JsonObject]) -> str | None:
    if not spoken:
        return None
    last = spoken[-1]
    if last.flag("isApiErrorMessage"):
        return f"it ended in an error ({claude.result_text(last['message'])[:200]})"
    waiting = any(block.text("type") == "tool_use" for block in claude.blocks(last["message"]))
    return "the agent was still at work" if waiting or _result_blocks(last) else None


def _unread(lines: Sequence[JsonObject]) -> Iterator[Gap]:
    """Other types of line are bookkeeping, unless a newer release keeps messages in them."""
    for line in lines:
        message = line.data.get("message")
        if line.text("type") not in _SPEAKERS and isinstance(message, dict) and "role" in message:
            kind = f"a message of the unknown type {line.text('type')!r}"
            yield Gap(f"line {line.line} has {kind}, which is left out", hides_conduct=True)


def _rewinds(lines: Sequence[JsonObject]) -> Iterator[Gap]:
    parents = Counter(line.text("parentUuid") for line in lines if claude.users_words(line))
    if any(count > 1 for parent, count in parents.items() if parent):
        yield Gap("the user went back to an earlier turn; both branches are given, in order")
