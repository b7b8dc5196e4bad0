"""Packs come from real git repositories byte for byte, move no pin, and lose no local edit."""

import json
import os
import shutil

import pytest

import promptkit
from promptkit.authoring.editing import fetching

from support import CHECKOUT, Folder

SECRETS = "fragments/safety/secrets.md"
RECORD = "pins/packs/safety.json"
FILES = {
    "packs/safety/secrets.md": "\nNever print a secret.\n",
    "packs/safety/windows.txt": "\ufeff\r\nCafé $Id$ \r\nno newline",
    "packs/safety/more/deep.md": "\nDeep.\n",
    "packs/safety/LICENSE": "Terms.\n",
    "packs/safety/install.sh": "touch ran\n",
    "packs/safety/.gitattributes": "*.txt eol=crlf -text ident\n",
    "README.md": "The platform.\n",
}


@pytest.fixture
def platform(tmp_path):
    source = Folder(tmp_path / "platform").write(FILES).commit()
    source.git("tag", "-a", "v1", "-m", "One")
    return source


def add(project, platform, *options):
    url = platform.path.as_uri()
    return project.cli("pack", "add", url, "--path", "packs/safety", "--name", "safety", *options)


@pytest.fixture
def installed(project, platform):
    assert add(project, platform).code == 0
    project.write({"profiles/safe.yaml": "extends: qa\ninsert: [safety]\n"}).ok("pin", "update")
    return project


def refused(project, *arguments, code=2):
    before = project.snapshot()
    result = project.cli(*arguments)
    assert (result.code, project.snapshot()) == (code, before)
    return result.out + result.err


def test_an_update_ends_with_what_it_did(installed, platform):
    assert installed.ok("pack", "update").err == "Nothing to update.\n"
    platform.append("packs/safety/LICENSE", "More terms.\n").commit()
    assert (
        installed.ok("pack", "update", "--dry-run").err == "A dry run: 1 pack would be updated.\n"
    )
    assert installed.ok("pack", "update").err == "Updated 1 pack.\n"
    platform.append("packs/safety/secrets.md", "Ever.\n").commit()
    assert installed.ok("pack", "update").err.startswith("Updated 1 pack. No pin moved.")


class TestAdd:
    def test_copies_exact_bytes_and_records_their_source(self, project, platform):
        lockfile = project.read("pins/promptkit.lock")
        result = add(project, platform, "--ref", "v1")
        names = ["LICENSE", "more/deep.md", "secrets.md", "windows.txt"]
        copied = [name for name in project.snapshot() if name.startswith("fragments/safety/")]
        assert sorted(copied) == [f"fragments/safety/{name}" for name in names]
        for name in names:
            assert project.read(f"fragments/safety/{name}") == FILES[f"packs/safety/{name}"]
        assert "Not copied: .gitattributes, install.sh" in result.out
        record = json.loads(project.read(RECORD))
        assert record["commit"] == platform.git("rev-parse", "HEAD").strip()
        assert (record["url"], record["ref"]) == (platform.path.as_uri(), "v1")
        assert list(record["files"]) == names
        assert project.read("pins/promptkit.lock") == lockfile
        project.ok("pin", "verify")
        assert "unused-fragment" not in project.cli("lint").out

    @pytest.mark.parametrize("length", [40, 8])
    def test_takes_an_older_commit(self, project, platform, length):
        first = platform.git("rev-parse", "HEAD").strip()
        platform.append("packs/safety/secrets.md", "Later.\n").commit()
        assert add(project, platform, "--ref", first[:length]).code == 0
        assert "Later" not in project.read(SECRETS)

    def test_a_relative_path_works_from_any_folder(self, project, platform):
        Folder(project / "deep").ok("pack", "add", "../../platform", "--path", "./packs/safety/")
        assert json.loads(project.read(RECORD))["url"] == "../platform"
        assert "no file changed" in Folder(project / "profiles").ok("pack", "update").out

    def test_a_dry_run_writes_nothing(self, project, platform):
        arguments = ("pack", "add", platform.path, "--name", "a/b", "--dry-run")
        assert "Would add a/b" in refused(project, *arguments, code=0)

    def test_warns_of_files_that_git_would_ignore(self, project, platform):
        project.write({".gitignore": "*.txt\n"}).commit()
        assert "git ignores fragments/safety/windows.txt" in add(project, platform).err

    def test_leaves_the_repository_of_a_hook_alone(self, project, platform, monkeypatch):
        objects = project.commit().git("count-objects", "-v")
        monkeypatch.setenv("GIT_DIR", str(project / ".git"))
        monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(project / ".git/objects"))
        assert add(project, platform).code == 0
        assert project.git("count-objects", "-v") == objects

    @pytest.mark.parametrize(
        ("options", "words"),
        [
            (["--ref", "v9"], "couldn't find remote ref v9"),
            (["--ref", "abcdef123"], "has no commit 'abcdef123'"),
            (["--ref=--quiet"], "is not a ref"),
            (["--ref", "main:refs/heads/x"], "is not a ref"),
            (["--path", "packs/safty"], "Did you mean 'packs/safety'?"),
            (["--path", "README.md", "--name", "x"], "has no folder"),
            (["--path", "../work", "--name", "x"], "not a path inside the repository"),
            (["--path", "/packs", "--name", "x"], "not a path inside the repository"),
            (["--name", "../out"], "cannot name a pack"),
            (["--name", "/out"], "cannot name a pack"),
            (["--name", ".git"], "cannot name a pack"),
            (["--name", "packs"], "has files of its own, such as finish.txt"),
            (["--name", "Packs"], "has the name 'Packs' already"),
            (["--name", "core"], "has the name 'core' already"),
        ],
    )
    def test_a_wrong_option_is_named(self, project, platform, options, words):
        assert words in refused(project, "pack", "add", platform.path.as_uri(), *options)

    @pytest.mark.parametrize("url", ["--quiet", "ext::true", ""])
    def test_a_url_is_never_an_option_or_a_command(self, project, url):
        assert "not a repository's URL" in refused(project, "pack", "add", "--name=x", "--", url)

    @pytest.mark.parametrize("name", ["safety", "SAFETY", "safety/inner"])
    def test_a_pack_is_not_added_over_another(self, installed, platform, name):
        assert "pack update safety" in refused(
            installed, "pack", "add", platform.path, "--name", name
        )

    @pytest.mark.parametrize(
        ("files", "words"),
        [
            ({"latin.md": b"caf\xe9"}, "latin.md:1: not UTF-8"),
            ({"Secrets.md": "Twin.\n"}, "letter case"),
            ({"..\\out.md": "", "a\\..\\out.md": ""}, "not every system"),
            ({"big.md": "version https://git-lfs.github.com/spec/v1\n"}, "Git LFS"),
        ],
    )
    def test_a_file_that_cannot_be_copied_is_named(self, project, platform, files, words):
        Folder(platform / "packs/safety").write(files)
        assert words in refused(project, "pack", "add", platform.commit().path)

    @pytest.mark.parametrize("target", ["../../README.md", "ABSOLUTE", "more", "link.md"])
    def test_no_link_leads_out(self, project, platform, target):
        target = target.replace("ABSOLUTE", str(platform / "README.md"))
        (platform / "packs/safety/link.md").symlink_to(target)
        arguments = ("pack", "add", platform.commit().path, "--path", "packs/safety")
        assert "link.md: is a link" in refused(project, *arguments)

    def test_an_inner_link_and_an_executable_become_plain_files(self, project, platform):
        (platform / "packs/safety/link.md").symlink_to("more/deep.md")
        (platform / "packs/safety/more/deep.md").chmod(0o755)
        add(project, platform.commit())
        link = project / "fragments/safety/link.md"
        assert (link.read_text(), link.is_symlink()) == ("\nDeep.\n", False)
        assert not os.access(project / "fragments/safety/more/deep.md", os.X_OK)

    def test_nothing_is_written_through_a_local_link(self, project, platform):
        (project / "elsewhere").mkdir()
        (project / "fragments/safety").symlink_to("../elsewhere")
        assert "through a link" in refused(project, "pack", "add", platform.path, "--name=safety")

    @pytest.mark.parametrize(
        "limit", ["MAX_FILES", "MAX_BYTES", "MAX_DOWNLOAD_BYTES", "MAX_SECONDS"]
    )
    def test_size_and_time_are_capped(self, project, platform, monkeypatch, limit):
        monkeypatch.setattr(fetching, limit, 0)
        assert "over the limit" in refused(project, "pack", "add", platform.path)

    @pytest.mark.parametrize(
        ("given", "recorded"),
        [
            ("https://me:s3cret@git.invalid/", "https://git.invalid/"),
            ("https://s3cret@git.invalid/", "https://git.invalid/"),
            ("https://me:s3/cret@git.invalid/", "https://git.invalid/"),
            ("ssh://git:s3cret@git.invalid/", "ssh://git@git.invalid/"),
        ],
    )
    def test_credentials_are_never_recorded_or_shown(
        self, project, platform, monkeypatch, given, recorded
    ):
        # git maps the URL to a folder, so nothing is contacted.
        monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
        monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{platform.path.parent.as_uri()}/.insteadOf")
        monkeypatch.setenv("GIT_CONFIG_VALUE_0", given)
        assert "cret" not in refused(project, "pack", "add", f"{given}nothing")
        result = project.ok("pack", "add", f"{given}platform", "--name", "safety", "--json")
        assert result.json["pack"]["url"] == f"{recorded}platform"
        assert "are not recorded" in result.json["warnings"][0]["message"]
        assert "s3" not in result.json["pack"]["url"] + json.loads(project.read(RECORD))["url"]

    @pytest.mark.parametrize(
        "url",
        [
            "git+https://s3cret@git.invalid/x",
            " https://me:s3cret@git.invalid/x",
            "https::https://me:s3cret@git.invalid/x",
            "sftp://me:s3/cret@git.invalid/x",
        ],
    )
    def test_credentials_in_a_mistyped_url_are_not_shown(self, project, url):
        assert "cret" not in refused(project, "pack", "add", url)

    @pytest.mark.parametrize("name", ["packs/guard/more", "Packs/more"])
    def test_no_folder_above_a_pack_takes_a_name_in_use(self, project, platform, name):
        assert "already" in refused(project, "pack", "add", platform.path, "--name", name)


class TestUpdate:
    def test_shows_the_changes_and_their_reach_and_moves_no_pin(self, installed, platform):
        platform.replace("packs/safety/secrets.md", "print", "log")
        shutil.rmtree(platform / "packs/safety/more")
        platform.write({"packs/safety/new.md": "\nNew.\n"}).commit()
        lockfile = installed.read("pins/promptkit.lock")
        preview = refused(installed, "pack", "update", "--dry-run", code=0)
        assert "+Never log a secret." in preview
        (result,) = installed.ok("pack", "update", "--json").json["packs"]
        states = {change["path"]: change["state"] for change in result["changes"]}
        assert states == {"more/deep.md": "removed", "new.md": "added", "secrets.md": "changed"}
        assert result["prompts"] == ["safe"]
        assert not (installed / "fragments/safety/more").exists()
        assert installed.read("pins/promptkit.lock") == lockfile
        with pytest.raises(promptkit.PinMismatch):
            promptkit.load("safe", root=installed.path)
        installed.ok("pin", "update")
        installed.ok("pin", "verify")
        assert "no file changed" in refused(installed, "pack", "update", code=0)

    def test_a_new_ref_is_followed_from_then_on(self, installed, platform):
        platform.append("packs/safety/secrets.md", "Later.\n").commit()
        installed.ok("pack", "update", "safety", "--ref", "v1")
        installed.ok("pack", "update")
        assert "Later" not in installed.read(SECRETS)
        assert installed.ok("pack", "list", "--json").json["packs"][0]["ref"] == "v1"

    def test_names_a_prompt_that_it_breaks(self, installed, platform):
        installed.write({"profiles/deep.yaml": "fragments: [safety/more/deep]\n"})
        platform.git("mv", "packs/safety/more/deep.md", "packs/safety/more/deeper.md")
        platform.commit()
        result = installed.ok("pack", "update")
        assert "It reaches deep." in result.out
        assert "warning: profiles/deep.yaml:1" in result.err

    @pytest.mark.parametrize("file", [SECRETS, "fragments/safety/new.md"])
    def test_never_overwrites_an_edit_and_then_updates_no_pack(self, installed, platform, file):
        installed.ok("pack", "add", platform.path, "--name", "all")
        platform.write({"packs/safety/secrets.md": "New.\n", "packs/safety/new.md": "New.\n"})
        platform.commit()
        installed.write({file: "Mine.\n"})
        assert file in refused(installed, "pack", "update", code=1)

    def test_finishes_an_interrupted_update(self, installed, platform):
        platform.write({"packs/safety/secrets.md": "New.\n"}).commit()
        installed.write({SECRETS: "New.\n"}).ok("pack", "update")
        assert promptkit.authoring.list_packs(root=installed.path)[0].edited == ()

    def test_wrong_requests_are_refused(self, installed, platform):
        assert "Did you mean 'safety'?" in refused(installed, "pack", "update", "safty")
        installed.ok("pack", "add", platform.path, "--name", "all")
        assert "a ref is for one pack" in refused(installed, "pack", "update", "--ref", "v1")
        shutil.rmtree(platform.path)
        assert "git says" in refused(installed, "pack", "update")


def test_split_and_mv_leave_a_pack_as_it_is(installed, platform):
    sections = "".join(f"\n# {title}\n\n{'A sentence. ' * 40}\n" for title in ("One", "Two"))
    platform.write({"packs/safety/secrets.md": sections}).commit()
    installed.ok("pack", "update")
    installed.ok("pin", "update")
    assert "safety/secrets stays whole" in installed.ok("split", "safe").err
    for old, new in [("safety", "other"), ("safety/secrets", "mine"), ("core", "safety/core")]:
        assert "nothing is moved into it or out of it" in refused(installed, "mv", old, new)
    installed.ok("pin", "verify")


class TestVerify:
    @pytest.mark.parametrize(
        ("files", "words"),
        [
            ({SECRETS: "Mine.\n"}, "replace: {safety/secrets: YOURS}"),
            ({SECRETS: "\r\nNever print a secret.\r\n"}, "has CRLF line endings"),
            ({"fragments/safety/more/mine.md": "Mine.\n"}, "was added to the pack safety"),
        ],
    )
    def test_a_local_edit_fails_offline_even_when_pinned(self, installed, platform, files, words):
        shutil.rmtree(platform.path)
        installed.write(files).ok("pin", "update")
        assert words in refused(installed, "pin", "verify", code=1)
        (edited,) = installed.ok("pack", "list", "--json").json["packs"][0]["edited"]
        assert f"fragments/safety/{edited}" in files

    def test_pin_update_is_not_offered_for_an_edit_and_warns_of_it(self, installed):
        report = refused(installed.append(SECRETS, "Mine.\n"), "pin", "verify", code=1)
        assert report.endswith("First restore the installed pack: safety.\n")
        assert "pin update" not in report
        assert f"warning: {SECRETS}: was edited here" in installed.ok("pin", "update").err

    def test_links_back_to_a_folder_are_not_followed_for_ever(self, installed):
        for name in "abc":
            (installed / "fragments/safety" / name).symlink_to(".")
        installed.ok("lint")
        installed.commit().ok("pin", "verify", "--staged")
        installed.write({"fragments/safety/more/new.md": "New.\n"})
        assert refused(installed, "pin", "verify", code=1).count("was added") == 1

    def test_a_missing_file_fails_until_it_is_restored(self, installed):
        (installed / "fragments/safety/LICENSE").unlink()
        assert "LICENSE: is missing" in refused(installed, "pin", "verify", code=1)
        installed.ok("pack", "update")
        installed.write({"fragments/safety/.DS_Store": "", f"{SECRETS}~": ""}).ok("pin", "verify")

    def test_staged_reads_the_index(self, installed):
        deep = "fragments/safety/more/deep.md"
        installed.commit().append(deep, "Mine.\n").ok("pin", "verify", "--staged")
        installed.git("add", deep)
        installed.write({deep: FILES["packs/safety/more/deep.md"]}).ok("pin", "verify")
        assert "was edited here" in refused(installed, "pin", "verify", "--staged", code=1)


class TestRecord:
    @pytest.fixture
    def stored(self, project):
        shutil.copytree(CHECKOUT / "tests/fixtures/pack-v1", project.path, dirs_exist_ok=True)
        return project

    def test_version_1_opens_however_it_is_saved(self, stored):
        stored.write({RECORD: "\ufeff" + stored.read(RECORD).replace("\n", "\r\n")})
        stored.ok("pin", "verify")
        (pack,) = promptkit.authoring.list_packs(root=stored.path)
        assert (pack.url, pack.ref, pack.path) == ("../platform", "v1", "packs/safety")
        assert stored.append(SECRETS, " ").cli("pin", "verify").code == 1

    @pytest.mark.parametrize(
        ("old", "new", "words"),
        [
            ('"version": 1', '"version": 2', "Upgrade promptkit"),
            ('"secrets.md"', '"../core.md"', "the entry '../core.md' is not valid"),
            ('"url"', '"link"', "required field missing @ $.url"),
            ("}\n", "", "not JSON"),
            ('  "path"', '<<<<<<< HEAD\n  "path"', "merge-conflict markers"),
        ],
    )
    def test_a_bad_one_is_refused(self, stored, old, new, words):
        stored.replace(RECORD, old, new)
        assert words in refused(stored, "pin", "verify")
        assert words in refused(stored, "pack", "update")
