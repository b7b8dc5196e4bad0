"""Reading a session's JSON Lines, in which only a damaged message is an error.

Hosts append to these files from several tasks at once, and are killed while they do. So real
files have two records on one line, runs of NUL bytes and lines that are cut off.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from promptkit.errors import PromptkitError, listing
from promptkit.evals.hosts.conversation import Gap
from promptkit.evals.hosts.json_objects import JsonObject, parse_json_values, source_text
from promptkit.files.text import BOM

_REMEDY = "Copy the file again once its session has ended, or delete that line from a copy."
_MESSAGE_TYPES = ("user", "assistant", "response_item")
_MESSAGE = re.compile(rf'"(?:type|role)": ?"(?:{"|".join(_MESSAGE_TYPES)})"')
_TYPE = re.compile(r'"type": ?"([\w-]+)"')
# Lines that never tell what was said or done, by their type or that of what they wrap.
_WRAPPERS = ("progress", "event_msg")
_BOOKKEEPING = re.compile(
    r"api-request.*|file-history-.*|(?:bash|hook|mcp)_progress|summary|system|.*-title|last-prompt"
    r"|tools-used|cost-state|pr-link|token_.*|turn_context|world_state"
)


class Lines(NamedTuple):
    """The records of a file, and what had to be skipped."""

    records: list[JsonObject]
    gaps: list[Gap]


def read_lines(path: Path) -> Lines:
    return parse_lines(source_text(path), path)


def parse_lines(text: str, path: Path) -> Lines:
    """Raises for a damaged line that shows a message. Any other becomes a gap."""
    file, records = str(path), list[JsonObject]()
    harmless: dict[int, None] = {}
    doubtful: dict[int, None] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if "\0" in line:
            harmless[number] = None
        # Files that were joined together each bring their own BOM.
        for piece in filter(None, (part.lstrip(BOM).strip() for part in re.split("\0+", line))):
            try:
                values = parse_json_values(piece, file, _REMEDY, first_line=number)
            except PromptkitError:
                if _holds_no_message(piece):
                    harmless[number] = None
                elif _MESSAGE.search(piece):
                    raise
                else:
                    doubtful[number] = None
                continue
            records += (_record(value, file, number) for value in values if isinstance(value, dict))
            if not all(isinstance(value, dict) for value in values):
                (doubtful if _MESSAGE.search(piece) else harmless)[number] = None
    gaps = [
        Gap(f"skipped damaged text in {path.name} that {what}: {_numbered(lines)}", None, hides)
        for lines, what, hides in (
            (doubtful, "may have held a message", True),
            (harmless, "holds no message", False),
        )
        if lines
    ]
    return Lines(records, gaps)


def _record(data: dict[str, Any], file: str, line: int) -> JsonObject:
    return JsonObject(data, file=file, line=line, strict=data.get("type") in _MESSAGE_TYPES)


def _holds_no_message(damaged: str) -> bool:
    if not re.search(r'[{}]|":', damaged):
        return True
    kind = next((kind for kind in _TYPE.findall(damaged) if kind not in _WRAPPERS), "")
    if not _BOOKKEEPING.fullmatch(kind):
        return False
    # The next record may have been written straight after the cut. A blob has one role itself.
    return len(_MESSAGE.findall(damaged)) <= kind.startswith("api-request")


def _numbered(lines: Iterable[int]) -> str:
    return listing((f"line {number}" for number in lines), most=5)
