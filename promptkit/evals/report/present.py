"""What the project still has of the prompts and tests that were run."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from promptkit.cases.layout import tests_folder
from promptkit.compose.layout import EVALS
from promptkit.compose.prompt import DEFAULT_VARIANT
from promptkit.errors import PromptkitError
from promptkit.evals.report.versions import Versions, ran_on, whole_name
from promptkit.evals.results.runs import Run
from promptkit.pins.lockfile import Pin, read_lockfile


def find_pinned(versions: Versions, runs: Sequence[Run]) -> dict[int, bool | None]:
    """By run id, whether the lockfile pins today what it tested. None where that is not known."""
    with suppress(PromptkitError):
        if lockfile := read_lockfile(versions.project.tree):
            pins = {name: lockfile.pins.get(name) for name in set(map(whole_name, runs))}
            return {run.id: _is_pinned(versions, run, pins[whole_name(run)]) for run in runs}
    return {run.id: None for run in runs}


def _is_pinned(versions: Versions, run: Run, pin: Pin | None) -> bool | None:
    if pin is None or not {*run.without} <= pin.optional.keys():
        return False
    if not run.without:
        return ran_on(run, pin.identity)
    # A pin covers each choice of optional packs, but lists the hash of none.
    with suppress(PromptkitError):
        if whole := versions.pinned(whole_name(run), lambda identity: identity == pin.identity):
            return ran_on(run, whole.without(*run.without).identity)
    return None


def is_removed(versions: Versions, run: Run) -> bool:
    """Whether the run's profile or variant is gone, or a pack that it left out is not optional.

    A prompt that cannot be assembled just now is still there.
    """
    with suppress(PromptkitError):
        project = versions.project
        if run.purpose == "import" or not project.profile_names:
            return False
        if run.profile not in project.profile_names:
            return True
        if run.variant not in (DEFAULT_VARIANT, *project.variant_paths(run.profile)):
            return True
        if packs := run.without:
            return not {*packs} <= {*project.find(whole_name(run)).optional}
    return False


def removed_tests(root: Path, runs: Sequence[Run]) -> set[str]:
    """The tests whose file is gone. Only a run of a whole suite is known to be of `evals/`."""
    folder = tests_folder(root / EVALS)
    tests = {trial.test for run in runs if run.whole_suite for trial in run.trials}
    files = {test: re.sub(r"(?is)(\.(?:ya?ml|json))#.*", r"\1", test) for test in tests}
    gone = {file for file in set(files.values()) if not (folder / file).exists()}
    return {test for test, file in files.items() if file in gone}
