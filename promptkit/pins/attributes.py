"""Keeping git from changing the line endings of files whose bytes are pinned."""

import os
import re
from pathlib import Path

from promptkit.files.tree import read_file, show_path
from promptkit.files.write import write_atomic, write_new

_REASON = "# Pinned by promptkit, byte for byte: git must not convert line endings.\n"


def protect_folder(folder: Path) -> bool:
    """Give a source folder a .gitattributes unless it has one, and say whether it got one."""
    return write_new(folder / ".gitattributes", f"{_REASON}* -text\n")


def protect_file(file: Path) -> Path | None:
    """Add a rule for `file` to the .gitattributes beside it. Returns that file if it changed."""
    file = Path(os.path.realpath(file))
    attributes = file.with_name(".gitattributes")
    pattern = "/" + re.sub(r"[*?\[]", r"[\g<0>]", file.name).replace(" ", "[[:space:]]")
    rule = os.fsencode(f"{pattern} -text")
    stored = read_file(attributes, show_path(attributes))
    existing = stored or b""
    if rule in map(bytes.strip, existing.splitlines()):
        return None
    if existing and not existing.endswith(b"\n"):
        existing += b"\n"
    reason = b"" if _REASON.encode() in existing else _REASON.encode()
    write_atomic(attributes, existing + reason + rule + b"\n", was=stored)
    return attributes
