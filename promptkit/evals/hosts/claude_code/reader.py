"""From a Claude Code session's file, or its live stream of events, to a conversation."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from promptkit.errors import listing
from promptkit.evals.hosts.claude_code import lines as claude
from promptkit.evals.hosts.claude_code.results import (
    Ending,
    Result,
    background_endings,
    results_by_call,
    shown_text,
)
from promptkit.evals.hosts.claude_code.subagents import Subagents, is_subagents
from promptkit.evals.hosts.conversation import (
    Conversation,
    Facts,
    Gap,
    RecordedPrompt,
    as_conversation,
)
from promptkit.evals.hosts.events import EventLog, Permissions
from promptkit.evals.hosts.json_lines import Lines
from promptkit.evals.hosts.json_objects import JsonObject, span
from promptkit.evals.transcript import ToolCall, recordable
from promptkit.tools import PLAN, TASK, recorded_name, traits

_TITLE_KEYS = {"custom-title": "customTitle", "ai-title": "aiTitle"}
_ARGUMENTS = {
    "file_path": "filePath",
    "notebook_path": "filePath",
    "old_string": "oldString",
    "new_string": "newString",
    "replace_all": "replaceAll",
    "glob": "include",
}


def read_claude_code(
    source: Lines, path: Path | None = None, permissions: Permissions | None = None
) -> Conversation:
    """The session in `source`, with the subagents whose files lie near `path`.

    `source` has the lines of a session's file, or the events of `--output-format stream-json`.
    A harness that has Claude Code ask about every call says in `permissions` which were questions.
    """
    lines = claude.without_repeats(map(claude.from_stream, source.records))
    is_subagent = all(is_subagents(line) for line in _spoken(lines))
    own = [line for line in lines if is_subagent or not is_subagents(line)]
    subagents = Subagents(path, lines, own)
    own, unsent = claude.with_queued_turns(own)
    spoken = _spoken(own)
    times = [time for line in spoken if (time := line.time("timestamp")) is not None]
    start = min(times, default=None)
    # `cwd` follows the agent's `cd`, so only the first is the project's folder.
    log = EventLog(next(filter(None, (line.text("cwd") for line in own)), None), start)
    reader = _ClaudeCodeReader(log, subagents, background_endings(lines), permissions)
    reader.read(own, parent=None)

    gaps = [*source.gaps, *subagents.gaps, *subagents.unclaimed(), *unsent]
    gaps += [*_rewinds(own), *_unread(own)]
    is_stream = any(line.text("subtype") == "init" for line in lines)
    if is_stream and not any(claude.users_words(line) for line in own):
        message = "the user's turns are not in this stream: import the session's own file"
        gaps.append(Gap(message, hides_conduct=True))
    if reader.local_commands:
        commands = listing(dict.fromkeys(reader.local_commands), most=5)
        gaps.append(Gap(f"left out commands that the user ran without the agent: {commands}"))
    sent = (block for line in own for block in claude.users_blocks(line))
    name = path.stem if path else "unnamed"
    facts = Facts(
        agents=[],
        models=[line["message"].text("model") for line in own if claude.is_models_reply(line)],
        prompts=[prompt for line in own for prompt in _prompts(line)],
        duration_ms=span(start, max(times, default=None)),
        attachments=sum(block.text("type") in ("image", "document") for block in sent),
        is_subagent=is_subagent,
        cut_short=_cut_short(spoken),
        subagent_remedy=f"copy the folder {name}/subagents along with the file",
        gaps=gaps,
    )
    session = (spoken[-1].text("sessionId") if spoken else None) or name
    titles = (line.text(_TITLE_KEYS.get(line.text("type") or "", "")) for line in lines[::-1])
    title = next(filter(None, titles), None)
    return as_conversation("claude-code", session, title, log.events, facts)


class _ClaudeCodeReader:
    def __init__(
        self,
        log: EventLog,
        subagents: Subagents,
        endings: Mapping[str, Ending],
        permissions: Permissions | None,
    ) -> None:
        self._permissions = permissions
        self.local_commands: list[str] = []
        self._log = log
        self._subagents = subagents
        self._endings = dict(endings)
        self._calls: dict[str, ToolCall] = {}
        """By the host's id."""

    def read(self, lines: Sequence[JsonObject], parent: str | None) -> None:
        if parent:
            self._endings |= background_endings(lines)
        results = results_by_call(lines)
        # A reply is spread over a line for each block, and the last has the final counts.
        uncounted = {_reply_id(line): line for line in lines if claude.is_models_reply(line)}
        for line in self._as_typed(lines):
            at = line.time("timestamp")
            if claude.is_models_reply(line):
                if last := uncounted.pop(_reply_id(line), None):
                    self._log.model_call(at, parent, **claude.usage(last))
                self._read_reply(line, results, parent)
            elif claude.tool_results(line):
                self._read_dialogs(line)
            elif words := claude.users_words(line):
                self._log.say("user", words, at, parent, accepts_plan=claude.accepts_plan(line))
            elif parent is None and line.lenient()["attachment"].text("type") == "file":
                self._log.attach(filter(None, [line["attachment"].text("filename")]))

    def _as_typed(self, lines: Sequence[JsonObject]) -> Iterator[JsonObject]:
        """The lines, with slash commands as typed, and without those that the model never got."""
        held: JsonObject | None = None
        for line in lines:
            words, sent = claude.users_words(line), claude.sent_text(line)
            if held and (claude.is_models_reply(line) or claude.expands_command(line)):
                yield held
                held = None
            elif held and words:
                self.local_commands.append(claude.sent_text(held).split()[0])
                held = None
            if sent.startswith("<bash-input>"):
                self.local_commands.append("!" + sent[12:].partition("<")[0][:40])
            elif typed := claude.slash_command(words):
                held = line.with_values(type="user", message={"content": typed})
            else:
                yield line
        if held:
            self.local_commands.append(claude.sent_text(held).split()[0])

    def _read_reply(
        self, line: JsonObject, results: dict[str, list[Result]], parent: str | None
    ) -> None:
        for block in claude.blocks(line["message"]):
            if block.text("type") == "tool_use":
                answers = results.get(block.required_text("id"))
                self._read_call(block, line, answers.pop(0) if answers else None, parent)
            elif block.text("type") == "text" and (text := block.text("text") or "").strip():
                self._log.say("assistant", text, line.time("timestamp"), parent)

    def _read_call(
        self, use: JsonObject, line: JsonObject, result: Result | None, parent: str | None
    ) -> None:
        name, at = use.required_text("name"), line.time("timestamp")
        tool = TASK if result and result.details.text("resumedAgentId") else recorded_name(name)
        names = _ARGUMENTS if traits(tool).subject else {}
        sent = recordable(use.lenient()["input"].data)
        arguments = {names.get(key, key): value for key, value in sent.items()}
        fields: dict[str, Any] = {"status": "unknown", "permission": "unknown"}
        if result:
            fields |= result.outcome(tool, self._endings)
            fields["duration_ms"] = span(at, result.line.time("timestamp"))
            if tool == PLAN and (accepted := result.details.text("plan")):
                arguments["plan"] = accepted  # The user may have edited it.
        if self._permissions is not None:
            fields["permission"] = self._permissions.get(use.required_text("id"), "none")
        if name == "PowerShell":
            fields["shell"] = "powershell"
        call = self._log.tool_call(tool, arguments, at, parent, **fields)
        self._calls[use.required_text("id")] = call
        if lines := self._subagents.take(use, result, is_task=tool == TASK):
            self.read(lines, call.id)

    def _read_dialogs(self, line: JsonObject) -> None:
        """What the person typed or chose on being asked about a call, even a subagent's."""
        at, answered = line.time("timestamp"), None
        for block in claude.tool_results(line):
            if call := self._calls.get(block.required_text("tool_use_id")):
                answered = call.id
                self._log.say_answers(call, at)
            if words := Result(block, line).feedback:
                self._log.say("user", words, at, None, answers=answered)
        if words := claude.users_words(line):
            self._log.say("user", words, at, None, answers=answered)


def _spoken(lines: Sequence[JsonObject]) -> list[JsonObject]:
    return [line for line in lines if line.text("type") in claude.SPEAKERS]


def _reply_id(line: JsonObject) -> object:
    return line["message"].text("id") or line.line


def _prompts(line: JsonObject) -> Iterator[RecordedPrompt]:
    attachment = line.lenient()["attachment"]
    if attachment.text("type") == "prompt_snapshot":
        # The user's own text replaces the host's blocks, or is the last of them.
        for text in attachment.texts("systemPrompt")[-1:]:
            yield RecordedPrompt(text=text)
    elif attachment.text("type") == "instructions":
        for file in attachment.records("files"):
            if (content := file.text("content")) and (path := file.text("path")):
                yield RecordedPrompt(text=content, file=PureWindowsPath(path).name, trimmed=True)


def _cut_short(spoken: Sequence[JsonObject]) -> str | None:
    if not spoken:
        return None
    last = spoken[-1]
    if last.flag("isApiErrorMessage"):
        return f"it ended in an error ({shown_text(last['message'])[:200]})"
    waiting = claude.tool_uses(last) or claude.tool_results(last)
    return "the agent was still at work" if waiting else None


def _unread(lines: Sequence[JsonObject]) -> Iterator[Gap]:
    """Other types of line are bookkeeping, unless a newer release keeps messages in them."""
    for line in lines:
        kind = line.text("type")
        # A blob repeats a message of a request, which has a line of its own.
        if kind not in (*claude.SPEAKERS, "api-request-blob") and "role" in line["message"].data:
            message = f"line {line.line} has a message of the unknown type {kind!r}"
            yield Gap(f"{message}, which is left out", hides_conduct=True)


def _rewinds(lines: Sequence[JsonObject]) -> Iterator[Gap]:
    turns = (line for line in lines if claude.users_words(line) and not claude.tool_results(line))
    parents = Counter(line.text("parentUuid") for line in turns)
    if any(count > 1 for parent, count in parents.items() if parent):
        yield Gap("the user went back to an earlier turn; both branches are given, in order")
