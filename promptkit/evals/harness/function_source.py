"""The user's function that plays the trials: finding its file, and importing it."""

import contextlib
import importlib.util
import inspect
import os
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self, TypeAlias

import attrs

from promptkit.cases.own_files import OwnFiles, from_root, function_file, import_root
from promptkit.compose.layout import EVALS
from promptkit.errors import Problem, PromptkitError, suggest
from promptkit.evals.secrets import Redactor

Function: TypeAlias = Callable[[Any], object]

# Each is kept alive, so that its `id` never passes to another.
_UNFILED: dict[int, tuple[Function, str]] = {}


@attrs.frozen
class FunctionSource:
    """A function, by its file and its name there."""

    file: str | None
    """From the project's root. None if no file says all that it is, as for a closure."""
    name: str
    given: Function | None = attrs.field(default=None, eq=False)
    """The function itself, if the caller passed that."""
    nonce: str = ""
    """Stands for a function without a file, for as long as this process lives."""

    @property
    def label(self) -> str:
        """The harness's name in results and evidence."""
        return f"{self.file or 'python'}:{self.name}"

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """A dask worker imports the file."""
        return type(self), (self.file, self.name)


def find_function(
    harness: str | Function, root: Path, *, is_configured: bool
) -> FunctionSource | None:
    """None for the name of another harness. No code is run.

    A file is looked for in the current folder unless eval.yaml names it, in evals/ and at the root.
    """
    if not isinstance(harness, str):
        return _source_of(harness, root)
    file, _, name = harness.rpartition(":")
    if not file and not harness.endswith(".py"):
        return None
    if not (file.endswith(".py") and name.isidentifier()):
        remedy = "Write it as FILE.py:FUNCTION, such as agent.py:support."
        raise PromptkitError(Problem(f"the harness {harness!r} names no function", remedy))
    if found := function_file(root, file, *([] if is_configured else [Path.cwd()])):
        return FunctionSource(found, name)
    start = f"{EVALS}/" if is_configured else "the current folder"
    raise PromptkitError(Problem("no such file", f"Give its path from {start}.", file=file))


def _source_of(function: Function, root: Path) -> FunctionSource:
    name = getattr(function, "__name__", type(function).__name__)
    plain = inspect.unwrap(function)
    if inspect.isfunction(plain) and plain.__globals__.get(name) is function:
        path = Path(plain.__code__.co_filename)
        if is_as_written(path, plain):
            return FunctionSource(file=from_root(root, path.resolve()), name=name, given=function)
    _, nonce = _UNFILED.setdefault(id(function), (function, os.urandom(16).hex()))
    return FunctionSource(file=None, name=name, given=function, nonce=nonce)


def is_as_written(file: Path, *values: object) -> bool:
    """Whether the functions and methods among these that come from the file are as it has them."""
    members = [m for v in values for m in (vars(v).values() if type(v) is type else [v])]
    loaded = {m.__code__ for m in members if type(m) is types.FunctionType}
    try:
        written = [compile(file.read_bytes(), file, "exec", dont_inherit=True)]
    except (OSError, SyntaxError, ValueError):
        return False
    for code in written:
        written += (inner for inner in code.co_consts if inspect.iscode(inner))
    return all(Path(code.co_filename).resolve() != file.resolve() for code in loaded - set(written))


def drop_bytecode(file: str) -> None:
    """Python trusts bytecode after an edit that keeps the file's size and its time in seconds."""
    if file.endswith(".py"):
        with contextlib.suppress(OSError):
            os.remove(importlib.util.cache_from_source(file))


@contextlib.contextmanager
def imported(source: FunctionSource, root: Path, files: OwnFiles) -> Iterator[Function]:
    """The function, from the very bytes in `files`. The next run imports them all afresh."""
    if source.given or source.file is None:
        assert source.given
        yield source.given
        return
    path = Path(os.path.normpath(root / source.file))
    top = import_root(path)
    listed = {os.path.normpath(root / name) for name in files.files}
    with _importing_from([str(top), str(root)], listed):
        module = _execute(path, top, files.files[source.file], source.file)
        if not callable(function := getattr(module, source.name, None)):
            own = [n for n, v in vars(module).items() if _is_defined_in(v, module)]
            remedy = suggest(source.name, own) if own else f"Add `def {source.name}(chat):`."
            message = f"has no function {source.name!r}"
            raise PromptkitError(Problem(message, remedy, file=source.file))
        yield function


def raised(error: BaseException, file: str | None, redactor: Redactor, remedy: str) -> Problem:
    """An exception in the user's code, placed on the last line of their file that it passed."""
    name = file and os.path.basename(file)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).name == name]
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    line = frames[-1].lineno if frames else getattr(error, "lineno", None)
    message = f"{type(error).__name__}: {redactor.text(str(error))[:1000]}"
    return Problem(message.removesuffix(": "), remedy, file=file, line=line)


@contextlib.contextmanager
def _importing_from(folders: list[str], listed: set[str]) -> Iterator[None]:
    """Modules of the user's that an earlier run imported may have been edited since."""

    def file_of(name: str) -> str:
        """A package without __init__.py has only a folder."""
        fields = getattr(sys.modules[name], "__dict__", {})
        return str(fields.get("__file__") or next(iter(fields.get("__path__") or ()), None))

    def is_users(name: str) -> bool:
        package = name.partition(".")[0]
        starts = tuple(os.path.join(folder, package) for folder in folders)
        return file_of(name) in listed or (
            package != "promptkit" and file_of(name).startswith(starts)
        )

    # A package holds its modules too, so it goes with them.
    own = [n.split(".") for n in list(sys.modules) if file_of(n) in listed and n != "__main__"]
    names = {".".join(parts[: end + 1]) for parts in own for end in range(len(parts))}
    hidden = {name: sys.modules.pop(name) for name in names & sys.modules.keys()}
    for file in listed:
        drop_bytecode(file)
    before = set(sys.modules)
    sys.path[:0] = folders
    importlib.invalidate_caches()
    try:
        yield
    finally:
        for folder in folders:
            with contextlib.suppress(ValueError):
                sys.path.remove(folder)
        for name in [name for name in set(sys.modules) - before if is_users(name)]:
            del sys.modules[name]
        sys.modules.update(hidden)


def _execute(path: Path, top: Path, code: bytes, shown: str) -> types.ModuleType:
    *packages, stem = path.relative_to(top).with_suffix("").parts
    name = ".".join([*packages, stem])
    # Its own name may be that of a module which is loaded already.
    module = types.ModuleType(name if packages else f"promptkit_harness_{stem}")
    module.__file__, module.__package__ = str(path), ".".join(packages)
    sys.modules[module.__name__] = module
    try:
        exec(compile(code, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:  # noqa: BLE001 - the user's code may raise anything
        remedy = (
            "It is imported by the Python that runs promptkit. Fix it, or install what it needs."
        )
        raise PromptkitError(raised(error, shown, Redactor(), remedy)) from None
    return module


def _is_defined_in(value: object, module: types.ModuleType) -> bool:
    return inspect.isfunction(value) and value.__module__ == module.__name__
