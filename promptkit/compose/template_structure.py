"""Where a Jinja template can be cut, and which of its text every render has."""

from collections.abc import Iterator

from jinja2 import TemplateSyntaxError, nodes
from jinja2.parser import Parser
from jinja2.sandbox import SandboxedEnvironment

from promptkit.compose.template import Piece, Source, Template
from promptkit.compose.template_reading import inert_environment, name_in_root

_PRINTS_NOTHING = (nodes.Assign, nodes.AssignBlock, nodes.Macro, nodes.Import, nodes.FromImport)


def joined_spans(text: str) -> list[tuple[int, int]]:
    """The first and last line of each stretch that a template needs in one piece.

    Empty for a text that is no template.
    """
    # An application that renders the text itself may have switched these on.
    environment = SandboxedEnvironment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])
    try:
        template = (parser := _SpanParser(environment, text)).parse()
    except (TemplateSyntaxError, RecursionError, ValueError):
        return []
    if template.find(nodes.Extends):
        return [(1, text.count("\n") + 1)]
    marks = [token for token in environment.lex(text) if token[1].endswith(("_begin", "_end"))]
    for (first, _, _), (last, _, mark) in zip(marks[::2], marks[1::2], strict=False):
        parser.spans.append((first, last + mark.rstrip().count("\n")))
    lines: dict[str, list[int]] = {}
    for name, line in _definitions(template):
        lines.setdefault(name, []).append(line)
    for use in template.find_all(nodes.Name):
        lines.get(use.name, []).append(use.lineno)
    for target in template.find_all(nodes.NSRef):
        lines.get(target.name, []).append(target.lineno)
    # Another template that gets the values may read whatever is set above it.
    others = (node for node in template.find_all(nodes.Stmt) if getattr(node, "with_context", 0))
    last = max((other.lineno for other in others), default=0)
    return [*parser.spans, *((min(at), max(*at, last)) for at in lines.values())]


class _SpanParser(Parser):
    """Notes the first and last line of each statement, which Jinja's nodes do not have."""

    def __init__(self, environment: SandboxedEnvironment, text: str) -> None:
        super().__init__(environment, text)
        self.spans: list[tuple[int, int]] = []

    def parse_statement(self) -> nodes.Node | list[nodes.Node]:
        first, statement = self.stream.current.lineno, super().parse_statement()
        self.spans.append((first, self.stream.current.lineno))
        return statement


def _definitions(parent: nodes.Node) -> Iterator[tuple[str, int]]:
    """The names that it sets for the rest of the template, each with its line."""
    for node in parent.iter_child_nodes():
        match node:
            case nodes.Name(name=name, ctx="store"):
                yield name, node.lineno
            case nodes.Macro(name=name) | nodes.Import(target=name):
                yield name, node.lineno
            case nodes.Block():
                yield "self", node.lineno
            case nodes.FromImport(names=names):
                yield from ((n if isinstance(n, str) else n[1], node.lineno) for n in names)
            case nodes.If() | nodes.Assign() | nodes.AssignBlock() | nodes.Tuple():
                yield from _definitions(node)


def fixed_texts(template: Template, source: str) -> list[str]:
    """What every render begins with, what it has next, and so on up to what it ends with."""
    texts = [""]
    for _, printed in _printed(template, source):
        if isinstance(printed, str):
            texts[-1] += printed
        else:
            texts.append("")
    return texts


def first_variable(template: Template, source: str) -> tuple[str, int, str] | None:
    """The first name that decides what is printed, its line, and the fixed text that follows."""
    printed = _printed(template, source)
    for line, node in printed:
        inner = () if isinstance(node, str) else (node, *node.find_all(nodes.Name))
        if names := [n.name for n in inner if isinstance(n, nodes.Name) and n.ctx == "load"]:
            return names[0], line, "".join(text for _, text in printed if isinstance(text, str))
    return None


def _printed(template: Template, source: str) -> Iterator[tuple[int, str | nodes.Node]]:
    """Fixed text, and the nodes that may vary, each with its line. Each file is followed once."""
    environment = inert_environment(template.options)
    texts = {file.path: file.data.decode() for file in template.files}

    def printed(text: str) -> Iterator[tuple[int, str | nodes.Node]]:
        for node in environment.parse(Source([Piece(text, "")], template.options).text).body:
            if isinstance(node, nodes.Output):
                yield from ((n.lineno, getattr(n, "data", n)) for n in node.nodes)
            elif isinstance(node, nodes.Include | nodes.Extends):
                name = name_in_root(str(getattr(node.template, "value", "")))
                other = printed(texts.pop(name)) if name in texts else [(0, node)]
                yield from ((node.lineno, each) for _, each in other)
                if isinstance(node, nodes.Extends):  # What follows only fills that one's blocks.
                    return
            elif not isinstance(node, _PRINTS_NOTHING):
                yield node.lineno, node

    return printed(source)
