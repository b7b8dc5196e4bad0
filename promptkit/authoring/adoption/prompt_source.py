"""Reading a prompt to adopt from a file or a string in one, and what its pin would not cover."""

import ast
import functools
import inspect
import re
import string
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from promptkit.authoring.adoption.data_strings import DATA_FILE, naming_a_key, read_string
from promptkit.authoring.editing.outline import joined_lines
from promptkit.compose.header import find_frontmatter, read_header
from promptkit.compose.prompt import Prompt, placeholders
from promptkit.compose.template import Template
from promptkit.errors import Problem, PromptkitError, listing, raise_errors, suggest
from promptkit.files.text import decode, line_at, split_lines
from promptkit.files.tree import MAX_FILE_BYTES, Tree, read_file

_CONSTANT = re.compile(r"(.+\.py):([^\W\d][\w.]*)", re.IGNORECASE)
_KEY = re.compile(rf"({DATA_FILE}):(.+)")
_ASSIGNS_TEXT = re.compile(r"""(?m)^\w+(?:: *[\w\[\].]+)? *= *(?:[\w.]*\(\s*)?[fr]?["']""")
_JINJA_STATEMENT = re.compile(
    r"\{%[-+]?\s*(if|for|include|extends|import|from|set|macro|block|call|filter|with)\b"
    r"[^{}\n]{0,200}?%\}"
)
_JINJA_VALUE = re.compile(r"(?<!\$)\{\{[-\s]*[^\W\d][^{}\n]{0,200}\}\}")
JINJA_ENDINGS = (".j2", ".jinja", ".jinja2")
_FIELD = re.compile(r"(?<!\{)\{[^\W\d]\w*\}")

_CLEANERS: dict[str, Callable[[str], str]] = {
    "textwrap.dedent": textwrap.dedent,
    "inspect.cleandoc": inspect.cleandoc,
}
_METHODS = ("strip", "lstrip", "rstrip", "removeprefix", "removesuffix")
_BY_HAND = "Save the finished text as a Markdown file, and adopt that."

_Scope = ast.Module | ast.ClassDef


def file_and_name(path: Path) -> tuple[Path, str | None]:
    """The two parts of `FILE.py:NAME` or `FILE.yaml:KEY`. Any other path has no name."""
    named = _CONSTANT.fullmatch(path.as_posix()) or _KEY.fullmatch(path.as_posix())
    return (Path(named[1]), named[2]) if named and not path.exists() else (path, None)


def jinja_mark(text: str, *, values: bool) -> re.Match[str] | None:
    """The first statement. Many texts that are no templates have `values` such as `{{ name }}`."""
    return _JINJA_STATEMENT.search(text) or (_JINJA_VALUE.search(text) if values else None)


class PromptSource(NamedTuple):
    """An existing prompt: its frontmatter block, if it has one, and the rest."""

    path: Path
    data: bytes
    """The whole file, as it was read."""
    block: str
    body: str
    constant: str | None = None
    """The name of the Python constant, or the key of the string, that `body` is."""
    variables: tuple[str, ...] = ()
    template: Template | None = None

    @classmethod
    def read(cls, path: Path, template: Template | None = None) -> "PromptSource":
        """A file, or what `file_and_name` names in it. A template has no frontmatter."""
        file, name = file_and_name(path)
        if (data := read_file(file, str(file))) is None:
            raise PromptkitError(Problem("no such file", "Check the path.", file=str(file)))
        read = read_constant if file.suffix.lower() == ".py" else read_string
        text = read(data, name, str(file)) if name else decode(data, str(file))
        if not text:
            message = f"{name or 'the file'} is empty"
            raise PromptkitError(Problem(message, "Name a prompt.", file=str(file)))
        if name or template:
            return cls(file, data, "", text, name, template=template)
        found = find_frontmatter(text)
        return cls(file, data, found.block, found.body) if found else cls(file, data, "", text)

    @classmethod
    def of(cls, prompt: Prompt, tree: Tree) -> "PromptSource":
        """The file of a prompt in place."""
        path, data = tree.show(prompt.parts[0].path), prompt._file.data if prompt._file else b""
        block = prompt._settings.verbatim or ""
        return cls(Path(path), data, block, prompt.text, template=prompt._template)

    @property
    def label(self) -> str:
        return f"{self.path}:{self.constant}" if self.constant else str(self.path)

    @property
    def stem(self) -> str:
        """What a variant that is made from it is called."""
        return re.sub(r"[^\w.-]+", "-", self.constant.lower()) if self.constant else self.path.stem

    def as_format_string(self) -> "PromptSource":
        """With the text and variables for which `render` gives what `body.format` does."""
        try:
            parsed = list(string.Formatter().parse(self.body))
        except ValueError as error:
            message = f"not a format string: {error}"
            raise self.error(message, "Leave out --format-string.") from None
        pieces = [""]
        for literal, field, spec, conversion in parsed:
            pieces[-1] += literal
            if field is None:
                continue
            is_name = field.isidentifier() and field.replace("_", "a").isalnum()
            if spec or conversion not in (None, "s") or not is_name:
                written = field + f"!{conversion}" * bool(conversion) + f":{spec}" * bool(spec)
                message = f"render() cannot do what str.format does with {{{written}}}"
                remedy = "Make it a plain {name}, and prepare the value in the code that passes it."
                raise self.error(message, remedy)
            pieces += [field, ""]
        variables = tuple(dict.fromkeys(pieces[1::2]))
        text = "".join(f"{{{{ {piece} }}}}" if i % 2 else piece for i, piece in enumerate(pieces))
        if placeholders(variables).split(text) != pieces:
            message = "a field's name also stands in literal double braces"
            raise self.error(f"{message}, which render() would fill in", "Rename the field.")
        return self._replace(body=text, variables=variables)

    def frontmatter(self) -> dict[str, Any]:
        """The block's values. Raises if it is not valid YAML."""
        return read_header(self.block, str(self.path)).values() if self.block else {}

    def line_at(self, offset: int) -> int:
        """The line of the file that holds this character of the body."""
        return self.block.count("\n") + line_at(self.body, offset)

    def body_lines(self, file_lines: Sequence[int]) -> list[int]:
        """Line numbers of the file as 0-based lines of the body."""
        first = self.line_at(0)
        last = first + len(split_lines(self.body)) - 1
        span = f"the prompt is lines {first} to {last}"
        remedy = "Give the lines of the file on which fragments should start."
        raise_errors(
            Problem(f"cannot cut at line {line}: {span}", remedy, file=self.label)
            for line in file_lines
            if not first <= line <= last
        )
        joined = joined_lines(self.body)
        why = "Jinja needs it with the line above, for a block or for a name that is set"
        raise_errors(
            Problem(f"cannot cut at line {line}: {why}", "Choose another line.", file=self.label)
            for line in file_lines
            if line - first in joined
        )
        return [line - first for line in file_lines]

    def uncovered(self) -> Iterator[Problem]:
        """A warning wherever the model would get other text than the pin holds."""
        if self.constant is None and (names := self._python_constants()) is not None:
            others = f" It also has {listing(names[1:])}." if names[1:] else ""
            yield self._warning(
                "is Python source: the pin would cover the code, and not the text that it builds "
                "for the model",
                f"Adopt a constant in it, as {self.path}:{names[0] if names else 'NAME'}.{others}",
            )
        if not self.constant and (problem := naming_a_key(self.body.encode(), self.label)):
            yield attrs.evolve(problem, severity="warning")
            return
        values = self.path.suffix in JINJA_ENDINGS or bool(self.constant and not self.variables)
        if not self.template and (mark := jinja_mark(self.body, values=values)):
            yield self._warning(
                f"has Jinja marks, such as `{mark[0]}`, which stay text",
                "To render them, and to pin what they include, adopt it with --jinja.",
                None if self.constant else self.line_at(mark.start()),
            )

    def unread_fields(self) -> list[str]:
        """What looks like the fields of a format string, in a constant."""
        is_string = self.constant and not self.template
        return list(dict.fromkeys(_FIELD.findall(self.body))) if is_string else []

    def _python_constants(self) -> list[str] | None:
        """The names that it assigns text to, longest text first. None if it is not Python."""
        is_named_so = self.path.suffix.lower() == ".py"
        if is_named_so or (not self.block and "=" in self.body and _ASSIGNS_TEXT.search(self.body)):
            with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
                return _Constants(self.body.encode(), "").names()
        return [] if is_named_so else None

    def error(self, message: str, remedy: str) -> PromptkitError:
        return PromptkitError(Problem(message, remedy, file=self.label))

    def _warning(self, message: str, remedy: str, line: int | None = None) -> Problem:
        return Problem(message, remedy, file=self.label, line=line, severity="warning")


def read_constant(source: bytes, name: str, file: str) -> str:
    """The value of `NAME` or `Class.NAME`, which must be assigned once, from literals alone."""
    try:
        return _Constants(source, file).read(name)
    except SyntaxError as error:
        message = f"not valid Python: {error.msg}"
        raise PromptkitError(Problem(message, "Fix it.", file=file, line=error.lineno)) from None
    except (ValueError, RecursionError, MemoryError) as error:
        message = f"cannot be read as Python: {error}"
        raise PromptkitError(Problem(message, _BY_HAND, file=file)) from None


class _Constants:
    def __init__(self, source: bytes, file: str) -> None:
        self._file = file
        # Such as for "\d", which is not ours to fix.
        with warnings.catch_warnings(action="ignore"):
            self._module = ast.parse(source)
        self._bindings = functools.cache(_find_bindings)
        self._values: dict[ast.expr, str] = {}

    def names(self) -> list[str]:
        sizes = {}
        for name in self._bindings(self._module):
            with suppress(PromptkitError):
                sizes[name] = len(self._lookup(self._module, name, None))
        return sorted(sizes, key=lambda name: -sizes[name])

    def read(self, dotted: str) -> str:
        *classes, name = dotted.split(".")
        scope: _Scope = self._module
        for outer in classes:
            if not isinstance(found := self._only_binding(scope, outer), ast.ClassDef):
                raise self._error(found, f"{outer} is not a class")
            scope = found
        for node in ast.walk(self._module) if classes else ():
            match node:
                case ast.Attribute(_, attribute, ast.Store()) if attribute == name:
                    raise self._set_again(node, name)
        text = self._lookup(scope, name, None)
        text.encode()  # Raises for half of a surrogate pair.
        return text

    def _lookup(self, scope: _Scope, name: str, user: ast.expr | None) -> str:
        if user and all(_line(b) >= _line(user) for b in self._bindings(scope).get(name, ())):
            scope = self._module  # A class that has not set the name yet reads the module's.
        binding = self._only_binding(scope, name, user)
        for statement in scope.body:
            match statement:
                case ast.Assign(targets, value) if binding in targets:
                    return self._value(scope, value)
                case ast.AnnAssign(target, _, ast.expr() as value) if binding is target:
                    return self._value(scope, value)
        raise self._error(binding, f"{name} is not set by a plain `{name} = ...`")

    def _only_binding(self, scope: _Scope, name: str, user: ast.AST | None = None) -> ast.AST:
        if name not in self._bindings(scope):
            remedy = _BY_HAND if user else suggest(name, self._bindings(scope))
            raise self._error(user, f"nothing is assigned to {name}", remedy)
        first, *others = self._bindings(scope)[name]
        if others:
            raise self._set_again(others[0], name)
        return first

    def _value(self, scope: _Scope, node: ast.expr) -> str:
        if node not in self._values:
            self._values[node] = self._evaluate(scope, node)
            if len(self._values[node]) > MAX_FILE_BYTES:
                raise self._error(node, f"the text is over {MAX_FILE_BYTES >> 20} MiB")
        return self._values[node]

    def _evaluate(self, scope: _Scope, node: ast.expr) -> str:
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Name(name):
                return self._lookup(scope, name, node)
            case ast.BinOp(left, ast.Add(), right):
                return self._value(scope, left) + self._value(scope, right)
            case ast.JoinedStr(parts):
                return "".join(self._value(scope, part) for part in parts)
            case ast.FormattedValue(value, -1, None):
                return self._value(scope, value)
            case ast.Call(function, [argument], []) if self._imported(function) in _CLEANERS:
                return _CLEANERS[self._imported(function)](self._value(scope, argument))
            case ast.Call(ast.Attribute(value, method), [] | [_] as given, []) if (
                method in _METHODS
            ):
                with suppress(TypeError):
                    arguments = [self._value(scope, argument) for argument in given]
                    return str(getattr(self._value(scope, value), method)(*arguments))
        code = ast.unparse(node)[:60]
        raise self._error(node, f"`{code}` is not text that is known without a run")

    def _imported(self, function: ast.expr) -> str:
        """The full name of a function that the module imports, or ""."""
        name, dot, rest = ast.unparse(function).partition(".")
        match self._bindings(self._module).get(name):
            case [ast.Import(aliases) | ast.ImportFrom(_, aliases, 0) as statement]:
                real = next(alias.name for alias in aliases if _bound_by(alias) == name)
                package = f"{statement.module}." if isinstance(statement, ast.ImportFrom) else ""
                return package + real + dot + rest
        return ""

    def _set_again(self, node: ast.AST, name: str) -> PromptkitError:
        return self._error(node, f"{name} is set again here, so only a run gives its value")

    def _error(self, node: ast.AST | None, message: str, remedy: str = _BY_HAND) -> PromptkitError:
        return PromptkitError(Problem(message, remedy, file=self._file, line=_line(node) or None))


def _find_bindings(scope: _Scope) -> dict[str, list[ast.AST]]:
    """Every place that sets a name of this scope, by name."""
    found: dict[str, list[ast.AST]] = {}
    for name, node in _bound_in(scope):
        found.setdefault(name, []).append(node)
    for node in ast.walk(scope):
        for name in node.names if isinstance(node, ast.Global) else ():
            found.setdefault(name, []).append(node)
    return found


def _bound_in(parent: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    for node in ast.iter_child_nodes(parent):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name, node
            case ast.Import(aliases) | ast.ImportFrom(_, aliases):
                yield from ((_bound_by(alias), node) for alias in aliases)
            case ast.Name(name, ast.Store() | ast.Del()):
                yield name, node
            case ast.AnnAssign(value=None):
                pass
            case _:
                yield from _bound_in(node)


def _line(node: ast.AST | None) -> int:
    return getattr(node, "lineno", 0)


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]
