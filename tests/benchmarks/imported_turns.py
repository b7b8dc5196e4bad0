"""Whether `eval import` keeps every typed turn and every call of real conversations.

    python tests/benchmarks/imported_turns.py FOLDER

FOLDER holds Claude Code transcripts (.jsonl) and OpenCode exports (.json). What the user typed is
found here from the raw JSON, with no code of the importer's, and each text must then stand in a
message of the user's. One that the user took back, or that was still queued at the end, must be
quoted in a note. The exit code is 1 if a file is refused, or a turn or a call is lost.
"""

import json
import re
import sys
import time
from collections import Counter
from pathlib import Path

from promptkit.errors import PromptkitError
from promptkit.evals.importing.sources import read_conversation
from promptkit.evals.secrets import Redactor

HOSTS_OWN = ("<local-command", "<bash-", "<ide_", "<system-reminder", "[Request interrupted")
NOTIFICATIONS = ("<task-notification", "<agent-notification")
# These are answered by the program, and never reach the agent.
LOCAL = "<command-name>"
UNSENT = "typed but never sent"


def records(path):
    text, end = path.read_text(encoding="utf-8").rstrip(), 0
    while end < len(text):
        record, end = json.JSONDecoder().raw_decode(text, text.index("{", end))
        yield record


def content_of(line):
    content = line.get("message", {}).get("content", [])
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def typed_in_line(line):
    content = content_of(line)
    for block in content:
        text = block.get("text", "").strip()
        if text.startswith("<command-message>"):
            parts = re.findall(r"<command-(?:name|args)>(.*?)</command-", text, re.DOTALL)
            yield "slash command", " ".join(parts)
        elif text and not text.startswith((*HOSTS_OWN, *NOTIFICATIONS, LOCAL)):
            beside = content[0]["type"] == "tool_result"
            yield "typed on allowing a call" if beside else "ordinary turn", text
        elif block.get("is_error") and "the user said:\n" in str(block["content"]):
            yield "typed on rejecting a call", block["content"].split("the user said:\n", 1)[1]
    if isinstance(details := line.get("toolUseResult"), dict):
        yield from (("answer to a question", text) for text in details.get("answers", {}).values())


def typed_in_queue(lines):
    queue = [(line["operation"], line.get("content", "")) for line in lines if "operation" in line]
    for number, (operation, text) in enumerate(queue):
        if operation == "enqueue" and text.strip() and not text.startswith(NOTIFICATIONS):
            later = queue[number + 1 :]
            if text.startswith("/") and later and later[0][0] == "dequeue":
                continue  # It ran as a command, and has a line of its own.
            sent = ("popAll", text) not in later and any(other != "enqueue" for other, _ in later)
            yield "typed while the agent worked" if sent else UNSENT, text.strip()


def in_claude_code(path):
    lines = list({line.get("uuid") or n: line for n, line in enumerate(records(path))}.values())
    users = (line for line in lines if line["type"] == "user" and not line.get("isSidechain"))
    own = (line for line in users if not (line.get("isMeta") or line.get("isCompactSummary")))
    typed = [turn for line in own for turn in typed_in_line(line)]
    written = {text for _, text in typed}
    typed += [(kind, text) for kind, text in typed_in_queue(lines) if text not in written]
    relayed = [line["data"].get("message") for line in lines if line["type"] == "progress"]

    def calls(some):
        blocks = (block for line in some if isinstance(line, dict) for block in content_of(line))
        return len({block["id"] for block in blocks if block["type"] == "tool_use"})

    return typed, calls(lines), calls(relayed)


def in_opencode(path):
    messages = json.loads(path.read_bytes())["messages"]
    parts = [(message["info"]["role"], part) for message in messages for part in message["parts"]]
    said = (p for role, p in parts if role == "user" and p["type"] == "text")
    typed = [("ordinary turn", part["text"]) for part in said if not part.get("synthetic")]
    return typed, sum(part["type"] == "tool" for _, part in parts), 0


def main(folder):
    found, kept, faults, seconds = Counter(), Counter(), [], 0.0
    redactor = Redactor()
    for path in sorted(Path(folder).glob("*.json*")):
        typed, calls, delegated = (in_opencode if path.suffix == ".json" else in_claude_code)(path)
        found.update([kind for kind, _ in typed] + ["file"])
        found.update({"call of the agent's": calls, "call of a subagent's": delegated})
        started = time.process_time()
        try:
            conversation = read_conversation(str(path))
        except PromptkitError as error:
            faults.append(str(error))
            continue
        seconds += time.process_time() - started
        transcript, notes = conversation.transcript, [gap.message for gap in conversation.gaps]
        turns = (m for _, m in transcript.messages() if m.role == "user" and not m.parent)
        unmatched = Counter(message.text.strip() for message in turns)
        for kind, text in typed:
            key = redactor.text(text).strip()
            if kind == UNSENT:
                kept[kind] += any(repr(key[:500]) in note for note in notes)
                continue
            kept[kind] += unmatched[key] > 0
            unmatched[key] -= 1
        for text, count in unmatched.items():
            if count:
                faults.append(f"{path.name}: {'lost' if count < 0 else 'not typed'}: {text[:60]!r}")
        kept["file"] += 1
        for _, call in transcript.tool_calls():
            kept["call of a subagent's" if call.parent else "call of the agent's"] += 1
    for kind, count in found.items():
        print(f"{kind:30} {kept[kind]:6,} of {count:6,}")
    print(f"{seconds:.1f} s of CPU time", *faults, sep="\n")
    return int(bool(faults) or +kept != +found or not found)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
