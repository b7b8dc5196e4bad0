"""What eval.yaml says of the user's own tools: who answers them, and which only read."""

import itertools
import json
import os
import posixpath
import re
from pathlib import Path

import attrs

from promptkit.cases.imports import imported_paths, not_ignored
from promptkit.cases.own_files import OwnFiles, from_root, matching_files
from promptkit.cases.tool_results import CannedResult, read_tool_results
from promptkit.cases.values import one_or_more
from promptkit.compose.layout import EVALS
from promptkit.errors import Problem, raise_errors
from promptkit.files.checkout import require_checked_out
from promptkit.files.fields import Field
from promptkit.files.text import sha256
from promptkit.tools import COMMON_TOOLS

TOOLBOX_KEYS = ("mcp_servers", "tool_results", "read_only_tools", "builtin_tools", "harness_files")


@attrs.frozen(kw_only=True)
class McpServer:
    """A command to start, or a URL. Any `${VARIABLE}` is still in place."""

    name: str
    command: tuple[str, ...]
    env: tuple[tuple[str, str], ...]
    url: str | None
    headers: tuple[tuple[str, str], ...]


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


def read_toolbox(document: Field) -> Toolbox:
    builtin = (field.choice(COMMON_TOOLS) for field in one_or_more(document["builtin_tools"]))
    return Toolbox(
        servers=tuple(_read_server(*entry) for entry in document["mcp_servers"].entries().items()),
        results=read_tool_results(document["tool_results"]),
        read_only=tuple(sorted({name.lower() for name in _texts(document["read_only_tools"])})),
        builtin=tuple(sorted(set(filter(None, builtin)))),
        listed=_texts(document["harness_files"]),
    )


def _read_server(name: str, field: Field) -> McpServer:
    field.entries(("command", "args", "env", "url", "headers", "type"))
    command, url = _texts(field["command"]), field["url"].text()
    if bool(command) == bool(url):
        remedy = "Write `command: python` with `args: [server.py]`, or `url: ADDRESS`."
        field.complain("needs either a `command` or a `url`", remedy)
    # Hosts' own files have `type`, and an entry is often copied from one.
    field["type"].choice(("stdio", "http", "streamable-http"))
    for key in ("args", "env") if url and not command else ("headers",):
        if field[key]:
            other = "command" if url and not command else "url"
            field[key].complain(f"is only for a server with a `{other}`", "Remove it.")
    return McpServer(
        name=name,
        command=(*command, *field["args"].texts()),
        env=_pairs(field["env"]),
        url=url,
        headers=_pairs(field["headers"]),
    )


def _imported(root: Path, names: list[str]) -> list[str]:
    files = [Path(os.path.normpath(root / name)) for name in names]
    return [from_root(root, path) for path in imported_paths(root, files)]


def _folder_of(pattern: str) -> str:
    """The part of a path before its first wildcard."""
    return re.sub(r"[^/]*[*?[].*", "", pattern) or "."


def _from_root(root: Path, entry: str) -> str:
    return from_root(root, root / EVALS / entry)


def _texts(field: Field) -> tuple[str, ...]:
    return tuple(filter(None, (item.text() for item in one_or_more(field))))


def _pairs(field: Field) -> tuple[tuple[str, str], ...]:
    return tuple(sorted((key, value.text() or "") for key, value in field.entries().items()))
