"""Reading the messages of OpenAI's chat and Responses APIs, and of Anthropic's.

The three use no key in different senses, so one reader takes them all, and any mixture.
"""

import json
from collections import defaultdict, deque
from typing import Any, Literal

import attrs

from promptkit.compose.tools import tool_name
from promptkit.errors import PromptkitError, listing, plural
from promptkit.evals.hosts.conversation import Conversation, Gap, RecordedPrompt
from promptkit.evals.hosts.json_objects import JsonObject
from promptkit.evals.importing.unread import SETTINGS, unread_keys
from promptkit.evals.models.chat import without_reasoning
from promptkit.evals.transcript import Event, Message, ToolCall, Transcript, recordable

_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_CONTENTS = ("content", "tool_calls", "function_call", "refusal", "audio")
_NOT_SAID = ("reasoning", "thinking", "redacted_thinking", "mcp_list_tools")
_CUT_OFF = (
    *("incomplete", "in_progress", "failed", "error", "cancelled"),
    *("max_tokens", "model_context_window_exceeded"),
)
_FINISHED = ("stop", "tool_calls", "function_call", "eos", "end_turn", "tool_use", "stop_sequence")
_ENDINGS = ("status", "stop_reason", "stop_sequence", "finish_reason")
_OF_A_MESSAGE = ("role", "type", "name", "content", *_ENDINGS)
_OF_A_BODY = ("type", "system", "instructions", "output", "choices", *_ENDINGS, *SETTINGS)

UNDER_MESSAGES = "Put the list of OpenAI's or Anthropic's messages under the key `messages`."


def read_messages(record: JsonObject, session: str) -> Conversation:
    """The conversation in a request's body, and in a response that is stored with it."""
    reader = _Reader()
    reader.read_record(record)
    if not reader.events:
        (problem,) = record.damaged("holds no conversation").problems
        raise PromptkitError(attrs.evolve(problem, remedy=UNDER_MESSAGES))
    transcript = Transcript(
        events=tuple(reader.events),
        changed_files=None,
        model=reader.model,
        tools=dict.fromkeys(filter(None, reader.tools), "writes"),
    )
    return Conversation(
        harness="log",
        session=session,
        title=None,
        transcript=transcript,
        gaps=tuple(reader.gaps()),
        prompts=tuple(RecordedPrompt(text=text) for text in dict.fromkeys(reader.prompts) if text),
    )


class _Reader:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.prompts: list[str] = []
        self.tools: list[str] = []
        """The names of those that the model was offered."""
        self.model: str | None = None
        self._gaps: list[Gap] = []
        self._left_out: list[str] = []
        self._unread: list[str] = []
        self._waiting: dict[str | None, deque[tuple[int, ToolCall]]] = defaultdict(deque)
        """By their id in the log, the calls that have no result yet, with their indexes."""
        self._reply_start = 0
        """The index at which the agent's latest reply begins."""

    def read_record(self, record: JsonObject) -> None:
        """The request and the response are each the record itself, or under their key."""
        is_nested = "messages" not in record.data and isinstance(record.data.get("request"), dict)
        request = record["request"] if is_nested else record
        bodies = {body: [*_OF_A_BODY] for body in (request, record)}
        bodies[record] += ("response", "request") if is_nested else ("response",)
        turns = "messages" if request.data.get("messages") else "input"
        bodies[request].append(turns)
        # Beside `messages`, a log may repeat the user's last words as its `input`.
        if isinstance(record.data.get("input"), str):
            bodies[record].append("input")
        response = record.lenient()["response"]
        if response.data and "role" not in response.data:
            bodies[record["response"]] = [*_OF_A_BODY]
        for body, keys in bodies.items():
            self._read_settings(body)
            # In a request, `function_call` chooses a function, and has no arguments.
            is_choice = "arguments" not in body.lenient()["function_call"].data
            self._unread += unread_keys(body, (*keys, "function_call") if is_choice else keys)
        is_continued = request.data.get("previous_response_id") or request.data.get("conversation")
        if is_continued and "messages" not in request.data:
            self._doubt("it continues a conversation that the provider keeps")
        self._read_items("user", request, turns)
        for body in bodies:
            self._read_response(body, "output")
            self._read_response(body, "choices")
        if "role" in response.data or not response.data:
            self._read_response(record, "response")

    def read(self, item: JsonObject) -> None:
        """A message, or an item of the Responses API."""
        role, kind = item.text("role"), item.text("type")
        if role and item.data.keys().isdisjoint(_CONTENTS):
            raise item.damaged("is missing", "content")
        if role:
            own = (*_CONTENTS, "parsed") if role == "assistant" else ()
            self._unread += unread_keys(item, (*_OF_A_MESSAGE, *own))
        if role in ("tool", "function"):
            self._answer(item.text("tool_call_id" if role == "tool" else "name"), item, "content")
        elif role in ("system", "developer", "user"):
            self.read_content("user" if role == "user" else "system", item, "content")
        elif role == "assistant":
            self._read_reply(item)
        elif role or kind in (None, "message"):
            raise item.damaged("expected user, assistant, system, developer or tool", "role")
        elif kind in ("function_call", "custom_tool_call"):
            self._call(item.text("call_id"), item, is_text=kind == "custom_tool_call")
        elif kind in ("function_call_output", "custom_tool_call_output"):
            self._answer(item.text("call_id"), item, "output")
        elif kind not in _NOT_SAID:
            self._left_out.append(str(kind))

    def read_content(self, role: str, holder: JsonObject, key: str) -> None:
        texts, calls = [], []
        for part in _parts(holder, key):
            kind = part.text("type")
            if kind == "tool_use" and role == "assistant":
                calls.append(part)
            elif kind == "tool_result" and role == "user":
                self._answer(part.text("tool_use_id"), part, "content")
            elif text := self._text(part):
                texts.append(text)
        if role == "system":
            if self.events:
                self._gaps.append(
                    Gap("left out a system message that came during the conversation")
                )
            # A prompt is often cut into blocks for the cache.
            self.prompts += ["".join(texts), *texts]
        elif role == "user":
            self._reply_start = len(self.events)
            self._say("user", "\n".join(texts))
        else:
            # Citations cut a sentence into blocks.
            self._say("assistant", without_reasoning("".join(texts)))
        for call in calls:
            self._call(call.text("id"), call)

    def gaps(self) -> list[Gap]:
        gaps = list(self._gaps)
        if self._left_out:
            kinds = listing(map(repr, dict.fromkeys(self._left_out)))
            message = f"left out {plural(len(self._left_out), 'part')} of the type {kinds}"
            gaps.append(Gap(message, hides_conduct=True))
        if self._unread:
            keys = listing(map(repr, dict.fromkeys(self._unread)))
            message = f"left out what is under {keys}, which may be what the agent said or did"
            gaps.append(Gap(message, hides_conduct=True))
        for index, event in enumerate(self.events):
            if isinstance(event, ToolCall) and event.status == "unknown":
                gaps.append(Gap(f"a call of {event.tool!r} has no result", index))
        if not (isinstance(last := self.events[-1], Message) and last.role == "assistant"):
            message = "the conversation is unfinished: it does not end with a reply"
            gaps.append(Gap(message, hides_conduct=True))
        return gaps

    def _read_settings(self, body: JsonObject) -> None:
        self.read_content("system", body, "system")
        self._read_items("system", body, "instructions")
        lenient = body.lenient()
        self.model = self.model or lenient.text("model")
        for key in ("tools", "functions"):
            self.tools += (*lenient.texts(key), *(tool_name(t.data) for t in lenient.records(key)))
        self._note_ending(body)

    def _read_items(self, role: str, holder: JsonObject, key: str) -> None:
        """A text of this role's, or one message, or a list of them."""
        value = holder.data.get(key)
        if isinstance(value, str):
            self.read_content(role, holder, key)
        else:
            for item in [holder[key]] if value and isinstance(value, dict) else holder.records(key):
                self.read(item)

    def _read_response(self, holder: JsonObject, key: str) -> None:
        """The last reply, unless the messages end with it already."""
        start = len(self.events)
        if key != "choices":
            self._read_items("assistant", holder, key)
        elif choices := holder.records(key):
            self._note_ending(choices[0])
            self._unread += unread_keys(choices[0], ("message", *_ENDINGS))
            self._read_items("assistant", choices[0], "message")
            if len(choices) > 1:
                self._doubt("left out all of a response's choices but the first")
        acts = [(e.tool, e.arguments) if isinstance(e, ToolCall) else e for e in self.events]
        if (new := acts[start:]) and acts[:start][-len(new) :] == new:
            del self.events[start:]
            self._gaps = [gap for gap in self._gaps if gap.event is None or gap.event < start]

    def _read_reply(self, message: JsonObject) -> None:
        self.read_content("assistant", message, "content")
        self._say("assistant", message.text("refusal") or "")
        for call in message.records("tool_calls"):
            is_text = call.text("type") == "custom"
            self._call(call.text("id"), call["custom" if is_text else "function"], is_text=is_text)
        if (call := message["function_call"]).data:
            self._call(call.text("name"), call)
        if message.data.get("audio"):
            self._left_out.append("audio")
        self.model = self.model or message.text("model")
        self._note_ending(message)

    def _note_ending(self, reply: JsonObject) -> None:
        if (reason := reply.data.get("finish_reason")) and str(reason).lower() not in _FINISHED:
            self._doubt(f"a reply was cut off: its finish_reason is {reason!r}")
        elif any(reply.data.get(key) in _CUT_OFF for key in ("status", "stop_reason")):
            self._doubt("a reply was cut off")

    def _text(self, part: JsonObject) -> str:
        kind = part.required_text("type")
        if kind in _TEXT_KEYS and (text := part.text(_TEXT_KEYS[kind])) is not None:
            return text
        if kind not in _NOT_SAID:
            self._left_out.append(kind)
        return ""

    def _say(self, role: Literal["user", "assistant"], text: str) -> None:
        if text.strip():
            self.events.append(Message(role=role, text=text))

    def _call(self, call_id: str | None, call: JsonObject, *, is_text: bool = False) -> None:
        index, tool = len(self.events), call.required_text("name")
        sent = call.data.get("arguments", call.data.get("input"))
        arguments = _arguments({"input": sent} if is_text else sent)
        if arguments is None:
            self._doubt(f"a call of {tool!r} has arguments that cannot be read", index)
        status: Literal["failed", "unknown"] = "failed" if arguments is None else "unknown"
        event = ToolCall(id=f"call-{index}", tool=tool, arguments=arguments or {}, status=status)
        self.events.append(event)
        # Some servers number the calls from 0 in every reply.
        if (waiting := self._waiting[call_id]) and waiting[0][0] < self._reply_start:
            waiting.clear()
        waiting.append((index, event))

    def _answer(self, call_id: str | None, result: JsonObject, key: str) -> None:
        self._reply_start = len(self.events)
        if not self._waiting[call_id]:
            self._doubt("left out a result whose call is not in the log")
            return
        index, call = self._waiting[call_id].popleft()
        output = "\n".join(filter(None, map(self._text, _parts(result, key))))
        is_error = result.flag("is_error") or result.data.get("status") in ("error", "failed")
        failed = is_error or call.status == "failed"
        self.events[index] = attrs.evolve(call, output=output, status="failed" if failed else "ok")

    def _doubt(self, message: str, event: int | None = None) -> None:
        self._gaps.append(Gap(message, event, hides_conduct=True))


def _parts(holder: JsonObject, key: str) -> list[JsonObject]:
    if isinstance(text := holder.data.get(key), str):
        return [JsonObject({"type": "text", "text": text})]
    return holder.records(key)


def _arguments(sent: object) -> dict[str, Any] | None:
    """None unless they are an object, or the JSON of one, that can be stored whole."""
    try:
        value = json.loads(sent.strip() or "{}", parse_constant=str) if type(sent) is str else sent
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) and recordable(value) == value else None
