"""Finding the conversation of each subagent in a Claude Code session.

Releases have kept them in `SESSION/subagents/agent-ID.jsonl`, in `agent-ID.jsonl` beside the
session's file, and among the session's own lines. Some also copy a subagent's calls into the
session as `progress` lines, and a live stream marks them with the call that they belong to.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from promptkit.errors import plural
from promptkit.evals.hosts.claude_code import lines as claude
from promptkit.evals.hosts.claude_code.results import Result, results_by_call
from promptkit.evals.hosts.conversation import Gap
from promptkit.evals.hosts.json_lines import read_lines
from promptkit.evals.hosts.json_objects import JsonObject

_NEVER_STARTED = re.compile(r"Agent type '[^']*' not found|<tool_use_error>InputValidationError")


class Subagents:
    """Hands out each subagent's lines once, to the call that they answer."""

    def __init__(
        self, path: Path | None, lines: Sequence[JsonObject], own: Sequence[JsonObject]
    ) -> None:
        """`own` are those of the session's `lines` that the agent itself wrote or read."""
        self.gaps: list[Gap] = []
        self._folder = path and path.parent
        self._own = {line.text("uuid") for line in own} - {None}
        self._task_prompts = set(_task_prompts(own))
        self._relayed = _relayed(lines)
        inline = (line for line in lines if line.flag("isSidechain") and len(own) < len(lines))
        self._unread = {name: self._tasks(thread) for name, thread in _threads(inline).items()}
        if path:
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
        if self._folder and agent and agent not in self._unread and _is_name(agent):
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
    results = results_by_call(lines)
    for use in (use for line in lines for use in claude.tool_uses(line)):
        resumes = any(result.agent for result in results.get(use.required_text("id"), []))
        if (resumes or use.text("name") in ("Agent", "Task")) and (prompt := _prompt(use)):
            yield prompt


def _prompt(use: JsonObject) -> str | None:
    arguments = use.lenient()["input"]
    return arguments.text("prompt") or arguments.text("message")


def _is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[\w-]{1,99}", text))
