"""The gate: `pin verify --against`, and what `--evidence` says of tests that were lost."""

import pytest

from evals.teams import gate, make_team, prove
from support import Folder


@pytest.fixture
def team(folder):
    make_team(folder).git("switch", "-qc", "work")
    return folder


@pytest.fixture
def proved(team):
    assert prove(team.append("fragments/seats.md", "Go.\n")) == (0, {"seats": "no-worse"})
    return team.commit()


def clone(team, *options):
    team.git("clone", "-q", *options, f"file://{team.path}", "../clone")
    return Folder(team.path.parent / "clone")


def test_a_bare_pin_update_fails_and_is_told_what_to_run(team):
    assert "None needs a proof against main." in gate(team).out
    team.append("fragments/seats.md", "Go.\n").ok("pin", "update")
    result = gate(team)
    assert result.code == 1
    assert "seats differs from main, and it has no proof" in result.out
    assert "Run `promptkit prove --against main`." in result.out


def test_drift_suggests_prove_first_only_with_tests(team):
    out = team.append("fragments/seats.md", "Go.\n").cli("pin", "verify").out
    assert out.index("promptkit prove") < out.index("promptkit pin update")
    (team / "evals/tests/t.yaml").unlink()
    assert "prove`" not in team.cli("pin", "verify").out


def test_it_writes_nothing_and_imports_no_evals(proved):
    fresh = clone(proved, "-c", "core.autocrlf=true")
    before = fresh.snapshot()
    result = fresh.python(
        "-X", "importtime", "-m", "promptkit", "pin", "verify", "--against", "origin/main"
    )
    assert result.out == "Verified 3 prompts. Proved or accepted against origin/main: seats.\n"
    assert ("promptkit.evals" in result.err, "typer" in result.err) == (False, False)
    assert fresh.snapshot() == before


@pytest.mark.parametrize("staged", [(), ("--staged",)])
@pytest.mark.parametrize(
    ("file", "text", "why"),
    [
        ("fragments/seats.md", "More.\n", "it has changed since its last proof"),
        ("fragments/triage.md", "More.\n", "its proof is stale: triage changed"),
        ("evals/tests/t.csv", "hello9\n", "or the tests changed"),
        ("evals/tests/new.yaml", "agent: seats\nprompt: a\nanswer: b\n", "its own tests"),
        ("evals/team.py", "LIMIT = 1\n", "evals/team.py, a module that it imports"),
        ("evals/eval.yaml", "max_steps: 3\n", "the limits in eval.yaml changed"),
        ("evals/eval.yaml", "  model: local/n\n", "its proof is on local/m instead of local/n"),
        ("evals/workspace/a.txt", "a", "the workspace changed"),
        ("evals/suites/core-tests.json", '{"tests": ["t.yaml"]}', "of all tests instead of core"),
        ("pins/proofs/seats.json", "}", "damaged"),
    ],
)
def test_a_proof_is_of_todays_bytes_tests_code_and_set_up(proved, staged, file, text, why):
    assert gate(proved, *staged).code == 0
    (proved.append(file, text) if (proved / file).exists() else proved.write({file: text}))
    proved.ok("pin", "update")
    assert gate(proved, "--staged").code == 0
    proved.git("add", "-A")
    result = gate(proved, *staged)
    assert (result.code, why in result.out) == (1, True), result.out


def test_what_the_agent_does_not_depend_on_may_change(proved):
    proved.replace("evals/eval.yaml", "input: 1000", "input: 7")
    proved.append("evals/tests/t.yaml", "# A comment.\n").append("fragments/spare.md", "More.\n")
    proved.ok("prove", "--against", "main", "--accept", "Unused")
    assert gate(proved, "--json").json["proofs"] == ["seats", "spare"]
    assert gate(proved).code == 0


def test_two_steps_are_no_proof_of_the_whole_way(proved):
    assert prove(proved.append("fragments/seats.md", "More.\n"))[0] == 0
    assert "its proof starts from other bytes than main has" in gate(proved).out
    assert (prove(proved, "--against", "main")[0], gate(proved).code) == (0, 0)
    assert [file.name for file in (proved / "pins/proofs").iterdir()] == ["seats.json"]


def test_a_proof_does_not_pass_for_another_prompt_with_the_same_bytes(proved):
    proved.write({"pins/proofs/spare.json": proved.read("pins/proofs/seats.json")})
    proved.write({"profiles/spare.yaml": proved.read("profiles/seats.yaml")}).ok("pin", "update")
    assert "spare differs from main, and it has no proof" in gate(proved).out


def test_a_wider_margin_than_the_policys_is_refused(team):
    result = team.append("fragments/seats.md", "Go.\n").ok("prove", "--margin", 0.3)
    assert "the proof will not count, since the policy's margin is 20 points" in result.err
    assert "Against HEAD: passed, but not as the gate demands." in result.out
    assert "The gate will refuse seats, since its proof is at a margin of 30" in result.out
    assert "at a margin of 30 points, and the policy's is 20" in gate(team).out
    assert (prove(team, "--margin", 0.1)[0], gate(team).code) == (0, 0)


def test_a_function_with_a_model_of_its_own_is_overruled_only_by_the_policy(team):
    team.replace("evals/team.py", "chat.model and ", "")
    team.append("profiles/triage.yaml", "recommended_models: [local/big]\n")
    assert (prove(team.append("fragments/seats.md", "Go.\n"))[0], gate(team).code) == (0, 0)
    team.append("evals/eval.yaml", "  model: local/big\n")
    assert "its proof is on no model instead of local/big" in gate(team).out


@pytest.mark.parametrize("margin", ["5", "1", "-1%", "wide", "nan"])
def test_a_bad_margin_in_the_policy(proved, margin):
    proved.replace("evals/eval.yaml", "20%", margin)
    result = gate(proved)
    assert (result.code, "Write it as 0.05 or 5%." in result.out + result.err) == (2, True)


def test_a_proof_that_is_not_staged_does_not_count(team):
    prove(team.append("fragments/seats.md", "Go.\n"))
    team.git("add", "-u")
    assert (gate(team).code, gate(team, "--staged").code) == (0, 1)
    team.git("add", "-A")
    assert gate(team, "--staged", "--evidence").code == 0


def test_the_summary_comes_from_the_committed_proofs(proved):
    fresh = clone(proved)
    assert gate(fresh, "--markdown", "pr.md", against="origin/main").code == 0
    assert "#### `seats`: no-worse" in fresh.read("pr.md")
    fresh.append("fragments/seats.md", "Refuse all.\n")
    assert gate(fresh, "--markdown", "pr.md", against="origin/main").code == 1
    assert fresh.read("pr.md").startswith("### Prompt changes: not proved")
    assert "+Refuse all." in fresh.read("pr.md")


class TestRevisions:
    def test_a_shallow_clone_is_told_how_to_fetch(self, proved):
        fresh = clone(proved, "--depth", "1", "--no-single-branch")
        for revision in ("origin/main", "HEAD~1"):
            result = gate(fresh, against=revision)
            assert (result.code, "git fetch --unshallow" in result.err) == (2, True)
        fresh.git("fetch", "-q", "--unshallow")
        assert gate(fresh, against="origin/main").code == 0

    def test_a_branch_that_only_the_remote_has(self, proved):
        assert "Did you mean origin/main?" in gate(clone(proved)).err

    def test_an_empty_revision_is_no_way_past_the_gate(self, team):
        assert gate(team, against="").code == 2


class TestBranches:
    def merge_from_main(self, team, fragment, *options):
        team.git("switch", "-q", "main")
        team.append(f"fragments/{fragment}.md", "Be quick.\n").ok("prove", *options)
        team.commit().git("switch", "-q", "work")
        return team.run("git", "merge", "--no-commit", "main").code

    def test_a_proof_survives_the_merge_of_a_prompt_that_its_agent_does_not_load(self, proved):
        assert self.merge_from_main(proved, "spare", "--accept", "Unused") == 0
        assert gate(proved, "--staged").code == 0
        assert gate(proved.commit()).code == 0

    def test_two_prompts_of_one_agent_merge_cleanly_and_are_proved_together(self, proved):
        assert self.merge_from_main(proved, "triage") == 0
        assert "its proof is stale: triage changed" in gate(proved.commit()).out
        assert prove(proved, "--against", "main") == (0, {"seats": "no-worse"})
        assert gate(proved, "--evidence").code == 0

    def test_prove_mends_the_conflicts_of_one_prompt_proved_twice(self, team):
        prove(team.write({"fragments/triage.md": "First.\nRoute.\n"}))
        assert self.merge_from_main(team.commit(), "triage") == 1
        assert prove(team, "--against", "main") == (0, {"triage": "no-worse"})
        assert gate(team.commit(), "--evidence").code == 0

    def test_the_proof_of_a_prompt_goes_with_it(self, team):
        team.append("fragments/spare.md", "More.\n").ok("prove", "--accept", "Unused")
        (team / "profiles/spare.yaml").unlink()
        team.ok("prove")
        assert not (team / "pins/proofs/spare.json").exists()


class TestTheList:
    @pytest.fixture
    def listed(self, team):
        return team.append("evals/eval.yaml", "  prompts: [triage]\n")

    def test_other_prompts_need_no_proof(self, listed):
        listed.append("fragments/spare.md", "More.\n").ok("pin", "update")
        assert gate(listed).code == 0
        listed.append("fragments/seats.md", "Go.\n").ok("pin", "update")
        assert "Run `promptkit prove --against main seats`." in gate(listed).out
        assert (prove(listed, "--against", "main", "seats")[0], gate(listed).code) == (0, 0)

    def test_nor_do_the_variants_of_a_listed_one(self, listed):
        listed.write({"profiles/triage/llama.md": "---\nmodel_family: llama\n---\nGo.\n"})
        listed.ok("pin", "update")
        assert gate(listed).code == 0

    def test_a_record_shows_what_the_code_does_not_name(self, listed):
        listed.replace("evals/team.py", '"seats"', '"SEATS".lower()')
        listed.ok("eval", "run", "--record")
        listed.append("fragments/seats.md", "Go.\n").ok("pin", "update")
        assert gate(listed).code == 1

    def test_a_prompt_names_its_subagent_in_its_text(self, listed):
        listed.write({"evals/eval.yaml": "evidence: {prompts: [triage]}\n"})
        listed.append("fragments/triage.md", "Ask seats, and not spare-parts.\n").ok(
            "pin", "update"
        )
        listed.commit().append("fragments/seats.md", "Go.\n").append("fragments/spare.md", "Go.\n")
        assert gate(listed, "--json", against="HEAD").json["proofs"] == ["seats"]


class TestLostTests:
    @pytest.fixture
    def lost(self, team):
        team.append("evals/eval.yaml", "  threshold: 50%\n").ok("eval", "run", "--record")
        team.commit().append("fragments/seats.md", "Refuse seat1.\n").ok("pin", "update")
        return team

    def check(self, team):
        team.cli("eval", "run", "--record")
        return team.cli("pin", "verify", "--evidence")

    def test_it_fails_however_often_it_is_recorded(self, lost):
        for _ in range(2):
            result = self.check(lost.commit())
            assert result.code == 1
            assert "always fails what it always passed before: t.yaml#seat1" in result.out

    def test_with_the_same_prompts_only_the_pass_rate_counts(self, lost):
        lost.git("restore", ".")
        lost.replace("evals/team.py", '"Refuse all" in prompt', 'text == "seat1"')
        assert self.check(lost).code == 0

    def test_it_passes_once_the_test_does(self, lost):
        self.check(lost)
        lost.write({"fragments/seats.md": "Seat well.\n"}).ok("pin", "update")
        assert self.check(lost).code == 0

    @pytest.mark.parametrize("recorded_first", [False, True])
    def test_a_proof_of_that_change_covers_it(self, lost, recorded_first):
        if recorded_first:
            self.check(lost)
        lost.ok("prove", "--accept", "Seat 1 is gone")
        assert self.check(lost).code == 0

    def test_so_does_a_line_of_proofs(self, lost):
        lost.write({"fragments/seats.md": "Seat well.\n"}).ok("prove")
        lost.commit().append("fragments/seats.md", "Refuse seat1.\n").ok("pin", "update")
        assert self.check(lost).code == 1
        lost.ok("prove", "--accept", "Seat 1 is gone")
        assert (self.check(lost).code, gate(lost, against="HEAD").code) == (0, 0)

    def test_a_proof_of_a_later_change_does_not(self, lost):
        lost.commit().append("fragments/seats.md", "Typo.\n").ok("prove", "--accept", "A typo")
        assert self.check(lost).code == 1
