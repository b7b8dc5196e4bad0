"""A PowerShell script, as the POSIX commands that would do the same.

Every block and subexpression is read as statements of its own. A cmdlet that is not known here,
and any call of a .NET method but a few on text, may do anything.
"""

import ntpath
import re
from collections.abc import Iterable, Iterator

import attrs

from promptkit.evals.shell.commands import Command, from_words

_TOKEN = re.compile(
    r"""
      (?P<skip> [^\S\n]++ | `\r?\n | <\#.*?(?:\#>|\Z) | \#[^\n]*+ | , )
    | (?P<redirect> [0-9*]?>>?(?:&[12])? )
    | (?P<separator> \|\| | && | [$@]?[({] | [|;\n)}&] )
    | (?P<word> @'.*?(?:\n'@|\Z) | @".*?(?:\n"@|\Z)
              | (?: '[^']*+'? | "(?:[^"`]|`.)*+"? | `.? | [$@](?![({]) | [^\s'"`|;(){}>&,$@] )++ )
    """,
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"""'([^']*+)'?|"((?:[^"`]|`.)*+)"?""", re.DOTALL)
_METHOD = re.compile(
    r"(?i)(?:\.|::)(?!(?:trim\w*|split|replace|substring|contains|startswith|endswith|tostring"
    r"|tolower|toupper|round)$)\w+$"
)
_EQUIVALENTS = {
    name: program
    for program, names in {
        "cat": "get-content gc type",
        "ls": "get-childitem gci dir",
        "grep": "select-string sls findstr",
        "cd": "set-location sl chdir",
        "rm": "remove-item ri del erase rd",
        "truncate": "clear-content clc",
        "tee": "set-content add-content out-file tee-object ac",
        "touch": "new-item ni",
        "cp": "copy-item copy cpi",
        "mv": "move-item move mi rename-item ren",
        "echo": "write-output write-host",
        "wc": "measure-object measure",
        # These change nothing, and show no file.
        "true": "get-location get-item get-itemproperty get-command get-process get-service "
        "get-date get-filehash get-member get-help test-path resolve-path join-path split-path "
        "select-object select where-object where ? sort-object sort group-object compare-object "
        "format-table ft format-list fl out-string out-null convertfrom-json convertto-json "
        "start-sleep if elseif else try catch finally while",
    }.items()
    for name in names.split()
}
_LOOPS = ("foreach-object", "foreach", "%")
_PATH_PARAMETERS = ("-path", "-literalpath", "-filepath", "-destination")
_IN_MEMORY = re.compile(r"(?i)(?:env|variable|alias|function):")
_SWITCHES = {"-recurse": "-r", "-r": "-r", "-force": "-f", "-whatif": "--dry-run"}
_BARE = ("-raw", "-append", "-nonewline", "-file", "-directory", "-verbose", "-rf", "-f")
_CMDLET = re.compile(r"[A-Z][a-z]++-[A-Z][A-Za-z]++")
# The names that no POSIX system has a program for.
_OWN_NAMES = {name for name in _EQUIVALENTS if "-" in name} | {"del", "erase", "rd", "gci", "dir"}
# A here-document or an escaped quote. PowerShell has neither, and would take text for statements.
_POSIX_TEXT = re.compile(r"""<<|\\["'][^\s;|)]""")
_MAY_BE_OWN = re.compile(rf"{_CMDLET.pattern}|(?i:\b(?:{'|'.join(sorted(_OWN_NAMES))})\b)")


def is_powershell(script: str) -> bool:
    """Whether a statement starts with a cmdlet. On Windows, a tool called bash may run them."""
    start = _POSIX_TEXT.split(script, maxsplit=1)[0]
    if not _MAY_BE_OWN.search(start):
        return False
    names = (name for words, _ in _statements(start) for name in _unassigned(words)[:1])
    return any(name.lower() in _OWN_NAMES or _CMDLET.fullmatch(name) for name in names)


def with_inline_scripts(commands: Iterable[Command]) -> Iterator[Command]:
    """The commands, with each `pwsh -Command SCRIPT` replaced by those of its script."""
    for command in commands:
        name = ntpath.basename(command.program).lower().removesuffix(".exe")
        words = [word.lower() for word in command.arguments]
        start = next((n for n, word in enumerate(words, 1) if word in ("-c", "-command")), None)
        script = " ".join(command.arguments[start:]) if start and "-file" not in words else "-"
        if name not in ("powershell", "pwsh") or command.guessed or script == "-":
            yield command
            continue
        for inner in parse_powershell(script, command.folder):
            yield attrs.evolve(inner, remote=command.remote, piped=inner.piped or command.piped)
        yield attrs.evolve(command, program="", arguments=(), program_file="")


def parse_powershell(script: str, folder: str = "") -> list[Command]:
    """The commands of a script that starts in `folder`."""
    commands = []
    for words, setting in _statements(script):
        command = _translated(words, attrs.evolve(setting, folder=folder))
        commands.append(command)
        if command.program == "cd" and command.operands:
            folder = command.locate(command.operands[0])[-1024:]
    return commands


def _statements(script: str) -> Iterator[tuple[list[str], Command]]:
    words: list[str] = []
    outputs: list[str] = []
    before, redirected, guessed = "", False, False
    for token in _TOKEN.finditer(f"{script}\n"):
        text = token[0]
        if token.lastgroup == "redirect":
            redirected = "&" not in text
        elif token.lastgroup == "word":
            guessed |= "$(" in text and not text.startswith(("'", "@'"))
            word = _QUOTED.sub(lambda quoted: quoted[1] or quoted[2] or "", text)
            if redirected and word.lower() not in ("$null", "nul"):
                outputs.append(word.replace("\\", "/"))
            elif not redirected:
                words.append(word)
            redirected = False
        elif token.lastgroup == "separator":
            guessed |= text == "(" and bool(words and _METHOD.search(words[-1][-200:]))
            # `&` runs whatever the next word stands for.
            guessed |= before == "&" and (not words or words[0].startswith("$"))
            if words or outputs or guessed:
                piped = "|" in (before, text)
                yield words, Command("", (), tuple(outputs), "", piped, text, guessed=guessed)
            words, outputs, before, guessed = [], [], text, False
    if words:
        # A quote was left open.
        yield words, Command("", guessed=True)


def _unassigned(words: list[str]) -> list[str]:
    """A statement less the variable that its result is given to."""
    if words[1:2] in (["="], ["+="]):
        return words[2:]
    if words and re.match(r"\$[\w:]++=", words[0]):
        return [word for word in (words[0].partition("=")[2], *words[1:]) if word]
    return words


def _translated(words: list[str], setting: Command) -> Command:
    words = _unassigned(words)
    if not words or re.match(r"[$\[-]|\.\w|[\d.]++(?:[kmg]b)?$", words[0]):
        # An expression, or what follows a bracket. `$x in COMMAND` and `$x.y = 1` do more.
        does_more = words[1:2] == ["in"] and words[2:] and not words[2].startswith("$")
        return _translated(words[2:3], setting) if does_more else setting
    name = ntpath.basename(words[0]).lower().removesuffix(".exe")
    if name in _LOOPS:
        # `% Delete` calls that method.
        return attrs.evolve(setting, guessed=setting.guessed or len(words) > 1)
    program = _EQUIVALENTS.get(name, name)
    if name in _EQUIVALENTS or name in ("cat", "ls", "rm", "rmdir", "cd", "cp", "mv"):
        paths = list(_arguments(words[1:]))
        command = from_words([program, *(paths[:1] if program == "tee" else paths)], setting)
        if program == "rm" and command.operands and all(map(_IN_MEMORY.match, command.operands)):
            return attrs.evolve(command, program="unset")
        return command
    return from_words([program, *words[1:]], setting)


def _arguments(words: list[str]) -> Iterator[str]:
    """A cmdlet's paths, then its switches. Other parameters go, with their values."""
    switches, rest = [], iter(words)
    for word in rest:
        name = word.lower()
        if not word.startswith("-"):
            yield word.replace("\\", "/")
        elif name in _SWITCHES or name in _BARE:
            switches.append(_SWITCHES.get(name, name if name in ("-rf", "-f") else "--"))
        elif name not in _PATH_PARAMETERS and ":" not in name:
            next(rest, None)
    yield from switches
