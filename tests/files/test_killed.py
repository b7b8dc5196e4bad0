"""After a kill, nothing reads a half-written project, and the next writer makes it whole."""

import base64
import errno
import json
import os
import threading

import pytest

import promptkit
from promptkit.files.transaction import FileEdit, all_or_nothing

from support import CHECKOUT, Folder, needs

JOURNAL = ".promptkit-unfinished/journal"
MOVE = ("mv", "packs", "parts")
KILL = """
import os, sys
from promptkit.cli import main
def kill(event, args):
    if event == "os.rename" and str(args[1]).endswith("qa.yaml"):
        os._exit(9)
sys.addaudithook(kill)
main()
"""


@needs("git")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(
    "options",
    [
        "--every=13 init-bare adopt absorb split pack-update variant-use pin-update",
        "--every=9 --twice mv",
    ],
)
def test_each_command_finishes_its_job_after_a_kill(folder, options):
    result = folder.python(CHECKOUT / "tests/benchmarks/kills.py", *options.split())
    assert result.code == 0, result.out + result.err


@pytest.fixture
def killed(project):
    """The new fragments and builder.yaml are written, and qa.yaml is next."""
    assert project.commit().python("-c", KILL, *MOVE).code == 9
    assert "parts/guard" in project.read("profiles/builder.yaml")
    return project


def test_a_reader_says_what_to_run_and_writes_nothing(killed):
    before = killed.snapshot()
    for command in ("pin verify", "pin verify --staged", "assemble", "mv core c --dry-run"):
        result = killed.cli(*command.split())
        assert (result.code, "the project is half written" in result.err) == (2, True)
    with pytest.raises(promptkit.PromptkitError, match="Run that command again"):
        promptkit.load(root=killed.path)
    assert killed.snapshot() == before
    assert "`promptkit mv` was stopped" in result.err
    assert "`promptkit recover .`" in result.err


def test_recover_only_undoes(project):
    (project / "fragments/.prettierrc").unlink()
    assert project.commit().python("-c", KILL, *MOVE).code == 9
    assert "The project is whole again." in project.ok("recover", ".").err
    assert project.git("status", "--porcelain", "--ignored") == ""
    assert project.ok("recover").err == "Nothing to undo.\n"


@pytest.mark.parametrize("opening", ['{"version": 1}', '{"version": 1, "command": "mv`; x"}'])
def test_only_a_plain_name_is_repeated_from_a_journal(project, opening):
    assert "a command was stopped" in project.write({JOURNAL: opening}).cli("list").err


def test_an_edit_of_a_file_that_was_not_reached_stays(killed):
    killed.append("fragments/packs/guard.md", "Mine.\n").ok(*MOVE)
    assert "Mine." in killed.ok("assemble").out


@pytest.mark.parametrize("file", ["fragments/parts/guard.md", "profiles/builder.yaml"])
def test_an_edit_of_a_written_file_stops_the_recovery_until_it_is_safe(killed, file):
    before = killed.append(file, "# Mine\n").snapshot()
    result = killed.cli(*MOVE)
    assert (result.code, f"{file}: was edited after" in result.err) == (1, True)
    assert killed.snapshot() == before
    (killed / file).rename(killed / "../mine")
    killed.ok(*MOVE)
    killed.ok("pin", "verify")


def test_the_undoing_is_said(killed):
    result = killed.python("-c", "from promptkit.cli import main; main()", "pin", "update")
    assert "Undid a stopped command's edits: fragments/parts/" in result.err


def test_what_was_committed_after_the_kill_is_not_undone(killed):
    before = killed.commit().snapshot()
    assert "stopped on another commit" in killed.cli("pin", "update").err
    assert killed.snapshot() == before


def test_a_journal_that_was_forced_into_git_is_not_followed(killed):
    killed.git("add", "-f", JOURNAL)
    killed.commit().git("clone", "-q", ".", "../clone")
    before = (clone := Folder(killed / "../clone")).snapshot()
    assert "is in git" in clone.cli("pin", "update").err
    assert clone.snapshot() == before


def journal(path, *, version=1, new_folders=0):
    found = base64.b64encode(b"Text").decode()
    step = {"path": path, "found": found, "wanted_sha256": None, "new_folders": new_folders}
    return f'{{"version": {version}}}\n{json.dumps(step)}\n'


def test_a_journal_of_version_1_is_read_up_to_a_torn_line(project):
    project.write({JOURNAL: journal("notes") + '{"path": "oth'}).ok("pin", "update")
    assert (project.read("notes"), (project / JOURNAL).parent.exists()) == ("Text", False)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        *((journal(path), "must not write") for path in ("../out", "link/out", ".git/hooks/x")),
        (journal("notes", new_folders=1), "must not write"),
        (journal("notes", version=2), "has format version 2"),
        *((text, "is damaged") for text in ("[]\n", '{"version": 1}\n7\n', journal("a\0"))),
    ],
)
def test_a_journal_that_promptkit_cannot_have_written_is_refused(project, tmp_path, text, reason):
    (project / "link").symlink_to(tmp_path)
    before = Folder(project.write({JOURNAL: text}).path.parent).snapshot()
    result = project.cli("pin", "update")
    assert (result.code, reason in result.err) == (2, True)
    assert Folder(tmp_path).snapshot() == before


def test_a_journal_folder_that_is_a_link_is_not_emptied(project, tmp_path):
    other = Folder(tmp_path / "other").write({".gitignore": "mine"})
    (project / JOURNAL).parent.symlink_to(other.path)
    assert "reached through a link" in project.cli("pin", "update").err
    assert other.read(".gitignore") == "mine"


def test_load_waits_for_a_writer_that_is_alive(project):
    loaded = []
    reader = threading.Thread(target=lambda: loaded.append(promptkit.load(root=project.path).name))
    with all_or_nothing(project.path, [FileEdit(project / "notes", None, b"")], "mv"):
        reader.start()
        reader.join(0.05)
        assert not loaded
    reader.join()
    assert loaded == ["builder"]


def test_a_folder_on_another_disk_is_written(project, monkeypatch):
    def within_one_folder(source, target):
        if os.path.dirname(source) != os.path.dirname(target):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        os.rename(source, target)

    monkeypatch.setattr(os, "replace", within_one_folder)
    project.ok(*MOVE)
    project.ok("pin", "verify")
