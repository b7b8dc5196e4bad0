"""The one YAML reader and writer: YAML 1.2 values, with line numbers, limits and remedies.

PyYAML parses, but its loaders read `no` as false, let a repeated key win, lose lines and expand
aliases without bound. So the nodes are built here, from its events.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import yaml

from promptkit.errors import MAX_PROBLEMS, Problem, PromptkitError
from promptkit.files.text import BOM, CONFLICT_MARKER, line_at

QUOTE = "Quote the"
"""Starts the remedy of each problem that `parse` reads past."""

_LONGEST_QUOTED_LINE = 5_000
_NEEDS_QUOTES = r"""(\s*(?:- +)?(?:(?:[\w.$/-]+|"[^"]*"|'[^']*'): +|- +))(\S.*)"""
_STARRED_KEY = r"\A( *(?:- +)?)(\*[^:\"']*)(?=:(?:\s|\Z))"
_STARRED_ITEM = r"([\[{,] *)(\*[^\s,:\[\]{}\"']*)(?= *[,:\]}])"


def explain(
    error: yaml.YAMLError, text: str, file: str, first_line: int
) -> tuple[Problem, str | None]:
    """A syntax error as a problem, and the text with its remedy applied if there is a sure one."""

    def problem(index: int, reason: str, remedy: str) -> Problem:
        return Problem(f"not valid YAML: {reason}", remedy, file=file, line=index + first_line)

    if marker := re.search(CONFLICT_MARKER, text):
        index = line_at(text, marker.start()) - 1
        return problem(index, "it has merge-conflict markers", "Resolve the conflict."), None
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        bad = yaml.reader.Reader.NON_PRINTABLE.search(text)
        index = line_at(text, bad.start() if bad else 0) - 1
        return problem(index, "it has a control character", "Remove it; save as UTF-8."), None

    lines = text.split("\n")
    index = min(error.problem_mark.line, len(text.rstrip().split("\n")) - 1)
    reason = str(error.problem)
    if re.match(r" *\t", lines[index]):
        return problem(index, "this line is indented with a tab", "Indent with spaces."), None
    if any(re.search(":\xa0|^ *\xa0", line) for line in lines[max(index - 1, 0) : index + 1]):
        return problem(index, "a no-break space stands for a space", "Type a plain one."), None
    if lines[index].startswith("```"):
        return problem(index, "this is a Markdown fence", "Remove the fence lines."), None
    if repair := _quoted(lines[index], error.problem_mark.column):
        what, quoted = repair
        repaired = "\n".join([*lines[:index], quoted, *lines[index + 1 :]])
        return problem(index, reason, f"{QUOTE} {what}: {quoted.strip()}"), repaired
    if error.context and error.context_mark:
        reason += f" {error.context} that starts on line {error.context_mark.line + first_line}"
    return problem(index, reason, "Check the indentation, quotes and brackets here."), None


def _quoted(line: str, column: int) -> tuple[str, str] | None:
    """What the parser stumbled on, `key` or `value`, and `line` with that in quotes."""
    if len(line) > _LONGEST_QUOTED_LINE:
        return None
    if (key := re.match(_STARRED_KEY, line)) and column <= key.end():
        return "key", _quote_match(key) + line[key.end() :]
    match = re.fullmatch(_NEEDS_QUOTES, line.rstrip())
    if not match or not match.start(2) <= column <= match.end(2):
        return None
    lead, value = match.groups()
    if value[0] + value[-1] in ("[]", "{}") and re.search(_STARRED_ITEM, value):
        return "value", lead + re.sub(_STARRED_ITEM, _quote_match, value)
    if re.fullmatch(r'"(?:[^"\\]|\\["\\])*"', value):
        return None
    if value[0] in "\"'" and value[-1] == value[0]:
        value = value[1:-1]
    return "value", lead + json.dumps(value, ensure_ascii=False)


def _quote_match(match: re.Match[str]) -> str:
    return match[1] + json.dumps(match[2], ensure_ascii=False)


MAX_CHARACTERS = 4 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 200_000

_Parser = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = r"[-+]?[0-9]{1,100}|0o[0-7]{1,100}|0x[0-9a-fA-F]{1,100}"
_FLOAT = r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?"
_NOT_FINITE = r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)"
_JSON_ESCAPE = r"(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}"


class Node(NamedTuple):
    """A value as it was written. Scalars stay text until `data` gives them a type."""

    value: "str | list[Node] | dict[str, Node]"
    line: int
    plain: bool = False
    """Whether this is an unquoted scalar, which may stand for null, a boolean or a number."""

    def data(self, parse_float: Callable[[str], object] = float) -> Any:
        """The value as dicts, lists and YAML 1.2 scalars. Keys are text and keep their order."""
        if isinstance(self.value, dict):
            return {key: node.data(parse_float) for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.data(parse_float) for node in self.value]
        return _typed(self.value, parse_float) if self.plain else self.value

    @property
    def is_null(self) -> bool:
        return self.plain and isinstance(self.value, str) and _WORDS.get(self.value, "") is None


def parse(text: str, file: str, *, first_line: int = 1) -> tuple[Node | None, list[Problem]]:
    """The document in `text`, and all its problems. The node is None if nothing could be read."""
    if len(text) > MAX_CHARACTERS:
        message = f"over the limit of {MAX_CHARACTERS:,} characters of YAML"
        return None, [Problem(message, "Move long text into files of its own.", file=file)]
    text = text.removeprefix(BOM)
    if file.lower().endswith(".json"):
        text = re.sub(_JSON_ESCAPE, _as_yaml_escape, text)
    repairs: list[Problem] = []
    while True:
        builder = _Builder(text, file, first_line)
        try:
            return builder.document(), repairs + builder.problems
        except PromptkitError as error:
            return None, [*repairs, *builder.problems, *error.problems]
        except yaml.YAMLError as error:
            problem, repaired = explain(error, text, file, first_line)
            repairs.append(problem)
            if repaired is None or len(repairs) >= MAX_PROBLEMS:
                return None, repairs + builder.problems
            # Read on as if the remedy were applied, to find the problems further down.
            text = repaired


def dump(data: object) -> str:
    """Block-style YAML in the order given, which YAML 1.1 and 1.2 read alike."""

    class Dumper(yaml.SafeDumper):
        def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
            super().increase_indent(flow, indentless=False)

    def represent_text(dumper: Dumper, text: str) -> yaml.ScalarNode:
        # PyYAML knows YAML 1.1 only: not that `1e3` is a number, nor that NEL breaks no line.
        quoted = not isinstance(_typed(text), str) or re.search("[\n\x85\u2028\u2029]", text)
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, '"' if quoted else None)

    Dumper.add_representer(str, represent_text)
    return yaml.dump(data, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=2**30)


def _as_yaml_escape(match: re.Match[str]) -> str:
    """JSON is YAML but for this: it escapes an emoji as a surrogate pair."""
    character = json.loads(f'"{match[0]}"')
    return f"\\U{ord(character):08x}"


def _typed(text: str, parse_float: Callable[[str], object] = float) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    if re.fullmatch(_INTEGER, text):
        return int(text, 0 if text[:2] in ("0o", "0x") else 10)
    if re.fullmatch(_NOT_FINITE, text):
        return float(text.replace(".", ""))
    return parse_float(text) if re.fullmatch(_FLOAT, text) else text


class _Anchor(NamedTuple):
    node: Node
    values: int
    characters: int
    height: int


class _Builder:
    """Turns parser events into nodes, counting what aliases would expand to."""

    def __init__(self, text: str, file: str, first_line: int) -> None:
        self.problems: list[Problem] = []
        self._events: Iterator[Any] = yaml.parse(text, Loader=_Parser)
        self._file = file
        self._first_line = first_line
        self._anchors: dict[str, _Anchor] = {}
        self._values = self._characters = self._deepest = 0

    def document(self) -> Node:
        root = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), 1)
                if root is None or root.is_null:
                    root = node
                elif not node.is_null:
                    remedy = "Remove this `---` line, or give each document its own file."
                    raise self._error(event, "a second YAML document starts here", remedy)
        return root or Node("", self._first_line, plain=True)

    def _node(self, event: Any, depth: int) -> Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._count(event, 1, len(getattr(event, "value", "")), depth)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise self._error(event, f"the tag {event.tag} is not read", "Quote the whole value.")
        if isinstance(event, yaml.ScalarEvent):
            node = Node(event.value, self._line(event), not event.style and not event.tag)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self._children(depth)), self._line(event))
        else:
            node = Node(self._mapping(depth), self._line(event))
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(
                node, self._values - values, self._characters - characters, self._deepest - depth
            )
        self._deepest = max(deepest, self._deepest)
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _mapping(self, depth: int) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        children = self._children(depth)
        for key, value in zip(children, children, strict=True):
            if not isinstance(key.value, str):
                self._complain(key, "a key must be text", "Quote a value that starts with `{{`.")
            elif key.value in entries:
                message = f"duplicate key {key.value!r}, first on line {entries[key.value].line}"
                self._complain(key, message, "Keep one of the two.")
            elif key.value == "<<" and key.plain:
                for source in value.value if isinstance(value.value, list) else [value]:
                    if isinstance(source.value, dict):
                        merged = source.value | merged
                    else:
                        self._complain(key, "`<<` can only merge mappings", "Name one by alias.")
            else:
                entries[key.value] = Node(value.value, key.line, value.plain)
        return merged | entries

    def _alias(self, event: Any, depth: int) -> Node:
        if event.anchor not in self._anchors:
            problem = f"found undefined alias {event.anchor!r}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        anchor = self._anchors[event.anchor]
        self._count(event, anchor.values, anchor.characters, depth + anchor.height)
        return anchor.node

    def _count(self, event: Any, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._error(event, f"nested more than {MAX_DEPTH} levels deep", "Flatten it.")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
            message = f"with its aliases expanded, this is over the limit of {limits}"
            raise self._error(event, message, "Remove the aliases, or split the file.")

    def _line(self, event: Any) -> int:
        return int(event.start_mark.line) + self._first_line

    def _complain(self, node: Node, message: str, remedy: str) -> None:
        self.problems.append(Problem(message, remedy, file=self._file, line=node.line))

    def _error(self, event: Any, message: str, remedy: str) -> PromptkitError:
        return PromptkitError(Problem(message, remedy, file=self._file, line=self._line(event)))
