"""Keeping git and Prettier from changing files whose bytes are pinned."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from promptkit.compose.layout import FRAGMENTS, PROFILES, SOURCE_FOLDERS
from promptkit.files.git import work_tree
from promptkit.files.transaction import FileEdit, new_file
from promptkit.files.tree import read_file, show_path
from promptkit.files.write import write_new

_GIT_REASON = "# Pinned by promptkit, byte for byte: git must not convert line endings.\n"
_PRETTIER_REASON = "# Pinned by promptkit, byte for byte: Prettier must not format these.\n"
_GIT_OFF = f"{_GIT_REASON}* -text\n"
_PRETTIER_OFF = f"{_PRETTIER_REASON}requirePragma: true\n"

SOURCE_RULES = {
    **{f"{folder}/.gitattributes": _GIT_OFF for folder in SOURCE_FOLDERS},
    # Unlike a .prettierignore, these hold wherever Prettier is started.
    **{f"{folder}/.prettierrc": _PRETTIER_OFF for folder in (FRAGMENTS, PROFILES)},
}
"""The files that protect a project's sources, by path from its root."""


def folder_rule(folder: Path) -> list[FileEdit]:
    """What gives a folder a .gitattributes, unless it has one."""
    return new_file(folder / ".gitattributes", _GIT_OFF)


def protect_folder(folder: Path) -> None:
    """Write that file at once, outside any journal."""
    write_new(folder / ".gitattributes", _GIT_OFF)


def missing_rules(
    root: Path,
    exports: Iterable[str],
    skills: Collection[str],
    *,
    start_prettierignore: bool = False,
) -> Iterator[FileEdit]:
    """The files that need a rule for one of `exports`, which are paths from `root`.

    Git's rule goes beside the export. Prettier's goes at the top of the repository, if there is
    a .prettierignore or one is to be started. In the folder of one of the adopted `skills`, a rule
    would change the pin, so `in_place_rules` covers those.
    """
    top = work_tree(root) or root
    files = [Path(os.path.realpath(root / path)) for path in exports]
    by_folder: dict[Path, list[str]] = {}
    covered = {Path(os.path.normpath(root / folder)) for folder in skills}
    for file in (file for file in files if covered.isdisjoint(file.parents)):
        by_folder.setdefault(file.parent, []).append(f"/{_literal(file.name)} -text")
    for folder, rules in by_folder.items():
        yield from _lacking(folder / ".gitattributes", _GIT_REASON, rules)
    if start_prettierignore or (top / ".prettierignore").is_file():
        paths = (file.relative_to(top).as_posix() for file in files if file.suffix != ".py")
        rules = ["/" + re.sub(r"[*?\[\]]", r"\\\g<0>", path) for path in paths]
        yield from _lacking(top / ".prettierignore", _PRETTIER_REASON, rules)


def in_place_rules(root: Path, patterns: Iterable[tuple[str, str]]) -> Iterator[FileEdit]:
    """Git's rules for adopted files, each given as a path from `root` and a pattern below it."""
    top = work_tree(root) or root
    # So branches that each add lines to these files merge cleanly.
    rules = [".gitattributes merge=union", "/.prettierignore merge=union"]
    rules += (in_place_rule(root, path, below) for path, below in patterns)
    yield from _lacking(top / ".gitattributes", _GIT_REASON, rules)


def in_place_rule(root: Path, path: str, below: str) -> str:
    """One such rule, for the .gitattributes at the top of the repository."""
    inner = Path(os.path.relpath(root / path, work_tree(root) or root)).as_posix()
    # Unlike an export's, the rule ends in !eol, by which `protected_files` tells them apart.
    return f"/{_literal(inner)}{below}".replace("/./", "/", 1) + " -text !eol"


def _literal(path: str) -> str:
    return re.sub(r"[*?\[]", r"[\g<0>]", path).replace(" ", "[[:space:]]")


def protected_files(attributes: Path) -> Iterator[Path]:
    """The files that `missing_rules` gave a rule in this .gitattributes."""
    text = os.fsdecode(read_file(attributes, show_path(attributes)) or b"")
    ours = text.partition(_GIT_REASON.strip())[2]
    for pattern in re.findall(r"(?m)^/([^/\s]+) -text\r?$", ours):
        name = re.sub(r"\[([*?\[])\]", r"\1", pattern.replace("[[:space:]]", " "))
        yield attributes.with_name(name)


def _lacking(path: Path, reason: str, rules: list[str]) -> Iterator[FileEdit]:
    found = read_file(path, show_path(path))
    existing = found or b""
    present = {line.strip() for line in existing.splitlines()}
    if added := [rule + b"\n" for rule in map(os.fsencode, rules) if rule not in present]:
        if existing and not existing.endswith(b"\n"):
            existing += b"\n"
        if reason.encode().strip() not in present:
            existing += reason.encode()
        yield FileEdit(path, found, existing + b"".join(added))
