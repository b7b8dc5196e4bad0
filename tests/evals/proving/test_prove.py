"""`promptkit prove`: its verdicts, what it writes, and that a verdict stands."""

import json
from xml.etree import ElementTree

import pytest

import promptkit
from promptkit import PromptkitError, evals
from promptkit.evals.experiments.reach import NEVER_PASSED

from evals.running import after_each_trial
from evals.teams import calls, gate, make_team, prove
from servers import Reply, call


@pytest.fixture
def team(folder):
    return make_team(folder)


def pins(team):
    return {name: data for name, (data, _) in team.snapshot().items() if name.startswith("pins/")}


def reason(team, *options):
    (prompt,) = team.cli("prove", "--json", *options).json["prompts"]
    return prompt["verdict"], prompt["reason"]


class TestVerdicts:
    def test_with_no_change_nothing_runs_and_no_model_is_needed(self, project):
        before = project.commit().snapshot()
        result = project.ok("prove", "--json").json
        assert (result["ok"], result["trials"], result["cost"]) == (True, 0, 0)
        assert result["prompts"] == []
        assert project.snapshot() == before

    def test_one_comparison_proves_every_prompt_that_the_agent_loads(self, team):
        team.append("fragments/shared.md", "Be brief.\n")
        result = evals.prove(root=team.path)
        assert [(p.name, p.verdict) for p in result.prompts] == [
            ("seats", "no-worse"),
            ("triage", "no-worse"),
        ]
        assert result.trials == calls(team) == 36
        # Three rounds, in which each side reads its triage six times and its seats three.
        assert result.spent.tokens == 3 * (6 * (18 + 28) + 3 * (17 + 27) + 12 * 10)
        assert result.cost == result.spent.tokens / 1000
        assert promptkit.load("seats", root=team.path).text == "Be polite.\nBe brief.\nSeat.\n"
        assert gate(team, "--evidence").code == 0

    def test_harm_to_the_second_prompt_alone_is_worse(self, team):
        before = pins(team.append("fragments/seats.md", "Refuse all.\n"))
        result = team.cli("prove")
        assert result.code == 1
        assert "seats: worse" in result.out
        assert pins(team) == before
        *_, flipped = result.out.splitlines()
        assert flipped.startswith("t.yaml#seat2")
        assert "failed" in team.ok(*flipped.partition("promptkit ")[2].split()).out

    def test_a_test_that_is_broken_outright_is_worse_whatever_the_mean(self, team):
        team.append("evals/tests/t.csv", "".join(f"hi{n}\n" for n in range(30))).commit()
        team.append("fragments/triage.md", "Refuse hi7.\n")
        (proof,) = evals.prove(root=team.path).prompts
        contrast = proof.results[0].contrast
        assert (proof.verdict, contrast.broken) == ("worse", ("t.yaml#hi7",))
        assert contrast.low > -0.2

    def test_it_stops_as_soon_as_it_cannot_pass(self, team):
        assert prove(team.append("fragments/triage.md", "Refuse all.\n"))[0] == 1
        assert calls(team) == 24
        # One test of twenty is a loss of exactly the margin, which the mean never settles.
        team.append("evals/tests/t.csv", "".join(f"hi{n}\n" for n in range(14)))
        team.write({"fragments/triage.md": "Refuse hi7.\n"})
        result = evals.prove(root=team.path, margin=0.05)
        assert (result.prompts[0].verdict, result.trials) == ("worse", 200)

    def test_by_default_it_allows_twice_the_trials_of_a_comparison(self, team):
        team.append("fragments/triage.md", "Go.\n")
        assert evals.prove(root=team.path, dry_run=True).trials == 5_000

    def test_a_mended_prompt_is_better(self, team):
        team.append("fragments/triage.md", "Refuse all.\n").ok("pin", "update")
        team.commit().write({"fragments/triage.md": "Route well.\n"})
        assert prove(team) == (0, {"triage": "better"})

    def test_a_baseline_that_passes_nothing_proves_nothing(self, team):
        team.append("fragments/triage.md", "Refuse all.\n").ok("pin", "update")
        team.commit().append("fragments/triage.md", "More.\n")
        assert reason(team) == ("inconclusive", NEVER_PASSED)

    def test_nor_do_the_passes_of_tests_that_never_load_the_prompt(self, team):
        team.append("fragments/seats.md", "Refuse all.\n").ok("pin", "update")
        team.commit().append("fragments/seats.md", "More.\n")
        assert reason(team) == ("inconclusive", NEVER_PASSED)

    def test_one_prompt_that_does_not_pass_holds_back_every_pin(self, team):
        team.append("fragments/triage.md", "Be brief.\n").append("fragments/spare.md", "More.\n")
        before = pins(team)
        assert prove(team) == (1, {"spare": "untested", "triage": "no-worse"})
        assert pins(team) == before
        assert prove(team, "triage") == (0, {"triage": "no-worse"})
        assert [d["prompt"] for d in team.cli("pin", "verify", "--json").json["drift"]] == ["spare"]

    def test_the_policys_suite_is_what_runs(self, team):
        files = {
            "evals/suites/core-tests.json": '{"tests": ["t.yaml"]}',
            "evals/tests/other.yaml": "prompt: other\nanswer: 'yes'\n",
        }
        team.write(files).commit().append("fragments/triage.md", "Refuse other.\n")
        assert prove(team) == (0, {"triage": "no-worse"})

    def test_a_branch_is_judged_against_its_merge_base(self, team):
        team.git("switch", "-qc", "work")
        team.append("fragments/triage.md", "Be brief.\n").commit().git("switch", "-q", "main")
        team.append("fragments/spare.md", "More.\n").ok("pin", "update")
        team.commit().git("switch", "-q", "work")
        assert prove(team, "--against", "main") == (0, {"triage": "no-worse"})
        assert gate(team).code == 0

    def test_an_edit_that_is_committed_already_is_not_pinned_unproved(self, team):
        before = pins(team.append("fragments/triage.md", "Refuse all.\n").commit())
        result = team.cli("prove")
        assert (result.code, pins(team)) == (2, before)
        assert "HEAD has an edit of triage already" in result.err

    def test_a_rename_and_a_removal_need_no_trial(self, team):
        (team / "profiles/spare.yaml").rename(team / "profiles/idle.yaml")
        assert (prove(team), calls(team), gate(team).code) == ((0, {}), 0, 0)
        (team / "profiles/idle.yaml").unlink()
        assert (prove(team), gate(team).code) == ((0, {}), 0)


class TestUntested:
    def test_a_project_without_tests(self, project):
        project.commit().append("fragments/packs/guard.md", "More.\n")
        assert reason(project) == ("untested", "it has no test, and no trial loaded it")

    def test_a_prompt_that_no_trial_loads_is_given_up_after_one_round(self, team):
        team.append("fragments/spare.md", "More.\n")
        assert reason(team) == ("untested", "no trial loaded it")
        assert calls(team) == 24  # As a subagent of triage, and then as the prompt under test.
        assert (prove(team), calls(team)) == ((1, {"spare": "untested"}), 24)

    def test_a_subagent_that_no_test_reaches_is_not_run_in_its_agents_place(self, team):
        team.replace("evals/team.py", 'promptkit.load("triage")', "chat.prompt")
        team.write({"evals/tests/t.csv": "id\nhello0\nhello1\n"})
        assert reason(team.append("fragments/seats.md", "Go.\n")) == (
            "untested",
            "no trial loaded it",
        )

    def test_a_text_that_the_agent_caches(self, team):
        team.replace("evals/team.py", 'promptkit.load("seats").text', "seats()")
        cached = "import functools\nseats = functools.cache(lambda: promptkit.load('seats').text)\n"
        team.append("evals/team.py", cached).commit()
        team.append("fragments/seats.md", "Refuse all.\n").append("fragments/triage.md", "Go.\n")
        for at_once in (1, 4):
            code, verdicts = prove(team, "--concurrency", at_once, "--margin", 0.2 + at_once / 100)
            assert (code, verdicts["seats"]) == (1, "untested")

    def test_a_text_that_is_read_at_import_is_refused(self, team):
        team.replace("evals/team.py", 'promptkit.load("seats").text', "SEATS")
        team.append("evals/team.py", "SEATS = promptkit.load('seats').text\n").commit()
        result = team.append("fragments/seats.md", "Refuse all.\n").cli("prove")
        assert result.code == 2
        assert "seats differs between the sides, and was read at import" in result.err

    def test_a_pack_that_every_trial_leaves_out(self, team):
        profile = "fragments: [shared, seats, spare]\noptional: [spare]\n"
        (team / "profiles/spare.yaml").unlink()
        team.replace("evals/team.py", '("seats")', '("seats").without("spare")')
        team.write({"profiles/seats.yaml": profile}).ok("pin", "update")
        team.commit().append("fragments/spare.md", "Refuse all.\n")
        team.append("fragments/seats.md", "Be brief.\n")
        assert reason(team) == ("untested", "every trial left out the changed pack spare")

    @pytest.mark.parametrize("name", ["triage", "seats"])
    def test_a_setting_that_is_not_applied_beside_a_text_that_is(self, team, name):
        team.write({"fragments/head.md": "---\ntemperature: 2\n---\n"})
        team.append(f"profiles/{name}.yaml", "header: head\n")
        verdict, why = reason(team.append(f"fragments/{name}.md", "Be brief.\n"))
        assert verdict == "untested"
        assert why.startswith("its change of `temperature` was not applied")

    def test_a_description_alone(self, team):
        team.write({"fragments/head.md": "---\ndescription: Routes\n---\n"})
        verdict, why = reason(team.append("profiles/triage.yaml", "header: head\n"))
        assert (verdict, "description" in why) == ("untested", True)


class TestNewPrompts:
    @pytest.fixture
    def grown(self, team):
        team.replace("evals/team.py", 'load("seats")', 'load("meals")')
        return team.write({"profiles/meals.yaml": "fragments: [meals]\n"})

    def test_it_must_reach_the_pass_rate_and_has_no_baseline(self, grown):
        grown.write({"fragments/meals.md": "Refuse seat1.\n"})
        assert (prove(grown), calls(grown)) == ((1, {"meals": "failing"}), 6)
        assert (prove(grown), calls(grown)) == ((1, {"meals": "failing"}), 6)
        assert "Failed: t.yaml#seat1." in grown.cli("prove").out
        grown.append("evals/eval.yaml", "  threshold: 80%\n")
        assert (prove(grown), calls(grown), gate(grown).code) == ((0, {"meals": "passing"}), 6, 0)
        grown.replace("evals/eval.yaml", "80%", "90%")
        assert "it passed 83.3% in its proof, and needs 90.0%" in gate(grown).out

    def test_beside_a_changed_one_both_sides_get_it(self, grown):
        grown.write({"fragments/meals.md": "Feed.\n"}).append("fragments/triage.md", "Go.\n")
        assert prove(grown) == (0, {"meals": "passing", "triage": "no-worse"})
        assert (calls(grown), gate(grown).code) == (36, 0)

    def test_one_that_is_never_loaded(self, team):
        team.write({"profiles/meals.yaml": "fragments: [triage]\n"})
        assert prove(team) == (1, {"meals": "untested"})
        assert team.ok("eval", "report", "--json").json["results"] == []

    def test_a_project_that_the_base_lacks(self, team):
        team.git("switch", "-q", "--orphan", "empty")
        team.git("commit", "-q", "--allow-empty", "-m", "Start")
        team.git("checkout", "main", "--", ".")
        assert prove(team) == (1, {"seats": "passing", "spare": "untested", "triage": "passing"})


class TestAVerdictStands:
    @pytest.mark.parametrize("again", [(), ("--timeout", 9000), ("--reuse",), ("--max-trials", 1)])
    def test_worse_calls_nothing_again(self, team, again):
        team.append("fragments/seats.md", "Refuse all.\n")
        first, played = prove(team), calls(team)
        assert (prove(team, *again), calls(team)) == (first, played)

    def test_after_another_edit_and_back(self, team):
        prove(team.write({"fragments/seats.md": "Refuse all.\n"}))
        prove(team.write({"fragments/seats.md": "Refuse all!\n"}))
        played = calls(team.write({"fragments/seats.md": "Refuse all.\n"}))
        assert (prove(team), calls(team)) == ((1, {"seats": "worse"}), played)

    def test_a_pass_stands_in_a_clone_without_the_store(self, team):
        first, played = prove(team.append("fragments/seats.md", "Go.\n")), calls(team)
        team.git("clean", "-qfdX")
        before = pins(team)
        assert (prove(team), calls(team), pins(team)) == (first, played, before)

    @pytest.mark.parametrize("other", [("--model", "local/n"), ("--margin", 0.15)])
    def test_another_model_or_margin_is_another_question(self, team, other):
        prove(team.append("fragments/seats.md", "Go.\n"))
        played = calls(team)
        assert prove(team, *other) == (0, {"seats": "no-worse"})
        assert calls(team) >= 2 * played

    @pytest.mark.parametrize(
        ("limit", "code"),
        [(("--max-trials", 12), 1), (("--token-budget", 450), 2), (("--max-cost", 0.45), 2)],
    )
    def test_an_unfinished_one_resumes(self, team, limit, code):
        team.append("fragments/seats.md", "Go.\n")
        assert prove(team, *limit) == (code, {"seats": "inconclusive"})
        assert gate(team).code == 1
        assert (prove(team), calls(team)) == ((0, {"seats": "no-worse"}), 36)


class TestAccepting:
    def test_it_calls_nothing_and_is_bound_to_the_bytes(self, team):
        team.append("fragments/seats.md", "Typo.\n")
        assert prove(team, "--accept", "A typo") == (0, {"seats": "accepted"})
        assert json.loads(team.read("pins/proofs/seats.json"))["reason"] == "A typo"
        assert (prove(team), gate(team).code, calls(team)) == ((0, {"seats": "accepted"}), 0, 0)
        team.append("evals/tests/t.csv", "hello9\n")
        assert gate(team).code == 0
        team.append("fragments/seats.md", "Refuse all.\n").ok("pin", "update")
        assert (gate(team).code, prove(team)) == (1, (1, {"seats": "worse"}))

    def test_the_reason_stands_at_the_top_beside_the_verdict_that_it_overrides(self, team):
        prove(team.append("fragments/seats.md", "Refuse all.\n"))
        team.append("evals/tests/t.csv", "hello9\n")
        out = team.ok("prove", "--accept", "No <b>seats</b> `now`", "--markdown", "pr.md").out
        assert out.startswith("Accepted without proof (seats, over the verdict worse): No <b>")
        assert team.read("pr.md").splitlines()[2] == (
            "**Accepted without proof (`seats`, over the verdict worse): "
            "`` No <b>seats</b> `now` ``**"
        )

    def test_what_was_proved_stays_proved(self, team):
        prove(team.append("fragments/triage.md", "Go.\n").append("fragments/spare.md", "More.\n"))
        assert prove(team, "--accept", "Unused") == (0, {"spare": "accepted", "triage": "no-worse"})

    def test_naming_the_prompt_tests_it_after_all(self, team):
        team.append("fragments/seats.md", "Go.\n").ok("prove", "--accept", "Later")
        assert prove(team, "seats") == prove(team) == (0, {"seats": "no-worse"})

    def test_it_needs_a_reason(self, team):
        assert team.append("fragments/seats.md", "Go.\n").cli("prove", "--accept", " ").code == 2


class TestRefusals:
    def test_errors_exit_2_and_move_nothing(self, team):
        team.replace("evals/team.py", "chat.model and", "1 / 0 and")
        before = pins(team.append("fragments/seats.md", "Go.\n"))
        assert (prove(team), pins(team)) == ((2, {"seats": "inconclusive"}), before)

    def test_an_edit_during_the_trials_is_not_pinned(self, team):
        before = pins(team.append("fragments/seats.md", "Go.\n"))
        edit = after_each_trial(lambda _: team.write({"fragments/seats.md": "Refuse all.\n"}))
        with pytest.raises(PromptkitError, match="seats changed while it was being proved"):
            evals.prove(root=team.path, observer=edit)
        assert pins(team) == before

    def test_a_hand_edit_of_an_export_is_refused_before_any_trial(self, team):
        team.append("profiles/seats.yaml", "exports: [{path: SEATS.md}]\n").ok("pin", "update")
        result = team.commit().append("SEATS.md", "Refuse all.\n").cli("prove")
        assert (result.code, "absorb" in result.err, calls(team)) == (1, True, 0)

    def test_scripted_replies_prove_nothing(self, example):
        example.commit().append("fragments/core.md", "More.\n")
        result = example.cli("prove", "--model", "script/evals/script.yaml")
        assert (result.code, "scripted replies" in result.err) == (2, True)

    def test_a_cost_limit_needs_a_price(self, team):
        team.append("fragments/seats.md", "Go.\n")
        result = team.cli("prove", "--model", "local/n", "--max-cost", 1)
        assert (result.code, "price of local/n" in result.err, calls(team)) == (2, True, 0)

    def test_tests_cannot_be_chosen(self, team):
        assert team.cli("prove", "--pattern", "t.yaml").code == 2
        with pytest.raises(PromptkitError, match="a proof takes no pattern"):
            evals.prove(root=team.path, pattern="t.yaml")

    def test_a_dry_run_calls_and_writes_nothing(self, team):
        before = team.append("fragments/triage.md", "Go.\n").snapshot()
        plan = team.ok("prove", "--dry-run", "--json", "--max-trials", 120).json
        assert (plan["trials"], plan["agents"], plan["cost"]) == (120, ["triage"], 0.54)
        assert (calls(team), team.snapshot()) == (0, before)


class TestReports:
    def test_the_summary(self, team):
        team.append("fragments/shared.md", "Refuse seat1.\n")
        team.replace("evals/tests/t.csv", "hello2\n", "")
        team.write({"evals/tests/t.yaml": "# A comment.\n" + team.read("evals/tests/t.yaml")})
        team.cli("prove", "--margin", 0.1, "--markdown", "pr.md", "--junit", "pr.xml")
        summary = team.read("pr.md")
        for line in (
            "### Prompt changes: not proved",
            "1 test removed since `HEAD`: `t.yaml#hello2`.",
            "The margin was 10 points; the policy's is 20.",
            "#### `seats`: worse",
            "-20.0 points [90%: ",
            "Tokens a trial: 38 -> 61 (+58.6%). Cost a trial: $0.038 -> $0.061 (+58.6%).",
            "| `t.yaml#seat1` |",
            "Only 3 of those tests reached the change.",
            "The same trials had the changes of `triage`.",
        ):
            assert line in summary
        assert (summary.count("+Refuse seat1."), "edited" in summary) == (1, False)
        failures = ElementTree.parse(team / "pr.xml").findall(".//testcase[failure]")
        assert [case.get("name") for case in failures] == ["seats", "triage", "t.yaml#seat1"]

    def test_one_test_is_enough_for_the_change_in_cost(self, team):
        team.write({"evals/tests/t.csv": "id\nhello\n"}).append(
            "fragments/triage.md", "Be brief.\n"
        )
        assert "Cost a trial: $0.028 -> $0.038 (+35.7%)." in team.ok("prove").out

    def test_it_names_what_needs_no_proof_and_may_still_matter(self, team):
        (team / "profiles/spare.yaml").unlink()
        out = team.append("profiles/seats.yaml", "recommended_models: [local/n]\n").ok("prove").out
        assert "Removed, renamed or unpinned, which no trial tests: spare." in out
        assert "seats is chosen differently, which no trial tests: recommended_models" in out

    def test_the_dashboard_knows_what_was_just_approved(self, team):
        team.append("fragments/seats.md", "Typo.\n").ok("prove", "--accept", "A typo")
        assert '"in_pins":true' in team.read("evals/results/index.html")

    def test_it_names_tests_and_settings_that_were_edited(self, team):
        team.replace("evals/tests/t.yaml", "answer: 'yes'", "answer: {matches: '.'}")
        team.replace("evals/eval.yaml", "20%", "30%")
        out = team.append("fragments/seats.md", "Refuse all.\n").ok("prove").out
        assert "6 tests edited since HEAD: t.yaml#hello0," in out
        assert "evals/eval.yaml was edited too." in out


class TestDelegation:
    @pytest.fixture
    def office(self, project, server):
        def answer(request):
            if request.said == ["delegate"] and not request.results:
                return call("task", subagent_type="qa", prompt="check", description="Check")
            return Reply("no" if "Refuse" in request.system or "no" in request.results else "yes")

        server.answer = answer
        files = {
            "fragments/qa.md": "Check.\n",
            "profiles/qa.yaml": "fragments: [qa]\n",
            "evals/eval.yaml": "model: openai/m\nevidence: {margin: 0.3}\n",
            **{f"evals/tests/{n}.yaml": "prompt: delegate\nanswer: 'yes'\n" for n in "ab"},
        }
        project.write(files).ok("pin", "update")
        return project.commit()

    def test_a_subagent_is_judged_through_the_agent_that_calls_it(self, office):
        (proof,) = evals.prove(root=office.append("fragments/qa.md", "Refuse.\n").path).prompts
        assert (proof.verdict, [each.agent for each in proof.results]) == ("worse", ["builder"])

    def test_a_prompt_that_no_agent_calls_runs_the_tests_itself(self, office):
        office.replace("evals/tests/a.yaml", "delegate", "hi")
        office.replace("evals/tests/b.yaml", "delegate", "ho")
        (proof,) = evals.prove(root=office.append("fragments/qa.md", "Go.\n").path).prompts
        assert (proof.verdict, [each.agent for each in proof.results]) == ("no-worse", ["qa"])
        assert proof.reason.startswith("no agent loaded it, so it ran by itself")

    def test_an_agent_with_tests_of_its_own_troubles_no_other(self, office, server):
        office.write({"evals/tests/c.yaml": "agent: qa\nprompt: hi\nanswer: 'yes'\n"})
        assert prove(office.append("fragments/qa.md", "Go.\n")) == (0, {"qa": "no-worse"})
        assert not any("careful" in request.system for request in server.requests)

    def test_but_each_agent_that_is_known_to_call_it(self, office):
        office.write({"evals/tests/c.yaml": "agent: qa\nprompt: hi\nanswer: 'yes'\n"})
        office.ok("eval", "run", "--record")
        (proof,) = evals.prove(root=office.append("fragments/qa.md", "Go.\n").path).prompts
        assert [each.agent for each in proof.results] == ["qa", "builder"]

    def test_one_limit_holds_for_all_agents(self, office):
        office.write({"evals/tests/c.yaml": "agent: qa\nprompt: hi\nanswer: 'yes'\n"})
        office.append("fragments/qa.md", "Go.\n").append("fragments/core.md", "Go.\n")
        result = evals.prove(root=office.path, max_trials=34)
        assert (result.trials, result.ok, result.complete) == (30, False, True)
        assert [proof.verdict for proof in result.prompts] == ["no-worse", "inconclusive"]
