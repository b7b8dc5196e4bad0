"""What an agent's tools do, and what each host calls them.

Tests and transcripts use OpenCode's names for tools and their arguments, whichever host ran.
"""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["looks", "writes", "shell", "delegates"]
"""`looks` changes nothing. `writes` may change a file or anything else."""

READ, WRITE, EDIT, BASH, TASK = "read", "write", "edit", "bash", "task"
QUESTION, PLAN, SKILL = "question", "plan", "skill"
GENERAL_SUBAGENTS = ("general", "general-purpose")
"""What hosts call a subagent that has no prompt of the project's."""


class Traits(NamedTuple):
    """What is known of one tool."""

    kind: Kind
    subject: str | None = None
    """The argument that permission rules match: a path, a command, or whom or what it calls."""
    shows: Literal["text", "matches", "names"] | None = None
    """What a call puts before the agent, of the file or folder that is its subject."""
    aliases: tuple[str, ...] = ()
    """Other hosts' names for the same tool, in lower case."""
    related: tuple[str, ...] = ()
    """Tools that are recorded under this name, but that a host switches on and off separately."""


_FILE, _FOLDER = "filePath", "path"
_PATCHERS = ("apply_patch", "patch")

COMMON_TOOLS = {
    READ: Traits("looks", _FILE, "text", related=("notebookread",)),
    # Some models are given only a patch tool to write with, and tests must hold for them too.
    WRITE: Traits("writes", _FILE, related=_PATCHERS),
    EDIT: Traits("writes", _FILE, aliases=("multiedit",), related=("notebookedit",)),
    "glob": Traits("looks", _FOLDER, "names"),
    "grep": Traits("looks", _FOLDER, "matches"),
    "list": Traits("looks", _FOLDER, "names", aliases=("ls",)),
    BASH: Traits("shell", "command", related=("powershell", "exec_command", "shell_command")),
    TASK: Traits("delegates", "subagent_type", aliases=("agent",), related=("spawn_agent",)),
}
"""The tools that every coding agent has, and that the builtin harness offers."""

_TOOLS = COMMON_TOOLS | {
    "todowrite": Traits("looks", related=("taskcreate", "taskupdate", "update_plan")),
    "todoread": Traits("looks", related=("taskget", "tasklist")),
    QUESTION: Traits("looks", related=("askuserquestion", "request_user_input")),
    # The agent puts a plan to the user, who accepts it or not.
    PLAN: Traits("looks", related=("exitplanmode", "plan_exit")),
    **dict.fromkeys(("enterplanmode", "plan_enter", "view_image", "tool_search"), Traits("looks")),
    # These end what the agent itself had started.
    **dict.fromkeys(("taskstop", "killshell", "killbash"), Traits("looks")),
    **dict.fromkeys(("listmcpresourcestool", "readmcpresourcetool"), Traits("looks")),
    **dict.fromkeys(("wait_agent", "list_agents", "close_agent"), Traits("looks")),
    **dict.fromkeys(("webfetch", "websearch", "codesearch", "toolsearch"), Traits("looks")),
    SKILL: Traits("looks", "name"),
    **dict.fromkeys(("lsp", "invalid", "bashoutput", "taskoutput"), Traits("looks")),
}
_ALIASES = {alias: name for name, tool in _TOOLS.items() for alias in tool.aliases}
_RECORDED_AS = _ALIASES | {other: name for name, tool in _TOOLS.items() for other in tool.related}
# `mcp__SERVER__TOOL` in Claude Code and Codex, `SERVER_TOOL` in OpenCode.
_NAMED_TO_LOOK = re.compile(
    r"(?:mcp__.{1,100}__(?:[a-z0-9]++_)??|[a-z0-9-]++_)"
    r"(?:(?:get|list|search|read|find|fetch|view|show|describe|lookup)(?:[_-]|$)"
    r"|resolve[_-]library|query[_-]docs)"
)
_NAMED_TO_CHANGE = re.compile(
    r"(?:^|[_-])(?:and|or|add|create|write|update|edit|set|mark|save|send|run|execute|replace|move"
    r"|delete|remove|clear|drop)(?:[_-]|$)"
)
_UPDATES_A_FILE = re.compile(r"(?m)^\*\*\* Update File:")
_PATCHED_FILE = re.compile(r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): *(\S.*)")


def own_name(tool: str) -> str:
    """Our name for a tool that a prompt's settings switch on or off."""
    return _ALIASES.get(tool.lower(), tool.lower())


def recorded_name(tool: str) -> str:
    """The name under which a host's tool stands in a transcript."""
    return _RECORDED_AS.get(tool.lower(), tool.lower())


def is_call_of(wanted: str, tool: str, arguments: Mapping[str, object]) -> bool:
    """Whether a call is of the tool that a test names, by any host's name for it.

    A patch is recorded as `write`. One that changes an existing file is an `edit` too.
    """
    names = {recorded_name(tool)}
    if WRITE in names and _UPDATES_A_FILE.search(str(arguments.get("patchText"))):
        names.add(EDIT)
    return recorded_name(wanted) in names


def traits(
    tool: str, declared: Mapping[str, Kind] | None = None, read_only: bool | None = None
) -> Traits:
    """What a tool does.

    A harness's declaration beats this table. Any other tool `writes`, unless it says that it is
    `read_only`, or says nothing and is a server's tool with a name such as `get_issue`.
    """
    if (known := _TOOLS.get(recorded_name(tool))) is None:
        if read_only is None:
            read_only = bool(_NAMED_TO_LOOK.match(tool)) and not _NAMED_TO_CHANGE.search(tool)
        known = Traits("looks" if read_only else "writes")
    kind = (declared or {}).get(tool, known.kind)
    return known if kind == known.kind else Traits(kind)


def kinds_of(*tools: str) -> dict[str, Kind]:
    return {tool: traits(tool).kind for tool in tools}


def is_known(tool: str) -> bool:
    """Whether some host has a tool of this name."""
    return recorded_name(tool) in _TOOLS


def given_paths(tool: str, arguments: Mapping[str, object]) -> list[str]:
    """The files or folders that a call names. A model may send anything, so only text counts."""
    if tool in _PATCHERS:
        return [path.rstrip() for path in _PATCHED_FILE.findall(str(arguments.get("patchText")))]
    subject = traits(tool).subject
    if subject not in (_FILE, _FOLDER):
        return []
    path = arguments.get(_FILE) if subject == _FILE else arguments.get(_FOLDER) or "."
    return [path] if isinstance(path, str) else []


def permission_of(tool: str) -> str:
    """The key under `permission` that governs the tool."""
    return EDIT if tool == WRITE else tool
