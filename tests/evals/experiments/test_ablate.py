"""`eval ablate`: what it may spend, and which packs it leaves out."""

import pytest

import promptkit.evals

from evals.experiments.lab import PACKS, analyses, answering, build, question
from servers import OUTAGE, Reply

MARGIN = 0.6
"""A screen then has 3 blocks of 12 trials."""


@pytest.fixture
def lab(folder, server):
    server.answer = lambda request: "yes"
    return build(folder, tests=3)


def ablate(lab, profile=None, **options):
    options = {"margin": MARGIN, "decide": True} | options
    return promptkit.evals.ablate(profile, root=lab.path, **options)


def hints(result):
    return {hint.pack: hint.verdict for hint in result.hints}


@pytest.mark.parametrize(("tests", "repeat", "spent"), [(2, 1, 0), (7, 1, 24), (4, 3, 48)])
def test_unasked_it_spends_at_most_one_run_of_the_tests_for_each_pack_and_the_whole(
    lab, server, tests, repeat, spent
):
    (lab / "evals/tests/t002.yaml").unlink()
    build(lab, tests).append("evals/eval.yaml", f"repeat: {repeat}\n")
    limit = (len(PACKS) + 1) * tests * repeat
    assert lab.ok("eval", "ablate", "--dry-run", "--json").json["most_trials"] == limit
    result = promptkit.evals.ablate(root=lab.path)
    assert len(server.requests) == spent <= limit
    assert (result.stopped, result.undecided, result.slimmer) == ("max-trials", (*PACKS,), None)


def test_it_says_what_it_could_not_decide_and_decide_goes_on_from_there(lab, server):
    server.answer = answering(lambda packs, number: "b" in packs)
    first = lab.ok("eval", "ablate", "--margin", MARGIN, "--repeat", 2)
    assert "too few for a result. --decide allows 2,572" in first.err
    assert first.out.splitlines()[-2:] == [
        "Stopped at the default limit on trials. To go on from here, add --decide.",
        "No slimmer prompt yet: it is not decided whether a, b, c can go.",
    ]
    assert "the screen has run only 24 of its 36 trials" in first.err
    assert [row["verdict"] for row in analyses(lab)[0]["rows"]] == ["spare", "suspect", "spare"]

    result = ablate(lab)
    assert (result.slimmer.omitted, result.undecided, result.problems) == (("a", "c"), (), ())
    assert len(server.requests) == 36 + 6 * result.together[0].comparison.rounds


@pytest.mark.parametrize(("limit", "spent"), [(3, 0), (30, 24)])
def test_without_decide_a_small_limit_screens_as_far_as_it_goes(lab, server, limit, spent):
    out = lab.ok("eval", "ablate", "--margin", MARGIN, "--max-trials", limit).out
    assert (len(server.requests), out.startswith("Nothing was run.")) == (spent, not spent)


def test_a_limit_that_is_enough_needs_no_decide(lab):
    assert ablate(lab, decide=False, repeat=5).slimmer.omitted == ("a", "b", "c")


def test_repeated_calls_get_past_an_outage_in_part_of_a_screen(lab, server):
    server.answer = lambda request: OUTAGE
    assert lab.cli("eval", "ablate", "--margin", MARGIN).code == 2
    server.answer = lambda request: "yes"
    assert any(ablate(lab, decide=False).slimmer for _ in range(8))


@pytest.mark.parametrize("limit", [["--decide"], ["--max-trials", 100]])
def test_repeat_is_refused_where_it_would_do_nothing(lab, server, limit):
    result = lab.cli("eval", "ablate", "--repeat", 2, *limit)
    assert (result.code, "takes no --repeat" in result.err, server.requests) == (2, True, [])


def test_a_dry_run_writes_and_calls_nothing(lab, server):
    before = lab.snapshot()
    plan = ablate(lab, dry_run=True)
    assert (plan.packs, plan.screen_trials, plan.trials) == ((*PACKS,), 36, 2572)
    assert (lab.snapshot(), server.requests) == (before, [])


def test_folders_are_one_pack_and_required_files_stay(lab, server):
    files = ("rules/1.md", "rules/2.md", "safety/1.md", "safety/2.md")
    lab.write({f"fragments/{name}": f"{name}\n" for name in files} | {"fragments/empty.md": ""})
    lab.write({"profiles/base.yaml": "fragments: [rules, safety, empty]\nrequire: [safety/2]\n"})
    lab.write({"profiles/qa.yaml": "extends: base\nopt_in: QA\ninsert: [a]\n"})
    lab.write({"profiles/qa-slim.yaml": "extends: qa\n"})
    result = ablate(lab, "qa")
    assert hints(result) == {"rules": "spare", "a": "spare"}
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
    assert hints(result) == {"a": "suspect", "b": "spare"}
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


@pytest.mark.parametrize("profile", ["fragments: [a]", "fragments: [a, b]\nrequire: [a, b]"])
def test_nothing_to_leave_out(lab, profile):
    result = lab.write({"profiles/bare.yaml": profile}).cli("eval", "ablate", "bare")
    assert result.code == 2
    assert "bare has no pack to leave out" in result.err


def test_tests_that_always_fail_justify_no_slimmer_prompt(lab, server):
    server.answer = lambda request: "no"
    result = lab.ok("eval", "ablate", "--margin", MARGIN)
    assert "main passed no trial" in result.err
    assert "No slimmer prompt" in result.out


@pytest.mark.parametrize(
    "edit", [{"fragments/core.md": "Be quick.\n"}, {"evals/tests/t000.yaml": question(99)}]
)
def test_an_edit_between_rounds_is_not_mixed_in(lab, server, edit):
    server.answer = lambda request: lab.write(edit) and "yes"
    with pytest.raises(promptkit.PromptkitError, match="changed during the ablation"):
        ablate(lab, concurrency=1)
    assert len(server.requests) == 36


def test_scripted_replies_are_labelled(lab):
    lab.write({"script.yaml": "conversations: [{replies: ['yes']}]"})
    result = lab.ok(
        "eval", "ablate", "--decide", "--margin", MARGIN, "--model", "script/script.yaml"
    )
    assert "(scripted replies, not a model's)" in result.out
    assert "# Found with scripted replies" in result.out


@pytest.mark.parametrize(("budget", "trials"), [(100, 1), (3600, 36), (3800, 38)])
def test_the_token_budget_is_for_all_stages(lab, server, budget, trials):
    server.answer = lambda request: Reply("yes", input_tokens=95)
    result = ablate(lab, token_budget=budget, concurrency=1)
    assert (len(server.requests), result.complete, result.slimmer) == (trials, False, None)


def test_a_pack_with_half_a_jinja_block_is_never_left_out(lab):
    lab.append("profiles/main.yaml", "jinja: true\n").append("fragments/a.md", "{% if true %}")
    result = ablate(lab.append("fragments/c.md", "{% endif %}"))
    assert (result.untested, result.slimmer.omitted) == (("core", "a", "c"), ("b",))
