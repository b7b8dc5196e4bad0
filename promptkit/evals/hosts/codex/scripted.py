"""A script's calls as Codex makes them: it reads with commands, and writes with patches."""

import re
import shlex
from pathlib import Path
from typing import Any

from promptkit.evals.harness.trial_folder import ToolFailure, TrialFolder
from promptkit.evals.models.chat import Call, model_error
from promptkit.tools import COMMON_TOOLS, TASK


def as_codexs_call(call: Call, folder: TrialFolder) -> Call:
    """A call that has Codex's names already is left as it is."""
    if call.tool not in COMMON_TOOLS:
        return call
    if call.tool == TASK:
        remedy = "Codex delegates in several steps. Run this script under another harness."
        raise model_error("a script cannot call `task` in Codex", remedy)
    try:
        return Call(call.id, "exec_command", {"cmd": _command(call.tool, call.arguments, folder)})
    except (KeyError, TypeError, AttributeError):
        message = f"the script's call of {call.tool} lacks an argument, or has one that is not text"
        raise model_error(message, "Correct it.") from None


def _command(tool: str, given: dict[str, Any], folder: TrialFolder) -> str:
    place = given.get("path") or "."
    match tool:
        case "read":
            return shlex.join(["cat", given["filePath"]])
        case "list":
            return shlex.join(["ls", place])
        case "glob":
            pattern = f"{place.rstrip('/')}/{given['pattern']}".replace("**/", "*")
            return shlex.join(["find", place, "-type", "f", "-path", pattern])
        case "grep":
            only = ["--glob", given["include"]] if "include" in given else []
            # Finding nothing is no failure of the tool that the script names.
            search = ["rg", "-n", *only, "-e", given["pattern"], place]
            return f"{shlex.join(search)} || test $? = 1"
        case "write":
            lines = (f"+{line}" for line in given["content"].splitlines())
            return _patch(f"*** Add File: {given['filePath']}", *lines)
        case "edit":
            return _patch(f"*** Update File: {given['filePath']}", *_hunks(given, folder))
        case _:
            return str(given["command"])


def _hunks(given: dict[str, Any], folder: TrialFolder) -> list[str]:
    """A patch replaces whole lines, so the rest of each is taken from the file."""
    old, new = given["oldString"], given["newString"]
    try:
        path: Path | None = folder.resolve(given["filePath"])
    except ToolFailure:
        path = None
    text = path.read_text("utf-8", "replace") if path and path.is_file() else ""
    found = re.findall(rf"(?m)^.*{re.escape(old)}.*$", text) or [old]
    hunks = []
    for lines in found if given.get("replaceAll") else found[:1]:
        hunks += ["@@", *(f"-{line}" for line in lines.splitlines())]
        hunks += (f"+{line}" for line in lines.replace(old, new).splitlines())
    return hunks


def _patch(*lines: str) -> str:
    """Codex applies a patch that is given as a command, for any model."""
    return "\n".join(["apply_patch <<'PATCH'", "*** Begin Patch", *lines, "*** End Patch", "PATCH"])
