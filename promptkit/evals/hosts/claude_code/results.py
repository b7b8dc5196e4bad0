"""How a call in a Claude Code transcript went: who allowed it, how it ended, what the user said."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from promptkit.evals.hosts.claude_code.lines import blocks, sent_text, tool_results
from promptkit.evals.hosts.events import read_answer
from promptkit.evals.hosts.json_objects import JsonObject
from promptkit.tools import BASH, PLAN, QUESTION, TASK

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
