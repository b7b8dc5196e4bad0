"""Files that are pinned where they are: what is a prompt, what is drift, and how it merges."""

import shutil
import zipfile

import pytest

import promptkit
from promptkit import PinMismatch, UnknownPrompt

from support import CORPUS, Folder, needs_corpus

PLANNER, TESTER = ".claude/agents/planner.md", ".claude/agents/qa.md"
SKILL = ".claude/skills/ship"
FILES = {
    PLANNER: "---\nname: planner\ndescription: Plans\n---\nOne.\n\nTwo.\n\nThree.\n\nFour.\n",
    TESTER: "---\nname: tester\n---\nYou test.\n",
    ".claude/commands/review.md": "Review it.\n",
    ".claude/settings.json": "{}\n",
    f"{SKILL}/SKILL.md": "---\ndescription: Ships\n---\nFollow references/rules.md.\n",
    f"{SKILL}/references/rules.md": "Never on a Friday.\n",
    f"{SKILL}/scripts/go.sh": "echo staging\n",
    f"{SKILL}/assets/logo.png": b"\x89PNG\0\xff",
    f"{SKILL}/evals/notes.md": "For the tests.\n",
    ".gitignore": "*.log\n",
}
CONFLICT = "<<<<<<< ours\na\n=======\nb\n>>>>>>> theirs\n"


@pytest.fixture
def repo(folder):
    folder.write(FILES)
    (folder / f"{SKILL}/latest").symlink_to("scripts/go.sh")
    folder.commit().ok("adopt", ".claude")
    return folder.commit()


def names(folder):
    return folder.ok("pin", "verify", "--json").json["prompts"]


def changed_paths(folder):
    return {line[3:] for line in folder.git("status", "--porcelain", "-uall").splitlines()}


def test_adopt_records_the_path_and_copies_nothing(folder):
    said = folder.write(FILES).commit().ok("adopt", ".claude").out
    assert changed_paths(folder) == {
        *(".gitattributes", "pins/.gitattributes"),
        *("pins/adopted/claude.yaml", "pins/promptkit.lock"),
    }
    assert "planner" not in folder.read(".gitattributes")
    assert "Not prompt files, so not pinned: .claude/settings.json" in said
    assert f"Skipped {SKILL}/evals/notes.md: is among a skill's tests" in said
    assert names(folder) == ["planner", "review", "ship", "tester"]


def test_single_files_are_pinned_in_place_too(folder):
    folder.write({"a.md": "A\n", "b.prompt": "B\n", "c.md": "C\n"}).ok("adopt", "a.md", "b.prompt")
    assert (names(folder), (folder / "profiles").exists()) == (["a", "b"], False)


def test_git_goes_on_converting_what_is_not_pinned(folder):
    pinned = ["solo/SKILL.md", "solo/a.sh", "p/a/skills/b/SKILL.md", "p/a/skills/b/a.sh", "p/c.md"]
    folder.write(dict.fromkeys([*pinned, "p/a.sh", "a.sh"], "Text\n")).commit().ok("adopt", ".")
    states = folder.git("check-attr", "text", "--", *pinned, "p/a.sh", "a.sh").splitlines()
    assert [line.split()[-1] for line in states] == ["unset"] * 5 + ["unspecified"] * 2


def test_each_file_is_a_prompt_for_every_command(repo):
    prompt = promptkit.load("tester", root=repo.path)
    assert (prompt.text, prompt.settings) == ("You test.\n", {"name": "tester"})
    assert repo.ok("assemble", "review").out == "Review it.\n"
    assert all("planner" in repo.ok(command).out for command in ("list", "stats"))
    assert "adopt --share" in repo.cli("split", "planner").err
    assert "adopt --share" in repo.cli("variant", "new", "planner", "gpt").err
    with pytest.raises(UnknownPrompt, match="no profile is the default"):
        promptkit.load(root=repo.path)


@pytest.mark.parametrize(
    ("path", "content", "name", "text"),
    [
        (".cursorrules", "Use tabs.\n", ".cursorrules", "Use tabs.\n"),
        (".clinerules", "Ask.\n", ".clinerules", "Ask.\n"),
        (".clinerules/style.txt", "Ask.\n", "style", "Ask.\n"),
        (".cursor/rules/go.mdc", "---\nglobs: *.go\n---\nFormat.\n", "go", "Format.\n"),
        (".github/prompts/fix.prompt.md", "Fix.\n", "fix", "Fix.\n"),
        (".gemini/commands/a.toml", '\ufeffprompt = """\r\nDo."""\r\n', "a", "Do."),
        (".codex/agents/a.toml", 'name = "b"\ndeveloper_instructions = "Do."\n', "b", "Do."),
        ("c/a.md", "\ufeff---\r\nname: ce:plan\r\n---\r\nDo.\r\n", "ce:plan", "Do.\r\n"),
        ("c/a.md", "---\nname: b\nabout:\n\tx\n---\nDo.\n", "b", "Do.\n"),
        ("c/a@2.md", "Do.\n", "a_2", "Do.\n"),
        ("c/a.md", "---\nname: ../b\n---\nDo.\n", "a", "Do.\n"),
        ("skills/b/Skill.md", "Do.\n", "b", "Do.\n"),
    ],
)
def test_a_prompt_is_named_as_its_host_calls_it(folder, path, content, name, text):
    folder.write({path: content, "pyproject.toml": '[tool.x]\nprompt = ">"\n'}).commit()
    folder.ok("adopt", ".")
    assert names(folder.commit()) == [name]
    assert promptkit.load(name, root=folder.path).text == text
    assert folder.ok("assemble", f"HEAD:{name}").out == text


def test_a_header_that_only_lacks_quotes_is_read_as_hosts_read_it(folder):
    folder.write({"a.md": "---\ndescription: Use it. Context: any\n---\nDo.\n"}).ok("adopt", "a.md")
    assert promptkit.load("a", root=folder.path).settings == {"description": "Use it. Context: any"}


def test_only_names_that_clash_get_part_of_their_path(repo):
    repo.write({".claude/agents/review.md": "You review.\n"}).ok("pin", "update")
    assert names(repo) == ["agents/review", "commands/review", "planner", "ship", "tester"]
    assert promptkit.load("agents/review", root=repo.path).text == "You review.\n"
    with pytest.raises(UnknownPrompt, match="Name one: agents/review, commands/review"):
        promptkit.load("review", root=repo.path)
    repo.write({".claude/agents/copy.md": FILES[PLANNER]}).ok("pin", "update")
    assert {".claude/agents/copy.md", PLANNER} < {*names(repo)}


CHANGES = {
    "edit": (lambda r: r.append(PLANNER, "Five.\n"), "+Five."),
    "header": (lambda r: r.replace(PLANNER, "Plans", "Thinks"), "+description: Thinks"),
    "quotes": (lambda r: r.replace(PLANNER, "Plans", '"Plans"'), '+description: "Plans"'),
    "new": (lambda r: r.write({".claude/agents/pusher.md": "Push.\n"}), "pusher"),
    "rename": (lambda r: r.git("mv", TESTER, ".claude/agents/t.md"), "was renamed to"),
    "delete": (lambda r: r.git("rm", "-q", TESTER), "tester"),
    "reference": (lambda r: r.append(f"{SKILL}/references/rules.md", "Ever.\n"), "+Ever."),
    "script": (lambda r: r.replace(f"{SKILL}/scripts/go.sh", "staging", "live"), "+echo live"),
    "binary": (lambda r: r.write({f"{SKILL}/assets/logo.png": b"\0"}), "it is not text"),
    "added": (lambda r: r.write({f"{SKILL}/.hidden": ""}), ".hidden was added"),
    "removed": (lambda r: r.git("rm", "-q", f"{SKILL}/scripts/go.sh"), "go.sh was removed"),
    "run bit": (lambda r: (r / f"{SKILL}/scripts/go.sh").chmod(0o755), "is executable now"),
    "own bit": (lambda r: (r / f"{SKILL}/SKILL.md").chmod(0o755), "is executable now"),
    "link": (lambda r: r.run("ln", "-sfn", "assets", f"{SKILL}/latest"), "+assets"),
}


@pytest.mark.parametrize(("change", "told"), CHANGES.values(), ids=CHANGES)
def test_every_change_is_drift_and_pin_update_alone_follows_it(repo, change, told):
    change(repo)
    repo.git("add", "-A")
    for command in (["pin", "verify"], ["pin", "verify", "--staged"]):
        result = repo.cli(*command)
        assert (result.code, told in result.out) == (1, True), result.out
    assert told in repo.ok("diff").out
    before = repo.snapshot()
    repo.ok("pin", "update")
    after = repo.snapshot()
    assert {p for p in before | after if before.get(p) != after.get(p)} == {"pins/promptkit.lock"}
    repo.commit().ok("pin", "verify", "--staged")


def test_load_refuses_a_skill_whose_script_changed(repo):
    before = promptkit.load("ship", root=repo.path).fingerprint
    repo.append(f"{SKILL}/scripts/go.sh", "rm -r .\n")
    with pytest.raises(PinMismatch, match=r"scripts/go\.sh differs"):
        promptkit.load("ship", root=repo.path)
    repo.ok("pin", "update")
    assert promptkit.load("ship", root=repo.path).fingerprint != before


def test_what_git_ignores_and_a_skills_tests_are_outside_its_pin(repo):
    repo.write({f"{SKILL}/run.log": "1", f"{SKILL}/evals/more.md": "2"}).ok("pin", "verify")


def test_where_git_has_no_modes_or_links_the_index_decides(repo, tmp_path):
    (repo / f"{SKILL}/scripts/go.sh").chmod(0o755)
    repo.ok("pin", "update")
    options = ("-c", "core.symlinks=false", "-c", "core.autocrlf=true")
    repo.commit().git("clone", "-q", *options, ".", str(tmp_path / "clone"))
    clone = Folder(tmp_path / "clone")
    clone.git("config", "core.filemode", "false")
    (clone / f"{SKILL}/scripts/go.sh").chmod(0o644)
    clone.ok("pin", "verify")


def test_a_link_to_elsewhere_in_the_repository_is_followed(repo):
    repo.write({"shared/lint/SKILL.md": "Lint.\n", "shared/rules": "Rules.\n"})
    (repo / ".claude/skills/lint").symlink_to("../../shared/lint")
    (repo / ".claude/rules.md").symlink_to("../shared/rules")
    (repo / ".claude/again.md").symlink_to("agents/qa.md")
    (repo / ".claude/loop.md").symlink_to("loop.md")
    (repo / ".claude/out.md").symlink_to("../../secret.md")
    repo.ok("pin", "update")
    assert names(repo) == ["lint", "planner", "review", "rules", "ship", "tester"]
    repo.commit().ok("pin", "verify", "--staged")
    assert repo.append("shared/lint/SKILL.md", "More.\n").cli("pin", "verify").code == 1


def test_an_unstaged_new_file_is_named(repo):
    repo.write({".claude/agents/new.md": "New.\n"}).ok("pin", "update")
    repo.git("add", "pins")
    result = repo.cli("pin", "verify", "--staged")
    assert (result.code, "not checked: .claude/agents/new.md" in result.out) == (1, True)


def test_a_file_that_cannot_be_read_is_excluded_at_first_and_refused_later(folder):
    said = folder.write({"p/a.md": "A\n", "p/[b].md": b"\xe9"}).ok("adopt", "p").out
    assert "Skipped p/[b].md:1: not UTF-8" in said
    result = folder.write({"p/c.md": b"\xe9"}).cli("pin", "update")
    assert (result.code, "p/c.md:1: not UTF-8" in result.err) == (2, True)
    folder.replace("pins/adopted/p.yaml", "exclude:\n", "exclude:\n  - '*/c.md'\n")
    assert names(folder) == ["a"]


@pytest.mark.parametrize("file", [PLANNER, f"{SKILL}/scripts/go.sh", ".claude/new.md"])
def test_conflict_markers_are_refused(repo, file):
    repo.write({file: FILES.get(file, "") + CONFLICT})
    result = repo.cli("pin", "update")
    assert (result.code, f"{file}: has a merge conflict" in result.err) == (1, True)


def test_a_text_about_merges_may_show_markers_until_git_adds_more(repo):
    file = ".claude/commands/merge.md"
    repo.write({file: f"Like this:\n\n```\n{CONFLICT}```\n"}).ok("pin", "update")
    repo.replace(file, "Like", "As in")
    repo.ok("pin", "update")
    repo.replace(file, CONFLICT, CONFLICT * 2)
    assert repo.cli("pin", "update").code == 1


def edit(path, old, new):
    return lambda repo: repo.replace(path, old, new)


def adopt_new(path):
    return lambda repo: repo.write({f"{path}/a.md": path}).ok("adopt", path)


@pytest.mark.parametrize(
    ("ours", "theirs", "conflicts"),
    [
        (edit(PLANNER, "One", "Uno"), edit(PLANNER, "Four", "Cuatro"), True),
        (edit(PLANNER, "One", "Uno"), edit(TESTER, "You", "We"), False),
        (
            edit(f"{SKILL}/scripts/go.sh", "staging", "live"),
            edit(f"{SKILL}/references/rules.md", "Friday", "Monday"),
            False,
        ),
        (adopt_new("one"), adopt_new("two"), True),
    ],
)
def test_at_most_the_lockfile_conflicts_and_pin_update_repairs_it(repo, ours, theirs, conflicts):
    for branch, change in (("theirs", theirs), ("ours", ours)):
        repo.git("switch", "-qc", branch, "main")
        change(repo)
        repo.ok("pin", "update")
        repo.commit()
    repo.run("git", "merge", "--no-edit", "theirs")
    unmerged = repo.git("diff", "--name-only", "--diff-filter=U").split()
    assert unmerged == ["pins/promptkit.lock"] * conflicts
    if conflicts:
        repo.ok("pin", "update")
    repo.commit().ok("pin", "verify", "--staged")


def test_adopting_more_approves_no_edit_even_if_it_renames_the_prompt(repo):
    repo.append(".claude/commands/review.md", "Unseen.\n").write({"docs/review.md": "Docs.\n"})
    repo.ok("adopt", "docs")
    drift = repo.cli("pin", "verify", "--json").json["drift"]
    assert [(each["prompt"], each["state"]) for each in drift] == [("commands/review", "changed")]
    assert "unpinned changes" in repo.cli("adopt", "--share", ".claude").err


def test_share_keeps_the_names_and_fingerprints_of_files_in_place(repo):
    before = {name: promptkit.load(name, root=repo.path).fingerprint for name in names(repo)}
    repo.ok("adopt", "--share", ".claude")
    assert {name: promptkit.load(name, root=repo.path).fingerprint for name in before} == before
    assert (repo / "profiles/planner.yaml").exists()
    repo.commit().ok("pin", "verify", "--staged")


@pytest.mark.parametrize("file", ["scripts/go.sh", "references/rules.md"])
def test_a_shared_skill_is_its_folder_too(folder, file):
    folder.write(FILES).ok("adopt", "--share", ".claude")
    folder.append(f"{SKILL}/{file}", "More.\n").ok("absorb")
    assert "claude-skills-ship-skill " in folder.cli("pin", "verify").out
    folder.ok("pin", "update")
    folder.ok("pin", "verify")


def test_a_new_file_beside_exports_is_noticed(folder):
    folder.write(FILES).ok("adopt", "--share", ".claude")
    result = folder.write({".claude/agents/pusher.md": "Push.\n"}).cli("pin", "verify")
    assert (result.code, "pusher  has no pin" in result.out) == (1, True)


def test_a_folder_that_was_moved_does_not_just_lose_its_pins(repo):
    before = names(repo)
    repo.git("mv", ".claude", "agents")
    result = repo.cli("pin", "update")
    assert (result.code, "run `promptkit adopt agents`" in result.err) == (1, True)
    repo.ok("adopt", "agents")
    assert names(repo) == before


def test_a_folder_that_was_deleted_is_followed_with_a_warning(repo):
    repo.git("rm", "-rq", ".claude")
    assert ".claude is gone" in repo.ok("pin", "update").err


def test_a_link_that_is_added_moved_or_removed_is_drift(repo):
    link = repo / ".claude/CLAUDE.md"
    for target in ("agents/qa.md", "commands/review.md", None):
        link.unlink(missing_ok=True)
        if target:
            link.symlink_to(target)
        assert ".claude/CLAUDE.md was" in repo.cli("pin", "verify").out
        repo.ok("pin", "update")
        repo.commit().ok("pin", "verify", "--staged")


@pytest.mark.parametrize("options", [[], ["--share"]])
def test_a_folder_that_a_skill_links_to_is_part_of_it(folder, tmp_path, options):
    folder.write(FILES | {"lib/a.py": "1\n", "lib/more/b.md": "B\n"})
    (folder / f"{SKILL}/lib").symlink_to("../../../lib")
    (folder / f"{SKILL}/top").symlink_to("../../..")
    folder.commit().ok("adopt", ".claude", *options)
    folder.commit().ok("lint")
    folder.git("clone", "-qc", "core.autocrlf=true", ".", str(tmp_path / "clone"))
    clone = Folder(tmp_path / "clone")
    clone.ok("pin", "verify", "--staged")
    clone.ok("pin", "verify")
    assert "lib/a.py was changed" in clone.append("lib/a.py", "2\n").cli("pin", "verify").out


def test_documents_are_pointed_out_and_other_profiles_left_alone(folder):
    folder.write({"AGENTS.md": "A\n", "README.md": "R\n", "profiles/dev.yaml": "db: x\n"})
    assert "An edit of README.md now counts" in folder.ok("adopt", ".").err
    assert names(folder) == ["AGENTS", "README"]


def test_a_project_in_a_subfolder_pins_the_repository(folder):
    folder.write(FILES).commit().ok("adopt", ".", "--root", "tools/prompts")
    folder.commit().ok("pin", "verify", "--staged", "--root", "tools/prompts")
    folder.append(f"{SKILL}/scripts/go.sh", "more\n")
    assert "+more" in folder.ok("diff", "--root", "tools/prompts").out
    assert "outside the git work tree" in folder.cli("adopt", "..").err


def test_a_repository_that_is_one_skill_leaves_out_its_own_pins(folder):
    folder.write({"SKILL.md": "---\nname: solo\n---\nDo.\n", "a/b.py": "1\n"}).commit()
    folder.ok("adopt", ".")
    assert names(folder.commit()) == ["solo"]
    assert folder.append("a/b.py", "2\n").cli("pin", "verify").code == 1


def test_load_works_from_an_ignored_folder_and_from_a_zip(folder, tmp_path):
    folder.write(FILES).commit().ok("adopt", ".claude")
    installed = folder.append(".gitignore", ".venv\n") / ".venv/app"
    for name in (".claude", "pins"):
        shutil.copytree(folder / name, installed / name)
    archive = zipfile.Path(shutil.make_archive(tmp_path / "app", "zip", installed))
    for root in (installed, archive):
        assert promptkit.load("ship", root=root).text == "Follow references/rules.md.\n"


def test_repeated_and_nearly_repeated_paragraphs_are_reported(folder):
    rule = " ".join(f"word{n}" for n in range(50))
    files = {"p/a.md": f"---\nname: a\n---\n{rule}\n", "p/b.md": f"{rule}\n"}
    folder.write(files | {"p/c.md": rule.replace("word9", "other")})
    result = folder.ok("adopt", "p", "--json").json
    assert [each["places"] for each in result["repeated"]] == [["p/a.md:4", "p/b.md:1"]]
    assert result["near_copies"][0]["wordings"][1]["places"] == ["p/c.md:1"]


def test_a_record_from_a_newer_release_is_refused(repo):
    repo.replace("pins/adopted/claude.yaml", "version: 1", "version: 2")
    assert "Upgrade promptkit" in repo.cli("pin", "verify").err


@needs_corpus
def test_real_prompts_are_pinned_in_place_and_pass_the_hooks(folder):
    files = sorted(path for path in (CORPUS / "prompts").rglob("*") if path.is_file())
    folder.write({f"p/{n}.md": path.read_bytes() for n, path in enumerate(files)}).commit()
    result = folder.ok("adopt", "p", "--json").json
    assert len(result["prompts"]) + len(result["skipped"]) == len(files)
    folder.commit().ok("pin", "verify", "--staged")
    for command in ("lint", "list", "stats", "diff"):
        folder.ok(command)
