import pytest

import promptkit.evals

from evals.experiments.lab import PACKS, analyses, answering, build, question
from servers import Reply

# Wide enough for 12 tests to show `drop`, so that only the first two tests here need 150.
MARGIN = 0.4


@pytest.fixture
def lab(folder, server):
    server.answer = lambda request: "yes"
    return build(folder, tests=12)


def ablate(lab, profile=None, **options):
    return promptkit.evals.ablate(profile, root=lab.path, **{"margin": MARGIN} | options)


def verdicts(omissions):
    return {"+".join(omission.packs): omission.verdict for omission in omissions}


def either_a_or_b(packs, number):
    return bool(packs & {"a", "b"})


def test_the_planted_pack_is_kept_and_the_inert_ones_are_dropped(folder, server):
    lab = build(folder, tests=150)
    server.answer = answering(lambda packs, number: "b" in packs or number % 5 > 0)
    result = lab.ok("eval", "ablate", "main")
    assert "takes 600 trials: 4 prompts x 150 tests x 1 repeat" in result.err
    assert "warning" not in result.err
    (stored,) = analyses(lab)
    assert [(row["label"], row["verdict"], row["difference"]) for row in stored["rows"]] == [
        ("without a", "drop", 0),
        ("without b", "keep", -0.2),
        ("without c", "drop", 0),
        ("without a, c", "drop", 0),
    ]
    assert (stored["kind"], len(stored["runs"])) == ("ablate", 5)
    assert [row["role"] for row in stored["rows"]] == ["screen"] * 3 + ["joint"]
    proposal = stored["proposal"]
    assert (proposal["omitted"], proposal["row"]) == (["a", "c"], 3)
    assert proposal["saved_bytes"] == len(PACKS["a"] + PACKS["c"])
    assert sum(all(f"[{name}]" in r.system for name in PACKS) for r in server.requests) == 150

    lab.write({"profiles/main-slim.yaml": result.out[result.out.index("# Save as") :]})
    assert lab.ok("assemble", "main-slim").out == server.requests[-1].system
    assert server.requests[-1].system == "Be careful.\n" + PACKS["b"]


def test_two_packs_that_cover_for_each_other_are_not_both_dropped(folder, server):
    lab = build(folder, tests=150)
    server.answer = answering(lambda packs, number: either_a_or_b(packs, number) or number % 5 > 0)
    result = lab.ok("eval", "ablate", "main")
    assert [(row["label"], row["verdict"]) for row in analyses(lab)[0]["rows"]] == [
        *((f"without {name}", "drop") for name in PACKS),
        ("without a, b, c", "keep"),
        ("without b, c", "drop"),
    ]
    assert "Kept, as not shown to be droppable with the others: a." in result.out
    assert result.out.endswith("extends: main\nomit:\n  - b\n  - c\n")
    assert len(server.requests) == 6 * 150


def test_intervals_are_corrected_for_the_number_of_packs(lab):
    alone = promptkit.evals.compare("main", "lean", margin=0.25, root=lab.path)
    among_three = ablate(lab, margin=0.25).packs[0]
    assert (alone.verdict, among_three.verdict) == ("no-worse", "inconclusive")
    assert among_three.comparison.confidence == pytest.approx(1 - 0.05 / 3)
    assert among_three.comparison.tokens.high < 0


def test_a_small_suite_is_warned_of_before_it_costs_anything(lab, server):
    before = lab.snapshot()
    result = lab.ok("eval", "ablate", "--dry-run", "--repeat", "2", "--json")
    assert "12 tests cannot show `drop`" in result.err
    assert "at least 80 tests" in result.err
    assert (result.json["trials"], result.json["most_trials"]) == (96, 168)
    assert (lab.snapshot(), server.requests) == (before, [])

    for tests, warned in ((79, True), (80, False)):
        assert ("cannot show" in build(lab, tests).ok("eval", "ablate", "--dry-run").err) == warned


def test_folders_are_one_pack_and_required_files_stay(lab, server):
    files = ("rules/1.md", "rules/2.md", "safety/1.md", "safety/2.md")
    lab.write({f"fragments/{name}": f"{name}\n" for name in files} | {"fragments/empty.md": ""})
    lab.write({"profiles/base.yaml": "fragments: [rules, safety, empty]\nrequire: [safety/2]\n"})
    lab.write({"profiles/qa.yaml": "extends: base\nopt_in: QA\ninsert: [a]\n"})
    lab.write({"profiles/qa-slim.yaml": "extends: qa\n"})
    result = ablate(lab, "qa")
    assert verdicts(result.packs) == {"rules": "drop", "a": "drop"}
    assert result.untested == ("safety", "empty")
    assert all("safety/1.md\nsafety/2.md" in request.system for request in server.requests)

    assert result.slimmer.path == "profiles/qa-slim-2.yaml"
    lab.write({result.slimmer.path: result.slimmer.yaml}).ok("pin", "update")
    tested = result.together[0].comparison.candidate.prompt_sha256
    assert promptkit.load("qa-slim-2", root=lab.path).sha256 == result.slimmer.sha256 == tested
    with pytest.raises(promptkit.UnknownPrompt):
        promptkit.Project.open(lab.path).select("qa-slim-2")


def test_a_variant_keeps_its_body_and_settings(lab, server):
    compose = "compose:\n  omit: [c]\n"
    variant = f"---\nmodel_family: m\ntemperature: 0.5\n{compose}---\nBody.\r\n"
    lab.write({"profiles/main/small.md": variant})
    server.answer = answering(lambda packs, number: "a" in packs)
    result = ablate(lab, "main@small")
    assert verdicts(result.packs) == {"a": "keep", "b": "drop"}
    assert {request.body["temperature"] for request in server.requests} == {0.5}
    lab.replace(result.slimmer.path, compose, result.slimmer.yaml)
    saved = lab.ok("assemble", "main@small").out
    assert saved == f"Be careful.\n{PACKS['a']}Body.\r\n"
    assert saved in {request.system for request in server.requests}


@pytest.mark.parametrize(("budget", "loads"), [(12, True), (11, False)])
def test_a_prompt_over_its_budget_can_be_slimmed(lab, budget, loads):
    lab.append("profiles/main.yaml", f"max_bytes: {budget}\n")
    result = ablate(lab)
    assert any("still too large" in problem.message for problem in result.problems) != loads
    lab.write({result.slimmer.path: result.slimmer.yaml})
    assert (lab.cli("assemble", "main-slim").code == 0) == loads


def test_the_prompt_is_never_emptied(lab):
    lab.write({"profiles/loose.yaml": "fragments: [a, b, c]\n"})
    assert ablate(lab, "loose").slimmer.omitted == ("b", "c")


@pytest.mark.parametrize("profile", ["fragments: [a]", "fragments: [a, b]\nrequire: [a, b]"])
def test_nothing_to_leave_out(lab, profile):
    result = lab.write({"profiles/bare.yaml": profile}).cli("eval", "ablate", "bare")
    assert result.code == 2
    assert "bare has no pack to leave out" in result.err


def test_packs_with_the_same_bytes_get_their_own_trials(lab, server):
    lab.write({"fragments/a.md": PACKS["b"], "profiles/slim.yaml": "extends: main\nomit: [a]\n"})
    lab.ok("eval", "run", "--profile", "slim")
    result = ablate(lab, reuse=True)
    assert [omission.comparison.candidate.reused for omission in result.packs] == [12, 0, 0]


@pytest.mark.parametrize(
    ("erring", "dropped"), [({"a", "b", "c"}, []), ({"a", "c"}, ["a", "c"]), (set(), [*PACKS])]
)
def test_an_error_in_any_round_withholds_the_proposal(lab, server, erring, dropped):
    server.answer = answering(lambda p, n: Reply(status=400) if (p, n) == (erring, 0) else True)
    result = lab.cli("eval", "ablate", "--margin", "0.9", "--json")
    assert (result.code, result.json["ok"], result.json["slimmer"]) == (2, False, None)
    rows = result.json["packs"] + result.json["together"]
    assert ["+".join(row["packs"]) for row in rows if row["verdict"] == "drop"] == dropped

    server.answer = lambda request: "yes"
    assert ablate(lab, reuse=True).slimmer.omitted == ("a", "b", "c")
    assert len(server.requests) == 5 * 12 + 1


def test_tests_that_always_fail_justify_no_slimmer_prompt(lab, server):
    server.answer = lambda request: "no"
    result = lab.ok("eval", "ablate", "--margin", MARGIN)
    assert "main passed no trial" in result.err
    assert "No slimmer prompt" in result.out


def test_max_trials_is_never_passed(lab, server):
    server.answer = answering(either_a_or_b)
    refused = lab.cli("eval", "ablate", "--max-trials", "47")
    assert (refused.code, server.requests) == (2, [])
    assert "takes 48 trials, over the limit of 47" in refused.err

    cut_short = ablate(lab, max_trials=71)
    assert (len(server.requests), cut_short.slimmer.omitted) == (60, ("c",))
    assert "left some sets of packs untried" in cut_short.problems[-1].message
    assert ablate(lab, max_trials=12, reuse=True).slimmer.omitted == ("b", "c")


@pytest.mark.parametrize(("budget", "trials"), [(100, 1), (4800, 48), (5000, 50)])
def test_the_token_budget_is_for_all_rounds(lab, server, budget, trials):
    server.answer = lambda request: Reply("yes", input_tokens=95)
    result = ablate(lab, token_budget=budget, concurrency=1)
    assert (len(server.requests), result.complete, result.slimmer) == (trials, False, None)


def test_costs_that_two_tests_cannot_settle_get_a_wide_interval(folder, server):
    def decide(packs, number):
        return Reply("yes", input_tokens=10**12 if ("a" in packs) == (number == 0) else 1)

    server.answer = answering(decide)
    tokens = ablate(build(folder, tests=2)).packs[0].comparison.tokens
    assert tokens.low < -0.99 < tokens.relative < 100 < tokens.high


def test_grading_counts_against_the_token_budget_of_later_rounds(lab, server):
    lab.write({"evals/tests/t000.yaml": question(0, rubric="Is it polite?")})
    server.answer = lambda request: Reply('{"passed": true, "reason": "yes"}', input_tokens=95)
    first_round = 4 * (12 + 1)
    result = ablate(lab, token_budget=100 * first_round, concurrency=1)
    assert (len(server.requests), result.complete) == (first_round, False)


@pytest.mark.parametrize(
    "edit", [{"fragments/core.md": "Be quick.\n"}, {"evals/tests/t000.yaml": question(99)}]
)
def test_an_edit_between_rounds_is_not_mixed_in(lab, server, edit):
    server.answer = lambda request: lab.write(edit) and "yes"
    with pytest.raises(promptkit.PromptkitError, match="changed during the ablation"):
        ablate(lab, concurrency=1)
    assert len(server.requests) == 48


def test_scripted_replies_are_labelled(lab):
    lab.write({"script.yaml": "conversations: [{replies: ['yes']}]"})
    result = lab.ok("eval", "ablate", "--margin", MARGIN, "--model", "script/script.yaml")
    assert "(scripted replies, not a model's)" in result.out
    assert "# Found with scripted replies" in result.out
