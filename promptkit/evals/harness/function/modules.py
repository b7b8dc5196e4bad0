"""Noting the project's own modules that a function has loaded, however it found them.

Those that its `import` statements name are counted before the run; see `cases/own_files.py`.
"""

import contextlib
import functools
import inspect
import os
import sys
import sysconfig
import threading
import time
import types
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import promptkit
from promptkit.cases.own_files import (
    MODULE_NAMES,
    OwnFiles,
    content_sha256,
    file_sha256,
    from_root,
    not_ignored,
)
from promptkit.evals.harness.function_source import drop_bytecode, is_as_written
from promptkit.files.git import work_tree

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
