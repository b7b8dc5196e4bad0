"""How a test answers the harness's permission prompts."""

from typing import Any

import attrs

from promptkit.cases.patterns import is_found
from promptkit.cases.values import (
    read_assertions,
    read_patterns,
    read_required,
    read_tools,
    warn_unenforced,
)
from promptkit.files.fields import Field

_TYPES = ("auto-approve", "auto-deny", "smart")
_CONFIG_KEYS = (
    "maxApprovals",
    "deniedTools",
    "denyPatterns",
    "allowedTools",
    "approvePatterns",
    "defaultDecision",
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


def read_approval(field: Field) -> ApprovalStrategy:
    """Reads `approvalStrategy`: a mapping with a `type`, or the type alone."""
    if field.is_mapping:
        read_assertions(field, ("type", "config"))
        read_required(field, "type", "smart")
    kind = (field["type"] if field.is_mapping else field).choice(_TYPES)
    config = field["config"]
    if kind != "smart":
        if config and kind:
            warn_unenforced(config, f"{kind} takes no config", "Write `type: smart`.")
        return ApprovalStrategy(default=kind != "auto-deny")
    # A misspelt deny list would grant what it was written to deny, so here it is an error.
    config.entries(_CONFIG_KEYS)
    return ApprovalStrategy(
        max_approvals=config["maxApprovals"].integer(),
        denied_tools=read_tools(config["deniedTools"]),
        deny_patterns=read_patterns(config["denyPatterns"]),
        allowed_tools=read_tools(config["allowedTools"]),
        approve_patterns=read_patterns(config["approvePatterns"]),
        default=config["defaultDecision"].flag() is not False,
    )


def _matches(patterns: tuple[str, ...], request: str) -> bool:
    return any(is_found(pattern, request) for pattern in patterns)
