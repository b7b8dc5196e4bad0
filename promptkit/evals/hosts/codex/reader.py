"""From a Codex session's file, which Codex calls a rollout, to a conversation.

Codex writes the file as it works, so a harness reads a live session from it too.
"""

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from promptkit.evals.hosts.codex import recorded_calls as calls
from promptkit.evals.hosts.codex.skill_loads import (
    ListedSkill,
    injected_load,
    read_listing,
    with_loads,
)
from promptkit.evals.hosts.conversation import (
    Conversation,
    EventLog,
    Facts,
    Gap,
    Permissions,
    RecordedPrompt,
    as_conversation,
)
from promptkit.evals.hosts.json_lines import Lines, read_lines
from promptkit.evals.hosts.json_objects import JsonObject, joined_text, span
from promptkit.evals.transcript import ToolCall
from promptkit.tools import BASH, TASK

_PROJECT_FILE = "AGENTS.md"
_ACCEPTED_PLAN = "Implement the plan."
_INSTRUCTIONS = re.compile(
    r"# AGENTS\.md instructions.*\n\n<INSTRUCTIONS>\n((?s:.*))\n</INSTRUCTIONS>"
    r"|<user_instructions>\n\n((?s:.*))\n\n</user_instructions>"
)
# Some releases list their skills inside the same wrapper.
_SKILLS = "\n\n## Skills\nA skill is "
_BETWEEN_FILES = "\n\n--- project-doc ---\n\n"
_NOT_THE_USER = re.compile(r"\s*(?:<[a-z]+_\w+[ >]|<skill>|# AGENTS\.md instructions)")
_USERS_ITEMS = ("UserMessage", "user_message")
_TURN_ENDS = ("task_complete", "turn_aborted")
# These put text before the user, and return at once.
_SPEAKING_TOOLS = ("send_message_to_user_async", "request_user_input_async")


class _Entry(NamedTuple):
    """A line, without its wrapping. `kind` is the type of what it holds."""

    kind: str
    body: JsonObject
    at: int | None
    of_the_model: bool
    """Whether the model wrote or read it, as opposed to an event for the user's screen."""

    @property
    def is_request(self) -> bool:
        return self.of_the_model and self.kind.endswith("_call")

    @property
    def is_output(self) -> bool:
        return self.of_the_model and self.kind.endswith("_output")

    @property
    def role(self) -> str | None:
        return self.body.text("role") if self.of_the_model and self.kind == "message" else None


def is_codex(source: Lines) -> bool:
    """Whether these lines are Codex's, and not Claude Code's."""
    kinds = ("session_meta", "response_item", "message")
    return any(line.text("type") in kinds for line in source.records)


def read_codex(source: Lines, path: Path, permissions: Permissions | None = None) -> Conversation:
    """The session in `source`, with the subagents whose files are in the same store as `path`.

    The file does not record granted permissions. A harness gives them by the id of each item.
    """
    entries = _entries(source)
    meta = next((e.body for e in entries if e.kind == "session_meta"), JsonObject({}))
    contexts = [entry.body for entry in entries if entry.kind == "turn_context"]
    times = [entry.at for entry in entries if entry.at is not None]
    start = min(times, default=None)
    workspace = next(filter(None, (body.text("cwd") for body in (meta, *contexts))), None)
    reader = _CodexReader(EventLog(workspace, start), path, permissions)
    reader.read(entries, parent=None)
    gaps = [*source.gaps, *reader.gaps]
    if any(entry.kind == "thread_rolled_back" for entry in entries):
        gaps.append(Gap("the user went back to an earlier turn; both branches are given, in order"))
    if meta["history_base"].data:
        gaps.append(Gap("it continues another session, whose turns are in that session's file"))
    facts = Facts(
        agents=[],
        models=[context.text("model") for context in contexts],
        prompts=[prompt for entry in entries for prompt in _prompts(entry)],
        duration_ms=span(start, max(times, default=None)),
        attachments=sum(
            part.text("type") == "input_image"
            for entry in entries
            if entry.role == "user"
            for part in entry.body.records("content")
        ),
        is_subagent="subagent" in meta["source"].data,
        cut_short=_cut_short(entries),
        subagent_remedy="copy its rollout file into the same folder",
        gaps=gaps,
        skills={skill.name: skill.description for skill in reader.skills},
        tools=calls.TOOLS,
    )
    session = meta.text("id") or path.stem
    return as_conversation("codex", session, None, reader.log.events, facts)


class _CodexReader:
    def __init__(self, log: EventLog, path: Path, permissions: Permissions | None) -> None:
        self.log = log
        self.gaps: list[Gap] = []
        self.skills: list[ListedSkill] = []
        self._path = path
        self._permissions = permissions
        self._turns: dict[str, list[list[_Entry]]] = {}
        """The turns of each subagent that are not yet given to a call."""
        self._read_turns: set[str | None] = set()

    def read(self, entries: Sequence[_Entry], parent: str | None) -> None:
        self._read_turns |= {e.body.text("turn_id") for e in entries if e.kind == "task_started"}
        index = _Index(entries)
        usage = _usage_by_reply(entries)
        has_events = any(entry.kind in _USERS_ITEMS for entry in entries)
        proposed = False
        for number, entry in enumerate(entries):
            if number in usage:
                self.log.model_call(entry.at, parent, **usage[number])
            if entry.role in ("developer", "user"):
                self._read_skills(entry, parent)
            if words := _users_words(entry, has_events=has_events):
                accepts = proposed and words == _ACCEPTED_PLAN
                self.log.say("user", words, entry.at, parent, accepts_plan=accepts)
                proposed = False
            elif (
                entry.role == "assistant"
                and (text := joined_text(entry.body.records("content"))).strip()
            ):
                self.log.say("assistant", text, entry.at, parent)
                proposed |= "<proposed_plan>" in text
            elif entry.is_request:
                self._read_request(entry, index, parent)
            elif entry in index.unrequested and (call := calls.read_item(entry.body)):
                self._read_item(call, entry, index, parent)
            elif _is_unread(entry):
                message = f"line {entry.body.line} has a message of the unknown type {entry.kind!r}"
                self.gaps.append(Gap(f"{message}, which is left out", hides_conduct=True))

    def _read_skills(self, entry: _Entry, parent: str | None) -> None:
        for text in (part.text("text") or "" for part in entry.body.records("content")):
            if load := injected_load(text):
                self._add(load, "", entry.at, parent)
            else:
                self.skills += read_listing(text)

    def _read_request(self, entry: _Entry, index: "_Index", parent: str | None) -> None:
        request = entry.body
        name, sent = calls.name_of(request), calls.arguments_of(request)
        call_id = request.text("call_id") or request.text("id") or ""
        if name in _SPEAKING_TOOLS:
            asked = (question.text("title") or "" for question in sent.records("questions"))
            self.log.say("assistant", sent.text("message") or "\n".join(asked), entry.at, parent)
            return
        if _is_poll(request):
            return
        outputs, ended = index.outputs(entry)
        if name == calls.SCRIPT:
            items = index.scripted.get(entry, [])
            recorded = [call for item in items if (call := calls.read_item(item.body))]
            made, is_whole = calls.read_script(sent.text("input") or "", "".join(outputs), recorded)
            for call, item in itertools.zip_longest(made, items):
                self._read_item(call, item or entry, index, parent)
            if is_whole:
                return
            message = "what a script called is not all recorded"
            self.gaps.append(Gap(message, len(self.log.events), hides_conduct=True))
        item_body = index.items.get(call_id)
        call = calls.read_call(request, outputs, item_body)
        call.fields["duration_ms"] = span(entry.at, ended)
        added = self._add(call, call_id, entry.at, parent)
        self.log.say_answers(added, ended)
        self._delegate(added, calls.subagent_of(request, outputs, item_body), index)

    def _read_item(
        self, call: calls.CodexCall, entry: _Entry, index: "_Index", parent: str | None
    ) -> None:
        added = self._add(call, entry.body.text("id") or "", entry.at, parent)
        self._delegate(added, calls.subagent_of(JsonObject({}), [], entry.body.lenient()), index)

    def _add(
        self, call: calls.CodexCall, call_id: str, at: int | None, parent: str | None
    ) -> ToolCall:
        fields: dict[str, Any] = {"permission": "unknown"}
        if call.tool == BASH and self.log.on_windows:
            fields["shell"] = "powershell"
        fields |= call.fields
        arguments = {key: value for key, value in call.arguments.items() if value is not None}
        if call.tool == BASH and (folder := arguments.pop("workdir", None)):
            (folder,) = self.log.relative([folder])
            arguments |= {} if folder == "." else {"workdir": folder}
        if self._permissions is not None:
            unasked = "denied" if fields["permission"] == "denied" else "none"
            fields["permission"] = self._permissions.get(call_id, unasked)
        made = [calls.CodexCall(call.tool, arguments, call.paths, fields)]
        if call.tool == BASH:
            made = with_loads(made[0], self.skills, lambda path: self.log.relative([path])[0])
        first, *_ = (
            self.log.tool_call(c.tool, c.arguments, at, parent, c.paths, **c.fields) for c in made
        )
        return first

    def _delegate(self, call: ToolCall, session: str | None, index: "_Index") -> None:
        """Each call gets one turn of the subagent's, and the last call all that are left."""
        if call.tool != TASK or not session or call.status == "denied":
            return
        if session not in self._turns:
            self._turns[session] = self._load(session)
        index.tasks[session] -= 1
        turns = self._turns[session]
        count = 1 if index.tasks[session] > 0 else len(turns)
        entries = [entry for turn in turns[:count] for entry in turn]
        del turns[:count]
        # The prompt is encrypted in the subagent's own file, and a running turn may absorb it.
        if (entries or self._found(session)) and not any(e.kind in _USERS_ITEMS for e in entries):
            self.log.say("user", str(call.arguments.get("prompt") or ""), None, call.id)
        if reason := _cut_short(entries, may_be_stopped=True):
            self.gaps.append(Gap(f"a subagent's record is unfinished: {reason}", None, True))
        self.read(entries, call.id)

    def _found(self, session: str) -> Path | None:
        """Files lie in a folder for each day, and a subagent may start after midnight."""
        if not re.fullmatch(r"[\w-]{1,99}", session):
            return None
        folder, name = self._path.absolute().parent, f"rollout-*{session}.jsonl"
        in_store = len(folder.parents) > 2 and folder.parents[2].name == "sessions"
        files = folder.parents[2].glob(f"*/*/*/{name}") if in_store else folder.glob(name)
        return min(files, default=None)

    def _load(self, session: str) -> list[list[_Entry]]:
        if (file := self._found(session)) is None:
            return []
        source = read_lines(file)
        self.gaps += source.gaps
        turns: list[list[_Entry]] = [[]]
        for entry in _entries(source):
            if entry.kind == "task_started":
                turns.append([])
            turns[-1].append(entry)
        # A subagent that is forked from the session starts with a copy of its turns.
        new = [turn for turn in turns[1:] if turn[0].body.text("turn_id") not in self._read_turns]
        return new if turns[1:] else turns


class _Index:
    """The outputs and items of a session, by the request that they belong to."""

    def __init__(self, entries: Sequence[_Entry]) -> None:
        self.items: dict[str, JsonObject] = {}
        self.scripted: dict[_Entry, list[_Entry]] = {}
        self.unrequested: set[_Entry] = set()
        self.tasks: Counter[str | None] = Counter()
        """How many calls start or resume each subagent."""
        self._outputs: dict[_Entry, list[_Entry]] = {}
        requests = [entry for entry in entries if entry.is_request]
        self._match_outputs(entries)
        self._match_items(entries, requests)
        for request in requests:
            item = self.items.get(request.body.text("call_id") or "")
            outputs, _ = self.outputs(request)
            if calls.is_task(request.body):
                self.tasks[calls.subagent_of(request.body, outputs, item)] += 1

    def outputs(self, request: _Entry) -> tuple[list[str], int | None]:
        """The texts that answered a request, and the time of the last."""
        found = self._outputs.get(request, [])
        return [calls.output_text(entry.body) for entry in found], found[-1].at if found else None

    def _match_outputs(self, entries: Sequence[_Entry]) -> None:
        waiting: dict[str | None, _Entry] = {}
        running: dict[str, _Entry] = {}
        for entry in entries:
            if entry.is_request:
                waiting[entry.body.text("call_id")] = entry
            elif entry.is_output and (request := waiting.pop(entry.body.text("call_id"), None)):
                self._outputs.setdefault(request, []).append(entry)
                if calls.name_of(request.body) == "write_stdin":
                    session = str(calls.arguments_of(request.body).data.get("session_id"))
                    if command := running.get(session):
                        self._outputs[command].append(entry)
                elif started := calls.running_session(calls.output_text(entry.body)):
                    running[started] = request

    def _match_items(self, entries: Sequence[_Entry], requests: Sequence[_Entry]) -> None:
        requested = {r.body.text("call_id") or r.body.text("id") for r in requests} - {None}
        scripts = [r for r in requests if calls.name_of(r.body) == calls.SCRIPT]
        starts = [script.at or 0 for script in scripts]
        for entry in entries:
            if entry.of_the_model or not (name := entry.body.text("id")):
                continue
            if name in requested:
                self.items[name] = entry.body
            elif call := calls.read_item(entry.body):
                if call.tool == TASK:
                    self.tasks[calls.subagent_of(JsonObject({}), [], entry.body)] += 1
                # An item is written when it ends, which may be many calls after it began.
                if before := bisect.bisect_right(starts, entry.at or 0):
                    self.scripted.setdefault(scripts[before - 1], []).append(entry)
                else:
                    self.unrequested.add(entry)


def _entries(source: Lines) -> list[_Entry]:
    entries: list[_Entry] = []
    inherited = 0
    for line in source.records:
        kind, at = line.text("type") or "", line.time("timestamp")
        if "payload" not in line.data:  # The earliest releases wrap nothing.
            entries.append(_Entry(kind or "session_meta", line, at, of_the_model=bool(kind)))
            continue
        body = line["payload"]
        if kind == "session_meta" and not entries:
            inherited = body.number("subagent_history_start_ordinal") or 0
        elif (line.lenient().number("ordinal") or inherited) < inherited:
            continue
        if body.text("type") == "item_completed":
            body, at = body["item"], body.number("started_at_ms") or at
        named = body.text("type") if kind in ("response_item", "event_msg") else kind
        entries.append(_Entry(named or "", body, at, of_the_model=kind == "response_item"))
    return entries


def _users_words(entry: _Entry, *, has_events: bool) -> str:
    """Codex sends much under the user's role, but has an event only for what the user sent."""
    if entry.kind in _USERS_ITEMS:
        return entry.body.text("message") or joined_text(entry.body.records("content"))
    if has_events or entry.role != "user":
        return ""
    texts = (part.text("text") or "" for part in entry.body.records("content"))
    return "\n".join(text for text in texts if text and not _NOT_THE_USER.match(text))


def _is_unread(entry: _Entry) -> bool:
    """Other types of item are bookkeeping, unless a newer release keeps messages in them."""
    spoken = entry.body.data.get("role") in ("user", "assistant") or "call_id" in entry.body.data
    return entry.of_the_model and spoken and not (entry.role or entry.is_output)


def _is_poll(request: JsonObject) -> bool:
    """Asking a running command for more output is part of that command."""
    return calls.name_of(request) == "write_stdin" and not calls.arguments_of(request).text("chars")


def _usage_by_reply(entries: Sequence[_Entry]) -> dict[int, dict[str, int | None]]:
    """The tokens of each model call, by the index of the first entry of its reply."""
    usage: dict[int, dict[str, int | None]] = {}
    current: int | None = None
    replying, total = False, None
    for number, entry in enumerate(entries):
        if entry.is_request or entry.role == "assistant" or entry.kind == "reasoning":
            if not replying:
                current, replying, usage[number] = number, True, {}
        elif entry.is_output or entry.role or entry.kind in _TURN_ENDS:
            replying = False
        elif entry.kind == "token_count" and current is not None:
            # The same counts are written again whenever the rate limits change.
            info = entry.body["info"]
            if info.data and info["total_token_usage"].data != total and not usage[current]:
                counts = info["last_token_usage"]
                usage[current] = {
                    "input_tokens": counts.number("input_tokens"),
                    "output_tokens": counts.number("output_tokens"),
                    "cached_tokens": counts.number("cached_input_tokens"),
                    "cache_write_tokens": counts.number("cache_write_input_tokens"),
                }
            total = info["total_token_usage"].data or total
    return usage


def _prompts(entry: _Entry) -> Iterator[RecordedPrompt]:
    body = entry.body.lenient()
    if entry.kind == "session_meta" and (text := body["base_instructions"].text("text")):
        yield RecordedPrompt(text=text)
    kinds = body["internal_chat_message_metadata_passthrough"].texts("content_item_kinds")
    for number, part in enumerate(body.records("content") if entry.role else []):
        text = part.text("text") or ""
        if kinds[number : number + 1] == ["generic.developer_instructions"]:
            yield RecordedPrompt(text=text)
        elif entry.role == "user" and (wrapped := _INSTRUCTIONS.match(text)):
            files = (wrapped[1] or wrapped[2] or "").partition(_SKILLS)[0].split(_BETWEEN_FILES)
            yield from (RecordedPrompt(text=file, file=_PROJECT_FILE) for file in files if file)


def _cut_short(entries: Sequence[_Entry], *, may_be_stopped: bool = False) -> str | None:
    for entry in reversed(entries):
        if entry.kind == "turn_aborted":
            return None if may_be_stopped else "its last turn was interrupted"
        if entry.kind == "task_complete":
            error = entry.body["error"].text("message")
            return f"it ended in an error ({error[:200]})" if error else None
        if entry.kind == "task_started":
            return "the agent was still at work"
    last = next((e for e in entries[::-1] if e.role or e.is_request or e.is_output), None)
    return "the agent was still at work" if last and not last.role else None
