"""The stored form of a comparison or an ablation. Shares and differences run from -1 to 1.

Version 2 added `scope`, `proposal` and `problems`, and the keys of `_ROW_DEFAULTS`.
Earlier records of version 2 lack `stopped`.
"""

from typing import Any

FORMAT_VERSION = 2

_ROW_DEFAULTS: dict[str, Any] = {
    "packs": [],
    "bytes": None,
    "tokens": None,
    "time_ms": None,
    "flipped": None,
    "sequential": None,
}


def upgraded(analysis: dict[str, Any]) -> dict[str, Any]:
    """An analysis of any version, with every key of the present one. None is "not recorded"."""
    analysis = {"stopped": None, **analysis}
    if analysis["version"] > 1:
        return analysis
    is_ablation, runs = analysis["kind"] == "ablate", analysis["runs"]

    def row(number: int, old: dict[str, Any]) -> dict[str, Any]:
        # Only its label tells that a row left out several packs.
        role = "joint" if ", " in old["label"] else "screen"
        return {
            **_ROW_DEFAULTS,
            "role": role if is_ablation else "comparison",
            "ok": old["verdict"] in ("identical", "better", "no-worse", "drop"),
            "confidence": analysis.get("confidence"),
            "runs": runs[:1] + runs[number : number + 1],
            **old,
        }

    rows = [row(number, old) for number, old in enumerate(analysis["rows"], 1)]
    return {"scope": "tasks", "proposal": None, "problems": [], **analysis, "rows": rows}
