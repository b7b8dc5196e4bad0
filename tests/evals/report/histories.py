"""Stores with made-up histories, for cases that real runs would take long to produce."""

import itertools

from promptkit.evals.results.runs import Run, Trial
from promptkit.evals.results.store import Store, StoredTranscript
from promptkit.evals.scoring import Finding
from promptkit.evals.transcript import Message, Transcript

_OUTCOMES = {"P": "passed", "F": "failed", "E": "error"}
_ids = (f"{number:010x}" for number in itertools.count(1))


def add_run(
    folder, tests, prompt="builder", *, reuse=(), reply="Hello.", findings=(), ending=(), **fields
):
    """Store a run, and return its trials' ids.

    `tests` maps each test to a letter per repeat: Passed, Failed or Error. The first trials take
    their conversations from the ids in `reuse`. `ending` has more fields for each transcript.
    """
    profile, _, variant = prompt.partition("@")
    slots = [(test, n, letter) for test, own in tests.items() for n, letter in enumerate(own, 1)]
    defaults = {
        "prompt": prompt,
        "profile": profile,
        "variant": variant or "default",
        "started_at": "2030-01-31T12:00:00.000Z",
        "purpose": "run",
        "stopped": None,
        "prompt_sha256": "a" * 64,
        "settings_sha256": "0" * 64,
        "pinned": True,
        "model": "m",
        "model_family": None,
        "scripted": False,
        "harness": "builtin",
        "git_commit": None,
        "suite": None,
        "planned": len(slots),
        "left_out": 0,
    }
    events = (Message(role="user", text="Hi."), Message(role="assistant", text=reply))
    ids = [*reuse, *itertools.islice(_ids, len(slots) - len(reuse))]
    with Store.open(folder.path) as store:
        run = store.add_run(Run(**defaults | fields))
        for place, (trial_id, (test, repeat, letter)) in enumerate(zip(ids, slots, strict=True)):
            reused = place < len(reuse)
            if not reused:
                origin = StoredTranscript(
                    trial_id, "", "", test, run.model, run.harness, run.scripted, {}
                )
                store.add_transcript(origin, Transcript(events=events, **dict(ending)))
            failure = Finding("said the wrong thing", 1, type="wrong-answer", decisive=True)
            trial = Trial(
                id=trial_id,
                test=test,
                test_id=test,
                category="",
                repeat=repeat,
                model=run.model,
                outcome=_OUTCOMES[letter],
                reused=reused,
                error="the server is down" if letter == "E" else None,
                findings=(*findings, *[failure] * (letter == "F")),
                duration_ms=100 * (place + 1),
                model_ms=0,
                tool_ms=0,
                events=2,
                input_tokens=90,
                output_tokens=10,
                cached_tokens=None,
                approvals=0,
                context=(),
                not_applied=dict(ending).get("not_applied", {}),
            )
            store.add_trial(run.id, trial)
    return ids


def add_analysis(folder, *rows, **fields):
    """Each row is a label, a difference, the ends of its interval and a verdict."""
    names = ("label", "difference", "low", "high", "verdict")
    defaults = {
        "version": 1,
        "kind": "compare",
        "started_at": "2030-01-31T12:00:00.000Z",
        "profile": "builder",
        "variant": "default",
        "baseline": "builder",
        "model": "m",
        "scripted": False,
        "margin": 0.05,
        "tests": 20,
        "runs": [],
        "rows": [dict(zip(names, row, strict=True)) for row in rows],
    }
    with Store.open(folder.path) as store:
        store.add_analysis(defaults | fields)


def once_each(letters):
    """As many tests as letters, each run once."""
    return {f"test-{number}": letter for number, letter in enumerate(letters)}
