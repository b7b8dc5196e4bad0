"""Messages as an application logs them, with the replies dumped from the SDKs' own types."""

import json

from anthropic import types as anthropic
from openai.types import chat, responses

from evals.importing.recorded import calls, events


def user(content):
    return {"role": "user", "content": content}


def reply(content=None, *made, **more):
    """Each call is an id, a name and arguments. Arguments that are text stay as they are."""
    tool_calls = [
        {
            "id": id_,
            "type": "function",
            "function": {"name": name, "arguments": a if isinstance(a, str) else json.dumps(a)},
        }
        for id_, name, a in made
    ]
    fields = {"content": content, "tool_calls": tool_calls or None} | more
    return chat.ChatCompletionMessage(role="assistant", **fields).model_dump()


def answer(id_, content):
    return {"role": "tool", "tool_call_id": id_, "content": content}


def exchange(*made):
    """One turn, with calls that are each a name, arguments and a result."""
    steps = [[reply(None, ("c", name, sent)), answer("c", got)] for name, sent, got in made]
    return [user("Go"), *(message for step in steps for message in step), reply("Done.")]


def claude(*blocks, stop="end_turn"):
    usage = {"input_tokens": 1, "output_tokens": 1}
    fields = {"id": "msg", "type": "message", "role": "assistant", "model": "claude-x"}
    return anthropic.Message(**fields, content=blocks, stop_reason=stop, usage=usage).model_dump()


def response(*output, **more):
    fields = {"id": "r", "created_at": 0, "model": "gpt-x", "object": "response", "tools": []}
    fields |= {"parallel_tool_calls": True, "tool_choice": "auto"}
    return responses.Response(**fields, output=output, **more).model_dump()


def completion(message, reason="stop"):
    choice = {"index": 0, "finish_reason": reason, "message": message}
    fields = {"id": "c", "created": 1, "model": "gpt-x", "object": "chat.completion"}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    return chat.ChatCompletion(**fields, choices=[choice], usage=usage).model_dump()


def said(words, kind="output_text"):
    part = {"type": kind, "text": words, "annotations": [], "refusal": words}
    part.pop("text" if kind == "refusal" else "refusal")
    fields = {"id": "m", "type": "message", "role": "assistant", "status": "completed"}
    return responses.ResponseOutputMessage(**fields, content=[part]).model_dump()


def function_call(id_, name, arguments):
    fields = {"call_id": id_, "name": name, "arguments": json.dumps(arguments)}
    return responses.ResponseFunctionToolCall(type="function_call", **fields).model_dump()


def as_jsonl(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def content(document):
    """What was said, and what was called."""
    spoken = [(event["role"], event["text"]) for event in events(document, "message")]
    return spoken, calls(document, "tool", "arguments", "status", "output")
