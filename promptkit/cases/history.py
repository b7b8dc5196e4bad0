"""A test's `history`: earlier messages in OpenAI's chat form, which are sent and not scored."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from promptkit.compose.prompt import Role
from promptkit.errors import listing
from promptkit.files.fields import ANY, TEXT, WORD, Field, Key, Keys, choice, either, list_of
from promptkit.files.text import strict_json


class EarlierCall(NamedTuple):
    """A tool call in an earlier message."""

    id: str
    tool: str
    arguments: str
    """A JSON object."""
    result: str = ""


class EarlierMessage(NamedTuple):
    """A message that is sent before the first turn. Its calls hold their results."""

    role: Role
    """Only a prompt's own message can be the system's."""
    text: str
    calls: tuple[EarlierCall, ...] = ()

    def in_chat_form(self) -> list[dict[str, Any]]:
        """The message, and one for each result."""
        if not self.calls:
            return [{"role": self.role, "content": self.text}]
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.tool, "arguments": c.arguments}}
            for c in self.calls
        ]
        results = ({"role": "tool", "tool_call_id": c.id, "content": c.result} for c in self.calls)
        return [{"role": self.role, "content": self.text or None, "tool_calls": calls}, *results]


def _read_history(history: Field) -> tuple[EarlierMessage, ...]:
    if not (history.is_list or history.is_mapping or history.word()):
        return ()  # An empty cell of a data set.
    groups: list[list[Field]] = []
    for entry in history.items():
        if groups and entry["role"].word() == "tool":
            groups[-1].append(entry)
        else:
            groups.append([entry])
    return tuple(_read_message(*group) for group in groups)


def _read_message(entry: Field, *results: Field) -> EarlierMessage:
    """`results` are the `tool` messages that follow it."""
    given = _MESSAGE_KEYS.read(entry)
    role, text = given.get("role"), given.get("content", "")
    calls: tuple[EarlierCall, ...] = given.get("tool_calls", ())
    if role == "tool":
        entry.complain("is the result of no call", _AFTER_ITS_CALL)
    elif role == "user" and calls:
        entry["tool_calls"].complain("the user calls no tools", "Write `role: assistant`.")
    elif role and not (text.strip() or calls):
        entry.complain("says nothing", "Give it a `content`, or remove it.")
    answers: dict[str, str] = {}
    for result in results:
        answer = _MESSAGE_KEYS.read(result)
        call_id = answer.get("tool_call_id", "")
        if call_id in answers or call_id not in (call.id for call in calls):
            result.complain("is the result of no call", _AFTER_ITS_CALL)
        answers[call_id] = answer.get("content", "")
    if len({call.id for call in calls}) < len(calls):
        entry["tool_calls"].complain("two calls have one `id`", "Give each its own.")
    elif unanswered := [call.id for call in calls if call.id and call.id not in answers]:
        remedy = "Follow it with a message that has `role: tool` and that `tool_call_id`."
        entry["tool_calls"].complain(f"the call {listing(unanswered)} has no result", remedy)
    answered = (call._replace(result=answers.get(call.id, "")) for call in calls)
    return EarlierMessage("user" if role == "user" else "assistant", text, tuple(answered))


def _read_role(field: Field) -> str | None:
    if field.word() in ("system", "developer"):
        field.complain("the system prompt is the one under test", "Remove this message.")
        return None
    return field.choice(_ROLES)


def _read_call(field: Field) -> EarlierCall:
    given, function = _CALL_KEYS.read(field), _FUNCTION_KEYS.read(field["function"])
    return EarlierCall(
        given.get("id", ""), function.get("name", ""), function.get("arguments", "{}")
    )


def _read_arguments(field: Field) -> str | None:
    with suppress(ValueError):
        value = field.data() if field.is_mapping else strict_json(field.word() or "{}")
        if isinstance(value, dict):
            return json.dumps(value, ensure_ascii=False, allow_nan=False)
    field.complain("is not a JSON object", "Write a mapping, or its JSON in quotes.")
    return None


def _read_content(field: Field) -> str | None:
    if field.is_list:
        return "\n".join(_PART_KEYS.read(part).get("text", "") for part in field.items())
    return field.text()


_AFTER_ITS_CALL = "Put it after the message with the call, whose `id` is its `tool_call_id`."
_ROLES = ("user", "assistant", "tool")
_UNSENT = Key(ANY.unread, "Logs have it. It is not sent.")
_PART_KEYS = Keys(
    {
        "type": Key(choice(("text",)), "Only text can be sent."),
        "text": Key(TEXT, "The text.", required="TEXT"),
    }
)
_FUNCTION_KEYS = Keys(
    {
        "name": Key(WORD, "The tool's name.", required="NAME"),
        "arguments": Key(ANY.read_by(_read_arguments), "A mapping, or its JSON."),
    }
)
_CALL_KEYS = Keys(
    {
        "id": Key(WORD, "Its result has this as `tool_call_id`.", required="call_1"),
        "type": Key(choice(("function",)), "The only kind."),
        "function": Key(_FUNCTION_KEYS.shape.unread, "The tool and its arguments."),
    }
)
_MESSAGE_KEYS = Keys(
    {
        "role": Key(choice(_ROLES).read_by(_read_role), "Who speaks.", required="user"),
        "content": Key(either(TEXT, list_of(_PART_KEYS.shape), read=_read_content), "The text."),
        "tool_calls": Key(list_of(_CALL_KEYS.shape.read_by(_read_call)), "The assistant's calls."),
        "tool_call_id": Key(WORD, "The call of which this is the result."),
        **dict.fromkeys(("name", "refusal", "annotations", "audio", "function_call"), _UNSENT),
    }
)
HISTORY = either(list_of(_MESSAGE_KEYS.shape), TEXT, read=_read_history)
