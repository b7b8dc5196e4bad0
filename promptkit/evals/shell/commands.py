"""One command of a shell script, and how to find its program among its words."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from itertools import pairwise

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
