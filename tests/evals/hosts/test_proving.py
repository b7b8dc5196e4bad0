"""`prove` through the real Claude Code, with a mock model that delegates to a subagent."""

import pytest

from evals.hosts.stage import MODELS, REAL, opening, step, texts
from evals.teams import gate, prove
from servers import Reply, call
from support import needs

pytestmark = [*REAL, needs("claude")]


def answer(request):
    if opening(request) == "helping":
        return Reply("refused" if "Refuse" in "".join(texts(request, "system")) else "counted")
    if step(request) == 0:
        task = {"description": "Count", "prompt": "helping", "run_in_background": False}
        return call("Agent", subagent_type="helper", **task)
    return Reply("no" if "refused" in str(request.body["messages"]) else "yes")


@pytest.mark.parametrize(("edit", "verdict"), [("Refuse.", "worse"), ("Be quick.", "no-worse")])
def test_each_side_has_its_own_subagent(project, server, monkeypatch, edit, verdict):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-test-0123456789")
    server.answer = answer
    config = f"harness: claude-code\nmodel: {MODELS['claude-code']}\nevidence: {{margin: 0.9}}\n"
    files = {
        "fragments/helper.md": "You count things.\n",
        "profiles/helper.yaml": "fragments: [helper]\n",
        "evals/eval.yaml": config,
        **{f"evals/tests/{n}.yaml": f"prompt: {n}\nanswer: 'yes'\n" for n in "abcd"},
    }
    project.write(files).ok("pin", "update")
    project.commit().append("fragments/helper.md", edit)
    assert prove(project)[1] == {"helper": verdict}
    assert gate(project).code == (verdict == "worse")
