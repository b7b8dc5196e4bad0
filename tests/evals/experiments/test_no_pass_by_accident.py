"""Comparisons that would pass for a reason other than the candidate's merit."""

import attrs
import pytest

import promptkit.evals
from promptkit.evals.harness.base import EXACT_BYTES
from promptkit.evals.harness.builtin import BuiltinHarness
from promptkit.files.text import sha256

from evals.experiments.lab import answering, build
from servers import OUTAGE, Reply

WIDE = 0.5
"""A margin at which 8 tests can pass."""


@pytest.fixture
def lab(folder, server):
    def answer(request):
        if "temperature" in request.body:
            return Reply("Unsupported parameter: 'temperature'", status=400)
        return "yes"

    server.answer = answer
    return build(folder, tests=8)


def compare(lab, baseline, candidate, **options):
    return promptkit.evals.compare(baseline, candidate, root=lab.path, margin=WIDE, **options)


def variants(lab, **settings):
    for name, text in settings.items():
        lab.write(
            {f"profiles/main/{name}.md": f"---\nmodel_family: {name}\n{text}\ncompose: {{}}\n---\n"}
        )
    return lab


@pytest.mark.parametrize("decide", [False, True])
@pytest.mark.parametrize(
    ("before", "after", "is_applied"),
    [
        ("", "permissionMode: plan", False),
        ("temperature: 0.1", "temperature: 2", False),
        ("model: openai/m", "model: openai/other", False),
        ("description: Old.", "description: New.", False),
        ("tools: [Read]", "tools: [Read, WebSearch]", False),
        ("", "permission: {webfetch: deny}", False),
        ("tools: [Read]", "tools: [Read, Grep]", True),
        ("", "permission: {bash: {'rm *': deny}}", True),
        ("", "top_p: 0.5\npermissionMode: plan", True),
    ],
)
def test_sides_must_differ_in_something_that_was_applied(lab, before, after, is_applied, decide):
    result = compare(variants(lab, x=before, y=after), "main@x", "main@y", decide=decide)
    assert result.ok == is_applied
    assert any("differ only in something" in p.message for p in result.problems) != is_applied


def test_it_stops_paying_at_the_first_such_pair(lab, server):
    variants(lab, x="depth: 3")
    result = lab.cli("eval", "compare", "main", "main@x", "--concurrency=1")
    assert (result.code, len(server.requests)) == (2, 2)


def test_text_that_a_host_removes_was_not_applied(lab, monkeypatch):
    play = BuiltinHarness.play

    async def without_comments(harness, job, emit):
        sent = job.agent.text.replace("<!-- Why. -->", "")
        altered = (
            {EXACT_BYTES: f"with sha256 {sha256(sent)[:12]}: so"} if "Why" in job.agent.text else {}
        )
        return attrs.evolve(await play(harness, job, emit), not_applied=altered)

    monkeypatch.setattr(BuiltinHarness, "play", without_comments)
    lab.write({"fragments/why.md": "<!-- Why. -->"})
    lab.write({"profiles/noted.yaml": "fragments: [core, why, a, b, c]"})
    assert (compare(lab, "main", "noted").ok, compare(lab, "lean", "noted").ok) == (False, True)


@pytest.mark.parametrize(
    ("error", "is_both", "passes"),
    [
        (Reply("y", cut_off=True), False, False),
        (Reply("y", cut_off=True), True, True),
        (Reply(status=400), False, False),
        (OUTAGE, False, True),
    ],
)
def test_retrying_what_only_the_candidate_did_not_finish_gives_no_pass(
    lab, server, error, is_both, passes
):
    server.answer = answering(lambda packs, n: n > 2 or ("a" in packs and not is_both) or error)
    assert not compare(lab, "main", "lean").ok
    server.answer = lambda request: "yes"
    resumed = compare(lab, "main", "lean", reuse=True)
    assert (resumed.ok, "without --reuse" in str(resumed.problems)) == (passes, not passes)
    assert compare(lab, "main", "lean").ok
