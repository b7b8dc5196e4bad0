"""Finding the conversation of each subagent in a Claude Code session.

Releases have kept them in three places: `SESSION/subagents/agent-ID.jsonl`, `agent-ID.jsonl`
beside the session's file, and among the session's own lines.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from promptkit.evals.formats.claude_lines import blocks, users_words
from promptkit.evals.formats.json_objects import JsonObject, parse_json_lines, source_text


class Subagents:
    """Hands out each subagent's lines once, to the call that they answer."""

    def __init__(self, path: Path, own: Sequence[JsonObject], inline: Sequence[JsonObject]) -> None:
        self._folder = path.parent
        uses = (block for line in own for block in _reply_blocks(line))
        self._prompts = {str(use["input"].data.get("prompt")) for use in uses if _is_task(use)}
        self._unread = {name: self._tasks(lines) for name, lines in _threads(inline).items()}
        # The file may have been renamed, and its folder with it or not.
        sessions = {path.stem, *filter(None, (line.text("sessionId") for line in own[-1:]))}
        for session in sorted(sessions):
            for file in sorted((path.parent / session / "subagents").glob("agent-*.jsonl")):
                self._load(file)

    def take(self, agent_id: str | None, prompt: object) -> list[JsonObject]:
        """A call that was cut short, or is of an early release, has only its prompt to go by."""
        if agent_id and agent_id not in self._unread and re.fullmatch(r"[\w-]{1,99}", agent_id):
            beside = self._folder / f"agent-{agent_id}.jsonl"
            if beside.is_file():
                self._load(beside)
        if agent_id and (tasks := self._unread.get(agent_id)):
            return tasks.pop(0)
        for tasks in self._unread.values():
            if tasks and any(users_words(line) == prompt for line in tasks[0] if prompt):
                return tasks.pop(0)
        return []

    def _load(self, file: Path) -> None:
        lines = without_repeats(parse_json_lines(source_text(file), str(file)))
        self._unread[file.stem.removeprefix("agent-")] = self._tasks(lines)

    def _tasks(self, lines: Iterable[JsonObject]) -> list[list[JsonObject]]:
        """A later call can resume a subagent, so its lines are divided between the calls."""
        tasks: list[list[JsonObject]] = [[]]
        for line in lines:
            if users_words(line) in self._prompts and any(map(_reply_blocks, tasks[-1])):
                tasks.append([])
            tasks[-1].append(line)
        return tasks


def without_repeats(lines: Iterable[JsonObject]) -> list[JsonObject]:
    """A session that is resumed may write its earlier lines again."""
    kept: dict[object, JsonObject] = {}
    for number, line in enumerate(lines):
        kept.setdefault(line.text("uuid") or number, line)
    return list(kept.values())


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


def _reply_blocks(line: JsonObject) -> list[JsonObject]:
    return blocks(line["message"]) if line.text("type") == "assistant" else []


def _is_task(block: JsonObject) -> bool:
    return block.text("name") in ("Agent", "Task") and isinstance(block.data.get("input"), dict)
