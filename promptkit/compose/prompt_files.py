"""A file that an agent host reads, as a prompt: which files those are, and what it calls them."""

import functools
import json
import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple, Protocol, Self, TypeVar

from promptkit.compose.header import Settings, find_frontmatter, read_header
from promptkit.errors import Problem, PromptkitError
from promptkit.files.text import BOM, compact_json, decode, sha256
from promptkit.files.tree import File

SKILL_FILE = "SKILL.md"

# These patterns are compiled when they are first used, which a `load` of a profile never does.
_TEXT_FILES = (
    r"(?i)\.(md|mdc|markdown)$"
    r"|(^|/)\.(cursor|cline|windsurf|roo)rules$"
    r"|(^|/)(\.clinerules|prompts|rules)/.*\.txt$"
)
_TOML_KEYS = ("prompt", "developer_instructions")
"""Of a command of Gemini CLI, and of an agent of Codex."""
_NO_TEMPLATES = r"(^|/)\.[^/]*$|(~|\.(bak|orig|rej|py[cdio]?))$|(^|/)py\.typed$"
"""Hidden files, backups, and the Python that often lies beside templates."""
_ENDING = (
    r"(?i)(?<=.)((\.(prompt|agent|instructions|chatmode))?\.md|\.(md|txt)\.(j2|jinja2?)|\.\w+)$"
)
_USABLE_NAME = r"[^\x00-\x1f\x7f/\\]{1,100}"

# One command may read a project several times, or at several commits.
_read_header = functools.lru_cache(maxsize=20_000)(read_header)


class _HasPath(Protocol):
    @property
    def path(self) -> str: ...

    def _replace(self, *, path: str) -> Self: ...


_Located = TypeVar("_Located", bound=_HasPath)


class Skill(NamedTuple):
    """The folder of a SKILL.md."""

    folder: str
    """From the project's root."""
    files: tuple[File, ...]
    """All but SKILL.md, sorted, by their paths from the folder."""


def files_sha256(files: Iterable[tuple[str, str, str]]) -> str:
    """One hash of each file's path, mode and hash."""
    return sha256(compact_json(sorted(files)))


def from_root(home: str | None, files: Iterable[_Located]) -> list[_Located]:
    """A skill's other files, with their paths from the project's root. `home` is its SKILL.md."""
    folder = posixpath.dirname(home or "")
    return [file._replace(path=posixpath.join(folder, file.path)) for file in files]


def is_skill_file(path: str) -> bool:
    """Outside a `skills` folder, a skill.md in other letters may be a command about skills."""
    *folders, name = path.split("/")
    return name == SKILL_FILE or (name.lower() == "skill.md" and folders[-2:-1] == ["skills"])


def is_text_prompt(path: str) -> bool:
    return bool(re.search(_TEXT_FILES, path))


def is_toml(path: str) -> bool:
    return path.lower().endswith(".toml")


def may_be_prompt(path: str, *, is_template: bool) -> bool:
    """By its name alone, for a file in an adopted folder."""
    if is_template:
        return not re.search(_NO_TEMPLATES, path)
    return is_text_prompt(path) or is_toml(path)


def read_prompt_file(file: File, shown: str) -> tuple[Settings, str] | None:
    """Its settings and its text. None for a TOML file that holds no prompt."""
    if is_toml(file.path):
        return _read_toml(file.data, shown)
    text = decode(file.data, shown)
    if frontmatter := find_frontmatter(text):
        return _read_header(frontmatter.block, shown, mend=True), frontmatter.body
    return Settings(), text


def _read_toml(data: bytes, shown: str) -> tuple[Settings, str] | None:
    import tomllib

    if not re.search(rf"""({"|".join(_TOML_KEYS)})["']?[ \t]*=""".encode(), data):
        return None
    try:
        values = tomllib.loads(decode(data, shown).removeprefix(BOM))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        remedy = "Fix it, and resolve any merge conflict."
        raise PromptkitError(Problem(f"not valid TOML: {error}", remedy, file=shown)) from None
    if not (key := next((k for k in _TOML_KEYS if isinstance(values.get(k), str)), None)):
        return None
    text = values.pop(key)
    return Settings(json.dumps(values, separators=(",", ":"), default=str), None), text


def host_name(path: str, settings: Settings) -> str:
    """The header's `name`, else the skill's folder or the file's stem."""
    if re.fullmatch(_USABLE_NAME, name := settings.text("name")):
        return name
    folder, file = posixpath.split(path)
    if is_skill_file(path) and posixpath.basename(folder).strip("."):
        return posixpath.basename(folder)
    return re.sub(_ENDING, "", file)
