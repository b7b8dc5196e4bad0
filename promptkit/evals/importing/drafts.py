"""Drafting a test from a recorded conversation."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from promptkit.cases.case_files import read_case
from promptkit.cases.layout import is_test, tests_folder
from promptkit.cases.rules import ALL_RULES, BEHAVIOR, RUBRIC
from promptkit.compose.layout import EVALS
from promptkit.errors import Problem, PromptkitError
from promptkit.evals.hosts.conversation import Conversation
from promptkit.evals.scoring import Finding
from promptkit.evals.transcript import Transcript
from promptkit.files import yaml
from promptkit.files.tree import show_path
from promptkit.files.write import write_new

_LONGEST_NAME = 48
_HEADING = """\
# DRAFT, made by `promptkit eval import`. Before you rely on it:
# - Check the turns for private data. They are sent as they are, whatever the agent replies.
# - Put the files that the agent needs in the workspace.
# - {advice}
# Then remove this comment and the tag `draft`.
"""
_IF_BROKEN = "Keep the rules that matter. The recorded conversation broke each of these."
_IF_CLEAN = "Say what went wrong, as `behavior` or a `rubric`. No rule found fault with it."


def draft_test(
    root: Path, conversation: Conversation, findings: Sequence[Finding], path: Path | None = None
) -> Path:
    """Write a test that says what the user said, and requires the rules that the agent broke.

    It goes to `path`, or else among the project's tests. No file is ever replaced.
    """
    transcript = conversation.transcript
    own = (m for _, m in transcript.messages() if m.role == "user" and m.parent is None)
    turns = [message.text for message in own if message.text.strip()]
    if not turns:
        message = "no test can be drafted, since the user says nothing in this conversation"
        raise PromptkitError(Problem(message, "Import it without --as-test."))
    path = path or tests_folder(root / EVALS) / "imported" / f"{_name(conversation, turns)}.yaml"
    if not is_test(path.name):
        problem = Problem("would not be read as a test", "Name a .yaml file.", file=str(path))
        raise PromptkitError(problem)

    broken = _broken_rules(findings)
    test: dict[str, Any] = {
        "name": conversation.title,
        "description": f"Drafted from {conversation.harness} session {conversation.session}.",
        "tags": ["draft", "imported"],
        "prompts": turns,
        "approvalStrategy": _strategy(transcript),
        "expectedViolations": [
            {"rule": rule, "shouldViolate": False} for rule in broken or [ALL_RULES]
        ],
    }
    heading = _HEADING.format(advice=_IF_BROKEN if broken else _IF_CLEAN)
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
    return "-".join(filter(None, (words[:_LONGEST_NAME].rstrip("-") or "session", ending)))


def _broken_rules(findings: Sequence[Finding]) -> list[str]:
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
