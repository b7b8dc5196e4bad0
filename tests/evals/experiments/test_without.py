"""`--without` in `eval run`, `compare` and `ablate`."""

import pytest

import promptkit
import promptkit.evals

from evals.experiments.lab import PACKS, answering, build

QUICKLY = {"decide": True, "margin": 0.6}


@pytest.fixture
def lab(folder, server):
    server.answer = answering(lambda packs, number: "b" in packs)
    build(folder, tests=12).append("profiles/main.yaml", "optional: [b, c]\n").ok("pin", "update")
    return folder


def packs_sent(server):
    return {"".join(name for name in PACKS if f"[{name}]" in r.system) for r in server.requests}


def test_a_run_sends_the_shorter_prompt_and_keeps_its_results_apart(lab, server):
    run = promptkit.evals.run(root=lab.path, without="b")
    slim = promptkit.load(root=lab.path).without("b")
    assert {request.system for request in server.requests} == {slim.text}
    assert (run.prompt, run.prompt_sha256, run.pinned) == ("main without b", slim.sha256, True)
    assert not (lab / "evals/results/main/default-results.json").exists()
    assert lab.ok("eval", "run", "--reuse", "--json").json["summary"]["passed"] == 12
    assert promptkit.evals.run(root=lab.path, without=["b"], failed=True).failed == 12


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("run --without a", "main has no optional pack 'a'"),
        ("compare main lean --without a", "has no optional pack 'a'"),
        ("ablate --without a", "main has no optional pack 'a'"),
        ("run --without b --record", "evidence is of the whole prompt"),
    ],
)
def test_what_cannot_be_meant_costs_no_call(lab, server, arguments, complaint):
    result = lab.cli("eval", *arguments.split())
    assert (result.code, server.requests) == (2, [])
    assert complaint in result.err


def test_one_prompt_is_compared_with_its_shorter_self(lab, server):
    result = promptkit.evals.compare("main", root=lab.path, without=["b"])
    assert (result.baseline.label, result.candidate.label) == ("main", "main without b")
    assert (result.verdict, packs_sent(server)) == ("worse", {"abc", "ac"})


def test_two_prompts_both_lose_the_pack(lab, server):
    lab.cli("eval", "compare", "main", "lean", "--without", "c")
    assert packs_sent(server) == {"ab", "b"}


@pytest.mark.parametrize("in_a_folder", [False, True])
def test_an_ablation_proposes_exactly_what_it_tested(lab, server, in_a_folder):
    prefix = "p/" * in_a_folder
    if in_a_folder:
        lab.write({f"fragments/p/{name}.md": text for name, text in PACKS.items()})
        lab.write(
            {"profiles/main.yaml": "fragments: [core, p]\nrequire: [core]\noptional: [p/c]\n"}
        )
        (lab / "profiles/lean.yaml").unlink()
    result = promptkit.evals.ablate("main", root=lab.path, without=[f"{prefix}c"], **QUICKLY)
    assert packs_sent(server) == {"ab", "a", "b", ""}
    assert result.slimmer.omitted == (f"{prefix}a",)
    lab.write({result.slimmer.path: result.slimmer.yaml})
    assert lab.ok("assemble", "main-slim").out == "Be careful.\n" + PACKS["b"]


def test_no_round_of_decide_sends_the_pack(lab, server):
    lab.ok("eval", "compare", "main", "lean", "--decide", "--margin", "0.4", "--without", "c")
    assert packs_sent(server) == {"ab", "b"}
