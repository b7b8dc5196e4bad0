"""Telling what kind of source the user named, and reading it."""

import json
import os
import re
from pathlib import Path

import attrs

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.hosts.claude_code.reader import read_claude_code
from promptkit.evals.hosts.codex.reader import is_codex, read_codex
from promptkit.evals.hosts.conversation import Conversation
from promptkit.evals.hosts.json_lines import parse_lines
from promptkit.evals.hosts.json_objects import (
    EXPORT_AGAIN,
    JsonObject,
    parse_json,
    source_text,
)
from promptkit.evals.hosts.opencode.reader import SESSION_ID
from promptkit.evals.importing.opencode_sources import export_session, read_export, read_storage
from promptkit.evals.secrets import TranscriptRedactor
from promptkit.evals.transcript import Transcript

_KINDS = (
    "Give an OpenCode session id, a file from `opencode export`, OpenCode's older `storage` "
    "folder, or the .jsonl file of a Claude Code or Codex session."
)


def read_conversation(source: str) -> Conversation:
    """The conversation in a file, a folder or an OpenCode session, without secrets."""
    try:
        conversation = _read(source)
    except RecursionError:
        raise _refused(source, "its subagents are nested too deeply") from None
    if not conversation.transcript.events:
        raise _refused(source, "holds no conversation")
    redactor, played = TranscriptRedactor(), conversation.transcript
    events = tuple(redactor.record(event, by_a_model=False) for event in played.events)
    stored = attrs.evolve(played, events=events).to_dict()
    return attrs.evolve(
        conversation,
        session=redactor.text(conversation.session),
        title=conversation.title and redactor.text(conversation.title),
        transcript=Transcript.from_dict(redactor.data(stored)),
        gaps=tuple(attrs.evolve(g, message=redactor.text(g.message)) for g in conversation.gaps),
    )


def _read(source: str) -> Conversation:
    if os.path.isdir(source):
        return read_storage(Path(source))
    if os.path.lexists(source):
        return _read_file(Path(source))
    if re.fullmatch(SESSION_ID, source):
        return export_session(source)
    raise _refused(source, "no such file or folder")


def _read_file(path: Path) -> Conversation:
    text, file = source_text(path), str(path)
    if _is_json_lines(text, path):
        lines = parse_lines(text, path)
        if any(line.text("type") == "thread.started" for line in lines.records):
            message = "is the output of `codex exec --json`, which leaves out what the user said"
            remedy = "Import that session's file from ~/.codex/sessions."
            raise PromptkitError(Problem(message, remedy, file=file))
        return read_codex(lines, path) if is_codex(lines) else read_claude_code(lines, path)
    if not re.match(r"\s*[{\[]", text):
        raise _refused(file, "is not JSON" if text.strip() else "is empty")
    document = parse_json(text, file, EXPORT_AGAIN)
    # A list is what OpenCode's server gives for a session's messages.
    export = JsonObject(
        {"messages": document} if isinstance(document, list) else document, file=file
    )
    if not any("info" in message.data for message in export.records("messages")):
        raise _refused(file, "holds no conversation")
    return read_export(export, path)


def _is_json_lines(text: str, path: Path) -> bool:
    """By the first line that opens an object. Only if that is damaged does the name decide."""
    if not (line := re.search(r"(?m)^[\0 \t]*(\{.*)", text)) or re.match(r"\s*\[\s*\{", text):
        return False
    try:
        first, _ = json.JSONDecoder().raw_decode(line[1])
    except (ValueError, RecursionError):
        return path.suffix.lower() == ".jsonl"
    return "messages" not in first


def _refused(source: str, message: str) -> PromptkitError:
    return PromptkitError(Problem(message, _KINDS, file=source))
