"""Finding a recorded conversation by its path or session id, and reading it.

Before it moved to SQLite, OpenCode kept its sessions in these files:

message/SESSION/MESSAGE.json
part/MESSAGE/PART.json            in the earliest releases, part/SESSION/MESSAGE/PART.json
session/PROJECT/SESSION.json      in the earliest releases, info/SESSION.json
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import attrs

from promptkit.errors import Problem, PromptkitError, listing
from promptkit.evals.hosts.claude_code.reader import read_claude_code
from promptkit.evals.hosts.codex.reader import is_codex, read_codex
from promptkit.evals.hosts.conversation import Conversation
from promptkit.evals.hosts.json_lines import parse_lines
from promptkit.evals.hosts.json_objects import (
    EXPORT_AGAIN,
    JsonObject,
    parse_json,
    read_json_object,
    source_text,
)
from promptkit.evals.hosts.opencode.reader import SESSION_ID, OpenCodeSession, read_session
from promptkit.evals.importing.logs import Batch, read_log
from promptkit.evals.importing.messages import UNDER_MESSAGES
from promptkit.evals.secrets import Redactor
from promptkit.evals.transcript import Transcript
from promptkit.files.tree import refuse_oversized

_EXPORT_SECONDS = 120
_HEAD_CHARACTERS = 200
# Reading a session needs no plugin, download or project, and must change none.
_SWITCHES = (
    *("PURE", "DISABLE_AUTOUPDATE", "DISABLE_MODELS_FETCH", "DISABLE_DEFAULT_PLUGINS"),
    *("DISABLE_LSP_DOWNLOAD", "DISABLE_PROJECT_CONFIG"),
)

_RESTORE = "Restore the file from a backup, or move it away to import the rest."


def _export_beside(path: Path, session_id: str) -> OpenCodeSession | None:
    """A subagent's, told by its content, since people name files freely. The fullest copy wins."""
    copies = []
    for other in sorted(path.parent.glob("*.[jJ][sS][oO][nN]")):
        text = ""
        with suppress(PromptkitError):
            text = source_text(other)
        if other == path or session_id not in text:
            continue
        try:
            export = JsonObject(parse_json(text, str(other), EXPORT_AGAIN), file=str(other))
            if export["info"].text("id") == session_id:
                copies.append(OpenCodeSession.exported(export))
        except PromptkitError:
            # An export starts with its own id. Any other damaged file is not our concern.
            if session_id in text[:_HEAD_CHARACTERS]:
                raise
    return max(copies, key=lambda session: len(session.messages), default=None)


def _run_export(session_id: str) -> OpenCodeSession | None:
    if not re.fullmatch(SESSION_ID, session_id):
        return None
    if (program := shutil.which("opencode")) is None:
        remedy = "Install it (`npm install -g opencode-ai`), or import a file that it exported."
        raise PromptkitError(Problem("reading a session by its id needs `opencode`", remedy))
    shown = f"opencode export {session_id}"
    # Into a file, since OpenCode exits without waiting for a pipe to drain.
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        try:
            done = subprocess.run(
                [program, "export", session_id],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                cwd=folder,
                env=os.environ | {f"OPENCODE_{switch}": "1" for switch in _SWITCHES},
                timeout=_EXPORT_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise _failed(shown, str(error)) from None
        complaint = done.stderr.decode(errors="replace")
        if done.returncode and "Session not found" in complaint:
            return None
        if done.returncode:
            raise _failed(shown, complaint or f"exit status {done.returncode}")
        refuse_oversized(os.fstat(output.fileno()).st_size, shown)
        output.seek(0)
        text = output.read().decode(errors="replace")
    return OpenCodeSession.exported(JsonObject(parse_json(text, shown, EXPORT_AGAIN), file=shown))


def _failed(command: str, complaint: str) -> PromptkitError:
    plain = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", Redactor().text(complaint)).split())
    return PromptkitError(Problem(f"`{command}` failed: {plain[-500:]}", "Try it by itself."))


def read_storage(path: Path) -> Conversation:
    """`path` is a session's folder in `message`, or any folder above it that holds only one."""
    if path.name in ("", ".."):
        path = path.resolve()
    if re.fullmatch(SESSION_ID, path.name):
        storage, name = _Storage(_above(_above(path))), path.name
    else:
        storage = _Storage(_storage_at(path))
        name = storage.only_session()
    if (session := storage.session(name)) is None:
        remedy = "Name a session's folder where it lies in the storage, as storage/message/ID."
        raise PromptkitError(Problem("holds no messages of OpenCode's", remedy, file=str(path)))
    return read_session(session, storage.session, "the storage does not have its session")


class _Storage:
    def __init__(self, top: Path) -> None:
        self._top = top
        self._bytes_read = 0

    def only_session(self) -> str:
        """Subagents' sessions do not count."""
        folder = self._top / "message"
        names = [path.name for path in sorted(folder.glob("ses_*"))]
        own = {n: info for n in names if (info := self._info(n)).text("parentID") is None}
        if len(own) == 1:
            return next(iter(own))
        if not own:
            raise PromptkitError(Problem("holds no session", "Check the path.", file=str(folder)))
        latest = sorted(own, key=lambda name: own[name]["time"].number("updated") or 0)[::-1]
        titled = (f"{name} ({own[name].text('title') or 'untitled'})" for name in latest)
        message = f"holds {len(own):,} sessions: {listing(titled, most=5)}"
        remedy = f"Name one, as in {folder / latest[0]}."
        raise PromptkitError(Problem(message, remedy, file=str(folder)))

    def session(self, name: str) -> OpenCodeSession | None:
        if not re.fullmatch(SESSION_ID, name):
            return None
        files = _json_files(self._top / "message" / name)
        if files and not (self._top / "part").is_dir():
            remedy = "What was said is in it. Copy it too, and keep it beside `message`."
            raise PromptkitError(Problem("no such folder", remedy, file=str(self._top / "part")))
        messages = [self._message(name, file) for file in files]
        messages.sort(key=lambda message: message["info"]["time"].number("created") or 0)
        return OpenCodeSession(self._info(name), messages) if messages else None

    def _message(self, session: str, file: Path) -> JsonObject:
        folders = (self._top / "part" / file.stem, self._top / "part" / session / file.stem)
        parts = [self._read(part) for folder in folders for part in _json_files(folder)]
        return JsonObject({"info": self._read(file), "parts": parts})

    def _info(self, session: str) -> JsonObject:
        patterns = (f"session/*/{session}.json", f"info/{session}.json")
        file = next((file for pattern in patterns for file in self._top.glob(pattern)), None)
        return read_json_object(file, _RESTORE) if file else JsonObject({})

    def _read(self, file: Path) -> JsonObject:
        record = read_json_object(file, _RESTORE)
        self._bytes_read += file.stat().st_size
        refuse_oversized(self._bytes_read, str(self._top))
        return record


def _storage_at(path: Path) -> Path:
    near = (path, path / "storage", path / "session", path / "storage/session")
    above = [_above(path)] if path.name in ("message", "part") else []
    if top := next((top for top in (*near, *above) if (top / "message").is_dir()), None):
        return top
    remedy = "Name a file, a session's id, or OpenCode's older `storage` folder."
    raise PromptkitError(Problem("is a folder, with no `message` folder", remedy, file=str(path)))


def _above(path: Path) -> Path:
    return path.parent if path.name not in ("", "..") else path.resolve().parent


def _json_files(folder: Path) -> list[Path]:
    """In the order in which they were made, which their names follow."""
    # A copy made on macOS has a hidden `._` twin of each file.
    return sorted(folder.glob("[!.]*.json"))


_KINDS = (
    "Give an OpenCode session id, a file from `opencode export`, OpenCode's older `storage` "
    f"folder, the .jsonl file of a Claude Code or Codex session, or a log. {UNDER_MESSAGES}"
)


def read_conversation(source: str) -> Conversation | Batch:
    """What a file, a folder or an OpenCode session holds, without secrets."""
    try:
        found = _read(source)
    except RecursionError:
        raise _refused(source, "its subagents are nested too deeply") from None
    redactor = Redactor()
    if isinstance(found, list):
        return [_redacted(one, redactor) if isinstance(one, Conversation) else one for one in found]
    if not found.transcript.events:
        raise _refused(source, "holds no conversation")
    return _redacted(found, redactor)


def _redacted(conversation: Conversation, redactor: Redactor) -> Conversation:
    played = conversation.transcript
    events = tuple(redactor.record(event, by_a_model=False) for event in played.events)
    stored = attrs.evolve(played, events=events).to_dict()
    return attrs.evolve(
        conversation,
        session=redactor.text(conversation.session),
        title=conversation.title and redactor.text(conversation.title),
        transcript=Transcript.from_dict(redactor.data(stored)),
        gaps=tuple(attrs.evolve(g, message=redactor.text(g.message)) for g in conversation.gaps),
    )


def _read(source: str) -> Conversation | Batch:
    if os.path.isdir(source):
        return read_storage(Path(source))
    if os.path.lexists(source):
        return _read_file(Path(source))
    if not re.fullmatch(SESSION_ID, source):
        raise _refused(source, "no such file or folder")
    if (session := _run_export(source)) is None:
        remedy = "`opencode session list` shows the sessions of the current project."
        raise PromptkitError(Problem(f"OpenCode has no session {source}", remedy))
    return read_session(session, _run_export, "OpenCode does not have its session")


def _read_file(path: Path) -> Conversation | Batch:
    text, file = source_text(path), str(path)
    if log := read_log(text, path):
        return log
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
    messages = export.lenient().records("messages")
    if not any("role" in m["info"].data or m.data.keys() >= {"info", "parts"} for m in messages):
        raise _refused(file, "holds no conversation")
    remedy = "export its session, which the call's output names, into the same folder"
    return read_session(OpenCodeSession.exported(export), partial(_export_beside, path), remedy)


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
