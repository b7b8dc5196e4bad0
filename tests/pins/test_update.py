"""`pin update` and the lockfile that it writes."""

import json
import shutil
import subprocess
import sys

import pytest

import promptkit

from support import CHECKOUT, SMALL_PROJECT, Folder

LOCK = "pins/promptkit.lock"


def test_the_same_project_gives_the_same_lockfile_anywhere(project, tmp_path):
    other = Folder(tmp_path / "other").write(dict(reversed(SMALL_PROJECT.items())))
    other.ok("pin", "update")
    text = project.read(LOCK)
    assert other.read(LOCK) == text == json.dumps(json.loads(text), indent=2, sort_keys=True) + "\n"


def test_a_version_1_project_verifies_and_an_update_writes_only_the_lockfile(tmp_path):
    stored = Folder(shutil.copytree(CHECKOUT / "tests/fixtures/project-v1", tmp_path / "v1"))
    assert stored.ok("pin", "verify").out == "Verified 4 prompts and 3 exports.\n"
    assert stored.ok("pin", "update").out == "Wrote pins/promptkit.lock\n"


def test_naming_a_prompt_moves_only_its_pin(project):
    project.append("fragments/core.md", "x")
    assert project.ok("pin", "update", "qa").out.startswith("Moved qa: ")
    assert [d.prompt for d in promptkit.Project.open(project.path).verify().drift] == ["builder"]
    assert "Did you mean 'builder'?" in project.cli("pin", "update", "biulder").err


def test_a_pin_without_a_prompt_is_dropped(project):
    (project / "profiles/qa.yaml").unlink()
    assert "Dropped the pin of qa" in project.ok("pin", "update").out
    project.ok("pin", "verify")


def test_a_broken_project_moves_no_pin(project):
    project.append("fragments/core.md", "x")
    project.write({"profiles/z.yaml": "fragments: [nope]"})
    before = project.snapshot()
    assert project.cli("pin", "update").code == 2
    assert project.snapshot() == before


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda text: text[:200], "not JSON"),
        (lambda text: "", "not JSON"),
        (lambda text: "[]", "no valid 'version'"),
        (lambda text: "[" * 100_000, "nested too deeply"),
        (lambda text: text.encode("utf-16"), "not UTF-8"),
        (lambda text: text.replace('"qa"', '"builder"'), "'builder' stands twice"),
        (lambda text: text.replace('"sha256": "', '"sha256": "x'), "prompts.builder.parts has no"),
        (lambda text: text.replace('"version": 3', '"version": true'), "no valid 'version'"),
    ],
)
def test_a_damaged_lockfile_is_refused_until_forced(project, damage, reason):
    whole = project.read(LOCK)
    project.write({LOCK: damage(whole)})
    for command in (["verify"], ["update"], ["update", "qa", "--force"]):
        result = project.cli("pin", *command)
        assert (result.code, reason in result.err) == (2, True), result.err
    with pytest.raises(promptkit.PromptkitError, match="damaged"):
        promptkit.load(root=project.path)
    assert "warning" in project.ok("assemble").err
    project.ok("pin", "update", "--force")
    assert project.read(LOCK) == whole


def test_a_newer_lockfile_is_refused_by_name_even_when_forced(project):
    project.write({LOCK: '{"version": 4, "layout": "unknown"}'})
    for command in (["verify"], ["update", "--force"]):
        result = project.cli("pin", *command)
        assert result.code == 2
        assert "has format version 4; this promptkit reads up to 3" in result.err


def test_a_lockfile_with_crlf_and_a_bom_is_read(project):
    project.write({LOCK: "\ufeff" + project.read(LOCK).replace("\n", "\r\n")})
    project.ok("pin", "verify")


def test_updates_at_once_lose_no_pin(project):
    names = [f"p{number}" for number in range(4)]
    project.write({f"profiles/{name}.yaml": "extends: qa" for name in names})
    # Each waits just before it replaces the lockfile, so that without the mutex they overlap.
    code = (
        "import sys, time, promptkit\n"
        "sys.addaudithook(lambda event, _: event == 'os.rename' and time.sleep(0.3))\n"
        "promptkit.Project.open().update_pins(sys.argv[1:])"
    )
    running = [subprocess.Popen([sys.executable, "-c", code, n], cwd=project.path) for n in names]
    assert [process.wait() for process in running] == [0] * len(names)
    project.ok("pin", "verify")


def test_an_unresolved_conflict_is_not_approved_unless_forced(project):
    project.append("fragments/core.md", "<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n")
    result = project.cli("pin", "update")
    assert (result.code, "fragments/core.md: has a merge conflict" in result.err) == (1, True)
    project.ok("pin", "update", "--force")
    project.append("fragments/packs/guard.md", "x")
    project.ok("pin", "update")
