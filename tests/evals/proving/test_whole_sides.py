"""A side of a comparison is the whole agent, as its revision has it."""

import contextlib

import pytest

from promptkit import evals

from evals.teams import calls, make_team


@pytest.fixture
def team(folder):
    return make_team(folder)


def compare(team, baseline="HEAD:triage", candidate="triage", **options):
    options = {"decide": True, "margin": 0.2} | options
    return evals.compare(baseline, candidate, root=team.path, **options)


@pytest.mark.parametrize("fragment", ["seats", "shared"])
def test_the_baseline_gets_its_revisions_other_prompts(team, fragment):
    result = compare(team.append(f"fragments/{fragment}.md", "Refuse seat0. Refuse seat1.\n"))
    assert (result.verdict, result.also_differ) == ("worse", ("seats",))
    assert result.baseline.failed == 0


def test_two_revisions(team):
    team.append("fragments/seats.md", "Refuse all.\n").commit().write({"fragments/seats.md": "Hi"})
    assert compare(team, "HEAD~1:triage", "HEAD:triage").verdict == "worse"


def test_sides_with_all_the_same_prompts_run_nothing(team):
    assert (compare(team).verdict, calls(team)) == ("identical", 0)


def test_a_prompt_that_the_agent_never_loads_makes_no_difference(team):
    result = compare(team.append("fragments/spare.md", "Refuse all.\n"))
    assert (result.verdict, result.spent.trials) == ("identical", 12)


@pytest.mark.parametrize("decide", [False, True])
def test_one_that_it_names_and_no_test_reaches_has_no_verdict(team, decide):
    team.append("fragments/seats.md", "Refuse all.\n")
    team.write({"evals/tests/t.csv": "id\n" + "".join(f"hello{n}\n" for n in range(20))})
    result = compare(team, decide=decide)
    assert (result.verdict, result.ok, calls(team)) == ("inconclusive", False, 40)
    assert result.unreached == "seats differs between the sides, but no trial loaded it"


def test_a_cached_text_is_no_pass(team):
    team.replace("evals/team.py", 'promptkit.load("seats").text', "seats()")
    cached = "import functools\nseats = functools.cache(lambda: promptkit.load('seats').text)\n"
    team.append("evals/team.py", cached).append("fragments/shared.md", "Go.\n")
    result = compare(team, concurrency=1)
    assert (result.verdict, result.ok) == ("inconclusive", False)


def test_a_load_outside_the_trial_is_refused(team):
    pool = "from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor()\n"
    load = 'pool.submit(promptkit.load, "seats").result()'
    team.append("evals/team.py", pool).replace("evals/team.py", 'promptkit.load("seats")', load)
    team.append("fragments/seats.md", "Refuse all.\n").ok("pin", "update")
    with contextlib.chdir(team.path):
        result = compare(team)
    assert not result.complete
    assert "seats is under test, and was loaded outside any trial" in str(result.problems)


def test_a_variant_is_chosen_by_its_sides_files(team):
    team.replace("evals/team.py", 'load("seats")', 'load("seats", model="ollama/llama3")')
    team.write({"profiles/seats/llama.md": "---\nmodel_family: llama\n---\nRefuse all.\n"})
    assert compare(team).verdict == "worse"


@pytest.mark.parametrize("name", ["triage", "seats"])
class TestVariables:
    def declare(self, team, name):
        team.append(f"fragments/{name}.md", "Today is {{ today }}.\n")
        return team.append(f"profiles/{name}.yaml", "variables: [today]\n")

    def give(self, team, name):
        team.replace("evals/team.py", f'("{name}").text', f'("{name}").render(today="Monday")')
        return team

    def undeclare(self, team, name):
        team.replace(f"profiles/{name}.yaml", "variables: [today]\n", "")
        return team.write({f"fragments/{name}.md": "Go.\n"})

    def test_a_new_one_is_no_error_for_the_baseline(self, team, name):
        assert compare(self.give(self.declare(team, name), name)).verdict == "no-worse"

    def test_but_the_code_must_give_it(self, team, name):
        team.replace("evals/team.py", f'("{name}").text', f'("{name}").render()')
        result = compare(self.declare(team, name), values={"today": "Monday"})
        assert "needs a value for 'today'" in result.problems[-1].message

    def test_a_dropped_one_takes_the_runs_value(self, team, name):
        team.replace("evals/team.py", f'("{name}").text', f'("{name}").render()')
        self.undeclare(self.declare(team, name).commit(), name)
        assert not compare(team).complete
        assert compare(team, values={"today": "Monday"}).verdict == "no-worse"

    def test_a_value_that_the_code_still_gives_is_named(self, team, name):
        self.undeclare(self.give(self.declare(team, name), name).commit(), name)
        result = compare(team)
        assert result.verdict == "no-worse"
        assert any("no longer declares it" in problem.message for problem in result.problems)


def test_a_pack_that_only_the_candidate_can_leave_out(team):
    team.write({"profiles/seats.yaml": "fragments: [seats, spare]\n"}).commit()
    team.append("profiles/seats.yaml", "optional: [spare]\n").append("fragments/seats.md", "Go.\n")
    team.replace("evals/team.py", '("seats")', '("seats").without("spare")')
    assert compare(team).verdict == "no-worse"


def test_a_trial_of_a_proof_that_skipped_its_prompt_serves_no_run(team):
    team.append("fragments/spare.md", "More.\n").cli("prove")
    assert not evals.run("spare", root=team.path, reuse=True).ok
