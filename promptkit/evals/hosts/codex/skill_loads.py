"""How a Codex session shows its skills. Codex has no tool for them: the model reads SKILL.md."""

import posixpath
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from promptkit.evals.hosts.codex.recorded_calls import CodexCall
from promptkit.evals.shell.commands import Command, files_read, files_shown
from promptkit.evals.shell.powershell import parse_powershell
from promptkit.evals.shell.read_only import is_read_only
from promptkit.evals.shell.syntax import parse
from promptkit.tools import SKILL

_LISTING = re.compile(r"\s*<skills_instructions>|(?s:.*)\n## Skills\nA skill is ")
_ROOT = re.compile(r"(?m)^- `(\w+)` = `(.+)`$")
_ENTRY = re.compile(r"(?m)^- (.{1,200}?):(?: (.*))? \(file: (.+)\)$")
_INJECTED = re.compile(r"<skill>\n<name>(.+)</name>\n")


class ListedSkill(NamedTuple):
    """A skill as Codex tells the model of it."""

    name: str
    description: str
    file: str


def read_listing(text: str) -> Iterator[ListedSkill]:
    """The skills in a text that Codex sent. A path may start with a short name for its folder."""
    if _LISTING.match(text):
        roots = dict(_ROOT.findall(text))
        for name, description, file in _ENTRY.findall(text):
            first, slash, rest = file.partition("/")
            yield ListedSkill(name, description, roots.get(first, first) + slash + rest)


def injected_load(text: str) -> CodexCall | None:
    """Codex itself sends a skill that the user names as `$NAME`."""
    injected = _INJECTED.match(text)
    fields = {"status": "ok", "output": text}
    return CodexCall(SKILL, {"name": injected[1]}, [], fields) if injected else None


def only_shown(commands: list[Command]) -> list[str]:
    """The files that these commands show, if that is all that they do."""
    commands = [command for command in commands if command.program != "cd" or command.outputs]
    if all(files_read(c) and is_read_only(c) and not c.program_file for c in commands):
        return [command.locate(path) for command in commands for path in files_read(command)]
    return []


def with_loads(
    call: CodexCall, skills: list[ListedSkill], locate: Callable[[str], str]
) -> list[CodexCall]:
    """A command and the loads that it amounts to, or only those if it does nothing else.

    `locate` gives one spelling of a path.
    """
    script, fields = str(call.arguments.get("command")), call.fields
    if not (skills and "skill.md" in script.lower()):
        return [call]
    read = parse_powershell if fields.get("shell") == "powershell" else parse
    commands, output = read(script, call.arguments.get("workdir", "")), fields.get("output", "")
    names = {locate(skill.file): skill.name for skill in skills}
    only = [names.get(locate(path)) for path in only_shown(commands)]
    if len(set(only)) == 1 and only[0]:
        return [CodexCall(SKILL, {"name": only[0]}, [], fields | {"exit_code": None})]
    shown = {locate(path) for path in files_shown(commands, output)}
    loads = []
    for file, name in names.items():
        has_header = re.search(rf"""(?m)\bname: *["']?{re.escape(name)}["']?\s*$""", output)
        if file in shown and (has_header or fields["status"] == "ok"):
            loads.append((name, "ok"))
        elif has_header and (
            posixpath.basename(posixpath.dirname(file)) in script or "*" in script
        ):
            loads.append((name, "unknown"))  # Some of the file was shown, by another program.
    unasked = {"permission": "none"}
    return [call, *(CodexCall(SKILL, {"name": n}, [], unasked | {"status": s}) for n, s in loads)]
