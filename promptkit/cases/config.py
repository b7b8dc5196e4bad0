"""eval.yaml: a project's defaults for its evals, and who answers the user's own tools."""

import itertools
import json
import os
import posixpath
import re
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict, get_args

import attrs

from promptkit.cases.case import TOOL_RESULTS, CannedResult
from promptkit.cases.own_files import (
    OwnFiles,
    from_root,
    imported_paths,
    matching_files,
    not_ignored,
)
from promptkit.cases.rules import RULE
from promptkit.compose.catalog import Catalog
from promptkit.compose.layout import EVAL_CONFIG, EVALS
from promptkit.compose.prompt import Prompt
from promptkit.errors import Problem, nearest, raise_errors
from promptkit.files.checkout import require_checked_out
from promptkit.files.fields import (
    ANY,
    FLAG,
    POSITIVE,
    TEXT,
    TEXT_BY_NAME,
    TEXT_LIST,
    TEXTS,
    Field,
    Key,
    Keys,
    Shape,
    by_name,
    choice,
    one_or_more,
)
from promptkit.files.text import sha256
from promptkit.files.tree import Tree, read_text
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


# A model's reasoning counts against both, and a reply is not streamed.
DEFAULT_MAX_TOKENS = 32_000
DEFAULT_TIMEOUT_MS = 600_000
DEFAULT_HARNESS = "builtin"
NO_MODEL = "no model"
"""The model's name in a run that needs none."""

PromptAs: TypeAlias = Literal["project-file", "system"]

_PROJECT_FILES = ("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md")


@attrs.frozen(kw_only=True)
class ShellPolicy:
    """How the agent's shell commands are confined."""

    network: bool = False
    wrapper: tuple[str, ...] = ()
    """A command to run them in, instead of bubblewrap."""
    mounts: tuple[str, ...] = ()
    """Further paths that they may read."""
    env: tuple[tuple[str, str], ...] = ()
    unsafe: bool = False
    """No confinement. Only the caller can ask for this; a file in the repository cannot."""


class Price(TypedDict):
    """A model's rates, in dollars for a million tokens."""

    input: float
    output: float
    cached: NotRequired[float]


@attrs.frozen(kw_only=True)
class EvalConfig:
    """The settings of eval.yaml, with their defaults."""

    source: Field = attrs.field(eq=False)
    """The whole document, for the blocks that have readers of their own."""
    model: str | None = None
    grader: str | None = None
    user_model: str | None = None
    harness: str | None = None
    prompt_as: PromptAs | None = None
    rules: tuple[str, ...] = ()
    rule_files: tuple[Path, ...] = ()
    """Relative to the folder of eval.yaml."""
    variables: dict[str, str] = attrs.field(factory=dict)
    """As they were typed, and as JSON for a list or a mapping."""
    repeat: int = 1
    concurrency: int = 4
    timeout_ms: int = DEFAULT_TIMEOUT_MS
    max_steps: int = 30
    max_tokens: int = DEFAULT_MAX_TOKENS
    prices: dict[str, Price] = attrs.field(factory=dict)
    shell: ShellPolicy = attrs.field(factory=ShellPolicy)
    toolbox: Toolbox
    warnings: tuple[Problem, ...]

    @property
    def values(self) -> dict[str, Any]:
        """`variables` with their JSON types, which is how a template gets them."""
        return self.source["variables"].data() or {}

    def prompt_place(self, project: Catalog, prompt: Prompt) -> PromptAs:
        """Where an agent host gets the prompt, by its own file or its profile's exports today."""
        if prompt._skill:
            return "system"
        # A prompt from an earlier commit may be of a profile that is gone.
        is_profile = prompt.profile in project.profile_names
        exports = project.profile(prompt.profile).exports if is_profile else ()
        paths = [export.path for export in exports] if is_profile else [prompt._home or ""]
        is_exported = any(PurePosixPath(path).name in _PROJECT_FILES for path in paths)
        return self.prompt_as or ("project-file" if is_exported else "system")


def project_config(tree: Tree) -> EvalConfig:
    """The project's eval.yaml. Without one, the defaults."""
    text = "" if tree.read(EVAL_CONFIG) is None else tree.text(EVAL_CONFIG)
    return read_config(text, tree.show(EVAL_CONFIG))


def read_config(text: str, file: str) -> EvalConfig:
    document = Field.parse(text, file)
    given = CONFIG_KEYS.read(document)
    raise_errors(document.problems)
    toolbox = Toolbox(**TOOLBOX_KEYS.take(given))
    return EvalConfig(source=document, toolbox=toolbox, warnings=tuple(document.problems), **given)


def rule_code(folder: Path, config: EvalConfig) -> tuple[str, ...]:
    """The text of each of `rule_files`, with its line endings made alike."""
    return tuple(read_text(folder / file).replace("\r\n", "\n") for file in config.rule_files)


def _as_text(field: Field) -> str:
    if field.is_list or field.is_mapping:
        return json.dumps(field.data(), ensure_ascii=False)
    return field.text() or ""


def _check_other_key(key: str, field: Field, known: Collection[str]) -> None:
    """Files made for other tools have other keys. A typo could drop a rule, so that is an error."""
    if key in _BLOCKS:
        return
    meant = nearest(key, (*known, *_BLOCKS), cutoff=0.8)
    if meant and key != "models":
        field.complain("unknown key", f"Did you mean {meant!r}?")
    else:
        field.warn("promptkit does not use this key", "Remove it, unless another tool does.")


_BLOCKS = ("evidence", "generation")
"""Each is declared and read by the code that it is for."""
_SHELL_KEYS = Keys(
    {
        "network": Key(FLAG, "Let commands use the network."),
        "wrapper": Key(TEXT_LIST, "A command to run them in, instead of bubblewrap."),
        "mounts": Key(TEXT_LIST, "Further paths that they may read."),
        "env": Key(TEXT_BY_NAME.then(lambda env: tuple(env.items())), "Variables for them."),
    }
)
_RATE = Shape({"type": ["number"], "minimum": 0}, Field.number)
_PRICE_KEYS = Keys(
    {
        "input": Key(_RATE, "Dollars for a million input tokens.", required="3"),
        "output": Key(_RATE, "Dollars for a million output tokens.", required="15"),
        "cached": Key(_RATE, "For input that is read from the cache. By default, as `input`."),
    }
)
CONFIG_KEYS = Keys(
    {
        "model": Key(TEXT, "For prompts and tests that name none."),
        "grader": Key(TEXT, "The model for rubrics (by default, the trial's) and unsure findings."),
        "user_model": Key(TEXT, "The model that plays a test's `user`. By default, the grader."),
        "harness": Key(TEXT, "What plays the tests: a name, or your function as FILE.py:FUNCTION."),
        "prompt_as": Key(choice(get_args(PromptAs)), "Where an agent host gets the prompt."),
        "rules": Key(one_or_more(RULE), "Rules that decide every test."),
        "rule_files": Key(one_or_more(TEXT.then(Path)), "Python files with rules of your own."),
        "variables": Key(by_name(ANY.read_by(_as_text)), "Values for the prompts' variables."),
        "repeat": Key(POSITIVE, "Trials of each test."),
        "concurrency": Key(POSITIVE, "Trials at once."),
        "timeout": Key(POSITIVE, "For each turn, in milliseconds.", "timeout_ms"),
        "max_steps": Key(POSITIVE, "Model calls in one turn."),
        "max_tokens": Key(POSITIVE, "Of one reply."),
        "prices": Key(by_name(_PRICE_KEYS.shape), "By model. They add to or replace known prices."),
        "shell": Key(
            _SHELL_KEYS.shape.then(lambda given: ShellPolicy(**given)),
            "How the agent's shell commands are confined.",
        ),
        **TOOLBOX_KEYS,
    },
    _check_other_key,
)
