"""The settings for which OpenCode refuses to load a project at all, as observed with 1.19.5."""

import re
import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from promptkit.authoring.linting.codes import LintFinding
from promptkit.authoring.linting.host_files import HostFile

_ACTIONS = ("allow", "ask", "deny")
_WITHOUT_PATTERNS = ("todowrite", "question", "webfetch", "websearch", "doom_loop")
_THEME = "primary|secondary|accent|success|warning|error|info"


class _Kind(NamedTuple):
    accepts: Callable[[Any], object]
    wanted: str


def _is_mapping(value: Any, of: Callable[[str, Any], bool]) -> bool:
    return isinstance(value, dict) and all(of(*entry) for entry in value.items())


def _is_rule(tool: str, rule: Any) -> bool:
    by_pattern = _is_mapping(rule, lambda _, action: action in _ACTIONS)
    return rule in _ACTIONS or (by_pattern and tool not in _WITHOUT_PATTERNS)


_TEXT = _Kind(lambda value: isinstance(value, str), "text, in quotes")
_FLAG = _Kind(lambda value: isinstance(value, bool), "true or false")
_NUMBER = _Kind(lambda value: type(value) in (int, float), "a number")
_COUNT = _Kind(lambda n: _NUMBER.accepts(n) and n > 0 and n % 1 == 0, "a whole number above 0")
_SHARED = dict.fromkeys(("description", "model", "variant"), _TEXT)
_KEYS: Mapping[str, Mapping[str, _Kind]] = {
    "commands?": {**_SHARED, "agent": _TEXT, "subtask": _FLAG},
    "agents?": {
        **_SHARED,
        **dict.fromkeys(("temperature", "top_p"), _NUMBER),
        **dict.fromkeys(("steps", "maxSteps"), _COUNT),
        **dict.fromkeys(("disable", "hidden"), _FLAG),
        "mode": _Kind(lambda v: v in ("primary", "subagent", "all"), "primary, subagent or all"),
        "options": _Kind(lambda value: isinstance(value, dict), "a mapping"),
        "color": _Kind(
            lambda value: re.fullmatch(f"#[0-9a-fA-F]{{6}}|{_THEME}", str(value)),
            f'"#3366ff", in quotes, or one of {_THEME.replace("|", ", ")}',
        ),
        "tools": _Kind(
            lambda value: _is_mapping(value, lambda _, on: isinstance(on, bool)),
            "a mapping, such as {write: false, bash: true}",
        ),
        "permission": _Kind(
            lambda value: value in _ACTIONS or _is_mapping(value, _is_rule),
            "allow, ask or deny for each tool, such as {edit: ask, bash: {'git *': allow}}",
        ),
    },
}


def rejected_settings(file: HostFile, settings: Mapping[str, Any]) -> Iterator[LintFinding]:
    for folder, kinds in _KEYS.items():
        if file.is_at(rf"(\.|\.config/)opencode/{folder}/.+\.md"):
            for key, value in settings.items():
                if key in kinds and not kinds[key].accepts(value):
                    what = "empty" if value is None else reprlib.repr(value)
                    message = f"`{key}` is {what}, so OpenCode rejects its whole configuration"
                    remedy = f"Write it as {kinds[key].wanted}."
                    yield file.at_key(key, "rejected-setting", message, remedy)
