"""Splitting a shell script into the simple commands that it runs, with tree-sitter-bash.

Nothing is expanded. What cannot be parsed is never taken for harmless: see `Command.guessed`.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import attrs
import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from promptkit.evals.shell.commands import SHELLS, Command, from_words, remote_script

_BASH = Language(tree_sitter_bash.language())
# The grammar's scanner crashes the process on some characters beyond ASCII. None of them means
# anything to a shell, so it is shown a letter for each such byte.
_AS_ASCII = bytes(byte if 0 < byte < 128 else ord("x") for byte in range(256))
# It also overruns its buffer if the delimiters of open here-documents come to a kilobyte.
_DELIMITER = re.compile(rb"""<<-?\s*+(?:'[^']*+|"(?:[^"\\]|\\.)*+|(?:[^\s\\]|\\.)*+)""", re.DOTALL)
_MOST_DELIMITER_BYTES = 900

# Recovery from errors takes quadratic time. Work is counted, not timed, so verdicts repeat.
_MOST_STEPS = 300
"""In hundreds of the parser's operations. That is a script of about 5,000 words."""
_MOST_CHUNKS, _CHUNK = 4096, 1024
_MOST_DEPTH = 64
_MOST_FOLDER_LENGTH = 1024

_SIMPLE = ("command", "declaration_command", "unset_command", "variable_assignment")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_OPERATORS = ("&&", "||", "|", "|&", "&", ";")
_LINE_END = re.compile(rb"(?<!\\)(?<!\\\r)\n")
_BACKTICKS = re.compile(r"\\.|`((?:[^`\\]|\\.)*+)`", re.DOTALL)


def parse(script: str, folder: str = "") -> list[Command]:
    """The commands of a script that starts in `folder`, with those in substitutions and `sh -c`.

    If it has a syntax error, or is too large or too deep, guessed commands are among them.
    """
    reading = _Reading(folder)
    try:
        reading.script(script, piped=False, depth=0)
    except _TooMuch:
        reading.is_sound = False
    if reading.is_sound:
        return reading.commands
    return [*reading.commands, *_guesses(script, folder, reading.commands)]


def _guesses(script: str, folder: str, parsed: list[Command]) -> Iterator[Command]:
    """Whatever stands where a command could, with no regard for quotes."""
    unknown = Command("", folder=folder, guessed=True)
    seen = {("", ()), *((command.program, command.arguments) for command in parsed)}
    yield unknown
    for scrap in dict.fromkeys(re.split(r"[\n;&|()`]|\s-l?c\s", script)):
        command = from_words(re.sub(r"""['"\\]""", "", scrap).split(), unknown)
        if (command.program, command.arguments) not in seen:
            yield command


class _TooMuch(Exception):
    """The script is past a limit."""


class _Reading:
    """What one script and the scripts inside it share: the result, the folder and the limits."""

    def __init__(self, folder: str) -> None:
        self.commands: list[Command] = []
        self.is_sound = True
        self.folder = folder
        self._steps = self._chunks = 0

    def script(self, text: str, *, piped: bool, depth: int) -> None:
        """Reads a script that runs in a shell of its own."""
        walk, root = self.open(text)
        walk.subshell([root], piped, depth + 1)

    def open(self, text: str) -> "tuple[_Walk, Node]":
        source = text.encode(errors="replace")
        shown = source.translate(_AS_ASCII)
        if sum(len(found) + 7 for found in _DELIMITER.findall(shown)) > _MOST_DELIMITER_BYTES:
            raise _TooMuch

        def read(offset: int, _: object) -> bytes:
            self._chunks += 1
            return b"" if self._is_spent else shown[offset : offset + _CHUNK]

        def step(*_: object) -> bool:
            self._steps += 1
            return self._is_spent

        try:
            tree = Parser(_BASH).parse(read, progress_callback=step)
        except ValueError:
            raise _TooMuch from None
        if self._is_spent:
            raise _TooMuch
        self.is_sound &= not tree.root_node.has_error
        return _Walk(self, source), tree.root_node

    @property
    def _is_spent(self) -> bool:
        return self._steps > _MOST_STEPS or self._chunks > _MOST_CHUNKS


class _Walk:
    """A walk over one syntax tree, in the order in which its commands run."""

    def __init__(self, reading: _Reading, source: bytes) -> None:
        self._reading = reading
        self._source = source

    def subshell(self, nodes: Sequence[Node], piped: bool, depth: int) -> None:
        folder = self._reading.folder
        self._statements(nodes, piped, depth)
        self._reading.folder = folder

    def _statements(self, nodes: Sequence[Node], piped: bool, depth: int) -> None:
        if depth > _MOST_DEPTH:
            raise _TooMuch
        commands, before = self._reading.commands, ""
        for (node, redirects), (following, _) in pairwise([*_in_sequence(nodes), (None, [])]):
            if node is None or not node.is_named:
                continue
            after = following.type if following and following.type in _OPERATORS else ""
            after, count = after.replace("|&", "|"), len(commands)
            self._statement(node, redirects, piped or "|" in (before, after), depth + 1)
            if after and len(commands) > count:
                commands[-1] = attrs.evolve(commands[-1], separator=after)
            before = after

    def _statement(self, node: Node, redirects: list[Node], piped: bool, depth: int) -> None:
        words: list[str] = []
        setting = self._redirected(redirects, words, piped, depth)
        if node.type in _SIMPLE:
            parts = [child for child in node.children if child.type not in _REDIRECTS]
            self._statements([p for p in parts if p.type != "subshell"], True, depth)
            self._statements([p for p in parts if p.type == "subshell"], piped, depth)
            if node.type != "variable_assignment":
                self._simple(parts, words, setting, depth)
            return
        if node.type in _SUBSTITUTIONS:
            self._substitution(node, depth)
        elif node.type == "subshell":
            self.subshell(node.children, piped, depth)
        elif node.type in ("word", "regex", "comment"):
            self._reading.is_sound &= not self._hides_command(node)
        elif node.type not in (*_REDIRECTS, "redirected_statement"):
            self._compound(node, setting, depth)
        if setting.outputs:
            self._reading.commands.append(setting)

    def _hides_command(self, leaf: Node) -> bool:
        """Whether the grammar took a substitution, or a `#` inside a word, for plain text."""
        if leaf.type == "comment":
            return self._source[leaf.start_byte - 1 : leaf.start_byte] not in b" \t\n;&|()"
        return bool(re.search(r"(?<!\\)(?:`|\$\()", self._text(leaf)))

    def _compound(self, node: Node, setting: Command, depth: int) -> None:
        if node.type == "for_statement":
            loop = [*node.children_by_field_name("variable"), *node.children_by_field_name("value")]
            name, *items = [self._word(part) for part in loop] or [""]
            self._reading.commands.append(Command("for", (name, "in", *items)))
        self._statements(node.children, setting.piped, depth)
        if node.type == "test_command":
            # Only between double brackets is `>` a comparison.
            written = re.findall(r"(?s)^\[\s.*?\s>\s*+([^\s\]]++)", self._text(node))
            self._reading.commands.append(Command("[", (), tuple(written), folder=setting.folder))

    def _substitution(self, node: Node, depth: int) -> None:
        text = self._text(node)
        if text.startswith("`") and "\\`" in text:
            inner = re.sub(r"\\([`\\$])", r"\1", text[1:-1])
            self._reading.script(inner, piped=True, depth=depth)
        else:
            self.subshell(node.children, True, depth)

    def _simple(self, parts: list[Node], more: list[str], setting: Command, depth: int) -> None:
        words: list[str] = []
        end = 0
        for part in parts:
            # The grammar joins a line that starts with a backslash to the line before it.
            if words and _LINE_END.search(self._source, end, part.start_byte + 1):
                self._run(from_words(words, Command("", folder=setting.folder)), depth)
                words = []
            if part.type != "subshell":
                words.append(self._word(part))
            end = part.end_byte
        self._run(from_words([*words, *more], setting), depth)

    def _run(self, command: Command, depth: int) -> None:
        reading = self._reading
        command = attrs.evolve(command, folder=reading.folder)
        has_script = command.has_option("c") and command.operands
        script = command.operands[0] if has_script else command.stdin
        if command.program == "eval":
            script = " ".join(command.arguments)
        remote = remote_script(command)
        if remote or (command.program in (*SHELLS, "eval") and script):
            count = len(reading.commands)
            reading.script(remote or script, piped=False, depth=depth)
            if remote:
                inner = reading.commands[count:]
                reading.commands[count:] = [attrs.evolve(each, remote=True) for each in inner]
            if command.outputs:
                reading.commands.append(Command("", outputs=command.outputs, folder=command.folder))
            return
        reading.commands.append(command)
        if command.program == "cd" and command.operands:
            # Only the end of a path is ever compared, and the cap keeps long scripts linear.
            reading.folder = command.locate(command.operands[0])[-_MOST_FOLDER_LENGTH:]

    def _redirected(
        self, redirects: list[Node], words: list[str], piped: bool, depth: int
    ) -> Command:
        """What the redirections set. The grammar puts any later `words` among them."""
        outputs, stdin, input_file, silenced = [], "", "", False
        for redirect in redirects:
            if redirect.type == "heredoc_redirect":
                stdin = self._here_document(redirect, depth)
                given = redirect.children_by_field_name("argument")
            else:
                given = [c for c in redirect.named_children if c.type != "file_descriptor"]
            self._statements(given, True, depth)
            texts = [self._word(word) for word in given]
            operator = next((c.type for c in redirect.children if not c.is_named), "")
            if operator == "<<<" and texts:
                stdin = texts.pop(0)
            elif redirect.type == "file_redirect" and texts and not operator.endswith("-"):
                target = texts.pop(0)
                silenced |= target == "/dev/null" and self._text(redirect).startswith("2>")
                is_descriptor = operator == ">&" and (target.isdigit() or target == "-")
                if ">" in operator and not is_descriptor and not target.startswith("/dev/"):
                    outputs.append(target)
                elif operator == "<":
                    input_file = target
            words.extend(texts)
        setting = Command("", (), tuple(outputs), stdin, piped, folder=self._reading.folder)
        return attrs.evolve(setting, silenced=silenced, input_file=input_file)

    def _here_document(self, redirect: Node, depth: int) -> str:
        parts = {child.type: self._text(child) for child in redirect.children}
        body = parts.get("heredoc_body", "")
        start = parts.get("heredoc_start", "")
        delimiter = re.sub(r"""['"\\]""", "", start)
        self._reading.is_sound &= parts.get("heredoc_end", "").strip() == delimiter
        if delimiter == start:
            self._expansions(body, depth)
        return body

    def _expansions(self, body: str, depth: int) -> None:
        """The grammar overlooks backticks in a here-document, and `$(` after an indent."""
        for script in filter(None, _BACKTICKS.findall(body)):
            self._reading.script(script, piped=True, depth=depth)
        if "$(" in body:
            unindented = re.sub(r"(?m)^\s++|\\[\\$`]", "", body)
            walk, root = self._reading.open(f": <<__END__\n.{unindented}\n__END__")
            text = root.descendant_for_byte_range(12, 12 + len(unindented.encode(errors="replace")))
            if text and text.type.startswith("heredoc"):
                walk.subshell(text.children, True, depth)
            else:
                self._reading.is_sound = False

    def _word(self, node: Node) -> str:
        """The word without its quotes. A variable or a substitution stays as it was written."""
        text = self._text(node).lstrip("\n")
        match node.type:
            case "raw_string":
                return text[1:-1]
            case "ansi_c_string":
                return text[2:-1]
            case "string":
                return re.sub(r'\\(["\\$`])', r"\1", text[1:-1])
            case "word":
                return re.sub(r"\\(.)", r"\1", text)
            case "concatenation" | "command_name" | "variable_assignment":
                return "".join(map(self._word, node.children))
        return text

    def _text(self, node: Node) -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")


def _in_sequence(nodes: Sequence[Node]) -> Iterator[tuple[Node | None, list[Node]]]:
    """Statements and operators from left to right, each statement with its redirections.

    The grammar nests a chain as deep as it is long, hangs the last command's redirections on the
    whole chain, and hangs the rest of a line on its here-document.
    """
    stack: list[tuple[Node, list[Node]]] = [(node, []) for node in reversed(nodes)]
    while stack:
        node, redirects = stack.pop()
        own = [child for child in node.children if child.type in _REDIRECTS]
        if node.type in ("list", "pipeline", "negated_command", "redirected_statement"):
            parts = [c for c in node.children if c.type not in (*_REDIRECTS, "comment")]
            if parts:
                stack.append((parts.pop(), own + redirects))
                stack.extend((part, []) for part in reversed(parts))
                continue
        if node.type in ("command", "redirected_statement"):
            redirects = own + redirects
        elif node.type == "file_redirect":
            redirects = [node, *redirects]
        documents = [redirect for redirect in redirects if redirect.type == "heredoc_redirect"]
        inner = [child for document in documents for child in document.children]
        yield node, [*redirects, *(child for child in inner if child.type in _REDIRECTS)]
        for document in documents:
            rest = [child for child in document.children if child.type in ("pipeline", "&&", "||")]
            rest += document.children_by_field_name("right")
            stack.extend((part, []) for part in reversed(rest))
