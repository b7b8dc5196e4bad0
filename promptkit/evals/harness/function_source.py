"""The user's function: finding its file, importing it, and noting the modules that it loads.

Those that its `import` statements name are counted before the run; see `cases/own_files.py`.
"""

import contextlib
import functools
import importlib.util
import inspect
import os
import sys
import sysconfig
import threading
import time
import traceback
import types
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, Self, TypeAlias
from weakref import WeakKeyDictionary

import attrs

import promptkit
from promptkit.cases.own_files import (
    MODULE_NAMES,
    OwnFiles,
    content_sha256,
    file_sha256,
    from_root,
    function_file,
    import_root,
    not_ignored,
)
from promptkit.compose.layout import EVALS
from promptkit.errors import Problem, PromptkitError, suggest
from promptkit.evals.secrets import Redactor
from promptkit.files.git import work_tree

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


_NOT_THE_USERS = (sysconfig.get_path("stdlib"), *promptkit.__path__)
_UNKNOWN = "unknown"
# A module outlives a run that was given the function itself, and its file may be edited meanwhile.
_FIRST_SEEN = WeakKeyDictionary[types.ModuleType, tuple[object, str]]()
_WATCHING: list["LoadedModules"] = []


@functools.cache
def _add_hook() -> None:
    """Notice files that are run by their path, and folders that are searched for plugins.

    Only an audit hook shows those. Python cannot remove one, so between runs it does nothing.
    """

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if not _WATCHING or event not in ("exec", "os.listdir", "os.scandir"):
            return
        is_import = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
        for modules in tuple(_WATCHING):
            if threading.get_ident() == modules.runners_thread:
                continue
            if event == "exec":
                modules.executed.append(getattr(arguments[0], "co_filename", ""))
            elif isinstance(arguments[0], str | Path) and not is_import:
                modules.searched.add(os.path.realpath(arguments[0]))

    sys.addaudithook(hook)


class LoadedModules:
    """Make it before the function's file is imported, from `root`."""

    def __init__(self, root: Path, counted: OwnFiles) -> None:
        self._root = root
        self._top = work_tree(root) or root.parent
        self._counted = {name: content_sha256(data) for name, data in counted.files.items()}
        self._began = time.time_ns()
        self._earlier = list(sys.modules.values())
        self._seen: dict[int, object] = {}
        self._found: dict[str, str] = {}
        self.executed: list[str] = []
        """The names of the files that the function ran since they were last looked at."""
        self.searched: set[str] = set()
        self.runners_thread = threading.get_ident()
        """The function never runs in this one. Any other may be working for it."""

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        _add_hook()
        _WATCHING.append(self)
        try:
            yield
        finally:
            _WATCHING.remove(self)

    def so_far(self) -> dict[str, str]:
        """The hash of each, by its path from the root, but for those that are counted already."""
        new = {id(m): m for m in list(sys.modules.values()) if id(m) not in self._seen}
        self._seen |= new
        own = {from_root(self._root, file): m for m in new.values() if (file := self._own_file(m))}
        names = {self.executed.pop() for _ in range(len(self.executed))}
        ran = {from_root(self._root, file) for name in names if (file := self._own_path(name))}
        for name in not_ignored(self._root, {*own, *ran}):
            file = self._root / name
            loaded = self._sha256(own[name], file) if name in own else self._unless_edited(file)
            if loaded != self._counted.get(name):
                self._found[name] = loaded
                if os.path.realpath(file.parent) in self.searched:
                    listed = file.with_name(MODULE_NAMES)
                    self._found[from_root(self._root, listed)] = file_sha256(listed) or _UNKNOWN
        return dict(self._found)

    def unload(self) -> None:
        """Have the next run import them afresh."""
        earlier = set(map(id, self._earlier))
        for name, module in list(sys.modules.items()):
            if id(module) not in earlier and str(self._own_file(module)).endswith(".py"):
                del sys.modules[name]
                package, _, member = name.rpartition(".")
                getattr(sys.modules.get(package), "__dict__", {}).pop(member, None)

    def _own_file(self, module: object) -> Path | None:
        """The script or the pytest file that starts a run is not part of the agent."""
        # Some libraries put objects here that import more as soon as an attribute is read.
        fields = inspect.getattr_static(module, "__dict__", None) and vars(module)
        if not (fields and isinstance(name := fields.get("__file__"), str)):
            return None
        loader = type(fields.get("__loader__")).__module__
        if fields.get("__name__") == "__main__" or loader.startswith("_pytest"):
            return None
        return self._own_path(name)

    def _own_path(self, name: str) -> Path | None:
        if "site-packages" in name or "dist-packages" in name or name.startswith(_NOT_THE_USERS):
            return None
        file = Path(name).resolve()
        return file if file.is_relative_to(self._top) and os.path.isfile(file) else None

    def _sha256(self, module: types.ModuleType, file: Path) -> str:
        """Of the bytes that were imported, where the file can be trusted to have them still."""
        spec, known = _FIRST_SEEN.get(module, (None, None))
        if known and spec is module.__spec__:  # A reload gives it a new spec.
            return known
        is_earlier = module in self._earlier and type(module.__loader__) is SourceFileLoader
        is_current = not is_earlier or is_as_written(file, *vars(module).values())
        known = self._unless_edited(file) if is_current else _UNKNOWN
        _FIRST_SEEN[module] = module.__spec__, known
        return known

    def _unless_edited(self, file: Path) -> str:
        """The file's hash, unless it has changed since the run began."""
        drop_bytecode(str(file))
        is_edited = self._began < os.stat(file).st_mtime_ns <= time.time_ns()
        return (None if is_edited else file_sha256(file)) or _UNKNOWN
