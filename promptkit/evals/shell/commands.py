"""One command of a shell script: its program, and the files that it is seen to read and write."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

import attrs


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


INTERPRETERS = word_set("python python3 node ruby perl")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*+=")
SHELLS = {"sh", "bash", "zsh", "dash"}
_KEYWORDS = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!", "{", "}"}
# Programs that run the rest of their line, each with its options that take a value.
_WRAPPERS = {
    "sudo": ("-u", "-g"),
    "env": ("-u", "-C"),
    "xargs": ("-I", "-n", "-P", "-d", "-L"),
    "timeout": ("-s", "-k"),
    "nice": ("-n",),
    **dict.fromkeys(("time", "nohup", "exec", "builtin", "npx", "bunx", "rtk"), ()),
}
_RUNNERS = {
    *((tool, "run") for tool in ("uv", "poetry", "pipenv")),
    *((tool, "exec") for tool in ("bundle", "pnpm", "mise")),
    ("bun", "x"),
    *(("rtk", mode) for mode in ("test", "err", "proxy", "summary")),
}
_GIT_VALUED = word_set("-C -c --git-dir --work-tree")
_SSH_VALUED = word_set("-b -c -D -E -e -F -i -J -L -l -m -o -p -R -S -W")
_EXEC_VALUED = word_set("-e --env --env-file -u --user -w --workdir")


@attrs.frozen
class Command:
    """One program and its arguments, without quotes and without wrappers such as `sudo`."""

    program: str
    """Its name without a folder. Empty for a bare assignment or redirection."""
    arguments: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    """The files that its output is redirected to."""
    stdin: str = ""
    """The text of its here-documents."""
    piped: bool = False
    """Whether another command feeds it or takes its output."""
    separator: str = ""
    """The operator that follows it."""
    silenced: bool = False
    """Whether its error messages are thrown away."""
    by_xargs: bool = False
    """Whether it gets more operands from its input."""
    folder: str = ""
    """Where it runs."""
    remote: bool = False
    """Whether it runs on another machine or in a container, among other files."""
    guessed: bool = False
    """Whether it is a scrap of a script that could not be parsed, and so may do anything."""
    program_file: str = ""
    """The program's path, if the script gives one."""
    input_file: str = ""
    """The file that its input is redirected from."""

    @property
    def operands(self) -> list[str]:
        return [argument for argument in self.arguments if not argument.startswith("-")]

    def locate(self, path: str) -> str:
        """A path that the command gives, as seen from where the agent started."""
        return posixpath.normpath(posixpath.join(self.folder, path))

    def values(self, *options: str) -> list[str]:
        """What these options are set to, as in `-X GET`, `-sXGET` or `--method=GET`."""
        letters = "".join(option[1] for option in options if len(option) == 2)
        found = []
        for word, following in pairwise((*self.arguments, "")):
            name, equals, value = word.partition("=")
            if name in options:
                found.append(value if equals else following)
            elif letters and (short := re.match(rf"(?s)-[A-Za-z]*?[{letters}](.*)", word)):
                found.append(short[1] or following)
        return found

    def without(self, *options: str) -> "Command":
        """The command less these options, and the value that follows each."""
        pairs = pairwise(("", *self.arguments))
        kept = (word for before, word in pairs if before not in options and word not in options)
        return attrs.evolve(self, arguments=tuple(kept))

    def subcommand(self) -> "Command":
        """`log -3`, of `git -C app log -3`."""
        start = _after_options(self.arguments, 0, _GIT_VALUED)
        program, *arguments = self.arguments[start:] or [""]
        return attrs.evolve(self, program=program, arguments=tuple(arguments))

    def has_option(self, letters: str, *long: str) -> bool:
        """Whether it has one of the short options `letters`, alone or bundled, or one of `long`."""
        return any(
            argument.partition("=")[0] in long
            or (re.match(r"-\w", argument) and not set(letters).isdisjoint(argument.split(".")[0]))
            for argument in self.arguments
        )


def remote_script(command: Command) -> str | None:
    """What `ssh`, `docker exec` or `kubectl exec` runs on another machine or in a container."""
    words = command.arguments
    if command.program == "ssh":
        # With these it also forwards a port, writes a log or runs a local command.
        start = _after_options(words, 0, _SSH_VALUED)
        if not re.search(r"(?i:command)|(?:^| )-[DELRW]", " ".join(words[:start])):
            return " ".join(words[start + 1 :]) or command.stdin
    if command.program in ("docker", "podman") and "exec" in words[:2]:
        start = _after_options(words, words.index("exec") + 1, _EXEC_VALUED)
        return shlex.join(words[start + 1 :])
    if command.program == "kubectl" and "exec" in words[:3] and "--" in words:
        return shlex.join(words[words.index("--") + 1 :])
    return None


def _after_options(words: Sequence[str], index: int, valued: frozenset[str]) -> int:
    while index < len(words) and words[index].startswith("-"):
        index += 2 if words[index] in valued else 1
    return index


def from_words(words: Sequence[str], setting: Command) -> Command:
    """The command that these words make, with everything else as in `setting`."""
    start = _program_index(words)
    program, *arguments = words[start:] or [""]
    return attrs.evolve(
        setting,
        program=posixpath.basename(program),
        program_file=program if "/" in program else "",
        arguments=tuple(arguments),
        by_xargs="xargs" in words[:start],
    )


def _program_index(words: Sequence[str]) -> int:
    """Where the program's name is, after keywords, assignments, wrappers and their options."""
    index = 0
    valued: tuple[str, ...] | None = None
    while index < len(words):
        word = words[index]
        if tuple(words[index : index + 2]) in _RUNNERS:
            valued, index = (), index + 1
        elif word in _WRAPPERS:
            valued = _WRAPPERS[word]
        elif word == "command" and not "".join(words[index + 1 : index + 2]).startswith("-"):
            valued = None
        elif valued is not None and re.match(r"-|[0-9.]++[smh]?$", word):
            index += word in valued
        elif word not in _KEYWORDS and not _ASSIGNMENT.match(word):
            break
        index += 1
    return index


_RUNS = ("-exec", "-execdir", "-ok", "-okdir")
_MOST_PATTERNS = 30


class Search(NamedTuple):
    """What one call of `find` looks for, and what it does with it."""

    folders: list[str]
    names: list[str]
    runs: list[Command]
    negates: bool
    deletes: bool
    writes: bool

    def patterns(self, below: str = "") -> list[str]:
        """What it finds at the top of its folders, or `below` that."""
        return [f"{folder}/{below}{name}" for folder in self.folders for name in self.names or "*"]


def read_find(command: Command) -> Search:
    given = [word for word in command.arguments if word not in ("-H", "-L", "-P")]
    folders = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), given))
    words, names, runs, tests = iter(given[len(folders) :]), [], [], set()
    for word in words:
        if word in _RUNS:
            run = list(takewhile(lambda word: word not in (";", "+"), words))
            inner = from_words(run, Command("", folder=command.folder, piped=True))
            # A `find` that runs `find` is not followed down.
            runs.append(Command("", guessed=True) if inner.program == "find" else inner)
        elif word in ("-name", "-iname"):
            names.append(next(words, "*"))
        else:
            tests.add(word)
    return Search(
        folders[:_MOST_PATTERNS] or ["."],
        names[:_MOST_PATTERNS],
        runs,
        negates=not tests.isdisjoint(("!", "-not")),
        deletes="-delete" in tests,
        writes=any(test.startswith(("-fprint", "-fls")) for test in tests),
    )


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
