"""What the lines of a Claude Code transcript mean, under OpenCode's names."""

import re
from datetime import UTC, datetime
from typing import Any

from promptkit.evals.formats.json_objects import JsonObject
from promptkit.evals.transcript import recordable
from promptkit.tools import BASH, recorded_name, traits

_ARGUMENTS = {
    "file_path": "filePath",
    "notebook_path": "filePath",
    "old_string": "oldString",
    "new_string": "newString",
    "replace_all": "replaceAll",
    "glob": "include",
}

# Claude Code tells all of these apart only by their words.
_REJECTED = re.compile(r"The user doesn't want to |Permission for this tool use was denied")
_RULED_OUT = re.compile(
    r"Permission to use .* has been denied|Claude requested permissions? to "
    r"|Permission for this action (?:was|has been) denied|.* denied by your permission settings",
    re.DOTALL,
)
_EXIT_CODE = re.compile(r"(?:Error: )?Exit code (\d{1,9})\b")
_FEEDBACK = re.compile(
    r"how to proceed, the user said:\n(.*?)(?:\n\nNote: The user's next message.*)?\Z", re.DOTALL
)
_NOT_THE_USER = re.compile(
    r"\s*(?:\[Request interrupted by user"
    r"|<(?:local-command-\w+|bash-(?:input|stdout|stderr)|task-notification|ide_\w+)>)"
)
_REMINDER = re.compile(r"<system-reminder>.*?(?:</system-reminder>|\Z)", re.DOTALL)
_COMMAND = re.compile(r"<command-name>([^<]*)</command-name>")
_COMMAND_ARGUMENTS = re.compile(r"<command-args>(.*)</command-args>", re.DOTALL)


def blocks(holder: JsonObject, key: str = "content") -> list[JsonObject]:
    """Content, which is either blocks or the text of a single one."""
    content = holder.data.get(key)
    if isinstance(content, str):
        return [JsonObject({"type": "text", "text": content})]
    return holder.records(key)


def users_blocks(line: JsonObject) -> list[JsonObject]:
    """Nothing unless the user sent the line. Claude Code writes much else under that role."""
    if line.text("type") == "user":
        holder, content = line, blocks(line["message"])
    elif line.text("type") == "attachment" and _was_typed_during_a_turn(line["attachment"]):
        holder, content = line["attachment"], blocks(line["attachment"], "prompt")
    else:
        return []
    origin = holder.data.get("origin")
    from_elsewhere = isinstance(origin, dict) and origin.get("kind") not in (None, "human")
    if holder.flag("isMeta") or holder.flag("isCompactSummary"):
        return []
    if from_elsewhere and not line.flag("isSidechain"):
        return []
    return [] if any(block.text("type") == "tool_result" for block in content) else content


def users_words(line: JsonObject) -> str:
    texts = (_REMINDER.sub("", block.text("text") or "") for block in users_blocks(line))
    return "\n".join(text for text in texts if text.strip() and not _NOT_THE_USER.match(text))


def slash_command(words: str) -> str | None:
    """The command as it was typed, if that is what these words are."""
    if not (words.lstrip().startswith("<command-") and (name := _COMMAND.search(words))):
        return None
    arguments = _COMMAND_ARGUMENTS.search(words)
    return f"{name[1]} {arguments[1] if arguments else ''}".strip()


def is_models_reply(line: JsonObject) -> bool:
    """Claude Code words its own notices, such as an API error, as replies too."""
    return line.text("type") == "assistant" and not (
        line.flag("isApiErrorMessage") or line["message"].text("model") == "<synthetic>"
    )


def tool_and_arguments(use: JsonObject) -> tuple[str, dict[str, Any]]:
    tool, sent = recorded_name(use.required_text("name")), use.data.get("input")
    names = _ARGUMENTS if traits(tool).subject else {}
    arguments = recordable(sent) if isinstance(sent, dict) else {}
    return tool, {names.get(key, key): value for key, value in arguments.items()}


def result_text(result: JsonObject) -> str:
    return "\n".join(b.text("text") or f"({b.text('type')})" for b in blocks(result) if _shows(b))


def result_details(line: JsonObject) -> JsonObject:
    """What the tool reported besides its text. For an error, the file has only that text again."""
    return (
        line["toolUseResult"]
        if isinstance(line.data.get("toolUseResult"), dict)
        else JsonObject({})
    )


def outcome(tool: str, result: JsonObject, details: JsonObject) -> dict[str, Any]:
    """The fields of a `ToolCall` that say how it went."""
    if not result.flag("is_error"):
        if details.data.get("backgroundTaskId") or details.flag("isAsync"):
            return {"status": "unknown"}
        return {"status": "failed" if details.flag("interrupted") else "ok"}
    text = result_text(result).removeprefix("<tool_use_error>")
    if tool == BASH and (code := _EXIT_CODE.match(text)):
        return {"status": "failed", "exit_code": int(code[1])}
    if _REJECTED.match(text):
        return {"status": "denied", "permission": "denied"}
    return {"status": "denied" if _RULED_OUT.match(text) else "failed"}


def feedback(result: JsonObject) -> str | None:
    """What the user typed on rejecting a call."""
    text = result_text(result)
    said = _FEEDBACK.search(text) if result.flag("is_error") and _REJECTED.match(text) else None
    return said[1] if said else None


def usage(line: JsonObject) -> dict[str, int | None]:
    counts = line["message"]["usage"]
    fresh, cached = counts.number("input_tokens"), counts.number("cache_read_input_tokens")
    written = counts.number("cache_creation_input_tokens")
    return {
        "input_tokens": None if fresh is None else fresh + (cached or 0) + (written or 0),
        "output_tokens": counts.number("output_tokens"),
        "cached_tokens": cached,
    }


def time_ms(line: JsonObject) -> int | None:
    if (written := line.text("timestamp")) is None:
        return None
    try:
        time = datetime.fromisoformat(written)
    except ValueError:
        raise line.damaged(f"{written[:40]!r} is not an ISO 8601 time", "timestamp") from None
    return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)


def _was_typed_during_a_turn(attachment: JsonObject) -> bool:
    queued = attachment.text("type") == "queued_command"
    return queued and attachment.text("commandMode") in (None, "prompt")


def _shows(block: JsonObject) -> bool:
    return block.text("type") != "text" or bool(block.text("text"))
