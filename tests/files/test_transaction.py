"""Several files change together, or none does."""

import pytest

from promptkit.files.transaction import FileEdit, all_or_nothing
from promptkit.files.write import FileChanged


@pytest.fixture
def edits(folder):
    folder.write({"changed": "old", "removed": "old"})
    return [
        FileEdit(folder / "changed", b"old", b"new"),
        FileEdit(folder / "removed", b"old", None),
        FileEdit(folder / "a/b/added", None, b"new"),
    ]


def contents(folder):
    return {name: data for name, (data, _) in folder.snapshot().items() if name[0] != "."}


def test_an_interruption_undoes_everything_but_a_hand_edit(folder, edits):
    def interrupted():
        with all_or_nothing(folder.path, edits, "mv"):
            assert contents(folder) == {"changed": b"new", "a/b/added": b"new"}
            folder.write({"changed": "mine"})
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert contents(folder) == {"changed": b"mine", "removed": b"old"}
    assert sorted(path.name for path in folder.path.iterdir()) == ["changed", "removed"]


def test_nothing_is_written_if_a_file_is_not_what_was_read(folder, edits):
    before = folder.write({"removed": "mine"}).snapshot()
    with pytest.raises(FileChanged), all_or_nothing(folder.path, edits, "mv"):
        pass
    assert folder.snapshot() == before
