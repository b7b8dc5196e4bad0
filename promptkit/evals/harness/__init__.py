"""Harnesses: each plays a test against a prompt, and produces only a transcript."""

import pkgutil
from collections.abc import Callable

from promptkit.errors import Problem, PromptkitError, missing_extra, suggest
from promptkit.evals.harness.base import Harness

# Each is imported only when it is chosen, since it may need an extra.
_HARNESSES = {
    "builtin": "harness.builtin:BuiltinHarness",
    "claude-code": "hosts.claude_code.harness:ClaudeCodeHarness",
    "codex": "hosts.codex.harness:CodexHarness",
    "opencode": "hosts.opencode.harness:OpenCodeHarness",
}
_FUNCTION = "harness.function.harness:FunctionHarness"


def find_harness(name: str) -> type[Harness]:
    """A name with a colon is that of a function, as in `agent.py:support`."""
    if not (place := _FUNCTION if ":" in name else _HARNESSES.get(name)):
        remedy = f"{suggest(name, _HARNESSES)} For an agent of your own, write FILE.py:FUNCTION."
        raise PromptkitError(Problem(f"no harness {name!r}", remedy))
    try:
        found: type[Harness] = pkgutil.resolve_name(f"promptkit.evals.{place}")
    except ImportError as missing:
        extra = "claude-code" if missing.name == "claude_agent_sdk" else "evals"
        raise missing_extra(extra, f"--harness {name}") from None
    return found


def on_cluster(open_harness: Callable[[], Harness], scheduler: str) -> Harness:
    """A harness that has the workers of this dask scheduler run the given one."""
    try:
        from promptkit.evals.harness.cluster import ClusterHarness
    except ImportError:
        raise missing_extra("cluster", "--scheduler") from None
    return ClusterHarness(scheduler, open_harness)
