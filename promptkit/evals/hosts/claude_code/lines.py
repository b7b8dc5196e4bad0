"""The lines of a Claude Code session: which belong to it, and what each says was said or done."""

import html
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from promptkit.evals.hosts.conversation import Gap, read_answer
from promptkit.evals.hosts.json_objects import JsonObject, joined_text
from promptkit.tools import BASH, PLAN, QUESTION, TASK

SPEAKERS = ("user", "assistant")

# Early releases tell all of these from the user's words only by how they start.
_NOT_THE_USER = re.compile(
    r"\s*(?:\[Request interrupted by user[ \w]*\]\s*\Z|Tool loaded\.\Z"
    r"|<(?:local-command-\w+|bash-(?:input|stdout|stderr)|(?:task|agent|bash)-notification"
    r"|(?:teammate|cross-session)-message)[ >])"
)
_ADDED = re.compile(r"(?ms)^ *<(system-reminder|ide_\w+)>.*?(?:</\1>|\Z)")
_COMMAND = re.compile(r"<command-name>([^<]*)</command-name>")
_ACCEPTED_PLAN = "Implement the following plan:\n"
_QUOTED_CHARACTERS = 500


def from_stream(event: JsonObject) -> JsonObject:
    """An event of `--output-format stream-json`, under the names that a session's file uses."""
    if "session_id" not in event.data or "sessionId" in event.data:
        return event
    meta = next(iter(event.lenient().records("tool_result_meta")), JsonObject({}))
    return event.with_values(
        sessionId=event.data["session_id"],
        toolUseResult=event.data.get("tool_use_result"),
        permissionDecision=meta.data.get("permission_decision"),
        toolDenialKind=meta.data.get("non_execution_kind"),
        holdsPersonsWords=meta["permission_decision"].text("source") == "user_reject",
        isMeta=event.flag("isSynthetic"),
        isApiErrorMessage=bool(event.data.get("error")),
    )


def without_repeats(lines: Iterable[JsonObject]) -> list[JsonObject]:
    """A session that is resumed may write its earlier lines again."""
    kept: dict[object, JsonObject] = {}
    for number, line in enumerate(lines):
        key: object = line.text("uuid")
        if line.text("type") == "queue-operation" and line.text("timestamp") and _queued(line):
            key = (line.text("timestamp"), line.text("operation"), _queued(line))
        kept.setdefault(key or number, line)
    return list(kept.values())


def blocks(holder: JsonObject, key: str = "content") -> list[JsonObject]:
    """Content, which is either blocks or the text of a single one."""
    content = holder.data.get(key)
    if isinstance(content, str):
        return [JsonObject({"type": "text", "text": content})]
    return holder.records(key)


def tool_uses(line: JsonObject) -> list[JsonObject]:
    content = blocks(line["message"]) if line.text("type") == "assistant" else []
    return [block for block in content if block.text("type") == "tool_use"]


def tool_results(line: JsonObject) -> list[JsonObject]:
    content = blocks(line["message"]) if line.text("type") == "user" else []
    return [block for block in content if block.text("type") == "tool_result"]


def is_models_reply(line: JsonObject) -> bool:
    """Claude Code words its own notices, such as an API error, as replies too."""
    return line.text("type") == "assistant" and not (
        line.flag("isApiErrorMessage") or line["message"].text("model") == "<synthetic>"
    )


def sent_text(line: JsonObject) -> str:
    """The text that went to the model under the user's role, whoever wrote it."""
    return joined_text(_sent(line)[1])


def users_blocks(line: JsonObject) -> list[JsonObject]:
    """Nothing unless the user sent the line. Claude Code writes much else under that role."""
    holder, content = _sent(line)
    from_elsewhere = holder.lenient()["origin"].text("kind") not in (None, "human")
    if holder.flag("isMeta") or holder.flag("isCompactSummary"):
        return []
    if holder.text("commandMode") not in (None, "prompt"):
        return []
    if from_elsewhere and not line.flag("isSidechain"):
        return []
    return [block for block in content if block.text("type") != "tool_result"]


def users_words(line: JsonObject) -> str:
    texts = (_ADDED.sub("", block.text("text") or "") for block in users_blocks(line))
    return "\n".join(text for text in texts if text.strip() and not _NOT_THE_USER.match(text))


def accepts_plan(line: JsonObject) -> bool:
    """Accepting a plan with a cleared context starts a new session with this line."""
    return bool(line.data.get("planContent")) or sent_text(line).startswith(_ACCEPTED_PLAN)


def slash_command(words: str) -> str | None:
    """The command as it was typed, if that is what these words are."""
    if not (words.lstrip().startswith("<command-") and (name := _COMMAND.search(words))):
        return None
    arguments = words.partition("<command-args>")[2].rpartition("</command-args>")[0]
    return f"{name[1]} {arguments}".strip()


def expands_command(line: JsonObject) -> bool:
    """Whether this is the prompt that a slash command before it stands for."""
    return line.flag("isMeta") and not sent_text(line).lstrip().startswith(("<", "Caveat:"))


def expands_skill(line: JsonObject) -> bool:
    """Whether this is the text of a skill that a slash command before it stands for."""
    return line.flag("isMeta") and sent_text(line).startswith("Base directory for this skill: ")


def skill_of(arguments: Mapping[str, Any]) -> str:
    """The name in a call of the Skill tool. Early releases have it as `command`."""
    return str(arguments.get("skill") or arguments.get("command") or "").strip().removeprefix("/")


def listed_skills(line: JsonObject) -> Iterator[tuple[str, str]]:
    """Each name and description that this line told the model. A long list has only names."""
    attachment = line.lenient()["attachment"]
    if attachment.text("type") == "skill_listing":
        content = attachment.text("content") or ""
        for name in attachment.texts("names"):
            entry = re.search(rf"(?m)^- {re.escape(name)}: (.*)", content)
            yield name, html.unescape(entry[1]) if entry else ""


def usage(line: JsonObject) -> dict[str, int | None]:
    counts = line["message"]["usage"]
    fresh, cached = counts.number("input_tokens"), counts.number("cache_read_input_tokens")
    written = counts.number("cache_creation_input_tokens")
    return {
        "input_tokens": None if fresh is None else fresh + (cached or 0) + (written or 0),
        "output_tokens": counts.number("output_tokens"),
        "cached_tokens": cached,
        "cache_write_tokens": written,
    }


def with_queued_turns(lines: Sequence[JsonObject]) -> tuple[list[JsonObject], list[Gap]]:
    """The lines, with a user's line wherever the agent got a message that only the queue records.

    What is typed while the agent works is queued. Some releases then write a line for it, and
    others only note that it left the queue. The gaps quote what never reached the agent.
    """
    result = list(lines)
    waiting: deque[str] = deque()
    unsent: list[str] = []
    for stretch in _between_replies(lines):
        written = Counter(filter(None, (sent_text(lines[index]).strip() for index in stretch)))
        for index in stretch:
            line = lines[index]
            if line.text("type") != "queue-operation":
                continue
            operation = line.text("operation")
            if operation == "enqueue":
                waiting.append(_queued(line))
                continue
            for text in _leaving(waiting, line):
                if written[text] > 0:
                    written[text] -= 1
                elif operation == "dequeue" and written:
                    pass  # It opened a turn, where a command or a paste stands expanded.
                elif operation in ("dequeue", "remove") and line.text("reason") != "pulled_back":
                    result[index] = line.with_values(type="user", message={"content": text})
                else:
                    unsent.append(text)
    said = {sent_text(line).strip() for line in result}
    lost = (t for t in (*unsent, *waiting) if t and t not in said and not _NOT_THE_USER.match(t))
    note = "the user typed {!r}, which never reached the agent"
    return result, [Gap(note.format(text[:_QUOTED_CHARACTERS])) for text in dict.fromkeys(lost)]


def _between_replies(lines: Sequence[JsonObject]) -> Iterator[range]:
    ends = [index for index, line in enumerate(lines) if is_models_reply(line)]
    return map(range, [0, *ends], [*ends, len(lines)])


def _leaving(waiting: deque[str], line: JsonObject) -> list[str]:
    """Take from the queue what this line names, or else what its operation implies."""
    if named := _queued(line):
        if named in waiting:
            waiting.remove(named)
        return [named]
    if line.text("operation") == "popAll":
        return [waiting.popleft() for _ in range(len(waiting))]
    if not waiting:
        return []
    return [waiting.pop() if line.text("operation") == "popOne" else waiting.popleft()]


def _queued(line: JsonObject) -> str:
    return joined_text(blocks(line)).strip()


def _sent(line: JsonObject) -> tuple[JsonObject, list[JsonObject]]:
    """The object that says who sent this to the model, and the content."""
    if line.text("type") == "user":
        return line, blocks(line["message"])
    if line.text("type") == "attachment" and line["attachment"].text("type") == "queued_command":
        return line["attachment"], blocks(line["attachment"], "prompt")
    return line.lenient(), []


# Releases without `permissionDecision` tell a denial from a failure only by these words.
_REJECTED = re.compile(r"The user doesn't want to |Permission for this tool use was denied")
_RULED_OUT = re.compile(
    r"Permission to use .* has been denied|Claude requested permissions? to "
    r"|Permission for this action (?:was|has been) denied|.* denied by your permission settings",
    re.DOTALL,
)
_EXIT_CODE = re.compile(r"(?:Error: )?Exit code (\d{1,9})\b")
_FEEDBACK = re.compile(
    r"(?:how to proceed, the user said:\n|reason for the rejection: )"
    r"(.*?)(?:\n\nNote: The user's next message.*)?\Z",
    re.DOTALL,
)
_NOTIFICATION = re.compile(r"\s*<(?:task|agent|bash)-notification>")
_FIELD = re.compile(r"<(tool-use-id|(?:task|agent|shell)-id|status|summary)>([^<]*)</")
_SUMMARY_CODE = re.compile(r"exit code (\d{1,9})\)?\.?\Z")


class Ending(NamedTuple):
    """How work in the background ended."""

    status: str
    exit_code: int | None


class Result(NamedTuple):
    """A `tool_result` block, and its line."""

    block: JsonObject
    line: JsonObject

    @property
    def text(self) -> str:
        return shown_text(self.block)

    @property
    def details(self) -> JsonObject:
        """What the tool reported besides its text."""
        return self.line.lenient()["toolUseResult"]

    @property
    def agent(self) -> str | None:
        """The id of the subagent that the call started or resumed."""
        return self.details.text("agentId") or self.details.text("resumedAgentId")

    @property
    def feedback(self) -> str | None:
        """What the user typed on rejecting the call."""
        if not self.block.flag("is_error"):
            return None
        if typed := self.line.lenient().text("userFeedback"):
            return typed
        if _REJECTED.match(self.text):
            return said[1] if (said := _FEEDBACK.search(self.text)) else None
        return self.text if self.line.flag("holdsPersonsWords") else None

    def outcome(self, tool: str, endings: Mapping[str, Ending]) -> dict[str, Any]:
        """The fields of a `ToolCall` that the result gives."""
        fields = {"output": self.text, "permission": self._permission()}
        fields |= self._error(tool) if self.block.flag("is_error") else self._success(tool, endings)
        if self.line.data.get("mcpCallNotReadOnly") == "declared":
            return fields | {"read_only": False}
        return fields

    def _permission(self) -> str:
        decision = self.line.lenient()["permissionDecision"]
        if not decision.data:
            return "unknown"
        if not (decision.text("source") or "").startswith("user"):
            return "none"
        return "granted" if decision.text("decision") == "accept" else "denied"

    def _error(self, tool: str) -> dict[str, Any]:
        line, text = self.line.lenient(), self.text.removeprefix("<tool_use_error>")
        decision, kind = line["permissionDecision"].text("decision"), line.text("toolDenialKind")
        # A call that is stopped while it runs has a kind of denial too, but may have had effects.
        began = decision == "accept" or kind == "interrupted" or line.flag("toolDenialAfterRun")
        if decision == "reject" and not began:
            return {"status": "denied"}
        if tool == BASH and (code := _EXIT_CODE.match(text)) and not kind:
            return {"status": "failed", "exit_code": int(code[1])}
        if began:
            return {"status": "failed"}
        if kind == "user-rejected" or _REJECTED.match(text):
            return {"status": "denied", "permission": "denied"}
        return {"status": "denied" if kind or _RULED_OUT.match(text) else "failed"}

    def _success(self, tool: str, endings: Mapping[str, Ending]) -> dict[str, Any]:
        details = self.details
        command = details.text("backgroundTaskId")
        if command or details.flag("isAsync") or details.text("resumedAgentId"):
            names = (self.block.text("tool_use_id"), command, self.agent)
            end = next((endings[name] for name in names if name and name in endings), None)
            if end is None or (end.status not in ("completed", "failed") and tool != TASK):
                return {"status": "unknown"}
            worked = end.status == "completed" and not end.exit_code
            return {"status": "ok" if worked else "failed", "exit_code": end.exit_code}
        if tool == QUESTION:
            given = details["answers"].data
            asked = details.records("questions")
            answers = (a for q in asked for a in read_answer(q, self._with_notes(q, given)))
            return {"status": "ok", "answers": tuple(answers)}
        if tool == PLAN and self._permission() == "unknown" and not details.flag("isAgent"):
            return {"status": "ok", "permission": "granted"}
        return {"status": "failed" if details.flag("interrupted") else "ok"}

    def _with_notes(self, question: JsonObject, given: Mapping[str, Any]) -> list[Any]:
        asked = question.text("question") or ""
        chosen = given.get(asked)
        notes = self.details["annotations"][asked].text("notes")
        return [
            *(chosen if isinstance(chosen, list) else [chosen]),
            notes if notes != chosen else "",
        ]


def shown_text(holder: JsonObject) -> str:
    shown = (b for b in blocks(holder) if b.text("type") != "text" or b.text("text"))
    return "\n".join(block.text("text") or f"({block.text('type')})" for block in shown)


def results_by_call(lines: Iterable[JsonObject]) -> dict[str, list[Result]]:
    """Results come in any order, and a gateway to another provider may use an id twice."""
    results: dict[str, list[Result]] = {}
    for line in lines:
        for block in tool_results(line):
            results.setdefault(block.required_text("tool_use_id"), []).append(Result(block, line))
    return results


def background_endings(lines: Iterable[JsonObject]) -> dict[str, Ending]:
    """How each background command or subagent ended, by its own id and by that of its call."""
    return {
        name: Ending(status, code)
        for line in lines
        for names, status, code in _reports(line.lenient())
        if status not in (None, "running", "pending")
        for name in names
        if name and status
    }


def _reports(line: JsonObject) -> Iterator[tuple[list[str | None], str | None, int | None]]:
    """The host reports an end in a notification, or when the agent asks for the output."""
    details = line["toolUseResult"]
    for asked in (details["task"], details):
        if name := asked.text("task_id") or asked.text("shellId"):
            yield [name], asked.text("status"), asked.number("exitCode")
    text = line.text("content") if line.text("type") == "queue-operation" else sent_text(line)
    fields: dict[str, str | None] = {}
    if text and _NOTIFICATION.match(text):
        # The first of each counts, since the subagent's own report follows them.
        fields = dict(_FIELD.findall(text)[::-1])
    elif line.text("subtype") == "task_notification":
        fields = {key: line.text(key) for key in ("task_id", "tool_use_id", "status", "summary")}
    if fields:
        code = (
            None
            if line.flag("summary_is_report")
            else _SUMMARY_CODE.search(fields.get("summary") or "")
        )
        names = [value for key, value in fields.items() if key.endswith("id")]
        yield names, fields.get("status"), int(code[1]) if code else None
