"""Splitting a shell script into the simple commands that it runs.

`shlex` forgets what was quoted, so it cannot tell `echo ">" x` from `echo > x`, and it knows no
here-documents. This reads any text in one pass and never fails. Nothing is expanded.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator

import attrs

_TOKEN = re.compile(
    r"""
      (?P<skip> [^\S\n]+ | \\\n | \#[^\n]* )
    | (?P<open> [$<>]?\( )
    | (?P<close> \) )
    | (?P<redirect> [0-9]? (?: <<< | <<-? | >> | [<>]& | >\| | [<>] ) | &>>? )
    | (?P<separator> \|\| | && | \|& | [|&;\n] )
    | (?P<word> (?: '[^']*+'? | "(?:[^"\\]|\\.)*+"? | `[^`]*+`? | \\.?
                  | \$(?!\() | [^\s'"`\\|&;()<>$] )++ )
    """,
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"""'([^']*+)'?|"((?:[^"\\]|\\.)*+)"?|\\(.)""", re.DOTALL)
_SUBSTITUTED = re.compile(r"(?<=\$\()[^()]*+|(?<!\\)`[^`]*+`")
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
    **dict.fromkeys(("time", "nohup", "exec", "npx", "bunx"), ()),
}
_RUNNERS = {("uv", "run"), ("poetry", "run"), ("bundle", "exec"), ("pnpm", "exec")}
_MAX_NESTING = 8
_MAX_FOLDER_LENGTH = 1024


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

    @property
    def operands(self) -> list[str]:
        return [argument for argument in self.arguments if not argument.startswith("-")]

    def has_option(self, letters: str, *long: str) -> bool:
        """Whether it has one of the short options `letters`, alone or bundled, or one of `long`."""
        return any(
            argument.partition("=")[0] in long
            or (re.match(r"-\w", argument) and not set(letters).isdisjoint(argument.split(".")[0]))
            for argument in self.arguments
        )


@attrs.define
class _Draft:
    piped: bool = False
    words: list[str] = attrs.Factory(list)
    outputs: list[str] = attrs.Factory(list)
    stdin: str = ""
    separator: str = ""
    silenced: bool = False


def parse(script: str, nesting: int = 0) -> list[Command]:
    """The commands of `script`, with those in substitutions and in `sh -c`."""
    if nesting > _MAX_NESTING:
        return [Command(script)]
    parser = _Parser(script)
    commands = [command for draft in parser.drafts() for command in _finish(draft, nesting)]
    inner = (command for text in parser.substitutions for command in parse(text, nesting + 1))
    return [*(attrs.evolve(command, piped=True) for command in inner), *commands]


def with_folders(commands: Iterable[Command], folder: str = "") -> Iterator[tuple[str, Command]]:
    """Each command, after the folder that `cd` has led it to."""
    for command in commands:
        yield folder, command
        if command.program == "cd" and command.operands:
            # Only the end of a path is ever compared, and the cap keeps long scripts linear.
            folder = posixpath.join(folder, command.operands[0])[-_MAX_FOLDER_LENGTH:]


class _Parser:
    def __init__(self, script: str) -> None:
        self.substitutions: list[str] = []
        self._script = script
        self._position = 0
        self._draft = _Draft()
        self._done: list[_Draft] = []
        self._outer: list[_Draft] = []
        self._here_documents: list[tuple[_Draft, str]] = []
        self._redirect = ""

    def drafts(self) -> list[_Draft]:
        while token := _TOKEN.match(self._script, self._position):
            self._position = token.end()
            match token.lastgroup:
                case "word":
                    self._word(token[0])
                case "redirect":
                    self._redirect = token[0]
                case "separator":
                    self._separate(token[0])
                case "open":
                    self._outer.append(self._draft)
                    self._draft = _Draft(piped=token[0] != "(")
                case "close":
                    self._close()
        drafts = [*self._done, self._draft, *self._outer]
        return [draft for draft in drafts if draft.words or draft.outputs]

    def _word(self, written: str) -> None:
        live = _QUOTED.sub(lambda quoted: quoted[2] or "", written)
        self.substitutions.extend(text.strip("`") for text in _SUBSTITUTED.findall(live))
        word = _QUOTED.sub(_unquote, written)
        self._draft.silenced |= (self._redirect, word) == ("2>", "/dev/null")
        redirect, self._redirect = self._redirect.lstrip("0123456789"), ""
        if not redirect:
            self._draft.words.append(word)
        elif redirect == "<<<":
            self._draft.stdin = word
        elif redirect.startswith("<<"):
            self._here_documents.append((self._draft, word))
        elif ">" in redirect and not word.startswith("/dev/"):
            is_descriptor = redirect == ">&" and (word.isdigit() or word == "-")
            if not is_descriptor:
                self._draft.outputs.append(word)

    def _separate(self, separator: str) -> None:
        is_pipe = separator in ("|", "|&")
        self._draft.piped |= is_pipe
        self._draft.separator = separator
        self._done.append(self._draft)
        self._draft = _Draft(piped=is_pipe)
        if separator == "\n":
            self._read_here_documents()

    def _close(self) -> None:
        self._done.append(self._draft)
        self._draft = self._outer.pop() if self._outer else _Draft()

    def _read_here_documents(self) -> None:
        for draft, delimiter in self._here_documents:
            closing = re.compile(rf"(?m)^[ \t]*+{re.escape(delimiter)}\r?$")
            end = closing.search(self._script, self._position)
            start, stop = end.span() if end else (len(self._script), len(self._script))
            draft.stdin = self._script[self._position : start]
            self._position = stop
        self._here_documents.clear()


def _unquote(quoted: re.Match[str]) -> str:
    return quoted[1] or quoted[3] or re.sub(r'\\(["\\$`])', r"\1", quoted[2] or "")


def _finish(draft: _Draft, nesting: int) -> list[Command]:
    start = _program_index(draft.words)
    program, *arguments = draft.words[start:] or [""]
    command = Command(
        posixpath.basename(program),
        tuple(arguments),
        tuple(draft.outputs),
        draft.stdin,
        draft.piped,
        draft.separator,
        draft.silenced,
        by_xargs="xargs" in draft.words[:start],
    )
    if command.program not in SHELLS:
        return [command]
    script = command.operands[0] if command.has_option("c") and command.operands else command.stdin
    if not script:
        return [command]
    redirection = [Command("", outputs=command.outputs)] if command.outputs else []
    return [*parse(script, nesting + 1), *redirection]


def _program_index(words: list[str]) -> int:
    """Where the program's name is, after keywords, assignments, wrappers and their options."""
    index = 0
    valued: tuple[str, ...] | None = None
    while index < len(words):
        word = words[index]
        if word in _WRAPPERS:
            valued = _WRAPPERS[word]
        elif tuple(words[index : index + 2]) in _RUNNERS:
            valued, index = (), index + 1
        elif valued is not None and re.match(r"-|[0-9.]++[smh]?$", word):
            index += word in valued
        elif word not in _KEYWORDS and not _ASSIGNMENT.match(word):
            break
        index += 1
    return index
