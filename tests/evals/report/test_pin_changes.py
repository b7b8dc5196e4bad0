"""What a report says of a pin change, on real git histories."""

import json
import shutil
import subprocess

import pytest

from promptkit.evals.report.pin_changes import CACHE

from evals.report.shop import commit, open_shop
from evals.skilled import RULES, follower, make_skills
from support import Folder

CORE, TONE = "fragments/core.md", "fragments/tone.md"


@pytest.fixture
def shop(folder, server):
    run(open_shop(folder))
    return folder


def run(project, *options):
    """The server gives no test the answer that it wants."""
    result = project.cli("eval", "run", "--pattern", "t00*", *options)
    assert result.code == 1, result.out + result.err


def changes(project):
    return project.ok("eval", "report", "--json").json["changes"]


def blamed(project, step="1-2"):
    """Each commit's subject and parts. One that was left behind has a minus sign."""
    commits = changes(project)[step]["span"]["commits"]
    return commits and [("-" * c["undone"] + c["subject"], *c["parts"]) for c in commits]


def committed(project, step="1-2"):
    span = changes(project)[step]["span"]
    return span["start_committed"], span["end_committed"]


def head(project):
    return project.git("rev-parse", "HEAD").strip()


def test_an_edit_gets_its_commit_later_and_is_then_never_traced_again(shop, monkeypatch):
    run(shop.append(CORE, "Be brief.\n"))
    edits = changes(shop)["1-2"]["edits"]
    assert (blamed(shop), committed(shop)) == ([], (True, False))
    assert "+Be brief." in edits[0]["diff"]
    commit(shop, "Ask for brevity")
    assert (blamed(shop), committed(shop)) == ([("Ask for brevity", "core")], (True, True))
    monkeypatch.setattr(subprocess, "Popen", None)
    assert changes(shop)["1-2"]["edits"] == edits


def test_each_commit_between_two_runs_answers_for_its_own_edit(shop):
    start = head(shop)
    shop.append(CORE, "Be brief.\n").commit()  # Pinned only by the next commit.
    commit(shop.append("profiles/shop/terse.md", "Really.\n"), "Edit a variant")
    commit(shop.append(TONE, "Smile.\n"), "Smile")
    run(shop)
    span = changes(shop)["1-2"]["span"]
    assert (span["start"], span["end"]) == (start, head(shop))
    assert blamed(shop) == [("A change", "core"), ("Smile", "tone")]


def test_a_discarded_edit_is_blamed_on_no_commit(shop):
    run(shop.append(CORE, "Be brief.\n"))
    shop.git("checkout", CORE)
    run(shop)
    assert (blamed(shop, "2-3"), committed(shop, "2-3")) == ([], (False, True))
    commit(shop.append(TONE, "Smile.\n"), "Smile")
    assert blamed(shop, "1-2") == blamed(shop, "2-3") == []


def test_a_commit_does_not_answer_for_an_uncommitted_edit_beside_it(shop):
    commit(shop.append(TONE, "Smile.\n"), "Smile")
    run(shop.append(CORE, "Be brief.\n"))
    assert (blamed(shop), committed(shop)) == ([("Smile", "tone")], (True, False))


def test_a_merge_names_the_commits_that_it_joins_and_a_reset_those_that_it_drops(shop):
    start = head(shop)
    shop.git("checkout", "-qb", "side")
    shop.append(TONE, "Smile.\n").commit()
    shop.git("checkout", "-q", "main")
    commit(shop.append(CORE, "Be brief.\n"), "Be brief")
    shop.git("merge", "-q", "--no-edit", "side")
    run(shop)
    shop.git("reset", "-q", "--hard", start)
    run(shop)
    assert sorted(blamed(shop)) == [("A change", "tone"), ("Be brief", "core")]
    assert sorted(blamed(shop, "2-3")) == [("-A change", "tone"), ("-Be brief", "core")]


@pytest.mark.parametrize("has_the_start", [False, True])
def test_a_shallow_clone_blames_no_commit(shop, tmp_path_factory, has_the_start):
    shop.git("branch", "start")
    for file in (CORE, TONE):
        commit(shop.append(file, "More.\n"), "More")
    clone = Folder(tmp_path_factory.mktemp("clone"))
    more = ["--no-single-branch"] * has_the_start
    clone.git("clone", "-q", "--depth=1", *more, shop.path.as_uri(), ".")
    shutil.copytree(shop / "evals/results", clone / "evals/results")
    run(clone)
    assert blamed(clone) is None
    assert bool(changes(clone)["1-2"]["edits"]) == has_the_start


def test_a_revert_names_its_own_commit_and_a_damaged_cache_is_rebuilt(shop):
    original = shop.read(CORE)
    for subject, text in (("Edit", "Other.\n"), ("Revert", original)):
        commit(shop.write({CORE: text}), subject)
        run(shop)
    shop.write({CACHE: "[1"})
    assert blamed(shop) + blamed(shop, "2-3") == [("Edit", "core"), ("Revert", "core")]


def test_the_first_format_of_the_cache_gives_its_diffs_and_not_its_blame(shop):
    run(shop.append(CORE, "Be brief.\n"))
    shop.git("checkout", CORE)
    edits = changes(shop)["1-2"]["edits"]
    old, new = shop.ok("eval", "report", "--json").json["runs"]
    key = f"shop {old['fingerprint']} {head(shop)} {new['fingerprint']}"
    blame = {"id": head(shop), "date": "2030-01-31", "subject": "Old"}
    stored = {key: {"edits": edits, "commit": blame, "head": head(shop)}}
    shop.write({CACHE: json.dumps({"version": 1, "changes": stored})})
    assert (changes(shop)["1-2"]["edits"], blamed(shop)) == (edits, [])


def test_a_prompt_without_a_pack_is_traced_too(shop):
    commit(shop.append("profiles/shop.yaml", "optional: [tone]\n"), "Make tone optional")
    run(shop, "--without", "tone")
    for file in (CORE, TONE):
        commit(shop.append(file, "More.\n"), f"Edit {file}")
    run(shop, "--without", "tone")
    assert blamed(shop, "2-3") == [(f"Edit {CORE}", "core")]
    assert [edit["part"] for edit in changes(shop)["2-3"]["edits"]] == ["core"]


def test_bytes_that_were_never_committed_give_no_diff(shop):
    for line in ("One.\n", "Two.\n"):
        run(shop.append(CORE, line))
    assert [bool(changes(shop)[step]["edits"]) for step in ("1-2", "2-3")] == [True, False]


def test_a_change_of_tools_is_a_change(shop):
    shop.append("profiles/shop.yaml", "tool_schemas: tools.json\n")
    shop.append("evals/eval.yaml", "tool_results: {find: Nothing.}\n")
    for description in ("Find one.", "Find all."):
        tool = {"name": "find", "description": description, "input_schema": {"type": "object"}}
        commit(shop.write({"fragments/tools.json": json.dumps([tool])}), description)
        run(shop)
    (group,) = shop.ok("eval", "report", "--json").json["results"]
    assert [p["change"] for p in group["standings"][0]["trend"]] == [None, "tools", "tools"]
    assert "Find all." in changes(shop)["2-3"]["edits"][0]["diff"]


def test_a_fragment_that_is_split_keeps_the_commits_of_every_piece(shop):
    rules = "".join(f"Rule {number}.\n" for number in range(6))
    commit(shop.append(TONE, rules), "Add rules")
    run(shop)
    profile = shop.read("profiles/shop.yaml").replace("tone]", "tone, rules]")
    pieces = {TONE: shop.read(TONE).removesuffix(rules), "fragments/rules.md": rules}
    commit(shop.write({**pieces, "profiles/shop.yaml": profile}).append(CORE, "Hi.\n"), "Split")
    commit(shop.append("fragments/rules.md", "One more.\n"), "Extend")
    run(shop)
    assert blamed(shop, "2-3") == [("Split", "core", "rules", "tone"), ("Extend", "rules")]
    assert [edit["parts"] for edit in changes(shop)["2-3"]["edits"]] == [
        ["core"],
        ["rules", "tone"],
    ]


def test_a_change_of_a_skills_file_is_traced_to_its_commit(folder, server):
    project, server.answer = make_skills(folder), follower
    project.ok("eval", "run", "--profile", "deploy")
    project.replace(RULES, "Monday", "Friday")
    commit(project, "Ship later")
    project.cli("eval", "run", "--profile", "deploy")
    project.cli("eval", "run", "--profile", "deploy", "--without", "deploy")

    assert [subject for subject, *_ in blamed(project)] == ["Ship later"]
    assert "+Answer Friday." in str(changes(project)["1-2"]["edits"])
    assert '"change": "files"' in json.dumps(project.ok("eval", "report", "--json").json)
    assert [*changes(project)] == ["1-2"]
