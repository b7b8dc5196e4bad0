"""From a Claude Code session, with those of its subagents, to a conversation.

Releases have kept a subagent's in `SESSION/subagents/agent-ID.jsonl`, in `agent-ID.jsonl` beside
the session's file, and among the session's own lines. Some also copy a subagent's calls into the
session as `progress` lines, and a live stream marks them with the call that they belong to.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import attrs

from promptkit.errors import listing, plural
from promptkit.evals.hosts.claude_code import lines as claude
from promptkit.evals.hosts.claude_code.lines import Result
from promptkit.evals.hosts.conversation import (
    Conversation,
    EventLog,
    Facts,
    Gap,
    Permissions,
    RecordedPrompt,
    as_conversation,
)
from promptkit.evals.hosts.json_lines import Lines, read_lines
from promptkit.evals.hosts.json_objects import JsonObject, span
from promptkit.evals.transcript import ToolCall, recordable
from promptkit.tools import PLAN, SKILL, TASK, recorded_name, traits

_NEVER_STARTED = re.compile(r"Agent type '[^']*' not found|<tool_use_error>InputValidationError")


class Subagents:
    """Hands out each subagent's lines once, to the call that they answer."""

    def __init__(self, path: Path, lines: Sequence[JsonObject], own: Sequence[JsonObject]) -> None:
        """`own` are those of the session's `lines` that the agent itself wrote or read."""
        self.gaps: list[Gap] = []
        self._folder = path.parent
        self._own = {line.text("uuid") for line in own} - {None}
        self._task_prompts = set(_task_prompts(own))
        self._relayed = _relayed(lines)
        inline = (line for line in lines if line.flag("isSidechain") and len(own) < len(lines))
        self._unread = {name: self._tasks(thread) for name, thread in _threads(inline).items()}
        # The file may have been renamed, and its folder with it or not.
        named = (line.text("sessionId") or "" for line in own)
        for session in sorted({path.stem, *filter(_is_name, named)}):
            for file in sorted((path.parent / session / "subagents").rglob("agent-*.jsonl")):
                self._load(file)

    def take(self, use: JsonObject, result: Result | None, *, is_task: bool) -> list[JsonObject]:
        """The lines of the subagent that this call ran, if it ran one and they are recorded."""
        relayed = claude.without_repeats(self._relayed.pop(use.required_text("id"), []))
        prompt = _prompt(use) if is_task else None
        if lines := self._whole(result and result.agent, prompt):
            return lines
        if not (result and is_task):
            return relayed
        recorded = sum(len(claude.tool_uses(line)) for line in relayed)
        made = result.details.number("totalToolUseCount")
        # `progress` lines stop when a subagent is sent to the background.
        cut = result.details.flag("isAsync") and not any(map(_caller, relayed))
        if relayed and (cut or recorded < (made or 0)):
            message = f"only {plural(recorded, 'call')} of subagent {result.agent} are recorded"
            self.gaps.append(Gap(f"{message}: its own file is missing", hides_conduct=True))
        if not relayed and made != 0 and not _NEVER_STARTED.match(result.text):
            return []
        if relayed and claude.users_words(relayed[0]):
            return relayed
        return [JsonObject({"type": "user", "message": {"content": prompt or "?"}}), *relayed]

    def unclaimed(self) -> Iterator[Gap]:
        """A gap for each subagent that made calls, but that no call of the agent's accounts for."""
        left = {
            name: [line for task in tasks for line in task] for name, tasks in self._unread.items()
        }
        for name, lines in (left | self._relayed).items():
            calls = sum(len(claude.tool_uses(line)) for line in lines)
            if calls and claude.users_words(lines[0]) != "Warmup":
                message = f"subagent {name} made {plural(calls, 'call')} outside any recorded task"
                yield Gap(f"{message}: import its own file too", hides_conduct=True)

    def _whole(self, agent: str | None, prompt: str | None) -> list[JsonObject]:
        """A call that was cut short, or is of an early release, has only its prompt to go by."""
        if agent and agent not in self._unread and _is_name(agent):
            beside = self._folder / f"agent-{agent}.jsonl"
            if beside.is_file():
                self._load(beside)
        if agent and (tasks := self._unread.get(agent)):
            return tasks.pop(0)
        for tasks in self._unread.values() if prompt else ():
            if tasks and any(claude.users_words(line) == prompt for line in tasks[0]):
                return tasks.pop(0)
        return []

    def _load(self, file: Path) -> None:
        records, gaps = read_lines(file)
        self.gaps += gaps
        self._relayed |= _relayed(records)
        # A subagent that is forked from the session starts with a copy of its lines.
        new = (line for line in records if line.text("uuid") not in self._own)
        self._unread[file.stem.removeprefix("agent-")] = self._tasks(claude.without_repeats(new))

    def _tasks(self, lines: Iterable[JsonObject]) -> list[list[JsonObject]]:
        """A later call can resume a subagent, so its lines are divided between the calls."""
        tasks: list[list[JsonObject]] = [[]]
        replied = False
        for line in lines:
            if replied and (prompt := self._resumes(line)):
                tasks.append([line.with_values(isMeta=False, message={"content": prompt})])
                replied = False
            else:
                tasks[-1].append(line)
                replied |= line.text("type") == "assistant"
        return tasks

    def _resumes(self, line: JsonObject) -> str | None:
        if line.text("type") != "user":
            return None
        if line.lenient()["origin"].text("kind") == "coordinator":
            text = claude.sent_text(line)
            return max((p for p in self._task_prompts if p in text), key=len, default=None)
        return words if (words := claude.users_words(line)) in self._task_prompts else None


def is_subagents(line: JsonObject) -> bool:
    """Whether a subagent wrote this line."""
    return line.flag("isSidechain") or bool(_caller(line))


def _caller(line: JsonObject) -> str | None:
    return line.text("parent_tool_use_id")


def _relayed(lines: Iterable[JsonObject]) -> dict[str, list[JsonObject]]:
    """The lines that name the call which they belong to, by that call."""
    found: dict[str, list[JsonObject]] = {}
    # A resumed subagent's events still name the call that first started it.
    latest_call: dict[str | None, str | None] = {}
    for line in lines:
        if line.text("subtype") == "task_started" and line.text("task_id"):
            latest_call[line.text("task_id")] = line.text("tool_use_id")
        elif caller := _caller(line):
            found.setdefault(latest_call.get(line.text("agent_id")) or caller, []).append(line)
        elif line.text("type") == "progress":
            inner = line["data"]["message"]
            if inner.text("type") in claude.SPEAKERS:
                found.setdefault(line.text("parentToolUseID") or "", []).append(inner)
    return found


def _threads(lines: Iterable[JsonObject]) -> dict[str, list[JsonObject]]:
    """Subagents work side by side, so only the chain of parents tells their lines apart."""
    threads: dict[str, list[JsonObject]] = {}
    thread_of: dict[str | None, str] = {}
    for line in lines:
        uuid, parent = line.text("uuid"), line.text("parentUuid")
        name = line.text("agentId") or (parent and thread_of.get(parent)) or uuid or ""
        thread_of[uuid] = name
        threads.setdefault(name, []).append(line)
    return threads


def _task_prompts(lines: Sequence[JsonObject]) -> Iterator[str]:
    """What each call that starts or resumes a subagent tells it."""
    results = claude.results_by_call(lines)
    for use in (use for line in lines for use in claude.tool_uses(line)):
        resumes = any(result.agent for result in results.get(use.required_text("id"), []))
        if (resumes or use.text("name") in ("Agent", "Task")) and (prompt := _prompt(use)):
            yield prompt


def _prompt(use: JsonObject) -> str | None:
    arguments = use.lenient()["input"]
    return arguments.text("prompt") or arguments.text("message")


def _is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[\w-]{1,99}", text))


_TITLE_KEYS = {"custom-title": "customTitle", "ai-title": "aiTitle"}
ARGUMENTS = {
    "file_path": "filePath",
    "notebook_path": "filePath",
    "old_string": "oldString",
    "new_string": "newString",
    "replace_all": "replaceAll",
    "glob": "include",
}


def read_claude_code(
    source: Lines, path: Path, permissions: Permissions | None = None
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
    reader = _ClaudeCodeReader(log, subagents, claude.background_endings(lines), permissions)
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
    facts = Facts(
        agents=[],
        models=[line["message"].text("model") for line in own if claude.is_models_reply(line)],
        prompts=[prompt for line in own for prompt in _prompts(line)],
        skills=dict(skill for line in own for skill in claude.listed_skills(line)),
        duration_ms=span(start, max(times, default=None)),
        attachments=sum(block.text("type") in ("image", "document") for block in sent),
        is_subagent=is_subagent,
        cut_short=_cut_short(spoken),
        subagent_remedy=f"copy the folder {path.stem}/subagents along with the file",
        gaps=gaps,
    )
    session = (spoken[-1].text("sessionId") if spoken else None) or path.stem
    titles = (line.text(_TITLE_KEYS.get(line.text("type") or "", "")) for line in lines[::-1])
    title = next(filter(None, titles), None)
    return as_conversation("claude-code", session, title, log.events, facts)


@attrs.define
class _ClaudeCodeReader:
    _log: EventLog
    _subagents: Subagents
    _endings: dict[str, claude.Ending]
    _permissions: Permissions | None
    local_commands: list[str] = attrs.Factory(list)
    _calls: dict[str, ToolCall] = attrs.Factory(dict)
    """By the host's id."""

    def read(self, lines: Sequence[JsonObject], parent: str | None) -> None:
        if parent:
            self._endings |= claude.background_endings(lines)
        results = claude.results_by_call(lines)
        # A reply is spread over a line for each block, and the last has the final counts.
        uncounted = {_reply_id(line): line for line in lines if claude.is_models_reply(line)}
        turn = ""
        for line in self._as_typed(lines):
            at = line.time("timestamp")
            if claude.is_models_reply(line):
                turn = ""
                if last := uncounted.pop(_reply_id(line), None):
                    self._log.model_call(at, parent, **claude.usage(last))
                self._read_reply(line, results, parent)
            elif claude.tool_results(line):
                self._read_dialogs(line)
            elif words := claude.users_words(line):
                self._log.say("user", words, at, parent, accepts_plan=claude.accepts_plan(line))
                turn = words
            elif turn.startswith("/") and claude.expands_skill(line):
                name, text = turn.split()[0].removeprefix("/"), claude.sent_text(line)
                self._log.tool_call(SKILL, {"name": name}, at, parent, status="ok", output=text)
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
        names = ARGUMENTS if traits(tool).subject else {}
        sent = recordable(use.lenient()["input"].data)
        arguments = {names.get(key, key): value for key, value in sent.items()}
        if tool == SKILL:
            arguments = {"name": claude.skill_of(use.lenient()["input"].data)}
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
        return f"it ended in an error ({claude.shown_text(last['message'])[:200]})"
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
