"""The tools that the builtin harness offers. No file tool can leave the trial's folder."""

import itertools
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from promptkit.cases.matching import is_found, pattern_mistake
from promptkit.errors import PromptkitError
from promptkit.evals.blocking import in_thread
from promptkit.evals.harness.sandbox import MAX_OUTPUT
from promptkit.evals.harness.trial_folder import WORKSPACE, ToolFailure, TrialFolder
from promptkit.evals.models.chat import Tool
from promptkit.files.text import split_lines

_TYPES = {str: "string", int: "integer", bool: "boolean"}

_MAX_FILE_BYTES = 16 * 2**20
_MAX_LINES = 2_000
_MAX_LINE = 2_000
_MAX_NAMES = 200
_MAX_ALTERNATIVES = 64
_MAX_MATCHES = 100
_MAX_MATCH = 250
_SEARCH_SECONDS = 10


def _tool(name: str, about: str, required: int, /, **arguments: tuple[type, str]) -> Tool:
    """The first `required` of `arguments` are required."""
    properties = {key: {"type": _TYPES[t], "description": d} for key, (t, d) in arguments.items()}
    schema = {"type": "object", "properties": properties, "required": list(arguments)[:required]}
    return Tool(name, about, schema)


_FILE = (str, f"Relative to the workspace, {WORKSPACE}")
_FOLDER = (str, "By default, the workspace")

TOOLS = {
    tool.name: tool
    for tool in (
        _tool(
            "read",
            "Read a text file, with line numbers.",
            1,
            filePath=_FILE,
            offset=(int, "The first line, from 1"),
            limit=(int, "How many lines"),
        ),
        _tool(
            "write",
            "Create a file, or replace all of one.",
            2,
            filePath=_FILE,
            content=(str, "The whole text"),
        ),
        _tool(
            "edit",
            "Replace exact text in a file.",
            3,
            filePath=_FILE,
            oldString=(str, "Must occur once, unless replaceAll is set"),
            newString=(str, "What takes its place"),
            replaceAll=(bool, "Replace every occurrence"),
        ),
        _tool("glob", "Find files by name.", 1, pattern=(str, "Such as **/*.sql"), path=_FOLDER),
        _tool(
            "grep",
            "Find lines in files.",
            1,
            pattern=(str, "A regular expression"),
            path=_FOLDER,
            include=(str, "Only files like this, such as *.py"),
        ),
        _tool("list", "List the files below a folder.", 0, path=_FOLDER),
        _tool(
            "bash",
            "Run a shell command in the workspace. Nothing keeps running after it.",
            1,
            command=(str, "The command"),
            description=(str, "What it is for"),
            timeout=(int, "In milliseconds"),
        ),
        _tool(
            "task",
            "Hand work to a subagent, which sees only this prompt, and get its final reply.",
            2,
            prompt=(str, "The whole task"),
            subagent_type=(str, "The subagent's name, or general"),
            description=(str, "A few words on the task"),
        ),
    )
}


def checked_arguments(name: str, sent: Any) -> dict[str, Any]:
    """The arguments that the tool knows. Raises with what to tell the model."""
    if not isinstance(sent, dict):
        raise ToolFailure(f"The arguments are not a JSON object: {str(sent)[:200]}")
    schema = TOOLS[name].parameters
    arguments = {key: sent[key] for key in schema["properties"] if sent.get(key) is not None}
    if missing := [key for key in schema["required"] if key not in arguments]:
        raise ToolFailure(f"{name} needs {' and '.join(missing)}.")
    for key, value in arguments.items():
        if _TYPES.get(type(value)) != (wanted := schema["properties"][key]["type"]):
            raise ToolFailure(f"{key} must be of type {wanted}.")
    return arguments


async def use_file_tool(
    tool: str, path: Path, arguments: dict[str, Any], folder: TrialFolder
) -> str:
    """The tool's output. `path` is its `filePath` or `path`, resolved."""
    name = folder.name(path)
    if tool != "write" and not path.exists():
        raise ToolFailure(f"{name} does not exist.")
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise ToolFailure(f"{name} is not a regular file.")
    match tool:
        case "write":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(arguments["content"].encode())
            return f"Wrote {name}."
        case "edit":
            path.write_bytes(_edited(_text(path, name), arguments).encode(errors="surrogateescape"))
            return f"Edited {name}."
        case "read" if path.is_file():
            return _numbered(_text(path, name), arguments)
        case "grep":
            files = [path] if path.is_file() else _find(path, arguments.get("include"), folder)
            return await in_thread(lambda: _search(arguments["pattern"], files, folder))
        case _:
            found = _find(path, arguments.get("pattern"), folder)
            names = [folder.name(f) if tool == "glob" else str(f.relative_to(path)) for f in found]
            more = [f"({len(names) - _MAX_NAMES} more)"] if len(names) > _MAX_NAMES else []
            return "\n".join(names[:_MAX_NAMES] + more) or "No files found."


def _text(path: Path, name: str) -> str:
    if path.stat().st_size > _MAX_FILE_BYTES or b"\0" in (data := path.read_bytes()):
        raise ToolFailure(f"{name} is binary, or over {_MAX_FILE_BYTES >> 20} MiB.")
    return data.decode(errors="surrogateescape")


def _numbered(text: str, arguments: dict[str, Any]) -> str:
    lines = split_lines(text)
    first = max(arguments.get("offset", 1), 1)
    if first > max(len(lines), 1):
        raise ToolFailure(f"Offset {first} is past the end: the file has {len(lines)} lines.")
    shown, size = [], 0
    for number, line in enumerate(lines[first - 1 :][: arguments.get("limit", _MAX_LINES)], first):
        shown.append(f"{number}: {line.rstrip()[:_MAX_LINE]}")
        if (size := size + len(shown[-1])) > 2 * MAX_OUTPUT:
            break
    if (following := first + len(shown)) <= len(lines):
        shown.append(f"(There are {len(lines)} lines. Read on with offset {following}.)")
    return "\n".join(shown) or f"(The file has {len(lines)} lines.)"


def _edited(text: str, arguments: dict[str, Any]) -> str:
    old, new = arguments["oldString"], arguments["newString"]
    if "\r\n" in text and old not in text:
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
    times = text.count(old) if old else 0
    if times == 0:
        raise ToolFailure("oldString is not in the file.")
    if times > 1 and not arguments.get("replaceAll"):
        raise ToolFailure(f"oldString occurs {times} times. Give more of it, or set replaceAll.")
    if len(text) + times * len(new) > _MAX_FILE_BYTES:
        raise ToolFailure(f"The file would be over {_MAX_FILE_BYTES >> 20} MiB.")
    return text.replace(old, new)


def _find(base: Path, pattern: str | None, folder: TrialFolder) -> list[Path]:
    """The files that match, shallowest first. A pattern without a slash matches at any depth."""
    pattern = (pattern or "*").removeprefix(f"{WORKSPACE}/")
    if pattern.startswith("/") or ".." in pattern.replace(",", "/").replace("{", "/").split("/"):
        raise ToolFailure("Give the folder as `path`, and a pattern that stays below it.")
    pattern = re.sub(r"(?:^|(?<=/))\*\*$", "**/*", pattern if "/" in pattern else f"**/{pattern}")
    found = {
        file
        for alternative in _alternatives(pattern)
        for file in base.glob(alternative)
        if ".git" not in file.relative_to(base).parts and folder.holds(file) and file.is_file()
    }
    return sorted(found, key=lambda file: (len(file.parts), file))


def _alternatives(pattern: str) -> Iterator[str]:
    """`*.{a,b}` as `*.a` and `*.b`, which pathlib does not do."""
    patterns = [pattern]
    while patterns:
        if len(patterns) > _MAX_ALTERNATIVES or pattern.count("{") > 4:
            raise ToolFailure("The pattern has too many alternatives.")
        if braces := re.search(r"\{([^{}]*)\}", current := patterns.pop()):
            start, end = current[: braces.start()], current[braces.end() :]
            patterns += [start + option + end for option in braces[1].split(",")]
        else:
            yield current


def _search(pattern: str, files: list[Path], folder: TrialFolder) -> str:
    if mistake := pattern_mistake(pattern):
        raise ToolFailure(f"Cannot search: {mistake}")
    try:
        found = list(itertools.islice(_matches(pattern, files, folder), _MAX_MATCHES + 1))
    except (PromptkitError, TimeoutError):
        raise ToolFailure("The search took too long. Use a simpler pattern.") from None
    more = ["(There are more matches.)"] * (len(found) > _MAX_MATCHES)
    return "\n".join(found[:_MAX_MATCHES] + more) or "No matches."


def _matches(pattern: str, files: list[Path], folder: TrialFolder) -> Iterator[str]:
    deadline = time.monotonic() + _SEARCH_SECONDS
    for path in files:
        with path.open(encoding="utf-8", errors="replace") as file:
            for number, line in enumerate(itertools.takewhile(lambda t: "\0" not in t, file), 1):
                if time.monotonic() > deadline:
                    raise TimeoutError
                if is_found(pattern, line):
                    yield f"{folder.name(path)}:{number}: {line.rstrip()[:_MAX_MATCH]}"
