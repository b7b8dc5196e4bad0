"""How a test answers the harness's permission prompts."""

from typing import Any

import attrs

from promptkit.cases.patterns import is_found
from promptkit.cases.values import (
    PATTERNS,
    TOOLS,
    asserting,
    warn_unenforced,
)
from promptkit.files.fields import Field
from promptkit.files.keys import (
    COUNT,
    FLAG,
    Key,
    Keys,
    choice,
    either,
)


@attrs.frozen(kw_only=True)
class ApprovalStrategy:
    """Grants or denies tool permissions; by default it grants all. This is not the user's word."""

    max_approvals: int | None = None
    denied_tools: tuple[str, ...] = ()
    deny_patterns: tuple[str, ...] = ()
    allowed_tools: tuple[str, ...] = ()
    approve_patterns: tuple[str, ...] = ()
    default: bool = True

    def decide(self, tool: str, request: str, granted: int) -> bool:
        """Whether `tool` may run on `request`, its command or path, after `granted` grants.

        Every reason to deny beats every reason to allow.
        """
        if self.max_approvals is not None and granted >= self.max_approvals:
            return False
        if tool.lower() in self.denied_tools or _matches(self.deny_patterns, request):
            return False
        allowed = tool.lower() in self.allowed_tools or _matches(self.approve_patterns, request)
        return allowed or self.default

    def to_dict(self) -> dict[str, Any]:
        return {
            name: sorted(value) if isinstance(value, tuple) else value
            for name, value in attrs.asdict(self, recurse=False).items()
        }


def _read_strategy(field: Field) -> ApprovalStrategy:
    """A mapping with a `type`, or the type alone."""
    kind = _STRATEGY_KEYS.read(field).get("type") if field.is_mapping else _TYPE.read(field)
    if kind == "smart":
        return ApprovalStrategy(**_SMART_KEYS.read(field["config"]))
    if field["config"] and kind:
        warn_unenforced(field["config"], f"{kind} takes no config", "Write `type: smart`.")
    return ApprovalStrategy(default=kind != "auto-deny")


def _matches(patterns: tuple[str, ...], request: str) -> bool:
    return any(is_found(pattern, request) for pattern in patterns)


# A misspelt deny list would grant what it was written to deny, so here that is an error.
_SMART_KEYS = Keys(
    {
        "maxApprovals": Key(COUNT, "Deny everything after this many grants.", "max_approvals"),
        "deniedTools": Key(TOOLS, "Tools to deny.", "denied_tools"),
        "denyPatterns": Key(PATTERNS, "Deny a command or path that matches.", "deny_patterns"),
        "allowedTools": Key(TOOLS, "Tools to grant.", "allowed_tools"),
        "approvePatterns": Key(
            PATTERNS, "Grant a command or path that matches.", "approve_patterns"
        ),
        "defaultDecision": Key(FLAG, "Whether to grant the rest. By default, true.", "default"),
    }
)
_TYPE = choice(("auto-approve", "auto-deny", "smart"))
_STRATEGY_KEYS = asserting(
    {
        "type": Key(_TYPE, "How to decide.", required="smart"),
        "config": Key(_SMART_KEYS.shape.unread, "The lists that `smart` decides by."),
    }
)
APPROVAL_STRATEGY = either(_STRATEGY_KEYS.shape, _TYPE, read=_read_strategy)
