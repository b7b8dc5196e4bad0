"""`eval ablate --decide`. The server's screens are cut to 4 blocks, or 48 trials."""

import asyncio
import itertools
import json

import numpy as np
import pytest
from benchmarks import rounds as simulation

import promptkit.evals
from promptkit.evals.experiments import screening
from promptkit.evals.harness.builtin import BuiltinHarness

from evals.experiments.lab import PACKS, analyses, answering, build
from servers import OUTAGE

MARGIN = 0.3
DECIDE = ("eval", "ablate", "--decide", "--margin", MARGIN)


@pytest.fixture
def lab(folder, server, monkeypatch):
    monkeypatch.setattr(screening, "BLOCKS", 16)  # which is 4 at this margin
    server.answer = answering(lambda packs, number: "b" in packs)
    return build(folder, tests=4)


def ablate(lab, profile=None, **options):
    return promptkit.evals.ablate(profile, root=lab.path, margin=MARGIN, decide=True, **options)


@pytest.mark.parametrize(("packs", "prompts"), [(3, 12), (10, 12), (12, 20), (30, 32), (100, 104)])
def test_the_design_is_balanced_for_every_pair_of_packs(packs, prompts):
    rows = screening.design(packs)
    assert (len(rows), rows[0]) == (prompts, [])
    for pair in itertools.combinations(range(min(packs, 30)), 2):
        assert sum(set(pair) <= set(row) for row in rows) == prompts / 4


@pytest.mark.parametrize(("margin", "trials"), [(0, 432), (0.15, 432), (0.2, 252), (0.9, 24)])
def test_a_wide_margin_takes_a_smaller_screen(margin, trials):
    assert screening.screen_size(3, margin) == trials


@pytest.mark.parametrize("packs", [10, 30])
@pytest.mark.parametrize("kind", ["broken", "redundant"])
def test_the_search_finds_two_packs_among_many(packs, kind):
    rng = np.random.default_rng(0)
    suites = simulation.mostly(rng, (40, 22))
    safe, unsafe, dropped, _ = asyncio.run(simulation.ablations(rng, suites, packs, kind))
    assert (safe >= 0.9, unsafe, dropped >= 0.7 * (packs - 3)) == (True, 0, True)


def test_a_small_suite_gets_a_proposal_that_fresh_trials_confirm(lab, server, monkeypatch):
    opened, enter = [], BuiltinHarness.__aenter__
    monkeypatch.setattr(BuiltinHarness, "__aenter__", lambda self: opened.append(1) or enter(self))
    result = lab.ok(*DECIDE)
    assert "Screening 3 packs takes up to 48 trials of 8 prompts" in result.err
    assert "at most 2,596 new trials" in result.err
    assert result.out.startswith("These tests can do without a, c.\n")
    assert "Without a, c:\n  no-worse on these 4 tests" in result.out
    (stored,) = analyses(lab)
    assert [(row["role"], row["verdict"], row["ok"]) for row in stored["rows"]] == [
        ("screen", "spare", False),
        ("screen", "suspect", False),
        ("screen", "spare", False),
        ("joint", "drop", True),
    ]
    assert (stored["rows"][1]["difference"], stored["proposal"]["row"], opened) == (-1, 3, [1])
    assert len(server.requests) == 48 + 8 * stored["rows"][3]["sequential"]["rounds"]

    lab.write({"profiles/main-slim.yaml": result.out[result.out.index("# Save as") :]})
    assert lab.ok("assemble", "main-slim").out == "Be careful.\n" + PACKS["b"]
    before = len(server.requests)
    again = lab.ok(*DECIDE, "--reuse", "--json").json
    assert (again["slimmer"]["omitted"], len(server.requests)) == (["a", "c"], before)


def test_a_hint_never_reaches_past_a_total_loss(lab, server):
    server.answer = answering(lambda packs, n: "b" in packs and (n, packs) != (1, {"b"}))
    hint = ablate(lab).hints[1]
    assert hint.low == -1 < hint.difference


def test_a_pack_that_one_unscreened_test_needs_is_found_by_the_second_screen(lab, server):
    build(lab, tests=12)
    screened = set()

    def decide(packs, number):
        if len(server.requests) <= 48:
            screened.add(number)
            return True
        return "c" in packs or number != min(set(range(12)) - screened)

    server.answer = answering(decide)
    result = ablate(lab)
    first, second = result.together
    assert (first.verdict, len(first.comparison.broken)) == ("keep", 1)
    assert (second.comparison.confidence, result.slimmer.omitted) == (0.98, ("a", "b"))


def test_no_stored_trial_serves_two_confirmations(lab, server):
    promptkit.evals.run(root=lab.path, repeat=6)
    screened_again = []

    def decide(packs, number):
        """Only the first confirmation, which is of no packs at all, sees a loss."""
        if len(server.requests) <= 24 + 48:
            return True
        screened_again.append(0 < len(packs) < 3)
        return bool(packs) or any(screened_again)

    server.answer = answering(decide)
    first, second = ablate(lab, reuse=True, concurrency=1).together
    assert first.comparison.stored.trials + second.comparison.stored.trials == 24


def test_the_cap_gives_no_proposal_and_the_same_command_resumes(lab, server):
    assert "the first step takes 48 trials" in lab.cli(*DECIDE, "--max-trials", 47).err
    capped = lab.ok(*DECIDE, "--max-trials", 61)
    assert capped.out.count("Stopped at --max-trials") == 1
    assert ("No slimmer prompt" in capped.out, len(server.requests)) == (True, 56)
    result = ablate(lab)
    assert result.slimmer.omitted == ("a", "c")
    assert len(server.requests) == 48 + 8 * result.together[0].comparison.rounds


def test_a_pack_whose_absence_causes_errors_is_kept(lab, server):
    server.answer = answering(lambda packs, number: "a" in packs or OUTAGE)
    assert ablate(lab).slimmer.omitted == ("b", "c")


@pytest.mark.parametrize("healthy", [0, 48])
def test_an_outage_gives_no_proposal_until_it_is_over(lab, server, healthy):
    working = server.answer
    server.answer = lambda request: working(request) if len(server.requests) <= healthy else OUTAGE
    result = lab.cli(*DECIDE, "--concurrency", 1)
    assert (result.code, result.out.count("Stopped by trials that erred")) == (2, 1)
    server.answer = working
    assert ablate(lab).slimmer.omitted == ("a", "c")


def test_the_prompt_is_never_emptied(lab, server):
    server.answer = lambda request: "yes"
    lab.write({"profiles/loose.yaml": "fragments: [a, b]\n"})
    assert len(ablate(lab, "loose").slimmer.omitted) == 1
    assert all(request.system for request in server.requests)


def test_two_packs_that_both_matter_do_not_hide_a_third_that_does_not(lab, server):
    server.answer = answering(lambda packs, number: packs >= {"a", "b"})
    assert ablate(lab).slimmer.omitted == ("c",)


def test_one_pack_needs_no_screen(lab):
    lab.write({"profiles/pair.yaml": "fragments: [a, b]\nrequire: [b]\n"})
    result = ablate(lab, "pair")
    assert (result.hints, result.slimmer.omitted) == ((), ("a",))


@pytest.mark.parametrize("rule", [lambda packs, n: False, lambda packs, n: len(packs) == 3])
def test_nothing_is_proposed_if_nothing_passes_or_every_pack_matters(lab, server, rule):
    server.answer = answering(rule)
    assert "No slimmer prompt: none was shown to be safe" in lab.ok(*DECIDE).out


@pytest.fixture
def equipped(lab, server):
    """Its model needs the pack b and the tool `find`."""
    tools = [
        {"name": name, "description": f"Can {name}.", "input_schema": {"type": "object"}}
        for name in ("find", "refund", "sing")
    ]
    search = {"type": "web_search_20250305", "name": "web_search"}
    lab.write({"fragments/tools.json": json.dumps([*tools, search])})
    lab.append("profiles/main.yaml", "tool_schemas: tools.json\n")
    lab.append("evals/eval.yaml", "tool_results: {find: Done., refund: Done., sing: Done.}\n")
    server.answer = lambda r: "yes" if "[b]" in r.system and "find" in r.tools else "no"
    return lab


def test_tools_are_ablated_and_the_saved_files_send_what_was_tested(equipped, server):
    result = ablate(equipped, tools=True)
    slimmer = result.slimmer
    assert (slimmer.omitted, slimmer.omitted_tools) == (("a", "c"), ("tool:refund", "tool:sing"))
    assert result.untested == ("core", "tool:web_search")
    assert analyses(equipped)[0]["proposal"]["saved_bytes"] > len(PACKS["a"] + PACKS["c"]) + 100
    tested = {json.dumps(request.body) for request in server.requests}

    equipped.write({slimmer.path: slimmer.yaml, slimmer.tools_path: slimmer.tools_json})
    assert promptkit.evals.run("main-slim", root=equipped.path).ok
    assert server.requests[-1].tools == ["find"]
    assert json.dumps(server.requests[-1].body) in tested
    assert "web_search" in slimmer.tools_json


def test_one_tool_always_stays(equipped, server):
    server.answer = lambda request: "yes"
    result = equipped.ok(*DECIDE, "--tools")
    assert "Save as fragments/main-slim-tools.json:\n[" in result.out
    assert "fewer bytes of tools, without find, refund\n" in result.out
    assert {name for r in server.requests for name in r.tools} == {"find", "refund", "sing"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--harness", "agent.py:answer"], "may not offer the profile's tools"),
        (["main@small"], "cannot have other tools than its profile"),
        (["bare"], "has no tool schemas"),
    ],
)
def test_tools_that_cannot_be_varied_are_refused(equipped, server, arguments, message):
    equipped.write({"agent.py": "def answer(trial):\n    return 'yes'\n"})
    equipped.write({"profiles/main/small.md": "---\nmodel_family: m\ncompose: {}\n---\n"})
    result = equipped.write({"profiles/bare.yaml": "fragments: [a, b]\n"}).cli(
        *DECIDE, "--tools", *arguments
    )
    assert (result.code, server.requests) == (2, [])
    assert message in result.err
