"""Looking up trials in a project's store, for `eval show`."""

from pathlib import Path
from typing import NamedTuple

import attrs

from promptkit.cases.config import NO_MODEL
from promptkit.evals.results.runs import IMPORT, Run, Trial
from promptkit.evals.results.store import Store
from promptkit.evals.transcript import Transcript


class FoundTrial(NamedTuple):
    """A trial, with its run and its conversation."""

    run: Run
    trial: Trial
    transcript: Transcript

    def to_dict(self) -> dict[str, object]:
        return trial_fields(self.run, self.trial) | {"transcript": self.transcript.to_dict()}


def recent_trials(root: Path, most: int) -> list[tuple[Run, Trial]]:
    """Newest first."""
    with Store.open(root, create=False) as store:
        return store.recent_trials(most)


def find_trial(root: Path, start: str) -> FoundTrial:
    """The trial whose id starts so, as it was last scored."""
    with Store.open(root, create=False) as store:
        run, trial = store.find_trial(start)
        if trial.model == NO_MODEL:  # Other trials of its run may have used one.
            run = attrs.evolve(run, model=NO_MODEL)
        return FoundTrial(run, trial, store.transcript(trial.id))


def trial_fields(run: Run, trial: Trial) -> dict[str, object]:
    """The trial as JSON, with what its run says of it."""
    fields = {"prompt": run.prompt, "scripted": run.scripted, **attrs.asdict(trial)}
    if run.purpose == IMPORT:
        fields |= {"prompt": None, "imported_from": run.prompt}
    if trial.verdict == "unscored":
        fields |= {"outcome": "unscored", "error": None}
    return fields
