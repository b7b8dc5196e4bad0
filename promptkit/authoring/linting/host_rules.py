"""Rules about what hosts do with the files that they read. docs/lint.md lists the limits."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from promptkit.authoring.linting.codes import LintFinding, finding
from promptkit.authoring.linting.header_rules import check_frontmatter, opens_with_keys
from promptkit.authoring.linting.host_files import HostFile, host_folder, is_package
from promptkit.authoring.linting.link_rules import Links
from promptkit.authoring.linting.opencode_rules import rejected_settings
from promptkit.authoring.linting.prompt_rules import Text, check_file, check_saving
from promptkit.compose.header import find_frontmatter
from promptkit.errors import PromptkitError, listing
from promptkit.files.git import work_tree
from promptkit.files.text import decode
from promptkit.files.tree import show_path


class _Host(NamedTuple):
    """What a host demands of the files whose path ends as `pattern` says."""

    name: str
    pattern: str
    required: tuple[str, ...] = ()
    longest: tuple[tuple[str, int], ...] = ()
    """The most characters that a setting may have, or the `file` or its `prompt`."""


_CLAUDE_AGENT = _Host(
    "Claude Code", r"\.claude/agents/(.+/)?(?!README)[^/]+\.md", ("name", "description")
)
_SKILL = _Host(
    "the Agent Skills format",
    r"SKILL\.md",
    ("name", "description"),
    (("name", 64), ("description", 1_024), ("compatibility", 500)),
)
_HOSTS = (
    _CLAUDE_AGENT,
    _SKILL,
    _Host(
        "GitHub Copilot",
        r"\.github/agents/(?!README)[^/]+\.md",
        ("description",),
        (("prompt", 30_000),),
    ),
    _Host("Windsurf", r"\.(windsurf|devin)/rules/.+\.md", (), (("file", 12_000),)),
)
_CODEX_FILES = ("AGENTS.override.md", "AGENTS.md")
_CODEX_BYTES = 32 * 1024
_SKILL_LIST = 8_000
_NO_KNOWN_BUDGET = (".opencode", "opencode", ".cursor", ".github", ".copilot")


def check_files(files: Sequence[HostFile]) -> Iterator[LintFinding]:
    """The findings in each file and among them, but for those that it ignores."""
    by_path = {file.path: file for file in files}
    links = Links(by_path)
    for file in files:
        found = []
        if file.kind != "template":
            found = [*_check_for_hosts(file), *_codex_size(file, by_path), *links.broken(file)]
        if file.kind != "export":  # Its text is checked in its fragments.
            found += _check_text(file)
        yield from (each for each in found if each.code not in file.ignored)
    for (folder, kind), members in _seen_together(files).items():
        yield from _clashes(kind, members)
        if kind == "skill" and folder.parent.name not in _NO_KNOWN_BUDGET:
            yield from _skill_list(folder, members)


def _check_text(file: HostFile) -> Iterator[LintFinding]:
    try:
        text = Text(decode(file.data, file.shown), file.shown)
    except PromptkitError as error:
        problem = error.problems[0]
        yield finding("unreadable-file", problem.message, problem.remedy, file.shown, problem.line)
        return
    # The branches of a template repeat each other for good reasons.
    for found in check_saving(text) if file.kind == "template" else check_file(text):
        # Whatever a skill came with, the commit that adopts it must pass.
        yield attrs.evolve(found, severity="warning") if file.kind == "reference" else found


def _check_for_hosts(file: HostFile) -> Iterator[LintFinding]:
    if file.kind == "reference":
        return
    text, hosts = file.text, [host for host in _HOSTS if file.is_at(host.pattern)]
    if (hosts and file.settings.verbatim) or opens_with_keys(text):
        yield from check_frontmatter(text, file.shown)
    if (settings := file.values()) is not None:
        for host in hosts:
            yield from _check_demands(host, file, settings)
        yield from rejected_settings(file, settings)


def _check_demands(host: _Host, file: HostFile, settings: dict[str, Any]) -> Iterator[LintFinding]:
    if missing := [f"`{key}`" for key in host.required if not settings.get(key)]:
        message = f"has no {' and no '.join(missing)}, which {host.name} requires to load it"
        remedy = "Set it in the frontmatter, between two lines of `---` at the top."
        if file.kind == "export":
            remedy = "Set it in the profile's header, and export with `format: agent`."
        yield finding("missing-setting", message, remedy, file.shown)
    name = str(settings.get("name") or "")
    if host is _CLAUDE_AGENT and re.search("^-|:", name):
        message = f"Claude Code skips an agent named {name!r}"
        yield file.at_key("name", "invalid-frontmatter", message, "Use no colon and no leading -.")
    if host is _SKILL and name:
        yield from _check_skill_name(file, name)
    block = find_frontmatter(text := file.text)
    texts = settings | {"file": text, "prompt": block.body if block else text}
    for key, most in host.longest:
        if (length := len(str(texts.get(key, "")))) > most:
            message = f"the {key} has {length:,} characters, and {host.name} allows {most:,}"
            yield file.at_key(key, "host-size-limit", message, "Shorten or split it.")


def _check_skill_name(file: HostFile, name: str) -> Iterator[LintFinding]:
    def normal(text: str) -> str:
        return unicodedata.normalize("NFKC", text)

    folders = [normal(path.parent.name) for path in (file.path, *file.links)]
    if not re.fullmatch(r"[^\W_]+(-[^\W_]+)*", normal(name)) or name != name.lower():
        message = f"{name!r} is no valid name for a skill"
        remedy = "Use lower-case letters, digits and single hyphens between them, as in its folder."
    # Whoever clones a repository chooses the name of its folder.
    elif normal(name) not in folders and not os.path.exists(file.path.with_name(".git")):
        message = f"the skill is named {name!r}, but its folder {folders[0]!r}"
        remedy = "Give both one name, as the Agent Skills format requires."
    else:
        return
    yield file.at_key("name", "skill-name", message, remedy)


def _codex_size(file: HostFile, by_path: Mapping[Path, HostFile]) -> Iterator[LintFinding]:
    """Codex joins one file from each folder on the way down, and cuts the sum."""
    path = next((p for p in (file.path, *file.links) if p.name in _CODEX_FILES), None)
    if path is None or file.kind == "reference":
        return
    above, top = {}, work_tree(path.parent)
    for folder in path.parents[1:]:
        for other in (folder / name for name in _CODEX_FILES):
            known = by_path.get(other) or by_path.get(Path(os.path.realpath(other)))
            if (known or os.path.isfile(other)) and (folder.is_relative_to(top) if top else known):
                above[show_path(other)] = len(known.data) if known else other.stat().st_size
                break
    if (total := len(file.data) + sum(above.values())) > _CODEX_BYTES:
        together = f", with {listing(above)}," if above else ""
        yield finding(
            "host-size-limit",
            f"is{together} {total:,} bytes, and Codex reads only the first {_CODEX_BYTES:,}",
            "Shorten it, or raise Codex's project_doc_max_bytes and ignore this code.",
            file.shown,
        )


def _seen_together(files: Sequence[HostFile]) -> dict[tuple[Path, str], list[HostFile]]:
    """The agents, and the skills, in each folder that a host searches."""
    groups: dict[tuple[Path, str], dict[Path, HostFile]] = {}
    for file in (file for file in files if file.kind in ("prompt", "export")):
        for path in (file.path, *file.links):
            folder = host_folder(path)
            if file.is_skill and (folder or not is_package(path.parent)):
                groups.setdefault((folder or path.parent.parent, "skill"), {})[file.path] = file
            elif folder and folder.name in ("agent", "agents"):
                # OpenCode reads both.
                groups.setdefault((folder.with_name("agents"), "agent"), {})[file.path] = file
    return {key: [*members.values()] for key, members in groups.items()}


def _name(file: HostFile) -> str:
    """Empty for an agent that is called by its path, which is its alone."""
    return file.settings.text("name") or (file.path.parent.name if file.is_skill else "")


def _clashes(kind: str, files: Sequence[HostFile]) -> Iterator[LintFinding]:
    first_with: dict[str, HostFile] = {}
    for file in sorted(files, key=lambda file: file.shown):
        name = "" if "name-clash" in file.ignored else _name(file)
        if name and (first := first_with.setdefault(name, file)) is not file:
            message = f"the {kind} in {first.shown} is named {name!r} too"
            remedy = "Rename one: a host finds both, and one name can call only one."
            yield file.at_key("name", "name-clash", message, remedy)


def _skill_list(folder: Path, skills: Sequence[HostFile]) -> Iterator[LintFinding]:
    listed = [s for s in skills if not (s.values() or {}).get("disable-model-invocation")]
    lines = {_name(s): f"- {_name(s)}: {s.settings.text('description')}\n" for s in listed}
    is_ignored = any("skill-list-budget" in skill.ignored for skill in skills)
    if (size := sum(map(len, lines.values()))) > _SKILL_LIST and len(lines) > 1 and not is_ignored:
        longest = sorted(lines, key=lambda name: -len(lines[name]))[:3]
        yield finding(
            "skill-list-budget",
            f"listing these {len(lines):,} skills takes {size:,} characters, and over "
            f"{_SKILL_LIST:,} a host may drop or shorten descriptions",
            f"Install fewer, or shorten the longest descriptions: {listing(longest)}.",
            show_path(folder),
        )
