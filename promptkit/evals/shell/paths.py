"""The files that a shell command is seen to read and write."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from promptkit.evals.shell.commands import Command, word_set
from promptkit.evals.shell.find import read_find

_MISSING_FILE = re.compile(r"([^\s/':]{1,255})'?(?: for reading)?: No such file")
_SUMMARISERS = {"wc", "md5sum", "sha1sum", "sha256sum", "cksum"}
_NO_OUTPUT = "(no output"
_MOST_LOOP_ITEMS = 100

VIEWERS = word_set("cat head tail less more nl bat")
SEARCHERS = word_set("grep egrep fgrep rg ag")


class Loops:
    """What the variables of a script's `for` loops stand for."""

    def __init__(self) -> None:
        self._items: dict[str, Sequence[str]] = {}

    def note(self, command: Command) -> None:
        if command.program == "for" and command.arguments[1:2] == ("in",):
            items = command.arguments[2:]
            # One that stays a variable stands for the items past the limit.
            rest = [f"${command.arguments[0]}"] if len(items) > _MOST_LOOP_ITEMS else []
            self._items[command.arguments[0]] = [*items[:_MOST_LOOP_ITEMS], *rest]

    def unrolled(self, words: Sequence[str]) -> list[str]:
        return [
            item
            for word in words
            for item in (word.startswith("$") and self._items.get(word.strip("${}"))) or [word]
        ]


def files_read(command: Command) -> list[str]:
    """The files whose text the command shows."""
    if command.outputs or command.guessed:
        return []
    if command.program in VIEWERS:
        return [operand for operand in command.operands if not operand.lstrip("+").isdigit()]
    return _after_script(command) if command.program == "sed" and not files_edited(command) else []


def files_edited(command: Command) -> list[str]:
    """The existing files that the command changes in place."""
    in_place = command.program in ("sed", "perl") and command.has_option("i", "--in-place")
    return _after_script(command) if in_place else []


def files_written(command: Command) -> list[str]:
    """The files that the command is seen to create or change."""
    named = []
    if command.program in ("tee", "touch"):
        named = [operand for operand in command.operands if not operand.startswith("/dev/")]
    elif command.program == "uniq":
        named = [operand for operand in command.operands if not operand.isdigit()][1:]
    elif command.program in ("cp", "mv"):
        named = command.operands[-1:]
    return [*command.outputs, *named, *files_edited(command)]


def _after_script(command: Command) -> list[str]:
    """The files of `sed SCRIPT FILE...`. On macOS, `-i ''` puts an empty word in front."""
    scripts = max(1, command.arguments.count("-e"))
    return [operand for operand in command.operands if operand][scripts:]


def files_shown(commands: Sequence[Command], output: str) -> Iterator[str]:
    """Paths and patterns, for a script that exited 0. `cat gone | head` does that too."""
    if not (viewed := list(_viewed(commands))):
        return
    missing = set(_MISSING_FILE.findall(output))
    is_blank = _holds_only_echoes(output, commands)
    for path, command in viewed:
        if posixpath.basename(path) not in missing and not (command.silenced and is_blank):
            yield command.locate(path)


def _viewed(commands: Sequence[Command]) -> Iterator[tuple[str, Command]]:
    """Each path that would be shown if it exists, with the command to show it."""
    loops = Loops()
    found: list[str] = []
    for command, hidden in zip(commands, _hidden(commands), strict=True):
        loops.note(command)
        paths = loops.unrolled(files_read(command))
        if command.program == "find":
            search = read_find(command)
            found = [*search.patterns(), *search.patterns("*/")]
            paths = found if any(run.program in VIEWERS for run in search.runs) else []
        elif command.program in VIEWERS and command.by_xargs:
            paths = found
        elif command.separator != "|":
            found = []
        if not hidden:
            yield from ((path, command) for path in paths)


def _hidden(commands: Sequence[Command]) -> list[bool]:
    """For each command, whether the rest of its pipeline keeps its output from the agent."""
    hidden, downstream = [], False
    for command in reversed(commands):
        hidden.append(downstream := downstream and command.separator == "|")
        only_counts = command.program in SEARCHERS and command.has_option("cq")
        downstream = downstream or only_counts or command.program in _SUMMARISERS
    return hidden[::-1]


def _holds_only_echoes(output: str, commands: Sequence[Command]) -> bool:
    echoed = {" ".join(c.arguments) for c in commands if c.program == "echo"}
    lines = output.strip().splitlines()
    return all(not line or line in echoed or line.lower().startswith(_NO_OUTPUT) for line in lines)
