"""Checkouts as CI and WSL make them: another owner's, shallow, sparse, or without file modes."""

import json
import shutil

import pytest

from promptkit.files.text import sha256

from evals.running import add_tests, run
from support import Folder

RECORD = "pins/evidence/builder.json"
GATE = ("pin", "verify", "--evidence")
HOOK = "promptkit pin verify --evidence --staged --root agent"


@pytest.fixture
def tested(project):
    suite = {"evals/suites/core-tests.json": '{"tests": ["t.yaml"]}'}
    files = {"evals/workspace/notes": "a", "evals/workspace/bin/run": "b"}
    return add_tests(project, t={}).write({**suite, **files, ".gitignore": "results/\n*.log\n"})


def clone(origin, *options):
    origin.git("clone", "-q", *options, origin.path.as_uri(), origin / "../clone")
    return Folder(origin.path.parent / "clone")


class TestAnotherOwner:
    @pytest.fixture
    def refuse(self, monkeypatch):
        def refuse(repository):
            monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
            if repository.run("git", "status").code == 0:
                pytest.skip("needs a git that checks who owns a repository")
            return repository

        return refuse

    @pytest.mark.parametrize(
        "command",
        [
            "pin verify --staged",
            "diff",
            "pin which abcd",
            "assemble HEAD:qa",
            "pack add . --name p",
        ],
    )
    def test_what_needs_history_passes_on_the_remedy(self, project, refuse, command):
        result = refuse(project.commit()).cli(*command.split())
        assert result.code == 2
        assert f"git config --global --add safe.directory {project.path}" in result.err
        assert "needs a git repository" not in result.err

    def test_all_else_sees_the_same_files(self, tested, server, refuse):
        tested.write({"evals/workspace/kept.log": "", "evals/workspace/ignored.log": ""}).commit()
        tested.git("add", "-f", "evals/workspace/kept.log")
        tested.git("config", "core.fileMode", "false")
        (tested / "evals/workspace/notes").chmod(0o755)
        assert run(tested, "--record").code == 0
        findings = tested.ok("lint").out
        refuse(tested.write({"p/a.md": "A\n", "p/b.log/b.md": "B\n"})).ok(*GATE)
        assert tested.ok("lint").out == findings
        assert "p/b.log: git ignores it" in tested.ok("adopt", "--share", "p").out
        tested.ok("mv", "core", "heart")

    def test_no_program_that_the_repository_names_is_started(self, tested, refuse):
        tested.commit().git("config", "core.fsmonitor", "touch started; true")
        refuse(tested).ok("lint")
        assert not (tested / "started").exists()


class TestShallow:
    @pytest.fixture
    def history(self, project):
        project.commit().append("fragments/packs/guard.md", "More.\n").ok("pin", "update")
        return project.commit().commit()

    @pytest.mark.parametrize(("depth", "is_named"), [(1, False), (2, False), (3, True)])
    def test_a_commit_is_named_only_if_its_parent_is_there(self, history, depth, is_named):
        digest = history.ok("assemble", "--json").json["sha256"]
        shallow = clone(history, f"--depth={depth}")
        (found,) = shallow.ok("pin", "which", digest, "--json").json["matches"]
        pinning = history.git("rev-parse", "HEAD~1").split()
        assert [commit["id"] for commit in found["pinned_by"]] == pinning * is_named
        assert ("git fetch --unshallow" in shallow.ok("pin", "which", digest).out) != is_named

    @pytest.mark.parametrize("command", ["diff HEAD~1", "diff other", "assemble HEAD~1:qa"])
    def test_a_missing_revision_says_how_to_fetch_it(self, history, command):
        result = clone(history, "--depth=1").cli(*command.split())
        assert (result.code, "`git fetch --unshallow`" in result.err) == (2, True)


def test_a_partial_clone_without_its_remote_says_so(project):
    project.commit().append("fragments/core.md", "More.\n").ok("pin", "update")
    project.commit().git("config", "uploadpack.allowFilter", "true")
    partial = clone(project, "--filter=blob:none")
    shutil.rmtree(project.path)
    result = partial.cli("pin", "which", partial.ok("assemble", "--json").json["sha256"])
    assert (result.code, "git says" in result.err) == (2, True)


class TestSparse:
    @pytest.fixture
    def without(self, tested, server):
        tested.append("profiles/qa.yaml", "exports: [{path: out/QA.md}]\n").ok("pin", "update")
        assert run(tested, "--record").code == 0
        shutil.rmtree(tested / "evals/results")

        def leave_out(path):
            tested.commit().git("sparse-checkout", "set", "--no-cone", "/*", f"!/{path}")
            assert not (tested / path).exists()
            return tested

        return leave_out

    @pytest.mark.parametrize(
        ("path", "command"),
        [
            ("profiles/qa.yaml", "pin update"),
            ("profiles/qa.yaml", "pin verify"),
            ("profiles/qa.yaml", "mv packs/guard guard"),
            ("profiles/qa.yaml", "diff"),
            ("profiles/qa.yaml", "absorb"),
            ("pins", "pin update"),
            ("out", "pin update"),
            ("evals/workspace/bin", "eval run --model openai/m --record"),
            ("evals/workspace", "pin verify --evidence"),
            ("evals/suites", "eval run --model openai/m"),
        ],
    )
    def test_absent_files_stop_a_command_that_depends_on_them(self, without, path, command):
        sparse = without(path)
        before = sparse.snapshot()
        result = sparse.cli(*command.split())
        assert (result.code, f"sparse checkout leaves out {path}" in result.err) == (2, True)
        assert sparse.snapshot() == before

    def test_the_remedy_works(self, without):
        sparse = without("out")
        sparse.git("sparse-checkout", "set", "--cone", "fragments", "profiles")
        for _ in ("sources", "exports"):
            assert sparse.run("sh", "-c", sparse.cli("pin", "verify").err.split("`")[1]).code == 0
        sparse.ok("pin", "verify")

    @pytest.mark.parametrize("path", ["profiles/qa.yaml", "out", "evals"])
    def test_the_index_is_whole(self, without, path):
        without(path).ok(*GATE, "--staged")

    def test_pins_need_no_tests(self, without):
        without("evals").ok("pin", "verify")


class TestWithoutModes:
    @pytest.fixture
    def drive(self, tested):
        """As on a Windows drive, every file looks executable. In git, only one is."""
        (tested / "evals/workspace/bin/run").chmod(0o755)
        tested.commit().git("config", "core.fileMode", "false")
        for file in tested.write({"evals/workspace/new": "c"}).path.glob("evals/workspace/*"):
            file.chmod(0o755)
        return tested

    def test_evidence_counts_in_the_index_and_in_a_clone(self, drive, server):
        assert run(drive, "--record").code == 0
        drive.commit().ok(*GATE)
        drive.ok(*GATE, "--staged")
        clone(drive).ok(*GATE)
        drive.git("update-index", "--chmod=-x", "evals/workspace/bin/run")
        assert "the workspace changed" in drive.cli(*GATE).out

    def test_a_record_with_the_modes_of_the_disk_still_counts(self, drive, server):
        assert run(drive, "--record").code == 0
        files = {"bin/run": "b", "new": "c", "notes": "a"}
        on_disk = json.dumps([(name, "executable", sha256(text)) for name, text in files.items()])
        (record,) = json.loads(drive.read(RECORD))["records"]
        drive.replace(RECORD, record["workspace_sha256"], sha256(on_disk))
        drive.ok(*GATE)

    def test_a_link_that_is_checked_out_as_a_file_is_a_link(self, tested, server):
        (tested / "evals/workspace/bin/link").symlink_to("../notes")
        assert run(tested, "--record").code == 0
        without_links = clone(tested.commit(), "-c", "core.symlinks=false")
        assert without_links.read("evals/workspace/bin/link") == "../notes"
        without_links.ok(*GATE)


class TestHooks:
    @pytest.fixture
    def top(self, tested, server, tmp_path):
        assert run(tested, "--record").code == 0
        top = Folder(tmp_path / "top")
        shutil.copytree(tested.path, top / "agent")
        return top

    def check(self, folder, options, hook=HOOK):
        """The hook accepts a good commit, and refuses drift that only `commit -a` stages."""
        hooks = Folder(folder / "../hooks").write({"pre-commit": f"#!/bin/sh\n{hook}\n"})
        (hooks / "pre-commit").chmod(0o755)
        commit = ("-c", f"core.hooksPath={hooks.path}", *options, "commit", "--allow-empty")
        folder.git(*commit, "-m", "Good")
        folder.append("agent/fragments/core.md", "x")
        return folder.run("git", *commit, "-am", "Drift")

    @pytest.mark.parametrize("git_dir", ["top/.git", "apart.git"])
    def test_with_git_dir_and_work_tree(self, top, tmp_path, git_dir):
        (top.commit() / ".git").rename(tmp_path / git_dir)
        options = (
            "-C",
            top / "agent",
            f"--git-dir={tmp_path / git_dir}",
            f"--work-tree={top.path}",
        )
        assert "core was changed" in self.check(top, options).err
        assert "bare = false" in (tmp_path / git_dir / "config").read_text()

    def test_that_changes_folder(self, top):
        options = (f"--git-dir={top.commit() / '.git'}", f"--work-tree={top.path}")
        hook = "cd agent && promptkit pin verify --staged"
        assert "core was changed" in self.check(top, options, hook).err

    @pytest.fixture
    def parent(self, top, tmp_path):
        parent = Folder(tmp_path / "parent").commit()
        added = ("submodule", "add", "-q", top.commit().path, "sub")
        parent.git("-c", "protocol.file.allow=always", *added)
        return parent.commit()

    def test_of_a_submodule(self, parent):
        assert "core was changed" in self.check(Folder(parent / "sub"), ()).err

    @pytest.mark.parametrize("option", ["--allow-empty", "--all"])
    def test_of_the_repository_above_a_submodule(self, parent, option):
        hook = "#!/bin/sh\npromptkit pin verify --staged --root sub/agent\n"
        (parent.write({".git/hooks/pre-commit": hook}) / ".git/hooks/pre-commit").chmod(0o755)
        parent.append(".gitmodules", "\n")
        result = parent.run("git", "commit", option, "-m", "Good")
        assert "Verified 2 prompts in git's index" in result.err


def test_a_packs_files_are_not_committed_without_its_record(project, tmp_path):
    source = Folder(tmp_path / "safety").write({"rule.md": "Keep secrets.\n"}).commit()
    project.commit().ok("pack", "add", source.path)
    project.ok("pin", "verify", "--staged")
    project.git("add", "fragments")
    result = project.cli("pin", "verify", "--staged")
    assert (result.code, "pins/packs/safety.json: is not staged" in result.out) == (1, True)
    project.git("add", "pins")
    project.write({"pins/packs/safety.json": "damaged"}).ok("pin", "verify", "--staged")
