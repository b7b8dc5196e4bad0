"""What a prompt's settings ask of a trial: its permissions and its model's controls."""

import fnmatch
import functools
import math
import re
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.shell.commands import Command
from promptkit.evals.shell.syntax import parse
from promptkit.files.text import sha256
from promptkit.tools import BASH, EDIT, TASK, own_name, permission_of, traits

Action = Literal["allow", "ask", "deny"]

_STRICTEST_FIRST: tuple[Action, ...] = ("deny", "ask", "allow")
# A tool's name, and perhaps a scope in brackets, which may hold commas, spaces and more brackets.
_ENTRY = re.compile(r"([^\s,(]+)\s*(?:\(((?:[^()]|\([^()]*\))*+)\)?)?")


class PermissionRule(NamedTuple):
    """Both `permission` and `pattern` may have `*` and `?`."""

    permission: str
    pattern: str
    action: Action


# OpenCode would allow these. Asking lets a test's strategy deny them, and by default it grants.
_DEFAULTS = [PermissionRule(name, "*", "ask") for name in (EDIT, BASH, TASK)]


class Permissions:
    """From `tools`, `disallowedTools` and `permission`. The last matching rule wins."""

    def __init__(
        self,
        settings: dict[str, Any],
        *,
        without: Collection[str] = (),
        asking: Collection[str] = (),
    ) -> None:
        """`asking` are further tools that ask unless the settings say otherwise."""
        asks = (PermissionRule(name, "*", "ask") for name in asking)
        self.rules = [*_DEFAULTS, *asks, *_rules(settings.get("permission"))]
        tools = settings.get("tools")
        self._switches = list(tools.items()) if isinstance(tools, dict) else []
        self._scopes: dict[str, list[str]] = {}
        """The tools that are listed only with a scope, as in `Bash(git status:*)`."""
        if isinstance(tools, str | list):
            listed = list(_listed_patterns(tools))
            self._switches = [("*", False), *((name, True) for name, _ in listed)]
            for name, scope in listed:
                if (name, "*") not in listed:
                    self._scopes.setdefault(name, []).append(scope)
        refused = [
            *_listed_patterns(settings.get("disallowedTools")),
            *((name, "*") for name in without),
        ]
        self._switches += [(name, False) for name, scope in refused if scope == "*"]
        self.rules += [
            PermissionRule(permission_of(name), scope, "deny")
            for name, scope in refused
            if scope != "*"
        ]

    def offers(self, tool: str) -> bool:
        """Whether the model is told of the tool: it is switched on, and not denied outright."""
        states = [state for name, state in self._switches if _matches(name.lower(), tool.lower())]
        rules = self._rules_for(tool)
        denied = bool(rules) and (rules[-1].pattern, rules[-1].action) == ("*", "deny")
        return not denied and (not states or states[-1] not in (False, "no", "off", "false"))

    def action(self, tool: str, subject: str) -> Action:
        """For a call on `subject`: its path, command or subagent. Each part of a command counts."""
        if not (self.offers(tool) and self._in_scope(tool, subject)):
            return "deny"
        rules = self._rules_for(tool)[::-1]

        def decide(text: str) -> Action:
            return next((rule.action for rule in rules if _matches(rule.pattern, text)), "allow")

        actions = {decide(subject)}
        if traits(tool).kind == "shell":
            actions.update(decide(_words(command)) for command in parse(subject))
        return next(action for action in _STRICTEST_FIRST if action in actions)

    def effect_on(self, tool: str) -> object:
        """All that `offers` and `action` go by for this tool, as JSON."""
        return self.offers(tool) and [self._rules_for(tool), self._scopes.get(tool)]

    def _in_scope(self, tool: str, subject: str) -> bool:
        if (scopes := self._scopes.get(tool)) is None:
            return True
        if not any(_matches(scope, subject.strip()) for scope in scopes):
            return False
        if traits(tool).kind != "shell":
            return True
        # The command starts well. Nothing that follows may go further, or write to a file.
        commands = parse(subject)
        if any(path != "/dev/null" for command in commands for path in command.outputs):
            return False
        parts = [_words(c) for scope in scopes for c in parse(scope) if c.program.strip("*")]
        return (
            len(commands) == 1
            or subject.strip() in scopes
            or all(any(_matches(part, _words(c)) for part in parts) for c in commands)
        )

    def _rules_for(self, tool: str) -> list[PermissionRule]:
        permission = permission_of(tool)
        return [rule for rule in self.rules if _matches(rule.permission, permission)]


def _rules(setting: Any) -> Iterator[PermissionRule]:
    if setting is None:
        return
    for permission, value in (setting if isinstance(setting, dict) else {"*": setting}).items():
        for pattern, action in (value if isinstance(value, dict) else {"*": value}).items():
            if action not in _STRICTEST_FIRST:
                message = f"{action!r} is not allow, ask or deny"
                remedy = "Correct it in the header, or in the variant's frontmatter."
                raise PromptkitError(Problem(message, remedy, key=f"permission.{permission}"))
            yield PermissionRule(permission, pattern, action)


def listed_tools(settings: dict[str, Any]) -> list[str]:
    """The tools that `tools` asks for by name."""
    tools = settings.get("tools")
    if isinstance(tools, dict):
        return [name for name, state in tools.items() if state is True and name != "*"]
    return [name for name, _ in _listed_patterns(tools) if name != "*"]


def has_scopes(settings: dict[str, Any]) -> bool:
    """Whether `tools` or `disallowedTools` names only some uses of a tool."""
    lists = (settings.get(key) for key in ("tools", "disallowedTools"))
    return any(scope != "*" for tools in lists for _, scope in _listed_patterns(tools))


def _listed_patterns(tools: Any) -> Iterator[tuple[str, str]]:
    """Claude Code's list, such as `Read, Bash(git:*)`, as our tools' names and patterns."""
    # In a YAML list, a comma inside the brackets has cut an entry in two.
    text = ", ".join(map(str, tools)) if isinstance(tools, list) else tools
    for written, scope in _ENTRY.findall(text if isinstance(text, str) else ""):
        name = own_name(written)
        yield from ((name, pattern) for pattern in _patterns(name, scope.strip() or "*"))


def _patterns(tool: str, scope: str) -> list[str]:
    kind = traits(tool).kind
    if kind == "shell":
        # `git status:*` is that command with any arguments. `npm run test:*` is a prefix as well.
        stem = scope.removesuffix(":*")
        return [scope] if stem == scope else [f"{stem} *", scope]
    if kind == "delegates":
        return [name.strip() for name in scope.split(",")]
    if host := re.fullmatch(r"domain:(.+)", scope):
        return [f"http{s}://{host[1]}{rest}" for s in ("", "s") for rest in ("", "/*")]
    # As in .gitignore, a bare name is found in any folder, and a folder stands for all in it.
    path = re.sub(r"^\.?/", "", scope).rstrip("/")
    if (path := path.replace("**", "*")) == "*":
        return ["*"]
    paths = {path, path.replace("/*/", "/").removeprefix("*/") if "**" in scope else path}
    paths |= set() if "/" in scope.rstrip("/") else {f"*/{path}"}
    return [pattern for path in sorted(paths) for pattern in (path, f"{path}/*")]


def _words(command: Command) -> str:
    return " ".join((command.program, *command.arguments))


@functools.lru_cache(maxsize=256)
def _matches(pattern: str, text: str) -> bool:
    """`*` also matches `/`, and `ls *` matches a bare `ls`."""
    glob = pattern.replace("[", "[[]")
    return fnmatch.fnmatchcase(text, glob) or (
        glob.endswith(" *") and fnmatch.fnmatchcase(text, glob[:-2])
    )


PERMISSIONS = frozenset({"tools", "disallowedTools", "permission"})
"""What a harness applies by using `Permissions`."""

# Each control, and the hosts' keys for it. The first that is set counts.
_SPELLINGS = {
    "temperature": ("temperature",),
    "top_p": ("top_p", "topP"),
    "effort": ("effort", "reasoningEffort", "reasoning_effort", "model_reasoning_effort"),
    "steps": ("steps", "maxSteps", "maxTurns"),
    "seed": ("seed",),
}
_WANTED = {
    "effort": "a word such as `low`",
    "steps": "a whole number of at least 1",
    "seed": "a whole number",
}
# These say how a host lists the agent, and have no part in its conversations.
_LABELS = ("name", "description", "mode", "color", "hidden", "argument-hint")
_HINTS = {"permissions": "OpenCode ignores it too; write `permission`"}


class Controls(NamedTuple):
    """The settings that steer the model, under one name each. None leaves the model's default."""

    temperature: float | None = None
    top_p: float | None = None
    effort: str | None = None
    steps: int | None = None
    """After this many model calls in a turn, the model must answer in text."""
    seed: int | None = None


def read_controls(settings: dict[str, Any]) -> Controls:
    return Controls(**{name: value for name, (_, value) in _chosen(settings).items()})


def keys_in_force(settings: dict[str, Any]) -> set[str]:
    """The keys from which the controls are read."""
    return {key for key, _ in _chosen(settings).values()}


def spelling(settings: dict[str, Any], control: str) -> str:
    """The key under which these settings have the control. Any other name is returned as it is."""
    return _chosen(settings).get(control, (control,))[0]


def with_seed(settings: dict[str, Any], draw: str) -> dict[str, Any]:
    """With each `seed` replaced by one that follows from it and from `draw`."""
    changed = dict(settings)
    if type(seed := settings.get("seed")) is int:
        changed["seed"] = int(sha256(f"{seed} {draw}")[:7], 16)
    if isinstance(options := settings.get("options"), dict):
        changed["options"] = with_seed(options, draw)
    return changed


def applied_settings(settings: dict[str, Any], unused: Collection[str]) -> dict[str, Any]:
    """Those that had an effect on a trial, given the keys that it lists as not applied."""
    return {k: v for k, v in _entries(settings) if k not in (*unused, *_LABELS, "model")}


def labelled(key: str, owner: str, tested: str) -> str:
    """A setting's name in a result, which says whose it is unless it is the tested profile's."""
    return key if owner == tested else f"{key} (of {owner})"


def not_applied(
    settings: dict[str, Any], applied: Collection[str], *, model: str, tools: Collection[str] | None
) -> dict[str, str]:
    """Each setting that has no effect on a trial, by its key, and why.

    `applied` has the keys and the controls that the harness applies, and `tools` the tools that it
    has, if they are known. A setting that nobody thought of is therefore named, never dropped.
    """
    chosen, found = _chosen(settings), {}
    for key, value in _entries(settings):
        control = _control(key)
        if key in _LABELS or key.partition(".")[0] in set(applied) - _SPELLINGS.keys():
            continue
        if key == "model":
            if value not in ("inherit", model, model.partition("/")[2]):
                found[key] = f"the run is on {model}"
        elif control is None or control not in applied:
            found[key] = _HINTS.get(key, "this harness has no such setting")
        elif not _is_valid(control, value):
            found[key] = f"it is not {_WANTED.get(control, 'a number')}"
        elif value != chosen[control][1]:
            found[key] = f"`{chosen[control][0]}` is set too"
    if tools is not None and "tools" in applied:
        lacking = (tool for tool in listed_tools(settings) if tool not in tools)
        found |= {f"tools.{tool}": "this harness has no such tool" for tool in lacking}
    return found


def _chosen(settings: dict[str, Any]) -> dict[str, tuple[str, Any]]:
    entries = dict(_entries(settings))
    chosen: dict[str, tuple[str, Any]] = {}
    for control, keys in _SPELLINGS.items():
        for key in (*keys, *(f"options.{key}" for key in keys)):
            if key in entries and _is_valid(control, entries[key]):
                chosen.setdefault(control, (key, entries[key]))
    return chosen


def _entries(settings: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """OpenCode's `options` holds settings for the provider, so each counts by itself."""
    for key, value in settings.items():
        if key == "options" and isinstance(value, dict):
            yield from ((f"options.{inner}", item) for inner, item in value.items())
        elif value is not None:
            yield key, value


def _control(key: str) -> str | None:
    key = key.removeprefix("options.")
    return next((control for control, keys in _SPELLINGS.items() if key in keys), None)


def _is_valid(control: str, value: Any) -> bool:
    if control == "effort":
        return isinstance(value, str) and value.isalpha()
    if control == "steps":
        return type(value) is int and value >= 1
    if control == "seed":
        return type(value) is int
    return type(value) is int or (type(value) is float and math.isfinite(value))
