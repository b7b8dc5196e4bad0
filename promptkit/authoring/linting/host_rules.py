"""Rules about what the programs that read exports do to them. docs/lint.md lists the limits."""

import datetime
import os
import re
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from promptkit.authoring.editing.outline import parse_blocks
from promptkit.authoring.linting.codes import LintFinding, finding
from promptkit.authoring.linting.repository import exporters, files_named, other_projects
from promptkit.compose.assembly import ProjectFolder
from promptkit.compose.header import find_frontmatter, read_header, require_frontmatter
from promptkit.compose.profiles import Profile
from promptkit.errors import PromptkitError, listing
from promptkit.files.git import work_tree
from promptkit.files.text import BOM
from promptkit.files.tree import show_path
from promptkit.pins.attributes import protected_files
from promptkit.pins.exports import ExportFile
from promptkit.pins.lockfile import read_lockfile
from promptkit.pins.text_diff import as_seen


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
_HOSTS = (
    _CLAUDE_AGENT,
    _Host(
        "the Agent Skills format",
        r"SKILL\.md",
        ("name", "description"),
        (("name", 64), ("description", 1_024)),
    ),
    _Host(
        "GitHub Copilot",
        r"\.github/agents/(?!README)[^/]+\.md",
        ("description",),
        (("prompt", 30_000),),
    ),
    _Host("Windsurf", r"\.(windsurf|devin)/rules/.+\.md", (), (("file", 12_000),)),
)
_MUST_BE_TEXT = ("name", "description")
_CODEX_FILES = ("AGENTS.override.md", "AGENTS.md")
_CODEX_BYTES = 32 * 1024
_IMPORTING = (
    r"(CLAUDE|CLAUDE\.local|GEMINI|AGENTS|SKILL)\.md|(\.claude/rules|commands)/.+\.md|[^/]+\.mdc"
)
_IMPORT = r"(?<![^\s*_])@((?:\\ |[^\s\\#])+)"
_OPENS_WITH_KEYS = r"\s*+---[ \t]*\n(?:\s*+#.*)*+\s*+[\w-]+:"
_CODE_SPAN = r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)"


class HostRules:
    """Checks exports as `pin update` would write them."""

    def __init__(self, project: ProjectFolder, exports: Sequence[ExportFile]) -> None:
        self._project, self._tree = project, project.tree
        self._top = work_tree(project.root) or project.root
        self._by_path = {Path(self._tree.real_path(file.path)): file for file in exports}
        self._by_profile: dict[str, list[tuple[Path, ExportFile]]] = {}
        for path, file in self._by_path.items():
            if file.export.format in ("text", "agent"):
                self._by_profile.setdefault(file.export.profile, []).append((path, file))

    def check(self, profile: Profile) -> Iterator[LintFinding]:
        exports = self._by_profile.get(profile.name, [])
        header = self._project.header_part(profile)
        # A header that is exported is checked there, where the host is known.
        if header and not any(file.wanted.startswith(header.text.rstrip()) for _, file in exports):
            yield from _check_frontmatter(header.text, self._tree.show(header.path))
        for real, file in exports:
            shown = file.shown
            # A host goes by the name that it finds, not by where a link leads.
            path = Path(os.path.normpath(self._project.root / file.path))
            has_header = file.export.format == "agent" and file.prompt.header
            if has_header or re.match(_OPENS_WITH_KEYS, as_seen(file.wanted)):
                yield from _check_frontmatter(file.wanted, shown)
            for host in (host for host in _HOSTS if self._matches(path, host.pattern)):
                yield from _check_demands(host, file.wanted, shown)
            if path.name in _CODEX_FILES:
                yield from self._codex_size(path, len(file.wanted.encode()), shown)
            if self._matches(path, _IMPORTING):
                yield from self._imports(real)

    def left_behind(self) -> Iterator[LintFinding]:
        """Former exports: those that the lockfile or a .gitattributes names."""
        root = self._project.root
        former = {path for f in files_named(".gitattributes", root) for path in protected_files(f)}
        with suppress(PromptkitError):  # A damaged lockfile is for `pin verify` to report.
            former |= {Path(self._tree.real_path(p)) for p in read_lockfile(self._tree).exports}
        # The exports of a neighbouring project are marked in the same way.
        current = {*self._by_path, *map(Path, exporters(other_projects(root)))}
        for path in sorted(former - current):
            if path.is_file():
                yield finding(
                    "export-left-behind",
                    "was an export, and nothing keeps it current now",
                    "Delete it, or export it again. To keep it by hand, run `promptkit pin update` "
                    "and take its line out of the .gitattributes beside it.",
                    show_path(path),
                )

    def _matches(self, path: Path, pattern: str) -> bool:
        inner = path.as_posix().removeprefix(self._top.as_posix())
        return bool(re.search(f"/({pattern})$", inner))

    def _codex_size(self, path: Path, size: int, shown: str) -> Iterator[LintFinding]:
        """Codex joins one file from each folder on the way down, and cuts the sum."""
        above = {}
        for folder in (f for f in path.parents[1:] if f.is_relative_to(self._top)):
            for other in (folder / name for name in _CODEX_FILES):
                export = self._by_path.get(other.resolve())
                if export or other.is_file():
                    own = len(export.wanted.encode()) if export else other.stat().st_size
                    above[show_path(other)] = own
                    break
        if (total := size + sum(above.values())) > _CODEX_BYTES:
            together = f", with {listing(above)}," if above else ""
            yield finding(
                "host-size-limit",
                f"is{together} {total:,} bytes, and Codex reads only the first {_CODEX_BYTES:,}",
                "Shorten it, or raise Codex's project_doc_max_bytes and ignore this code.",
                shown,
            )

    def _imports(self, start: Path) -> Iterator[LintFinding]:
        """An imported export is pinned, but its own imports are followed too."""
        pending = [start]
        for path in pending:
            file = self._by_path[path]
            unpinned: dict[str, int] = {}
            for name, line in _mentions(file.wanted):
                places = [Path(os.path.realpath(base / name)) for base in (path.parent, self._top)]
                target = next((p for p in places if p in self._by_path or os.path.isfile(p)), None)
                if target in self._by_path:
                    pending += [] if target in pending else [target]
                elif target or name.startswith(("~/", "./", "../")) or name.endswith(".md"):
                    unpinned.setdefault(f"@{name}", line)
            if unpinned:
                yield finding(
                    "unpinned-import",
                    f"imports {listing(unpinned, most=3)}, which can change while the pin holds",
                    "Adopt what it imports, or put a name that is only mentioned in backticks.",
                    file.shown,
                    min(unpinned.values()),
                )


def _mentions(text: str) -> Iterator[tuple[str, int]]:
    """Each `@name` outside code, with its line."""
    if not re.search(_IMPORT, text):
        return
    for token in parse_blocks(text):
        if token.type == "inline" and token.map:
            for line, content in enumerate(token.content.split("\n"), token.map[0] + 1):
                for name in re.findall(_IMPORT, re.sub(_CODE_SPAN, "`", content)):
                    if (clean := name.replace("\\ ", " ").rstrip(".,;:!?)*_\"'")).isprintable():
                        yield clean, line


def _check_demands(host: _Host, text: str, shown: str) -> Iterator[LintFinding]:
    block = find_frontmatter(text)
    try:
        settings = read_header(block.block, shown).values() if block else {}
    except PromptkitError:
        return  # That is reported as invalid-frontmatter.
    if missing := [f"`{key}`" for key in host.required if not settings.get(key)]:
        message = f"has no {' and no '.join(missing)}, which {host.name} requires to load it"
        remedy = "Set it in the profile's header, and export with `format: agent`."
        yield finding("missing-setting", message, remedy, shown)
    if host is _CLAUDE_AGENT and re.search("^-|:", name := str(settings.get("name"))):
        message = f"Claude Code skips an agent named {name!r}"
        yield finding("invalid-frontmatter", message, "Use no colon and no leading -.", shown)
    texts = settings | {"file": text, "prompt": block.body if block else text}
    for key, most in host.longest:
        if (length := len(str(texts.get(key, "")))) > most:
            message = f"the {key} has {length:,} characters, and {host.name} allows {most:,}"
            yield finding("host-size-limit", message, "Shorten or split it.", shown)


def _check_frontmatter(text: str, shown: str) -> Iterator[LintFinding]:
    """Whether a file's frontmatter is valid, and the same to python-frontmatter as to us."""
    import frontmatter

    if shown.endswith(".mdc"):
        # Cursor reads its globs itself, and writes them unquoted.
        text = re.sub(r"(?m)^globs:[ \t]*[^\s\[].*", "globs:", text, count=1)
    try:
        block = require_frontmatter(text, shown)
        ours = read_header(block.block, shown).values()
    except PromptkitError as error:
        problem = error.problems[0]
        message = f"{problem.message}; a host may skip the file, or drop its restrictions"
        yield finding("invalid-frontmatter", message, problem.remedy, shown, problem.line)
        return
    if text.startswith(BOM):
        message = "behind its byte order mark, python-frontmatter finds no frontmatter"
        if ours and not frontmatter.parse(block.block)[0]:
            yield finding("ambiguous-frontmatter", message, "Save it without a BOM.", shown, 1)
    try:
        theirs = frontmatter.parse(block.block.removeprefix(BOM))[0]
    except (yaml.YAMLError, ValueError) as error:
        message = f"python-frontmatter cannot read it: {getattr(error, 'problem', error)}"
        yield finding("ambiguous-frontmatter", message, "Quote the value.", shown, 1)
        return
    fields = block.fields(shown)
    for key, own, other in _differences(ours, theirs, ""):
        message = f"{key} is {own} here, but {other} to YAML 1.1 readers like python-frontmatter"
        line = fields[re.split(r"[.\[]", key)[0]].line
        remedy = "Quote it, or write true, false or a plain number."
        yield finding("ambiguous-frontmatter", message, remedy, shown, line)


def _differences(ours: Any, theirs: Any, key: str) -> Iterator[tuple[str, str, str]]:
    """Each value that differs: its key, and how each reader has it."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        named = {str(name): value for name, value in theirs.items()}
        for name, value in ours.items():
            inner = f"{key}.{name}" if key else name
            if name in named:
                yield from _differences(value, named[name], inner)
            elif name not in ("true", "false", "null"):
                yield inner, "a key", "missing or not text"
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from _differences(*pair, f"{key}[{index}]")
    elif type(theirs) is datetime.date and str(theirs) == ours and key not in _MUST_BE_TEXT:
        return  # It names the same day to both, and prints the same.
    elif repr(ours) != repr(theirs):
        yield key, reprlib.repr(ours), reprlib.repr(theirs)
