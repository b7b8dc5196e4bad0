"""Telling a merge conflict between two generated exports from one that holds a hand edit."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from promptkit.errors import PromptkitError
from promptkit.files.git import snapshot
from promptkit.files.text import merge_sides, sha256
from promptkit.pins.lockfile import read_lockfile

_INCOMING = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REBASE_HEAD")


def is_generated(root: Path, path: str, found: bytes, written: Collection[str]) -> bool:
    """Whether promptkit wrote both sides of a conflicted export, and nobody has edited it since.

    `written` has the hashes of what promptkit wrote there, or would write.
    """
    sides = merge_sides(found)
    if all(sha256(side) in written for side in sides):
        return True
    # What merged cleanly stands in both sides, so only git has the two as they were written.
    ours, theirs = _written_at(root, path, ["HEAD"]), _written_at(root, path, _INCOMING)
    if ours is None or theirs is None:
        return False
    one, other, *now = (Counter(data.splitlines()) for data in (ours, theirs, *sides))
    return all(one & other <= side <= one + other for side in now)


def _written_at(root: Path, path: str, revisions: Collection[str]) -> bytes | None:
    """The export in the first of these that git has, unless it had been edited by hand there."""
    for revision in revisions:
        with suppress(PromptkitError), snapshot(root, revision) as tree:
            data = tree.read(path, confined=False) or b""
            return data if sha256(data) == read_lockfile(tree).exports.get(path) else None
    return None
