"""What a prompt's settings let the agent do, read as OpenCode reads them."""

import fnmatch
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

from promptkit.errors import Problem, PromptkitError
from promptkit.evals.shell.syntax import parse
from promptkit.tools import BASH, EDIT, TASK, own_name, permission_of, traits

Action = Literal["allow", "ask", "deny"]

_STRICTEST_FIRST: tuple[Action, ...] = ("deny", "ask", "allow")


class PermissionRule(NamedTuple):
    """Both `permission` and `pattern` may have `*` and `?`."""

    permission: str
    pattern: str
    action: Action


# OpenCode would allow these. Asking lets a test's strategy deny them, and by default it grants.
_DEFAULTS = [PermissionRule(name, "*", "ask") for name in (EDIT, BASH, TASK)]


class Permissions:
    """From `tools`, `disallowedTools` and `permission`. The last matching rule wins."""

    def __init__(self, settings: dict[str, Any], *, without: Collection[str] = ()) -> None:
        self.rules = [*_DEFAULTS, *_rules(settings.get("permission"))]
        tools = settings.get("tools")
        self._switches = list(tools.items()) if isinstance(tools, dict) else []
        if isinstance(tools, str | list):
            self._switches = [("*", False), *((name, True) for name in _names(tools))]
        self._switches += [
            (name, False) for name in (*_names(settings.get("disallowedTools")), *without)
        ]

    def offers(self, tool: str) -> bool:
        """Whether the model is told of the tool: it is switched on, and not denied outright."""
        states = [state for name, state in self._switches if _matches(name, tool)]
        rules = self._rules_for(tool)
        denied = bool(rules) and (rules[-1].pattern, rules[-1].action) == ("*", "deny")
        return not denied and (not states or states[-1] not in (False, "no", "off", "false"))

    def action(self, tool: str, subject: str) -> Action:
        """For a call on `subject`: its path, command or subagent. Each part of a command counts."""
        if not self.offers(tool):
            return "deny"
        rules = self._rules_for(tool)[::-1]

        def decide(text: str) -> Action:
            return next((rule.action for rule in rules if _matches(rule.pattern, text)), "allow")

        actions = {decide(subject)}
        if traits(tool).kind == "shell":
            actions.update(decide(" ".join((c.program, *c.arguments))) for c in parse(subject))
        return next(action for action in _STRICTEST_FIRST if action in actions)

    def _rules_for(self, tool: str) -> list[PermissionRule]:
        return [rule for rule in self.rules if _matches(rule.permission, permission_of(tool))]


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


def _names(tools: Any) -> list[str]:
    """Claude Code's list of tools, such as `Read, Bash(git:*)`, under OpenCode's names."""
    listed = tools if isinstance(tools, list) else str(tools or "").split(",")
    return [own_name(str(name).partition("(")[0].strip()) for name in listed]


def _matches(pattern: str, text: str) -> bool:
    """`*` also matches `/`, and `ls *` matches a bare `ls`."""
    glob = pattern.replace("[", "[[]")
    return fnmatch.fnmatchcase(text, glob) or (
        glob.endswith(" *") and fnmatch.fnmatchcase(text, glob[:-2])
    )
