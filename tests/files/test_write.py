"""No write replaces a file that changed after promptkit read it."""

import os

import pytest

from promptkit.files.write import FileChanged, remove_file, write_atomic
from promptkit.pins.update import update_pins


@pytest.fixture
def exported(project):
    project.append("profiles/qa.yaml", "exports: [{path: AGENTS.md}]\n").ok("pin", "update")
    return project


@pytest.mark.parametrize("was", [None, b"", b"what was read"])
def test_a_file_that_is_not_what_was_read_stays(folder, was):
    folder.write({"file": "saved since"})
    with pytest.raises(FileChanged, match="changed while promptkit was at work"):
        write_atomic(folder / "file", "ours", was=was)
    with pytest.raises(FileChanged):
        remove_file(folder / "file", was=was)
    assert folder.read("file") == "saved since"
    assert os.listdir(folder.path) == ["file"]


def test_a_file_that_is_what_was_read_is_replaced_or_removed(folder):
    write_atomic(folder / "file", "one", was=None)
    write_atomic(folder / "file", "two", was=b"one")
    remove_file(folder / "file", was=b"two")
    assert not os.listdir(folder.path)


@pytest.mark.parametrize("file", ["AGENTS.md", "pins/promptkit.lock"])
@pytest.mark.parametrize("options", [(), ("--force",)])
def test_a_save_during_an_update_survives(exported, monkeypatch, file, options):
    exported.append("fragments/core.md", "More.\n")
    monkeypatch.setattr(os, "fsync", lambda _: exported.write({file: "saved since"}))
    result = exported.cli("pin", "update", *options)
    assert result.code == 1
    assert f"{file}: changed while promptkit was at work" in result.err
    assert exported.read(file) == "saved since"


def test_force_covers_only_what_the_caller_saw(exported):
    seen = {exported / "AGENTS.md": exported.read("AGENTS.md").encode()}
    before = exported.append("AGENTS.md", "Saved since.\n").snapshot()
    with pytest.raises(FileChanged):
        update_pins(exported.path, force=True, seen=seen)
    assert exported.snapshot() == before
