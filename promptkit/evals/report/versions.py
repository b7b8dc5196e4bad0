"""Finding the prompt that a run tested, in the working tree or in git.

This only enriches a report, so whatever cannot be found or read is None.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from promptkit.compose.assembly import Assembler
from promptkit.compose.prompt import Identity, Prompt, prompt_name
from promptkit.errors import PromptkitError
from promptkit.evals.results.runs import Run
from promptkit.files.git import snapshot
from promptkit.files.tree import DiskTree
from promptkit.pins.which import History

MOST_COMMITS = 100


def whole_name(run: Run) -> str:
    """The prompt's name, whichever optional packs the run left out."""
    return prompt_name(run.profile, run.variant)


def ran_on(run: Run, identity: Identity) -> bool:
    """Whether the run tested the prompt that has this identity."""
    if run.fingerprint:
        return run.fingerprint == identity.fingerprint
    hashes = identity.sha256, identity.settings_sha256, identity.tools_sha256
    return (run.prompt_sha256, run.settings_sha256, run.tools_sha256) == hashes


class Versions:
    """A project's prompts, now and at any revision. Each is assembled once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.project = Assembler(DiskTree(root), budgets=False)
        self._assembled: dict[tuple[str | None, str], Prompt | None] = {}

    def at(self, revision: str | None, run: Run) -> Prompt | None:
        """The run's prompt as a revision has it, or with None, as the working tree does."""
        with suppress(PromptkitError):
            whole = self._whole(revision, whole_name(run))
            return whole and whole.without(*run.without)
        return None

    def holds(self, revision: str | None, run: Run) -> bool:
        """Whether that is the version which the run tested."""
        prompt = self.at(revision, run)
        return prompt is not None and ran_on(run, prompt.identity)

    def tested_by(self, run: Run, *likely: str) -> Prompt | None:
        """From the working tree, the run's commit, these revisions, or a commit that pinned it."""
        for revision in (None, run.git_commit, *likely):
            if self.holds(revision, run):
                return self.at(revision, run)
        return self.pinned(whole_name(run), functools.partial(ran_on, run))

    def pinned(self, name: str, fits: Callable[[Identity], bool]) -> Prompt | None:
        """A version whose hashes fit, if it is at hand or was ever pinned."""

        def candidates() -> Iterator[Prompt | None]:
            yield self._whole(None, name)
            if self._history:
                yield self._history.assembled(name, fits)

        return next((each for each in candidates() if each and fits(each.identity)), None)

    @functools.cached_property
    def _history(self) -> History | None:
        with suppress(PromptkitError):
            return History(self.root, most=MOST_COMMITS)
        return None

    def _whole(self, revision: str | None, name: str) -> Prompt | None:
        key = revision, name
        if key not in self._assembled:
            self._assembled[key] = None
            with suppress(PromptkitError):
                if revision is None:
                    self._assembled[key] = self.project.find(name)
                else:
                    with snapshot(self.root, revision) as tree:
                        self._assembled[key] = Assembler(tree, budgets=False).find(name)
        return self._assembled[key]
