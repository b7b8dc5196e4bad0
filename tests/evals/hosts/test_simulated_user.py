"""A simulated user through the real programs, with scripts for it and for the agent."""

import json

import pytest

from evals.hosts.stage import HOSTS, REAL
from evals.running import add_tests, transcript, trials
from support import needs

pytestmark = REAL

ALL_HOSTS = [*HOSTS, pytest.param("opencode", marks=needs("opencode"))]


def play(project, host, *said):
    user = {"conversations": [{"replies": [*said, "###STOP###"]}]}
    project.write(
        {
            "evals/eval.yaml": "user_model: script/user.yaml\n",
            "user.yaml": json.dumps(user),
            "agent.yaml": "conversations: [{replies: [Which order?, Sure?, Hello.]}]",
        }
    )
    add_tests(project, a={"user": {"goal": "Get a refund."}})
    (trial,) = trials(project, "--harness", host, "--debug", model="script/agent.yaml")
    return trial


@pytest.mark.parametrize("host", ALL_HOSTS)
def test_its_turns_are_played_and_marked(project, host):
    trial = play(project, host, "Order 7. I am me@example.com, or @me.", "Hi")
    assert trial["outcome"] == "passed", trial
    messages = [e for e in transcript(project, trial)["events"] if e["kind"] == "message"]
    assert [message["simulated"] for message in messages] == [0, 0, 1, 0, 1, 0]


@needs("claude")
def test_its_words_run_no_command(project):
    trial = play(project, "claude-code", "/clear", "Hi")
    assert trial["outcome"] == "passed", trial
    said = [e["text"] for e in transcript(project, trial)["events"] if e["kind"] == "message"]
    assert said[2:4] == ["\\/clear", "Sure?"]


@pytest.mark.parametrize("host", ALL_HOSTS)
def test_its_words_attach_no_file(project, host, tmp_path):
    (tmp_path / "outside.txt").write_text("not for the agent")
    trial = play(project, host, f"See @{tmp_path}/outside.txt", "Hi")
    kept = (project / "evals/results/workspaces").rglob("*.jsonl")
    assert not any("not for the agent" in file.read_text() for file in kept)
    assert not any(e.get("attached") for e in transcript(project, trial)["events"])
