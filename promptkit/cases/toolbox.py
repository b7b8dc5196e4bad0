"""What eval.yaml says of the user's own tools: who answers them, and which only read."""

import itertools
import json
import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs

from promptkit.cases.imports import imported_paths, not_ignored
from promptkit.cases.own_files import OwnFiles, from_root, matching_files
from promptkit.cases.tool_results import TOOL_RESULTS, CannedResult
from promptkit.compose.layout import EVALS
from promptkit.errors import Problem, raise_errors
from promptkit.files.checkout import require_checked_out
from promptkit.files.fields import Field
from promptkit.files.keys import (
    TEXT,
    TEXT_BY_NAME,
    TEXT_LIST,
    TEXTS,
    Key,
    Keys,
    by_name,
    choice,
    one_or_more,
)
from promptkit.files.text import sha256
from promptkit.tools import COMMON_TOOLS


@attrs.frozen(kw_only=True)
class McpServer:
    """A command to start, or a URL. Any `${VARIABLE}` is still in place."""

    name: str
    command: tuple[str, ...]
    env: tuple[tuple[str, str], ...] = ()
    url: str | None = None
    headers: tuple[tuple[str, str], ...] = ()


@attrs.frozen(kw_only=True)
class Toolbox:
    """It counts only in a trial of a function, or of a profile with `tool_schemas`."""

    servers: tuple[McpServer, ...] = ()
    results: tuple[CannedResult, ...] = ()
    read_only: tuple[str, ...] = ()
    builtin: tuple[str, ...] = ()
    """The builtin harness's tools that are offered beside a profile's own."""
    listed: tuple[str, ...] = ()
    """`harness_files`: paths and globs from the folder of eval.yaml."""
    files: OwnFiles | None = None
    """Those, the servers' scripts and what they import. None until `with_files` has read them."""

    def with_files(self, root: Path, *more: str) -> "Toolbox":
        """`more` are further paths from the root. Raises if a listed one stands for no file."""
        require_checked_out(root, [_folder_of(_from_root(root, entry)) for entry in self.listed])
        found = {entry: matching_files(root, _from_root(root, entry)) for entry in self.listed}
        remedy = f"Give its path from {EVALS}/, or take it out of the list."
        raise_errors(
            Problem(f"no file matches {entry!r}", remedy, key="harness_files")
            for entry, names in found.items()
            if not names
        )
        names = [*more, *self._scripts(), *(name for names in found.values() for name in names)]
        modules = [n for n in _imported(root, names) if n.endswith(".py") and (root / n).is_file()]
        return attrs.evolve(self, files=OwnFiles.read(root, [*names, *not_ignored(root, modules)]))

    def paths(self, root: Path, *more: str) -> list[str]:
        """Files and folders, from the root, in which `with_files` looks, given what is there."""
        listed = [_from_root(root, entry) for entry in self.listed]
        names = [*more, *self._scripts()]
        matches = (name for pattern in listed for name in matching_files(root, pattern))
        return [*names, *map(_folder_of, listed), *_imported(root, [*names, *matches])]

    def _scripts(self) -> list[str]:
        """Each word of a server's command that may be a file, as a path from the root."""
        words = [word for server in self.servers for word in server.command]
        modules = [
            name.replace(".", "/") for flag, name in itertools.pairwise(words) if flag == "-m"
        ]
        words += [module + end for module in modules for end in (".py", "/__main__.py")]
        return [posixpath.normpath(f"{EVALS}/{w}") for w in words if not Path(w).is_absolute()]

    @property
    def sha256(self) -> str:
        servers = sorted(json.dumps(attrs.astuple(server)) for server in self.servers)
        files = self.files and self.files.sha256
        return sha256(json.dumps([servers, self.results, self.read_only, self.builtin, files]))


def _read_servers(field: Field) -> tuple[McpServer, ...]:
    return tuple(_read_server(name, entry) for name, entry in field.entries().items())


def _read_server(name: str, field: Field) -> McpServer:
    given = _SERVER_KEYS.read(field)
    command, url = given.pop("command", ()), given.get("url")
    if bool(command) == bool(url):
        remedy = "Write `command: python` with `args: [server.py]`, or `url: ADDRESS`."
        field.complain("needs either a `command` or a `url`", remedy)
    for key in ("args", "env") if url and not command else ("headers",):
        if key in given:
            other = "command" if url and not command else "url"
            field[key].complain(f"is only for a server with a `{other}`", "Remove it.")
    # Hosts' own files have `type`, and an entry is often copied from one.
    given.pop("type", None)
    return McpServer(name=name, command=(*command, *given.pop("args", ())), **given)


def _imported(root: Path, names: list[str]) -> list[str]:
    files = [Path(os.path.normpath(root / name)) for name in names]
    return [from_root(root, path) for path in imported_paths(root, files)]


def _folder_of(pattern: str) -> str:
    """The part of a path before its first wildcard."""
    return re.sub(r"[^/]*[*?[].*", "", pattern) or "."


def _from_root(root: Path, entry: str) -> str:
    return from_root(root, root / EVALS / entry)


def _sorted(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(sorted(set(values)))


_PAIRS = TEXT_BY_NAME.then(lambda texts: _sorted(texts.items()))
_SERVER_KEYS = Keys(
    {
        "command": Key(TEXTS, "The program to start, in the folder of eval.yaml."),
        "args": Key(TEXT_LIST, "Its arguments."),
        "env": Key(_PAIRS, "Its environment variables. `${NAME}` is one of yours."),
        "url": Key(TEXT, "Or the address of a running server."),
        "headers": Key(_PAIRS, "Sent to that address."),
        "type": Key(choice(("stdio", "http", "streamable-http")), "Follows from the other keys."),
    }
)
TOOLBOX_KEYS = Keys(
    {
        "mcp_servers": Key(
            by_name(_SERVER_KEYS.shape).read_by(_read_servers),
            "They answer the tools of `tool_schemas`.",
            "servers",
        ),
        "tool_results": Key(TOOL_RESULTS, "As a test's `toolResults`, for every test.", "results"),
        "read_only_tools": Key(
            one_or_more(TEXT.then(str.lower)).then(_sorted),
            "Those of your own tools that change nothing.",
            "read_only",
        ),
        "builtin_tools": Key(
            one_or_more(choice(COMMON_TOOLS)).then(_sorted),
            "Offered beside the tools of `tool_schemas`.",
            "builtin",
        ),
        "harness_files": Key(TEXTS, "Further files that your function or servers use.", "listed"),
    }
)
