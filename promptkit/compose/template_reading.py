"""The values that a Jinja template reads and the files that it reaches, without executing it."""

import functools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from jinja2 import TemplateNotFound, TemplateSyntaxError, meta, nodes
from jinja2.compiler import Frame
from jinja2.loaders import split_template_path
from jinja2.sandbox import SandboxedEnvironment

from promptkit.compose.template import Options, Piece, Source, Template
from promptkit.errors import PromptkitError
from promptkit.files.text import decode
from promptkit.files.tree import MAX_FILE_BYTES, File, Tree

MAX_INCLUDES = 500

_Reference = nodes.Include | nodes.Extends | nodes.Import | nodes.FromImport


def read_template(
    tree: Tree, template: Template, pieces: Sequence[Piece]
) -> tuple[Template, set[str]]:
    """The template with all that these pieces reach, and the names of the values that it reads.

    Raises for whatever a pin could not cover.
    """
    files: dict[str, File] = {}
    variables: set[str] = set()
    provided: dict[str, frozenset[str]] = {}
    """For each file that gets the values, the names that are set wherever it is used."""
    pending: list[tuple[Sequence[Piece], frozenset[str] | None]] = [(pieces, frozenset())]
    while pending:
        pieces, known = pending.pop()
        source = Source(pieces, template.options)
        outline = _checked_outline(source)
        for name, line in outline.draws:
            message = f"`{name}` gives other text for the same values, which no proof can cover"
            remedy = "Make the choice in your code, and pass it as a value."
            raise PromptkitError(source.problem(line, message, remedy))
        if known is not None:
            variables |= outline.variables - known
        for use in outline.uses:
            if not (file := _first_found(tree, template, source, use, files)):
                continue
            name, before = file.path, (file.path in files, provided.get(file.path))
            files[name] = file
            if known is not None and use.locals is not None:
                provided[name] = (given := known | use.locals) & provided.get(name, given)
            if before != (True, provided.get(name)):
                _refuse_too_many(source, use, files)
                shown = tree.show(template.path_of(name))
                pending.append(([Piece(decode(file.data, shown), shown)], provided.get(name)))
    snapshot = tuple(files[name] for name in sorted(files))
    return template._replace(files=snapshot), variables


def require_whole(pieces: Sequence[Piece], why: str) -> None:
    """Raise unless these pieces of a valid template are a valid template too."""
    source = Source(pieces, Options())
    try:
        _outline(source.text)
    except TemplateSyntaxError as error:
        message = f"a Jinja block reaches across the end of this pack, but {why}"
        remedy = "Open and close the block in the same pack."
        raise PromptkitError(source.problem(error.lineno, message, remedy)) from None


class _Use(NamedTuple):
    """An include, extends or import."""

    names: tuple[object, ...]
    """The first that exists is used. One that is computed is None."""
    line: int
    is_optional: bool
    locals: frozenset[str] | None
    """The names that are set where it stands. None if the other template gets no values."""


class _Outline(NamedTuple):
    variables: frozenset[str]
    uses: tuple[_Use, ...]
    draws: tuple[tuple[str, int], ...]
    """Each filter or function whose result is random, with its line."""


def _checked_outline(source: Source) -> _Outline:
    """Raises for a syntax error."""
    try:
        return _outline(source.text)
    except TemplateSyntaxError as error:
        message = f"not a valid Jinja template: {(error.message or '').rstrip('.')}"
        remedy = "Fix it. Text that is to stay as it is goes between {% raw %} and {% endraw %}."
        raise PromptkitError(source.problem(error.lineno, message, remedy)) from None
    except (RecursionError, MemoryError, ValueError) as error:
        reason = error if isinstance(error, ValueError) else "it is nested too deeply"
        message = f"Jinja cannot read this template: {reason}"
        raise PromptkitError(source.problem(1, message, "Simplify it.")) from None


# A service may call `load` for every request, and a command may read many commits.
@functools.lru_cache(maxsize=2_000)
def _outline(text: str) -> _Outline:
    environment = inert_environment(Options())
    reader = _Reader(environment)
    reader.visit(template := environment.parse(text))
    draws = [(n.name, n.lineno) for n in template.find_all(nodes.Filter) if n.name == "random"]
    draws += [(n.name, n.lineno) for n in template.find_all(nodes.Name) if n.name == "lipsum"]
    # To Jinja's search, a block knows nothing of what the template around it has defined.
    defined = {n.name for n in template.body if isinstance(n, nodes.Macro)}
    defined |= {n.target for n in template.body if isinstance(n, nodes.Import)}
    for node in (n for n in template.body if isinstance(n, nodes.FromImport)):
        defined |= {name if isinstance(name, str) else name[1] for name in node.names}
    variables = frozenset(reader.undeclared_identifiers - defined)
    return _Outline(variables, tuple(reader.uses), tuple(draws))


class _Reader(meta.TrackingCodeGenerator):
    """Jinja's own search for variables, which also notes each use of another template."""

    def __init__(self, environment: SandboxedEnvironment) -> None:
        super().__init__(environment)
        self.uses: list[_Use] = []

    def visit(self, node: nodes.Node, *frames: Frame, **options: Any) -> Any:
        if isinstance(node, _Reference):
            listed = getattr(node.template, "items", [node.template])
            names = (item.value if isinstance(item, nodes.Const) else None for item in listed)
            gets_values = getattr(node, "with_context", True)
            stored = frozenset(frames[0].symbols.dump_stores()) if gets_values else None
            is_optional = getattr(node, "ignore_missing", False)
            self.uses.append(_Use(tuple(names), node.lineno, is_optional, stored))
        return super().visit(node, *frames, **options)


class _AnyName(dict[str, Any]):
    """Has a filter or test of every name, which refuses to be called."""

    def get(self, *_: object) -> Any:
        return self._refuse

    def _refuse(self, *_: object, **__: object) -> None:
        raise nodes.Impossible


class _Inert(SandboxedEnvironment):
    """Jinja works out constant expressions as it compiles. In this environment, it cannot."""

    intercepted_binops = frozenset(SandboxedEnvironment.default_binop_table)


@functools.cache
def inert_environment(options: Options) -> SandboxedEnvironment:
    environment = _Inert(
        trim_blocks=options.trim_blocks,
        lstrip_blocks=options.lstrip_blocks,
        keep_trailing_newline=options.keep_trailing_newline,
        optimized=False,
    )
    environment.filters = environment.tests = _AnyName()
    return environment


def _first_found(
    tree: Tree, template: Template, source: Source, use: _Use, files: dict[str, File]
) -> File | None:
    """None if there is none, and the template says `ignore missing`."""

    def refusal(message: str, remedy: str) -> PromptkitError:
        return PromptkitError(source.problem(use.line, message, remedy))

    if not all(isinstance(written, str) for written in use.names):
        remedy = "Write the name in quotes. To choose among files, use an {% if %} for each."
        raise refusal("the template's name is computed, so no pin can cover it", remedy)
    folder = tree.show(template.root)
    for written in map(str, use.names):
        name = name_in_root(written)
        if name is None or _leaves_project(tree, template.path_of(name)):
            message = f"{written!r} leads out of {folder if name is None else 'the project'}"
            raise refusal(message, f"Put the file in {folder}, and name it from there.")
        if name in files:
            return files[name]
        path = template.path_of(name)
        try:
            data = tree.read(path, confined=not path.startswith("../"))
        except PromptkitError as error:
            cause = error.problems[0]
            raise refusal(f"{written!r}: {cause.message}", cause.remedy) from None
        if data is not None:
            return File.of(name, "file", data)
    if use.is_optional:
        return None
    names = " or ".join(map(repr, use.names))
    remedy = "Correct the name or the Jinja option `root`, and see that git has the file."
    raise refusal(f"no template {names} in {folder}", remedy)


def name_in_root(written: str) -> str | None:
    """As Jinja's loaders read a name. None for one that they refuse."""
    try:
        return None if "\0" in written else "/".join(split_template_path(written))
    except TemplateNotFound:
        return None


def _leaves_project(tree: Tree, path: str) -> bool:
    """An adopted folder may lie beside the project, but not outside their repository."""
    if disk := tree.disk:
        path = os.path.relpath(disk.real_path(path), disk.root).replace(os.sep, "/")
    return not tree.reaches(path)


def _refuse_too_many(source: Source, use: _Use, files: dict[str, File]) -> None:
    if len(files) > MAX_INCLUDES or sum(len(f.data) for f in files.values()) > MAX_FILE_BYTES:
        limit = f"{MAX_INCLUDES:,} files or {MAX_FILE_BYTES >> 20} MiB"
        message = f"the prompt reaches more than the limit of {limit}"
        raise PromptkitError(source.problem(use.line, message, "Include less."))
