"""Which runs a report reads, so that its cost does not grow with the store."""

from typing import NamedTuple

import attrs

from promptkit.evals.results.runs import Run
from promptkit.evals.results.store import Store

MOST_RUNS = 200
MOST_TRIALS = 20_000
_RUNS_SEARCHED = 2_000


class Subject(NamedTuple):
    """What a run measured. Runs of different subjects are never pooled or joined in a trend."""

    prompt: str
    model: str
    scripted: bool
    harness: str

    @classmethod
    def of(cls, run: Run) -> "Subject":
        return cls(run.prompt, run.model, run.scripted, run.harness)


def speaks_for_prompt(run: Run) -> bool:
    """Whether the run tested the prompt that it names, as that prompt then stood.

    An arm of an ablation lacks a pack, one of a comparison may be another revision, and an
    imported conversation was held elsewhere.
    """
    return run.purpose in ("run", "rescore")


def is_result(run: Run) -> bool:
    """Whether the run can stand in the results. One that stopped early lacks some of its tests."""
    return speaks_for_prompt(run) and run.stopped is None and run.planned > 0


def read_window(store: Store) -> list[Run]:
    """The runs that fit the limits, oldest first and with their trials.

    The newest is always among them. Each subject's latest result comes before any history, so
    that a busy prompt does not push a quiet one out of the report.
    """
    recent = store.recent_runs(_RUNS_SEARCHED)
    results = filter(is_result, reversed(recent))
    latest = {(Subject.of(run), run.suite, run.whole_suite): run.id for run in results}
    first = {*latest.values(), *(run.id for run in recent[:1])}
    chosen: list[Run] = []
    cut_short = set()
    room = MOST_TRIALS
    for run in sorted(recent, key=lambda run: run.id not in first):
        # A history ends at the first run that does not fit, so that it has no silent gaps.
        history = (Subject.of(run), run.suite, is_result(run))
        if chosen and (run.planned > room or history in cut_short):
            cut_short.add(history)
        elif len(chosen) < MOST_RUNS:
            chosen.append(attrs.evolve(run, trials=tuple(store.trials(run.id))))
            room -= run.planned
    return sorted(chosen, key=lambda run: run.id)
