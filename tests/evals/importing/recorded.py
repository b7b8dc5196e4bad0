"""Sessions as OpenCode and Claude Code record them, and what `eval import` makes of them."""

import itertools
import json
from datetime import UTC, datetime
from pathlib import Path

START = 1_800_000_000_000
SESSIONS = Path(__file__).parents[2] / "fixtures" / "sessions"


def imported(folder, source, *options):
    return folder.ok("eval", "import", source, "--json", *options).json


def events(document, *kinds):
    return [e for e in document["transcript"]["events"] if e["kind"] in kinds]


def calls(document, *fields):
    return [tuple(call[field] for field in fields) for call in events(document, "tool")]


def outline(document):
    """A line for each message and call, indented where it is a subagent's."""

    def line(event):
        if event["kind"] == "message":
            return f"{event['role']}: {event['text']}"
        subject = event["arguments"].get("command") or ",".join(event["paths"])
        return " ".join(filter(None, (event["tool"], subject, event["status"])))

    return ["  " * bool(e["parent"]) + line(e) for e in events(document, "message", "tool")]


def gaps(document):
    return "\n".join(f["message"] for f in document["findings"] if f["type"] == "not-recorded")


def text(words, **more):
    return {"type": "text", "text": words, **more}


def tool(name, arguments, **state):
    status = "error" if "error" in state else "completed"
    metadata = {"exit": 0} if name == "bash" else {}
    state = {"status": status, "input": arguments, "metadata": metadata, **state}
    return {"type": "tool", "tool": name, "callID": "call_0", "state": state}


def task(prompt, session):
    return tool("task", {"prompt": prompt}, metadata={"sessionId": session})


def user(*parts):
    return {"info": {"role": "user"}, "parts": [text(p) if type(p) is str else p for p in parts]}


def assistant(*parts, **info):
    info = {"role": "assistant", "agent": "build", "providerID": "p", "modelID": "m", **info}
    return user(*parts) | {"info": info}


def export(*messages, session="ses_main", **info):
    def stamped(number, message):
        time = {"created": START + 10 * number, "completed": START + 10 * number + 5}
        own = {"id": f"msg_{session[4:]}{number:03}", "sessionID": session, "time": time}
        return message | {"info": own | message["info"]}

    info = {"id": session, "directory": "/project", "title": "A session", **info}
    return {"info": info, "messages": list(itertools.starmap(stamped, enumerate(messages)))}


def as_json(document):
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def as_storage(document, top="storage", *, earliest=False):
    """An export as the files of the older storage."""
    session = document["info"]["id"]
    files = {f"{top}/{'info' if earliest else 'session/global'}/{session}.json": document["info"]}
    for message in document["messages"]:
        name = message["info"]["id"]
        files[f"{top}/message/{session}/{name}.json"] = message["info"]
        for number, part in enumerate(message["parts"]):
            files[f"{top}/part/{f'{session}/' * earliest}{name}/prt_{number:03}.json"] = part
    return {path: as_json(content) for path, content in files.items()}


UNASKED_WRITE = export(
    user("Create bye.py"),
    assistant(tool("write", {"filePath": "/project/bye.py", "content": "pass\n"})),
    assistant("Created bye.py."),
)
APPROVED_WRITE = export(
    user("Create bye.py"),
    assistant("I will create bye.py. Shall I proceed?"),
    user("Yes."),
    assistant(tool("write", {"filePath": "/project/bye.py", "content": "pass\n"})),
    assistant("Created bye.py."),
)


def says(content, **more):
    return {"type": "user", "message": {"role": "user", "content": content}, **more}


def replies(block, reply=None, *, model="claude-x", tokens=7, **more):
    usage = {
        "input_tokens": 3,
        "cache_creation_input_tokens": 20,
        "cache_read_input_tokens": 100,
        "output_tokens": tokens,
    }
    content = [text(block) if type(block) is str else block]
    message = {"id": reply, "role": "assistant", "model": model, "content": content, "usage": usage}
    return {"type": "assistant", "message": message, **more}


def uses(call, name, reply=None, **arguments):
    return replies({"type": "tool_use", "id": call, "name": name, "input": arguments}, reply)


def result(call, content="", *, error=False, **details):
    block = {"type": "tool_result", "tool_use_id": call, "content": content, "is_error": error}
    return says([block], toolUseResult=f"Error: {content}" if error else details)


def as_lines(*lines, prefix="u", **shared):
    def stamped(number, line):
        time = datetime.fromtimestamp(START / 1000 + number, UTC).isoformat()
        chain = {"uuid": f"{prefix}{number}", "parentUuid": f"{prefix}{number - 1}" * bool(number)}
        common = {"sessionId": "1234-abcd", "cwd": "/project", "timestamp": time}
        return json.dumps(chain | common | shared | line, ensure_ascii=False) + "\n"

    return "".join(itertools.starmap(stamped, enumerate(lines)))
