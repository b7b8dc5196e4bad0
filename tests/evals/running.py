"""Small evals on a loopback server."""

import json

from promptkit.evals import Observer

TEST = {"prompt": "Hi", "behavior": {"mustContain": ["Hello"]}}


def add_tests(project, **tests):
    """Write tests as JSON, which is YAML. Each is laid over a one-turn test that wants Hello."""
    return project.write({f"evals/tests/{n}.yaml": json.dumps(TEST | t) for n, t in tests.items()})


def run(project, *options, model="openai/m"):
    return project.cli("eval", "run", "--model", model, *options)


def trials(project, *options, **model):
    result = run(project, "--json", *options, **model)
    assert "tests" in result.json, result.err
    return result.json["tests"]


def transcript(project, trial):
    return project.ok("eval", "show", trial["trial"], "--json").json["transcript"]


def after_each_trial(action):
    """An observer that calls `action(trial)`."""
    observer = Observer()
    observer.finished = action
    return observer
