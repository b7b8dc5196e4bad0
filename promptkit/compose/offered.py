"""The skills and subagents that an agent is offered, under the names that its host calls them."""

import re
from collections.abc import Iterable, Mapping

from promptkit.compose.prompt import DEFAULT_VARIANT, Prompt
from promptkit.files.text import compact_json, sha256

_AGENT_FILE = re.compile(r"(?i)\.(agent|chatmode)\.md$")
_AGENT_FOLDERS = ("agent", "agents", "subagents")
_OTHER_FOLDERS = ("command", "commands", "prompts", "rules", "workflows", "docs")


def skills_by_name(prompts: Iterable[Prompt], tested: Prompt | None) -> dict[str, list[Prompt]]:
    """Each name has one skill, or else several that differ and among which none is `tested`."""
    found: dict[str, list[Prompt]] = {}
    for prompt in prompts:
        is_tested = tested is not None and prompt.profile == tested.profile
        if prompt._skill and prompt.variant == DEFAULT_VARIANT and not is_tested:
            found.setdefault(prompt._called, []).append(prompt)
    if tested and tested._skill:
        found[tested._called] = [tested]
    return {name: _distinct(found[name]) for name in sorted(found)}


def listing_sha256(descriptions: Mapping[str, str]) -> str:
    """Of what a model is told of its skills before it loads any."""
    return sha256(compact_json(sorted(descriptions.items())))


def is_relisted(old: Prompt | None, new: Prompt | None) -> bool:
    """Whether these are versions of a skill that differ in its name or description."""
    listed = {(p._called, description(p)) for p in (old, new) if p and p._skill}
    return len(listed) > 1


def description(prompt: Prompt) -> str:
    return prompt._settings.text("description")


def subagents_by_name(prompts: Iterable[Prompt], *, strictly: bool) -> dict[str, list[Prompt]]:
    """For each name, the prompts that have the best claim to it and that differ.

    Unless `strictly`, a name that no agent has may be a profile's, a command's or a document's.
    A template in place is an application's, and no host's.
    """
    claims: dict[str, dict[int, list[Prompt]]] = {}
    for prompt in (p for p in prompts if not (p._skill or (p._template and p._file))):
        names = []
        if _is_agent(prompt):
            names.append((prompt._called, 0))
        elif prompt._file is None:
            names.append((prompt.profile, 1 if prompt._home else 0))
        if not strictly:
            names += [(prompt.profile, 2), (prompt._called, 3)]
        for name, rank in names:
            claims.setdefault(name, {}).setdefault(rank, []).append(prompt)
    return {name: _distinct(ranks[min(ranks)]) for name, ranks in sorted(claims.items())}


def _distinct(prompts: list[Prompt]) -> list[Prompt]:
    """Copies, as for several hosts, count as one."""
    if len(prompts) == 1:
        return prompts
    return [*{prompt.fingerprint: prompt for prompt in reversed(prompts)}.values()][::-1]


def _is_agent(prompt: Prompt) -> bool:
    """Whether its file is an agent's: by its name, its nearest telling folder, or its header."""
    if not (home := prompt._home):
        return False
    folders = reversed(home.lower().split("/")[:-1])
    telling = next((f for f in folders if f in (*_AGENT_FOLDERS, *_OTHER_FOLDERS)), None)
    if _AGENT_FILE.search(home) or telling in _AGENT_FOLDERS:
        return not home.lower().endswith("/readme.md")
    return not telling and bool(prompt._settings.text("name") and description(prompt))
