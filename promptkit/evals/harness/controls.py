"""What a prompt's settings ask of a trial, and which of them a harness does not apply."""

import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from promptkit.evals.harness.permissions import listed_tools
from promptkit.files.text import sha256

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
