"""A program written against release 0.1.0 keeps working. Additions are fine; removals fail."""

import shutil

import pytest

from release.surface import OBSERVERS, released_project
from support import CHECKOUT


def lost(kind, facts):
    """The facts of the release, written by it, that no longer hold."""
    released = (CHECKOUT / f"tests/fixtures/released-surface/{kind}.txt").read_text("utf-8")
    return sorted(set(released.splitlines()) - set(facts))


@pytest.mark.parametrize("kind", OBSERVERS)
def test_nothing_public_is_lost(kind, tmp_path):
    missing = lost(kind, OBSERVERS[kind](released_project(tmp_path / "shop")))
    assert not missing, "\n".join(["True of the release, and no longer:", *missing])


def test_a_renamed_flag_is_noticed(folder):
    for source in shutil.copytree(CHECKOUT / "promptkit", folder / "promptkit").glob("cli/**/*.py"):
        source.write_bytes(source.read_bytes().replace(b'"--json"', b'"--as-json"'))
    result = folder.python("-m", "release.surface", ".", "commands", PYTHONPATH=CHECKOUT / "tests")
    assert result.code == 0, result.err
    missing = lost("commands", folder.read("commands.txt").splitlines())
    assert "promptkit eval run --json takes 0 values" in missing
    assert all("--json" in fact for fact in missing)
