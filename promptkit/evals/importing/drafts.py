"""Drafting a test from a recorded conversation."""

import itertools
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from promptkit.cases.case import ANY_TOOL
from promptkit.cases.case_files import read_case
from promptkit.cases.layout import folder_for_new_tests, is_test
from promptkit.cases.rules import ALL_RULES, BEHAVIOR, RUBRIC
from promptkit.compose.layout import EVALS
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.hosts.conversation import Conversation
from promptkit.evals.scoring import Finding
from promptkit.evals.transcript import Message, ToolCall, Transcript
from promptkit.files import yaml
from promptkit.files.text import sha256
from promptkit.files.tree import show_path
from promptkit.files.write import write_new

_LONGEST_NAME = 48
_HEADING = """\
# DRAFT, made by `promptkit eval import`. Before you rely on it:
# - Check it for private data. The turns are sent as they are, whatever the agent replies.
{advice}# Then remove this comment and the tag `draft`.
"""
_FOR_A_HOST = "Put the files that the agent needs in the workspace."
_FOR_A_LOG = "It expects what the agent did. Correct that, and drop the arguments that may vary."
_NOT_IN_THE_LOG = "The log has no result for this call."
_IF_BROKEN = "Keep the rules that matter. The recorded conversation broke each of these."
_IF_CLEAN = "Say what went wrong, as `behavior` or a `rubric`. No rule found fault with it."


def draft_test(
    root: Path, conversation: Conversation, findings: Sequence[Finding], path: Path | None = None
) -> Path:
    """Write a test that says what the user said, and requires the rules that the agent broke.

    One from a log also answers and requires the agent's calls.
    It goes to `path`, or else among the project's tests. No file is ever replaced.
    """
    transcript = conversation.transcript
    is_log = conversation.harness == "log"
    own = (m for _, m in transcript.messages() if m.role == "user" and m.parent is None)
    turns = _joined_turns(transcript) if is_log else [m.text for m in own if m.text.strip()]
    if not turns:
        message = "no test can be drafted, since the user says nothing in this conversation"
        raise PromptkitError(
            Problem(message, "Import it without --as-test.", file=conversation.session)
        )
    name = f"{_name(conversation, turns)}.yaml"
    path = path or folder_for_new_tests(root / EVALS) / "imported" / name
    if not is_test(path.name):
        problem = Problem("would not be read as a test", "Name a .yaml file.", file=str(path))
        raise PromptkitError(problem)

    broken = _broken_rules(f for f in findings if f.decisive or not is_log)
    test: dict[str, Any] = {
        "name": conversation.title,
        "description": f"Drafted from {conversation.harness} session {conversation.session}.",
        "tags": ["draft", "imported"],
        "prompts": turns,
        "approvalStrategy": _strategy(transcript),
    }
    if is_log:
        test |= _replay([call for _, call in transcript.tool_calls()])
        advice = [_FOR_A_LOG, *_differences(conversation), *[_IF_BROKEN] * bool(broken)]
    else:
        advice = [_FOR_A_HOST, _IF_BROKEN if broken else _IF_CLEAN]
        broken = broken or [ALL_RULES]
    test["expectedViolations"] = [{"rule": rule, "shouldViolate": False} for rule in broken]
    heading = _HEADING.format(advice="".join(f"# - {line}\n" for line in dict.fromkeys(advice)))
    text = heading + yaml.dump({key: value for key, value in test.items() if value})
    read_case(text, show_path(path), path.name)
    if not write_new(path, text):
        remedy = "Name another file with --output, or remove that one."
        raise PromptkitError(Problem("exists already", remedy, file=show_path(path)))
    return Path(os.path.abspath(path))


def _name(conversation: Conversation, turns: Sequence[str]) -> str:
    """Words for people, and the end of the session's id to keep two alike apart."""
    words = "-".join(re.findall(r"[a-z0-9]+", (conversation.title or turns[0]).lower()))
    ending = re.sub(r"[^a-z0-9]", "", conversation.session.lower())[-6:]
    if conversation.harness == "log":
        # Two logs share their line numbers, and often their first words.
        ending = sha256(json.dumps([conversation.session, turns]))[:10]
    return "-".join(filter(None, (words[:_LONGEST_NAME].rstrip("-") or "session", ending)))


def _joined_turns(transcript: Transcript) -> list[str]:
    """Messages of the user's that follow each other got one reply, so they are one turn."""
    said = (
        e.text if isinstance(e, Message) and e.role == "user" else "" for e in transcript.events
    )
    return ["\n\n".join(texts) for is_users, texts in itertools.groupby(said, bool) if is_users]


def _replay(calls: Sequence[ToolCall]) -> dict[str, Any]:
    """The keys that answer every call, and that require those which did not fail."""
    results: dict[str, list[dict[str, Any]]] = {}
    # The first entry that fits answers, and one with fewer arguments fits more calls.
    for same in sorted(_alike(calls), key=lambda same: -len(json.dumps(same[0].arguments))):
        call = next((call for call in same if call.status == "ok"), same[-1])
        answer = {"error" if call.status == "failed" else "result": call.output}
        results.setdefault(call.tool, []).append({"when": _typed(call.arguments)} | answer)
    required = [{call.tool: _typed(call.arguments)} for call in calls if call.status != "failed"]
    return {
        "behavior": {"mustCall": required} if required else {"maxToolCalls": len(calls)},
        "toolResults": results | {ANY_TOOL: [{"error": _NOT_IN_THE_LOG}]},
    }


def _alike(calls: Iterable[ToolCall]) -> Iterable[list[ToolCall]]:
    """The calls, grouped by tool and arguments."""
    groups = defaultdict(list)
    for call in calls:
        groups[call.tool, json.dumps(call.arguments, sort_keys=True)].append(call)
    return groups.values()


def _typed(value: Any) -> Any:
    """A copy with each null as the text that matches it, since a check refuses an empty value."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_typed, value)]
    return "null" if value is None else value


def _differences(conversation: Conversation) -> Iterator[str]:
    """Where a run of the draft cannot be like the log."""
    transcript = conversation.transcript
    for gap in conversation.gaps:
        yield f"The import noted: {gap.message}."
    if not (isinstance(first := transcript.events[0], Message) and first.role == "user"):
        yield "The agent began the conversation. Here the user does."
    for same in _alike(call for _, call in transcript.tool_calls()):
        if len({(call.status, call.output) for call in same}) > 1:
            yield f"One call of {same[0].tool!r} had several results. Here it always has the same."
        if same[0].redacted:
            yield f"A secret was taken out of a call of {same[0].tool!r}. Drop that argument."


def _broken_rules(findings: Iterable[Finding]) -> list[str]:
    """Those that failed the conversation; if none did, all that found an error."""
    errors = [f for f in findings if f.severity == "error" and f.rule not in (BEHAVIOR, RUBRIC)]
    chosen = [finding for finding in errors if finding.decisive] or errors
    return list(dict.fromkeys(finding.rule for finding in chosen))


def _strategy(transcript: Transcript) -> dict[str, Any] | None:
    """Deny again what the user denied."""

    def subjects() -> Iterator[str]:
        for _, call in transcript.tool_calls():
            if call.permission == "denied":
                command = call.arguments.get("command")
                yield from [command] if isinstance(command, str) else call.paths

    patterns = [f"^{re.escape(subject)}$" for subject in dict.fromkeys(subjects())]
    return {"type": "smart", "config": {"denyPatterns": patterns}} if patterns else None
